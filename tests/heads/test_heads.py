import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from cotd._utils.checkpoint_store import CheckpointStore
from cotd.features.description import Feature
from cotd.heads.fitting import fit_ridge_member
from cotd.heads.likelihood import maximize_likelihood
from cotd.heads.ridge import fit_standardization
from cotd.heads.selection import select_feature_groups
from cotd.heads.tasks.classification import ClassTargets


@pytest.mark.parametrize("cases", [200, 900])  # the dual form, and the primal
def test_ridge_finds_a_few_features_among_many_and_nothing_in_noise(cases):
    rng, classes = np.random.default_rng(0), np.arange(cases) % 2
    features = rng.normal(size=(cases, 800)).astype(np.float32)

    def compute_held_out_auroc():
        targets = ClassTargets(classes, np.arange(cases), 0, 2)
        _, logits = fit_ridge_member(features, np.ones(800, bool), targets)
        return roc_auc_score(classes, logits[:, 1] - logits[:, 0])

    assert compute_held_out_auroc() < 0.6  # relevance must not have seen the held-out labels
    features[:, :3] += 0.9 * classes[:, None]
    assert (
        compute_held_out_auroc() > 0.77
    )  # the best possible is 0.86; equal penalties give 0.6 to 0.7


def test_the_design_effect_counts_repeated_labels_but_not_varying_ones():
    subjects = np.repeat(np.arange(20), 6)
    assert ClassTargets(subjects % 2, subjects, 0, 2).design_effect == pytest.approx(6)
    assert ClassTargets(np.arange(120) % 2, subjects, 0, 2).design_effect == 1


def test_selection_among_noise_sources_gives_little_confidence():
    rng, subjects, confidences = np.random.default_rng(0), np.repeat(np.arange(60), 5), []
    features = [Feature(source, str(index)) for source in "abcdef" for index in range(8)]
    for _ in range(8):
        train, test = rng.normal(size=(2, 60, 48)).astype(np.float32)
        labels = rng.permutation(np.arange(60) % 2)[subjects]
        targets = ClassTargets(labels, subjects, 0, 2)
        head = select_feature_groups(train[subjects], targets, CheckpointStore(), features).head
        confidences.append(softmax(head.compute_scores(test), axis=1).max(1).mean())
    assert np.mean(confidences) < 0.55
    assert max(confidences) < 0.65


def test_a_small_cohort_keeps_sources_that_it_cannot_show_to_be_useless():
    rng, labels = np.random.default_rng(0), np.arange(50) % 2
    features = [Feature(source, str(index)) for source in "abcdef" for index in range(4)]
    targets, column_counts = ClassTargets(labels, np.arange(50), 0, 2), []
    for _ in range(10):
        values = (rng.normal(size=(50, 24)) + 0.35 * labels[:, None]).astype(np.float32)
        head = select_feature_groups(values, targets, CheckpointStore(), features).head
        column_counts.append(len(head.columns))
    assert column_counts.count(24) >= 8


def test_a_large_cohort_drops_the_sources_that_are_noise():
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    features = [Feature(source, str(index)) for source in "abc" for index in range(4)]
    values = rng.normal(size=(600, 12)).astype(np.float32)
    values[:, 4:8] += labels[:, None]
    targets = ClassTargets(labels, np.arange(600), 0, 2)
    head = select_feature_groups(values, targets, CheckpointStore(), features).head
    assert head.columns.tolist() == [4, 5, 6, 7]


def test_the_likelihood_recovers_log_odds_and_finds_nothing_in_noise():
    rng, slopes = np.random.default_rng(0), np.array([1.5, -1, 0, 0, 0])
    values = rng.normal(size=(4000, 5)).astype(np.float32)
    labels = (rng.logistic(size=4000) < values @ slopes - 2).astype(int)
    targets = ClassTargets(labels, np.arange(4000), 0, 2)
    ridge, _ = maximize_likelihood(
        fit_standardization(values, np.zeros(5, bool)), values, targets, []
    )
    weights = np.diff(ridge.weights).ravel()
    # The penalty may shrink all weights alike, since the blend rescales them.
    assert weights / weights[0] == pytest.approx(slopes / slopes[0], abs=0.1)
    noise = rng.normal(size=(300, 400)).astype(np.float32)
    ridge = fit_standardization(noise, np.zeros(400, bool))
    _, scores = maximize_likelihood(ridge, noise, targets[:300], [])
    assert roc_auc_score(labels[:300], np.diff(scores).ravel()) < 0.6
