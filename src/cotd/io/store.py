"""The on-disk cohort format, whose rows are memory-mapped."""

import json
from collections.abc import Iterable
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from cotd._utils.atomic import create_directory_atomically, is_absent_or_empty
from cotd._utils.distributed import run_on_rank_zero
from cotd._utils.durations import format_duration, parse_duration
from cotd._utils.names import check_id_spellings, format_key, normalize_name
from cotd._utils.spool import iterate_row_blocks
from cotd.config import ReadOptions
from cotd.data.arrays import check_unique
from cotd.data.clock import Clock
from cotd.data.labels import normalize_labels
from cotd.data.records import Records
from cotd.errors import DataError, emit_warning, format_list

FORMAT, FORMAT_VERSION = "cotd-store", 1
MANIFEST, ROWS, STEP_LABELS = "store.json", "rows.bin", "step-labels.bin"
INDEX, COVARIATES = "records.parquet", "covariates.parquet"
PLAIN_FIELDS = "channels", "units", "named_channels", "padded_length", "absent_is_missing"


def is_store(path: Path) -> bool:
    return (path / MANIFEST).is_file() and (path / INDEX).is_file()


def write_store(cohorts: Records | Iterable[Records], folder: str | Path) -> Records:
    """Write a new store atomically. `cotd.read(folder)` opens it later.

    Args:
        cohorts: One cohort, or an iterable of its parts, of which one at a time is in memory.
        folder: A new or empty directory.

    Returns:
        The stored records, of shape (record, channel, time), with memory-mapped rows.
    """
    run_on_rank_zero(lambda: _create_store(cohorts, Path(folder)))  # every rank then opens it
    return open_store(Path(folder))


def _create_store(cohorts: Records | Iterable[Records], directory: Path) -> None:
    if not is_absent_or_empty(directory):
        raise DataError(f"{directory} is not empty; a store is written once, to a new directory")
    with create_directory_atomically(directory, last=MANIFEST) as temporary_directory:
        writer = _StoreWriter(temporary_directory)
        for part in [cohorts] if isinstance(cohorts, Records) else cohorts:
            writer.add_part(part)
        writer.write_metadata()


def _get_clock_settings(records: Records) -> dict[str, Any]:
    clock = records.clock
    return {
        "step": None if clock.step is None else format_duration(clock.step),
        "stride": float(clock.stride),
        "timestamps": clock.has_timestamps,
        "binned": bool(clock.binned),
        "calendar": clock.calendar,
    }


def _get_shared_properties(records: Records) -> dict[str, Any]:
    return _get_clock_settings(records) | {
        "time zone": records.clock.zone is not None,
        "step labels": getattr(records.step_labels, "dtype", np.dtype(bool)).kind,
        "ids": records.ids.dtype.kind,
        "unnamed channels": None if records.named_channels else len(records.channels),
    }


class _StoreWriter:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.parts: list[Records] = []  # with their lengths, but without their rows
        self.spellings: dict[str, str] = {}
        self.units: dict[str, str] = {}
        self.classes: dict[Any, int] = {}

    def add_part(self, part: Records) -> None:
        if not isinstance(part, Records):
            raise DataError("a store is written from Records; for arrays, use Records.from_array")
        # As within one read, `HR` and `hr` are one channel unless a part has both.
        renamed = {n: self.spellings.setdefault(normalize_name(n), n) for n in part.channels}
        if len(set(renamed.values())) == len(renamed):
            units = {renamed.get(name, name): unit for name, unit in part.units.items()}
            part = replace(part, channels=list(renamed.values()), units=units)
        self._check_part(part, self.parts[0] if self.parts else part)
        with (self.directory / ROWS).open("ab") as file:
            _write_rows(part.rows, file, part.rows.dtype)
        if part.step_labels is not None:
            with (self.directory / STEP_LABELS).open("ab") as file:
                file.write(self._encode_labels(part.step_labels).astype("<f4").data)
        labels = None if part.step_labels is None else part.step_labels[:0].copy()
        self.parts.append(replace(part, rows=np.array(part.rows[:0]), step_labels=labels))

    def _check_part(self, part: Records, first: Records) -> None:
        actual, expected = _get_shared_properties(part), _get_shared_properties(first)
        for name, value in actual.items():
            if value != expected[name]:
                problem = f"part {len(self.parts) + 1} differs from the first in its {name}"
                raise DataError(f"{problem}: {value} against {expected[name]}")
        for channel, unit in part.units.items():
            if self.units.setdefault(channel, unit) != unit:
                raise DataError(f"{channel!r} is in both {self.units[channel]} and {unit}")

    def _encode_labels(self, labels: np.ndarray) -> np.ndarray:
        if labels.dtype.kind == "f":
            return labels
        codes, names = pd.factorize(labels)
        known = [self.classes.setdefault(name, len(self.classes)) for name in names.tolist()]
        return np.array([*known, np.nan])[codes]

    def write_metadata(self) -> None:
        if not (parts := self.parts):
            raise DataError("there are no records to store")
        channels = list(dict.fromkeys(name for part in parts for name in part.channels))
        dtype = np.result_type(*(part.rows.dtype for part in parts)).newbyteorder("<")
        if any(part.channels != channels or part.rows.dtype != dtype for part in parts):
            self._align_channels(channels, dtype)
        index = pd.concat([_build_index(p, parts[0].clock.zone) for p in parts], ignore_index=True)
        if parts[0].ids.dtype.kind == "i" and index["id"].duplicated().any():
            index["id"] = index.index  # each array counted its own records from zero
            index["subject"] = index["subject" if parts[0].subjects.dtype.kind == "O" else "id"]
        check_unique(index["id"], "each record must lie in one part, but the ids")
        check_id_spellings(list(map(str, index["id"])))
        index.to_parquet(self.directory / INDEX)
        covariates = pd.concat([part.covariates for part in parts], ignore_index=True)
        for name, column in covariates.items():
            if column.dtype == object:  # Parquet takes one type in a column
                covariates[name] = column.map(format_key, na_action="ignore")
        covariates.to_parquet(self.directory / COVARIATES)
        manifest = _get_clock_settings(first := parts[0]) | {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "dtype": dtype.str,
            "channels": channels,
            "units": self.units,
            "step_classes": None if first.step_labels is None else list(self.classes),
            "padded_length": max(part.padded_length for part in parts),
            **{name: getattr(first, name) for name in ("named_channels", "absent_is_missing")},
            "options": first.options and first.options.to_values(),
            "notes": list(dict.fromkeys(note for part in parts for note in part.notes)),
        }
        text = json.dumps(manifest, indent=1, default=np.generic.item)
        (self.directory / MANIFEST).write_text(text)

    def _align_channels(self, channels: list[str], dtype: np.dtype[Any]) -> None:
        """Rewrite the rows file with all `channels` in every part."""
        absent = [n for n in channels if any(n not in part.channels for part in self.parts)]
        if absent and not self.parts[0].absent_is_missing:
            emit_warning(f"some parts lack {format_list(absent)}, which is stored as missing there")
        unaligned_path = (self.directory / ROWS).rename(self.directory / "unaligned.bin")
        with (self.directory / ROWS).open("wb") as target:
            offset = 0
            for part in self.parts:
                if not (shape := (int(part.lengths.sum()), len(part.channels)))[0]:
                    continue
                part_dtype = part.rows.dtype.newbyteorder("<")
                rows = np.memmap(unaligned_path, part_dtype, "r", offset, shape)
                columns = list(map({n: i for i, n in enumerate(part.channels)}.get, channels))
                _write_rows(replace(part, rows=rows).select_columns(columns), target, dtype)
                offset += rows.nbytes
                del rows  # Windows cannot delete a mapped file
        unaligned_path.unlink()


