"""Opening a store with read options and a label table."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from cotd._utils.names import format_key
from cotd.config import ReadOptions
from cotd.data.records import Records
from cotd.errors import DataError, format_list
from cotd.io.formats import FORMATS, TABLE_FORMAT
from cotd.io.identifiers import IdColumn, assign_subjects
from cotd.io.label_tables import attach_labels
from cotd.io.notes import Notes
from cotd.io.parsing.times import MICROSECOND, TimeKind
from cotd.io.readings import Readings
from cotd.io.sources import Source
from cotd.io.store import open_store

LABEL_OPTIONS = {"labels", "label", "duration", "horizon"}
# A model that was fitted with other values of these would get differently preprocessed records.
PREPROCESSING_OPTIONS = ("until", "lookback", "window", "aggregate", "ranges", "rename")


def read_store(
    directory: Path, labels: Source | None, given: set[str], resolved: ReadOptions, notes: Notes
) -> Records:
    """`given` names the caller's arguments; `resolved` also has the options saved in a model."""
    if unsupported := sorted(given - LABEL_OPTIONS):
        names = format_list(unsupported)
        raise DataError(f"a store is already read, so give {names} when writing it")
    records = open_store(directory)
    for name in PREPROCESSING_OPTIONS if resolved.remembered and records.options else ():
        store_value, model_value = getattr(records.options, name), getattr(resolved, name)
        if store_value != model_value:
            stored = f"{directory} was read with {name}={store_value!r}"
            advice = "Write the store like the model (--like)"
            raise DataError(f"{stored}, but the model's data with {model_value!r}. {advice}")
    if labels is None:
        if given:
            raise DataError(f"{format_list(sorted(given))} needs labels (--labels)")
        return records
    label_options = resolved.model_dump(include=LABEL_OPTIONS, exclude_none=True)
    options = (records.options or ReadOptions()).model_copy(update=label_options)
    clock, ids = records.clock, records.id_index.map(format_key)
    unit = clock.step / clock.stride if isinstance(clock.step, pd.Timedelta) else None
    kind = TimeKind(True, MICROSECOND, clock.zone) if clock.has_timestamps else TimeKind(unit=unit)
    sources = (ids.str.replace(r"#\d+$", "", regex=True) if options.window else ids).to_numpy()
    layout = FORMATS.get(options.format or "", TABLE_FORMAT)
    readings = Readings([], kind, missing_label=layout.missing_label)
    readings.key, readings.label_column = options.id or layout.key, options.label or layout.label
    if options.subject:
        subjects = pd.Series(records.subjects, ids).map(format_key)
        readings.id_columns = [IdColumn(options.subject, subjects[subjects != sources], [])]
    labelled = attach_labels(replace(records, options=options), labels, sources, readings, notes)
    labelled = assign_subjects(labelled, sources, readings.id_columns, options, notes)
    return labelled if records.options else replace(labelled, options=None)
