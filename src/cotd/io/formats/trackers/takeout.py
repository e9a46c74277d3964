"""Fitbit's export from Google Takeout or from the older account archive, zipped or not."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from cotd._utils.ragged import Floats
from cotd.errors import DataError, format_count, format_list, format_option
from cotd.io.files import split_name
from cotd.io.formats.base import TABLE_SUFFIXES
from cotd.io.formats.heads import HEAD_BYTES, HeadReader, normalize_head, read_head
from cotd.io.formats.members import Member, check_declared_sizes, open_members
from cotd.io.formats.trackers import sleep, takeout_csv, takeout_files
from cotd.io.formats.trackers.builder import build_readings, select_daily_channels
from cotd.io.formats.trackers.non_wear import MINUTES_PER_DAY, mask_unworn_days
from cotd.io.formats.trackers.record_ids import (
    DATE_IN_NAME,
    FileGroup,
    Location,
    assign_record_ids,
    attach_groups,
    locate_member,
)
from cotd.io.formats.trackers.series import Series
from cotd.io.formats.trackers.takeout_profile import (
    PROFILE_DIRECTORIES,
    PROFILE_NAME,
    find_profile,
    read_profile,
)
from cotd.io.formats.trackers.timestamps import convert_days_to_utc, convert_to_utc
from cotd.io.notes import Notes
from cotd.io.parsing.dates import DAY, HOUR, MINUTE, load_zone
from cotd.io.readings import Readings, Request
from cotd.io.tables import read_tables

EXPORT_PATH = re.compile(r"/(Takeout/(Fitbit|Google Health)|MyFitbitData)/|_GoogleData/")
DATA_DIRECTORIES = ("Global Export Data", "user-site-export", *PROFILE_DIRECTORIES)
KINDS = takeout_files.KINDS | takeout_csv.CSV_KINDS
# Longer names come first, since "heart_rate" is a prefix of "heart_rate_variability".
KIND_NAMES = sorted({name.removesuffix(takeout_csv.SUFFIX) for name in KINDS}, reverse=True)
KIND_IN_NAME = re.compile(rf"(?i)(daily_)?({'|'.join(KIND_NAMES)})")
DAILY_KINDS = {name for name, kind in KINDS.items() if kind.period == DAY}


def matches_file(file: Path, read_head: HeadReader) -> bool:
    """Match the data files, and the export's other files so that they are not read as tables."""
    suffix, path = split_name(file)[1], file.absolute()
    if suffix == ".zip":
        if not KIND_IN_NAME.search(read_head(file).decode()):
            return False
        with open_members([file]) as members:
            return any(map(_classify_member, members))
    if EXPORT_PATH.search(path.as_posix()):
        return True
    if any((path.parent.parent / name).is_dir() for name in DATA_DIRECTORIES):
        return True
    if suffix == ".json":
        is_series = takeout_files.SERIES_HEAD.match(read_head(file))
        return bool(is_series or takeout_files.classify_member(Member(file)))
    is_profile = file.name == PROFILE_NAME and b"timezone" in read_head(file)
    return is_profile or bool(takeout_csv.classify_table(Member(file), read_head(file)))


def _classify_member(member: Member) -> str | None:
    """Return a key of `KINDS`, or None for the export's other files."""
    if member.suffix not in TABLE_SUFFIXES:
        return takeout_files.classify_member(member)
    head = normalize_head(member.read_start(HEAD_BYTES)) if member.info else read_head(member.path)
    return takeout_csv.classify_table(member, head)


def read(request: Request) -> Readings:
    """Read one record for each person's files."""
    with open_members(request.files) as members:
        kinds = {member: kind for member in members if (kind := _classify_member(member))}
        if not kinds and all(split_name(file)[1] in TABLE_SUFFIXES for file in request.files):
            return read_tables(request)  # the export's other tables, given alone
        groups = _group_members(kinds, request)
        kinds = {member: kinds[member] for group in groups for member in group.members}
        if count := sum(m not in kinds and m.name != PROFILE_NAME for m in members):
            request.notes.add_info(
                f"did not read {format_count(count, 'other file')} of the export"
            )
        check_declared_sizes(list(kinds))
        profiles = {locate_member(m, "", None): m for m in members if m.name == PROFILE_NAME}
        zones = [_apply_profile(group, profiles, request) for group in groups]
        ids, subjects = assign_record_ids(groups, "fitbit")
        names = set(kinds.values())
        if names - DAILY_KINDS:
            kept = select_daily_channels(
                [KINDS[n].channel.name for n in names & DAILY_KINDS], request
            )
            names = {n for n in names if n not in DAILY_KINDS or KINDS[n].channel.name in kept}
        items = []
        for key, group, zone in zip(ids, groups, zones, strict=True):
            by_kind: dict[str, list[Member]] = {}
            for member in group.members:
                by_kind.setdefault(kinds[member], []).append(member)
            items += [([key], each) for each in _read_record(by_kind, names, zone, request)]
    readings = build_readings(items, request, DAY if names <= DAILY_KINDS else MINUTE)
    return attach_groups(readings, groups, ids, subjects)


