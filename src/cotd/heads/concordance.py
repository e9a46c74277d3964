"""Harrell's concordance of risks with right-censored times, in n log n."""

from collections.abc import Callable

import numpy as np

from cotd._utils.compiling import compile_loop
from cotd._utils.ragged import Floats, Indices


def make_concordance_scorer(labels: Floats, risks: Floats) -> Callable[[Floats], float]:
    """Return a function of the cases' weights. `labels` are (case, 2): time and event.

    An event is comparable with every later time, and with a censoring at its own. Tied risks
    count as half.
    """
    times, events = labels.T
    # Descending, so that a case follows all that it is comparable with.
    keys = -(2 * np.unique(times, return_inverse=True)[1] + (events == 0))
    order, ranks = np.argsort(keys, kind="stable"), np.unique(risks, return_inverse=True)[1]
    columns = keys[order], events[order], ranks[order]

    def compute_concordance(weights: Floats) -> float:
        totals = np.zeros(2)
        _count_pairs(*columns, weights[order], totals)
        return float(totals[0] / (totals[1] or np.nan))

    return compute_concordance


@compile_loop
def _count_pairs(
    keys: Indices, events: Floats, ranks: Indices, weights: Floats, totals: Floats
) -> None:
    """Add the weights of the concordant and the comparable pairs, using a Fenwick tree."""
    tree, by_rank = np.zeros(len(keys) + 1), np.zeros(len(keys))
    inserted_count, inserted_weight = 0, 0.0
    for case in range(len(keys)):
        while keys[inserted_count] < keys[case]:
            node, weight = ranks[inserted_count] + 1, weights[inserted_count]
            by_rank[node - 1] += weight
            while node < len(tree):
                tree[node] += weight
                node += node & -node
            inserted_count, inserted_weight = inserted_count + 1, inserted_weight + weight
        node, lower_weight = ranks[case], by_rank[ranks[case]] / 2
        while node > 0:
            lower_weight += tree[node]
            node -= node & -node
        totals[0] += events[case] * weights[case] * lower_weight
        totals[1] += events[case] * weights[case] * inserted_weight
