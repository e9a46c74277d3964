"""The paper's protocol, on small synthetic data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cotd
from cotd.evaluation.metrics import make_classification_scorer
from cotd.reproduction import ablations, har_models, icu
from cotd.reproduction.baselines import BASELINES
from cotd.reproduction.har import open_checkpoint_store, run_har
from cotd.reproduction.probe import predict_with_mlp

ACTIVITIES = np.array(["LAYING", "SITTING", "STANDING"])
TINY = har_models.HarConfig(
    trial_steps=1, baseline_steps=2, preset_steps=2, probe_steps=4, stride=1, map_size=20
)


def simulate_windows(count, seed):
    rng, classes = np.random.default_rng(seed), np.arange(count) % 3
    values = rng.normal(size=(count, 2, 16)) + 3 * classes[:, None, None]
    subjects = 100 * seed + np.arange(count) // 12
    return cotd.Records.from_array(values, subjects=subjects, labels=ACTIVITIES[classes])


@pytest.fixture(scope="module")
def data():
    return har_models.Splits.from_records(simulate_windows(60, 0), simulate_windows(24, 1), TINY)


def test_the_split_is_by_person_and_scaled_by_training_alone(data):
    assert [len(set(side.subjects)) for side in data.subsets] == [4, 1, 2]
    assert len(set(np.concatenate([side.subjects for side in data.subsets]))) == 7
    assert_allclose([data.official.rows.min(0), data.official.rows.max(0)], [[0, 0], [1, 1]])
    outlying = replace(simulate_windows(24, 1), rows=100 * simulate_windows(24, 1).rows)
    assert_array_equal(
        har_models.Splits.from_records(simulate_windows(60, 0), outlying, TINY).train.rows,
        data.train.rows,
    )


@pytest.mark.parametrize("name", BASELINES)
def test_every_baseline_learns(name, data):
    options = {key: values[0] for key, values in BASELINES[name].options.items()}
    network = har_models.fit_baseline(name, options, data, 30, 0, early_stopping=False)
    output, values = har_models.apply_baseline(network, data.test)[1], data.test.to_array()
    assert np.mean((output - values) ** 2) < 0.5 * values.var()


def test_shuffled_test_labels_change_nothing_for_the_cvae(data, tmp_path):
    shuffled = replace(data.test, record_labels=np.roll(data.test.labels, 1))
    one, other = (
        har_models.run_baseline(
            "CVAE", each, TINY, open_checkpoint_store(tmp_path, each.subsets, TINY)
        )
        for each in (data, replace(data, test=shuffled))
    )
    assert len(list((tmp_path / "progress").iterdir())) == 2
    for key in ("errors", "head MLP", "head forest", "map latent"):
        assert_array_equal(one[key], other[key])


def test_the_probe_learns_what_the_features_hold():
    rng, classes = np.random.default_rng(0), np.arange(300) % 3
    features = (rng.normal(size=(3, 300, 4)) + 3 * np.eye(4)[classes]).astype(np.float32)
    assert (
        np.mean(predict_with_mlp(list(features), [classes] * 2, 150, 0).argmax(1) == classes) > 0.9
    )


def test_an_interrupted_run_resumes_and_writes_every_table(data, tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("cotd.reproduction.har.run_preset", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_har(data, TINY, tmp_path)
    monkeypatch.setattr(har_models, "fit_baseline", lambda *_, **__: pytest.fail("refitted"))
    summary = run_har(data, TINY, tmp_path).read_text(encoding="utf-8")
    first, second, third = (pd.read_csv(tmp_path / f"table{n}.csv") for n in (1, 2, 3))
    assert first["model"].tolist() == [
        *BASELINES,
        "CoTD-VAE (paper)",
        "CoTD-VAE (default)",
        "Flat line",
    ]
    assert first["mse"].iloc[-1] == pytest.approx(data.test.to_array().var(-1).mean())
    assert (len(second), len(third)) == (13, 39)
    assert "| 3.267 |" in summary
    verdict = "holds" if first["mse"][:5].idxmin() == 1 else "does not hold"
    assert f"Transformer-AE reconstructs best of the five | {verdict}" in summary
    for name in ("figure3", "confusion", "latent_maps"):
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("loss", ["smoothness", "sparsity"])
def test_the_paper_preset_can_go_without_a_loss(loss, train):
    history = cotd.CoTDVAE("paper", settings={"steps": 2, loss: False}).fit(train).history_
    assert {name for name in ("smoothness", "sparsity") if not history[name].any()} == {loss}


def test_each_loss_keeps_the_default_parts_apart(tmp_path):
    config = ablations.AblationConfig({"default": 12}, None, simulated_records=40, repeats=1)
    table = ablations.build_separation_table(
        config, open_checkpoint_store(tmp_path, [], config)
    ).set_index("variant")
    assert table["trend_error"]["no smoothness"] > 1.3 * table["trend_error"]["full"]
    assert table["share_in_events"]["no sparsity"] > 2 * table["share_in_events"]["full"]


def test_table_four_and_its_warning_about_few_cases(train, unseen, tmp_path):
    config = ablations.AblationConfig(
        {"paper": 1, "default": 1}, 40, simulated_records=4, repeats=2
    )
    summary = icu.run_ablations(train, unseen, "# Test", config, tmp_path).read_text(
        encoding="utf-8"
    )
    table = pd.read_csv(tmp_path / "table4.csv").set_index(["preset", "variant"])
    assert len(table) == 6
    for preset in config.steps:
        drops = 100 * (table["auc"][preset, "full"] - table["auc"][preset])
        assert_allclose(table["auc_drop"][preset], drops, atol=1e-9)
    runs = [np.load(file)["probabilities"] for file in tmp_path.rglob("paper, full*")]
    scores = [
        make_classification_scorer(unseen.labels[::3], run, "01")(np.ones(34))["auroc"]
        for run in runs
    ]
    assert_allclose(
        table.loc[("paper", "full"), ["auc", "auc_std"]], [np.mean(scores), np.std(scores, ddof=1)]
    )
    assert "prove that the pipeline runs, and nothing more" in summary
    assert "holds" not in summary


@pytest.mark.parametrize(
    ("drop", "margin", "std", "verdict"),
    [
        (4, 1, 0.1, "holds"),
        (0, 0.3, 0.1, "does not hold"),
        (4, 6, 0.1, "not shown"),
        (6, 1, 9, "not shown"),
    ],
)
def test_a_verdict_needs_more_than_chance_and_seeds(drop, margin, std, verdict):
    table = pd.DataFrame({"preset": "paper", "variant": list(ablations.VARIANTS)})
    for name in ablations.METRICS:
        table[[f"{name}_drop{end}" for end in ("", "_low", "_high")]] = (
            drop,
            drop - margin,
            drop + margin,
        )
        table[[f"{name}_std", f"paper_{name}_drop"]] = std / 100, 4
    assert icu.judge_claims(table, has_enough_positives=True)["Verdict"][0] == verdict
