import json
import os
import platform
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cotd
from cotd._utils import spool
from cotd.cli import main
from cotd.estimators import examples
from cotd.io.output import write_table
from cotd.pipeline import streaming
from cotd.training import batches

SAVED = Path(__file__).parents[1] / "saved"


def assert_same(actual, expected):
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame())
    pd.testing.assert_frame_equal(actual.covariates, expected.covariates, check_column_type=False)
    for name in ("ids", "subjects", "lengths", "record_labels", "step_labels"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))
    for name in ("channels", "step", "shape", "units", "options", "named_channels", "notes"):
        assert getattr(actual, name) == getattr(expected, name)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(streaming, "BLOCK_CELLS", 5000)
    monkeypatch.setattr(streaming, "STEP_BLOCK_CELLS", 500)
    monkeypatch.setattr(spool, "LARGEST_IN_MEMORY", 5000)


def make_table(times, **columns):
    frame = pd.DataFrame({"id": ["007"] * 3 + ["=b"] * 3, "time": times, "hr": range(60, 66)})
    return frame.assign(**columns)


@pytest.mark.parametrize(
    "make",
    [
        lambda: cotd.simulate_icu(5).records,
        lambda: cotd.Records.from_array(np.ones((3, 2, 4), np.float32), lengths=[4, 0, 2]),
        lambda: cotd.Records.from_array(np.ones((3, 4)), labels=np.array(["01", None, "b"])),
        lambda: cotd.Records.from_array(np.ones((2, 4)), labels=[True, False], step="360Hz"),
        lambda: cotd.Records.from_array(np.full((2, 4), np.nan)),
        lambda: cotd.read(
            make_table(np.arange(6) / 2, sex=["f"] * 3 + [None] * 3), covariates=["sex"]
        ),
        lambda: cotd.read(make_table(pd.date_range("2024-03-31", periods=6, freq="h"))),
        lambda: cotd.read(
            make_table(pd.date_range("2024-03-31", periods=6, freq="h", tz="Europe/Berlin")),
            step="2h",
        ),
        lambda: replace(cotd.read(make_table(range(6))), step_labels=np.array([0, 1, np.nan] * 2)),
        lambda: replace(
            cotd.read(make_table(range(6))), step_labels=np.array(["a", None, "1"] * 2)
        ),
    ],
)
def test_a_store_round_trips(make, tmp_path):
    cotd.write_store(records := make(), tmp_path / "store")
    assert_same(cotd.read(tmp_path / "store"), records)


def test_a_store_of_the_first_version_opens():
    assert_same(cotd.read(SAVED / "1-store"), cotd.read(SAVED / "stays.csv", step="1h"))


def test_parts_join_by_channel_name(unseen, tmp_path):
    later = unseen[40:]
    later = replace(later, rows=later.rows[:, :0:-1].astype("f4"), channels=later.channels[:0:-1])
    with pytest.warns(cotd.DataWarning, match=f"lack '{unseen.channels[0]}'"):
        stored = cotd.write_store(iter([unseen[:40], later]), tmp_path / "store")
    expected = unseen.to_array().copy()
    expected[40:, 0] = np.nan
    assert_allclose(stored.to_array(), expected, rtol=1e-6)
    assert_array_equal(stored.labels, unseen.labels)


def test_arrays_without_ids_are_numbered_consecutively(tmp_path):
    parts = (cotd.Records.from_array(np.ones((2, 5))) for _ in range(2))
    stored = cotd.write_store(parts, tmp_path / "store")
    assert stored.ids.tolist() == stored.subjects.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda part: part, "must lie in one part"),
        (lambda part: replace(part, clock=replace(part.clock, step=2.0)), "differs .* its step"),
        (lambda part: part.to_array(), "from_array"),
    ],
)
def test_parts_that_are_incompatible_write_nothing(change, message, unseen, tmp_path):
    with pytest.raises(cotd.DataError, match=message):
        cotd.write_store([unseen, change(unseen)], tmp_path / "store")
    assert list(tmp_path.iterdir()) == []


