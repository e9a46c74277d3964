"""Channel selection, renaming and value masking, applied before readings are binned."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from cotd._utils.names import find_name, get_natural_sort_key, normalize_name
from cotd.config import ALL_CHANNELS, ReadOptions, Sentinel
from cotd.data.sentinels import find_sentinels
from cotd.errors import DataError, format_count, format_list
from cotd.io.cohort import Cohort
from cotd.io.limits import MAX_CHANNELS
from cotd.io.notes import Notes
from cotd.io.readings import Block, Readings, is_sorted
from cotd.io.units import convert_units

SAMPLE_CELLS = 300_000
CHANNEL_OPTIONS = ["exclude", "include", "rename", "ranges"]
CHANNEL_OPTIONS += [
    "missing",
    "skip_checks",
    "units",
    "aggregate",
    "unit_factors",
    "scales",
    "rates",
]


def rename_channel(name: str, options: ReadOptions) -> str:
    old = list(options.rename)
    index = find_name(name, old)
    return name if index is None else options.rename[old[index]]


@lru_cache(maxsize=16)
def _normalize_names(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(normalize_name, names))


def _list_aliases(name: str, options: ReadOptions) -> set[str]:
    """Return the normalized names that select a channel: before and after `rename`, or its item."""
    names = name, rename_channel(name, options), options.find_indicator_item(name) or name
    return set(map(normalize_name, names))


def is_selected(name: str, options: ReadOptions) -> bool:
    """Apply `channels` and `exclude`."""
    aliases = _list_aliases(name, options)
    is_requested = options.channels is None or any(is_included(each, options) for each in aliases)
    return is_requested and aliases.isdisjoint(_normalize_names(options.exclude))


def is_included(name: str, options: ReadOptions) -> bool:
    """Test whether the options name the channel. Some formats omit channels by default."""
    return normalize_name(name) in _normalize_names((*options.include, *(options.channels or ())))


def select_channels(readings: Readings, options: ReadOptions, notes: Notes) -> list[str]:
    """Select and rename each block's channels, and return the final names in order."""
    source_names = list(dict.fromkeys(name for block in readings.blocks for name in block.channels))
    if not options.remembered:
        known = _normalize_names((*source_names, *options.rename.values(), *readings.unused))
        for option in CHANNEL_OPTIONS:
            names = getattr(options, option)
            names = () if isinstance(names, str) else names
            allowed = known | {ALL_CHANNELS} if option in ("missing", "rates") else known
            if unknown := [name for name in names if normalize_name(name) not in allowed]:
                listed = format_list(source_names, 20)
                raise DataError(f"{option} names {format_list(unknown)}, but the data has {listed}")
    spellings: dict[str, str] = {}
    # One table's columns are distinct whatever their spelling. Elsewhere `HR` and `hr` are one.
    distinct = {name for block in readings.blocks for name in _find_similar_columns(block)}
    final_names = {n: rename_channel(n, options) for n in source_names if is_selected(n, options)}
    for name, new in final_names.items():
        if name not in distinct:
            final_names[name] = spellings.setdefault(normalize_name(new), new)
    channels = list(dict.fromkeys(final_names.values()))
    if any(block.variable is not None for block in readings.blocks):
        channels.sort(key=get_natural_sort_key)  # so that the order of the rows cannot matter
    if options.channels is not None:
        channels = _resolve_requested_channels(final_names, readings, options, notes)
    if not channels:
        listed = format_list(source_names or readings.unused, 20) or "only ids and times"
        raise DataError(f"no channel is left to read; the data has {listed}")
    for index, block in enumerate(readings.blocks):
        units = block.units or list(map(readings.units.get, block.channels))
        block = replace(block, units=units).select_channels(final_names)
        readings.blocks[index] = replace(block, channels=[final_names[n] for n in block.channels])
    return channels


def clean_values(
    readings: Readings, channels: list[str], cohort: Cohort, options: ReadOptions, notes: Notes
) -> None:
    """Convert units, mask invalid values and find sentinels, in blocks that index `cohort`."""
    if len(channels) > MAX_CHANNELS:
        count = f"{len(channels):,} channels ({format_list(channels, 3)})"
        advice = "Choose some with channels (--channels) or min_coverage (--min-coverage)"
        raise DataError(f"there are {count}, over the limit of {MAX_CHANNELS:,}. {advice}")
    convert_units(readings, options, notes)
    blocks = readings.blocks = [_mask_invalid_values(b, options, notes) for b in readings.blocks]
    is_binned = options.step or readings.align == "floor"
    readings.learned["sentinels"] = _find_raw_sentinels(blocks, cohort) if is_binned else ()


