"""The entry points for reading data and labels in any format."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from narwhals.typing import IntoFrame

from cotd._utils.names import find_name
from cotd.config import ReadOptions
from cotd.data.frames import is_dataframe
from cotd.data.records import Records
from cotd.errors import DataError, format_count, format_list
from cotd.io import identifiers, record_tables
from cotd.io.assembly import assemble_records
from cotd.io.cohort import Cohort, build_full_cohort, read_cohort
from cotd.io.dictionaries import load_dictionaries
from cotd.io.files import split_name
from cotd.io.identifiers import KeyedSheet, assign_subjects
from cotd.io.label_tables import attach_labels
from cotd.io.notes import Notes
from cotd.io.readings import Readings, Request
from cotd.io.resampling.step_inference import infer_time_unit
from cotd.io.source_selection import COLUMN_OPTIONS, convert_to_source, select_sources
from cotd.io.sources import SUFFIXES, Source, read_sheet
from cotd.io.store import is_store
from cotd.io.store_reading import read_store
from cotd.io.windows import cut_windows

type Table = str | os.PathLike[str] | pd.DataFrame | IntoFrame


def read(
    data: Table | Sequence[Table],
    *,
    labels: Table | None = None,
    records: Table | None = None,
    covariates: Table | Sequence[str] | None = None,
    dictionary: Table | Sequence[Table] | None = None,
    like: Any = None,
    **options: Any,
) -> Records:
    """Read files, directories, dataframes of any library, or a store.

    Args:
        data: One source or several. Tables are joined by id and time.
        labels: A table of id and label; of id, time and label; or, with the `horizon` option, of
            id and onset time; or, for survival, of id, time and event. The `label` and `duration`
            options select its columns.
        records: The cohort: a table of id, and optionally start and end.
        covariates: Names of columns, or a table of id and covariates.
        dictionary: One table or several that name the codes in a long table's `variable` column.
        like: A fitted model or `Records`, whose read options are the defaults for this read.
        options: The fields of `cotd.config.ReadOptions`, such as id, time, step and format.

    Returns:
        Records of shape (record, channel, time) on a regular grid, with NaN for missing values.
    """
    notes = Notes()
    labels = None if labels is None else convert_to_source(labels)
    records = None if records is None else convert_to_source(records)
    covariate_table, names = _split_covariates(covariates)
    settings = _resolve_options(like, options | {"covariates": names})
    given, dictionaries = (
        _list_sources(data),
        [] if dictionary is None else _list_sources(dictionary),
    )
    if stores := [item for item in given if isinstance(item, Path) and is_store(item)]:
        if len(given) > 1:
            raise DataError(f"{stores[0]} is a store, which is read alone")
        arguments = options | {"labels": labels, "records": records, "covariates": covariates}
        arguments["dictionary"] = dictionary
        named = {name for name, value in arguments.items() if value is not None}
        stored = read_store(stores[0], labels, named, settings, notes)
        return _attach_notes(stored, notes)
    if settings.lookback and records is None and labels is None:
        reason = "lookback counts back from each record's end"
        raise DataError(f"{reason}, so it needs records (--records)")
    settings = load_dictionaries(dictionaries, settings, notes)
    auxiliary_tables = [labels, records, covariate_table, *dictionaries]
    _, layout, sources = select_sources(given, settings, auxiliary_tables, notes)
    update = {} if covariate_table is None else {"covariates": None}
    readings = layout.read(Request(sources, settings.model_copy(update=update), notes, records))
    readings.kind = infer_time_unit(readings, settings)
    readings.key = settings.id or layout.key or readings.learned.get("id")
    task = None if labels is None else layout.read_task(labels, readings, settings, notes)
    if task and records is not None:
        raise DataError("these labels already define the cohort, so leave out records")
    cohort = task or _load_cohort(readings, records, settings, notes)
    if covariate_table is not None:
        _join_covariates(readings, covariate_table, cohort, settings, notes)
    _select_covariates(readings, settings)
    result = assemble_records(readings, cohort, settings, notes)
    readings.label_column = label = settings.label or layout.label
    readings.missing_label = layout.missing_label
    if task:
        result = replace(result, record_labels=task.labels)
    elif labels is not None:
        result = attach_labels(result, labels, cohort.sources, readings, notes)
    elif settings.horizon and result.step_labels is None and not settings.remembered:
        raise DataError("a horizon needs a table of onset times, as labels (--labels)")
    elif settings.label and result.labels is None and not settings.remembered:
        raise DataError(f"the data has no label column {label!r}; is labels (--labels) missing?")
    if settings.duration and result.durations is None and not settings.remembered:
        raise DataError(f"there is no duration column {settings.duration!r}, apart from the time")
    result = assign_subjects(result, cohort.sources, readings.id_columns, settings, notes)
    result = _attach_notes(result, notes)
    return (
        cut_windows(result, window, readings.step_offsets)
        if (window := settings.window)
        else result
    )


def read_in_parts(data: Sequence[Path], files: int, **options: Any) -> Iterator[Records]:
    """Call `read` on `files` files at a time, with the options inferred from the first part."""
    if files < 1:
        raise DataError(f"cannot read {files} files at a time")
    if options.get("labels") is not None or options.get("records") is not None:
        problem = "labels and records describe the whole cohort, so they cannot be read in parts"
        raise DataError(f"{problem}; give the labels to the commands that use the store")
    notes, like = Notes(), options.pop("like", None)
    table, names = _split_covariates(options.get("covariates"))
    settings = _resolve_options(like, options | {"covariates": names, "dictionary": None})
    name, layout, sources = select_sources(list(data), settings, [table], notes)
    if layout.reads_files_together:
        raise DataError(f"the files of the format {name!r} belong together, and are read at once")
    notes.emit_warnings()
    for start in range(0, len(sources), files):
        part = read(sources[start : start + files], like=like, **options | {"format": name})
        like = part[:0] if like is None else like
        yield part


def list_data_files(data: Sequence[Path], like: Any, **options: Any) -> list[Path]:
    """List the files in `data` that `read` would parse, without parsing them."""
    if not (paths := [convert_to_source(path) for path in data if not is_store(path)]):
        return []
    sources = select_sources(paths, _resolve_options(like, options), [], Notes())[2]
    return [source for source in sources if isinstance(source, Path)]


def read_labels(table: Table, *, id: str | None = None, label: str | None = None) -> pd.Series:
    """Read one column of a table, to pass as `y`.

    Args:
        table: A file or a DataFrame.
        id: The id column. By default, the only column that is named like an id.
        label: The label column. By default, "label" or the only other column.

    Returns:
        One label for each row, indexed by id, with None for missing labels.
    """
    notes = Notes()
    sheet = read_sheet(convert_to_source(table), [id, label, "id", "label"], notes)
    key = record_tables.find_id_column(sheet, id)
    column = record_tables.find_label_column(sheet, [key], label, None)
    labels = record_tables.read_label_series(sheet, key, column, notes)
    notes.emit_warnings()
    return labels


def _list_sources(tables: Any) -> list[Source]:
    return list(map(convert_to_source, tables if isinstance(tables, list | tuple) else [tables]))


def _resolve_options(like: Any, options: dict[str, Any]) -> ReadOptions:
    given = {name: value for name, value in options.items() if value is not None}
    if "duration" in given:
        given.setdefault("label", "event")
    if like is None:
        return ReadOptions.from_values(given)
    schema = like if isinstance(like, Records) else like.vae_.schema_
    remembered = schema.options.to_values() if schema.options else {}
    if "format" in given and given["format"] != remembered.get("format"):
        remembered = {
            k: v for k, v in remembered.items() if k not in (*COLUMN_OPTIONS, "subject", "end")
        }
    if included := list(filter(identifiers.is_identifier, schema.channels)):
        remembered["include"] = list(dict.fromkeys([*remembered.get("include", ()), *included]))
    if "step" in given:
        remembered.pop("align", None)
    rules, saved_rules = given.get("aggregate"), remembered.get("aggregate")
    if isinstance(rules, dict) and isinstance(saved_rules, dict):
        given["aggregate"] = rules | {k: v for k, v in saved_rules.items() if k not in rules}
    return ReadOptions.from_values(remembered | given)


def _split_covariates(covariates: Any) -> tuple[Source | None, list[str] | None]:
    """Split the `covariates` argument into a table and column names; either may be None."""
    if covariates is None:
        return None, None
    is_single = isinstance(covariates, str | os.PathLike) or is_dataframe(covariates)
    tables, names = [], []
    for item in [covariates] if is_single else covariates:
        if isinstance(item, str) and split_name(Path(item))[1] not in SUFFIXES:
            names.append(item)
        else:
            tables.append(convert_to_source(item))
    if len(tables) > 1:
        raise DataError("covariates can come from one table; give the others as data")
    return (tables[0], names or None) if tables else (None, names)


def _load_cohort(
    readings: Readings, table: Source | None, options: ReadOptions, notes: Notes
) -> Cohort:
    if table is None:
        return build_full_cohort(readings)
    sheet = read_sheet(table, [readings.key or "id", "start", "end"], notes)
    key = record_tables.find_id_column(sheet, readings.key, readings.id_columns)
    options = options.model_copy(update=readings.learned)
    cohort = read_cohort(sheet, key, readings.kind, options, notes)
    keyed = KeyedSheet(sheet, np.arange(len(sheet)), list(cohort.ids))
    readings.id_columns += identifiers.read_id_columns(keyed, key, options.subject)
    readings.unused += sheet.names
    return cohort


def _join_covariates(
    readings: Readings, table: Source, cohort: Cohort, options: ReadOptions, notes: Notes
) -> None:
    sheet, names = read_sheet(table, [readings.key or "id"], notes), options.covariates
    key, keyed = record_tables.index_by_id(sheet, readings, options.subject, notes)
    sheet = keyed.sheet
    if not options.remembered:  # otherwise the model's own covariates are needed
        id_names = identifiers.find_identifiers(sheet, [key], options.subject)
        readings.exclude_identifiers(id_names, options, notes)
    excluded = readings.learned.get("exclude", options.exclude)
    roles = key, options.label, options.duration, options.subject
    skipped = set(map(sheet.find_column, (*roles, *excluded)))
    usable = [n for n in sheet.names if n not in skipped and not record_tables.UNNAMED.fullmatch(n)]
    columns = usable if names is None else [name for name in names if sheet.find_column(name)]
    found = {name: record_tables.read_covariate(keyed, name, options, notes) for name in columns}
    if len(unlisted := pd.Index(cohort.sources).difference(keyed.ids)):
        if len(unlisted) == len(set(cohort.sources)):
            examples = format_list(unlisted, 3)
            raise DataError(f"no id in {sheet.title} matches a record, such as {examples}")
        count = format_count(len(unlisted), "record")
        notes.add_warning(f"no covariates for {count}: {format_list(unlisted)}")
    others = readings.covariates.drop(columns=columns, errors="ignore")
    readings.covariates = others.join(pd.DataFrame(found), how="outer")
    readings.unused += sheet.names


def _select_covariates(readings: Readings, options: ReadOptions) -> None:
    names, available = options.covariates, list(readings.covariates.columns)
    readings.unused += available
    if names is not None:
        known = available if readings.births is None else [*available, "age"]
        if absent := [name for name in names if find_name(name, known) is None]:
            found = format_list(available) or "none"
            raise DataError(f"there is no covariate {format_list(absent)}; there are {found}")
        readings.births = None if find_name("age", names) is None else readings.births
    kept = [name for name in available if names is None or find_name(name, names) is not None]
    kept = [name for name in kept if find_name(name, options.exclude) is None]
    readings.covariates = readings.covariates[kept]


def _attach_notes(records: Records, notes: Notes) -> Records:
    notes.emit_warnings()
    return replace(records, notes=tuple(dict.fromkeys([*records.notes, *notes.messages])))
