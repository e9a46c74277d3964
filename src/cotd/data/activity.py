"""Activity counts: recognising their channels, and finding the time that a device was not worn."""

import re

import numpy as np
import pandas as pd

from cotd._utils.durations import format_duration
from cotd._utils.names import split_words
from cotd._utils.ragged import Floats, Indices, Mask, concatenate_ranges
from cotd.data.records import Records
from cotd.errors import format_count, format_option

COUNT_NAME = re.compile(r"(activity|axis ?[123]|vector magnitude|vm)( counts?)?|counts?|zcm|pim")
WORN_SIGNAL_NAME = re.compile(r"\bsteps?\b|heart ?rate|\b(hr|pulse|acc|enmo)\b")
# Choi et al., Med Sci Sports Exerc 43(2), 2011, in minutes.
NON_WEAR_MINUTES, SPIKE_MINUTES, FLANK_MINUTES = 90, 2, 30


def is_activity_count(channel: str, unit: str | None) -> bool:
    return unit == "counts" or bool(COUNT_NAME.fullmatch(split_words(channel)))


def find_runs(mask: Mask) -> tuple[Indices, Indices]:
    """Return the start and the length of each run of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2] - edges[::2]


def detect_non_wear(counts: Floats, epoch_minutes: float = 1) -> Mask:
    """Mark non-wear in consecutive epochs' counts, by Choi's rule.

    Non-wear is 90 minutes or more of zeros. It may include spikes of up to 2 minutes that have 30
    minutes of zeros on each side. NaN ends a run.
    """
    is_still = counts == 0
    starts, lengths = find_runs(is_still)
    is_long = lengths * epoch_minutes >= FLANK_MINUTES
    spike_starts = (starts + lengths)[:-1]
    spike_lengths = starts[1:] - spike_starts
    is_spike = is_long[:-1] & is_long[1:] & (spike_lengths * epoch_minutes <= SPIKE_MINUTES)
    is_still[concatenate_ranges(spike_starts[is_spike], spike_lengths[is_spike])] = True
    starts, lengths = find_runs(is_still)
    is_long = lengths * epoch_minutes >= NON_WEAR_MINUTES
    result = np.zeros(len(counts), bool)
    result[concatenate_ranges(starts[is_long], lengths[is_long])] = True
    return result


def describe_zero_runs(records: Records) -> list[str]:
    """Describe the long runs of zeros in each channel that a worn device records."""
    if not isinstance(step := records.step, pd.Timedelta):
        return []
    minimum, messages = pd.Timedelta(minutes=NON_WEAR_MINUTES), []
    for index, channel in enumerate(records.channels):
        is_count = is_activity_count(channel, records.units.get(channel))
        if "=" in channel or not (is_count or WORN_SIGNAL_NAME.search(split_words(channel))):
            continue
        is_zero = np.insert(records.rows[:, index] == 0, records.offsets, False)
        lengths = find_runs(is_zero)[1]
        if len(lengths := lengths[lengths >= max(minimum / step, 2)]):
            runs = f"{format_count(len(lengths), 'run')} of zeros of {format_duration(minimum)}"
            share = f"{lengths.sum() / len(records.rows):.1%} of the steps"
            longest = f"the longest is {lengths.max() * step / pd.Timedelta(hours=1):,.1f} hours"
            message = f"{channel}: {runs} or more, {share}; {longest}. Was the device worn?"
            advice = f" {format_option('non_wear', 'choi')} reads such runs as missing"
            messages.append(message + advice * is_count)
    return messages
