"""Parsing date strings as microseconds since 1970."""

import warnings
from collections.abc import Callable
from datetime import UTC, timedelta, timezone, tzinfo
from threading import Lock
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cotd._utils.ragged import Floats
from cotd.errors import DataError, format_list, format_option
from cotd.io.sheet import Sheet

_CLOCK = (
    r"(?:(?:[T,]|\s)\s*(?P<hour>\d{1,2})(?:[:.](?P<minute>\d\d))?(?:[:.](?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?:(?P<half>[AP])\.?M\.?)?)?\s*(?P<utc>Z|UTC|GMT)?(?:(?P<east>[-+]\d\d):?(?P<part>\d\d)?)?$"
)
DATE_PATTERN = r"^(?P<first>\d{1,4})[-./]\s?(?P<middle>\d{1,2})[-./]\s?(?P<last>\d{1,4})" + _CLOCK
COMPACT_DATE = (
    r"^((?:19|2[0-2])\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])(?:[T ]?(\d\d):?(\d\d):?(\d\d)?)?$"
)
ZONE_NAME = r"\s*\[(?P<zone>[^\]]+)\]$"
ORDERS = {"dmy": [2, 1, 0], "mdy": [2, 0, 1], "ymd": [0, 1, 2]}  # indices of year, month and day
SECOND, MINUTE, HOUR, DAY = 1e6, 60e6, 3600e6, 86_400e6  # in microseconds
_WARNINGS_LOCK = Lock()  # files are parsed in threads, which share the warning filters


def parse_dates(
    sheet: Sheet, name: str, order: str | None, continuous: bool
) -> tuple[Floats, tzinfo | None, str | None, Floats | None]:
    """Return a column's times (NaN where unreadable), zone, date order and UTC offsets.

    Without offsets, the times are local, even if the cells name a zone.

    With `continuous`, the date order that gives the shorter span is preferred.
    """
    codes, texts = sheet.factorize_column(name)

    def describe_text(code: int) -> str:
        return f"{texts[code]!r} at {sheet.describe_rows(np.flatnonzero(codes == code)[:1])}"

    cells = pa.array([*texts, ""], pa.string())
    named_zone = None
    if pc.ends_with(cells, "]").true_count:
        named_zone = _find_named_zone(cells)
        cells = pc.replace_substring_regex(cells, ZONE_NAME, "")
    days, clock, offset = _parse_fields(cells)
    order = order or _infer_date_order(days["dmy"], days["mdy"], describe_text, continuous)
    local = days[order or "dmy"] + clock
    offsets = np.unique(offset[~np.isnan(local)])
    if np.isnan(offsets).all():
        return local[codes], named_zone, order, None
    if len(naive := np.flatnonzero(~np.isnan(local) & np.isnan(offset))):
        raise DataError(f"{describe_text(naive[0])} has no UTC offset, but other times have")
    zone = timezone(timedelta(microseconds=offsets[0])) if len(offsets) == 1 else UTC
    return (local - offset)[codes], named_zone or zone, order, np.nan_to_num(offset)[codes]


def load_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise DataError(f"unknown timezone {name!r}; an example is 'Europe/Paris'") from None


def _find_named_zone(cells: pa.Array) -> ZoneInfo | None:
    """Return the zone that the cells name in brackets. With several, their offsets are used."""
    names = pc.struct_field(pc.extract_regex(cells, ZONE_NAME), "zone").drop_null().unique()
    if (
        len(names) > 1
        and not pc.match_substring_regex(cells, r"([-+][\d:]{4,5}|Z)\s*\[").true_count
    ):
        problem = f"the times name the zones {format_list(names.to_pylist())}"
        raise DataError(f"{problem} without UTC offsets; add the offsets, or use one zone")
    return load_zone(names[0].as_py()) if len(names) == 1 else None


def _convert_calendar_dates(year: Floats, month: Floats, day: Floats) -> Floats:
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    start, after = ((months + np.timedelta64(n, "M")).astype("M8[D]").astype(float) for n in (0, 1))
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= after - start)
    return np.where(valid, (start + day - 1) * 1440 * MINUTE, np.nan)


