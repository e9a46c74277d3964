"""The description of a file format."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cotd.config import ReadOptions
from cotd.io.cohort import Cohort
from cotd.io.files import split_name
from cotd.io.formats.heads import HeadReader
from cotd.io.notes import Notes
from cotd.io.readings import Readings, Request
from cotd.io.sources import EXCEL, Source

DELIMITED = (".csv", ".txt", ".tsv")
TABLE_SUFFIXES = (*DELIMITED, *EXCEL)  # of an export that a spreadsheet may have saved again


@dataclass(frozen=True)
class Format:
    read: Callable[[Request], Readings]
    suffixes: tuple[str, ...]
    name_pattern: str = ""  # matches the path of each of its files
    head_pattern: bytes = b""  # matches the result of `heads.read_head`
    key: str | None = None  # the id column of its label files
    label: str | None = None
    missing_label: int | None = None
    has_splits: bool = False
    reads_files_together: bool = False
    matches_file: Callable[[Path, HeadReader], bool] | None = None  # in place of `head_pattern`
    # Drops the files that have the format's suffix but hold no record of their own.
    select_files: Callable[[list[Path], Notes], list[Path]] = lambda files, _: files
    # Reads a label table, if it also defines the cohort.
    read_task: Callable[[Source, Readings, ReadOptions, Notes], Cohort | None] = lambda *_: None
    companion_pattern: str = ""  # matches the names of files beside its own that hold no readings

    def is_companion(self, file: Path) -> bool:
        return bool(self.companion_pattern and re.search(self.companion_pattern, file.name))

    def matches_path(self, file: Path) -> bool:
        matches_name = not self.name_pattern or re.search(self.name_pattern, file.as_posix())
        return split_name(file)[1] in self.suffixes and bool(matches_name)

    def matches_content(self, file: Path, read_head: HeadReader) -> bool:
        if self.matches_file:
            return self.matches_file(file, read_head)
        return not self.head_pattern or bool(re.search(self.head_pattern, read_head(file)))
