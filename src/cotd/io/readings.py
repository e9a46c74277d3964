"""The output of every format reader: timed values, before resampling."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from cotd._utils.names import find_name, normalize_name
from cotd._utils.ragged import Floats, Indices, Mask, enumerate_steps
from cotd.config import ReadOptions
from cotd.errors import DataError, format_list
from cotd.io.files import parse_file_names
from cotd.io.identifiers import IdColumn
from cotd.io.notes import Notes
from cotd.io.parsing.times import TimeKind
from cotd.io.person import Person
from cotd.io.sheet import Sheet
from cotd.io.sources import Source

SLICE_CELLS = 1 << 15


@dataclass(frozen=True)
class Request:
    sources: list[Source]  # the files, with directories expanded, or DataFrames
    options: ReadOptions
    notes: Notes
    records_table: Source | None = None
    file_ids: dict[Path, str] | None = None  # each file's person, where files were linked
    loaded_sheets: dict[Path, Sheet] | None = None  # the files that format detection read whole

    @property
    def files(self) -> list[Path]:
        return [source for source in self.sources if isinstance(source, Path)]

    def parse_file_names(self) -> tuple[list[str], pd.Series | None]:
        """Return the id of each file, and the subjects if `name_pattern` defines them."""
        ids, subjects = parse_file_names(self.files, self.options.name_pattern)
        return ids, None if subjects is None else pd.Series(subjects, ids)


@dataclass(frozen=True)
class Block:
    """Rows that each have a record and a time.

    A wide block has a column of values for each channel. A long one has a single column, and
    `variable` gives each row's channel.
    """

    ids: Sequence[str]
    record: Indices  # indices into `ids`
    time: Floats
    channels: list[str]
    values: Floats  # (row, column)
    variable: Indices | None = None
    step_labels: np.ndarray | None = None
    where: Callable[[Indices], str] | None = None
    end: Floats | None = None  # of each row's interval, in the unit of `time`; NaN for an instant
    source_rank: Indices | None = None  # where devices' amounts overlap, the lowest is used
    # In microseconds, where times have UTC offsets but no named zone. It defines local days.
    utc_offset: Floats | None = None
    duration: Floats | None = None  # set by assembly: `end - time` before any clipping
    units: list[str | None] | None = None  # of each of `channels`, where one name has several
    is_regular: bool = False  # the rows belong to one record, and have evenly increasing times

    def iterate_slices(self) -> Iterator[Block]:
        """Yield cache-sized views, on which arithmetic is several times faster."""
        size = max(SLICE_CELLS // max(self.values.shape[1], 1), 1)
        for start in range(0, len(self.time), size):
            yield self._index_rows(slice(start, start + size), None)

    def select_rows(self, rows: np.ndarray) -> Block:
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        where = self.where
        return self._index_rows(rows, (lambda selected: where(rows[selected])) if where else None)

    def select_variables(self, is_channel: Mask, is_kept: Mask) -> Block:
        """Keep the channels of a long block in `is_channel`, and their rows in `is_kept`."""
        block = self.select_rows(is_kept & np.append(is_channel, False)[self.variable])
        channels = list(compress(self.channels, is_channel))
        block = replace(block, units=self.units and list(compress(self.units, is_channel)))
        return replace(block, channels=channels, variable=is_channel.cumsum()[block.variable] - 1)

    def select_channels(self, names: Container[str]) -> Block:
        if (is_kept := np.array([name in names for name in self.channels], bool)).all():
            return self
        if self.variable is not None:
            return self.select_variables(is_kept, np.ones(len(self.time), bool))
        channels = list(compress(self.channels, is_kept))
        units = self.units and list(compress(self.units, is_kept))
        return replace(self, channels=channels, values=self.values[:, is_kept], units=units)

    def list_channel_units(self) -> list[tuple[str, str | None]]:
        return list(zip(self.channels, self.units or [None] * len(self.channels), strict=True))

    def expand_channel_mask(self, by_channel: Mask) -> Mask:
        """Convert a mask of `channels` to one that broadcasts to `values`."""
        return by_channel if self.variable is None else by_channel[self.variable, None]

    def clip_rows(self, low: Floats, high: Floats) -> Block:
        """Keep what lies from `low` to `high`, which have a value or NaN for each row."""
        is_outside = (self.time > high) | (self.time < low)
        if self.end is None:
            return self.select_rows(~is_outside)
        time, end = np.fmax(self.time, low), np.where(self.end > high, high, self.end)
        is_kept = np.where(np.isnan(end), ~is_outside, end > time)
        return self.replace_times(time, end).select_rows(is_kept)

    def replace_times(self, time: Floats, end: Floats | None) -> Block:
        return replace(self, time=time, end=end, is_regular=False)

    def list_observations(self) -> tuple[Any, Indices, Floats]:
        """Return the row, the index into `channels` and the value of each cell that is not NaN."""
        observed = ~np.isnan(self.values)
        if self.variable is None:
            row_indices, columns = np.nonzero(observed)
            return row_indices, columns, self.values[observed]
        rows = slice(None) if observed.all() else observed[:, 0]
        return rows, self.variable[rows], self.values[rows, 0]

    def _index_rows(self, rows: Any, where: Callable[[Indices], str] | None) -> Block:
        names: tuple[str, ...] = (
            "record",
            "time",
            "values",
            "variable",
            "step_labels",
            "end",
            "source_rank",
        )
        names += "utc_offset", "duration"
        arrays = {name: array[rows] for name in names if (array := getattr(self, name)) is not None}
        is_regular = self.is_regular and isinstance(rows, slice)
        return replace(self, **arrays, where=where, is_regular=is_regular)

    def describe_location(self, rows: Indices) -> str:
        return "" if self.where is None else f" at {self.where(rows)}"

    @staticmethod
    def from_regular_rows(
        ids: Sequence[str], channels: list[str], rows: Floats, lengths: Any, stride: float = 1.0
    ) -> Block:
        """Build a block from the concatenated (row, channel) values of evenly sampled records."""
        lengths = np.asarray(lengths)
        record = np.repeat(np.arange(len(ids), dtype=np.int32), lengths)
        time = enumerate_steps(lengths) * float(stride)
        return Block(ids, record, time, channels, rows, is_regular=len(ids) == 1)


def is_sorted(record: Indices, time: Floats, *, strict: bool = False) -> bool:
    """Test for the order by record and then by time, with no ties if `strict`."""
    is_later = time[1:] > time[:-1] if strict else time[1:] >= time[:-1]
    return bool(((record[1:] > record[:-1]) | (record[1:] == record[:-1]) & is_later).all())


def compute_time_extents(blocks: list[Block], records: int) -> tuple[Floats, Floats]:
    """Return each record's first and last time; infinite for an empty record."""
    first, last = np.full(records, np.inf), np.full(records, -np.inf)
    for block in blocks:
        if block.is_regular and len(block.time):
            block = block.select_rows(np.array([0, -1]))
        if len(block.time):
            # A record's rows are usually contiguous, and reducing runs is much faster.
            runs = np.append(0, np.flatnonzero(block.record[1:] != block.record[:-1]) + 1)
            for reduction, extremes in ((np.minimum, first), (np.maximum, last)):
                reduction.at(extremes, block.record[runs], reduction.reduceat(block.time, runs))
    return first, last


