"""Choosing the knot spacing, event width and periods, from the user's settings or the data."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from cotd._utils.durations import Duration, count_steps
from cotd._utils.ragged import Floats, enumerate_steps
from cotd.config import ModelOptions
from cotd.errors import CotdError
from cotd.pipeline.periods import PERIOD_RANGE, find_periods
from cotd.training.batches import Segments

KNOTS_PER_RECORD, MIN_SPACING_IN_DURATIONS, MAX_SPACING_IN_DURATIONS = 12, 0.75, 1.0
KNOTS_PER_PERIOD, MAX_PERIODIC_SPACING = 6, 1024
HARMONIC_COUNT, MAX_FREQUENCY, DURATIONS_PER_PERIOD = 4, 1 / 3, 4
# The standard deviations of the fixed atoms: a share of the width, and a minimum in steps.
FIXED_DEVIATIONS, SCALE_FREE_DEVIATIONS = ((1 / 16, 0.5), (1 / 7, 0.9)), ((1 / 3.5, 1.5),)
WINDOW_KNOTS, WINDOW_EVENTS, WINDOW_RANGE = 8, 3, (12, 128)
SLOW_WIDTH, MIN_ROUGH_PAIR_COUNT = 12, 100
LAGS_PER_RECORD, MAX_LAG, MIN_LAG_COUNT = 2.5, 512, 4
MAX_SLOPE, MAX_SLOPE_INCREASE, MIN_LATE_SLOPE = 0.8, 0.15, 0.15
MAX_REPEATS = 0.4  # the share of changes that are zero; with more, a channel holds its values
SPACING_RANGE, WIDTH_RANGE = (3, 128), (4, 32)  # the defaults stay within these, in steps
MAX_WIDTH_IN_KNOTS, MAX_SCALE = 12, 100_000
EXCERPT_COUNT, EXCERPT_STEPS, EXCERPT_CHANNELS = 48, 4096, 4
MIN_PULSE_COUNT, MIN_PERIOD = 3, WIDTH_RANGE[1]  # in an excerpt, and in steps
MAX_PULSE_PERIOD = pd.Timedelta("10s")  # what repeats more slowly, such as meals, is several events
MIN_KURTOSIS, MIN_CORRELATION, MIN_SHARE = 6.0, 0.3, 0.5
MIN_SMOOTH_STEP = pd.Timedelta("30s")  # what is sampled faster, such as gait, oscillates
DURATION_IN_LAGS = 2.25  # makes the duration of a Gaussian five standard deviations
MIN_PAIR_COUNT, MIN_SMOOTHNESS, SAMPLE_CELLS = 500, 1.5, 400_000


def get_given_scales(step: Duration | None, options: ModelOptions) -> dict[str, int]:
    """Return the scales that the user chose, in steps."""
    given = {}
    for name in ("trend_scale", "event_scale"):
        if (scale := getattr(options, name)) is not None:
            steps = count_steps(scale, step, name)
            if not 1 <= round(steps, 6) <= MAX_SCALE:
                raise CotdError(f"{name} is {steps:g} steps; it must be from 1 to {MAX_SCALE:,}")
            given[name] = round(steps)
    return given


def get_given_periods(step: Duration | None, options: ModelOptions) -> list[float]:
    periods = sorted({count_steps(period, step, "periods") for period in options.periods or ()})
    for steps in periods:
        if not PERIOD_RANGE[0] <= steps <= PERIOD_RANGE[1]:
            limits = "from {} to {:,}; read the data with another step".format(*PERIOD_RANGE)
            raise CotdError(f"periods has one of {steps:g} steps; each must be {limits}")
    return periods


@dataclass(frozen=True)
class Scales:
    """In steps."""

    knot_spacing: int
    event_width: int
    window_steps: int  # of the trailing window in early warning
    periods: list[float]
    frequencies: list[float]  # of their harmonics, in cycles per step
    has_pulses: bool
    is_scale_free: bool  # no scale separates the trend from the events, so it is set slow

    @property
    def fixed_atom_deviations(self) -> list[float]:
        shares = FIXED_DEVIATIONS + SCALE_FREE_DEVIATIONS * self.is_scale_free
        return [max(share * self.event_width, minimum) for share, minimum in shares]


class ScaleEvidence(NamedTuple):
    """What the data shows about its scales, in steps."""

    pulse_period: int | None
    periods: list[float]
    duration: int | None
    has_rising_variogram: Callable[[], bool]  # deferred, since few cohorts need it


def _get_default_spacing(median_length: float) -> float:
    return np.clip(median_length / KNOTS_PER_RECORD, *SPACING_RANGE)


def measure_scale_evidence(
    data: Segments, median_length: float, step: Duration | None, options: ModelOptions
) -> ScaleEvidence:
    periods, pulse_period = get_given_periods(step, options), _estimate_pulse_period(data, step)
    if options.periods is None and not pulse_period:
        periods = find_periods(data, median_length, step)
    max_duration = int(_get_default_spacing(median_length) / MIN_SPACING_IN_DURATIONS)
    duration = _estimate_duration(data, step, max_duration)
    test_variogram = partial(_is_scale_free, data, step, median_length)
    return ScaleEvidence(pulse_period, periods, duration, test_variogram)


def choose_scales(
    evidence: ScaleEvidence, median_length: float, step: Duration | None, options: ModelOptions
) -> Scales:
    given = get_given_scales(step, options)
    pulse_period, periods, duration, has_rising_variogram = evidence
    if pulse_period and "event_scale" not in given:
        given["event_scale"] = min(pulse_period, 4 * given.get("trend_scale", pulse_period))
    spacing, width = _get_default_spacing(median_length), median_length / 6
    if duration and periods and duration > periods[0] / DURATIONS_PER_PERIOD:
        duration = None  # it is that of the rhythm itself
    if duration:
        spacing, width = min(spacing, MAX_SPACING_IN_DURATIONS * duration), min(width, duration)
    if periods:  # a chunk must hold many cycles, and an event must be shorter than one
        # With knots much closer than a period, the drift would take the rhythm.
        knot_count = KNOTS_PER_PERIOD if duration else 1
        min_spacing = max(periods[-1] / KNOTS_PER_PERIOD, periods[0] / knot_count)
        spacing = max(spacing, min(min_spacing, MAX_PERIODIC_SPACING))
        width = min(width, periods[0])
    spacing = given.get("trend_scale", round(max(spacing, given.get("event_scale", 0) / 2)))
    width = given.get("event_scale", round(np.clip(min(width, 4 * spacing), *WIDTH_RANGE)))
    if width > MAX_WIDTH_IN_KNOTS * spacing:
        problem = f"event_scale ({width} steps) is over {MAX_WIDTH_IN_KNOTS} times trend_scale"
        raise CotdError(f"{problem} ({spacing}), so events would be slower than the trend")
    window = int(np.clip(max(WINDOW_KNOTS * spacing, WINDOW_EVENTS * width), *WINDOW_RANGE))
    slow_width = max(width, round(min(median_length / 4, SLOW_WIDTH)))
    slow_width = given.get("event_scale", slow_width)
    slow_spacing = given.get("trend_scale", 4 * min(slow_width, SLOW_WIDTH))
    is_eligible = not (periods or duration) and (
        "trend_scale" in given or slow_spacing > 2 * spacing
    )
    is_scale_free = is_eligible and has_rising_variogram()
    if is_scale_free:
        spacing, width = slow_spacing, min(slow_width, MAX_WIDTH_IN_KNOTS * slow_spacing)
    # Faster harmonics would take the average of events that recur on a schedule, as meals do.
    max_frequency = 1 / (DURATIONS_PER_PERIOD * duration) if duration else MAX_FREQUENCY
    multiples = ((k, k / period) for period in periods for k in range(1, HARMONIC_COUNT + 1))
    frequencies = sorted(
        {round(each, 15) for k, each in multiples if k == 1 or each <= max_frequency}
    )
    return Scales(spacing, width, window, periods, frequencies, bool(pulse_period), is_scale_free)


def _sample_changes(data: Segments, lags: Iterable[int]) -> Iterator[pd.DataFrame]:
    """Yield the (pair, channel) changes over each of `lags`, within a sample of the records."""
    excerpts = data.crop_segments(EXCERPT_STEPS)
    sample = excerpts[np.arange(0, len(excerpts), data.rows.size // SAMPLE_CELLS + 1)].pack_rows()
    values, steps = pd.DataFrame(sample.rows), enumerate_steps(sample.lengths)
    return (values.diff(lag)[steps >= lag] for lag in lags)


def _is_slow(step: Duration | None) -> bool:
    return isinstance(step, pd.Timedelta) and step >= MIN_SMOOTH_STEP


def _is_scale_free(data: Segments, step: Duration | None, median_length: float) -> bool:
    """Whether the variogram keeps rising, at a log-log slope that is moderate and never grows.

    In vital signs it does. A smooth trend makes it steeper at long lags, and so do smooth events
    at short ones. Its estimator is the robust one of Cressie and Hawkins (Math Geol 12, 1980).
    """
    lags = 2 ** np.arange(int(np.log2(min(median_length / LAGS_PER_RECORD, MAX_LAG))) + 1)
    if not _is_slow(step) or len(lags) < MIN_LAG_COUNT:
        return False
    roots, counts, repeats = [], [], []
    for changes in _sample_changes(data, lags):
        roots.append((changes.abs() ** 0.5).mean())
        counts.append(changes.count())
        repeats.append((changes == 0).sum() / counts[-1])
    is_usable = (np.min(counts, 0) >= MIN_ROUGH_PAIR_COUNT) & (np.max(repeats, 0) < MAX_REPEATS)
    if not is_usable.any():
        return False
    by_channel = 4 * np.diff(np.log2(np.array(roots)[:, is_usable]), axis=0)
    slopes = np.average(by_channel, 1, counts[0][is_usable])
    is_concave = (slopes - np.minimum.accumulate(slopes)).max() <= MAX_SLOPE_INCREASE
    return bool(is_concave and slopes.max() <= MAX_SLOPE and slopes[-2:].mean() >= MIN_LATE_SLOPE)


def _estimate_pulse_period(data: Segments, step: Duration | None) -> int | None:
    """Return the median period in steps, if most excerpts pulse at one over `MIN_PERIOD`."""
    max_period = MAX_PULSE_PERIOD / step if isinstance(step, pd.Timedelta) else np.inf
    if max_period <= MIN_PERIOD:
        return None
    excerpts = data.crop_segments(EXCERPT_STEPS)
    excerpts = excerpts[np.flatnonzero(excerpts.lengths > 2 * MIN_PULSE_COUNT * MIN_PERIOD)]
    sample = excerpts[np.arange(0, len(excerpts), max(len(excerpts) // EXCERPT_COUNT, 1))]
    periods = [
        _find_envelope_period(column)
        for first_row, length in zip(sample.first_rows, sample.lengths, strict=True)
        for column in data.rows[first_row : first_row + length, :EXCERPT_CHANNELS].T
    ]
    found = [period for period in periods if period and period <= max_period]
    return int(np.median(found)) if len(found) > MIN_SHARE * len(periods) else None


def _find_envelope_period(series: Floats) -> int | None:
    power = np.nan_to_num(series[2:] - series[:-2]).astype(float) ** 2
    if np.mean(power**2) <= MIN_KURTOSIS * np.mean(power) ** 2:
        return None
    envelope = np.sqrt(np.convolve(power, np.hanning(MIN_PERIOD), "same"))
    spectrum = np.abs(np.fft.rfft(envelope - envelope.mean(), 2 * len(envelope))) ** 2
    correlation = np.fft.irfft(spectrum)[: len(envelope) // MIN_PULSE_COUNT]
    later = correlation[np.argmax(np.append(correlation, 0) <= 0) :]  # from its first zero
    if not len(later) or later.max() < MIN_CORRELATION * correlation[0]:
        return None
    # The first strong peak, since multiples of the period score almost as well.
    peaks = (later[1:-1] >= np.maximum(later[:-2], later[2:])) & (later[1:-1] > 0.6 * later.max())
    period = len(correlation) - len(later) + 1 + int(np.argmax(peaks))
    return period if peaks.any() and period > MIN_PERIOD else None


def _estimate_duration(data: Segments, step: Duration | None, max_duration: int) -> int | None:
    """Return the steps of a typical rise and fall, if most channels are smooth and have one.

    The variogram over its lag falls with the lag in noise, and is flat in a random walk. In a
    smooth signal it peaks.
    """
    if not _is_slow(step):
        return None
    lags = np.arange(1, int(max_duration / DURATION_IN_LAGS) + 2)
    rates = []
    for lag, changes in zip(lags, _sample_changes(data, lags), strict=True):
        rates.append((changes**2).mean().where(changes.count() >= MIN_PAIR_COUNT) / lag)
    table = pd.DataFrame(rates, lags).dropna(axis=1, how="all")
    peaks = table.idxmax()
    found = peaks[(table.max() > MIN_SMOOTHNESS * table.bfill().iloc[0]) & (peaks < lags[-1])]
    return round(DURATION_IN_LAGS * found.median()) if len(found) > MIN_SHARE * len(peaks) else None
