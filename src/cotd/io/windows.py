"""Cutting records into consecutive windows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cotd._utils.durations import UNITS, count_steps, parse_duration
from cotd._utils.ragged import Floats, Indices, enumerate_steps
from cotd.data.records import Records
from cotd.errors import DataError
from cotd.io.parsing.dates import DAY


def cut_windows(records: Records, window: str, utc_offsets: Floats | None = None) -> Records:
    """Split records into consecutive windows with the same subject.

    With the option `calendar_days`, windows of whole days start at local midnight. `utc_offsets`
    has each step's offset, where the clock's zone does not give it.
    """
    size = round(count_steps(window, records.step, "window"))
    if size < 1:
        raise DataError(f"a window of {window} is shorter than one step")
    if records.durations is not None:
        raise DataError("survival times count from a record's start, so it cannot have windows")
    duration = parse_duration(window, "window")
    days = duration / UNITS["d"] if isinstance(duration, pd.Timedelta) else np.nan
    is_calendar = records.options and records.options.calendar_days
    if is_calendar and records.clock.has_timestamps and days.is_integer():
        parent, first_steps = _find_calendar_windows(records, int(days), utc_offsets)
    else:
        counts = np.maximum(-(-records.lengths // size), 1)
        parent = np.repeat(np.arange(len(records)), counts)
        first_steps = enumerate_steps(counts) * size
    times = records.clock.get_start_times(parent, first_steps)
    starts = (times.tz_convert(None) if records.clock.zone else times).to_numpy()
    numbers = enumerate_steps(np.bincount(parent))
    ids = [f"{key}#{index}" for key, index in zip(records.ids[parent], numbers, strict=True)]
    return replace(
        records,
        lengths=np.diff(records.offsets[parent] + first_steps, append=len(records.rows)),
        ids=np.array(ids, object),
        subjects=records.subjects[parent],
        clock=replace(records.clock, starts=starts),
        covariates=records.covariates.iloc[parent].reset_index(drop=True),
        record_labels=None if records.record_labels is None else records.record_labels[parent],
    )


def _find_calendar_windows(
    records: Records, day_count: int, utc_offsets: Floats | None
) -> tuple[Indices, Indices]:
    """Return the record index and the first step of each window."""
    record, steps = records.get_record_indices(), enumerate_steps(records.lengths)
    wall_times = records.clock.get_start_times(record, steps).tz_localize(None).as_unit("us").asi8
    days = (wall_times + (0 if utc_offsets is None else utc_offsets)) // DAY
    windows = (days - days[records.offsets[record]]) // day_count
    # Travel westward can set the date back, which must not open another window.
    windows = pd.Series(windows).groupby(record).cummax().to_numpy()
    rows = np.flatnonzero((np.diff(windows, prepend=0) > 0) & (steps > 0))
    parent = np.append(np.arange(len(records)), record[rows])
    order = np.argsort(parent, kind="stable")
    return parent[order], np.append(np.zeros(len(records), np.intp), steps[rows])[order]
