"""Cross-validation of both stages, in folds of subjects."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from cotd.data.splits import assign_folds
from cotd.errors import CotdError, format_count
from cotd.estimators.predictor import Predictor
from cotd.evaluation.outcomes import create_outcomes
from cotd.pipeline.schema import convert_to_records


@dataclass(frozen=True)
class CrossValidation:
    predictions: pd.DataFrame
    metrics: pd.DataFrame


def crossval(
    model: Predictor, X: Any, y: Any = None, folds: int = 5, repeats: int = 1
) -> CrossValidation:
    """Refit both stages in each fold. A held-out subject's unlabelled records are held out too.

    Args:
        model: The classifier, regressor or survival model to clone for each fold.
        X: `Records`, or an array of shape (record, channel, time).
        y: Labels, as for its `fit`.
        folds: The number of folds of subjects.
        repeats: The number of random assignments of subjects to folds.

    Returns:
        An object with two frames. `predictions` has id, time for steps, subject, repeat, fold, the
        label (for survival, time and event), prediction, and then `p_<class>`, lower and upper, or
        `survival_<time>`. `metrics` scores all of them, as `evaluate` does.
    """
    coding = clone(model)
    cases, labels = coding.find_training_labels(convert_to_records(X), y)
    subjects = cases.subjects
    subject_count = len(pd.unique(subjects))
    if not 2 <= folds <= subject_count or repeats < 1:
        available = format_count(subject_count, "labelled subject")
        raise CotdError(f"cannot make {folds} folds, {repeats} times, from {available}")
    coding.learn_label_coding(cases, labels)
    strata, outcomes = (
        coding.encode_labels(cases, labels).strata,
        create_outcomes(coding, cases, labels),
    )
    if outcomes.positive_class is not None:  # the rarer class could differ between folds
        model = clone(model).set_params(positive_class=outcomes.positive_class)
    repeat, case = np.indices((repeats, len(cases))).reshape(2, -1)
    seeds = range(model.seed, model.seed + repeats)
    fold = np.concatenate([assign_folds(subjects, strata, folds, seed) for seed in seeds])
    records, runs, rows = outcomes.attach_labels(), repeat * folds + fold, []
    for run in range(repeats * folds):
        is_test = pd.Index(records.subjects).isin(pd.unique(subjects[case[runs == run]]))
        fitted = clone(model).fit(records[~is_test])
        test_cases, _ = fitted.find_labels(records[is_test], None)
        blocks = fitted.iterate_blocks(test_cases.records, test_cases.positions)
        rows += [outcomes.predict_columns(fitted, block) for block in blocks]
    predictions = np.concatenate(rows)[np.argsort(np.argsort(runs, kind="stable"))]
    outcomes = replace(outcomes[case], predictions=predictions)
    details = {"subject": subjects[case], "repeat": repeat, "fold": fold}
    frame = outcomes.cases.build_key_frame().assign(**details, **outcomes.list_columns())
    return CrossValidation(frame, outcomes.compute_metrics(model.seed, repeat))
