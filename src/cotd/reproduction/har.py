"""Sections 5.1 and 5.2: reconstruction and classification on UCI HAR."""

import math
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.outputs import check_outputs
from cotd._utils.state import Arrays, compute_digest
from cotd.data.records import Records
from cotd.evaluation import metrics
from cotd.io.output import format_markdown_table, write_table, write_text
from cotd.io.reading import read
from cotd.reproduction import figures, har_models
from cotd.reproduction.baselines import BASELINES
from cotd.reproduction.har_claims import DEFAULT, FLAT, OVERALL, PAPER, judge_claims
from cotd.reproduction.har_models import HarConfig, Splits, run_baseline, run_preset

TABLES = ("table1.csv", "table2.csv", "table3.csv")
OUTPUT_FILES = (*TABLES, "figure3.png", "confusion.png", "latent_maps.png", "summary.md")
PUBLISHED_ERRORS = {  # Table 1: MSE and MAE
    "LSTM-AE": (3.311e-3, 3.837e-2),
    "Transformer-AE": (0.438e-3, 1.589e-2),
    "beta-VAE": (6.616e-3, 5.145e-2),
    "CVAE": (5.776e-3, 4.852e-2),
    PAPER: (3.267e-3, 3.422e-2),
}
QUICK_NOTE = "**A quick run: the models are barely trained, so its verdicts mean nothing.**"


def open_checkpoint_store(output: Path, data: list[Records], config: object) -> CheckpointStore:
    """The directory is named by a hash of the data, config and version, so runs do not mix."""
    contents = [value for records in data for value in records.list_contents()]
    digest = compute_digest(config, version("cotd-vae"), *contents)
    return CheckpointStore(output / "progress" / digest, verbose=True)


def reproduce_har(directory: Path, output: Path, quick: bool, seed: int) -> Path:
    """Write the tables, the figures and a summary, and return the summary's path."""
    check_outputs([output / name for name in OUTPUT_FILES])
    config = replace(har_models.QUICK if quick else har_models.FULL, seed=seed)
    official, test = (read(directory, format="uci-har", split=name) for name in ("train", "test"))
    data = Splits.from_records(official, test, config)
    return run_har(data, config, output, QUICK_NOTE if quick else "")


def run_har(data: Splits, config: HarConfig, output: Path, note: str = "") -> Path:
    store = open_checkpoint_store(output, data.subsets, config)
    results = {name: run_baseline(name, data, config, store) for name in BASELINES}
    for name, preset in ((PAPER, "paper"), (DEFAULT, "default")):
        results[name] = store.load_or_compute(name, partial(run_preset, preset, data, config))
    errors = _build_reconstruction_table(results, data)
    tables = [errors, *_build_classification_tables(results, data)]
    for name, table in zip(TABLES, tables, strict=True):
        write_table(table, output / name)
    _draw_figures(results, data, output)
    return write_text(_format_summary(tables, data, config.seed, note), output / "summary.md")


def _build_reconstruction_table(results: dict[str, Arrays], data: Splits) -> pd.DataFrame:
    flat = har_models.compute_window_errors(data.test, data.test.to_array().mean(-1, keepdims=True))
    rows = []
    for name, result in (results | {FLAT: {"errors": flat}}).items():
        scorer = metrics.make_reconstruction_scorer(result["errors"])
        scores = metrics.bootstrap_scores(scorer, data.test.subjects)
        row = {"model": name, **scores["value"]}
        _, row["mse_low"], row["mse_high"] = scores.loc["mse"]
        row["paper_mse"], row["paper_mae"] = PUBLISHED_ERRORS.get(name, (math.nan, math.nan))
        row["parameters"] = int(result.get("parameters", 0))
        row["fit_seconds"] = round(float(result.get("seconds", 0)))
        rows.append(row | {"chosen": str(result.get("chosen", ""))})
    return pd.DataFrame(rows)


def _build_classification_tables(results: dict[str, Arrays], data: Splits) -> list[pd.DataFrame]:
    overall, by_class, truth = [], [], data.encode_labels(data.test)
    for name, result in results.items():
        for key in (key for key in result if key.startswith("head ")):
            scorer = metrics.make_classification_scorer(truth, result[key], list(data.classes))
            scores = metrics.bootstrap_scores(scorer, data.test.subjects)
            row, value = {"model": name, "head": key.removeprefix("head ")}, scores["value"]
            bounds = scores.loc["accuracy", ["low", "high"]].add_prefix("accuracy_")
            overall.append({**row, **value[OVERALL], **bounds})
            for label in data.classes:
                class_scores = {m: value[f"{m}[{label}]"] for m in ("precision", "recall", "f1")}
                by_class.append({**row, "class": label, **class_scores})
    return [pd.DataFrame(overall), pd.DataFrame(by_class)]


def _draw_figures(results: dict[str, Arrays], data: Splits, output: Path) -> None:
    truth, classes = data.encode_labels(data.test), list(data.classes)
    outputs = {name: results[name]["examples"] for name in (PAPER, DEFAULT)}
    figures.draw_reconstructions(data.test[data.select_examples()], outputs, output / "figure3.png")
    heads = {PAPER: "forest", DEFAULT: "ridge and trees"}
    predicted = {f"{n}, {head}": results[n][f"head {head}"].argmax(1) for n, head in heads.items()}
    figures.draw_confusions(truth, predicted, classes, output / "confusion.png")
    entries = ((name, key) for name in results for key in results[name] if key.startswith("map "))
    maps = {f"{name}: {key.removeprefix('map ')}": results[name][key] for name, key in entries}
    figures.draw_maps(maps, truth[results[PAPER]["mapped"]], classes, output / "latent_maps.png")


def _format_summary(tables: list[pd.DataFrame], data: Splits, seed: int, note: str) -> str:
    errors, overall, by_class = tables
    table1 = errors[["model"]].rename(columns=str.title)
    table1[["MSE x 1000", "Paper's MSE"]] = 1e3 * errors[["mse", "paper_mse"]]
    table1[["MAE x 100", "Paper's MAE"]] = 1e2 * errors[["mae", "paper_mae"]]
    table1[["Parameters", "Fit (s)", "Chosen"]] = errors[["parameters", "fit_seconds", "chosen"]]
    table2 = overall.set_index(["model", "head"]) * 100
    bounds = zip(table2.pop("accuracy_low"), table2.pop("accuracy_high"), strict=True)
    table2["95% interval"] = [f"{low:.1f} to {high:.1f}" for low, high in bounds]
    table3 = 100 * by_class.pivot_table("f1", ["model", "head"], "class", sort=False)
    sizes = ", ".join(f"{len(each):,} ({len(set(each.subjects))} people)" for each in data.subsets)
    sections = [
        "# UCI HAR",
        note,
        f"Windows for training, validation and test: {sizes}. Seed {seed}. "
        "Data and labels: Anguita et al., ESANN 2013.",
        "## The paper's claims",
        format_markdown_table(judge_claims(errors, overall, by_class)),
        "## Table 1: reconstruction",
        format_markdown_table(table1, "{:.3f}"),
        "## Table 2: classification (%)",
        format_markdown_table(table2.reset_index(), "{:.1f}"),
        "The interval is the accuracy's, bootstrapped by person.",
        "## Table 3: F1 by activity (%)",
        format_markdown_table(table3.reset_index(), "{:.1f}"),
        "`table3.csv` adds precision and recall.",
        "## Figures",
        "![Figure 3](figure3.png)\n![Confusion](confusion.png)\n![Latent maps](latent_maps.png)",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"
