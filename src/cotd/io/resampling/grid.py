"""Selecting the origin and alignment of the grid."""

from dataclasses import dataclass

import numpy as np

from cotd._utils.durations import UNITS
from cotd._utils.ragged import Floats
from cotd.config import ReadOptions
from cotd.data.clock import Clock, convert_to_wall_time
from cotd.io.parsing.times import TimeKind
from cotd.io.readings import Block, Readings, compute_time_extents
from cotd.io.resampling.step_inference import (
    JITTER,
    SAMPLE_ROWS,
    UniqueTimes,
    is_regular,
    select_stride,
)

ROUNDING, INTERVAL_ROUNDING = 1e-9, 1e-4  # of a step


@dataclass(frozen=True)
class Grid:
    kind: TimeKind
    stride: float  # the step, in the unit of the times
    align: str
    starts: Floats

    def compute_positions(self, record: np.ndarray, time: Floats) -> Floats:
        return (time - self.starts.take(record)) / self.stride

    def compute_steps(self, record: np.ndarray, time: Floats) -> Floats:
        """Return step indices as floats, because a mistyped year could overflow an integer."""
        offset = 0.5 if self.align == "nearest" else ROUNDING
        return np.floor(self.compute_positions(record, time) + offset)

    def compute_times(self, record: np.ndarray, steps: Floats) -> Floats:
        """Return the earliest representable time that `compute_steps` maps to each step."""
        times = self.starts.take(record) + steps * self.stride
        return np.where(
            self.compute_steps(record, times) < steps, np.nextafter(times, np.inf), times
        )

    def find_regular_steps(self, block: Block) -> range | None:
        """Return the steps of a regular block's rows, if its period is a whole number of steps."""
        if not block.is_regular or self.align != "nearest" or len(block.time) < 2:
            return None
        positions = self.compute_positions(block.record[[0, -1]], block.time[[0, -1]])
        first, last = map(round, positions.tolist())
        period, remainder = divmod(last - first, len(block.time) - 1)
        if remainder or period < 1 or np.abs(positions - [first, last]).max() > JITTER:
            return None
        return range(first, last + 1, period)

    def build_clock(self) -> Clock:
        starts = np.round(self.starts).astype("M8[us]") if self.kind.has_timestamps else self.starts
        step = self.kind.convert_stride(self.stride)
        return Clock(starts, step, self.stride, self.kind.zone, self.align == "floor")


class GridSelector:
    """Chooses the grid of `blocks`. `starts` has each record's start, or NaN for its first time."""

    def __init__(
        self, blocks: list[Block], starts: Floats, readings: Readings, options: ReadOptions
    ) -> None:
        self.blocks, self.starts, self.kind, self.options = blocks, starts, readings.kind, options
        first = compute_time_extents(blocks, len(starts))[0]
        self.first = np.where(np.isinf(first), np.nan_to_num(starts), first)
        self.max_simultaneous = max(1 if b.variable is None else len(b.channels) for b in blocks)
        self.max_simultaneous *= len({tuple(block.channels) for block in blocks})
        step, align = options.step, options.align
        stride = self.kind.convert_duration(step, "step") if step else readings.stride
        if readings.stride is not None:
            is_native = np.isclose(stride or 0, readings.stride, 1e-4, 0)
            stride = readings.stride if is_native else stride
            align = align or (readings.align if is_native else "floor")
        elif step and any(block.end is not None for block in blocks):
            align = align or "floor"
        self.stride, self.align = stride, align

    def propose_grid(self) -> Grid:
        """Return the grid of the first records, since sorting every row is slow."""
        if self.stride and self.align:
            return self._build_grid(np.zeros(0))
        row_count = max(sum(len(block.time) for block in self.blocks), 1)
        last_record = len(self.starts) * SAMPLE_ROWS // row_count
        sample = [block.select_rows(block.record <= last_record) for block in self.blocks]
        return self._build_grid(UniqueTimes(sample).gaps)

    def align_blocks(self, proposed: Grid) -> tuple[Grid, list[Block]]:
        """Return the grid of all rows, and the blocks with jitter removed from their times."""
        blocks = self.blocks
        if proposed.align == "floor" or all(_is_on_grid(block, proposed) for block in blocks):
            return proposed, blocks
        unique = UniqueTimes(blocks)
        if (grid := self._build_grid(unique.gaps)).align == "floor":
            return grid, blocks
        positions = grid.compute_positions(unique.record, unique.time)
        steps = np.maximum(unique.assign_steps(positions), 0)
        aligned_times = (grid.starts[unique.record] + steps * grid.stride)[unique.compute_inverse()]
        times = np.split(aligned_times, np.cumsum([len(block.time) for block in blocks])[:-1])
        return grid, [_move_rows(block, time) for block, time in zip(blocks, times, strict=True)]

    def _build_grid(self, gaps: Floats) -> Grid:
        kind, starts, first, align = self.kind, self.starts, self.first, self.align
        stride = self.stride or select_stride(gaps, kind, self.options, self.max_simultaneous)
        if align == "floor" or not (align or is_regular(gaps, stride, self.max_simultaneous)):
            origin = np.where(np.isnan(starts), _compute_bin_origins(first, stride, kind), starts)
            return Grid(kind, stride, "floor", origin)
        # Readings keep their own phase, so that outputs carry their times.
        lead = np.floor(np.nan_to_num(first - starts) / stride + JITTER)
        return Grid(kind, stride, "nearest", first - lead * stride)


def _move_rows(block: Block, time: Floats) -> Block:
    end = None if block.end is None else block.end + (time - block.time)
    return block.replace_times(time, end)


def _is_on_grid(block: Block, grid: Grid) -> bool:
    if grid.find_regular_steps(block):
        return True
    positions = (grid.compute_positions(p.record, p.time) for p in block.iterate_slices())
    return all(np.abs(each - np.round(each)).max() <= JITTER for each in positions)


def _compute_bin_origins(first: Floats, stride: float, kind: TimeKind) -> Floats:
    """Round each record's first time down to a multiple of `stride` in local time."""
    shift = np.zeros_like(first)
    if kind.zone is not None:
        shift = convert_to_wall_time(first, kind.zone) - first
    unit = min(stride, UNITS["d"] / kind.unit) if kind.has_timestamps else stride
    return np.floor((first + shift) / unit + ROUNDING) * unit - shift
