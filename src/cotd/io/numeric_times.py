"""Telling Unix times, spreadsheet date serials and YYYYMMDD from other numbers."""

import re
from typing import Literal

import numpy as np
import pandas as pd

from cotd._utils.durations import UNITS, find_named_unit
from cotd._utils.ragged import Floats
from cotd.io.parsing.dates import COMPACT_DATE
from cotd.io.parsing.times import LONG_GROUPED_NUMBER, are_day_serials, find_epoch_unit
from cotd.io.resampling.step_inference import JITTER

MIN_UNNAMED_VALUES, MAX_GAP_DAYS = 3, 7
MAX_EPOCH_SPAN = 10 * 365 * UNITS["d"]  # a measurement of that size varies more
MODERN_SERIALS = (32_874, 73_051)  # 1990 and 2100

type NumberKind = Literal["stamp", "date", "ambiguous"] | None


def classify_numbers(texts: list[str], name: str, has_time_name: bool) -> NumberKind:
    """Classify a column by its distinct cells, in order. Other names need more evidence."""
    if len(texts) < (1 if has_time_name else MIN_UNNAMED_VALUES):
        return None
    if all(re.fullmatch(COMPACT_DATE, text) for text in texts):
        return "date" if len(texts[0]) == len("YYYYMMDD") else "stamp"
    texts = [re.sub(r"\D", "", t) if LONG_GROUPED_NUMBER.fullmatch(t) else t for t in texts]
    numbers = pd.to_numeric([text.replace(",", ".") for text in texts], errors="coerce")
    if 2 * len(values := numbers[~np.isnan(numbers)].astype(float)) <= len(texts):
        return None
    gaps = np.diff(values)
    is_ordered = abs(np.sign(gaps).sum()) >= 0.8 * len(gaps)
    if unit := find_epoch_unit(values):
        if has_time_name:
            return "stamp"
        span = float(np.ptp(values)) * unit.value
        return None if span > MAX_EPOCH_SPAN.value else "stamp" if is_ordered else "ambiguous"
    if find_named_unit(name) is not None:
        return None
    is_clock = _are_times_of_day(values[values % 1 > 0], 1 if has_time_name else MIN_UNNAMED_VALUES)
    gap = np.median(gaps) if len(gaps) > 1 else np.nan
    is_even = is_ordered and 2 * (np.abs(gaps - gap) < JITTER * abs(gap)).sum() > len(gaps)
    is_modern = MODERN_SERIALS[0] <= values.min() and values.max() < MODERN_SERIALS[1]
    is_sequence = is_ordered if has_time_name else is_even and is_modern
    if (is_clock or is_sequence) and are_day_serials(values, name):
        return "stamp" if (values % 1).any() else "date"
    return "ambiguous" if is_even and is_modern and abs(gap) <= MAX_GAP_DAYS else None


def _are_times_of_day(days: Floats, min_count: int) -> bool:
    """A measurement's decimals do not fall on whole seconds or, if rounded, on whole minutes."""
    seconds = days * 86_400
    is_exact = np.allclose(seconds, seconds.round(), rtol=0, atol=0.01)
    is_rounded = np.allclose(seconds, (seconds / 60).round() * 60, rtol=0, atol=0.5)
    return len(days) >= min_count and (is_exact or is_rounded)
