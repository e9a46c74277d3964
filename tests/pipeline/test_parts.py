"""What the default preset's parts mean."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from families import select_channel
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import cotd
from cotd.data.parts import COMPONENTS
from cotd.data.simulation import compute_part_errors, decompose_by_running_median
from cotd.pipeline import chunks


def test_parts_sum_to_the_input_and_the_trend_holds_no_level(vae, unseen):
    parts, values = vae.decompose(unseen), unseen.to_array()
    fitted = parts.static[..., None] + parts.trend + parts.event
    assert_allclose(fitted + parts.residual, values, atol=1e-9)
    assert_allclose(vae.reconstruct(unseen), fitted, atol=1e-9)
    assert_allclose(np.nanmean(parts.trend, -1), 0, atol=1e-9)
    assert_array_equal(np.isnan(parts.trend[:, 0]), np.arange(48) >= unseen.lengths[:, None])


def compare_with_running_medians(vae, truth):
    parts = vae.decompose(truth.records)
    ours = compute_part_errors((parts.static, parts.trend, parts.event), truth)
    rivals = [
        compute_part_errors(decompose_by_running_median(truth.records, w), truth)
        for w in (5, 9, 13, 19, 25)
    ]
    return {
        name: error < 0.8 * min(rival[name] for rival in rivals) for name, error in ours.items()
    }


def test_each_part_beats_a_running_median(vae, cohort):
    assert compare_with_running_medians(vae, cohort[300:]) == dict.fromkeys(
        ["static", "trend", "event"], True
    )


@pytest.mark.parametrize("patients", [30, 300])
def test_one_channel_and_small_cohorts_do_too(cohort, patients):
    single = select_channel(cohort, "mean pressure")
    vae = cotd.CoTDVAE().fit(single[:patients].records)
    assert all(compare_with_running_medians(vae, single[300:]).values())


def test_posteriors_know_their_own_error(vae, cohort):
    truth = cohort[300:]
    static, trend, event = vae.encode(truth.records)
    assert 0.8 < np.std((static.mean - truth.static) / static.std) < 1.5
    assert 0.8 < np.nanstd((trend.mean - truth.trend) / trend.std) < 1.5
    assert 0 < np.mean(event.probability > 0.5) < 0.01
    assert_array_equal(event.mean > 0, event.probability > 0)


def test_an_injected_event_has_a_row_for_each_channel_and_a_quiet_record_has_none(vae):
    quiet = np.array([84, 80, 18, 95, 37, 240.0])[None, :, None] * np.ones(48)
    assert not vae.decompose(quiet).event.any()
    assert vae.events(quiet).empty
    bump = np.exp(-((np.arange(48) - 30) ** 2) / 3) * np.array([16, -22, 2, 0, 0, 0])[:, None]
    events = vae.events(quiet + bump)
    columns = ["id", "start", "peak", "end", "type", "channel", "size", "probability"]
    assert list(events) == [*columns, "event", "kind"]
    assert sorted(events["channel"]) == ["heart rate", "mean pressure"]
    assert set(zip(events["event"], events["kind"], strict=True)) == {(0, "transient")}
    (event,) = events.query("size < 0").itertuples()
    assert (event.id, event.peak, event.channel) == (0, 30, "mean pressure")
    assert 27 <= event.start < 30 < event.end <= 33
    assert event.size == pytest.approx(-22, abs=3)
    assert event.probability > 0.99


def test_an_offset_is_static_and_a_ramp_is_trend(vae, unseen):
    before = vae.decompose(unseen)
    values = unseen.to_array()
    time = np.where(np.isnan(before.trend[:, 0]), np.nan, np.arange(48))
    ramp = (time - np.nanmean(time, 1, keepdims=True)) / 4
    values[:, 0] += 10 + np.nan_to_num(ramp)
    after = vae.decompose(cotd.Records.from_array(values, lengths=unseen.lengths))
    assert np.mean(after.static[:, 0] - before.static[:, 0]) == pytest.approx(10, abs=0.3)
    assert np.nansum((after.trend - before.trend)[:, 0] * ramp) / np.nansum(ramp**2) > 0.8


def test_trend_scale_sets_what_counts_as_slow(quick):
    rng = np.random.default_rng(0)
    wave = np.sin(2 * np.pi * (np.arange(144) / 24 + rng.random((40, 1, 1))))
    records = cotd.Records.from_array(wave + 0.1 * rng.normal(size=wave.shape), step="1h")
    share = {}
    for scale in ("4h", "48h"):
        vae = quick(steps=60, trend_scale=scale, periods=()).fit(records)
        assert vae.trend_scale_ == pd.Timedelta(scale)
        share[scale] = np.sum(vae.decompose(records).trend * wave) / np.sum(wave**2)
    assert share["4h"] > 0.9
    assert share["48h"] < 0.1


def test_event_scale_sets_how_long_one_event_lasts(quick):
    rng = np.random.default_rng(0)
    meal = np.exp(-((np.arange(200) - rng.integers(40, 160, (60, 1, 1))) ** 2) / 50)
    records = cotd.Records.from_array(meal + 0.1 * rng.normal(size=meal.shape), step="5min")
    latents = {}
    for scale, steps in (("20min", 4), ("3h", 36)):
        vae = quick(steps=60, event_scale=scale, trend_scale="8h").fit(records)
        latents[scale] = (vae.encode(records).event.mean > 0).sum((1, 2))
        touched = (vae.decompose(records).event != 0).sum((1, 2))
        assert (touched <= 1.5 * steps * latents[scale]).all()  # its step is in some doubt
    assert np.median(latents["3h"]) == 1
    assert np.median(latents["20min"]) >= 2
    assert np.sum(vae.decompose(records).event * meal) / np.sum(meal**2) > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trend_scale": "10min"}, "from 1 to"),
        ({"trend_scale": "soon"}, "positive duration"),
        ({"trend_scale": 2, "event_scale": 40}, "slower than the trend"),
        ({"preset": "best"}, "'default' or 'paper'"),
    ],
)
def test_impossible_settings_are_refused(options, message, train):
    with pytest.raises(cotd.CotdError, match=message):
        cotd.CoTDVAE(**options).fit(train)


def test_chunks_match_an_unchunked_run(vae, monkeypatch):
    long = cotd.simulate_icu(3, hours=700, seed=1).records
    chunked = vae.decompose(long)
    monkeypatch.setattr(chunks, "CORE_KNOTS", 1000)
    whole, scale = vae.decompose(long), long.rows[~np.isnan(long.rows).any(1)].std(0)
    assert np.abs((chunked.static - whole.static) / scale).max() < 0.005
    assert np.sqrt(np.mean(((chunked.trend_rows - whole.trend_rows) / scale) ** 2)) < 0.01
    # The greedy search may explain an ambiguous event with other types.
    assert np.quantile(np.abs(chunked.event_rows - whole.event_rows) / scale, 0.99) < 0.02
    assert len(chunked.events) == pytest.approx(len(whole.events), abs=1)  # a row at its threshold
    assert_allclose(np.nanmean(chunked.trend, -1), 0, atol=1e-9)


def test_imputation_keeps_what_was_observed_and_beats_interpolation(vae, unseen):
    hidden = (np.random.default_rng(0).random(unseen.rows.shape) < 0.1) & ~np.isnan(unseen.rows)
    gappy = replace(unseen, rows=np.where(hidden, np.nan, unseen.rows))
    values, filled = gappy.to_array(), vae.impute(gappy)
    assert_array_equal(filled[~np.isnan(values)], values[~np.isnan(values)])
    line = pd.DataFrame(values[:, 0].T).interpolate(limit_direction="both").to_numpy().T
    mask, truth = unseen.pad_rows(hidden * 1.0)[:, 0] == 1, unseen.to_array()[:, 0]
    assert np.abs(filled[:, 0] - truth)[mask].mean() < 0.9 * np.abs(line - truth)[mask].mean()


def test_frames_and_plots_carry_real_times_and_gaps(vae, unseen, tmp_path):
    table = unseen.to_frame()
    table["time"] = pd.Timestamp("2025-03-01 08:30") + pd.to_timedelta(table["time"], "h")
    parts = vae.decompose(cotd.read(table))
    key = parts.events["id"].iloc[0]
    one, frame = parts[key], parts[key].to_frame()
    assert one.trend.shape == (6, one.records.lengths[0])
    assert list(frame)[:4] == ["id", "time", "channel", "value"]
    assert list(frame)[4:] == ["static", "trend", "event", "residual", *COMPONENTS]
    assert frame["time"].iloc[0] == table.loc[table["id"] == key, "time"].min()
    figure = parts.plot(key, channels=["temperature"], path=tmp_path / "plot.png")
    (panel,) = figure.axes
    assert panel.get_ylabel() == "temperature\n(°C)"
    assert_array_equal(panel.lines[0].get_ydata(), one.records.rows[:, 4])
    assert np.isnan(panel.lines[0].get_ydata()).any()
    assert len(panel.patches) == (one.events["channel"] == "temperature").sum()
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_gaps_borrow_from_a_channel_that_shares_their_noise(quick):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(120, 1, 48)) + 0.1 * rng.normal(size=(120, 2, 48))
    gappy = np.where(np.arange(2)[:, None] * (np.arange(48) % 7 == 3), np.nan, values)[100:]
    filled = quick().fit(values[:100]).impute(gappy)
    assert np.abs(filled - values[100:])[np.isnan(gappy)].mean() < 0.35


def test_a_bump_unlike_any_in_training_is_still_an_event(vae):
    values = np.array([84, 80, 18, 95, 37, 240.0])[None, :, None] * np.ones(48)
    values[0, 1] += 30 * np.exp(-((np.arange(48) - 20) ** 2) / 2)  # pressure only ever fell
    (event,) = vae.events(values).itertuples()
    assert (event.peak, event.channel) == (20, "mean pressure")
    assert event.size == pytest.approx(30, abs=4)


def test_a_small_sparse_cohort_gets_no_wild_events_where_nothing_was_measured(quick):
    rng = np.random.default_rng(0)
    bumps = np.exp(-((np.arange(96) - rng.integers(96, size=(50, 1, 1))) ** 2) / 18)
    values = 2 * bumps * (np.arange(12) < 5)[:, None] + 0.2 * rng.standard_t(3, (50, 12, 96))
    values[rng.random(values.shape) < 0.8] = np.nan
    event = quick(steps=100).fit(values[:30]).decompose(values[30:]).event
    assert np.nanmax(np.abs(event)) < 6


def test_a_heartbeat_with_its_small_waves_is_one_event(quick):
    rng, time = np.random.default_rng(0), np.arange(1500)
    beats = np.cumsum(rng.integers(95, 106, (6, 14)), 1)
    waves = [(0, 1.5, 1.0), (-18, 4, 0.15), (30, 6, 0.25)]  # delay, width and height
    ecg = sum(h * np.exp(-(((time - beats[..., None] - d) / w) ** 2) / 2) for d, w, h in waves)
    ecg = ecg.sum(1) + 0.3 * np.sin(time / 150) + 0.01 * rng.normal(size=(6, 1500))
    vae = quick(steps=20).fit(ecg[:5])
    assert vae.event_scale_ == pytest.approx(100, abs=5)
    assert_allclose(vae.events(ecg[5:])["peak"], beats[5], atol=1)


@pytest.mark.parametrize(("minutes", "event", "trend"), [(15, 3.75, 3.75), (5, 2.67, 3.75)])
def test_a_smooth_signal_sets_its_own_scales_and_a_noisy_one_does_not(quick, minutes, event, trend):
    rng, hours = np.random.default_rng(0), np.arange(0, 240, minutes / 60)
    meals = rng.uniform(0, 240, (8, 1, 20, 1))
    smooth = np.exp(-(((hours - meals) / 0.75) ** 2) / 2).sum(2)

    def fit_scales(noise):
        values = smooth + noise * rng.normal(size=smooth.shape)
        vae = quick(steps=1).fit(cotd.Records.from_array(values, step=f"{minutes}min"))
        return np.array([vae.event_scale_, vae.trend_scale_]) / pd.Timedelta("1h")

    assert_allclose(fit_scales(0.02), [event, trend], rtol=0.2)
    assert_allclose(fit_scales(1), np.array([32, min(len(hours) / 12, 128)]) * minutes / 60)


def test_an_event_in_a_gap_is_the_mean_of_where_it_could_be(quick):
    rng, time = np.random.default_rng(0), np.arange(200)
    plateaus = 3.0 * (np.abs(time - rng.integers(30, 170, (80, 1, 1))) <= 8)
    vae = quick(steps=80).fit(plateaus + 0.2 * rng.normal(size=plateaus.shape))
    # Seven placings of the plateau agree with these readings, and their mean is a ramp.
    readings = np.where(np.abs(time - 100) <= 8, 3.0, 0)
    readings[89:95] = readings[106:112] = np.nan
    event = vae.decompose(readings[None, None]).event[0, 0]
    assert_allclose(event[89:95], 3 * np.arange(1, 7) / 7, atol=0.7)
    assert_allclose(event[106:112], 3 * np.arange(6, 0, -1) / 7, atol=0.7)
    assert not event[:60].any()


def test_a_bump_in_a_channel_with_hardly_any_noise_is_an_event(quick):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(60, 2, 1)) + [[0.3], [0]] * rng.normal(size=(60, 2, 48))
    values[::3, 1, 20] += 0.01  # a few slips give it heavy tails
    vae, bump = quick(steps=60).fit(values), 3 * np.exp(-((np.arange(48) - 30) ** 2) / 2)
    event = vae.decompose(values[:5] + [[0], [1]] * bump).event[:, 1]
    assert_allclose(event @ bump / (bump @ bump), 1, atol=0.1)


def test_parallel_batches_leave_the_callers_threads_alone(vae, cohort):
    with threadpool_limits(2, "openmp"):
        before = torch.__config__.parallel_info()
        features = vae.transform(cohort.records[np.arange(800) % 400])
        assert torch.__config__.parallel_info() == before
    assert_allclose(features[400:410], vae.transform(cohort.records[:10]), atol=1e-5)


@pytest.fixture(scope="module")
def gait():
    rng = np.random.default_rng(0)
    values = np.sin(np.arange(128) / rng.uniform(1, 3, (40, 3, 1))) + 0.3 * rng.normal(
        size=(40, 3, 128)
    )
    values *= np.geomspace(1e-2, 1, 40)[:, None, None]
    return values, cotd.CoTDVAE(settings={"steps": 20}).fit(values)


def test_a_shared_factorisation_gives_the_same_parts_as_separate_ones(gait, vae):
    values, oscillating = gait
    assert oscillating.preset_.network.search_config.gaussian_start
    assert not vae.preset_.network.search_config.gaussian_start
    with_a_gap = np.concatenate([values, np.where(np.arange(128) == 9, np.nan, values[:1])])
    together, separate = (oscillating.decompose(each)[:40] for each in (values, with_a_gap))
    assert_allclose(separate.trend, together.trend, atol=1e-5)
    assert_allclose(separate.event, together.event, atol=1e-5)


def test_a_spike_in_an_oscillation_stays_in_the_residual(gait):
    values, vae = gait
    spike = np.zeros((3, 128))
    spike[1, 60] = 25 * vae.channel_scales_[1]
    residual = vae.decompose(values[-5:] + spike).residual[:, 1, 60]
    assert (residual > 0.8 * spike[1, 60]).all()
