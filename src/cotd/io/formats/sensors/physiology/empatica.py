"""Empatica E4 sessions: a CSV file for each signal, in a directory or a zip archive."""

import re
from dataclasses import replace
from datetime import UTC
from pathlib import Path

import numpy as np

from cotd.errors import DataError
from cotd.io import file_limits
from cotd.io.files import split_name
from cotd.io.formats.channel import HEART_RATE, TEMPERATURE, Channel
from cotd.io.formats.heads import HeadReader
from cotd.io.formats.members import check_declared_sizes, open_members
from cotd.io.formats.sensors.clocks import (
    BEAT_STRIDE,
    build_regular_times,
    localize_times,
    parse_start,
    remove_timezone,
)
from cotd.io.formats.sensors.device_file import CELL_BREAK, DeviceFile, Line
from cotd.io.formats.sensors.recordings import DeviceReader, Recording
from cotd.io.parsing.dates import SECOND
from cotd.io.parsing.headers import FORMULA_ERROR
from cotd.io.parsing.times import Times
from cotd.io.sheet import Origin

SIGNALS = {
    "ACC": [Channel(f"acc_{axis}", "g/64") for axis in "xyz"],
    "BVP": [Channel("bvp")],
    "EDA": [Channel("eda", "µS")],
    "HR": [HEART_RATE],
    "IBI": [Channel("ibi", "s")],
    "TEMP": [TEMPERATURE],
}
SIGNALS_BY_RATE = {32.0: "ACC", 64.0: "BVP", 1.0: "HR"}  # in Hz; EDA and TEMP are both at 4
SIGNAL_NAME = rf"(?i)[-_ .]?(?<![a-z])({'|'.join(SIGNALS)})(?![a-z])"
MEMBER_NAME = rf"({'|'.join(SIGNALS)})\.csv$"
# Seconds since 1970 or, in some data sets, a date and time in UTC.
_TIME = r"(?:\d{9,10}(?:[.,]\d+)?|1[.,]\d+E\+09|\d+[-./]\d+[-./]\d+ \d\d?:\d\d[:.\d]*)"
START = rf"(?:{_TIME}|{FORMULA_ERROR})"
_RATE = r"(?:1|4|32|64)(?:[.,]0+)?"
_END = r'[ ",;\t]*[\r\n]'
TITLE_LINES = 4  # allowed above the start time
HEAD_PATTERN = (
    rf'(?m)\A(?:[^\r\n]*+[\r\n]++){{0,{TITLE_LINES}}}?[ "]*({START})'
    rf'(?:{CELL_BREAK}IBI|(?:{CELL_BREAK}\1)*{_END}[\s"]*({_RATE})'
    rf"(?:{CELL_BREAK}\2)*{_END})|(?:\A|/|\.csv\n|\.txt\n)(?:BVP|EDA|IBI)\.csv$"
).encode()
DAMAGED_SIGNAL = (
    rf'(?:(?P<start>.*)\n+)??[ "]*(?P<rate>(?:1|4|32|64)[.,]0{{6}})(?:{CELL_BREAK}(?P=rate))*'
    rf"{_END}\s*(?P<sample>.*)"
).encode()
DAMAGED_INTERVALS = rf"[^\nA-Za-z]*{CELL_BREAK}IBI{_END}".encode()
COMPANIONS = r"(?i)(^|[-_ .])(tags\.csv|info\.txt|IBI\.csv)$"  # IBI is empty without beats


def matches_file(file: Path, read_head: HeadReader) -> bool:
    """Also match a signal whose start time is damaged, so that it is an error and not a table."""
    head = read_head(file)
    if re.search(HEAD_PATTERN, head) or re.match(DAMAGED_INTERVALS, head):
        return True
    if not (match := re.match(DAMAGED_SIGNAL, head)):
        return False
    # A table may start with the value 1.000000, but its next value then has as many decimals.
    # Of the signals, only EDA has them too.
    is_table = re.match(rb'"?-?\d+[.,]\d{6}', match["sample"]) and (
        re.search(rb"[A-Za-z]", match["start"] or b"") or match["rate"][:1] != b"4"
    )
    return not is_table or bool(re.search(SIGNAL_NAME, file.stem))


