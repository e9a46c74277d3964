"""The report: the page with its records embedded, as one file that works offline."""

import warnings
from collections.abc import Iterator, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.outputs import REPORT_SUFFIXES, check_suffix
from cotd._utils.ragged import Indices, partition_by_size
from cotd.analysis.event_types import locate_events
from cotd.data.parts import Parts
from cotd.errors import CotdError, DataWarning, format_count
from cotd.estimators.loading import Model
from cotd.io.output import write_text
from cotd.viewer.cycles import build_cycle_charts, choose_cycle_steps
from cotd.viewer.page import format_json, read_plotly, render_page
from cotd.viewer.patients import Patients
from cotd.viewer.reasons import abbreviate_reasons
from cotd.viewer.signals import Decomposed, Window
from cotd.viewer.summary import Summary, summarize_cohort
from cotd.viewer.wording import find_outcome_name

MAX_BYTES, MIN_DRAWING_BYTES = 25_000_000, 4_000_000
MAX_RECORD_CELLS = 50_000  # a longer record is drawn as minima and maxima
BATCH_CELLS = 60_000


def write_report(
    model: Model,
    X: Any,
    path: str | Path,
    y: Any = None,
    *,
    patients: int | Sequence[str] | None = None,
    title: str = "Cohort report",
    outcome: str | None = None,
) -> Path:
    """Write the report as one HTML file. It lists every record, and holds patient data.

    Args:
        model: A fitted model, with or without a second stage.
        X: `Records`, an array of shape (record, channel, time), or this model's `Parts` of either.
        path: The .html file to write. An existing file is replaced.
        y: Labels, if the records do not have their own.
        patients: How many records to draw, or their ids. By default, all that fit in about 25 MB.
        title: The page's heading.
        outcome: The outcome's name. The default is that of the labels' column.

    Returns:
        `path`.
    """
    check_suffix(Path(path), *REPORT_SUFFIXES)
    count = len(patients) if isinstance(patients, Sized) else patients
    if count is not None and count < 1:
        raise CotdError(f"patients selects {count} records; expected 1 or more")
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # the pass emits them
        records, named = model.vae_.conform_records(X), None
    if not isinstance(patients, int | None):  # an unknown id is refused before the slow work
        named = pd.unique(records.resolve_indices(list(patients)))
    outcome = find_outcome_name(outcome, y, records.options, model.vae_.schema_.options)
    summary, parts = summarize_cohort(model, X, y, outcome, explain_all=True)
    reasons = [abbreviate_reasons(summary.reasons.get(str(i), [])) for i in range(len(records))]
    order, rule = _rank_records(summary) if named is None else (named, "those chosen by id")
    budget = float("inf")
    drawn: dict[int, dict[str, Any]] = {}
    if patients is None:
        fixed_bytes = len(read_plotly()) + len(
            format_json([summary.cohort, summary.sections, reasons])
        )
        budget = max(MAX_BYTES - fixed_bytes, MIN_DRAWING_BYTES)
    selected = order[:patients] if isinstance(patients, int) else order
    for index, patient in _iterate_patients(Patients(model, records, summary), parts, selected):
        if (budget := budget - len(format_json(patient))) < 0 and drawn:
            break
        drawn[index] = patient
    total = format_count(len(records), "record")
    selection = f"This report draws {len(drawn):,} of {total}: {rule}."
    embedded: dict[str, Any] = {"patients": drawn, "reasons": reasons}
    embedded["selection"] = selection if len(drawn) < len(records) else None
    return write_text(render_page(title, summary.cohort, summary.sections, embedded), Path(path))


def _rank_records(summary: Summary) -> tuple[Indices, str]:
    """Alternate between the highest score and a random record, so any prefix has both."""
    columns = {column["key"]: column for column in summary.cohort["columns"]}
    scores = np.array(columns.get("score", columns["events"])["values"], float)
    orders = np.argsort(-scores, kind="stable"), np.random.default_rng(0).permutation(len(scores))
    top = "the highest predictions" if "score" in columns else "those with the most events"
    return pd.unique(np.stack(orders, 1).ravel()), f"{top}, and a random sample of the rest"


def _iterate_patients(
    patients: Patients, parts: Parts, indices: Indices
) -> Iterator[tuple[int, dict[str, Any]]]:
    batch_steps = BATCH_CELLS // len(parts.channels)
    for group in partition_by_size(parts.records.lengths[indices], batch_steps):
        batch = parts[indices[group]]
        decompositions = Decomposed.list_records(batch, locate_events(patients.vae, batch))
        for index, decomposed in zip(indices[group].tolist(), decompositions, strict=True):
            is_whole = parts.records.lengths[index] == patients.records.lengths[index]
            yield index, _embed_patient(patients, index, decomposed if is_whole else None)


def _embed_patient(patients: Patients, index: int, decomposed: Decomposed | None) -> dict[str, Any]:
    record, reasons = patients.records[index], patients.summary.reasons.get(str(index), [])
    patient = patients.describe_patient(record, index, reasons, horizon=0)
    length, channels = patient["length"], patient["measured"]
    window = Window.from_range(0, length, length, MAX_RECORD_CELLS // max(len(channels), 1))
    patient["window"] = patients.describe_window(index, window, channels, decomposed)
    if cycle_steps := choose_cycle_steps(record, patients.periods):
        patient["cycles"] = {c: build_cycle_charts(record, c, cycle_steps) for c in channels}
    return patient
