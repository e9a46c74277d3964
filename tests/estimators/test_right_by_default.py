import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import cotd
from cotd.pipeline.presets import paper
from cotd.pipeline.scaling import Scaling
from cotd.training import loop

PRESETS = pytest.mark.parametrize("preset", ["default", "paper"])


def reverse_channels(records):
    return replace(records, rows=records.rows[:, ::-1], channels=records.channels[::-1])


def test_a_result_ignores_its_batch_padding_and_column_order(either, unseen):
    together, features = either.predict_proba(unseen), either.vae_.transform(unseen)
    for at in range(0, 100, 9):
        assert_allclose(either.vae_.transform(unseen[at])[0], features[at], atol=1e-4)
    padded = np.pad(unseen.to_array(), [(0, 0), (0, 0), (0, 37)], constant_values=np.nan)
    assert_allclose(
        either.predict_proba(padded), either.predict_proba(unseen.to_array()), atol=1e-6
    )
    junk = np.where(np.arange(85) < unseen.lengths[:, None, None], padded, 1e6)
    assert_allclose(
        either.predict_proba(cotd.Records.from_array(junk, lengths=unseen.lengths)), together
    )
    assert_array_equal(either.predict_proba(reverse_channels(unseen)), together)


@PRESETS
def test_a_fit_ignores_column_order(preset, quick, train):
    one, other = (quick(preset).fit(each) for each in (train, reverse_channels(train)))
    assert_array_equal(one.reconstruct(train), other.reconstruct(train)[:, ::-1])


def test_a_gap_is_not_read_as_a_value(vae):
    values = np.array([120, 80, 18, 95, 37, 240.0])[None, :, None] * np.ones(48)
    values[0, 0, 10:30] = np.nan
    assert_allclose(vae.reconstruct(values)[0, 0], 120, atol=1.5)


def test_one_outlier_changes_nothing(quick, train):
    small = train[:30]
    rows = small.rows.copy()
    rows[5, 0] = np.nan
    clean = quick(steps=10).fit(replace(small, rows=rows.copy()))
    rows[5, 0] = 9999
    with pytest.warns(cotd.DataWarning, match="1 value of 'heart rate'"):
        corrupted = quick(steps=10).fit(replace(small, rows=rows))
        parts = corrupted.decompose(replace(small, rows=rows))
    assert_allclose(corrupted.reconstruct(small[1:]), clean.reconstruct(small[1:]), atol=1e-9)
    assert parts.residual[0, 0, 5] > 9800


def test_scaling_keeps_rare_ones_and_drops_a_lone_outlier():
    rows = np.zeros((10_000, 3))
    rows[:5, 0], rows[:, 1:], rows[0, 2] = 1, 21, 9999
    scaling = Scaling.from_samples(list(rows.T), np.arange(3))
    assert scaling.standardize_values(rows)[1].tolist() == [0, 0, 1]
    assert scaling.centre[1:].tolist() == [21, 21]


@PRESETS
@pytest.mark.filterwarnings("ignore:.*had no values")
def test_constant_and_binary_channels_and_tiny_records_work(preset, quick):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(40, 3, 20))
    values[:, 1], values[:, 2] = 21, np.arange(20) > rng.integers(20, size=(40, 1))
    values[0], values[1, :, 1:] = np.nan, np.nan
    model = cotd.CoTDClassifier(quick(preset, steps=30)).fit(values, np.arange(40) % 2)
    for subset in (values, values[:1], values[1:2], values[:1, :, :0]):
        assert_allclose(model.predict_proba(subset).sum(1), 1)
        assert model.vae_.reconstruct(subset).shape == subset.shape
        assert np.isfinite(model.vae_.encode(subset).static.std).all()
    if preset == "default":
        parts = model.vae_.decompose(values)
        assert_allclose(parts.static[:, 1], 21, atol=1e-3)
        levels = parts.static[..., None] + parts.shift  # the binary channel steps up once
        assert_allclose(levels[2:, 2].mean(-1), values[2:, 2].mean(-1), atol=0.1)
        assert model.vae_.events(values[:1]).empty


@PRESETS
def test_a_cohort_of_single_steps_or_one_record_fits(preset, quick):
    rng = np.random.default_rng(0)
    for shape in ((12, 2, 1), (1, 1, 700)):
        values = rng.normal(size=shape)
        assert np.isfinite(quick(preset).fit(values).reconstruct(values)).all()


