"""Simulations in which a record's own values prompt its treatment, and the truth is known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

import cotd

MEANS, NOISE = np.array([80.0, 85.0]), 4.0
PEAK, EFFECT = 8.0, 1.0
CURVES = {
    "gamma": lambda lags: lags / 4 * np.exp(1 - lags / 4),
    "short": lambda lags: (lags / 1.5) ** 2 * np.exp(2 - 2 * lags / 1.5),
    "lasting": lambda lags: 1 - np.exp(-lags / 3),
}


def build_records(values: np.ndarray, **options) -> cotd.Records:
    units = {"pressure": "mmHg", "pulse": "bpm"}
    return cotd.Records.from_array(values, channels=list(units), step="1h", units=units, **options)


def sample_noise(rng: np.random.Generator, kind: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return fluctuations along the last axis, with a standard deviation of about `NOISE`."""
    burn_in = 60
    white = rng.normal(size=(3, *shape[:-1], shape[-1] + burn_in))

    def filter_noise(index, coefficient):
        return lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], white[index])

    if kind == "autoregressive":
        noise = 0.9 * filter_noise(0, 0.8) + 0.4 * white[1]
    elif kind == "heavy tails":
        noise = lfilter([0.45], [1, -0.7], rng.standard_t(3, white[0].shape))
    elif kind == "random walk":
        noise = 0.8 * filter_noise(0, 0.6) + 0.15 * white[1].cumsum(-1)
    elif kind == "rhythm":
        angles = 2 * np.pi * (np.arange(white.shape[-1]) / 24 + rng.random((*shape[:-1], 1)))
        noise = np.sin(angles) + 0.7 * filter_noise(0, 0.6)
    else:
        assert kind == "dips"
        onsets = (rng.random(white[0].shape) < 0.03) * rng.uniform(2.5, 5, white[0].shape)
        dip = np.exp(-((np.arange(13) - 6) ** 2) / 8)
        noise = 0.4 * white[0] + 0.4 * filter_noise(1, 0.95) - lfilter(dip, [1], onsets)
    return NOISE * noise[..., burn_in:]


@dataclass(frozen=True)
class ResponseFamily:
    """A low pressure prompts doses, which raise it. The pulse does not respond."""

    noise: str = "autoregressive"
    curve: str = "gamma"
    is_deterministic: bool = False
    is_relative: bool = False  # the threshold follows the subject's true level, which is unrecorded
    dose_spread: float = 0.5
    min_interval: int = 3
    gap_share: float = 0.0
    size_spread: float = 0.0  # of the log response, between subjects
    time_scale_spread: float = 0.0

    def compute_curve(self, lags: np.ndarray) -> np.ndarray:
        return CURVES[self.curve](np.clip(lags, 0, None))

    def simulate_cohort(self, count: int, seed: int, peak: float = PEAK, length: int = 96):
        """Return the records, the doses, and each subject's true size and time scale."""
        rng = np.random.default_rng(seed)
        levels = MEANS + 4 * rng.normal(size=(count, 2))
        noise = sample_noise(rng, self.noise, (count, 2, length))
        noise[:, 1] -= 0.4 * noise[:, 0]
        values = levels[..., None] + noise
        sizes = peak * np.exp(self.size_spread * rng.normal(size=count) - self.size_spread**2 / 2)
        time_scales = np.exp(self.time_scale_spread * rng.normal(size=count))
        responses = sizes[:, None] * self.compute_curve(np.arange(length) / time_scales[:, None])
        thresholds = levels[:, 0] - 5 if self.is_relative else MEANS[0] - 7
        last_steps, tables = np.full(count, -length), []
        for step in range(length):
            deficit = thresholds - values[:, 0, step]
            probability = deficit > 0 if self.is_deterministic else 0.4 * expit(deficit / 1.5)
            is_due = step - last_steps >= self.min_interval
            ids = np.flatnonzero(is_due & (rng.random(count) < probability))
            doses = 1 + self.dose_spread * rng.uniform(-1, 1, len(ids))
            values[ids, 0, step:] += doses[:, None] * responses[ids, : length - step]
            last_steps[ids] = step
            tables.append(pd.DataFrame({"id": ids, "time": step, "dose": doses}))
        values[rng.random(values.shape) < self.gap_share] = np.nan
        truth = pd.DataFrame({"size": sizes, "time_scale": time_scales})
        return build_records(values), pd.concat(tables, ignore_index=True), truth