def test_a_store_is_written_once_and_checked_on_opening(unseen, tmp_path):
    cotd.write_store(unseen, directory := tmp_path / "store")
    with pytest.raises(cotd.DataError, match="written once"):
        cotd.write_store(unseen, directory)
    with pytest.raises(cotd.DataError, match="'step' when writing"):
        cotd.read(directory, step="2h")
    os.truncate(directory / "rows.bin", 100)
    with pytest.raises(cotd.DataError, match="damaged"):
        cotd.read(directory)
    manifest = json.loads((directory / "store.json").read_text())
    (directory / "store.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(cotd.DataError, match="upgrade cotd"):
        cotd.read(directory)


@pytest.mark.filterwarnings("ignore:ignored channels")
def test_streaming_changes_no_result(classifier, unseen, tmp_path, request):
    vae, steps = classifier.vae_, cotd.load(SAVED / "1-steps")
    methods = [
        lambda records: vae.decompose(records).to_frame(),
        lambda records: pd.DataFrame(vae.transform(records[::-1])),
        lambda records: steps.predict_frame(records[:10]),
        vae.events,
        classifier.predict_frame,
        classifier.explain,
    ]
    expected = [method(unseen) for method in methods]
    request.getfixturevalue("small_blocks")
    reordered = replace(unseen, rows=unseen.rows[:, ::-1], channels=unseen.channels[::-1])
    stored = cotd.write_store(reordered, tmp_path / "store")
    assert isinstance(vae.decompose(stored).trend_rows, np.memmap)
    assert len(list(vae.decompose_in_blocks(stored))) > 3
    for method, frame in zip(methods, expected, strict=True):
        pd.testing.assert_frame_equal(method(stored), frame, atol=1e-5)


def test_a_store_fits_the_same_model_as_memory(quick, train, unseen, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "MAX_CELLS", 20_000)
    stored = cotd.write_store(train, tmp_path / "store")
    actual, expected = (cotd.CoTDClassifier(quick()).fit(each) for each in (stored, train))
    assert_array_equal(actual.predict_proba(unseen), expected.predict_proba(unseen))
    monkeypatch.setattr(examples, "MAX_STORE_CELLS", 25_000)
    subsampled = cotd.CoTDClassifier(quick()).fit(stored).predict_proba(train)[:, 1]
    assert subsampled.mean() == pytest.approx(train.labels.mean(), abs=0.06)


def test_the_command_line_stores_in_parts_and_labels_later(unseen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts").mkdir()
    for index in range(3):
        unseen[index * 34 : index * 34 + 34].to_frame().to_csv(f"parts/{index}.csv", index=False)
    pd.DataFrame({"id": unseen.ids, "label": unseen.labels}).to_csv("labels.csv", index=False)
    Path("quick.toml").write_text("[model.settings]\nsteps = 3")
    flags = ["--variable", "channel", "--value", "value", "--step", "1h"]
    main(["store", "parts", "-o", "store", "--files-at-once", "2", *flags])
    main(["fit", "store", "--labels", "labels.csv", "-o", "model", "--config", "quick.toml"])
    for data in ("store", "parts"):
        main(["predict", "model", data, "-o", f"{data}.csv"])
    assert Path("store.csv").read_text() == Path("parts.csv").read_text()
    main(["store", "parts", "-o", "short", "--until", "24h", *flags])
    with pytest.raises(SystemExit, match="until='1d'"):
        main(["predict", "model", "short", "-o", "short.csv"])
    with pytest.raises(SystemExit, match="will not replace"):
        main(["predict", "model", "store", "-o", "store/records.parquet"])


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs /proc and malloc_trim")
def test_private_memory_does_not_grow_with_the_store(tmp_path):
    script = """
import ctypes, re, sys, numpy as np, cotd
from pathlib import Path
def get_private_bytes():
    ctypes.CDLL(None).malloc_trim(0)  # the allocator keeps a varying amount of freed memory
    return int(re.search(r"RssAnon:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
block = cotd.Records.from_array(np.random.default_rng(0).normal(size=(100, 20, 1000)))
stored = cotd.write_store((block for _ in range(9)), sys.argv[1])
vae = cotd.CoTDVAE(trend_scale=1000, event_scale=4, settings={"steps": 1}).fit(stored[:2])
vae.decompose(stored[:200])
before, parts = get_private_bytes(), vae.decompose(stored)
print((get_private_bytes() - before) / stored.rows.nbytes)
"""
    command = [sys.executable, "-c", script, tmp_path / "store"]
    assert float(subprocess.run(command, capture_output=True, check=True).stdout) < 0.1


@pytest.mark.parametrize("name", ["events.csv", "events.parquet"])
def test_blocks_with_few_rows_are_written_like_the_rest(name, tmp_path):
    times = pd.date_range("2025-01-01", periods=24 * 1000 + 1, freq="h")
    whole = pd.DataFrame({"id": np.full(len(times), "a", object), "peak": times})
    write_table(
        [whole[:0], whole[:1], whole[1:12_000], whole[12_000:-1], whole[-1:]], tmp_path / name
    )
    found = (pd.read_csv if name.endswith("csv") else pd.read_parquet)(tmp_path / name)
    assert (pd.to_datetime(found["peak"]) == times).all()


def test_a_store_or_checkpoint_among_the_data_is_not_read_as_data(write, tmp_path):
    records = cotd.read(write("id,time,hr\n1,0,60\n1,1,61\n"))
    cotd.write_store(records, tmp_path / "archive")
    write("", "model.checkpoint/run/training.npz")
    assert_same(cotd.read(tmp_path), records)


def test_parts_match_channel_names_in_any_letter_case(tmp_path):
    parts = [
        cotd.Records.from_array(np.array([[[1.0], [2.0]]]), channels=channels)
        for channels in (["hr", "map"], ["MAP", "HR"])
    ]
    stored = cotd.write_store(parts, tmp_path / "store")
    assert (stored.channels, stored.rows.tolist()) == (["hr", "map"], [[1, 2], [2, 1]])