def _find_raw_sentinels(blocks: list[Block], cohort: Cohort) -> tuple[Sentinel, ...]:
    """Search a sample of whole records for sentinels, before their readings are binned."""
    # Records that were cut from one source may share rows, which must count once.
    records = np.flatnonzero(~pd.Index(cohort.sources).duplicated("last"))
    cell_count = sum(block.values.size for block in blocks) * len(records) // len(cohort.ids)
    is_sampled, parts = np.zeros(len(cohort.ids), bool), defaultdict(list)
    is_sampled[records[:: cell_count // SAMPLE_CELLS + 1]] = True
    for block in blocks:
        block = block.select_rows(np.flatnonzero(is_sampled[block.record])[:SAMPLE_CELLS])
        rows, variables, values = block.list_observations()
        keys = () if is_sorted(block.record, block.time) else (block.time[rows], block.record[rows])
        # NumPy has a radix sort for integers of up to 16 bits.
        order = np.lexsort((*keys, variables.astype(np.min_scalar_type(len(block.channels)))))
        values, record = values[order], block.record[rows][order]
        ends = np.searchsorted(variables[order], np.arange(len(block.channels) + 1))
        for name, start, end in zip(block.channels, ends, ends[1:], strict=False):
            parts[name].append((values[start:end], record[start:end]))
    sentinels: list[Sentinel] = []
    for name, pairs in parts.items():
        sentinels += find_sentinels(name, *map(np.concatenate, zip(*pairs, strict=True)))
    return tuple(sentinel for sentinel in sentinels if sentinel.fraction < 1)


def _find_similar_columns(block: Block) -> list[str]:
    counts = Counter(map(normalize_name, block.channels)) if block.variable is None else Counter()
    return [name for name in block.channels if counts[normalize_name(name)] > 1]


def _resolve_requested_channels(
    final_names: dict[str, str], readings: Readings, options: ReadOptions, notes: Notes
) -> list[str]:
    channels, absent, by_alias = [], [], defaultdict(list)
    for old, new in final_names.items():
        for alias in _list_aliases(old, options):
            by_alias[alias].append(new)
    for name in [*(options.channels or ()), *options.include]:
        matches = by_alias[normalize_name(name)]
        if not matches and normalize_name(name) not in _normalize_names(options.exclude):
            absent.append(name)
            matches = [rename_channel(name, options)]
        channels += matches
    if absent and (not readings.absent_is_missing or not final_names):
        source_names = dict.fromkeys(name for block in readings.blocks for name in block.channels)
        listed = format_list([*source_names, *readings.unused], 20)
        raise DataError(f"the data has no channel {format_list(absent)}; it has {listed}")
    if absent and not options.remembered:
        notes.add_warning(f"never measured: {format_list(absent)}")
    return list(dict.fromkeys(channels))


def _mask_invalid_values(block: Block, options: ReadOptions, notes: Notes) -> Block:
    """Replace the values in `options.missing`, and those outside `options.ranges`, with NaN."""
    if not options.ranges and not options.missing:
        return block
    block = replace(block, values=block.values.copy())
    for index, channel in enumerate(block.channels):
        values = block.values[:, index if block.variable is None else 0]
        in_channel = True if block.variable is None else block.variable == index
        if len(rows := np.flatnonzero(options.is_missing(channel, values) & in_channel)):
            values[rows] = np.nan
            notes.add_info(f"{channel}: {format_count(len(rows), 'value')} declared missing")
        if not (keys := options.find_channel_keys(channel, options.ranges)):
            continue
        low, high = options.ranges[keys[0]]
        if not low <= high:
            raise DataError(f"the range of {keys[0]!r} runs backwards, from {low:g} to {high:g}")
        if len(rows := np.flatnonzero(((values < low) | (values > high)) & in_channel)):
            values[rows] = np.nan
            outliers = f"{format_count(len(rows), 'value')} outside {low:g} to {high:g}"
            location = block.describe_location(rows)
            notes.add_warning(f"{channel}: {outliers} read as missing{location}")
    return block
