"""Limits on the size of a file's content, checked before it is parsed."""

import copy
import gzip
import os
import sys
import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

from cotd.errors import DataError

MAX_TEXT_BYTES = 16_000_000_000  # uncompressed, as are the next two
MAX_WORKBOOK_BYTES = 2_000_000_000
MAX_SENSOR_BYTES = 2_000_000_000
MAX_CELLS = 1_000_000_000  # in a Parquet file, or steps x channels over all records
# Readings compress 3 to 40 times. Smaller contents are harmless at any ratio.
MAX_COMPRESSION_RATIO, MIN_CHECKED_BYTES = 200, 100_000_000
CHUNK_BYTES = 1 << 20
# `zipfile` raises RuntimeError for an encrypted member.
ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


def check_byte_count(source: object, byte_count: int, limit: int) -> None:
    if byte_count > limit:
        advice = "Split the data into several files"
        raise DataError(f"{source} is over the limit of {limit:,} bytes, uncompressed. {advice}")


def check_compression_ratio(
    source: object, byte_count: int, stored_count: int, minimum: int = MIN_CHECKED_BYTES
) -> None:
    """Reject `byte_count` bytes of content in `stored_count` bytes, if they are over `minimum`."""
    if (
        byte_count > minimum
        and (ratio := byte_count / max(stored_count, 1)) > MAX_COMPRESSION_RATIO
    ):
        problem = f"{source} is compressed at least {ratio:,.0f} times"
        raise DataError(f"{problem}, over the limit of {MAX_COMPRESSION_RATIO} times. Unpack it")


def check_compression_method(source: object, info: zipfile.ZipInfo) -> None:
    """Reject the methods for which `zipfile` may expand a block whole, whatever size is read."""
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        problem = f"{source} has zip compression method {info.compress_type}, not Deflate"
        raise DataError(f"{problem}. Unpack it")


def read_within_limits(path: Path, file: BinaryIO, is_gzip: bool, limit: int | None) -> bytes:
    """Read all of `file`. By default, `limit` is MAX_TEXT_BYTES."""
    limit = limit or MAX_TEXT_BYTES
    check_byte_count(path, os.fstat(file.fileno()).st_size, limit)
    if not is_gzip:
        return file.read()
    chunks, size = [], 0
    with gzip.open(file) as stream:  # gzip declares no reliable size
        while chunk := stream.read(CHUNK_BYTES):
            check_byte_count(path, size := size + len(chunk), limit)
            check_compression_ratio(path, size, file.tell())
            chunks.append(chunk)
    return b"".join(chunks)


def check_workbook_size(path: Path) -> None:
    """Check the declared size and then the true one, since calamine ignores the first."""
    if not zipfile.is_zipfile(path):  # an .xls file, or a damaged one that calamine reports
        return
    stored_size, size = path.stat().st_size, 0

    def check_size(byte_count: int) -> None:
        check_byte_count(path, byte_count, MAX_WORKBOOK_BYTES)
        check_compression_ratio(path, byte_count, stored_size)

    with zipfile.ZipFile(path) as archive:
        check_size(sum(info.file_size for info in archive.infolist()))
        for info in map(copy.copy, archive.infolist()):
            check_compression_method(path, info)
            info.file_size = sys.maxsize  # `zipfile` would stop at the declared size
            with archive.open(info) as stream:
                while chunk := stream.read(CHUNK_BYTES):
                    check_size(size := size + len(chunk))
