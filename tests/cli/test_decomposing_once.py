"""Each command passes a record through the encoder once."""

import shlex

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cotd
from cotd.analysis.signal_injection import EXPECTED_PART
from cotd.cli import demo, main
from cotd.model.encoder import Encoder

RECORD_COUNT = 12
AUDIT_PASSES = len(EXPECTED_PART) + 1  # each injected signal, and hiding values, makes new records


@pytest.fixture(scope="module")
def records(unseen):
    return unseen[:RECORD_COUNT]


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, encode = [], Encoder.encode

    def count_and_encode(self, values, *arguments):
        sizes.append(len(values))
        return encode(self, values, *arguments)

    monkeypatch.setattr(Encoder, "encode", count_and_encode)
    return sizes


@pytest.fixture
def run_command(records, batch_sizes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cotd.write_store(records, "store")

    def count_encoded(model, command):
        model.save("model")
        batch_sizes.clear()
        name, *flags = shlex.split(command)
        main([name, "model", "store", *flags])
        return sum(batch_sizes)

    return count_encoded


@pytest.mark.parametrize(
    ("command", "pass_count"),
    [
        ("decompose -o out.csv", 1),
        ("events -o out.csv", 1),
        ("embed -o out.csv", 1),
        ("evaluate", 1),
        ("predict -o out.csv", 1),
        ("predict -o out.csv --explain", 1),
        ("predict -o out.csv --what-if no-events", 2),
        ("predict -o out.csv --explain --what-if flat-trend", 2),
        ("audit", 1 + AUDIT_PASSES),
        ("report -o out.html --patients 3", 1 + AUDIT_PASSES),
    ],
)
def test_records_are_encoded_once(classifier, run_command, command, pass_count):
    assert run_command(classifier, command) == pass_count * RECORD_COUNT


def test_the_events_of_parts_need_no_second_pass(vae, records, batch_sizes):
    parts = vae.decompose(records)
    pd.testing.assert_frame_equal(vae.events(parts), parts.events)
    assert sum(batch_sizes) == RECORD_COUNT


def test_windows_are_encoded_once(step_classifier, run_command):
    window_count = run_command(step_classifier, "predict -o out.csv")
    assert window_count > RECORD_COUNT
    command = "predict -o out.csv --explain --what-if no-events"
    assert run_command(step_classifier, command) == 2 * window_count


def test_the_demo_encodes_its_test_records_once(classifier, batch_sizes, tmp_path, monkeypatch):
    monkeypatch.setattr(cotd.CoTDClassifier, "fit", lambda *_: classifier)
    monkeypatch.setattr(demo, "TEST_COUNT", RECORD_COUNT)
    monkeypatch.setattr(demo, "TRAINING_COUNT", 400)  # past the ids that `classifier` was fitted on
    demo.write_demo(tmp_path)
    assert sum(batch_sizes) == (1 + AUDIT_PASSES) * RECORD_COUNT


def test_parts_give_the_same_results_without_encoding(classifier, records, batch_sizes):
    functions = [cotd.evaluate, cotd.CoTDClassifier.predict_frame, cotd.CoTDClassifier.explain]
    expected = [function(classifier, records) for function in functions]
    accuracy, parts = classifier.score(records), classifier.vae_.decompose(records)
    batch_sizes.clear()
    for function, frame in zip(functions, expected, strict=True):
        pd.testing.assert_frame_equal(function(classifier, parts), frame, atol=1e-4)
    assert classifier.score(parts) == accuracy
    assert batch_sizes == []
    assert str(cotd.audit(classifier, parts)) == str(cotd.audit(classifier, records))


def test_another_model_s_parts_are_decomposed_again(classifier, train, records, batch_sizes):
    foreign_parts = classifier.vae_.adapt(train[:10]).decompose(records)
    expected = classifier.predict_proba(records)
    batch_sizes.clear()
    assert_allclose(classifier.predict_proba(foreign_parts), expected)
    assert sum(batch_sizes) == RECORD_COUNT
