"""Uniform access to plain files and to the members of zip archives, with size limits."""

import gzip
import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

from cotd.errors import DataError
from cotd.io.file_limits import (
    ARCHIVE_ERRORS,
    CHUNK_BYTES,
    check_byte_count,
    check_compression_method,
    check_compression_ratio,
)
from cotd.io.files import split_name, translate_read_errors

MAX_MEMBERS = 200_000  # in one archive
MAX_MEMBER_BYTES = 250_000_000  # of a file that is parsed in memory
MAX_TOTAL_BYTES = 20_000_000_000  # of a streamed file, or of the members read from one archive
MAX_INNER_ARCHIVE_BYTES = 2_000_000_000  # of all the archives inside one
MIN_CHECKED_MEMBER_BYTES = 10_000_000  # smaller files may have any compression ratio


@dataclass(frozen=True)
class Member:
    path: Path  # of the file, or of its archive
    archive: zipfile.ZipFile | None = None
    info: zipfile.ZipInfo | None = None
    parents: tuple[str, ...] = ()  # the path of its inner archive, as directories

    @cached_property
    def inner_path(self) -> PurePosixPath:
        return PurePosixPath(self.info.filename.replace("\\", "/") if self.info else self.path.name)

    @property
    def name(self) -> str:
        """The name for messages. Directories are omitted, since exports name them after people."""
        return self.inner_path.name

    @property
    def stem(self) -> str:
        return split_name(Path(self.name))[0]

    @property
    def suffix(self) -> str:
        return split_name(Path(self.name))[1]

    @property
    def size(self) -> int:
        return self.info.file_size if self.info else self.path.stat().st_size

    @property
    def directories(self) -> tuple[str, ...]:
        """The enclosing directories, of which an archive is one."""
        outer = self.path.absolute().parent.parts
        inner = *self.parents, *self.inner_path.parent.parts
        return (*outer, self.path.stem, *inner) if self.info else outer

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes] | gzip.GzipFile]:
        if self.info:
            check_compression_method(self.name, self.info)
        with (
            translate_read_errors(self.name, *ARCHIVE_ERRORS),
            self.archive.open(self.info) if self.archive and self.info else self.path.open("rb")
            as stream,
        ):  # fmt: skip
            yield gzip.GzipFile(fileobj=stream) if self.name.lower().endswith(".gz") else stream

    def read_start(self, size: int) -> bytes:
        with self.open_stream() as stream:
            return stream.read(size)

    def read_content(self, limit: int | None = None) -> bytes:
        """Read at most `limit` bytes, by default MAX_MEMBER_BYTES, or raise an error."""
        check_byte_count(self.name, self.size, limit := limit or MAX_MEMBER_BYTES)
        chunks, size = [], 0
        with self.open_stream() as stream:
            while chunk := stream.read(CHUNK_BYTES):  # gzip does not declare a reliable size
                check_byte_count(self.name, size := size + len(chunk), limit)
                chunks.append(chunk)
        return b"".join(chunks)


def check_declared_sizes(members: Sequence[Member]) -> None:
    """Reject archives by their directories.

    `zipfile` stops at a member's declared size, and its checksum then fails if there is more.
    """
    totals: dict[Path, int] = {}
    for member in members:
        if info := member.info:
            total = totals[member.path] = totals.get(member.path, 0) + info.file_size
            source = f"the archive of {member.name}"
            check_byte_count(source, total, MAX_TOTAL_BYTES)
            check_compression_ratio(
                member.name, info.file_size, info.compress_size, MIN_CHECKED_MEMBER_BYTES
            )
            check_compression_ratio(source, total, member.path.stat().st_size)


@contextmanager
def open_members(files: Sequence[Path]) -> Iterator[list[Member]]:
    """Yield the files, with each zip archive replaced by its members. Nothing is extracted."""
    with ExitStack() as stack:
        members = []
        for file in files:
            is_archive = file.suffix.lower() == ".zip"
            members += _list_nested_members(file, stack) if is_archive else [Member(file)]
        yield members


def _list_nested_members(file: Path, stack: ExitStack) -> list[Member]:
    """List an archive, and the archives directly inside it, as in a Garmin account export."""
    listed = _list_members(Member(file), file, (), stack)
    inner = [member for member in listed if member.name.lower().endswith(".zip")]
    source = f"the size of the archives inside {file.name}"
    check_byte_count(source, sum(member.size for member in inner), MAX_INNER_ARCHIVE_BYTES)
    check_declared_sizes(inner)
    for member in inner:
        # Held in memory, since each backward seek would decompress the member from its start.
        content = io.BytesIO(member.read_content(MAX_INNER_ARCHIVE_BYTES))
        listed += _list_members(member, content, member.inner_path.with_suffix("").parts, stack)
        _check_member_count(file.name, len(listed))
    return listed


def _list_members(
    outer: Member, source: Path | IO[bytes], parents: tuple[str, ...], stack: ExitStack
) -> list[Member]:
    with translate_read_errors(outer.name, *ARCHIVE_ERRORS):
        archive = stack.enter_context(zipfile.ZipFile(source))
    _check_member_count(outer.name, len(infos := archive.infolist()))
    members = (Member(outer.path, archive, info, parents) for info in infos if not info.is_dir())
    return [member for member in members if not member.name.startswith(".")]


def _check_member_count(name: str, count: int) -> None:
    if count > MAX_MEMBERS:
        raise DataError(f"{name} has {count:,} files, over the limit of {MAX_MEMBERS:,}")
