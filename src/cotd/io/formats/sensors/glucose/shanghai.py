"""The Shanghai T1DM and T2DM workbooks, named person_visit_date."""

from dataclasses import replace

import pandas as pd

from cotd.errors import DataError
from cotd.io.formats.channel import Channel
from cotd.io.formats.clinical import resolve_aggregation
from cotd.io.formats.sensors.clocks import parse_timestamps
from cotd.io.formats.sensors.device_file import DeviceFile, find_column
from cotd.io.formats.sensors.glucose.readings import read_exports, read_glucose
from cotd.io.formats.sensors.recordings import DeviceReader, Recording
from cotd.io.parsing.delimited import ParseHints
from cotd.io.readings import Readings, Request
from cotd.io.sheet import Sheet
from cotd.io.sources import read_sheets

MEAL = Channel("meal", is_optional=True)


def read(request: Request) -> Readings:
    options = request.options
    named = options.model_copy(update={"name_pattern": options.name_pattern or "{subject}_{}"})
    readings = read_exports(replace(request, options=named), DeviceReader(parse_file), [15])
    if MEAL.is_requested(options):
        readings.learned = resolve_aggregation({MEAL.name: "max"}, options)
    message = "used the sensor's readings, and not finger sticks, ketones or medication"
    request.notes.add_info(message)
    return readings


def parse_file(file: DeviceFile) -> list[Recording]:
    (sheet,) = read_sheets([file.path], ParseHints(["Date"], file.options.sheet), file.notes)
    time, value = sheet.require_column("Date", "time"), _require_column(sheet, "^cgm", "glucose")
    sheet = sheet.filter_rows(pd.notna([sheet.get_texts(time), sheet.get_texts(value)]).any(0))
    values = read_glucose(file, sheet, value, {})
    if MEAL.is_requested(file.options):
        meals = sheet.get_texts(_require_column(sheet, "^dietary intake", "meal"))
        values[MEAL] = pd.notna(meals).astype(float)
    times = parse_timestamps(sheet, [time], file.options)
    return [Recording(times, None, values, sheet)]


def _require_column(sheet: Sheet, pattern: str, role: str) -> str:
    if (name := find_column(sheet.names, pattern)) is None:
        raise DataError(f"{sheet.title} has no {role} column, so it is not the expected export")
    return name
