import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import cotd
from cotd.cli import main
from cotd.io.output import write_table

INPUTS = Path(__file__).parents[1] / "inputs"
COLUMNS = "--id Stay --time Charted --subject Person --covariates Age,Ward"


def run_command(command):
    main(shlex.split(command))


@pytest.fixture(scope="module")
def study(tmp_path_factory, cohort):
    directory, records = tmp_path_factory.mktemp("study"), cohort.records[:80]
    table = (
        records.to_frame()
        .pivot(index=["id", "time"], columns="channel", values="value")
        .reset_index()
    )
    number = table["id"].str[4:].astype(int)
    table = table.assign(
        Stay=table.pop("id").str[4:].replace("0000", "=1+1"),
        Charted=pd.Timestamp("2025-01-20 07:15") + pd.to_timedelta(table.pop("time"), "h"),
        Person=number // 2,
        Age=40 + number % 30,
        Ward=np.where(number % 2, "A", "B"),
    )
    table.to_csv(directory / "vitals.csv", index=False)
    labels = pd.DataFrame(
        {"Stay": table["Stay"].unique(), "died": records.labels, "giveaway": records.labels}
    )
    labels.sample(frac=1, random_state=0).to_csv(directory / "labels.csv", index=False)
    (directory / "quick.toml").write_text("[model.settings]\nsteps = 10\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        run_command(
            f"fit vitals.csv -o model {COLUMNS} --labels labels.csv --label died --config "
            "quick.toml"
        )
    return directory


