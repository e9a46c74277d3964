"""The manual's examples run, and the tutorials find what they say on real data."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import wfdb
from samples import WRITERS
from tracker_samples import WRITERS as TRACKER_WRITERS

import cotd
from cotd.cli import main
from cotd.config import Config
from cotd.pipeline.presets import default as default_preset

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.filterwarnings("ignore::cotd.DataWarning")


def get_code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(f"(?s)```{language}\n(.*?)```", text)


def run_commands(page):
    """Those under torchrun are run by the tests of ranks."""
    for line in "".join(get_code_blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith("cotd "):
            main(shlex.split(line)[1:])


def run_page(page):
    names = {"cotd": cotd, "pd": pd}
    for block in get_code_blocks(page, "python"):
        exec(block, names)
    return names


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(default_preset, "TRAINING_STEPS", 10)
        main(["demo", "-o", str(directory / "cotd-demo")])
    return directory


@pytest.fixture
def in_demo_directory(demo, monkeypatch):
    monkeypatch.chdir(demo)
    monkeypatch.setattr(default_preset, "TRAINING_STEPS", 5)


@pytest.fixture
def in_data_directory(public, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(public)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(default_preset, "TRAINING_STEPS", 50)


def test_the_demo_says_that_it_is_simulated(demo):
    assert "A simulated ICU cohort" in (demo / "cotd-demo/report.html").read_text(encoding="utf-8")
    assert (demo / "cotd-demo/high-risk.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_runs_twice_and_names_the_positive_class(in_demo_directory, capsys):
    main(["demo"])
    assert "The positive class is '1'" in capsys.readouterr().out


def test_usage(in_demo_directory):
    run_commands("usage.md")
    assert len(pd.read_csv("risk.csv")) == len(run_page("usage.md")["risks"]) == 800
    Path("settings.toml").write_text(get_code_blocks("usage.md", "toml")[0])
    assert Config.from_toml(Path("settings.toml")).model.settings.steps == 300


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("reasons", "what_if_p_1"),
        ("outcomes", "integrated_brier"),
        ("parts", "interdaily_stability"),
        ("checking", "No stable groups"),
        ("large-cohorts", "300 records,"),
        ("other-sites", "auroc"),
    ],
)
def test_other_pages(in_demo_directory, page, expected, capsys):
    if page == "other-sites":
        pytest.importorskip("onnxruntime")
    run_commands(f"{page}.md")
    run_page(f"{page}.md")
    assert expected in capsys.readouterr().out


def test_the_readme(in_demo_directory):
    vitals = pd.read_csv("cotd-demo/vitals.csv").query("id < 'sim-0060'")
    vitals["hour"] = pd.Timestamp("2025-03-20") + pd.to_timedelta(vitals["hour"], "h")
    for name in ("vitals.csv", "new.csv"):
        vitals.rename(columns={"id": "stay", "hour": "charttime"}).to_csv(name, index=False)
    outcomes = pd.read_csv("cotd-demo/outcomes.csv")[:60].rename(columns={"id": "stay"})
    outcomes.to_csv("outcomes.csv", index=False)
    run_commands("../README.md")
    assert len(pd.read_csv("risk.csv")) == 60
    assert Path("report.html").exists()


def test_early_warning(in_demo_directory, public, capsys):
    for name in ("training_setA", "training_setB"):
        (directory := Path("data/physionet-2019", name)).mkdir(parents=True)
        for file in sorted((public / "physionet-2019" / name).iterdir())[:30]:
            (directory / file.name).symlink_to(file)
    run_commands("early-warning.md")
    assert "alarms_per_patient_day" in capsys.readouterr().out
    assert set(run_page("early-warning.md")["records"].labels["label"]) == {0, 1}


def test_every_format_has_a_working_example(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = "".join(
        get_code_blocks("formats.md", "python") + get_code_blocks("wearables.md", "python")
    )
    for name, writer in (WRITERS | TRACKER_WRITERS).items():
        (tmp_path / name).mkdir()
        writer(tmp_path / name)
        assert name == "table" or f'format="{name}"' in examples
    times = ("2025-03-20 08:00", "2025-03-20 09:00")
    write("stay,patient,charttime,hr\n" + "".join(f"1,7,{t},80\n" for t in times), "vitals.csv")
    write(f"stay,charttime,item,value\n1,{times[1]},lactate,2.5\n", "labs.csv")
    write("charttime,hr\n" + "".join(f"{t},80\n" for t in times), "recordings/7_a.csv")
    write("RecordID,Survival,In-hospital_death\n140000,-1,0\n140001,5,1\n", "Outcomes-a.txt")
    names = run_page("formats.md") | run_page("wearables.md")
    assert sorted(names["both"].channels) == ["hr", "lactate"]
    assert names["named"].subjects.tolist() == ["7"]
    assert names["shanghai"].channels == ["glucose", "meal"]


def test_link_targets_exist():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(
            r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                assert f"# {anchor.replace('-', ' ')}\n" in target.read_text(
                    "utf-8"
                ).lower().replace("-", " ")


def test_icu_tutorial(in_data_directory):
    names = run_page("tutorials/icu.md")
    assert names["scores"]["value"]["auroc"] > 0.8
    assert names["typical"]["what_if_p_1"][0] < names["typical"]["p_1"][0] - 0.2


def test_glucose_tutorial(in_data_directory):
    names = run_page("tutorials/glucose.md")
    assert names["after_a_meal"] > 0.7
    assert (names["rises"]["peak"].dt.hour < 6).mean() < 0.08


def test_hospital_tutorial(in_data_directory, capsys, monkeypatch):
    monkeypatch.setattr(default_preset, "TRAINING_STEPS", 5)
    stays = run_page("tutorials/hospital.md")["stays"]
    medians = stays.to_frame().groupby("channel")["value"].median()
    assert 36.5 < medians["Temperature"] < 37.5 and medians["Norepinephrine"] == 0
    assert {"Creatinine", "Heart Rhythm=SR (Sinus Rhythm)"} <= set(stays.channels)
    run_commands("tutorials/hospital.md")
    assert "that lie in no record" in " ".join(capsys.readouterr().out.split())
    assert "Norepinephrine" in Path("report.html").read_text(encoding="utf-8")


def test_activity_tutorial(in_data_directory, capsys):
    run_commands("tutorials/activity.md")
    assert "runs of zeros" in capsys.readouterr().out
    summary = run_page("tutorials/activity.md")["summary"]
    assert summary["amplitude"]["condition"] < summary["amplitude"]["control"]
    assert summary["acrophase"].between(12, 18).all()


def test_treatments_page(in_demo_directory, capsys):
    names = run_page("treatments.md")
    assert names["response"].summary.eval("lower * upper <= 0").all()
    assert names["effect"].lower < 0 < names["effect"].upper
    run_commands("treatments.md")
    assert capsys.readouterr().out.count("Assumptions") == 4


def test_treatments_tutorial(in_data_directory, monkeypatch):
    monkeypatch.setattr(default_preset, "TRAINING_STEPS", 2)
    names = run_page("tutorials/treatments.md")
    meal, bolus = names["response"].summary.itertuples()
    assert bolus.size < 0 < meal.size
    assert meal.time_to_peak < 1.5 < bolus.time_to_peak
    pressure = names["pressor"].curves.query("channel == 'Mean pressure' and 0 < time <= 4")
    assert 0 < pressure["response"].mean() < pressure["unadjusted"].mean()


def test_ecg_tutorial(in_data_directory):
    peaks = run_page("tutorials/ecg.md")["parts"].events["peak"].to_numpy()
    notes = wfdb.read_annotations("data/mit-bih/101.atr", stop=60 * 360)
    beats = notes.sample[[symbol == "N" for symbol in notes.symbol]] / 360
    assert abs(len(peaks) - len(beats)) <= 3
    assert abs(beats[:, None] - peaks).min(1).max() < 0.05
