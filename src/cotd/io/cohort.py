"""The list of records, and the time interval of each."""

import itertools
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cotd._utils.names import check_id_spellings, get_natural_sort_key, split_words
from cotd._utils.ragged import Floats, compute_offsets, concatenate_ranges
from cotd.config import ReadOptions
from cotd.errors import DataError, format_list
from cotd.io.identifiers import find_identifiers
from cotd.io.notes import Notes
from cotd.io.parsing.numbers import MISSING
from cotd.io.parsing.times import SeriesKeys, TimeKind, read_times
from cotd.io.readings import Block, Readings, compute_time_extents
from cotd.io.sheet import Sheet

START_NAMES = ("start", "start_time", "starttime", "intime")
END_NAMES = ("end", "end_time", "endtime", "outtime", "prediction_time", "index_time")
END_WORD = re.compile(r"\b(end|stop|until|cut ?off|out|disch|discharge|censor) ?(time|date|at|$)")


@dataclass(frozen=True)
class Cohort:
    ids: np.ndarray
    sources: np.ndarray  # the id in the data; several records may be cut from one
    starts: Floats  # NaN where none is stated
    ends: Floats
    labels: np.ndarray | None = None  # if a label table defines the cohort


def build_full_cohort(readings: Readings) -> Cohort:
    order = readings.order
    if order is None:
        used: set[str] = set()
        for block in readings.blocks:
            present = np.isfinite(compute_time_extents([block], len(block.ids))[0])
            used |= set(itertools.compress(block.ids, present))
        order = sorted(used, key=get_natural_sort_key)  # independent of the order of the rows
    ids, unbounded = np.array(order, object), np.full(len(order), np.nan)
    if (repeated := pd.Index(ids).duplicated()).any():
        raise DataError(f"more than one file gives the id {format_list(ids[repeated], 3)}")
    check_id_spellings(order)
    return Cohort(ids, ids, unbounded, unbounded)


def read_cohort(
    sheet: Sheet, key: str, kind: TimeKind, options: ReadOptions, notes: Notes
) -> Cohort:
    sources = sheet.get_ids(key)
    if not len(sheet):
        raise DataError(f"{sheet.title} lacks an id")
    sheet.reject_rows(pd.isna(sources), f"{sheet.title} lacks an id")
    start, end = sheet.find_column(*START_NAMES), sheet.find_column(*END_NAMES)
    starts, ends = (read_auxiliary_times(sheet, name, kind, options) for name in (start, end))
    sheet.reject_rows(ends < starts, "a record ends before it starts,")
    if options.lookback:
        starts = np.fmax(starts, ends - kind.convert_duration(options.lookback, "lookback"))
    ids, record_column = sources, sheet.find_column("record")
    if record_column and record_column != key:
        ids = sheet.get_ids(record_column)
    elif pd.Index(ids).has_duplicates and (start or end):
        times = map(kind.format_time, np.where(np.isnan(ends), starts, ends))
        ids = np.array([f"{id}@{time}" for id, time in zip(sources, times, strict=True)], object)
    repeated = pd.Index(ids).duplicated()
    sheet.reject_rows(repeated, f"the record {format_list(ids[repeated], 3)} is listed again")
    used = [key, start, end, record_column]
    used += find_identifiers(sheet, used, options.subject)
    ignored = [name for name in sheet.names if name not in used and not name.endswith("_value")]
    # Ignoring a misnamed end column would leak later data into the records.
    if not end and (misnamed := [name for name in ignored if END_WORD.search(split_words(name))]):
        advice = "Rename it to 'end' if records stop there; otherwise, remove it"
        raise DataError(f"{sheet.title} has {misnamed[0]!r} but no column 'end'. {advice}")
    if options.lookback and not end:
        raise DataError(f"lookback needs a column 'end' in {sheet.title}")
    if ignored:
        message = f"of {sheet.title}, did not use {format_list(ignored)}"
        add_note = notes.add_info if end else notes.add_warning
        add_note(f"{message}; limits go in columns 'start' and 'end'")
    return Cohort(ids, sources, starts, ends)


def read_auxiliary_times(
    sheet: Sheet, name: str | None, kind: TimeKind, options: ReadOptions, series: SeriesKeys = ()
) -> Floats:
    """Parse an auxiliary table's time column in the data's unit, with NaN for empty cells."""
    codes, texts = sheet.factorize_column(name) if name else (np.empty(0, int), [])
    given = np.array([*(text.lower() not in MISSING for text in texts), False])[codes]
    if name is None or not given.any():
        return np.full(len(sheet), np.nan)
    times = read_times(sheet, name, options, series or [np.arange(len(sheet))])
    sheet.reject_rows(given & np.isnan(times.values), f"cannot read the {name}")
    if kind.is_wall_time and times.utc_offset is not None and times.utc_offset.any():
        return times.values + times.utc_offset
    times.kind.check_comparable(kind, f"{name!r} in {sheet.title}")
    return times.values * (times.kind.unit / kind.unit if times.kind.unit and kind.unit else 1)


def restrict_to_cohort(blocks: list[Block], cohort: Cohort, notes: Notes) -> list[Block]:
    """Keep the rows inside the cohort, with `Block.record` as an index into `cohort.ids`."""
    source, names = pd.factorize(cohort.sources)
    members = np.argsort(source, kind="stable")
    counts = np.append(np.bincount(source), 0)
    bounded = not (np.isnan(cohort.starts).all() and np.isnan(cohort.ends).all())
    positions = {name: at for at, name in enumerate(names)}
    kept, unlisted_count, outside_count = [], 0, 0
    for block in blocks:
        lookup = np.array([positions.get(key, -1) for key in block.ids], np.int32)
        if len(lookup) == 1 and lookup[0] >= 0:
            block = replace(block, record=np.broadcast_to(lookup[0], len(block.record)))
        elif not np.array_equal(lookup, np.arange(len(lookup))):
            block = replace(block, record=lookup[block.record])
            unlisted_count += int(np.count_nonzero(block.record < 0))
            block = block.select_rows(block.record >= 0)
        if len(names) < len(source):
            copies = counts[block.record]
            records = members[concatenate_ranges(compute_offsets(counts)[block.record], copies)]
            block = block.select_rows(np.arange(len(copies)).repeat(copies))
            block = replace(block, record=records)
        if bounded:
            outside_count += len(block.time)
            block = block.clip_rows(cohort.starts[block.record], cohort.ends[block.record])
            outside_count -= len(block.time)
        kept.append(block)
    notes.add_omitted_rows(unlisted_count, "of records that are not in the cohort")
    notes.add_omitted_rows(outside_count, "before a record's start or after its end")
    return kept
