"""How each kind of model's predictions are named, ranked and written for a reader."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cotd._utils.ragged import Floats
from cotd.estimators.blocks import FeatureBlock
from cotd.estimators.classifier import CoTDClassifier
from cotd.estimators.loading import Model
from cotd.estimators.regressor import CoTDRegressor
from cotd.estimators.survival import CoTDSurvival
from cotd.evaluation.outcomes import INTERVAL_LEVEL
from cotd.viewer.charts import Chart, build_chart, build_curve
from cotd.viewer.wording import format_amount, format_classes, format_percent, get_unit_name

SURVIVAL_POINTS, OTHER_CLASSES = 25, 3


@dataclass(frozen=True)
class Task(ABC):
    """A case's `values` are its row of `compute_values`, which starts with the what-if columns."""

    model: Any
    outcome: str
    score_unit = ""  # "%" for a probability, which is multiplied by 100

    @property
    @abstractmethod
    def title(self) -> str:
        """The name of the score."""

    @abstractmethod
    def compute_values(self, block: FeatureBlock) -> Floats:
        """Return shape (case, column)."""

    def compute_scores(self, values: Floats, reference: Floats) -> Floats:
        """Return the number shown for each case. `reference` is its record's reported case."""
        return values[..., 0]

    def choose_step(self, values: Floats) -> int:
        """Return the step that is reported for a record with these (step, column) `values`."""
        return int(self.compute_scores(values, values).argmax())

    def get_explained_class(self, values: Floats) -> Any:
        """With more than two classes, return the one whose reasons are shown."""
        return None

    def format_score(self, score: float) -> str:
        return format_percent(score / 100) if self.score_unit else format_amount(score)

    @abstractmethod
    def format_effect(self, contribution: float) -> str: ...

    def list_details(self, values: Floats) -> list[str]:
        return []

    def build_figure(self, values: Floats) -> Chart | None:
        return None


class BinaryTask(Task):
    score_unit = "%"

    @property
    def title(self) -> str:
        name = format_classes(self.model.classes_)[self.model.positive_index_]
        return f"Risk of {self.outcome}" if name == "yes" else f"Risk of {self.outcome}: {name}"

    def compute_values(self, block: FeatureBlock) -> Floats:
        return self.model.compute_probabilities([block])

    def compute_scores(self, values: Floats, reference: Floats) -> Floats:
        return 100 * values[..., self.model.positive_index_]

    def format_effect(self, contribution: float) -> str:
        return f"odds \N{MULTIPLICATION SIGN} {np.exp(contribution):.2f}"

    def list_details(self, values: Floats) -> list[str]:
        if (threshold := self.model.threshold_) is None:
            return []
        relation = "Reaches" if values[self.model.positive_index_] >= threshold else "Stays under"
        return [f"{relation} the alarm threshold of {format_percent(threshold)}"]


class ClassesTask(Task):
    score_unit = "%"

    @property
    def title(self) -> str:
        return "Probability of the predicted class"

    def compute_values(self, block: FeatureBlock) -> Floats:
        return self.model.compute_probabilities([block])

    def compute_scores(self, values: Floats, reference: Floats) -> Floats:
        indices = np.broadcast_to(reference.argmax(-1)[..., None], (*values.shape[:-1], 1))
        return 100 * np.take_along_axis(values, indices, -1)[..., 0]

    def choose_step(self, values: Floats) -> int:
        return len(values) - 1

    def get_explained_class(self, values: Floats) -> Any:
        return self.model.classes_[values.argmax()]

    def format_effect(self, contribution: float) -> str:
        return f"class score {contribution:+.2f}"

    def list_details(self, values: Floats) -> list[str]:
        classes, others = self.model.classes_, np.argsort(-values)[1 : OTHER_CLASSES + 1]
        return ["Next: " + ", ".join(f"{classes[i]} {format_percent(values[i])}" for i in others)]


class RegressionTask(Task):
    @property
    def title(self) -> str:
        return f"Predicted {self.outcome}"

    def compute_values(self, block: FeatureBlock) -> Floats:
        return self.model.compute_limits(block, INTERVAL_LEVEL)

    def format_effect(self, contribution: float) -> str:
        return f"prediction {'+' * (contribution > 0)}{format_amount(contribution, digits=2)}"

    def list_details(self, values: Floats) -> list[str]:
        if np.isinf(values).any():
            return ["Too few training subjects for an interval"]
        lower, upper = map(format_amount, values[1:])
        return [f"{INTERVAL_LEVEL:.0%} interval: {lower} to {upper}"]


class SurvivalTask(Task):
    """The columns are the log hazard, the median time, and the survival to each of `times`."""

    @property
    def title(self) -> str:
        return f"Hazard ratio for {self.outcome}"

    @cached_property
    def times(self) -> Floats:
        return np.linspace(0, self.model.router_.main_head.distribution[0, -1], SURVIVAL_POINTS)

    @property
    def time_unit(self) -> str:
        return f"{get_unit_name(self.model.time_axis_.unit) or 'time unit'}s"

    @property
    def time_title(self) -> str:
        origin = "landmark" if self.model.time_axis_.until else "record's start"
        return f"{self.time_unit.capitalize()} since the {origin}"

    def compute_values(self, block: FeatureBlock) -> Floats:
        columns = self.model.predict_block(block)[["prediction", "median_time"]]
        return np.hstack([columns, self.model.compute_curves(block, self.times)])

    def compute_scores(self, values: Floats, reference: Floats) -> Floats:
        return np.exp(values[..., 0])

    def format_effect(self, contribution: float) -> str:
        return f"hazard \N{MULTIPLICATION SIGN} {np.exp(contribution):.2f}"

    def list_details(self, values: Floats) -> list[str]:
        median = format_amount(values[1], self.time_unit)
        if np.isnan(values[1]):
            median = f"over {format_amount(self.times[-1], self.time_unit)}"
        return ["A typical subject has 1", f"Median time to the event: {median}"]

    def build_figure(self, values: Floats) -> Chart:
        curve = build_curve((self.times, 100 * values[2:]), "predicted")
        chart = build_chart([curve], self.time_title, "Event-free (%)", "Predicted survival")
        chart["layout"]["yaxis"]["range"] = [0, 102]
        return chart


def create_task(model: Model, outcome: str) -> Task | None:
    """Return None for a model without a second stage."""
    if isinstance(model, CoTDClassifier):
        return (ClassesTask if model.positive_index_ is None else BinaryTask)(model, outcome)
    if isinstance(model, CoTDRegressor):
        return RegressionTask(model, outcome)
    return SurvivalTask(model, outcome) if isinstance(model, CoTDSurvival) else None
