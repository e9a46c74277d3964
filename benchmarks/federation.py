"""A sepsis warning from four sites of PhysioNet 2019, against each site's own and a pooled one."""

import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from measuring import get_data_directory, run_python, time_call
from sklearn.metrics import roc_auc_score

import cotd
from cotd.data.style import COLOURS

PLOT_PATH = Path(__file__).parent.parent / "docs" / "federation.png"
SITE_STAYS, FIRST_TEST_STAY, TEST_STAYS = 500, 2000, 1000  # the last two in each hospital


def list_stays(hospital: str, start: int, count: int) -> list[Path]:
    files = sorted((get_data_directory() / "physionet-2019" / f"training_set{hospital}").iterdir())
    return files[start : start + count]


def fit_federated(files_by_site: dict[str, list[Path]], directory: Path) -> tuple:
    """Run the real commands on loopback. Return the model, the seconds and the megabytes."""
    from cotd.federated.processes import find_free_port

    command, keys = ["-m", "cotd", "federate"], directory / "keys"
    address = f"127.0.0.1:{find_free_port()}"
    run_python(*command, "init", *files_by_site, "--address", address, "-o", keys)
    with ExitStack() as stack:
        for site, files in files_by_site.items():
            process = subprocess.Popen([sys.executable, *command, "join", keys / site, *files])
            stack.enter_context(process)
            stack.callback(process.terminate)
        run = run_python(*command, "coordinate", keys / "coordinator", "-o", directory / "model")
    megabytes = sum(map(float, re.findall(r"([\d.]+) MB", run.output)))
    return cotd.load(directory / "model"), run.seconds, megabytes


def score_model(model: cotd.CoTDClassifier, test: cotd.Records) -> list[float]:
    squared_error, _, count = model.vae_.compute_reconstruction_errors(test).sum(0)
    return [roc_auc_score(test.step_labels, model.decision_function(test)), squared_error / count]


def list_site_files() -> dict[str, list[Path]]:
    return {
        f"{hospital}{index + 1}": list_stays(hospital, index * SITE_STAYS, SITE_STAYS)
        for hospital in "AB"
        for index in range(2)
    }


def read_test_records() -> cotd.Records:
    return cotd.read([f for side in "AB" for f in list_stays(side, FIRST_TEST_STAY, TEST_STAYS)])


def plot_scores(table: pd.DataFrame) -> None:
    figure = Figure((7, 2.4), layout="constrained")
    colours = [COLOURS["trend" if name == "Federated" else "residual"] for name in table["Model"]]
    titles = {"auroc": "AUROC (higher is better)", "mse": "Squared error (lower is better)"}
    for axes, metric in zip(figure.subplots(1, 2, sharey=True), titles, strict=True):
        axes.scatter(table[metric], table["Model"], c=colours, zorder=2)
        axes.set(xlabel=titles[metric], ylim=(len(table) - 0.5, -0.5))
        axes.grid(axis="y", color="0.9")
    figure.savefig(PLOT_PATH, dpi=110)


def benchmark_federation() -> pd.DataFrame:
    sites, test, rows = list_site_files(), read_test_records(), []
    with tempfile.TemporaryDirectory() as directory:
        model, seconds, megabytes = fit_federated(sites, Path(directory))
    rows.append(["Federated", *score_model(model, test), round(seconds), f"{megabytes:.0f}"])
    cohorts = {"Pooled": [file for files in sites.values() for file in files]}
    for name, files in (cohorts | {f"{site} alone": sites[site] for site in sites}).items():
        model, seconds = time_call(cotd.CoTDClassifier().fit, cotd.read(files))
        rows.append([name, *score_model(model, test), round(seconds), "-"])
    table = pd.DataFrame(rows, columns=["Model", "auroc", "mse", "Seconds", "MB sent"])
    plot_scores(table)
    return table
