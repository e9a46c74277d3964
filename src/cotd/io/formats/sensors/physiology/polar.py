"""Polar exports: RR intervals, Flow sessions, HRM files and Sensor Logger signals."""

import re
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

import numpy as np

from cotd._utils.durations import UNITS
from cotd._utils.ragged import Floats
from cotd.errors import DataError
from cotd.io.formats.channel import HEART_RATE, Channel
from cotd.io.formats.sensors.clocks import (
    BEAT_STRIDE,
    RegularTimes,
    build_regular_times,
    estimate_stride,
    parse_start,
    parse_timestamps,
    round_stride,
)
from cotd.io.formats.sensors.device_file import CELL_BREAK, DeviceFile, Line, find_column
from cotd.io.formats.sensors.recordings import DeviceReader, Recording
from cotd.io.parsing.dates import SECOND
from cotd.io.parsing.times import TimeKind, Times, read_times
from cotd.io.person import Person
from cotd.io.sheet import Origin, Sheet

FLOW_SUMMARY = rf"^\W*Name{CELL_BREAK}Sport{CELL_BREAK}Date"
FLOW_HEADER = rf"^\W*Sample rate{CELL_BREAK}Time"
RR_HEADER = rf"^\W*duration{CELL_BREAK}offline"
LOGGER_HEADER = rf"^\W*Phone timestamp{CELL_BREAK}"
HRM_HEADER = r"^\[Params\]"
# A bare list is recognised by values of 300 to 1,999 ms: five in a row, or all of three or four.
# Artefacts of any size may precede them.
_INTERVAL = r'[ "]*(?:[3-9]|1\d)\d\d(?:[.,]\d+)?[ "]*(?:[\r\n]+|\Z)'
HEAD_PATTERN = (
    rf"(?im){FLOW_SUMMARY}|{RR_HEADER}|{LOGGER_HEADER}|{HRM_HEADER}"
    rf"|\A\s*(?:\d{{3,5}}\n+){{0,20}}?(?:{_INTERVAL}){{3}}(?:{_INTERVAL}|\Z){{2}}"
).encode()
COMPANIONS = r"^MARKER_.*\.txt$"
RR_INTERVAL = Channel("rr_interval", "ms")
BLOCKER = Channel("blocker")  # 1 where an optical sensor marks its interval as invalid
CHANNEL_NAMES = {"distances": "distance", "temperatures": "temperature"}
LOGGER_SIGNAL = r"_(ECG|ACC|GYRO|MAGN?|PPG|PPI|HR|RR)$"
AXIS_PREFIXES = {"mg": "acc", "dps": "gyro", "G": "mag"}
TITLE_LINES = 5  # the header is among the first lines
MAX_INTERVAL_SECONDS = 100  # a list with no larger value is in seconds
HRM_RR_INTERVAL = 238  # the value of "Interval" in a file of RR intervals


def find_person(file: DeviceFile) -> Person:
    if summary := file.find_line(FLOW_SUMMARY, TITLE_LINES):
        return Person(next(file.iterate_lines(summary), summary).split_cells(summary.delimiter)[0])
    return Person()


def parse_file(file: DeviceFile) -> list[Recording]:
    if summary := file.find_line(FLOW_SUMMARY, TITLE_LINES):
        return [_parse_flow_session(file, summary)]
    if header := file.find_line(LOGGER_HEADER, TITLE_LINES):
        return [_parse_logger_signal(file, header)]
    if file.find_line(HRM_HEADER, TITLE_LINES):
        return [_parse_hrm(file)]
    if header := file.find_line(RR_HEADER, TITLE_LINES):
        sheet = file.read_rows(header, header.delimiter, ["duration", "offline"], ["duration"])
        intervals, offline = file.read_numbers(sheet, ["duration", "offline"]).values()
        beats = _build_beats(file, sheet, intervals, header.number)
        return [beats.mask_rows(offline == 1, "offline", file)]
    file.require_line(r'^[ "]*\d+([.,]\d+)?[ "]*$', "Polar header or RR interval", 1)
    sheet = file.read_rows(None, "\t", [RR_INTERVAL.name], [RR_INTERVAL.name])
    (intervals,) = file.read_numbers(sheet, [RR_INTERVAL.name]).values()
    unit = "s" if np.fmax.reduce(intervals) < MAX_INTERVAL_SECONDS else "ms"
    file.notes.add_info(f"read a list of numbers as RR intervals in {unit}")
    return [_build_beats(file, sheet, intervals * 1000 if unit == "s" else intervals, None)]


def _build_beats(
    file: DeviceFile, sheet: Sheet, intervals: Floats, header_number: int | None
) -> Recording:
    """Each beat is one step or, with the `step` option, is timed by the intervals before it."""
    beat_count, values = file.count_samples(sheet, header_number), {RR_INTERVAL: intervals}
    if file.options.step:
        sheet.reject_rows(np.isnan(intervals), "step needs every interval, but one is missing")
        times = Times((np.cumsum(intervals) - intervals) / 1000, TimeKind(unit=UNITS["s"]))
        return Recording(times, BEAT_STRIDE / SECOND, values, sheet, is_binned=True)
    indices = _build_indices(1 << beat_count.bit_length())[:beat_count]
    times = RegularTimes(indices, TimeKind(is_row_index=True))
    return Recording(times, 1.0, values, sheet)


@lru_cache(maxsize=2)
def _build_indices(count: int) -> Floats:
    """Return a read-only range that files share, since a copy is as large as their intervals."""
    return np.broadcast_to(np.arange(count, dtype=float), count)


