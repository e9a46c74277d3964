"""Finding the periods that a cohort's records share, as lines in their mean periodogram."""

import numpy as np
import pandas as pd

from cotd._utils.durations import Duration
from cotd._utils.ragged import Floats, enumerate_steps, pad_segments
from cotd.training.batches import Segments

PERIOD_RANGE = 4, 12_000  # in steps
MIN_DURATION = pd.Timedelta("10min")  # faster rhythms, such as gait, have no steady period
CALENDAR_PERIODS = pd.Timedelta("1D"), pd.Timedelta("7D")
MIN_CYCLES, MAX_CYCLES, MAX_PERIOD_COUNT = 3, 16, 2  # the cycles are those in one segment
OVERSAMPLING, SAMPLE_CELLS, TAPER_SHARE = 8, 500_000, 0.125
NEIGHBOUR_BINS = (1.5, 2.0, 2.5)  # where a line's background is measured, on each side
MIN_UNEXPECTED_SCORE = 2.0  # any other period is one of many tested, so it needs a stronger line
MIN_POWER_RATIO, MIN_VARIANCE_SHARE, SIGNIFICANCE = 2.0, 0.005, 4.5


def find_periods(data: Segments, median_length: float, step: Duration | None) -> list[float]:
    """Return up to two periods in steps, in ascending order."""
    min_period, max_period = PERIOD_RANGE[0], PERIOD_RANGE[1]
    calendar = []
    if isinstance(step, pd.Timedelta):
        min_period = max(min_period, MIN_DURATION / step)
        calendar = [period / step for period in CALENDAR_PERIODS]
    full_length = int(min(median_length, MAX_CYCLES * max_period))
    lines, length, min_cycles = [], full_length, MIN_CYCLES
    # Each period is tested in segments of a few cycles, over which a real rhythm keeps its phase.
    while min_period <= min(length / min_cycles, max_period):
        scores = _score_lines(data, length)
        for index in np.flatnonzero((scores > 1) & (scores == _find_local_maxima(scores))):
            cycles = index / OVERSAMPLING
            is_in_band = min_cycles - 0.25 <= cycles < MAX_CYCLES + 0.25
            if is_in_band and min_period <= length / cycles <= max_period:
                lines.append((scores[index], length / cycles, cycles))
        length, min_cycles = length // 2, MAX_CYCLES // 2
    if not lines:
        return []
    power = _compute_periodograms(data, full_length)[0].sum(0)
    full_scores = _score_lines(data, full_length)
    periods: list[float] = []
    for score, period, cycles in sorted(lines, reverse=True):
        nearby = OVERSAMPLING * full_length / period * (1 + np.array([-0.25, 0.25]) / cycles)
        first, last = nearby.round().astype(int)
        index = first + power[first : last + 1].argmax()
        period = OVERSAMPLING * full_length / index
        # In short segments, a band of different periods looks like one line.
        is_strong = score > MIN_UNEXPECTED_SCORE and full_scores[index] > 1
        tolerance = max(0.25 * period / full_length, 0.01)
        # A daily rhythm may show only a harmonic.
        multiples = [(each, k * period) for each in calendar for k in (1, 2, 3)]
        matches = (each for each, near in multiples if abs(near / each - 1) < tolerance)
        period = next((each for each in matches if each <= max_period), period)
        is_new = not any(_is_harmonic(period, each) for each in periods)
        if period in calendar or (is_new and is_strong):
            others = [
                each for each in periods if each in calendar or not _is_harmonic(each, period)
            ]
            periods = list(dict.fromkeys([*others, float(period)]))
    return sorted(periods[:MAX_PERIOD_COUNT])


def _is_harmonic(period: float, fundamental: float) -> bool:
    ratio = fundamental / period
    return abs(ratio / max(round(ratio), 1) - 1) < 0.02


def _find_local_maxima(scores: Floats) -> Floats:
    """Return the highest score within one bin of each frequency, along the last axis."""
    from scipy.ndimage import maximum_filter1d  # slow to import, and only fitting needs it

    return maximum_filter1d(scores, 2 * OVERSAMPLING + 1, mode="constant")


def _compute_periodograms(data: Segments, length: int) -> tuple[Floats, Floats]:
    """Return the (channel, frequency) mean power of segments of `length`, and their counts."""
    counts = (1.1 * data.lengths // length).astype(int)  # a slightly shorter record counts too
    owners, starts = np.arange(len(data)).repeat(counts), enumerate_steps(counts) * length
    stride = len(owners) * length * data.rows.shape[1] // SAMPLE_CELLS + 1
    owners, starts = owners[::stride], starts[::stride]
    lengths = np.clip(data.lengths[owners] - starts, 0, length)
    values = pad_segments(data.rows, data.first_rows[owners] + starts, lengths, length)
    time, totals = np.linspace(-1, 1, length), []
    taper = np.sin(np.pi / 2 * np.minimum((1 - np.abs(time)) / (2 * TAPER_SHARE), 1)) ** 2
    is_usable = (~np.isnan(values)).sum(2) >= MIN_CYCLES * PERIOD_RANGE[0]
    for series, usable in zip(values.swapaxes(0, 1), is_usable.T, strict=True):
        series = series[usable]
        # Zeros in the gaps would turn a regular schedule of readings into a line.
        for row, observed in zip(series, ~np.isnan(series), strict=True):
            row[:] = np.interp(time, time[observed], row[observed])
        series -= series.mean(1, keepdims=True) + np.outer(series @ time / (time @ time), time)
        power = np.abs(np.fft.rfft(series * taper, OVERSAMPLING * length)) ** 2
        totals.append((power / (power.sum(1, keepdims=True) + 1e-9)).sum(0))
    segment_counts = np.maximum(is_usable.sum(0), 1.0)[:, None]
    return OVERSAMPLING * np.array(totals) / segment_counts, segment_counts


def _score_lines(data: Segments, length: int) -> Floats:
    """Return each frequency's power over its neighbours', as a share of the ratio that it needs."""
    power, segment_counts = _compute_periodograms(data, length)
    offsets = (OVERSAMPLING * np.array(NEIGHBOUR_BINS)).astype(int)
    lower, upper = (np.mean([np.roll(power, s * n, 1) for n in offsets], 0) for s in (1, -1))
    ratios = power / ((lower + upper) / 2 + 1e-12)
    # A mean of few periodograms is noisy, so their ratio must be larger.
    min_ratios = np.maximum(np.exp(SIGNIFICANCE / np.sqrt(segment_counts)), MIN_POWER_RATIO)
    is_line = (power >= MIN_VARIANCE_SHARE) & (power >= _find_local_maxima(power))
    return (ratios / min_ratios * is_line).max(0)
