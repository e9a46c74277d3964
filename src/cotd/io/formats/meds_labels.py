"""MEDS label tables: one record for each subject and `prediction_time`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cotd.config import ReadOptions
from cotd.data.labels import normalize_labels
from cotd.errors import DataError, format_count, format_list
from cotd.io.cohort import Cohort, read_cohort
from cotd.io.files import list_files
from cotd.io.notes import Notes
from cotd.io.parsing.delimited import ParseHints
from cotd.io.parsing.numbers import read_numbers
from cotd.io.readings import Readings
from cotd.io.record_tables import parse_labels
from cotd.io.sheet import Sheet
from cotd.io.sources import Source, read_sheet, read_sheets

LABEL_COLUMNS = ("boolean_value", "integer_value", "categorical_value", "float_value")
TASKS = {"categorical_value": "classification", "float_value": "regression"}


def read_task(
    source: Source, readings: Readings, options: ReadOptions, notes: Notes
) -> Cohort | None:
    """Read a label table, or a directory of its shards. None if it has no `prediction_time`."""
    sheet = _read_label_shards(source, notes)
    if not sheet.find_column("prediction_time"):
        return None
    subjects = pd.Index(sheet.get_texts(sheet.require_column("subject_id")))
    is_present = subjects.isin(readings.order or ())
    if not is_present.any():
        raise DataError(f"no subject of {sheet.title} is in the data")
    if absent_count := int((~is_present).sum()):
        message = f"left out {format_count(absent_count, 'label')} of subjects not in the data"
        (notes.add_info if options.split else notes.add_warning)(message)
    sheet = sheet.filter_rows(is_present)
    cohort = read_cohort(sheet, "subject_id", readings.kind, options, notes)
    name = _find_label_column(sheet, options)
    readings.learned["task"] = TASKS.get(name)
    return replace(cohort, labels=normalize_labels(_read_label_values(sheet, name)))


def _read_label_shards(source: Source, notes: Notes) -> Sheet:
    if not (isinstance(source, Path) and source.is_dir()):
        return read_sheet(source, ["subject_id"], notes)
    files = [file for file in list_files([source]) if file.suffix == ".parquet"]
    if not (shards := list(filter(len, read_sheets(files, ParseHints([]), notes)))):
        raise DataError(f"{source} has no Parquet file with labels")
    table = pa.concat_tables([shard.table for shard in shards], promote_options="permissive")
    return Sheet(table, [origin for shard in shards for origin in shard.origins])


def _find_label_column(sheet: Sheet, options: ReadOptions) -> str:
    filled = [n for n in LABEL_COLUMNS if n in sheet.names and sheet.factorize_column(n)[1]]
    if options.label is None and len(filled) != 1:
        raise DataError(f"{sheet.title} must fill exactly one of {format_list(LABEL_COLUMNS)}")
    return sheet.require_column(options.label, "label") if options.label else filled[0]


def _read_label_values(sheet: Sheet, name: str) -> np.ndarray:
    if name == "categorical_value":
        return sheet.get_texts(name)  # only a null is missing: "NA" is a class
    if name != "float_value":
        return parse_labels(sheet, name)
    # Through its shortest decimal form, the float32 2.1 is 2.1 and not 2.0999999046325684.
    decimals = Sheet(pa.table({name: sheet.table[name].cast(pa.string())}), sheet.origins)
    return read_numbers(decimals, [name], ".")[name].values
