"""The map between standardised values and the scale on which the components add."""

import copy
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from cotd.model.tensors import is_known_false

BOUND_MARGIN = 1e-9  # keeps the sum of the parts inside the bounds, despite rounding


class ChannelLinks(nn.Module):
    """An identity or a log link for each channel. Arguments have the channel as their last axis.

    The log is an inverse hyperbolic sine, which is linear within `softness` of the `origin`, so
    that zeros and negative values are valid.
    """

    is_log: Tensor
    origin: Tensor
    softness: Tensor
    centre: Tensor  # with `scale`, standardises the logarithms
    scale: Tensor
    minimum: Tensor  # with `maximum`, the range of the training values
    maximum: Tensor

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.register_buffer("is_log", torch.zeros(channel_count, dtype=torch.bool))
        initial = {"origin": 0, "softness": 1, "centre": 0, "scale": 1}
        for name, value in (initial | {"minimum": -torch.inf, "maximum": torch.inf}).items():
            self.register_buffer(name, torch.full((channel_count,), float(value)))

    def copy_to_cpu(self) -> Self:
        return self if self.is_log.is_cpu else copy.deepcopy(self).cpu()

    def transform_values(self, values: Tensor) -> Tensor:
        if is_known_false(self.is_log):
            return values
        ratio = (values - self.origin) / self.softness
        # ONNX Runtime has no double-precision asinh or sinh.
        logarithm = ratio.sign() * (ratio.abs() + (ratio.square() + 1).sqrt()).log()
        return torch.where(self.is_log, (logarithm - self.centre) / self.scale, values)

    def restore_values(self, transformed: Tensor) -> Tensor:
        if is_known_false(self.is_log):
            return transformed
        power = (transformed * self.scale + self.centre).exp()
        values = (power - 1 / power) * (self.softness / 2) + self.origin
        return torch.where(self.is_log, values, transformed)

    def compute_slope(self, values: Tensor) -> Tensor:
        """Return the change in `values` for a unit change on the scale of the link."""
        slope = ((values - self.origin).square() + self.softness.square()).sqrt() * self.scale
        return torch.where(self.is_log, slope, 1)


@dataclass(frozen=True)
class Bounds:
    """The range of the training cohort and the record together. Fields are (record, channel)."""

    lower: Tensor
    upper: Tensor

    @classmethod
    def from_extremes(cls, links: ChannelLinks, lowest: Tensor, highest: Tensor) -> Bounds:
        lower, upper = links.minimum.minimum(lowest), links.maximum.maximum(highest)
        margin = ((upper - lower) / 2).clamp(max=BOUND_MARGIN)
        return cls(lower + margin, upper - margin)
