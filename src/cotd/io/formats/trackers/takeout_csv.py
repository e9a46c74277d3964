"""Recognizing and parsing the CSV series of a Fitbit export, whose times are in UTC."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from cotd._utils.ragged import Floats
from cotd.config import ReadOptions
from cotd.errors import format_list
from cotd.io.formats.channel import Channel
from cotd.io.formats.members import Member
from cotd.io.formats.privacy import redact_path
from cotd.io.formats.sensors.clocks import parse_timestamps, remove_timezone
from cotd.io.formats.sensors.device_file import DeviceFile
from cotd.io.formats.trackers.series import DISTANCE, FLOORS
from cotd.io.formats.trackers.takeout_files import KINDS, FileKind
from cotd.io.notes import Notes
from cotd.io.parsing.dates import MINUTE
from cotd.io.record_tables import ID_NAME

SUFFIX = ".csv"  # of a kind's name, which is otherwise that of the same series in JSON
SOURCE_COLUMN = "data source"
RMSSD = "root mean square of successive differences milliseconds"
# By the column that has the values.
COLUMN_KINDS = {
    "beats per minute": KINDS["heart_rate"],
    "steps": KINDS["steps"],
    "distance": FileKind(DISTANCE, MINUTE, True),
    "calories": replace(KINDS["calories"], is_utc=True),
    "floors": FileKind(FLOORS, MINUTE, True),
    "oxygen saturation percentage": FileKind(Channel("oxygen_saturation", "%", minimum=1), 0, True),
    RMSSD: FileKind(Channel("heart_rate_variability", "ms", minimum=1), 0, True),
}
RESTING = KINDS["resting_heart_rate"]  # its timestamp is only a label for the local day
CSV_KINDS = {kind.channel.name + SUFFIX: kind for kind in [*COLUMN_KINDS.values(), RESTING]}
HEADER = r'(^|[,;\t])[ "]*timestamp[ "]*([,;\t]|$)'
MAX_TITLE_LINES = 10
UTC_TIME = re.compile(rb"\dT[\d:.]+Z")
VENDOR_DIRECTORY = re.compile(r"_GoogleData\b")
OTHER_DEVICE = re.compile(r"(?i)mobiletrack|phone|health ?(connect|kit)")


def classify_table(member: Member, head: bytes) -> str | None:
    """Return a key of `CSV_KINDS`. `head` is as `read_head` returns it."""
    lines = head.decode(errors="replace").lower().split("\n")[:MAX_TITLE_LINES]
    header = next((line for line in lines if re.search(HEADER, line)), "")
    names = [name for cell in re.split("[,;\t]", header) if (name := cell.strip(' "'))]
    has_source = SOURCE_COLUMN in names
    columns = [name for name in names if name in COLUMN_KINDS]
    if len(columns) != 1 or any(map(ID_NAME.fullmatch, names)):
        return None
    # Early exports have no source.
    if not has_source and (_list_other_columns(names) or not UTC_TIME.search(head)):
        return None
    name = COLUMN_KINDS[columns[0]].channel.name
    if name == "heart_rate" and "resting" in member.stem.lower():
        return RESTING.channel.name + SUFFIX
    if re.match(rf"{name}_\d{{4}}-\d\d-\d\d", member.stem):
        return name + SUFFIX
    # Any table may have "timestamp,steps", and so may the export's other files.
    is_other = any(map(VENDOR_DIRECTORY.search, member.directories)) or "live_pace" in member.stem
    return name + SUFFIX if (has_source or " " in columns[0]) and not is_other else None


def _list_other_columns(names: list[str]) -> list[str]:
    known = ("", "timestamp", SOURCE_COLUMN, "standard deviation milliseconds", *COLUMN_KINDS)
    return [name for name in names if name not in known]


def iterate_sources(
    member: Member, options: ReadOptions, notes: Notes
) -> Iterator[tuple[str, tuple[Floats, Floats]]]:
    """Yield the name, the times and the values of each device."""
    with redact_path(member.path, member.name, notes) as file_notes:
        file = DeviceFile.from_member(member, Path(member.name), options, file_notes)
        header = file.require_line(HEADER, "'timestamp' column")
        if next(file.iterate_lines(header), None) is None:  # the export has such files
            return
        names = [name.lower() for name in header.split_cells()]
        numeric = [name for name in names if name in COLUMN_KINDS]
        if others := _list_other_columns(names):
            file_notes.add_info(f"did not use the columns {format_list(others)}")
        sheet = file.read_rows(header, header.delimiter, names, numeric)
        time = parse_timestamps(sheet, ["timestamp"], remove_timezone(options)).values
        (values,) = file.read_numbers(sheet, numeric).values()
    if SOURCE_COLUMN not in names:
        yield "", (time, values)
        return
    codes, sources = sheet.factorize_column(SOURCE_COLUMN)
    for code in np.unique(codes):
        yield [*sources, ""][code], (time[codes == code], values[codes == code])


def rank_source(source: str) -> tuple[bool, str]:
    """Return a sort key that puts trackers before phones and other apps."""
    return bool(OTHER_DEVICE.search(source)), source
