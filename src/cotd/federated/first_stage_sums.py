"""A site's terms of the sums that fit the first stage.

Where a choice cannot be made from sums, each site makes it as an ordinary fit would, and returns it
times its weight. The total is then a weighted mean, or a vote.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from cotd._utils.ragged import Floats, pad_segments
from cotd.errors import emit_warning, format_list
from cotd.features.covariates import MIN_SUBJECTS
from cotd.federated.site import Request
from cotd.federated.summaries import STEP_GRID, compute_histogram, count_bins, sum_powers
from cotd.model import pruning, warm_start
from cotd.model.shift_selection import select_shift_channels
from cotd.pipeline.forecasting import fit_forecast_model
from cotd.pipeline.imputation import fit_gap_weights, hide_values
from cotd.pipeline.link_selection import (
    estimate_outlier_limits,
    holds_values,
    is_bursty,
    needs_log_link,
)
from cotd.pipeline.presets.default import crop_data
from cotd.pipeline.time_scales import choose_scales, measure_scale_evidence
from cotd.pipeline.uncertainty import calibrate_deviations
from cotd.training.loop import train_network

type Terms = dict[str, Any]  # numbers, arrays or tensors, whose shapes are the same at every site
MAX_MEAN_DISTANCE = 3.0  # from the pooled mean, in a site's own standard deviations
ERROR_QUANTILE_RESOLUTION = 0.1


def weight_terms(weight: float, **terms: Any) -> Terms:
    return {"weight": weight} | {name: weight * value for name, value in terms.items()}


def weight_channels(request: Request, **terms: Any) -> Terms:
    """Weight arrays, whose first axis is the channel, by each channel's number of readings."""
    weights = request.channel_weights
    weighted = {name: (np.asarray(value).T * weights).T for name, value in terms.items()}
    return {"channel_weights": weights} | weighted


def sum_moments(request: Request) -> Terms:
    (sample, subjects), records = request.raw_sample, request.records
    lengths = np.where(records.lengths > 0, records.lengths, np.nan)
    return {
        "powers": [sum_powers(sample.rows[:, index], subjects) for index in request.schema.order],
        "lengths": compute_histogram(lengths, records.subjects, STEP_GRID),
        "record_count": len(records),
        "cell_count": records.rows.size,
    }


def sum_traits(request: Request) -> Terms:
    """Histograms of the channels, and votes on the scales, the links and the outlier limits."""
    data, options, step = request.data, request.options, request.schema.step
    _warn_about_units(request)
    median_length, subjects = request.state.values["median_length"], request.raw_sample[1]
    evidence = measure_scale_evidence(data, median_length, step, options)
    scales = choose_scales(evidence, median_length, step, options)
    sample = crop_data(data, scales.knot_spacing, scales.event_width, options.seed)[1]
    values = pad_segments(sample.rows, sample.first_rows, sample.lengths)
    channels, zeros = values.swapaxes(0, 1), -request.scaling.centre / request.scaling.scale
    periods = np.array(evidence.periods)
    return {
        "histograms": [compute_histogram(column, subjects) for column in data.rows.T],
        **weight_terms(
            request.weight,
            pulse_period=np.array([bool(evidence.pulse_period), evidence.pulse_period or 0]),
            duration=np.array([bool(evidence.duration), evidence.duration or 0]),
            periods=np.array([count_bins(periods, STEP_GRID, each) for each in (None, periods)]),
            has_rising_variogram=evidence.has_rising_variogram(),
        ),
        **weight_channels(
            request,
            is_held=list(map(holds_values, channels)),
            has_bursts=list(map(is_bursty, channels)),
            is_log=list(map(needs_log_link, channels, zeros, strict=True)),
            outlier_limits=np.ceil(
                estimate_outlier_limits(values)
            ),  # whole, since it is a quantile
        ),
    }


def _warn_about_units(request: Request) -> None:
    """Units that no site states can be compared only through the values."""
    table = pd.DataFrame(request.raw_sample[0].rows, columns=request.schema.channels)
    pooled_means = request.scaling.restore_values(np.zeros(table.shape[1]))
    is_far = (table.mean() - pooled_means).abs() > MAX_MEAN_DISTANCE * table.std()
    if names := format_list(table.columns[is_far & (table.std() > 0)]):
        emit_warning(f"the mean of {names} is far from that of all sites; compare their units")


