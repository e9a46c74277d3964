"""One file from a device, as lines of text with a table anywhere among them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path
from typing import Self

import numpy as np

from cotd._utils.names import format_cell
from cotd._utils.ragged import Floats
from cotd.config import ReadOptions
from cotd.errors import DataError
from cotd.io import file_limits
from cotd.io.files import read_utf8, split_name
from cotd.io.formats.members import Member
from cotd.io.formats.sensors.row_parser import RowParser
from cotd.io.notes import Notes
from cotd.io.parsing.numbers import read_numbers
from cotd.io.sheet import Sheet
from cotd.io.sources import EXCEL, open_worksheets

LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
BLANK = b' \t\r\n,;"'
CELL_BREAK = r'"? *[,;\t] *(?:" *)?'  # for patterns
MAX_LINE_BYTES = 100_000


@dataclass(frozen=True)
class Line:
    number: int
    start: int  # offsets into the content
    end: int
    text: str

    @property
    def delimiter(self) -> str:
        """A comma may be a decimal mark, so the others take precedence."""
        unquoted = re.sub(r'"[^"]*"', "", self.text)
        return next((each for each in "\t;," if each in unquoted), "\t")

    def split_cells(self, delimiter: str | None = None) -> list[str]:
        rows = csv.reader([self.text], delimiter=delimiter or self.delimiter, skipinitialspace=True)
        return [" ".join(cell.split()) for cell in next(rows)]

    def list_filled_cells(self, delimiter: str | None = None) -> list[str]:
        return list(filter(None, self.split_cells(delimiter)))


class DeviceFile:
    def __init__(self, path: Path, options: ReadOptions, notes: Notes) -> None:
        self.path, self.options, self.notes = path, options, notes
        self.title = path  # for messages; an alias if the path has the person's name

    @classmethod
    def from_member(cls, member: Member, title: Path, options: ReadOptions, notes: Notes) -> Self:
        file = cls(member.path, options, notes)
        file.title = title
        if member.info:
            file.content = member.read_content(file_limits.MAX_SENSOR_BYTES)
        return file

    @cached_property
    def content(self) -> bytes:
        """The text in UTF-8. A workbook is converted to tab-separated text."""
        if split_name(self.path)[1] in EXCEL:
            return self._convert_workbook()
        return read_utf8(self.path, file_limits.MAX_SENSOR_BYTES)

    def iterate_lines(self, after: Line | None = None) -> Iterator[Line]:
        """Yield the lines that are not blank."""
        number, offset = (after.number + 1, after.end) if after else (1, 0)
        for index, match in enumerate(LINE.finditer(self.content, offset)):
            if match[1].strip(BLANK):
                text = match[1][:MAX_LINE_BYTES].decode(errors="replace")
                yield Line(number + index, match.start(), match.end(), text)

    def list_lines_before(self, line: Line) -> list[Line]:
        return list(takewhile(lambda each: each.number < line.number, self.iterate_lines()))

    def find_line(self, pattern: str, max_count: int = 50) -> Line | None:
        """Return the first match among `max_count` lines, ignoring letter case."""
        lines = islice(self.iterate_lines(), max_count)
        return next((line for line in lines if re.search(pattern, line.text, re.IGNORECASE)), None)

    def require_line(self, pattern: str, description: str, max_count: int = 50) -> Line:
        if (line := self.find_line(pattern, max_count)) is None:
            raise DataError(f"{self.title} has no {description}, so it is not the expected export")
        return line

    def read_rows(
        self,
        after: Line | None,
        delimiter: str,
        names: Sequence[str],
        numeric: Sequence[str],
        used: Sequence[str] = (),
    ) -> Sheet:
        """Parse the lines below `after` as the columns `names`, without the blank rows.

        The columns in `numeric` are numbers if all their cells are plain numbers, and else text.
        If `used` is given, the other columns are skipped.
        """
        if (first := next(self.iterate_lines(after), None)) is None:
            raise DataError(f"{self.title} has no readings")
        body = memoryview(self.content)[first.start :]
        while names and not names[-1]:
            names = names[:-1]
        names = _complete_names(names, max(len(first.split_cells(delimiter)), len(names)))
        # With semicolons, 1.234 may be 1234, which `read_numbers` decides.
        is_plain = delimiter != ";" and self.options.decimal != ","
        if not set(used) <= set(names):
            raise DataError(f"{self.title} has a column without a name, which its format needs")
        parser = RowParser(delimiter, names, numeric if is_plain else (), used or names)
        return parser.parse_sheet(body, self.title, first.number, self.notes)

    def count_samples(self, sheet: Sheet, header_number: int | None) -> int:
        """Count rows that are timed by their order, and start right below line `header_number`."""
        rows = np.arange(min(len(sheet), 2)) if sheet.source_rows is None else sheet.source_rows
        lines = rows + (sheet.origins[0].first_line or 0)
        lines = lines if header_number is None else np.append(header_number, lines)
        gaps = np.diff(lines)
        if len(gaps) and (is_uneven := gaps > gaps.min()).any():  # a file may be double-spaced
            location = f"{self.title.name} line {lines[is_uneven.argmax()]}"
            problem = f"the blank lines below {location} may be samples"
            advice = "Write NaN for each missing sample, and delete the other blank lines"
            raise DataError(f"{problem}, which would change the later times. {advice}")
        return len(sheet)

    def read_numbers(self, sheet: Sheet, names: Sequence[str]) -> dict[str, Floats]:
        columns = read_numbers(sheet, names, self.options.decimal)
        for name, numbers in columns.items():
            numbers.report_problems(sheet, name, self.notes)
        return {name: numbers.values for name, numbers in columns.items()}

    def _convert_workbook(self) -> bytes:
        with open_worksheets(self.path, self.options.sheet, self.title) as sheets:
            rows = max(sheets, key=lambda sheet: sheet.height).to_python(skip_empty_area=False)
        text = io.StringIO()
        csv.writer(text, delimiter="\t").writerows(map(format_cell, row) for row in rows)
        return text.getvalue().encode()


def find_column(names: Sequence[str], pattern: str) -> str | None:
    """Return the first name in which `pattern` is found, ignoring letter case."""
    return next((name for name in names if re.search(pattern, name, re.IGNORECASE)), None)


def _complete_names(names: Sequence[str], width: int) -> list[str]:
    """Return `width` distinct names, numbering the columns with an empty or repeated one."""
    padded = [*names, *[""] * (width - len(names))]
    return [n if n and n not in padded[:at] else f"column {at + 1}" for at, n in enumerate(padded)]
