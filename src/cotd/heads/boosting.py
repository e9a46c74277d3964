"""Fitting one ensemble: boosted trees for any task, or the paper's random forest."""

import re

import numpy as np

from cotd._utils.ragged import Indices, Matrix
from cotd.features.description import PARTS, Feature, mark_waveform_features
from cotd.features.readings import is_reading_feature
from cotd.heads.tasks.base import Targets
from cotd.heads.tree_text import Nodes, format_model_text
from cotd.heads.trees import Ensemble

FOREST_TREES = 75  # for each fold
SCREENED_ROWS = 20_000
MAX_READING_COLUMNS = 600
MIN_UNMEASURED_SHARE = 0.1  # of the cases' channels, for a cohort to count as sparse


def choose_boosted_columns(
    values: Matrix, features: list[Feature], targets: Targets
) -> tuple[Indices, int]:
    """Return the features that trees may use, and how many of them screening keeps.

    Waveform features are many and weak, which suits ridge regression and only slows the trees.
    Among many sparse channels, so are those of single parts, beside the readings' own statistics.
    """
    columns = np.flatnonzero(~mark_waveform_features(features))
    counts = values[:, [feature[:2] == ("observed", "count") for feature in features]]
    is_sparse = (counts == 0).sum() > MIN_UNMEASURED_SHARE * counts.size
    has_readings = any(map(is_reading_feature, features))
    if len(columns) <= targets.max_boosted_columns or not (is_sparse and has_readings):
        return columns, targets.max_boosted_columns
    is_direct = [f.source not in PARTS or f.statistic == "level" for f in features]
    return np.intersect1d(columns, np.flatnonzero(is_direct)), MAX_READING_COLUMNS


def screen_features(features: Matrix, targets: Targets, max_count: int) -> Indices:
    """Select the features whose value or absolute deviation correlates most with a response.

    The cost of boosting is linear in the features.
    """
    sample = targets.list_screening_cases(SCREENED_ROWS)
    standard, responses = features[sample], targets.responses[sample].astype(np.float32)
    standard = ((standard - standard.mean(0)) / (standard.std(0) + 1e-9)).clip(-3, 3)
    responses = (responses - responses.mean(0)) / (responses.std(0) + 1e-9)
    columns = standard, np.abs(standard)
    correlations = [np.abs(responses.T @ each) / (each.std(0) + 1e-9) for each in columns]
    order = np.argsort(-np.max(correlations, (0, 1)), kind="stable")
    return np.sort(order[:max_count])


def fit_boosted(features: Matrix, targets: Targets, seed: int, max_columns: int) -> Ensemble:
    """Two classes get one output, which is their log odds."""
    import lightgbm  # slow to import

    columns = screen_features(features, targets, max_columns)
    objective, labels = targets.get_boosting_objective()
    rounds = max(300 // max(len(targets.null_scores), 2), 20)
    parameters = objective | {
        "learning_rate": min(9 / rounds, 0.2),
        "num_leaves": int(np.clip(len(features) // 800, 16, 31)),
        "min_data_in_leaf": int(np.clip(len(features) // 75, 20, 40)),
        "feature_fraction_bynode": max(0.1, min(20 / len(columns), 0.2)),
        "lambda_l2": float(np.clip(len(features) / 150, 5, 20)),
        "bagging_fraction": float(np.clip(20_000 / len(features), 0.5, 1)),
    }
    parameters |= {"max_depth": 6, "max_bin": 31, "bagging_freq": 1, "seed": seed % 2**31}
    parameters |= {"deterministic": True, "force_col_wise": True, "verbose": -1}
    parameters["zero_as_missing"] = True  # as the statistics of a channel without readings are
    parameters["feature_pre_filter"] = False  # a custom objective fails if no feature is left
    booster = lightgbm.train(parameters, lightgbm.Dataset(features[:, columns], labels), rounds)
    # Each feature's range would be the exact values of two patients, and predictions ignore it.
    ranges = "feature_infos=" + " ".join(["none"] * len(columns))
    return Ensemble(re.sub("feature_infos=.*", ranges, booster.model_to_string()), columns)


def fit_forest(features: Matrix, targets: Targets, seed: int) -> Ensemble:
    """Its outputs are each class's fraction of the vote."""
    from sklearn.ensemble import RandomForestClassifier

    model = RandomForestClassifier(
        FOREST_TREES, min_samples_leaf=1 + len(features) // 2000, n_jobs=-1, random_state=seed
    ).fit(features, targets.labels)
    class_count, trees = targets.responses.shape[1], []
    for tree in (estimator.tree_ for estimator in model.estimators_):
        children = np.stack([tree.children_left, tree.children_right], 1)
        votes = tree.value[:, 0] @ np.eye(class_count)[model.classes_]
        splits = tree.children_left < 0, tree.feature, tree.threshold, children
        trees.append(Nodes(*splits, votes, tree.weighted_n_node_samples))
    text = format_model_text(trees, features.shape[1], class_count)
    return Ensemble(text, np.arange(features.shape[1]), 1 / FOREST_TREES)
