"""Fitabase's CSV exports of Fitbit data: narrow and wide, merged or one file for each person."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from cotd._utils.names import check_id_spellings, format_key
from cotd.errors import DataError, format_list, format_option
from cotd.io.files import split_name
from cotd.io.formats.heads import HeadReader
from cotd.io.formats.members import Member
from cotd.io.formats.trackers import fitabase_tables
from cotd.io.formats.trackers.builder import (
    build_readings,
    get_requested_stride,
    select_daily_channels,
)
from cotd.io.formats.trackers.non_wear import MINUTES_PER_DAY, mask_unworn_days
from cotd.io.formats.trackers.record_ids import FileGroup, assign_record_ids, locate_member
from cotd.io.formats.trackers.series import STEPS, Series
from cotd.io.formats.trackers.timestamps import (
    TIMESTAMPS,
    convert_days_to_utc,
    convert_to_utc,
    drop_blank_rows,
)
from cotd.io.notes import Notes
from cotd.io.parsing.dates import DAY, MINUTE, load_zone
from cotd.io.parsing.delimited import ParseHints
from cotd.io.readings import Readings, Request
from cotd.io.sheet import Sheet
from cotd.io.sources import read_sheets
from cotd.io.tables import read_tables

HEADER_PATTERN = re.compile(
    rb"(?im)^(?:(?=.*\b(Activity(Minute|Hour|Day|Date)|SleepDay)\b)"
    rb"(?=.*(Step|Calories|Intensity|MET|Minutes|Floors))"
    rb"|(?=.*\bLogId\b)(?=.*\b(SleepStage|WeightKg|date\W+value)\b)"
    rb"|(?=.*\bDate\W+RestingHeartRate\b))"
)
HEART_RATE_HEADER = re.compile(rb"(?im)^\W*(Id\W+)?Time\W+Value\W*$")
# Logs of events, and summaries of the tables that are read.
UNUSED_TABLE = re.compile(
    r"(?i)(^|_)(activitylogs|battery|syncEvents|sleep(Stage)?LogInfo|heartRateZones|(daily)?FoodLogs?)"
    r"_(merged|\d{8}_\d{8})"
)
TABLE_NAME = re.compile(
    r"(?i)(^|_)(daily|hourly|minute|heart_?rate|sleep|30second|weight|fitbit|resting).*"
)
HINTS = ParseHints(["Id", *fitabase_tables.PERIODS, "Value", "LogId"], repeating=["Id"])

type PeriodicSeries = tuple[float, Series]  # with the period of a row, or 0 for instants


def matches_file(file: Path, read_head: HeadReader) -> bool:
    if UNUSED_TABLE.search(file.name) or HEADER_PATTERN.search(head := read_head(file)):
        return True
    # "Time,Value" could be any measurement, so the file's name must confirm it.
    return bool(re.search(r"(?i)heart_?rate", file.name) and HEART_RATE_HEADER.search(head))


def read(request: Request) -> Readings:
    """Read one record for each person."""
    options, notes = request.options, request.notes
    files = [file for file in request.files if not UNUSED_TABLE.search(file.name)]
    if not files:
        return read_tables(request)
    if unused := sorted({m[2] for f in request.files if (m := UNUSED_TABLE.search(f.name))}):
        notes.add_info(f"did not read the tables {format_list(unused)}")
    hints = replace(HINTS, sheet=options.sheet)
    sheets = [read_sheets([file], hints, notes)[0] for file in files]
    roles = [options.label, options.duration, options.subject, *(options.covariates or ())]
    if any(sheet.find_column(*roles) for sheet in sheets):
        return read_tables(request)  # the user has added columns, which that reader handles
    zone = load_zone(options.timezone) if options.timezone else None
    file_ids, subjects = _identify_files(files, sheets, request)
    ids: dict[str, int] = {}
    items: list[PeriodicSeries] = []
    for file, sheet in zip(files, sheets, strict=True):
        items += _read_sheet(sheet, file_ids.get(file), ids, zone, request)
    check_id_spellings(keys := list(ids))
    items = _mask_unworn_days(items, notes)
    if any(period < DAY for period, _ in items):
        intraday = {series.channel.name for period, series in items if period < DAY}
        daily = sorted({series.channel.name for _, series in items} - intraday)
        kept = select_daily_channels(daily, request) | intraday
        items = [(period, series) for period, series in items if series.channel.name in kept]
    stride = max(min((period for period, _ in items), default=DAY), MINUTE)
    merged = _merge_tables(items, get_requested_stride(request) or stride, notes)
    readings = build_readings([(keys, series) for series in merged], request, stride)
    readings.order, readings.subjects = keys, subjects
    return readings


def _identify_files(
    files: list[Path], sheets: list[Sheet], request: Request
) -> tuple[dict[Path, str], pd.Series]:
    """Return the id of each file without an Id column, and the subjects of those ids."""
    pattern = request.options.name_pattern
    locations = {
        file: locate_member(Member(file), TABLE_NAME.sub("", split_name(file)[0]), pattern)
        for file, sheet in zip(files, sheets, strict=True)
        if not sheet.find_column("Id")
    }
    groups = {each: FileGroup(each, [Member(file)]) for file, each in locations.items()}
    ids, subjects = assign_record_ids(list(groups.values()), "fitabase")
    by_location = dict(zip(groups, ids, strict=True))
    file_ids = {file: format_key(by_location[location]) for file, location in locations.items()}
    return file_ids, pd.Series(subjects, ids, dtype=object)


def _read_sheet(
    sheet: Sheet, file_id: str | None, ids: dict[str, int], zone: ZoneInfo | None, request: Request
) -> Iterator[PeriodicSeries]:
    """Yield a file's channels, and add its people to `ids`."""
    time_name = fitabase_tables.find_time_column(sheet)
    column = sheet.require_column(time_name)
    if not len(sheet := drop_blank_rows(sheet, column)):
        return
    if file_id is None:
        codes, keys = sheet.factorize_ids(sheet.require_column("Id"))
        sheet.reject_rows(codes < 0, "there is no Id")
    else:
        codes, keys = np.zeros(len(sheet), np.int32), [file_id]
    lookup = np.zeros(len(keys), np.int32)
    for code in pd.unique(codes):
        lookup[code] = ids.setdefault(keys[code], len(ids))
    options, notes, record = request.options, request.notes, lookup[codes]
    local = fitabase_tables.parse_local_times(sheet, column, record, options)
    rows = Series(STEPS, local, local, record=record)
    for period, series in fitabase_tables.iterate_series(sheet, time_name, rows, options, notes):
        if period == DAY:
            time, end = convert_days_to_utc(series.time, zone)
        else:
            time = convert_to_utc(series.time, zone, series.record)
            end = time + period
            notes.add_omitted_rows(int(np.isnan(time).sum()), "that a clock change skips")
        series = replace(series, time=time, end=end if period else None, zone=zone)
        if series.channel.is_amount and not series.channel.name.startswith("sleep"):
            _check_repeated_times(series, sheet)
        yield period, series


