"""Joining a table of record labels, step labels, onset times or survival times to `Records`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cotd._utils.names import format_key, normalize_name
from cotd.data.follow_up import attach_follow_up
from cotd.data.labels import join_labels, normalize_labels
from cotd.data.records import Records
from cotd.data.step_labels import assign_step_labels, label_onsets
from cotd.errors import DataError, format_list, format_option
from cotd.io import record_tables
from cotd.io.cohort import read_auxiliary_times
from cotd.io.notes import Notes
from cotd.io.readings import Readings
from cotd.io.sheet import Sheet
from cotd.io.sources import Source, read_sheet

ONSET_NAMES = ("onset", "onset_time", "time")


def attach_labels(
    records: Records, table: Source, sources: np.ndarray, readings: Readings, notes: Notes
) -> Records:
    """Join a label table to the records, and append its identifiers to `readings.id_columns`."""
    options, kind, label = records.options, readings.kind, readings.label_column
    assert options is not None
    sheet = read_sheet(table, [readings.key, label, "id", "label"], notes)
    key, keyed = record_tables.index_by_id(sheet, readings, options.subject, notes)
    sheet = keyed.sheet
    ids, time = sheet.get_ids(key), sheet.find_column(options.time, "time")
    others = record_tables.list_value_columns(sheet, [key], options.subject)
    records = replace(records, durations=None, options=options.model_copy(update={"task": None}))
    # With one row for each id, `time` and `event` are neither step labels nor a class.
    is_follow_up = not (options.label or options.horizon or pd.Index(ids).has_duplicates)
    if options.duration or (is_follow_up and all(map(sheet.find_column, ("time", "event")))):
        return _attach_follow_up(records, sheet, key, notes)
    by_step = time is not None and time != sheet.find_column(label) and len(others) > 1
    if options.horizon and not (by_step and sheet.find_column(label, "label")):
        found = sheet.find_column(label, *ONSET_NAMES, options.time)
        if (column := others[0] if len(others) == 1 else found) is None:
            advice = f"choose the onset times with {format_option('label', 'COLUMN')}"
            raise DataError(f"{sheet.title} has the columns {format_list(sheet.names)}; {advice}")
        times = read_auxiliary_times(sheet, column, kind, options)
        onsets = label_onsets(records, ids, times, options.horizon)
        return replace(_drop_label_input(records, column), record_labels=None, step_labels=onsets)
    if time and by_step and pd.Index(ids).has_duplicates:
        column = record_tables.find_label_column(sheet, [key, time], label, options.subject)
        times = read_auxiliary_times(sheet, time, kind, options)
        labels = record_tables.parse_labels(sheet, column, options.decimal)
        labels = assign_step_labels(records, ids, times, labels)
        return replace(_drop_label_input(records, column), record_labels=None, step_labels=labels)
    column = record_tables.find_label_column(sheet, [key], label, options.subject)
    series = record_tables.read_label_series(sheet, key, column, notes, options.decimal)
    if readings.missing_label is not None:
        series = series.mask(series == readings.missing_label, None)
    record_ids = pd.Series(records.ids, sources, name="id").map(format_key)
    if series.index.isin(sources).any() and not series.index.isin(record_ids).any():
        # Every record that was cut from a source gets that source's label.
        joined = series.dropna().to_frame("label").join(record_ids, how="inner")
        series = joined.set_index("id")["label"]
    labels = join_labels(records, series)
    return replace(_drop_label_input(records, column), record_labels=normalize_labels(labels))


def _attach_follow_up(records: Records, sheet: Sheet, key: str, notes: Notes) -> Records:
    assert records.options is not None
    duration = sheet.require_column(records.options.duration or "time", "duration")
    event = sheet.require_column(records.options.label or "event", "label")
    events = record_tables.read_label_series(sheet, key, event, notes)
    times = record_tables.read_durations(sheet, duration, records.options)
    columns = {"time": times[~pd.isna(sheet.get_ids(key))], "event": events}
    options = records.options.model_copy(update={"label": event, "duration": duration})
    records = replace(records.drop_inputs([duration, event]), options=options)
    return attach_follow_up(records, pd.DataFrame(columns).reset_index())


def _drop_label_input(records: Records, name: str) -> Records:
    """Remove any channel or covariate with the name of the label column."""
    assert records.options is not None
    if normalize_name(name) == normalize_name(records.options.time or ""):
        return records
    options = records.options.model_copy(update={"label": name})
    return replace(records.drop_inputs([name]), options=options)
