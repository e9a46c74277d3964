"""Reading speed beside pandas, each the best of three new processes, excluding imports."""

import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import reading_sensors
import reading_trackers
from measuring import get_data_directory, run_job, run_python, time_call

from cotd.io.output import write_table
from cotd.io.reading import read

ROWS_PER_STAY, VARIABLES, REPEATS = 1000, 20, 3


def write_long_table(path: str, rows: str) -> dict[str, float]:
    """Irregular readings over two days, stamped to the second."""
    rng, count = np.random.default_rng(0), int(rows)
    stay = np.arange(count) // ROWS_PER_STAY
    seconds = (
        stay * 3600
        + np.sort(rng.integers(172_800, size=(count // ROWS_PER_STAY, ROWS_PER_STAY))).ravel()
    )
    frame = {
        "stay": stay + 30_000_000,
        "charttime": np.datetime64("2024-01-01") + seconds.astype("timedelta64[s]"),
        "item": pd.Categorical.from_codes(
            rng.integers(VARIABLES, size=count), [f"item_{n}" for n in range(VARIABLES)]
        ),
        "value": rng.normal(80, 15, count).round(1),
    }
    return {"rows": write_table(pd.DataFrame(frame), Path(path))}


def read_long_with_cotd(path: str) -> int:
    records = read(path, id="stay", time="charttime", variable="item", value="value", step="1h")
    return int((~np.isnan(records.rows)).sum())


def read_long_with_pandas(path: str) -> int:
    frame = pd.read_csv(path, parse_dates=["charttime"], date_format="ISO8601")
    return len(frame.groupby(["stay", frame["charttime"].dt.floor("h"), "item"])["value"].mean())


def read_files_with_cotd(directory: str) -> int:
    return int(read(directory).lengths.sum())


def read_files_with_pandas(directory: str) -> int:
    return len(
        pd.concat([pd.read_csv(file, sep="|") for file in sorted(Path(directory).iterdir())])
    )


def measure_reader(module: str, name: str, path: str) -> dict:
    reader = getattr(import_module(module), name)
    return dict(zip(("count", "seconds"), time_call(reader, path), strict=True))


def compare_readers(name: str, path: Path | str, *readers: Callable[[str], int]) -> tuple:
    cotd_result, peer_result = (
        min(
            (
                run_job(measure_reader, reader.__module__, reader.__name__, path)
                for _ in range(REPEATS)
            ),
            key=lambda run: run.results["seconds"],
        )
        for reader in readers
    )
    assert cotd_result.results["count"] == peer_result.results["count"], "the two readers disagree"
    cells = (
        f"{run.results['seconds']:.2f} s, {run.gigabytes:.2f} GB"
        for run in (cotd_result, peer_result)
    )
    return name, *cells, f"{peer_result.results['seconds'] / cotd_result.results['seconds']:.1f}x"


def benchmark_reading() -> pd.DataFrame:
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for size in (1_000_000, 10_000_000):
            run_job(write_long_table, Path(directory, "long.csv"), size)
            rows.append(
                compare_readers(
                    f"Long CSV, {size:,} rows",
                    Path(directory, "long.csv"),
                    read_long_with_cotd,
                    read_long_with_pandas,
                )
            )
    files = get_data_directory() / "physionet-2019" / "training_setA"
    rows.append(
        compare_readers(
            "PhysioNet 2019 A, 20,336 files", files, read_files_with_cotd, read_files_with_pandas
        )
    )
    for name, write_files, *readers in [*reading_sensors.CASES, *reading_trackers.CASES]:
        with tempfile.TemporaryDirectory() as directory:
            path = run_job(write_files, directory).results["path"]
            rows.append(compare_readers(name, path, *readers))
    quickest = min(run_python("-m", "cotd", "--help").seconds for _ in range(5))
    rows.append(("`cotd --help`", f"{quickest:.2f} s", "", ""))
    return pd.DataFrame(rows, columns=["Input", "cotd", "pandas or ElementTree", "Speed-up"])
