"""One channel's timed values, as the tracker readers produce them."""

from dataclasses import dataclass, replace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from cotd._utils.ragged import Floats, Indices
from cotd.io.formats.channel import Channel
from cotd.io.notes import Notes


@dataclass(frozen=True)
class Series:
    """One channel's rows. Times are microseconds since 1970, in UTC if there is a `zone`."""

    channel: Channel
    time: Floats
    values: Floats
    end: Floats | None = None
    source_rank: Indices | None = None
    zone: ZoneInfo | Floats | float | None = None  # or the UTC offset, in microseconds
    record: Indices | None = None  # indices into the ids; None if there is only one

    def get_records(self) -> Indices:
        return np.zeros(len(self.time), np.int32) if self.record is None else self.record

    def select_rows(self, rows: np.ndarray) -> Series:
        return replace(self, **{name: array[rows] for name, array in self._get_arrays().items()})

    def is_strictly_ordered(self) -> bool:
        change = np.diff(self.get_records())
        return bool(((change > 0) | (change == 0) & (np.diff(self.time) > 0)).all())

    def drop_duplicates(self, notes: Notes) -> Series:
        """Keep the largest amount of each time, since a later synchronization only adds to it."""
        if self.is_strictly_ordered():
            return self
        record = self.get_records()
        order = np.lexsort((-self.values, self.time, record))
        is_first = np.diff(record[order], prepend=-1) != 0
        is_first |= np.diff(self.time[order], prepend=np.nan) != 0
        notes.add_omitted_rows(int((~is_first).sum()), f"of {self.channel.name} as duplicates")
        return self.select_rows(order[is_first])

    @staticmethod
    def concatenate_parts(parts: list[Series]) -> Series:
        if len(parts) == 1:
            return parts[0]
        names = parts[0]._get_arrays()
        arrays: dict[str, Any] = {n: np.concatenate([getattr(p, n) for p in parts]) for n in names}
        return replace(parts[0], **arrays)

    def _get_arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


STEPS, CALORIES = Channel("steps", "count", True), Channel("calories", "kcal", True)
DISTANCE, FLOORS = Channel("distance", "m", True), Channel("floors", "count", True)
