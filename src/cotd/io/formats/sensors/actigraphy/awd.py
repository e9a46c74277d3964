"""Actiwatch AWD files: seven header lines, and then a line for each epoch."""

import re
from itertools import islice

import numpy as np

from cotd.errors import DataError, format_list
from cotd.io.formats.channel import Channel
from cotd.io.formats.sensors.actigraphy.channels import ACTIVITY, LIGHT, MARKER
from cotd.io.formats.sensors.clocks import build_regular_times, parse_start
from cotd.io.formats.sensors.device_file import DeviceFile, Line
from cotd.io.formats.sensors.recordings import DeviceReader, Recording
from cotd.io.parsing.dates import SECOND
from cotd.io.person import Person
from cotd.io.sheet import Origin

DATE = r"\d{1,4}[-./ ]+[^\s,;]{1,10}[-./ ]+\d{2,4}"
EPOCH_SECONDS = {"1": 15, "2": 30, "4": 60, "8": 120, "20": 300, "81": 2, "C1": 5, "C2": 10}
_BREAK = r'[ ,;\t"]*[\r\n]+[ "]*'
HEAD_PATTERN = (
    rf"\A[^\r\n]*[\r\n]+[ \"]*{DATE}{_BREAK}\d\d?:\d\d[:\d APM]*{_BREAK}\w\w?{_BREAK}".encode()
)
# The serial number's first letter gives the model, and so the second column.
SECOND_CHANNELS = {"I": Channel("pressure"), "S": Channel("sound"), "T": Channel("temperature")}
# The start of each month's name, in the languages of Western Europe.
MONTHS = (
    *("jan|ene|gen|jän", "f[eé][bv]", "m[aä]r|mrz|mrt", "a[pvb]r", "m[ae][iyjg]", "jun|juin|giu"),
    *("jul|juil|lug", "aug|ao[uû]|ago", "se[pt]", "o[cktu]t", "nov", "d[eéi][cz]"),
)


def find_person(file: DeviceFile) -> Person:
    lines = file.list_lines_before(_find_date(file))
    return Person.from_subject_field(" ".join(line.text for line in lines))


def parse_file(file: DeviceFile) -> list[Recording]:
    date = _find_date(file)
    # The age, serial number and sex may be blank, so fields are found by line number.
    lines = {line.number - date.number: line for line in islice(file.iterate_lines(date), 6)}
    fields = {index: line.text.strip(' \t,;"') for index, line in lines.items()}
    if (code := fields.get(2, "").upper()) not in EPOCH_SECONDS:
        expected = f"expected one of {format_list(EPOCH_SECONDS)}"
        raise DataError(f"{file.title} line {date.number + 2} has epoch code {code!r}; {expected}")
    text = f"{_convert_month_name(date.text.strip(' \t,;"'))} {fields.get(1, '')}"
    start = parse_start(text, Origin(file.title, 1, date.number), file.options)
    header = max((line for at, line in lines.items() if at <= 5), key=lambda line: line.number)
    first = next(file.iterate_lines(header), header)
    body = file.content[header.end :]  # "M" follows a count where the button was pressed
    file.content = file.content[: header.end] + body.replace(b"M", b"")
    second = SECOND_CHANNELS.get(fields.get(4, "")[:1].upper(), LIGHT)
    channels = [ACTIVITY, second][: len(set(first.list_filled_cells()[1:2]) - {"M"}) + 1]
    names = [channel.name for channel in channels]
    sheet = file.read_rows(header, first.delimiter, names, names)
    values = dict(zip(channels, file.read_numbers(sheet, names).values(), strict=True))
    if MARKER.is_requested(file.options):
        rows = np.arange(len(sheet)) if sheet.source_rows is None else sheet.source_rows
        is_marked = np.array([b"M" in line for line in body.splitlines()], float)
        values[MARKER] = is_marked[rows + first.number - header.number - 1]
    stride = EPOCH_SECONDS[code] * SECOND
    epoch_count = file.count_samples(sheet, date.number + 5)
    times = build_regular_times(start, epoch_count, stride)
    return [Recording(times, stride, values, sheet, unused=[MARKER.name])]


def _find_date(file: DeviceFile) -> Line:
    return file.require_line(rf'^[ "]*{DATE}[ \t,;"]*$', "start date on its second line", 3)


def _convert_month_name(date: str) -> str:
    """Convert a date such as 13-Mar-2023 or 13-mars-23 to ISO 8601."""
    for month, pattern in enumerate(MONTHS, 1):
        if match := re.fullmatch(rf"(?i)(\d\d?)\W+(?:{pattern})\D+([12]\d{{3}}|\d\d)", date):
            century = "" if len(match[2]) == 4 else "20" if match[2] < "69" else "19"
            return f"{century}{match[2]}-{month:02}-{match[1]:0>2}"
    return date


read = DeviceReader(parse_file, find_person)
