"""Extracting the timed readings of a FIT file."""

import struct
from dataclasses import dataclass, field

import numpy as np

from cotd._utils.ragged import Floats
from cotd.errors import DataError
from cotd.io.files import translate_read_errors
from cotd.io.formats.channel import HEART_RATE, RESTING_HEART_RATE, TEMPERATURE, Channel
from cotd.io.formats.members import Member
from cotd.io.formats.trackers.fit_protocol import (
    SIGNATURE,
    FitMessages,
    compute_crc,
    expand_timestamps,
)
from cotd.io.notes import Notes

MAX_FIT_BYTES = 20_000_000  # about a week at 1 Hz
FIT_EPOCH = 631_065_600  # 1989-12-31, in seconds since 1970
MIN_TIMESTAMP = 0x10000000  # smaller values count from when the device was switched on
MAX_UTC_OFFSET, UTC_OFFSET_UNIT = 15 * 3600, 900
LOCAL_TIME_MESSAGES = ("activity", "monitoring_info", "monitoring", "timestamp_correlation")
ROUTE_FILE_TYPES = (6, 34)  # courses and segments, whose records are planned
SLEEP_EVENT, START_EVENT_TYPE = 74, 0
RESPIRATION_RATE = Channel("respiration_rate", "1/min", minimum=1)

# Each channel's fields, of which the first that a message has is used. Positions are never read,
# since they identify a person's home.
LEVELS = {
    "record": {
        HEART_RATE: ["heart_rate"],
        Channel("speed", "m/s"): ["enhanced_speed", "speed"],
        Channel("altitude", "m"): ["enhanced_altitude", "altitude"],
        Channel("cadence", "rpm"): ["cadence"],
        Channel("power", "W"): ["power"],
        TEMPERATURE: ["temperature"],
        Channel("core_temperature", "°C", minimum=1): ["core_temperature"],
        RESPIRATION_RATE: ["enhanced_respiration_rate", "respiration_rate"],
    },
    "monitoring": {HEART_RATE: ["heart_rate"], TEMPERATURE: ["temperature"]},
    "stress_level": {Channel("stress", minimum=0): ["stress_level_value"]},
    "respiration_rate": {RESPIRATION_RATE: ["respiration_rate"]},
    "spo2_data": {Channel("oxygen_saturation", "%", minimum=1): ["reading_spo2"]},
    "monitoring_hr_data": {RESTING_HEART_RATE: ["current_day_resting_heart_rate"]},
    "hrv_value": {Channel("heart_rate_variability", "ms", minimum=1): ["value"]},
    "sleep_level": {},
}
COUNTER_FIELDS = ("cycles_16", "distance", "distance_16", "active_calories")

type Table = dict[str, Floats]  # by the name of a channel or a field; "time" is in Unix seconds


@dataclass
class FitFile:
    tables: dict[str, Table] = field(default_factory=dict)  # by message
    utc_offset: int | None = None  # in seconds
    serial_number: int | None = None
    owner_name: str = ""

    @property
    def is_activity(self) -> bool:
        return "record" in self.tables

    @property
    def start_time(self) -> float:
        return min(float(table["time"][0]) for table in self.tables.values())


def is_fit(member: Member) -> bool:
    return member.suffix == ".fit" and member.read_start(12)[8:] == SIGNATURE


def decode_file(member: Member, notes: Notes) -> FitFile:
    content = member.read_content(MAX_FIT_BYTES)
    if content[8:12] != SIGNATURE:
        raise DataError(f"{member.name} does not have the header of a FIT file")
    if content[-2:] != b"\0\0" and compute_crc(content):  # zero: not computed
        raise DataError(f"{member.name} is corrupt or incomplete: its checksum does not match")
    with translate_read_errors(f"{member.name} as FIT", ValueError, IndexError, struct.error):
        messages = FitMessages(content)
    result = FitFile(owner_name=" ".join(messages.read_texts("user_profile", "friendly_name")))
    if np.isin(messages.read_field("file_id", "type"), ROUTE_FILE_TYPES).any():
        return result
    result.serial_number = _find_first_value(messages.read_field("file_id", "serial_number"))
    times, untimed_count = _read_times(messages), 0
    result.utc_offset = _find_utc_offset(messages, times)
    for name in LEVELS:
        rows = messages.find_rows(name)
        is_timed = times[rows] >= MIN_TIMESTAMP
        untimed_count += int((~is_timed).sum())
        if is_timed.any():
            table = _read_columns(messages, name, times + FIT_EPOCH)
            result.tables[name] = {key: column[rows[is_timed]] for key, column in table.items()}
    if untimed_count:
        notes.add_warning(f"left out {untimed_count:,} FIT messages that have no date")
    return result


