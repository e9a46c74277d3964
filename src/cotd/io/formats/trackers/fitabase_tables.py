"""The columns and times of Fitabase's tables."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cotd._utils.names import normalize_name, split_words
from cotd._utils.ragged import Floats, Indices
from cotd.config import ReadOptions
from cotd.errors import DataError, format_list
from cotd.io.formats.channel import HEART_RATE, RESTING_HEART_RATE, Channel
from cotd.io.formats.trackers import sleep
from cotd.io.formats.trackers.series import CALORIES, FLOORS, STEPS, Series
from cotd.io.formats.trackers.timestamps import parse_fixed_format
from cotd.io.identifiers import is_identifier
from cotd.io.notes import Notes
from cotd.io.parsing.dates import DAY, HOUR, MINUTE
from cotd.io.parsing.numbers import is_text, read_numbers
from cotd.io.parsing.times import read_times
from cotd.io.record_tables import UNNAMED
from cotd.io.sheet import Sheet

# The period of a row, by the time column. Tables with "Time" and "Date" vary.
PERIODS = {"ActivityMinute": MINUTE, "ActivityHour": HOUR, "ActivityDay": DAY}
PERIODS |= {"ActivityDate": DAY, "SleepDay": DAY, "Time": 0.0, "Date": 0.0}
TIME_FORMAT, FIRST_TIME = "%m/%d/%Y %I:%M:%S %p", 0.0  # an earlier result had a two-digit year
WIDE_COLUMN = re.compile(r"(?i)(steps|calories|intensity|mets?)([0-5]\d)")
METS = Channel("mets", "MET")
CHANNELS = {
    **dict.fromkeys(["steps", "steptotal", "totalsteps"], STEPS),
    **dict.fromkeys(["intensity", "averageintensity"], Channel("intensity")),
    **dict.fromkeys(["mets", "met"], METS),
    "value": HEART_RATE,
    "calories": CALORIES,
    "restingheartrate": RESTING_HEART_RATE,
    "totaldistance": Channel("distance", "km", True),
    "fairlyactiveminutes": Channel("moderately_active_minutes", "min", True),
    "totalintensity": Channel("total_intensity", None, True),
    "floors": FLOORS,
    "totalsleeprecords": Channel("sleep_records", "count", True),
    "totalminutesasleep": sleep.SLEEP,
    "totaltimeinbed": sleep.IN_BED,
    "totaltimeawake": Channel("sleep_awake", "min", True),
    "totalminuteslight": sleep.STAGE_CHANNELS[sleep.LIGHT],
    "totalminutesdeep": sleep.STAGE_CHANNELS[sleep.DEEP],
    "totalminutesrem": sleep.STAGE_CHANNELS[sleep.REM],
    "weightkg": Channel("weight", "kg"),
    "fat": Channel("body_fat", "%"),
}
AMOUNT_UNITS = {"minutes": "min", "distance": "km", "calories": "kcal"}  # by a word of the name
IGNORED_COLUMNS = ("id", "logid", "weightpounds", "ismanualreport")
CLASSIC_STAGES = {"1": sleep.ASLEEP, "2": sleep.AWAKE, "3": sleep.AWAKE}  # 2 is restless


def find_time_column(sheet: Sheet) -> str:
    """Return the key of `PERIODS` that is a column of `sheet`."""
    if (name := next((name for name in PERIODS if sheet.find_column(name)), None)) is None:
        expected = f"expected one of {format_list(PERIODS)}"
        raise DataError(f"{sheet.title} has no time column of Fitabase; {expected}")
    return name


def parse_local_times(sheet: Sheet, name: str, record: Indices, options: ReadOptions) -> Floats:
    """Parse times that are month first, unless a spreadsheet has rewritten them."""
    column, order = sheet.table[name], options.date_order
    if is_text(column):
        encoded = pc.dictionary_encode(column.cast(pa.string())).combine_chunks()
        texts = encoded.dictionary
        if order in (None, "mdy") and not encoded.null_count:
            times = parse_fixed_format(texts, TIME_FORMAT)
            if (times > FIRST_TIME).all():
                return times[encoded.indices.to_numpy()]
        has_slashes = pc.match_substring_regex(texts, r"^\s*\d\d?/").true_count
        is_day_first = pc.match_substring_regex(texts, r"^\s*(1[3-9]|[23]\d)/").true_count
        order = order or ("mdy" if has_slashes and not is_day_first else None)
    local = options.model_copy(update={"date_order": order, "timezone": None})
    parsed = read_times(sheet, name, local, [np.arange(len(record))], continuous=True)
    if not parsed.kind.has_timestamps or parsed.kind.zone:
        raise DataError(f"{name!r} in {sheet.title} does not contain local dates and times")
    sheet.reject_rows(np.isnan(parsed.values), f"cannot read the date in {name!r}")
    return parsed.values


def iterate_series(
    sheet: Sheet, time_name: str, rows: Series, options: ReadOptions, notes: Notes
) -> Iterator[tuple[float, Series]]:
    """Yield each channel with its period. `rows` has the local time and the record of each row."""
    stage_name = sheet.find_column("SleepStage")
    if stage_name or (sheet.find_column("logId") and sheet.find_column("value")):
        period = MINUTE / 2 if stage_name else MINUTE
        codes, texts = sheet.factorize_column(stage_name or sheet.require_column("value"))
        known = sleep.FITBIT_STAGES | CLASSIC_STAGES
        stages = np.array([known.get(text.lower(), sleep.UNKNOWN) for text in [*texts, ""]])
        intervals = replace(rows, end=rows.time + period)
        yield from ((period, each) for each in sleep.split_sleep_stages(intervals, stages[codes]))
        return
    period = DAY if sheet.find_column("RestingHeartRate") else PERIODS[time_name]
    if time_name == "Date":  # weights, whose time is 23:59:59 unless a scale measured them
        period = DAY
    skipped = (*IGNORED_COLUMNS, normalize_name(time_name))
    names = [
        n for n in sheet.names if normalize_name(n) not in skipped and not UNNAMED.fullmatch(n)
    ]
    wide: dict[Channel, dict[int, Floats]] = {}
    for name, numbers in read_numbers(sheet, names, options.decimal).items():
        if numbers.is_text or is_identifier(name):
            notes.add_warning(f"ignored {name!r} in {sheet.title}, which is not a measurement")
            continue
        numbers.report_problems(sheet, name, notes)
        match = WIDE_COLUMN.fullmatch(name)
        channel = _get_channel(match[1] if match else name)
        values = numbers.values / 10 if channel == METS else numbers.values  # written in tenths
        if match:
            wide.setdefault(channel, {})[int(match[2])] = values
        else:
            yield period, replace(rows, channel=channel, values=values)
    for channel, columns in wide.items():
        time = (rows.time[:, None] + np.array(list(columns)) * MINUTE).ravel()
        values = np.column_stack(list(columns.values())).ravel()
        yield MINUTE, Series(channel, time, values, record=rows.get_records().repeat(len(columns)))


def _get_channel(name: str) -> Channel:
    if known := CHANNELS.get(normalize_name(name)):
        return known
    words = split_words(name).split()
    unit = next((AMOUNT_UNITS[word] for word in words if word in AMOUNT_UNITS), None)
    return Channel("_".join(words), unit, unit is not None)
