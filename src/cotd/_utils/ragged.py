"""Array types, and index arithmetic for variable-length segments concatenated along one axis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Matrix = NDArray[np.float32]  # (case, feature)
Indices = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]


def compute_offsets(lengths: Indices) -> Indices:
    """Return the index of each segment's first row."""
    return np.cumsum(lengths) - lengths


def enumerate_steps(lengths: Indices) -> Indices:
    """Concatenate `arange(length)` for each length."""
    return np.arange(lengths.sum()) - np.repeat(compute_offsets(lengths), lengths)


def concatenate_ranges(offsets: Indices, lengths: Indices) -> Indices:
    """Concatenate `arange(offset, offset + length)` for each segment."""
    return np.repeat(offsets, lengths) + enumerate_steps(lengths)


def sum_segments(rows: Floats, lengths: Indices) -> Floats:
    """Map (row, column) to (segment, column), with zero for an empty segment."""
    totals, is_filled = np.zeros((len(lengths), rows.shape[1])), lengths > 0
    totals[is_filled] = np.add.reduceat(rows, compute_offsets(lengths)[is_filled])
    return totals


def average_segments(rows: Floats, lengths: Indices) -> Floats:
    return sum_segments(rows, lengths) / np.maximum(lengths, 1)[:, None]


def partition_by_size(lengths: Indices, steps: int) -> list[Indices]:
    """Group consecutive segment indices so that each group has about `steps` rows."""
    groups = compute_offsets(lengths) // max(steps, 1)
    return np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(groups)) + 1)


def locate_rows(offsets: Indices, rows: Indices) -> tuple[Indices, Indices]:
    """Return each row's segment index, and its index within that segment."""
    segments = np.searchsorted(offsets, rows, "right") - 1
    return segments, rows - offsets[segments]


def pad_segments(rows: Floats, offsets: Indices, lengths: Indices, steps: int = 1) -> Floats:
    """Copy segments of (step, channel) rows into a NaN-padded (segment, channel, time) array."""
    time = np.arange(lengths.max(initial=steps))
    source = rows if len(rows) else np.empty((1, rows.shape[1]), rows.dtype)
    dense = source.take(offsets[:, None] + time, axis=0, mode="clip")
    dense[time >= lengths[:, None]] = np.nan
    return dense.transpose(0, 2, 1)
