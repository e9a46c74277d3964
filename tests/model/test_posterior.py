"""The batched solvers, against dense linear algebra and SciPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import interpolate, stats

from cotd.model import posterior as posterior_module
from cotd.model.additive import AdditiveNetwork, Architecture
from cotd.model.atoms import Activations, count_leading_taps, interleave_channels
from cotd.model.components.gaussian import SplineDrift
from cotd.model.encoder import SearchConfig
from cotd.model.network import Batch

CHANNELS, STEPS, SPACING, WIDTH = 3, 20, 4, 7


@pytest.fixture(autouse=True)
def disable_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def make_architecture(channel_count, spacing, width, fixed_channels):
    sizes = channel_count, spacing, width, 2, fixed_channels, [width / 16, width / 7]
    return Architecture(*sizes, [], channel_count, [], 12, False, False)


@pytest.fixture
def network():
    network = AdditiveNetwork(make_architecture(CHANNELS, SPACING, WIDTH, [0, 2]), SearchConfig(()))
    network.loadings.normal_()
    network.learned_types.shapes.normal_()
    return network


@pytest.fixture
def batch():
    observed = torch.rand(1, CHANNELS, STEPS) > 0.3
    return Batch(
        torch.randn(1, CHANNELS, STEPS).double() * observed, observed, torch.tensor([STEPS])
    )


def build_dense_covariances(network, batch):
    """Return those of the curve at every cell, and of the noise and the values where observed."""
    prior, likelihood = network.build_gaussian_prior(STEPS), network.likelihood
    own, shared = np.split(prior.covariance.numpy(), [CHANNELS])
    loadings, basis = network.loadings.numpy(), prior.basis.numpy()
    coefficients = np.einsum("cr,dr,rij->cidj", loadings, loadings, shared)
    coefficients += np.einsum("cd,cij->cidj", np.eye(CHANNELS), own)
    curve = np.einsum("ti,cidj,uj->ctdu", basis, coefficients, basis).reshape(CHANNELS * STEPS, -1)
    observed, cells = batch.observed.flatten().numpy(), np.arange(CHANNELS * STEPS)
    run = np.cumsum(~observed | (cells % STEPS == 0))
    correlation = likelihood.ar_coefficient[0].item() ** np.abs(np.subtract.outer(cells, cells))
    noise = np.equal.outer(run, run) * correlation * likelihood.scale[0].item() ** 2
    return curve, *(each[np.ix_(observed, observed)] for each in (noise, curve + noise))


def compute_bands(network, batch):
    return network.likelihood.compute_precision(batch.observed.double()).compute_bands()


def test_the_drift_is_a_cubic_b_spline():
    knots, time = torch.randn(8).double(), torch.arange(20).double()
    expected = interpolate.BSpline(np.arange(-3, 9), knots.numpy(), 3)((np.arange(20) + 0.5) / 4)
    assert_allclose(SplineDrift(1, 1, 4).compute_basis(time) @ knots, expected)


@pytest.mark.parametrize("tile_steps", [6, 1024])
def test_level_and_trend_are_the_exact_posterior(network, batch, tile_steps, monkeypatch):
    monkeypatch.setattr(posterior_module, "GRAM_TILE_STEPS", tile_steps)
    (curve, _, total), observed = build_dense_covariances(network, batch), batch.observed.flatten()
    gain = curve[:, observed] @ np.linalg.inv(total)
    state, _ = network.build_encoder(STEPS).encode(
        batch.values.masked_fill(~batch.observed, torch.nan), batch.lengths
    )
    assert_allclose(state.curve.flatten(), gain @ batch.values[batch.observed].numpy(), atol=1e-7)
    prior = network.build_gaussian_prior(STEPS)
    covariance = prior.factorize_posterior(state.bands).compute_covariance()
    variance = ((prior.basis @ covariance) * prior.basis).sum(-1).flatten()
    assert_allclose(variance, np.diag(curve - gain @ curve[observed]), atol=1e-7)


def test_the_marginal_precision_is_the_inverse_covariance(network, batch):
    posterior = network.build_gaussian_prior(STEPS).factorize_posterior(
        compute_bands(network, batch)
    )
    signals = torch.randn(4, CHANNELS, STEPS).double()  # all under the one factorisation
    expected = np.linalg.solve(
        build_dense_covariances(network, batch)[2], signals[:, batch.observed[0]].T
    )
    assert_allclose(
        posterior.apply_marginal_precision(signals)[:, batch.observed[0]], expected.T, atol=1e-6
    )


def test_the_loss_is_the_marginal_likelihood(network, batch):
    network.likelihood.log_excess_degrees.fill_(16)  # Gaussian, in effect
    batch = Batch(0.2 * batch.values, batch.observed, batch.lengths)  # too small for any event
    terms = network.compute_loss_terms(batch)
    loss = sum(terms[name] for name in ("reconstruction", "static", "smoothness", "information"))
    total = build_dense_covariances(network, batch)[2]
    expected = -stats.multivariate_normal(cov=total).logpdf(batch.values[batch.observed].numpy())
    assert (loss * batch.observed.sum()).item() == pytest.approx(expected, rel=1e-5)


def make_activations(record, step, types, amplitude):
    amplitude = torch.as_tensor(amplitude).double()
    return Activations(
        *map(torch.as_tensor, (record, step, types)), amplitude, amplitude, amplitude
    )


def test_correlation_energy_and_projection_match_the_dense_atoms(network, batch):
    dictionary = network.build_dictionary()
    step, types = torch.cartesian_prod(torch.arange(STEPS), torch.arange(10)).T
    atoms = torch.zeros(len(step), CHANNELS, STEPS + WIDTH).double()
    for index, (start, type_index) in enumerate(zip(step, types, strict=True)):
        atoms[index, :, start : start + WIDTH] = dictionary.kernels[type_index]
    atoms = atoms[..., count_leading_taps(WIDTH) :][..., :STEPS]
    expected = (atoms * batch.values).sum((1, 2))
    correlations = dictionary.correlate_signal(interleave_channels(batch.values, WIDTH))
    assert_allclose(torch.cat(correlations, 2).flatten(), expected, atol=1e-5)
    activations = make_activations(0 * step, step, types, torch.randn(len(step)))
    placement = dictionary.locate_activations(activations, batch.values.shape)
    assert_allclose(placement.project_signal(batch.values, len(step)), expected, atol=1e-5)
    signal = torch.tensordot(activations.amplitude, atoms, 1)
    assert_allclose(placement.synthesize_signal(activations.amplitude)[0], signal, atol=1e-5)
    observed_atoms = atoms[:, batch.observed[0]].numpy()
    precision = np.linalg.inv(build_dense_covariances(network, batch)[1])
    posterior = network.build_gaussian_prior(STEPS).factorize_posterior(
        compute_bands(network, batch)
    )
    energy = dictionary.compute_energy(posterior).flatten()
    assert_allclose(energy, (observed_atoms @ precision * observed_atoms).sum(1), atol=1e-4)


@pytest.mark.parametrize("gaussian_start", [False, True])
@pytest.mark.parametrize("width", [7, 40, 200])
def test_the_search_finds_synthesised_activations(width, gaussian_start):
    """At both ends of a record too."""
    config = SearchConfig((3,) * 4, (3,) * 4, gaussian_start=gaussian_start)
    network = AdditiveNetwork(make_architecture(2, 200, width, [1]), config)
    network.learned_types.shapes.normal_()
    expected = make_activations([0, 0, 1], [0, 400, 799], [1, 0, 1], [9, 10, 12])
    placement = network.build_dictionary().locate_activations(expected, (2, 2, 800))
    signal = placement.synthesize_signal(expected.amplitude)
    state, found = network.build_encoder(800).encode(signal + 1, torch.tensor([800, 800]))
    triples = torch.stack([found.record, found.step, found.type], 1).tolist()
    assert sorted(triples) == [[0, 0, 1], [0, 400, 0], [1, 799, 1]]
    assert_allclose(state.event, signal, rtol=0.05)


def test_a_steps_energy_and_correlation_match_dense_linear_algebra(network, batch):
    network.loadings.zero_()  # a step's energy is given the shared processes
    network.set_shift_channels([1])
    posterior = network.build_gaussian_prior(STEPS).factorize_posterior(
        compute_bands(network, batch)
    )
    observed, dictionary = batch.observed.flatten().numpy(), network.build_dictionary()
    steps = np.zeros((STEPS, CHANNELS, STEPS))
    steps[:, 1] = np.tri(STEPS).T
    steps = steps.reshape(STEPS, -1)[:, observed]
    solved = np.linalg.solve(build_dense_covariances(network, batch)[2], steps.T).T
    energy = dictionary.compute_energy(posterior)[0, :, -2]
    assert_allclose(energy, (solved * steps).sum(1), rtol=1e-4, atol=1e-4)
    gradient = interleave_channels(posterior.apply_marginal_precision(batch.values), WIDTH)
    correlation = dictionary.correlate_signal(gradient)[-1][0, :, 0]
    assert_allclose(correlation, solved @ batch.values.flatten().numpy()[observed], atol=1e-3)
