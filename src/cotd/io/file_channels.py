"""Naming a table's only column of readings after its file, where it is just called "value"."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from cotd._utils.names import split_words
from cotd.io.files import split_name
from cotd.io.linking import list_reading_columns
from cotd.io.sheet import Origin, Sheet

GENERIC_COLUMNS = ("value", "values", "reading", "measurement", "wert", "valeur", "valor")
# Only these words show that a file's name is a signal's, and not a person's or a session's.
SIGNAL_NAME = re.compile(
    r"\b((resting|active|basal|total|skin|body|core|blood|min|max|mean|average) )*"
    r"(heart ?rate( variability)?|hrv?|pulse|steps|step ?count|distance|calories|energy|floors"
    r"|activity|sleep|stress|glucose|cgm|bg|insulin|bolus|carbs|spo2|oxygen( saturation)?"
    r"|temp(erature)?|resp(iration|iratory)?( rate)?|systolic|diastolic|[sd]bp|pressure|weight"
    r"|eda|bvp|ppg|ecg|light)(?![a-z])"
)


def name_value_columns(
    sheets: list[Sheet], keys: Collection[str | None], *, always: bool
) -> list[Sheet] | None:
    """Return the sheets with such columns renamed, or None if the files name no two signals.

    `keys` are the columns with another role. With `always`, one signal is enough.
    """
    columns = [_find_generic_column(sheet, keys) for sheet in sheets]
    pairs = list(zip(sheets, columns, strict=True))
    files = [o.path for sheet, column in pairs if column for o in sheet.origins if o.path]
    names = _name_signals(files)
    if len(set(names.values())) < (1 if always else 2):
        return None
    return [
        part
        for sheet, column in pairs
        for part in (_split_sheet(sheet, column, names) if column else [sheet])
    ]


def _find_generic_column(sheet: Sheet, keys: Collection[str | None]) -> str | None:
    if not (column := sheet.find_column(*GENERIC_COLUMNS)):
        return None
    names = set(list_reading_columns(sheet)) - set(map(sheet.find_column, keys))
    return column if names == {column} else None


def _name_signals(files: list[Path]) -> dict[Path, str]:
    """Return each file's signal, from the files' names or else from their directories."""
    for texts in ([split_name(f)[0] for f in files], [f.absolute().parent.name for f in files]):
        words = dict(zip(files, map(split_words, texts), strict=True))
        matches = {file: match for file in files if (match := SIGNAL_NAME.search(words[file]))}
        if 2 * len(matches) < len(files):
            continue
        # Another signal is what remains without the words beside the known ones, such as ids.
        rest = " ".join(SIGNAL_NAME.sub("", words[file]) for file in matches)
        others = set(_list_words(rest))
        return {
            file: matches[file][0].replace(" ", "_")
            if file in matches
            else "_".join(w for w in _list_words(words[file]) if w not in others) or "value"
            for file in files
        }
    return {}


def _list_words(text: str) -> list[str]:
    return re.findall(r"[^\W\d]+", text)


def _split_sheet(sheet: Sheet, column: str, names: dict[Path, str]) -> list[Sheet]:
    groups: dict[str, list[tuple[Origin, pa.Table]]] = defaultdict(list)
    start = 0
    for origin in sheet.origins:
        name = names[origin.path] if origin.path else column
        groups[name].append((origin, sheet.table.slice(start, origin.rows)))
        start += origin.rows
    return [
        replace(
            sheet,
            table=pa.concat_tables(table for _, table in group).rename_columns({column: name}),
            origins=[origin for origin, _ in group],
        )
        for name, group in groups.items()
    ]
