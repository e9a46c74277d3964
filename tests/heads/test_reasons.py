"""Explanations and what-if."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.frozen import FrozenEstimator

import cotd
from cotd.features.description import Feature
from cotd.heads.reasons import SOURCES, Grouping


def test_contributions_sum_to_the_log_odds(either, unseen):
    reasons = either.explain(unseen)
    assert list(reasons) == ["id", "class", "source", "channel", "contribution"]
    assert set(reasons["source"]) <= set(SOURCES)
    assert not reasons.duplicated(["id", "source", "channel"]).any()
    totals = reasons.groupby("id", sort=False)["contribution"].sum()
    assert_allclose(totals, either.decision_function(unseen), atol=1e-6)
    assert_allclose(expit(totals), either.predict_proba(unseen)[:, 1], atol=1e-6)
    assert reasons.query("source == 'base'")["contribution"].std() < 1e-12
    assert cotd.summarise_reasons(reasons)["share"].sum() == pytest.approx(1)


def test_every_class_of_several_has_its_own_sum(vae, cohort, unseen):
    labels = np.array(["low", "middle", "high"])[np.digitize(cohort.static[:300, 0], [78, 90])]
    model = cotd.CoTDClassifier(FrozenEstimator(vae)).fit(cohort.records[:300], labels)
    logits = model.explain(unseen).pivot_table("contribution", "id", "class", "sum")
    assert_allclose(softmax(logits[model.classes_], axis=1), model.predict_proba(unseen), atol=1e-6)


@pytest.fixture(scope="module")
def models_by_part(vae, cohort):
    last = cohort.trend[np.arange(400), 1, cohort.records.lengths - 1]
    truths = {
        "static": cohort.static[:, 1] > 85,  # the typical level is 80
        "trend": last > cohort.trend[:, 1, 0],
        "event": np.nanmin(cohort.event[:, 1], -1) < -10,
    }
    return {
        part: cotd.CoTDClassifier(FrozenEstimator(vae)).fit(cohort.records[:300], labels[:300])
        for part, labels in truths.items()
    }


@pytest.mark.parametrize("part", ["static", "trend", "event"])
def test_a_label_derived_from_one_part_is_attributed_to_it(models_by_part, part, unseen):
    shares = cotd.summarise_reasons(models_by_part[part].explain(unseen))
    assert shares.groupby("source")["share"].sum()[part] > 0.8
    assert shares["channel"][0] == "mean pressure"


def test_what_if_removes_the_risk_only_through_the_part_that_carries_it(models_by_part, unseen):
    flagged = unseen[models_by_part["event"].predict(unseen)]
    after = {
        change: cotd.what_if(models_by_part["event"], flagged, change)["what_if_p_True"].mean()
        for change in ("no-events", "flat-trend", "typical-baseline")
    }
    assert after["no-events"] < 0.2 < 0.8 < min(after["flat-trend"], after["typical-baseline"])
    level = cotd.what_if(models_by_part["static"], unseen, "typical-baseline", ["Mean Pressure"])
    assert level["what_if_p_True"].max() < 0.2 < 0.8 < level["p_True"].max()
    slope = cotd.what_if(models_by_part["trend"], unseen, "flat-trend")
    assert slope["what_if_p_True"].std() < 0.5 * slope["p_True"].std()
    with pytest.raises(cotd.DataError, match="no channel 'pulse'"):
        cotd.what_if(models_by_part["static"], unseen, "no-events", ["pulse"])


def test_a_sum_is_shared_by_its_terms_and_a_pair_evenly():
    features = [Feature("sum", "last", ("a",)), Feature("trend", "link", ("a", "b"))]
    grouping = Grouping(features, np.zeros((1, 4)))
    table = grouping.sum_contributions(
        np.array([[[8.0, 2.0, -1.0]]]), np.ones((1, 2)), np.array([[[1, 3, -2, 0]]])
    )
    actual = dict(zip(map(tuple, grouping.groups.to_numpy()), table.ravel(), strict=True))
    expected = {("base", ""): -1, ("static", "a"): 2, ("trend", "a"): 7, ("trend", "b"): 1}
    assert actual == pytest.approx(expected | {("event", "a"): 0, ("residual", "a"): 0})
