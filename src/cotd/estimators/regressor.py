"""Predicting a number."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from cotd._utils.ragged import Floats
from cotd.data.cases import Cases, get_labelled_cases
from cotd.data.labels import convert_to_values
from cotd.data.leakage import MAX_VALUE_LENGTH_AUC, check_lengths, drop_outcome_inputs
from cotd.data.records import Records
from cotd.errors import DataError, check_level, emit_warning
from cotd.estimators.blocks import FeatureBlock, concatenate_scores
from cotd.estimators.predictor import Predictor, check_subject_count
from cotd.heads.tasks.regression import ValueTargets, compute_interval_offsets


class CoTDRegressor(RegressorMixin, Predictor):  # type: ignore[misc]
    """Predicts a number from the parts and covariates, with conformal intervals.

    `X`, `y` and the cases are as for `CoTDClassifier`: there is a label for each record, or for
    each step. `predict_frame` has the `lower` and `upper` limits of a 90% interval. Reasons are in
    the labels' units.

    Args:
        vae: A `CoTDVAE`, of which a clone is fitted. `FrozenEstimator(vae)` keeps a fitted one.
        seed: Seeds the second stage, and the first too if `vae` is None.
    """

    saved_name = "CoTDRegressor"

    def find_labels(self, records: Records, y: Any) -> tuple[Cases, Floats]:
        cases, labels = get_labelled_cases(records, y, getattr(self, "by_step_", None))
        return cases, convert_to_values(labels)

    def find_training_labels(self, records: Records, y: Any) -> tuple[Cases, Floats]:
        cases, values = self.find_labels(records, y)
        if cases.by_step:
            return cases, values
        check_lengths(cases, values, MAX_VALUE_LENGTH_AUC)
        return drop_outcome_inputs(cases, values), values

    def learn_label_coding(self, cases: Cases, labels: Floats) -> None:
        check_subject_count(cases)
        if not np.ptp(labels):
            raise DataError(f"every label is {labels[0]:g}, so there is nothing to predict")
        self.label_mean_, self.label_scale_ = float(labels.mean()), float(labels.std())

    def encode_labels(self, cases: Cases, labels: Floats) -> ValueTargets:
        check_subject_count(cases)
        standard = (labels - self.label_mean_) / self.label_scale_
        return ValueTargets(standard, cases.subjects, self.seed)

    def _compute_values(self, blocks: Iterable[FeatureBlock]) -> Floats:
        return self.label_mean_ + self.label_scale_ * concatenate_scores(blocks)[:, 0]

    def compute_limits(self, block: FeatureBlock, level: float) -> Floats:
        """Return (case, 3): the prediction, and the lower and upper limit."""
        check_level(level)
        distributions = self.router_.list_distributions()
        by_head = np.array([compute_interval_offsets(each, level) for each in distributions])
        offsets = self.label_scale_ * np.pad(by_head[block.head_indices], ((0, 0), (1, 0)))
        if np.isinf(offsets).any():
            needed = f"{np.ceil(round(2 / (1 - level), 6)) - 1:,.0f} training subjects"
            emit_warning(f"some intervals are infinite, since level={level:g} needs {needed}")
        return self._compute_values([block])[:, None] + offsets

    def predict_block(self, block: FeatureBlock, level: float = 0.9) -> pd.DataFrame:
        prediction, lower, upper = self.compute_limits(block, level).T
        return block.cases.build_key_frame().assign(prediction=prediction, lower=lower, upper=upper)

    def _restore_contributions(self, contributions: Floats) -> tuple[Floats, None]:
        restored = self.label_scale_ * contributions
        restored[..., -1] += self.label_mean_
        return restored, None

    def predict(self, X: Any) -> Floats:
        """Predict the expected label for `X`.

        Returns:
            Shape (case,).
        """
        return self._compute_values(self.iterate_blocks(X))

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """Predict intervals, from the errors on subjects that were held out in training.

        Args:
            X: The records.
            level: The share of new cases whose interval should hold their label.

        Returns:
            The lower and the upper limits, each of shape (case,).
        """
        limits = np.concatenate([self.compute_limits(b, level) for b in self.iterate_blocks(X)])
        return limits[:, 1], limits[:, 2]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute R² on the labelled cases.

        Args:
            X: The records.
            y: Their labels, as for `fit`.
            sample_weight: Weights of shape (record,).

        Returns:
            One less the squared error over the labels' variance.
        """
        from sklearn.metrics import r2_score  # slow to import

        blocks, labels, weights = self._open_labelled_blocks(X, y, sample_weight)
        return float(r2_score(labels, self._compute_values(blocks), sample_weight=weights))

    def _get_task_values(self) -> dict[str, Any]:
        return {"label_mean": self.label_mean_, "label_scale": self.label_scale_}

    def _set_task_values(self, values: dict[str, Any]) -> None:
        self.label_mean_, self.label_scale_ = values["label_mean"], values["label_scale"]
