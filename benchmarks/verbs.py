"""Every verb, through Python and the command line, on inputs of very different shapes."""

import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from families import ALL, Family
from measuring import get_data_directory, run_job, run_python, time_call
from outcomes import read_stays
from scipy.signal import resample_poly

import cotd

HOLTER_RATE, LATENCY_PASSES = 128, 5
COMMANDS = {"read": "inspect", "transform": "embed"} | {
    verb: verb for verb in ("fit", "decompose", "events", "predict")
}


def simulate_stays(count: int) -> cotd.Records:
    return cotd.simulate_icu(count, seed=4).records


def simulate_wide_cohort() -> cotd.Records:
    cohort = Family(200, 48, 0.5, "heavy", "waves", ALL, 4, 1.5).simulate_cohort(500, seed=4)
    return cotd.Records.from_array(cohort.records.to_array(), labels=cohort.static[:, 0] > 0)


def build_holter_record() -> cotd.Records:
    """One MIT-BIH record, resampled and repeated for a day."""
    beats = cotd.read(get_data_directory() / "mit-bih", channels=["MLII"])[0].rows[:, 0]
    day = np.resize(resample_poly(beats, HOLTER_RATE, 360), 24 * 3600 * HOLTER_RATE)
    return cotd.Records.from_array(day[None])


INPUTS = {
    "One stay": lambda: simulate_stays(1),
    "1,000 stays": lambda: simulate_stays(1000),
    "10,000 stays": lambda: simulate_stays(10_000),
    "200 channels": simulate_wide_cohort,
    "24-hour ECG": build_holter_record,
}


def write_input(records: cotd.Records, directory: Path) -> None:
    table = pd.DataFrame(records.rows.round(3), columns=[f"{n} level" for n in records.channels])
    owners, steps = records.locate_rows(np.arange(len(table)))
    table.assign(id=owners, time=steps).to_csv(directory / "data.csv", index=False)
    if len(records) > 1:
        pd.Series(records.labels, name="label").to_csv(directory / "labels.csv", index_label="id")


def measure_python(directory: str, model_directory: str) -> dict:
    warnings.simplefilter("ignore", cotd.DataWarning)
    labels = path if (path := Path(directory, "labels.csv")).exists() else None
    # Imports, and the loading of compiled code, are left to the command line's figures.
    warm = cotd.CoTDClassifier(cotd.CoTDVAE(settings={"steps": 1})).fit(simulate_stays(100))
    warm.vae_.impute(simulate_stays(2))
    seconds = {}
    records, seconds["read"] = time_call(cotd.read, Path(directory, "data.csv"), labels=labels)
    model, seconds["fit"] = time_call(
        (cotd.CoTDClassifier() if labels else cotd.CoTDVAE()).fit, records
    )
    seconds["save"] = time_call(model.save, Path(directory, "model"))[1]
    model, seconds["load"] = time_call(cotd.load, Path(model_directory, "model"))
    vae = model.vae_
    for verb in ("decompose", "events", "transform", "impute"):
        seconds[verb] = time_call(getattr(vae, verb), records)[1]
    if model is not vae:
        seconds["predict"] = time_call(model.predict, records)[1]
    return seconds


def measure_command_line(directory: Path, model_directory: Path, verbs: dict) -> dict:
    data, labels, seconds = directory / "data.csv", directory / "labels.csv", {}
    for verb in verbs.keys() & COMMANDS.keys():
        arguments = {
            "read": [data],
            "fit": [data, "-o", directory / "again", *["--labels", labels] * labels.exists()],
        }.get(verb, [model_directory / "model", data, "-o", directory / "result.parquet"])
        seconds[verb] = run_python("-m", "cotd", COMMANDS[verb], *arguments).seconds
    return seconds


def benchmark_verbs() -> pd.DataFrame:
    table = {}
    with tempfile.TemporaryDirectory() as root:
        for name in sorted(INPUTS, key=lambda name: name == "One stay"):
            (directory := Path(root, name)).mkdir()
            write_input(INPUTS[name](), directory)
            model_directory = Path(root, "1,000 stays") if name == "One stay" else directory
            run = run_job(measure_python, directory, model_directory)
            commands = measure_command_line(directory, model_directory, run.results)
            table[name] = {
                verb: f"{seconds:{'.2g' if seconds < 10 else '.0f'}}"
                + (f" ({commands[verb]:.1f})" if verb in commands else "")
                for verb, seconds in run.results.items()
            } | {"peak GB in Python": f"{run.gigabytes:.2f}"}
    return pd.DataFrame(table)[list(INPUTS)].reset_index(names="Seconds")


def benchmark_one_stay() -> pd.DataFrame:
    """The latency of a loaded model, over stays that it was not fitted on."""
    warnings.simplefilter("ignore", cotd.DataWarning)
    cohorts = {"Simulated, 6 channels": simulate_stays(1040)}
    cohorts["PhysioNet 2012, 37 channels"], table = read_stays("a")[0][:1040], {}
    for name, records in cohorts.items():
        model, stays = cotd.CoTDClassifier().fit(records[:1000]), list(records[1000:])
        verbs = {verb: getattr(model.vae_, verb) for verb in ("decompose", "events", "transform")}
        verbs["predict"], table[name] = model.predict, {}
        passes = [
            [[time_call(function, stay)[1] for stay in stays] for function in verbs.values()]
            for _ in range(LATENCY_PASSES)
        ]
        for verb, seconds in zip(verbs, np.min(passes, 0), strict=True):
            table[name][verb] = "{:.0f} ({:.0f})".format(*1000 * np.quantile(seconds, [0.5, 0.9]))
    return pd.DataFrame(table).reset_index(names="Milliseconds")


def benchmark_first_use() -> pd.DataFrame:
    """`cotd demo` with empty caches of machine code and fonts, and then again."""
    with tempfile.TemporaryDirectory() as root:
        caches = {name: str(Path(root, name)) for name in ("NUMBA_CACHE_DIR", "MPLCONFIGDIR")}
        demo = partial(run_python, "-m", "cotd", "demo", "-o", environment=caches)
        seconds = {name: demo(Path(root, name)).seconds for name in ("First", "Second")}
    return pd.DataFrame([seconds])


def benchmark_contention() -> pd.DataFrame:
    """One `cotd fit` alone, and two that start together."""
    rows = []
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(2) as pool:
        write_input(simulate_stays(1000), Path(root))
        inputs = Path(root, "data.csv"), "--labels", Path(root, "labels.csv")
        fit = partial(run_python, "-m", "cotd", "fit", *inputs, "-o")
        for count in (1, 2):
            runs = pool.map(fit, [Path(root, f"model-{count}-{index}") for index in range(count)])
            rows.append((count, max(run.seconds for run in runs)))
    return pd.DataFrame(rows, columns=["Fits at once", "Seconds for the slowest"])
