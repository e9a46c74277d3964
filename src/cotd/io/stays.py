"""Assigning rows without a record id to the stay of their subject that contains their time."""

import numpy as np
import pandas as pd

from cotd._utils.names import normalize_name
from cotd.config import ReadOptions
from cotd.errors import format_count
from cotd.io.cohort import END_NAMES, START_NAMES, read_auxiliary_times
from cotd.io.identifiers import KeyedSheet, is_person
from cotd.io.notes import Notes
from cotd.io.parsing.times import read_times
from cotd.io.record_tables import ID_NAME
from cotd.io.sheet import Sheet


def find_stay_column(stays: Sheet) -> str | None:
    """Return the id column of a records table that differs in every row, preferring a stay's."""
    names = [name for name in stays.names if ID_NAME.fullmatch(normalize_name(name))]
    names = [name for name in names if len(stays.factorize_ids(name)[1]) == len(stays)]
    return max(names, key=lambda name: ("stay" in name.lower(), not is_person(name)), default=None)


def join_stays(
    sheet: Sheet, time: str | None, stays: Sheet, options: ReadOptions, notes: Notes
) -> KeyedSheet | None:
    """Fill in the ids that `sheet` lacks, or return None if it lacks none or cannot be joined."""
    key, stay_key = sheet.find_column(options.id), stays.find_column(options.id)
    start, end = stays.find_column(*START_NAMES), stays.find_column(*END_NAMES)
    names = [options.subject] if options.subject else filter(is_person, stays.names)
    subject = next((n for n in names if sheet.find_column(n) and stays.find_column(n)), None)
    if not (time and stay_key and start and subject) or sheet.find_column(subject) == key:
        return None
    record, ids = sheet.factorize_ids(key) if key else (np.full(len(sheet), -1), [])
    if not len(rows := np.flatnonzero(record < 0)):
        return None
    unkeyed = sheet.take_rows(rows)
    subject_codes, subjects = unkeyed.factorize_ids(unkeyed.require_column(subject))
    times = read_times(unkeyed, time, options, [subject_codes])
    starts, ends = (read_auxiliary_times(stays, n, times.kind, options) for n in (start, end))
    stay_ids = stays.get_ids(stay_key)
    ids = list(dict.fromkeys([*ids, *filter(None, stay_ids)]))
    stay_records = pd.Index(ids).get_indexer(stay_ids)
    stay_subjects = pd.Index(subjects).get_indexer(stays.get_ids(stays.require_column(subject)))
    rows_by_subject = pd.Series(rows).groupby(subject_codes).indices
    matches = [np.stack([np.flatnonzero(record >= 0), record[record >= 0]])]
    for stay in np.flatnonzero((stay_subjects >= 0) & (stay_records >= 0) & ~np.isnan(starts)):
        indices = rows_by_subject[stay_subjects[stay]]
        time_values = times.values[indices]
        inside = rows[indices[(time_values >= starts[stay]) & ~(time_values > ends[stay])]]
        matches.append(np.stack([inside, np.full(len(inside), stay_records[stay])]))
    # A row in two overlapping stays goes to both, but only once to each id.
    kept, record = np.divmod(np.unique([len(ids), 1] @ np.hstack(matches)), len(ids))
    outside_count = len(sheet) - len(np.unique(kept))
    joined = format_count(len(rows) - outside_count, "row")
    message = f"{sheet.title}: joined {joined} without {options.id!r} by {subject!r} and time"
    if outside_count:
        notes.add_warning(f"{message}; left out {outside_count:,} that lie in no record")
    else:
        notes.add_info(message)
    return KeyedSheet(sheet.take_rows(kept), record, ids)
