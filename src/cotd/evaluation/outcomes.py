"""Labelled cases beside a model's predictions for them, for each task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats, Indices
from cotd.data.cases import Cases
from cotd.data.classes import encode_classes
from cotd.data.records import Records
from cotd.estimators.blocks import FeatureBlock
from cotd.estimators.classifier import CoTDClassifier
from cotd.estimators.predictor import Predictor
from cotd.estimators.regressor import CoTDRegressor
from cotd.evaluation import metrics
from cotd.evaluation.survival_metrics import choose_scoring_times, make_survival_scorer
from cotd.heads.alarms import Timeline

INTERVAL_LEVEL = 0.9


@dataclass(frozen=True)
class Outcomes(ABC):
    cases: Cases
    truth: np.ndarray
    predictions: Floats  # (case, column); empty until `add_predictions`

    def __getitem__(self, selection: Any) -> Self:
        names = "cases", "truth", "predictions"
        return replace(self, **{name: getattr(self, name)[selection] for name in names})

    @abstractmethod
    def predict_columns(self, model: Any, block: FeatureBlock) -> Floats:
        """Return the rows of `predictions` for `block`."""

    @abstractmethod
    def list_scorers(self, repeat: Indices | int) -> list[metrics.Scorer]:
        """`repeat` distinguishes the copies of a case in repeated cross-validation."""

    @abstractmethod
    def list_columns(self) -> dict[str, Any]:
        """Return the labels and predictions, as the columns of a table."""

    @property
    def positive_class(self) -> Any:
        return None

    def attach_labels(self) -> Records:
        """Return the cases' records with these labels in place of their own."""
        cases, labels = self.cases, self.get_labels()
        all_labels = np.full(len(Cases.from_records(cases.records, cases.by_step)), None)
        all_labels[cases.positions] = labels
        by_record, by_step = (None, all_labels) if cases.by_step else (all_labels, None)
        return replace(cases.records, record_labels=by_record, step_labels=by_step, durations=None)

    def get_labels(self) -> np.ndarray:
        return self.truth

    def add_predictions(self, model: Predictor, blocks: Iterable[FeatureBlock]) -> Self:
        rows = [self.predict_columns(model, block) for block in blocks]
        return replace(self, predictions=np.concatenate(rows))

    def compute_metrics(self, seed: int, repeat: Indices | int = 0) -> pd.DataFrame:
        subjects, scorers = self.cases.subjects, self.list_scorers(repeat)
        table = pd.concat([metrics.bootstrap_scores(each, subjects, seed) for each in scorers])
        table.attrs["positive_class"] = self.positive_class
        return table


@dataclass(frozen=True)
class ClassOutcomes(Outcomes):
    """`truth` indexes `classes`. The columns are their probabilities, and the index predicted."""

    classes: np.ndarray
    positive_index: int | None
    horizon: float | None

    @property
    def probabilities(self) -> Floats:
        return self.predictions[:, :-1]

    def get_labels(self) -> np.ndarray:
        return self.classes[self.truth]

    @property
    def predicted(self) -> Indices:
        return self.predictions[:, -1].astype(np.intp)

    @property
    def positive_class(self) -> Any:
        return None if self.positive_index is None else self.classes.tolist()[self.positive_index]

    def predict_columns(self, model: Any, block: FeatureBlock) -> Floats:
        """A fold's model may lack a class."""
        codes, own = (
            encode_classes(model.classes_, self.classes),
            model.compute_probabilities([block]),
        )
        columns = np.zeros((len(own), len(self.classes) + 1))
        columns[:, codes], columns[:, -1] = own, codes[model.choose_classes(own)]
        return columns

    def list_scorers(self, repeat: Indices | int) -> list[metrics.Scorer]:
        names, cases, positive = list(map(str, self.classes)), self.cases, self.positive_index
        truth, risks, predicted = self.truth, self.probabilities, self.predicted
        scorer = metrics.make_classification_scorer(truth, risks, names, predicted, positive)
        if self.horizon is None:
            return [scorer]
        owners = cases.owners + repeat * len(cases.records)
        timeline = Timeline.from_labels(owners, cases.steps, truth == positive, self.horizon)
        return [
            scorer,
            metrics.make_alarm_scorer(timeline, predicted == positive, cases.records.step),
        ]

    def list_columns(self) -> dict[str, Any]:
        columns = {"label": self.get_labels(), "prediction": self.classes[self.predicted]}
        return columns | {
            f"p_{name}": self.probabilities[:, i] for i, name in enumerate(self.classes)
        }


class ValueOutcomes(Outcomes):
    """The columns are the prediction, and the limits of its interval."""

    def predict_columns(self, model: Any, block: FeatureBlock) -> Floats:
        return model.compute_limits(block, INTERVAL_LEVEL)

    def list_scorers(self, repeat: Indices | int) -> list[metrics.Scorer]:
        return [metrics.make_regression_scorer(self.truth, *self.predictions.T)]

    def list_columns(self) -> dict[str, Any]:
        prediction, lower, upper = self.predictions.T
        return {"label": self.truth, "prediction": prediction, "lower": lower, "upper": upper}


@dataclass(frozen=True)
class SurvivalOutcomes(Outcomes):
    """The columns are the risk, and the probability of survival to each of `times`."""

    times: Floats

    def attach_labels(self) -> Records:
        """They were attached when they were found, with times from each record's start."""
        return self.cases.records

    def predict_columns(self, model: Any, block: FeatureBlock) -> Floats:
        return np.hstack([block.scores, model.compute_curves(block, self.times)])

    def list_scorers(self, repeat: Indices | int) -> list[metrics.Scorer]:
        risks, curves = self.predictions[:, 0], self.predictions[:, 1:]
        return [make_survival_scorer(self.truth, risks, self.times, curves)]

    def list_columns(self) -> dict[str, Any]:
        names = ["prediction", *(f"survival_{time:.6g}" for time in self.times)]
        columns = {"time": self.truth[:, 0], "event": self.truth[:, 1].astype(int)}
        return columns | dict(zip(names, self.predictions.T, strict=True))


def create_outcomes(model: Predictor, cases: Cases, labels: np.ndarray) -> Outcomes:
    """Return the `labels` without predictions. `model` has learned its label coding."""
    empty = np.zeros((len(cases), 0))
    if isinstance(model, CoTDClassifier):
        coding = model.classes_, model.positive_index_, model.horizon_
        return ClassOutcomes(cases, encode_classes(labels, model.classes_), empty, *coding)
    if isinstance(model, CoTDRegressor):
        return ValueOutcomes(cases, labels, empty)
    return SurvivalOutcomes(cases, labels, empty, choose_scoring_times(labels))
