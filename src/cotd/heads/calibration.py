"""Calibration: minimising the task's loss over a weighted sum of out-of-fold scores."""

from typing import NamedTuple

import numpy as np

from cotd._utils.ragged import Floats
from cotd.heads.tasks.base import Targets

# Out-of-fold scores count each pair of cases twice, once in each one's fold. On random labels,
# that doubles the variance of their correlation with the labels.
CROSS_VALIDATION_VARIANCE = 2.0


class Blend(NamedTuple):
    weights: Floats  # (member,)
    bias: Floats  # (output,)
    loss: float

    def combine_scores(self, scores: list[Floats]) -> Floats:
        return np.tensordot(self.weights, scores, 1) + self.bias


def fit_blend(scores: list[Floats], targets: Targets) -> Blend:
    """Minimise the loss over non-negative member weights, and a bias for each output."""
    from scipy.optimize import minimize  # slow to import, and only fitting needs it

    members = np.stack(scores)
    scale = np.maximum(members.std((1, 2)), 1e-12)
    members = members / scale[:, None, None]

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        weights, bias = np.split(parameters, [len(members)])
        loss, error = targets.compute_calibration_loss(
            np.einsum("m,mnk->nk", weights, members) + bias
        )
        return loss, np.concatenate([np.einsum("mnk,nk->m", members, error), error.sum(0)])

    start = np.concatenate([np.zeros(len(members)), targets.null_scores])
    bounds = [(0, None)] * len(members) + [(None, None)] * len(targets.null_scores)
    best = minimize(compute_loss, start, jac=True, bounds=bounds, method="L-BFGS-B")
    return Blend(best.x[: len(members)] / scale, best.x[len(members) :], best.fun)


def compute_shrinkage(held_out: Floats, targets: Targets, candidate_count: int = 1) -> float:
    """Return the weight of a head against the null scores, given its out-of-fold scores.

    The folds that calibrate a head also chose it among `candidate_count` heads, so its gain is
    optimistic: on random labels, the best log-likelihood ratio is about 1 + log(candidate_count).
    The weight is the Wiener gain of the observed ratio against that noise level.
    """
    return compute_wiener_gain(measure_signal(held_out, targets), 1 + np.log(candidate_count))


def measure_signal(held_out: Floats, targets: Targets) -> float:
    """Return the log-likelihood ratio of out-of-fold scores, for the effective sample size."""
    sample_size = len(targets) / (targets.design_effect * CROSS_VALIDATION_VARIANCE)
    return sample_size * targets.compute_gain(held_out)


def compute_wiener_gain(signal: float, noise: float) -> float:
    return float(signal**2 / (signal**2 + noise**2))
