import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import cotd
from cotd._utils.state import State
from cotd.persistence.migrations import migrate_state

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture
def directory(classifier, tmp_path):
    classifier.save(tmp_path / "model")
    return tmp_path / "model"


def test_a_saved_model_gives_the_same_results(either, unseen, tmp_path):
    either.save(tmp_path / "both")
    either.vae_.save(tmp_path / "first")
    assert_array_equal(
        cotd.load(tmp_path / "both").predict_proba(unseen), either.predict_proba(unseen)
    )
    first = cotd.load(tmp_path / "first")
    assert_array_equal(first.reconstruct(unseen), either.vae_.reconstruct(unseen))
    pd.testing.assert_frame_equal(first.history_, either.vae_.history_)
    assert first.get_params() == either.vae_.get_params()


def test_the_directory_holds_no_pickle_ids_or_rows(directory, train):
    assert sorted(file.suffix for file in directory.iterdir()) == [".json", ".safetensors"]
    content = b"".join(file.read_bytes() for file in directory.iterdir())
    assert b"sim-0" not in content
    values = train.to_frame()["value"].to_numpy()[:500]
    assert not any(value.tobytes() in content or str(value).encode() in content for value in values)


def edit_manifest(directory, change):
    manifest = json.loads((directory / "model.json").read_text())
    change(manifest)
    (directory / "model.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: next(f.glob("*.safetensors")).write_bytes(b"short"), "damaged"),
        (lambda f: next(f.glob("*.safetensors")).unlink(), "weights file is missing"),
        (lambda f: (f / "model.json").write_text('{"format'), "damaged"),
        (lambda f: (f / "model.json").unlink(), "not a cotd model"),
        (lambda f: edit_manifest(f, lambda m: m["model"]["classes"].reverse()), "damaged"),
        (lambda f: edit_manifest(f, lambda m: m.update(format_version=99)), "newer cotd"),
    ],
)
def test_a_damaged_or_newer_directory_is_a_clear_error(directory, damage, message):
    damage(directory)
    with pytest.raises(cotd.ModelError, match=message):
        cotd.load(directory)


@pytest.mark.parametrize("name", ["thesis.txt", "model.json"])
def test_saving_never_replaces_what_is_not_a_model(vae, write, name):
    file = write("{}", name)
    for target in (file.parent, file):
        with pytest.raises(cotd.ModelError, match="will not replace"):
            vae.save(target)
    assert [each.read_text() for each in file.parent.iterdir()] == ["{}"]


def test_saving_over_a_model_keeps_other_files(directory, vae):
    (directory / "notes.txt").write_text("mine")
    vae.save(directory)
    assert isinstance(cotd.load(directory), cotd.CoTDVAE)
    assert sorted(file.suffix for file in directory.iterdir()) == [".json", ".safetensors", ".txt"]


def test_a_failed_save_leaves_the_earlier_model_and_no_half_of_a_new_one(
    directory, vae, monkeypatch
):
    def write_to_full_disk(path, text):
        path.write_bytes(text[:20].encode())
        raise OSError("no space left")

    monkeypatch.setattr(Path, "write_text", write_to_full_disk)
    for target in (directory, directory.with_name("new")):
        with pytest.raises(OSError, match="no space"):
            vae.save(target)
    assert isinstance(cotd.load(directory), cotd.CoTDClassifier)
    assert sorted(path.name for path in directory.parent.iterdir()) == [
        "model",
        "model.training-index",
    ]


@pytest.mark.parametrize("name", sorted(path.stem for path in SAVED.glob("*.txt")))
def test_models_saved_by_earlier_versions_predict_the_same(name):
    """Each is named after its format version, and was fitted on simulated stays."""
    model = cotd.load(SAVED / name)
    risks = model.predict_frame(cotd.read(SAVED / "stays.csv", step="1h"))
    values = risks["p_1"] if "p_1" in risks else risks.drop(columns="id").fillna(-1)
    errors = np.abs(values.to_numpy() - np.nan_to_num(np.loadtxt(SAVED / f"{name}.txt"), nan=-1))
    # Before version 4, a window's parabola had a slightly different prior.
    assert errors.max() < (0.01 if name == "1-steps" else 1e-4)
    assert errors.mean() < 0.001


@pytest.mark.parametrize("name", ["1-paper", "1-steps", "4-default"])
def test_migrated_trees_have_reasons_that_sum_to_the_log_odds(name):
    model, stays = cotd.load(SAVED / name), cotd.read(SAVED / "stays.csv", step="1h")
    assert model.router_.main_head.boosted or model.router_.main_head.forest
    reasons = model.explain(stays)
    totals = reasons.groupby(["id", "time"] if model.by_step_ else "id")["contribution"].sum()
    assert np.abs(totals - model.decision_function(stays)).max() < 1e-9


@pytest.mark.parametrize(("name", "rarer_index"), [("1-default", 1), ("1-paper", 0)])
def test_migration_makes_the_rarer_class_positive(name, rarer_index):
    manifest = json.loads((SAVED / name / "model.json").read_text())
    arrays = safetensors.numpy.load_file(next((SAVED / name).glob("*.safetensors")))
    state = State(manifest["model"] | {"classes": ["a", "b"]}, arrays)
    assert migrate_state(state, 1).values["positive_index"] == rarer_index
