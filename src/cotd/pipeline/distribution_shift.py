"""Validating a cohort's values: sentinels, other units, and shifts from the training data."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats, Indices, Mask, concatenate_ranges
from cotd.config import ReadOptions, Sentinel
from cotd.data.records import Records
from cotd.data.sentinels import find_sentinels, is_candidate, is_isolated
from cotd.errors import DataError, emit_warning, format_count, format_list
from cotd.pipeline.mixed_units import find_other_units, find_rescaled_values

# The last quantile shows whether 0 ever occurs. It is NaN for a channel with too few values.
QUANTILES, MIN_TAIL_VALUES = (0.005, 0.5, 0.995, 0.0001), 2_000
# Inference screens a small sample, and confirms any finding on a large one.
SMALL_SAMPLE_CELLS, LARGE_SAMPLE_CELLS, MIN_SEGMENT_STEPS = 300_000, 10_000_000, 128
MANY_SUBJECTS = 30


class Sample:
    """One contiguous segment from each record of a random subset, of about `cell_count` cells."""

    def __init__(self, records: Records, cell_count: int) -> None:
        indices, rows, lengths = np.arange(len(records)), records.rows, records.lengths
        row_count = cell_count // max(rows.shape[1], 8)  # each row also costs some indices
        if len(rows) > row_count:
            rng = np.random.default_rng(0)
            lengths = np.minimum(lengths, max(row_count // len(records), MIN_SEGMENT_STEPS))
            size = min(len(records), int(row_count / lengths.mean()) + 1)
            indices = np.sort(rng.choice(len(records), size, replace=False))
            lengths = lengths[indices]
            starts = records.offsets[indices] + rng.integers(records.lengths[indices] - lengths + 1)
            rows = rows.take(concatenate_ranges(starts, lengths), axis=0)
        self.records, self.options = records, records.options or ReadOptions()
        self.is_partial = len(indices) < len(records)
        self.columns = np.ascontiguousarray(rows.T)  # (channel, row)
        self.record_indices = np.repeat(indices, lengths)
        self.subject_indices = np.repeat(pd.factorize(records.subjects[indices])[0], lengths)

    def get_values(self, channel: int, *, nonzero: bool = False) -> tuple[Floats, Indices, Indices]:
        """Return the observed values, and their record and subject indices."""
        column = self.columns[channel]
        rows = np.flatnonzero(np.abs(column) > 0 if nonzero else ~np.isnan(column))
        return column[rows], self.record_indices[rows], self.subject_indices[rows]

    def is_checked(self, name: str) -> bool:
        return not self.options.find_channel_keys(name, self.options.skip_checks)

    def list_sentinels(self, channels: Iterable[int]) -> list[Sentinel]:
        """List those in `channels`, after those that the reader found before binning."""
        sentinels = list(self.options.sentinels)
        for channel in channels:
            values, _, subjects = self.get_values(channel)
            sentinels += find_sentinels(self.records.channels[channel], values, subjects)
        names = self.records.channels
        return [s for s in sentinels if s.channel in names and self.is_checked(s.channel)]

    def check_units(self, channel: int, is_suspect: Mask, expected: str) -> None:
        """Raise an error if the mask `is_suspect` selects any nonzero value of the channel."""
        name = self.records.channels[channel]
        if is_suspect.any() and self.is_checked(name):
            values, records, _ = self.get_values(channel, nonzero=True)
            ids = self.records.ids[np.unique(records[is_suspect])]
            count = f"{'at least ' * self.is_partial}{format_count(len(ids), 'record')}"
            problem = f"{name!r} seems to be in other units in {count} ({format_list(ids)})"
            evidence = f"its median there is {np.median(values[is_suspect]):.4g}, but {expected}"
            remedy = f"Convert it to one unit. {_format_override([name])}"
            raise DataError(f"{problem}: {evidence}. {remedy}")


def _format_override(names: list[str]) -> str:
    return f"If the values are correct, read with skip_checks={names} (in [read] of --config)"


def _format_sentinels(sentinels: list[Sentinel]) -> str:
    fractions = {(s.channel, f"{s.value:.7g}"): s.fraction for s in reversed(sentinels)}
    findings = [f"{n!r} is {v} in {f:.1%} of its readings" for (n, v), f in fractions.items()]
    missing = {name: [float(v) for n, v in fractions if n == name] for name, _ in fractions}
    flags = shlex.join(f"{name}={value}" for name, value in fractions)
    problem = f"{', and '.join(findings)}, far from all other values"
    remedy = f"If that means missing, read with missing={missing} (--missing {flags})"
    return f"{problem}. {remedy}. {_format_override(list(missing))}"


def _compute_quantiles(sample: Sample) -> Floats:
    quantiles = np.full((len(QUANTILES), len(sample.columns)), np.nan)
    for channel in range(len(sample.columns)):
        if len(values := sample.get_values(channel)[0]):
            count = len(QUANTILES) - (len(values) < MIN_TAIL_VALUES)
            quantiles[:count, channel] = np.quantile(values, QUANTILES[:count])
    resolution = 10 ** np.floor(np.log10((quantiles[2] - quantiles[0]).clip(min=1e-12)) - 2)
    return np.round(quantiles / resolution) * resolution


@dataclass(frozen=True)
class Reference:
    """Summary statistics of the training data, against which new data is validated."""

    quantiles: Floats  # (quantile, channel), rounded to three digits of their range

    @classmethod
    def from_records(cls, records: Records) -> Reference:
        """Summarize training data. Raises `DataError` for sentinels and for mixed units."""
        sample = Sample(records, LARGE_SAMPLE_CELLS)
        sentinels = sample.list_sentinels(range(len(records.channels)))
        if conclusive := [each for each in sentinels if each.is_conclusive]:
            raise DataError(_format_sentinels(conclusive))
        if frequent := [each for each in sentinels if 0.03 < each.fraction < 1]:
            emit_warning(_format_sentinels(frequent))
        for channel in range(len(records.channels)):
            values, *indices = sample.get_values(channel, nonzero=True)
            if (is_suspect := find_rescaled_values(values, *indices)).any():
                expected = f"{np.median(values[~is_suspect]):.4g} in the other records"
                sample.check_units(channel, is_suspect, expected)
        return cls(_compute_quantiles(sample))

    def merge_records(self, records: Records) -> Reference:
        """Return a reference with the range of both cohorts, and the median of `records`."""
        old = self.quantiles
        new = _compute_quantiles(Sample(records, LARGE_SAMPLE_CELLS))[: len(old)]
        merged = np.fmin(old, new)
        merged[1:3] = np.where(np.isnan(new[1]), old[1], new[1]), np.fmax(old[2], new[2])
        return Reference(merged)

    def check_records(self, records: Records, means: Floats, scales: Floats) -> None:
        """Raise `DataError` for sentinels or other units. Warn if a median moved by `scales`."""
        sample = Sample(records, SMALL_SAMPLE_CELLS)
        try:
            self._check_sample(sample)
        except DataError:
            self._check_sample(Sample(records, LARGE_SAMPLE_CELLS))
        if len(records) < MANY_SUBJECTS:
            return
        for channel, (median, scale) in enumerate(zip(self.quantiles[1], scales, strict=True)):
            values, _, subjects = sample.get_values(channel)
            far_count = max((values > median + scale).sum(), (values < median - scale).sum())
            if far_count <= len(values) / 2 or len(np.unique(subjects)) < MANY_SUBJECTS:
                continue
            # The median of a binary channel jumps when its mean barely moves.
            if abs(values.mean() - means[channel]) > scale / 2:
                medians = f"{np.median(values):.4g} here, but {self._format_range(channel)}"
                emit_warning(f"{records.channels[channel]!r} has shifted: its median is {medians}")

    def _format_range(self, channel: int) -> str:
        low, median, high = self.quantiles[:3, channel]
        return f"{median:.4g} in training (99% from {low:.4g} to {high:.4g})"

    def _check_sample(self, sample: Sample) -> None:
        low, _, high = self.quantiles[:3, :, None]
        is_outside = (sample.columns < low) | (sample.columns > high)
        channels = np.nonzero(is_outside)[0]
        candidate_counts = np.bincount(channels[is_candidate(sample.columns[is_outside])])
        sentinels = sample.list_sentinels(np.flatnonzero(candidate_counts >= 2))
        if found := [s for s in sentinels if self._is_missing(s, sample)]:
            raise DataError(_format_sentinels(found))
        outside_counts = np.bincount(channels, minlength=len(low))
        for channel in np.flatnonzero((outside_counts >= 5) & (high > low)[:, 0]).tolist():
            observations = sample.get_values(channel, nonzero=True)
            is_suspect = find_other_units(*observations, self.quantiles[:, channel])
            sample.check_units(channel, is_suspect, self._format_range(channel))

    def _is_missing(self, sentinel: Sentinel, sample: Sample) -> bool:
        channel = sample.records.channels.index(sentinel.channel)
        low, median, high, *minimum = self.quantiles[:, channel]
        value = sentinel.value
        if sentinel.is_conclusive:
            return bool(value < low or value > high)
        # An inconclusive finding counts if enough training values show that it never occurred.
        is_novel = np.all(np.isfinite(minimum) if value > 0 else np.greater(minimum, value))
        is_novel &= value != 0 or len(minimum) > 0
        is_novel |= sentinel.fraction == 1 and len(np.unique(sample.get_values(channel)[2])) >= 5
        return bool(is_novel and low < high and is_isolated(value, low, median, high))
