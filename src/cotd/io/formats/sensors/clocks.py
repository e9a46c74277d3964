"""The times of a device's rows, in microseconds since 1970."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cotd._utils.ragged import Floats
from cotd.config import ReadOptions
from cotd.errors import DataError, format_option
from cotd.io.parsing.dates import HOUR, SECOND, load_zone, parse_dates
from cotd.io.parsing.numbers import is_text
from cotd.io.parsing.times import Times, localize_timestamps, read_times
from cotd.io.sheet import Origin, Sheet

BEAT_STRIDE = SECOND / 4  # shorter than any inter-beat interval
SAMPLE_ROWS = 100
MIN_SPLIT_ROWS = 1000
TOLERANCE = 0.2  # of a stride
TIME = "time"
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ][-+:.\d]+(?P<suffix>Z| ?\[(?P<name>[-+/\w]+)\])?")
LOCAL_TIME = r"\d\d?[-./]\d\d?[-./]\d+ [\d:. APM]+"


class RegularTimes(Times):
    """Times that are evenly spaced by construction, for `Block.is_regular`."""


def localize_times(values: Floats, options: ReadOptions, zone: tzinfo | None = None) -> Times:
    """Call `localize_timestamps` for a single series."""
    return localize_timestamps(np.round(values), zone, options, [np.zeros(len(values), np.int32)])


def parse_timestamps(
    sheet: Sheet, names: Sequence[str], options: ReadOptions, date_order: str | None = None
) -> Times:
    """Parse a timestamp column, or a date and a time column.

    `date_order` is used only if the option is unset and the dates do not show their order.
    """
    column = sheet.table[names[0]]
    if len(names) > 1:
        column = pc.binary_join_element_wise(column, sheet.table[names[1]], " ")
    if times := _cast_iso_times(column, options):
        return times
    if len(sheet) > MIN_SPLIT_ROWS and (times := _parse_date_and_clock(column, options)):
        return times
    joined = replace(sheet, table=pa.table({TIME: column}))
    series = [np.zeros(len(sheet), np.int32)]
    try:
        times = read_times(joined, TIME, options, series, continuous=True)
    except DataError:
        if options.date_order or not date_order:
            raise
        options = options.model_copy(update={"date_order": date_order})
        times = read_times(joined, TIME, options, series, continuous=True)
    is_untimed = np.isnan(times.values) | (not times.kind.has_timestamps)
    sheet.reject_rows(is_untimed, "cannot read the date and time")
    return times


def _cast_iso_times(column: pa.ChunkedArray, options: ReadOptions) -> Times | None:
    """Parse ISO times that are all local, all end in Z or all name one zone, or return None."""
    if not is_text(column) or not len(column) or column.null_count:
        return None
    if not (match := ISO_TIME.fullmatch(column[0].as_py())):
        return None
    suffix, name = match["suffix"], match["name"]
    if suffix and not pc.all(pc.ends_with(column, suffix)).as_py():
        return None
    if name:
        column = pc.binary_slice(column.cast(pa.binary()), 0, -len(suffix)).cast(pa.string())
    try:
        values = column.cast(pa.timestamp("us", suffix and "UTC")).cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    zone = load_zone(name) if name else UTC if suffix else None
    times = localize_times(values.astype(float), options, zone)
    return None if np.isnan(times.values).any() else times


def _parse_date_and_clock(column: pa.ChunkedArray, options: ReadOptions) -> Times | None:
    """Parse only the distinct dates and times of day, which are few.

    Return None if any cell needs an error message.
    """
    if not is_text(column) or column.null_count or not re.fullmatch(LOCAL_TIME, column[0].as_py()):
        return None
    parts = pc.split_pattern(column.combine_chunks(), " ", max_splits=1)
    if len(parts.values) != 2 * len(column):
        return None
    dates, clocks = (pc.list_element(parts, index).dictionary_encode() for index in (0, 1))
    days = dates.dictionary.to_pylist()
    # Each time of day is parsed on the first date.
    texts = [*days, *(f"{days[0]} {clock}" for clock in clocks.dictionary.to_pylist())]
    sheet = Sheet(pa.table({TIME: texts}), [Origin(None, len(texts))])
    try:
        values, zone, *_ = parse_dates(sheet, TIME, options.date_order, continuous=True)
    except DataError:
        return None
    if zone or np.isnan(values).any():
        return None
    local = values[dates.indices] + (values[len(days) :] - values[0])[clocks.indices]
    times = localize_times(local, options)
    return None if np.isnan(times.values).any() else times


def parse_start(
    text: str, origin: Origin, options: ReadOptions, date_order: str | None = None
) -> Times:
    """Parse one timestamp of a file's header."""
    return parse_timestamps(Sheet(pa.table({TIME: [text]}), [origin]), [TIME], options, date_order)


