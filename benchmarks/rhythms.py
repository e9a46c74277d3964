"""The periodic component and the shifts, beside robust STL and ruptures."""

from itertools import product

import numpy as np
import pandas as pd
import ruptures
from classical import interpolate_gaps
from rhythm_families import FAMILIES, RhythmCohort, list_onsets, score_onsets
from statsmodels.tsa.seasonal import STL

import cotd

TRAINING_COUNT, TEST_COUNT, PEER_COUNT = 80, 600, 60
SEASONAL_WINDOWS, TREND_PERIODS = (7, 15, 101), (1.5, 3, 6)
PENALTIES = (2, 4, 8, 16, 32, 64)


def list_series(cohort: RhythmCohort) -> list[np.ndarray]:
    return [interpolate_gaps(each) for record in cohort.records.to_array() for each in record]


def compute_periodic_error(estimate, cohort: RhythmCohort) -> float:
    return np.mean((np.reshape(estimate, cohort.periodic.shape) - cohort.periodic) ** 2)


def fit_seasonals(cohort: RhythmCohort, period: int) -> np.ndarray:
    """Robust STL, with the windows that come closest to the truth."""

    def fit_all(window, trend_periods, degree):
        trend = int(trend_periods * period) | 1
        jumps = {"trend_jump": 1 + trend // 10, "low_pass_jump": 1 + period // 10}
        settings = {"seasonal_deg": degree, "robust": True, **jumps}
        models = (STL(each, period, window, trend, **settings) for each in list_series(cohort))
        return np.array([model.fit(inner_iter=1, outer_iter=5).seasonal for model in models])

    fits = (fit_all(*each) for each in product(SEASONAL_WINDOWS, TREND_PERIODS, (0, 1)))
    return min(fits, key=lambda each: compute_periodic_error(each, cohort))


def score_ruptures(cohort: RhythmCohort, seasonals: np.ndarray, period: int) -> float:
    """PELT on the series less STL's rhythm, with the penalty that scores best."""
    detectors = [
        ruptures.KernelCPD("linear", min_size=period // 2).fit(series - seasonal)
        for series, seasonal in zip(list_series(cohort), seasonals, strict=True)
    ]
    return max(
        score_onsets(
            [np.array(each.predict(pen=pen * period / 24)[:-1]) for each in detectors], cohort
        )
        for pen in PENALTIES
    )


def benchmark_rhythms() -> pd.DataFrame:
    rows = {}
    for name, family in FAMILIES.items():
        vae = cotd.CoTDVAE().fit(family.simulate_cohort(TRAINING_COUNT, 0).records)
        test, peer_test = (family.simulate_cohort(count, 1) for count in (TEST_COUNT, PEER_COUNT))
        seasonals = fit_seasonals(peer_test, family.period)
        estimates = vae.decompose(peer_test.records).periodic, seasonals
        errors = [compute_periodic_error(each, peer_test) for each in estimates]
        rows[name] = {
            "periodic error over STL's": errors[0] / errors[1],
            "shift F1": score_onsets(list_onsets(vae.decompose(test.records)), test),
            "ruptures' F1": score_ruptures(peer_test, seasonals, family.period),
        }
    return pd.DataFrame(rows).T.reset_index(names="Family")
