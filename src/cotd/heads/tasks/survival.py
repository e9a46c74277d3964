"""Right-censored times: Cox's partial likelihood with Breslow's ties, under a log link."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats, Indices
from cotd.heads.tasks.base import Targets, compute_quantile_bins

TIME_BIN_COUNT, TIME_DIGITS = 3, 2
MAX_SCORE = 30.0  # keeps a relative hazard finite


class SurvivalTargets(Targets):
    """`labels` are (case, 2): the time, and 1 for an event or 0 for censoring."""

    @property
    def events(self) -> Floats:
        return self.labels[:, 1]

    @cached_property
    def _time_ranks(self) -> Indices:
        return np.unique(self.labels[:, 0], return_inverse=True)[1]

    @cached_property
    def strata(self) -> Indices:
        return 2 * compute_quantile_bins(self.labels[:, 0], TIME_BIN_COUNT) + (self.events > 0)

    @cached_property
    def responses(self) -> Floats:
        """Log-rank scores, whose regression is the first step of Cox's."""
        return self.compute_residuals(np.zeros((len(self), 1)))

    @property
    def null_scores(self) -> Floats:
        return np.zeros(1)

    def _compute_baseline(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the relative hazards, and Breslow's baseline hazard at each distinct time."""
        hazards = compute_relative_hazards(scores.ravel())
        at_risk = np.bincount(self._time_ranks, hazards)[::-1].cumsum()[::-1]
        return hazards, np.bincount(self._time_ranks, self.events) / at_risk

    def compute_expected_events(self, scores: Floats) -> Floats:
        hazards, baseline = self._compute_baseline(scores)
        return hazards * baseline.cumsum()[self._time_ranks]

    def compute_losses(self, scores: Floats) -> Floats:
        hazards, baseline = self._compute_baseline(scores)
        densities = np.where(self.events, hazards * baseline[self._time_ranks], 1)
        return hazards * baseline.cumsum()[self._time_ranks] - np.log(densities)

    def compute_residuals(self, scores: Floats) -> Floats:
        return (self.events - self.compute_expected_events(scores))[:, None]

    def compute_calibration_loss(self, scores: Floats) -> tuple[float, Floats]:
        """A unit ridge penalty keeps the scores finite when they order the events perfectly."""
        loss, gradient = super().compute_calibration_loss(scores)
        penalty = self.design_effect / len(self) ** 2
        return loss + penalty * np.square(scores).sum() / 2, gradient + penalty * scores

    def get_boosting_objective(self) -> tuple[dict[str, Any], np.ndarray]:
        def compute_derivatives(scores: Floats, _: object) -> tuple[Floats, Floats]:
            expected = self.compute_expected_events(scores)
            return expected - self.events, expected + 1e-6

        return {"objective": compute_derivatives}, self.events

    def count_informative_subjects(self) -> int:
        return len(pd.unique(self.subjects[self.events > 0]))

    def estimate_distribution(self, held_out: Floats) -> Floats:
        """Return times from zero to the longest follow-up, and the baseline cumulative hazard."""
        times, baseline = np.unique(self.labels[:, 0]), self._compute_baseline(held_out)[1]
        # Rounded up, so that the model holds no patient's exact time.
        ends = np.append(times[baseline > 0], times[-1])
        unit = 10 ** (np.floor(np.log10(np.where(ends > 0, ends, 1))) + 1 - TIME_DIGITS)
        grid = np.unique(np.maximum(np.ceil(ends / unit - 1e-9) * unit, ends))
        hazards = baseline.cumsum()[np.searchsorted(times, grid, "right") - 1]
        return np.pad(np.stack([grid, hazards]), ((0, 0), (1, 0)))


def compute_relative_hazards(scores: Floats) -> Floats:
    return np.exp(scores.clip(-MAX_SCORE, MAX_SCORE))
