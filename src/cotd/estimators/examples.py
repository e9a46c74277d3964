"""The labelled cases that heads are fitted on, and their feature matrix."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.ragged import Floats, Indices, Matrix
from cotd.data.cases import Cases
from cotd.estimators.vae import CoTDVAE
from cotd.features.covariates import CovariateCoding
from cotd.features.description import Feature
from cotd.heads.tasks.base import Targets

# Limits on cases times features. Above them, cases are subsampled.
MAX_STEP_CELLS, MAX_STORE_CELLS = 60_000_000, 25_000_000
MIN_EMPTY_STEPS = 1000


@dataclass(frozen=True)
class Examples:
    indices: Indices  # among the training set's cases
    targets: Targets
    log_rates: Floats  # see `Subsample`
    features: list[Feature]
    values: Matrix  # (case, feature)
    mean_terms: Matrix  # (sum, part)


@dataclass(frozen=True)
class TrainingSet:
    vae: CoTDVAE
    coding: CovariateCoding
    cases: Cases
    targets: Targets

    def __getitem__(self, indices: Indices) -> TrainingSet:
        return replace(self, cases=self.cases[indices], targets=self.targets[indices])

    @cached_property
    def features(self) -> list[Feature]:
        return [*self.vae.list_features(self.cases.by_step), *self.coding.features]

    @cached_property
    def covariates(self) -> Matrix:
        return self.coding.encode(self.cases.records)

    @cached_property
    def lengths(self) -> Indices:
        """The length of each case's record, up to its last value."""
        return self.cases.records.observed_spans[1][self.cases.owners]

    def select_short_head_cases(self) -> TrainingSet:
        """Return the steps before a record's first value if there are enough, or else all cases."""
        if not self.cases.by_step:
            return self
        starts = self.cases.records.observed_spans[0]
        empty = self[np.flatnonzero(self.cases.steps < starts[self.cases.owners])]
        return (
            empty if len(empty.cases) >= MIN_EMPTY_STEPS and empty.targets.is_learnable() else self
        )

    def collect_examples(self, store: CheckpointStore) -> Examples:
        cases, targets, feature_count = self.cases, self.targets, len(self.features)
        max_cells = MAX_STEP_CELLS if cases.by_step else len(cases) * feature_count
        if isinstance(cases.records.rows, np.memmap):
            max_cells = min(max_cells, MAX_STORE_CELLS)
        indices, log_rates = targets.draw_subsample(max_cells // feature_count)
        cases, covariates = cases[indices], self.covariates
        values = np.empty((len(cases), feature_count), np.float32)
        row_count, term_totals = 0, np.zeros(1)
        while saved := store.load(f"features-{row_count}"):
            values[row_count:][: len(saved["values"])] = saved["values"]
            row_count, term_totals = row_count + len(saved["values"]), saved["totals"]
        if len(remaining := cases.positions[row_count:]):
            batches = self.vae.iterate_features(cases.records, cases.by_step, remaining)
            for positions, batch in batches:
                rows = batch.append_columns(covariates[replace(cases, positions=positions).owners])
                term_totals = term_totals + batch.terms.sum(0, dtype=float)
                store.save(f"features-{row_count}", {"values": rows, "totals": term_totals})
                values[row_count:][: len(rows)] = rows
                row_count += len(rows)
        mean_terms = (term_totals / len(cases)).astype(np.float32)
        return Examples(indices, targets[indices], log_rates, self.features, values, mean_terms)
