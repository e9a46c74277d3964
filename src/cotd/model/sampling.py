"""Drawing records from the generative model."""

import copy

import numpy as np
import torch
from numpy.random import Generator
from scipy.signal import lfilter
from torch import Tensor

from cotd.model.additive import AdditiveNetwork
from cotd.model.atoms import Activations
from cotd.model.link import Bounds


def _limit_drift_allowance(network: AdditiveNetwork) -> None:
    """Keep as much of the drift's minimum variance as gives the cohort's variance, which is 1."""
    allowance, likelihood = network.drift.min_variance.clone(), network.likelihood
    network.drift.min_variance.zero_()
    prior, dictionary = network.build_gaussian_prior(1), network.build_dictionary()
    variance = (prior.basis @ prior.compute_marginal_covariance() @ prior.basis.T).flatten()
    variance += dictionary.compute_powers(
        network.compute_event_rates()
    ) @ dictionary.kernels.square().sum(2)
    degrees = likelihood.degrees_of_freedom
    variance += (likelihood.scale.square() * degrees / (degrees - 2))[:, 0]
    share = ((1 - variance) / allowance.sum(1).clamp(min=1e-9)).clamp(0, 1)
    network.drift.min_variance.copy_(allowance * share[:, None])


def _sample_curves(network: AdditiveNetwork, shape: torch.Size, rng: Generator) -> Tensor:
    prior = network.build_gaussian_prior(shape[2])
    normal = torch.as_tensor(rng.normal(size=(shape[0], *prior.covariance.shape[:2], 1)))
    coefficients = (torch.linalg.cholesky(prior.covariance) @ normal)[..., 0]
    own, shared = coefficients.tensor_split([shape[1]], 1)
    return (own + prior.loadings @ shared) @ prior.basis.T


def _sample_events(network: AdditiveNetwork, shape: torch.Size, rng: Generator) -> Tensor:
    dictionary, rates = network.build_dictionary(), network.compute_event_rates().numpy()
    counts = rng.poisson(rates * shape[2], (shape[0], len(rates)))
    records, types = torch.as_tensor(
        np.indices(counts.shape).reshape(2, -1).repeat(counts.ravel(), 1)
    )
    normal, prior = torch.as_tensor(rng.normal(size=len(types))), dictionary.prior
    amplitudes = (prior.mean[types] + normal / prior.precision[types].sqrt()).abs()
    steps = torch.as_tensor(rng.integers(shape[2], size=len(types)))
    activations = Activations(records, steps, types, amplitudes, amplitudes, amplitudes)
    return dictionary.locate_activations(activations, shape).synthesize_signal(amplitudes)


def _sample_noise(network: AdditiveNetwork, shape: torch.Size, rng: Generator) -> Tensor:
    likelihood = network.likelihood
    noise = rng.standard_t(likelihood.degrees_of_freedom.numpy(), shape) * likelihood.scale.numpy()
    for channel, coefficient in enumerate(likelihood.ar_coefficient[:, 0].tolist()):
        noise[:, channel, 1:] *= np.sqrt(1 - coefficient**2)
        noise[:, channel] = lfilter([1], [1, -coefficient], noise[:, channel])
    return torch.as_tensor(noise)


@torch.no_grad()
def sample_values(network: AdditiveNetwork, count: int, length: int, rng: Generator) -> Tensor:
    """Return (record, time, channel) in standard units, within the training range."""
    network = copy.deepcopy(network).cpu()
    _limit_drift_allowance(network)
    shape, links = torch.Size((count, len(network.loadings), length)), network.links
    terms = [
        sample(network, shape, rng) for sample in (_sample_curves, _sample_events, _sample_noise)
    ]
    bounds = Bounds.from_extremes(links, links.minimum, links.maximum)
    return links.restore_values(torch.stack(terms).sum(0).mT).clamp(bounds.lower, bounds.upper)
