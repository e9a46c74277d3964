"""A fitted head: a weighted sum of its members' scores, plus a bias.

The default preset uses ridge regression and boosted trees, and the paper's classifier a random
forest. A head without members predicts its bias.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cotd._utils.parallel import limit_blas_threads, map_parallel
from cotd._utils.ragged import Floats, Indices, Matrix
from cotd._utils.state import Arrays, State
from cotd.heads.ridge import Ridge
from cotd.heads.trees import Trees

VOTE_FLOOR = 0.01  # keeps the logarithm of a unanimous forest finite
BATCH_CASES = 256
MEMBER_TYPES: dict[str, Any] = {"ridge": Ridge, "boosted": Trees, "forest": Trees}
ARRAY_NAMES = "columns", "weights", "bias", "distribution"


@dataclass(frozen=True)
class Head:
    columns: Indices  # the features that it uses
    weights: Floats  # of each member that is present, in the order below
    bias: Floats
    ridge: Ridge | None = None
    boosted: Trees | None = None
    forest: Trees | None = None
    # See `Targets.estimate_distribution`.
    distribution: Floats = field(default_factory=lambda: np.zeros((2, 0)))

    def add_bias(self, offset: Floats) -> Head:
        return replace(self, bias=self.bias + offset)

    def _expand_log_odds(self, scores: Floats) -> Floats:
        """Boosted trees have one output, on axis 1, for two classes."""
        return np.concatenate([-scores, scores], axis=1) / 2 if len(self.bias) == 2 else scores

    def _select_columns(self, features: Matrix) -> Matrix:
        return features if len(self.columns) == features.shape[1] else features[:, self.columns]

    def compute_member_scores(self, features: Matrix) -> list[Floats]:
        features, scores = self._select_columns(features), []
        if self.ridge is not None:
            scores.append(self.ridge.compute_scores(features))
        if self.boosted is not None:
            scores.append(self._expand_log_odds(self.boosted.compute_scores(features)))
        if self.forest is not None:
            scores.append(np.log(self.forest.compute_scores(features) + VOTE_FLOOR))
        return scores

    def compute_scores(self, features: Matrix) -> Floats:
        """Map `features` of shape (case, feature) to scores of shape (case, output)."""
        if not len(self.weights):
            return np.tile(self.bias, (len(features), 1))

        def compute_batch(batch: Matrix) -> Floats:
            return np.tensordot(self.weights, self.compute_member_scores(batch), 1) + self.bias

        return _map_batches(compute_batch, features)

    def compute_contributions(self, features: Matrix) -> Floats:
        """Return (case, output, feature + 1), which sums to the scores. The base is last."""
        return _map_batches(self._compute_batch_contributions, features)

    def _compute_batch_contributions(self, features: Matrix) -> Floats:
        selected, members = self._select_columns(features), []
        if self.ridge is not None:
            members.append(self.ridge.compute_contributions(selected))
        if self.boosted is not None:
            members.append(self._expand_log_odds(self.boosted.compute_contributions(selected)))
        if self.forest is not None:
            votes, base = np.split(self.forest.compute_contributions(selected), [-1], 2)
            # The logarithm's mean slope between the base and the whole vote keeps the sum exact.
            start, change = base + VOTE_FLOOR, votes.sum(2, keepdims=True)
            slope = np.divide(np.log1p(change / start), change, out=1 / start, where=change != 0)
            members.append(np.concatenate([votes * slope, np.log(start)], 2))
        result = np.zeros((len(features), len(self.bias), features.shape[1] + 1))
        result[..., -1] = self.bias
        for weight, contributions in zip(self.weights, members, strict=True):
            result[..., np.append(self.columns, -1)] += weight * contributions
        return result

    def to_arrays(self) -> Arrays:
        members = {name: getattr(self, name) for name in MEMBER_TYPES}
        children = {name: State({}, each.to_arrays()) for name, each in members.items() if each}
        arrays = {name: getattr(self, name) for name in ARRAY_NAMES}
        return State({}, arrays).with_children(**children).arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Head:
        state = State({name: {} for name in MEMBER_TYPES}, arrays)
        saved = {name: state.get_child(name).arrays for name in MEMBER_TYPES}
        members = {k: MEMBER_TYPES[k].from_arrays(each) for k, each in saved.items() if each}
        fields: dict[str, Any] = {name: arrays[name] for name in ARRAY_NAMES}
        return cls(**fields, **members)


@limit_blas_threads()
def _map_batches(function: Callable[[Matrix], Floats], features: Matrix) -> Floats:
    batches = np.array_split(features, -(-len(features) // BATCH_CASES))
    return np.concatenate(list(map_parallel(function, batches)))
