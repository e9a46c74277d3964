"""Selecting the input format and the files that belong to it."""

import os
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from cotd.config import ReadOptions
from cotd.data.frames import convert_to_pandas, is_dataframe
from cotd.errors import DataError, format_count, format_list
from cotd.io.files import list_files, split_name
from cotd.io.formats import DATA_SETS, EXPORTS, FORMATS, TABLE_FORMAT, group_files
from cotd.io.formats.base import Format
from cotd.io.mixed import build_mixed_format, load_timed_tables
from cotd.io.notes import Notes
from cotd.io.path_masking import mask_file_name, mask_paths
from cotd.io.readings import Readings, Request
from cotd.io.sources import Source

COLUMN_OPTIONS = ("id", "time", "variable", "value")


def convert_to_source(table: Any) -> Source:
    if isinstance(table, str | os.PathLike):  # first, since Narwhals searches for plugins
        return Path(table).expanduser()
    if not is_dataframe(table):
        expected = "expected a path or a dataframe. For arrays, use Records.from_array"
        raise DataError(f"data has type {type(table).__name__}; {expected}")
    return convert_to_pandas(table)


def select_sources(
    sources: list[Source], options: ReadOptions, auxiliary_tables: list[Source | None], notes: Notes
) -> tuple[str, Format, list[Source]]:
    """Return the format's name, the format, and its sources."""
    paths = [_find_wfdb_header(path) or path for path in sources if isinstance(path, Path)]
    auxiliary = {path.resolve() for path in auxiliary_tables if isinstance(path, Path)}
    names, explicit = {path.name for path in auxiliary}, set(paths)
    files = list_files(paths)
    excluded = {f for f in files if f.name in names and f.resolve() in auxiliary} - explicit
    files = [file for file in files if file not in excluded]
    frames = [frame for frame in sources if isinstance(frame, pd.DataFrame)]
    columns = any(getattr(options, name) for name in COLUMN_OPTIONS)
    name = options.format or ("table" if columns or options.variable_names else None)
    groups = {}
    if name is None:
        with mask_paths(files):
            groups = group_files(files)
            mixed = None if frames else _select_mixed_files(groups, options, notes)
        if mixed:
            return "mixed", _mask_read_errors(mixed[0], files), mixed[1]
        name = next((each for each in FORMATS if each in groups), "table")
        # A model that was fitted on rows without times keeps reading rows.
        is_untimed = options.remembered and not (options.step or options.usual_step)
        name = "table" if name in EXPORTS and is_untimed else name
        if name in EXPORTS:  # a file of another kind may have the same suffix
            files = [file for file in files if file in explicit] + groups[name]
            files = list(dict.fromkeys(files))
    if name not in (choices := ["table", *FORMATS]):
        raise DataError(f"there is no format {name!r}; choose from {format_list(choices, 20)}")
    layout, is_table = FORMATS.get(name, TABLE_FORMAT), name == "table"
    if not is_table and (frames or columns):
        raise DataError(f"the format {name!r} reads files, and names its own columns")
    named = {f for f in explicit if is_table or split_name(f)[1] in layout.suffixes}
    is_grouped = name in DATA_SETS and groups and not named  # which saves a pass over the files
    matching = (
        groups[name] if is_grouped else [f for f in files if f in named or layout.matches_path(f)]
    )
    with mask_paths(list(dict.fromkeys([*files, *paths])) if name in EXPORTS else []):
        selected = layout.select_files(matching, notes)
        if not selected and not frames:
            listed = format_list(paths, 3) or "what was given"
            raise DataError(f"there are no {name} files in {listed}")
    # A known layout has companion files, which its reader finds or ignores.
    if skipped := {file for file in files if is_table or file in explicit} - set(selected):
        file_names = sorted(file.name for file in skipped)
        listed = format_list(map(mask_file_name, file_names) if name in EXPORTS else file_names, 4)
        notes.add_warning(f"did not read as {name} files: {listed}")
    if options.split and not layout.has_splits:
        raise DataError(f"the format {name!r} has no splits")
    layout = _mask_read_errors(layout, files) if name in EXPORTS else layout
    return name, layout, [*selected, *frames]


def _mask_read_errors(layout: Format, files: list[Path]) -> Format:
    def read_files(request: Request) -> Readings:
        with mask_paths(files):
            return layout.read(request)

    return replace(layout, read=read_files)


def _select_mixed_files(
    groups: dict[str, list[Path]], options: ReadOptions, notes: Notes
) -> tuple[Format, list[Source]] | None:
    """Return a format and its files, if there are exports beside files of another format."""
    exports = {name: files for name, files in groups.items() if name in EXPORTS}
    is_enabled = not options.remembered if options.link_files is None else options.link_files
    if not exports or not is_enabled:
        return None
    others = groups.get("table", [])
    tables = load_timed_tables(others, options)
    if len(exports) == 1 and not tables and not options.link_files:
        return None
    # File names may contain a person's name, so they are only counted.
    if skipped_count := sum(map(TABLE_FORMAT.matches_path, others)) - len(tables):
        notes.add_warning(
            f"did not read {format_count(skipped_count, 'table')} without timestamped readings"
        )
    return build_mixed_format(exports, tables), [*chain(*exports.values()), *tables]


def _find_wfdb_header(path: Path) -> Path | None:
    """A WFDB record is named with its .dat suffix, or with none."""
    is_record = path.suffix in ("", ".dat") and not path.is_dir() and path.name
    return header if is_record and (header := path.with_suffix(".hea")).exists() else None
