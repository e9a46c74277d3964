"""Components with Gaussian coefficients, which the encoder integrates out exactly.

Each channel has a process of its own, and a loading on each of a few shared processes. In every
`process` axis, the channels' own processes come first. It is every parameter's first axis.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

INITIAL_LEVEL_DEVIATION = 0.7
# Lets a channel that was constant in training take another level later.
MIN_LEVEL_VARIANCE = 0.01
LENGTH_SCALES = (1.0, 2.0, 4.0, 10.0)  # in knots
INITIAL_DRIFT_DEVIATIONS = (0.15, 0.3, 0.3, 0.3)
# Lets a well observed channel drift alone, even if in training it only moved with others.
MIN_DRIFT_VARIANCES = (0.0, 0.0, 0.0, 0.3)
INITIAL_HARMONIC_DEVIATION = 0.2
POLYNOMIAL_TERMS, POLYNOMIAL_JITTER = 3, 1e-4


class GaussianComponent(nn.Module, ABC):
    """A basis over time, and a prior covariance of its coefficients.

    `time` is the steps 0, 1, 2, ..., in the dtype and on the device of the model. Lengthening it
    must not change the prior of the earlier steps, or padding would change a record's result.
    """

    loss_name: str  # of its term in the training history

    @abstractmethod
    def compute_basis(self, time: Tensor) -> Tensor:
        """Return shape (time, coefficient)."""

    @abstractmethod
    def compute_covariance(self, time: Tensor) -> Tensor:
        """Return shape (process, coefficient, coefficient)."""

    def remove_shared_process(self, index: int, loadings: Tensor) -> None:
        """Remove it from every parameter. In a `log_deviation`, channels inherit its variance."""
        for name, parameter in list(self.named_parameters()):
            kept = torch.cat([parameter[:index], parameter[index + 1 :]])
            if name == "log_deviation":
                inherited = loadings[:, None] * parameter[index].exp()
                kept[: len(loadings)] = kept[: len(loadings)].exp().hypot(inherited).log()
            setattr(self, name, nn.Parameter(kept))


class Zero(GaussianComponent):
    """No curve at all, for values from which theirs is already subtracted."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.channel_count = channel_count

    def compute_basis(self, time: Tensor) -> Tensor:
        return torch.zeros_like(time)[:, None]

    def compute_covariance(self, time: Tensor) -> Tensor:
        return time.new_zeros(self.channel_count, 1, 1)


class Level(GaussianComponent):
    """A constant."""

    loss_name = "static"

    def __init__(self, channel_count: int, shared_count: int) -> None:
        super().__init__()
        self.channel_count = channel_count
        initial = torch.full((channel_count + shared_count, 1), math.log(INITIAL_LEVEL_DEVIATION))
        self.log_deviation = nn.Parameter(initial)

    def compute_basis(self, time: Tensor) -> Tensor:
        return torch.ones_like(time)[:, None]

    def compute_covariance(self, time: Tensor) -> Tensor:
        own, shared = (2 * self.log_deviation).exp().tensor_split([self.channel_count])
        return torch.cat([own + MIN_LEVEL_VARIANCE, shared])[..., None]


class SplineDrift(GaussianComponent):
    """A cubic B-spline on evenly spaced knots, under a sum of squared-exponential covariances.

    This prior is the smoothness loss. Without `smoothness`, the knots are independent.
    """

    loss_name = "smoothness"
    min_variance: Tensor  # (channel, length scale)

    def __init__(
        self, channel_count: int, shared_count: int, spacing: int, smoothness: bool = True
    ) -> None:
        super().__init__()
        self.knot_spacing, self.smoothness = spacing, smoothness
        initial = torch.tensor(INITIAL_DRIFT_DEVIATIONS).log()
        self.log_deviation = nn.Parameter(initial.repeat(channel_count + shared_count, 1))
        self.register_buffer(
            "min_variance", torch.tensor(MIN_DRIFT_VARIANCES).repeat(channel_count, 1)
        )

    def _list_knots(self, time: Tensor) -> Tensor:
        segment_count = (time.shape[0] + self.knot_spacing - 1) // self.knot_spacing
        return torch.arange(segment_count + 3, device=time.device).to(time.dtype) - 1

    def compute_basis(self, time: Tensor) -> Tensor:
        distance = ((time[:, None] + 0.5) / self.knot_spacing - self._list_knots(time)).abs()
        return ((2 - distance).clamp(min=0) ** 3 - 4 * (1 - distance).clamp(min=0) ** 3) / 6

    def compute_covariance(self, time: Tensor) -> Tensor:
        knots = self._list_knots(time)
        length_scales = time.new_tensor(LENGTH_SCALES) * (1 if self.smoothness else 1e-3)
        distance = (knots[:, None] - knots) / length_scales[:, None, None]
        correlations = torch.exp(-distance.square().clamp(max=200) / 2)
        minimum = self.smoothness * self.min_variance
        minimum = pad(minimum, (0, 0, 0, len(self.log_deviation) - len(minimum)))
        return torch.einsum("ps,sij->pij", (2 * self.log_deviation).exp() + minimum, correlations)


class Harmonics(GaussianComponent):
    """A cosine and a sine at each frequency, with equal variances, so every phase is as likely."""

    loss_name = "periodic"
    frequencies: Tensor  # in cycles per step

    def __init__(self, process_count: int, frequencies: list[float]) -> None:
        super().__init__()
        table = torch.tensor(frequencies, dtype=torch.float64)
        self.register_buffer("frequencies", table, persistent=False)
        initial = torch.full((process_count, len(table)), math.log(INITIAL_HARMONIC_DEVIATION))
        self.log_deviation = nn.Parameter(initial)

    def compute_basis(self, time: Tensor) -> Tensor:
        angles = (2 * math.pi * (time[:, None] * self.frequencies % 1)).float()
        return torch.cat([angles.cos(), angles.sin()], 1).to(time.dtype)

    def compute_covariance(self, time: Tensor) -> Tensor:
        return torch.diag_embed((2 * self.log_deviation).exp().repeat(1, 2))


class WindowPolynomial(GaussianComponent):
    """A parabola over one window, with the covariance that another prior induces on it.

    Args:
        basis: The other prior's basis over the window, (time, coefficient).
        covariance: Its covariance, (process, coefficient, coefficient).
    """

    def __init__(self, basis: Tensor, covariance: Tensor) -> None:
        super().__init__()
        position = torch.linspace(-1, 1, len(basis)).to(basis)
        self.basis = torch.linalg.qr(torch.linalg.vander(position, N=POLYNOMIAL_TERMS)).Q
        projection = self.basis.T @ basis
        jitter = POLYNOMIAL_JITTER * torch.eye(POLYNOMIAL_TERMS).to(basis)
        self.covariance = projection @ covariance @ projection.T + jitter

    def compute_basis(self, time: Tensor) -> Tensor:
        return self.basis

    def compute_covariance(self, time: Tensor) -> Tensor:
        return self.covariance
