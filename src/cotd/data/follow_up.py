"""Survival labels: each record's time to its event or censoring, and the axis that it is on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.durations import UNITS, DurationLike, find_named_unit, parse_duration
from cotd._utils.names import find_name
from cotd._utils.ragged import Floats, Mask
from cotd.data.cases import Cases
from cotd.data.classes import BOOLEAN_NAMES, TRUE_NAMES, normalize_label
from cotd.data.frames import convert_to_pandas
from cotd.data.labels import convert_to_values, find_column, join_labels, select_known_labels
from cotd.data.records import Records
from cotd.errors import DataError, format_list


def attach_follow_up(records: Records, y: Any) -> Records:
    """Return the records with the times and events of `y`, or with their own if it is None."""
    if y is None:
        if records.durations is None or records.record_labels is None:
            columns = "--duration COLUMN for the time, and --label COLUMN for the event"
            raise DataError(f"these records have no survival labels: pass y, or {columns}")
        return records
    frame = _convert_to_frame(y)
    names = [str(name) for name in frame.columns]
    if None in (indices := [find_name(name, names) for name in ("time", "event")]):
        raise DataError(f"survival labels have 'time' and 'event', not {format_list(names)}")
    key, selected = find_column(frame, "id", records), frame.iloc[:, indices]
    if key is not None:  # a table of visits repeats them
        selected = frame[[key, *selected.columns]].drop_duplicates().set_index(key)
    times, events = (join_labels(records, column) for _, column in selected.items())
    if selected.dtypes.iloc[0].kind == "m":
        return replace(records, record_labels=events, durations=pd.to_timedelta(times).to_numpy())
    is_known, durations = ~pd.isna(times), np.full(len(records), np.nan)
    durations[is_known] = convert_to_values(np.array(times[is_known].tolist()), "times")
    return replace(records, record_labels=events, durations=durations)


def _convert_to_frame(y: Any) -> pd.DataFrame:
    if isinstance(y := convert_to_pandas(y), pd.DataFrame | Mapping):
        return pd.DataFrame(y)
    if not (isinstance(y, np.ndarray) and y.dtype.names):
        expected = "a frame, a mapping or a structured array with 'time' and 'event'"
        raise DataError(f"survival labels are {expected}, not {type(y).__name__}")
    frame = pd.DataFrame(y)
    # scikit-survival's have any names: a boolean, and then the time.
    is_positional = len(y.dtype.names) == 2 and y.dtype[0].kind == "b"
    return frame.set_axis(["event", "time"], axis=1) if is_positional else frame


@dataclass(frozen=True)
class TimeAxis:
    unit: pd.Timedelta | None  # of the numbers on it, if that is known
    until: str | None
    landmark: float  # `until` on this axis, or zero

    @classmethod
    def from_records(cls, records: Records) -> TimeAxis:
        assert records.durations is not None
        options, clock = records.options, records.clock
        data_unit: Any = None
        if not isinstance(
            clock.step, pd.Timedelta
        ):  # the reader leaves months and years as numbers
            data_unit = find_named_unit((options and options.time) or "")
        elif not clock.has_timestamps:
            data_unit = clock.step / clock.stride
        # A format chooses the unit of its own times, which the labels' author may not know.
        unit = data_unit if options is None or options.time else None
        unit = find_named_unit((options and options.duration) or "") or unit
        if records.durations.dtype.kind == "m":
            unit = unit or UNITS["d"]
        if options is None or options.until is None:
            return cls(unit, None, 0.0)
        until = parse_duration(options.until, "until")
        if isinstance(until, float) and data_unit is None:
            if records.durations.dtype.kind == "m":
                raise DataError("the labels' times are timedeltas, but the data's have no unit")
            return cls(unit, options.until, until)
        if unit is None:
            remedy = "Give them as timedeltas, or in a column named like 'days' (--duration)"
            raise DataError(
                f"until is {options.until}, but the labels' times have no unit. {remedy}"
            )
        landmark = until * data_unit if isinstance(until, float) else until
        return cls(unit, options.until, landmark / unit)

    def check_landmark(self, records: Records) -> None:
        """Readings after the landmark would give the outcome away."""
        if records.options is not None and (until := records.options.until) != self.until:
            problem = f"the records were read with until={until}, but the model has {self.until}"
            raise DataError(f"{problem}; read them with like=model")

    def is_at_risk(self, times: Floats) -> Mask:
        return (times > self.landmark) | (self.until is None)

    def convert_time(self, time: DurationLike) -> float:
        """Convert a number on this axis, or a duration."""
        if isinstance(time, str | timedelta | np.timedelta64):
            time = parse_duration(time, "each of times") if time and time != "0" else 0.0
        return float(time / self.get_unit() if isinstance(time, pd.Timedelta) else time)

    def get_unit(self) -> pd.Timedelta:
        if self.unit is None:
            raise DataError("the training labels' times were plain numbers, so give numbers here")
        return self.unit


def get_follow_up(records: Records, axis: TimeAxis) -> tuple[Cases, Floats]:
    """Return the labelled cases, and (case, 2): the time from the record's start, and the event."""
    assert records.durations is not None
    assert records.record_labels is not None
    times = records.durations
    if times.dtype.kind == "m":
        times = (pd.Index(times) / axis.get_unit()).to_numpy(float)
    labels = np.where(np.isnan(times), np.array(None), records.record_labels)
    is_known, events = select_known_labels(labels)
    spellings, codes = np.unique(events, return_inverse=True)
    names = [normalize_label(each) for each in spellings.tolist()]
    if not BOOLEAN_NAMES.issuperset(names):
        raise DataError(f"events must be 1 or 0, true or false, or yes or no: {format_list(names)}")
    if (is_negative := is_known & (times < 0)).any():
        raise DataError(f"the time is negative for {format_list(records.ids[is_negative])}")
    occurred = np.isin(names, list(TRUE_NAMES))[codes]
    return Cases.from_records(records, False)[is_known], np.stack([times[is_known], occurred], 1)
