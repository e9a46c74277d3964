"""The pages about the whole cohort: the model's scores, phenotypes, event types, audit and data."""

from typing import Any

import numpy as np
import pandas as pd

from cotd.analysis.audit import MAX_LEAKAGE, MIN_EXPECTED_SHARE, Audit
from cotd.analysis.event_types import EventTypes
from cotd.analysis.phenotypes import Phenotypes
from cotd.analysis.profiles import PART_NAMES
from cotd.data.overview import summarize_channels, summarize_cohort
from cotd.data.records import Records
from cotd.errors import format_number
from cotd.estimators.vae import CoTDVAE
from cotd.viewer.wording import format_amount, format_classes, format_span

INJECTED_NAMES = {"offset": "A constant offset", "ramp": "A slow ramp", "bump": "A short bump"}
CHECK_NAMES = {
    "out_of_range": "Records fitted outside the range ever seen",
    "rhythm_left": "Variance in a rhythm that was missed",
    "steps_left": "Lasting steps not listed as shifts",
    "excursions_unlisted": "Large excursions not listed as events",
    "interval_coverage": "Hidden readings inside their 90% interval",
}
RESIDUAL_NAMES = {
    "next_step": "with the next step",
    "half_an_event_later": "half an event later",
    "with_another_channel": "with another channel",
}


def _format_cells(table: pd.DataFrame, specification: str, index_name: str) -> pd.DataFrame:
    cells = table.map(lambda value: "-" if np.isnan(value) else format(value, specification))
    cells = cells.rename(columns=PART_NAMES | RESIDUAL_NAMES).rename(columns=str.capitalize)
    return cells.rename_axis(index_name).reset_index()


def describe_audit(audit: Audit) -> dict[str, Any]:
    """Return the advice, and a title, an explanation and the cells of each table."""
    checks = audit.checks.rename(index=CHECK_NAMES)
    limits = zip(checks["lowest"], checks["highest"], strict=True)
    results = checks["passed"].map({True: "passed", False: "failed"})
    check_cells = _format_cells(checks[["value"]].set_axis(["found"], axis=1), ".0%", "Check")
    check_cells["Good"] = [f"{low:.0%} to {high:.0%}" if high else "0%" for low, high in limits]
    check_cells["Result"] = results.mask(checks["value"].isna(), "too few cases").to_numpy()
    tables = [
        (
            "Does a known signal end up in the right part?",
            "We add a signal to real records. An offset belongs in the baseline, a ramp in the "
            f"trend and a bump in the events. Good is {MIN_EXPECTED_SHARE:.0%} or more.",
            _format_cells(audit.planted.rename(index=INJECTED_NAMES), "z.0%", "Added signal"),
        ),
        ("What did the parts miss?", "Simple rules look for what the model left out.", check_cells),
        (
            "Where does each channel vary?",
            "Each part's share of the variance. Good is a residual under 50%.",
            _format_cells(audit.variance, "z.0%", "Channel"),
        ),
        (
            "Do the parts say different things?",
            "How much of the differences between records in one part can be predicted from "
            f"another. Good is under {MAX_LEAKAGE:.0%}.",
            _format_cells(audit.leakage.rename(index=PART_NAMES), "z.0%", "Predicted from"),
        ),
        (
            "Is the residual just noise?",
            "Its correlations. Good is near 0; over 0.4 half an event later is too high.",
            _format_cells(audit.residual, "z.2f", "Channel"),
        ),
    ]
    unused = {PART_NAMES[part]: audit.unused[part] for part in ("static", "trend")}
    return {"advice": audit.advice, "tables": tables, "unused": unused}


def describe_phenotypes(grouping: Phenotypes, outcome: str) -> dict[str, Any]:
    groups = grouping.groups
    rates = [name for name in groups if name.startswith("rate_")]
    classes = format_classes([name.removeprefix("rate_") for name in rates])
    measures = {name: f"{outcome}: {each}" for name, each in zip(rates, classes, strict=True)}
    if grouping.positive_class is not None:
        del measures[rates[1]]
    measures |= {"mean_label": f"mean {outcome}", "events_per_time": "events per unit of follow-up"}

    def describe_group(row: dict[str, Any]) -> dict[str, Any]:
        outcomes = [
            f"{text} {f'{row[name]:.0%}' if name in rates else format_amount(row[name])}"
            for name, text in measures.items()
            if pd.notna(row.get(name))
        ]
        return row | {"outcomes": outcomes, "traits": row["traits"].split("; ")}

    return {
        "part": grouping.part,
        "name": PART_NAMES.get(grouping.part, "all parts"),
        "groups": list(map(describe_group, groups.to_dict("records"))),
    }


def describe_event_types(types: EventTypes) -> list[dict[str, Any]]:
    rate = types.table.columns[3]
    unit = "per day of recording" if rate == "per_day" else "per 1,000 steps"
    rows = types.table.to_dict("records")
    return [row | {"rate": format_amount(row[rate], unit, 2)} for row in rows]


def describe_data(vae: CoTDVAE, records: Records) -> dict[str, Any]:
    architecture = vae.get_default_preset("the report").architecture
    facts = summarize_cohort(records) | {
        "trend scale": format_span(architecture.knot_spacing, records),
        "event scale": format_span(architecture.event_width, records),
    }
    channels = summarize_channels(records)
    cells = channels.map(lambda cell: cell if isinstance(cell, str) else format_number(cell))
    return {
        "facts": facts,
        "channels": cells.rename(columns=str.capitalize),
        "notes": records.notes,
    }
