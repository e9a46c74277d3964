"""Parsing tables with one value for each record: labels and covariates."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cotd._utils.names import normalize_name, split_words
from cotd._utils.ragged import Floats
from cotd.config import ReadOptions
from cotd.data.classes import MAX_EVIDENT_CLASSES, merge_spellings
from cotd.errors import DataError, format_list, format_option
from cotd.io.identifiers import (
    RECORD_ID,
    IdColumn,
    KeyedSheet,
    find_identifiers,
    is_person,
    read_id_columns,
)
from cotd.io.notes import Notes
from cotd.io.parsing.numbers import MISSING, read_numbers
from cotd.io.readings import Readings
from cotd.io.sheet import Sheet

ID_NAME = re.compile(
    r"(icu)?(id|patient|subject|record|stay|participant|person|encounter|hadm|case)[ _]?(id)?|pid"
)
SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")  # such as #DIV/0!
# Without a leading zero, which marks a code.
MEASUREMENT = re.compile(r"[-+\u2212]?(?!0\d)[\d.,]*\d([eE][-+]?\d+)?")
UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__")


def find_id_column(
    sheet: Sheet, name: str | None, id_columns: Sequence[IdColumn] = (), ids: Iterable[str] = ()
) -> str:
    """Find the column `name`, or the only one that is named like a record id or holds `ids`."""
    if found := sheet.find_column(name, "id"):
        return found
    # A table of patients must not join to stays that happen to have the same numbers.
    others = [sheet.find_column(c.name) for c in id_columns if (c.values != c.values.index).any()]
    names = [n for n in sheet.names if ID_NAME.fullmatch(normalize_name(n)) and n not in others]
    if not names:  # numbers could match by chance
        texts = {key for key in ids if not MEASUREMENT.fullmatch(key)}
        names = [n for n in sheet.names if texts.intersection(sheet.factorize_column(n)[1])]
    if len(names) != 1:
        found = format_list(sheet.names)
        raise DataError(f"{sheet.title} needs a column {name or 'id'!r}; it has {found}")
    return names[0]


def index_by_id(
    sheet: Sheet, readings: Readings, subject: str | None, notes: Notes
) -> tuple[str, KeyedSheet]:
    """Find an auxiliary table's id column, and add its other identifiers to `readings`."""
    ids = (key for block in readings.blocks for key in block.ids)
    try:
        key = find_id_column(sheet, readings.key, readings.id_columns, ids)
    except DataError:
        if (joined := _join_by_shared_id(sheet, readings, notes)) is None:
            raise
        sheet, key = joined
    keyed = KeyedSheet(sheet, *sheet.factorize_ids(key))
    readings.id_columns += read_id_columns(keyed, key, subject)
    return key, keyed


def _join_by_shared_id(sheet: Sheet, readings: Readings, notes: Notes) -> tuple[Sheet, str] | None:
    """Give each row of a table of admissions or patients to their records, and add their ids."""
    links: dict[str, pd.Series] = {}
    for column in readings.id_columns:
        if (name := sheet.find_column(column.name)) and not column.varying_ids:
            links[name] = column.values.combine_first(links.get(name, column.values))
    links = {name: ids for name, ids in links.items() if ids.isin(sheet.get_ids(name)).any()}
    if not links:
        return None
    # An admission's id is more specific than its patient's.
    name = max(links, key=lambda each: (links[each].nunique(), not is_person(each)))
    record_names = [each for each in sheet.names if RECORD_ID.fullmatch(split_words(each))]
    if is_person(name) and record_names:
        return None  # one admission's row does not describe the patient's other stays
    rows = pd.DataFrame({"shared": sheet.get_ids(name), "row": np.arange(len(sheet))})
    pairs = rows.merge(pd.DataFrame({"shared": links[name].to_numpy(), "id": links[name].index}))
    sheet, key = sheet.take_rows(pairs["row"].to_numpy()), readings.key or "id"
    notes.add_info(f"joined {sheet.title} to the records by {name!r}")
    ids = pa.array(pairs["id"].tolist(), pa.string())
    return replace(sheet, table=sheet.table.append_column(key, ids)), key


