"""The distribution of the residual, over observed values only."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from cotd.model.spikes import compute_spike_heights
from cotd.model.tensors import TensorTable, lag_signal

# Above this the residual would compete with the trend and with slow events.
MAX_AR_COEFFICIENT = 0.6
MIN_DEGREES_OF_FREEDOM = 3.0


@dataclass(frozen=True)
class Precision(TensorTable):
    """The inverse covariance of AR(1) noise. Both fields are (record, channel, time)."""

    weight: Tensor  # the precision of each innovation; zero where nothing was observed
    ar_coefficient: Tensor

    def compute_innovations(self, residual: Tensor) -> Tensor:
        return torch.addcmul(residual, self.ar_coefficient, lag_signal(residual), value=-1)

    def scale_weights(self, robust_weights: Tensor) -> Precision:
        return Precision(self.weight * robust_weights, self.ar_coefficient)

    def compute_bands(self) -> Bands:
        subdiagonal = -self.weight * self.ar_coefficient
        next_term = pad(subdiagonal * self.ar_coefficient, (0, 1))[..., 1:]
        return Bands(self.weight - next_term, subdiagonal)


@dataclass(frozen=True)
class Bands(TensorTable):
    """A symmetric tridiagonal matrix over time. Both fields are (record, channel, time)."""

    diagonal: Tensor
    subdiagonal: Tensor  # the entry between each step and the previous one

    def multiply_signal(self, signal: Tensor) -> Tensor:
        product, subdiagonal = self.diagonal * signal, self.subdiagonal[..., 1:]
        product[..., 1:].addcmul_(subdiagonal, signal[..., :-1])
        product[..., :-1].addcmul_(subdiagonal, signal[..., 1:])
        return product


class Likelihood(nn.Module, ABC):
    """Noise that is a scale mixture of Gaussians, on the scale of the links.

    Every parameter and buffer has the channel as its first axis. Signals are
    (record, channel, time), and `observed` is 1 where there is a value and 0 elsewhere.
    """

    @abstractmethod
    def compute_precision(self, observed: Tensor) -> Precision: ...

    @abstractmethod
    def compute_robust_weights(self, squared_innovations: Tensor) -> Tensor:
        """Return the posterior mean of each value's precision multiplier."""

    @abstractmethod
    def guess_robust_weights(self, values: Tensor, observed: Tensor) -> Tensor:
        """Return robust weights for use before any residual is known."""

    @abstractmethod
    def compute_log_ratio(self, squared: Tensor, rival_squared: Tensor, channels: Tensor) -> Tensor:
        """Return the log likelihood of squared innovations, less that of `rival_squared`.

        Both are (patch, tap, channel), and `channels` has the (patch, channel) indices.
        """

    @abstractmethod
    def compute_loss(self, residual: Tensor, observed: Tensor) -> Tensor:
        """Return the negative log likelihood of each value."""

    def select_channels(self, channels: list[int]) -> Self:
        subset = copy.deepcopy(self)
        for tensor in (*subset.parameters(), *subset.buffers()):
            tensor.data = tensor.data[channels]
        return subset


class StudentTNoise(Likelihood):
    """An AR(1) process with Student-t innovations, which restarts after each gap."""

    min_scale: Tensor
    max_ar_coefficient: Tensor
    min_degrees: Tensor

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.log_excess_scale = nn.Parameter(torch.full((channel_count, 1), math.log(0.3)))
        self.ar_logit = nn.Parameter(torch.full((channel_count, 1), -1.0))
        self.log_excess_degrees = nn.Parameter(torch.full((channel_count, 1), 2.5))
        # Without a minimum, the scale of a smooth signal collapses and events occur everywhere.
        self.register_buffer("min_scale", torch.zeros(channel_count, 1))
        ones = torch.ones(channel_count, 1, dtype=torch.float64)
        self.register_buffer("max_ar_coefficient", MAX_AR_COEFFICIENT * ones)
        self.register_buffer("min_degrees", MIN_DEGREES_OF_FREEDOM * ones)

    @property
    def scale(self) -> Tensor:
        return (self.min_scale.square() + (2 * self.log_excess_scale).exp()).sqrt()

    @property
    def ar_coefficient(self) -> Tensor:
        return self.max_ar_coefficient * self.ar_logit.sigmoid()

    @property
    def degrees_of_freedom(self) -> Tensor:
        return self.min_degrees + self.log_excess_degrees.exp()

    def compute_precision(self, observed: Tensor) -> Precision:
        continued, first = observed * lag_signal(observed), self.scale**-2
        increase = first / (1 - self.ar_coefficient.square()) - first
        weight = torch.addcmul(observed * first, continued, increase)
        return Precision(weight, continued * self.ar_coefficient)

    def compute_robust_weights(self, squared_innovations: Tensor) -> Tensor:
        return (self.degrees_of_freedom + 1) / (self.degrees_of_freedom + squared_innovations)

    def guess_robust_weights(self, values: Tensor, observed: Tensor) -> Tensor:
        """Use each value's distance outside the range of the observed values on either side."""
        distance = compute_spike_heights(values, observed > 0)
        return self.compute_robust_weights((distance / self.scale).square())

    def compute_log_ratio(self, squared: Tensor, rival_squared: Tensor, channels: Tensor) -> Tensor:
        degrees = self.degrees_of_freedom[channels].mT
        return ((degrees + rival_squared) / (degrees + squared)).log_() * ((degrees + 1) / 2)

    def compute_loss(self, residual: Tensor, observed: Tensor) -> Tensor:
        precision, degrees = self.compute_precision(observed), self.degrees_of_freedom
        log_gamma_ratio = torch.lgamma(degrees / 2) - torch.lgamma((degrees + 1) / 2)
        log_normalizer = log_gamma_ratio + torch.log(math.pi * degrees) / 2
        squared = precision.weight * precision.compute_innovations(residual).square()
        log_weight = torch.log(precision.weight + (1 - observed))
        misfit = (degrees + 1) / 2 * torch.log1p(squared / degrees)
        return misfit + observed * log_normalizer - log_weight / 2


class TemperedNoise(StudentTNoise):
    """Its likelihood is raised to a power under 1, where nearby readings repeat one another."""

    power: Tensor

    def __init__(self, channel_count: int) -> None:
        super().__init__(channel_count)
        self.register_buffer("power", torch.ones(channel_count, 1))

    def compute_robust_weights(self, squared_innovations: Tensor) -> Tensor:
        return self.power * super().compute_robust_weights(squared_innovations)

    def compute_loss(self, residual: Tensor, observed: Tensor) -> Tensor:
        return self.power * super().compute_loss(residual, observed)
