import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

import cotd


@pytest.fixture(scope="module")
def labels(cohort):
    """In large units, and with a known best R² of 0.8."""
    level = cohort.static[:, 1]
    return 5000 + 100 * (level + np.random.default_rng(0).normal(0, level.std() / 2, len(level)))


@pytest.fixture(scope="module")
def regressor(vae, train, labels):
    return cotd.CoTDRegressor(FrozenEstimator(vae)).fit(train, labels[:300])


def test_scores_match_scikit_learn_and_approach_the_best(regressor, unseen, labels):
    truth, predicted = labels[300:], regressor.predict(unseen)
    scores = cotd.evaluate(regressor, unseen, truth)["value"]
    expected = [
        f(truth, predicted) for f in (mean_absolute_error, root_mean_squared_error, r2_score)
    ]
    assert_allclose(scores[["mae", "rmse", "r2"]], expected)
    assert regressor.score(unseen, truth) == pytest.approx(scores["r2"])
    assert scores["r2"] > 0.65
    lower, upper = regressor.predict_interval(unseen)
    assert scores["coverage"] == pytest.approx(((lower <= truth) & (truth <= upper)).mean())
    assert scores.index.is_unique


@pytest.mark.parametrize("steps", [48, 6, 0])
@pytest.mark.filterwarnings("ignore:.*had no values")
def test_intervals_cover_at_every_record_length(regressor, cohort, steps):
    new = cotd.simulate_icu(500, hours=48, seed=8)
    noise = np.random.default_rng(1).normal(0, cohort.static[:, 1].std() / 2, 500)
    truth = 5000 + 100 * (new.static[:, 1] + noise)
    lower, upper = regressor.predict_interval(new.records.head(steps), level=0.8)
    assert ((lower <= truth) & (truth <= upper)).mean() == pytest.approx(0.8, abs=0.07)


def test_reasons_sum_to_the_prediction_and_name_its_part(regressor, unseen):
    reasons = regressor.explain(unseen)
    assert list(reasons) == ["id", "source", "channel", "contribution"]
    assert_allclose(
        reasons.groupby("id", sort=False)["contribution"].sum(), regressor.predict(unseen)
    )
    assert cotd.summarise_reasons(reasons).iloc[0, :2].tolist() == ["static", "mean pressure"]
    changed = cotd.what_if(regressor, unseen, "typical-baseline")
    assert changed["what_if_prediction"].std() < 0.3 * changed["prediction"].std()


def test_saving_keeps_predictions_and_intervals(regressor, unseen, tmp_path):
    regressor.save(tmp_path / "model")
    loaded = cotd.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict_frame(unseen), regressor.predict_frame(unseen))


def test_adapting_corrects_a_sites_offset(regressor, labels, cohort):
    site, test, shifted = cohort.records[:200], cohort.records[300:], labels + 2000
    adapted = regressor.adapt(site, shifted[:200])
    assert regressor.score(test, shifted[300:]) < 0 < 0.55 < adapted.score(test, shifted[300:])
    lower, upper = adapted.predict_interval(test)
    assert ((lower <= shifted[300:]) & (shifted[300:] <= upper)).mean() > 0.8


def test_each_step_is_predicted_from_its_past(vae, cohort):
    rates = cohort.records[:60].to_frame().query("channel == 'heart rate'")
    table = rates[["id", "time"]].assign(label=rates["value"] / 7)
    is_test = table["id"].isin(cohort.records.ids[45:60])
    model = cotd.CoTDRegressor(FrozenEstimator(vae)).fit(cohort.records[:45], table[~is_test])
    test = cohort.records[45:60]
    assert model.score(test, table[is_test]) > 0.9
    assert_allclose(model.predict(test[0].head(20)), model.predict(test[0])[:20], atol=1e-4)


def test_cross_validation_returns_each_records_own_label(vae, train, labels):
    model = cotd.CoTDRegressor(FrozenEstimator(vae))
    result = cotd.crossval(model, train[:80], labels[:80], folds=2)
    assert_array_equal(result.predictions["label"], labels[:80])
    assert result.metrics.loc["r2", "value"] > 0.3


def test_noise_labels_get_their_mean(vae, train, unseen):
    noise = np.random.default_rng(3).normal(size=100)
    assert (
        cotd.CoTDRegressor(FrozenEstimator(vae)).fit(train[:100], noise).predict(unseen).std() < 0.2
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["low", "high"] * 20, "must be finite numbers"),
        ([1.0, np.inf] * 20, "must be finite numbers"),
        ([2.5] * 40, "every label is 2.5"),
        ([np.nan] * 40, "none of the records has a label"),
    ],
)
def test_unusable_labels_are_refused(train, labels, message):
    with pytest.raises(cotd.DataError, match=message):
        cotd.CoTDRegressor().fit(train[:40], labels)


def test_a_label_that_is_the_records_length_is_refused():
    lengths = np.random.default_rng(0).integers(5, 40, 80)
    records = cotd.Records.from_array(np.ones((80, 1, 40)), lengths=lengths)
    with pytest.raises(cotd.DataError, match="record length gives the outcome away"):
        cotd.CoTDRegressor().fit(records, np.log(lengths))


def test_the_report_shows_the_labels_that_it_was_given(regressor, unseen, tmp_path):
    path = cotd.write_report(regressor, unseen[:5], tmp_path / "report.html", np.arange(5) + 0.25)
    assert '"label":"3.25"' in path.read_text("utf-8")
