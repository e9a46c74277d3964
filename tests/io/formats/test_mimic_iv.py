from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import write_mimic_iv

import cotd

NAN = np.nan


def get_channel(records, name):
    return records.to_array()[:, records.channels.index(name)]


def test_each_step_summarises_the_trailing_three_hours_and_nothing_later(tmp_path):
    charts = [
        (0, 0.1, 220045, 60),
        (0, 0.2, 220045, 90),
        (0, 2, 220045, 120),
        (0, 3.95, 220045, 200),
    ]
    charts += [(0, 1, 223761, 98.6), (0, 3, 223762, 39), (0, 3, 223762, 99), (1, 0, 999, 5)]
    labs = ["subject_id,itemid,charttime,valuenum", "11,51265,2150-01-01 07:30:00,150"]
    labs += ["11,51265,2150-01-01 09:30:00,90", "11,51265,2150-01-01 09:40:00,"]
    write_mimic_iv(tmp_path, charts, labevents=labs)
    records = cotd.read(tmp_path)
    assert_allclose(get_channel(records, "heart_rate"), [[75, 75, 90, 120], [NAN] * 4])
    assert_allclose(get_channel(records, "temperature")[0], [NAN, 37, 37, 38])
    assert_allclose(get_channel(records, "platelets"), [[NAN] * 4, [150, 150, 90, 90]])
    assert_array_equal(get_channel(records, "hours_since_admission")[0], range(4))
    assert records.to_frame()["time"].iloc[0] == pd.Timestamp("2150-01-01 08:20")
    assert (records.ids.tolist(), records.subjects.tolist()) == (["30", "31"], ["10", "11"])
    assert records.covariates.to_dict("list") == {"age": [62, 40], "sex": ["F", "M"]}
    assert any("temperature: 1 value outside" in note for note in records.notes)


@pytest.mark.parametrize(
    ("code", "label"),
    [(code, 1) for code in ("41519", "45340", "I2699", "I82411", "I82621")]
    + [(code, 0) for code in ("4150", "4536", "45381", "I82611", "I82711", "I82819", "I81")],
)
def test_superficial_veins_are_not_thromboembolism(tmp_path, code, label):
    write_mimic_iv(tmp_path, diagnoses_icd=["hadm_id,icd_code", f"20,{code}"])
    assert cotd.read(tmp_path).labels.tolist() == [label, 0]


def test_anticoagulation_is_an_input_only_on_request(tmp_path):
    orders = [
        "hadm_id,drug,starttime,stoptime",
        "20,Warfarin,2150-01-01 10:30:00,2150-01-03 00:00:00",
    ]
    orders += ["21,Heparin Flush (10 units/ml),2150-01-01 08:00:00,2150-01-03 00:00:00"]
    write_mimic_iv(tmp_path, prescriptions=orders)
    assert "anticoagulant" not in cotd.read(tmp_path).channels
    treated = get_channel(cotd.read(tmp_path, include="anticoagulant"), "anticoagulant")
    assert_array_equal(treated, [[0, 0, 1, 1], [0, 0, 0, 0]])


def test_a_missing_table_is_named(tmp_path):
    write_mimic_iv(tmp_path)
    with pytest.raises(cotd.DataError, match=r"admissions\.csv\.gz is missing"):
        cotd.read(tmp_path, label="death")


def test_the_demo_database_matches_pandas(public):
    directory = public / "mimic-iv-demo"
    records = cotd.read(directory, format="mimic-iv")
    assert (len(records), len(set(records.subjects)), records.labels.sum()) == (140, 100, 12)
    stays = pd.read_csv(directory / "icu/icustays.csv.gz", parse_dates=["intime", "outtime"])
    died = stays.merge(pd.read_csv(directory / "hosp/admissions.csv.gz"), on="hadm_id")
    died = died.sort_values("stay_id")["hospital_expire_flag"]
    assert_array_equal(cotd.read(directory, format="mimic-iv", label="death").labels, died)
    charts = pd.read_csv(
        directory / "icu/chartevents.csv.gz", parse_dates=["charttime"], low_memory=False
    )
    charts = charts.query("itemid == 220045 and 1 <= valuenum <= 299").merge(stays, on="stay_id")
    for stay, rows in list(charts.query("charttime < outtime").groupby("stay_id"))[::10]:
        hours = ((rows["charttime"] - rows["intime"]) / pd.Timedelta("1h")).to_numpy()
        actual = records[str(stay)].rows[:, 0]
        means = [
            rows["valuenum"][(hours >= k - 2) & (hours < k + 1)].mean() for k in range(len(actual))
        ]
        assert_allclose(actual, means)


@pytest.mark.parametrize(
    ("value", "comment", "expected"),
    [
        ("", "GREATER THAN 21000.  D-DIMER <500 EXCLUDES.", 21000),
        ("___", "Less than 1,500 ng/mL", 1500),
        ("", "<150*.", 150),
        (">=300", "", 300),
        ("", "HOLD.  DISCARD GREATER THAN 8 HOURS OLD.", NAN),
        ("", "LESS THAN 2 ML RECEIVED.", NAN),
    ],
)
def test_a_result_written_as_a_bound_is_its_limit(tmp_path, value, comment, expected):
    labs = [
        "subject_id,itemid,charttime,valuenum,value,comments",
        f'10,50915,2150-01-01 08:30:00,,{value},"{comment}"',
        "11,50915,2150-01-01 08:30:00,70,70,<500.",
    ]
    write_mimic_iv(tmp_path, labevents=labs)
    records = cotd.read(tmp_path)
    assert_array_equal(get_channel(records, "d_dimer")[:, 0], [expected, 70])
    assert ("d_dimer: 1 bound read as the limit itself" in records.notes) == (expected > 0)


def test_the_demo_keeps_a_result_that_is_only_in_comments(public):
    records = cotd.read(public / "mimic-iv-demo", format="mimic-iv")
    assert np.nanmax(get_channel(records["32359580"], "d_dimer")) == 21000


def test_a_stay_without_an_outtime_ends_with_its_last_charted_event(tmp_path):
    stays = ["subject_id,hadm_id,stay_id,intime,outtime", "10,20,30,2150-01-01 08:20:00,"]
    write_mimic_iv(tmp_path, icustays=stays)
    assert_allclose(get_channel(cotd.read(tmp_path), "heart_rate"), [[70, 72, 75, 71]])


def test_a_mean_does_not_depend_on_the_order_of_its_readings(tmp_path):
    means = set()
    for index, values in enumerate(permutations([91.0, 101.4, 108.8])):
        (directory := tmp_path / str(index)).mkdir()
        write_mimic_iv(directory, [(0, 0.5, 220045, value) for value in values])
        means.add(get_channel(cotd.read(directory), "heart_rate")[0, 0])
    assert list(means) == [pytest.approx(100.4)]
