"""The values of a long table: numbers with a unit in each row, and text."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from cotd._utils.names import find_name, normalize_name
from cotd._utils.ragged import Indices, Mask
from cotd.config import ReadOptions
from cotd.errors import format_count, format_list
from cotd.io.channels import is_selected
from cotd.io.notes import Notes
from cotd.io.parsing.numbers import Numbers, read_numbers
from cotd.io.readings import Block
from cotd.io.sheet import Sheet
from cotd.io.text_values import MISSING_TEXTS, TextChannels

UNIT_NAMES = ("valueuom", "uom", "units", "unit")
TEXT_COLUMNS = {
    "valuenum": "value",
    "numeric_value": "text_value",
    "valueasnumber": "valueasstring",
}


@dataclass(frozen=True)
class LongValues:
    sheet: Sheet  # the rows of the first block
    blocks: list[Block]  # the numbers, and then any text
    categories: dict[str, tuple[str, ...]]
    used_columns: list[str | None]


def read_long_values(
    sheet: Sheet, name: str, block: Block, others: list[str], options: ReadOptions, notes: Notes
) -> LongValues:
    """Fill in the values of `block` from the column `name`. `others` are the unused columns."""
    assert block.variable is not None
    codes, numbers = block.variable, read_numbers(sheet, [name], options.decimal)[name]
    is_kept = np.array([is_selected(channel, options) for channel in block.channels])
    text_column = sheet.find_column(TEXT_COLUMNS.get(normalize_name(name)))
    text_column = text_column if text_column in others else name
    texts, is_text = _read_texts(
        sheet, text_column, text_column == name, numbers, block, options, notes
    )
    is_kept &= ~is_text
    numbers.unreadable = numbers.unreadable[is_kept[codes[numbers.unreadable]]]
    numbers.bounds = numbers.bounds[is_kept[codes[numbers.bounds]]]
    numbers.report_problems(sheet, name, notes)
    block = replace(block, values=numbers.values[:, None])
    blocks = [_build_text_block(block, texts)] if texts.channels else []

    is_measured = ~np.isnan(numbers.values)
    is_channel = ~is_text
    # An item has no rows left if it names a totals row or a repeated header.
    has_rows = np.zeros(len(is_kept), bool)
    for part in block.iterate_slices():
        has_rows[part.variable] = True
        if has_rows.all():
            break
    is_channel &= has_rows
    if not options.remembered and not is_measured.all():
        is_empty = np.bincount(codes[is_measured], minlength=len(is_kept)) == 0
        if names := list(compress(block.channels, is_empty & is_kept & has_rows)):
            notes.add_info(f"left out items with no value in {name!r}: {format_list(names)}")
        is_channel &= ~is_empty
    if unit_column := _find_unit_column(sheet, name, others, options):
        block, parents = _assign_units(block, is_measured, *sheet.factorize_column(unit_column))
        is_channel = is_channel[parents]
    if not is_channel.all():
        assert block.variable is not None
        sheet = sheet.filter_rows(is_channel[block.variable])
        block = block.select_variables(is_channel, np.ones(len(codes), bool))
    return LongValues(sheet, [block, *blocks], texts.categories, [unit_column, text_column])


def _find_unit_column(
    sheet: Sheet, value: str, others: list[str], options: ReadOptions
) -> str | None:
    names = [f"{value}{suffix}" for suffix in ("uom", "_uom", "_unit", "_units", " unit")]
    candidates = (n for n in [*names, *UNIT_NAMES] if find_name(n, options.exclude) is None)
    return next((n for n in map(sheet.find_column, candidates) if n in others), None)


def _assign_units(
    block: Block, is_measured: Mask, unit_codes: Indices, units: list[str]
) -> tuple[Block, Indices]:
    """Set `units`, with a further variable for each further unit of a channel.

    Also returns the index of each variable in the original `block.channels`.
    """
    assert block.variable is not None
    codes, parents = block.variable, list(range(len(block.channels)))
    pairs = np.where(is_measured & (unit_codes >= 0), codes * np.int64(len(units)) + unit_codes, -1)
    variable_units: list[str | None] = [None] * len(parents)
    distinct = pd.unique(pairs)
    found: dict[int, list[int]] = {}
    for pair in distinct[distinct >= 0].tolist():
        found.setdefault(pair // len(units), []).append(pair)
    recoded = {}
    for code, channel_pairs in found.items():
        if len(channel_pairs) == 1:
            variable_units[code] = units[channel_pairs[0] % len(units)]
            continue
        for pair in channel_pairs:  # rows without a unit stay in the original variable
            recoded[pair] = len(parents)
            parents.append(code)
            variable_units.append(units[pair % len(units)])
    if recoded:
        indices = pd.Index(list(recoded)).get_indexer(pairs)
        codes = np.where(indices < 0, codes, len(block.channels) + indices)
    channels = [block.channels[parent] for parent in parents]
    return replace(block, variable=codes, channels=channels, units=variable_units), np.array(
        parents
    )


def _read_texts(
    sheet: Sheet,
    name: str,
    has_numbers: bool,
    numbers: Numbers,
    block: Block,
    options: ReadOptions,
    notes: Notes,
) -> tuple[TextChannels, Mask]:
    """Read the items whose values in the column `name` are text, and return a mask of them."""
    assert block.variable is not None
    codes, count, result = block.variable, len(block.channels), TextChannels()
    declared = {*map(normalize_name, options.scales), *map(normalize_name, options.categories)}
    is_text = np.array([normalize_name(channel) in declared for channel in block.channels])
    if not is_text.any() and (options.remembered or (has_numbers and not len(numbers.unreadable))):
        return result, is_text
    text_codes, texts = sheet.factorize_column(name)
    has_text = np.array([*(text.lower() not in MISSING_TEXTS for text in texts), False])[text_codes]
    if not options.remembered:
        is_number = ~np.isnan(numbers.values)
        rows = numbers.unreadable if has_numbers else np.flatnonzero(~is_number)
        text_counts = np.bincount(codes[rows[has_text[rows]]], minlength=count)
        is_text |= text_counts > np.bincount(codes[is_number], minlength=count)
        if not has_numbers and (row_count := int(text_counts[~is_text].sum())):
            notes.add_omitted_rows(row_count, f"of numeric items with only text in {name!r}")
    rows = np.flatnonzero(is_text[codes] & has_text)
    for code, indices in pd.Series(rows).groupby(codes[rows]).indices.items():
        if _is_item_selected(channel := block.channels[code], options):
            result.add_item(
                channel, rows[indices], text_codes[rows[indices]], texts, options, notes
            )
    if result.categories:
        items = format_count(len(result.categories), "text item")
        notes.add_info(f"read {items} as indicators, named ITEM=TEXT")
    if result.omitted:
        notes.add_warning(
            f"left out free text, unless include names it: {format_list(result.omitted)}"
        )
    return result, is_text


def _is_item_selected(name: str, options: ReadOptions) -> bool:
    prefix = normalize_name(name) + "="
    requested = [*(options.channels or ()), *options.include]
    return is_selected(name, options) or any(
        normalize_name(n).startswith(prefix) for n in requested
    )


def _build_text_block(block: Block, texts: TextChannels) -> Block:
    variable = np.arange(len(texts.channels)).repeat(list(map(len, texts.rows)))
    block = block.select_rows(np.concatenate(texts.rows))
    values = np.concatenate(texts.values)[:, None]
    return replace(block, channels=texts.channels, variable=variable, values=values)
