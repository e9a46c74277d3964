"""Each subject's response: the mean curve, rescaled in size and in time by empirical Bayes."""

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats, Indices
from cotd.causal.curves import Curve

EM_ITERATIONS = 50
INITIAL_VARIANCES = 0.25, 0.1  # of the relative size, and of the log time scale
MAX_LOG_TIME_SCALE = 1.0
MEASURES = "size", "time_to_peak", "duration"


def measure_curve(values: Floats) -> Floats:
    """Return `MEASURES` of a curve at lags from 0. The duration is its width at half the peak."""
    peak = int(np.abs(values).argmax())
    if not values[peak]:
        return np.full(3, np.nan)
    shares = values / values[peak]

    def find_half_distance(side: Floats) -> float:
        index = int((side < 0.5).argmax())
        return index - (0.5 - side[index]) / (side[index - 1] - side[index]) if index else np.nan

    duration = find_half_distance(shares[peak::-1]) + find_half_distance(shares[peak:])
    return np.array([values[peak], peak, duration])


def measure_individuals(curve: Curve, subject_codes: Indices) -> pd.DataFrame:
    """Return `doses` and `MEASURES`, indexed by the code of each subject with a compared dose.

    Args:
        curve: The mean curve.
        subject_codes: Shape (record,).
    """
    comparison, values = curve.comparison, curve.interpolate_values()
    owners, amounts = subject_codes[comparison.moments.owners], comparison.amounts
    # The derivatives of the expected scores in the relative size and in the log time scale.
    derivatives = np.column_stack([values, -np.arange(len(values)) * np.gradient(values)])[1:]
    design = curve.jacobian @ np.linalg.lstsq(curve.basis, derivatives)[0]
    whitened = np.linalg.pinv(curve.scores.T @ curve.scores, 1e-8, hermitian=True) @ design
    columns = {"signal": comparison.contrasts * amounts, "noise": comparison.contrasts**2}
    totals = pd.DataFrame(columns).assign(doses=amounts > 0).groupby(owners).sum()
    signal, noise = (totals[name].to_numpy() / totals[name].sum() for name in columns)
    is_dosed = totals["doses"].to_numpy() > 0
    ratios = (signal.clip(min=0) / noise.clip(min=1e-12))[is_dosed]
    scores = pd.DataFrame(curve.scores @ whitened).groupby(owners).sum().to_numpy()[is_dosed]
    precisions = (ratios * signal[is_dosed])[:, None, None] * (design.T @ whitened)
    sizes, log_time_scales = _shrink_effects(ratios[:, None] * scores, precisions).T
    factors = np.exp(log_time_scales.clip(-MAX_LOG_TIME_SCALE, MAX_LOG_TIME_SCALE))
    measures = measure_curve(values) * np.column_stack([1 + sizes, factors, factors])
    return totals.loc[is_dosed, ["doses"]].assign(**dict(zip(MEASURES, measures.T, strict=True)))


def _shrink_effects(natural_means: Floats, precisions: Floats) -> Floats:
    """Return the posterior means of Gaussian random effects, whose covariance is fitted by EM."""
    prior = np.diag(INITIAL_VARIANCES)
    for _ in range(EM_ITERATIONS):
        covariances = np.linalg.inv(np.linalg.inv(prior) + precisions)
        means = np.matvec(covariances, natural_means)
        prior = covariances.mean(0) + means.T @ means / len(means)
    return means