RESPONSE_FAMILIES = {
    "Stochastic trigger": ResponseFamily(),
    "Fixed threshold, equal doses": ResponseFamily(is_deterministic=True, dose_spread=0),
    "Fixed threshold, doses on any step": ResponseFamily(is_deterministic=True, min_interval=1),
    "30% gaps": ResponseFamily(gap_share=0.3),
    "Heavy tails, short response": ResponseFamily("heavy tails", "short"),
    "Random walk, lasting response": ResponseFamily("random walk", "lasting"),
    "Daily rhythm": ResponseFamily("rhythm"),
    "Sudden dips": ResponseFamily("dips", min_interval=6),
    "Sudden dips, fixed threshold": ResponseFamily("dips", is_deterministic=True, min_interval=6),
    "Threshold set by the unrecorded level": ResponseFamily(is_relative=True),
    "The same, fixed, with sudden dips": ResponseFamily(
        "dips", is_deterministic=True, is_relative=True, min_interval=8
    ),
}


@dataclass(frozen=True)
class EffectFamily:
    """A falling pressure prompts a treatment and raises the outcome, which treatment lowers."""

    noise: str = "autoregressive"
    timing: str = "common"  # or "varied", at random; or "prompted", by the recent readings
    is_nonlinear: bool = False
    is_binary: bool = False
    gap_share: float = 0.1
    strength: float = 1.2  # of the fall, on the log odds of treatment
    modification: float = 0.0  # the effect is larger by this much in one sex than in the other

    def simulate_cohort(self, count: int, seed: int, length: int = 48, start: int = 30):
        """Return the records, the times of treatment (NaN if none), the outcomes and the effect."""
        rng = np.random.default_rng(seed)
        steps, falls, age = np.arange(length), rng.normal(size=count), rng.normal(size=count)
        sex = rng.integers(2, size=count)
        values = MEANS[:, None] + 8 * rng.normal(size=(count, 2, 1))
        values = values + 0.4 * sample_noise(rng, self.noise, (count, 2, length))
        values[:, 0] -= 0.6 * falls[:, None] * (steps - start / 2)
        if self.timing == "prompted":
            changes = (values[:, 0, :-12] - values[:, 0, 12:]) / 7
            is_prompted = rng.random(changes.shape) < 0.02 * np.exp(
                self.strength * changes.clip(max=2)
            )
            is_prompted[:, :7] = is_prompted[:, -1] = False
            times = np.where(is_prompted.any(1), is_prompted.argmax(1) + 13.0, np.nan)
        else:
            is_chosen = rng.random(count) < expit(self.strength * falls + 0.4 * age - 0.4)
            offsets = rng.integers(-6, 7, count) * (self.timing == "varied")
            times = np.where(is_chosen, start + offsets, np.nan)
        values[:, 0] += (
            3 * PEAK * np.nan_to_num(CURVES["lasting"]((steps - times[:, None]).clip(0)))
        )
        values[rng.random(values.shape) < self.gap_share] = np.nan
        severity = (
            2 * np.maximum(falls, 0) + 0.5 * falls**2 + falls if self.is_nonlinear else 2 * falls
        )
        untreated = severity + 0.5 * age + rng.logistic(scale=0.6, size=count)
        treated = untreated - EFFECT - self.modification * (sex - 0.5)
        if self.is_binary:
            untreated, treated = 1.0 * (untreated > 0), 1.0 * (treated > 0)
        covariates = {"age": 60 + 10 * age, "sex": np.array(["F", "M"])[sex]}
        outcomes = np.where(np.isnan(times), untreated, treated)
        return (
            build_records(values, covariates=covariates),
            times,
            outcomes,
            np.mean(treated - untreated),
        )


EFFECT_FAMILIES = {
    "One start time": EffectFamily(),
    "Nonlinear outcome, heavy tails": EffectFamily("heavy tails", is_nonlinear=True),
    "Binary outcome": EffectFamily(is_binary=True),
    "Starts prompted by the readings": EffectFamily(timing="prompted"),
}
