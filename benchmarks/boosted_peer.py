"""LightGBM on hand-made features, the usual strong baseline for ICU outcomes."""

import lightgbm
import numpy as np
import pandas as pd

from cotd import Records
from cotd._utils.ragged import enumerate_steps


def _group_by_record(records: Records):
    return pd.DataFrame(records.rows).groupby(records.get_record_indices())


def compute_stay_features(records: Records) -> np.ndarray:
    """First, last, mean, median, spread, extremes and count, over each stay and its second half."""
    late = enumerate_steps(records.lengths) >= records.lengths[records.get_record_indices()] / 2
    second_half = pd.DataFrame(records.rows[late]).groupby(records.get_record_indices()[late])
    whole = _group_by_record(records).agg(
        ["first", "last", "mean", "median", "std", "min", "max", "count"]
    )
    tables = [whole, second_half.agg(["mean", "min", "max", "count"])]
    columns = [table.reindex(range(len(records))) for table in tables]
    return np.hstack([*columns, pd.get_dummies(records.covariates).astype(float)], dtype=np.float32)


def compute_trailing_features(records: Records) -> np.ndarray:
    """The latest value and its age, the change in 6 hours, and 24-hour means and counts."""
    groups = _group_by_record(records)
    record_indices = records.get_record_indices()
    step = enumerate_steps(records.lengths)
    latest, observed = groups.ffill(), ~np.isnan(records.rows)
    age = (
        step[:, None]
        - pd.DataFrame(np.where(observed, step[:, None], np.nan)).groupby(record_indices).ffill()
    )

    def sum_last_day(rows):
        totals = pd.DataFrame(rows).groupby(record_indices).cumsum()
        return totals - totals.groupby(record_indices).shift(24, fill_value=0)

    counts = sum_last_day(observed * 1.0)
    change = latest - latest.groupby(record_indices).shift(6)
    means = sum_last_day(np.nan_to_num(records.rows)) / counts
    covariates = records.covariates.to_numpy(float)[record_indices]
    return np.hstack(
        [latest, age, change, means, counts, step[:, None], covariates], dtype=np.float32
    )


def predict_with_lightgbm(
    train: Records, test: Records, seed: int, values: np.ndarray | None = None
) -> np.ndarray:
    """The number of trees is chosen on a fifth of the training stays, and then all are used.

    It predicts `values` if they are given, and otherwise the records' own two classes.
    """
    by_step = train.record_labels is None
    compute_features = compute_trailing_features if by_step else compute_stay_features
    features = compute_features(train)
    labels = (train.step_labels if by_step else train.labels).astype(int)
    labels = labels if values is None else values
    is_validation = np.random.default_rng(seed).random(len(train)) < 0.2
    is_validation = is_validation[train.get_record_indices()] if by_step else is_validation
    settings = {
        "objective": "binary" if values is None else "regression",
        "learning_rate": 0.05 if by_step else 0.02,
        "num_leaves": 15,
        "min_data_in_leaf": 500 if by_step else 20,
        "feature_fraction": 0.3,
        "bagging_fraction": 0.7,
        "bagging_freq": 1,
        "lambda_l2": 10,
        "max_bin": 63,
        "seed": seed,
        "verbose": -1,
    }
    data = lightgbm.Dataset(features, labels, params=settings)
    trial = lightgbm.train(
        settings,
        data.subset(np.flatnonzero(~is_validation)),
        2000,
        [data.subset(np.flatnonzero(is_validation))],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    return lightgbm.train(settings, data, trial.best_iteration).predict(compute_features(test))