@dataclass
class Readings:
    blocks: list[Block]
    kind: TimeKind
    stride: float | None = None  # the format's own step, in the unit of its times
    align: Literal["nearest", "floor"] = "nearest"  # at that step
    from_zero: bool = False  # records start at time 0, not at their first reading
    order: Sequence[str] | None = None  # every id, where the files give them an order
    units: dict[str, str] = field(default_factory=dict)
    amounts: set[str] = field(default_factory=set)  # channels that are summed, not averaged
    # Each of these is indexed by id.
    subjects: pd.Series | None = None
    labels: pd.Series | None = None
    durations: pd.Series | None = None
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    births: pd.Series | None = None  # in the unit of the times, for the age at a record's start
    owners: dict[Path, tuple[str, Person]] = field(default_factory=dict)  # by file, with its id
    unused: list[str] = field(default_factory=list)  # columns that did not become channels
    id_columns: list[IdColumn] = field(default_factory=list)
    key: str | None = None  # the id column of the label, records and covariates tables
    label_column: str | None = None  # of the label table
    missing_label: int | None = None  # its number for an unknown label
    absent_is_missing: bool = False
    named_channels: bool = True
    has_mixed_rates: bool = False  # the blocks come from different devices
    step_offsets: Floats | None = None  # set by assembly: each step's UTC offset, for windows
    learned: dict[str, Any] = field(default_factory=dict)  # options inferred from the files

    def exclude_identifiers(self, names: list[str], options: ReadOptions, notes: Notes) -> None:
        """Add identifiers to the learned `exclude` option, unless an option selects them."""
        inputs = [*options.include, *options.rename, *(options.channels or ())]
        inputs += options.covariates or ()
        excluded = self.learned.get("exclude", options.exclude)
        if names := [name for name in names if find_name(name, [*inputs, *excluded]) is None]:
            self.learned["exclude"] = (*excluded, *names)
            notes.add_info(f"did not use identifiers as inputs: {format_list(names)}")

    def set_unit(self, channel: str, unit: str | None) -> None:
        if unit and normalize_name(self.units.setdefault(channel, unit)) != normalize_name(unit):
            units = f"in {self.units[channel]} in some rows and in {unit} in others"
            raise DataError(f"{channel!r} is {units}; convert them to one unit")
