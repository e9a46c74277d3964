"""Components that are zero except near a few activations, under a spike-and-slab prior."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, normalize

from cotd.model.atoms import Atoms, SingleChannelAtoms, count_leading_taps
from cotd.model.dictionary import SpikeSlabPrior
from cotd.model.steps import StepAtoms

MAX_RATE = 0.01  # of one type at one step
SHAPE_PENALTY = 1.5  # the L1 prior on a learned kernel, in nats per noise deviation
ROUGHNESS_PENALTY = 1.5  # the same, on its first differences
MIN_RELATIVE_DEVIATION = 0.25  # of a learned type's amplitudes, over their mean
UNDERSHOOT_SHRINKAGE = 0.01
LEARNED_LOG_ODDS_OFFSET = 2.5
FIXED_MIN_RATE = 8e-4
FIXED_AMPLITUDE_MEAN, FIXED_AMPLITUDE_DEVIATION = 5.0, 15.0  # in noise deviations
SHIFT_MIN_RATE, SHIFT_MIN_READINGS = 1e-5, 3
SHIFT_SIZE = 1.0  # the mean and the deviation of a shift, in the channel's standard deviations


class SparseComponent(nn.Module, ABC):
    """Atoms, and a prior over their activations. All of a model's atoms have the same width."""

    # The share of each type's energy that the Gaussian components cannot absorb.
    visibility: Tensor
    is_local = True  # as for its atoms

    def __init__(self, type_count: int) -> None:
        super().__init__()
        self.register_buffer("visibility", torch.ones(type_count))

    @abstractmethod
    def build_atoms(self, noise_unit: Tensor) -> Atoms:
        """Return atoms of unit norm in `noise_unit`, which has shape (channel, 1)."""

    @abstractmethod
    def compute_prior(self) -> SpikeSlabPrior: ...

    def compute_rates(self) -> Tensor:
        """Return each type's rate in the cohort, without any allowance for unfamiliar events."""
        return self.compute_prior().log_rate.exp()

    def compute_shape_cost(self) -> Tensor:
        """Return the negative log prior of each type's shape, which is zero if it is fixed."""
        return torch.zeros_like(self.visibility)


def make_gaussian_kernel(width: int, deviation: float) -> Tensor:
    """Return a Gaussian of unit norm that peaks at its activation."""
    time = torch.arange(width, dtype=torch.float64) - count_leading_taps(width)
    return normalize(torch.exp(-((time / deviation) ** 2) / 2), dim=0)


def _assign_to_channels(rises: Tensor, channels: list[int], channel_count: int) -> Tensor:
    """Map (shape, tap) to (type, channel, tap): for each of `channels`, each rise and each dip."""
    selector = torch.eye(channel_count)[channels][:, None, :, None]
    return (selector * torch.cat([rises, -rises])[:, None]).flatten(0, 1)


def _convert_rate_logit(rate_logit: Tensor) -> Tensor:
    return logsigmoid(rate_logit) + math.log(MAX_RATE)


class LearnedTypes(SparseComponent):
    """The cohort's event types, each a kernel over all channels."""

    undershoot_shrinkage: Tensor  # after each optimiser step

    def __init__(self, type_count: int, channel_count: int, width: int) -> None:
        super().__init__(type_count)
        self.shapes = nn.Parameter(torch.zeros(type_count, channel_count, width))
        self.rate_logit = nn.Parameter(torch.full((type_count,), -2.0))
        self.log_mean = nn.Parameter(torch.full((type_count,), 2.0))
        self.log_excess_deviation = nn.Parameter(torch.full((type_count,), -1.0))
        self.register_buffer("undershoot_shrinkage", torch.tensor(UNDERSHOOT_SHRINKAGE))

    def constrain_shapes(self) -> None:
        """Shrink the taps whose sign is not that of their channel's peak, and normalise."""
        shapes = self.unit_shapes
        signs = (shapes**3).sum(2, keepdim=True).sign()
        undershoot = (-shapes * signs).clamp(min=0).minimum(self.undershoot_shrinkage)
        self.shapes.copy_(shapes + signs * undershoot)
        self.shapes.copy_(self.unit_shapes)

    @property
    def unit_shapes(self) -> Tensor:
        return normalize(self.shapes.flatten(1)).view_as(self.shapes)

    def build_atoms(self, noise_unit: Tensor) -> Atoms:
        return Atoms(self.unit_shapes * noise_unit)

    def compute_prior(self) -> SpikeSlabPrior:
        mean = self.log_mean.exp()
        deviation = mean * (MIN_RELATIVE_DEVIATION + self.log_excess_deviation.exp())
        offset = torch.full_like(mean, LEARNED_LOG_ODDS_OFFSET)
        return SpikeSlabPrior(_convert_rate_logit(self.rate_logit), mean, deviation**-2, offset)

    def compute_shape_cost(self) -> Tensor:
        shapes = self.unit_shapes * self.log_mean.detach().exp()[:, None, None]
        roughness = shapes.diff().abs().sum((1, 2))
        return SHAPE_PENALTY * shapes.abs().sum((1, 2)) + ROUGHNESS_PENALTY * roughness


