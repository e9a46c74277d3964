import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import simulate_visits
from sklearn.frozen import FrozenEstimator

import cotd
from cotd.data.follow_up import TimeAxis, attach_follow_up

pytestmark = pytest.mark.filterwarnings("ignore:left out|did not use|no follow-up|ignored")
OPTIONS = {"id": "id", "time": "visit", "step": 1, "label": "died", "duration": "followed"}


@pytest.fixture(scope="module")
def visits():
    return simulate_visits(500)


@pytest.fixture(scope="module")
def model(visits):
    vae = cotd.CoTDVAE(settings={"steps": 40})
    return cotd.CoTDSurvival(vae).fit(cotd.read(visits, until=4, **OPTIONS))


@pytest.fixture(scope="module")
def new(model):
    return cotd.read(simulate_visits(800, seed=1), like=model)


def test_columns_that_restate_the_outcome_are_not_inputs(model):
    assert model.vae_.channels_ == ["marker", "noise"]


def test_they_are_found_when_the_labels_come_separately(visits, quick):
    records = cotd.read(visits, id="id", time="visit", step=1, until=4)
    y = visits[["id", "followed", "died"]].set_axis(["id", "time", "event"], axis=1)
    with pytest.warns(cotd.DataWarning, match="restate the outcome"):
        assert cotd.CoTDSurvival(quick()).fit(records, y).vae_.channels_ == ["marker", "noise"]


def test_curves_count_from_the_landmark_and_are_calibrated(model, new):
    scores = cotd.evaluate(model, new)["value"]
    assert 0.68 < scores["concordance"] == pytest.approx(model.score(new))
    assert scores["concordance"] < 0.8  # the true hazards give 0.74
    assert scores["observed_over_expected"] == pytest.approx(1, abs=0.15)
    at_risk = new[new.durations > 4]
    curves = model.predict_survival_function(at_risk, [0, 2, 5])
    assert (curves[:, 0] == 1).all()
    assert (np.diff(curves) < 0).all()
    # Nobody is censored before time 10.
    assert_allclose(curves.mean(0), (at_risk.durations[:, None] > [4, 6, 9]).mean(0), atol=0.06)
    frame = model.predict_frame(at_risk).dropna()
    halfway = model.predict_survival_function(
        at_risk[frame["id"].iloc[0]], frame["median_time"].iloc[0]
    )
    assert_allclose(halfway, 0.5, atol=1e-3)


def test_subjects_who_left_before_the_landmark_change_nothing(visits, quick, new):
    first, second = (
        cotd.CoTDSurvival(quick()).fit(cotd.read(table, until=4, channels=["marker"], **OPTIONS))
        for table in (visits, visits[visits["followed"] > 4])
    )
    assert_array_equal(first.predict(new), second.predict(new))


def test_records_that_run_until_the_outcome_are_refused(visits, model):
    records = cotd.read(visits, **OPTIONS)
    with pytest.raises(cotd.DataError, match=r"record length gives the outcome away.*until"):
        cotd.CoTDSurvival().fit(records)
    with pytest.raises(cotd.DataError, match="until=None, but the model has 4"):
        model.score(records)


def test_reasons_sum_to_the_log_hazard(model, new):
    reasons = model.explain(new)
    assert_allclose(
        reasons.groupby("id", sort=False)["contribution"].sum(), model.predict(new), atol=1e-6
    )
    assert cotd.summarise_reasons(reasons)["channel"][0] == "marker"
    changed = cotd.what_if(model, new, "typical-baseline")
    assert changed["what_if_prediction"].std() < 0.5 * changed["prediction"].std()


def test_a_saved_model_and_a_store_give_the_same_scores(model, new, tmp_path):
    model.save(tmp_path / "model")
    stored = cotd.write_store(new[:100], tmp_path / "store")
    actual = cotd.evaluate(cotd.load(tmp_path / "model"), stored)
    pd.testing.assert_frame_equal(actual, cotd.evaluate(model, new[:100]))


def test_adapting_corrects_a_sites_baseline_hazard(model):
    site, test = (cotd.read(simulate_visits(500, s, rate=0.2), like=model) for s in (2, 3))
    before, after = (
        cotd.evaluate(each, test).loc["observed_over_expected", "value"]
        for each in (model, model.adapt(site))
    )
    assert before > 1.5
    assert after == pytest.approx(1, abs=0.25)


def test_cross_validation_scores_those_at_risk(model, new):
    result = cotd.crossval(cotd.CoTDSurvival(FrozenEstimator(model.vae_)), new[:250], folds=2)
    at_risk = new[:250].labels.query("time > 4")
    assert result.predictions["id"].tolist() == at_risk["id"].tolist()
    assert_allclose(result.predictions["time"], at_risk["time"] - 4)
    assert result.metrics.loc["concordance", "value"] > 0.62


@pytest.mark.parametrize("times", [[30, 50], pd.to_timedelta([30, 50], "h")])
def test_the_landmark_is_in_the_unit_of_the_labels(times):
    table = pd.DataFrame({"id": [1, 1, 2, 2], "hour": [0, 1, 0, 1], "rate": [1, 2, 3, 4]})
    records = cotd.read(table, until="720min")
    axis = TimeAxis.from_records(attach_follow_up(records, {"time": times, "event": [1, 0]}))
    assert (axis.landmark, axis.convert_time("2d")) == (12, 48)


@pytest.mark.parametrize(("column", "expected"), [("hour", 0.5), ("month", 365.25), ("visit", 12)])
def test_the_columns_names_give_their_units(column, expected):
    table = pd.DataFrame({"id": [1, 1, 2, 2], column: [0, 1, 0, 1], "rate": [1, 2, 3, 4]})
    labels = pd.DataFrame({"id": [1, 2], "days": [3, 4], "event": [1, 0]})
    records = cotd.read(table, time=column, until=12, labels=labels, duration="days")
    assert TimeAxis.from_records(records).landmark == pytest.approx(expected)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "no survival labels"),
        ([1, 2, 3, 4], "a frame, a mapping or a structured array"),
        ({"time": [1, 2, 3, 4], "status": [1] * 4}, "have 'time' and 'event'"),
        ({"time": [1, 2, 3, 4], "event": [1, 2, 1, 2]}, "events must be 1 or 0"),
        ({"time": [1, -2, 3, 4], "event": [1] * 4}, "time is negative"),
        ({"time": [1, 2, 3, 4], "event": [False] * 4}, "all 4 times are censored"),
        (np.array([(False, 1.0)] * 4, [("dead", "?"), ("days", "f8")]), "all 4 times are censored"),
    ],
)
def test_unusable_labels_are_refused(y, message):
    with pytest.raises(cotd.DataError, match=message):
        cotd.CoTDSurvival().fit(np.ones((4, 1, 9)), y)
