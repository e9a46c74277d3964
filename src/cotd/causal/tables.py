"""A table of treatments, joined to records by id and time."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.names import format_key, split_words
from cotd._utils.ragged import Floats, Indices, Mask
from cotd.config import ReadOptions
from cotd.data.labels import check_ids_match
from cotd.data.records import Records
from cotd.errors import DataError, format_list
from cotd.io.cohort import START_NAMES, read_auxiliary_times
from cotd.io.files import split_name
from cotd.io.notes import Notes
from cotd.io.parsing.times import MICROSECOND, TimeKind
from cotd.io.record_tables import find_id_column, list_value_columns
from cotd.io.sheet import Sheet
from cotd.io.source_selection import convert_to_source
from cotd.io.sources import SUFFIXES, read_sheet

NAME_COLUMNS = "name", "treatment", "drug", "medication"
DOSE_COLUMNS = "dose", "amount"
TIME_WORD = re.compile(r"(time|date|stamp)\b|\b(ts|start|onset|step|hours?|minutes?|days?)\b")


def is_column_name(value: Any) -> bool:
    """Test whether `value` is text that is not the path of a table."""
    return isinstance(value, str) and split_name(Path(value))[1] not in SUFFIXES


@dataclass(frozen=True)
class TreatmentTable:
    sheet: Sheet  # only the rows that match a record
    records: Records
    record_indices: Indices  # of each row
    value_columns: list[str]  # all but the identifiers

    @classmethod
    def from_source(cls, source: Any, records: Records) -> TreatmentTable:
        """Read a file or a dataframe of any library."""
        options, notes = records.options or ReadOptions(), Notes()
        sheet = read_sheet(convert_to_source(source), [options.id, "id", "time"], notes)
        notes.emit_warnings()
        if not len(sheet):
            raise DataError(f"{sheet.title} lists no treatments")
        record_ids = records.id_index.map(format_key)
        key = find_id_column(sheet, options.id, ids=record_ids)
        ids = pd.Index(sheet.get_ids(key))
        sheet.reject_rows(ids.isna(), "a treatment lacks an id")
        check_ids_match(ids, record_ids, "treatment")
        indices = record_ids.get_indexer(ids)
        columns = list_value_columns(sheet, [key], options.subject)
        return cls(sheet, records, indices, columns).filter_rows(indices >= 0)

    @property
    def options(self) -> ReadOptions:
        return self.records.options or ReadOptions()

    def filter_rows(self, keep: Mask) -> TreatmentTable:
        return replace(
            self, sheet=self.sheet.filter_rows(keep), record_indices=self.record_indices[keep]
        )

    def find_time_column(self) -> str | None:
        """Return the column of start times, or None if no column is named like a time."""
        if found := self.sheet.find_column("time", self.options.time, *START_NAMES):
            return found
        names = [name for name in self.value_columns if TIME_WORD.search(split_words(name))]
        if len(names) > 1:
            problem = f"{self.sheet.title} has several columns of times, {format_list(names)}"
            raise DataError(f"{problem}; name the treatment's start 'time'")
        return names[0] if names else None

    def read_positions(self, column: str) -> Floats:
        """Return each row's time in steps from its record's start, with NaN for empty cells."""
        clock, options = self.records.clock, self.options
        unit = clock.step / clock.stride if isinstance(clock.step, pd.Timedelta) else None
        if unit is None and str(self.sheet.table[column].type).startswith("duration"):
            problem = f"{column!r} holds timedeltas, but the data does not say how long a step is"
            raise DataError(f"{problem}; give numbers, or give the data a step such as '1h'")
        kind = TimeKind(
            clock.has_timestamps, MICROSECOND if clock.has_timestamps else unit, clock.zone
        )
        numbers = read_auxiliary_times(self.sheet, column, kind, options, [self.record_indices])
        is_given, positions = ~np.isnan(numbers), np.full(len(numbers), np.nan)
        steps = clock.convert_to_steps(self.record_indices[is_given], numbers[is_given])
        positions[is_given] = np.round(steps + clock.binned, 6)
        return positions
