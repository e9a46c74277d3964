"""Rhythms, shifts, links, bounds and outliers, on records whose truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from families import FAMILIES, Family
from numpy.testing import assert_allclose, assert_array_equal
from rhythm_families import FAMILIES as RHYTHMS
from rhythm_families import list_onsets, score_onsets

import cotd
from cotd.pipeline import chunks

HOUR = pd.Timedelta("1h")


def test_components_add_up_to_their_parts(rhythmic_parts):
    parts = rhythmic_parts
    assert_allclose(parts.drift + parts.periodic, parts.trend, atol=1e-12)
    assert_allclose(parts.transient + parts.shift, parts.event, atol=1e-12)
    assert_array_equal(parts[3].shift, parts.shift[3])
    assert_allclose(parts[3].to_frame()["periodic"], parts.periodic[3, 0])
    assert not parts.shift[..., 0].any()


def test_each_person_has_their_own_daily_rhythm(rhythmic_vae, rhythmic_parts, rhythmic_cohort):
    assert rhythmic_vae.periods_ == [pd.Timedelta("24h")]
    truth = rhythmic_cohort.periodic
    assert np.mean((rhythmic_parts.periodic - truth) ** 2) < 0.02 * truth.var()


def test_shifts_are_listed_at_their_onsets(rhythmic_vae):
    cohort = RHYTHMS["hourly"].simulate_cohort(600, 3)
    assert score_onsets(list_onsets(rhythmic_vae.decompose(cohort.records)), cohort) > 0.9


def test_a_shift_in_a_gap_starts_at_its_middle(rhythmic_vae):
    values = 2.0 * (np.arange(336) >= 100)
    values[95:103] = np.nan
    assert rhythmic_vae.events(values[None])["start"].tolist() == [99]


def test_a_rhythm_of_bursts_is_in_the_periodic_component(quick):
    rng, time = np.random.default_rng(0), np.arange(96 * 6)
    rate = 0.3 * (1 + np.sin(2 * np.pi * (time / 96 + rng.random((20, 1, 1)))))
    counts = (rng.random(rate.shape) < rate) * rng.exponential(500, rate.shape).round()
    records = cotd.Records.from_array(counts, step="15min")
    parts, wave = quick(steps=20).fit(records).decompose(records), np.exp(2j * np.pi * time / 96)
    assert np.abs(parts.periodic @ wave).mean() > 0.85 * np.abs(counts @ wave).mean()
    assert_allclose(parts.static, counts.mean(2), rtol=0.2)


def test_a_step_is_one_shift_that_lasts_until_the_end(rhythmic_vae):
    parts = rhythmic_vae.decompose(2.0 * (np.arange(336) >= 100)[None])
    (event,) = parts.events.itertuples()
    assert (event.kind, event.start, event.end) == ("shift", 100, 335)
    assert event.size == pytest.approx(2, abs=0.2)
    assert_allclose(parts.shift[0, 0], event.size * (np.arange(336) >= 100), atol=1e-4)
    assert parts.static[0, 0] == pytest.approx(0, abs=0.2)


def test_a_shift_lasts_through_later_chunks(rhythmic_vae):
    assert chunks.compute_chunk_sizes(rhythmic_vae.preset_.architecture)[0] < 1000
    parts = rhythmic_vae.decompose(2.0 * (np.arange(4000) >= 1100)[None])
    assert parts.shift[0, 0, -1] == pytest.approx(2, abs=0.2)
    assert np.abs(np.diff(parts.trend[0, 0])).max() < 0.05


def test_a_cohort_without_steps_gets_no_shifts(vae, unseen):
    assert not np.nan_to_num(vae.decompose(unseen).shift).any()


@pytest.mark.parametrize("name", ["one-short", "one-long", "six-dense", "one-correlated"])
def test_data_without_a_rhythm_gets_none(name, quick):
    records = FAMILIES[name].simulate_cohort(20, 0).records
    vae = quick(steps=1).fit(records)
    assert vae.periods_ == []
    assert not vae.decompose(records[:2]).periodic.any()


def test_a_schedule_of_readings_is_not_a_rhythm(quick):
    values = np.random.default_rng(0).normal(size=(40, 1, 240)).cumsum(2)
    values[..., np.arange(240) % 24 > 15] = np.nan
    assert quick(steps=1).fit(cotd.Records.from_array(values, step="1h")).periods_ == []


@pytest.mark.parametrize("periods", [[37.3], [24, 168], [6]])
def test_periods_are_found_from_the_data(periods, quick):
    rng, time = np.random.default_rng(0), np.arange(24 * 35)
    waves = (np.sin(2 * np.pi * (time / period + rng.random((12, 1, 1)))) for period in periods)
    values = sum(waves) + rng.normal(size=(12, 1, len(time)))
    found = quick(steps=1).fit(cotd.Records.from_array(values, step="1h")).periods_
    assert [each / pd.Timedelta("1h") for each in found] == pytest.approx(periods, rel=0.003)


def test_given_periods_overrule_the_data(rhythmic_cohort, quick):
    records = rhythmic_cohort.records[:5]
    assert quick(steps=1, periods=()).fit(records).periods_ == []
    assert quick(steps=1, periods="12h").fit(records).periods_ == [pd.Timedelta("12h")]
    with pytest.raises(cotd.CotdError, match="periods has one of 2 steps"):
        quick(periods=["2h"]).fit(records)


@pytest.fixture(scope="module")
def bounded():
    """A score from 3 to 15, a constant, counts with many zeros, and a log-normal level."""
    rng, shape = np.random.default_rng(0), (120, 48)
    score = rng.choice([3, 7, 15], (120, 3)).repeat(16, 1)
    counts = rng.poisson(np.exp(2 * np.sin(np.arange(48) / 3 + rng.random((120, 1)) * 9)))
    level = np.exp(rng.normal(size=(120, 1)) + 0.2 * rng.normal(size=shape))
    values = np.stack([score, np.ones(shape), counts, level], 1)
    values[rng.random(values.shape) < 0.3] = values[:, :, 20:26][::2] = np.nan
    return values, cotd.CoTDVAE(settings={"steps": 30}).fit(values)


def test_no_estimate_leaves_the_range_that_was_seen(bounded):
    values, vae = bounded
    parts, (lowest, highest) = vae.decompose(values), np.nanquantile(values, [0, 1], (0, 2))
    forecasts = vae.forecast_values(values, 6)[["value", "lower", "upper"]].to_numpy()
    estimates = [
        parts.static[..., None] + parts.trend + parts.event,
        vae.impute(values),
        *parts.get_interval("fitted"),
        vae.sample_records(20).to_array(),
        forecasts.reshape(-1, 4, 3),
    ]
    for estimate in estimates:
        assert (np.nanmin(estimate, (0, 2)) >= lowest).all()
        assert (np.nanmax(estimate, (0, 2)) <= highest).all()
    assert_allclose(estimates[0] + parts.residual, values, atol=1e-9)


def test_only_a_channel_whose_noise_grows_with_its_level_gets_a_log_link(bounded, vae):
    assert bounded[1].preset_.network.links.is_log[[0, 1, 3]].tolist() == [False, False, True]
    assert not vae.preset_.network.links.is_log.any()


def test_a_record_beyond_the_training_range_is_still_followed(vae):
    values = np.array([190, 80, 18, 95, 37, 240.0])[None, :, None] * np.ones(48)
    assert vae.decompose(values).static[0, 0] == pytest.approx(190, abs=3)


@pytest.mark.parametrize("step", [0, 17, 31])
def test_an_outlier_stays_in_the_residual_and_moves_nothing_else(vae, unseen, step):
    with_outlier, without, rows = unseen.rows.copy(), unseen.rows.copy(), unseen.offsets + step
    with_outlier[rows, 0], without[rows, 0] = 250, np.nan
    others = pd.Series(without[:, 0]).groupby(unseen.get_record_indices())
    without[rows, 0] = pd.concat([others.ffill(), others.bfill()], axis=1).mean(axis=1)[rows]
    first, second = (vae.decompose(replace(unseen, rows=rows)) for rows in (with_outlier, without))
    moved = np.nanmax(np.abs(first.trend + first.event - second.trend - second.event), (1, 2))
    assert (moved < 1e-6).mean() > 0.97  # a reading with no other nearby cannot be judged
    assert np.median(first.residual[:, 0, step]) > 150


def test_a_channel_that_was_never_measured_is_not_cited_listed_or_drawn(classifier, unseen):
    rows = unseen.rows.copy()
    rows[:, 1] = np.nan
    records = replace(unseen, rows=rows)
    reasons, parts = classifier.explain(records), classifier.vae_.decompose(records)
    assert set(reasons["source"][reasons["channel"] == "mean pressure"]) == {"observed"}
    assert_allclose(
        reasons.groupby("id", sort=False)["contribution"].sum(),
        classifier.decision_function(records),
        atol=1e-4,
    )
    assert "mean pressure" not in set(parts.events["channel"])
    assert not parts.plot(channels=["mean pressure"]).axes[0].lines


def test_rough_vital_signs_get_a_slow_trend_and_smooth_ones_do_not(rough_vae, vae):
    assert rough_vae.trend_scale_ == 4 * rough_vae.event_scale_ == pd.Timedelta("48h")
    assert vae.trend_scale_ < pd.Timedelta("5h")


def test_an_episode_in_rough_vital_signs_is_listed(rough_vae, rough_values):
    values = rough_values.copy()
    values[:, 0, 20:26] += 2.5 * rough_vae.channel_scales_[0]
    rises = rough_vae.events(values).query("channel == '0' and size > 0 and 18 <= peak <= 27")
    assert rises["id"].nunique() > 0.9 * len(values)


def test_one_lost_reading_hardly_moves_the_baseline_of_rough_vital_signs(rough_vae, rough_values):
    values = rough_values.copy()
    values[:, 0, 20] = np.nan
    first, second = (rough_vae.decompose(each) for each in (rough_values, values))
    change = (first.static - second.static)[..., None] + first.trend - second.trend
    assert np.quantile(np.abs(change).max((1, 2)), 0.95) < 0.07 * rough_vae.channel_scales_[0]


def test_rough_vital_signs_can_be_fitted_without_shifts(rough_values):
    records = cotd.Records.from_array(rough_values, step="1h")
    parts = cotd.CoTDVAE(settings={"steps": 4, "shifts": False}).fit(records).decompose(records)
    assert parts.transient.any() and not parts.shift.any()


def test_unused_types_and_shared_processes_are_pruned(quick):
    rng, time = np.random.default_rng(0), np.arange(48)
    bumps = 3 * np.exp(-((time - rng.integers(48, size=(200, 1, 1))) ** 2) / 2)
    shared = np.sin(time / 8 + 7 * rng.random((200, 1, 1))) + rng.normal(size=(200, 1, 1))
    vae = quick(steps=100).fit(shared + bumps + 0.2 * rng.normal(size=(200, 6, 48)))
    assert vae.learned_types_ < 15
    assert 1 <= vae.preset_.architecture.shared_process_count <= 2


@pytest.mark.parametrize("noise", ["gaussian", "correlated"])
def test_frequent_smooth_events_are_not_taken_for_rough_vital_signs(noise, quick):
    family = Family(1, 48, 0.1, noise, "walk", ("spike", "decay", "plateau"), 5, 3)
    values = family.simulate_cohort(300, 0).records.to_array()
    assert quick(steps=1).fit(cotd.Records.from_array(values, step="1h")).trend_scale_ == 4 * HOUR


@pytest.mark.parametrize("channels", [["HR"], ["HR", "MAP", "GCS"]])
@pytest.mark.filterwarnings("ignore:no readings for")
def test_a_few_real_vital_signs_get_a_slow_trend(channels, public, quick):
    paths = sorted((public / "physionet-2012" / "set-a").iterdir())[:300]
    assert quick(steps=1).fit(cotd.read(paths, channels=channels)).trend_scale_ == 48 * HOUR


def test_no_type_is_kept_to_fit_the_residuals_beside_clustered_events():
    records = FAMILIES["three-long"].simulate_cohort(60, 0).records
    vae = cotd.CoTDVAE().fit(records)
    # In the first channel, this family has only rises.
    areas = vae.event_shapes_[: vae.learned_types_, 0].sum(1)
    assert areas.min() > -0.2 * areas.max()
