"""Parsing numbers with locale formats, bounds and units."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cotd._utils.ragged import Floats, Indices
from cotd.errors import DataError, format_count, format_list, format_option
from cotd.io.notes import Notes
from cotd.io.parsing.chunks import map_chunks
from cotd.io.sheet import Sheet

MISSING = frozenset(
    {"", "-", "--", "\u2013", "\u2014", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan"}
    | {"null", "none", "nil", "missing", "\\n"}
)
COMMON_MISSING = ["", "NA", "NaN", "NULL", "nan", "null", "-", "n/a", "N/A"]
BOOLEAN_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
PLAIN_NUMBER = r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
FORMATTED_NUMBER = re.compile(
    r"'?(?P<bound>[<>≤≥]=?)?\s*(?:(?P<bracket>\()|(?P<sign>[-+]))?\s*"
    r"(?P<digits>\d{1,3}(?:[ '\u2019]\d{3})+(?:[.,]\d+)?|[.,]?\d[\d.,]*)"
    r"(?P<exponent>[eE][-+]?\d+)?\s*(?(bracket)\)|(?(sign)|(?P<suffix>-)?))"
    r"\s*(?P<unit>[%°]\S*|[^\W\d]\S*)?"
)
# Typographic minus signs become ASCII. Superscripts are marked, or NFKC would turn 10² into 102.
TRANSLATION = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-") | {c: f"^{c}" for c in "⁰¹²³⁴⁵⁶⁷⁸⁹"}
)
GROUPED_DIGITS = {".": r"[1-9]\d{0,2}(\.\d{3})+", ",": r"[1-9]\d{0,2}(,\d{3})+"}
OTHER_MARK = {".": ",", ",": "."}
NO_ROWS = np.zeros(0, np.intp)


@dataclass
class Numbers:
    values: Floats  # may be a read-only view of the column
    bounds: Indices  # rows such as "<0.01"
    unreadable: Indices
    unit: str | None = None  # written after the numbers, as in "98%"

    @property
    def is_text(self) -> bool:
        return len(self.unreadable) > (~np.isnan(self.values)).sum()

    def report_problems(self, sheet: Sheet, name: str, notes: Notes) -> None:
        for rows, noun, outcome in (
            (self.bounds, "bound", "read as the limit itself"),
            (self.unreadable, "unreadable cell", "read as missing"),
        ):
            if len(rows):
                examples = format_list(dict.fromkeys(sheet.table[name].take(rows[:3]).to_pylist()))
                cells = f"{format_count(len(rows), noun)} ({examples})"
                notes.add_warning(f"{name}: {cells} {outcome}, at {sheet.describe_rows(rows)}")


def is_text(column: pa.ChunkedArray) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return bool(kind in (pa.string(), pa.large_string(), pa.string_view()))


def _parse_plain_chunk(chunk: pa.Array, start: int) -> tuple[Floats, Indices]:
    """Return the values that Arrow can cast, and the indices of the other rows, from `start`."""
    chunk = chunk.cast(pa.string())
    is_missing = pc.is_in(chunk, pa.array(COMMON_MISSING))
    chunk = pc.if_else(is_missing, None, chunk) if is_missing.true_count else chunk
    try:
        return chunk.cast(pa.float64()).to_numpy(zero_copy_only=False), NO_ROWS
    except pa.ArrowInvalid:
        plain = pc.match_substring_regex(chunk, PLAIN_NUMBER).fill_null(True)
        values = pc.if_else(plain, chunk, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
        return values, start + np.flatnonzero(~plain.to_numpy(zero_copy_only=False))


def _parse_plain_numbers(column: pa.ChunkedArray) -> tuple[Floats, Indices]:
    if not len(column):
        return np.zeros(0), NO_ROWS
    if is_text(column):
        values, rows = zip(*map_chunks(_parse_plain_chunk, column), strict=True)
        return np.concatenate(values), np.concatenate(rows)
    try:
        return column.cast(pa.float64(), safe=False).to_numpy(), NO_ROWS
    except pa.ArrowNotImplementedError:  # dates, lists and the like
        return np.full(len(column), np.nan), np.flatnonzero(column.is_valid().to_numpy())


def _infer_decimal_mark(digits: str) -> str | None:
    """Return the decimal mark that `digits` determines, or None, as for `1,234`."""
    marks = [character for character in digits if character in ".,"]
    if len(set(marks)) == 2:
        return marks[-1]
    if marks and re.fullmatch(GROUPED_DIGITS[marks[0]], digits):
        return OTHER_MARK[marks[0]] if len(marks) > 1 else None
    return marks[0] if len(marks) == 1 else None


def _match_number(text: str) -> re.Match[str] | None:
    return FORMATTED_NUMBER.fullmatch(normalize("NFKC", text.translate(TRANSLATION)))


def _convert_match(match: re.Match[str], decimal: str) -> float:
    digits = re.sub(r"[^\d.,]", "", match["digits"])
    mark = _infer_decimal_mark(digits) or decimal
    whole, _, fraction = digits.partition(mark)
    if OTHER_MARK[mark] in whole and not re.fullmatch(GROUPED_DIGITS[OTHER_MARK[mark]], whole):
        return np.nan
    try:
        size = float(f"{whole.replace(OTHER_MARK[mark], '')}.{fraction}{match['exponent'] or ''}")
    except ValueError:
        return np.nan
    return -size if match["sign"] == "-" or match["bracket"] or match["suffix"] else size


def read_numbers(sheet: Sheet, names: Sequence[str], decimal: str | None) -> dict[str, Numbers]:
    """Parse columns together, because one's `36,6` disambiguates another's `1,234`."""
    passes = {name: _parse_plain_numbers(sheet.table[name]) for name in names}
    columns = [name for name in names if is_text(sheet.table[name])]
    formatted = {
        name: Sheet(sheet.table.select([name]).take(rows), sheet.origins).factorize_column(name)
        for name, (_, rows) in passes.items()
        if len(rows) and name in columns
    }
    matches = {text: _match_number(text) for _, texts in formatted.values() for text in texts}
    digits = [match["digits"] for match in matches.values() if match]
    decimal = decimal or _infer_sheet_decimal(sheet, columns, digits)
    results = {}
    for name, (values, rows) in passes.items():
        results[name] = numbers = Numbers(values, NO_ROWS, rows)
        if decimal == "," and name in columns:
            thousands = _find_matching_rows(sheet, name, f"^-?{GROUPED_DIGITS['.']}$")
            values[thousands] = np.round(values[thousands] * 1000)
        if name in formatted:
            codes, texts = formatted[name]
            _parse_formatted_numbers(numbers, codes, {t: matches[t] for t in texts}, decimal)
        if (infinite := np.isinf(values)).any():
            numbers.unreadable = np.union1d(numbers.unreadable, np.flatnonzero(infinite))
            numbers.values = np.where(infinite, np.nan, values)
    return results


def _parse_formatted_numbers(
    numbers: Numbers, codes: Indices, matches: dict[str, re.Match[str] | None], decimal: str
) -> None:
    """Fill in the rows `numbers.unreadable`, whose `codes` index the texts in `matches`."""
    rows, codes, matches = numbers.unreadable, codes % (len(matches) + 1), matches | {"": None}
    units: Counter[str] = Counter()
    for match, count in zip(matches.values(), np.bincount(codes).tolist(), strict=False):
        units.update({match["unit"]: count} if match and match["unit"] else {})
    if len(units) == 1 and units.total() > (~np.isnan(numbers.values)).sum():
        (numbers.unit,) = units
    values = np.array([BOOLEAN_WORDS.get(text.lower(), np.nan) for text in matches])
    for index, match in enumerate(matches.values()):
        if match and match["unit"] in (None, numbers.unit):
            values[index] = _convert_match(match, decimal)
    is_missing = np.array([text.lower() in MISSING for text in matches])
    is_bound = np.array([bool(match and match["bound"]) for match in matches.values()])
    numbers.values[rows] = values[codes]
    numbers.bounds = rows[(is_bound & ~np.isnan(values))[codes]]
    numbers.unreadable = rows[(np.isnan(values) & ~is_missing)[codes]]


def _find_matching_rows(sheet: Sheet, name: str, pattern: str) -> Indices:
    found = pc.match_substring_regex(sheet.table[name].cast(pa.string()), pattern)
    return np.flatnonzero(found.fill_null(False).to_numpy())


def _infer_sheet_decimal(sheet: Sheet, columns: list[str], digits: list[str]) -> str:
    decimal_marks = {_infer_decimal_mark(each) for each in digits} - {None}
    if sheet.delimiter != ";" and not any("," in each for each in digits):
        return "."
    decimal_point_pattern = r"^-?((0?|\d{4,})\.\d+|\d+\.(\d{1,2}|\d{4,}))([eE].*)?$"
    if any(len(_find_matching_rows(sheet, name, decimal_point_pattern)) for name in columns):
        decimal_marks.add(".")
    if len(decimal_marks) == 1:
        return str(decimal_marks.pop())
    ambiguous_pattern = r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}[^\d.,]*$"
    for name in columns:
        if len(rows := _find_matching_rows(sheet, name, ambiguous_pattern)):
            cell, location = sheet.table[name][rows[0]].as_py(), sheet.describe_rows(rows[:1])
            problem = f"{cell!r} in {name!r} at {location} is ambiguous"
            advice = f"Pass {format_option('decimal', ',')} or '.'"
            raise DataError(f"{problem}: its mark could be decimal or thousands. {advice}")
    return "."
