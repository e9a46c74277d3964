"""Classes: the log loss, under a softmax link."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

from cotd._utils.ragged import Floats, Indices
from cotd.heads.tasks.base import Subsample, Targets


@dataclass(frozen=True)
class ClassTargets(Targets):
    """`labels` are class codes."""

    class_count: int

    @cached_property
    def counts(self) -> Indices:
        return np.bincount(self.labels, minlength=self.class_count)

    @property
    def strata(self) -> Indices:
        return self.labels

    @cached_property
    def responses(self) -> Floats:
        return np.eye(self.class_count)[self.labels]

    @cached_property
    def null_scores(self) -> Floats:
        return np.log(self.counts / len(self))

    def compute_losses(self, scores: Floats) -> Floats:
        return -log_softmax(scores, axis=1)[np.arange(len(self)), self.labels]

    def compute_residuals(self, scores: Floats) -> Floats:
        return self.responses - softmax(scores, axis=1)

    @cached_property
    def _smoothed_responses(self) -> Floats:
        """Platt's targets, which keep probabilities finite when the classes separate perfectly."""
        smoothing = (1 / (self.counts / self.design_effect + 2))[self.labels, None]
        return np.where(self.responses, 1 - smoothing, smoothing / (self.class_count - 1))

    def compute_calibration_loss(self, scores: Floats) -> tuple[float, Floats]:
        log_probabilities, smoothed = log_softmax(scores, axis=1), self._smoothed_responses
        gradient = (np.exp(log_probabilities) - smoothed) / len(self)
        return -(smoothed * log_probabilities).sum() / len(self), gradient

    def get_boosting_objective(self) -> tuple[dict[str, Any], np.ndarray]:
        if self.class_count == 2:
            return {"objective": "binary"}, self.labels
        return {"objective": "multiclass", "num_class": self.class_count}, self.labels

    def count_informative_subjects(self) -> int:
        subjects = pd.Series(self.subjects).groupby(self.labels).nunique()
        return int(subjects.min()) if self.counts.all() else 0

    def draw_subsample(self, max_count: int) -> Subsample:
        """Keep rare classes whole."""
        rng, samples = np.random.default_rng(self.seed), []
        for rank, code in enumerate(np.argsort(self.counts)):
            quota = max(max_count // (self.class_count - rank), 2)
            samples.append(rng.permutation(np.flatnonzero(self.labels == code))[:quota])
            max_count -= len(samples[-1])
        indices = np.sort(np.concatenate(samples))
        return Subsample(indices, np.log(self[indices].counts / self.counts))
