"""The binary protocol of FIT files, decoded by column.

fitdecode supplies the profile: the numbers, scales and offsets of the fields. Its reader is not
used, because it builds an object for each field of each message.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from cotd._utils.ragged import Floats, Indices

SIGNATURE = b".FIT"
CRC_POLYNOMIAL = 0xA001  # CRC-16/ARC
# Bits of a record's header byte.
IS_COMPRESSED, IS_DEFINITION, HAS_DEVELOPER_FIELDS = 0x80, 0x40, 0x20
TIMESTAMP_FIELD, COMPRESSED_PERIOD = 253, 32


@dataclass
class Definition:
    """A layout of messages, and the byte offset of each message that has it."""

    message_number: int
    byte_order: str
    fields: dict[int, tuple[int, int, int]]  # offset, size and base type, by field number
    size: int  # of a message, with its header
    offsets: list[int] = field(default_factory=list)


class FitMessages:
    """A file's data messages. Each column has a row for every message, in the file's order."""

    def __init__(self, content: bytes) -> None:
        self.data, definitions = np.frombuffer(content, np.uint8), _scan_records(content)
        self.offsets = np.sort(np.array([o for each in definitions for o in each.offsets], np.intp))
        self.groups = [(each, np.searchsorted(self.offsets, each.offsets)) for each in definitions]
        self.numbers = np.zeros(len(self.offsets), np.int32)
        for definition, rows in self.groups:
            self.numbers[rows] = definition.message_number

    def find_rows(self, message: str) -> Indices:
        return np.flatnonzero(self.numbers == _load_profile(message)[0])

    def read_raw_field(self, message: str, name: str) -> Floats:
        """Return a field without its scale and offset, and NaN where it is absent or invalid."""
        number, fields = _load_profile(message)
        return self._read_column(number, fields[name].def_num)

    def read_field(self, message: str, name: str) -> Floats:
        profile = _load_profile(message)[1][name]
        return self.read_raw_field(message, name) / (profile.scale or 1) - (profile.offset or 0)

    def read_texts(self, message: str, name: str) -> list[str]:
        number, fields = _load_profile(message)
        return [
            bytes(cell).partition(b"\0")[0].decode(errors="replace")
            for _, cells, _ in self._slice_cells(number, fields[name].def_num)
            for cell in cells
        ]

    def read_timestamps(self) -> Floats:
        """Return the time in each message's timestamp field or compressed header, or NaN."""
        headers = self.data[self.offsets]
        remainders = np.where(headers & IS_COMPRESSED, headers % COMPRESSED_PERIOD, np.nan)
        times = self._read_column(None, TIMESTAMP_FIELD)
        return expand_timestamps(times, remainders, COMPRESSED_PERIOD, 0)

    def _slice_cells(
        self, message_number: int | None, field_number: int
    ) -> Iterator[tuple[Indices, np.ndarray, Any]]:
        """Yield each definition's rows, their bytes in little-endian order, and the base type."""
        from fitdecode.types import BASE_TYPE_BYTE, BASE_TYPES

        for each, rows in self.groups:
            if message_number in (None, each.message_number) and field_number in each.fields:
                start, size, code = each.fields[field_number]
                base_type, indices = BASE_TYPES.get(code, BASE_TYPE_BYTE), np.arange(size)
                if each.byte_order == ">" and base_type.size > 1:
                    indices = indices[::-1]
                yield rows, self.data[self.offsets[rows, None] + start + indices], base_type

    def _read_column(self, message_number: int | None, field_number: int) -> Floats:
        column = np.full(len(self.offsets), np.nan)
        for rows, cells, base_type in self._slice_cells(message_number, field_number):
            size = cells.shape[1]
            if base_type.name == "byte" and size <= 4:  # bit fields
                values = cells @ 256 ** np.arange(size)
                column[rows] = np.where(values == 256**size - 1, np.nan, values)
            elif size == base_type.size and base_type.name != "string":  # not an array
                values = cells.view(f"<{base_type.fmt}")[:, 0]
                if values.dtype.kind != "f":  # whose invalid marker is a NaN already
                    invalid = 0 if base_type.name.endswith("z") else np.iinfo(values.dtype).max
                    values = np.where(values == invalid, np.nan, values)
                with np.errstate(invalid="ignore"):  # raised by a signalling NaN
                    column[rows] = values
        return column