def parse_file(file: DeviceFile) -> list[Recording]:
    if split_name(file.path)[1] != ".zip":
        return _parse_signal(file, file.path.name)
    recordings, limit = [], file_limits.MAX_SENSOR_BYTES
    with open_members([file.path]) as listed:
        members = [member for member in listed if re.fullmatch(MEMBER_NAME, member.name)]
        file_limits.check_byte_count(file.title, sum(member.size for member in members), limit)
        check_declared_sizes(members)
        if not members or len({member.name for member in members}) < len(members):
            raise DataError(f"{file.title} does not hold exactly one E4 session; extract it first")
        for member in members:
            title = file.title / member.name
            signal = DeviceFile.from_member(member, title, file.options, file.notes)
            recordings += _parse_signal(signal, member.name) if signal.content.strip() else []
    return recordings


def _parse_signal(file: DeviceFile, file_name: str) -> list[Recording]:
    first = file.require_line(rf'^[\s"]*{START}[ "]*([,;\t]|$)', "start time", TITLE_LINES + 1)
    # In a file of one column, a comma is a decimal mark.
    delimiter = "\t" if re.fullmatch(r"\d+,\d{1,6}", first.text.strip()) else first.delimiter
    start = _parse_start(file, first, delimiter)
    if "IBI" in first.text:
        return _parse_intervals(file, first, start)
    second = next(file.iterate_lines(first), first)
    text = second.split_cells(delimiter)[0]
    if second is first or not re.fullmatch(r"[1-9]\d{0,3}([.,]\d+)?", text):
        raise DataError(f"{file.title} has no sample rate on its second line")
    rate = float(text.replace(",", "."))
    named = [name.upper() for name in re.findall(SIGNAL_NAME, file_name)]
    if (signal := SIGNALS_BY_RATE.get(rate, named[-1] if named else None)) is None:
        problem = f"{file.title} is sampled at {rate:g} Hz, which does not identify its signal"
        raise DataError(f"{problem}. Put EDA or TEMP in the file's name")
    names = [channel.name for channel in SIGNALS[signal]]
    if (column_count := len(second.list_filled_cells(delimiter))) != len(names):
        raise DataError(f"{file.title} has {column_count} columns, but {signal} has {len(names)}")
    sheet = file.read_rows(second, delimiter, names, names)
    values = dict(zip(SIGNALS[signal], file.read_numbers(sheet, names).values(), strict=True))
    times = build_regular_times(start, file.count_samples(sheet, second.number), SECOND / rate)
    return [Recording(times, SECOND / rate, values, sheet)]


def _parse_start(file: DeviceFile, line: Line, delimiter: str) -> Times:
    text = line.split_cells(delimiter)[0]
    if re.fullmatch(r"\d+([.,]\d+)?", text):
        start = np.array([float(text.replace(",", ".")) * SECOND])
    elif "E+" in text or text.startswith("#"):
        change = "changed" if text.startswith("#") else "rounded"
        problem = f"a spreadsheet {change} the start time of {file.title} to {text!r}"
        raise DataError(f"{problem}. Use the original export")
    else:
        origin = Origin(file.title, 1, line.number)
        start = parse_start(text, origin, remove_timezone(file.options)).values
    return localize_times(start, file.options, UTC)


def _parse_intervals(file: DeviceFile, header: Line, start: Times) -> list[Recording]:
    """Each row has a beat's time from the start, and the interval that ends at it."""
    (channel,) = SIGNALS["IBI"]
    if next(file.iterate_lines(header), None) is None:
        file.notes.add_warning(f"{file.title.name} has no beats")
        return []
    names = ["offset", channel.name]
    sheet = file.read_rows(header, header.delimiter, names, names)
    offsets, intervals = file.read_numbers(sheet, names).values()
    sheet.reject_rows(np.isnan(offsets), "cannot read the time of the beat")
    times = replace(start, values=start.values + np.round(offsets * SECOND))
    values = {channel: intervals}
    return [Recording(times, BEAT_STRIDE, values, sheet, is_binned=True)]


def name_record(path: Path, key: str) -> str:
    """A session is named by its files' names without the signal, or else by their directory."""
    if split_name(path)[1] == ".zip":
        return key
    directory, _, stem = key.rpartition("/")
    session = re.sub(SIGNAL_NAME, "", stem).strip("-_ .")
    parent = path.absolute().parent
    default = "e4" if parent == Path.home() else parent.name  # a home is named after its user
    return "/".join(filter(None, [directory, session])) or default


read = DeviceReader(parse_file, name_record=name_record)
