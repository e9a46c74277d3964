"""What a head needs to know about its labels.

Scores have shape (case, output), on the scale of the task's link. Cases of one subject are not
independent, so sample sizes are divided by the design effect.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats, Indices
from cotd.data.splits import assign_folds

FOLDS = 4


class Subsample(NamedTuple):
    indices: Indices  # ascending
    log_rates: Floats  # (output,): what the sampling adds to the scores of a head fitted on it


@dataclass(frozen=True)
class Targets(ABC):
    """The label and the subject of each training case."""

    labels: np.ndarray
    subjects: np.ndarray
    seed: int
    max_boosted_columns: ClassVar[int] = 300  # more add no accuracy
    has_squared_loss: ClassVar[bool] = False

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, selection: Any) -> Self:
        return replace(self, labels=self.labels[selection], subjects=self.subjects[selection])

    @property
    @abstractmethod
    def strata(self) -> Indices:
        """A code for each case. Folds get equal shares of each."""

    @property
    @abstractmethod
    def responses(self) -> Floats:
        """What ridge regression fits by least squares, of shape (case, output)."""

    @property
    @abstractmethod
    def null_scores(self) -> Floats:
        """The best scores without any feature, of shape (output,)."""

    @abstractmethod
    def compute_losses(self, scores: Floats) -> Floats:
        """Return each case's negative log likelihood."""

    @abstractmethod
    def compute_residuals(self, scores: Floats) -> Floats:
        """Return the negative gradient of the total loss."""

    @abstractmethod
    def get_boosting_objective(self) -> tuple[dict[str, Any], np.ndarray]:
        """Return LightGBM's parameters for the loss, and its labels."""

    @abstractmethod
    def count_informative_subjects(self) -> int:
        """Count the subjects of the rarest outcome, which limit what can be learned."""

    def estimate_distribution(self, held_out: Floats) -> Floats:
        """Return (2, point): a non-decreasing curve that turns a score into a distribution."""
        return np.zeros((2, 0))

    def compute_calibration_loss(self, scores: Floats) -> tuple[float, Floats]:
        """Return the mean loss that calibration minimises, and its gradient."""
        loss = float(self.compute_losses(scores).mean())
        return loss, -self.compute_residuals(scores) / len(self)

    def compute_null_losses(self) -> Floats:
        return self.compute_losses(np.tile(self.null_scores, (len(self), 1)))

    def compute_gain(self, scores: Floats) -> float:
        """Return the log likelihood ratio of `scores` to the null scores, per case."""
        return float(self.compute_null_losses().mean() - self.compute_losses(scores).mean())

    def shrink_scores(self, scores: Floats, weight: float) -> Floats:
        """Interpolate between the null scores, at a `weight` of 0, and `scores`, at 1."""
        return weight * scores + (1 - weight) * self.null_scores

    def is_learnable(self) -> bool:
        """Whether there is something to learn, and a subject to hold out."""
        return len(pd.unique(self.subjects)) > 1 and self.count_informative_subjects() > 0

    def draw_subsample(self, max_count: int) -> Subsample:
        indices = np.random.default_rng(self.seed).permutation(len(self))[:max_count]
        return Subsample(np.sort(indices), np.zeros_like(self.null_scores))

    def list_screening_cases(self, max_count: int) -> Indices:
        """Return evenly spaced cases, in the order of their strata."""
        return np.argsort(self.strata, kind="stable")[:: -(-len(self) // max_count)]

    @cached_property
    def folds(self) -> Indices:
        return assign_folds(self.subjects, self.strata, FOLDS, self.seed)

    @cached_property
    def fold_rows(self) -> list[Indices]:
        """The cases that each fold holds out."""
        return [np.flatnonzero(self.folds == fold) for fold in np.unique(self.folds)]

    @cached_property
    def design_effect(self) -> float:
        """The number of cases that carry one independent label, from the clustered variance."""
        deviations = self.responses - self.responses.mean(0)
        totals = pd.DataFrame(deviations).groupby(self.subjects, sort=False).sum().to_numpy()
        return max(float(np.square(totals).sum() / (np.square(deviations).sum() or 1)), 1.0)


def compute_quantile_bins(values: Floats, bin_count: int) -> Indices:
    edges = np.quantile(values, np.arange(1, bin_count) / bin_count)
    return np.searchsorted(edges, values)