@pytest.fixture
def working_directory(study, tmp_path, monkeypatch):
    shutil.copytree(study, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_later_commands_need_no_column_flags(working_directory):
    for verb in ("decompose", "events", "embed", "predict"):
        run_command(f"{verb} model vitals.csv -o {verb}.csv")
    model = cotd.load("model")
    records = cotd.read("vitals.csv", like=model)
    risk = pd.read_csv("predict.csv", dtype={"id": str})
    assert list(risk) == ["id", "prediction", "p_0", "p_1"]
    assert risk["p_1"].to_numpy() == pytest.approx(model.predict_proba(records)[:, 1])
    assert {"0007", "'=1+1"} < set(risk["id"])
    parts = pd.read_csv("decompose.csv").dropna()
    assert parts["time"].iloc[0] == "2025-01-20 07:15:00"
    assert parts[["static", "trend", "event", "residual"]].sum(axis=1).to_numpy() == pytest.approx(
        parts["value"]
    )
    assert len(pd.read_csv("events.csv")) == len(model.vae_.events(records)) > 0
    assert list(pd.read_csv("embed.csv"))[1:] == list(model.vae_.get_feature_names_out())
    assert "giveaway" not in (working_directory / "model" / "model.json").read_text()


@pytest.mark.parametrize(
    "command",
    ["predict model -o a.csv", "audit model", "adapt model -o b", "store --like model -o c"],
)
def test_a_model_is_loaded_on_the_configured_device(working_directory, command):
    Path("device.toml").write_text('[model.settings]\ndevice = "cuda:99"\n')
    with pytest.raises(SystemExit, match="device 'cuda:99' cannot be used"):
        run_command(f"{command} vitals.csv --config device.toml")


def test_parquet_keeps_text_as_it_is_and_a_plot_is_drawn(working_directory):
    run_command("decompose model vitals.csv -o parts.parquet --plot one.png --record 0007")
    assert "=1+1" in set(pd.read_parquet("parts.parquet")["id"])
    assert (working_directory / "one.png").stat().st_size > 10_000


def test_evaluate_says_when_it_is_given_the_training_data(working_directory, capsys):
    run_command("evaluate model vitals.csv --labels labels.csv -o scores.csv")
    assert "fitted on 80 of these 80 records" in capsys.readouterr().err
    assert {"auroc", "brier", "mse", "recall[1]"} < set(pd.read_csv("scores.csv")["metric"])


def test_crossval_writes_out_of_fold_predictions(working_directory):
    run_command(
        f"crossval vitals.csv -o cv {COLUMNS} --labels labels.csv --label died --config "
        "quick.toml --folds 2"
    )
    predictions = pd.read_csv("cv/predictions.csv")
    assert len(predictions) == 80
    assert (predictions.groupby("subject")["fold"].nunique() == 1).all()


def test_one_short_stay_is_read_at_the_models_step_and_another_step_is_refused(working_directory):
    table = pd.read_csv("vitals.csv", dtype=str)
    table.iloc[[0, 2, 4]].drop(columns="Person").to_csv("short.csv", index=False)
    run_command("decompose model short.csv -o parts.csv")
    assert pd.read_csv("parts.csv")["time"].nunique() == 5
    table[table["Charted"].str[12].astype(int) % 2 == 0].to_csv("coarse.csv", index=False)
    with pytest.raises(SystemExit, match=r"step of 2h.*step of 1h"):
        run_command("predict model coarse.csv -o risk.csv")


def test_inspect_gives_a_fit_command_that_works(working_directory, capsys):
    shutil.copy(INPUTS / "lab-results.csv", "my labs.csv")
    run_command("inspect 'my labs.csv' --variable test --value result --config quick.toml")
    output = capsys.readouterr().out
    assert all(fact in output for fact in ("1h", "troponin", "33.3%", "line 3", "line 6"))
    shutil.rmtree("model")
    run_command(output.splitlines()[-1].strip().removeprefix("cotd"))
    assert isinstance(cotd.load("model"), cotd.CoTDVAE)
    with pytest.raises(SystemExit, match="fitted without labels"):
        run_command("predict model 'my labs.csv' -o risk.csv")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv -o new", "does not exist"),
        ("fit vitals.csv -o new --id Patient", "no id column 'Patient'"),
        (f"fit vitals.csv -o new {COLUMNS} --labels labels.csv", "choose the label"),
        (f"fit vitals.csv -o new {COLUMNS} --preset best", "'default' or 'paper'"),
        (f"fit vitals.csv -o . {COLUMNS}", "will not replace"),
        ("fit vitals.csv -o new --config labels.csv", "labels.csv"),
        ("fit vitals.csv -o new --format hl7", "no format 'hl7'"),
        ("predict model vitals.csv -o vitals.csv", "is an input"),
        ("predict model vitals.csv -o risk.docx", "must be a file ending in"),
        ("predict model vitals.csv -o a.csv --explain a.csv", "two outputs"),
        ("predict model vitals.csv -o a.csv --explain a.docx", "must be a file ending in"),
        ("decompose model vitals.csv -o a.csv --plot a.png --record absent", "absent"),
        ("crossval vitals.csv -o labels.csv", "is a file"),
        (f"fit vitals.csv -o new {COLUMNS} --positive-class 1", "needs labels"),
        ("adapt model vitals.csv -o model", "is an input"),
        ("predict labels.csv vitals.csv -o risk.csv", "not a cotd model"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(working_directory, command, message):
    before = {file: file.stat().st_mtime_ns for file in working_directory.rglob("*")}
    with pytest.raises(SystemExit, match=message):
        run_command(command)
    assert {file: file.stat().st_mtime_ns for file in working_directory.rglob("*")} == before


@pytest.mark.parametrize(
    "arguments", [["inspect", INPUTS / "ambiguous-dates.csv"], ["fit", "--colour"]]
)
def test_a_failure_exits_non_zero_without_a_traceback(arguments):
    result = subprocess.run(
        [sys.executable, "-m", "cotd", *arguments], capture_output=True, text=True
    )
    assert result.returncode != 0
    assert "error" in result.stderr.lower()
    assert "Traceback" not in result.stderr


def assert_refused(command, message):
    before = read_files()
    with pytest.raises(SystemExit, match=message):
        run_command(command)
    assert read_files() == before


def read_files():
    return {file: file.is_file() and file.read_bytes() for file in Path().rglob("*")}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(
            ("demo -o out", name)
            for name in ("vitals.csv", "risk.csv", "high-risk.png", "report.html", "model")
        ),
        ("crossval vitals.csv -o out", "metrics.csv"),
        ("crossval vitals.csv -o out", "predictions.csv"),
        *(
            (f"{verb} model vitals.csv -o out/a.csv", "a.csv")
            for verb in ("decompose", "events", "embed", "predict", "evaluate", "phenotypes")
        ),
        ("decompose model vitals.csv -o out/a.csv --plot out/a.png", "a.png"),
        ("predict model vitals.csv -o out/a.csv --explain", "a-reasons.csv"),
        ("report model vitals.csv -o out/a.html", "a.html"),
        ("export model -o out/a.onnx", "a.onnx"),
        ("reproduce uci-har data -o out", "table2.csv"),
        ("reproduce physionet-2012 data -o out", "summary.md"),
        ("reproduce mimic-iv data -o out", "table4.csv"),
        ("store vitals.csv -o out", "rows.bin"),
        ("fit vitals.csv -o out", "model.json"),
        ("fit vitals.csv -o out/model", "model.checkpoint"),
        ("adapt model vitals.csv -o out", "model.json"),
    ],
)
def test_a_users_file_is_refused_before_the_data_is_read(
    working_directory, monkeypatch, command, name
):
    monkeypatch.setattr("cotd.read", None)
    monkeypatch.setattr("cotd.cli.demo.simulate_icu", None)
    Path("out").mkdir()
    Path("out", name).write_text("id,prediction,p_0,p_1\n")
    assert_refused(command, "will not replace|not empty|is a file")


def test_only_an_unchanged_output_is_replaced(working_directory):
    expected = {*read_files(), Path("risk.csv"), Path("risk-reasons.csv")}
    for _ in range(2):
        run_command("predict model vitals.csv -o risk.csv --explain")
    assert set(read_files()) == expected
    shutil.copy2("risk.csv", "backup.csv")
    assert_refused("predict model vitals.csv -o backup.csv", "no record of writing it")
    Path("risk.csv").write_text(Path("risk.csv").read_text().replace("0007", "0070"))
    assert_refused("predict model vitals.csv -o risk.csv", "changed since cotd wrote it")


