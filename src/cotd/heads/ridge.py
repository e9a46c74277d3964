"""Ridge regression on a task's responses, with a cross-validated penalty.

Most features are uninformative, so each one's prior variance is proportional to its squared
covariance with the targets.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from cotd._utils.parallel import limit_blas_threads, map_parallel
from cotd._utils.ragged import Floats, Indices, Mask, Matrix
from cotd._utils.state import Arrays
from cotd.heads.calibration import fit_blend
from cotd.heads.tasks.base import Targets

PENALTIES = (0.003, 0.02, 0.1, 0.5, 2.0, 8.0, 40.0)
MIN_RELEVANCE = 0.1  # a feature may be informative only jointly with another
CLIP = 3.0  # in standard deviations
SINGLE_PRECISION = 1e6  # the largest ratio of total variance to penalty
BLOCK_ROWS = 2048  # records expanded at a time
MAX_COLUMNS = 4000  # past this the solve takes too long, so the absolute values are omitted
type Folds = list[Indices]  # the rows that each fold holds out


@dataclass(frozen=True)
class Ridge:
    centre: Floats
    scale: Floats
    abs_columns: Indices  # features whose standardised absolute value is a column too
    abs_centre: Floats
    weights: Floats

    @property
    def width(self) -> int:
        """The number of columns in the design."""
        return len(self.centre) + len(self.abs_columns)

    def build_design(self, features: Matrix) -> Floats:
        """Standardise, and append absolute values: risk often rises at both extremes."""
        standard = ((features - self.centre) / self.scale).clip(-CLIP, CLIP)
        return np.hstack([standard, 1.5 * np.abs(standard[:, self.abs_columns]) - self.abs_centre])

    def compute_scores(self, features: Matrix) -> Floats:
        blocks = np.split(features, range(BLOCK_ROWS, len(features), BLOCK_ROWS))
        return np.concatenate([self.build_design(block) @ self.weights for block in blocks])

    def compute_contributions(self, features: Matrix) -> Floats:
        """Return (case, output, feature + 1). Each is about zero at its mean, as the base is."""
        terms = self.build_design(features)[:, None] * self.weights.T
        linear, absolute = np.split(terms, [len(self.centre)], -1)
        linear[..., self.abs_columns] += absolute
        return np.pad(linear, ((0, 0), (0, 0), (0, 1)))

    def to_arrays(self) -> Arrays:
        return dict(vars(self))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Ridge:
        return cls(**arrays)


def build_standardization(centre: Matrix, deviation: Matrix, abs_mask: Mask) -> Ridge:
    """Return a `Ridge` with no weights, whose absolute values are not yet centred."""
    abs_columns = np.flatnonzero(abs_mask & (len(abs_mask) + abs_mask.sum() <= MAX_COLUMNS))
    is_variable = deviation > 1e-5 * np.maximum(np.abs(centre), 1)
    scale = np.where(is_variable, deviation, np.float32(np.inf))
    return Ridge(centre, scale, abs_columns, np.zeros(len(abs_columns), np.float32), np.zeros(0))


def fit_standardization(features: Matrix, abs_mask: Mask) -> Ridge:
    """Return a `Ridge` with no weights. The features in `abs_mask` get absolute values too."""
    centre, deviation = features.mean(0, dtype=float).astype(np.float32), features.std(0)
    return centre_absolute_values(build_standardization(centre, deviation, abs_mask), features)


def centre_absolute_values(ridge: Ridge, features: Matrix) -> Ridge:
    sample = ridge.build_design(features[:: 1 + len(features) // (4 * BLOCK_ROWS)])
    return replace(ridge, abs_centre=sample[:, len(ridge.centre) :].mean(0))


class Solver(Protocol):
    def predict_fold(self, fold: int, penalty: float) -> Floats: ...

    def fit_weights(self, penalty: float) -> Floats: ...


@limit_blas_threads()
def fit_ridge(
    ridge: Ridge,
    features: Matrix,
    targets: Targets,
    other_scores: Sequence[Floats] = (),
    responses: Floats | None = None,
    priors: Floats | float = 1.0,
) -> tuple[Ridge, Floats]:
    """Fit `ridge` to `responses`, by default the task's. Return it and its out-of-fold scores.

    `priors` multiply the prior variance of each column of the design.
    """
    solver_type = _DualSolver if len(features) < ridge.width else PrimalSolver
    responses = targets.responses if responses is None else responses
    solver = solver_type(ridge, features, responses, targets.fold_rows, priors)
    weights, scores = search_penalty(solver, targets, other_scores)
    return replace(ridge, weights=weights), scores


def search_penalty(
    solver: Solver, targets: Targets, other_scores: Sequence[Floats]
) -> tuple[Floats, Floats]:
    """Return the weights and the out-of-fold scores that blend best with `other_scores`."""

    @cache
    def evaluate_penalty(index: int) -> tuple[float, Floats]:
        predict_fold = partial(solver.predict_fold, penalty=PENALTIES[index])
        fold_scores = np.vstack(list(map_parallel(predict_fold, range(len(targets.fold_rows)))))
        scores = np.zeros(fold_scores.shape)
        scores[np.concatenate(targets.fold_rows)] = fold_scores
        return fit_blend([*other_scores, scores], targets).loss, scores

    # The loss is unimodal in the penalty, so a local search avoids most of the solves.
    best = len(PENALTIES) // 2
    for direction in (-1, 1):
        while (
            0 <= best + direction < len(PENALTIES)
            and evaluate_penalty(best + direction)[0] < evaluate_penalty(best)[0]
        ):
            best += direction
    return solver.fit_weights(PENALTIES[best]).astype(float), evaluate_penalty(best)[1]


def compute_relevance(covariances: Floats, variances: Floats) -> Floats:
    """Return prior variances with a mean near 1, from covariances with the targets."""
    strength = np.square(covariances, dtype=float).sum(1) / variances.clip(min=1e-3)
    return (len(strength) * strength / (strength.sum() + 1e-30) + MIN_RELEVANCE).astype(np.float32)


def choose_primal_relevance(covariances: Floats, variances: Floats) -> Floats | float:
    # With several classes, the separable ones dominate the relevance and suppress features that
    # distinguish a similar pair. That trade-off pays only with few records.
    return 1.0 if covariances.shape[1] > 2 else compute_relevance(covariances, variances)


def solve_penalized(gram: Floats, right: Floats, penalty: Floats | float) -> Floats:
    """Solve by Cholesky, in single precision if the penalty exceeds its rounding error."""
    single = (np.diag(gram) / penalty).sum() < SINGLE_PRECISION
    system = gram.astype(np.float32 if single else float)
    system[np.diag_indices(len(system))] += penalty
    factor = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
    return cho_solve(factor, right.astype(system.dtype), check_finite=False)


class _DualSolver:
    """The dual form, for fewer records than features."""

    def __init__(
        self, ridge: Ridge, features: Matrix, targets: Floats, folds: Folds, priors: Floats | float
    ) -> None:
        self.design, self.targets, self.fold_rows = ridge.build_design(features), targets, folds
        self.priors = priors
        self.train_rows = [np.delete(np.arange(len(features)), rows) for rows in folds]
        self.grams = [gram for gram, _ in map_parallel(self._compute_gram, self.train_rows)]

    def _centre_targets(self, train_rows: Indices) -> Floats:
        return self.targets[train_rows] - self.targets[train_rows].mean(0)

    def _compute_gram(self, train_rows: Indices) -> tuple[Floats, Floats]:
        """Return the Gram matrix of all records, and the relevance from `train_rows` it uses."""
        design, targets = self.design[train_rows], self._centre_targets(train_rows)
        relevance = compute_relevance(design.T @ targets.astype(design.dtype), design.var(0))
        relevance *= self.priors
        scaled = self.design * np.sqrt(relevance)
        return scaled @ scaled.T, relevance

    def _solve_dual(self, gram: Floats, train_rows: Indices, penalty: float) -> Floats:
        return solve_penalized(gram, self._centre_targets(train_rows), penalty * len(train_rows))

    def predict_fold(self, fold: int, penalty: float) -> Floats:
        train_rows, gram = self.train_rows[fold], self.grams[fold]
        dual = self._solve_dual(gram[train_rows][:, train_rows], train_rows, penalty)
        return gram[self.fold_rows[fold]][:, train_rows] @ dual

    def fit_weights(self, penalty: float) -> Floats:
        gram, relevance = self._compute_gram(all_rows := np.arange(len(self.design)))
        return relevance[:, None] * (self.design.T @ self._solve_dual(gram, all_rows, penalty))


class PrimalSolver:
    """The primal form. A fold's sums are the cohort's less those of the records held out."""

    def __init__(
        self,
        ridge: Ridge,
        features: Matrix,
        targets: Floats,
        folds: Folds,
        priors: Floats | float = 1.0,
    ) -> None:
        self.ridge, self.features, self.targets, self.priors = ridge, features, targets, priors
        self.fold_rows, self.width = folds, ridge.width  # a column of ones is at `width`
        sums = list(map_parallel(self._compute_products, folds))
        totals = sum(sums)
        self.covariance = self._compute_covariance(totals)
        self.fold_covariances = [self._compute_covariance(totals - sums.pop(0)) for _ in folds]

    def _compute_products(self, records: Indices) -> Floats:
        products = np.zeros([self.width + 1 + self.targets.shape[1]] * 2)
        for block in np.split(records, range(BLOCK_ROWS, len(records), BLOCK_ROWS)):
            columns = self.ridge.build_design(self.features[block]), np.ones((len(block), 1))
            design = np.hstack([*columns, self.targets[block]], dtype=np.float32)
            products += design.T @ design
        return products

    def _compute_covariance(self, sums: Any) -> Floats:
        means = sums / sums[self.width, self.width]
        means -= np.outer(means[self.width], means[self.width])
        return means[: self.width].astype(np.float32)

    def _solve_weights(self, covariance: Floats, penalty: float) -> Floats:
        gram, covariances = covariance[:, : self.width], covariance[:, self.width + 1 :]
        relevance = self.priors * choose_primal_relevance(covariances, np.diag(gram))
        return solve_penalized(gram, covariances, penalty / relevance)

    def predict_fold(self, fold: int, penalty: float) -> Floats:
        weights = self._solve_weights(self.fold_covariances[fold], penalty)
        features = self.features[self.fold_rows[fold]]
        return replace(self.ridge, weights=weights).compute_scores(features)

    def fit_weights(self, penalty: float) -> Floats:
        return self._solve_weights(self.covariance, penalty)
