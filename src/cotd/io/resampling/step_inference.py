"""Inferring the sampling interval of timed readings."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from cotd._utils.durations import UNITS, format_duration, parse_duration
from cotd._utils.ragged import Floats, Indices
from cotd.config import ReadOptions
from cotd.errors import DataError, format_option
from cotd.io.parsing.times import TimeKind
from cotd.io.readings import Block, Readings, is_sorted

JITTER = 0.2  # of a step
SIMULTANEOUS_GAP = 0.02  # of a step: a long table may time each channel of one sample separately
MIN_REGULAR_SHARE = 0.97  # of the gaps, that are whole steps
MIN_SINGLE_STEP_SHARE = 0.2  # of the gaps, that are one step
SAMPLE_ROWS = 200_000
MIN_GAP_COUNT = 12  # needed to show that a file's step differs from the model's
LONG_GAP = 24.5  # steps; nine gaps in ten must be shorter
MAX_HYSTERESIS = 0.3  # of a step, past the half step at which a drifting clock is corrected
ROUND_SECONDS = np.array(
    [0.001, 0.002, 0.004, 0.005, 0.01, 0.02, 0.025, 0.04, 0.05, 0.1, 0.2, 0.25, 0.5]
    + [unit * count for unit in (1, 60) for count in (1, 2, 3, 5, 10, 15, 20, 30)]
    + [3600 * hours for hours in (1, 2, 3, 4, 6, 8, 12, 24, 7 * 24, 14 * 24)]
)
ROUND_NUMBERS = np.outer(10.0 ** np.arange(-6, 10), [1, 1.5, 2, 2.5, 3, 5, 6]).ravel()


class UniqueTimes:
    """The distinct times of each record, in order, and the gaps between them."""

    def __init__(self, blocks: list[Block]) -> None:
        record = np.concatenate([block.record for block in blocks])
        time = np.concatenate([block.time for block in blocks])
        self._order = slice(None) if is_sorted(record, time) else np.lexsort((time, record))
        record, time = record[self._order], time[self._order]
        self._is_first = np.ones(len(time), bool)
        self._is_first[1:] = (record[1:] != record[:-1]) | (time[1:] != time[:-1])
        self.record, self.time = record[self._is_first], time[self._is_first]
        self.gaps: Floats = np.diff(self.time)[self.record[1:] == self.record[:-1]]

    def compute_inverse(self) -> Indices:
        """Return each row's index into `time`."""
        inverse = np.empty(len(self._is_first), np.intp)
        inverse[self._order] = np.cumsum(self._is_first) - 1
        return inverse

    def assign_steps(self, position: Floats) -> Indices:
        """Round positions to steps, so that jitter around a half step never merges two readings."""
        gap = np.diff(position, prepend=np.nan)
        whole = np.round(gap)
        follows = (np.abs(gap - whole) <= JITTER) & (np.diff(self.record, prepend=-1) == 0)
        cumulative_steps = np.cumsum(np.where(follows, whole, 0))
        anchor = np.maximum.accumulate(np.where(follows, 0, np.arange(len(gap))))
        step = np.round(position[anchor]) + cumulative_steps - cumulative_steps[anchor]
        # A drifting clock is corrected by whole steps, where it passes a half step for good.
        drift = position - step
        nearest = np.round(drift)
        jitter = np.quantile(np.abs(gap - whole)[follows], 0.75) if follows.any() else 0
        is_settled = np.abs(drift - nearest) <= 0.5 - min(3 * jitter, MAX_HYSTERESIS)
        is_settled |= ~follows
        is_settled |= nearest == pd.Series(nearest).where(is_settled).bfill().to_numpy()
        return (step + pd.Series(nearest).where(is_settled).ffill().to_numpy()).astype(np.intp)


def is_regular(gaps: Floats, stride: float, max_simultaneous: int) -> bool:
    """Test whether nearly every gap is an integer multiple of `stride`."""
    ratio = gaps / stride
    distinct_gaps = ratio[ratio > SIMULTANEOUS_GAP]
    allowed = (max_simultaneous - 1) * 2 * len(distinct_gaps) + (1 - MIN_REGULAR_SHARE) * len(ratio)
    if len(ratio) - len(distinct_gaps) > allowed:
        return False
    whole = np.abs(distinct_gaps - np.maximum(np.round(distinct_gaps), 1)) <= JITTER
    return bool(whole.sum() >= MIN_REGULAR_SHARE * len(distinct_gaps))


