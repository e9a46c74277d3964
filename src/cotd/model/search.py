"""Greedy search for activations, with the Gaussian components integrated out.

A round scores every type at every step by its posterior odds, opens the gates that are local
maxima, refits all amplitudes together, and drops the activations whose odds fall below even.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from cotd.model.atoms import Activations, interleave_channels
from cotd.model.dictionary import Dictionary, Placement
from cotd.model.posterior import GaussianPosterior
from cotd.model.tensors import IMPOSSIBLE, TensorTable, find_indices, has_known_size, sum_by_index

CONJUGATE_GRADIENT_STEPS = 2
SIDE_LOBE_WIDTHS = 2.5
TINY = 1e-30


@dataclass(frozen=True)
class SearchProblem(TensorTable):
    """All that is constant while the robust weights are."""

    dictionary: Dictionary
    values: Tensor  # (record, channel, time)
    posterior: GaussianPosterior
    amplitude_precision: Tensor  # (record, time, type): of each amplitude's posterior
    base_log_odds: Tensor  # the same shape: the terms that do not depend on the values

    @classmethod
    def from_values(
        cls, dictionary: Dictionary, posterior: GaussianPosterior, values: Tensor, lengths: Tensor
    ) -> SearchProblem:
        prior, precision = dictionary.prior, dictionary.compute_energy(posterior)
        precision += prior.precision.to(precision.dtype)
        constant = prior.log_rate + (prior.precision.log() - prior.precision * prior.mean**2) / 2
        log_odds = torch.add(constant.to(precision.dtype), precision.log(), alpha=-0.5)
        log_odds = dictionary.forbid_unobserved(log_odds, posterior.bands.diagonal > 0)
        time = torch.arange(values.shape[2], device=values.device)
        is_padding = time >= lengths[: log_odds.shape[0], None]
        log_odds += is_padding[..., None].to(log_odds.dtype) * IMPOSSIBLE
        shape = values.shape[0], *precision.shape[1:]
        return cls(dictionary, values, posterior, precision.expand(shape), log_odds.expand(shape))

    def locate_activations(self, activations: Activations) -> Placement:
        return self.dictionary.locate_activations(activations, self.values.shape)

    def compute_gradient(self, signal: Tensor) -> Tensor:
        """Return the gradient of the log marginal likelihood with respect to the event signal."""
        return self.posterior.apply_marginal_precision(self.values - signal)

    def get_energy(self, record: Tensor, step: Tensor, types: Tensor) -> Tensor:
        precision = self.amplitude_precision[record, step, types]
        return (precision - self.dictionary.prior.precision[types]).clamp(min=0)


def compute_losses(
    dictionary: Dictionary,
    posterior: GaussianPosterior,
    remainder: Tensor,
    activations: Activations,
) -> Tensor:
    """Return each record's negative log evidence, less the terms that depend on the noise alone.

    `remainder` is the values less the signal of the `activations`.
    """
    misfit = posterior.compute_misfit(remainder)
    priors = dictionary.compute_log_odds(activations, torch.zeros_like(activations.energy))
    return misfit - sum_by_index(priors, activations.record, misfit.shape[0])


def _propose_activations(
    problem: SearchProblem, gradient: Tensor, radius: int, min_share: float
) -> Activations:
    """Open the gates with odds above even that beat all others in the suppression `radius`.

    They also need `min_share` of the best log odds within a few widths. Until a large event is
    fitted, it lifts the trend, and the residuals beside it look like events.
    """
    dictionary, step_count = problem.dictionary, gradient.shape[2]
    correlations = dictionary.correlate_signal(interleave_channels(gradient, dictionary.width))
    tables = dictionary.prior_natural_mean, problem.amplitude_precision, problem.base_log_odds
    pieces = [table.split(dictionary.type_counts, -1) for table in tables]
    scores = [  # twice the log odds
        correlation.add_(natural_mean).relu_().square_().div_(precision).add_(base, alpha=2)
        for correlation, natural_mean, precision, base in zip(correlations, *pieces, strict=True)
    ]
    best = torch.stack([each.amax(2) for each in scores]).amax(0)
    # Padding with zero also demands odds above even. Of equal scores, the earliest wins.
    rivals = pad(best.relu(), (radius, radius))
    rivals = max_pool1d(rivals[:, None], radius, 1)[:, 0]
    wins = (best > rivals[:, :step_count]) & (best >= rivals[:, radius + 1 :])
    if min_share:
        radius_count = round(SIDE_LOBE_WIDTHS * dictionary.width / radius)
        padded = pad(rivals, (radius_count * radius,) * 2)[:, None]
        highest = max_pool1d(padded, 2 * radius_count + 2, 1, dilation=radius)[:, 0]
        wins &= best >= min_share * highest[:, :step_count]
    record, step = wins.nonzero().unbind(1)
    types = torch.cat([each[record, step] for each in scores], 1).argmax(1)
    energy = problem.get_energy(record, step, types)
    zeros = torch.zeros_like(energy)
    return Activations(record, step, types, zeros, energy, zeros)


def _refit_amplitudes(
    problem: SearchProblem, activations: Activations, placement: Placement, gradient: Tensor
) -> Activations:
    """Approach the joint posterior mean by preconditioned conjugate gradients, record by record."""
    prior, record, amplitude = problem.dictionary.prior, activations.record, activations.amplitude
    mean, precision = prior.mean[activations.type], prior.precision[activations.type]
    record_count, count = gradient.shape[0], record.shape[0]
    slope = placement.project_signal(gradient, count) + precision * (mean - amplitude)
    direction, previous_norm = torch.zeros_like(slope), slope.new_ones(record_count)
    for iteration in range(CONJUGATE_GRADIENT_STEPS):
        preconditioned = slope / (activations.energy + precision)
        norm = sum_by_index(slope * preconditioned, record, record_count).clamp(min=TINY)
        direction, previous_norm = preconditioned + (norm / previous_norm)[record] * direction, norm
        signal = placement.synthesize_signal(direction)
        product = problem.posterior.apply_marginal_precision(signal)
        curvature = sum_by_index(precision * direction.square(), record, record_count)
        curvature = curvature + (signal * product).sum((1, 2))
        step_size = (norm / curvature.clamp(min=TINY))[record]
        amplitude = amplitude + step_size * direction
        if iteration < CONJUGATE_GRADIENT_STEPS - 1:
            change = placement.project_signal(product, count) + precision * direction
            slope = slope - step_size * change
    refitted = replace(activations, amplitude=amplitude)
    log_ratio = amplitude * (activations.energy * amplitude / 2 + precision * (amplitude - mean))
    return replace(refitted, log_odds=problem.dictionary.compute_log_odds(refitted, log_ratio))


def split_by_record(activations: Activations, selected: Tensor) -> tuple[Activations, Activations]:
    """Split into those of the `selected` records, renumbered among them, and all the others."""
    is_selected = selected[activations.record]
    inside = activations.select_rows(find_indices(is_selected))
    outside = activations.select_rows(find_indices(~is_selected))
    return inside.map_records(selected.long().cumsum(0) - 1), outside


def search_activations(
    problem: SearchProblem,
    activations: Activations | None,
    rounds: tuple[int, ...],
    min_share: float = 0,
) -> tuple[Activations, Tensor]:
    """Run the `rounds`. A record leaves the search when a round proposes nothing.

    Args:
        problem: The records, under the current robust weights.
        activations: Those found under earlier weights, if any. They are refitted first.
        rounds: For each, the kernel width over the suppression radius.
        min_share: Until the last round, the share of the best log odds nearby, for a gate to open.

    Returns:
        The activations, and their (record, channel, time) signal.
    """
    if activations is None:
        activations = Activations.make_empty(problem.values)
        signal = torch.zeros_like(problem.values)
    else:
        energy = problem.get_energy(activations.record, activations.step, activations.type)
        placement = problem.locate_activations(activations)
        gradient = problem.compute_gradient(placement.synthesize_signal(activations.amplitude))
        activations = replace(activations, energy=energy)
        activations = _refit_amplitudes(problem, activations, placement, gradient)
        signal = placement.synthesize_signal(activations.amplitude)
    finished, record_indices = [], torch.arange(signal.shape[0], device=signal.device)
    all_signals = signal
    for index, divisor in enumerate(rounds):
        suppression_radius = max(problem.dictionary.width // divisor, 1)
        gradient = problem.compute_gradient(signal)
        proposals = _propose_activations(
            problem, gradient, suppression_radius, min_share * (index < len(rounds) - 1)
        )
        if has_known_size(proposals.record, 0):
            break
        is_active = torch.zeros_like(record_indices).index_fill(0, proposals.record, 1) > 0
        activations = Activations.from_tables([activations, proposals])
        if not has_known_size(active := find_indices(is_active), is_active.shape[0]):
            activations, others = split_by_record(activations, is_active)
            finished.append(others.map_records(record_indices))
            problem, gradient = problem.select_rows(active), gradient.index_select(0, active)
            record_indices = record_indices[active]
        placement = problem.locate_activations(activations)
        activations = _refit_amplitudes(problem, activations, placement, gradient)
        is_kept = (activations.log_odds > 0) & (activations.amplitude > 0)
        signal = placement.synthesize_signal(activations.amplitude * is_kept)
        all_signals = all_signals.index_copy_(0, record_indices, signal)
        activations = activations.select_rows(find_indices(is_kept))
    finished.append(activations.map_records(record_indices))
    return Activations.from_tables(finished), all_signals