def build_regular_times(start: Times, row_count: int, stride: float) -> RegularTimes:
    values = np.arange(row_count, dtype=float)
    values *= stride
    values += start.values[0]
    return RegularTimes(values, start.kind)


def remove_timezone(options: ReadOptions) -> ReadOptions:
    return options.model_copy(update={"timezone": None})


def read_epoch_times(
    sheet: Sheet, names: Sequence[str], options: ReadOptions, date_order: str | None = None
) -> tuple[Times, float | None]:
    """Return the times of rows that should be evenly spaced, and their stride.

    Parsing every timestamp would take most of the time, so it is done only if a sample of the
    rows is not evenly spaced.
    """
    rows = np.linspace(0, len(sheet) - 1, min(SAMPLE_ROWS, len(sheet))).astype(int)
    rows = np.union1d(rows, np.arange(min(len(sheet), 10)))
    source_rows = rows if sheet.source_rows is None else sheet.source_rows[rows]
    sample = replace(sheet, table=sheet.table.select(names).take(rows), source_rows=source_rows)
    times = parse_timestamps(sample, names, remove_timezone(options), date_order)
    stride = (times.values[-1] - times.values[0]) / max(rows[-1], 1)
    if stride > 0:
        stride = round_stride(stride)
        deviation = np.abs(times.values - times.values[0] - rows * stride).max()
        # Only a full parse locates a change of UTC offset, unless a named zone does.
        if deviation <= TOLERANCE * stride and times.kind.zone != UTC:
            start = apply_timezone(replace(times, values=times.values[:1]), sample, options)
            return build_regular_times(start, len(sheet), stride), stride
    times = parse_timestamps(sheet, names, remove_timezone(options), date_order)
    times = apply_timezone(times, sheet, options)
    return times, estimate_stride(times.values)


def estimate_stride(times: Floats) -> float | None:
    """Return the rounded median gap between distinct times, or None if there is only one."""
    gaps = np.diff(np.unique(times))
    return round_stride(float(np.quantile(gaps, 0.5, method="lower"))) if len(gaps) else None


def round_stride(stride: float) -> float:
    """Round to whole seconds, or to a whole rate in Hz."""
    if stride > SECOND / 2:
        return round(stride / SECOND) * SECOND
    return SECOND / round(SECOND / stride)


def apply_timezone(times: Times, sheet: Sheet, options: ReadOptions) -> Times:
    """Localize a recorder's times, and reject those that repeat.

    A recorder's clock keeps the UTC offset of its start, unless the export shifted it by an hour.
    """
    gaps = np.diff(times.values)
    if options.timezone and times.kind.zone is not None:
        times = replace(
            times, kind=localize_times(times.values[:1], options, UTC).kind, utc_offset=None
        )
    elif options.timezone:
        is_shifted = len(gaps) > 1 and (np.abs(gaps - np.median(gaps)) == HOUR).any()
        localized = localize_times(times.values if is_shifted else times.values[:1], options)
        if np.isnan(localized.values).any():
            raise DataError(f"{sheet.title} has a time that does not exist in {options.timezone}")
        if not is_shifted:
            localized = replace(localized, values=times.values - times.values[0] + localized.values)
        times, gaps = localized, np.diff(localized.values)
    if (gaps <= 0).any() and len(np.unique(times.values)) < len(times.values):
        location = sheet.describe_rows(np.flatnonzero(gaps <= 0)[:1] + 1)
        advice = f"If that is a clock change, pass {format_option('timezone', 'Europe/Berlin')}"
        advice += "; if a spreadsheet dropped the seconds, use the original export"
        raise DataError(f"the times repeat from {location}. {advice}")
    return times
