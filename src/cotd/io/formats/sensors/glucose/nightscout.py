"""Nightscout entries, from its API or its database, as JSON or CSV."""

import json
import re
from dataclasses import replace
from datetime import UTC
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from cotd._utils.names import format_cell
from cotd.errors import DataError, format_count
from cotd.io.files import translate_read_errors
from cotd.io.formats.sensors.clocks import localize_times, parse_timestamps
from cotd.io.formats.sensors.device_file import CELL_BREAK, DeviceFile, find_column
from cotd.io.formats.sensors.glucose.readings import CHANNEL, read_exports, read_glucose
from cotd.io.formats.sensors.recordings import DeviceReader, Recording
from cotd.io.parsing.times import Times
from cotd.io.readings import Readings, Request
from cotd.io.sheet import Origin, Sheet

JSON_START = rb"\A\s*[\[{]"
# A table with a column of people is not one person's export.
HEADER = r"^(?!.*(?:\bid\b|patient|subject|participant|user))(?=.*\bsgv\b).*\bdate(?:String)?\b"
API_TIMES = rf'^"?\d{{4}}-\d\d-\d\dT[^\s,;"]+{CELL_BREAK}1\d{{12}}{CELL_BREAK}'
API_ROW = rf"{API_TIMES}\d+{CELL_BREAK}[a-z]"  # a meter reading lacks the value and the direction
API_COLUMNS = ["dateString", "date", "sgv", "direction", "device"]
HEAD_PATTERN = rf'(?im)\A\s*[\[{{](?s:.*)"sgv"\s*:|{HEADER}|{API_ROW}'.encode()
COMPANIONS = r"(?i)(treatments|devicestatus|profile)[^/]*\.json(\.gz)?$"
ENTRY = pa.schema({"date": pa.float64(), "sgv": pa.float64()})
MIN_READING = 39  # in mg/dL; lower values are the sensor's status codes
MILLISECONDS = (1e11, 1e13)  # the range of `date`


def read(request: Request) -> Readings:
    request.notes.add_info("used the sensor's readings, and not meter readings or calibrations")
    return read_exports(request, DeviceReader(parse_file), step_minutes=[5, 1, 2, 3, 15])


def parse_file(file: DeviceFile) -> list[Recording]:
    sheet = _read_json(file) if re.match(JSON_START, file.content) else _read_csv(file)
    sheet = sheet.filter_rows(sheet.table["sgv"].is_valid().to_numpy())
    ((channel, values),) = read_glucose(file, sheet, "sgv", {}).items()
    if (is_code := values < MIN_READING).any():
        count, location = format_count(int(is_code.sum()), "value"), sheet.describe_rows(is_code)
        problem = f"{count} under {MIN_READING} mg/dL, which are status codes"
        file.notes.add_warning(f"{CHANNEL}: {problem}, read as missing at {location}")
        values = np.where(is_code, np.nan, values)
    times = _read_times(file, sheet)
    # Entries are newest first, and two uploaders may each add the same one.
    rows = np.argsort(times.values, kind="stable")
    is_repeat = (np.diff(times.values[rows]) == 0) & (np.diff(values[rows]) == 0)
    file.notes.add_omitted_rows(int(is_repeat.sum()), "with the time and value of another entry")
    rows = rows[np.append(True, ~is_repeat)]
    offsets = None if times.utc_offset is None else times.utc_offset[rows]
    times = replace(times, values=times.values[rows], utc_offset=offsets)
    return [Recording(times, None, {channel: values[rows]}, sheet.take_rows(rows))]


def _read_json(file: DeviceFile) -> Sheet:
    """Read an array of entries, one entry on each line, or the API's {"result": [...]}."""
    content = file.content.strip()
    if content.startswith(b"[") and content.endswith(b"]"):
        # Arrow reads a sequence of objects. A replacement anywhere else makes the JSON invalid.
        content = re.sub(rb"\}\s*,\s*\{", b"}\n{", content[1:-1])
    parsing = arrow_json.ParseOptions(ENTRY, True, unexpected_field_behavior="ignore")
    try:
        table = arrow_json.read_json(pa.BufferReader(content), parse_options=parsing)
        is_timed = table.filter(table["sgv"].is_valid())["date"].is_valid()
        is_complete = len(is_timed) > 0 and pc.all(is_timed).as_py()
    except pa.ArrowInvalid:
        is_complete = False
    if not is_complete:
        table = _read_untyped_json(file)
    return Sheet(table, [Origin(file.title, len(table))])


def _read_untyped_json(file: DeviceFile) -> pa.Table:
    """Read entries at any depth as text, whose numbers may be strings or {"$numberLong": ...}."""
    text, rows = file.content.decode(), []

    def collect_entry(fields: dict[str, Any]) -> Any:
        if fields.get("sgv") is not None:
            rows.append({name: format_cell(fields.get(name, "")) for name in API_COLUMNS[:3]})
        return next((value for key, value in fields.items() if key.startswith("$")), None)

    decoder, offset = json.JSONDecoder(object_hook=collect_entry), 0
    with translate_read_errors(f"{file.title} as JSON", ValueError, RecursionError):
        while start := re.compile(r"\S").search(text, offset):
            offset = decoder.raw_decode(text, start.start())[1]
    return pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(API_COLUMNS[:3], pa.string())))


def _read_csv(file: DeviceFile) -> Sheet:
    if first := file.find_line(API_TIMES, 1):
        return file.read_rows(None, first.delimiter, API_COLUMNS[:3], ["sgv"])
    header = file.require_line(r"(?=.*\bsgv\b).*\bdate", "'sgv' and 'date' columns")
    spellings = {name.lower(): name for name in API_COLUMNS}
    names = [spellings.get(name.lower(), name) for name in header.split_cells()]
    if "sgv" not in names or not (used := [n for n in API_COLUMNS[:2] if n in names]):
        raise DataError(f"{file.title} needs the columns 'sgv', and 'date' or 'dateString'")
    return file.read_rows(header, header.delimiter, names, ["sgv"], used=["sgv", *used])


def _read_times(file: DeviceFile, sheet: Sheet) -> Times:
    """Use `date`, in milliseconds since 1970, unless a spreadsheet has rounded it."""
    name = find_column(sheet.names, "^date$")
    first = str(sheet.table[name][0].as_py()) if name else ""
    if name and re.fullmatch(r"[\d.,]{12,}", first):
        milliseconds = file.read_numbers(sheet, [name])[name]
        is_valid = (milliseconds > MILLISECONDS[0]) & (milliseconds < MILLISECONDS[1])
        sheet.reject_rows(~is_valid, "'date' is not in milliseconds since 1970")
        return localize_times(milliseconds * 1000, file.options, UTC)
    if "dateString" not in sheet.names and "E+" in first:
        problem = f"a spreadsheet rounded the dates of {file.title}, such as {first!r}"
        raise DataError(f"{problem}. Use the original export")
    name = "dateString" if "dateString" in sheet.names else "date"
    return parse_timestamps(sheet, [name], file.options)
