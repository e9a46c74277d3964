"""An unparsed table, with the source file and line of each row."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cotd._utils.names import find_name, format_cell, format_key
from cotd._utils.ragged import Indices, Mask
from cotd.errors import DataError, format_list

MAX_LISTED_ROWS = 6
ROUNDED_ID = re.compile(r"\d([.,]\d{1,5})?E\+\d\d")
FORMULA_GUARD = re.compile(r"^'(?=[=+\-@])")  # the escape that cotd's outputs add


@dataclass(frozen=True)
class Origin:
    path: Path | None  # None for a DataFrame
    rows: int
    first_line: int | None = None  # None where there are no lines
    preamble: list[list[str]] = field(default_factory=list)  # the rows above the header


@dataclass(frozen=True)
class Sheet:
    """The concatenated rows of one or more files with the same header."""

    table: pa.Table
    origins: list[Origin]
    delimiter: str | None = None
    source_rows: Indices | None = None  # the original index of each row, after `filter_rows`

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @property
    def names(self) -> list[str]:
        return list(self.table.column_names)

    @property
    def title(self) -> str:
        return str(self.origins[0].path or "the DataFrame")

    def find_column(self, *candidates: str | None) -> str | None:
        """Return the sheet's spelling of the first of `candidates` that it has."""
        indices = (find_name(name, self.names) for name in candidates if name is not None)
        return next((self.names[index] for index in indices if index is not None), None)

    def require_column(self, name: str, role: str = "") -> str:
        if (found := self.find_column(name)) is None:
            column, names = f"{role} column".strip(), format_list(self.names, 20)
            raise DataError(f"{self.title} has no {column} {name!r}; it has {names}")
        return found

    def filter_rows(self, keep: Mask) -> Sheet:
        if keep.all():
            return self
        rows = np.flatnonzero(keep) if self.source_rows is None else self.source_rows[keep]
        return Sheet(self.table.filter(keep), self.origins, self.delimiter, rows)

    def take_rows(self, rows: Indices) -> Sheet:
        source_rows = rows if self.source_rows is None else self.source_rows[rows]
        return Sheet(self.table.take(rows), self.origins, self.delimiter, source_rows)

    def head(self, row_count: int) -> Sheet:
        return replace(self, table=self.table.slice(0, row_count))

    def sample_rows(self, row_count: int) -> Sheet:
        """Return at most `row_count` evenly spaced rows."""
        return self.take_rows(np.linspace(0, len(self) - 1, min(row_count, len(self))).astype(int))

    def get_file_indices(self) -> Indices:
        """Return the index into `origins` of each row."""
        origin = np.repeat(np.arange(len(self.origins)), [item.rows for item in self.origins])
        return origin if self.source_rows is None else origin[self.source_rows]

    def describe_rows(self, rows: np.ndarray) -> str:
        """Format the source location of indices or a mask, such as "vitals.csv lines 3, 8"."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        starts = np.cumsum([0, *(origin.rows for origin in self.origins)])
        listed = (rows if self.source_rows is None else self.source_rows[rows])[:MAX_LISTED_ROWS]
        file_indices = np.searchsorted(starts, listed, side="right") - 1
        described = []
        for index in dict.fromkeys(file_indices):
            origin = self.origins[index]
            numbers = listed[file_indices == index] - starts[index] + (origin.first_line or 0)
            noun = ("line" if origin.first_line else "row") + "s" * (len(numbers) > 1)
            prefix = f"{origin.path.name} " if origin.path else ""
            described.append(f"{prefix}{noun} {', '.join(map(str, numbers))}")
        more = f" and {len(rows) - MAX_LISTED_ROWS:,} more" if len(rows) > MAX_LISTED_ROWS else ""
        return "; ".join(described) + more

    def reject_rows(self, is_invalid: Mask, problem: str) -> None:
        if is_invalid.any():
            raise DataError(f"{problem} at {self.describe_rows(is_invalid)}")

    def factorize_column(
        self, name: str, to_text: Callable[[Any], str] = format_cell
    ) -> tuple[np.ndarray, list[str]]:
        """Return each row's code (-1 if empty), and the distinct texts that the codes index."""
        column = self.table[name]
        if not pa.types.is_dictionary(column.type):
            column = column.cast(pa.string()) if pa.types.is_null(column.type) else column
            column = pc.dictionary_encode(column)
        column = column.combine_chunks()
        texts = [
            "" if value is None or value != value else FORMULA_GUARD.sub("", to_text(value))
            for value in column.dictionary.to_pylist()
        ]
        distinct = {text: index for index, text in enumerate(dict.fromkeys(filter(None, texts)))}
        lookup = np.array([*(distinct.get(text, -1) for text in texts), -1], np.int32)
        indices = column.indices.fill_null(len(texts)) if column.null_count else column.indices
        codes = indices.to_numpy()
        is_unchanged = len(distinct) == len(texts) and not column.null_count
        return codes.astype(np.int32, copy=False) if is_unchanged else lookup[codes], list(distinct)

    def get_texts(self, name: str) -> np.ndarray:
        """Return each cell's text, or None."""
        codes, texts = self.factorize_column(name)
        return np.array([*texts, None], object)[codes]

    def factorize_ids(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Factorize a column of ids, merging spellings of one integer, such as 7 and 7.0."""
        codes, ids = self.factorize_column(name, format_key)
        if rounded := next(filter(ROUNDED_ID.fullmatch, ids), None):
            problem = f"a spreadsheet rounded the id {rounded!r} in {name!r} of {self.title}"
            raise DataError(f"{problem}, so distinct ids may be equal. Export the column as text")
        return codes, ids

    def get_ids(self, name: str) -> np.ndarray:
        """Return each row's id, or None."""
        codes, ids = self.factorize_ids(name)
        return np.array([*ids, None], object)[codes]

    def exclude_blank_rows(self, mask: Mask) -> Mask:
        """Return `mask` without the rows that are empty or repeat the header."""
        part, result = Sheet(self.table.take(np.flatnonzero(mask)), []), mask.copy()
        cells = np.array([part.get_texts(name) for name in self.names]).T
        result[mask] = ((cells != None) & (cells != self.names)).any(1)  # noqa: E711
        return result