def round_stride(stride: float, kind: TimeKind) -> float:
    choices = ROUND_NUMBERS if kind.unit is None else ROUND_SECONDS * (UNITS["s"] / kind.unit)
    return float(choices[np.abs(np.log(choices / stride)).argmin()])


def infer_stride(gaps: Floats, kind: TimeKind, max_simultaneous: int) -> float | None:
    """Return the stride of data that is regular up to jitter, or None."""
    quantiles = np.quantile(gaps, [0.9, 0.75, 0.5, 0.25, 0.05], method="lower")
    for candidate in np.unique(quantiles)[::-1]:
        near = gaps[np.abs(gaps / candidate - 1) <= JITTER]
        near = gaps[np.abs(gaps / np.median(near) - 1) <= JITTER]
        stride = float(near.mean())
        rounded = round_stride(stride, kind)
        tolerance = 3 * near.std() / np.sqrt(len(near)) + 0.002 * stride
        stride = rounded if abs(rounded - stride) <= tolerance else float(f"{stride:.9g}")
        # Irregular times that were rounded to the minute are all whole minutes too.
        distinct_gaps = gaps[gaps > SIMULTANEOUS_GAP * stride]
        is_common = len(near) >= MIN_SINGLE_STEP_SHARE * len(distinct_gaps)
        if len(near) == 1:  # jitter is unknown, so the other gaps must be exact multiples
            ratios = distinct_gaps / stride
            is_common &= np.allclose(ratios, np.round(ratios), 0, SIMULTANEOUS_GAP)
        is_dense = (distinct_gaps > LONG_GAP * stride).sum() <= max(0.1 * len(distinct_gaps), 2)
        if is_common and is_dense and is_regular(gaps, stride, max_simultaneous):
            return stride
    return None


def infer_common_stride(blocks: list[Block], kind: TimeKind) -> float | None:
    """Return the longest stride of the regular signals, up to an hour if there is one."""
    largest: dict[tuple[str, ...], Block] = {}
    for block in sorted(blocks, key=lambda block: len(block.time)):
        largest[tuple(block.channels)] = block
    strides = []
    for block in largest.values():
        gaps = UniqueTimes([block.select_rows(np.arange(min(len(block.time), SAMPLE_ROWS)))]).gaps
        if len(gaps) > 1 and (stride := infer_stride(gaps, kind, 1)):
            strides.append(stride)
    hour = np.inf if kind.unit is None else UNITS["h"] / kind.unit
    return max([stride for stride in strides if stride <= hour], default=min(strides, default=None))


def select_stride(
    gaps: Floats, kind: TimeKind, options: ReadOptions, max_simultaneous: int
) -> float:
    step, model_stride = options.usual_step, None
    if step and isinstance(parse_duration(step, ""), float) == (kind.unit is None):
        model_stride = kind.convert_duration(step, "the model's step")
        if len(gaps) < MIN_GAP_COUNT and is_regular(gaps, model_stride, max_simultaneous):
            return model_stride
    if not len(gaps):
        if not kind.has_timestamps:
            return 1.0
        cause, typical = "no record has two times", UNITS["h"] / kind.unit
    elif stride := infer_stride(gaps, kind, max_simultaneous):
        return model_stride if model_stride and abs(stride / model_stride - 1) < 0.02 else stride
    else:
        cause, typical = "the readings are irregular", round_stride(float(np.median(gaps)), kind)
    suggestion = kind.convert_stride(model_stride or typical) or 1.0
    option = format_option("step", format_duration(suggestion))
    raise DataError(f"{cause}, so the step cannot be inferred. Choose one, such as {option}")


def infer_time_unit(readings: Readings, options: ReadOptions) -> TimeKind:
    """Take the unit of unitless times from `step`, such as "15min", if their stride matches."""
    kind, step = readings.kind, parse_duration(options.step or 1, "step")
    if kind.unit is not None or isinstance(step, float):
        return kind
    if kind.is_row_index:
        return replace(kind, unit=step)
    unit = re.sub(r"^[\d.]+", "", options.step or "")
    gaps = np.concatenate([UniqueTimes([block]).gaps for block in readings.blocks])
    if unit in UNITS and len(gaps) and infer_stride(gaps, kind, 1) == step / UNITS[unit]:
        readings.learned["time_unit"] = unit
        return replace(kind, unit=UNITS[unit])
    return kind
