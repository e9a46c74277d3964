"""Rows that cover an interval: measuring them, and splitting them at the steps of a grid."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cotd._utils.ragged import Floats, enumerate_steps, partition_by_size
from cotd.errors import DataError
from cotd.io.readings import SLICE_CELLS, Block
from cotd.io.resampling.grid import INTERVAL_ROUNDING, Grid


def measure_intervals(block: Block) -> Block:
    """Set `duration`, and make instants of the intervals that have no length."""
    if block.end is None:
        return block
    duration = block.end - block.time
    if len(rows := np.flatnonzero(duration < 0)):
        raise DataError(f"an interval ends before it starts{block.describe_location(rows)}")
    if not (is_interval := duration > 0).any():
        return replace(block, end=None)
    return replace(block, end=np.where(is_interval, block.end, np.nan), duration=duration)


def compute_last_steps(block: Block, grid: Grid) -> Floats:
    """Return the index of the last step that each row reaches."""
    first = grid.compute_steps(block.record, block.time)
    return np.fmax(
        first, np.ceil(_compute_bounds(block, grid)[1] / grid.stride - INTERVAL_ROUNDING) - 1
    )


def _compute_bounds(block: Block, grid: Grid) -> tuple[Floats, Floats]:
    """Return the start and end of each interval, as times since its record's start."""
    assert block.end is not None
    start: Floats = block.time - grid.starts[block.record]
    if grid.align == "nearest":
        start = grid.compute_steps(block.record, block.time) * grid.stride
    return start, start + (block.end - block.time)


def split_intervals(block: Block, grid: Grid) -> Iterator[tuple[Block, Floats, Floats]]:
    """Yield blocks with one row for each step that a row reaches.

    With each come the share of the step that the row covers, and the share of the row's duration
    that lies in the step. Both are 1 for an instant.
    """
    assert block.duration is not None
    first = grid.compute_steps(block.record, block.time)
    start, end = _compute_bounds(block, grid)
    counts = (compute_last_steps(block, grid) - first + 1).astype(np.intp)
    for group in partition_by_size(counts, SLICE_CELLS):
        rows = group.repeat(counts[group])
        steps = first[rows] + enumerate_steps(counts[group])
        is_last = steps == first[rows] + counts[rows] - 1
        overlap = np.where(is_last, end[rows], (steps + 1) * grid.stride)
        overlap -= np.maximum(start[rows], steps * grid.stride)
        step_share = np.nan_to_num(overlap / grid.stride, nan=1)
        row_share = np.nan_to_num(overlap / block.duration[rows], nan=1)
        part = block.select_rows(rows)
        time = np.where(steps == first[rows], part.time, grid.compute_times(part.record, steps))
        yield replace(part, time=time), step_share, row_share