class FixedGaussianAtoms(SparseComponent):
    """A rise and a dip of each fixed width in each of `channels`, for events new to the cohort."""

    shapes: Tensor
    amplitude_deviation: Tensor  # for each of `channels`
    min_rate: Tensor

    def __init__(
        self, channels: list[int], channel_count: int, width: int, deviations: list[float]
    ) -> None:
        rises = torch.stack([make_gaussian_kernel(width, each) for each in deviations])
        shapes = _assign_to_channels(rises, channels, channel_count)
        super().__init__(len(shapes))
        self.channels = channels
        self.rate_logit = nn.Parameter(torch.full((len(shapes),), -5.0))
        self.register_buffer("shapes", shapes, persistent=False)
        deviation = torch.full((len(channels),), FIXED_AMPLITUDE_DEVIATION)
        self.register_buffer("amplitude_deviation", deviation)
        self.register_buffer("min_rate", torch.tensor(FIXED_MIN_RATE, dtype=torch.float64))

    def build_atoms(self, noise_unit: Tensor) -> Atoms:
        return SingleChannelAtoms(self.shapes * noise_unit, self.channels)

    def compute_rates(self) -> Tensor:
        return _convert_rate_logit(self.rate_logit).exp()

    def compute_prior(self) -> SpikeSlabPrior:
        log_rate = (self.compute_rates() + self.min_rate).log()
        precision = (
            self.amplitude_deviation.repeat_interleave(len(log_rate) // len(self.channels)) ** -2
        )
        mean = torch.full_like(log_rate, FIXED_AMPLITUDE_MEAN)
        return SpikeSlabPrior(log_rate, mean, precision, torch.zeros_like(log_rate))


class Shifts(SparseComponent):
    """A lasting rise and a lasting fall in each of `channels`, at a rate for each channel."""

    is_local = False
    shapes: Tensor
    is_learned: Tensor  # for each of `channels`; otherwise it has only the minimum rate
    is_held: Tensor  # for each of `channels`: whether it keeps a value until the next reading
    min_readings: Tensor  # for each of `channels`, on each side of a shift

    def __init__(self, channels: list[int], channel_count: int, width: int) -> None:
        rise = (torch.arange(width) >= count_leading_taps(width)).float()
        shapes = _assign_to_channels(rise[None], channels, channel_count)
        super().__init__(len(shapes))
        self.channels = channels
        self.rate_logit = nn.Parameter(torch.full((len(channels),), -2.0))
        self.register_buffer("shapes", shapes, persistent=False)
        self.register_buffer("is_learned", torch.ones(len(channels), dtype=torch.bool))
        self.register_buffer("is_held", torch.zeros(len(channels), dtype=torch.bool))
        self.register_buffer("min_readings", torch.full((len(channels),), SHIFT_MIN_READINGS))

    def build_atoms(self, noise_unit: Tensor) -> Atoms:
        return StepAtoms(self.shapes, self.channels, self.min_readings, self.is_held)

    def compute_rates(self) -> Tensor:
        return (_convert_rate_logit(self.rate_logit).exp() * self.is_learned).repeat_interleave(2)

    def compute_prior(self) -> SpikeSlabPrior:
        log_rate = (self.compute_rates() + SHIFT_MIN_RATE).log()
        mean = torch.full_like(log_rate, SHIFT_SIZE)
        return SpikeSlabPrior(log_rate, mean, mean**-2, torch.zeros_like(log_rate))
