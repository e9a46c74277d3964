"""Summaries that add across sites, and that hold no value of a single subject."""

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats, Indices
from cotd.features.covariates import MIN_SUBJECTS
from cotd.pipeline.scaling import MAX_DEVIATIONS, choose_scale, select_inliers

# A grid holds the lower edge of each bin.
BIN_WIDTH = 0.05
STANDARD_GRID = np.arange(-MAX_DEVIATIONS, MAX_DEVIATIONS, BIN_WIDTH)
STEP_GRID = np.append(0, np.unique(np.geomspace(1, 1e9, 700).astype(int)))
PSEUDO_SAMPLE_SIZE = 2000


def suppress_rare_values(rows: Floats, subjects: Indices) -> Floats:
    """Hide what under `MIN_SUBJECTS` subjects have, since its sum would be their own values.

    A column of (row, column) that so few subjects have becomes NaN. One that differs from its
    median in so few becomes that median. The result is `rows` itself if nothing changes.
    """
    result = rows
    for index, column in enumerate(rows.T):
        observed = np.flatnonzero(~np.isnan(column))
        is_common = len(pd.unique(subjects[observed])) >= MIN_SUBJECTS
        median = np.median(column[observed]) if is_common else np.nan
        different = observed[column[observed] != median]
        if 0 < len(pd.unique(subjects[different])) < MIN_SUBJECTS:
            result = np.array(rows) if result is rows else result
            result[different, index] = median
    return result


def clip_tails(values: Floats, subjects: Indices) -> Floats:
    """Drop NaN, and clip to the range that `MIN_SUBJECTS` subjects reach at each end."""
    is_observed = ~np.isnan(values)
    by_subject = pd.Series(values[is_observed]).groupby(subjects[is_observed])
    if by_subject.ngroups < MIN_SUBJECTS:
        return np.zeros(0)
    limits = np.sort(by_subject.min())[MIN_SUBJECTS - 1], np.sort(by_subject.max())[-MIN_SUBJECTS]
    return values[is_observed].clip(min(limits), max(limits))


def count_bins(values: Floats, grid: Floats, weights: Floats | None = None) -> Floats:
    bins = (np.searchsorted(grid, values, side="right") - 1).clip(min=0)
    return np.bincount(bins, weights, len(grid)).astype(float)


def compute_histogram(values: Floats, subjects: Indices, grid: Floats = STANDARD_GRID) -> Floats:
    return count_bins(clip_tails(values, subjects), grid)


def find_quantiles(counts: Floats, shares: Floats | list[float], grid: Floats) -> Floats:
    """Return the lower edge of the bin that holds each quantile, or NaN without any count."""
    if not counts.any():
        return np.full(len(shares), np.nan)
    return grid[np.searchsorted(counts.cumsum(), np.multiply(shares, counts.sum()))]


def expand_histogram(counts: Floats, grid: Floats) -> Floats:
    """Return evenly spaced quantiles, which stand in for the pooled values."""
    return find_quantiles(counts, (np.arange(PSEUDO_SAMPLE_SIZE) + 0.5) / PSEUDO_SAMPLE_SIZE, grid)


def sum_powers(values: Floats, subjects: Indices) -> Floats:
    """Return the inliers' count, sum and sum of squares, and two sums that describe the tails."""
    if not len(clipped := clip_tails(values, subjects)):
        return np.zeros(5)
    inliers, clipped = select_inliers(values[~np.isnan(values)]), select_inliers(clipped)
    squares = np.square(clipped - clipped.mean())
    return np.array(
        [len(inliers), inliers.sum(), inliers @ inliers, squares.sum(), squares @ squares]
    )


def estimate_scaling(powers: Floats) -> tuple[float, float]:
    """Return the centre and the scale, from the total of `sum_powers`."""
    count, total, square_total, second_power, fourth_power = powers.tolist()
    centre = total / max(count, 1)
    deviation = max(square_total / max(count, 1) - centre**2, 0) ** 0.5
    if deviation <= 1e-7 * abs(centre):  # constant, within the rounding of the sums
        return centre, max(abs(centre), 1.0)
    # In a channel of rare spikes, the root of this ratio is their height.
    return centre, choose_scale(deviation, (fourth_power / (second_power or 1)) ** 0.5)
