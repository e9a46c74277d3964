"""Reading files of several formats together, with one record for each person."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace
from datetime import UTC
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cotd.config import ReadOptions
from cotd.errors import DataError, format_list, format_option
from cotd.io.file_channels import name_value_columns
from cotd.io.files import parse_file_names
from cotd.io.formats import FORMATS, TABLE_FORMAT
from cotd.io.formats.base import Format
from cotd.io.formats.heads import read_head
from cotd.io.formats.members import Member
from cotd.io.formats.privacy import ALIAS, redact_messages
from cotd.io.formats.trackers.record_ids import FileGroup, Location, compute_group_alias
from cotd.io.linking import classify_tables, link_files
from cotd.io.notes import Notes
from cotd.io.readings import Block, Readings, Request
from cotd.io.record_tables import ID_NAME
from cotd.io.sheet import Origin, Sheet
from cotd.io.sources import read_sheets
from cotd.io.tables import build_parse_hints, read_tables
from cotd.io.time_columns import is_time_column

# The other tables in these directories describe the account, and are not the user's own.
VENDOR_DIRECTORY = re.compile(r"(?i)takeout.*|apple_health_export|myfitbitdata|di[-_]connect.*")
TIMED_ROW = re.compile(rb"\d[-./]\d\d?[-./]\d+[ T]\d\d?:\d\d[-+:.\d APMZ\"]*[,;\t]")
RANKS_PER_PART = 2**40
SAMPLE_BYTES, SAMPLE_ROWS = 100_000, 300


def load_timed_tables(files: list[Path], options: ReadOptions) -> dict[Path, Sheet]:
    """Load the tables of timestamped readings: a text file's first rows, and any other whole."""
    sheets, hints = {}, replace(build_parse_hints(options), sample_bytes=SAMPLE_BYTES)
    for file in filter(TABLE_FORMAT.matches_path, files):
        if any(map(VENDOR_DIRECTORY.fullmatch, file.parent.parts)):
            continue
        try:
            (sheet,) = read_sheets([file], hints, Notes())
        except DataError:
            # A damaged table of readings is kept, so that reading it raises the error. The caller
            # reports the other files as not read.
            if TIMED_ROW.search(read_head(file)):
                sheets[file] = Sheet(pa.table({}), [Origin(file, 0)])
            continue
        if len(sheet) and any(is_time_column(sheet, name) for name in sheet.names):
            if sheet.delimiter:  # a copy, which frees the other rows
                sheet = sheet.take_rows(np.arange(min(len(sheet), SAMPLE_ROWS)))
            sheets[file] = sheet
    return sheets


def build_mixed_format(exports: dict[str, list[Path]], tables: dict[Path, Sheet]) -> Format:
    """Return the format of the files of each export, and of the result of `load_timed_tables`."""
    return Format(partial(_read_mixed, exports, tables), (), reads_files_together=True)


def _read_mixed(
    exports: dict[str, list[Path]], tables: dict[Path, Sheet], request: Request
) -> Readings:
    """Read each format. A name that one file reveals is also hidden for the person's others."""
    aliases: dict[str, str] = {}

    def redact_text(text: str) -> str:
        for name in sorted(aliases, key=len, reverse=True):
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", aliases[name], text)
        return text

    def redact_locations(block: Block) -> Block:
        where = block.where
        return replace(block, where=lambda rows: redact_text(where(rows))) if where else block

    with redact_messages(redact_text, request.notes) as notes:
        parts = _read_parts(exports, tables, replace(request, notes=notes), aliases)
    for part in parts:
        _rename_records(part, aliases)
    readings = _merge_readings(parts)
    readings.blocks = list(map(redact_locations, readings.blocks))
    readings.learned["link_files"] = True
    return readings


def _read_parts(
    exports: dict[str, list[Path]],
    tables: dict[Path, Sheet],
    request: Request,
    aliases: dict[str, str],
) -> list[Readings]:
    """Read the exports and then the tables, and add the ids that must be hidden to `aliases`."""
    groups = {
        name: FORMATS[name].select_files(files, request.notes) for name, files in exports.items()
    }
    kinds: dict[Path, Hashable] = {file: name for name, files in groups.items() for file in files}
    sheets, saved = list(tables.values()), request.options
    named = None
    if saved.file_channels or not saved.remembered:
        named = name_value_columns(sheets, (), always=saved.file_channels)
    # A table with an id column names its own records.
    kinds |= classify_tables(
        [s for s in named or sheets if not any(ID_NAME.fullmatch(n.lower()) for n in s.names)]
    )
    people = None if request.options.name_pattern else link_files(kinds, frozenset(groups))
    parts = []
    for name, files in groups.items():
        if people is None:
            parts.append(_read_by_pattern(FORMATS[name], files, request, aliases))
            continue
        by_person = defaultdict(list)
        for file in files:
            by_person[people[file]].append(file)
        parts += [
            _read_person(FORMATS[name], key, each, request, aliases)
            for key, each in by_person.items()
        ]
    # Tables of different kinds name their columns differently, so nothing about them is saved.
    update = {"remembered": False, "link_files": False, "file_channels": named is not None}
    options = request.options.model_copy(update=update)
    loaded = {file: sheet for file, sheet in tables.items() if len(sheet) and not sheet.delimiter}
    table_request = replace(request, options=options, file_ids=people, loaded_sheets=loaded)
    for files in ([f for f in tables if f in kinds], [f for f in tables if f not in kinds]):
        if files:
            parts.append(read_tables(replace(table_request, sources=list(files))))
    if not parts:
        raise DataError("none of the files is a known export or a table with timestamps")
    if people is not None:
        request.notes.add_info("joined each person's files, by their directories or names")
    elif len(parts) > 1 and not request.options.name_pattern:
        option = format_option("name_pattern", "{id}/{}")
        request.notes.add_warning(
            f"found no link between the formats' files; to join each person's, pass {option}"
        )
    return parts


