"""Size limits, checked before allocation."""

import numpy as np

from cotd._utils.ragged import Floats
from cotd.errors import DataError
from cotd.io.file_limits import MAX_CELLS
from cotd.io.notes import Notes
from cotd.io.parsing.times import TimeKind
from cotd.io.readings import Block
from cotd.io.resampling.grid import Grid

MAX_STEPS = 100_000_000  # in one record: a day at 1,000 Hz
MAX_CHANNELS = 5_000
# A long record with few rows most likely has a mistyped date.
MAX_STEPS_PER_ROW, SPARSE_ERROR_STEPS, SPARSE_WARNING_STEPS = 100, 250_000, 5_000
MAX_YEARS = 120
YEAR = 365.25 * 86_400e6  # in microseconds


def check_size(
    lengths: Floats, grid: Grid, ids: np.ndarray, channels: int, blocks: list[Block], notes: Notes
) -> None:
    is_rejected = grid.kind.has_timestamps & (lengths * grid.stride > MAX_YEARS * YEAR)
    if (is_sparse := lengths > SPARSE_WARNING_STEPS).any():
        row_counts = sum(_count_record_rows(block, len(ids)) for block in blocks)
        is_sparse &= lengths > MAX_STEPS_PER_ROW * row_counts
    is_rejected |= is_sparse & (lengths > SPARSE_ERROR_STEPS) | (lengths > MAX_STEPS)
    if is_rejected.any() or is_sparse.any():
        longest = int(np.argmax(lengths * (is_rejected if is_rejected.any() else is_sparse)))
        outlier = _describe_time_outlier(longest, blocks, grid.kind)
        message = f"record {ids[longest]!r} would have {lengths[longest]:,.0f} steps, {outlier}"
        advice = "Correct the time, cut the record with until or records, or choose a longer step"
        if is_rejected.any():
            raise DataError(f"{message}. That is over the limit. {advice}")
        notes.add_warning(f"{message}. Is that time right?")
    if (cells := lengths.sum() * channels) > MAX_CELLS:
        size = f"{lengths.sum():,.0f} steps of {channels:,} channels make {cells:,.0f} cells"
        advice = "Use a longer step, fewer channels, min_coverage, until or records"
        raise DataError(f"{size}, over the limit of {MAX_CELLS:,}. {advice}")


def _count_record_rows(block: Block, record_count: int) -> np.ndarray:
    if block.is_regular and len(block.time):
        return len(block.time) * (np.arange(record_count) == block.record[0])
    return np.bincount(block.record, minlength=record_count)


def _describe_time_outlier(record: int, blocks: list[Block], kind: TimeKind) -> str:
    """Describe the reading that is furthest from its record's median time."""
    rows = [(block, np.flatnonzero(block.record == record)) for block in blocks]
    median = float(np.quantile(np.concatenate([b.time[r] for b, r in rows]), 0.5, method="lower"))
    ends = [(b, r[np.abs(b.time[r] - median).argmax()]) for b, r in rows if len(r)]
    block, row = max(ends, key=lambda end: abs(end[0].time[end[1]] - median))
    location = block.describe_location(np.array([row])).replace(" at ", ", in ", 1)
    center, outlier = kind.format_time(median), kind.format_time(block.time[row])
    return f"with its readings around {center} but one at {outlier}{location}"
