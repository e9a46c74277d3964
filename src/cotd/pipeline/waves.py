"""Cutting each channel's transient signal into what a reader would call one rise or one dip.

The cuts are where the signal changes sign, and at its deep minima. A small wave beside a much
larger one, like the T wave of a heartbeat, is then merged into it.
"""

import numpy as np

from cotd._utils.ragged import Floats, Indices, Mask, locate_rows
from cotd.model.additive import Architecture
from cotd.model.atoms import count_leading_taps

MIN_HEIGHT, MIN_PROMINENCE = 0.5, 1.0  # in noise deviations
MIN_RELATIVE_PROMINENCE = 0.35  # of a peak that has a wave of its own
EXTENT_SHARE = 0.25  # a wave lasts while it is above this share of its peak
# Two successive readings must pass one of these: in standard deviations, and in noise deviations.
MIN_EXCESS, MIN_RELATIVE_EXCESS = 0.7, 4.0
# Among dense waves, those that reach unusual values come first. By a reading's standard deviations
# from the cohort's mean, in the direction of its wave: the factor on that limit.
EXCESS_RATIOS = (-0.3, 1.7), (1.9, 0.5)
LONE_EXCESS_RATIO = 1.35  # to that limit, for one reading alone
MIN_PEAK_SHARE = 0.5  # of that limit, for the wave itself
# By the distance of two waves as a share of the kernel's side: the size ratio at which they merge.
MERGE_RATIOS = (0.3, 1.0), (1.0, 3.0)
MAX_MERGED_NEIGHBOURS = 8  # on each side


def find_group_maxima(scores: Floats | Indices, groups: Indices) -> Indices:
    """Return the index of the first highest score in each of the ascending `groups`."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    maxima = np.maximum.reduceat(scores, starts).repeat(np.diff(starts, append=len(groups)))
    indices = np.flatnonzero(scores == maxima)
    return indices[np.diff(groups[indices], prepend=-1) > 0]


def _label_waves(size: Floats, interval: Indices, width: int) -> Indices:
    """Number the waves: a new one starts with each interval, and at each deep minimum."""
    from scipy.signal import find_peaks  # slow to import, and predictions do not need it

    index = np.arange(len(size)) + interval + 1
    separated = np.zeros(len(size) + interval.max(initial=0) + 2)
    separated[index] = size
    peaks, properties = find_peaks(separated, prominence=MIN_PROMINENCE, wlen=8 * width + 1)
    peaks = peaks[properties["prominences"] >= MIN_RELATIVE_PROMINENCE * separated[peaks]]
    is_start = np.diff(interval, prepend=-1) > 0
    between = np.searchsorted(peaks, index, side="right") + interval
    minima = find_group_maxima(-size, between)
    pairs = np.searchsorted(index, np.stack([peaks[:-1], peaks[1:]]))
    in_one_interval = pairs[0, interval[pairs[0]] == interval[pairs[1]]]
    is_start[minima[np.isin(between[minima], between[in_one_interval])]] = True
    return np.cumsum(is_start) - 1


def _merge_waves(row: Indices, size: Floats, series: Indices, width: int) -> Indices:
    """Return the wave that each is merged into: itself, or the largest that dominates it."""
    wave, leading_taps = np.arange(len(row)), count_leading_taps(width)
    parent = wave.copy()
    for shift in range(-MAX_MERGED_NEIGHBOURS, MAX_MERGED_NEIGHBOURS + 1):
        other = np.clip(wave + shift, 0, len(row) - 1)
        side = leading_taps if shift > 0 else width - leading_taps
        ratio = np.interp(np.abs(row - row[other]) / max(side, 1), *MERGE_RATIOS, right=np.inf)
        dominates = (size[other] / ratio > size) & (size[other] > size[parent])
        parent = np.where(dominates & (series == series[other]), other, parent)
    while (parent != parent[parent]).any():
        parent = parent[parent]
    return parent


def find_waves(
    signal: Floats,
    values: Floats,
    baseline: Floats,
    noise: Floats,
    first_rows: Indices,
    architecture: Architecture,
) -> tuple[Indices, Indices, Indices, Indices, Mask]:
    """Find the waves that a reading confirms. In a scale-free cohort, two successive ones must.

    Args:
        signal: The transients, (row, channel), in standard deviations.
        values: The readings in the same form, with NaN in gaps.
        baseline: All else that was fitted to them.
        noise: Shape (channel,).
        first_rows: Those of the records.
        architecture: That of the network.

    Returns:
        Each wave's first, highest and last row, its channel, and whether two readings confirm it.
    """
    width = architecture.event_width
    channel, row = np.nonzero((np.abs(signal) > MIN_HEIGHT * noise).T)
    record, step = locate_rows(first_rows, row)
    height, series = signal[row, channel], channel * len(first_rows) + record
    sign, size = np.sign(height), np.abs(height) / noise[channel]
    is_start = (np.diff(row, prepend=-2) != 1) | (step == 0) | (np.diff(sign, prepend=0) != 0)
    wave = _label_waves(size, np.cumsum(is_start) - 1, width)
    crest = find_group_maxima(size, wave)
    inside = np.flatnonzero(size >= EXTENT_SHARE * size[crest][wave])
    start, end = (row[inside[find_group_maxima(s * inside, wave[inside])]] for s in (-1, 1))

    readings = (values[row, channel] - baseline[row, channel]) * sign
    observed = np.flatnonzero(~np.isnan(readings))
    min_excess = np.minimum(MIN_EXCESS, MIN_RELATIVE_EXCESS * noise)
    limits = min_excess[channel]
    if architecture.is_scale_free:
        outward = np.nan_to_num(values[row, channel]) * sign
        limits = limits * np.interp(outward, *EXCESS_RATIOS)
    is_raised, owner = readings[observed] >= limits[observed], wave[observed]
    sustained = owner[1:][is_raised[1:] & is_raised[:-1] & (owner[1:] == owner[:-1])]
    is_lone = readings[observed] >= LONE_EXCESS_RATIO * limits[observed]
    confirmed = np.union1d(sustained, owner[is_lone & (not architecture.is_scale_free)])

    is_large = np.abs(height[crest]) >= MIN_PEAK_SHARE * min_excess[channel[crest]]
    confirmed = confirmed[is_large[confirmed]]
    crest, start, end = crest[confirmed], start[confirmed], end[confirmed]
    parent = np.arange(len(crest))
    if not architecture.is_scale_free:
        parent = _merge_waves(row[crest], size[crest], series[crest], width)
    np.minimum.at(start, parent, start.copy())
    np.maximum.at(end, parent, end.copy())
    kept = np.unique(parent)
    is_sustained = np.isin(confirmed[kept], sustained)
    return start[kept], row[crest[kept]], end[kept], channel[crest[kept]], is_sustained
