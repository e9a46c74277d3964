"""Initial values for the additive network, estimated from a sample of the cohort."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, normalize

from cotd.model.additive import AdditiveNetwork
from cotd.model.averaging import MAX_OVERLAP
from cotd.model.components.sparse import make_gaussian_kernel
from cotd.model.encoder import SearchConfig
from cotd.model.likelihood import StudentTNoise
from cotd.model.network import Batch

DEVIATION_RANGE = (1 / 24, 1 / 6)  # of the initial Gaussian shapes, as shares of the kernel width
TARGET_TYPE_COUNT, MIN_WIDTH_COUNT, MAX_DIRECTION_COUNT = 22, 3, 10
MIN_NOISE_SCALE = 1e-3
# The minimum noise scale, as shares of the detrended signal's robust and standard deviations.
ROBUST_DEVIATION_SHARE, STANDARD_DEVIATION_SHARE = 0.45, 0.2
# In standard units. In a nearly noiseless channel, an event is thousands of noise deviations high.
SMALL_NOISE_SCALE = 0.2
SCALE_FREE_MAX_AR_COEFFICIENT, SCALE_FREE_MIN_DEGREES = 0.3, 10.0
SCALE_FREE_MIN_DRIFT_VARIANCES, SCALE_FREE_AMPLITUDE_DEVIATION = (0.0, 4.0, 35.0, 0.0), 6.0
SCALE_FREE_RATE, SCALE_FREE_SHRINKAGE = 0.02, 1.0
DEPENDENT_STEPS = 3  # for the baseline, this many steps hold one independent reading
BURSTY_MIN_DEGREES, BURSTY_MIN_SCALE = 100.0, 0.8
OSCILLATION_SAMPLE_SIZE, MIN_OSCILLATING_SHARE = 128, 0.2


def count_directions(channel_count: int) -> int:
    return min(2 * channel_count, MAX_DIRECTION_COUNT)


def count_learned_types(channel_count: int) -> int:
    direction_count = count_directions(channel_count)
    return direction_count * max(TARGET_TYPE_COUNT // direction_count, MIN_WIDTH_COUNT)


def favour_transients(network: AdditiveNetwork, is_held: list[bool]) -> None:
    """Keep the noise and the shifts from taking the episodes of a scale-free cohort.

    The evidence hardly tells them from transients there, except in channels that hold a value.
    """
    network.likelihood.max_ar_coefficient.fill_(SCALE_FREE_MAX_AR_COEFFICIENT)
    network.likelihood.min_degrees.fill_(SCALE_FREE_MIN_DEGREES)
    network.baseline_likelihood.max_ar_coefficient.zero_()
    network.baseline_likelihood.power.copy_(torch.tensor(is_held)[:, None])
    network.drift.min_variance.copy_(torch.tensor(SCALE_FREE_MIN_DRIFT_VARIANCES))
    network.fixed_atoms.amplitude_deviation.fill_(SCALE_FREE_AMPLITUDE_DEVIATION)
    network.fixed_atoms.min_rate.fill_(SCALE_FREE_RATE)
    network.learned_types.undershoot_shrinkage.fill_(SCALE_FREE_SHRINKAGE)
    if network.architecture.shift_channels:
        network.shifts.is_learned.copy_(network.shifts.is_held)
        network.shifts.min_readings[~network.shifts.is_learned] = network.architecture.event_width


@torch.no_grad()
def follow_mean(network: AdditiveNetwork, is_bursty: list[bool]) -> None:
    """Give bursty channels wide, nearly Gaussian noise.

    Under heavy tails their trend would follow the resting value, and hold none of their rhythm.
    """
    for noise in network.children():
        if isinstance(noise, StudentTNoise):
            noise.min_degrees[is_bursty] = BURSTY_MIN_DEGREES
            noise.min_scale[is_bursty] = BURSTY_MIN_SCALE


@torch.no_grad()
def initialize_network(network: AdditiveNetwork, sample: Batch, cohort_steps: int) -> None:
    set_density(network, sample.observed.double().sum((0, 2)) / sample.lengths.sum(), cohort_steps)
    covariance, residual = fit_initial_curve(network, sample)
    initialize_noise(network, estimate_min_scale(residual, sample.observed))
    count = count_directions(len(covariance))
    directions = [_cluster_directions(each, count) for each in list_peaks(network, residual)]
    initialize_components(network, covariance, directions)


def set_density(network: AdditiveNetwork, density: Tensor, cohort_steps: int) -> None:
    network.density.copy_(density[:, None])
    network.drift.min_variance.mul_(network.density)
    network.cohort_steps.fill_(cohort_steps)


@torch.no_grad()
def fit_initial_curve(network: AdditiveNetwork, sample: Batch) -> tuple[Tensor, Tensor]:
    """Return the (channel, channel) second moments of level plus trend, and the residual."""
    values, observed = sample.values.double(), sample.observed.double()
    bands = network.likelihood.compute_precision(observed).compute_bands()
    prior = network.build_gaussian_prior(values.shape[2])
    curve = prior.factorize_posterior(bands).compute_mean(values)
    points = curve.mT[sample.inside]
    return points.T @ points / len(points), (values - curve) * observed


def estimate_min_scale(residual: Tensor, observed: Tensor) -> Tensor:
    """Return the floor of each channel's noise scale, of shape (channel, 1)."""
    by_channel = torch.where(observed, residual, torch.nan).transpose(0, 1).flatten(1)
    robust = 1.4826 * by_channel.abs().nanquantile(0.5, 1, True, interpolation="lower").nan_to_num()
    standard = by_channel.square().nanmean(1, keepdim=True).sqrt().nan_to_num()
    return torch.maximum(ROBUST_DEVIATION_SHARE * robust, STANDARD_DEVIATION_SHARE * standard)


