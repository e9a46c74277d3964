"""Choosing each channel's link, bounds and outlier limit from the training data."""

import numpy as np
import torch

from cotd._utils.ragged import Floats
from cotd.model.link import ChannelLinks
from cotd.model.spikes import measure_spikes

MIN_SOFTNESS = 0.2  # in standard deviations
# Of a record's typical change against its level, both in logarithms. Proportional is a slope of 1.
MIN_SLOPE, MIN_T_STATISTIC, MIN_RECORD_COUNT = 0.6, 3.0, 8
MAX_HELD_SHARE, MAX_CHANGE_RATIO, MIN_RESTING_SHARE = 0.4, 0.85, 0.15
LOW_QUANTILE = 0.01
BOUND_QUANTILE = 1e-4  # leaves out the rarest values, which are often artefacts
# In standard deviations, and as a multiple of the training spikes at a high quantile.
MIN_OUTLIER_HEIGHT, OUTLIER_RATIO, SPIKE_QUANTILE = 4.0, 2.0, 0.995


def _list_changes(series: Floats) -> Floats:
    """Map (record, time) to the absolute changes between successive readings, padded with NaN."""
    packed = np.take_along_axis(series, np.isnan(series).argsort(1, kind="stable"), 1)
    return np.abs(np.diff(packed))


def holds_values(series: Floats) -> bool:
    """Whether many readings in (record, time) repeat the previous one, as a score's do."""
    # Counts rest at their minimum between bursts, which is not a level that they shift to.
    changes = _list_changes(np.where(series > np.fmin.reduce(series, None), series, np.nan))
    if (changes == 0).sum() <= MAX_HELD_SHARE * (changes >= 0).sum():
        return False
    # A channel with few distinct values also repeats them by chance.
    shuffled = np.random.default_rng(0).permuted(series, axis=1)
    counts = [(_list_changes(each) > 0).sum() for each in (series, shuffled)]
    return bool(counts[0] < MAX_CHANGE_RATIO * counts[1])


def is_bursty(series: Floats) -> bool:
    """Whether (record, time) often rests at its minimum and otherwise varies, as activity does."""
    resting_count = (series == np.fmin.reduce(series, None)).sum()
    return (
        resting_count > MIN_RESTING_SHARE * np.isfinite(series).sum()
        and not holds_values(series)
        and resting_count < np.isfinite(series).sum()
    )


def _is_proportional(series: Floats, zero: float, softness: float) -> bool:
    """Whether the changes between readings grow with the record's level above `zero`."""
    series = series[(~np.isnan(series)).sum(1) >= 2]
    if len(series) < MIN_RECORD_COUNT or holds_values(series) or is_bursty(series):
        return False
    changes = np.nanmedian(_list_changes(series), 1)
    levels = np.hypot(np.nanmedian(series, 1) - zero, softness)
    x, y = np.log(levels[changes > 0]), np.log(changes[changes > 0])
    if len(x) < MIN_RECORD_COUNT or np.ptp(x) == 0:
        return False
    slope = np.cov(x, y, bias=True)[0, 1] / x.var()
    standard_error = (y - slope * x).std() / (x.std() * np.sqrt(len(x) - 2))
    return bool(slope > max(MIN_SLOPE, MIN_T_STATISTIC * standard_error))


def widen_bounds(links: ChannelLinks, rows: Floats) -> None:
    """Include the range of the (row, channel) `rows`."""
    for channel, column in enumerate(rows.T):
        if len(values := column[~np.isnan(column)]):
            low, high = np.quantile(values, [BOUND_QUANTILE, 1 - BOUND_QUANTILE], method="nearest")
            # Rounded inward, so that the model holds no patient's exact reading.
            low, high = np.ceil(low * 1000) / 1000, np.floor(high * 1000) / 1000
            links.minimum[channel].clamp_(max=low)
            links.maximum[channel].clamp_(min=high)


def estimate_outlier_limits(sample: Floats) -> Floats:
    """`sample` is (record, channel, time), in standard units."""
    heights, limits = measure_spikes(torch.as_tensor(sample)).numpy(), np.empty(sample.shape[1])
    for channel, observed in enumerate(~np.isnan(sample).swapaxes(0, 1)):
        usual = np.quantile(np.append(heights[:, channel][observed], 0), SPIKE_QUANTILE)
        limits[channel] = max(MIN_OUTLIER_HEIGHT, OUTLIER_RATIO * usual)
    return limits


def _choose_softness(values: Floats, zero: float) -> float:
    return np.maximum((np.quantile(values, LOW_QUANTILE) - zero) / 2, MIN_SOFTNESS)


def needs_log_link(series: Floats, zero: float) -> bool:
    """Whether (record, time) is not below `zero`, and varies in proportion to its level."""
    values = series[~np.isnan(series)]
    if not len(values) or np.quantile(values, LOW_QUANTILE) - zero <= -1e-6:
        return False
    return _is_proportional(series, zero, _choose_softness(values, zero))


def set_log_link(links: ChannelLinks, channel: int, values: Floats, zero: float) -> None:
    softness = _choose_softness(values, zero)
    logarithms = np.arcsinh((values - zero) / softness)
    links.is_log[channel], links.origin[channel], links.softness[channel] = True, zero, softness
    links.centre[channel], links.scale[channel] = logarithms.mean(), logarithms.std()


def initialize_links(links: ChannelLinks, rows: Floats, sample: Floats, zeros: Floats) -> None:
    """All arguments are in standard units.

    Args:
        links: Their logarithms and bounds are set.
        rows: The training values, (row, channel).
        sample: Some of them, as (record, channel, time).
        zeros: The value of each channel that is zero in the input's units.
    """
    links.minimum.zero_()
    links.maximum.zero_()
    widen_bounds(links, rows)
    for channel, (series, zero) in enumerate(zip(sample.swapaxes(0, 1), zeros, strict=True)):
        if needs_log_link(series, zero):
            set_log_link(links, channel, series[~np.isnan(series)], zero)
