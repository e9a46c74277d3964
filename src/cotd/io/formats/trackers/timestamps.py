"""Parsing and localizing the times of tracker exports, as microseconds since 1970."""

from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cotd._utils.ragged import Floats, Indices
from cotd.data.clock import convert_to_wall_time, localize_wall_time
from cotd.io.parsing.dates import DAY
from cotd.io.parsing.times import MICROSECOND, TimeKind, convert_local_times
from cotd.io.sheet import Sheet

TIMESTAMPS = TimeKind(True, MICROSECOND)


def drop_blank_rows(sheet: Sheet, time_name: str) -> Sheet:
    """Drop blank rows and repeated headers, testing only the rows whose time has no digit."""
    has_digit = pc.match_substring_regex(sheet.table[time_name].cast(pa.string()), r"\d")
    is_dated = has_digit.fill_null(False).to_numpy()
    return sheet.filter_rows(is_dated | sheet.exclude_blank_rows(~is_dated))


def parse_fixed_format(texts: pa.Array | pa.ChunkedArray, time_format: str) -> Floats:
    """Parse with a `strptime` format, giving NaN where it does not match."""
    parsed = pc.strptime(texts, time_format, "us", error_is_null=True)
    return parsed.cast(pa.int64()).to_numpy(zero_copy_only=False).astype(float)


def convert_to_utc(local: Floats, zone: ZoneInfo | None, record: Indices | None = None) -> Floats:
    """Convert local times, giving NaN for those that a clock change skips."""
    if zone is None or not len(local):
        return local
    record = np.zeros(len(local), np.int32) if record is None else record
    return convert_local_times(local, zone, [record])


def compute_utc_offsets(time: Floats, zone: ZoneInfo | Floats | float) -> Floats:
    if not isinstance(zone, ZoneInfo):
        return np.broadcast_to(zone, time.shape)
    return convert_to_wall_time(time, zone) - time


def convert_days_to_utc(local: Floats, zone: ZoneInfo | None) -> tuple[Floats, Floats]:
    """Return the start and end of each local day, also in zones whose clocks change at midnight."""
    days = np.floor(local / DAY) * DAY
    if zone is None:
        return days, days + DAY
    start, end = (
        localize_wall_time(each.astype("M8[us]"), zone).asi8 for each in (days, days + DAY)
    )
    return np.where(np.isnan(days), np.nan, start), end.astype(float)
