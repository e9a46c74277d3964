"""Regression and survival from files, and inferring the task."""

import numpy as np
import pandas as pd
import pytest
from samples import simulate_visits

import cotd
from cotd.cli import main
from cotd.data.task_inference import infer_task

pytestmark = pytest.mark.filterwarnings("ignore::cotd.DataWarning")
QUICK = "[model.settings]\nsteps = 10\n"


def run_command(*arguments):
    main([str(each) for each in arguments])


def read_with_labels(write, texts, separator=","):
    rows = "".join(f"{index}{separator}{text}\n" for index, text in enumerate(texts))
    table = pd.DataFrame({"id": np.arange(len(texts)).repeat(2), "rate": 1})
    return cotd.read(table, labels=write(f"id{separator}outcome\n{rows}", "labels.csv"))


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["yes", "no"] * 20, "classification"),
        (["0.5", "1.5"] * 20, "classification"),
        ([1, 2, 3, 4] * 10, "classification"),
        ([f"0{index % 12}.9" for index in range(40)], None),
        ([f"type {index % 12}" for index in range(40)], "classification"),
        ([index % 12 for index in range(40)], None),
        ([0, 0.5, 1, 2] * 10, None),
        (range(40), "regression"),
        ([index % 12 / 4 for index in range(40)], "regression"),
    ],
)
def test_the_task_is_inferred_or_asked_for(write, texts, expected):
    records = read_with_labels(write, list(texts))
    if expected:
        assert infer_task(records)[0] == expected
    else:
        with pytest.raises(cotd.DataError, match="--task classification or --task regression"):
            infer_task(records)


def test_decimal_commas_and_missing_labels_are_read(write):
    labels = read_with_labels(write, [f"{index},25" for index in range(12)] + ["NA"], ";").labels
    assert labels.tolist() == [*np.arange(12) + 0.25, None]


def test_a_table_of_time_and_event_is_survival(write):
    labels = write("id,time,event\nb,3.5,no\na,7,yes\n", "labels.csv")
    table = pd.DataFrame({"id": list("aabb"), "time": [0, 1, 0, 1], "rate": [1, 2, 3, 4]})
    records = cotd.read(table, labels=labels)
    assert infer_task(records)[0] == "survival"
    assert records.labels.to_numpy().tolist() == [["a", 7, "yes"], ["b", 3.5, "no"]]
    assert cotd.read(table, like=records).channels == ["rate"]


def test_survival_from_a_table_of_visits(tmp_path, write, capsys):
    data, model, output = tmp_path / "visits.csv", tmp_path / "model", tmp_path / "risk.csv"
    (visits := simulate_visits(150)).to_csv(data, index=False)
    flags = ["--time", "visit", "--step", 1, "--until", 4, "--label", "died"]
    flags += ["--duration", "followed", "--config"]
    run_command("fit", data, *flags, write(QUICK, "quick.toml"), "-o", model)
    assert "The task is survival" in capsys.readouterr().out
    run_command("evaluate", model, data)
    assert "integrated_brier" in capsys.readouterr().out
    run_command("report", model, data, "-o", tmp_path / "report.html")
    assert 'data-figure="survival"' in (tmp_path / "report.html").read_text("utf-8")
    visits[["id", "visit", "marker", "noise"]].to_csv(data, index=False)
    run_command("predict", model, data, "-o", output, "--times", 1, 5, "--what-if", "no-events")
    columns = ["prediction", "median_time", "survival_1", "survival_5", "what_if_prediction"]
    assert list(pd.read_csv(output)) == ["id", *columns]


def test_regression_from_a_label_file(tmp_path, write, capsys):
    data, model, output = tmp_path / "visits.csv", tmp_path / "model", tmp_path / "values.csv"
    (visits := simulate_visits(80)[["id", "visit", "marker"]]).to_csv(data, index=False)
    labels = visits.groupby("id")["marker"].mean().rename("score")
    labels.to_csv(path := tmp_path / "labels.csv")
    flags = "--time", "visit", "--labels", path, "--config", write(QUICK, "quick.toml")
    run_command("fit", data, *flags, "-o", model)
    assert "The task is regression" in capsys.readouterr().out
    run_command("predict", model, data, "-o", output, "--level", 0.5, "--explain")
    table = pd.read_csv(output, index_col="id")
    assert list(table) == ["prediction", "lower", "upper"]
    assert table["prediction"].corr(labels) > 0.9
    run_command("report", model, data, "--labels", path, "-o", tmp_path / "report.html")
    assert 'data-figure="predicted"' in (tmp_path / "report.html").read_text("utf-8")
