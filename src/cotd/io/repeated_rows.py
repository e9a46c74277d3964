"""Telling a copy of a row, as overlapping exports give, from a second equal entry."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from cotd._utils.names import split_words
from cotd._utils.ragged import Indices, Mask
from cotd.config import RepeatedRows
from cotd.errors import format_count, format_option
from cotd.io.identifiers import is_identifier
from cotd.io.notes import Notes
from cotd.io.readings import Block, is_sorted
from cotd.io.sheet import Sheet
from cotd.io.time_columns import is_time_column

LETTER = re.compile(r"[^\W\d_]")
# Unlike a row's number, these stay the same when an entry is exported again.
ENTRY_ID = re.compile(
    r".*(order|event|dose|admin(istration)?|emar|prescription|pharmacy) ?(id|no|number|seq)"
)
EXPORT_COLUMN = re.compile(r"export|upload|download|file")
MIN_MULTIPLIED_VALUES = 3  # distinct values in a row that are all repeated; two tablets give one


def drop_repeated_rows(
    sheet: Sheet, block: Block, is_added: Mask, policy: RepeatedRows, notes: Notes
) -> Block:
    """Drop the rows that another file has too, and those within a file that `policy` drops.

    `is_added` marks the channels whose readings add up, and which a copy would double.
    """
    if is_sorted(block.record, block.time, strict=True):
        return block
    keys = block.record, block.time, block.end, block.variable, block.source_rank, *block.values.T
    entry = _number_rows([key for key in keys if key is not None])
    if entry.max(initial=-1) + 1 == len(entry):
        return block
    entry = _number_rows([entry, *_encode_descriptions(sheet)])
    occurrence = pd.Series(entry).groupby([entry, sheet.get_file_indices()]).cumcount().to_numpy()
    is_copy = pd.Index(_number_rows([entry, occurrence])).duplicated()
    is_repeat = (occurrence > 0) & ~is_copy
    if policy != "count" and is_repeat.any():
        if policy == "drop" or _has_row_ids(sheet, block, entry):
            is_copy |= is_repeat
        else:
            is_copy |= _find_appended_rows(block, is_repeat)
            is_copy |= _find_multiplied_rows(block, entry, ~is_copy)
    if len(rows := np.flatnonzero(is_copy)):
        location = sheet.describe_rows(rows)
        notes.add_omitted_rows(len(rows), f"that repeat an earlier row, at {location}")
    has_effect = (block.expand_channel_mask(is_added) & (np.abs(block.values) > 0)).any(1)
    if policy == "infer" and len(rows := np.flatnonzero(is_repeat & ~is_copy & has_effect)):
        message = f"counted {format_count(len(rows), 'row')} equal to an earlier one as a further"
        advice = f"if it is a copy, pass {format_option('repeated_rows', 'drop')}"
        notes.add_warning(f"{message} entry, at {sheet.describe_rows(rows)}; {advice}")
    return block.select_rows(~is_copy)


def _number_rows(columns: list[np.ndarray]) -> Indices:
    """Number the distinct rows from 0."""
    table = pd.DataFrame(dict(enumerate(columns)))
    return table.groupby(list(table), sort=False, dropna=False).ngroup().to_numpy()


def _encode_descriptions(sheet: Sheet) -> list[Indices]:
    """Return the codes of the columns that distinguish entries, such as a food or an order id."""
    columns = []
    for name in sheet.names:
        is_entry_id = ENTRY_ID.fullmatch(words := split_words(name))
        if pa.types.is_nested(sheet.table[name].type) or EXPORT_COLUMN.search(words):
            continue
        if is_entry_id or not (is_identifier(name) or is_time_column(sheet, name)):
            codes, texts = sheet.factorize_column(name)
            if is_entry_id or any(map(LETTER.search, texts)):
                columns.append(codes)
    return columns


def _has_row_ids(sheet: Sheet, block: Block, entry: Indices) -> bool:
    """Test for an identifier that is equal only in equal rows, which are then copies."""
    if (entry_count := entry.max() + 1) == len(pd.unique(block.record)):
        return False  # a record's id would pass
    columns = map(sheet.factorize_column, filter(is_identifier, sheet.names))
    return any(
        len(texts) == entry_count == _number_rows([entry, codes]).max() + 1
        for codes, texts in columns
    )


def _find_appended_rows(block: Block, is_repeat: Mask) -> Mask:
    """Mark the runs of repeats that span several times, as where two exports were concatenated."""
    rows, is_appended = np.flatnonzero(is_repeat), np.zeros(len(is_repeat), bool)
    times = pd.Series(_number_rows([block.record[rows], block.time[rows]]))
    is_appended[rows] = times.groupby(rows - np.arange(len(rows))).transform("nunique") > 1
    return is_appended


def _find_multiplied_rows(block: Block, entry: Indices, is_kept: Mask) -> Mask:
    """Mark the copies in periods whose rows all repeat, as in concatenated and sorted exports."""
    rows = np.flatnonzero(is_kept)
    rows = rows[np.lexsort((block.time[rows], block.record[rows]))]
    counts = np.bincount(entry[rows])[entry[rows]]
    run = np.cumsum((counts == 1) | (np.diff(block.record[rows], prepend=-1) != 0))
    rows, run, counts = rows[counts > 1], run[counts > 1], counts[counts > 1]
    columns = {"value": _number_rows(list(block.values[rows].T)), "time": block.time[rows]}
    runs = pd.DataFrame(columns | {"count": counts}).groupby(run)
    is_varied = runs[["value", "time"]].transform("nunique").min(axis=1) >= MIN_MULTIPLIED_VALUES
    # A doubled export has four rows for two equal doses.
    kept_counts = counts // runs["count"].transform("min")
    is_copy = np.zeros(len(entry), bool)
    is_copy[rows] = is_varied & (pd.Series(rows).groupby(entry[rows]).cumcount() >= kept_counts)
    return is_copy
