"""Counting an amount once where several devices measured it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats, Indices, concatenate_ranges
from cotd.io.notes import Notes
from cotd.io.readings import Block
from cotd.io.resampling.grid import Grid

# An interval with less than this share uncovered is the same bout, timed by another clock.
MIN_UNCOVERED_SHARE = 0.2


def remove_overlaps(
    blocks: list[Block], amounts: Collection[str], grid: Grid, notes: Notes
) -> list[Block]:
    """Cut from each amount the time that a source with a lower `source_rank` covers."""
    blocks = list(blocks)
    for channel in amounts:
        indices = [
            index
            for index, block in enumerate(blocks)
            if block.source_rank is not None and channel in block.channels and len(block.time)
        ]
        if not indices:
            continue
        masks = [_find_channel_cells(blocks[index], channel) for index in indices]
        parts = (_select_cells(blocks[i], mask) for i, mask in zip(indices, masks, strict=True))
        rows = _concatenate_blocks(list(parts))
        is_changed, remainder = _resolve_overlaps(rows, grid)
        if not is_changed.any():
            continue
        notes.add_info(f"{channel}: used one device at a time where several overlap")
        ends = np.cumsum([mask.sum() for mask in masks])[:-1]
        for index, mask, changed in zip(indices, masks, np.split(is_changed, ends), strict=True):
            mask[mask] = changed
            blocks[index] = replace(
                blocks[index], values=np.where(mask, np.nan, blocks[index].values)
            )
        blocks.append(replace(remainder, channels=[channel], source_rank=None))
    return blocks


def _find_channel_cells(block: Block, channel: str) -> np.ndarray:
    is_channel = np.array(block.channels) == channel
    return block.expand_channel_mask(is_channel) & ~np.isnan(block.values)


def _select_cells(block: Block, mask: np.ndarray) -> Block:
    """Return a block with a row for each cell in `mask`. It is a view if that is every cell."""
    if mask.shape[1] == 1 and mask.all():
        return block
    return replace(block.select_rows(np.nonzero(mask)[0]), values=block.values[mask][:, None])


def _concatenate_blocks(blocks: list[Block]) -> Block:
    def concatenate_arrays(name: str) -> np.ndarray:
        arrays = [
            np.broadcast_to(np.nan, len(block.time))
            if (array := getattr(block, name)) is None
            else array
            for block in blocks
        ]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    names = "record", "time", "values", "end", "duration", "source_rank"
    record, time, values, end, duration, rank = map(concatenate_arrays, names)
    return Block(
        blocks[0].ids, record, time, [], values, end=end, duration=duration, source_rank=rank
    )


def _resolve_overlaps(block: Block, grid: Grid) -> tuple[np.ndarray, Block]:
    """Return a mask of the rows that a lower rank overlaps, and their uncovered parts."""
    assert block.end is not None and block.source_rank is not None
    is_changed = np.zeros(len(block.time), bool)
    parts = [(np.zeros(0, np.intp), np.zeros(0), np.zeros(0))]
    for indices in pd.Series(block.record).groupby(block.record).indices.values():
        ranks, gaps = block.source_rank[indices], (np.array([-np.inf]), np.array([np.inf]))
        for order, rank in enumerate(distinct := np.unique(ranks)):
            rows = indices[ranks == rank]
            time, end = block.time[rows], block.end[rows]
            if order:
                owners, starts, ends = _intersect_gaps(time, end, *gaps)
                is_whole = (starts == time[owners]) & ~(ends < end[owners])
                is_changed[rows] = True
                is_changed[rows[owners[is_whole]]] = False
                parts.append((rows[owners[~is_whole]], starts[~is_whole], ends[~is_whole]))
            if order < len(distinct) - 1:
                is_instant = np.isnan(end)
                end[is_instant] = time[is_instant] + _estimate_period(time[is_instant], grid)
                gaps = _find_gaps(np.append(time, gaps[1][:-1]), np.append(end, gaps[0][1:]))
    rows, starts, ends = map(np.concatenate, zip(*parts, strict=True))
    return is_changed, replace(block.select_rows(rows), time=starts, end=ends)


def _estimate_period(times: Floats, grid: Grid) -> float:
    """Return the time that each of a source's instants covers: its usual gap, or else one step."""
    gaps = np.diff(np.unique(times))
    return float(np.median(gaps)) if len(gaps) else grid.stride


def _find_gaps(starts: Floats, ends: Floats) -> tuple[Floats, Floats]:
    """Return the starts and the ends of the complement of the intervals, in order."""
    order = np.argsort(starts)
    gap_starts = np.append(-np.inf, np.maximum.accumulate(ends[order]))
    gap_ends = np.append(starts[order], np.inf)
    return gap_starts[gap_ends > gap_starts], gap_ends[gap_ends > gap_starts]


def _intersect_gaps(
    time: Floats, end: Floats, gap_starts: Floats, gap_ends: Floats
) -> tuple[Indices, Floats, Floats]:
    """Return the row, the start and the end of each part of a row that lies in a gap."""
    first = np.searchsorted(gap_ends, time, "right")
    stop = np.searchsorted(gap_starts, np.where(np.isnan(end), np.nextafter(time, np.inf), end))
    counts = np.maximum(stop - first, 0)
    rows, gaps = np.arange(len(time)).repeat(counts), concatenate_ranges(first, counts)
    starts, ends = np.maximum(time[rows], gap_starts[gaps]), np.minimum(end[rows], gap_ends[gaps])
    is_duplicate = np.bincount(rows, ends - starts, len(time)) < MIN_UNCOVERED_SHARE * (end - time)
    is_kept = ~is_duplicate[rows]
    return rows[is_kept], starts[is_kept], ends[is_kept]
