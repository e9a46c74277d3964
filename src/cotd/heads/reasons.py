"""Aggregating feature contributions by source and channel."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import sparse

from cotd._utils.ragged import Floats, Matrix
from cotd.features.description import PARTS, SUM, Feature

SOURCES = ("base", *PARTS, "observed", "covariate")


class Grouping:
    """A feature of several channels is split evenly, and a sum among its parts by their terms."""

    def __init__(self, features: list[Feature], mean_terms: Matrix) -> None:
        self.mean_terms = mean_terms
        self.sums = [index for index, feature in enumerate(features) if feature.source == SUM]
        terms = [Feature(part, "", features[i].channels) for i in self.sums for part in PARTS]
        cells = [
            (index, (feature.source, channel), 1 / max(len(feature.channels), 1))
            for index, feature in enumerate([*features, Feature("base", ""), *terms])
            for channel in feature.channels or ("",)
            if feature.source != SUM
        ]
        rows, keys, weights = zip(*cells, strict=True)
        groups = sorted(dict.fromkeys(keys), key=lambda key: SOURCES.index(key[0]))
        column = {key: index for index, key in enumerate(groups)}
        self.matrix = sparse.csr_array((weights, (rows, [column[key] for key in keys])))
        self.groups = pd.DataFrame(groups, columns=["source", "channel"])
        # For each channel: the feature that counts its readings, and its groups.
        self.channel_groups = [
            (
                index,
                column["observed", name],
                [column[p, name] for p in PARTS if (p, name) in column],
            )
            for index, feature in enumerate(features)
            if feature[:2] == ("observed", "count")
            for name in feature.channels
        ]

    def sum_contributions(self, contributions: Floats, rows: Matrix, terms: Matrix) -> Floats:
        """Map (case, output, feature + 1) to (case, output, group). Group 0 is the base."""
        shape = *contributions.shape[:2], -1
        by_part = contributions[..., self.sums, None] * self._compute_part_weights(terms)[:, None]
        cells = np.concatenate([contributions, by_part.reshape(shape)], -1)
        table = (cells.reshape(-1, cells.shape[-1]) @ self.matrix).reshape(shape)
        # A channel without readings has its parts from others. Only its absence is a fact.
        for count_index, observed, parts in self.channel_groups:
            moved = table[..., parts] * (rows[:, count_index] == 0)[:, None, None]
            table[..., parts] -= moved
            table[..., observed] += moved.sum(-1)
        return table

    def build_frame(
        self, table: Floats, keys: pd.DataFrame, classes: np.ndarray | None
    ) -> pd.DataFrame:
        """Return a row for each base, and for each group with a non-zero contribution."""
        case, code, group = np.nonzero((table != 0) | (np.arange(table.shape[2]) == 0))
        columns = {name: column.array.take(group) for name, column in self.groups.items()}
        columns = columns if classes is None else {"class": classes[code], **columns}
        columns["contribution"] = table[case, code, group]
        return keys.iloc[case].reset_index(drop=True).assign(**columns)

    def _compute_part_weights(self, terms: Matrix) -> Floats:
        """Weight the parts whose deviation from the mean has the sum's sign, by its size."""
        deviations = terms.astype(float) - self.mean_terms
        aligned = (deviations * np.sign(deviations.sum(-1, keepdims=True))).clip(min=0)
        aligned[..., 0] += 1e-12  # a sum at its mean is attributed to the static part
        return aligned / aligned.sum(-1, keepdims=True)


def sum_absolute_contributions(reasons: pd.DataFrame) -> pd.DataFrame:
    """Sum the absolute contributions by source and channel."""
    sizes = reasons["contribution"].abs().groupby([reasons["source"], reasons["channel"]]).sum()
    return sizes.reset_index()


def summarise_reasons(reasons: pd.DataFrame | Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Rank sources and channels by their mean absolute contribution.

    Args:
        reasons: The result of `explain`, or the blocks of `explain_in_blocks`.

    Returns:
        The columns source, channel and share, in descending order. The shares sum to 1.
    """
    blocks = [reasons] if isinstance(reasons, pd.DataFrame) else reasons
    table = pd.concat(map(sum_absolute_contributions, blocks), ignore_index=True)
    table = sum_absolute_contributions(table)
    sizes = table[table["source"] != "base"].set_index(["source", "channel"])["contribution"]
    return (sizes / sizes.sum()).sort_values(ascending=False).rename("share").reset_index()
