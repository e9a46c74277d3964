"""Summary statistics of each part of each channel."""

import math

import numpy as np

from cotd._utils.compiling import compile_loop
from cotd._utils.ragged import Floats, Indices
from cotd.features.description import PARTS, SUM, Signals

RECENT_SHARE = 0.25  # of a record
STATISTICS = {
    "static": ("level",),
    "trend": ("first", "last", "slope", "spread", "high", "low"),
    "event": ("mean", "recent", "spread", "high", "low"),
    "residual": ("spread", "high", "low"),
    "observed": ("count", "recent", "since"),
    SUM: ("first", "last", "recent", "high", "low"),
}


def compute_summary_features(
    signals: Signals, needs_readings: bool = False
) -> tuple[Floats, Floats]:
    """Return the (case, feature) values, and the (case, feature, part) terms of the sums.

    With `needs_readings`, the level and the sums of a channel without any are zero.
    """
    case_count, channel_count, _ = signals.values.shape
    features = np.zeros((case_count, sum(map(len, STATISTICS.values())), channel_count))
    terms = np.zeros((case_count, len(STATISTICS[SUM]), channel_count, len(PARTS)))
    values, curve, event, lengths = (each.contiguous().numpy() for each in signals)
    _fill_summaries(values, curve, event, lengths, features, terms)
    if needs_readings:
        is_measured = (~np.isnan(values)).any(2)[:, None]
        features[:, [0, *range(-terms.shape[1], 0)]] *= is_measured
        terms *= is_measured[..., None]
    return features.reshape(case_count, -1), terms.reshape(case_count, -1, len(PARTS))


@compile_loop  # one pass over the steps, where tensor operations take dozens
def _fill_summaries(
    values: Floats, curve: Floats, event: Floats, lengths: Indices, features: Floats, terms: Floats
) -> None:
    for case, length in enumerate(lengths):
        recent_start = int((1 - RECENT_SHARE) * length)
        recent_length = length - recent_start
        for channel in range(values.shape[1] if length else 0):
            level = 0.0
            for step in range(length):
                level += curve[case, channel, step]
            level /= length
            trend_moment = trend_power = trend_high = trend_low = trend_recent = 0.0
            event_total = event_power = event_high = event_low = event_recent = 0.0
            residual_power = residual_high = residual_low = 0.0
            count = recent_count = first = highest = lowest = 0
            last = length - 1
            for step in range(length):
                trend, transient = curve[case, channel, step] - level, event[case, channel, step]
                trend_moment += trend * (step - (length - 1) / 2)
                trend_power += trend * trend
                trend_high, trend_low = max(trend_high, trend), min(trend_low, trend)
                event_total, event_power = event_total + transient, event_power + transient**2
                event_high, event_low = max(event_high, transient), min(event_low, transient)
                if step >= recent_start:
                    trend_recent, event_recent = trend_recent + trend, event_recent + transient
                value = values[case, channel, step]
                if math.isnan(value):
                    continue
                residual = value - level - trend - transient
                residual_power += residual * residual
                residual_high = max(residual_high, residual)
                residual_low = min(residual_low, residual)
                if not count:
                    first = highest = lowest = step
                highest = step if value > values[case, channel, highest] else highest
                lowest = step if value < values[case, channel, lowest] else lowest
                count, recent_count, last = count + 1, recent_count + (step >= recent_start), step
            statistics = (
                level,
                curve[case, channel, 0] - level,
                curve[case, channel, length - 1] - level,
                12 * trend_moment / (length * length),
                math.sqrt(trend_power / length),
                trend_high,
                trend_low,
                event_total / length,
                event_recent / recent_length,
                math.sqrt(event_power / length),
                event_high,
                event_low,
                math.sqrt(residual_power / max(count, 1)),
                residual_high,
                residual_low,
                math.log(1 + count),
                recent_count / recent_length,
                math.log(length - last if count else length + 1),
            )
            for index, statistic in enumerate(statistics):
                features[case, index, channel] = statistic
            for index, step in enumerate((first, last, -1, highest, lowest)):
                trend, transient = curve[case, channel, step] - level, event[case, channel, step]
                residual = values[case, channel, step] - level - trend - transient if count else 0.0
                if step < 0:
                    trend, transient = trend_recent / recent_length, event_recent / recent_length
                    residual = 0.0
                for part, term in enumerate((level, trend, transient, residual)):
                    terms[case, index, channel, part] = term
                    features[case, len(statistics) + index, channel] += term
