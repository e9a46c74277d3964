"""Dexcom Clarity exports. Their names are translated, but their columns keep their order."""

import re
from itertools import islice

import numpy as np

from cotd._utils.names import normalize_name
from cotd._utils.ragged import Mask
from cotd.errors import DataError
from cotd.io.formats.sensors.clocks import parse_timestamps
from cotd.io.formats.sensors.device_file import CELL_BREAK, DeviceFile, Line, find_column
from cotd.io.formats.sensors.glucose.readings import (
    UNIT,
    VENDOR_FILE_NAME,
    read_exports,
    read_glucose,
)
from cotd.io.formats.sensors.recordings import DeviceReader, Recording
from cotd.io.person import Person
from cotd.io.readings import Readings, Request
from cotd.io.sheet import Sheet

LIMITS = {"mg/dL": (40.0, 400.0), "mmol/L": (2.2, 22.2)}
TIME_FORMAT = r"\([^\s()-]+-[^\s()-]+-[^()]+[:.][^\s()]+\)"  # as in (YYYY-MM-DDThh:mm:ss)
HEADER = (
    r"Event Type.*Glucose Value|Glucose Value.*Event Type"
    rf"|{TIME_FORMAT}(?:{CELL_BREAK}[^,;\t\n]+){{4}}.*\([^\s()]+/[^\s()]+\)"
)
HEAD_PATTERN = f"(?i){HEADER}".encode()
OTHER_EVENTS = "[ck]alib|talonn|alert|alarm|warn"  # which also have a glucose value
IDENTIFIER_EVENT = r"ident|id\b|kennung|num"
MAX_PROFILE_ROWS = 30


def read(request: Request) -> Readings:
    message = "used the sensor's readings, and not alerts, calibrations, insulin or food"
    request.notes.add_info(message)
    reader = DeviceReader(
        parse_file, find_person, alias_prefix="cgm", private_file_name=VENDOR_FILE_NAME
    )
    return read_exports(request, reader, step_minutes=[5])


def _read_header(file: DeviceFile) -> tuple[Line, list[str], str, str]:
    """Return the header, its names, and the time and event type columns."""
    header = file.require_line(HEADER, "event type and glucose columns")
    names = header.split_cells()
    if (time := find_column(names[:-1], f"^timestamp|{TIME_FORMAT}")) is None:
        raise DataError(f"{file.title} has no time column, so it is not the expected export")
    return header, names, time, find_column(names, "^event type$") or names[names.index(time) + 1]


def find_person(file: DeviceFile) -> Person:
    """The first rows have a field of the patient each, under its name as the event type."""
    header, names, time, event = _read_header(file)
    info = find_column(names, "^patient info$")
    if info is None and not find_column([event], "^event type$"):
        info = next(iter(names[names.index(time) + 3 :]), None)
    fields: dict[str, list[str]] = {"name": [], "birth_date": [], "identifier": []}
    for line in islice(file.iterate_lines(header), MAX_PROFILE_ROWS):
        row = dict(zip(names, line.split_cells(header.delimiter), strict=False))
        if value := row.get(info or ""):
            is_date = re.search(r"\d{4}|\d[./]\d", value)
            is_identifier = find_column([row.get(event, "")], IDENTIFIER_EVENT)
            key = "identifier" if is_identifier else "birth_date" if is_date else "name"
            fields[key].append(value)
        elif row.get(time):  # the readings follow the profile
            break
    return Person(**{name: " ".join(values) for name, values in fields.items()})


def parse_file(file: DeviceFile) -> list[Recording]:
    header, names, time, event = _read_header(file)
    if (value := find_column(names, rf"^glucose value|\({UNIT}\)")) is None:
        raise DataError(f"{file.title} has no glucose column, so it is not the expected export")
    sheet = file.read_rows(header, header.delimiter, names, [], used=[event, time, value])
    sheet = sheet.filter_rows(_find_sensor_rows(sheet, event, time, value))
    values = read_glucose(file, sheet, value, LIMITS)
    times = parse_timestamps(sheet, [time], file.options)
    return [Recording(times, None, values, sheet)]


def _find_sensor_rows(sheet: Sheet, event: str, time: str, value: str) -> Mask:
    """Mark the rows of type EGV or, if that is translated, of the commonest type of reading."""
    codes, types = sheet.factorize_column(event)
    is_sensor = np.array([normalize_name(text) == "egv" for text in [*types, ""]])
    if is_sensor.any() or not types:
        return is_sensor[codes]
    is_candidate = np.array([*(not find_column([text], OTHER_EVENTS) for text in types), False])
    is_reading = is_candidate[codes]
    for name in (time, value):
        is_reading &= sheet.factorize_column(name)[0] >= 0
    return is_reading & (codes == np.bincount(codes[is_reading], minlength=1).argmax())
