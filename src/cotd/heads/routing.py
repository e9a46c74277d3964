"""Choosing each case's head by its length: a head is calibrated only for the lengths it saw."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cotd._utils.ragged import Floats, Indices, Matrix
from cotd._utils.state import Arrays, State
from cotd.heads.adaptation import adapt_distribution, compute_site_weight
from cotd.heads.calibration import compute_shrinkage, fit_blend
from cotd.heads.head import Head
from cotd.heads.ridge import fit_ridge, fit_standardization
from cotd.heads.tasks.base import Targets

ROUTER_VALUES = ("boundaries", "min_length", "max_length")


class ShortHead(NamedTuple):
    """Its scores are those of `head`, plus `main_weight` times those of the main head."""

    head: Head
    main_weight: float = 0.0

    def to_arrays(self) -> Arrays:
        return self.head.to_arrays() | {"main_weight": np.array(self.main_weight)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> ShortHead:
        return cls(Head.from_arrays(arrays), float(arrays["main_weight"]))


def fit_short_head(
    values: Matrix,
    columns: Indices,
    main_scores: Floats,
    targets: Targets,
    log_rates: Floats,
    old: ShortHead | None,
) -> ShortHead:
    """Blend the main head with a ridge regression on `values`, which are the features `columns`.

    `log_rates` are those of the `Subsample`. The result is averaged with any `old` head.
    """
    old_ridge = old.head.ridge if old else None
    ridge = old_ridge or fit_standardization(values, np.ones(len(columns), bool))
    ridge, scores = fit_ridge(ridge, values, targets, [main_scores])
    blend = fit_blend([main_scores, scores], targets)
    held_out = blend.combine_scores([main_scores, scores])
    shrinkage = compute_shrinkage(held_out, targets)
    held_out = targets.shrink_scores(held_out, shrinkage)
    distribution = targets.estimate_distribution(held_out)
    bias = targets.shrink_scores(blend.bias, shrinkage) - log_rates
    main_weight, ridge_weight = shrinkage * blend.weights
    weights = ridge_weight * ridge.weights
    if old:
        site_weight = compute_site_weight(targets)
        old_weights = old_ridge.weights if old_ridge else 0
        bias = site_weight * bias + (1 - site_weight) * old.head.bias
        main_weight = site_weight * main_weight + (1 - site_weight) * old.main_weight
        weights = site_weight * weights + (1 - site_weight) * old_weights
        distribution = adapt_distribution(old.head.distribution, distribution, site_weight)
    head = Head(
        columns, np.ones(1), bias, replace(ridge, weights=weights), distribution=distribution
    )
    return ShortHead(head, float(main_weight))


@dataclass(frozen=True)
class HeadRouter:
    """`short_heads[i]` serves lengths from `boundaries[i - 1]` to `boundaries[i] - 1`.

    The first serves the cases with no value. From the last boundary on, `main_head` serves.
    """

    main_head: Head
    short_heads: list[ShortHead]
    boundaries: list[int]
    min_length: int  # no head is calibrated for a shorter non-empty record
    max_length: int | None  # of the training records; None for no limit

    def apply_heads(
        self, method: Callable[[Head, Matrix], Floats], features: Matrix, head_indices: Indices
    ) -> Floats:
        """Compute each case's scores or contributions, whichever `method` returns for a head."""
        result = method(self.main_head, features)
        for index, (head, main_weight) in enumerate(self.short_heads):
            if (mask := head_indices == index).any():
                result[mask] = main_weight * result[mask] + method(head, features[mask])
        return result

    def list_distributions(self) -> list[Floats]:
        """List each head's, in the order of the head indices."""
        return [each.head.distribution for each in self.short_heads] + [self.main_head.distribution]

    def to_state(self) -> State:
        values = {name: getattr(self, name) for name in ROUTER_VALUES}
        heads = {f"short-{i}": State({}, h.to_arrays()) for i, h in enumerate(self.short_heads)}
        return State(values).with_children(main=State({}, self.main_head.to_arrays()), **heads)

    @classmethod
    def from_state(cls, state: State) -> HeadRouter:
        main_head, values = Head.from_arrays(state.get_child("main").arrays), state.values
        names = [f"short-{index}" for index in range(len(values["boundaries"]))]
        heads = [ShortHead.from_arrays(state.get_child(name).arrays) for name in names]
        return cls(main_head, heads, *(values[name] for name in ROUTER_VALUES))
