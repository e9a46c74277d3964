"""The positive class, and spelling variants of labels."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer

import cotd
from cotd.data.cases import get_labelled_cases
from cotd.data.classes import choose_positive_index, encode_classes, find_classes
from cotd.data.labels import select_known_labels


def name_outcomes(labels):
    return np.where(labels, "died", "survived")


def spell_outcomes(labels):
    """A quarter are in lower case."""
    return np.array([["N", "Y"], ["n", "y"]])[np.arange(len(labels)) % 4 // 3, labels]


@pytest.fixture
def model(vae):
    return cotd.CoTDClassifier(FrozenEstimator(vae))


@pytest.mark.parametrize(
    ("classes", "counts", "positive_class", "expected"),
    [
        ([0, 1], [1, 9], None, 1),
        ([1, 2], [9, 1], None, 0),
        ([False, True], [1, 9], None, 1),
        (["YES", "no"], [9, 1], None, 0),
        (["f", "t"], [1, 9], None, 1),
        (["died", "survived"], [1, 9], None, 0),
        (["alive", "dead"], [9, 1], None, 1),
        (["died", "survived"], [1, 9], "Survived", 1),
        ([0, 1], [9, 1], "0", 0),
        (["a", "b", "c"], [1, 2, 3], None, None),
    ],
)
def test_the_positive_class_is_true_or_else_the_rarer(classes, counts, positive_class, expected):
    assert choose_positive_index(np.array(classes), counts, positive_class) == expected


def test_an_invalid_positive_class_is_an_error(model, train):
    with pytest.raises(cotd.CotdError, match=r"positive_class is 'dead'.*'died', 'survived'"):
        model.set_params(positive_class="dead").fit(train, name_outcomes(train.labels))
    with pytest.raises(cotd.CotdError, match="exactly two classes"):
        model.set_params(positive_class=1).fit(train, np.arange(300) % 3)


def test_scores_and_reasons_refer_to_the_positive_class(model, classifier, train, unseen, tmp_path):
    model.fit(train, name_outcomes(train.labels)).save(tmp_path / "model")
    model, labels = cotd.load(tmp_path / "model"), name_outcomes(unseen.labels)
    assert (model.positive_class_, model.positive_index_) == ("died", 0)
    scores, expected = cotd.evaluate(model, unseen, labels), cotd.evaluate(classifier, unseen)
    assert scores.attrs["positive_class"] == "died"
    assert_allclose(scores["value"]["auprc"], expected["value"]["auprc"], atol=0.03)
    reasons, probabilities = model.explain(unseen), model.predict_proba(unseen)
    assert set(reasons["class"]) == {"died"}
    totals = reasons.groupby("id", sort=False)["contribution"].sum()
    assert_allclose(totals, np.log(probabilities[:, 0] / probabilities[:, 1]), atol=1e-6)
    assert_allclose(totals, -model.decision_function(unseen), atol=1e-6)
    assert_allclose(get_scorer("roc_auc")(model, unseen, labels), scores["value"]["auroc"])


def test_alarms_refer_to_the_positive_class(model, unseen):
    records = unseen[:80]
    is_high = records.rows[:, 0] > np.nanquantile(records.rows[:, 0], 0.9)
    records = replace(records, record_labels=None, step_labels=np.where(is_high, "high", "normal"))
    predictions = model.fit(records[:60]).predict_frame(records[60:])
    alarms = predictions["prediction"] == "high"
    assert_array_equal(alarms, predictions["p_high"] >= model.threshold_)
    scores = cotd.evaluate(model, records[60:])["value"]
    assert scores["share_of_time_in_alarm"] == pytest.approx(alarms.mean())


@pytest.mark.parametrize("by_step", [False, True])
@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (["Y", "y", "N", "n"], ["N", "Y"]),
        (["Yes", "yes ", "No", " no"], ["No", "Yes"]),
        ([1, "1.0", "0", 0.0], ["0", "1"]),
        ([True, "true", False, "false"], ["False", "True"]),
    ],
)
def test_spelling_variants_are_one_class(train, spellings, expected, by_step):
    records, labels = train[:4].head(1), np.array(spellings, object)
    y = records.get_step_keys(np.arange(4)).assign(label=labels) if by_step else labels
    classes, codes = find_classes(get_labelled_cases(records, y)[1])
    assert (classes.tolist(), codes.tolist()) == (expected, [1, 1, 0, 0])
    assert encode_classes(labels.astype(str), classes).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("spellings", [["A", "N", "a"], ["N", "Y", "yes"]])
def test_ambiguous_spellings_are_listed_in_an_error(model, train, spellings):
    with pytest.raises(cotd.DataError, match=", ".join(map(repr, spellings))):
        model.fit(train, spellings * 100)


def test_every_entry_point_accepts_spelling_variants(model, train, unseen):
    model.fit(train[:80], spell_outcomes(train.labels[:80]))
    labels = np.where(unseen.labels, "y", "n")
    assert model.classes_.tolist() == ["N", "Y"]
    accuracy = cotd.evaluate(model, unseen, labels).loc["accuracy", "value"]
    assert model.score(unseen, labels) == pytest.approx(accuracy)
    assert model.adapt(unseen[:30], labels[:30]).positive_class_ == "Y"
    result = cotd.crossval(model, unseen[:40], spell_outcomes(unseen.labels[:40]), folds=2)
    assert result.metrics.attrs["positive_class"] == "Y"
    assert list(result.predictions)[-2:] == ["p_N", "p_Y"]


def test_an_empty_array_of_text_has_no_known_labels():
    known, values = select_known_labels(np.array([], str))
    assert known.tolist() == values.tolist() == []
