"""scikit-learn's estimator checks. Each row of their tables is one record of one channel."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import cotd

COLUMNS_ARE_STEPS = "columns are steps, whose number may vary, and no one step is a feature"
OWN_ERROR = "it is refused with a DataError in this library's words"
EXPECTED_FAILURES = {
    "check_n_features_in": COLUMNS_ARE_STEPS,
    "check_n_features_in_after_fitting": COLUMNS_ARE_STEPS,
    "check_classifiers_train": COLUMNS_ARE_STEPS,
    "check_regressors_train": COLUMNS_ARE_STEPS,
    "check_classifier_data_not_an_array": "a DataFrame is a table for cotd.read",
    "check_regressor_data_not_an_array": "a DataFrame is a table for cotd.read",
    "check_classifiers_regression_target": "a few decimals may be classes",
    "check_supervised_y_2d": "a column of labels needs no warning",
    "check_methods_subset_invariance": "features are float32, and the tolerance is 1e-7",
    "check_dtype_object": OWN_ERROR,
    "check_estimators_empty_data_messages": OWN_ERROR,
    "check_fit2d_1sample": OWN_ERROR,
    "check_fit2d_predict1d": OWN_ERROR,
    "check_requires_y_none": OWN_ERROR,
}


class UncensoredSurvival(cotd.CoTDSurvival):
    """The checks give one number for each row, which this takes as the time of an event."""

    def fit(self, X, y=None):
        return super().fit(X, convert_to_follow_up(y))

    def score(self, X, y=None):
        return super().score(X, convert_to_follow_up(y))


def convert_to_follow_up(y):
    return None if y is None else {"time": np.abs(np.ravel(y)), "event": np.ones(np.size(y))}


TYPES = cotd.CoTDClassifier, cotd.CoTDRegressor, UncensoredSurvival


@pytest.mark.filterwarnings("ignore::cotd.DataWarning")
@parametrize_with_checks(
    [each(cotd.CoTDVAE(settings={"steps": 1})) for each in TYPES],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_check(estimator, check):
    check(estimator)