def parse_labels(sheet: Sheet, name: str, decimal: str | None = None) -> np.ndarray:
    """Parse a column as booleans, integers, floats or else text, with None for empty cells.

    A few distinct decimals stay text, since they may be classes such as 1.1 and 1.10.
    """
    codes, texts = sheet.factorize_column(name)
    texts = ["" if SPREADSHEET_ERROR.fullmatch(text) else text for text in texts]
    # "None" and "nil" mean missing among numbers, but may be classes among words.
    missing_texts = MISSING - {"none", "nil", "missing"}
    matches = [re.fullmatch(r"(0|-?[1-9]\d*)([.,]0+)?", text) for text in texts]
    values: list[Any]
    if texts and set(texts) <= {"True", "False"}:
        values = [text == "True" for text in texts]
    elif all(match or text.lower() in MISSING for text, match in zip(texts, matches, strict=True)):
        values = [int(match[1]) if match else None for match in matches]
    elif len(texts) > MAX_EVIDENT_CLASSES and all(map(_is_measurement, texts)):
        numbers = read_numbers(sheet, [name], decimal)[name].values
        return np.where(np.isnan(numbers), np.array(None), numbers)
    else:
        merged = merge_spellings(texts, codes[codes >= 0])
        values = [None if text.lower() in missing_texts else text for text in merged]
    return np.array([*values, None], object)[codes]


def _is_measurement(text: str) -> bool:
    """Stricter than `read_numbers`, which would take the codes "2b" and "007" for numbers."""
    return text.lower() in MISSING or bool(MEASUREMENT.fullmatch(text))


def read_durations(sheet: Sheet, name: str, options: ReadOptions) -> Floats:
    numbers = read_numbers(sheet, [name], options.decimal)[name]
    is_unreadable = np.isin(np.arange(len(sheet)), [*numbers.unreadable, *numbers.bounds])
    sheet.reject_rows(is_unreadable, f"the duration {name!r} is not a number")
    return numbers.values


def list_value_columns(sheet: Sheet, keys: list[str], subject: str | None) -> list[str]:
    """List the columns that may hold a label. An identifier qualifies only if nothing else does."""
    names = [name for name in sheet.names if name not in keys and not UNNAMED.fullmatch(name)]
    identifiers = find_identifiers(sheet, keys, subject)
    return [name for name in names if name not in identifiers] or names


def find_label_column(sheet: Sheet, keys: list[str], label: str | None, subject: str | None) -> str:
    others = list_value_columns(sheet, keys, subject)
    name = sheet.require_column(label, "label") if label else sheet.find_column("label")
    if name is None and len(others) != 1:
        advice = f"choose the label with {format_option('label', 'COLUMN')}"
        raise DataError(f"{sheet.title} has the columns {format_list(others)}; {advice}")
    return name or others[0]


def read_label_series(
    sheet: Sheet, key: str, name: str, notes: Notes, decimal: str | None = None
) -> pd.Series:
    """Return the label column `name`, indexed by the id column `key`."""
    if (has_no_id := pd.isna(ids := sheet.get_ids(key))).all():
        raise DataError(f"{sheet.title} has no row with an id in {key!r}")
    if has_no_id.any():
        notes.add_warning(f"skipped labels without an id, at {sheet.describe_rows(has_no_id)}")
    index = pd.Index(ids[~has_no_id], name="id")
    return pd.Series(parse_labels(sheet.filter_rows(~has_no_id), name, decimal), index, name=name)


def read_covariate(keyed: KeyedSheet, name: str, options: ReadOptions, notes: Notes) -> pd.Series:
    sheet, column = keyed.sheet, keyed.sheet.require_column(name)
    numbers = read_numbers(sheet, [column], options.decimal)[column]
    if not numbers.is_text:
        numbers.report_problems(sheet, column, notes)
    values = parse_labels(sheet, column) if numbers.is_text else numbers.values
    advice = ". A covariate has one value for each record; read it as a channel instead"
    return keyed.reduce_constant(values, f"covariate {name!r}", advice)
