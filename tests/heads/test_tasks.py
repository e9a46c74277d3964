"""Each task's loss against its gradient, and what it derives from held-out scores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from cotd.heads.adaptation import adapt_distribution
from cotd.heads.calibration import fit_blend
from cotd.heads.tasks.classification import ClassTargets
from cotd.heads.tasks.regression import ValueTargets, compute_interval_offsets
from cotd.heads.tasks.survival import SurvivalTargets

RNG, SUBJECTS = np.random.default_rng(0), np.arange(30)
TARGETS = {
    "classes": ClassTargets(SUBJECTS % 3, SUBJECTS, 0, 3),
    "values": ValueTargets(RNG.normal(size=30), SUBJECTS, 0),
    "tied times": SurvivalTargets(RNG.integers([1, 0], [9, 2], (30, 2)).astype(float), SUBJECTS, 0),
}


@pytest.mark.parametrize("targets", TARGETS.values(), ids=TARGETS)
def test_gradients_are_those_of_the_losses(targets):
    scores = np.random.default_rng(1).normal(size=targets.responses.shape)

    def differentiate_loss(compute_loss):
        return approx_fprime(scores.ravel(), lambda flat: compute_loss(flat.reshape(scores.shape)))

    expected = differentiate_loss(lambda each: targets.compute_losses(each).sum())
    assert_allclose(-targets.compute_residuals(scores).ravel(), expected, atol=1e-4)
    expected = differentiate_loss(lambda each: targets.compute_calibration_loss(each)[0])
    assert_allclose(targets.compute_calibration_loss(scores)[1].ravel(), expected, atol=1e-5)


def test_survival_recovers_a_hazard_ratio_and_the_baseline():
    rng, count = np.random.default_rng(2), 8000
    exposure, censoring = rng.normal(size=(count, 1)), rng.uniform(0, 4, count)
    times = rng.exponential(2 / np.exp(0.8 * exposure[:, 0]))
    labels = np.stack([np.minimum(times, censoring), times < censoring], 1)
    targets = SurvivalTargets(labels, np.arange(count), 0)
    blend = fit_blend([exposure], targets)
    assert blend.weights[0] == pytest.approx(0.8, abs=0.04)
    distribution = targets.estimate_distribution(blend.combine_scores([exposure]))
    assert_allclose(np.interp([0, 1, 2], *distribution), [0, 0.5, 1], atol=0.05)


def test_a_baseline_holds_no_exact_time():
    labels = np.array([[0.01234, 1], [1.0951, 1], [3, 1], [364.25, 0]])
    times, hazards = SurvivalTargets(labels, np.arange(4), 0).estimate_distribution(np.zeros(4))
    assert_allclose(times, [0, 0.013, 1.1, 3, 370])
    assert_allclose(hazards, np.cumsum([0, 1 / 4, 1 / 3, 1 / 2, 0]))


def test_conformal_limits_are_order_statistics_and_infinite_past_them():
    distribution = ValueTargets(np.arange(-9.0, 10), np.arange(19), 0).estimate_distribution(0)
    assert_allclose(compute_interval_offsets(distribution, 0.8), [-8, 8])
    assert_allclose(compute_interval_offsets(distribution, 0.9), [-9, 9])
    assert_allclose(compute_interval_offsets(distribution, 0.95), [-np.inf, np.inf])


def test_an_adapted_baseline_keeps_its_slope_past_the_sites_follow_up():
    old, site = np.array([[0, 10.0], [0, 1]]), np.array([[0, 2.0], [0, 0.6]])
    assert_allclose(adapt_distribution(old, site, 0.5), [[0, 2, 10], [0, 0.4, 1.2]])
