"""A tiny, invented file of each format, holding the same two series where the format allows."""

from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyedflib
import wfdb
from sensor_samples import (
    make_actigraph,
    make_actiwatch,
    make_agd,
    make_awd,
    make_biobank,
    make_empatica,
    make_nightscout,
    make_polar_flow,
)

SERIES = np.array([[70.0, 72, 75, 71], [90, 95, 93, 99]])
TIMES = [datetime(2025, 3, 20, 8) + timedelta(minutes=15 * index) for index in range(4)]


def write_lines(path: Path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def write_table(directory):
    write_lines(
        directory / "a.csv",
        "id,time,hr",
        *(f"{n},{t},{v}" for n in (0, 1) for t, v in zip(TIMES, SERIES[n], strict=True)),
    )


def write_uci_har(directory):
    for name in (
        f"{signal}_{axis}" for signal in ("body_acc", "body_gyro", "total_acc") for axis in "xyz"
    ):
        write_lines(
            directory / f"train/Inertial Signals/{name}_train.txt",
            *(" ".join(map(str, row)) for row in SERIES),
        )
    write_lines(directory / "train/subject_train.txt", "1", "3")
    write_lines(directory / "train/y_train.txt", "1", "6")


def write_physionet_2012(directory):
    for n, row in enumerate(SERIES):
        readings = (f"0{index}:20,HR,{value}" for index, value in enumerate(row))
        write_lines(
            directory / f"14000{n}.txt",
            "Time,Parameter,Value",
            f"00:00,RecordID,14000{n}",
            "00:00,Height,-1",
            *readings,
        )


def write_physionet_2019(directory):
    for n, row in enumerate(SERIES):
        write_lines(
            directory / f"p{n}.psv",
            "HR|Age|ICULOS|SepsisLabel",
            *(f"{v}|60|{index + 3}|{n}" for index, v in enumerate(row)),
        )


def write_meds(directory):
    rows = [(n, t, "HR", v) for n in (0, 1) for t, v in zip(TIMES, SERIES[n], strict=True)]
    rows += [
        (0, None, "GENDER//F", None),
        (0, datetime(1975, 3, 20), "MEDS_BIRTH", None),
        (1, TIMES[-1], "MEDS_DEATH", None),
    ]
    for name in ("data", "metadata"):
        (directory / name).mkdir()
    pd.DataFrame(rows, columns=["subject_id", "time", "code", "numeric_value"]).to_parquet(
        directory / "data/0.parquet"
    )
    pd.DataFrame({"subject_id": [0, 1], "split": ["train", "held_out"]}).to_parquet(
        directory / "metadata/subject_splits.parquet"
    )


def write_mimic_iv(directory, charts=None, **tables):
    """Without `charts`, the readings whose three-hour means are the series."""
    start = datetime(2150, 1, 1, 8, 20)
    if charts is None:
        readings = [(a, 2 * b - a, 3 * c - 2 * b, 3 * d - 3 * c + a) for a, b, c, d in SERIES]
        charts = [
            (n, index + 0.5, 220045, v) for n in (0, 1) for index, v in enumerate(readings[n])
        ]
    tables = {
        "icustays": ["subject_id,hadm_id,stay_id,intime,outtime"]
        + [f"1{n},2{n},3{n},{start},{start + timedelta(hours=3.9)}" for n in (0, 1)],
        "chartevents": ["valuenum,itemid,stay_id,charttime"]
        + [f"{v},{item},3{n},{start + timedelta(hours=index)}" for n, index, item, v in charts],
        "labevents": ["subject_id,itemid,charttime,valuenum"],
        "patients": ["subject_id,gender,anchor_age,anchor_year", "10,F,60,2148", "11,M,40,2150"],
        "diagnoses_icd": ["hadm_id,icd_code,icd_version", "21,I2699,10"],
    } | tables
    for name, lines in tables.items():
        write_lines(
            directory / ("icu" if name in ("icustays", "chartevents") else "hosp") / f"{name}.csv",
            *lines,
        )


def write_wfdb_records(directory):
    for n, row in enumerate(SERIES):
        wfdb.wrsamp(
            f"r{n}",
            2,
            ["mV", "%"],
            ["ECG", "SpO2"],
            e_d_signal=[row.astype(int), np.array([97, 98])],
            samps_per_frame=[2, 1],
            fmt=["16"] * 2,
            adc_gain=[1, 1],
            baseline=[0, 0],
            write_dir=str(directory),
        )


def write_edf(directory):
    limits = {"physical_min": -32768, "physical_max": 32767}
    headers = [
        pyedflib.highlevel.make_signal_header(name, unit, rate, **limits)
        for name, unit, rate in (("ECG", "mV", 4), ("SpO2", "%", 2))
    ]
    for n, row in enumerate(SERIES):
        pyedflib.highlevel.write_edf(
            str(directory / f"r{n}.edf"), [row, np.array([97.0, 98])], headers
        )


def write_dexcom(directory):
    for n, row in enumerate(SERIES):
        readings = (
            f"2025-03-20T08:{5 * index:02}:00,EGV,{value}" for index, value in enumerate(row)
        )
        write_lines(
            directory / f"p{n}.csv", "Timestamp,Event Type,Glucose Value (mg/dL)", *readings
        )


def write_libreview(directory):
    for n, row in enumerate(SERIES):
        readings = (
            f"FreeStyle Libre 2,0,{t:%d.%m.%Y %H:%M},0,{v}" for t, v in zip(TIMES, row, strict=True)
        )
        write_lines(
            directory / f"p{n}.csv",
            "Gerät,Nummer,Zeitstempel,Typ,Glukosewert-Verlauf mg/dL",
            *readings,
        )


def write_shanghai(directory):
    for n, row in enumerate(SERIES):
        frame = pd.DataFrame(
            {"Date": TIMES, "CGM ": row, "Dietary intake": [None, "rice", None, None]}
        )
        frame.to_excel(directory / f"2003_{n}_20250320.xlsx", index=False)


def write_ts(directory):
    write_lines(
        directory / "a.ts",
        "@classLabel true a b",
        "@data",
        *(",".join(map(str, row)) + ":a" for row in SERIES),
    )


def write_ucr(directory):
    write_lines(directory / "a.tsv", *("\t".join(map(str, [-1, *row])) for row in SERIES))


def write_numpy_arrays(directory):
    np.savez(directory / "a.npz", X=SERIES, y=["a", "b"])


def write_exports(make_export, suffix, directory):
    for n, row in enumerate(SERIES.astype(int).tolist()):
        content = make_export(row)
        content = content.encode() if isinstance(content, str) else content
        (directory / f"p{n}{suffix}").write_bytes(content)


WRITERS = {
    "table": write_table,
    "uci-har": write_uci_har,
    "mimic-iv": write_mimic_iv,
    "meds": write_meds,
    "physionet-2012": write_physionet_2012,
    "physionet-2019": write_physionet_2019,
    "wfdb": write_wfdb_records,
    "edf": write_edf,
    "dexcom": write_dexcom,
    "libreview": write_libreview,
    "shanghai": write_shanghai,
    "ts": write_ts,
    "ucr": write_ucr,
    "numpy": write_numpy_arrays,
    "actiwatch": partial(write_exports, make_actiwatch, ".csv"),
    "awd": partial(write_exports, make_awd, ".AWD"),
    "actigraph": partial(write_exports, make_actigraph, ".csv"),
    "agd": partial(write_exports, make_agd, ".agd"),
    "biobank": partial(write_exports, make_biobank, "-timeSeries.csv"),
    "empatica": partial(write_exports, make_empatica, "_HR.csv"),
    "polar": partial(write_exports, make_polar_flow, ".csv"),
    "nightscout": partial(write_exports, make_nightscout, ".json"),
}


def simulate_visits(count, seed=0, rate=0.06):
    """A row for each visit until death or censoring, with four columns that restate the outcome."""
    rng = np.random.default_rng(seed)
    level, censoring = rng.normal(size=count), rng.uniform(10, 20, count)
    death = rng.exponential(1 / (rate * np.exp(level)))
    followed, died = np.minimum(death, censoring), (death < censoring).astype(int)
    subject = np.arange(count).repeat(visit_counts := np.ceil(followed).astype(int))
    visit = np.concatenate([np.arange(each) for each in visit_counts])
    columns = {
        "id": [f"{seed}-{index}" for index in subject],
        "visit": visit,
        "marker": 10 + level[subject] + 0.4 * rng.normal(size=len(visit)),
        "noise": rng.normal(size=len(visit)),
        "followed": followed[subject],
        "died": died[subject],
        "interval end": np.minimum(visit + 1, followed[subject]),
        "died in interval": died[subject] * (visit + 1 >= followed[subject]),
    }
    return pd.DataFrame(columns)
