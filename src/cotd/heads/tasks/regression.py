"""Numbers: the squared error, under an identity link, with conformal intervals."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats, Indices
from cotd.heads.tasks.base import Targets, compute_quantile_bins

STRATUM_COUNT, QUANTILE_COUNT = 5, 201


class ValueTargets(Targets):
    """`labels` are standardised values."""

    max_boosted_columns = 1200  # a number carries enough information to learn from weak ones
    has_squared_loss = True

    @cached_property
    def strata(self) -> Indices:
        return compute_quantile_bins(self.labels, STRATUM_COUNT)

    @property
    def responses(self) -> Floats:
        return self.labels[:, None]

    @property
    def null_scores(self) -> Floats:
        return self.responses.mean(0)

    def compute_losses(self, scores: Floats) -> Floats:
        return np.square(self.labels - scores[:, 0]) / 2

    def compute_residuals(self, scores: Floats) -> Floats:
        return self.responses - scores

    def compute_gain(self, scores: Floats) -> float:
        """Each likelihood has its own best variance."""
        losses = self.compute_null_losses().mean(), self.compute_losses(scores).mean()
        return float(np.log((losses[0] + 1e-12) / (losses[1] + 1e-12)) / 2)

    def get_boosting_objective(self) -> tuple[dict[str, Any], np.ndarray]:
        return {"objective": "regression"}, self.labels

    def count_informative_subjects(self) -> int:
        return len(pd.unique(self.subjects))

    def estimate_distribution(self, held_out: Floats) -> Floats:
        """Return probabilities, and the quantiles of a new subject's residual.

        It falls below the k-th of n exchangeable residuals with probability k / (n + 1).
        """
        residuals = self.compute_residuals(held_out)
        return summarize_residuals(residuals, self.count_informative_subjects())


def summarize_residuals(residuals: Floats, subject_count: int) -> Floats:
    """Return the distribution of `ValueTargets.estimate_distribution`."""
    shares = (1 - np.cos(np.linspace(0, np.pi, QUANTILE_COUNT))) / 2  # denser in the tails
    probabilities = (1 + shares * (subject_count - 1)) / (subject_count + 1)
    return np.stack([probabilities, np.quantile(residuals, shares)])


def compute_interval_offsets(distribution: Floats, level: float) -> Floats:
    """Return the lower and upper residual. They are infinite if there were too few subjects."""
    tails = 0.5 + np.array([-0.5, 0.5]) * (level - 1e-12)  # rounding must not pass the last point
    lower, upper = np.interp(tails, distribution[0], distribution[1], left=-np.inf, right=np.inf)
    return np.array([min(lower, 0), max(upper, 0)])
