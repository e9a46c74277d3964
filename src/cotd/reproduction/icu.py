"""The ablations on MIMIC-IV and on PhysioNet 2012: their cohorts and their summary."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cotd._utils.outputs import check_outputs
from cotd.data.records import Records
from cotd.data.splits import assign_folds
from cotd.io.output import format_markdown_table, write_table, write_text
from cotd.io.reading import read
from cotd.reproduction import ablations
from cotd.reproduction.ablations import FULL, METRICS, QUICK, AblationConfig
from cotd.reproduction.har import QUICK_NOTE, open_checkpoint_store

OUTPUT_FILES = ("table4.csv", "separation.csv", "summary.md")
TEST_FOLDS = 5  # one is the test set
MIN_POSITIVES = 100
OUTCOMES = {"vte": "venous thromboembolism", "death": "in-hospital death"}
# Table 4's columns for one metric, whose name fills the braces.
SCORE_COLUMNS = ("{}", "{}_std", "{}_low", "{}_high")
DROP_COLUMNS = ("{}_drop", "{}_drop_low", "{}_drop_high", "paper_{}_drop")


def reproduce_mimic(
    directory: Path, output: Path, quick: bool, seed: int, label: str, anticoagulant: bool
) -> Path:
    check_outputs([output / name for name in OUTPUT_FILES])
    include = ["anticoagulant"] if anticoagulant else []
    records = read(directory, format="mimic-iv", label=label, include=include)
    is_test = assign_folds(records.subjects, records.labels, TEST_FOLDS, seed) == 0
    heading = f"# MIMIC-IV: {OUTCOMES[label]}\n\nData and diagnoses: Johnson et al. 2023."
    if anticoagulant:
        heading += " **Anticoagulation is an input. It follows the diagnosis and leaks the label.**"
    train, test = records[~is_test], records[is_test]
    return run_ablations(train, test, heading, replace(QUICK if quick else FULL, seed=seed), output)


def reproduce_physionet(directory: Path, output: Path, quick: bool, seed: int) -> Path:
    check_outputs([output / name for name in OUTPUT_FILES])
    train = read(directory / "set-a", format="physionet-2012", labels=directory / "Outcomes-a.txt")
    test = read(directory / "set-b", format="physionet-2012", labels=directory / "Outcomes-b.txt")
    heading = "# PhysioNet 2012: in-hospital death\n\nFitted on set A and tested on set B. "
    heading += "Data and outcomes: Silva et al., CinC 2012."
    return run_ablations(train, test, heading, replace(QUICK if quick else FULL, seed=seed), output)


def run_ablations(
    train: Records, test: Records, heading: str, config: AblationConfig, output: Path
) -> Path:
    train, test = (_select_labelled(each, config) for each in (train, test))
    store = open_checkpoint_store(output, [train, test], config)
    table = ablations.build_prediction_table(train, test, config, store)
    separation = ablations.build_separation_table(config, store)
    write_table(table, output / "table4.csv")
    write_table(separation, output / "separation.csv")
    positives = int(train.labels.sum() + test.labels.sum())
    counts = " and ".join(
        f"{len(each):,} stays of {len(set(each.subjects)):,} patients ({each.labels.sum():,} "
        f"positive) to {verb}"
        for each, verb in ((train, "train and validate"), (test, "test"))
    )
    has_enough_positives = positives >= MIN_POSITIVES
    caveat = f"**{positives} positives prove that the pipeline runs, and nothing more.**"
    scores = _format_cells(table, "{:.1f} ± {:.1f} ({:.1f} to {:.1f})", SCORE_COLUMNS, 100)
    drops = _format_cells(table, "{:z.2f} ({:z.2f} to {:z.2f}); paper {:g}", DROP_COLUMNS, 1)
    sections = [
        heading,
        QUICK_NOTE if config.steps == QUICK.steps else "",
        f"There are {counts}.",
        "" if has_enough_positives else caveat,
        "## The paper's claims",
        format_markdown_table(judge_claims(table, has_enough_positives)),
        "## Table 4 (%)",
        format_markdown_table(scores),
        "Each is the mean ± the standard deviation over three seeds, and a 95% interval of that "
        "mean, bootstrapped by patient. F1 is the mean of both classes'.",
        "## Drops from the full model (points)",
        format_markdown_table(drops[drops["variant"] != "full"]),
        "## The default preset on simulated stays",
        format_markdown_table(separation, "{:.3f}"),
        "An error is a simulated part's squared error over its variance, as a mean of three seeds.",
    ]
    return write_text("\n\n".join(filter(None, sections)) + "\n", output / "summary.md")


def _select_labelled(records: Records, config: AblationConfig) -> Records:
    known = np.flatnonzero(~pd.isna(records.labels))
    records = records[known[:: -(-len(known) // (config.max_records or len(known)))]]
    return replace(records, record_labels=records.labels.astype(int))


def judge_claims(table: pd.DataFrame, has_enough_positives: bool) -> pd.DataFrame:
    """A loss helps if every score drops without it, by more than chance and the seeds explain."""
    rows = []
    for preset, results in table.set_index("variant").groupby("preset", sort=False):
        for variant in ("no smoothness", "no sparsity"):
            row = results.loc[variant]
            stds = results.loc[[variant, "full"], [f"{name}_std" for name in METRICS]]
            noise = 100 * np.hypot(*stds.to_numpy(float))
            drop, low, high, claimed = (
                row[list(map(column.format, METRICS))].to_numpy(float) for column in DROP_COLUMNS
            )
            helps = (low > 0) & (drop > noise)
            verdict = "does not hold" if (high < claimed).any() else "not shown"
            if helps.any():
                metrics = ", ".join(np.array(list(METRICS))[helps])
                verdict = "holds" if helps.all() else f"holds for {metrics} only"
            claim = f"The {variant.removeprefix('no ')} loss improves prediction"
            rows.append((preset, claim, verdict))
        drops = results[[f"{name}_drop" for name in METRICS]]
        holds = (drops.loc["no sparsity"] > drops.loc["no smoothness"]).all() and helps.any()
        verdict = "holds" if holds else "does not hold"
        rows.append((preset, "Sparsity matters more than smoothness", verdict))
    claims = pd.DataFrame(rows, columns=["Preset", "Claim", "Verdict"])
    return claims if has_enough_positives else claims.assign(Verdict="too few cases to tell")


def _format_cells(
    table: pd.DataFrame, template: str, columns: tuple[str, ...], scale: float
) -> pd.DataFrame:
    cells = table[["preset", "variant"]].copy()
    for name in METRICS:
        values = scale * table[[column.format(name) for column in columns]].to_numpy()
        cells[name] = [template.format(*row) for row in values]
    return cells
