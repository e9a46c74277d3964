"""Partial correlations among dense channels and their delayed copies.

They describe how two signals are coupled once all the others are accounted for. With the inverse
covariance P held fixed, each is an entry of P C P, which is linear in the covariance C of the sum
with itself, and so splits exactly among the parts.
"""

from itertools import combinations, product

import numpy as np
from torch.nn.functional import pad

from cotd._utils.ragged import Floats
from cotd.features.cross_correlation import MIN_DEVIATION
from cotd.features.description import PARTS, SUM, WAVEFORM_PREFIX, Feature, Signals

DELAYS = 0, 2, 6  # in steps


def list_partial_features(channels: list[str]) -> list[Feature]:
    pairs = combinations(product(DELAYS, channels), 2)
    return [Feature(SUM, f"{WAVEFORM_PREFIX}partial{i}_{j}", (a, b)) for (i, a), (j, b) in pairs]


def compute_partial_features(signals: Signals, channels: list[int]) -> tuple[Floats, Floats]:
    """Return the (case, feature) values, and their (case, feature, part) terms."""
    # NumPy multiplies small matrices faster than PyTorch.
    parts = pad(signals.stack_parts(channels), (0, DELAYS[-1])).numpy()
    counts = (signals.lengths.numpy() - DELAYS[-1]).clip(min=1)[:, None, None]
    steps = np.arange(counts.max())

    def stack_delays(signal: Floats) -> Floats:
        return np.hstack([signal[..., delay : delay + len(steps)] for delay in DELAYS])

    total, weights = stack_delays(parts.sum(1)), (steps < counts) / counts
    weighted = (total - total @ weights.mT) * weights
    precision = np.linalg.inv(total @ weighted.mT + MIN_DEVIATION**2 * np.eye(total.shape[1]))
    scales = precision.diagonal(0, 1, 2)[:, None] ** -0.5
    scaled, (rows, columns) = precision * scales.mT, np.triu_indices(total.shape[1], 1)
    values = -(scaled * scales)[:, rows, columns]
    terms = np.zeros((*values.shape, len(PARTS)))
    for index in range(parts.shape[1] - 1):
        products = scaled @ (stack_delays(parts[:, index]) @ weighted.mT) @ scaled.mT
        terms[..., index + 1] = (products + products.mT)[:, rows, columns] / -2
    terms[..., -1] = values - terms.sum(2)
    return values, terms