def sum_warm_start(request: Request) -> Terms:
    """The peaks' directions are summed in groups, by their largest channel and its sign."""
    network, batch = request.preset.network, request.batch
    covariance, residual = warm_start.fit_initial_curve(network, batch)
    min_scale = warm_start.estimate_min_scale(residual, batch.observed)
    warm_start.initialize_noise(network, min_scale)
    directions = []
    for peaks in warm_start.list_peaks(network, residual):
        groups = torch.cat([peaks, -peaks], 1).argmax(1)
        members = torch.nn.functional.one_hot(groups, 2 * peaks.shape[1]).to(peaks)
        directions.append((members * (members.sum(0) >= MIN_SUBJECTS)).T @ peaks)
    return {
        "directions": torch.stack(directions),
        **weight_terms(request.weight, covariance=covariance),
        **weight_channels(request, min_scale=min_scale.cpu()),
    }


def vote_on_oscillation(request: Request) -> Terms:
    is_oscillating = warm_start.is_oscillating(request.preset.network, request.batch)
    return weight_terms(request.weight, is_oscillating=is_oscillating)


def train_locally(request: Request) -> Terms:
    """Run one round's share of the ordinary schedule, from the coordinator's parameters."""
    (crops, _, schedule), values = request.plan, request.state.values
    schedule = replace(
        schedule,
        steps=math.ceil(schedule.steps * values["step_share"]),
        learning_rate=schedule.learning_rate * values["rate_share"],
    )
    network = request.preset.network
    rng = np.random.default_rng([request.options.seed, values["round_index"]])
    with torch.enable_grad():
        history = train_network(network, crops, None, schedule, rng)
    losses = history.drop(columns="step").mean()
    terms = {f"losses/{name}": loss for name, loss in losses.items()}
    terms |= {f"parameters/{name}": value for name, value in network.named_parameters()}
    return weight_terms(request.weight, steps=schedule.steps, **terms)


def vote_on_shifts(request: Request) -> Terms:
    values, indices = request.state.values, np.arange(len(request.schema.channels))
    required, min_gain = values["required"], values["min_gain"]
    channels = select_shift_channels(request.preset.network, request.batch, required, min_gain)
    return weight_channels(request, has_shifts=np.isin(indices, channels))


def sum_type_use(request: Request) -> Terms:
    """What pruning needs, and the statistics of the residual that pruning hardly changes."""
    network, batch = request.preset.network, request.batch
    if not request.preset.is_settled:
        pruning.silence_mirror_types(network, batch)
    encoder = network.build_encoder(batch.values.shape[2])
    activations = encoder.encode(batch.values_with_gaps, batch.lengths)[1]
    counts, gains = pruning.measure_type_use(network, activations)
    calibrate_deviations(network, batch)
    signals = hide_values(network, request.plan[0], _make_generator(request))[0]
    is_silent = network.learned_types.rate_logit == pruning.SILENT_LOGIT
    return {
        "counts": counts,
        "gains": gains,
        "step_count": batch.lengths.sum(),
        **weight_terms(
            request.weight, is_silent=is_silent, correlations=signals.compute_correlations()
        ),
        **weight_channels(request, deviation_factor=network.deviation_factor.cpu()),
    }


def fit_residual_models(request: Request) -> Terms:
    """Fit the linear models that `impute` and `forecast_values` add to the parts."""
    network, crops, rng = request.preset.network, request.plan[0], _make_generator(request)
    fit_gap_weights(network.gaps, *hide_values(network, crops, rng))
    fit_forecast_model(network, crops, rng)
    buffers: dict[str, Floats] = {
        name: network.get_buffer(name).numpy(force=True)
        for name in ("gaps.weights", "forecasts.weights", "forecasts.scale_weights")
    }
    # The outer quantiles are those of single errors.
    multiples = (network.forecasts.quantiles / ERROR_QUANTILE_RESOLUTION).round().numpy(force=True)
    buffers["forecasts.quantiles"] = multiples * ERROR_QUANTILE_RESOLUTION
    return weight_channels(request, **buffers)


def _make_generator(request: Request) -> np.random.Generator:
    return np.random.default_rng(request.options.seed)
