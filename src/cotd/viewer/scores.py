"""The scores of `evaluate`, under the names that clinicians use, with what counts as good."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cotd.evaluation.outcomes import ClassOutcomes, Outcomes
from cotd.viewer.wording import format_classes

PERCENT, RATIO = "z.1%", "z.3f"
RANKING_GUIDE = "0.5 is chance and 1 is perfect. From 0.8 is usually called good"


class Score(NamedTuple):
    name: str
    guide: str
    specification: str = RATIO  # empty for the labels' unit


SCORES = {
    "auroc": Score("Area under the ROC curve (AUROC)", RANKING_GUIDE),
    "auprc": Score("Area under the precision-recall curve", "Higher is better. Chance is {rate}"),
    "brier": Score("Brier score", "Lower is better. Predicting the cohort's rate gives {brier}"),
    "accuracy": Score(
        "Accuracy", "Always predicting the commonest class gives {majority}", PERCENT
    ),
    "sensitivity": Score(
        "Sensitivity", "Positive cases found {threshold}. Higher is better", PERCENT
    ),
    "specificity": Score("Specificity", "Negative cases cleared. Higher is better", PERCENT),
    "ppv": Score("Positive predictive value", "Positive predictions that are right", PERCENT),
    "npv": Score("Negative predictive value", "Negative predictions that are right", PERCENT),
    "macro_recall": Score("Sensitivity, mean of the classes", "Higher is better", PERCENT),
    "macro_precision": Score("Predictive value, mean of the classes", "Higher is better", PERCENT),
    "macro_f1": Score("F1 score, mean of the classes", "Balances the two above. 1 is perfect"),
    "utility": Score("Clinical utility", "0 is never alarming and 1 is perfect timing"),
    "share_warned": Score("Onsets warned of in time", "Higher is better", PERCENT),
    "hours_of_warning": Score("Hours of warning", "The mean, where an onset was warned of", ".1f"),
    "steps_of_warning": Score("Steps of warning", "The mean, where an onset was warned of", ".1f"),
    "alarms_per_patient_day": Score("Alarms per patient-day", "Lower is less burden"),
    "alarms_per_step": Score("Alarms per step", "Lower is less burden"),
    "share_of_time_in_alarm": Score("Time in alarm", "Lower is less burden", PERCENT),
    "r2": Score("Variance explained (R²)", "0 is predicting the mean and 1 is perfect"),
    "mae": Score("Mean absolute error", "In the outcome's unit. Lower is better", ""),
    "rmse": Score("Root mean squared error", "In the outcome's unit. Lower is better", ""),
    "coverage": Score("Outcomes inside their 90% interval", "Good is near 90%", PERCENT),
    "concordance": Score("Concordance (C-index)", RANKING_GUIDE),
    "time_dependent_auc": Score("Time-dependent AUC", RANKING_GUIDE),
    "integrated_brier": Score("Integrated Brier score", "Lower is better. A coin toss gives 0.25"),
    "observed_over_expected": Score("Observed over expected events", "Good is near 1"),
    "calibration_error": Score("Calibration error", "Good is under 5%", PERCENT),
}


def format_threshold(threshold: float | None) -> str:
    """`threshold` is an early warning's. Otherwise the more probable class is predicted."""
    return f"at a risk of {'50%' if threshold is None else f'{threshold:.1%}'} or more"


def describe_scores(outcomes: Outcomes, threshold: float | None) -> list[tuple[str, ...]]:
    """Return each score's name, value, 95% interval and guide."""
    metrics, scores, references = outcomes.compute_metrics(0), dict(SCORES), {}
    if isinstance(outcomes, ClassOutcomes):
        rates = np.bincount(outcomes.truth, minlength=len(outcomes.classes)) / len(outcomes.truth)
        rate, brier = rates[rates > 0].mean(), rates @ (1 - rates)
        if (index := outcomes.positive_index) is None:
            for label, name in zip(outcomes.classes, format_classes(outcomes.classes), strict=True):
                scores[f"recall[{label}]"] = Score(f"Sensitivity for {name}", "", PERCENT)
        else:
            positive, negative = outcomes.classes[[index, 1 - index]]
            names = {f"recall[{positive}]": "sensitivity", f"recall[{negative}]": "specificity"}
            names |= {f"precision[{positive}]": "ppv", f"precision[{negative}]": "npv"}
            metrics = metrics.rename(index=names).filter(regex="^(?!macro_)", axis=0)
            rate, brier = rates[index], brier / 2
        references = {"rate": f"{rate:.3f}", "brier": f"{brier:.3f}"}
        references |= {"majority": f"{rates.max():.1%}", "threshold": format_threshold(threshold)}
    rows: list[tuple[str, ...]] = []
    for key, (name, guide, specification) in scores.items():
        if key in metrics.index:
            value, low, high = _format_numbers(
                metrics.loc[key], specification or _choose_specification(metrics)
            )
            rows.append((name, value, f"{low} to {high}", guide.format(**references)))
    return rows


def _choose_specification(metrics: pd.DataFrame) -> str:
    """Both errors get the decimals that give the mean absolute error three digits."""
    return f",.{int(np.clip(2 - np.floor(np.log10(metrics['value']['mae'] or 1)), 0, 9))}f"


def _format_numbers(numbers: pd.Series, specification: str) -> list[str]:
    return ["-" if np.isnan(each) else format(each, specification) for each in numbers]
