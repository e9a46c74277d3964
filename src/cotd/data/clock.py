"""Conversion between step indices and times."""

from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property

import numpy as np
import pandas as pd

from cotd._utils.durations import Duration
from cotd._utils.ragged import Floats, Indices
from cotd.errors import DataError

FIRST_MONDAY = pd.Timestamp("1970-01-05")


def convert_to_wall_time(numbers: Floats, zone: tzinfo | None) -> Floats:
    """Convert microseconds since 1970 from UTC to the local time in `zone`."""
    stamps = pd.DatetimeIndex(numbers.astype("datetime64[us]"), tz="UTC")
    return numbers + (stamps.tz_convert(zone).tz_localize(None).asi8 - stamps.asi8)


def localize_wall_time(times: np.ndarray, zone: tzinfo | None) -> pd.DatetimeIndex:
    """Attach `zone`. A repeated time is the first of the two, and a skipped time moves forward."""
    is_first = np.ones(len(times), bool)
    return pd.DatetimeIndex(times).tz_localize(zone, is_first, "shift_forward")


@dataclass(frozen=True)
class Clock:
    starts: np.ndarray  # each record's first step: datetime64[us], or an elapsed number
    step: Duration | None = None
    stride: float = 1.0  # one step, in the unit of elapsed numbers
    zone: tzinfo | None = None  # if set, `starts` are in UTC
    binned: bool = False  # a step holds the readings from its time until the next step's
    fractional: bool = False  # inherited by subsets, so that their times keep the cohort's dtype
    calendar: bool = False  # steps are whole days in `zone`, however many hours those have

    @property
    def has_timestamps(self) -> bool:
        return self.starts.dtype.kind == "M"

    @cached_property
    def _has_integer_times(self) -> bool:
        is_integer = not (self.has_timestamps or self.fractional or self.stride % 1)
        return is_integer and not (self.starts % 1).any()

    def select_records(self, records: Indices) -> Clock:
        return replace(self, starts=self.starts[records], fractional=not self._has_integer_times)

    def get_end_times(self, records: np.ndarray, steps: np.ndarray) -> pd.Index:
        """Return the time at which each step's last reading was available."""
        return self.get_start_times(records, steps + self.binned)

    def convert_to_numbers(self, times: pd.Series) -> np.ndarray:
        """Convert `times` to this clock's scale: microseconds since 1970, or elapsed time."""
        if self.has_timestamps != (times.dtype.kind == "M") or times.dtype.kind not in "Miuf":
            expected = "timestamps" if self.has_timestamps else "numbers"
            raise DataError(f"the times must be {expected}, as the data's are, not {times.dtype}")
        if not self.has_timestamps:
            return times.to_numpy(float)
        if (times.dt.tz is None) != (self.zone is None):
            raise DataError("either both the data's times and these have a time zone, or neither")
        naive = times.dt.tz_convert(None) if self.zone else times
        return ((naive - pd.Timestamp(0)) / pd.Timedelta(microseconds=1)).to_numpy(float)

    def compute_wall_steps(self) -> np.ndarray:
        """Return each record's start in steps: since a local Monday midnight, or since zero."""
        if not self.has_timestamps:
            return self.starts / self.stride
        records = np.arange(len(self.starts))
        starts = self.get_start_times(records, np.zeros_like(records))
        return ((starts.tz_localize(None) - FIRST_MONDAY) / self.step).to_numpy(float)

    def convert_to_steps(self, records: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Invert `get_end_times`, returning fractional step indices."""
        starts = self.starts[records].astype(float)
        if self.calendar:
            numbers, starts = (convert_to_wall_time(each, self.zone) for each in (numbers, starts))
        return (numbers - starts) / self.stride - self.binned

    def get_start_times(self, records: np.ndarray, steps: np.ndarray) -> pd.Index:
        """Return the start time of each step, with the input's time type."""
        starts = self.starts[records]
        if self.has_timestamps:
            assert isinstance(self.step, pd.Timedelta)
            elapsed = np.round(steps * (self.step.value / 1000)).astype("timedelta64[us]")
            if self.calendar:
                starts = convert_to_wall_time(starts.astype(float), self.zone).astype("M8[us]")
                return localize_wall_time(starts + elapsed, self.zone)
            timestamps = pd.DatetimeIndex(starts + elapsed)
            return timestamps.tz_localize("UTC").tz_convert(self.zone) if self.zone else timestamps
        if self._has_integer_times:
            return pd.Index(starts.astype(np.int64) + steps * int(self.stride))
        return pd.Index(np.round(starts + steps * self.stride, 9))