def _check_repeated_times(series: Series, sheet: Sheet) -> None:
    if series.is_strictly_ordered():
        return
    table = pd.DataFrame({"record": series.record, "time": series.time, "value": series.values})
    table = table.dropna().drop_duplicates()
    if len(times := table["time"][table.duplicated(["record", "time"])]):
        when = TIMESTAMPS.format_time(times.iloc[0])
        problem = f"{sheet.title} has different {series.channel.name} for one person at {when}"
        option = format_option("timezone", "Europe/Paris")
        raise DataError(f"{problem}. If a clock change repeats that hour, pass {option}")


def _mask_unworn_days(items: list[PeriodicSeries], notes: Notes) -> list[PeriodicSeries]:
    periods, masked = [period for period, _ in items], [series for _, series in items]
    if summaries := [each for each in masked if each.channel.name == "sedentary_minutes"]:
        sedentary = Series.concatenate_parts(summaries)
        masked = mask_unworn_days(masked, sedentary, sedentary.values == MINUTES_PER_DAY, notes)
    return list(zip(periods, masked, strict=True))


def _merge_tables(items: list[PeriodicSeries], stride: float, notes: Notes) -> Iterator[Series]:
    """Yield each channel so that a quantity in several tables is counted once.

    The longest period that fits in a step is preferred, and then the shortest that does not.
    """
    channels: dict[str, dict[float, list[Series]]] = {}
    for period, series in items:
        channels.setdefault(series.channel.name, {}).setdefault(period, []).append(series)
    for tables in channels.values():
        periods = sorted(tables, key=lambda period: (period > stride, abs(period - stride)))
        covered_records: set[int] = set()
        for rank, period in enumerate(periods):
            series = Series.concatenate_parts(tables[period])
            if series.channel.is_amount:
                series = series.drop_duplicates(notes)
            # A daily table dates sleep by its end, so it cannot fill another table's gaps.
            if series.channel.is_amount and not series.channel.name.startswith("sleep"):
                ranks = np.full(len(series.time), rank, np.int16) if len(periods) > 1 else None
                yield replace(series, source_rank=ranks)
            elif len(periods) == 1:
                yield series
            else:
                yield series.select_rows(~np.isin(series.get_records(), list(covered_records)))
                covered_records.update(pd.unique(series.get_records()))
