"""Finding the header of a table of readings, below any preamble."""

import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low

from cotd._utils.names import normalize_name
from cotd.errors import DataError, format_option
from cotd.io.parsing.numbers import MISSING

# A number, a date or a time of day, with any bound, unit or zone.
VALUE = re.compile(
    r"[-+(<>\u2212]*\s*[.,]?\d[-+\d\s.,:/()TZEe]*(\s*[AP]M|\s*UTC|\s*\[.*\]|%)?"
    r"|\d+[- ][A-Za-z]{3}[- ]\d.*|[A-Za-z]{3} \d+,? \d.*"
)
DATE = re.compile(r"\d+[-./]\d+[-./]\d+([ T].*)?")
UNIT = re.compile(r"(?i)|[(\[].*|.*[%/°].*|bpm|mmhg|m?s|min|h|[mk]?g|m?[lv]|c|f|counts?|units?")
FAILED_READING = re.compile(r"(?i)low?|hi(gh)?|err(or)?|invalid|#.*")
FORMULA_ERROR = r"#(?:[A-Z/0]+[!?]|N/A|NV|#+)"  # such as #DIV/0!, in a spreadsheet's cell
# Other words are masked in messages, since a preamble may hold a person's name.
SHOWN_WORD = re.compile(
    "(?i)name|patient|subject|id|device|serial|number|date|time|timestamp|start|end|sample|sampling"
    "|rate|hz|epoch|period|value|unit|version|export|file|data|t|z|am|pm|utc"
)
BODY_ROWS, SHOWN_LINES, SHOWN_CHARACTERS = 20, 5, 100


def locate_header(
    rows: list[list[str]], proposed: int, names: Sequence[str], source: object
) -> int:
    """Return the index of the header in `rows`: `proposed`, unless that row is data or preamble.

    `names` are the columns that the user named.
    """
    rows = [[cell.strip() for cell in row] for row in rows]
    if {normalize_name(name) for name in names} & set(map(normalize_name, rows[proposed])):
        return proposed
    filled = [index for index, row in enumerate(rows) if any(row)]
    if len(filled) < 2:
        return proposed
    body = [rows[index] for index in filled[-min(BODY_ROWS, max(len(filled) // 2, 1)) :]]
    width = median_low(max(at + 1 for at, cell in enumerate(row) if cell) for row in body)
    columns = [at for at in range(width) if _is_numeric_column(body, at)]
    if not columns:
        return proposed
    next_rows = dict(pairwise(filled))
    for index in [proposed, *filled]:
        if index not in next_rows or not _is_header(rows[index], columns, width):
            continue
        is_named = "time" in map(normalize_name, rows[index])
        if is_named or not _continues_preamble(rows[next_rows[index]], body, columns):
            return index
    lines = [_mask_words(",".join(rows[index])) for index in filled[:SHOWN_LINES]]
    advice = f"Add a header row, or name a known format with {format_option('format', 'NAME')}"
    problem = f"{source} has no header row above its readings, and is in no known format"
    raise DataError("\n  ".join([f"{problem}. {advice}. It starts, with words masked:", *lines]))


def _is_text(cell: str) -> bool:
    return cell.lower() not in MISSING and not VALUE.fullmatch(cell)


def _is_numeric_column(body: list[list[str]], index: int) -> bool:
    cells = [row[index] for row in body if index < len(row) and row[index].lower() not in MISSING]
    return 2 * sum(not _is_text(cell) for cell in cells) > len(cells)


def _get_first_cell(row: list[str], columns: list[int]) -> str:
    return next((row[index] for index in columns if index < len(row) and row[index]), "")


def _is_header(row: list[str], columns: list[int], width: int) -> bool:
    cells = list(filter(None, row))
    if len(cells) > 1 and cells == list(map(str, range(len(cells)))):  # pandas' default names
        return True
    if len(row) <= columns[0] or 2 * len(cells) < width or any(map(DATE.fullmatch, cells)):
        return False
    if all(re.fullmatch(FORMULA_ERROR, cell) or VALUE.fullmatch(cell) for cell in cells):
        return False
    if len(cells) == 1 and ((width > 1 and row[0]) or ":" in cells[0]):  # a title, or "key: value"
        return False
    is_key_and_value = len(cells) == 2 and not _is_text(cells[1])
    return _is_text(_get_first_cell(row, columns)) and not is_key_and_value


def _continues_preamble(row: list[str], body: list[list[str]], columns: list[int]) -> bool:
    """Test whether the row below a possible header is a setting or the true header."""
    cells = list(filter(None, row))
    if not _is_text(_get_first_cell(row, columns)):
        return False
    if not all(map(_is_text, cells)):
        return len(cells) == 2 and columns[0] == 0  # such as "Rate,32"
    is_units = all(UNIT.fullmatch(cell) for cell in row[columns[0] + 1 :] or row)
    is_reading = any(FAILED_READING.fullmatch(cell) or cell in body[0] for cell in cells)
    return not (is_units or is_reading)


def _mask_words(line: str) -> str:
    masked = re.sub(r"[^\W\d_]+", lambda m: m[0] if SHOWN_WORD.fullmatch(m[0]) else "***", line)
    return masked[:SHOWN_CHARACTERS]
