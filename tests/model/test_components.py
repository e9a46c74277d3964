"""New components need no change to the encoder, the loss or the training loop."""

import numpy as np
import pytest
import torch
from torch import nn

import cotd
from cotd.model.additive import AdditiveNetwork
from cotd.model.atoms import Atoms, count_leading_taps
from cotd.model.components.gaussian import GaussianComponent
from cotd.model.components.sparse import SparseComponent
from cotd.model.dictionary import SpikeSlabPrior

PERIOD, WIDTH, STEPS = 6, 12, 96
BURST = np.array([1.0, -1, 1, -1, 1, -1])


class Harmonic(GaussianComponent):
    """A sinusoid of a known period, with a learned variance."""

    loss_name = "harmonic"

    def __init__(self, process_count):
        super().__init__()
        self.log_variance = nn.Parameter(torch.full((process_count, 1, 1), -3.0).double())

    def compute_basis(self, time):
        phase = 2 * torch.pi * time / PERIOD
        return torch.stack([phase.sin(), phase.cos()], 1)

    def compute_covariance(self, time):
        return self.log_variance.exp() * torch.eye(2).to(time)


class AlternatingBurst(SparseComponent):
    """One fixed atom in every channel, with a learned rate."""

    def __init__(self):
        super().__init__(type_count=1)
        self.log_rate = nn.Parameter(torch.tensor([-7.0]))
        self.double()

    def build_atoms(self, noise_unit):
        kernel = noise_unit.new_zeros(1, len(noise_unit), WIDTH)
        kernel[..., count_leading_taps(WIDTH) :][..., : len(BURST)] = torch.tensor(BURST)
        return Atoms(kernel / kernel.norm() * noise_unit)

    def compute_prior(self):
        ones = torch.ones_like(self.log_rate)
        return SpikeSlabPrior(self.log_rate, 20 * ones, ones / 20**2, 0 * ones)


@pytest.fixture
def fit_with(monkeypatch, quick):
    def fit_extended(values, **components):
        def build_extended(*arguments):
            network = AdditiveNetwork(*arguments)
            for name, component in components.items():
                network.add_module(name, component)
            return network

        monkeypatch.setattr("cotd.pipeline.presets.default.AdditiveNetwork", build_extended)
        return quick(steps=20, trend_scale=24, event_scale=WIDTH, periods=()).fit(values)

    return fit_extended


def test_a_new_gaussian_component_takes_a_rhythm_that_the_spline_cannot(fit_with):
    rng = np.random.default_rng(0)
    rhythm = np.sin(2 * np.pi * (np.arange(STEPS) / PERIOD + rng.random((30, 1, 1))))
    values, harmonic = rhythm + 0.2 * rng.normal(size=rhythm.shape), Harmonic(process_count=1)
    default, extended = fit_with(values), fit_with(values, harmonic=harmonic)
    shares = [
        np.sum(vae.decompose(values).trend * rhythm) / np.sum(rhythm**2)
        for vae in (default, extended)
    ]
    assert shares == pytest.approx([0, 1], abs=0.03)
    assert "harmonic" in extended.history_
    assert harmonic.log_variance[0] > -2.5  # trained


def test_a_new_sparse_component_finds_its_own_events(fit_with):
    rng = np.random.default_rng(0)
    values, onsets = 0.1 * rng.normal(size=(30, 2, STEPS)), rng.integers(10, 80, 30)
    for record, onset in zip(values, onsets, strict=True):
        record[:, onset : onset + len(BURST)] += 0.6 * BURST
    component = AlternatingBurst()
    amplitudes = (
        fit_with(values, burst=component).encode(cotd.Records.from_array(values)).event.mean[:, -1]
    )
    assert np.argwhere(amplitudes).tolist() == [
        [index, onset] for index, onset in enumerate(onsets)
    ]
    assert component.log_rate > -6.5  # trained
