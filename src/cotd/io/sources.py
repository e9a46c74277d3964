"""Loading delimited text, Parquet, workbooks and DataFrames as sheets."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, time, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from cotd._utils.names import find_name, format_cell
from cotd.errors import DataError, format_list, format_option
from cotd.io.file_limits import ARCHIVE_ERRORS, MAX_CELLS, check_workbook_size
from cotd.io.files import split_name, translate_read_errors
from cotd.io.notes import Notes
from cotd.io.parsing import delimited
from cotd.io.parsing.delimited import ParseHints, normalize_header
from cotd.io.sheet import Origin, Sheet

EXCEL, PARQUET = (".xlsx", ".xls", ".xlsm"), (".parquet", ".pq")
SUFFIXES = (".csv", ".tsv", ".psv", ".tab", ".txt", *EXCEL, *PARQUET)

type Source = Path | pd.DataFrame


def read_sheets(
    sources: Sequence[Source],
    hints: ParseHints,
    notes: Notes,
    loaded: Mapping[Path, Sheet] | None = None,
) -> list[Sheet]:
    """Return one sheet for each distinct header. The files in `loaded` are not read again."""
    groups: dict[Any, list[Sheet]] = {}
    texts, sheets = [], []
    for source in sources:
        if isinstance(source, pd.DataFrame):
            found = _convert_frame(source)
        elif loaded and source in loaded:
            found = loaded[source]
        elif (suffix := split_name(source)[1]) in EXCEL:
            found = _read_workbook(source, hints)
        elif suffix in PARQUET:
            found = _read_parquet(source)
        else:
            texts.append(source)
            continue
        groups.setdefault((*found.names, *found.table.schema.types), []).append(found)
    for group in groups.values():
        table = pa.concat_tables([item.table for item in group])
        sheets.append(Sheet(table, [item.origins[0] for item in group]))
    return sheets + delimited.read_delimited(texts, hints, notes)


def read_sheet(source: Source, header_names: Sequence[str | None], notes: Notes) -> Sheet:
    """Load one table, without its blank rows."""
    (sheet,) = read_sheets([source], ParseHints(header_names), notes)
    return sheet.filter_rows(sheet.exclude_blank_rows(np.ones(len(sheet), bool)))


def _convert_frame(frame: pd.DataFrame) -> Sheet:
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if named:
        frame = frame.reset_index(named)
    elif frame.index.dtype.kind in "Mm" and frame.index.name is None and "time" not in frame:
        frame = frame.reset_index(names="time")
    columns = []
    for _, column in frame.items():
        try:
            columns.append(pa.array(column))
        except pa.ArrowInvalid, pa.ArrowTypeError:  # numbers and text in one column
            texts = column.map(_format_typed_cell, na_action="ignore")
            columns.append(pa.array(texts, pa.string()))
    names = normalize_header([str(name) for name in frame.columns], "the DataFrame")
    return Sheet(pa.table(columns, names), [Origin(None, len(frame))])


def _read_parquet(path: Path) -> Sheet:
    with translate_read_errors(f"{path} as Parquet", pa.ArrowException):
        file = pyarrow.parquet.ParquetFile(path)
        if (cell_count := file.metadata.num_rows * file.metadata.num_columns) > MAX_CELLS:
            raise DataError(f"{path} has {cell_count:,} cells, over the limit of {MAX_CELLS:,}")
        table = file.read()
    names = normalize_header(table.column_names, path)
    return Sheet(table.rename_columns(names), [Origin(path, len(table))])


def _format_typed_cell(cell: Any) -> str:
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    text = cell.isoformat() if isinstance(cell, date | time) else format_cell(cell)
    # The number 1.919 must stay distinct from the text "1.919", whose point may group thousands.
    return f"{text}0" if isinstance(cell, float) and text[-4:-3] == "." else text


def _convert_cells(cells: Sequence[Any]) -> pa.Array:
    """Convert a workbook column to floats if it has only numbers, and otherwise to text."""
    if all(type(cell) in (int, float) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
    return pa.array(list(map(_format_typed_cell, cells)), pa.string())


@contextmanager
def open_worksheets(path: Path, name: str | None, title: object) -> Iterator[Iterator[Any]]:
    """Yield a workbook's sheets, or only the sheet `name`. `title` names it in messages."""
    from python_calamine import CalamineError, CalamineWorkbook

    with translate_read_errors(f"{title} as a workbook", CalamineError, *ARCHIVE_ERRORS):
        check_workbook_size(path)
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if name is not None:
                if (index := find_name(name, names)) is None:
                    raise DataError(f"{title} has no sheet {name!r}; it has {format_list(names)}")
                names = [names[index]]
            yield (book.get_sheet_by_name(each, load_merged_cells=False) for each in names)


def _read_workbook(path: Path, hints: ParseHints) -> Sheet:
    candidates = {}
    with open_worksheets(path, hints.sheet, path) as worksheets:
        for worksheet in worksheets:
            cells = worksheet.to_python(skip_empty_area=False)
            if rows := [list(map(_format_typed_cell, r)) for r in cells[: delimited.HEADER_ROWS]]:
                (hits, _), index = delimited.find_header(rows, hints)
                candidates[worksheet.name] = hits, index, rows, cells
    if not candidates:
        raise DataError(f"{path} is empty")
    max_hits = max(hits for hits, *_ in candidates.values())
    best = [name for name, (hits, *_) in candidates.items() if hits == max_hits]
    if len(best) > 1:
        option = format_option("sheet", best[0])
        raise DataError(f"{path} has tables in {format_list(best)}; choose with {option}")
    _, index, rows, cells = candidates[best[0]]
    index = delimited.verify_header(rows, index, hints, path)
    preamble, header, body = rows[:index], rows[index], cells[index + 1 :]
    columns = [_convert_cells([row[index] for row in body]) for index in range(len(header))]
    table = pa.table(columns, normalize_header(header, path))
    return Sheet(table, [Origin(path, len(table), len(preamble) + 2, preamble)])
