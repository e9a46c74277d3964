"""Apple Health: export.xml, its zip archive, and CSV files of its rows."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cotd._utils.ragged import Mask
from cotd.errors import DataError, format_list, format_option
from cotd.io.files import split_name
from cotd.io.formats.channel import Channel
from cotd.io.formats.heads import HeadReader
from cotd.io.formats.members import Member, check_declared_sizes, open_members
from cotd.io.formats.privacy import redact_path
from cotd.io.formats.trackers import apple_csv, apple_types, apple_xml, sleep
from cotd.io.formats.trackers.apple_rows import Samples, SampleType
from cotd.io.formats.trackers.builder import build_readings
from cotd.io.formats.trackers.record_ids import (
    FileGroup,
    Location,
    assign_record_ids,
    attach_groups,
    compute_group_alias,
    locate_member,
)
from cotd.io.formats.trackers.series import Series
from cotd.io.notes import Notes
from cotd.io.parsing.dates import HOUR, MINUTE
from cotd.io.person import Person
from cotd.io.readings import Readings, Request
from cotd.io.sheet import Origin, Sheet

EXPORT_DIRECTORY = "apple_health_export"
COMPANION_DIRECTORIES = ("electrocardiograms", "clinical-records")  # their files name the person


def matches_file(file: Path, read_head: HeadReader) -> bool:
    suffix = split_name(file)[1]
    if _is_companion(file):
        return True
    if suffix not in (".xml", ".zip"):
        return suffix != ".json" and bool(apple_csv.HEADER_PATTERN.search(read_head(file)))
    if suffix == ".zip" and b".xml" not in read_head(file).lower():
        return False
    with open_members([file]) as members:
        return any(map(apple_xml.is_export, members))


def _is_companion(file: Path) -> bool:
    if file.name.lower().endswith("_cda.xml"):  # a second copy of some of the samples
        return True
    if file.name.startswith("HKWorkout"):  # summaries, beside a CSV for each sample type
        return any(apple_csv.TYPE_IN_NAME.match(each.name) for each in file.parent.iterdir())
    return file.parent.name in COMPANION_DIRECTORIES and any(file.parent.parent.glob("*.xml"))


def read(request: Request) -> Readings:
    """Read one record for each export, or for each directory of CSV files."""
    reader = AppleReader(request)
    files = [file for file in request.files if not _is_companion(file)]
    with open_members(files) as members:
        exports = [m for m in members if apple_xml.is_export(m)]
        check_declared_sizes(exports)
        if others := {file for file in files if split_name(file)[1] in (".xml", ".zip")} - {
            member.path for member in exports
        }:
            raise DataError(f"{min(others).name} has no <HealthData> element of Apple Health")
        tables = [m for m in members if not m.info and m.suffix not in (".xml", ".json")]
        for member in [*exports, *tables]:
            reader.add_member(member)
        ids, subjects = assign_record_ids(list(reader.groups.values()), "apple")
    items = [
        ([key], series)
        for key, samples in zip(ids, reader.samples.values(), strict=True)
        for series in _iterate_series(samples, request)
    ]
    readings = build_readings(items, request, HOUR)
    return attach_groups(readings, reader.groups.values(), ids, subjects)


class AppleReader:
    def __init__(self, request: Request) -> None:
        self.options, self.notes = request.options, request.notes
        self.groups: dict[Location, FileGroup] = {}
        self.samples: dict[Location, Samples] = {}

    def add_member(self, member: Member) -> None:
        """Read a file. Its messages are deferred, since its sources reveal the person's name."""
        notes, error, locations = Notes(), None, set()
        try:
            for location, sheet in self._iterate_sheets(member, notes):
                locations.add(location)
                group = self.groups.setdefault(location, FileGroup(location))
                if member not in group.members[-1:]:
                    group.members.append(member)
                samples = self.samples.setdefault(location, Samples())
                samples.add_sheet(sheet, len(group.members), self.options, notes)
        except DataError as caught:
            error = caught
        shown_name = member.name
        for location in locations:
            group = self.groups[location]
            group.person = Person(self.samples[location].get_owner_name())
            if group.person.appears_in(member.name):
                shown_name = compute_group_alias(group, "apple")
        with redact_path(
            Path(member.name) if member.info else member.path, shown_name, self.notes
        ) as shown:
            if error:
                raise error
            shown.messages, shown.warnings = notes.messages, notes.warnings
            if not locations:
                shown.add_warning(f"{member.name} has no samples")

    def _iterate_sheets(self, member: Member, notes: Notes) -> Iterator[tuple[Location, Sheet]]:
        pattern = self.options.name_pattern
        if member.suffix == ".xml":
            # Inside an export, the file's name is a translation of "export".
            is_inside = member.directories[-1] == EXPORT_DIRECTORY
            label = "" if is_inside or member.info else member.stem
            location = locate_member(member, label, pattern, member.stem if is_inside else "")
            row_count = 0
            for table in apple_xml.iterate_record_tables(member):
                rows = np.arange(row_count, row_count := row_count + len(table))
                origin = Origin(Path(member.name), row_count)
                yield location, Sheet(table, [origin], source_rows=rows)
            return
        sheet = apple_csv.read_csv_sheet(member.path, self.options, notes)
        parts = list(apple_csv.iterate_sample_sheets(sheet, member.stem, self.options, notes))
        label = apple_csv.extract_record_label(member.stem, [part for _, part in parts])
        for key, part in parts:
            location = (
                Location((key,), is_explicit=True) if key else locate_member(member, label, pattern)
            )
            yield location, part


