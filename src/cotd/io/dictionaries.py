"""Dictionary tables, which name the codes of a long table."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from cotd._utils.names import format_key, normalize_name
from cotd.config import ReadOptions
from cotd.errors import DataError, format_count, format_list
from cotd.io.notes import Notes
from cotd.io.sources import Source, read_sheet

LABEL_NAMES = ("label", "name", "concept_name", "description", "long_title", "title")
NAME_LIST_OPTIONS = ("channels", "exclude", "include", "rates", "skip_checks")
BY_NAME_OPTIONS = ("rename", "ranges", "missing", "units", "unit_factors", "aggregate", "scales")


def load_dictionaries(tables: Sequence[Source], options: ReadOptions, notes: Notes) -> ReadOptions:
    """Add the tables' entries to `options.variable_names`, whose own entries take precedence."""
    names: dict[str, str] = {}
    for table in tables:
        sheet = read_sheet(table, [options.variable, *LABEL_NAMES], notes)
        label = (
            sheet.find_column(*LABEL_NAMES)
            or (sheet.names[1:] if len(sheet.names) == 2 else [""])[0]
        )
        others = [name for name in sheet.names if name != label]
        if not label or not others:
            expected = f"a column of codes and one named {format_list(LABEL_NAMES)}"
            raise DataError(
                f"the dictionary {sheet.title} needs {expected}; it has {format_list(sheet.names)}"
            )
        key = sheet.find_column(options.variable, "itemid", "code") or others[0]
        for code, text in zip(sheet.get_ids(key), sheet.get_texts(label), strict=True):
            if code and text and names.setdefault(code, text) != text:
                raise DataError(f"the dictionary names {code!r} both {names[code]!r} and {text!r}")
    # A model's channels keep their names, even if another code has the same label.
    taken = set(map(normalize_name, options.variable_names.values())) if options.remembered else ()
    names = {c: f"{n} ({c})" if normalize_name(n) in taken else n for c, n in names.items()}
    return options.model_copy(update={"variable_names": names | options.variable_names})


def name_variables(codes: Iterable[str], options: ReadOptions, notes: Notes) -> dict[str, Any]:
    """Return learned options: a distinct name for each of `codes`, and options using them."""
    known, codes = options.variable_names, list(dict.fromkeys(codes))
    names = {code: known[code] for code in codes if code in known}
    if not names and not options.remembered:
        raise DataError(f"the dictionary has none of the codes, such as {format_list(codes, 3)}")
    if unnamed := [code for code in codes if code not in known]:
        count = format_count(len(unnamed), "code")
        notes.add_info(f"{count} not in the dictionary: {format_list(unnamed)}")
    counts = Counter(map(normalize_name, names.values()))
    names = {c: f"{n} ({c})" if counts[normalize_name(n)] > 1 else n for c, n in names.items()}
    learned: dict[str, Any] = {"variable_names": names}

    def translate_name(name: str) -> str:
        return names.get(format_key(name), name)

    for option in NAME_LIST_OPTIONS:
        if value := getattr(options, option):
            learned[option] = tuple(map(translate_name, value))
    for option in BY_NAME_OPTIONS:
        if isinstance(value := getattr(options, option), dict) and value:
            learned[option] = {translate_name(name): item for name, item in value.items()}
    return learned
