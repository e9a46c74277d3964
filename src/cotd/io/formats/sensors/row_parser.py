"""Parsing delimited rows whose columns are already known."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from cotd.io.notes import Notes
from cotd.io.parsing.delimited import parse_ragged_rows
from cotd.io.sheet import Origin, Sheet

BLOCK_BYTES = 1 << 22
INTEGER_ROWS, SAMPLE_BYTES = re.compile(rb"[-\d\s,]*"), 4000


@dataclass(frozen=True)
class RowParser:
    delimiter: str
    names: list[str]
    numeric: Sequence[str]  # parsed as numbers if all their cells are plain, and else as text
    used: Sequence[str]  # the other columns are skipped

    def parse_sheet(self, body: memoryview, path: Path, first_line: int, notes: Notes) -> Sheet:
        """Return the rows that are not blank, with null for an empty cell."""
        table = self._parse_rectangular_rows(body)
        if table is None and self.names[-1] not in self.used:
            table = self._parse_rectangular_rows(self._pad_rows(body))
        if table is None:
            texts = parse_ragged_rows(body, self.delimiter, self.names, path, first_line, notes)
            table = pa.table(
                {n: pc.if_else(pc.equal(texts[n], ""), None, texts[n]) for n in self.used}
            )
        sheet = Sheet(table, [Origin(path, len(table), first_line)], self.delimiter)
        if not all(column.null_count for column in table.columns):
            return sheet
        return sheet.filter_rows(np.any([c.is_valid().to_numpy() for c in table.columns], axis=0))

    def _parse_rectangular_rows(self, body: bytes | memoryview) -> pa.Table | None:
        reading = arrow_csv.ReadOptions(column_names=self.names, block_size=BLOCK_BYTES)
        reading.use_threads = len(body) > BLOCK_BYTES
        parsing = arrow_csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False)
        conversion = arrow_csv.ConvertOptions(
            check_utf8=False, null_values=[""], strings_can_be_null=True, include_columns=self.used
        )
        types = [pa.float64(), pa.string()] if self.numeric else [pa.string()]
        if self.numeric and INTEGER_ROWS.fullmatch(body[:SAMPLE_BYTES]):
            types.insert(0, pa.int32())  # twice as fast as floats
        for numeric_type in types:
            conversion.column_types = {
                n: numeric_type if n in self.numeric else pa.string() for n in self.used
            }
            with suppress(pa.ArrowInvalid):
                return arrow_csv.read_csv(pa.BufferReader(body), reading, parsing, conversion)
        return None

    def _pad_rows(self, body: memoryview) -> bytes:
        """Complete the rows that lack only skipped columns, as a Dexcom export's events do."""
        delimiter, last_used = self.delimiter.encode(), max(map(self.names.index, self.used))
        lines = bytes(body).splitlines()
        for index, line in enumerate(lines):
            if last_used <= (count := line.count(delimiter)) < len(self.names) - 1:
                lines[index] += delimiter * (len(self.names) - 1 - count)
        return b"\n".join(lines)
