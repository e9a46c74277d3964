"""Parsing delimited text. Column types are never fixed from a sample, which would lose data."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import csv as arrow_csv

from cotd._utils.names import normalize_name
from cotd.errors import DataError, format_count, format_list
from cotd.io.files import read_utf8
from cotd.io.notes import Notes
from cotd.io.parsing.headers import locate_header
from cotd.io.parsing.numbers import COMMON_MISSING
from cotd.io.sheet import Origin, Sheet

DELIMITERS = ",;\t|"
HEADER_ROWS, HEADER_BYTES = 400, 400_000


@dataclass(frozen=True)
class ParseHints:
    header_names: Sequence[str | None]  # these identify the header row
    sheet: str | None = None  # of a workbook
    # Columns with a known role, which are parsed with faster types.
    repeating: Sequence[str | None] = ()
    time: str | None = None
    value: str | None = None
    # For a table of readings, whose header is verified: the columns that the user named.
    required_names: Sequence[str] | None = None
    sample_bytes: int | None = None  # if set, only about this much of each body is parsed


def find_header(rows: list[list[str]], hints: ParseHints) -> tuple[tuple[int, int], int]:
    """Return the score and index of the first row with `header_names`, or the first wide row."""
    filled = [sum(map(bool, map(str.strip, row))) for row in rows]
    names = {normalize_name(name) for name in hints.header_names if name}
    hits = []
    for row in rows:
        hits.append(len(names & {normalize_name(cell) for cell in row}))
        if hits[-1] == len(names):
            break
    if max(hits, default=0):
        at = hits.index(max(hits))
        return (hits[at], filled[at]), at
    at = next((at for at, count in enumerate(filled) if 2 * count > max(filled)), 0)
    return (0, min(filled[at : at + 2], default=0)), at


def verify_header(rows: list[list[str]], index: int, hints: ParseHints, source: object) -> int:
    """Return `index`, or in a table of readings the index of the true header."""
    names = hints.required_names
    return index if names is None else locate_header(rows, index, names, source)


def normalize_header(cells: Sequence[str], source: object) -> list[str]:
    """Normalize whitespace in column names, and name empty ones as pandas does."""
    names = [" ".join(cell.split()) or f"Unnamed: {at}" for at, cell in enumerate(cells)]
    if len(set(names)) < len(names):
        repeated = {name for name in names if names.count(name) > 1}
        raise DataError(f"{source} has more than one column named {format_list(sorted(repeated))}")
    return names


@dataclass(frozen=True)
class _File:
    path: Path
    body: memoryview  # UTF-8, from the line after the header
    quoted: bool
    preamble: list[list[str]]


@dataclass(frozen=True)
class _Layout:
    """A file's first rows, as one delimiter splits them."""

    delimiter: str
    rows: list[list[str]]
    line_counts: Sequence[int]  # up to the end of each row
    header_index: int
    hits: int  # expected names in the header
    width: int
    last_width: int


def read_delimited(paths: Sequence[Path], hints: ParseHints, notes: Notes) -> list[Sheet]:
    """Return one sheet for each distinct header."""
    groups: dict[tuple[str, tuple[str, ...]], list[_File]] = {}
    known: dict[bytes, tuple[str, tuple[str, ...]]] = {}  # by the header's line, to skip the search
    for path in paths:
        content = read_utf8(path)
        head = content[: content.find(b"\n", 0, HEADER_BYTES) + 1]
        preamble: list[list[str]] = []
        if (layout := known.get(head)) is None:
            start = content[:HEADER_BYTES].decode(errors="ignore")
            delimiter, rows, text = _detect_layout(start, hints, path)
            layout, preamble = (delimiter, tuple(normalize_header(rows[-1], path))), rows[:-1]
            known[head := text.encode()] = layout
        if hints.sample_bytes:
            content = _truncate_rows(content, len(head) + hints.sample_bytes)
        file = _File(path, memoryview(content)[len(head) :], content.find(b'"') >= 0, preamble)
        groups.setdefault(layout, []).append(file)
    return [_parse_files(files, *layout, hints, notes) for layout, files in groups.items()]


def _truncate_rows(content: bytes, size: int) -> bytes:
    """Cut at the first line break after `size` bytes, unless that is inside quotes."""
    end = content.find(b"\n", size) + 1
    return content[:end] if end and content.count(b'"', 0, end) % 2 == 0 else content


