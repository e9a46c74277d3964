"""The event latents that are not zero, record by record."""

from dataclasses import dataclass

import numpy as np

from cotd._utils.ragged import Indices, compute_offsets, concatenate_ranges


@dataclass(frozen=True)
class ActivationTable:
    counts: Indices  # (record,)
    # step, type, amplitude, energy and log_odds, in the order of the records and their steps
    columns: dict[str, np.ndarray]

    @classmethod
    def from_tables(cls, tables: list[ActivationTable]) -> ActivationTable:
        names = tables[0].columns
        columns = {name: np.concatenate([each.columns[name] for each in tables]) for name in names}
        return cls(np.concatenate([each.counts for each in tables]), columns)

    @property
    def records(self) -> Indices:
        return np.arange(len(self.counts)).repeat(self.counts)

    def select_records(self, indices: Indices) -> ActivationTable:
        rows = concatenate_ranges(compute_offsets(self.counts)[indices], self.counts[indices])
        columns = {name: column[rows] for name, column in self.columns.items()}
        return ActivationTable(self.counts[indices], columns)

    def count_types(self, type_count: int) -> Indices:
        """Return (record, type), for the first `type_count` types."""
        types = self.columns["type"]
        cells = (self.records * type_count + types)[types < type_count]
        return np.bincount(cells, minlength=len(self.counts) * type_count).reshape(-1, type_count)
