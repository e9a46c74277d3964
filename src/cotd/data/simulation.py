"""A simulated ICU cohort whose true parts are known. It is for demonstrations and tests only."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats
from cotd.data.records import Records

# name: unit, mean, between-patient SD, noise SD, fraction of hours observed
CHANNELS = {
    "heart rate": ("bpm", 84.0, 11.0, 2.8, 0.95),
    "mean pressure": ("mmHg", 80.0, 9.0, 2.8, 0.92),
    "respiratory rate": ("/min", 18.0, 3.0, 1.0, 0.9),
    "SpO2": ("%", 95.0, 1.2, 0.5, 0.9),
    "temperature": ("°C", 37.0, 0.4, 0.12, 0.5),
    "platelets": ("10^9/L", 240.0, 45.0, 7.0, 0.2),
}
DETERIORATION = np.array([6.0, -5.0, 1.8, -0.6, 0.25, -22.0])  # each channel's slow response
EVENT_EFFECTS = [
    [16.0, -22.0, 2.0, 0.0, 0.0, 0.0],  # hypotension
    [9.0, 0.0, 7.0, -5.0, 0.0, 0.0],  # desaturation
    [15.0, 0.0, 3.0, 0.0, 1.3, 0.0],  # fever
]
EVENTS_PER_DAY = 0.25  # of each type


@dataclass(frozen=True)
class Cohort:
    """Records, labelled 1 for a poor outcome, and their true parts (NaN past each length)."""

    records: Records
    static: Floats
    trend: Floats
    event: Floats

    def __getitem__(self, key: Any) -> Cohort:
        index = self.records.resolve_indices(key)
        return Cohort(self.records[index], self.static[index], self.trend[index], self.event[index])


def simulate_icu(patients: int = 600, hours: int = 72, seed: int = 0) -> Cohort:
    """Simulate hourly ICU stays, whose risk rises with deterioration, hypotension and heart rate.

    Args:
        patients: The number of records.
        hours: The maximum length. Each stay lasts at least two thirds of it.
        seed: The random seed.

    Returns:
        A cohort with labelled `records` of six channels, and the true parts: `static` of shape
        (record, channel), and `trend` and `event` of shape (record, channel, time).
    """
    rng = np.random.default_rng(seed)
    units, *columns = zip(*CHANNELS.values(), strict=True)
    level, spread, noise, measured = (np.array(column) for column in columns)
    time = np.arange(hours, dtype=float)
    lengths = rng.integers(-(-2 * hours // 3), hours + 1, patients)
    length_mask = np.where(time < lengths[:, None, None], 1, np.nan)

    static = level + spread * rng.normal(size=(patients, len(level)))
    severity = _sample_drift(rng, (patients, 1), time) * length_mask
    channel_drift = 0.3 * np.abs(DETERIORATION)[:, None] * _sample_drift(rng, static.shape, time)
    trend = DETERIORATION[:, None] * severity + channel_drift
    trend -= np.nanmean(trend, -1, keepdims=True)

    counts = rng.poisson(EVENTS_PER_DAY * lengths[:, None] / 24, (patients, len(EVENT_EFFECTS)))
    patient, event_type = np.indices(counts.shape).reshape(2, -1).repeat(counts.ravel(), axis=1)
    elapsed = time - rng.uniform(0, lengths[patient])[:, None]
    elapsed /= rng.uniform(0.8, 1.25, (len(patient), 1))
    hypotension, fever = np.exp(-(elapsed**2) / 3), np.exp(-(elapsed**2) / 7)
    desaturation = (elapsed > 0) * np.exp(-elapsed.clip(min=0) / 2)
    shapes = hypotension, desaturation, fever
    curves = np.choose(event_type[:, None], shapes) * rng.uniform(0.7, 1.4, (len(patient), 1))
    event = np.zeros_like(trend)
    np.add.at(event, patient, np.array(EVENT_EFFECTS)[event_type, :, None] * curves[:, None])

    values = static[..., None] + trend + event + noise[:, None] * rng.normal(size=trend.shape)
    values[rng.random(values.shape) > measured[:, None]] = np.nan
    severity_change = severity[np.arange(patients), 0, lengths - 1] - np.nanmean(severity[:, 0], -1)
    heart_rate = (static - level)[:, 0] / spread[0]
    risk = -3.2 + 1.7 * severity_change + 1.2 * counts[:, 0] + 0.6 * heart_rate
    labels, ids = rng.logistic(size=patients) < risk, [f"sim-{i:04d}" for i in range(patients)]
    schema: Any = {"channels": list(CHANNELS), "units": dict(zip(CHANNELS, units, strict=True))}
    records = Records.from_array(values, ids=ids, lengths=lengths, step="1h", **schema)
    records = replace(records, record_labels=labels.astype(int))
    return Cohort(records, static, trend, event * length_mask)


def decompose_by_running_median(records: Records, window: int) -> tuple[Floats, Floats, Floats]:
    """Baseline method: a running median, with residuals over 2.5 robust SDs as events."""
    values = records.to_array()
    length_mask = np.where(np.arange(values.shape[-1]) < records.lengths[:, None, None], 1, np.nan)
    series = pd.DataFrame(values.reshape(-1, values.shape[-1]).T)
    median = series.rolling(window, min_periods=1, center=True).median()
    smooth = median.interpolate(limit_direction="both").to_numpy().T.reshape(values.shape)
    channel_means = np.nanmean(values, (0, 2), keepdims=True)
    smooth = np.where(np.isnan(smooth), channel_means, smooth) * length_mask
    static, residual = np.nanmean(smooth, -1), values - smooth
    magnitudes = np.where(residual == 0, np.nan, np.abs(residual))
    deviation = 1.4826 * np.nanmedian(magnitudes, (0, 2), keepdims=True)
    event = np.where(magnitudes > 2.5 * deviation, residual, 0) * length_mask
    return static, smooth - static[..., None], event


def compute_part_errors(parts: tuple[Floats, Floats, Floats], truth: Cohort) -> dict[str, float]:
    """Return each part's mean squared error divided by its variance, on standardized channels."""
    scale, errors = np.nanstd(truth.records.rows, axis=0)[:, None], {}
    for name, estimate in zip(("static", "trend", "event"), parts, strict=True):
        true, estimate = (np.atleast_3d(part) / scale for part in (getattr(truth, name), estimate))
        variance = np.nanvar(true, axis=(0, 2)).mean()
        errors[name] = float(np.nanmean((estimate - true) ** 2) / variance)
    return errors


def _sample_drift(rng: np.random.Generator, shape: tuple[int, ...], time: Floats) -> Floats:
    """Sample sums of four low-frequency sinusoids, with unit variance."""
    period, phase = rng.uniform(50, 200, (*shape, 4, 1)), rng.random((*shape, 4, 1))
    return np.sin(2 * np.pi * (time / period + phase)).sum(-2) / np.sqrt(2)
