"""The cases that a model predicts for: whole records, or each of their steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.ragged import Indices
from cotd.data.frames import convert_to_pandas
from cotd.data.labels import find_column, join_labels, select_known_labels
from cotd.data.records import Records
from cotd.data.step_labels import join_step_labels
from cotd.errors import DataError


@dataclass(frozen=True)
class Cases:
    records: Records
    by_step: bool
    positions: Indices  # of the records, or of their rows

    @classmethod
    def from_records(cls, records: Records, by_step: bool) -> Cases:
        return cls(records, by_step, np.arange(len(records.rows) if by_step else len(records)))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, selection: Any) -> Cases:
        return Cases(self.records, self.by_step, self.positions[selection])

    @property
    def owners(self) -> Indices:
        return self.records.locate_rows(self.positions)[0] if self.by_step else self.positions

    @property
    def subjects(self) -> np.ndarray:
        return self.records.subjects[self.owners]

    @property
    def steps(self) -> Indices:
        return self.records.locate_rows(self.positions)[1]

    def build_key_frame(self) -> pd.DataFrame:
        """Return the id of each case, and for a step the time by which its readings were known."""
        if self.by_step:
            return self.records.get_step_keys(self.positions)
        return pd.DataFrame({"id": self.records.id_index.take(self.positions)})


def get_labelled_cases(
    records: Records, y: Any, by_step: bool | None = None
) -> tuple[Cases, np.ndarray]:
    """Return the labelled cases and their labels. `by_step` is what a fitted model expects."""
    y = convert_to_pandas(y)
    has_three_columns = isinstance(y, pd.DataFrame) and y.shape[1] > 2
    has_step_labels = has_three_columns and find_column(y, "time", records) is not None
    if y is None and records.step_labels is not None:
        has_step_labels = records.record_labels is None or bool(by_step)
    if by_step not in (None, has_step_labels):
        expected = "an id, time and label for each step" if by_step else "one label for each record"
        raise DataError(f"this model needs {expected}")
    labels = join_step_labels(records, y) if has_step_labels else join_labels(records, y)
    known, values = select_known_labels(labels)
    return Cases.from_records(records, has_step_labels)[known], values
