"""Forecasts: the posterior of a record that is extended by a gap."""

from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from cotd._utils.ragged import Floats, compute_offsets, concatenate_ranges
from cotd.model.additive import AdditiveNetwork
from cotd.model.forecast import PosteriorForecast
from cotd.pipeline.chunks import compute_chunk_sizes
from cotd.pipeline.decomposition import decompose_records
from cotd.pipeline.restoring import find_bounds
from cotd.pipeline.uncertainty import compute_variances
from cotd.training.batches import Segments, group_by_length

BATCH_CELLS, CALIBRATION_CELLS, MAX_ORIGINS_PER_SEGMENT = 600_000, 1_200_000, 4
MAX_CALIBRATION_SEGMENTS = 1000


def get_max_horizon(network: AdditiveNetwork) -> int:
    """The history and the forecast must share one chunk. Each may have half of it."""
    core, margin = compute_chunk_sizes(network.architecture)
    return core // 2 + margin


def _forecast_posterior(
    network: AdditiveNetwork, history: Segments, horizon: int
) -> tuple[PosteriorForecast, Tensor]:
    """Return the forecast without its periodic component, and that component."""
    lengths = history.lengths + horizon
    data = Segments(
        np.full((lengths.sum(), history.rows.shape[1]), np.nan), compute_offsets(lengths), lengths
    )
    data.rows[concatenate_ranges(data.first_rows, history.lengths)] = history.pack_rows().rows
    parts = decompose_records(network, data)
    variance = compute_variances(network, data, parts.fitted, parts.activations)["fitted"]
    periodic = parts.signals.get("periodic", np.zeros_like(data.rows))
    signals = parts.signals["baseline"] + parts.signals["transient"] - periodic, variance, periodic
    past, device = replace(data, lengths=history.lengths), network.device
    future = Segments(data.rows, data.first_rows + history.lengths, np.full(len(data), horizon))
    mean, future_variance, future_periodic = (future.pad_rows(each, device) for each in signals)
    values = network.prepare_values(past.pad_rows(data.rows, device))
    values -= past.pad_rows(periodic, device)
    deviation = (future_variance + network.likelihood.scale.square()).sqrt()
    history_lengths = torch.as_tensor(history.lengths, device=device)
    return PosteriorForecast(values, history_lengths, mean, deviation), future_periodic


@torch.no_grad()
def forecast_records(
    network: AdditiveNetwork, data: Segments, horizon: int, level: float
) -> Floats:
    """Return the median, lower and upper limit in standard units: (3, record, lead, channel)."""
    lengths = np.minimum(data.lengths, 2 * get_max_horizon(network) - horizon)
    history = Segments(data.rows, data.first_rows + data.lengths - lengths, lengths)
    links, channel_count = network.links.copy_to_cpu(), data.rows.shape[1]
    result = torch.empty(3, len(data), horizon, channel_count, dtype=torch.float64)
    for group in group_by_length(lengths + horizon, BATCH_CELLS // channel_count):
        forecast, periodic = _forecast_posterior(network, history[group], horizon)
        result[:, group] = (network.forecasts.forward(forecast, level) + periodic).mT.cpu()
    bounds = find_bounds(links, torch.as_tensor(data.rows), torch.as_tensor(data.lengths))
    return links.restore_values(result).clamp(bounds.lower[:, None], bounds.upper[:, None]).numpy()


@torch.no_grad()
def fit_forecast_model(network: AdditiveNetwork, crops: Segments, rng: Generator) -> None:
    """Cut the `crops` at random steps, and learn from the errors of forecasts from there."""
    count = CALIBRATION_CELLS // (int(crops.lengths.max()) * crops.rows.shape[1])
    count = int(np.clip(count, 4, MAX_CALIBRATION_SEGMENTS))
    crops = crops[np.tile(rng.permutation(len(crops)), MAX_ORIGINS_PER_SEGMENT)[:count]]
    origins = rng.integers(crops.lengths // 3, crops.lengths)
    scales = network.architecture.knot_spacing, network.architecture.event_width
    horizon = min(sum(scales), max(int(np.median(crops.lengths)) // 3, 1))
    history = Segments(crops.rows, crops.first_rows, origins)
    forecast, periodic = _forecast_posterior(network, history, horizon)
    counts = np.minimum(crops.lengths - origins, horizon)
    future = Segments(crops.rows, crops.first_rows + origins, counts)
    values = future.pad_rows(crops.rows, network.device, horizon)
    linked = network.links.transform_values(values.mT).mT
    network.forecasts.fit(forecast, linked - periodic)
