"""Philips Actiwatch CSV files, as Actiware exports them in each of its languages."""

import re
from dataclasses import replace

import numpy as np

from cotd._utils.ragged import Mask
from cotd.io.formats.channel import Channel
from cotd.io.formats.sensors.actigraphy.channels import ACTIVITY, LIGHT, MARKER
from cotd.io.formats.sensors.clocks import read_epoch_times
from cotd.io.formats.sensors.device_file import CELL_BREAK, DeviceFile, Line, find_column
from cotd.io.formats.sensors.recordings import DeviceReader, Recording
from cotd.io.parsing.dates import SECOND
from cotd.io.person import Person
from cotd.io.sheet import Sheet

DATE, TIME = "(?:date|datum|data|fecha)", "(?:time|heure|zeit|uhrzeit|ora|hora|tijd)"
ACTIVITY_NAME = r"(?:a[ckt]tivit[^\s,;\"]{1,3}|actividad)"
HEADER = "^" + "".join(
    rf'(?=(?:.*[,;\t])?[ "]*{name}[ "]*(?:[,;\t]|$))' for name in (DATE, TIME, ACTIVITY_NAME)
)
HEAD_PATTERN = (
    rf"(?im)^\W*(?:actiware[- ]export|[^\n,;]{{0,40}}actiware[^\n,;]{{0,20}}\(vers"
    rf"|(?:line|ligne|zeile){CELL_BREAK}{DATE}{CELL_BREAK}{TIME}\b.*{ACTIVITY_NAME})"
).encode()
MAX_HEADER_LINES = 100_000
COLUMNS = {
    f"^{ACTIVITY_NAME}$": ACTIVITY,
    r"white|blanc|wei(ß|ss)|bianca|\bwit": LIGHT,
    r"\b(red|rouge|rotes|rossa|roja|rood)\b": Channel("red_light", "µW/cm²"),
    r"\b(green|verte|grünes|verde|groen)\b": Channel("green_light", "µW/cm²"),
    r"\b(blue?|bleue?|blaues|azul|blauw)\b": Channel("blue_light", "µW/cm²"),
    r"^(mar[kqc]|indicatore)": MARKER,
    r"^(sleep|sommeil|schlaf|sonno|sueño|slap|slaap)\w* ?/": Channel("wake", is_optional=True),
}
OFF_WRIST = "wrist|poignet|handgelenk|polso|muñeca|pols|niet-om"
INTERVAL_STATUS, EXCLUDED = "interval", "(?i)e[xs]clu|ausgeschl|ausschl|uitgesl"
EPOCH_LENGTH = r"^\W*(epoch length|longueur de la p|epochenl|lunghezza periodo)"
IDENTITY, FULL_NAME = r"identi", r"^(?!file|datei|anal)(.* )?(name|nom|nome|nombre|naam)\b"
BIRTH_DATE = "birth|naissance|geburt|nascita|nacimiento|geboorte"


def find_person(file: DeviceFile) -> Person:
    """Read the section of subject properties, which starts with the identity."""
    if (line := file.find_line(rf"^\W*{IDENTITY}")) is None:
        return Person()
    fields = {IDENTITY: " ".join(line.list_filled_cells()[1:2])}
    for each in file.iterate_lines(line):
        if "-----" in each.text or each.number > line.number + 15:
            break
        if len(cells := each.list_filled_cells()) > 1:
            fields[cells[0]] = cells[1]
    name, birth = (fields.get(find_column([*fields], p) or "", "") for p in (FULL_NAME, BIRTH_DATE))
    return Person.from_subject_field(fields[IDENTITY], name, birth)


def parse_file(file: DeviceFile) -> list[Recording]:
    header = file.require_line(HEADER, "table of epochs with their activity", MAX_HEADER_LINES)
    names, options = header.split_cells(), file.options
    _normalize_rows(file, header)
    channels = {n: each for pattern, each in COLUMNS.items() if (n := find_column(names, pattern))}
    off_wrist, status = find_column(names, OFF_WRIST), find_column(names, INTERVAL_STATUS)
    numeric = [name for name, channel in channels.items() if channel.is_requested(options)]
    numeric += [off_wrist] if off_wrist else []
    time_columns = [str(find_column(names, f"^{pattern}$")) for pattern in (DATE, TIME)]
    used = [*time_columns, *numeric, *filter(None, [status])]
    sheet = file.read_rows(header, header.delimiter, names, numeric, used)
    # Only the English version writes either order.
    date_order = None if time_columns[1].lower() == "time" else "dmy"
    times, stride = read_epoch_times(sheet, time_columns, options, date_order)
    numbers = file.read_numbers(sheet, numeric)
    values = {channel: numbers[name] for name, channel in channels.items() if name in numbers}
    recording = Recording(times, stride or _read_epoch_length(file), values, sheet)
    if off_wrist:
        recording = recording.mask_rows(numbers[off_wrist] == 1, "off-wrist", file)
    if status:
        recording = recording.mask_rows(_find_excluded_rows(sheet, status), "excluded", file)
    return [replace(recording, unused=[channel.name for channel in channels.values()])]


def _normalize_rows(file: DeviceFile, header: Line) -> None:
    """Translate the German NaN, and add the trailing delimiter that only the last row lacks."""
    content, delimiter = file.content, header.delimiter.encode()
    first = next(file.iterate_lines(header), header)
    if file.content.find(b"kZ", header.end) >= 0:
        content = content[: header.end] + content[header.end :].replace(b"kZ", b"NaN")
    last = content[content.rfind(b"\n", 0, -3) + 1 :]
    if first.text.endswith(header.delimiter) and not last.rstrip(b"\r\n").endswith(delimiter):
        content = content.rstrip(b"\r\n") + delimiter
    file.content = content


def _read_epoch_length(file: DeviceFile) -> float | None:
    line = file.find_line(rf"{EPOCH_LENGTH}\D*[1-9]")
    return int(re.findall(r"\d+", line.text)[0]) * SECOND if line else None


def _find_excluded_rows(sheet: Sheet, name: str) -> Mask:
    codes, texts = sheet.factorize_column(name)
    return np.array([*(bool(re.search(EXCLUDED, text)) for text in texts), False])[codes]


read = DeviceReader(parse_file, find_person)
