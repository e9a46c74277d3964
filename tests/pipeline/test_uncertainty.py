"""Intervals, forecasts and samples."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cotd


@pytest.mark.parametrize("part", ["static", "trend"])
def test_intervals_cover_the_true_parts(part, vae, cohort):
    truth = cohort[300:]
    (lower, upper), true = vae.decompose(truth.records).get_interval(part), getattr(truth, part)
    assert lower.shape == true.shape
    assert 0.84 < np.mean(((lower <= true) & (true <= upper))[~np.isnan(true)]) < 0.96


@pytest.mark.parametrize("part", ["trend", "event", "fitted"])
def test_intervals_widen_in_a_gap_and_with_the_level(part, vae):
    values = np.array([84, 80, 18, 95, 37, 240.0])[None, :, None] * np.ones(48)
    values[..., 25:40] = np.nan
    parts = vae.decompose(values)[0]
    usual, wide = (np.subtract(*parts.get_interval(part, p)[::-1])[0] for p in (0.9, 0.99))
    assert usual[32] > 1.3 * usual[12]
    assert wide[32] == pytest.approx(usual[32] * 2.576 / 1.645, rel=0.01)


def test_a_records_interval_does_not_depend_on_the_selection(vae, unseen):
    parts = vae.decompose(unseen)
    expected = parts.get_interval("event")[1][[9, 2]]
    found = parts[[9, 2]].get_interval("event")[1]
    assert_allclose(found, expected[..., : found.shape[2]], atol=1e-4)
    frame = parts[9].to_frame(level=0.9).query("channel == 'heart rate'")
    assert_allclose(frame["event_upper"], expected[0, 0, : len(frame)], atol=1e-4)


def test_bad_arguments_are_named(vae, unseen):
    parts = vae.decompose(unseen[:2])
    calls = {
        "part is 'noise'": lambda: parts.get_interval("noise"),
        "level must be a probability": lambda: parts.get_interval("trend", 90),
        "horizon is 24,000 steps": lambda: vae.forecast_values(unseen, "1000d"),
        "horizon must be a positive": lambda: vae.forecast_values(unseen, "soon"),
        "count is 0": lambda: vae.sample_records(0),
        "length is 1,000,000 steps": lambda: vae.sample_records(1, 10**6),
    }
    for message, call in calls.items():
        with pytest.raises(cotd.CotdError, match=message):
            call()


def test_forecasts_beat_the_last_reading_and_know_their_error(vae, unseen):
    table = vae.forecast_values(unseen.head(24), "6h")
    assert list(table) == ["id", "time", "channel", "value", "lower", "upper"]
    assert sorted(set(table["time"])) == list(range(24, 30))
    readings = unseen.to_frame().rename(columns={"value": "true"})
    last = readings.query("time < 24").groupby(["id", "channel"])["true"].last().rename("last")
    table = table.merge(readings).join(last, ["id", "channel"]).query("channel == 'heart rate'")
    errors = table[["value", "last"]].sub(table["true"], axis=0).abs().mean()
    assert errors["value"] < 0.9 * errors["last"]
    assert 0.85 < table["true"].between(table["lower"], table["upper"]).mean() < 0.95


def test_a_forecast_continues_the_rhythm_in_clock_time(rhythmic_vae):
    times = pd.date_range("2025-03-01 08:00", periods=24 * 9, freq="h")
    wave = np.cos(2 * np.pi * (times.hour - 15) / 24)
    records = cotd.read(pd.DataFrame({"id": "a", "time": times, "0": wave})[:-24])
    table = rhythmic_vae.forecast_values(records, "1d")
    assert_array_equal(table["time"], times[-24:])
    assert_allclose(table["value"], wave[-24:], atol=0.3)


def test_a_record_without_values_is_forecast_near_the_cohort_mean(vae):
    table = vae.forecast_values(np.full((1, 6, 5), np.nan), 1)
    assert_allclose((table["value"] - vae.channel_means_) / vae.channel_scales_, 0, atol=0.5)
    assert (table["upper"] - table["lower"] > 2 * vae.channel_scales_).all()


def test_samples_resemble_the_cohort_and_are_new(vae, train):
    samples = vae.sample_records(400, seed=1)
    assert (samples.channels, samples.step, samples.units) == (
        train.channels,
        train.step,
        train.units,
    )
    assert set(samples.lengths) == {round(np.median(train.lengths))}
    drawn, real = pd.DataFrame(samples.rows), pd.DataFrame(train.rows)
    assert_allclose((drawn.mean() - real.mean()) / real.std(), 0, atol=0.25)
    assert_allclose(drawn.std() / real.std(), 1, atol=0.2)
    assert_allclose(drawn.diff().std() / real.diff().std(), 1, atol=0.25)
    # Within records: the simulation centres its trends, which a stationary prior cannot.
    pairs = (drawn, samples), (real, train)
    centred = (t - t.groupby(r.get_record_indices()).transform("mean") for t, r in pairs)
    assert_allclose(*(table.corr() for table in centred), atol=0.25)
    assert len(vae.events(samples)) / 400 == pytest.approx(len(vae.events(train)) / 300, rel=0.5)
    assert_array_equal(samples.rows, vae.sample_records(400, seed=1).rows)
    assert (samples.rows[:20] != vae.sample_records(400, seed=2).rows[:20]).all()
