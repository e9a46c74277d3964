"""The coordinator's side of the first stage: `CoTDVAE.fit`, from the sites' totals."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import normalize

from cotd._utils.ragged import Floats
from cotd._utils.state import Arrays, State
from cotd.errors import DataError
from cotd.estimators.vae import CoTDVAE
from cotd.federated import first_stage_sums as sums
from cotd.federated.aggregation import Federation
from cotd.federated.fixed_point import WIDE_DIGITS
from cotd.federated.site import ROWS_PER_WEIGHT
from cotd.federated.summaries import (
    BIN_WIDTH,
    STANDARD_GRID,
    STEP_GRID,
    estimate_scaling,
    expand_histogram,
    find_quantiles,
)
from cotd.model import warm_start
from cotd.model.pruning import prune_types
from cotd.model.shift_selection import MIN_INITIAL_GAIN, MIN_TRAINED_GAIN
from cotd.persistence.training_index import TrainingIndex
from cotd.pipeline.distribution_shift import QUANTILES, Reference
from cotd.pipeline.link_selection import BOUND_QUANTILE, set_log_link
from cotd.pipeline.presets.default import CohortTraits, DefaultPreset
from cotd.pipeline.scaling import Scaling
from cotd.pipeline.schema import Schema
from cotd.pipeline.time_scales import ScaleEvidence, choose_scales, get_given_periods


def compute_means(totals: Arrays, name: str) -> Floats:
    return totals[name] / totals["weight"]


def _compute_channel_means(totals: Arrays, name: str, default: Any = 0.0) -> Floats:
    """Channels without readings get `default`."""
    weights = totals["channel_weights"].reshape(-1, *[1] * (totals[name].ndim - 1))
    return np.where(weights > 0, totals[name] / weights.clip(min=1e-12), default)


def _copy_channel_means(totals: Arrays, name: str, target: torch.Tensor) -> None:
    target.copy_(torch.as_tensor(_compute_channel_means(totals, name, target.numpy())))


def _combine_evidence(totals: Arrays, given_periods: list[float]) -> ScaleEvidence:
    """Keep each scale that most of the data shows, at its mean."""

    def find_majority_means(name: str) -> list[float]:
        shares, step_totals = compute_means(totals, name).reshape(2, -1)
        return (step_totals[shares > 0.5] / shares[shares > 0.5]).round(4).tolist()

    pulse_period, duration = (
        next(map(round, find_majority_means(name)), None) for name in ("pulse_period", "duration")
    )
    is_rising = bool(compute_means(totals, "has_rising_variogram") > 0.5)
    periods = given_periods or find_majority_means("periods")
    return ScaleEvidence(pulse_period, periods, duration, lambda: is_rising)


def _build_reference(histograms: Floats, scaling: Scaling) -> Reference:
    """The last quantile is in effect a minimum, so it stays unknown."""
    shares = list(QUANTILES[:3])
    edges = np.array([find_quantiles(each, shares, STANDARD_GRID) for each in histograms]).T
    offsets = np.where(edges[0] < edges[2], BIN_WIDTH * np.array([[0], [0.5], [1]]), 0)
    unknown = np.full(len(histograms), np.nan)
    return Reference(scaling.restore_values(np.vstack([edges + offsets, unknown])))


class FirstStageFitter:
    """Sets the fitted attributes of `vae`, on the CPU."""

    def __init__(self, federation: Federation, vae: CoTDVAE, schema: Schema) -> None:
        self.federation, self.vae, self.options = federation, vae, vae.get_options()
        vae.options_, vae.schema_, vae.history_ = self.options, schema, pd.DataFrame()
        vae.training_index_ = TrainingIndex()  # its hashes would identify the patients
        self.history: list[dict[str, float]] = []

    @property
    def preset(self) -> DefaultPreset:
        return self.vae.get_default_preset("a fit across sites")

    def sum_terms(self, function: Any, **values: Any) -> Arrays:
        state = State(values).with_children(vae=self.vae.to_state())
        return self.federation.sum_terms(function, state)

    @torch.no_grad()
    def fit(self, round_count: int) -> None:
        self._build_network()
        self._train_network(round_count, 1.0)
        if self.options.settings.shifts and not self.preset.is_settled:
            self._select_shifts(round_count)
        self._prune_types()
        self.preset.use_shift_search()
        totals = self.sum_terms(sums.fit_residual_models)
        for name in totals.keys() - {"channel_weights"}:
            _copy_channel_means(totals, name, self.preset.network.get_buffer(name))
        self.vae.history_ = pd.DataFrame(self.history)

    def _build_network(self) -> None:
        vae, options, schema = self.vae, self.options, self.vae.schema_
        known = {"options": options.to_values(), "schema": schema.to_json()}
        moments = self.federation.sum_terms(sums.sum_moments, State({"vae": known}), WIDE_DIGITS)
        if not moments["powers"].any():
            raise DataError("the records hold no observed value")
        centre, scale = np.array(list(map(estimate_scaling, moments["powers"]))).T.copy()
        vae.scaling_ = Scaling(schema.order, centre, scale)
        median_length = float(find_quantiles(moments["lengths"], [0.5], STEP_GRID)[0])
        scaled = State(known, {"centre": centre, "scale": scale})
        state = State({"median_length": median_length}).with_children(vae=scaled)
        totals = self.federation.sum_terms(sums.sum_traits, state)
        vae.reference_ = _build_reference(totals["histograms"], vae.scaling_)
        evidence = _combine_evidence(totals, get_given_periods(schema.step, options))
        scales = choose_scales(evidence, median_length, schema.step, options)
        traits = CohortTraits(
            int(moments["record_count"]),
            int(moments["cell_count"]),
            median_length,
            compute_means(totals, "channel_weights"),
            _compute_channel_means(totals, "is_held") > 0.5,
            (_compute_channel_means(totals, "has_bursts") > 0.5) & bool(scales.periods),
        )
        vae.preset_ = DefaultPreset.from_traits(traits, scales, options.settings)
        if options.settings.links:
            self._set_links(totals)
        self._initialize_network(traits, round(float(totals["weight"]) * ROWS_PER_WEIGHT))

    def _set_links(self, totals: Arrays) -> None:
        network, scaling = self.preset.network, self.vae.scaling_
        links, is_log = network.links, _compute_channel_means(totals, "is_log") > 0.5
        for channel, counts in enumerate(totals["histograms"]):
            low, high = find_quantiles(counts, [BOUND_QUANTILE, 1 - BOUND_QUANTILE], STANDARD_GRID)
            # Rounded inward, so that no estimate of a non-negative channel is negative.
            links.minimum[channel] = np.fmin(low + BIN_WIDTH, 0)
            links.maximum[channel] = np.fmax(high, 0)
            if is_log[channel]:
                values = expand_histogram(counts, STANDARD_GRID) + BIN_WIDTH / 2
                zero = -scaling.centre[channel] / scaling.scale[channel]
                set_log_link(links, channel, values, zero)
        _copy_channel_means(totals, "outlier_limits", network.max_spike_height[:, 0])

    def _initialize_network(self, traits: CohortTraits, step_count: int) -> None:
        network = self.preset.network
        warm_start.set_density(network, torch.as_tensor(traits.density), step_count)
        totals = self.sum_terms(sums.sum_warm_start)
        min_scale = torch.as_tensor(_compute_channel_means(totals, "min_scale"))
        warm_start.initialize_noise(network, min_scale)
        count = warm_start.count_directions(len(min_scale))
        groups = torch.as_tensor(totals["directions"])
        directions = [normalize(each[each.norm(dim=1).topk(count).indices]) for each in groups]
        covariance = torch.as_tensor(compute_means(totals, "covariance"))
        warm_start.initialize_components(network, covariance, directions)
        warm_start.follow_mean(network, traits.has_bursts.tolist())
        is_short = traits.median_length <= network.search_config.early_stop_steps
        if is_short and traits.density.min() == 1:
            votes = self.sum_terms(sums.vote_on_oscillation)
            if compute_means(votes, "is_oscillating") > 0.5:
                self.preset.use_oscillation_search()

    def _train_network(self, round_count: int, step_share: float) -> None:
        """Federated averaging (McMahan et al. 2017), over `step_share` of an ordinary fit."""
        network = self.preset.network
        for index in range(round_count):
            totals = self.sum_terms(
                sums.train_locally,
                round_index=len(self.history),
                step_share=step_share / round_count,
                rate_share=min(1, 2 * (1 - index / round_count)),
            )
            means = {name: compute_means(totals, name) for name in totals}
            for name, parameter in network.named_parameters():
                parameter.copy_(torch.as_tensor(means[f"parameters/{name}"]))
            network.apply_constraints()
            losses = State({"losses": {}}, means).get_child("losses").arrays
            step = round(float(means["steps"])) + (self.history[-1]["step"] if self.history else 0)
            self.history.append({"step": step} | {k: float(v) for k, v in losses.items()})

    def _select_shifts(self, round_count: int) -> None:
        required = self.preset.architecture.shift_channels

        def choose_channels(min_gain: float) -> list[int]:
            votes = self.sum_terms(sums.vote_on_shifts, required=required, min_gain=min_gain)
            return np.flatnonzero(_compute_channel_means(votes, "has_shifts") > 0.5).tolist()

        if (channels := choose_channels(MIN_INITIAL_GAIN)) != required:
            self.preset.network.set_shift_channels(channels)
            self._train_network(-(-round_count // 2), 0.5)
            self.preset.network.set_shift_channels(choose_channels(MIN_TRAINED_GAIN))

    def _prune_types(self) -> None:
        network, totals = self.preset.network, self.sum_terms(sums.sum_type_use)
        is_used = compute_means(totals, "is_silent") <= 0.5
        counts, gains = (torch.as_tensor(totals[name] * is_used) for name in ("counts", "gains"))
        prune_types(
            network, counts, gains, float(totals["step_count"]) / float(network.cohort_steps)
        )
        _copy_channel_means(totals, "deviation_factor", network.deviation_factor)
        network.gaps.choose_related_channels(torch.as_tensor(totals["correlations"]))