def _detect_layout(text: str, hints: ParseHints, path: Path) -> tuple[str, list[list[str]], str]:
    """Return the delimiter, and the rows and the text up to the end of the header."""
    lines = list(itertools.islice(io.StringIO(text, newline=""), HEADER_ROWS))
    if not "".join(lines).strip():
        raise DataError(f"{path} is empty")
    if "\0" in lines[0]:
        raise DataError(f"{path} is not a text table; save it as CSV in UTF-8")
    candidates = []
    # Every delimiter that the lines lack gives the same rows.
    absent = [each for each in DELIMITERS if not any(each in line for line in lines)]
    for delimiter in (each for each in DELIMITERS if each not in absent[1:]):
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
        except csv.Error as error:
            raise DataError(f"{path} is not a text table: {error}") from None
        (hits, width), at = find_header(list(rows), hints)
        last_row: list[str] = next((row for row in reversed(rows) if any(row)), [])
        candidates.append(_Layout(delimiter, list(rows), ends, at, hits, width, len(last_row)))
    best = max(candidates, key=lambda each: (each.hits, each.width))
    # Decimal commas split the rows of readings, but not the header above them.
    for each in candidates if best.delimiter == "," and not best.hits else ():
        if each.header_index < best.header_index and 1 < each.width <= each.last_width:
            best = each
    at = verify_header(best.rows, best.header_index, hints, path)
    return best.delimiter, best.rows[: at + 1], "".join(lines[: best.line_counts[at]])


def _parse_files(
    files: list[_File], delimiter: str, names: tuple[str, ...], hints: ParseHints, notes: Notes
) -> Sheet:
    """Parse files as one buffer, which is many times faster than separately."""
    body: bytes | memoryview = files[0].body
    table, counts = None, []
    if len(files) > 1:
        bodies = [bytes(file.body) for file in files]
        bodies = [each + b"\n" if each and each[-1:] != b"\n" else each for each in bodies]
        body, counts = b"".join(bodies), [each.count(b"\n") for each in bodies]
    reading = arrow_csv.ReadOptions(column_names=names, block_size=1 << 22)
    parsing = arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False)
    parsing.newlines_in_values = any(file.quoted for file in files)
    conversion = arrow_csv.ConvertOptions(check_utf8=False, null_values=COMMON_MISSING)
    for types in _propose_column_types(names, hints, delimiter, bytes(body[:2000])):
        conversion.column_types = types
        with contextlib.suppress(pa.ArrowInvalid):
            table = arrow_csv.read_csv(pa.BufferReader(body), reading, parsing, conversion)
            counts = counts or [table.num_rows]
            break
    if table is None or len(table) != sum(counts) or _has_unclosed_quote(table, files, delimiter):
        tables = [
            parse_ragged_rows(f.body, delimiter, names, f.path, len(f.preamble) + 2, notes)
            for f in files
        ]
        table, counts = pa.concat_tables(tables), [each.num_rows for each in tables]
    pairs = zip(files, counts, strict=True)
    origins = [Origin(f.path, count, len(f.preamble) + 2, f.preamble) for f, count in pairs]
    return Sheet(table, origins, delimiter)


def _propose_column_types(
    names: tuple[str, ...], hints: ParseHints, delimiter: str, start: bytes
) -> Iterator[dict[str, pa.DataType]]:
    """Yield column types to try: typed time and value columns first, then all text."""
    repeating = {normalize_name(name) for name in hints.repeating if name}
    category = pa.dictionary(pa.int32(), pa.string())
    text = {name: category if normalize_name(name) in repeating else pa.string() for name in names}
    if delimiter != ";":  # with semicolons, 1.234 may be 1234
        time = pa.timestamp("us") if re.search(rb"\d{4}-\d\d-\d\d", start) else pa.float64()
        types = {hints.time: time, hints.value: pa.float64()}
        if typed := {name: types[name] for name in names if name in types}:
            yield text | typed
    yield text


def _has_unclosed_quote(table: pa.Table, files: list[_File], delimiter: str) -> bool:
    """Detect an unclosed quote, which puts the rest of the file in the last cell."""
    last = str(table[-1][-1].as_py()) if files[-1].quoted and table.num_rows else ""
    return "\n" in last and delimiter in last


def parse_ragged_rows(
    body: memoryview,
    delimiter: str,
    names: Sequence[str],
    path: Path,
    first_line: int,
    notes: Notes,
) -> pa.Table:
    """Parse rows of unequal width with the slower `csv` module."""
    rows: list[list[str]] = []
    text = io.StringIO(str(body, "utf-8"), newline="")
    try:
        for row in csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True):
            if "".join(row[len(names) :]).strip():
                problem = f"has {len(row)} cells, but the header has {len(names)}"
                advice = f"Is there a {delimiter!r} inside a value?"
                raise DataError(f"{path} line {first_line + len(rows)} {problem}. {advice}")
            rows.append(row)
    except csv.Error as error:
        line = first_line + len(rows)
        raise DataError(f"{path} line {line} has an unmatched quote: {error}") from None
    filled = {line: row for line, row in enumerate(rows, first_line) if "".join(row).strip()}
    if short := [line for line, row in filled.items() if len(row) < len(names)]:
        problem = f"{format_count(len(short), 'row')} with fewer cells than the header"
        outcome = f"read as missing at the end (line {format_list(short)})"
        notes.add_warning(f"{path.name}: {problem}, {outcome}")
    columns = list(itertools.zip_longest(names, *rows, fillvalue=""))[: len(names)]
    return pa.table({column[0]: pa.array(column[1:], pa.string()) for column in columns})
