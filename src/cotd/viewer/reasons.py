"""Each record's top reasons, in words."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.names import find_name, format_key
from cotd._utils.ragged import Indices
from cotd.data.parts import Parts
from cotd.data.records import Records
from cotd.estimators.vae import CoTDVAE
from cotd.heads.reasons import sum_absolute_contributions
from cotd.pipeline.streaming import Stream
from cotd.viewer.evidence import Describer, Evidence, Finding
from cotd.viewer.evidence_sources import iterate_record_evidence, iterate_step_evidence
from cotd.viewer.tasks import Task
from cotd.viewer.wording import format_amount, format_span

MAX_REASONS, LISTED_REASONS, WINDOW_BATCH_SIZE = 5, 3, 256
type Reason = dict[str, Any]


class Explainer:
    """Writes the reasons for `records`. `covariates` are theirs, as they may be shown."""

    def __init__(
        self, vae: CoTDVAE, task: Task | None, records: Records, covariates: pd.DataFrame
    ) -> None:
        self.vae, self.task, self.records, self.covariates = vae, task, records, covariates
        self.describer = Describer(records, vae.channel_means_, vae.channel_noise_)
        self.contribution_sums: list[pd.DataFrame] = []  # for `summarise_reasons`

    def explain_records(self, parts: Parts, indices: Indices) -> list[list[Reason]]:
        """Explain the records at the ascending `indices`. `parts` are those of all the records."""
        if self.task is None:
            return list(map(self._list_findings, iterate_record_evidence(self.vae, parts, indices)))
        max_length = self.task.model.router_.max_length
        evidence = iterate_record_evidence(self.vae, parts, indices, max_length)
        return self._explain_cases(self.task, parts, indices, evidence)

    def explain_steps(self, rows: Indices) -> list[list[Reason]]:
        """Explain the predictions at the ascending `rows`, of which a record may have one."""
        assert self.task is not None
        stream = Stream(self.records, self.vae.scaling_, is_checked=True)
        batches = np.array_split(rows, -(-len(rows) // WINDOW_BATCH_SIZE))
        evidence = (
            e for batch in batches for e in iterate_step_evidence(self.vae, self.records, batch)
        )
        return self._explain_cases(self.task, stream, rows, evidence)

    def _list_findings(self, evidence: Evidence) -> list[Reason]:
        """Without a prediction: the largest trends and events, in standard deviations."""
        scales, sizes = self.vae.channel_scales_, {}
        for channel in np.flatnonzero(~np.isnan(evidence.readings).all(0)).tolist():
            sizes["trend", channel] = float(np.ptp(evidence.curve[:, channel]))
            if events := evidence.list_events(channel):
                sizes["event", channel] = max(abs(each.size) for each in events)
        keys = sorted(sizes, key=lambda key: -sizes[key] / scales[key[1]])[:MAX_REASONS]
        return [_build_reason(self.describer.describe_part(evidence, *key), key[1]) for key in keys]

    def _explain_cases(
        self, task: Task, X: Any, positions: Indices, evidence: Iterator[Evidence]
    ) -> list[list[Reason]]:
        cases = zip(self._iterate_contributions(task, X, positions), evidence, strict=True)
        return [
            [self._explain_contribution(task, index, own_evidence, *row) for row in rows]
            for (index, rows), own_evidence in cases
        ]

    def _iterate_contributions(
        self, task: Task, X: Any, positions: Indices
    ) -> Iterator[tuple[int, list[Any]]]:
        """Yield each case's record index, and its largest (source, channel, contribution) rows."""
        for block in task.model.iterate_blocks(X, positions):
            frame = pd.concat(task.model.explain_block(block), ignore_index=True)
            self.contribution_sums.append(sum_absolute_contributions(frame))
            cases = pd.factorize(frame["id"])[0]
            is_shown = frame["source"].to_numpy() != "base"
            classes = np.array(list(map(task.get_explained_class, task.compute_values(block))))
            if classes[0] is not None:
                is_shown &= frame["class"].to_numpy() == classes[cases]
            frame = frame.assign(case=cases, size=frame["contribution"].abs())[is_shown]
            frame = frame.sort_values("size", ascending=False).groupby("case").head(MAX_REASONS)
            by_case: list[list[Any]] = [[] for _ in classes]
            for case, *fields in frame[["case", "source", "channel", "contribution"]].to_numpy():
                by_case[case].append(fields)
            yield from zip(block.cases.owners.tolist(), by_case, strict=True)

    def _explain_contribution(
        self, task: Task, index: int, evidence: Evidence, source: str, name: str, size: float
    ) -> Reason:
        channel = None
        if source == "covariate":
            finding = self._describe_covariate(index, name)
        elif name:
            channel = self.records.channels.index(name)
            finding = self.describer.describe_part(evidence, source, channel)
        else:
            duration = format_span(evidence.steps.stop, self.records)
            finding = Finding("time elapsed", f"the record had lasted {duration}")
        reason = _build_reason(finding, channel) | {
            "steps": (evidence.steps.start, evidence.steps.stop - 1)
        }
        return reason | {"contribution": float(f"{size:.4g}"), "effect": task.format_effect(size)}

    def _describe_covariate(self, index: int, name: str) -> Finding:
        value = self.covariates.iloc[index, find_name(name, list(self.covariates.columns))]
        if pd.isna(value):
            return Finding(f"{name} unknown", f"{name} was unknown")
        text = format_amount(value) if isinstance(value, float) else format_key(value)
        return Finding(f"{name} {text}", f"{name} was {text}")


def _build_reason(finding: Finding, channel: int | None) -> Reason:
    return finding._asdict() | {"channel": channel}


def abbreviate_reasons(reasons: list[Reason]) -> list[tuple[str, int]]:
    """Return the label and the contribution's sign of those that the cohort's table lists."""
    listed = reasons[:LISTED_REASONS]
    return [(each["label"], int(np.sign(each.get("contribution", 0)))) for each in listed]