def _write_rows(rows: np.ndarray, file: BinaryIO, dtype: np.dtype[Any]) -> None:
    for block in iterate_row_blocks(rows):
        file.write(np.ascontiguousarray(block, dtype.newbyteorder("<")).data)


def _build_index(part: Records, zone: tzinfo | None) -> pd.DataFrame:
    starts = pd.Index(part.clock.starts)
    table = pd.DataFrame({"id": part.ids, "subject": part.subjects, "length": part.lengths})
    table["start"] = starts.tz_localize("UTC").tz_convert(zone) if zone else starts
    if part.record_labels is not None:  # as JSON, so that a class keeps its type and spelling
        labels = np.where(pd.isna(part.record_labels), np.array(None), part.record_labels)
        table["label"] = [json.dumps(label, default=np.generic.item) for label in labels.tolist()]
    if part.durations is not None:
        table["duration"] = part.durations
    return table


def _map_array(path: Path, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    if (size := path.stat().st_size) != np.dtype(dtype).itemsize * np.prod(shape):
        raise ValueError(f"{path.name} has the wrong size")
    return np.memmap(path, dtype, "r", shape=shape) if size else np.empty(shape, dtype)


def open_store(directory: Path) -> Records:
    try:
        manifest = json.loads((directory / MANIFEST).read_bytes())
        version = manifest["format_version"]
        if manifest["format"] == FORMAT and version == FORMAT_VERSION:
            return _load_records(directory, manifest)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"the store {directory} is damaged: {error}") from None
    supported = f"this cotd reads stores up to version {FORMAT_VERSION}"
    raise DataError(f"{directory} has format version {version}, and {supported}: upgrade cotd")


def _load_records(directory: Path, manifest: dict[str, Any]) -> Records:
    index, channels = pd.read_parquet(directory / INDEX), manifest["channels"]
    lengths, starts = np.array(index["length"], np.intp), pd.Index(index["start"])
    steps, zone = int(lengths.sum()), getattr(starts, "tz", None)
    step = None if manifest["step"] is None else parse_duration(manifest["step"], "step")
    starts = np.array(starts.tz_convert(None) if zone else starts)
    options, labels, step_labels = manifest["options"], None, None
    if "label" in index:
        listed = json.loads(f"[{','.join(index['label'].fillna('null'))}]")
        labels = normalize_labels(np.array(listed, object))
    if (classes := manifest["step_classes"]) is not None:
        step_labels = _map_array(directory / STEP_LABELS, "<f4", (steps,))
        if classes:
            step_labels = np.array([*classes, None])[np.nan_to_num(step_labels, nan=-1).astype(int)]
    clock = Clock(starts, step, manifest["stride"], zone, manifest["binned"])
    return Records(
        rows=_map_array(directory / ROWS, manifest["dtype"], (steps, len(channels))),
        lengths=lengths,
        ids=np.array(index["id"]),
        subjects=np.array(index["subject"]),
        clock=replace(clock, calendar=manifest.get("calendar", False)),
        covariates=pd.read_parquet(directory / COVARIATES).reindex(index.index),
        record_labels=labels,
        step_labels=step_labels,
        durations=np.array(index["duration"]) if "duration" in index else None,
        options=None if options is None else ReadOptions.from_values(options),
        notes=tuple(manifest["notes"]),
        **{name: manifest[name] for name in PLAIN_FIELDS},
    )
