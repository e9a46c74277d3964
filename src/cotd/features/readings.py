"""Statistics of the readings themselves. Each is a weighted sum of them, and so of their parts."""

import torch
from torch import Tensor

from cotd._utils.ragged import Floats
from cotd.features.description import SUM, Feature, Signals, list_channel_features

STATISTICS = "mean", "median", "spread", "late_mean", "late_high", "late_low"
MIN_SPREAD = 1e-6  # a smaller one is rounding error


def list_reading_features(channels: list[str]) -> list[Feature]:
    return list_channel_features({SUM: STATISTICS}, channels)


def is_reading_feature(feature: Feature) -> bool:
    return feature.source == SUM and feature.statistic in STATISTICS


def compute_reading_features(signals: Signals) -> tuple[Floats, Floats]:
    """Return the (case, feature) values and (case, feature, part) terms; zero without readings.

    The late statistics are of a record's second half.
    """
    values, curve, event, lengths = signals
    observed = ~values.isnan()
    is_late = observed & (2 * torch.arange(values.shape[2]) >= lengths[:, None, None])
    mean_weights = _normalize_weights(observed)
    deviations = (values - values.nanmean(2, keepdim=True)).nan_to_num_()
    spread = (mean_weights * deviations.square()).sum(2, keepdim=True).sqrt()
    weights = (
        mean_weights,
        _normalize_weights(values == values.nanmedian(2, keepdim=True).values),
        mean_weights * deviations / spread.clamp(min=MIN_SPREAD),
        _normalize_weights(is_late),
        *(_weight_maxima(sign * values, is_late) for sign in (1, -1)),
    )
    level = curve.nansum(2, keepdim=True) / lengths.clamp(min=1)[:, None, None]
    parts = level.expand_as(curve), curve - level, event, values - curve - event
    terms = torch.stack(weights, 2).double() @ torch.stack(parts, 3).nan_to_num_()
    terms = terms.transpose(1, 2).flatten(1, 2)
    return terms.sum(2).numpy(), terms.numpy()


def _normalize_weights(mask: Tensor) -> Tensor:
    return mask.double() / mask.sum(2, keepdim=True).clamp(min=1)


def _weight_maxima(values: Tensor, mask: Tensor) -> Tensor:
    values = values.masked_fill(~mask, -torch.inf)
    return _normalize_weights(mask & (values == values.amax(2, keepdim=True)))
