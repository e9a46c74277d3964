"""Decomposing a stream of records into results in the input's units."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.durations import DurationLike, count_steps
from cotd._utils.ragged import Floats, Indices, sum_segments
from cotd.data.parts import Parts, Uncertainty
from cotd.errors import CotdError, check_level
from cotd.model.additive import AdditiveNetwork
from cotd.pipeline.decomposition import find_row_bounds
from cotd.pipeline.event_table import build_event_table
from cotd.pipeline.forecasting import forecast_records, get_max_horizon
from cotd.pipeline.presets import Preset
from cotd.pipeline.presets.default import DefaultPreset
from cotd.pipeline.scaling import Scaling
from cotd.pipeline.streaming import Stream
from cotd.pipeline.uncertainty import compute_deviations
from cotd.training.batches import Segments


def iterate_parts(preset: DefaultPreset, stream: Stream) -> Iterator[Parts]:
    records, scaling = stream.records, stream.scaling
    estimate = partial(estimate_uncertainty, preset.network, scaling)

    def decompose_block(group: Indices, data: Segments) -> tuple[Any, ...]:
        parts = preset.decompose(data)
        events = build_event_table(preset.network, parts, stream, group)
        trend, event = map(scaling.restore_changes, (parts.trend, parts.event))
        components = {name: scaling.restore_changes(v) for name, v in parts.components.items()}
        levels = scaling.restore_values(parts.levels)
        return levels, trend, event, components, events, parts.activations, estimate

    if stream.parts is not None:
        return iter([stream.parts])
    return (
        Parts(records if len(group) == len(records) else records[group], *fields)
        for group, fields in stream.map_records(decompose_block)
    )


def standardize_parts(parts: Parts, scaling: Scaling) -> tuple[Floats, Floats]:
    """Return the (row, channel) level plus trend, and the event, as the network has them."""
    levels = scaling.standardize_changes(parts.levels) - scaling.centre / scaling.scale
    trend, event = map(scaling.standardize_changes, (parts.trend_rows, parts.event_rows))
    return levels.repeat(parts.records.lengths, axis=0) + trend, event


def estimate_uncertainty(network: AdditiveNetwork, scaling: Scaling, parts: Parts) -> Uncertainty:
    records = parts.records
    data = Segments(scaling.standardize_values(records.rows)[0], records.offsets, records.lengths)
    standard = compute_deviations(
        network, data, *standardize_parts(parts, scaling), parts.activations
    )
    deviations = {name: scaling.restore_changes(each) for name, each in standard.items()}
    return Uncertainty(deviations, *map(scaling.restore_values, find_row_bounds(network, data)))


def iterate_forecasts(
    network: AdditiveNetwork, stream: Stream, horizon: DurationLike, level: float
) -> Iterator[pd.DataFrame]:
    records, max_count = stream.records, get_max_horizon(network)
    step_count = int(np.ceil(round(count_steps(horizon, records.step, "horizon"), 6)))
    if step_count > max_count:
        limit = f"this model forecasts up to {max_count:,}; a longer trend_scale allows more"
        raise CotdError(f"horizon is {step_count:,} steps, but {limit}")
    check_level(level)

    def forecast_block(group: Indices, data: Segments) -> pd.DataFrame:
        limits = stream.scaling.restore_values(forecast_records(network, data, step_count, level))
        owners, leads, channels = np.indices(limits.shape[1:]).reshape(3, -1)
        times = records.clock.get_start_times(group[owners], data.lengths[owners] + leads)
        keys = {"id": records.id_index.take(group[owners]), "time": times}
        values = dict(zip(("value", "lower", "upper"), limits.reshape(3, -1), strict=True))
        return pd.DataFrame(
            {**keys, "channel": pd.Index(records.channels).take(channels), **values}
        )

    return (frame for _, frame in stream.map_records(forecast_block))


def compute_reconstruction_errors(preset: Preset, stream: Stream) -> Floats:
    """Return (record, 3): squared error, absolute error and value count."""

    def compute_block_errors(group: Indices, data: Segments) -> Floats:
        if stream.parts is None:
            fitted = stream.scaling.restore_values(preset.reconstruct(data))
        else:
            fitted = stream.parts[group].fitted_rows
        error = np.abs(stream.records.get_rows(group) - fitted)
        totals = np.nansum(error**2, 1), np.nansum(error, 1), (~np.isnan(error)).sum(1)
        return sum_segments(np.stack(totals, 1), data.lengths)

    return np.concatenate([totals for _, totals in stream.map_records(compute_block_errors)])
