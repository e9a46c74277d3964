"""Converting tables of Apple Health samples, from XML or CSV, to arrays for each type."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cotd._utils.ragged import Floats, Indices, Mask
from cotd.config import ReadOptions
from cotd.errors import DataError, format_list
from cotd.io.formats.trackers import apple_types, sleep
from cotd.io.formats.trackers.apple_xml import IS_NESTED
from cotd.io.limits import MAX_CHANNELS
from cotd.io.notes import Notes
from cotd.io.parsing.dates import MINUTE
from cotd.io.parsing.numbers import is_text, read_numbers
from cotd.io.parsing.times import read_times
from cotd.io.sheet import Sheet

UTC_OFFSET = r"[\sM\d](?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)$"
MAX_SOURCES = 10_000
COLUMN_TYPES = {"time": "f8", "end": "f8", "values": "f8"}
COLUMN_TYPES |= {"source": "i2", "file": "u2", "offset": "i2"}


@dataclass(frozen=True)
class SampleType:
    name: str
    unit: str
    is_category: bool
    is_nested: bool


@dataclass
class Samples:
    """The samples of one record, as the bytes of each column of `COLUMN_TYPES`.

    A bytearray grows in place, whereas joining many small arrays doubles the peak memory.
    """

    buffers: dict[SampleType, dict[str, bytearray]] = field(default_factory=dict)
    sources: dict[apple_types.Source, int] = field(default_factory=dict)  # the code of each
    has_local_times: bool = False
    has_utc_times: bool = False

    def pop_columns(self, key: SampleType) -> dict[str, np.ndarray]:
        buffers = self.buffers.pop(key)
        return {name: np.frombuffer(buffers[name], kind) for name, kind in COLUMN_TYPES.items()}

    def get_owner_name(self) -> str:
        devices = (name for kind, name, _ in self.sources if kind != apple_types.OTHER)
        return " ".join(map(apple_types.extract_owner_name, devices))

    def add_sheet(self, sheet: Sheet, file_index: int, options: ReadOptions, notes: Notes) -> None:
        """Add a sheet with the columns `apple_xml.ATTRIBUTES`."""
        source = self._encode_sources(sheet)
        type_codes, type_names = sheet.factorize_column("type")
        unit_codes, units = sheet.factorize_column("unit")
        keys = [type_codes, source]
        time, offset = _parse_times(sheet, "startDate", options, keys)
        end, _ = _parse_times(sheet, "endDate", options, keys)
        sheet.reject_rows((type_codes < 0) | np.isnan(time), "cannot read the type or startDate")
        self.has_local_times |= offset is None
        self.has_utc_times |= offset is not None
        if (is_reversed := end < time).any():
            end = np.where(is_reversed, np.nan, end)
            location = sheet.describe_rows(is_reversed)
            notes.add_warning(f"ignored each endDate that is before its startDate, at {location}")
        names = list(map(apple_types.get_channel_name, type_names))
        is_category = _find_category_types(sheet, type_codes, type_names)
        is_sleep = np.array([name == "sleep" for name in names], bool) & is_category
        values = _parse_values(sheet, is_category[type_codes], is_sleep[type_codes], options, notes)
        columns = {"time": time, "end": end, "values": values, "source": source}
        columns["file"] = np.full(len(sheet), file_index)
        columns["offset"] = np.zeros(len(sheet), np.int16) if offset is None else offset
        codes = (type_codes.astype(np.int64) * (len(units) + 1) + unit_codes + 1) * 2
        if IS_NESTED in sheet.names:
            codes += sheet.table[IS_NESTED].to_numpy()
        order = np.argsort(codes, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            code, unit = type_codes[rows[0]], [*units, ""][unit_codes[rows[0]]]
            unit = "" if is_category[code] else apple_types.normalize_unit(unit)
            key = SampleType(names[code], unit, bool(is_category[code]), bool(codes[rows[0]] % 2))
            buffers = self.buffers.setdefault(key, defaultdict(bytearray))
            for name, kind in COLUMN_TYPES.items():
                buffers[name] += columns[name][rows].astype(kind).tobytes()
            if len(self.buffers) > MAX_CHANNELS:
                raise DataError(
                    f"{sheet.title} has over {MAX_CHANNELS:,} types, which is the limit"
                )

    def _encode_sources(self, sheet: Sheet) -> Indices:
        """Identify a source by its name and hardware, since two phones may have one name."""
        codes, names = sheet.factorize_column("sourceName")
        # The first field of a device's description is a memory address, which varies by row.
        fields = pc.split_pattern(
            sheet.table["device"].cast(pa.string()).fill_null(""), ",", max_splits=1
        )
        fields = fields.combine_chunks()
        devices = fields.values.take(fields.offsets.to_numpy()[1:] - 1).dictionary_encode()
        names, descriptions = [*names, ""], devices.dictionary.to_pylist()
        keys = devices.indices.to_numpy().astype(np.int64) * len(names) + codes % len(names)
        indices, pairs = pd.factorize(keys)
        lookup = np.zeros(len(pairs), np.int16)
        for index, pair in enumerate(pairs):
            source = apple_types.identify_source(
                names[pair % len(names)], descriptions[pair // len(names)]
            )
            lookup[index] = self.sources.setdefault(source, len(self.sources))
            if len(self.sources) > MAX_SOURCES:
                raise DataError(
                    f"{sheet.title} has over {MAX_SOURCES:,} sources, which is the limit"
                )
        return lookup[indices]


def _find_category_types(sheet: Sheet, codes: Indices, type_names: list[str]) -> Mask:
    """Mark category types. Some CSV files omit the prefix that distinguishes them."""
    names = list(map(apple_types.get_channel_name, type_names))
    is_category = np.array(
        [
            "CategoryType" in type_name or name in ("sleep", *apple_types.TIMED_CATEGORIES)
            for type_name, name in zip(type_names, names, strict=True)
        ],
        bool,
    )
    values = sheet.table["value"].cast(pa.string())
    is_category[codes[pc.starts_with(values, "HKCategory").fill_null(False).to_numpy()]] = True
    return is_category


def _parse_values(
    sheet: Sheet, is_category: Mask, is_sleep: Mask, options: ReadOptions, notes: Notes
) -> Floats:
    """Return numbers for quantities, stage codes for sleep, and 1 or 0 for other categories."""
    sheet, values = replace(sheet, table=sheet.table.select(["value"])), np.empty(len(sheet))
    quantities = sheet.filter_rows(~is_category)
    numbers = read_numbers(quantities, ["value"], options.decimal)["value"]
    numbers.report_problems(quantities, "value", notes)
    values[~is_category] = numbers.values
    if is_category.any():
        codes, texts = sheet.filter_rows(is_category).factorize_column("value")
        texts = [*texts, ""]
        stages = np.array(list(map(apple_types.get_sleep_stage, texts)))[codes]
        is_present = [not t.lower().endswith(("idle", "notpresent", "none")) for t in texts]
        values[is_category] = np.where(is_sleep[is_category], stages, np.array(is_present)[codes])
        is_unknown = is_sleep[is_category] & (stages == sleep.UNKNOWN)
        if is_unknown.any():
            unknown = format_list(texts[code] for code in np.unique(codes[is_unknown]))
            notes.add_warning(f"sleep: read the unknown stages {unknown} as missing")
    return values


def _parse_times(
    sheet: Sheet, name: str, options: ReadOptions, keys: list[Indices]
) -> tuple[Floats, Indices | None]:
    """Return the times, and their UTC offsets in minutes, or None if they are local."""
    column = sheet.table[name]
    if column.null_count == len(column):
        return np.full(len(column), np.nan), None
    if is_text(column):
        column = column.cast(pa.string())
        with suppress(pa.ArrowInvalid):  # Apple's own form, "2023-03-13 08:00:00 +0100"
            return _parse_iso_times(column)
        # Exports of 2015 have "20150616071820-0700".
        compact = r"^(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)([-+])", r"\1-\2-\3 \4:\5:\6 \7"
        column = pc.replace_substring_regex(column, *compact)
    times = read_times(replace(sheet, table=pa.table({name: column})), name, options, keys)
    if not times.kind.has_timestamps:
        raise DataError(f"{name} in {sheet.title} does not contain dates")
    if times.kind.zone is None:
        return times.values, None
    fields = pc.extract_regex(column.cast(pa.string()), UTC_OFFSET)
    hours, minutes = (
        pc.struct_field(fields, part).cast(pa.int16()).fill_null(0).to_numpy()
        for part in ("hours", "minutes")
    )
    is_west = pc.equal(pc.struct_field(fields, "sign"), "-").fill_null(False).to_numpy()
    return times.values, np.where(is_west, -hours * 60 - minutes, hours * 60 + minutes)


def _parse_iso_times(column: pa.ChunkedArray) -> tuple[Floats, Indices]:
    """Parse "2023-03-13 08:00:00 +0100", and raise `ArrowInvalid` for any other form."""
    text = column.cast(pa.binary())
    if pc.not_equal(pc.binary_slice(text, 19, 20), b" ").fill_null(False).to_numpy().any():
        raise pa.ArrowInvalid
    utc = (
        pc.binary_replace_slice(text, 19, 20, b"").cast(pa.string()).cast(pa.timestamp("us", "UTC"))
    )
    local = pc.binary_slice(text, 0, 19).cast(pa.string()).cast(pa.timestamp("us"))
    time, clock = (each.cast(pa.int64()).to_numpy().astype(float) for each in (utc, local))
    return time, np.nan_to_num((clock - time) / MINUTE).astype(np.int16)
