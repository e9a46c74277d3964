"""Writing output files, and recognising the ones that a command may replace.

Each output's SHA-256 is recorded in the user's state directory, under a hash of its real path. A
file that has no record, or no longer matches it, belongs to the user.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from cotd._utils.atomic import restrict_to_rank_zero, write_atomically
from cotd.errors import CotdError

TABLE_SUFFIXES, REPORT_SUFFIXES = (".csv", ".csv.gz", ".parquet"), (".html", ".htm")
IMAGE_SUFFIXES = ".png", ".pdf", ".svg"


def check_suffix(path: Path | None, *suffixes: str) -> None:
    if path and (path.is_dir() or not path.name.lower().endswith(suffixes)):
        raise CotdError(f"{path} must be a file ending in {', '.join(suffixes)}")


def _get_checksum_path(path: Path) -> Path:
    key = hashlib.sha256(os.fsencode(os.path.normcase(path.resolve()))).hexdigest()
    return user_state_path("cotd", appauthor=False) / "outputs" / key


def _compute_checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@restrict_to_rank_zero
def write_output(path: Path, write: Callable[[Path], object]) -> None:
    """Atomically replace `path`, or a link's target, with what `write` puts in a temporary file."""
    with write_atomically(path.resolve()) as temporary_path:
        write(temporary_path)
        checksum = _compute_checksum(temporary_path)
    # Without a writable state directory the output is still valid, but cannot be replaced later.
    with suppress(OSError), write_atomically(_get_checksum_path(path)) as temporary_path:
        temporary_path.write_bytes(checksum)


@restrict_to_rank_zero
def check_outputs(outputs: Sequence[Path], inputs: Iterable[Path] = ()) -> None:
    """Raise unless each output is a new file, or an unchanged earlier output that is no input."""
    inputs = list(inputs) if any(map(Path.exists, outputs)) else []  # listing them can be slow
    for path in outputs:
        if sum(path.resolve() == other.resolve() for other in outputs) > 1:
            raise CotdError(f"{path} is given for two outputs; each needs its own file")
        if not (parent := next(filter(Path.exists, path.resolve().parents))).is_dir():
            raise CotdError(f"cannot write {path}: {parent} is a file, not a directory")
        if not path.exists():
            continue
        if any(file.exists() and path.samefile(file) for file in inputs):
            raise CotdError(f"will not replace {path}: it is an input; choose another output")
        if not (path.is_file() and (checksum_path := _get_checksum_path(path)).is_file()):
            cause = "cotd has no record of writing it"
        elif checksum_path.read_bytes() != _compute_checksum(path):
            cause = "it has changed since cotd wrote it"
        else:
            continue
        raise CotdError(f"will not replace {path}: {cause}; delete it, or choose another output")