def _convert_month_names(text: str) -> str:
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
        stamp = pd.to_datetime(text, errors="coerce")
    return text if pd.isna(stamp) else str(stamp.isoformat())


def _parse_fields(cells: pa.Array) -> tuple[dict[str, Floats], Floats, Floats]:
    """Return the day under each date order, the time of day, and the UTC offset or NaN."""
    cells = pc.utf8_upper(cells)
    cells = pc.replace_substring_regex(cells, r"[\x{a0}\x{202f}]", " ")
    cells = pc.replace_substring_regex(cells, COMPACT_DATE, r"\1-\2-\3 \4:\5:\6")
    cells = pc.replace_substring_regex(cells, r"[ :]+$", "")
    month = "(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)"
    named = pc.match_substring_regex(cells, rf"\d.*{month}.*\d|{month}.*\d\D+\d")
    if named.true_count:
        iso_texts = [_convert_month_names(text) for text in cells.filter(named).to_pylist()]
        cells = pc.replace_with_mask(cells, named, pa.array(iso_texts))
    found = pc.extract_regex(cells, DATE_PATTERN)

    def extract_text(name: str) -> pa.Array:
        return pc.struct_field(found, name).fill_null("")

    def extract_number(name: str) -> Floats:
        digits = pc.replace_substring(pc.utf8_ltrim(extract_text(name), "+"), ",", ".")
        return pc.if_else(pc.equal(digits, ""), "nan", digits).cast(pa.float64()).to_numpy()

    hour, minute, second = (np.nan_to_num(extract_number(n)) for n in ("hour", "minute", "second"))
    meridiem = extract_text("half").to_numpy(zero_copy_only=False)
    hour = np.where(meridiem == "", hour, hour % 12 + 12 * (meridiem == "P"))
    clock = (hour * 60 + minute) * MINUTE + np.round(second * 1e6)
    clock[(clock > 1440 * MINUTE) | (minute > 59) | (second > 61)] = np.nan
    west = pc.starts_with(extract_text("east"), "-").to_numpy(zero_copy_only=False)
    offset_minutes = np.where(west, -1, 1) * np.nan_to_num(extract_number("part"))
    offset = (extract_number("east") * 60 + offset_minutes) * MINUTE
    offset[np.isnan(offset) & (extract_text("utc").to_numpy(zero_copy_only=False) != "")] = 0

    fields = np.array([extract_number(name) for name in ("first", "middle", "last")])
    days = {name: _convert_calendar_dates(*fields[indices]) for name, indices in ORDERS.items()}
    days = {name: np.where(fields[0] > 99, days["ymd"], each) for name, each in days.items()}
    return days, clock, offset


def _infer_date_order(
    dmy: Floats, mdy: Floats, describe_text: Callable[[int], str], continuous: bool
) -> str | None:
    only_dmy = np.flatnonzero(~np.isnan(dmy) & np.isnan(mdy))
    only_mdy = np.flatnonzero(~np.isnan(mdy) & np.isnan(dmy))
    if len(only_dmy) and len(only_mdy):
        one, other = describe_text(only_dmy[0]), describe_text(only_mdy[0])
        problem = f"{one} has the day first, but {other} has the month first"
        raise DataError(f"{problem}. Write every date the same way")
    if len(only_dmy) or len(only_mdy):
        return "dmy" if len(only_dmy) else "mdy"
    differ = np.flatnonzero((dmy != mdy) & ~np.isnan(dmy))
    if not len(differ):
        return None
    spans = [np.nanmax(days) - np.nanmin(days) for days in (dmy, mdy)]
    if continuous and max(spans) > 5 * min(spans):
        return "dmy" if spans[0] < spans[1] else "mdy"
    problem = f"day and month are ambiguous in dates such as {describe_text(differ[0])}"
    raise DataError(f"{problem}. Pass {format_option('date_order', 'dmy')} or 'mdy'")