@torch.no_grad()
def initialize_noise(network: AdditiveNetwork, min_scale: Tensor) -> None:
    likelihood = network.likelihood
    likelihood.min_scale.copy_(min_scale.clamp(min=MIN_NOISE_SCALE))
    likelihood.log_excess_scale.copy_(likelihood.min_scale.log())
    if network.architecture.is_staged:
        baseline = network.baseline_likelihood
        baseline.min_scale.copy_(likelihood.min_scale)
        baseline.power.clamp_(min=1 / (DEPENDENT_STEPS * network.density).clamp(min=1))
    if network.architecture.is_scale_free:
        # The widest allowance frees a dense channel's slope. It would cost a sparse one its prior.
        network.drift.min_variance[:, 2:].mul_(network.density)
    network.noise_unit.copy_(likelihood.scale)
    atoms = network.fixed_atoms
    # Whatever their deviation, it grows in the same way as the noise gets small.
    growth = SMALL_NOISE_SCALE / network.noise_unit[atoms.channels, 0]
    atoms.amplitude_deviation.mul_(growth.clamp(min=1))


@torch.no_grad()
def is_oscillating(network: AdditiveNetwork, sample: Batch) -> bool:
    """Whether there are no gaps, and activations overlap deeply in many records, as in gait."""
    if (sample.observed != sample.inside[:, None]).any():
        return False
    values = sample.values_with_gaps[:OSCILLATION_SAMPLE_SIZE]
    config = SearchConfig(network.search_config.first_rounds)
    encoder = network.build_encoder(values.shape[2], config)
    overlap = encoder.compute_overlap(*encoder.encode(values, sample.lengths[: len(values)]))
    return bool((overlap >= MAX_OVERLAP).double().mean() >= MIN_OSCILLATING_SHARE)


def _list_kernels(shapes: Tensor) -> list[Tensor]:
    """Return the initial shapes over time: Gaussians of a few widths."""
    type_count, channel_count, width = shapes.shape
    shares = np.geomspace(*DEVIATION_RANGE, type_count // count_directions(channel_count)).tolist()
    return [make_gaussian_kernel(width, max(share * width, 0.4)).to(shapes) for share in shares]


@torch.no_grad()
def list_peaks(network: AdditiveNetwork, residual: Tensor) -> list[Tensor]:
    """For each kernel, return the (peak, channel) directions of the residual's strongest peaks."""
    residual, width = residual / network.likelihood.scale, network.architecture.event_width
    directions = []
    for kernel in _list_kernels(network.learned_types.shapes):
        size = residual.shape[-1] + width - 1
        spectrum = torch.fft.rfft(residual, size) * torch.fft.rfft(kernel.flip(0), size)
        filtered = torch.fft.irfft(spectrum, size)
        power = filtered.square().sum(1, keepdim=True)
        is_peak = power == max_pool1d(power, 2 * (width // 2) + 1, 1, width // 2)
        peaks = filtered.mT[is_peak[:, 0]]
        strongest = peaks.norm(dim=1).topk(max(len(peaks) // 4, 1)).indices
        directions.append(normalize(peaks[strongest]))
    return directions


@torch.no_grad()
def initialize_components(
    network: AdditiveNetwork, covariance: Tensor, directions: list[Tensor]
) -> None:
    """Use the principal components of `covariance`, and each kernel in each of its `directions`."""
    loadings, shapes = network.loadings, network.learned_types.shapes
    variance, direction = torch.linalg.eigh(covariance)
    components = direction * variance.clamp(min=0).sqrt()
    loadings.copy_(0.7 * components[:, len(variance) - loadings.shape[1] :])
    pairs = zip(directions, _list_kernels(shapes), strict=True)
    initial = torch.cat([each[:, :, None] * kernel for each, kernel in pairs])
    # The jitter breaks ties between types that start alike.
    shapes.copy_(initial + 0.003 * torch.randn(shapes.shape).to(shapes))
    network.apply_constraints()


def _cluster_directions(points: Tensor, count: int) -> Tensor:
    """Run spherical k-means, with farthest-point initialisation."""
    centres = points[:1]
    while len(centres) < count:
        centres = torch.cat([centres, points[(points @ centres.T).amax(1).argmin()][None]])
    for _ in range(10):
        nearest = (points @ centres.T).argmax(1)
        centres = normalize((1e-3 * centres).index_add(0, nearest, points))
    return centres
