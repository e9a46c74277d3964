"""Parsing a time column as microseconds since 1970, or as elapsed time."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cotd._utils.durations import UNITS, Duration, find_named_unit, parse_duration
from cotd._utils.ragged import Floats
from cotd.config import ReadOptions
from cotd.errors import DataError, format_option
from cotd.io.parsing.chunks import map_chunks
from cotd.io.parsing.dates import COMPACT_DATE, load_zone, parse_dates
from cotd.io.parsing.numbers import is_text, read_numbers
from cotd.io.sheet import Sheet

MICROSECOND = pd.Timedelta(microseconds=1)
ELAPSED = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
LONG_GROUPED_NUMBER = re.compile(r"\d{1,3}([.,'\s]\d{3}){3,}")  # such as a formatted Unix time
NUMBER = rf"[-+]?[\d,]*\.?\d*([eE][-+]?\d+)?|{LONG_GROUPED_NUMBER.pattern}"
# Spreadsheet date serials of 1970 and 2250. De-identified data has dates shifted past 2100.
SERIAL_DAYS = (25_569, 127_837)
EPOCH_SECONDS = (631_152_000, 4_102_444_800)  # 1990 and 2100
EPOCH_UNITS = [pd.Timedelta(1, unit) for unit in ("s", "ms", "us", "ns")]
DATE_WORD = re.compile(r"(?i)date|datum|fecha")
SAMPLE_CELLS = 200  # cells that decide what kind of time a column holds

type SeriesKeys = Sequence[np.ndarray]  # arrays that group the rows, to resolve repeated times


@dataclass(frozen=True)
class TimeKind:
    has_timestamps: bool = False
    unit: pd.Timedelta | None = None  # of the numbers, if it is known
    zone: tzinfo | None = None
    is_row_index: bool = False  # there was no time column, so the numbers count rows
    is_wall_time: bool = False  # times with UTC offsets were converted to their local times

    def format_time(self, value: float) -> str:
        if not self.has_timestamps:
            return f"{value:g}"
        return str(np.datetime64(round(value / 1e6), "s")).replace("T", " ")

    def convert_duration(self, text: str, name: str) -> float:
        """Convert the duration in the option `name` to the unit of the times."""
        duration = parse_duration(text, name)
        if isinstance(duration, float):
            if self.has_timestamps:
                raise DataError(f"the times are dates, so {name} needs a unit, such as '{text}h'")
            return duration
        if self.unit is None:
            option = format_option(*("step", "1s") if self.is_row_index else ("time_unit", "h"))
            advice = f"Give their unit with {option}, or give {name} as a plain number"
            raise DataError(f"{name} is {text}, but the times are plain numbers. {advice}")
        return float(duration / self.unit)

    def convert_stride(self, stride: float) -> Duration | None:
        """Invert `convert_duration`. One row of a table without times has no duration."""
        if self.unit is not None:
            return pd.Timedelta(round(stride * self.unit.value))
        return None if self.is_row_index and stride == 1 else stride

    def check_comparable(self, other: TimeKind, source: str, same_unit: bool = False) -> None:
        """Reject times from `source` that cannot be placed on the axis of `other`."""
        kinds = {(each.has_timestamps, each.zone is None) for each in (self, other)}
        if len(kinds) > 1 or (same_unit and self.unit != other.unit):
            problem = f"{source} is not the same kind of time as in the other tables"
            raise DataError(f"{problem} (dates, dates with UTC offsets, or elapsed time)")


@dataclass(frozen=True)
class Times:
    values: Floats  # NaN where a cell is empty or unreadable
    kind: TimeKind
    date_order: str | None = None
    from_serials: bool = False
    utc_offset: Floats | None = None  # for `Block.utc_offset`


def read_times(
    sheet: Sheet, name: str, options: ReadOptions, series: SeriesKeys, continuous: bool = False
) -> Times:
    """Parse a time column. `continuous` is passed to `parse_dates`."""
    column = sheet.table[name]
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        zone = pd.DatetimeTZDtype(tz=tz).tz if (tz := getattr(column.type, "tz", None)) else None
        return localize_timestamps(_convert_to_microseconds(column, tz), zone, options, series)
    if pa.types.is_duration(column.type):
        return Times(column.to_numpy() / np.timedelta64(1, "s"), TimeKind(unit=UNITS["s"]))
    sample_sheet = Sheet(sheet.table.select([name]), []).sample_rows(SAMPLE_CELLS)
    _, sample = sample_sheet.factorize_column(name)

    def most_cells_match(pattern: str | re.Pattern[str]) -> bool:
        return 2 * sum(map(bool, map(re.compile(pattern).fullmatch, sample))) > len(sample)

    if most_cells_match(ELAPSED):
        return _parse_elapsed_times(sheet, name, series)
    if most_cells_match(NUMBER) and not most_cells_match(COMPACT_DATE):
        unit = UNITS.get(options.time_unit or "") or find_named_unit(name, allow_long=False)
        values = read_numbers(sheet, [name], options.decimal)[name].values
        epoch_unit = find_epoch_unit(values) if _may_be_dates(options) else None
        if epoch_unit is not None and unit in (None, epoch_unit):
            microseconds = np.round(values * (epoch_unit.value / MICROSECOND.value))
            return localize_timestamps(microseconds, UTC, options, series)
        if unit is None and _may_be_dates(options) and are_day_serials(values, name):
            seconds = np.round((values - SERIAL_DAYS[0]) * 86_400)
            times = localize_timestamps(seconds * 1e6, None, options, series)
            return replace(times, from_serials=True)
        return Times(values, TimeKind(unit=unit))
    if is_text(column):
        # ISO dates without offsets, which is most large files.
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return localize_timestamps(_convert_to_microseconds(column), None, options, series)
    values, zone, order, offsets = parse_dates(sheet, name, options.date_order, continuous)
    if zone and offsets is None:
        values = convert_local_times(values, zone, series)
    times = localize_timestamps(values, zone, options, series)
    return replace(times, date_order=order, utc_offset=None if options.timezone else offsets)


def find_epoch_unit(values: Floats) -> pd.Timedelta | None:
    """Return the unit in which nearly all of `values` are Unix times from 1990 to 2100."""
    sample = values[:: len(values) // SAMPLE_CELLS + 1]
    if not len(sample := sample[~np.isnan(sample)]):
        return None
    low, high = np.quantile(sample, [0.05, 0.95], method="nearest")
    for unit in EPOCH_UNITS:
        seconds = unit.value / UNITS["s"].value
        if EPOCH_SECONDS[0] <= low * seconds and high * seconds <= EPOCH_SECONDS[1]:
            return unit
    return None


def _may_be_dates(options: ReadOptions) -> bool:
    """Numbers are elapsed time if the options give them a unit, or a step without one."""
    step = options.step or options.usual_step
    is_plain_step = step is not None and isinstance(parse_duration(step, "step"), float)
    return bool(options.timezone) or not (options.time_unit or is_plain_step)


def are_day_serials(values: Floats, name: str) -> bool:
    """Test whether numbers are spreadsheet date serials."""
    if not SERIAL_DAYS[0] < np.fmin.reduce(values) <= np.fmax.reduce(values) < SERIAL_DAYS[1]:
        return False
    # Short decimals, such as 36000.02, are more likely to be seconds since midnight.
    return bool(DATE_WORD.search(name) or (np.abs(values - values.round(3)) > 1e-9).any())


def _convert_to_microseconds(column: pa.ChunkedArray, zone: str | None = None) -> Floats:
    values = np.empty(len(column))

    def convert_chunk(chunk: pa.Array, start: int) -> None:
        if is_text(chunk) and (empty := pc.equal(chunk, "")).true_count:
            chunk = pc.if_else(empty, None, chunk)
        counts = chunk.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
        values[start : start + len(chunk)] = counts.to_numpy(zero_copy_only=False)

    map_chunks(convert_chunk, column)
    return values


def _parse_elapsed_times(sheet: Sheet, name: str, series: SeriesKeys) -> Times:
    codes, texts = sheet.factorize_column(name)
    matches = [ELAPSED.fullmatch(text) for text in [*texts, ""]]
    parts = np.array([list(map(float, m.groups(0))) if m else [np.nan] * 3 for m in matches])
    hours = (parts @ [3600, 60, 1] / 3600)[codes]
    wraps = np.flatnonzero((np.diff(hours) < -18) & (np.diff(series) == 0).all(0))
    if len(wraps) and np.nanmax(hours) < 24:
        location, option = sheet.describe_rows(wraps[:1] + 1), format_option("time", "DATE+TIME")
        problem = f"{name!r} holds times of day that pass midnight at {location}"
        raise DataError(f"{problem}. Add the dates; two columns are joined by {option}")
    return Times(hours, TimeKind(unit=UNITS["h"]))


def localize_timestamps(
    values: Floats, zone: tzinfo | None, options: ReadOptions, series: SeriesKeys
) -> Times:
    """Apply the `timezone` option to local times or, if there is a `zone`, to UTC times."""
    if options.timezone:
        named = load_zone(options.timezone)
        values, zone = values if zone else convert_local_times(values, named, series), named
    return Times(values, TimeKind(True, MICROSECOND, zone))


def convert_local_times(values: Floats, zone: tzinfo, series: SeriesKeys) -> Floats:
    """Convert local times. In a repeated hour, the file's order tells the first from the second."""
    local = pd.DatetimeIndex(values.astype("datetime64[us]"))
    is_first = np.ones(len(values), bool)
    rows = np.flatnonzero(local.tz_localize(zone, "NaT", "shift_forward").isna() & local.notna())
    if len(rows):
        direction = -1 if np.nansum(np.sign(np.diff(values))) < 0 else 1
        keys = [*(key[rows] for key in series), local[rows].normalize()]
        for _, night in pd.Series(rows).groupby(keys):
            ordered = night.to_numpy()[::direction]
            is_back = np.diff(values[ordered], prepend=-np.inf) < 0
            is_repeat = pd.Series(values[ordered]).duplicated().to_numpy()
            is_first[ordered] = ~(is_back.cumsum() > 0 if is_back.sum() == 1 else is_repeat)
    exact = local.tz_localize(zone, ambiguous=is_first, nonexistent="NaT")
    return np.where(exact.isna(), np.nan, exact.asi8)
