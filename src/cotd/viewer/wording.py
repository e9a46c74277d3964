"""Formatting amounts, durations and labels for a reader."""

from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.durations import UNITS, find_named_unit
from cotd.config import ReadOptions
from cotd.data.classes import BOOLEAN_NAMES, TRUE_NAMES, normalize_label
from cotd.data.records import Records

UNIT_NAMES = {"d": "day", "h": "hour", "min": "minute", "s": "second", "ms": "millisecond"}
UNIT_THRESHOLDS = {"d": 3, "h": 1, "min": 1, "s": 1, "ms": 0}  # the fewest units that use each


def format_amount(value: float, unit: str = "", digits: int = 3) -> str:
    """Round to `digits` significant digits, but keep every digit before the point."""
    text = f"{value:z,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:z.{digits}g}"
    return f"{text} {unit}".strip()


def format_quantity(value: float, noun: str) -> str:
    text = format_amount(value, digits=2)
    return f"{text} {noun}{'' if text == '1' else 's'}"


def get_unit_name(unit: pd.Timedelta | None) -> str | None:
    names = {
        find_named_unit(name): name for name in (*UNIT_NAMES.values(), "week", "month", "year")
    }
    return names.get(unit)


def get_number_unit(records: Records) -> str:
    """Name the unit of times that are plain numbers."""
    column = (records.options and records.options.time) or ""
    return get_unit_name(find_named_unit(column)) or "step"


def format_span(step_count: float, records: Records) -> str:
    if not isinstance(records.step, pd.Timedelta):
        unit = get_number_unit(records)
        return format_quantity(step_count * (1 if unit == "step" else records.clock.stride), unit)
    span = step_count * records.step
    key = next(key for key, least in UNIT_THRESHOLDS.items() if span >= least * UNITS[key])
    return format_quantity(span / UNITS[key], UNIT_NAMES[key])


def format_percent(probability: float) -> str:
    """A probability is never rounded to 0% or 100%."""
    if probability < 0.001 or probability > 0.999:
        return "<0.1%" if probability < 0.5 else ">99.9%"
    return f"{probability:.1%}"


def format_classes(classes: Any) -> list[str]:
    """Write boolean classes as yes and no, and any others as they are."""
    names = [normalize_label(each) for each in np.asarray(classes).tolist()]
    if not BOOLEAN_NAMES.issuperset(names):
        return list(map(str, classes))
    return ["yes" if name in TRUE_NAMES else "no" for name in names]


def find_outcome_name(given: str | None, y: Any, *options: ReadOptions | None) -> str:
    """Return `given`, or else the name of the labels' column in `y` or in the read `options`."""
    in_labels = y.columns[-1] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
    names = given, in_labels, *(each.label for each in options if each)
    name = next((str(each) for each in names if each and each not in ("label", "event")), "outcome")
    return name.replace("_", " ")
