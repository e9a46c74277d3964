"""Cross-fitted predictions of the treatment and of the outcome.

Each learner is a linear or logistic model on the terms that predict either one (double selection),
followed by boosted trees on its errors. Shrinking the linear model would leave confounding behind.
"""

from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

from cotd._utils.ragged import Floats, Indices

FOLD_COUNT = 5
MAX_TERMS, CASES_PER_TERM = 40, 20
MIN_TERM_GAIN = 6.0  # twice the log-likelihood
MAX_ROUNDS, STOPPING_ROUNDS, MIN_TREE_GAIN = 200, 10, 0.01
TREE_PARAMETERS = {"num_leaves": 6, "learning_rate": 0.1, "min_data_in_leaf": 20, "max_bin": 31}
TREE_PARAMETERS |= {
    "verbosity": -1,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
}


def select_terms(terms: Floats, target: Floats, record_count: int, forced: list[int]) -> list[int]:
    """Forward selection by least squares, starting from the columns `forced`.

    Args:
        terms: Shape (case, term).
        target: Shape (case,).
        record_count: How many of the cases are independent.
        forced: Columns that are always selected.
    """
    centred, residual = terms - terms.mean(0), target - target.mean()
    energies = (centred**2).sum(0)
    selected: list[int] = []
    min_energies, directions = 1e-3 * energies + 1e-12, np.empty((len(target), 0))
    while len(selected) < len(forced) + min(MAX_TERMS, record_count // CASES_PER_TERM):
        gains = (residual @ centred) ** 2 / np.where(energies > min_energies, energies, np.inf)
        if len(selected) < len(forced):
            index = forced[len(selected)]
        elif record_count * gains[index := int(gains.argmax())] <= MIN_TERM_GAIN * (
            residual @ residual
        ):
            break
        selected.append(index)
        direction = centred[:, index] - directions @ (centred[:, index] @ directions)
        direction /= max(np.linalg.norm(direction), 1e-12)
        directions = np.column_stack([directions, direction])
        residual = residual - direction * (direction @ residual)
        energies = energies - (direction @ centred) ** 2
    return selected


def _select_confounders(
    terms: Floats, flags: Floats, outcomes: Floats, record_count: int
) -> Indices:
    """Select terms for the treatment and for the outcome: features first, and then hinges."""
    selected: set[int] = set()
    # The first candidate is forced: the treatment for the outcome, and for the treatment, nothing.
    for target, first in ((outcomes, flags), (flags, np.zeros_like(flags))):
        candidates = np.column_stack([first, terms])
        linear = select_terms(candidates[:, : 1 + terms.shape[1] // 2], target, record_count, [0])
        selected.update(select_terms(candidates, target, record_count, linear)[1:])
    return np.array(sorted(selected), int) - 1


@dataclass(frozen=True)
class CrossFitter:
    """Arrays have a row for each case. All cases of a subject are in one fold."""

    features: Floats  # standardised
    flags: Floats  # 1 for treated
    folds: Indices
    record_count: int  # in the training folds
    designs: list[Floats]  # the terms that were selected outside each fold

    @classmethod
    def from_cases(
        cls, features: Floats, flags: Floats, outcomes: Floats, folds: Indices, record_count: int
    ) -> CrossFitter:
        terms = np.hstack([features, features.clip(min=0)])
        record_count = record_count * (FOLD_COUNT - 1) // FOLD_COUNT
        masks = (folds != fold for fold in range(FOLD_COUNT))
        selections = (
            _select_confounders(terms[m], flags[m], outcomes[m], record_count) for m in masks
        )
        return cls(features, flags, folds, record_count, [terms[:, each] for each in selections])

    def predict_propensities(self) -> Floats:
        propensities = np.empty(len(self.flags))
        for fold, design in enumerate(self.designs):
            inputs = np.column_stack([np.ones(len(design)), design]), self.features
            (propensities[self.folds == fold],) = self._predict_fold(
                fold, inputs, self.flags, [inputs]
            )
        return propensities

    def predict_outcomes(self, outcomes: Floats) -> Floats:
        """Return (2, case): the expected outcome without the treatment, and with it."""
        predictions, flags = np.empty((2, len(outcomes))), self.flags[:, None]
        for fold, design in enumerate(self.designs):
            is_training, forced = self.folds != fold, list(range(design.shape[1] + 1))
            candidates = np.hstack([design, flags, flags * self.features])[is_training]
            selected = select_terms(candidates, outcomes[is_training], self.record_count, forced)
            modifiers = self.features[:, np.array(selected[len(forced) :], int) - len(forced)]
            observed, *arms = (
                (np.hstack([design, each, each * modifiers]), np.hstack([self.features, each]))
                for each in (flags, np.zeros_like(flags), np.ones_like(flags))
            )
            predictions[:, self.folds == fold] = self._predict_fold(fold, observed, outcomes, arms)
        return predictions

    def _predict_fold(
        self,
        fold: int,
        inputs: tuple[Floats, Floats],
        target: Floats,
        queries: list[tuple[Floats, Floats]],
    ) -> Floats:
        """Fit outside `fold`, and return (query, case in `fold`).

        `inputs` and each of `queries` are the linear model's terms and the trees' features.
        """
        (design, features), is_training = inputs, self.folds != fold
        is_binary = set(np.unique(target[is_training])) == {0, 1}
        linear = (
            LogisticRegression(alpha=0.1, solver="newton-cholesky") if is_binary else Ridge(0.1)
        )
        linear.fit(design[is_training], target[is_training])
        compute_scores = linear.decision_function if is_binary else linear.predict
        is_validation = self.folds == (fold + 1) % FOLD_COUNT
        training, validation = (
            lightgbm.Dataset(features[mask], target[mask], init_score=compute_scores(design[mask]))
            for mask in (is_training & ~is_validation, is_validation)
        )
        parameters = TREE_PARAMETERS | {"objective": "binary" if is_binary else "regression"}
        losses: dict[str, Any] = {}
        callbacks: list[Any] = [
            lightgbm.early_stopping(STOPPING_ROUNDS, verbose=False),
            lightgbm.record_evaluation(losses),
        ]
        trees = lightgbm.train(parameters, training, MAX_ROUNDS, [validation], callbacks=callbacks)
        (loss,) = losses["valid_0"].values()
        has_gain = min(loss) < (1 - MIN_TREE_GAIN) * loss[0]
        scores = np.array(
            [
                compute_scores(terms[~is_training])
                + has_gain * np.asarray(trees.predict(values[~is_training], raw_score=True))
                for terms, values in queries
            ]
        )
        return expit(scores) if is_binary else scores
