"""The one pass over a cohort, which gives all that the page shows before a record is opened."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats, Indices
from cotd._utils.state import Arrays
from cotd.analysis.audit import audit
from cotd.analysis.event_types import event_types, locate_events
from cotd.analysis.phenotypes import group_records
from cotd.analysis.profiles import MEASURES, Profiles
from cotd.data.cases import get_labelled_cases
from cotd.data.labels import join_labels
from cotd.data.parts import Parts
from cotd.data.records import Records
from cotd.errors import DataWarning, emit_warning, format_count
from cotd.estimators.blocks import MAX_LENGTH_RATIO
from cotd.estimators.loading import Model
from cotd.estimators.predictor import Predictor
from cotd.evaluation.outcomes import Outcomes
from cotd.evaluation.scoring import find_outcomes
from cotd.heads.reasons import summarise_reasons
from cotd.pipeline.streaming import Stream
from cotd.viewer import charts, columns, sections
from cotd.viewer.page import render_template
from cotd.viewer.performance import build_performance_charts
from cotd.viewer.reasons import Explainer, Reason
from cotd.viewer.scores import describe_scores
from cotd.viewer.tasks import ClassesTask, Task, create_task

MAX_RECORD_CELLS = 1_000_000  # of one record, in the pass; a longer one is decomposed by window
# Reasons cost more than the rest of the pass, so a viewer computes most of them on demand.
EXPLAINED_RECORDS, MAX_ON_DEMAND_CELLS = 2000, 20_000
TOP_REASONS = 15


@dataclass
class Summary:
    """JSON values and plain arrays, so that it is cached without pickling.

    The arrays are `levels` (record, channel); `predictions` (case, column), as a `Task` has them;
    `positions` (record,), the case that is reported for each, or -1; and perhaps `positive_steps`.
    """

    cohort: dict[str, Any]  # the page's data
    sections: str  # its HTML
    reasons: dict[str, list[Reason]]  # by record index, for those that were explained
    arrays: Arrays


def choose_step_limit(model: Model, records: Records) -> int:
    """Return how much of a record is summarized. Truncating it there changes no prediction."""
    limit = MAX_RECORD_CELLS // len(records.channels)
    if not isinstance(model, Predictor):
        return limit
    return max(limit, int(MAX_LENGTH_RATIO * (model.router_.max_length or len(records.rows))) + 1)


def _decompose_cohort(model: Model, stream: Stream) -> Parts:
    records, vae, limit = stream.records, model.vae_, choose_step_limit(model, stream.records)
    if stream.parts is not None or not (count := int((records.lengths > limit).sum())):
        return vae.decompose(stream)
    emit_warning(
        f"for {format_count(count, 'long record')}, the baseline, findings, event counts and "
        f"phenotypes come from the first {limit:,} steps"
    )
    return vae.decompose(replace(stream, records=records.head(limit)))


def summarize_cohort(
    model: Model, X: Any, y: Any, outcome: str, explain_all: bool
) -> tuple[Summary, Parts]:
    """Data warnings are emitted once each, and are also listed in the summary."""
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
        stream = model.vae_.open_stream(X)
        builder = _SummaryBuilder(model, stream.records, _decompose_cohort(model, stream), outcome)
        summary = builder.build_summary(y, explain_all)
    summary.cohort["cautions"] = list(dict.fromkeys(str(each.message) for each in caught or ()))
    for message in summary.cohort["cautions"]:
        emit_warning(message)
    return summary, builder.parts


class _SummaryBuilder:
    def __init__(self, model: Model, records: Records, parts: Parts, outcome: str) -> None:
        self.model, self.records, self.parts, self.outcome = model, records, parts, outcome
        self.vae, self.task = model.vae_, create_task(model, outcome)
        self.covariates = columns.mask_rare_categories(records)
        self.arrays: Arrays = {"levels": parts.levels, "positions": np.arange(len(records))}
        self.columns: list[columns.Column] = []
        self.figures: dict[str, charts.Chart] = {}
        self.context: dict[str, Any] = {"scores": None, "performance_charts": []}

    def build_summary(self, y: Any, explain_all: bool) -> Summary:
        records, task = self.records, self.task
        self._add_outcomes(self._add_predictions(task, y) if task else self._attach_labels(y))
        reasons = self._explain_records(explain_all)
        self._add_phenotypes(None if task and task.model.by_step_ else y)
        event_type_lists = self._add_event_types()
        self.columns += columns.build_covariate_columns(self.covariates)
        self.context |= {"task": task, "data": sections.describe_data(self.vae, records)}
        self.context["audit"] = sections.describe_audit(audit(self.vae, self.parts))
        cohort = {
            "ids": list(map(str, records.ids)),
            "channels": [{"name": n, "unit": records.units.get(n, "")} for n in records.channels],
            "outcome": self.outcome,
            "predicts": task is not None,
            "columns": self.columns,
            "eventTypes": {row["type"]: row["channels"] for row in self.context["types"]},
            "eventTypesByRecord": event_type_lists,
            "figures": self.figures,
        }
        return Summary(
            cohort, render_template("sections.html", **self.context), reasons, self.arrays
        )

    def _attach_labels(self, y: Any) -> Records:
        """For a model without a second stage. Labels by step are not shown."""
        if y is None or get_labelled_cases(self.records, y)[0].by_step:
            return self.records
        return replace(self.records, record_labels=join_labels(self.records, y), durations=None)

    def _add_predictions(self, task: Task, y: Any) -> Records:
        """Return the records with the labels that were scored."""
        model, records = task.model, self.records
        has_labels = y is not None or records.has_labels
        outcomes = find_outcomes(model, records, y) if has_labels else None
        values, scored = [], []
        for block in model.iterate_blocks(self.parts):
            values.append(task.compute_values(block))
            scored += [outcomes.predict_columns(model, block)] if outcomes else []
        self.arrays["predictions"] = predictions = np.concatenate(values)
        if model.by_step_:
            self.arrays["positions"] = _choose_positions(task, records, predictions)
        self._add_score_columns(task, predictions, self.arrays["positions"])
        if outcomes is None:
            return records
        rows = np.concatenate(scored)[outcomes.cases.positions]
        self._add_performance(task, replace(outcomes, predictions=rows))
        return records if y is None else outcomes.attach_labels()

    def _add_score_columns(self, task: Task, predictions: Floats, positions: Indices) -> None:
        reported, is_empty = predictions[positions], positions < 0
        scores = np.where(is_empty, np.nan, task.compute_scores(reported, reported))
        name = task.title + ", at its highest" * task.model.by_step_
        if isinstance(task, ClassesTask):
            classes = pd.Series(task.model.classes_[reported.argmax(1)]).mask(is_empty)
            self.columns.append(columns.build_category_column("class", "Predicted class", classes))
            name = task.title
        self.columns.append(columns.build_number_column("score", name, scores, task.score_unit))

    def _add_performance(self, task: Task, outcomes: Outcomes) -> None:
        self.figures |= (figures := build_performance_charts(outcomes, task))
        scores = describe_scores(outcomes, getattr(task.model, "threshold_", None))
        self.context |= {"scores": scores, "performance_charts": list(figures)}

    def _add_outcomes(self, records: Records) -> None:
        positions = self.arrays["positions"]
        self.columns += columns.build_outcome_columns(records, self.task, self.outcome, positions)
        if (is_positive := columns.find_positive_steps(records, self.task)) is not None:
            self.arrays["positive_steps"] = is_positive

    def _explain_records(self, explain_all: bool) -> dict[str, list[Reason]]:
        records, positions = self.records, self.arrays["positions"]
        stride = 1 if explain_all else -(-len(records) // EXPLAINED_RECORDS)
        is_long = records.lengths * len(records.channels) > MAX_ON_DEMAND_CELLS
        indices = np.flatnonzero(
            (is_long | (np.arange(len(records)) % stride == 0)) & (positions >= 0)
        )
        explainer = Explainer(self.vae, self.task, records, self.covariates)
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # emitted already
            if self.task and self.task.model.by_step_:
                reasons = explainer.explain_steps(positions[indices])
            else:
                reasons = explainer.explain_records(self.parts, indices)
        if explainer.contribution_sums:
            shares = summarise_reasons(explainer.contribution_sums).head(TOP_REASONS)
            self.figures["importance"] = charts.build_importance_chart(shares)
        self.context["has_importance"] = "importance" in self.figures
        return dict(zip(map(str, indices), reasons, strict=True))

    def _add_phenotypes(self, y: Any) -> None:
        profiles = Profiles.from_parts(self.parts, self.vae.channel_scales_)
        descriptions = []
        for part in ("all", *MEASURES):
            grouping = group_records(self.model, self.records, profiles, y, part, 0)
            descriptions.append(sections.describe_phenotypes(grouping, self.outcome))
            name, groups = f"Phenotype by {descriptions[-1]['name']}", grouping.members["group"]
            self.figures[f"map-{part}"] = charts.build_phenotype_map(grouping.members, name)
            if grouping.count:
                self.columns.append(
                    columns.build_category_column(f"phenotype-{part}", name, groups)
                )
        self.context["groupings"] = sorted(descriptions, key=lambda each: not each["groups"])

    def _add_event_types(self) -> list[list[int]]:
        """Return the types that occur in each record."""
        types, records = event_types(self.vae, self.parts), self.records
        self.context["types"] = sections.describe_event_types(types)
        for type_index, shapes in types.shapes.groupby("type"):
            self.figures[f"type-{type_index}"] = charts.build_event_chart(
                shapes, records, f"Type {type_index}"
            )
        leading = locate_events(self.vae, self.parts).query("is_leading")
        counts = np.bincount(leading["record"], minlength=len(records))
        self.columns.append(columns.build_number_column("events", "Events", counts))
        type_lists: list[list[int]] = [[] for _ in counts]
        for record, type_index in leading[["record", "type"]].drop_duplicates().to_numpy().tolist():
            type_lists[record].append(type_index)
        return type_lists


def _choose_positions(task: Task, records: Records, predictions: Floats) -> Indices:
    spans = zip(records.offsets.tolist(), records.lengths.tolist(), strict=True)
    return np.array([i + task.choose_step(predictions[i : i + n]) if n else -1 for i, n in spans])
