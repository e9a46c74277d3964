"""Ridge regression under the task's own loss: logistic regression, or Cox's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cotd._utils.parallel import limit_blas_threads
from cotd._utils.ragged import Floats, Indices, Matrix
from cotd.heads.ridge import Ridge, compute_relevance, search_penalty
from cotd.heads.tasks.base import Targets

MAX_DESIGN_CELLS = 25_000_000  # every iteration reads the design twice, so it is held in memory
MAX_ITERATIONS, TOLERANCE = 30, 1e-5  # on the loss of one case
BIAS_SCALE = 10.0  # makes the loss about as curved in the bias as in the weights


@limit_blas_threads()
def maximize_likelihood(
    ridge: Ridge, features: Matrix, targets: Targets, other_scores: Sequence[Floats]
) -> tuple[Ridge, Floats]:
    """Return the fitted `ridge`, and its out-of-fold scores."""
    solver = _LikelihoodSolver(ridge.build_design(features), targets)
    weights, scores = search_penalty(solver, targets, other_scores)
    return replace(ridge, weights=weights), scores


class _LikelihoodSolver:
    """L-BFGS, on weights in units of their prior deviations."""

    def __init__(self, design: Floats, targets: Targets) -> None:
        self.design, self.targets, self.variances = design, targets, design.var(0)

    def predict_fold(self, fold: int, penalty: float) -> Floats:
        held_out = self.targets.fold_rows[fold]
        rows = np.delete(np.arange(len(self.design)), held_out)
        return self.design[held_out] @ self._minimize_loss(rows, penalty)

    def fit_weights(self, penalty: float) -> Floats:
        return self._minimize_loss(np.arange(len(self.design)), penalty)

    def _minimize_loss(self, rows: Indices, penalty: float) -> Floats:
        from scipy.optimize import minimize  # slow to import, and only fitting needs it

        design, targets = self.design[rows], self.targets[rows]
        responses = (targets.responses - targets.responses.mean(0)).astype(design.dtype)
        deviations = np.sqrt(compute_relevance(design.T @ responses, self.variances))
        output_count = responses.shape[1]

        def compute_loss(parameters: Floats) -> tuple[float, Floats]:
            weights, bias = np.split(parameters.reshape(output_count, -1), [-1], 1)
            scores = np.matvec(design, (deviations * weights).astype(design.dtype))
            loss, error = targets.compute_calibration_loss((scores + BIAS_SCALE * bias).T)
            gradient = deviations * np.vecmat(error.T.astype(design.dtype, "C"), design)
            gradient = np.column_stack([gradient + penalty * weights, BIAS_SCALE * error.sum(0)])
            return loss + penalty * np.square(weights).sum() / 2, gradient.ravel()

        start = np.zeros((output_count, design.shape[1] + 1))
        options = {"maxiter": MAX_ITERATIONS, "ftol": TOLERANCE}
        best = minimize(compute_loss, start.ravel(), jac=True, method="L-BFGS-B", options=options)
        return (deviations * best.x.reshape(output_count, -1)[:, :-1]).T.astype(design.dtype)