def _read_times(messages: FitMessages) -> Floats:
    """Return each message's time, or else the last before it."""
    times = messages.read_timestamps()
    rows = np.union1d(messages.find_rows("monitoring"), messages.find_rows("monitoring_info"))
    seconds = messages.read_field("monitoring", "timestamp_16")[rows]
    minutes = messages.read_field("monitoring", "timestamp_min_8")[rows]
    # A device may write a reading up to an hour after a later one.
    times[rows] = expand_timestamps(
        times[rows],
        _merge_columns(seconds, minutes * 60),
        np.where(np.isnan(seconds), 60 << 8, 1 << 16),
        np.where(np.isnan(seconds), 59, 3599),
    )
    stress_times = messages.read_field("stress_level", "stress_level_time")
    return _merge_columns(stress_times, _fill_forward(times))


def _find_utc_offset(messages: FitMessages, times: Floats) -> int | None:
    local = _merge_columns(
        *(messages.read_field(m, "local_timestamp") for m in LOCAL_TIME_MESSAGES)
    )
    offsets = np.round((local - times) / UTC_OFFSET_UNIT) * UTC_OFFSET_UNIT
    return _find_first_value(offsets[np.abs(offsets) <= MAX_UTC_OFFSET])


def _read_columns(messages: FitMessages, name: str, times: Floats) -> Table:
    """Return the columns of the message `name`, with a row for every message of the file."""

    def read_field(field_name: str) -> Floats:
        return messages.read_field(name, field_name)

    table = {c.name: _merge_columns(*map(read_field, fields)) for c, fields in LEVELS[name].items()}
    table["time"] = times
    if name == "record":
        speed, distance = _unpack_speed_and_distance(read_field("compressed_speed_distance"))
        table["speed"] = _merge_columns(table["speed"], speed)
        table["distance"] = _merge_columns(read_field("distance"), distance)
    elif name == "monitoring":
        table |= {each: read_field(each) for each in COUNTER_FIELDS}
        table["steps"] = messages.read_raw_field(name, "cycles")  # half cycles are steps
        packed = read_field("current_activity_type_intensity")
        table["activity_type"] = _merge_columns(read_field("activity_type"), packed % 32)
    elif name == "sleep_level":
        table |= {"level": read_field(name), "start": _find_stage_starts(messages, times)}
    return table


def _unpack_speed_and_distance(packed: Floats) -> tuple[Floats, Floats]:
    """Old devices write 12 bits of cm/s, and the lowest 12 bits of a total in 1/16 m."""
    distance, speed = np.divmod(packed, 1 << 12)
    rows = ~np.isnan(packed)
    distance[rows] = np.cumsum(np.diff(distance[rows], prepend=0) % (1 << 12))
    return speed / 100, distance / 16


def _find_stage_starts(messages: FitMessages, times: Floats) -> Floats:
    """A stage is timed by its end, and starts with the previous stage's end or with the sleep."""
    is_start = messages.read_field("event", "event") == SLEEP_EVENT
    is_start &= messages.read_field("event", "event_type") == START_EVENT_TYPE
    bounds = np.union1d(times[is_start], times[messages.find_rows("sleep_level")])
    return np.append(np.nan, bounds)[np.searchsorted(bounds, times)]


def _merge_columns(first: Floats, *others: Floats) -> Floats:
    """Return the first value in each row that is not NaN."""
    for other in others:
        first = np.where(np.isnan(first), other, first)
    return first


def _fill_forward(values: Floats) -> Floats:
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]


def _find_first_value(values: Floats) -> int | None:
    return next(map(int, values[~np.isnan(values)]), None)
