"""Scores of predictions, alarms and reconstructions, with intervals bootstrapped by subject.

Each score takes a weight for every record, so a resample is a new set of weights, and the
predictions are sorted only once.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.durations import UNITS, Duration
from cotd._utils.ragged import Floats, Indices, Mask
from cotd.heads.alarms import EARLY, Timeline

RESAMPLES, LARGE_CASE_COUNT, LARGE_RESAMPLES = 1000, 50_000, 200
Scorer = Callable[[Floats], dict[str, float]]


def _divide_or_zero(numerator: Any, denominator: Any) -> Any:
    zeros = np.zeros(np.shape(numerator))
    return np.divide(numerator, denominator, out=zeros, where=denominator > 0)


def make_reconstruction_scorer(errors: Floats) -> Scorer:
    """`errors` has each record's squared error, absolute error and count of values."""

    def compute_scores(weights: Floats) -> dict[str, float]:
        squared, absolute, count = weights @ errors
        return {"mse": squared / (count or np.nan), "mae": absolute / (count or np.nan)}

    return compute_scores


def make_regression_scorer(
    truth: Floats, predicted: Floats, lower: Floats, upper: Floats
) -> Scorer:
    errors, centred = truth - predicted, truth - truth.mean()
    is_covered = (lower <= truth) & (truth <= upper)
    terms = np.stack([np.abs(errors), errors**2, centred, centred**2, is_covered], 1)

    def compute_scores(weights: Floats) -> dict[str, float]:
        absolute, squared, mean, moment, coverage = weights @ terms / weights.sum()
        variance = moment - mean**2
        r2 = 1 - squared / variance if variance > 1e-12 * moment else np.nan
        return {"mae": absolute, "rmse": np.sqrt(squared), "r2": r2, "coverage": coverage}

    return compute_scores


def compute_ranking_scores(positive: Mask, rank: Indices, weights: Floats) -> tuple[float, float]:
    """AUROC and average precision. Rank 0 is the highest score, and ties share a rank."""
    positives, negatives = (np.bincount(rank, weights * side) for side in (positive, ~positive))
    if not (positives.any() and negatives.any()):
        return np.nan, np.nan
    true_positives = positives.cumsum()
    precisions = _divide_or_zero(true_positives, (positives + negatives).cumsum())
    area, total = (negatives * (true_positives - positives / 2)).sum(), true_positives[-1]
    return area / (total * negatives.sum()), (positives * precisions).sum() / total


def make_classification_scorer(
    truth: Indices,
    probabilities: Floats,
    classes: Sequence[str],
    predicted: Indices | None = None,
    positive_index: int | None = 1,
) -> Scorer:
    """AUROC, AUPRC and Brier refer to `positive_index` of two classes, or else are one-vs-rest."""
    count = len(classes)
    cell = truth * count + (probabilities.argmax(1) if predicted is None else predicted)
    ranked = [positive_index] if count == 2 and positive_index is not None else range(count)
    ranks = {index: np.unique(-probabilities[:, index], return_inverse=True)[1] for index in ranked}
    squared = ((probabilities - np.eye(count)[truth]) ** 2)[:, ranked].sum(1)

    def compute_scores(weights: Floats) -> dict[str, float]:
        table = np.bincount(cell, weights, count**2).reshape(count, count)
        correct, actual_counts, predicted_counts = table.diagonal(), table.sum(1), table.sum(0)
        by_class = {
            "precision": _divide_or_zero(correct, predicted_counts),
            "recall": _divide_or_zero(correct, actual_counts),
            "f1": _divide_or_zero(2 * correct, actual_counts + predicted_counts),
        }
        curves = np.array([compute_ranking_scores(truth == i, ranks[i], weights) for i in ranks])
        defined = curves[~np.isnan(curves[:, 0])]
        auroc, auprc = defined.mean(0) if len(defined) else (np.nan, np.nan)
        present = actual_counts + predicted_counts > 0
        scores = {"accuracy": correct.sum() / table.sum(), "auroc": auroc, "auprc": auprc}
        scores["brier"] = weights @ squared / weights.sum()
        scores |= {f"macro_{name}": values[present].mean() for name, values in by_class.items()}
        for (index, label), name in product(enumerate(classes), by_class):
            scores[f"{name}[{label}]"] = by_class[name][index] if present[index] else np.nan
        return scores

    return compute_scores


def make_alarm_scorer(timeline: Timeline, alarm: Mask, step: Duration | None) -> Scorer:
    """Score early warnings by utility, alarm rate and lead time."""
    owner, since_onset, gains = timeline.owner, timeline.since_onset, timeline.gains
    is_first_step = np.diff(owner, prepend=-1) != 0
    episodes = alarm & (is_first_step | ~np.roll(alarm, 1))
    timely = alarm & (since_onset >= EARLY) & (since_onset < 0)
    lead_times = np.zeros(owner.max() + 1)
    np.maximum.at(lead_times, owner[timely], -since_onset[timely] * timeline.horizon)
    lead, onset = is_first_step * lead_times[owner], is_first_step & np.isfinite(since_onset)
    terms = np.stack([gains * alarm, gains.clip(min=0), episodes, alarm, lead, lead > 0, onset], 1)
    rate_name, lead_name, rate_factor, lead_factor = "alarms_per_step", "steps_of_warning", 1.0, 1.0
    if isinstance(step, pd.Timedelta):
        rate_name, lead_name = "alarms_per_patient_day", "hours_of_warning"
        rate_factor, lead_factor = 24 * UNITS["h"] / step, step / UNITS["h"]

    def compute_scores(weights: Floats) -> dict[str, float]:
        utility, max_utility, alarms, alarm_steps, lead_time, warned, onsets = weights @ terms
        return {
            "utility": utility / (max_utility or np.nan),
            rate_name: rate_factor * alarms / weights.sum(),
            lead_name: lead_factor * lead_time / (warned or np.nan),
            "share_warned": warned / (onsets or np.nan),
            "share_of_time_in_alarm": alarm_steps / weights.sum(),
        }

    return compute_scores


def bootstrap_scores(scorer: Scorer, subjects: np.ndarray, seed: int = 0) -> pd.DataFrame:
    """Return each score's `value`, and the `low` and `high` ends of its 95% interval."""
    subject_codes, unique_subjects = pd.factorize(subjects)
    rng, count = np.random.default_rng(seed), len(unique_subjects)
    values = scorer(np.ones(len(subject_codes)))
    table = pd.DataFrame({"value": values, "low": np.nan, "high": np.nan})
    if count > 1:
        resamples = RESAMPLES if len(subject_codes) < LARGE_CASE_COUNT else LARGE_RESAMPLES
        draws = (rng.integers(count, size=count) for _ in range(resamples))
        weights = (np.bincount(draw, None, count)[subject_codes].astype(float) for draw in draws)
        resampled = pd.DataFrame(map(scorer, weights))
        table["low"], table["high"] = resampled.quantile(0.025), resampled.quantile(0.975)
    return table.rename_axis("metric")
