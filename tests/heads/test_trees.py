"""Trees in LightGBM's text format, against scikit-learn and Shapley's definition."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier

from cotd.heads.boosting import FOREST_TREES, fit_boosted, fit_forest
from cotd.heads.tasks.classification import ClassTargets
from cotd.heads.tree_text import Nodes, format_model_text
from cotd.heads.trees import Ensemble, Trees


def make_examples(class_count):
    features = np.random.default_rng(0).normal(size=(300, 5)).astype(np.float32)
    classes = (np.abs(features[:, 1] * features[:, 4]) * 3).astype(int) % class_count
    return features, ClassTargets(classes, np.arange(300), 0, class_count)


def test_converted_forest_has_the_same_votes():
    features, targets = make_examples(3)
    forest = RandomForestClassifier(FOREST_TREES, random_state=7).fit(features, targets.labels)
    trees, expected = Trees([fit_forest(features, targets, 7)]), forest.predict_proba(features)
    assert_allclose(trees.compute_scores(features), expected, atol=1e-9)
    assert_allclose(trees.compute_contributions(features[:20]).sum(2), expected[:20], atol=1e-9)


def test_contributions_follow_their_columns_through_saving():
    features, targets = make_examples(2)
    trees = Trees([fit_boosted(features, targets, 0, 300)])
    moved = Trees.from_arrays(trees.map_columns(np.arange(5) * 2).scale_scores(3).to_arrays())
    contributions = moved.compute_contributions(features.repeat(2, axis=1))
    assert_allclose(contributions[..., ::2], 3 * trees.compute_contributions(features))
    assert not contributions[..., 1::2].any()
    assert_allclose(contributions.sum(2), 3 * trees.compute_scores(features))


def test_boosted_trees_hold_no_cases_exact_value():
    features, targets = make_examples(2)
    assert str(float(features[:, 1].max()))[:9] not in fit_boosted(features, targets, 0, 300).text


def test_the_order_of_the_splits_does_not_change_a_contribution():
    # The tree is 4 if both features are positive, and each is so in half of the cases.
    is_leaf = np.array([False, True, False, True, True])
    children = np.array([[1, 2], [0, 0], [3, 4], [0, 0], [0, 0]])
    value, count = np.array([[0], [0], [0], [0], [4.0]]), np.array([0, 20, 0, 10, 10])
    for features in ([0, 0, 1, 0, 0], [1, 0, 0, 0, 0]):
        nodes = Nodes(is_leaf, np.array(features), np.zeros(5), children, value, count)
        trees = Trees([Ensemble(format_model_text([nodes], 2, 1), np.arange(2))])
        assert_allclose(trees.compute_contributions(np.ones((1, 2))), [[[1.5, 1.5, 1]]])


def test_a_tree_without_splits_is_a_constant():
    leaf = Nodes(
        np.ones(1, bool),
        *[np.zeros(1, int)] * 2,
        np.zeros((1, 2), int),
        np.array([[2.5]]),
        np.ones(1),
    )
    trees = Trees([Ensemble(format_model_text([leaf], 1, 1), np.arange(1))])
    assert_allclose(trees.compute_contributions(np.ones((1, 1))), [[[0, 2.5]]])
