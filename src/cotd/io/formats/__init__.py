"""The registry of file formats, and format detection."""

import re
from functools import lru_cache
from itertools import islice
from pathlib import Path

from cotd.io.files import split_name
from cotd.io.formats import (
    meds,
    meds_labels,
    meds_shards,
    mimic_iv,
    sensors,
    series,
    trackers,
    uci_har,
    wfdb_records,
)
from cotd.io.formats.base import DELIMITED, Format
from cotd.io.formats.heads import HeadReader, read_head
from cotd.io.formats.physionet import read_2012, read_2019
from cotd.io.formats.sensors.glucose import shanghai
from cotd.io.formats.waveforms import read_edf
from cotd.io.sources import EXCEL, SUFFIXES
from cotd.io.tables import read_tables

CSV, TEXT = (".csv",), (".txt",)
HAR_PATH = r"body_acc_x_(train|test)\.txt$"
MIMIC_PATH = r"(^|/)icu/icustays\.csv"
UCR_HEAD = rb"\A(\xef\xbb\xbf)?[-+\d.e]+(\t([-+\d.eE]+|NaN)){3}"


TABLE_FORMAT = Format(read_tables, SUFFIXES)  # the default, which is never detected
DATA_SETS = {
    "uci-har": Format(uci_har.read, TEXT, HAR_PATH, has_splits=True, reads_files_together=True),
    "mimic-iv": Format(mimic_iv.read, CSV, MIMIC_PATH, key="stay_id", reads_files_together=True),
    "meds": Format(
        meds.read,
        (".parquet",),
        key="subject_id",
        has_splits=True,
        reads_files_together=True,
        matches_file=lambda file, _: meds_shards.matches_file(file),
        select_files=meds_shards.select_files,
        read_task=meds_labels.read_task,
    ),
    "physionet-2012": Format(
        read_2012,
        TEXT,
        r"(^|/)\d+\.txt",
        rb"Time,Parameter,Value",
        "RecordID",
        "In-hospital_death",
        -1,
    ),
    "physionet-2019": Format(read_2019, (".psv",), head_pattern=rb"\|ICULOS"),
    "wfdb": Format(wfdb_records.read, (".hea",), select_files=wfdb_records.select_files),
    "edf": Format(read_edf, (".edf",)),
    "shanghai": Format(shanghai.read, EXCEL, r"(^|/)\d+_\d+_\d{8}\.\w+$", rb"(?i)(^|,)\s*CGM"),
    "ts": Format(series.read, (".ts",)),
    "ucr": Format(series.read, (".tsv",), head_pattern=UCR_HEAD),
    "numpy": Format(series.read, (".npy", ".npz")),
}
EXPORTS = sensors.FORMATS | trackers.FORMATS
FORMATS = DATA_SETS | EXPORTS


def group_files(files: list[Path]) -> dict[str, list[Path]]:
    """Return the files of each detected format, with those of no known format under "table".

    A public data set's layout is the only group, since its other files are companions.
    """
    read_cached_head, suffixes = lru_cache(maxsize=4)(read_head), {split_name(f)[1] for f in files}
    for name, candidate in DATA_SETS.items():
        if not suffixes.isdisjoint(candidate.suffixes):
            paths = filter(candidate.matches_path, files)
            tested = paths if candidate.matches_file else islice(paths, 1)
            if any(candidate.matches_content(file, read_cached_head) for file in tested):
                return {name: list(filter(candidate.matches_path, files))}
    groups: dict[str, list[Path]] = {}
    table_layouts: set[tuple[str, bytes]] = set()
    name = "table"
    for file in files:
        is_delimited = split_name(file)[1] in DELIMITED
        lines = _describe_layout(read_cached_head(file)) if is_delimited else b""
        layout = re.sub(r"\d+", "", str(file)), lines  # some formats depend on the path's words
        if lines and layout in table_layouts:
            name = "table"
        elif (name := _detect_export(file, name, read_cached_head)) == "table":
            table_layouts.add(layout)
        groups.setdefault(name, []).append(file)
    return _drop_companions(groups)


def _detect_export(file: Path, previous: str, read_head: HeadReader) -> str:
    """Try the previous file's format first, since most directories have one."""
    for name in sorted(EXPORTS, key=lambda name: name != previous):
        if EXPORTS[name].matches_path(file) and EXPORTS[name].matches_content(file, read_head):
            return name
    return "table"


def _drop_companions(groups: dict[str, list[Path]]) -> dict[str, list[Path]]:
    """Drop the files that a device writes beside its readings, which are not tables of data."""
    others = groups.pop("table", [])
    for name, files in groups.items():
        directories = {file.parent for file in files}
        is_companion = EXPORTS[name].is_companion
        others = [
            file for file in others if not (is_companion(file) and file.parent in directories)
        ]
    return groups | {"table": others} if others else groups


def _describe_layout(head: bytes) -> bytes:
    """Return the first lines without their numbers, which the files of one table share."""
    if not re.match(rb"[^\n]*[A-Za-z]", head):
        return b""
    return b"".join(head.split(b"\n", 3)[:3]).translate(None, b"0123456789.-")
