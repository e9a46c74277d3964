"""The encoder's configuration for short windows, where every step needs its own decomposition.

It has the fitted prior, noise and atoms. For speed, each channel's level and trend are one
parabola, and events are sought only in the densely observed channels.
"""

import torch
from torch import Tensor

from cotd.model.additive import AdditiveNetwork
from cotd.model.components.gaussian import WindowPolynomial
from cotd.model.encoder import Encoder, SearchConfig
from cotd.model.link import Bounds
from cotd.model.posterior import GaussianPrior

WINDOW_SEARCH = SearchConfig((3, 3))
NO_SEARCH = SearchConfig(())


class TrailingEncoder:
    @torch.no_grad()
    def __init__(self, network: AdditiveNetwork) -> None:
        architecture, self.links = network.architecture, network.links
        self.window_steps, self.device = architecture.window_steps, network.device
        prior = network.build_gaussian_prior(self.window_steps)
        marginal, no_loadings = prior.compute_marginal_covariance(), prior.loadings[:, :0]
        dense = architecture.fixed_atom_channels
        sparse = [channel for channel in range(architecture.channel_count) if channel not in dense]
        dictionary, self.encoders = network.build_dictionary().local.select_channels(dense), []
        for channels, config in ((dense, WINDOW_SEARCH), (sparse, NO_SEARCH)):
            if channels:
                polynomial = WindowPolynomial(prior.basis, marginal[channels])
                unshared = GaussianPrior([polynomial], no_loadings[channels], self.window_steps)
                likelihood = network.likelihood.select_channels(channels)
                indices = torch.tensor(channels, device=self.device)
                self.encoders.append((indices, Encoder(unshared, dictionary, likelihood, config)))

    def decompose_windows(self, windows: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return level plus trend, and events, for (window, channel, time) with NaN for missing."""
        curve, event = torch.empty_like(windows), torch.empty_like(windows)
        linked = self.links.transform_values(windows.mT).mT
        for channels, encoder in self.encoders:
            encoding, _ = encoder.encode(linked.index_select(1, channels), lengths)
            curve.index_copy_(1, channels, encoding.curve)
            event.index_copy_(1, channels, encoding.event)
        lowest = windows.nan_to_num(torch.inf).amin(2, keepdim=True).mT
        highest = windows.nan_to_num(-torch.inf).amax(2, keepdim=True).mT
        limits = vars(Bounds.from_extremes(self.links, lowest, highest)).values()
        sums = curve, curve + event
        curve, fitted = (self.links.restore_values(each.mT).clamp(*limits).mT for each in sums)
        return curve, fitted - curve
