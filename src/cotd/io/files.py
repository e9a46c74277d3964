"""Listing and decoding files, and parsing ids from their names."""

import gzip
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path

from charset_normalizer import from_bytes

from cotd._utils.names import format_key, get_natural_sort_key
from cotd.errors import CotdError, DataError, format_list
from cotd.io.file_limits import read_within_limits
from cotd.io.store import is_store

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
IGNORED_NAME = re.compile(r"(?i)[._]|~\$|(readme|licen[cs]e|sha256\w*)\b|.*\.checkpoint$")


def split_name(path: Path) -> tuple[str, str]:
    """Return the stem and the lower-case suffix, ignoring `.gz`."""
    name = path.name[:-3] if path.name.lower().endswith(".gz") else path.name
    stem, suffix = os.path.splitext(name)  # noqa: PTH122 (speed)
    return stem, suffix.lower()


def list_files(paths: Sequence[Path]) -> list[Path]:
    """List files recursively, in order, skipping hidden files, READMEs, checkpoints and stores."""
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise DataError(f"{path} does not exist")
        if not path.is_dir():
            files.append(path)
            continue
        for directory, subdirectories, names in os.walk(path):
            subdirectories[:] = sorted(filterfalse(IGNORED_NAME.match, subdirectories))
            if not is_store(parent := Path(directory)):  # derived from the neighbouring files
                names = sorted(filterfalse(IGNORED_NAME.match, names), key=get_natural_sort_key)
                files += map(parent.joinpath, names)
    return list(dict.fromkeys(files))


@contextmanager
def translate_read_errors(source: object, *types: type[Exception]) -> Iterator[None]:
    """Convert `OSError` and the exceptions in `types` to a `DataError` that names `source`."""
    expected: tuple[type[Exception], ...] = (OSError, *types)
    try:
        yield
    except CotdError:
        raise
    except expected as error:
        raise DataError(f"cannot read {source}: {error}") from None


def read_bytes(path: Path, size: int = -1, limit: int | None = None) -> bytes:
    """Return the first `size` bytes, or all of a file that has at most `limit`."""
    is_gzip = path.name.lower().endswith(".gz")
    with translate_read_errors(path, EOFError, zlib.error), path.open("rb") as file:
        if size < 0:
            return read_within_limits(path, file, is_gzip, limit)
        return gzip.GzipFile(fileobj=file).read(size) if is_gzip else file.read(size)


def read_utf8(path: Path, limit: int | None = None) -> bytes:
    """Return a text file's content in UTF-8, without a byte-order mark."""
    # With chunk_size=0 the library scores no text, so the first encoding that decodes every byte
    # is used. Its scores are designed for prose, and rank mojibake above symbols such as "₂".
    content = read_bytes(path, limit=limit)
    match = from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
    return bytes(match.raw) if match.encoding == "utf_8" and not match.bom else match.output()


def parse_file_names(
    files: Sequence[Path], pattern: str | None
) -> tuple[list[str], list[str] | None]:
    """Return the ids, and the subjects if `pattern` has them, as in "{subject}_{visit}"."""
    ids = [split_name(file)[0] for file in files]
    fields: list[dict[str, str]] = [{}] * len(files)
    unmatched = []
    if pattern is not None:
        parts = re.split(r"\{(\w*)\}", pattern)
        parts[::2] = map(re.escape, parts[::2])
        parts[1::2] = (f"(?P<{n}>.+?)" if n in ("id", "subject") else ".+?" for n in parts[1::2])
        for index, file in enumerate(files):
            name = "/".join([*file.absolute().parts[-1 - pattern.count("/") : -1], ids[index]])
            if match := re.fullmatch("".join(parts), name):
                fields[index] = {role: format_key(text) for role, text in match.groupdict().items()}
            else:
                unmatched.append(name)
    if unmatched:
        raise DataError(f"the name pattern {pattern!r} does not fit {format_list(unmatched, 3)}")
    ids = list(map(format_key, ids))
    id_counts = Counter(ids)
    ids = [
        found.get("id", f"{file.absolute().parent.name}/{name}" if id_counts[name] > 1 else name)
        for file, name, found in zip(files, ids, fields, strict=True)
    ]
    return ids, [found["subject"] for found in fields] if "subject" in fields[0] else None
