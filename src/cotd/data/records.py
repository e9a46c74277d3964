"""A cohort of multichannel time series, each of its own length."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cotd._utils import ragged
from cotd._utils.durations import Duration, DurationLike, format_duration, parse_duration
from cotd._utils.names import find_name, format_key
from cotd._utils.ragged import Floats, Indices
from cotd._utils.spool import BLOCK_CELLS, Spool, iterate_row_blocks
from cotd.config import ALL_CHANNELS, ReadOptions
from cotd.data import arrays
from cotd.data.clock import Clock
from cotd.data.frames import convert_to_pandas
from cotd.errors import DataError, emit_warning, format_count, format_list


@dataclass(frozen=True, eq=False, repr=False)
class Records:
    """A cohort, made by `cotd.read` or `Records.from_array`. Index it by integer, mask or id."""

    rows: Floats  # (step, channel): the concatenated records, with NaN for missing
    lengths: Indices
    ids: np.ndarray  # text, or integers where an array came without ids
    subjects: np.ndarray
    channels: list[str]
    clock: Clock
    covariates: pd.DataFrame
    record_labels: np.ndarray | None = None
    step_labels: np.ndarray | None = None  # one for each row
    units: Mapping[str, str] = field(default_factory=dict)
    named_channels: bool = True
    padded_length: int = 0  # the source array's time dimension, which results keep
    # A long table lists only what was measured, so a channel that it lacks is missing data.
    absent_is_missing: bool = False
    options: ReadOptions | None = None
    notes: tuple[str, ...] = ()  # what the reader dropped, bounded or assumed
    # For survival, each record's time to its event or censoring. `record_labels` says which.
    durations: np.ndarray | None = None

    @classmethod
    def from_array(
        cls,
        values: ArrayLike,
        *,
        channels: Sequence[str] | None = None,
        ids: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        covariates: pd.DataFrame | Mapping[str, ArrayLike] | ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        step: DurationLike | None = None,
        labels: ArrayLike | None = None,
        units: Mapping[str, str] | None = None,
        missing: ArrayLike | Mapping[str, ArrayLike] | None = None,
        skip_checks: Sequence[str] | None = None,
    ) -> Records:
        """Create records from an array.

        Args:
            values: Shape (record, channel, time), with NaN for missing; (record, time) for one
                channel; or a list of (channel, time) arrays of different lengths.
            channels: The channel names. Without them, a model matches channels by index.
            ids: Shape (record,), unique. The default is the record index.
            subjects: Shape (record,), the person that each record belongs to.
            covariates: One row for each record, matched by id if it is indexed by `ids`.
            lengths: Shape (record,). By default a record ends at its last observed value.
            step: The time between steps, such as "1h".
            labels: Shape (record,).
            units: The unit of each channel, by name.
            missing: Numbers that mean missing: a list for all channels, or lists by channel name.
            skip_checks: Channels to exempt from the checks for such numbers and for other units.

        Returns:
            Records that hold a copy of `values`.
        """
        dense = arrays.convert_to_dense(values)
        count, channel_count, steps = dense.shape
        names = [str(name) for name in (range(channel_count) if channels is None else channels)]
        if len(names) != channel_count:
            found = f"{format_count(len(names), 'channel name')} for an array of shape"
            raise DataError(f"{found} {dense.shape}; the axes must be {arrays.AXES}")
        arrays.check_unique(names, "channel names")
        if lengths is None:
            sizes = (~np.isnan(dense).all(1) * np.arange(1, steps + 1)).max(1, initial=0)
        else:
            sizes = arrays.convert_to_vector(lengths, count, "lengths")
            if sizes.dtype.kind not in "iuf" or not np.isin(sizes, np.arange(steps + 1)).all():
                raise DataError(f"lengths must be integers from 0 to the array's {steps} steps")
        rows = dense.transpose(0, 2, 1)[np.arange(steps) < sizes[:, None]]
        if (infinite := np.isinf(rows)).any():
            emit_warning(f"{format_count(int(infinite.sum()), 'infinite value')} read as missing")
            rows[infinite] = np.nan
        keys = np.arange(count) if ids is None else arrays.convert_to_keys(ids, count, "ids")
        arrays.check_unique(keys, "ids")
        covariates = convert_to_pandas(covariates)
        table = pd.DataFrame(covariates, index=range(count) if covariates is None else None)
        if len(table) != count:
            raise DataError(f"covariates has {len(table)} rows for {format_count(count, 'record')}")
        if ids is not None and not isinstance(table.index, pd.RangeIndex):
            by_id = table.set_axis(table.index.map(format_key))
            table = by_id.loc[keys] if set(by_id.index) == set(keys) else table
        duration = None if step is None else parse_duration(step, "step")
        labels = None if labels is None else arrays.convert_to_vector(labels, count, "labels")
        subjects = keys if subjects is None else arrays.convert_to_keys(subjects, count, "subjects")
        records = cls(
            rows=rows,
            lengths=sizes.astype(np.intp),
            ids=keys,
            subjects=subjects,
            channels=names,
            clock=Clock(np.zeros(count), duration),
            covariates=table.reset_index(drop=True).rename(columns=str),
            record_labels=labels,
            units=dict(units or {}),
            named_channels=channels is not None,
            padded_length=steps,
        )
        if missing is None and skip_checks is None:
            return records
        options = ReadOptions.from_values({"missing": missing, "skip_checks": skip_checks})
        for key in {*options.missing, *options.skip_checks} - {ALL_CHANNELS}:
            if find_name(key, names) is None:
                raise DataError(f"there is no channel {key!r}; there are {format_list(names, 20)}")
        return records.apply_options(options)

    def apply_options(self, options: ReadOptions) -> Records:
        """Return a copy with these `options`, and NaN for the values in `options.missing`."""
        spool = Spool(self.rows, (len(self.rows), len(self.channels)), self.rows.dtype)
        for block in map(np.array, iterate_row_blocks(self.rows)):
            for name, column in zip(self.channels, block.T, strict=True):
                column[options.is_missing(name, column)] = np.nan
            spool.append_rows(block)
        return replace(self, rows=spool.to_array(), options=options)

    @property
    def step(self) -> Duration | None:
        """The time between steps: a Timedelta, a float without a unit, or None if unknown."""
        return self.clock.step

    @property
    def has_labels(self) -> bool:
        return self.record_labels is not None or self.step_labels is not None

    @property
    def labels(self) -> Any:
        """An array of shape (record,), an (id, time, label) or (id, time, event) frame, or None."""
        if self.durations is not None and self.record_labels is not None:
            return pd.DataFrame(
                {"id": self.ids, "time": self.durations, "event": self.record_labels}
            )
        if self.record_labels is not None or self.step_labels is None:
            return self.record_labels
        rows = np.flatnonzero(~pd.isna(self.step_labels))
        labels = self.step_labels[rows]
        is_integer = labels.dtype.kind == "f" and not (labels % 1).any()
        values = labels.astype(int) if is_integer else labels.tolist()
        return self.get_step_keys(rows).assign(label=values)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of `to_array()`: (record, channel, time)."""
        return len(self), len(self.channels), int(self.lengths.max(initial=self.padded_length))

    @cached_property
    def offsets(self) -> Indices:
        """The index of each record's first row."""
        return ragged.compute_offsets(self.lengths)

    @cached_property
    def observed_spans(self) -> tuple[Indices, Indices]:
        """Each record's first step with a value, and one past its last; (length, 0) if none."""
        rows, offsets, lengths = np.asarray(self.rows), self.offsets, self.lengths
        starts, stops, indices = np.zeros_like(lengths), lengths.copy(), np.flatnonzero(lengths)
        end_rows = rows[np.stack([offsets[indices], offsets[indices] + lengths[indices] - 1])]
        for index in indices[np.isnan(end_rows).all(2).any(0)]:
            steps = np.flatnonzero(~np.isnan(rows[offsets[index] :][: lengths[index]]).all(1))
            starts[index] = steps.min(initial=lengths[index])
            stops[index] = steps.max(initial=-1) + 1
        return starts, stops

    @cached_property
    def id_index(self) -> pd.Index:
        return pd.Index(self.ids)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Records]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        step = "" if self.step is None else f" of {format_duration(self.step)}"
        nouns = "record", "channel", "step"
        records, channels, steps = map(format_count, self.shape, nouns, strict=True)
        return f"Records({records}, {channels}, up to {steps}{step})"

    def resolve_indices(self, key: Any) -> Indices:
        """Resolve an index, a slice, a mask, an id, or a list of indices or ids."""
        if isinstance(key, tuple) and key[1:] == (Ellipsis,):  # how scikit-learn takes rows
            key = key[0]
        if isinstance(key, slice):
            return np.arange(len(self))[key]
        key = np.atleast_1d(key)
        if key.dtype.kind not in "OUT":
            return np.arange(len(self))[key if len(key) else []]
        indices = self.id_index.get_indexer(pd.Index(key))
        if (indices < 0).any():
            raise DataError(f"no record has the id {format_list(key[indices < 0])}")
        return indices

    def get_row_indices(self, records: Indices) -> Indices:
        return ragged.concatenate_ranges(self.offsets[records], self.lengths[records])

    def get_rows(self, indices: Indices) -> Floats:
        """Return the rows of these records: a view, if they are consecutive."""
        lengths = self.lengths[indices]
        if len(indices) and (np.diff(indices) == 1).all():
            return self.rows[self.offsets[indices[0]] :][: lengths.sum()]
        spool = Spool(self.rows, (int(lengths.sum()), self.rows.shape[1]), self.rows.dtype)
        for group in ragged.partition_by_size(lengths, BLOCK_CELLS // self.rows.shape[1]):
            spool.append_rows(self.rows.take(self.get_row_indices(indices[group]), axis=0))
        return spool.to_array()

    def select_columns(self, indices: Sequence[int | None]) -> Floats:
        """Return the rows with these channels. An index of `None` gives a column of NaN."""
        if list(indices) == list(range(len(self.channels))):
            return self.rows
        spool = Spool(self.rows, (len(self.rows), len(indices)), self.rows.dtype)
        for block in iterate_row_blocks(self.rows):
            selected = block[:, [index or 0 for index in indices]]
            selected[:, [index is None for index in indices]] = np.nan
            spool.append_rows(selected)
        return spool.to_array()

    def drop_inputs(self, names: Sequence[str]) -> Records:
        """Return a copy without any channel or covariate that has one of these `names`."""
        kept = [i for i, each in enumerate(self.channels) if find_name(each, names) is None]
        covariates = [each for each in self.covariates if find_name(each, names) is None]
        return replace(
            self,
            rows=self.select_columns(kept),
            channels=[self.channels[index] for index in kept],
            covariates=self.covariates[covariates],
        )

    def list_contents(self) -> list[Any]:
        """List every attribute that affects a fit, for hashing."""
        series = self.rows, self.lengths, self.subjects, self.channels, self.step
        return [*series, self.record_labels, self.step_labels, self.covariates.to_csv()]

    def __getitem__(self, key: Any) -> Records:
        indices, labels = self.resolve_indices(key), self.step_labels
        rows = self.get_rows(indices)
        return replace(
            self,
            rows=rows if isinstance(rows, np.memmap) or rows.flags.owndata else rows.copy(),
            lengths=self.lengths[indices],
            ids=self.ids[indices],
            subjects=self.subjects[indices],
            clock=self.clock.select_records(indices),
            covariates=self.covariates.iloc[indices].reset_index(drop=True),
            record_labels=None if self.record_labels is None else self.record_labels[indices],
            step_labels=None if labels is None else labels[self.get_row_indices(indices)],
            durations=None if self.durations is None else self.durations[indices],
        )

    def head(self, steps: int) -> Records:
        """Return the first `steps` steps of each record, with its labels and covariates."""
        lengths = np.minimum(self.lengths, steps)
        kept = ragged.concatenate_ranges(self.offsets, lengths)
        rows, labels = self.rows[kept], None if self.step_labels is None else self.step_labels[kept]
        return replace(self, rows=rows, lengths=lengths, step_labels=labels, padded_length=0)

    def get_record_indices(self) -> Indices:
        """Return the record index of each row."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def locate_rows(self, rows: Indices) -> tuple[Indices, Indices]:
        return ragged.locate_rows(self.offsets, rows)

    def get_step_keys(self, rows: Indices) -> pd.DataFrame:
        """Return each row's record id, and the time at which its readings were available."""
        record_indices, steps = self.locate_rows(rows)
        ids = self.id_index.take(record_indices)
        return pd.DataFrame({"id": ids, "time": self.clock.get_end_times(record_indices, steps)})

    def pad_rows(self, rows: Floats) -> Floats:
        """Reshape (step, channel) rows to (record, channel, time), padded with NaN."""
        return ragged.pad_segments(rows, self.offsets, self.lengths, self.shape[2])

    def to_array(self) -> Floats:
        """Return shape (record, channel, time), with NaN for missing values and for padding."""
        return self.pad_rows(self.rows)

    def get_cell_keys(self, rows: Indices, channels: Indices) -> pd.DataFrame:
        """Return the id, time and channel name of each (row, channel) pair."""
        record_indices, steps = self.locate_rows(rows)
        ids, names = self.id_index.take(record_indices), pd.Index(self.channels).take(channels)
        times = self.clock.get_start_times(record_indices, steps)
        return pd.DataFrame({"id": ids, "time": times, "channel": names})

    def to_frame(self) -> pd.DataFrame:
        """Return the columns id, time, channel and value, with a row for each observed value."""
        rows, channels = np.nonzero(~np.isnan(self.rows))
        return self.get_cell_keys(rows, channels).assign(value=self.rows[rows, channels])