def expand_timestamps(
    times: Floats, remainders: Floats, period: Floats | float, tolerance: Floats | float
) -> Floats:
    """Fill in the times that are given modulo `period`, each from the time before it.

    A time may precede the one before it by at most `tolerance`.
    """
    if np.isnan(remainders).all():
        return times
    rows = np.flatnonzero(~np.isnan(times) | ~np.isnan(remainders))
    columns = np.array(np.broadcast_arrays(times, remainders, period, tolerance))[:, rows]
    expanded, previous = times.copy(), np.nan
    for row, time, remainder, modulus, lag in zip(rows, *columns.tolist(), strict=True):
        previous = previous + (remainder - previous + lag) % modulus - lag if time != time else time
        expanded[row] = previous
    return expanded


def compute_crc(content: bytes) -> int:
    """Return the checksum of `content` and a padding byte, which is 0 for an intact file."""
    table, crc = _build_crc_table(), 0
    for word in np.frombuffer(content + bytes(len(content) % 2), "<u2").astype("=u2").data:
        crc = table[crc ^ word]
    return crc


@cache
def _build_crc_table() -> list[int]:
    table = np.arange(1 << 16)
    for _ in range(16):
        table = (table >> 1) ^ (table & 1) * CRC_POLYNOMIAL
    return list(table.tolist())


@cache
def _load_profile(message: str) -> tuple[int, dict[str, Any]]:
    """Return a message's number, and its fields by name."""
    from fitdecode.profile import MESSAGE_TYPES

    number, profile = next(item for item in MESSAGE_TYPES.items() if item[1].name == message)
    return number, {each.name: each for each in profile.fields.values()}


def _scan_records(content: bytes) -> list[Definition]:
    """Locate the messages of a file, or of several files that are chained."""
    definitions: dict[bytes, Definition] = {}
    offset, padding_start = 0, len(content.rstrip(b"\0"))
    while offset < padding_start:
        header_size, data_size, signature = struct.unpack_from("<B3xI4s", content, offset)
        if signature != SIGNATURE:
            raise ValueError(f"there is no file header at byte {offset:,}")
        offset += header_size
        end, active = offset + data_size, dict[int, Definition]()
        if end > len(content):
            raise ValueError(f"it is incomplete, since its header declares {end:,} bytes")
        while offset < end:
            header = content[offset]
            local_number = header >> 5 & 3 if header & IS_COMPRESSED else header & 15
            if header & (IS_COMPRESSED | IS_DEFINITION) == IS_DEFINITION:
                record = _slice_definition(content, offset)
                if record not in definitions:
                    definitions[record] = _parse_definition(record)
                active[local_number] = definitions[record]
                offset += len(record)
            elif definition := active.get(local_number):
                definition.offsets.append(offset)
                offset += definition.size
            else:
                raise ValueError(f"the message at byte {offset:,} has no definition")
        if offset > end:
            raise ValueError(f"its last message ends after byte {end:,}")
        offset += 2  # the checksum
    return [each for each in definitions.values() if each.offsets]


def _slice_definition(content: bytes, offset: int) -> bytes:
    end = offset + 6 + 3 * content[offset + 5]
    if content[offset] & HAS_DEVELOPER_FIELDS:
        end += 1 + 3 * content[end]
    return content[offset:end]


def _parse_definition(record: bytes) -> Definition:
    byte_order = ">" if record[2] else "<"
    number, field_count = struct.unpack_from(f"{byte_order}HB", record, 3)
    fields, size, end = {}, 1, 6 + 3 * field_count
    for field_number, field_size, base_type in struct.iter_unpack("3B", record[6:end]):
        fields[field_number] = size, field_size, base_type
        size += field_size
    developer_sizes = record[end + 2 :: 3]
    return Definition(number, byte_order, fields, size + sum(developer_sizes))
