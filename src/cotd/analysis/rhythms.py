"""The standard measures of a rhythm, from the observed values at the model's periods.

MESOR, amplitude and acrophase are those of the single cosinor (Cornelissen, Theor Biol Med Model
11:16, 2014). The others are nonparametric (Van Someren et al., Chronobiol Int 16(4), 1999).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter1d

from cotd._utils.durations import UNITS, Duration, format_duration
from cotd._utils.ragged import Floats
from cotd.data.clock import FIRST_MONDAY
from cotd.data.records import Records
from cotd.errors import emit_warning
from cotd.estimators.loading import Model

BIN_COUNT, LEAST_ACTIVE_BINS, MOST_ACTIVE_BINS = 24, 5, 10  # hours, if the period is a day
COLUMNS = ["id", "channel", "period", "mesor", "amplitude", "acrophase"]
COLUMNS += ["interdaily_stability", "intradaily_variability", "l5", "m10", "relative_amplitude"]


def compute_rhythm_metrics(model: Model, X: Any) -> pd.DataFrame:
    """Measure each record's rhythms, at the periods that the model has.

    Args:
        model: A fitted model with the default preset.
        X: `Records`, or an array of shape (record, channel, time).

    Returns:
        A row for each record, channel and period: id, channel, period, mesor, amplitude, acrophase,
        interdaily_stability, intradaily_variability, l5, m10 and relative_amplitude. The acrophase
        is the time of the peak: in hours after local midnight (Monday's, for a week) if there are
        timestamps, and otherwise after time zero, in hours or in steps if those have no unit. A
        measure is NaN if the values span too few cycles: one for the cosinor, and else two.
    """
    return pd.concat(iterate_rhythm_metrics(model, X), ignore_index=True)


def iterate_rhythm_metrics(model: Model, X: Any) -> Iterator[pd.DataFrame]:
    """Yield the rows of `compute_rhythm_metrics`, a thousand records at a time."""
    periods, records = model.vae_.periods_, model.vae_.open_stream(X).records
    if not periods:
        emit_warning(
            "the model found no rhythm; to measure one anyway, fit it with periods=['24h']"
        )
    for start in range(0, len(records), 1000):
        indices = range(start, min(start + 1000, len(records))) if periods else ()
        rows = [row for index in indices for row in _measure_record(records[index], periods)]
        yield pd.DataFrame(rows, columns=COLUMNS)


def _measure_record(record: Records, periods: list[Duration]) -> Iterator[tuple[Any, ...]]:
    clock, steps = record.clock, np.arange(len(record.rows))
    times: Any = clock.get_start_times(0 * steps, steps)
    unit: Any = UNITS["h"] if isinstance(record.step, pd.Timedelta) else 1.0
    step = record.step / unit if isinstance(record.step, pd.Timedelta) else 1.0
    if clock.has_timestamps:  # the wall clock, which daylight saving moves
        hours = np.asarray((times.tz_localize(None) - FIRST_MONDAY) / unit)
    else:
        hours = np.asarray(times) / clock.stride * step
    for channel, values in zip(record.channels, record.rows.T, strict=True):
        observed = ~np.isnan(values)
        for period in periods:
            cycles, length = hours[observed] / (period / unit), period / unit
            span = np.ptp(cycles) + step / length + 1e-9 if observed.any() else 0
            mesor, amplitude, phase = np.full(3, np.nan)
            if span >= 1:
                # The mean over a step lags its start by half of it.
                centres = cycles + clock.binned * step / length / 2
                mesor, amplitude, phase = _fit_cosinor(centres, values[observed])
            others = (np.nan,) * 5
            if span >= 2:
                bin_count = min(BIN_COUNT, int(length / step + 1e-9))
                others = _compute_nonparametric(cycles, values[observed], bin_count)
            key = record.ids[0], channel, format_duration(period)
            yield *key, mesor, amplitude, phase * length, *others


def _fit_cosinor(cycles: Floats, values: Floats) -> tuple[float, float, float]:
    """Return the MESOR, the amplitude, and the time of the peak as a share of the period."""
    angles = 2 * np.pi * (cycles % 1)
    design = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], 1)
    (mesor, cosine, sine), _, rank, _ = np.linalg.lstsq(design, values.astype(float), rcond=1e-6)
    if rank < 3:
        return np.nan, np.nan, np.nan
    phase = np.arctan2(sine, cosine) / (2 * np.pi) % 1 if np.ptp(values) else np.nan
    return mesor, np.hypot(cosine, sine), phase


def _compute_nonparametric(cycles: Floats, values: Floats, bin_count: int) -> tuple[Any, ...]:
    """Return the stability, variability, L5, M10 and relative amplitude. Empty bins are skipped."""
    bins = np.floor(cycles * bin_count + 1e-6).astype(int)
    means = pd.Series(values, dtype=float).groupby(bins).mean()
    phases, variance = means.index % bin_count, means.var(ddof=0) or np.nan
    profile = means.groupby(phases).mean().reindex(range(bin_count))
    stability = ((profile - means.mean()) ** 2).mean() / variance
    variability = (means.diff()[means.index.diff() == 1] ** 2).mean() / variance
    low = high = np.nan
    if profile.notna().all():
        sizes = (round(n * bin_count / BIN_COUNT) for n in (LEAST_ACTIVE_BINS, MOST_ACTIVE_BINS))
        lows, highs = (uniform_filter1d(profile.to_numpy(), size, mode="wrap") for size in sizes)
        low, high = lows.min(), highs.max()
    return stability, variability, low, high, (high - low) / (high + low or np.nan)
