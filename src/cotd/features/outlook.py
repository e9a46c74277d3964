"""The trend's forecast, and how uncertain it and the level are, from a record's last steps."""

import torch
from torch import Tensor

from cotd._utils.ragged import Floats
from cotd.features.description import Feature, Signals, list_channel_features
from cotd.model.additive import AdditiveNetwork

STATISTICS = {"static": ("uncertainty",), "trend": ("forecast", "forecast_uncertainty")}
HISTORY_KNOTS = 8
MAX_RESIDUAL = 3.0  # in noise scales; the clip stands in for the encoder's robust weights


def list_outlook_features(channels: list[str]) -> list[Feature]:
    return list_channel_features(STATISTICS, channels)


def compute_outlook_features(network: AdditiveNetwork, signals: Signals) -> Floats:
    """Return (case, feature), on the scale of the links. The horizon is one event width."""
    sizes, device = network.architecture, network.device
    lengths = signals.lengths.clamp(max=HISTORY_KNOTS * sizes.knot_spacing)
    time = torch.arange(int(lengths.max()) + sizes.event_width)
    steps = ((signals.lengths - lengths)[:, None] + time).clamp(max=signals.values.shape[2] - 1)
    inside = (time < lengths[:, None]).to(device)

    def gather_history(signal: Tensor) -> Tensor:
        history = signal.take_along_dim(steps[:, None], 2).to(device)
        return network.links.transform_values(history.mT).mT.where(inside[:, None], torch.nan)

    fitted = signals.curve + signals.event
    residual = gather_history(signals.values) - gather_history(fitted)
    likelihood = network.curve_likelihood
    limit = MAX_RESIDUAL * likelihood.scale
    remainder = gather_history(signals.curve) + residual.clamp(-limit, limit)
    prior = network.build_gaussian_prior(len(time))
    bands = likelihood.compute_precision((~remainder.isnan()).double()).compute_bands()
    posterior = prior.factorize_posterior(bands)
    level = (inside.double() / lengths.clamp(min=1).to(device)[:, None] @ prior.basis)[:, None]
    change = prior.basis[lengths.to(device) + sizes.event_width - 1, None] - level
    forecast = (posterior.compute_coefficients(remainder.nan_to_num()) * change).sum(2)
    covariance = posterior.compute_covariance()
    level_deviation, forecast_deviation = (
        ((each[:, :, None] @ covariance)[:, :, 0] * each).sum(2).clamp(min=0).sqrt()
        for each in (level, change)
    )
    return torch.cat([level_deviation, forecast, forecast_deviation], 1).cpu().numpy()
