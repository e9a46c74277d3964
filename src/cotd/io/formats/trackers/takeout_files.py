"""Recognizing and parsing the JSON files of a Fitbit export."""

import json
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from cotd._utils.ragged import Floats
from cotd.errors import DataError
from cotd.io.files import translate_read_errors
from cotd.io.formats.channel import HEART_RATE, RESTING_HEART_RATE, Channel
from cotd.io.formats.heads import normalize_head
from cotd.io.formats.members import Member
from cotd.io.formats.trackers import sleep
from cotd.io.formats.trackers.series import CALORIES, STEPS
from cotd.io.formats.trackers.timestamps import parse_fixed_format
from cotd.io.parsing.dates import DAY, MINUTE, SECOND

TIME_FORMAT = "%m/%d/%y %H:%M:%S"  # in every language
SERIES_HEAD = re.compile(rb'\A\s*\[\s*\{[^\]]*"dateTime"\s*:\s*"\d\d\\?/\d\d\\?/\d\d ')
SLEEP_HEAD = re.compile(rb'\A\s*\[\s*\{[^\]]*"dateOfSleep"')
HEAD_BYTES = 1000


@dataclass(frozen=True)
class FileKind:
    channel: Channel
    period: float = 0.0  # of one row; 0 for an instant
    is_utc: bool = False
    field: str | None = None  # of the value, where that is an object


KINDS = {
    "heart_rate": FileKind(HEART_RATE, 0.0, True, "bpm"),
    "steps": FileKind(STEPS, MINUTE, True),
    "distance": FileKind(Channel("distance", "cm", True), MINUTE, True),
    "calories": FileKind(CALORIES, MINUTE),
    "sleep": FileKind(sleep.SLEEP),
    "resting_heart_rate": FileKind(RESTING_HEART_RATE, DAY, field="value"),
    "demographic_vo2_max": FileKind(
        Channel("vo2_max", "mL/min/kg", minimum=1), DAY, field="demographicVO2Max"
    ),
    **{
        name: FileKind(Channel(name, "min", True), DAY)
        for level in ("sedentary", "lightly_active", "moderately_active", "very_active")
        for name in [f"{level}_minutes"]
    },
}
KIND_IN_NAME = re.compile(rf"(?i)({'|'.join(KINDS)})(?!_zones)")
VENDOR_FILE_NAME = re.compile(rf"({'|'.join(KINDS)})-\d{{4}}-\d\d-\d\d")


def classify_member(member: Member) -> str | None:
    """Return a key of `KINDS`. Only the name distinguishes steps, distance and calories."""
    if member.suffix != ".json":
        return None
    if match := VENDOR_FILE_NAME.fullmatch(member.stem):
        return match[1]
    head = normalize_head(member.read_start(HEAD_BYTES))
    if SLEEP_HEAD.match(head):
        return "sleep"
    if not SERIES_HEAD.match(head):
        return None
    if b'"bpm"' in head:
        return "heart_rate"
    match = KIND_IN_NAME.search(member.stem)
    return match[1].lower() if match else None


def _read_text(member: Member) -> str:
    content = member.read_content()
    return content.decode(json.detect_encoding(content))


def parse_series(member: Member, kind: FileKind) -> tuple[Floats, Floats]:
    """Return the times, as they are written, and the values."""
    errors = (pa.ArrowException, ValueError, KeyError, TypeError)
    with translate_read_errors(f"{member.name} as Fitbit JSON", *errors):
        # Arrow parses objects, and the file is one array.
        content = f'{{"rows":{_read_text(member)}}}'.encode()
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1)
        parsing = pyarrow.json.ParseOptions(newlines_in_values=True)
        table = pyarrow.json.read_json(pa.BufferReader(content), reading, parsing)
        if not len(rows := pc.list_flatten(table["rows"])):
            return np.zeros(0), np.zeros(0)
        texts, column = pc.struct_field(rows, "dateTime"), pc.struct_field(rows, "value")
        column = pc.struct_field(column, kind.field) if kind.field else column
        time = parse_fixed_format(texts, TIME_FORMAT)
        values = column.cast(pa.float64()).to_numpy()
    if len(invalid := np.flatnonzero(np.isnan(time))):
        text = texts[invalid[0]].as_py()
        raise DataError(f"{member.name} has dateTime {text!r}; expected MM/DD/YY HH:MM:SS")
    return time, values


def parse_sleep_logs(member: Member) -> dict[str, Floats]:
    """Return each log's rows of local start, duration and stage, by the log's start."""
    errors = (ValueError, KeyError, TypeError, AttributeError, RecursionError)
    with translate_read_errors(f"{member.name} as Fitbit sleep JSON", *errors):
        logs = json.loads(_read_text(member))
        return {log["startTime"]: _merge_short_wakes(log.get("levels") or {}) for log in logs}


def _merge_short_wakes(levels: dict[str, list[dict[str, str]]]) -> Floats:
    """Overlay "shortData", the wakes of up to 3 minutes, on the stages that contain them."""
    entries = [*(levels.get("data") or ()), *(levels.get("shortData") or ())]
    start = np.array([entry["dateTime"] for entry in entries], "M8[us]").astype(float)
    end = start + np.array([entry["seconds"] for entry in entries], float) * SECOND
    bounds = np.unique([start, end])
    result = np.full(max(len(bounds) - 1, 0), sleep.UNKNOWN)
    for entry, first, stop in zip(entries, *np.searchsorted(bounds, [start, end]), strict=True):
        result[first:stop] = sleep.FITBIT_STAGES.get(entry["level"], sleep.UNKNOWN)
    return np.column_stack([bounds[:-1], np.diff(bounds), result])
