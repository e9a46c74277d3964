"""Reading CSV files and workbooks of Apple Health's rows, as converters and apps write them."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cotd.config import ReadOptions
from cotd.errors import DataError, format_list
from cotd.io.formats.trackers.apple_types import get_channel_name
from cotd.io.formats.trackers.apple_xml import ATTRIBUTES
from cotd.io.formats.trackers.record_ids import DATE_IN_NAME
from cotd.io.formats.trackers.timestamps import drop_blank_rows
from cotd.io.notes import Notes
from cotd.io.parsing.delimited import ParseHints
from cotd.io.parsing.numbers import read_numbers
from cotd.io.sheet import Sheet
from cotd.io.sources import Source, read_sheets

HEADER_NAMES = ["startDate", "endDate", "sourceName", "Start_Date", "End_Date", "Device"]
ID_COLUMN = re.compile(r"(participant|subject|patient|person|user)(id)?|id")
METADATA_COLUMN = re.compile(r"unnamed.*|sourceversion|creation.*|.*timezone.*|index")
# A file has Apple's attribute names, or a device, split times and a column for each measurement.
HEADER_PATTERN = re.compile(
    rb"(?im)^(?=.*\bstart[ _]?date\b)(?:(?=.*\bsource[ _]?name\b)(?=.*\bvalue\b)"
    rb"|(?=.*\btype\b)(?=.*\bvalue\b)(?=[\s\S]*HK(Quantity|Category)Type)"
    rb"|(?=.*\bdevice\b)(?=.*\bend[ _]?date\b)(?=.*\bstart[ _]?time\b)(?=.*\b(steps|heart)))"
)
TYPE_IN_NAME = re.compile(r"HK(Quantity|Category)TypeIdentifier[A-Za-z\d]+")


def read_csv_sheet(source: Source, options: ReadOptions, notes: Notes) -> Sheet:
    (sheet,) = read_sheets([source], ParseHints(HEADER_NAMES, options.sheet), notes)
    names = [re.sub(r"[\W_]", "", name).lower() for name in sheet.names]
    if "startdate" not in names:
        raise DataError(f"{sheet.title} has no column 'startDate', so it is not from Apple Health")
    return drop_blank_rows(sheet, sheet.names[names.index("startdate")])


def iterate_sample_sheets(
    sheet: Sheet, stem: str, options: ReadOptions, notes: Notes
) -> Iterator[tuple[str | None, Sheet]]:
    """Yield sheets with the columns `ATTRIBUTES`, each with its id if the file has an id column."""
    names = {re.sub(r"[\W_]", "", name).lower(): name for name in sheet.names}
    id_name = next((names.pop(key) for key in list(names) if ID_COLUMN.fullmatch(key)), None)
    columns = {a: sheet.table[names.pop(a.lower())] for a in ATTRIBUTES if a.lower() in names}
    for bound in ("start", "end"):
        if f"{bound}time" in names and f"{bound}Date" in columns:
            day, clock = columns[f"{bound}Date"], sheet.table[names.pop(f"{bound}time")]
            day = pc.replace_substring_regex(day.cast(pa.string()), r"[ T]00:00:00$", "")
            columns[f"{bound}Date"] = pc.binary_join_element_wise(day, clock.cast(pa.string()), " ")
    if "sourceName" not in columns and "device" in columns:
        columns["sourceName"] = columns["device"]
    if "value" in columns:
        match = TYPE_IN_NAME.search(stem)
        variants = [{"type": pa.repeat(match[0] if match else stem, len(sheet))}]
    else:
        others = [name for key, name in names.items() if not METADATA_COLUMN.fullmatch(key)]
        numbers = read_numbers(sheet, others, options.decimal)
        if texts := [name for name in others if numbers[name].is_text]:
            notes.add_info(f"did not use the columns {format_list(texts)}")
        variants = []
        for name in (name for name in others if name not in texts):
            numbers[name].report_problems(sheet, name, notes)
            variants.append({"type": pa.repeat(name, len(sheet)), "value": numbers[name].values})
    codes, ids = sheet.factorize_ids(id_name) if id_name else (np.zeros(len(sheet), int), [None])
    sheet.reject_rows(codes < 0, "there is no id")
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(sheet) else []
    source_rows = np.arange(len(sheet)) if sheet.source_rows is None else sheet.source_rows
    absent = dict.fromkeys(ATTRIBUTES, pa.nulls(len(sheet), pa.string()))
    for variant in variants:
        table = pa.table(absent | variant | columns)
        for rows in groups:
            part = table if len(groups) == 1 else table.take(rows)
            yield ids[codes[rows[0]]], replace(sheet, table=part, source_rows=source_rows[rows])


def extract_record_label(stem: str, sheets: list[Sheet]) -> str:
    """Return a file's name without the date and the name of its sample type."""
    label = TYPE_IN_NAME.sub("", DATE_IN_NAME.sub("", stem)).replace("SimpleHealthExportCSV", "")
    types = {name for sheet in sheets for name in sheet.factorize_column("type")[1]}
    if len(types) == 1:
        (name,) = types
        spellings = (re.sub(r"^HK.*Identifier|[\W_]", "", name), get_channel_name(name))
        patterns = ("[ _-]?".join(spelling.replace("_", "")) for spelling in spellings)
        label = re.sub(rf"(?i)({'|'.join(patterns)})$", "", label.strip(" _-"))
    return label
