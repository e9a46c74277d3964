"""The start of a file, in the form that a format's `head_pattern` is matched against."""

import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cotd._utils.names import format_cell
from cotd.errors import DataError
from cotd.io.files import read_bytes, split_name
from cotd.io.formats.members import open_members
from cotd.io.sources import EXCEL, open_worksheets

HEAD_BYTES, HEAD_ROWS = 4000, 20
BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xff\xfe"

type HeadReader = Callable[[Path], bytes]  # `read_head`, which detection caches


def read_head(file: Path) -> bytes:
    """Return a zip's member names, a workbook's first rows as CSV, or a file's first bytes."""
    suffix = split_name(file)[1]
    if suffix in EXCEL:
        return _read_workbook_head(file)
    if suffix == ".zip":
        return _list_member_names(file)
    return normalize_head(read_bytes(file, HEAD_BYTES))


def normalize_head(head: bytes) -> bytes:
    """Remove byte-order marks and NUL bytes, so that ASCII matches in every encoding.

    Every line break becomes a line feed, the only one that `^`, `$` and `.` recognize.
    """
    text = head.replace(b"\0", b"").lstrip(BYTE_ORDER_MARKS)
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _read_workbook_head(file: Path) -> bytes:
    try:
        with open_worksheets(file, None, file) as sheets:
            rows = [row for sheet in sheets for row in sheet.to_python(nrows=HEAD_ROWS)]
    except DataError:
        return b""  # the table reader reports the error
    return "\n".join(",".join(map(format_cell, row)) for row in rows).encode()


def _list_member_names(file: Path) -> bytes:
    """List the members of inner archives too. The format's reader reports a damaged one."""
    names = []
    with suppress(zipfile.BadZipFile, OSError, DataError):
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
        if any(name.lower().endswith(".zip") for name in names):
            with open_members([file]) as members:
                names += [str(member.inner_path) for member in members if member.parents]
    return "\n".join(names).encode()
