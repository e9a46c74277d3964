"""Single readings that contradict the readings on both sides of them."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from cotd.model.tensors import find_indices, has_known_size, pack_readings

MAX_NEIGHBOUR_STEPS = 2  # a reading further away does not contradict a spike


def compute_spike_heights(values: Tensor, observed: Tensor, with_ends: bool = False) -> Tensor:
    """Return how far each value lies outside the range of its two neighbouring readings.

    Args:
        values: Shape (record, channel, time). Any finite number may stand in a gap.
        observed: The same shape, boolean.
        with_ends: Compare the first and last readings with the two beside them. Otherwise their
            height is zero.
    """
    packed, rank, count = pack_readings(values, observed)
    before = packed.gather(-1, torch.where(rank > 1, rank - 1, 3))
    after = packed.gather(-1, torch.where(rank < count, rank + 1, (rank - 2).clamp(min=0)))
    heights = (values - values.clamp(before.minimum(after), before.maximum(after))).abs()
    is_valid = count > 2 if with_ends else (rank > 1) & (rank < count)
    return heights * (observed & is_valid)


def measure_spikes(values: Tensor) -> Tensor:
    """Return the heights of the values that have a reading nearby. Gaps are NaN."""
    observed, radius = ~values.isnan(), MAX_NEIGHBOUR_STEPS
    totals = pad(observed.long(), (radius + 1, radius)).cumsum(-1)
    has_neighbour = totals[..., 2 * radius + 1 :] - totals[..., : -2 * radius - 1] > 1
    filled = values.masked_fill(~observed, 0)
    return compute_spike_heights(filled, observed, with_ends=True) * has_neighbour


def replace_outliers(values: Tensor, max_height: Tensor) -> Tensor:
    """Give each spike over `max_height` the mean of the nearest other readings. Gaps are NaN.

    A gap in its place would move the parts about twice as far from those of the true reading.
    """
    # Few series have so wide a range, so only those are searched.
    filled = values.masked_fill(values.isnan(), 0)
    span = filled.amax(2) - filled.amin(2)
    indices, all_series = find_indices((span > max_height.T).flatten()), values.flatten(0, 1)
    if has_known_size(indices, 0):
        return values
    series = all_series.index_select(0, indices)[:, None]
    is_outlier = measure_spikes(series) > max_height[indices % len(max_height), None]
    packed, rank, count = pack_readings(series, ~(series.isnan() | is_outlier))
    before, after = packed.gather(-1, rank.clamp(min=1)), packed.gather(-1, count.minimum(rank + 1))
    replaced = torch.where(is_outlier & (count > 0), (before + after) / 2, series)
    return all_series.index_copy(0, indices, replaced[:, 0]).view_as(values)
