"""One channel's response curves, by g-estimation of a structural nested mean model.

A reading is its untreated value plus each earlier dose times the curve at that lag. At the true
curves, what remains after subtracting the doses from a moment on is uncorrelated with the moment's
contrast. That gives one linear equation for each treatment and lag, and they are solved together.
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.linalg import toeplitz

from cotd._utils.ragged import Floats, Mask
from cotd.causal.comparison import Comparison

KNOT_GROWTH = 6  # knots are a sixth of the lag apart, and at least a step
MIN_READINGS = 3  # a lag at which fewer doses have a reading is not reported


@dataclass(frozen=True)
class Curve:
    """One treatment's response in one channel, at lags from 1, for the mean dose."""

    comparison: Comparison
    basis: Floats  # (lag, knot)
    values: Floats  # (lag,)
    is_supported: Mask  # (lag,)
    scores: Floats  # (moment, knot): each moment's term in this treatment's equations
    jacobian: Floats  # (knot, knot): of those equations, in this curve's coefficients
    loadings: list[Floats]  # (lag, knot): the effect on this curve of each treatment's scores

    def interpolate_values(self) -> Floats:
        """Return the curve at lags from 0, with straight lines across the unsupported lags."""
        lags, is_known = np.arange(len(self.values) + 1), np.append(True, self.is_supported)
        return np.interp(lags, lags[is_known], np.append(0, self.values)[is_known])


def build_spline_basis(horizon: int) -> Floats:
    """Return (lag, knot): an interpolating cubic spline whose knots spread out with the lag."""
    knots = [1]
    while knots[-1] < horizon:
        knots.append(min(knots[-1] + max(round(knots[-1] / KNOT_GROWTH), 1), horizon))
    spline = make_interp_spline(knots, np.eye(len(knots)), k=min(3, len(knots) - 1))
    return spline(np.arange(1, horizon + 1))


class Equations:
    """One treatment's equations in one channel. Matrices are (moment, lag)."""

    def __init__(self, comparison: Comparison, series: Floats, exposures: list[Floats]) -> None:
        moments, self.comparison = comparison.moments, comparison
        lags = np.arange(moments.horizon)
        readings = moments.gather_lags(series, lags + 1)
        self.is_observed, self.readings = ~np.isnan(readings), np.nan_to_num(readings)
        self.exposures = [np.nan_to_num(moments.gather_lags(each, lags)) for each in exposures]
        balanced = [comparison.balance_contrasts(mask) for mask in self.is_observed.T]
        self.contrasts = np.column_stack([contrasts for contrasts, _ in balanced])
        self.inverse_grams = np.array([inverse for _, inverse in balanced])

    def compute_jacobians(self) -> list[Floats]:
        """Return (equation's lag, curve's lag) for each treatment's curve."""
        delays = toeplitz(np.arange(self.readings.shape[1]))
        products = (self.contrasts.T @ exposures for exposures in self.exposures)
        return [np.tril(np.take_along_axis(each, delays, 1)) for each in products]

    def compute_scores(self, curves: Floats) -> Floats:
        """Return the terms at the (treatment, lag) `curves`, net of what the past predicts."""
        pairs = zip(self.exposures, curves, strict=True)
        untreated = self.readings - sum(each @ np.triu(toeplitz(curve)) for each, curve in pairs)
        features, weights = self.comparison.features, self.comparison.weights
        products = (untreated * self.is_observed * weights[:, None]).T @ features
        return self.contrasts * (untreated - features @ np.matvec(self.inverse_grams, products).T)

    def mark_supported_lags(self) -> Mask:
        return self.is_observed[self.comparison.amounts > 0].sum(0) >= MIN_READINGS


def solve_curves(comparisons: list[Comparison], channel: int, series: Floats) -> list[Curve]:
    """Return the curve of each comparison's treatment in the standardised `series`."""
    exposures = [each.doses.exposures for each in comparisons]
    systems = [Equations(c.add_channel(channel, series), series, exposures) for c in comparisons]
    basis, count = build_spline_basis(comparisons[0].moments.horizon), len(comparisons)
    blocks = [[basis.T @ each @ basis for each in system.compute_jacobians()] for system in systems]
    totals = [(system.contrasts * system.readings).sum(0) @ basis for system in systems]
    inverse = np.linalg.pinv(np.block(blocks), 1e-6)
    values = (inverse @ np.concatenate(totals)).reshape(count, -1) @ basis.T
    return [
        Curve(
            comparisons[index],
            basis,
            values[index],
            system.mark_supported_lags(),
            system.compute_scores(values) @ basis,
            blocks[index][index],
            np.hsplit(basis @ np.vsplit(inverse, count)[index], count),
        )
        for index, system in enumerate(systems)
    ]
