"""FIT activity and monitoring files, from Garmin and other makers."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from cotd.errors import DataError
from cotd.io.formats.channel import Channel
from cotd.io.formats.heads import HeadReader
from cotd.io.formats.members import Member, check_declared_sizes, open_members
from cotd.io.formats.privacy import redact_path
from cotd.io.formats.trackers import sleep
from cotd.io.formats.trackers.builder import build_readings
from cotd.io.formats.trackers.fit_counters import iterate_counter_series
from cotd.io.formats.trackers.fit_messages import LEVELS, FitFile, Table, decode_file, is_fit
from cotd.io.formats.trackers.record_ids import (
    FileGroup,
    Location,
    assign_record_ids,
    attach_groups,
    locate_member,
)
from cotd.io.formats.trackers.series import DISTANCE, Series
from cotd.io.parsing.dates import MINUTE, SECOND
from cotd.io.person import Person
from cotd.io.readings import Readings, Request

EMAIL_ADDRESS = re.compile(r"\S+@[^\s_]+")  # Garmin's account export names files after it
ARCHIVE_HEAD = re.compile(rb"(?im)\.fit(\.gz)?$|UploadedFiles.*\.zip$")
ACCOUNT_DIRECTORY = re.compile(r"(?i)di[-_]connect.*")  # of one person, with any devices
SLEEP_STAGES = {1: sleep.AWAKE, 2: sleep.LIGHT, 3: sleep.DEEP, 4: sleep.REM}


def matches_file(file: Path, read_head: HeadReader) -> bool:
    if file.suffix.lower() == ".zip":
        return bool(ARCHIVE_HEAD.search(read_head(file)))
    return is_fit(Member(file))


def read(request: Request) -> Readings:
    """Read one record for each directory with monitoring files, or else for each activity."""
    with open_members(request.files) as listed:
        members = [member for member in listed if member.suffix == ".fit"]
        check_declared_sizes(members)
        decoded = {member: _decode_member(member, request) for member in members}
        files = {member: file for member, file in decoded.items() if file.tables}
        if not files:
            raise DataError("the FIT files have no activity or monitoring readings")
        if count := len(decoded) - len(files):
            request.notes.add_info(f"{count:,} of the FIT files have no readings")
        groups = _group_files(files, request)
        owners = " ".join({file.owner_name for file in decoded.values()})
        for group in groups:
            group.person = Person(owners)
        ids, subjects = assign_record_ids(groups, "fit")
    items, first_ids = [], dict[object, str]()
    for index, (key, group) in enumerate(zip(ids, groups, strict=True)):
        parts = [files[member] for member in group.members]
        items += [([key], series) for series in _iterate_series(parts)]
        location, serial_number = group.location, parts[0].serial_number
        is_single_activity = location.names[-1] == group.members[0].stem
        if is_single_activity and serial_number and not location.subject:
            subjects[index] = first_ids.setdefault((location.names[:-1], serial_number), key)
    has_monitoring = not all(file.is_activity for file in files.values())
    readings = build_readings(items, request, MINUTE if has_monitoring else SECOND)
    return attach_groups(readings, groups, ids, subjects)


def _decode_member(member: Member, request: Request) -> FitFile:
    title = EMAIL_ADDRESS.sub("...", member.name)
    with redact_path(Path(member.name), title, request.notes) as notes:
        return decode_file(member, notes)


def _group_files(files: dict[Member, FitFile], request: Request) -> list[FileGroup]:
    pattern = request.options.name_pattern
    directories = {member: locate_member(member, "", pattern) for member in files}
    devices: dict[Location, set[int | None]] = {}  # the monitoring devices of each directory
    for member, file in files.items():
        if "monitoring" in file.tables:
            is_account = any(map(ACCOUNT_DIRECTORY.fullmatch, member.directories))
            device = None if is_account else file.serial_number
            devices.setdefault(directories[member], set()).add(device)
    groups: dict[Location, FileGroup] = {}
    for member, file in files.items():
        location = directories[member]
        serial_numbers = devices.get(location, set())
        if not location.is_explicit and len(serial_numbers) > 1:
            location = replace(location, variant=str(file.serial_number))
        elif not location.is_explicit and not serial_numbers and file.is_activity:
            location = replace(location, names=(*location.names, member.stem))
        groups.setdefault(location, FileGroup(location)).members.append(member)
    if any(len(each) > 1 and not location.is_explicit for location, each in devices.items()):
        problem = "a directory has the monitoring files of several devices, so each is a record"
        request.notes.add_warning(f"{problem}; to join them, give name_pattern an {{id}}")
    return list(groups.values())


def _iterate_series(files: list[FitFile]) -> Iterator[Series]:
    """Yield a record's channels. A file without a UTC offset takes that of the previous file."""
    files = sorted(files, key=lambda file: file.start_time)
    offset = next((file.utc_offset for file in files if file.utc_offset is not None), 0)
    by_device: dict[int | None, list[FitFile]] = {}
    latest: dict[Channel, tuple[float, int]] = {}  # the end and the rank of each amount so far
    for file in files:
        by_device.setdefault(file.serial_number, []).append(file)
        offset = offset if file.utc_offset is None else file.utc_offset
        for series in _iterate_file_series(file):
            if series.end is not None and len(files) > 1:
                # Only files that overlap need distinct ranks, and each rank costs a pass.
                end, rank = latest.get(series.channel, (-np.inf, 0))
                rank = rank + 1 if (series.time < end).any() else 0
                latest[series.channel] = max(end, float(series.end.max())), rank
                series = replace(series, source_rank=np.full(len(series.time), rank))
            yield replace(series, zone=offset * SECOND)
    for rank, device_files in enumerate(by_device.values(), len(files)):
        for series in iterate_counter_series(device_files):
            yield replace(series, source_rank=np.full(len(series.time), rank))


def _iterate_file_series(file: FitFile) -> Iterator[Series]:
    for name, table in file.tables.items():
        time = table["time"] * SECOND
        for channel in LEVELS[name]:
            if (is_present := ~np.isnan(table[channel.name])).any():
                yield Series(channel, time[is_present], table[channel.name][is_present])
        if name == "record" and (series := _convert_distance(table)):
            yield series
        elif name == "sleep_level":
            stages = np.array([SLEEP_STAGES.get(each, sleep.UNKNOWN) for each in table["level"]])
            intervals = Series(sleep.SLEEP, table["start"] * SECOND, table["level"], time)
            yield from sleep.split_sleep_stages(intervals, stages)


def _convert_distance(table: Table) -> Series | None:
    """Convert an activity's cumulative distance to the distance since the previous message."""
    time, total = table["time"], table["distance"]
    rows = np.flatnonzero(~np.isnan(total))
    rows = rows[np.argsort(time[rows], kind="stable")]
    if not len(rows):
        return None
    time, total = time[rows] * SECOND, total[rows]
    change = np.diff(total, prepend=0)
    # The total restarts with each sport of a multisport activity.
    values = np.where(change < -total, total, change).round(2)
    return Series(DISTANCE, np.append(time[0], time[:-1]), values, time)
