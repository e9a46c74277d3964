"""Features of the shifts and of the rhythms. Signals are (row, channel)."""

import numpy as np

from cotd._utils.ragged import Floats, Indices, average_segments, enumerate_steps
from cotd.features.description import Feature, list_channel_features

SHIFT_STATISTICS = "shift_last", "shift_mean", "shift_spread", "transient_spread"
PERIOD_STATISTICS = "amplitude", "cosine", "sine"


def _compute_spread(rows: Floats, lengths: Indices) -> Floats:
    deviations = rows - average_segments(rows, lengths).repeat(lengths, axis=0)
    return np.sqrt(average_segments(np.square(deviations), lengths))


def list_shift_features(channels: list[str]) -> list[Feature]:
    return list_channel_features({"event": SHIFT_STATISTICS}, channels)


def compute_shift_features(shift: Floats, event: Floats, lengths: Indices) -> Floats:
    last = np.zeros((len(lengths), shift.shape[1]))
    last[lengths > 0] = shift[lengths.cumsum()[lengths > 0] - 1]
    spreads = (_compute_spread(each, lengths) for each in (shift, event - shift))
    return np.hstack([last, average_segments(shift, lengths), *spreads])


def list_rhythm_features(channels: list[str], period_count: int) -> list[Feature]:
    names = [f"rhythm{index}_{name}" for index in range(period_count) for name in PERIOD_STATISTICS]
    return list_channel_features({"trend": ["rhythm_spread", "drift_spread", *names]}, channels)


def compute_rhythm_features(
    periodic: Floats, curve: Floats, lengths: Indices, periods: list[float], first_steps: Floats
) -> Floats:
    """`first_steps` are each record's start on the wall clock, which sets the phase."""
    blocks = [_compute_spread(each, lengths) for each in (periodic, curve - periodic)]
    steps = first_steps.repeat(lengths) + enumerate_steps(lengths)
    for period in periods:
        angles = 2 * np.pi * (steps / period % 1)[:, None]
        waves = np.cos(angles), np.sin(angles)
        cosine, sine = (2 * average_segments(periodic * wave, lengths) for wave in waves)
        blocks += [np.hypot(cosine, sine), cosine, sine]
    return np.hstack(blocks)
