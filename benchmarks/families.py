"""Diverse families of simulated records whose true parts are known."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from cotd import Records
from cotd.data.simulation import Cohort

NOISE = 0.25  # where levels have a deviation of 1, trends of 0.6 and events a height of about 2


@dataclass(frozen=True)
class Family:
    channels: int
    steps: int
    missing: float
    noise: str  # gaussian, heavy, correlated (over time) or shared (by the channels)
    drift: str  # waves, sigmoid or walk
    shapes: tuple[str, ...]  # spike, decay or plateau
    width: float  # of a usual event, in steps
    events: float  # in a usual record
    tuned_on: bool = True

    def simulate_cohort(self, records: int, seed: int) -> Cohort:
        """The family's event types and channel loadings are fixed; `seed` draws the records."""
        design_rng = np.random.default_rng([self.channels, self.steps])
        rng, shape = np.random.default_rng(seed), (records, self.channels, self.steps)
        factors = min(self.channels, 2)
        loadings = design_rng.normal(size=(self.channels, factors)) / np.sqrt(factors)
        trend = 0.5 * loadings @ self._simulate_drift(
            rng, (records, factors)
        ) + 0.35 * self._simulate_drift(rng, shape[:2])
        trend -= trend.mean(-1, keepdims=True)
        static, event = rng.normal(size=shape[:2]), self._simulate_events(design_rng, rng, shape)
        values = static[..., None] + trend + event + NOISE * self._simulate_noise(rng, shape)
        values[rng.random(shape) < self.missing] = np.nan
        return Cohort(
            Records.from_array(values, lengths=[self.steps] * records), static, trend, event
        )

    def simulate_event_free(self, records: int, seed: int) -> Records:
        return replace(self, events=0).simulate_cohort(records, seed).records

    def _simulate_drift(self, rng, shape):
        time = np.linspace(0, 1, self.steps)
        if self.drift == "walk":
            walk = gaussian_filter1d(rng.normal(size=(*shape, self.steps)), self.steps / 50)
            return 2.5 * walk.cumsum(-1) / np.sqrt(self.steps)
        if self.drift == "sigmoid":
            middle = rng.random((*shape, 2, 1))
            time_constant = rng.uniform(0.04, 0.15, (*shape, 2, 1))
            return (
                2 * rng.normal(size=middle.shape) / (1 + np.exp((middle - time) / time_constant))
            ).sum(-2)
        cycles, phase = rng.uniform(0.3, 2, (*shape, 3, 1)), rng.random((*shape, 3, 1))
        return np.sin(2 * np.pi * (cycles * time + phase)).sum(-2) / np.sqrt(1.5)

    def _simulate_noise(self, rng, shape):
        if self.noise == "heavy":
            return 0.7 * rng.standard_t(3, shape)
        white = rng.normal(size=shape)
        if self.noise == "shared":
            return np.sqrt(0.5) * (white + rng.normal(size=(shape[0], 1, shape[2])))
        return lfilter([0.8], [1, -0.6], white) if self.noise == "correlated" else white

    def _simulate_events(self, design_rng, rng, shape):
        type_count = max(len(self.shapes), min(self.channels, 4))
        effects = design_rng.choice([-2.0, 2.0], (type_count, self.channels))
        effects *= design_rng.uniform(0.6, 1.2, effects.shape)
        ranks = design_rng.random(effects.shape).argsort(1)
        effects *= ranks < max(1, round(0.4 * self.channels))
        event = np.zeros(shape)
        for record in np.arange(shape[0]).repeat(rng.poisson(self.events, shape[0])):
            type_index, width = rng.integers(type_count), self.width * rng.uniform(0.6, 1.5)
            elapsed = (np.arange(self.steps) - rng.uniform(0, self.steps - 1)) / width
            curve = {
                "spike": np.exp(-8 * elapsed**2),
                "decay": (elapsed >= 0) * np.exp(-2 * np.abs(elapsed)),
                "plateau": np.abs(elapsed) <= 0.5,
            }[self.shapes[type_index % len(self.shapes)]]
            event[record] += rng.uniform(0.7, 1.4) * effects[type_index][:, None] * curve
        return event


def select_channel(cohort: Cohort, channel: str) -> Cohort:
    index = [cohort.records.channels.index(channel)]
    records = replace(cohort.records, rows=cohort.records.rows[:, index], channels=[channel])
    return Cohort(records, cohort.static[:, index], cohort.trend[:, index], cohort.event[:, index])


ALL = ("spike", "decay", "plateau")
FAMILIES = {
    "one-short": Family(1, 48, 0, "gaussian", "waves", ("spike",), 4, 1),
    "one-long": Family(1, 2000, 0, "correlated", "sigmoid", ("decay", "spike"), 16, 10),
    "one-heavy": Family(1, 200, 0.3, "heavy", "waves", ("plateau", "decay"), 8, 2),
    "six-dense": Family(6, 128, 0, "gaussian", "waves", ALL, 6, 2.5),
    "eight-heavy": Family(8, 96, 0.3, "heavy", "sigmoid", ALL, 5, 2),
    "twelve-sparse": Family(12, 48, 0.7, "gaussian", "waves", ("spike", "decay"), 4, 1.5),
    "twenty-sparse": Family(20, 120, 0.8, "heavy", "waves", ALL, 8, 2),
    "one-gappy": Family(1, 400, 0.5, "gaussian", "sigmoid", ALL, 14, 3),
    "one-thin": Family(1, 300, 0.7, "correlated", "sigmoid", ("decay", "spike"), 12, 3),
    "one-thin-heavy": Family(1, 150, 0.6, "heavy", "waves", ALL, 9, 2),
    "one-correlated": Family(1, 800, 0.4, "correlated", "waves", ("spike", "plateau"), 10, 6),
    "two-thin": Family(2, 500, 0.8, "gaussian", "waves", ("decay", "plateau"), 20, 4),
    "three-long": Family(3, 1000, 0, "heavy", "waves", ("plateau", "spike"), 24, 6),
    "one-walk": Family(1, 288, 0.05, "correlated", "walk", ("spike", "decay"), 12, 3),
    "one-smooth": Family(1, 1000, 0, "gaussian", "waves", ("spike",), 30, 6),
    "four-shared": Family(4, 48, 0.1, "shared", "walk", ALL, 4, 1),
    # These were not used to choose the defaults.
    "one-sparse": Family(1, 600, 0.7, "correlated", "waves", ("decay", "spike"), 18, 4, False),
    "two-gappy": Family(2, 240, 0.4, "heavy", "sigmoid", ALL, 10, 2.5, False),
    "four-correlated": Family(4, 72, 0.1, "correlated", "sigmoid", ("decay",), 4, 1.5, False),
}
