"""Accuracy, time and memory with default settings, beside MiniRocket and LightGBM."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import SEEDS, Run, get_data_directory, run_job, run_python, time_call

import cotd

SMALL_SETS = ["small/BasicMotions", "small/AtrialFibrillation", "small/ECG200"]
SMALL_SETS += ["more-small/ECG5000", "more-small/NATOPS", "more-small/StandWalkJump"]


def run_minirocket(train, test, seeds) -> Run:
    with tempfile.TemporaryDirectory() as directory:
        arrays = {"train": train.to_array(), "test": test.to_array()}
        labels = {"labels": train.labels.astype(str), "truth": test.labels.astype(str)}
        np.savez(path := Path(directory, "arrays.npz"), **arrays, **labels)
        script, python = Path(__file__).with_name("minirocket_peer.py"), os.environ["AEON_PYTHON"]
        return run_python(script, path, *seeds, python=python)


def read_har_splits():
    return [cotd.read(get_data_directory() / "uci-har", split=split) for split in ("train", "test")]


def measure_har() -> dict:
    train, test = read_har_splits()
    quick = cotd.CoTDClassifier(cotd.CoTDVAE(settings={"steps": 1}))
    quick.fit(train[::60]).predict(test[:2])  # the peer too is loaded before the clock starts
    runs = []
    for seed in SEEDS:
        model, fit = time_call(cotd.CoTDClassifier(seed=seed).fit, train)
        runs.append([fit, *time_call(model.score, test)])
    fit, accuracy, predict = np.mean(runs, 0)
    parts, span = model.vae_.decompose(test), np.ptp(train.rows, axis=0)[:, None]
    return {
        "accuracy": accuracy,
        "fit": fit,
        "predict": predict,
        "mse": np.mean((parts.residual / span) ** 2),
        "active": (model.vae_.encode(test).event.probability > 0).mean(),
        "rows": len(parts.events) / len(test),
    }


def benchmark_activities() -> pd.DataFrame:
    runs = {"cotd": run_job(measure_har), "MiniRocket": run_minirocket(*read_har_splits(), SEEDS)}
    table = {
        name: {
            "Accuracy": f"{run.results['accuracy']:.1%}",
            "Fit and predict": f"{run.results['fit'] + run.results['predict']:.0f} s",
            "Predict alone": f"{run.results['predict']:.2f} s",
            "Peak memory": f"{run.gigabytes:.2f} GB",
        }
        for name, run in runs.items()
    }
    cotd_result = runs["cotd"].results
    table["cotd"] |= {
        "MSE x 1000, channels scaled to [0, 1]": f"{1e3 * cotd_result['mse']:.3f}",
        "Event latents active": f"{cotd_result['active']:.2%}",
        "Rows of `events` a window": f"{cotd_result['rows']:.1f}",
    }
    return pd.DataFrame(table).reset_index(names="UCI HAR")


def benchmark_small_sets() -> pd.DataFrame:
    rows = []
    for name in SMALL_SETS:
        directory = get_data_directory() / name
        train, test = (
            cotd.read(next(directory.glob(f"*_{side}.ts*"))) for side in ("TRAIN", "TEST")
        )
        cotd_result = np.mean(
            [cotd.CoTDClassifier(seed=seed).fit(train).score(test) for seed in SEEDS]
        )
        peer_result = run_minirocket(train, test, SEEDS).results["accuracy"]
        rows.append((directory.name, f"{len(train)} and {len(test)}", cotd_result, peer_result))
    rows.append(("Mean", "", *np.mean([row[2:] for row in rows], 0)))
    cells = [(*row[:2], *map("{:.1%}".format, row[2:])) for row in rows]
    return pd.DataFrame(cells, columns=["Set", "Training and test records", "cotd", "MiniRocket"])


def get_icu_arguments(name: str) -> list[list]:
    directory = get_data_directory() / name
    if name == "physionet-2019":
        return [[directory / f"training_set{side}"] for side in "AB"]
    return [
        [directory / f"set-{side}", "--labels", directory / f"Outcomes-{side}.txt"] for side in "ab"
    ]


def measure_lightgbm(name: str) -> dict:
    from boosted_peer import predict_with_lightgbm
    from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

    train, test = (
        cotd.read(each[0], labels=each[2] if each[1:] else None) for each in get_icu_arguments(name)
    )
    truth = test.step_labels if test.record_labels is None else test.labels
    risks = predict_with_lightgbm(train, test, seed=0)
    scores = {"auroc": roc_auc_score, "auprc": average_precision_score, "brier": brier_score_loss}
    return {name: score(truth, risks) for name, score in scores.items()}


def benchmark_icu(name: str, metrics: list[str]) -> pd.DataFrame:
    """From the command line, so each time includes starting up and reading the files."""
    with tempfile.TemporaryDirectory() as directory:
        (train, test), model = get_icu_arguments(name), Path(directory, "model")
        fit = run_python("-m", "cotd", "fit", *train, "-o", model)
        predict = run_python(
            "-m", "cotd", "predict", model, test[0], "-o", Path(directory, "risk.csv")
        )
        run_python("-m", "cotd", "evaluate", model, *test, "-o", Path(directory, "scores.csv"))
        scores = pd.read_csv(Path(directory, "scores.csv"), index_col="metric").loc[metrics]
        predictions = len(pd.read_csv(Path(directory, "risk.csv")))
    peer = run_job(measure_lightgbm, name)
    cotd_result = {
        metric: "{:.3f} ({:.3f} to {:.3f})".format(*row) for metric, *row in scores.itertuples()
    }
    cotd_result |= {
        "fit": str(fit),
        "predict": f"{predict}; {predictions / predict.seconds:,.0f} rows a second",
    }
    peer_result = {metric: f"{value:.3f}" for metric, value in peer.results.items()}
    peer_result["fit"] = f"{peer}, with predict"
    return pd.DataFrame({"cotd": cotd_result, "LightGBM": peer_result}).reset_index(names="Measure")


def benchmark_mortality() -> pd.DataFrame:
    return benchmark_icu("physionet-2012", ["auroc", "auprc", "brier"])


def benchmark_early_warning() -> pd.DataFrame:
    alarms = ["utility", "alarms_per_patient_day", "share_warned", "hours_of_warning"]
    return benchmark_icu("physionet-2019", ["auroc", "auprc", "brier", *alarms])
