import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import cotd
from cotd.cli import main
from cotd.model.averaging import MAX_OVERLAP

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def open_session(path):
    return pytest.importorskip("onnxruntime").InferenceSession(path)


def assert_matches(vae, path, values):
    values = values.astype(np.float32)
    session = open_session(path)
    names = [output.name for output in session.get_outputs()]
    found = dict(zip(names, session.run(None, {"values": values}), strict=True))
    parts, latents, scale = vae.decompose(values), vae.encode(values).event, vae.channel_scales_
    assert_allclose(found["static"] / scale, parts.static / scale, atol=1e-4, rtol=0)
    for name in ("trend", "event", "residual", *names[6:]):
        ours, theirs = (each / scale[:, None] for each in (found[name], getattr(parts, name)))
        assert_allclose(ours, theirs, atol=1e-4, rtol=1e-7)
    assert_allclose(found["event_latent"], latents.mean, atol=1e-4, rtol=1e-6)
    assert_allclose(found["event_probability"], latents.probability, atol=1e-4)
    return len(parts.events)


@pytest.fixture(scope="module")
def exported(classifier, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    classifier.save(directory / "model")
    main(["export", str(directory / "model"), "-o", str(directory / "model.onnx")])
    return directory / "model.onnx"


def test_the_file_is_valid_and_names_its_channels(exported, vae):
    onnx.checker.check_model(exported, full_check=True)
    about = {entry.key: json.loads(entry.value) for entry in onnx.load(exported).metadata_props}
    assert (about["channels"], about["step"]) == (vae.channels_, "1h")
    assert Path(cotd.__file__).parent.as_posix().encode() not in exported.read_bytes()


@pytest.mark.filterwarnings("ignore:.*went unmodelled")
def test_onnx_matches_on_ragged_gappy_empty_and_outlier_records(exported, vae, unseen):
    values = unseen[:30].to_array().copy()
    values[0], values[1, :, 20:], values[2, 1:], values[3, 0, 5] = np.nan, np.nan, np.nan, 9999
    values[10:, :, 1::4] = values[20:, :, 2::4] = np.nan
    assert assert_matches(vae, exported, values) > 10


@pytest.mark.parametrize("value", [np.nan, 0])
def test_onnx_matches_on_a_batch_without_events(value, exported, vae):
    assert (
        assert_matches(vae, exported, (vae.channel_means_[None, :, None] + value) * np.ones(48))
        == 0
    )


@pytest.mark.parametrize("steps", [1, 3, 17, 700])
def test_onnx_matches_at_any_length(steps, exported, vae, unseen):
    """The longest runs in chunks."""
    assert_matches(vae, exported, np.hstack(unseen[:20].to_array())[None, :, :steps])


def test_onnx_matches_for_one_channel_and_wide_kernels(quick, unseen, tmp_path):
    long = np.hstack(unseen.to_array()[:, 0]).reshape(4, 1, -1)
    vae = quick(event_scale=150).fit(long)
    cotd.export_onnx(vae, tmp_path / "model.onnx")
    assert assert_matches(vae, tmp_path / "model.onnx", long[:1]) > 0


def test_onnx_matches_with_rhythms_shifts_links_and_outliers(quick, tmp_path):
    rng, time = np.random.default_rng(0), np.arange(96)
    rhythm = 0.3 * np.sin(2 * np.pi * (time / 24 + rng.random((40, 1))))
    level = np.exp(rng.normal(size=(40, 1)) + rhythm + 0.1 * rng.normal(size=(40, 96)))
    values = np.stack([level, rng.choice([3, 9, 15], (40, 3)).repeat(32, 1)], 1)
    vae = quick(steps=10).fit(values)
    network = vae.preset_.network
    assert network.links.is_log[0] and network.architecture.shift_channels and vae.periods_
    cotd.export_onnx(vae, tmp_path / "model.onnx")
    values[0, 1, 40], values[1, :, 10:50] = 90, np.nan
    assert assert_matches(vae, tmp_path / "model.onnx", values[:4]) > 0
    assert assert_matches(vae, tmp_path / "model.onnx", np.hstack(values[4:12])[None]) > 0


def test_onnx_matches_in_two_stages(rough_vae, rough_values, tmp_path):
    cotd.export_onnx(rough_vae, tmp_path / "model.onnx")
    values = rough_values[:6].copy()
    values[0, 0, 24:] += 5 * rough_vae.channel_scales_[0]
    values[1, :, 10:20] = np.nan
    assert rough_vae.decompose(values).shift.any()
    assert assert_matches(rough_vae, tmp_path / "model.onnx", values) > 0


def test_onnx_stops_early_on_the_same_oscillating_and_quiet_records(quick, tmp_path):
    """The channels are not in the network's order, either."""
    rng, time = np.random.default_rng(0), np.arange(128)
    gait = np.sin(time / rng.uniform(1, 3, (40, 3, 1))) + rng.normal(size=(40, 3, 128))
    values = gait * np.geomspace(1e-3, 1, 40)[:, None, None] * [[1], [2], [3]]
    vae = quick(steps=20).fit(cotd.Records.from_array(values, channels=["y", "z", "x"]))
    assert vae.preset_.network.search_config.gaussian_start
    overlaps = (vae.encode(values).event.mean > 0).sum((1, 2)) * vae.event_steps_ / 128
    assert {0, 1, 2} == set(np.digitize(overlaps, [0.01, MAX_OVERLAP]))
    cotd.export_onnx(vae, tmp_path / "model.onnx")
    assert_matches(vae, tmp_path / "model.onnx", values)


def test_what_cannot_be_exported_says_why(vae, paper_classifier, tmp_path, monkeypatch):
    with pytest.raises(cotd.CotdError, match=r"ending in \.onnx"):
        cotd.export_onnx(vae, tmp_path / "model.json")
    with pytest.raises(cotd.ModelError, match="preset='default'"):
        cotd.export_onnx(paper_classifier, tmp_path / "model.onnx")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(cotd.CotdError, match=r"pip install .*\[onnx\]"):
        cotd.export_onnx(vae, tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []
