"""Simulated personal rhythms with drift, shifts, bumps and gaps, and the scoring of shifts."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

import cotd

TOLERANCE_STEPS = 3


@dataclass(frozen=True)
class RhythmCohort:
    records: cotd.Records
    periodic: np.ndarray  # (record, channel, time)
    onsets: list[np.ndarray]  # of the shifts, for each record and channel in turn


@dataclass(frozen=True)
class RhythmFamily:
    channels: int
    period: int  # steps in a day
    days: int
    noise: float
    correlation: float
    missing: float

    def simulate_cohort(self, count: int, seed: int) -> RhythmCohort:
        rng, time = np.random.default_rng(seed), np.arange(self.period * self.days)
        shape = count, self.channels, len(time)
        periodic = sum(
            size * rng.uniform(0.5, 1.5, (*shape[:2], 1))
            * np.cos(2 * np.pi * (k * time / self.period + rng.random((*shape[:2], 1))))
            for k, size in enumerate((1, 0.4, 0.2), 1)
        )  # fmt: skip
        drift = gaussian_filter1d(rng.normal(size=shape), 1.5 * self.period)
        white = rng.normal(size=shape) * self.noise * np.sqrt(1 - self.correlation**2)
        values = rng.normal(size=(*shape[:2], 1)) + periodic + 0.5 * drift / drift.std()
        values += lfilter([1], [1, -self.correlation], white)
        onsets = []
        for series in values.reshape(-1, len(time)):
            days = rng.choice(np.arange(1, self.days - 1, 2), rng.integers(3), replace=False)
            onsets.append(days * self.period + rng.integers(self.period, size=len(days)))
            for onset in onsets[-1]:
                series[onset:] += rng.choice([-1, 1]) * rng.uniform(1, 2.5)
            for peak in rng.uniform(0, len(time), rng.poisson(self.days / 4)):
                bump = np.exp(-(((time - peak) / rng.uniform(1, 3)) ** 2) / 2)
                series += rng.choice([-1, 1]) * rng.uniform(1.5, 3) * bump
            start = rng.integers(len(time))
            series[start : start + self.period // 3] = np.nan
        values[rng.random(shape) < self.missing] = np.nan
        step, lengths = pd.Timedelta("1D") / self.period, [len(time)] * count
        return RhythmCohort(
            cotd.Records.from_array(values, step=step, lengths=lengths), periodic, onsets
        )


FAMILIES = {
    "hourly": RhythmFamily(1, 24, 14, 0.25, 0, 0.1),
    "hourly, correlated": RhythmFamily(2, 24, 7, 0.3, 0.5, 0.1),
    "quarter-hourly, gappy": RhythmFamily(1, 96, 10, 0.35, 0.3, 0.3),
}


def score_onsets(found: list[np.ndarray], cohort: RhythmCohort) -> float:
    """F1. True onsets are a day apart, so none of those found can match two."""
    pairs = zip(found, cohort.onsets, strict=True)
    hits = sum((np.abs(f[:, None] - true) <= TOLERANCE_STEPS).any(0).sum() for f, true in pairs)
    return 2 * hits / (sum(map(len, found)) + sum(map(len, cohort.onsets)))


def list_onsets(parts: cotd.Parts) -> list[np.ndarray]:
    shifts = parts.events[parts.events["kind"] == "shift"]
    keys = product(parts.ids, parts.channels)
    return [
        shifts["start"][(shifts["id"] == i) & (shifts["channel"] == c)].to_numpy() for i, c in keys
    ]
