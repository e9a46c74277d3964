"""Collecting the recordings in devices' files into `Readings`."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import UTC
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from cotd._utils.durations import format_duration
from cotd._utils.ragged import Floats
from cotd.config import ReadOptions
from cotd.errors import DataError, format_count, format_list, format_option
from cotd.io.channels import is_selected
from cotd.io.files import read_bytes
from cotd.io.formats.channel import Channel, register_channels
from cotd.io.formats.privacy import assign_subjects, compute_alias
from cotd.io.formats.sensors.clocks import RegularTimes
from cotd.io.formats.sensors.device_file import DeviceFile
from cotd.io.notes import Notes
from cotd.io.parsing.times import TimeKind, Times
from cotd.io.person import Person
from cotd.io.readings import Block, Readings, Request
from cotd.io.sheet import Sheet

MAX_WORKERS = 8  # each holds the text of one file


@dataclass(frozen=True)
class Recording:
    """Channels that share their times."""

    times: Times
    stride: float | None  # None if the file has too few rows to show it
    values: dict[Channel, Floats]
    sheet: Sheet  # locates the rows, for messages
    is_binned: bool = False  # `stride` is a bin that holds at most one reading
    unused: list[str] = field(default_factory=list)

    def mask_rows(self, is_masked: np.ndarray, reason: str, file: DeviceFile) -> Recording:
        if not is_masked.any():
            return self
        count = format_count(int(is_masked.sum()), "row")
        file.notes.add_info(f"{file.title.name}: {count} marked as {reason}, read as missing")
        values = {key: np.where(is_masked, np.nan, each) for key, each in self.values.items()}
        return replace(self, values=values)


@dataclass(frozen=True)
class ParsedFile:
    key: str
    person: Person
    recordings: list[Recording]
    notes: Notes


@dataclass(frozen=True)
class DeviceReader:
    """A format's `read` function, built from functions of one file."""

    parse_file: Callable[[DeviceFile], list[Recording]]
    find_person: Callable[[DeviceFile], Person] = lambda _: Person()
    name_record: Callable[[Path, str], str] = lambda _, key: key  # joins the files of a session
    alias_prefix: str = "record"
    private_file_name: str = ""  # matches the vendor's file names that have the person's name

    def __call__(self, request: Request) -> Readings:
        ids, _ = request.parse_file_names()
        worker_count = min(pa.cpu_count(), MAX_WORKERS)
        read_file = partial(self._read_file, request.options)
        with ThreadPoolExecutor(worker_count) as pool:
            results = list(pool.map(read_file, request.files, ids, buffersize=2 * worker_count))
        ids, people = [each.key for each in results], [each.person for each in results]
        recordings = [(each.key, recording) for each in results for recording in each.recordings]
        for each in results:
            request.notes.messages += each.notes.messages
            request.notes.warnings += each.notes.warnings
        if not recordings:
            raise DataError(f"there are no readings in {format_list(ids)}")
        readings = collect_recordings(recordings, request)
        readings.subjects = assign_subjects(request, people, ids)
        readings.owners = dict(zip(request.files, zip(ids, people, strict=True), strict=True))
        return readings

    def _read_file(self, options: ReadOptions, path: Path, key: str) -> ParsedFile:
        """Each file has its own notes, so that their order does not depend on the threads."""
        file = DeviceFile(path, options, Notes())
        person = self.find_person(file)
        if "{id}" not in (options.name_pattern or ""):
            key = self.name_record(path, key)
        key = self._hide_person(file, key, person)
        # Without their cells, which would otherwise stay in memory for all the files.
        recordings = [
            replace(each, sheet=replace(each.sheet, table=pa.table({})))
            for each in self.parse_file(file)
        ]
        return ParsedFile(key, person, recordings, file.notes)

    def _hide_person(self, file: DeviceFile, key: str, person: Person) -> str:
        """Set the file's title, and return its id, without the person's name."""
        is_private = bool(
            self.private_file_name and re.search(self.private_file_name, file.path.name)
        )
        if is_private or person.appears_in(key):
            key = compute_alias(read_bytes(file.path), self.alias_prefix)
        is_private = is_private or person.appears_in(file.path.name)
        if is_private or person.appears_in(str(file.path)):
            file.title = Path(key if is_private else file.path.name)
        return key


def collect_recordings(recordings: list[tuple[str, Recording]], request: Request) -> Readings:
    """Build the readings of (id, recording) pairs."""
    options = request.options
    readings = Readings([], _merge_kinds(recordings), order=list(dict(recordings)))
    readings.absent_is_missing = True
    step = None
    if options.step and readings.kind.unit is not None:
        step = readings.kind.convert_duration(options.step, "step")
    strides: dict[str, set[float]] = {}
    for key, recording in recordings:
        selected = {
            channel: values
            for channel, values in recording.values.items()
            if channel.is_requested(options) and is_selected(channel.name, options)
        }
        names = [*(c.name for c in recording.values if c not in selected), *recording.unused]
        readings.unused += [name for name in names if name not in readings.unused]
        register_channels(readings, selected)
        if recording.stride:
            for channel in selected:
                strides.setdefault(channel.name, set()).add(recording.stride)
        if selected:
            readings.blocks.append(_build_block(key, recording, selected, step))
    if not readings.blocks:
        found = format_list(readings.unused, 30)
        raise DataError(f"no channel is left to read; the files have {found}")
    # The fastest channel sets the step, at the longest epoch that any file has for it.
    if fastest := min(strides.values(), key=max, default=None):
        readings.stride = max(fastest)
        is_bin = any(r.is_binned and r.stride == readings.stride for _, r in recordings)
        readings.align = "floor" if is_bin or len(fastest) > 1 else "nearest"
        if len(fastest) > 1:
            _report_mixed_strides(fastest, readings.kind, request)
    return readings


def _merge_kinds(recordings: list[tuple[str, Recording]]) -> TimeKind:
    first = recordings[0][1].times.kind
    for key, recording in recordings:
        recording.times.kind.check_comparable(first, f"the time of {key!r}", same_unit=True)
    zones = {recording.times.kind.zone for _, recording in recordings}
    return first if len(zones) == 1 else replace(first, zone=UTC)


def _build_block(
    key: str, recording: Recording, values: dict[Channel, Floats], step: float | None
) -> Block:
    time, stride, end = recording.times.values, recording.stride, None
    # An epoch's amount is divided among the steps that the epoch overlaps.
    if step and stride and any(channel.is_amount for channel in values):
        end = time + stride if step % stride or time[0] % stride else None
    columns = [channel.mask_invalid_values(each) for channel, each in values.items()]
    rows = columns[0][:, None] if len(columns) == 1 else np.stack(columns, axis=1)
    names, record = [channel.name for channel in values], np.broadcast_to(np.int32(0), len(time))
    return Block(
        [key],
        record,
        time,
        names,
        rows,
        where=recording.sheet.describe_rows,
        end=end,
        units=[channel.unit for channel in values],
        utc_offset=recording.times.utc_offset,
        is_regular=isinstance(recording.times, RegularTimes),
    )


def _report_mixed_strides(strides: set[float], kind: TimeKind, request: Request) -> None:
    if not request.options.step:
        steps = [format_duration(kind.convert_stride(each) or 1.0) for each in sorted(strides)]
        problem = f"the files have different steps ({', '.join(steps)}), so the longest is used"
        request.notes.add_warning(f"{problem}; choose with {format_option('step', steps[-1])}")
