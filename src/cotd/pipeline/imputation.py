"""Filling gaps: the parts, plus the residual that nearby values predict."""

from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from cotd._utils.parallel import limit_torch_threads
from cotd._utils.ragged import Floats
from cotd.model.additive import AdditiveNetwork
from cotd.model.gaps import GapExamples, GapModel, GapSignals, fit_least_absolute
from cotd.pipeline.decomposition import Decomposition, decompose_records, find_row_bounds
from cotd.training.batches import Segments, group_by_length
from cotd.training.optimizer import Adam

HIDDEN_SHARE = 0.15
BATCH_CELLS, SAMPLE_VALUES, MAX_SAMPLE_CELLS = 200_000, 500_000, 2_000_000
# With fewer hidden values than the minimum, the network would overfit them.
MIN_EXAMPLE_COUNT, BATCH_SIZE, EPOCHS, LEARNING_RATE, BETAS = 10_000, 1024, 10, 0.005, (0.9, 0.999)


def _pad_values(network: AdditiveNetwork, data: Segments, rows: Floats) -> Tensor:
    return network.links.transform_values(data.pad_rows(rows, network.device).mT).mT


def _build_signals(
    network: AdditiveNetwork, data: Segments, fitted: Floats, parts: Decomposition
) -> GapSignals:
    """`data` are some of the records of `parts`."""
    values, estimates = (_pad_values(network, data, rows) for rows in (data.rows, fitted))
    signals = values, estimates, data.pad_rows(parts.signals["transient"], network.device)
    values_or_zero, estimates, transient = (each.nan_to_num() for each in signals)
    return GapSignals(values_or_zero, estimates, transient, ~values.isnan())


def _train_adjustment(
    model: GapModel, examples: GapExamples, target: Tensor, rng: Generator
) -> None:
    parameters = {name: getattr(model, name) for name in ("input_weights", "embeddings")}
    for tensor, deviation in zip(parameters.values(), (0.1, 0.3), strict=True):
        tensor.copy_(torch.as_tensor(rng.normal(0, deviation, tensor.shape)))
    parameters["output_weights"] = model.output_weights
    optimizer, step_count = Adam(parameters, BETAS), EPOCHS * len(target) // BATCH_SIZE
    for tensor in parameters.values():
        tensor.requires_grad_()
    for step in range(step_count):
        indices = torch.as_tensor(np.sort(rng.integers(len(target), size=BATCH_SIZE))).to(
            target.device
        )
        model_error = model.forward(examples.select_rows(indices)) - target[indices]
        model_error.abs().mean().backward()
        optimizer.update_parameters(LEARNING_RATE * (1 - step / step_count))
        for tensor in parameters.values():
            tensor.grad = None
    for tensor in parameters.values():
        tensor.requires_grad_(False)


def hide_values(
    network: AdditiveNetwork, crops: Segments, rng: Generator
) -> tuple[GapSignals, Tensor]:
    """Decompose `crops` without some values. Return the signals, and those values' residuals.

    The residuals are (record, channel, time), with NaN where no value was hidden.
    """
    density = 1 - np.isnan(crops.rows).mean()
    cell_count = min(SAMPLE_VALUES / max(density, 1e-9), MAX_SAMPLE_CELLS)
    count = max(int(cell_count / crops.lengths.max() / crops.rows.shape[1]), 4)
    data = crops[rng.permutation(len(crops))[:count]].pack_rows()
    is_hidden = rng.random(data.rows.shape) < HIDDEN_SHARE
    parts = decompose_records(network, replace(data, rows=np.where(is_hidden, np.nan, data.rows)))
    with limit_torch_threads():
        signals = _build_signals(network, parts.data, parts.fitted, parts)
        errors = _pad_values(network, data, data.rows) - signals.fitted
        return signals, errors.masked_fill_(signals.observed, torch.nan)


def fit_gap_weights(
    model: GapModel, signals: GapSignals, errors: Tensor
) -> tuple[GapExamples, Tensor]:
    """Fit the linear models to the result of `hide_values`. Return their examples and targets."""
    mask = ~errors.isnan()
    examples, target = model.gather_examples(signals, mask), errors[mask]
    for channel, weights in enumerate(model.weights):
        is_own = examples.channel == channel
        weights.copy_(fit_least_absolute(examples.predictors[is_own], target[is_own]))
    return examples, target


def fit_gap_model(network: AdditiveNetwork, crops: Segments, seed: int) -> None:
    """Hide some values of `crops`, and predict their residual with the least absolute error."""
    rng, model = np.random.default_rng([seed, 1]), network.gaps
    signals, errors = hide_values(network, crops, rng)
    with limit_torch_threads():
        model.choose_related_channels(signals.compute_correlations())
        examples, target = fit_gap_weights(model, signals, errors)
        if len(target) >= MIN_EXAMPLE_COUNT:
            with torch.enable_grad():
                _train_adjustment(model, examples, target, rng)


def estimate_values(network: AdditiveNetwork, data: Segments) -> Floats:
    """Return shape (row, channel). Only the estimates in gaps have meaning."""
    parts = decompose_records(network, data)
    estimates = parts.fitted
    for group in group_by_length(data.lengths, BATCH_CELLS // estimates.shape[1]):
        if not np.isnan((batch := data[group]).pack_rows().rows).any():
            continue
        signals = _build_signals(network, batch, estimates, parts)
        inside = ~batch.pad_rows(estimates[:, :1], network.device).isnan()
        mask, linked = inside & ~signals.observed, signals.fitted.clone()
        linked[mask] += network.gaps.forward(network.gaps.gather_examples(signals, mask))
        restored = network.links.restore_values(linked.mT)
        estimates[batch.get_row_indices()] = restored[inside[:, 0]].cpu().numpy()
    return estimates.clip(*find_row_bounds(network, data))
