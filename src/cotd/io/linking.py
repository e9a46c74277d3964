"""Finding which files belong to one person, from their directories and names."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from pathlib import Path

from cotd._utils.names import format_key, normalize_name
from cotd.io.files import split_name
from cotd.io.identifiers import is_identifier
from cotd.io.sheet import Sheet
from cotd.io.time_columns import TIME_NAME, is_time_column

DATE_IN_NAME = re.compile(r"(?<!\d)(\d{4}-\d\d-\d\d|\d\d?-\d\d?-\d{4}|20\d\d[01]\d[0-3]\d)(?!\d)")
# The id may be a file's whole name, its first word, a number or its last word.
ID_PATTERNS = (r".+", r"^[^-_. ]+", r"\d+", r"[^-_. ]+$", r"\d+(?=\D*$)")
DESCRIPTION_NAME = re.compile(r"units?|(source|device)[ _]?(name)?|notes?|comments?")

type KeyFunction = Callable[[Path], str | None]


def list_reading_columns(sheet: Sheet) -> list[str]:
    """List the columns other than identifiers, times, and those that describe the readings."""
    return [
        name
        for name in sheet.names
        if not (is_identifier(name) or name.startswith("Unnamed") or is_time_column(sheet, name))
        and not TIME_NAME.fullmatch(normalize_name(name))
        and not DESCRIPTION_NAME.fullmatch(normalize_name(name))
    ]


def classify_tables(sheets: list[Sheet]) -> dict[Path, int]:
    """Return a kind for each file. Tables that share a column of readings have one kind."""
    groups: list[tuple[set[str], list[Path]]] = []
    for sheet in sheets:
        names = set(map(normalize_name, list_reading_columns(sheet)))
        files = [origin.path for origin in sheet.origins if origin.path]
        for other_names, other_files in [group for group in groups if group[0] & names]:
            groups.remove((other_names, other_files))
            names, files = names | other_names, other_files + files
        groups.append((names, files))
    return {file: kind for kind, (_, files) in enumerate(groups) for file in files}


def link_files(
    kinds: Mapping[Path, Hashable], multi_file_kinds: frozenset[Hashable] = frozenset()
) -> dict[Path, str] | None:
    """Return each file's person, or None if no directory or part of the names links the kinds.

    A person has one file of each kind, apart from those whose names differ only in a date, and
    from `multi_file_kinds`.
    """
    if len(set(kinds.values())) < 2:
        return None
    for repeatable in dict.fromkeys([frozenset(), multi_file_kinds]):
        for get_key in _iterate_key_functions(list(kinds)):
            keys = {file: get_key(file) for file in kinds}
            if _is_consistent(keys, kinds, repeatable):
                return {file: format_key(key or split_name(file)[0]) for file, key in keys.items()}
    return None


def _remove_dates(file: Path) -> str:
    return DATE_IN_NAME.sub("", split_name(file)[0]).strip("-_. ")


def _iterate_key_functions(files: list[Path]) -> Iterator[KeyFunction]:
    root = Path(os.path.commonpath([file.absolute().parent for file in files]))

    def get_directory(depth: int, file: Path) -> str | None:
        directories = file.absolute().parent.relative_to(root).parts
        return directories[depth] if depth < len(directories) else None

    def match_name(pattern: str, file: Path) -> str | None:
        return match[0] if (match := re.search(pattern, _remove_dates(file))) else None

    depth_count = max(len(file.absolute().parent.relative_to(root).parts) for file in files)
    yield from (partial(get_directory, depth) for depth in reversed(range(depth_count)))
    yield from (partial(match_name, pattern) for pattern in ID_PATTERNS)
    # The root is one person's directory, unless the names number several people.
    numbers = {tuple(re.findall(r"(?<![Ee])\d+", _remove_dates(file))) for file in files}
    if len(numbers - {()}) < 2:
        yield lambda _: root.name


def _is_consistent(
    keys: Mapping[Path, str | None], kinds: Mapping[Path, Hashable], repeatable: frozenset[Hashable]
) -> bool:
    """Test that the keys link some files of different kinds, and no two of one kind."""
    people: dict[str, dict[Hashable, set[Path]]] = defaultdict(lambda: defaultdict(set))
    for file, key in keys.items():
        if key:
            people[key][kinds[file]].add(file.parent / _remove_dates(file))
    for by_kind in people.values():
        if any(len(names) > 1 and kind not in repeatable for kind, names in by_kind.items()):
            return False
    is_linked = any(len(by_kind) > 1 for by_kind in people.values())
    return is_linked and all(keys.values())
