"""Predicting a class."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import ClassifierMixin

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.durations import count_steps
from cotd._utils.ragged import Floats, Indices
from cotd.data.cases import Cases, get_labelled_cases
from cotd.data.classes import (
    choose_positive_index,
    encode_classes,
    find_classes,
    get_max_class_count,
    match_classes,
)
from cotd.data.records import Records
from cotd.errors import DataError, format_list
from cotd.estimators.blocks import FeatureBlock, concatenate_scores
from cotd.estimators.examples import Examples, TrainingSet
from cotd.estimators.predictor import FirstStage, Predictor, check_subject_count
from cotd.heads.adaptation import compute_site_weight
from cotd.heads.alarms import DEFAULT_HORIZON, Timeline, find_best_threshold
from cotd.heads.fitting import Fit, fit_forest_head
from cotd.heads.tasks.classification import ClassTargets


class CoTDClassifier(ClassifierMixin, Predictor):  # type: ignore[misc]
    """Predicts a class from the parts and covariates, with calibrated probabilities.

    `X` is `Records`, or an array of shape (record, channel, time) with NaN for missing. A fitted
    model also takes the result of `vae_.decompose`, and reuses it. `y` is labels of shape
    (record,), labels with ids, or an (id, time, label) frame. Each result has a row for each case.
    A case is a record or, if the model was fitted on labels for steps, a step, which is predicted
    from the past alone. `predict_frame` has `p_<class>` for each class.

    Args:
        vae: A `CoTDVAE`, of which a clone is fitted. `FrozenEstimator(vae)` keeps a fitted one.
        seed: Seeds the second stage, and the first too if `vae` is None.
        positive_class: Of two classes, the one that scores, reasons and alarms refer to. The
            default is the label 1, true or yes, and otherwise the rarer one.
    """

    saved_name = "CoTDClassifier"

    def __init__(
        self, vae: FirstStage | None = None, seed: int = 0, positive_class: Any = None
    ) -> None:
        self.vae, self.seed, self.positive_class = vae, seed, positive_class

    @property
    def positive_class_(self) -> Any:
        """The label at `positive_index_` in `classes_`, or None with more than two classes."""
        index = self.positive_index_
        return None if index is None else self.classes_.tolist()[index]

    def find_labels(self, records: Records, y: Any) -> tuple[Cases, np.ndarray]:
        return get_labelled_cases(records, y, getattr(self, "by_step_", None))

    def learn_label_coding(self, cases: Cases, labels: np.ndarray) -> None:
        self.classes_, codes = find_classes(labels)
        if len(self.classes_) < 2:
            found = format_list(self.classes_) or "none"
            raise DataError(f"a classifier needs two classes, but the labels hold {found}")
        if len(self.classes_) > get_max_class_count(len(labels)):
            values = f"take {len(self.classes_):,} values ({format_list(self.classes_, 3)})"
            problem = "they look like measurements or ids, not classes"
            remedy = "For measurements, use CoTDRegressor (--task regression)"
            raise DataError(f"the {len(labels):,} labels {values}; {problem}. {remedy}")
        counts, records = np.bincount(codes), cases.records
        self.positive_index_ = choose_positive_index(self.classes_, counts, self.positive_class)
        self.horizon_: float | None = None
        self.threshold_: float | None = None
        if cases.by_step and self.positive_index_ is not None:
            horizon = (records.options and records.options.horizon) or DEFAULT_HORIZON
            self.horizon_ = count_steps(horizon, records.step, "horizon")

    def encode_labels(self, cases: Cases, labels: np.ndarray) -> ClassTargets:
        codes = encode_classes(labels, self.classes_)
        if len(absent := np.delete(self.classes_, codes)):
            remedy = "Add some, or adapt without labels"
            raise DataError(f"no label at this site is {format_list(absent)}. {remedy}")
        check_subject_count(cases)
        return ClassTargets(codes, cases.subjects, self.seed, len(self.classes_))

    def _fit_main_head(self, examples: Examples, store: CheckpointStore) -> Fit:
        if self.vae_.options_.preset == "paper":
            return fit_forest_head(examples.values, examples.targets, store)
        return super()._fit_main_head(examples, store)

    def _tune_decisions(self, fit: Fit, examples: Examples, training: TrainingSet) -> None:
        """Set an early warning's alarm threshold to the one with the best out-of-fold utility."""
        if self.horizon_ is None:
            return
        risks = softmax(fit.held_out - examples.log_rates, axis=1)[:, self.positive_index_]
        threshold = find_best_threshold(risks, self.compute_alarm_gains(examples, training))
        if self.threshold_ is not None:  # that of the site where it was fitted
            weight = compute_site_weight(examples.targets)
            threshold = float(threshold**weight * self.threshold_ ** (1 - weight))
        self.threshold_ = threshold

    def compute_alarm_gains(self, examples: Examples, training: TrainingSet) -> Floats:
        """Return the utility of an alarm at each example, weighted to undo the subsampling."""
        assert self.horizon_ is not None
        cases, codes, positive = training.cases, training.targets.labels, self.positive_index_
        timeline = Timeline.from_labels(cases.owners, cases.steps, codes == positive, self.horizon_)
        return (timeline.gains / np.exp(examples.log_rates)[codes])[examples.indices]

    def compute_probabilities(self, blocks: Iterable[FeatureBlock]) -> Floats:
        """Return the probabilities of the cases in `blocks`, of shape (case, class)."""
        return softmax(concatenate_scores(blocks), axis=1)

    def predict_block(self, block: FeatureBlock) -> pd.DataFrame:
        probabilities = self.compute_probabilities([block])
        predicted = self.classes_[self.choose_classes(probabilities)]
        columns = dict(zip(self.list_what_if_columns(), probabilities.T, strict=True))
        return block.cases.build_key_frame().assign(prediction=predicted, **columns)

    def list_what_if_columns(self) -> list[str]:
        return [f"p_{name}" for name in self.classes_]

    def _restore_contributions(self, contributions: Floats) -> tuple[Floats, np.ndarray]:
        if (positive := self.positive_index_) is None:
            return contributions, self.classes_
        log_odds = contributions[:, [positive]] - contributions[:, [1 - positive]]
        return log_odds, self.classes_[[positive]]

    def choose_classes(self, probabilities: Floats) -> Indices:
        """Return the most probable class or, for an early warning, apply `threshold_`."""
        if self.threshold_ is None or (positive := self.positive_index_) is None:
            return probabilities.argmax(1)
        return np.where(probabilities[:, positive] >= self.threshold_, positive, 1 - positive)

    def decision_function(self, X: Any) -> Floats:
        """Compute the scores of `X` before the softmax.

        Returns:
            With two classes, the log odds of `classes_[1]`, of shape (case,). scikit-learn's
            scorers require that class, even if it is not `positive_class_`. With more, the logits,
            of shape (case, class).
        """
        logits = concatenate_scores(self.iterate_blocks(X))
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> Floats:
        """Predict the probability of each class for `X`.

        Returns:
            An array of shape (case, class), in the order of `classes_`.
        """
        return self.compute_probabilities(self.iterate_blocks(X))

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class for `X` or, for an early warning, whether to alarm.

        Returns:
            Labels of shape (case,).
        """
        probabilities = self.predict_proba(X)
        return self.classes_[self.choose_classes(probabilities)]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the accuracy on the labelled cases.

        Args:
            X: The records.
            y: Their labels, as for `fit`.
            sample_weight: Weights of shape (record,).

        Returns:
            The weighted fraction of correct predictions.
        """
        blocks, labels, weights = self._open_labelled_blocks(X, y, sample_weight)
        predicted = self.choose_classes(self.compute_probabilities(blocks))
        return float(np.average(predicted == match_classes(labels, self.classes_), weights=weights))

    def _get_task_values(self) -> dict[str, Any]:
        return {
            "classes": self.classes_.tolist(),
            "positive_class": None if self.positive_class is None else self.positive_class_,
            "positive_index": self.positive_index_,
            "horizon": self.horizon_,
            "threshold": self.threshold_,
        }

    def _set_task_values(self, values: dict[str, Any]) -> None:
        self.classes_, self.positive_class = np.array(values["classes"]), values["positive_class"]
        self.positive_index_ = values["positive_index"]
        self.horizon_, self.threshold_ = values["horizon"], values["threshold"]