def _group_members(kinds: dict[Member, str], request: Request) -> list[FileGroup]:
    """Return the records. A series in both forms is read from JSON, which merges devices."""
    if not kinds:
        expected = f"expected files named after {format_list(KIND_NAMES, len(KIND_NAMES))}"
        raise DataError(f"there is no Fitbit series that can be identified; {expected}")
    groups: dict[Location, FileGroup] = {}
    for member in kinds:
        # The name without its kind, its date and the number of a copy.
        label = re.sub(r"\(\d+\)$", "", KIND_IN_NAME.sub("", DATE_IN_NAME.sub("", member.stem)))
        location = locate_member(member, label, request.options.name_pattern)
        groups.setdefault(location, FileGroup(location)).members.append(member)
    for group in groups.values():
        copies = {kinds[member] + takeout_csv.SUFFIX for member in group.members}
        group.members = [member for member in group.members if kinds[member] not in copies]
    return list(groups.values())


def _apply_profile(
    group: FileGroup, profiles: dict[Location, Member], request: Request
) -> ZoneInfo | None:
    """Set the group's person, and return the zone of the options or else of the profile."""
    first, name = group.members[0], None
    if profile := profiles.get(locate_member(first, "", None)) or find_profile(first):
        group.person, name = read_profile(profile)
    name = request.options.timezone or name
    return load_zone(name) if name else None


def _read_record(
    files: dict[str, list[Member]], selected: set[str], zone: ZoneInfo | None, request: Request
) -> list[Series]:
    names, notes = sorted(selected & set(files)), request.notes
    utc, local = ([n for n in names if KINDS[n].is_utc == is_utc] for is_utc in (True, False))
    if utc and zone is None:
        option = format_option("timezone", "Europe/Paris")
        advice = f"There is no {PROFILE_NAME}, so give the person's zone, as in {option}"
        if local:
            problem = f"writes {format_list(utc)} in UTC but {format_list(local)} in local time"
            raise DataError(f"Fitbit {problem}. {advice}")
        notes.add_info(f"times and days are in UTC, as Fitbit writes them. {advice}")
    series: list[Series] = []
    for name in names:
        if name == "sleep":
            series += _read_sleep(files[name], zone)
        else:
            series += _read_series(files[name], name, zone, request)
    if "sedentary_minutes" in files and (zone or not utc):
        silent = replace(request, notes=Notes())
        (sedentary,) = _read_series(files["sedentary_minutes"], "sedentary_minutes", zone, silent)
        is_unworn = sedentary.values == MINUTES_PER_DAY
        series = mask_unworn_days(series, sedentary, is_unworn, notes)
    return series


def _read_series(
    members: list[Member], name: str, zone: ZoneInfo | None, request: Request
) -> Iterator[Series]:
    """Yield a series for each device, ranked if there are several."""
    parts: dict[str, list[tuple[Floats, Floats]]] = {}
    for member in members:
        if name in takeout_files.KINDS:
            parts.setdefault("", []).append(takeout_files.parse_series(member, KINDS[name]))
            continue
        for source, part in takeout_csv.iterate_sources(member, request.options, request.notes):
            parts.setdefault(source, []).append(part)
    for rank, source in enumerate(sorted(parts, key=takeout_csv.rank_source)):
        time, values = map(np.concatenate, zip(*parts[source], strict=True))
        series = _build_series(name, time, values, zone, request.notes)
        has_rank = len(parts) > 1 and series.channel.is_amount
        yield replace(series, source_rank=np.full(len(series.time), rank) if has_rank else None)


def _build_series(
    name: str, time: Floats, values: Floats, zone: ZoneInfo | None, notes: Notes
) -> Series:
    kind = KINDS[name]
    if kind.channel.is_amount:  # consecutive files overlap
        distinct = Series(kind.channel, time, values).drop_duplicates(notes)
        time, values = distinct.time, distinct.values
    if kind.period == DAY:
        time, end = convert_days_to_utc(time, zone)
        return Series(kind.channel, time, values, end, zone=zone)
    if not kind.is_utc:
        time = convert_to_utc(time, zone)
        notes.add_omitted_rows(int(np.isnan(time).sum()), f"of {name} that a clock change skips")
    series = Series(kind.channel, time, values, zone=zone or (0.0 if kind.is_utc else None))
    return replace(series, end=time + kind.period) if kind.period else series


def _read_sleep(members: list[Member], zone: ZoneInfo | None) -> Iterator[Series]:
    # A night at the boundary of two files is in both.
    logs = {k: v for m in members for k, v in takeout_files.parse_sleep_logs(m).items() if len(v)}
    if not logs:
        return
    time, duration, stages = np.concatenate(list(logs.values())).T
    # A log's times count from its start, so a night keeps its length across a clock change.
    starts = np.array([rows[0, 0] for rows in logs.values()])
    offsets = starts - convert_to_utc(starts, zone)
    offsets = np.where(
        np.isnan(offsets), starts - HOUR - convert_to_utc(starts - HOUR, zone), offsets
    )
    time = time - offsets.repeat([len(rows) for rows in logs.values()])
    intervals = Series(sleep.SLEEP, time, duration, time + duration, zone=zone)
    yield from sleep.split_sleep_stages(intervals, stages.astype(np.intp))
