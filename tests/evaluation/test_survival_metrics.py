import numpy as np
import pytest

from cotd.evaluation.survival_metrics import make_calibration_scorer, make_survival_scorer

INDEX, TIMES = np.arange(60), np.array([3, 7.5, 12, 18])
# Times, risks and censorings all have ties.
LABELS = np.stack([INDEX * 37 % 23 + 1.0, (INDEX % 3 != 0) & (INDEX * 37 % 23 != 22)], 1)
RISKS = np.round(np.sin(INDEX * 1.7) - LABELS[:, 0] / 12, 1)
CURVES = np.exp(-np.exp(RISKS)[:, None] * TIMES / 5)


def test_scores_equal_scikit_survivals():
    """The values are from its version 0.28."""
    scores = make_survival_scorer(LABELS, RISKS, TIMES, CURVES)(np.ones(60))
    expected = {
        "concordance": 0.7065397350993378,  # concordance_index_censored
        "time_dependent_auc": 0.7948706925162705,  # cumulative_dynamic_auc
        "integrated_brier": 0.1793635414457905,  # integrated_brier_score
        "observed_over_expected": 0.6867001026336714,  # from kaplan_meier_estimator
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-12)


def test_calibration_errors_of_opposite_signs_do_not_cancel():
    labels = np.stack([np.tile([1.0, 9], 10), np.ones(20)], 1)  # half survive to time 5
    scores = make_calibration_scorer(labels, 5, np.repeat([0.3, 0.7], 10))(np.ones(20))
    assert scores == pytest.approx({"observed_over_expected": 1, "calibration_error": 0.2})


def test_a_weight_is_a_number_of_copies():
    weights = np.random.default_rng(0).integers(3, size=60)
    copies = INDEX.repeat(weights)
    weighted = make_survival_scorer(LABELS, RISKS, TIMES, CURVES)(weights.astype(float))
    copied = make_survival_scorer(LABELS[copies], RISKS[copies], TIMES, CURVES[copies])
    expected = copied(np.ones(len(copies)))
    del weighted["calibration_error"], expected["calibration_error"]  # its groups are fixed
    assert weighted == pytest.approx(expected)
