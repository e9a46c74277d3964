"""Each measure against its published definition, and the audit's checks against known faults."""

import numpy as np
import pandas as pd
import pytest

import cotd

HOURS = np.arange(24 * 7)


def measure_rhythm(vae, values, start="2025-03-03", zone=None):
    times = pd.date_range(start, periods=len(values), freq="h", tz=zone)
    table = pd.DataFrame({"id": "a", "time": times, "0": values})
    (row,) = cotd.compute_rhythm_metrics(vae, cotd.read(table)).itertuples()
    return row


@pytest.mark.parametrize("first_hour", [0, 9, 23])
def test_the_cosinor_recovers_a_cosine_in_clock_time(rhythmic_vae, first_hour):
    values = 1 + 2 * np.cos(2 * np.pi * (HOURS + first_hour - 15.5) / 24)
    values[30:45] = np.nan
    row = measure_rhythm(rhythmic_vae, values, f"2025-03-03 {first_hour}:00")
    assert (row.period, row.mesor, row.amplitude, row.acrophase) == pytest.approx(
        ("1d", 1, 2, 15.5)
    )


def test_the_acrophase_follows_the_wall_clock_through_daylight_saving(rhythmic_vae):
    times = pd.date_range("2025-03-27", periods=len(HOURS), freq="h", tz="Europe/London")
    values = np.cos(2 * np.pi * (times.hour - 15) / 24)
    row = measure_rhythm(rhythmic_vae, values, "2025-03-27", "Europe/London")
    assert (row.amplitude, row.acrophase) == pytest.approx((1, 15))


def test_the_nonparametric_measures_match_their_formulas(rhythmic_vae):
    x = np.random.default_rng(0).gamma(2, size=len(HOURS)) * (1.2 + np.sin(HOURS * np.pi / 12)) / 4
    row, n, profile = measure_rhythm(rhythmic_vae, x), len(x), x.reshape(7, 24).mean(0)
    total = np.sum((x - x.mean()) ** 2)
    l5 = min(np.roll(profile, shift)[:5].mean() for shift in range(24))
    m10 = max(np.roll(profile, shift)[:10].mean() for shift in range(24))
    stability = n * np.sum((profile - x.mean()) ** 2) / (24 * total)
    assert row.interdaily_stability == pytest.approx(stability)
    assert row.intradaily_variability == pytest.approx(
        n * np.sum(np.diff(x) ** 2) / (n - 1) / total
    )
    assert (row.l5, row.m10) == pytest.approx((l5, m10))
    assert row.relative_amplitude == pytest.approx((m10 - l5) / (m10 + l5))


def test_too_few_cycles_give_no_measure(rhythmic_vae):
    assert np.isnan(measure_rhythm(rhythmic_vae, np.sin(HOURS[:20])).amplitude)
    row = measure_rhythm(rhythmic_vae, np.sin(HOURS[:30] * np.pi / 12))
    assert row.amplitude == pytest.approx(1)
    assert np.isnan(row.interdaily_stability)


def test_a_model_without_a_rhythm_says_so(vae, unseen):
    with pytest.warns(cotd.DataWarning, match="found no rhythm"):
        assert cotd.compute_rhythm_metrics(vae, unseen).empty


def test_the_audit_fails_a_model_without_rhythms_shifts_or_bounds(rhythmic_vae, rhythmic_cohort):
    def list_failures(vae, records):
        result = cotd.audit(vae, records)
        return set(result.checks.index[~result.checks["passed"]]), " ".join(result.advice)

    assert list_failures(rhythmic_vae, rhythmic_cohort.records)[0] == set()
    values = rhythmic_cohort.records.to_array().clip(min=-1)
    records, settings = cotd.Records.from_array(values, step="1h"), {"steps": 30}
    without = cotd.CoTDVAE(periods=(), settings=settings | {"links": False}).fit(records[:20])
    failures, advice = list_failures(without, records[20:])
    assert {"out_of_range", "rhythm_left"} <= failures
    assert "Trust the trends" not in advice
    records = rhythmic_cohort.records
    without = cotd.CoTDVAE(settings=settings | {"shifts": False}).fit(records[:20])
    assert "steps_left" in list_failures(without, records[20:])[0]
