"""Standardising each channel, with statistics that an outlier cannot move."""

from dataclasses import dataclass

import numpy as np

from cotd._utils.ragged import Floats, Indices
from cotd._utils.spool import iterate_row_blocks

# The networks never see a value further than this from the centre. It stays in the residual.
MAX_DEVIATIONS = 30.0
MAX_SAMPLE_SIZE, SAMPLE_CELLS = 500_000, 20_000_000


@dataclass(frozen=True)
class Scaling:
    """Maps the user's units and column order to the network's. Channels are the last axis."""

    order: Indices  # the user's column for each of the network's channels
    centre: Floats
    scale: Floats

    @classmethod
    def from_samples(cls, samples: list[Floats], order: Indices) -> Scaling:
        centre, scale = np.array([_estimate_moments(samples[column]) for column in order]).T
        return cls(order, centre.copy(), scale.copy())

    def standardize_values(self, rows: Floats) -> tuple[Floats, Indices]:
        """Return (row, channel) with NaN for outliers, and their count by the user's column."""
        standard = np.asarray(rows).take(self.order, axis=-1) - self.centre
        standard /= self.scale
        outliers = np.flatnonzero(np.abs(standard) > MAX_DEVIATIONS)
        standard.flat[outliers] = np.nan
        columns = self.order[outliers % len(self.order)]
        return standard, np.bincount(columns, minlength=len(self.order))

    def standardize_changes(self, changes: Floats) -> Floats:
        """The same for differences and spreads, which have no centre."""
        return np.asarray(changes).take(self.order, axis=-1) / self.scale

    def restore_values(self, standard: Floats) -> Floats:
        return (standard * self.scale + self.centre).take(np.argsort(self.order), axis=-1)

    def restore_changes(self, standard: Floats) -> Floats:
        return (standard * self.scale).take(np.argsort(self.order), axis=-1)


def sample_channels(rows: Floats) -> list[Floats]:
    """Return each channel's observed values, or a sample from all over the cohort."""
    sample_size = min(MAX_SAMPLE_SIZE, SAMPLE_CELLS // rows.shape[1])
    samples: list[list[Floats]] = [[np.empty(0)] for _ in range(rows.shape[1])]
    for block_index, block in enumerate(iterate_row_blocks(rows)):
        quota = -(-sample_size * len(block) // len(rows))
        draws = np.random.default_rng(block_index).random(quota)
        for sample, column in zip(samples, block.T, strict=True):
            values = column[~np.isnan(column)]
            is_sampled = len(values) > quota
            sample.append(values[(draws * len(values)).astype(int)] if is_sampled else values)
    return [np.concatenate(sample) for sample in samples]


def select_inliers(values: Floats) -> Floats:
    """Return those of the non-empty `values` that determine the centre and the scale."""
    inliers = _drop_outliers(values)
    if np.ptp(inliers) == 0:
        # Nearly constant: its rare values are its signal, such as the ones of a binary channel.
        rare = _drop_outliers(values[values != inliers[0]])
        inliers = np.concatenate([inliers, rare if len(rare) > 1 else rare[:0]])
    return inliers


def choose_scale(deviation: float, max_distance: float) -> float:
    """Widen the standard deviation if inliers at `max_distance` would otherwise go unmodelled."""
    return max(deviation, 1.5 * max_distance / MAX_DEVIATIONS)


def _estimate_moments(values: Floats) -> tuple[float, float]:
    if not len(values):
        return 0.0, 1.0
    inliers = select_inliers(values)
    centre = float(inliers.mean())
    if np.ptp(inliers) == 0:
        return float(inliers[0]), max(abs(centre), 1.0)
    max_distance = float(np.abs(inliers - centre).max())
    return centre, choose_scale(float(inliers.std()), max_distance)


def _drop_outliers(values: Floats) -> Floats:
    """Drop the values far outside the range of the middle 96%."""
    if len(values) < 4:
        return values
    ordered = np.sort(values)
    trim = max(len(values) // 50, 1)
    low, high = ordered[trim], ordered[-1 - trim]
    return ordered[(ordered >= low - 5 * (high - low)) & (ordered <= high + 5 * (high - low))]
