"""Calibrating the posterior's forecast on the training records.

The posterior forecasts each part. A linear model then adds how much of the recent departure from
that forecast tends to persist, and the errors that remain set the width of the intervals. Before
it is fitted, the forecast is the posterior's own.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cotd.model.gaps import fit_least_absolute

# In event widths: the time constants of the recent means, and of their influence on a forecast.
MEMORIES, DECAYS = (1e-3, 0.25, 1.0, 1e3), (0.2, 1.0, 4.0, torch.inf)
NORMAL_SCORES = torch.linspace(-3, 3, 25, dtype=torch.float64)  # those of the error's quantiles
MIN_ERROR_COUNT, MIN_SCALE = 100, 0.1


@dataclass(frozen=True)
class PosteriorForecast:
    """On the scale of the links, less the periodic component."""

    history: Tensor  # (record, channel, time), with NaN in gaps and from each record's end on
    lengths: Tensor
    mean: Tensor  # (record, channel, lead)
    deviation: Tensor  # the same shape, with the noise


class ForecastModel(nn.Module):
    weights: Tensor
    scale_weights: Tensor
    quantiles: Tensor

    def __init__(self, channel_count: int, event_width: int) -> None:
        super().__init__()
        self.event_width, predictor_count = event_width, (len(MEMORIES) + 2) * len(DECAYS)
        self.register_buffer("weights", torch.zeros(channel_count, predictor_count))
        self.register_buffer("scale_weights", torch.zeros(channel_count, len(DECAYS) + 1))
        self.register_buffer("quantiles", NORMAL_SCORES.repeat(channel_count, 1))

    def _compute_predictors(self, forecast: PosteriorForecast) -> tuple[Tensor, Tensor]:
        """Return those of the error and of its scale, as (record, channel, lead, predictor)."""
        history, mean = forecast.history, forecast.mean
        ages = forecast.lengths[:, None, None] - 1 - torch.arange(history.shape[2]).to(history)
        ages = ages.expand_as(history).masked_fill(history.isnan(), 1e9) / self.event_width
        weights = [(-ages / memory).softmax(2) for memory in MEMORIES]
        recent = [(each * history.nan_to_num()).sum(2, keepdim=True) for each in weights]
        is_observed = ~history.isnan().all(2, keepdim=True)
        departures = [(each - mean) * is_observed for each in recent]
        leads = torch.arange(1, mean.shape[2] + 1).to(mean) / self.event_width
        decays = torch.exp(
            -(ages.amin(2, keepdim=True) + leads)[..., None] / mean.new_tensor(DECAYS)
        )
        terms = torch.stack([*departures, mean, torch.ones_like(mean)], 3)
        spread = (weights[2] * (history - recent[2]).nan_to_num().abs()).sum(2, keepdim=True)
        of_scale = torch.cat([decays, (spread / forecast.deviation).clamp(max=5)[..., None]], 3)
        return (terms[..., None] * decays[..., None, :]).flatten(3), of_scale

    def _compute_moments(
        self, forecast: PosteriorForecast, predictors: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        pairs = zip(predictors, (self.weights, self.scale_weights), strict=True)
        correction, factor = ((design * weights[:, None]).sum(3) for design, weights in pairs)
        return forecast.mean + correction, forecast.deviation * (1 + factor).clamp(min=MIN_SCALE)

    def forward(self, forecast: PosteriorForecast, level: float) -> Tensor:
        """Return the median, lower and upper limit, as (3, record, channel, lead)."""
        median, scale = self._compute_moments(forecast, self._compute_predictors(forecast))
        scores = NORMAL_SCORES.to(median)
        targets = torch.special.ndtri(median.new_tensor([1 - level, 1 + level]) / 2)
        right = torch.searchsorted(scores, targets).clamp(1, len(scores) - 1)
        share = (targets - scores[right - 1]) / (scores[right] - scores[right - 1])
        lower, upper = (
            self.quantiles[:, right - 1].lerp(self.quantiles[:, right], share).T[..., None]
        )
        limits = lower.clamp(max=0), upper.clamp(min=0)
        return torch.stack([median, *(median + scale * limit for limit in limits)])

    def fit(self, forecast: PosteriorForecast, future: Tensor) -> None:
        """`future` has the shape and scale of the forecast's mean, with NaN in gaps."""
        predictors, errors = self._compute_predictors(forecast), future - forecast.mean
        masks = (~future.isnan()).unbind(1)
        usable = [(c, mask) for c, mask in enumerate(masks) if mask.sum() >= MIN_ERROR_COUNT]
        for channel, mask in usable:
            design, scale_design = (each[:, channel][mask] for each in predictors)
            target = errors[:, channel][mask]
            self.weights[channel] = fit_least_absolute(design, target)
            sizes = (target - design @ self.weights[channel]).abs()
            sizes = (sizes / forecast.deviation[:, channel][mask]).clamp(max=5) - 1
            gram = scale_design.T @ scale_design + torch.eye(scale_design.shape[1]).to(sizes)
            self.scale_weights[channel] = torch.linalg.solve(gram, scale_design.T @ sizes)
        median, scale = self._compute_moments(forecast, predictors)
        probabilities = torch.special.ndtr(NORMAL_SCORES).to(future)
        for channel, mask in usable:
            scores = ((future - median) / scale)[:, channel][mask]
            self.quantiles[channel] = scores.quantile(probabilities)
