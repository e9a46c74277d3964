"""Local calendar days, which last 23 or 25 hours when the clocks change."""

from dataclasses import replace
from datetime import UTC

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats, Indices, compute_offsets
from cotd.data.clock import Clock, convert_to_wall_time, localize_wall_time
from cotd.io.parsing.dates import DAY
from cotd.io.parsing.times import TimeKind
from cotd.io.readings import Block
from cotd.io.resampling.grid import Grid


def has_row_offsets(blocks: list[Block], kind: TimeKind) -> bool:
    """Test whether only the rows' own UTC offsets give the local time."""
    return kind.zone is UTC and any(b.utc_offset is not None and b.utc_offset.any() for b in blocks)


def needs_wall_time(blocks: list[Block], grid: Grid) -> bool:
    """Test whether the steps are whole days in a zone whose offset varies."""
    if (zone := grid.kind.zone) is None or grid.stride % DAY:
        return False
    positions = (grid.compute_positions(block.record, block.time) for block in blocks)
    if grid.align == "nearest" and not any((position % 1).any() for position in positions):
        return False  # the readings are exactly 24 hours apart
    return zone.utcoffset(None) is None or has_row_offsets(blocks, grid.kind)


def convert_blocks_to_wall_time(blocks: list[Block], kind: TimeKind) -> list[Block]:
    known = [block.utc_offset for block in blocks if block.utc_offset is not None]
    converted, uses_rows = [], has_row_offsets(blocks, kind)
    for block in blocks:
        if not uses_rows:
            offset = convert_to_wall_time(block.time, kind.zone) - block.time
        elif (offset := block.utc_offset) is None:  # type: ignore[assignment]
            offset = np.median(np.concatenate(known))
        block = block.replace_times(block.time + offset, block.end)
        if block.end is not None and block.duration is not None:
            end = block.end + offset if uses_rows else convert_to_wall_time(block.end, kind.zone)
            # An interval inside a repeated hour may seem to end before it starts.
            end = np.where(end <= block.time, block.end + offset, end)
            block = replace(block, end=end, duration=block.duration + end - block.end - offset)
        converted.append(block)
    return converted


def attach_zone(clock: Clock, kind: TimeKind) -> Clock:
    """Convert a clock in wall time to one that counts calendar days in `kind.zone`."""
    starts = localize_wall_time(clock.starts, kind.zone).tz_convert(None).to_numpy()
    return replace(clock, starts=starts, zone=kind.zone, calendar=True)


def compute_step_offsets(blocks: list[Block], grid: Grid, lengths: Indices) -> Floats:
    """Return each step's UTC offset: that of its readings, or else of the preceding ones."""
    offsets, first_rows = np.full(lengths.sum(), np.nan), compute_offsets(lengths)
    for block in blocks:
        if block.utc_offset is not None:
            steps = grid.compute_steps(block.record, block.time).astype(np.intp)
            offsets[first_rows[block.record] + steps] = block.utc_offset
    record = np.arange(len(lengths)).repeat(lengths)
    return pd.Series(offsets).groupby(record).ffill().groupby(record).bfill().fillna(0).to_numpy()