def _describe_column(column: str) -> Channel:
    """Split a name such as "HR (bpm)" or "X [mg]" into a channel and its unit."""
    label, unit, *_ = *re.split(r"\s*[(\[]|[)\]]", column), None
    name = "_".join(re.findall(r"\w+", str(label).lower()))
    if name == "hr":
        return HEART_RATE
    if name in ("x", "y", "z") and unit in AXIS_PREFIXES:
        name = f"{AXIS_PREFIXES[unit]}_{name}"
    return Channel(CHANNEL_NAMES.get(name, name), f"°{unit}" if unit in ("C", "F") else unit)


def _read_filled_columns(file: DeviceFile, sheet: Sheet, names: list[str]) -> dict[Channel, Floats]:
    columns = file.read_numbers(sheet, names).items()
    return {_describe_column(name): each for name, each in columns if not np.isnan(each).all()}


def _parse_flow_session(file: DeviceFile, summary: Line) -> Recording:
    header = file.require_line(FLOW_HEADER, "table of samples")
    row = next(file.iterate_lines(summary))
    keys = map(str.lower, summary.split_cells())
    fields = dict(zip(keys, row.split_cells(summary.delimiter), strict=False))
    text = f"{fields.get('date')} {fields.get('start time')}"
    start = parse_start(text, Origin(file.title, 1, row.number), file.options, "dmy")
    names = header.split_cells()
    # The pace repeats the speed, as minutes and seconds.
    numeric = [name for name in names[2:] if name and not name.lower().startswith("pace")]
    sheet = file.read_rows(header, header.delimiter, names, numeric)
    elapsed = read_times(sheet, names[1], file.options, [np.zeros(len(sheet), np.int32)])
    is_untimed = np.isnan(elapsed.values) | (elapsed.kind.unit != UNITS["h"])
    sheet.reject_rows(is_untimed, "cannot read the elapsed time")
    values = _read_filled_columns(file, sheet, numeric)
    times = replace(start, values=start.values + np.round(elapsed.values * 3600) * SECOND)
    return Recording(times, estimate_stride(times.values) or SECOND, values, sheet)


def _parse_logger_signal(file: DeviceFile, header: Line) -> Recording:
    names = header.split_cells()
    numeric = [n for n in dict.fromkeys(names) if n and not re.search("(?i)timestamp|count", n)]
    sensor_clock = find_column(names, r"timestamp \[ns\]")
    sheet = file.read_rows(header, header.delimiter, names, numeric)
    values = _read_filled_columns(file, sheet, numeric)
    if not sensor_clock or len(sheet) < 2:
        times = parse_timestamps(sheet, names[:1], file.options)
        has_beats = any(c.name.endswith("interval") and c.unit == "ms" for c in values)
        if not has_beats:
            return Recording(times, SECOND, values, sheet)
        is_blocked = values.pop(BLOCKER, np.zeros(len(sheet))) == 1
        times = _separate_beats(times)
        beats = Recording(times, BEAT_STRIDE, values, sheet, is_binned=True)
        return beats.mask_rows(is_blocked, "disturbed by movement", file)
    # The phone's clock has the jitter of each transmission, and the sensor's has no date.
    start = parse_timestamps(sheet.head(1), names[:1], file.options)
    nanoseconds = file.read_numbers(sheet, [sensor_clock])[sensor_clock]
    gaps = np.diff(nanoseconds, prepend=-np.inf)
    sheet.reject_rows(~(gaps > 0), f"{sensor_clock!r} does not increase")
    times = replace(start, values=start.values + (nanoseconds - nanoseconds[0]) / 1000)
    return Recording(times, round_stride(float(np.median(gaps[1:])) / 1000), values, sheet)


def _separate_beats(times: Times) -> Times:
    """Move beats that arrived in one transmission back, so that each has a step of its own."""
    if (np.diff(times.values) < 0).any():
        return times
    minimum_offsets = np.arange(len(times.values)) * BEAT_STRIDE
    latest = np.minimum.accumulate((times.values - minimum_offsets)[::-1])[::-1]
    return replace(times, values=latest + minimum_offsets)


def _parse_hrm(file: DeviceFile) -> Recording:
    data = file.require_line(r"^\[HRData\]", "[HRData] section", 10_000)
    lines = takewhile(
        lambda line: "=" in line.text, file.iterate_lines(file.find_line(HRM_HEADER, TITLE_LINES))
    )
    fields = dict(line.text.strip().split("=", 1) for line in lines)
    if not re.fullmatch(r"[1-9]\d*", interval := fields.get("Interval", "")):
        raise DataError(f"{file.title} has Interval={interval!r}; expected a number of seconds")
    sheet = file.read_rows(data, "\t", ["value"], ["value"])
    (values,) = file.read_numbers(sheet, ["value"]).values()
    if int(interval) == HRM_RR_INTERVAL:
        return _build_beats(file, sheet, values, data.number)
    if len(sheet.names) > 1:
        file.notes.add_info("read only the heart rate of an HRM file")
    text = f"{fields.get('Date')} {fields.get('StartTime', '').partition('.')[0].zfill(8)}"
    start, stride = parse_start(text, Origin(file.title, 1), file.options), int(interval) * SECOND
    times = build_regular_times(start, file.count_samples(sheet, data.number), stride)
    return Recording(times, stride, {HEART_RATE: values}, sheet)


def name_record(_: Path, key: str) -> str:
    """Sensor Logger writes a file for each signal, named Polar_MODEL_DEVICE_DATE_TIME_SIGNAL."""
    return re.sub(rf"(?<=_\d{{8}}_\d{{6}}){LOGGER_SIGNAL}", "", key)


read = DeviceReader(parse_file, find_person, name_record)
