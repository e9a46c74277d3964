"""Fitting one tree ensemble for each fold of subjects, and scoring the cases that it held out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.parallel import map_parallel
from cotd._utils.ragged import Floats, Indices, Matrix
from cotd._utils.state import Arrays
from cotd.features.description import Feature
from cotd.heads.boosting import choose_boosted_columns, fit_boosted
from cotd.heads.head import Head
from cotd.heads.tasks.base import Targets
from cotd.heads.trees import Ensemble, Trees

MAX_PARALLEL_CELLS = 10_000_000  # above this, one fold at a time uses all cores in less memory


@dataclass(frozen=True)
class TreeFitter:
    kind: Literal["boosted", "forest"]
    fit_ensemble: Callable[[Matrix, Targets, int], Ensemble]  # the last argument is the seed
    features: Matrix
    columns: Indices  # those that the trees may use
    targets: Targets
    store: CheckpointStore
    fitted_folds: dict[int, tuple[Trees, Floats]] = field(default_factory=dict)

    @classmethod
    def for_boosting(
        cls, values: Matrix, features: list[Feature], targets: Targets, store: CheckpointStore
    ) -> TreeFitter:
        columns, max_columns = choose_boosted_columns(values, features, targets)
        fit_ensemble = partial(fit_boosted, max_columns=max_columns)
        return cls("boosted", fit_ensemble, values, columns, targets, store)

    def _fit_arrays(self, fold: int) -> Arrays:
        is_training = self.targets.folds != fold
        training = self.features[np.ix_(is_training, self.columns)], self.targets[is_training]
        ensemble = self.fit_ensemble(*training, self.targets.seed + fold)
        return Trees([ensemble]).map_columns(self.columns).to_arrays()

    def fit_fold(self, fold: int) -> tuple[Trees, Floats]:
        """Return the trees fitted without `fold`, and their scores for it."""
        if fold not in self.fitted_folds:
            arrays = self.store.load_or_compute(f"trees-{fold}", lambda: self._fit_arrays(fold))
            member: dict[str, Any] = {self.kind: Trees.from_arrays(arrays)}
            bias = np.zeros(self.targets.responses.shape[1])
            head = Head(np.arange(self.features.shape[1]), np.ones(1), bias, **member)
            (scores,) = head.compute_member_scores(self.features[self.targets.folds == fold])
            self.fitted_folds[fold] = member[self.kind], scores
        return self.fitted_folds[fold]

    def fit_trees(self) -> tuple[Trees, Floats]:
        """Return the mean of the folds' ensembles, and their out-of-fold scores."""
        is_small = len(self.features) * len(self.columns) < MAX_PARALLEL_CELLS
        folds = np.unique(self.targets.folds).tolist()
        results = map_parallel(self.fit_fold, folds) if is_small else map(self.fit_fold, folds)
        ensembles, scores = [], np.zeros(self.targets.responses.shape)
        for fold, (trees, fold_scores) in zip(folds, results, strict=True):
            ensembles += trees.ensembles
            scores[self.targets.folds == fold] = fold_scores
        return Trees(ensembles).scale_scores(1 / len(ensembles)), scores