def _read_by_pattern(
    layout: Format, files: list[Path], request: Request, aliases: dict[str, str]
) -> Readings:
    """Read one format's files. Where the reader hid a field of `name_pattern`, record its alias."""
    readings = layout.read(replace(request, sources=list(files)))
    if pattern := request.options.name_pattern:
        for file, (record_id, person) in readings.owners.items():
            (key,), subjects = parse_file_names([file], pattern)
            if "{id}" in pattern and ALIAS.fullmatch(record_id) and key != record_id:
                aliases[record_id] = aliases.setdefault(key, record_id)
            if subjects and person.appears_in(subjects[0]):
                aliases.setdefault(subjects[0], aliases.get(record_id, record_id))
    return readings


def _read_person(
    layout: Format, key: str, files: list[Path], request: Request, aliases: dict[str, str]
) -> Readings:
    """Read one person's files of one format. If `key` may be their name, add it to `aliases`."""
    readings = layout.read(replace(request, sources=list(files)))
    ids = list(dict.fromkeys(each for block in readings.blocks for each in block.ids))
    is_alias = len(ids) == 1 and ALIAS.fullmatch(ids[0])
    # A directory with a digit is an id, even where the files' own names had to be hidden.
    may_be_name = is_alias and (not re.search(r"\d", key) or key in files[0].name)
    if may_be_name or "@" in key or any(p.appears_in(key) for _, p in readings.owners.values()):
        group = FileGroup(Location((key,)), list(map(Member, files)))
        aliases.setdefault(key, ids[0] if is_alias else compute_group_alias(group, "record"))
    if len(ids) == 1:
        _rename_records(readings, {ids[0]: key})
        readings.subjects = None
    elif len(files) > 1:
        problem = f"the records {format_list(ids, 3)} may be one person or several"
        raise DataError(f"{problem}; locate the id with {format_option('name_pattern', '{id}/{}')}")
    return readings


def _rename_records(readings: Readings, names: dict[str, str]) -> None:
    readings.blocks = [
        replace(b, ids=[names.get(key, key) for key in b.ids]) for b in readings.blocks
    ]
    readings.covariates = readings.covariates.rename(index=names)
    for attribute in ("subjects", "labels", "durations", "births"):
        if (series := getattr(readings, attribute)) is not None:
            setattr(readings, attribute, series.rename(index=names))
    if readings.subjects is not None:
        readings.subjects = readings.subjects.map(lambda subject: names.get(subject, subject))


def _merge_readings(parts: list[Readings]) -> Readings:
    kinds = {part.kind for part in parts}
    if len({(kind.has_timestamps, kind.zone is None) for kind in kinds}) > 1:
        if all(kind.has_timestamps for kind in kinds):
            problem = "some files have local times and others have UTC or offsets"
            raise DataError(
                f"{problem}; give the zone with {format_option('timezone', 'Europe/Berlin')}"
            )
        raise DataError("some files have timestamps and others have none, so they cannot be joined")
    merged = Readings([], parts[0].kind if len(kinds) == 1 else replace(parts[0].kind, zone=UTC))
    merged.absent_is_missing = merged.has_mixed_rates = True
    amount_counts = Counter(name for part in parts for name in part.amounts)
    for index, part in enumerate(parts):
        for block in part.blocks:
            if any(amount_counts[name] > 1 for name in block.channels):
                ranks = (
                    np.zeros(len(block.time)) if block.source_rank is None else block.source_rank
                )
                block = replace(block, source_rank=ranks.astype(np.int64) + index * RANKS_PER_PART)
            merged.blocks.append(
                replace(block, units=block.units or list(map(part.units.get, block.channels)))
            )
        merged.units |= part.units
        merged.amounts |= part.amounts
        merged.unused += part.unused
        merged.id_columns += part.id_columns
        merged.covariates = merged.covariates.combine_first(part.covariates)
        for attribute in ("subjects", "labels", "durations", "births"):
            found = [each for r in (merged, part) if (each := getattr(r, attribute)) is not None]
            setattr(merged, attribute, pd.concat(found).groupby(level=0).first() if found else None)
        for name, value in part.learned.items():
            if isinstance(value, dict):
                merged.learned[name] = merged.learned.get(name, {}) | value
            elif name == "file_channels":
                merged.learned[name] = value
            elif name in ("exclude", "rates"):
                merged.learned[name] = tuple(dict.fromkeys([*merged.learned.get(name, ()), *value]))
    return merged
