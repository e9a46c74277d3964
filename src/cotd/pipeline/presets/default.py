"""The additive network, sized for a cohort and run over it."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.parallel import limit_torch_threads
from cotd._utils.ragged import Floats, Mask, pad_segments
from cotd.config import ModelOptions, Settings
from cotd.data.records import Records
from cotd.model.additive import AdditiveNetwork, Architecture
from cotd.model.atoms import Activations
from cotd.model.encoder import SearchConfig
from cotd.model.pruning import prune_network, silence_mirror_types
from cotd.model.shift_selection import MIN_INITIAL_GAIN, MIN_TRAINED_GAIN, select_shift_channels
from cotd.model.warm_start import (
    count_learned_types,
    favour_transients,
    follow_mean,
    initialize_network,
    is_oscillating,
)
from cotd.pipeline.decomposition import Decomposition, decompose_records
from cotd.pipeline.forecasting import fit_forecast_model
from cotd.pipeline.imputation import estimate_values, fit_gap_model
from cotd.pipeline.link_selection import (
    estimate_outlier_limits,
    holds_values,
    initialize_links,
    is_bursty,
    widen_bounds,
)
from cotd.pipeline.posteriors import EventPosterior, Posterior, Posteriors
from cotd.pipeline.scaling import Scaling
from cotd.pipeline.time_scales import Scales, choose_scales, measure_scale_evidence
from cotd.pipeline.uncertainty import calibrate_deviations, compute_deviations
from cotd.training.batches import Segments
from cotd.training.loop import Schedule, train_network

TRAINING_STEPS, LEARNING_RATE, BETAS, CROP_KNOTS = 200, 0.06, (0.8, 0.95), 16
ADAPTATION_STEPS, ADAPTATION_EPOCHS, OSCILLATION_STEP_SHARE = 60, 10, 0.5
BATCH_CELLS, MAX_BATCH_CELLS, MIN_BATCH_SIZE, SAMPLE_CELLS = 40_000, 80_000, 16, 600_000
MAX_SHARED_PROCESSES = 5
FIRST_ROUNDS, SECOND_ROUNDS, EARLY_STOP_KNOTS = (3, 5, 9, 9), (3, 3), 24
OSCILLATION_SEARCH: dict[str, Any] = {
    "first_rounds": (3, 9, 9),
    "gaussian_start": True,
    "min_odds_share": 0,
}
SHIFT_SEARCH: dict[str, Any] = {"first_rounds": (1, 1, 2, 3, 9, 9), "restart_rounds": FIRST_ROUNDS}
DENSE_ROUNDS = 3, 5, 9, 9, 9
MIN_ODDS_SHARE = 0.4
# Cross-correlation features need dense channels, and their cost is quadratic in them.
CORRELATION_MIN_DENSITY, CORRELATION_MIN_STEPS, CORRELATION_MAX_CHANNELS = 0.95, 32, 12
# With more channels, correlations suffice unless the cohort is small.
QUANTILE_MAX_CHANNELS = 3
# In a longer record, halves and quarters have no meaning, and delayed copies take too much memory.
SHORT_RECORD_STEPS = 4096
SMALL_COHORT_RECORDS, SMALL_COHORT_CHANNELS, SMALL_COHORT_CELLS = 500, 32, 2_000_000
# A rarely observed channel cannot resolve a fixed atom. The density is relative to the highest.
FIXED_ATOM_MIN_DENSITY, FIXED_ATOM_MAX_CHANNELS = 0.25, 32
HELD_MIN_DENSITY = 0.1  # for shifts in a channel that holds its values


class CohortTraits(NamedTuple):
    """With the scales, all that the architecture depends on. Arrays have shape (channel,)."""

    record_count: int
    cell_count: int
    median_length: float
    density: Floats
    is_held: Mask
    has_bursts: Mask


class DefaultPreset:
    def __init__(self, hyperparameters: dict[str, Any]) -> None:
        # The search is saved, since a head is only valid for the one that made its features.
        search_config = SearchConfig(**hyperparameters["search"])
        self.network = AdditiveNetwork(
            Architecture(**hyperparameters["architecture"]), search_config
        )
        self.correlation_channels: list[int] = hyperparameters["correlation_channels"]
        self.quantile_channels: list[int] = hyperparameters["quantile_channels"]
        self.feature_sets: list[str] = hyperparameters["feature_sets"]
        self.periods: list[float] = hyperparameters["periods"]  # in steps
        self.median_length: int = hyperparameters["median_length"]
        self.has_pulses: bool = hyperparameters["has_pulses"]

    @property
    def architecture(self) -> Architecture:
        return self.network.architecture

    @property
    def hyperparameters(self) -> dict[str, Any]:
        sizes = {
            "architecture": asdict(self.architecture),
            "search": asdict(self.network.search_config),
        }
        return sizes | {name: value for name, value in vars(self).items() if name != "network"}

    @property
    def is_settled(self) -> bool:
        """Whether the choice of shift channels and of event types' signs needs no test."""
        has_oscillation = self.network.search_config.gaussian_start
        return self.has_pulses or has_oscillation or self.architecture.is_staged

    @classmethod
    def from_cohort(
        cls, data: Segments, records: Records, scaling: Scaling, options: ModelOptions
    ) -> Self:
        """Size the network for the training `data`, and give it initial values."""
        density = 1 - np.isnan(data.rows).mean(0)
        median_length = float(np.median(records.lengths[records.lengths > 0]))
        evidence = measure_scale_evidence(data, median_length, records.step, options)
        scales = choose_scales(evidence, median_length, records.step, options)
        crops, sample = crop_data(data, scales.knot_spacing, scales.event_width, options.seed)
        values = pad_segments(sample.rows, sample.first_rows, sample.lengths)
        is_held = np.array([holds_values(series) for series in values.swapaxes(0, 1)])
        has_bursts = np.zeros(len(density), bool)
        if scales.periods:
            has_bursts = np.array([is_bursty(series) for series in values.swapaxes(0, 1)])
        sizes = len(records), records.rows.size, median_length
        traits = CohortTraits(*sizes, density, is_held, has_bursts)
        network = (preset := cls.from_traits(traits, scales, options.settings)).network
        with limit_torch_threads():
            if options.settings.links:
                initialize_links(network.links, data.rows, values, -scaling.centre / scaling.scale)
                network.max_spike_height[:, 0] = torch.as_tensor(estimate_outlier_limits(values))
            batch = network.prepare_batch(sample.to_batch(network.device))
            initialize_network(network, batch, int(crops.lengths.sum()))
            follow_mean(network, has_bursts.tolist())
            is_short = median_length <= network.search_config.early_stop_steps
            if is_short and is_oscillating(network, batch):
                preset.use_oscillation_search()
        return preset

    @classmethod
    def from_traits(cls, traits: CohortTraits, scales: Scales, settings: Settings) -> Self:
        """Size the network, without its links or initial values."""
        record_count, cell_count, median_length, density, is_held, has_bursts = traits
        channel_count, relative_density = len(density), density / density.max()
        fixed = _list_densest(relative_density, FIXED_ATOM_MIN_DENSITY)
        # The other channels must show that they have shifts, after training without them.
        min_density = FIXED_ATOM_MIN_DENSITY if scales.is_scale_free else np.inf
        shifting = _list_densest(relative_density, np.where(is_held, HELD_MIN_DENSITY, min_density))
        architecture = Architecture(
            channel_count,
            scales.knot_spacing,
            scales.event_width,
            count_learned_types(channel_count),
            fixed,
            scales.fixed_atom_deviations,
            shifting if settings.shifts and not scales.has_pulses else [],
            min(channel_count - 1, MAX_SHARED_PROCESSES),
            scales.frequencies,
            scales.window_steps,
            scales.is_scale_free,
            # Bursts are dense too, and would take the part of a rhythm that they make up.
            scales.is_scale_free or bool(has_bursts[fixed].mean() > 0.5),
            settings.smoothness,
            settings.sparsity,
        )
        search = _configure_search(architecture, scales.has_pulses)
        is_dense = (density >= CORRELATION_MIN_DENSITY) & (median_length >= CORRELATION_MIN_STEPS)
        dense = np.flatnonzero(is_dense)
        correlated = dense[:: max(-(-len(dense) // CORRELATION_MAX_CHANNELS), 1)].tolist()
        is_small = record_count <= SMALL_COHORT_RECORDS and cell_count <= SMALL_COHORT_CELLS
        max_channels = SMALL_COHORT_CHANNELS if is_small else QUANTILE_MAX_CHANNELS
        is_short, has_gaps = median_length <= SHORT_RECORD_STEPS, not is_dense.all()
        # Without gaps, the uncertainty is the same for every record of one length.
        is_used = {"components": True, "outlook": has_gaps, "readings": has_gaps and is_short}
        is_used["partial"] = len(correlated) > 1 and is_short
        hyperparameters = {
            "architecture": asdict(architecture),
            "search": asdict(search),
            "correlation_channels": correlated,
            "quantile_channels": dense.tolist() if is_short and len(dense) <= max_channels else [],
            "feature_sets": [name for name in is_used if is_used[name]],
            "periods": scales.periods,
            "median_length": round(median_length),
            "has_pulses": scales.has_pulses,
        }
        network = (preset := cls(hyperparameters)).network
        if channels := architecture.shift_channels:
            network.shifts.is_held.copy_(torch.tensor(is_held[channels]))
        if scales.is_scale_free:
            favour_transients(network, is_held.tolist())
        return preset

    def use_oscillation_search(self) -> None:
        network = self.network
        network.search_config = replace(network.search_config, **OSCILLATION_SEARCH)
        network.set_shift_channels([])
        network.learned_types.undershoot_shrinkage.zero_()  # their shapes have both signs

    def use_shift_search(self) -> None:
        """Search twice, if the trained network has shifts and one stage."""
        if self.architecture.shift_channels and not self.architecture.is_staged:
            self.network.search_config = replace(self.network.search_config, **SHIFT_SEARCH)

    def plan_fit(
        self, data: Segments, options: ModelOptions
    ) -> tuple[Segments, Segments, Schedule]:
        """Return the crops to train on, a sample of them, and the schedule of a whole fit."""
        crops, sample, schedule = self._plan_training(data, options.seed)
        if self.network.search_config.gaussian_start:  # each record has dozens of activations
            steps = round(OSCILLATION_STEP_SHARE * schedule.steps)
            batch_size = min(schedule.batch_size, MIN_BATCH_SIZE)
            schedule = replace(schedule, steps=steps, batch_size=batch_size)
        return crops, sample, schedule.apply_settings(options.settings)

    def fit(
        self, data: Segments, subjects: np.ndarray, options: ModelOptions, store: CheckpointStore
    ) -> pd.DataFrame:
        rng, network = np.random.default_rng(options.seed), self.network
        crops, sample, schedule = self.plan_fit(data, options)
        with limit_torch_threads():
            # With a few thousand parameters under priors, no validation data is needed.
            history = train_network(network, crops, None, schedule, rng, store)
            batch = network.prepare_batch(sample.to_batch(network.device))
            channels = required = self.architecture.shift_channels
            if options.settings.shifts and not self.is_settled:
                channels = select_shift_channels(network, batch, required, MIN_INITIAL_GAIN)
            if channels != required:
                network.set_shift_channels(channels)
                schedule = replace(schedule, steps=-(-schedule.steps // 2))
                rng = np.random.default_rng([options.seed, 4])
                later = train_network(network, crops, None, schedule, rng, store, "shifts")
                later["step"] += history["step"].iloc[-1]
                history = pd.concat([history, later], ignore_index=True)
                channels = select_shift_channels(network, batch, required, MIN_TRAINED_GAIN)
                network.set_shift_channels(channels)
            if not self.is_settled:
                silence_mirror_types(network, batch)
            prune_network(network, batch)
            calibrate_deviations(network, batch)
        self.use_shift_search()
        fit_gap_model(network, crops, options.seed)
        fit_forecast_model(network, crops, np.random.default_rng([options.seed, 2]))
        return history

    def adapt(self, data: Segments, subjects: np.ndarray, options: ModelOptions) -> pd.DataFrame:
        """Train on briefly at a low learning rate, so that the latents keep their meaning."""
        rng = np.random.default_rng(options.seed)
        widen_bounds(self.network.links, data.rows)
        data, _, schedule = self._plan_training(data, options.seed)
        # Few records get few steps, or the cohort's event types would be overfitted to them.
        steps = min(ADAPTATION_STEPS, -(-ADAPTATION_EPOCHS * len(data) // schedule.batch_size))
        schedule = replace(schedule, steps=steps, learning_rate=0.02)
        with limit_torch_threads():
            return train_network(self.network, data, None, schedule, rng)

    def _plan_training(self, data: Segments, seed: int) -> tuple[Segments, Segments, Schedule]:
        """Return the crops to train on, a sample of them, and the schedule."""
        spacing, width = self.architecture.knot_spacing, self.architecture.event_width
        crops, sample = crop_data(data, spacing, width, seed)
        cells = int(crops.lengths.max()) * crops.rows.shape[1]
        min_size = np.clip(MAX_BATCH_CELLS // cells, 2, MIN_BATCH_SIZE)
        batch_size = int(np.clip(BATCH_CELLS // cells, min_size, 48))
        return crops, sample, Schedule(TRAINING_STEPS, batch_size, LEARNING_RATE, BETAS)

    def decompose(self, data: Segments) -> Decomposition:
        return decompose_records(self.network, data)

    def reconstruct(self, data: Segments) -> Floats:
        return self.decompose(data).fitted

    def impute(self, data: Segments) -> Floats:
        return estimate_values(self.network, data)

    @torch.no_grad()
    def encode(self, data: Segments, records: Records, scaling: Scaling) -> Posteriors:
        parts, slab = self.decompose(data), self.network.build_dictionary().prior
        table, (record_count, _, step_count) = parts.activations, records.shape
        columns = {"record": table.records, **table.columns}
        activations = Activations(**{name: torch.as_tensor(each) for name, each in columns.items()})
        deviation = (activations.energy + slab.precision.cpu()[activations.type]) ** -0.5
        shape = record_count, len(slab.precision), step_count
        is_padding = torch.arange(step_count) >= torch.tensor(data.lengths)[:, None, None]
        latents = (
            activations.scatter_values(activations.amplitude.float(), shape, "sum"),
            activations.scatter_values(deviation.float(), shape, "amax"),
            activations.scatter_values(activations.log_odds.sigmoid().float(), shape, "amax"),
        )
        deviations = compute_deviations(self.network, data, parts.curve, parts.event, table)
        level_deviation = scaling.restore_changes(deviations["static"])
        trend = parts.trend, deviations["trend"]
        return Posteriors(
            Posterior(scaling.restore_values(parts.levels), level_deviation),
            Posterior(*(records.pad_rows(scaling.restore_changes(rows)) for rows in trend)),
            EventPosterior(*(each.masked_fill_(is_padding, torch.nan).numpy() for each in latents)),
        )


def _configure_search(architecture: Architecture, has_pulses: bool) -> SearchConfig:
    if architecture.is_staged:  # heavy tails would take the episodes, one reading at a time
        return SearchConfig(DENSE_ROUNDS)
    return SearchConfig(
        FIRST_ROUNDS,
        SECOND_ROUNDS,
        averaged=True,
        early_stop_steps=EARLY_STOP_KNOTS * architecture.knot_spacing,
        min_odds_share=0 if has_pulses else MIN_ODDS_SHARE,
    )


def crop_data(data: Segments, spacing: int, width: int, seed: int) -> tuple[Segments, Segments]:
    """Return the crops to train on, and a random sample of them."""
    crops = data.crop_segments(max(CROP_KNOTS * spacing, 4 * width))
    count = max(SAMPLE_CELLS // (int(crops.lengths.max()) * crops.rows.shape[1]), 4)
    return crops, crops[np.random.default_rng([seed, 3]).permutation(len(crops))[:count]]


def _list_densest(density: Floats, min_density: Floats | float) -> list[int]:
    order = np.argsort(-density, kind="stable")
    return sorted(order[(density >= min_density)[order]][:FIXED_ATOM_MAX_CHANNELS].tolist())