@pytest.mark.filterwarnings("ignore:.*has shifted")
def test_scaling_is_learned_from_training_data_alone(vae, train, unseen):
    assert_allclose(vae.scaling_.restore_values(np.zeros(6)), np.nanmean(train.rows, 0))
    cohort = np.concatenate([unseen.to_array()[:1], unseen.to_array()[1:] * 1.1])
    assert_allclose(vae.reconstruct(cohort)[0], vae.reconstruct(cohort[:1])[0], atol=1e-9)


def test_early_stopping_holds_out_whole_subjects_and_keeps_the_best(monkeypatch, quick, train):
    records, seen, states = replace(train, subjects=np.arange(300) % 10), {}, []

    def record_split(network, data, validation, *rest):
        seen.update(kept=data, held=validation)
        return loop.train_network(network, data, validation, *rest)

    def return_rising_loss(network, _):
        states.append(network.decoder.head.weight.detach().clone())
        return abs(len(states) - 2)

    monkeypatch.setattr(paper, "train_network", record_split)
    monkeypatch.setattr(loop, "_compute_validation_loss", return_rising_loss)
    vae = quick("paper", steps=20).fit(records)
    kept, held = (
        set(records.subjects[records.get_record_indices()[side.first_rows]])
        for side in seen.values()
    )
    assert (len(kept), len(held), kept & held) == (8, 2, set())
    assert len(vae.history_) == 2 + loop.MAX_STALE_CHECKS
    assert torch.equal(vae.preset_.network.decoder.head.weight, states[1])


def test_mismatched_data_is_an_error_that_names_the_difference(vae, unseen):
    with pytest.raises(cotd.DataError, match="'platelets'"):
        vae.transform(replace(unseen, rows=unseen.rows[:, :5], channels=unseen.channels[:5]))
    with pytest.raises(cotd.DataError, match=r"step of 30min.*step of 1h"):
        vae.transform(cotd.Records.from_array(unseen.to_array(), step="30min"))
    with pytest.raises(cotd.DataError, match=r"\(record, channel, time\)"):
        vae.transform(unseen.to_array().transpose(0, 2, 1))
    with pytest.raises(cotd.DataError, match="°F"):
        vae.transform(replace(unseen, units={"temperature": "°F"}))


def test_a_variable_never_measured_is_missing_and_a_new_one_is_reported(vae, unseen):
    table = unseen[:5].to_frame().replace({"platelets": "lactate"})
    with pytest.warns(cotd.DataWarning, match="'lactate'"):
        parts = vae.decompose(cotd.read(table))
    assert parts.channels == unseen.channels
    assert np.isnan(parts.residual[:, 5]).all()


@PRESETS
def test_a_seed_fixes_the_model_and_leaves_the_caller_alone(preset, quick, train, tmp_path):
    def get_global_state():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return (
            torch.get_rng_state().tolist(),
            numpy_state[1].tolist(),
            numpy_state[2],
            random.getstate(),
            torch.get_num_threads(),
        )

    def fit(seed):
        model = cotd.CoTDClassifier(quick(preset, seed=seed), seed).fit(train[:120])
        model.save(tmp_path / "model")
        return cotd.load(tmp_path / "model").predict_proba(train[120:140])

    before, first = get_global_state(), fit(1)
    assert get_global_state() == before
    torch.manual_seed(99)
    assert_array_equal(fit(1), first)
    assert not np.array_equal(fit(2), first)


@PRESETS
def test_a_diverging_fit_raises_and_leaves_no_model(preset, train, tmp_path):
    vae = cotd.CoTDVAE(preset, settings={"learning_rate": 1e12, "steps": 20})
    with pytest.raises(cotd.FitError, match="diverged"):
        vae.fit(train)
    with pytest.raises(ValueError, match="not fitted"):
        vae.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_agrees_with_the_cpu(either, unseen, tmp_path):
    either.save(tmp_path / "model")
    on_cpu, on_gpu = (cotd.load(tmp_path / "model", device).vae_ for device in ("cpu", "cuda"))
    assert on_gpu.preset_.network.device.type == "cuda"
    assert_allclose(on_gpu.reconstruct(unseen), on_cpu.reconstruct(unseen), rtol=1e-3)
