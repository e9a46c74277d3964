"""Quantiles of a short record's height, slopes and curvatures, over its halves and quarters too.

In a small cohort the split into parts is too uncertain for each part to identify a waveform, so
these add trend, event and residual. Each is a linear filter read at one step, and so is exactly the
sum of the three parts' terms there.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from cotd._utils.ragged import Floats
from cotd.features.description import SUM, WAVEFORM_PREFIX, Feature, Signals

BAND_COUNT = 5
BAND_FILTERS = [f"{name}{band}" for band in range(BAND_COUNT) for name in ("slope", "bend")]
# Each interval's index, how many the record is divided into, and its number of quantiles.
INTERVALS = [(i, total, count) for total, count in ((1, 17), (2, 9), (4, 5)) for i in range(total)]
MAX_SORTED_STEPS = 4096  # of one interval
type Interval = tuple[Tensor, Tensor, Tensor]  # steps to sort, their padding mask, quantile ranks


def list_quantile_features(channels: list[str]) -> list[Feature]:
    names = [
        f"{WAVEFORM_PREFIX}{name}_{index + 1}of{total}_q{100 * rank // (count - 1)}"
        for name in ("height", *BAND_FILTERS, "slow")
        for index, total, count in INTERVALS
        for rank in range(count)
    ]
    return [Feature(SUM, name, (channel,)) for channel in channels for name in names]


def compute_quantile_features(signals: Signals, channels: list[int]) -> tuple[Floats, Floats]:
    """Return the (case, feature) values, and their (case, feature, part) terms."""
    parts, lengths = signals.stack_parts(channels), signals.lengths[:, None, None, None]
    time, last = torch.arange(parts.shape[3]), (lengths - 1).clamp(min=0)
    intervals = [_plan_interval(lengths, *each) for each in INTERVALS]
    terms = [_select_quantiles(parts, intervals)]
    for band in range(BAND_COUNT):
        before = parts.take_along_dim((time - 2**band).clamp(min=0).minimum(last), 3)
        after = parts.take_along_dim((time + 2**band).minimum(last), 3)
        curvature = parts / 2 - (before + after) / 4
        parts = parts - curvature
        terms += [_select_quantiles(each, intervals) for each in (after - before, curvature)]
    terms.append(_select_quantiles(parts, intervals))
    with_static = pad(torch.stack(terms, 3).flatten(2).mT, (1, 0))
    return with_static.sum(2).numpy(), with_static.numpy()


def _plan_interval(lengths: Tensor, index: int, total: int, count: int) -> Interval:
    start = index * lengths // total
    length = ((index + 1) * lengths // total - start).clamp(min=1)
    stride = length // MAX_SORTED_STEPS + 1
    last_rank = (length - 1) // stride
    ranks = torch.arange(int(last_rank.max()) + 1)
    quantile_ranks = (2 * torch.arange(count) * last_rank + count - 1) // (2 * (count - 1))
    return start + stride * ranks.minimum(last_rank), ranks > last_rank, quantile_ranks


def _select_quantiles(parts: Tensor, intervals: list[Interval]) -> Tensor:
    """Map (case, part, channel, time) to the parts at the steps of their sum's quantiles."""
    totals, selected = parts.sum(1, keepdim=True), []
    for steps, is_padding, quantile_ranks in intervals:
        sample = totals.take_along_dim(steps, 3).masked_fill_(is_padding, torch.inf)
        order = sample.argsort(dim=3, stable=True).take_along_dim(quantile_ranks, 3)
        selected.append(steps.take_along_dim(order, 3))
    return parts.take_along_dim(torch.cat(selected, 3), 3)
