"""Parsing, formatting and comparing durations."""

import re
from datetime import timedelta

import numpy as np
import pandas as pd

from cotd._utils.names import split_words
from cotd.errors import DataError

type Duration = pd.Timedelta | float  # a float has no unit
DurationLike = str | float | timedelta | np.timedelta64

UNITS = {unit.lower(): pd.Timedelta(f"1{unit}") for unit in ("D", "h", "min", "s", "ms")}
UNIT_PATTERNS = {"ms": "ms|milliseconds?", "s": "s|sec(ond)?s?", "min": "min(ute)?s?"}
UNIT_PATTERNS |= {"h": "h|hrs?|hours?", "d": "days?"}
# A calendar's mean lengths. In a column of times, "year" may be the date's instead.
LONG_UNIT_DAYS = {"weeks?": 7, "months?": 365.25 / 12, "years?|yrs?": 365.25}


def find_named_unit(name: str, allow_long: bool = True) -> pd.Timedelta | None:
    """Return the unit of time that a column's name gives, if it gives exactly one."""
    units = {pattern: UNITS[unit] for unit, pattern in UNIT_PATTERNS.items()}
    if allow_long:
        units |= {pattern: days * UNITS["d"] for pattern, days in LONG_UNIT_DAYS.items()}
    words = " ".join(re.findall(r"[a-z]+", split_words(name)))
    named = [unit for pattern, unit in units.items() if re.search(rf"\b({pattern})\b", words)]
    return named[0] if len(named) == 1 else None


def parse_duration(value: DurationLike, name: str) -> Duration:
    """Parse `"6h"`, `"15min"`, `"360Hz"`, a timedelta, or a number without a unit."""
    try:
        if isinstance(value, timedelta | np.timedelta64):
            duration: Duration = pd.Timedelta(value)
        elif (text := str(value).strip().lower()).endswith("hz"):
            duration = pd.Timedelta(round(1e9 / float(text[:-2])))
        elif re.fullmatch(r"[-+.\de]+", text):
            duration = float(text)
        else:
            duration = pd.Timedelta(re.sub(r"(?<![a-z])([dw])$", lambda m: m[0].upper(), text))
    except ValueError, ZeroDivisionError, OverflowError:
        duration = float("nan")
    if not (duration.value if not isinstance(duration, float) else duration) > 0:
        raise DataError(f"{name} must be a positive duration such as '6h' or '15min': {value!r}")
    return duration


def format_duration(duration: Duration) -> str:
    """Return the shortest string that `parse_duration` converts back to `duration`."""
    if isinstance(duration, float):
        return f"{duration:.12g}"
    for name, unit in UNITS.items():
        if duration.value % unit.value == 0:
            return f"{duration.value // unit.value}{name}"
    rate = round(1e9 / duration.value, 2)
    exact = rate > 0 and round(1e9 / rate) == duration.value
    return f"{rate:.12g}Hz" if exact else f"{duration.value}ns"


def is_same_duration(first: Duration, second: Duration) -> bool:
    is_comparable = isinstance(first, float) == isinstance(second, float)
    return is_comparable and bool(abs(first / second - 1) < 1e-4)


def count_steps(value: DurationLike, step: Duration | None, name: str) -> float:
    """Convert a duration to steps. A number without a unit is already a step count."""
    duration = parse_duration(value, name)
    if isinstance(duration, float):
        return duration
    if not isinstance(step, pd.Timedelta):
        problem = f"{name} is {value!r}, but the data does not say how long a step is"
        remedy = f"Give {name} as a number of steps, or give the data a step such as '1h'"
        raise DataError(f"{problem}. {remedy}")
    return duration / step