def _iterate_series(samples: Samples, request: Request) -> Iterator[Series]:
    has_local_times = samples.has_local_times
    if has_local_times and samples.has_utc_times:
        option = format_option("timezone", "Europe/Paris")
        raise DataError(f"only some times have a UTC offset; give the zone, as in {option}")
    ranks = np.zeros(len(samples.sources), np.int16)
    ranks[[code for _, code in sorted(samples.sources.items())]] = np.arange(len(ranks))
    # A Correlation repeats samples that are also listed on their own.
    copies = {replace(key, is_nested=True) for key in samples.buffers if not key.is_nested}
    for key in [key for key in samples.buffers if key not in copies]:
        columns = samples.pop_columns(key)
        is_amount = key.is_category or bool(apple_types.AMOUNT_NAME.fullmatch(key.name))
        if is_amount and (is_repeated := _find_repeated_rows(columns)).any():
            columns = {name: column[~is_repeated] for name, column in columns.items()}
            request.notes.add_omitted_rows(int(is_repeated.sum()), f"of {key.name} as duplicates")
        time, end, offset = columns["time"], columns["end"], columns["offset"]
        zone = float(offset[0]) * MINUTE if np.ptp(offset) == 0 else offset * MINUTE
        has_several_sources = is_amount and np.ptp(columns["source"]) > 0
        series = Series(
            Channel(key.name, key.unit or None, is_amount),
            time,
            columns["values"],
            end if (end > time).any() else None,
            ranks[columns["source"]] if has_several_sources else None,
            None if has_local_times else zone,
        )
        yield from _convert_values(series, key, request.notes)


def _find_repeated_rows(columns: dict[str, np.ndarray]) -> Mask:
    """Mark the copies of a source's samples. In one file, two equal instants are two entries."""
    hashes = columns["time"] + columns["source"]
    ordered = np.sort(hashes)
    is_repeated = pd.Index(hashes, copy=False).isin(ordered[1:][ordered[1:] == ordered[:-1]])
    if is_repeated.any():
        table = pd.DataFrame({name: column[is_repeated] for name, column in columns.items()})
        keys = ["time", "end", "values", "source"]
        occurrence = table.groupby([*keys, "file"], dropna=False).cumcount()
        table["occurrence"] = occurrence.where(~(table["end"] > table["time"]), 0)
        is_repeated[is_repeated] = table.duplicated([*keys, "occurrence"]).to_numpy()
    return np.asarray(is_repeated)


def _convert_values(series: Series, key: SampleType, notes: Notes) -> Iterator[Series]:
    """Convert categories to minutes or counts, and fractions to percentages."""
    values = series.values
    if not key.is_category:
        is_fraction = key.unit == "%" and (values > 1).sum() < (values <= 1).sum()
        yield replace(series, values=(values * 100).round(10)) if is_fraction else series
    elif key.name != "sleep" and key.name not in apple_types.TIMED_CATEGORIES:
        yield replace(series, channel=Channel(key.name, "count", True), end=None)
    elif series.end is None:
        notes.add_warning(f"left out {format_list([key.name])}, whose samples have no duration")
    elif key.name == "sleep":
        is_in_bed = values == apple_types.IN_BED
        minutes = np.where(is_in_bed, (series.end - series.time) / MINUTE, np.nan)
        yield replace(series, channel=sleep.IN_BED, values=minutes)
        stages = np.where(is_in_bed, sleep.UNKNOWN, values).astype(np.intp)
        yield from sleep.split_sleep_stages(series, stages)
    else:
        minutes = (series.end - series.time) / MINUTE
        yield replace(series, channel=Channel(key.name, "min", True), values=minutes)
