"""Caching a cohort's summary. It holds patient data, so only the user may read it."""

import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from platformdirs import user_cache_path

import cotd
from cotd._utils.atomic import write_atomically
from cotd._utils.state import compute_digest
from cotd.data.records import Records
from cotd.errors import emit_warning
from cotd.estimators.loading import Model
from cotd.viewer.page import format_json
from cotd.viewer.summary import Summary

MAX_ENTRIES = 4
JSON_KEY = "json"


def get_cache_directory() -> Path:
    return user_cache_path("cotd", appauthor=False) / "viewer"


def compute_cache_key(model: Model, records: Records, outcome: str) -> str:
    """Hash the contents of the model, the records and this package, never their paths or dates."""
    files = sorted(Path(cotd.__file__).parent.rglob("*.*"))
    code = [
        np.frombuffer(file.read_bytes(), np.uint8)
        for file in files
        if file.suffix in (".py", ".html")
    ]
    vae, clock = model.vae_, records.clock
    indexes = [each for owner in (model, vae) for each in vars(owner.training_index_).values()]
    model_contents = (
        model.compute_digest(),
        vae.schema_.to_json(),
        vae.reference_.quantiles,
        *indexes,
    )
    times = clock.starts, clock.stride, str(clock.zone), clock.binned, clock.calendar
    others = records.ids, records.durations, records.units, records.options, records.notes
    contents = *model_contents, *records.list_contents(), *times, *others
    return compute_digest(version("torch"), *code, *contents, outcome)


def load_or_summarize(path: Path, summarize: Callable[[], Summary]) -> Summary:
    """Read the entry at `path`, or else compute it. Writing evicts the least recently used."""
    try:
        return _read_summary(path)
    except OSError, ValueError, KeyError, EOFError, BadZipFile:  # absent or damaged
        summary = summarize()
    try:
        _write_summary(summary, path)
    except OSError as error:
        emit_warning(f"the risks were not cached, and will be computed again next time: {error}")
    return summary


def _read_summary(path: Path) -> Summary:
    with path.open("rb") as file:
        arrays = dict(np.load(file, allow_pickle=False))
    values = json.loads(arrays.pop(JSON_KEY).tobytes())
    path.touch()
    return Summary(**values, arrays=arrays)


def _write_summary(summary: Summary, path: Path) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.parent.chmod(0o700)
    values = {name: value for name, value in vars(summary).items() if name != "arrays"}
    arrays = summary.arrays | {JSON_KEY: np.frombuffer(format_json(values).encode(), np.uint8)}
    with write_atomically(path) as temporary_path:
        temporary_path.touch(0o600)
        np.savez(temporary_path, allow_pickle=False, **arrays)
    for entry in sorted(path.parent.glob("*.npz"), key=lambda e: e.stat().st_mtime)[:-MAX_ENTRIES]:
        entry.unlink()
