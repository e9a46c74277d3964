"""The benchmark formats: series without times, numbered in file order."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cotd._utils.ragged import Floats
from cotd.config import Task
from cotd.data.records import Records
from cotd.errors import DataError, format_count, format_list
from cotd.io.files import read_utf8, split_name, translate_read_errors
from cotd.io.notes import Notes
from cotd.io.parsing.times import TimeKind
from cotd.io.readings import Block, Readings, Request
from cotd.io.record_tables import parse_labels
from cotd.io.sheet import Sheet

ARRAY_ROLES = ("values", "labels", "ids", "subjects", "channels", "lengths")
ARRAY_ALIASES = {"x": "values", "y": "labels"}


def read(request: Request) -> Readings:
    names, _ = request.parse_file_names()
    readings = Readings([], TimeKind(is_row_index=True), stride=1.0, from_zero=True)
    subjects, labels = [], []
    for name, file in zip(names, request.files, strict=True):
        load_file = {".ts": _load_ts, ".tsv": _load_ucr}.get(split_name(file)[1], _load_numpy)
        records, task = load_file(file, request.notes)
        # Row numbers alone would collide between files.
        prefix = f"{name}-" if len(names) > 1 and records.ids.dtype.kind == "i" else ""
        ids = [f"{prefix}{key}" for key in records.ids]
        channels = records.channels
        if readings.blocks and len(channels) != len(readings.blocks[0].channels):
            raise DataError(f"{file} has {len(channels)} channels, unlike {request.files[0]}")
        block = Block.from_regular_rows(ids, channels, records.rows, records.lengths)
        readings.blocks.append(block)
        readings.named_channels = records.named_channels
        file_subjects: Any = ids if records.subjects is records.ids else records.subjects
        subjects.append(pd.Series(file_subjects, ids))
        labels += [] if records.labels is None else [pd.Series(records.labels, ids)]
        if task and records.has_labels:
            readings.learned["task"] = task
    readings.order = [key for block in readings.blocks for key in block.ids]
    readings.subjects, readings.labels = pd.concat(subjects), pd.concat(labels) if labels else None
    return readings


def _read_lines(path: Path) -> dict[str, str]:
    """Return the lines that are not blank, by their location."""
    lines = enumerate(read_utf8(path).decode().splitlines(), 1)
    return {f"{path} line {number}": text.rstrip() for number, text in lines if text.strip()}


def _parse_series(text: str, separator: str, location: str) -> Floats:
    try:
        return np.array(text.replace("?", "nan").split(separator) if text.strip() else [], float)
    except ValueError as error:
        raise DataError(f"{location}: {error}") from None


def _build_records(series: list[Floats], texts: list[str], path: Path) -> Records:
    """`series` has a (channel, time) array for each record, and `texts` has any labels."""
    if not series:
        raise DataError(f"{path} has no series")
    labels = parse_labels(Sheet(pa.table({"label": texts}), []), "label") if texts else None
    if labels is not None and any(isinstance(label, str) for label in labels):
        # "NA" is a class; only "?" is missing.
        labels = np.array([None if t in ("", "?") else t for t in map(str.strip, texts)], object)
    return Records.from_array(series, labels=labels)


def _load_ucr(path: Path, notes: Notes) -> tuple[Records, Task | None]:
    """The UCR archive's `.tsv` files: a line for each record, with its label first."""
    series, labels = [], []
    for location, text in _read_lines(path).items():
        label, _, values = text.partition("\t")
        series.append(_parse_series(values, "\t", location)[None])
        labels.append(label)
    return _build_records(series, labels, path), "classification"


def _load_ts(path: Path, notes: Notes) -> tuple[Records, Task | None]:
    """The UEA archive's `.ts` files: a line for each record, with `:` between its channels."""
    tags: dict[str, str] = {}
    series: list[Floats] = []
    labels, uneven_lengths = [], {}
    for location, line in _read_lines(path).items():
        if (text := line.lstrip())[0] in "#%":
            continue
        if text[0] == "@":
            tag, *values = text[1:].lower().split() or [""]
            tags[tag] = values[0] if values else ""
            continue
        if "data" not in tags:
            raise DataError(f"{location} comes before @data")
        if tags.get("timestamps") == "true":
            raise DataError(f"{location} has timestamps, which cotd reads from tables only")
        fields = text.split(":")
        if "true" in (tags.get("classlabel"), tags.get("targetlabel")):
            labels.append(fields.pop())
        channels = [_parse_series(field, ",", location) for field in fields]
        expected = len(series[0]) if series else int(tags.get("dimensions") or len(channels) or 1)
        if len(channels) != expected:
            raise DataError(f"{location} has {len(channels)} channels, not {expected}")
        if len(set(lengths := list(map(len, channels)))) > 1:
            uneven_lengths[location] = lengths
        series.append(np.full((len(channels), max(lengths)), np.nan))
        for row, channel in zip(series[-1], channels, strict=True):
            row[: len(channel)] = channel
    if uneven_lengths:
        location, lengths = next(iter(uneven_lengths.items()))
        count = format_count(len(uneven_lengths), "record")
        problem = f"{count} with channels of unequal length, such as {format_list(lengths)} values"
        notes.add_warning(f"{problem} at {location}; the shorter ones are missing at the end")
    task: Task = "regression" if tags.get("targetlabel") == "true" else "classification"
    return _build_records(series, labels, path), task


def _load_numpy(path: Path, notes: Notes) -> tuple[Records, Task | None]:
    """`.npy` and `.npz` files of (record, channel, time). Pickled contents are refused."""
    errors = ValueError, EOFError, zipfile.BadZipFile
    with translate_read_errors(f"{path} as plain NumPy arrays", *errors), path.open("rb") as file:
        content = np.load(file, allow_pickle=False)
        arrays = {"values": content} if isinstance(content, np.ndarray) else dict(content)
    roles = {name: ARRAY_ALIASES.get(name.lower(), name.lower()) for name in arrays}
    known: dict[str, Any] = {r: arrays[name] for name, r in roles.items() if r in ARRAY_ROLES}
    others = [name for name, role in roles.items() if role not in ARRAY_ROLES]
    if "values" not in known:
        if len(candidates := [name for name in others if arrays[name].ndim > 1]) != 1:
            found = format_list(arrays)
            raise DataError(f"{path} needs an array named 'X' or 'values'; it has {found}")
        known["values"] = arrays[others.pop(others.index(candidates[0]))]
    if others:
        notes.add_warning(f"{path.name}: ignored the arrays {format_list(others)}")
    return Records.from_array(**known), None
