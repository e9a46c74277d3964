"""Features of the past at chosen steps. None of them depends on a later step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics.pairwise import rbf_kernel

from cotd._utils.ragged import Floats, Indices, Mask
from cotd.data.records import Records

HISTORY_HORIZONS = 4  # older steps share one window
HARMONIC_COUNT, RECENT_WINDOWS = 3, 6
MAX_KERNELS, DOSES_PER_KERNEL = 24, 15


@dataclass(frozen=True)
class Moments:
    """Steps of records. A series is (row,), over all rows of the records, with NaN for missing."""

    records: Records
    rows: Indices
    horizon: int  # in steps

    @cached_property
    def owners(self) -> Indices:
        return self.records.locate_rows(self.rows)[0]

    @cached_property
    def steps(self) -> Indices:
        return self.rows - self.records.offsets[self.owners]

    def gather_lags(self, series: Floats, lags: Indices) -> Floats:
        """Return (moment, lag), with NaN outside the record. A positive lag is a later step."""
        steps = self.steps[:, None] + lags
        is_inside = (steps >= 0) & (steps < self.records.lengths[self.owners, None])
        return np.where(is_inside, series.take(self.rows[:, None] + lags, mode="clip"), np.nan)

    @cached_property
    def _window_bounds(self) -> Indices:
        """Row bounds of windows that widen with age: 1, 1, 1, 1, 2, 2, 4, 4, ... steps."""
        ages = np.unique([0, *(factor << shift for factor in (1, 3) for shift in range(20))])
        ages = np.append(ages[ages <= HISTORY_HORIZONS * self.horizon], len(self.records.rows))
        return self.rows[:, None] + 1 - np.minimum(ages, self.steps[:, None] + 1)

    def sum_windows(self, series: np.ndarray) -> Floats:
        """Return (moment, window), from the moment's own step back to the record's start."""
        totals = np.append(0.0, np.cumsum(np.nan_to_num(series)))[self._window_bounds]
        return totals[:, :-1] - totals[:, 1:]

    def average_windows(self, series: Floats) -> Floats:
        """Return each window's mean and, last, the mean so far. An empty window has the next's."""
        sums, counts = self.sum_windows(series), self.sum_windows(~np.isnan(series))
        means = [sums.sum(1) / counts.sum(1).clip(min=1)]
        for total, count in zip(sums.T[::-1], counts.T[::-1], strict=True):
            means.append(np.where(count > 0, total / count.clip(min=1), means[-1]))
        return np.array(means[::-1]).T

    def describe_channel(self, series: Floats) -> Floats:
        """The window means, their interaction with the length so far, and the recent gaps."""
        means, novelty = self.average_windows(series), (1 + self.steps[:, None]) ** -0.5
        counts = self.sum_windows(~np.isnan(series)).cumsum(1)
        return np.hstack([means, means[:, [0, -1]] * novelty, counts[:, [0, 3, -1]] == 0])

    def describe_trigger(self, series: Floats, amounts: Floats) -> Floats:
        """Nonlinear terms for a channel that prompts doses, and its mean at the earlier doses."""
        means = self.average_windows(series)
        recent = np.column_stack([means[:, :3], means[:, 3:5].mean(1), means[:, -1]])
        recent = 4 * np.tanh(recent / 4)  # limits the leverage of outliers
        first, second = np.triu_indices(recent.shape[1])
        at_doses = np.where(amounts > 0, series, np.nan)
        totals, counts = (
            self.sum_windows(s)[:, 1:].sum(1) for s in (at_doses, ~np.isnan(at_doses))
        )
        threshold = np.where(counts > 0, totals / counts.clip(min=1) - means[:, -1], 0)
        shapes = compute_similarities(means, means[:, -1], amounts[self.rows] > 0)
        return np.column_stack(
            [recent[:, first] * recent[:, second], shapes, threshold, counts > 0]
        )

    def describe_doses(self, amounts: Floats) -> Floats:
        """The amount in each window, and whether there was any dose from it on.

        The first column is the amount on the moment's own step.
        """
        counts = self.sum_windows(amounts > 0)
        return np.hstack([self.sum_windows(amounts), counts[:, 1:].cumsum(1) > 0])

    def describe_time(self, periods: list[float]) -> Floats:
        """The time since the record's start, and harmonics of `periods`, which are in steps."""
        wall_steps = self.records.clock.compute_wall_steps()[self.owners] + self.steps
        frequencies = np.outer(np.arange(1, HARMONIC_COUNT + 1), 1 / np.array(periods)).ravel()
        angles = 2 * np.pi * np.outer(wall_steps, frequencies)
        elapsed = [self.steps, np.log1p(self.steps), (1 + self.steps) ** -0.5]
        return np.column_stack([*elapsed, np.cos(angles), np.sin(angles)])


def compute_similarities(means: Floats, level: Floats, is_dosed: Mask) -> Floats:
    """Return (moment, kernel): how near the recent `means`, less `level`, are to those at doses."""
    points = means[:, :RECENT_WINDOWS] - level[:, None]
    dosed = np.unique(points[is_dosed].round(6), axis=0)
    count = min(MAX_KERNELS, len(dosed) // DOSES_PER_KERNEL)
    if not count:
        return points[:, :0]
    centres = KMeans(count, n_init=1, random_state=0).fit(dosed).cluster_centers_
    return rbf_kernel(points, centres, gamma=1 / dosed.var(0).sum())