def test_an_earlier_output_is_not_replaced_once_it_is_an_input(working_directory):
    write_table(pd.read_csv("vitals.csv", dtype=str), Path("wards/a.csv"))
    write_table(pd.read_csv("labels.csv", dtype=str), Path("outcomes.csv"))
    Path("link.csv").symlink_to("wards/a.csv")
    Path("linked").symlink_to("wards")
    for arguments in (
        "wards -o wards/a.csv",
        "wards -o link.csv",
        "linked -o wards/a.csv",
        "link.csv -o linked/a.csv",
        "wards -o risk.csv --explain wards/a.csv",
        *(
            f"wards --{flag} outcomes.csv -o outcomes.csv"
            for flag in ("labels", "records", "covariates")
        ),
    ):
        assert_refused(f"predict model {arguments}", "is an input")


def test_an_output_beside_inputs_of_another_format_is_replaced(quick, train, working_directory):
    Path("arrays").mkdir()
    np.save("arrays/values.npy", train[:5].to_array())
    quick().fit(cotd.read("arrays")).save("vae")
    run_command("events vae arrays -o arrays/result.csv")
    run_command("embed vae arrays -o arrays/result.csv")
    assert len(pd.read_csv("arrays/result.csv")) == 5


def test_a_link_is_written_through_and_kept(working_directory):
    Path("risk.csv").symlink_to("results/target")
    for _ in range(2):
        run_command("predict model vitals.csv -o risk.csv")
    assert Path("risk.csv").is_symlink() and len(pd.read_csv("results/target")) == 80
    Path("manifest.csv").symlink_to("model/model.json")
    assert_refused("predict model vitals.csv -o manifest.csv", "no record of writing it")


def test_an_output_is_written_without_a_state_directory(working_directory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(working_directory / "labels.csv"))
    run_command("predict model vitals.csv -o risk.csv")
    assert len(pd.read_csv("risk.csv")) == 80


def test_the_plot_comes_from_the_same_decomposition(working_directory, monkeypatch):
    monkeypatch.setattr("cotd.pipeline.streaming.BLOCK_CELLS", 5000)
    monkeypatch.setattr(cotd.CoTDVAE, "decompose", None)
    run_command("decompose model vitals.csv -o parts.csv --plot one.svg --record 0071")
    assert "Record 0071" in Path("one.svg").read_text(encoding="utf-8")


def test_an_edited_model_is_not_replaced(working_directory):
    manifest = Path("model/model.json")
    manifest.write_text(manifest.read_text().replace("heart rate", "pulse"))
    assert_refused("fit vitals.csv -o model", "will not replace.*changed since")


@pytest.mark.parametrize(
    ("flag", "expected"), [("", "died"), ("--positive-class survived", "survived")]
)
def test_commands_use_and_name_the_positive_class(working_directory, capsys, flag, expected):
    labels = pd.read_csv("labels.csv", dtype=str)
    labels["died"] = labels["died"].map({"1": "died", "0": "survived"})
    labels.to_csv("labels.csv", index=False)
    options = f"{COLUMNS} --labels labels.csv --label died --config quick.toml {flag}"
    for command in (
        f"fit vitals.csv -o model {options}",
        f"crossval vitals.csv -o cv --folds 2 {options}",
        "evaluate model vitals.csv --labels labels.csv",
        "predict model vitals.csv -o risk.csv --explain",
    ):
        run_command(command)
        assert f"The positive class is '{expected}'" in capsys.readouterr().out
    assert set(pd.read_csv("risk-reasons.csv")["class"]) == {expected}
    predictions = pd.read_csv("cv/predictions.csv")
    auprc = average_precision_score(predictions["label"] == expected, predictions[f"p_{expected}"])
    assert pd.read_csv("cv/metrics.csv", index_col=0)["value"]["auprc"] == pytest.approx(auprc)


def test_forecasts_intervals_and_samples_match_the_library(working_directory):
    vae = cotd.load("model").vae_
    records = cotd.read("vitals.csv", like=vae)
    expected_tables = {
        "forecast model vitals.csv --horizon 3h --level 0.8": vae.forecast_values(records, 3, 0.8),
        "decompose model vitals.csv --level 0.8": vae.decompose(records).to_frame(0.8),
        "sample model --count 3 --length 12h --seed 4": vae.sample_records(3, 12, 4).to_frame(),
    }
    for command, expected in expected_tables.items():
        run_command(f"{command} -o table.parquet")
        found = pd.read_parquet("table.parquet")
        assert list(found) == list(expected)
        pd.testing.assert_frame_equal(*(each.select_dtypes(float) for each in (found, expected)))


def test_rhythms_are_measured_at_the_periods_given_to_fit(working_directory):
    run_command(f"fit vitals.csv -o daily {COLUMNS} --periods 24h --config quick.toml")
    run_command("rhythms daily vitals.csv -o rhythms.csv")
    table = pd.read_csv("rhythms.csv").query("channel == 'heart rate'")
    assert len(table) == 80 and table["period"].nunique() == 1
    assert table["mesor"].between(40, 160).all() and table["acrophase"].between(0, 24).all()
