"""Classical decomposers, each with the grid that it is tuned over.

Each gives a baseline for a series whose gaps were interpolated linearly. Deviations from that
baseline above a threshold are the event part.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from pybaselines import Baseline
from scipy.linalg import solveh_banded
from scipy.ndimage import uniform_filter1d
from statsmodels.tsa.seasonal import STL

from cotd.data.simulation import Cohort, compute_part_errors

WINDOW_SHARES = (0.04, 0.08, 0.16, 0.32)  # of a record
THRESHOLDS = [(width, level) for width in (1, 3, 7) for level in (2.0, 2.5, 3.0, 4.0)]
PARTS = ("static", "trend", "event")


def fit_running_median(series, window):
    return pd.Series(series).rolling(window, min_periods=1, center=True).median().to_numpy()


def fit_smooth_plus_sparse(series, window):
    """Squared second differences of the baseline, and an L1 penalty on the remainder."""
    weight, steps = np.isfinite(series) + 1e-6, len(series)
    series, penalty = interpolate_gaps(series), (window / 5) ** 4
    bands = penalty * np.array([np.ones(steps), np.full(steps, -4.0), np.full(steps, 6.0)])
    bands[1, [1, -1]], bands[2, [0, -1]] = -2 * penalty, penalty
    bands[2, [1, -2]] = 5 * penalty
    robust_weights, limit = weight, 1.5 * np.median(np.abs(np.diff(series))) + 1e-9
    for _ in range(8):
        baseline = solveh_banded(
            bands + np.outer([0, 0, 1], robust_weights), robust_weights * series
        )
        robust_weights = weight * limit / np.maximum(np.abs(series - baseline), limit)
    return baseline


def fit_beads(series, window):
    fit = Baseline().beads
    return fit(
        interpolate_gaps(series), freq_cutoff=0.7 / window, asymmetry=1, lam_0=0.1, max_iter=10
    )[0]


def fit_robust_stl(series, window):
    jump = 1 + window // 8
    model = STL(
        interpolate_gaps(series), 2, 1001, window, robust=True, trend_jump=jump, seasonal_jump=500
    )
    return model.fit(inner_iter=1, outer_iter=5).trend


METHODS = {
    "running median": fit_running_median,
    "smooth plus sparse": fit_smooth_plus_sparse,
    "BEADS": fit_beads,
    "robust STL": fit_robust_stl,
}


def interpolate_gaps(series):
    observed = np.flatnonzero(np.isfinite(series))
    return (
        np.interp(np.arange(len(series)), observed, series[observed])
        if len(observed)
        else np.zeros(len(series))
    )


def _iterate_decompositions(values, method, window) -> Iterator[tuple]:
    """The parts at each threshold."""
    with warnings.catch_warnings(action="ignore"):
        baseline = np.apply_along_axis(
            lambda s: interpolate_gaps(METHODS[method](s, window)), -1, values
        )
    static = baseline.mean(-1)
    remainder = np.apply_along_axis(interpolate_gaps, -1, values - baseline)
    for width, level in THRESHOLDS:
        smooth = uniform_filter1d(remainder, width)
        deviation = 1.4826 * np.median(np.abs(smooth))
        yield static, baseline - static[..., None], smooth * (np.abs(smooth) > level * deviation)


def compute_best_errors(validation: Cohort, test: Cohort) -> dict[str, tuple[float, str]]:
    """For each part: the test error and the name of the method that was best on validation."""
    steps = test.trend.shape[-1]
    grid = [(m, max(round(share * steps), 4) | 1) for m in METHODS for share in WINDOW_SHARES]

    def compute_errors(cohort, choice):
        parts = _iterate_decompositions(cohort.records.to_array(), *choice)
        return pd.DataFrame([compute_part_errors(each, cohort) for each in parts])

    validation_errors = pd.concat({choice: compute_errors(validation, choice) for choice in grid})
    best = {part: validation_errors[part].idxmin() for part in PARTS}
    final = {
        choice: compute_errors(test, choice) for choice in {each[:2] for each in best.values()}
    }
    return {part: (final[each[:2]][part][each[2]], each[0]) for part, each in best.items()}
