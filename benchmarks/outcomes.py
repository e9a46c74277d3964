"""Mortality, length of stay, survival and depression, as means of three seeds."""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from boosted_peer import predict_with_lightgbm
from measuring import SEEDS, get_data_directory, run_python
from real_parts import read_actigraphy
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import average_precision_score, matthews_corrcoef, roc_auc_score

import cotd
from cotd.heads.concordance import make_concordance_scorer

# Each landmark falls just after a scheduled visit: at 2 years, and at 6 months.
TRIALS = {
    "pbc2": {"id": "id", "time": "year", "step": 0.5, "until": 2.25}
    | {"label": "status2", "duration": "years", "covariates": ["drug", "age", "sex"]},
    "aids": {"id": "patient", "time": "obstime", "step": 2, "until": 6.5}
    | {"label": "death", "duration": "Time", "covariates": ["drug", "gender", "prevOI", "AZT"]},
}


def read_stays(side: str) -> tuple[cotd.Records, np.ndarray]:
    """Return the stays with their deaths, and their log days in hospital."""
    directory = get_data_directory() / "physionet-2012"
    outcomes = directory / f"Outcomes-{side}.txt"
    stays = cotd.read(directory / f"set-{side}", labels=outcomes)
    days = pd.read_csv(outcomes, index_col=0)["Length_of_stay"][stays.ids.astype(int)]
    return stays, np.log(days.where(days > 0).to_numpy())


def score_length_of_stay(vae, train, train_days, test, test_days, seed) -> dict:
    model = cotd.CoTDRegressor(FrozenEstimator(vae), seed).fit(train, train_days)
    scores, is_known = cotd.evaluate(model, test, test_days)["value"], ~np.isnan(train_days)
    peer = predict_with_lightgbm(train[is_known], test.records, seed, train_days[is_known])
    return {
        "Length of stay, A to B: MAE of log days": (
            scores["mae"],
            np.nanmean(abs(peer - test_days)),
        ),
        "Length of stay, A to B: 90% coverage": (scores["coverage"], np.nan),
    }


def benchmark_hospital_outcomes() -> pd.DataFrame:
    warnings.simplefilter("ignore", cotd.DataWarning)
    sets, runs = {side: read_stays(side.lower()) for side in "AB"}, []
    for seed in SEEDS:
        for source, target in ("AB", "BA"):
            (train, train_days), (test, test_days) = sets[source], sets[target]
            model = cotd.CoTDClassifier(seed=seed).fit(train)
            parts = model.vae_.decompose(test)
            risks = model.predict_proba(parts)[:, 1], predict_with_lightgbm(train, test, seed)
            rows = {
                f"Mortality, {source} to {target}: {name}": [score(test.labels, r) for r in risks]
                for name, score in (("AUROC", roc_auc_score), ("AUPRC", average_precision_score))
            }
            if source == "A":
                rows |= score_length_of_stay(model.vae_, train, train_days, parts, test_days, seed)
            runs.append(pd.DataFrame(rows, ["cotd", "LightGBM"]).T)
    table = pd.concat(runs).groupby(level=0).mean().map("{:.4f}".format).replace("nan", "")
    return table.reset_index(names="PhysioNet 2012")


def run_survival_peers(records: cotd.Records, channels: list[str], predictions) -> dict:
    first_repeat = predictions.query("repeat == 0")
    records = records[first_repeat["id"].to_numpy(object)]
    groups = pd.DataFrame(records.rows, columns=records.channels)[channels].groupby(
        records.get_record_indices()
    )
    columns = groups.first(), groups.last(), pd.get_dummies(records.covariates)
    arrays = {
        "features": np.hstack([each.to_numpy(float) for each in columns]),
        "times": first_repeat["time"].to_numpy(),
        "events": first_repeat["event"].to_numpy(bool),
        "folds": predictions["fold"].to_numpy().reshape(len(SEEDS), -1),
    }
    with tempfile.TemporaryDirectory() as directory:
        np.savez(path := Path(directory, "arrays.npz"), **arrays)
        script = Path(__file__).with_name("survival_peer.py")
        return run_python(script, path, python=os.environ["SURVIVAL_PYTHON"]).results


def score_fold(fold: pd.DataFrame) -> float:
    labels, risks = fold[["time", "event"]].to_numpy(float), fold["prediction"].to_numpy()
    return make_concordance_scorer(labels, risks)(np.ones(len(fold)))


def benchmark_survival() -> pd.DataFrame:
    warnings.simplefilter("ignore", cotd.DataWarning)
    rows = []
    for name, options in TRIALS.items():
        records = cotd.read(get_data_directory() / "survival" / f"{name}.csv", **options)
        results = [cotd.crossval(cotd.CoTDSurvival(seed=seed), records) for seed in SEEDS]
        predictions = pd.concat(r.predictions.assign(repeat=i) for i, r in enumerate(results))
        channels = cotd.CoTDSurvival().find_training_labels(records, None)[0].records.channels
        rows.append(
            {
                "Trial": name,
                "At risk": len(results[0].predictions),
                "cotd": predictions.groupby(["repeat", "fold"]).apply(score_fold).mean(),
                **run_survival_peers(records, channels, predictions),
            }
        )
    return pd.DataFrame(rows)


def benchmark_depression() -> pd.DataFrame:
    records, rows = read_actigraphy(), []
    labels = np.array([name.startswith("condition") for name in records.ids])
    for seed in SEEDS:
        vae = FrozenEstimator(cotd.CoTDVAE(seed=seed).fit(records))
        result = cotd.crossval(cotd.CoTDClassifier(vae, seed), records, labels)
        mcc = matthews_corrcoef(labels, result.predictions["prediction"])
        rows.append({"MCC": mcc, "AUROC": result.metrics.loc["auroc", "value"]})
    return pd.DataFrame(rows).mean().to_frame().T
