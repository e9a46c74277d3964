"""Scores of survival predictions. Labels are (case, 2): the time, and 1 for an event.

The time-dependent scores weight each case by the inverse probability that it is not yet censored.
"""

import numpy as np

from cotd._utils.ragged import Floats, Indices
from cotd.evaluation.metrics import Scorer, compute_ranking_scores
from cotd.heads.concordance import make_concordance_scorer
from cotd.heads.tasks.base import compute_quantile_bins

EVENT_SHARES, RISK_GROUP_COUNT = np.arange(1, 10) / 10, 5


def choose_scoring_times(labels: Floats) -> Floats:
    """Return the deciles of the event times, where some subject is still at risk."""
    times, events = labels.T
    deciles = np.quantile(times[events > 0], EVENT_SHARES) if events.any() else np.zeros(0)
    return np.unique(deciles[deciles < times.max()])


class KaplanMeier:
    """Estimates at fixed `times`, under weights that may change."""

    def __init__(self, labels: Floats, times: Floats) -> None:
        distinct, self.ranks = np.unique(labels[:, 0], return_inverse=True)
        self.events, self.indices = labels[:, 1], np.searchsorted(distinct, times, "right")

    def estimate_survival(self, weights: Floats, of_censoring: bool = False) -> Floats:
        """An event precedes a censoring at the same time."""
        totals, events = (np.bincount(self.ranks, w) for w in (weights, weights * self.events))
        at_risk = totals[::-1].cumsum()[::-1] - of_censoring * events
        ended = totals - events if of_censoring else events
        return np.append(1, np.cumprod(1 - ended / np.maximum(at_risk, 1e-12)))[self.indices]


def assign_risk_groups(risks: Floats) -> Indices:
    return np.unique(compute_quantile_bins(risks, RISK_GROUP_COUNT), return_inverse=True)[1]


def make_calibration_scorer(labels: Floats, time: float, survival: Floats) -> Scorer:
    """Compare the predicted `survival` to `time` with the observed one, overall and by quintile."""
    estimator, groups = KaplanMeier(labels, np.array([time])), assign_risk_groups(survival)
    masks = [groups == index for index in range(groups.max() + 1)]

    def compute_scores(weights: Floats) -> dict[str, float]:
        def count_excess(selected: Floats) -> float:
            return estimator.estimate_survival(selected)[0] * selected.sum() - selected @ survival

        expected = float(weights @ (1 - survival)) or np.nan
        error = sum(abs(count_excess(weights * mask)) for mask in masks)
        return {
            "observed_over_expected": 1 - count_excess(weights) / expected,
            "calibration_error": float(error / weights.sum()),
        }

    return compute_scores


def make_survival_scorer(labels: Floats, risks: Floats, times: Floats, curves: Floats) -> Scorer:
    """`curves` are the (case, time) probabilities of survival to `times`."""
    compute_concordance = make_concordance_scorer(labels, risks)
    if len(times) < 2:
        return lambda weights: {"concordance": compute_concordance(weights)}
    middle, ranks = len(times) // 2, np.unique(-risks, return_inverse=True)[1]
    score_calibration = make_calibration_scorer(labels, times[middle], curves[:, middle])
    at_times = KaplanMeier(labels, times)
    at_risk_ends = KaplanMeier(labels, np.append(labels[:, 0], times))
    is_control = labels[:, 0] > times[:, None]
    is_case, squared_errors = ~is_control & (labels[:, 1] > 0), (curves.T - is_control) ** 2

    def compute_scores(weights: Floats) -> dict[str, float]:
        uncensored = at_risk_ends.estimate_survival(weights, of_censoring=True)
        own, at_time = np.split(1 / np.where(uncensored > 1e-9, uncensored, np.inf), [len(risks)])
        adjusted = weights * (is_case * own + is_control * at_time[:, None])
        briers = (adjusted * squared_errors).sum(1) / weights.sum()
        pairs = zip(is_case, adjusted, strict=True)
        aucs = np.array([compute_ranking_scores(mask, ranks, each)[0] for mask, each in pairs])
        # Each time's AUC counts for the share of events since the previous time.
        shares = -np.diff(at_times.estimate_survival(weights), prepend=1) * ~np.isnan(aucs)
        return {
            "concordance": compute_concordance(weights),
            "time_dependent_auc": np.nansum(aucs * shares) / (shares.sum() or np.nan),
            "integrated_brier": np.trapezoid(briers, times) / np.ptp(times),
            **score_calibration(weights),
        }

    return compute_scores
