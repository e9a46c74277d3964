"""Adjusting for a record's own level, where doses are prompted by a departure from it.

A clinician knows a patient's usual level better than the readings so far show it. A dose then
marks a level above its estimate, and the return to that level looks like a lasting response. The
median of the whole record without its responses measures the level.
"""

import numpy as np
import pandas as pd
from scipy.signal import oaconvolve

from cotd._utils.ragged import Floats
from cotd.causal.comparison import Comparison
from cotd.causal.curves import solve_curves
from cotd.causal.history import Moments, compute_similarities

ITERATIONS = 3
MAX_SAMPLE = 50_000
# A response lasts if the change from long before to long after doses is this share of its end.
LASTING_SHARE = 0.5


def adjust_for_levels(comparisons: list[Comparison], series: dict[int, Floats]) -> list[Comparison]:
    """Add the untreated level of each comparison's `relative_trigger` to its features."""
    triggers = (each.relative_trigger for each in comparisons)
    for channel in sorted({channel for channel in triggers if channel is not None}):
        values, adjusted = series[channel], comparisons
        curves = [each.interpolate_values() for each in solve_curves(comparisons, channel, values)]
        ends = np.array([curve[-max((len(curve) - 1) // 4, 1) :].mean() for curve in curves])
        changes = _estimate_lasting_changes(comparisons, values)
        # An unmeasured level inflates `ends`, and a drift deflates `changes`.
        tails = np.where(changes * ends > LASTING_SHARE * ends**2, (changes + ends) / 2, 0)
        for iteration in range(ITERATIONS):
            if iteration:
                curves = [
                    each.interpolate_values() for each in solve_curves(adjusted, channel, values)
                ]
            untreated = values - sum(
                map(_compute_responses, comparisons, curves, tails, strict=True)
            )
            adjusted = [
                each.add_features(_describe_level(each, untreated))
                if each.relative_trigger == channel
                else each
                for each in comparisons
            ]
        comparisons = adjusted
    return comparisons


def _compute_responses(comparison: Comparison, curve: Floats, tail: float) -> Floats:
    """Return the summed response on each row. It equals `tail` at every lag beyond the curve's."""
    records, exposures = comparison.moments.records, comparison.doses.exposures
    owners = records.get_record_indices()
    indices = np.arange(len(exposures)) + len(curve) * owners  # padding keeps the records apart
    passing = oaconvolve(np.bincount(indices, exposures), curve - tail)[indices]
    return passing + tail * pd.Series(exposures).groupby(owners).cumsum().to_numpy()


def _describe_level(comparison: Comparison, untreated: Floats) -> Floats:
    """The record's median, its excess over the mean so far, and the recent departure from it."""
    moments = comparison.moments
    medians = pd.Series(untreated).groupby(moments.records.get_record_indices()).median()
    level, means = medians.fillna(0)[moments.owners].to_numpy(), moments.average_windows(untreated)
    elapsed = (moments.steps + 1) / moments.records.lengths[moments.owners]
    shapes = compute_similarities(means, level, comparison.amounts > 0)
    return np.column_stack([level, (level - means[:, -1]) * elapsed, shapes])


def _estimate_lasting_changes(comparisons: list[Comparison], series: Floats) -> Floats:
    """Return each treatment's change beyond the horizon, by an event study within records."""
    records, horizon = comparisons[0].moments.records, comparisons[0].moments.horizon
    rows = np.flatnonzero(~np.isnan(series))
    moments = Moments(records, rows[:: len(rows) // MAX_SAMPLE + 1], horizon)
    earlier, nearby = [], []
    for each in comparisons:
        earlier.append(moments.sum_windows(each.doses.amounts).sum(1))
        nearby.append(moments.gather_lags(each.doses.amounts, np.arange(-horizon, horizon // 2)))
    table = pd.DataFrame(
        np.column_stack([series[moments.rows], *earlier, *nearby, moments.steps])
    ).fillna(0)
    centred = (table - table.groupby(moments.owners).transform("mean")).to_numpy()
    return np.linalg.lstsq(centred[:, 1:], centred[:, 0])[0][: len(comparisons)]
