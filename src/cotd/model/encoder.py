"""The encoder: from a batch of records to the posterior of every component.

It alternates between a greedy search for activations and iteratively reweighted least squares for
the heavy-tailed noise. Training, decomposition, early warning and the ONNX graph all call it, and
differ only in their `SearchConfig`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from cotd.model.atoms import Activations, count_leading_taps, interleave_channels
from cotd.model.averaging import MAX_OVERLAP, average_activations
from cotd.model.dictionary import Dictionary, Placement
from cotd.model.likelihood import Bands, Likelihood, Precision
from cotd.model.posterior import GaussianPosterior, GaussianPrior
from cotd.model.restart import restart_search
from cotd.model.search import SearchProblem, search_activations, split_by_record
from cotd.model.tensors import TensorTable, find_indices, has_equal_rows, has_known_size

MIN_OBSERVED_HEIGHT = 0.4  # of an activation's peak
MIN_OUTLIER_DEVIATIONS = 8.0  # of the noise, or of the record's own innovations if they are larger


@dataclass(frozen=True)
class SearchConfig:
    # For each round, the kernel width over the suppression radius. Without a second search, the
    # noise is Gaussian. With one, outliers are reweighted before and after it.
    first_rounds: tuple[int, ...]
    second_rounds: tuple[int, ...] = ()
    averaged: bool = False  # end with the posterior mean of the event signal
    # Up to this length, a record skips the second search if it has no activations, or oscillates.
    # A longer one may be split into chunks, which must all be treated alike.
    early_stop_steps: int = 0
    # The first search has Gaussian noise, so records with the same gaps share one factorisation.
    # A short record then ends after it, unless it has an outlier.
    gaussian_start: bool = False
    min_odds_share: float = 0.0  # of the best log odds nearby, which a gate needs
    restart_rounds: tuple[int, ...] = ()  # of another first search, as `restart_search` makes it


@dataclass(frozen=True)
class Encoding(TensorTable):
    """The encoder's estimate. Signals are (record, channel, time), on the scale of the link."""

    values: Tensor  # zero where not observed
    lengths: Tensor
    precision: Precision  # of the noise, without the robust weights
    robust_weights: Tensor
    event: Tensor
    coefficients: Tensor  # of the Gaussian components, (record, channel, coefficient)
    curve: Tensor  # their sum

    @property
    def bands(self) -> Bands:
        return self.precision.scale_weights(self.robust_weights).compute_bands()

    def compute_innovations(self) -> Tensor:
        return self.precision.compute_innovations(self.values - self.event - self.curve)

    def update_event(self, event: Tensor, posterior: GaussianPosterior) -> Encoding:
        coefficients = posterior.compute_coefficients(self.values - event)
        curve = coefficients @ posterior.prior.basis.T
        return replace(self, event=event, coefficients=coefficients, curve=curve)

    def update_rows(self, indices: Tensor, subset: Encoding) -> Encoding:
        names = "robust_weights", "event", "coefficients", "curve"
        updated = {n: getattr(self, n).index_copy(0, indices, getattr(subset, n)) for n in names}
        return replace(self, **updated)


type Estimate = tuple[Encoding, Activations]
type Refinement = Callable[[Encoding, Activations, Tensor], Estimate]


def _refine_subset(estimate: Estimate, selected: Tensor, refine: Refinement) -> Estimate:
    """Apply `refine` to the `selected` records, whose indices are its third argument."""
    (encoding, activations), indices = estimate, find_indices(selected)
    if has_known_size(indices, 0):
        return estimate
    inside, outside = split_by_record(activations, selected)
    subset, inside = refine(encoding.select_rows(indices), inside, indices)
    activations = Activations.from_tables([outside, inside.map_records(indices)])
    return encoding.update_rows(indices, subset), activations


def _find_outlier_records(encoding: Encoding) -> Tensor:
    """Look before the events are subtracted, since under Gaussian noise they absorb outliers."""
    squares = encoding.precision.compute_innovations(encoding.values - encoding.curve).square_()
    squares *= encoding.precision.weight
    variance = squares.mean(1).sum(1) / encoding.lengths.clamp(min=1)
    return squares.amax((1, 2)) > MIN_OUTLIER_DEVIATIONS**2 * variance.clamp(min=1)


@dataclass(frozen=True)
class Encoder:
    """For batches padded to the length of `prior`. It ignores later changes to the components."""

    prior: GaussianPrior
    dictionary: Dictionary
    likelihood: Likelihood
    config: SearchConfig

    def encode(
        self, values: Tensor, lengths: Tensor, record_lengths: Tensor | None = None
    ) -> Estimate:
        """Estimate every component.

        Args:
            values: Shape (record, channel, time), on the scale of the links, with NaN in gaps.
            lengths: Shape (record,).
            record_lengths: If the batch holds chunks, the lengths of their whole records.
        """
        estimate, posterior = self._search_first(values, lengths)
        if not self.config.second_rounds:
            return estimate
        record_lengths = lengths if record_lengths is None else record_lengths
        must_continue = record_lengths > self.config.early_stop_steps
        selected = torch.ones_like(must_continue)
        if self.config.gaussian_start:
            selected = must_continue = must_continue | _find_outlier_records(estimate[0])

        def refine_records(
            encoding: Encoding, activations: Activations, indices: Tensor
        ) -> Estimate:
            estimate = self._update_weights(encoding, activations, posterior.select_rows(indices))
            overlap = self.compute_overlap(*estimate)
            unfinished = must_continue[indices] | (overlap > 0) & (overlap < MAX_OVERLAP)
            encoding, activations = _refine_subset(estimate, unfinished, self._search_again)
            final_posterior = self.prior.factorize_posterior(encoding.bands)
            return encoding.update_event(encoding.event, final_posterior), activations

        return _refine_subset(estimate, selected, refine_records)

    @property
    def stages(self) -> list[Encoder]:
        """The encoders that run in turn, each on what the previous ones left."""
        return [self]

    def encode_stages(self, values: Tensor, lengths: Tensor) -> tuple[Estimate, list[Estimate]]:
        """Return the estimate of `encode`, and that of each of the `stages`."""
        estimate = self.encode(values, lengths)
        return estimate, [estimate]

    def compute_overlap(self, encoding: Encoding, activations: Activations) -> Tensor:
        """Return each record's mean number of activations that cover a step."""
        counts = torch.zeros_like(encoding.lengths)
        counts = counts.index_add(0, activations.record, torch.ones_like(activations.record))
        return counts * self.dictionary.width / encoding.lengths.clamp(min=1)

    def _search_first(self, values: Tensor, lengths: Tensor) -> tuple[Estimate, GaussianPosterior]:
        is_missing, likelihood = values.isnan(), self.likelihood
        values = values.masked_fill(is_missing, 0)
        is_gaussian = self.config.gaussian_start or not self.config.second_rounds
        is_shared = is_gaussian and has_equal_rows(lengths) and has_equal_rows(is_missing)
        observed = (~(is_missing[:1] if is_shared else is_missing)).to(values.dtype)
        precision = likelihood.compute_precision(observed)
        weights = observed if is_gaussian else likelihood.guess_robust_weights(values, observed)
        weighted = precision.scale_weights(weights)
        posterior = self.prior.factorize_posterior(weighted.compute_bands())
        activations, event = Activations.make_empty(values), torch.zeros_like(values)
        if self.config.first_rounds:
            problem = SearchProblem.from_values(self.dictionary, posterior, values, lengths)
            rounds, share = self.config.first_rounds, self.config.min_odds_share
            activations, event = search_activations(problem, None, rounds, share)
            if rounds := self.config.restart_rounds:
                activations, event = restart_search(
                    problem, (activations, event), weighted, lengths, rounds, share
                )
        precision = Precision(*(each.expand_as(values) for each in vars(precision).values()))
        encoding = Encoding(values, lengths, precision, weights.expand_as(values), *[event] * 3)
        return (encoding.update_event(event, posterior), activations), posterior

    def _search_again(self, encoding: Encoding, activations: Activations, _: Tensor) -> Estimate:
        posterior, values = self.prior.factorize_posterior(encoding.bands), encoding.values
        problem = SearchProblem.from_values(self.dictionary, posterior, values, encoding.lengths)
        activations, event = search_activations(problem, activations, self.config.second_rounds)
        encoding = encoding.update_event(event, posterior)
        encoding, activations = self._update_weights(encoding, activations, posterior)
        if not self.config.averaged:
            return encoding, activations
        activations, event = average_activations(problem, activations, encoding.event)
        return replace(encoding, event=event), activations

    def _update_weights(
        self, encoding: Encoding, activations: Activations, posterior: GaussianPosterior
    ) -> Estimate:
        """Drop the activations that fail under heavy tails, and update the robust weights."""
        placement = self.dictionary.locate_activations(activations, encoding.values.shape)
        log_odds = self._compute_robust_log_odds(encoding, activations, placement)
        activations = replace(activations, log_odds=log_odds)
        if not has_known_size(kept := find_indices(log_odds > 0), log_odds.shape[0]):
            event = placement.synthesize_signal(activations.amplitude * (log_odds > 0))
            encoding = encoding.update_event(event, posterior)
        squares = encoding.precision.weight * encoding.compute_innovations().square()
        weights = self.likelihood.compute_robust_weights(squares)
        return replace(encoding, robust_weights=weights), activations.select_rows(kept)

    def _compute_robust_log_odds(
        self, encoding: Encoding, activations: Activations, placement: Placement
    ) -> Tensor:
        """Lower the odds of activations that are unobserved, or that heavy tails explain too."""
        width, precision = self.dictionary.width, encoding.precision
        scale = activations.amplitude * self.dictionary.visibility[activations.type].sqrt()
        taps = torch.arange(width, device=scale.device) - count_leading_taps(width)
        steps = activations.step[:, None] + taps
        inside = (steps >= 0) & (steps < encoding.lengths[activations.record, None])
        signals = precision.weight, precision.ar_coefficient, encoding.compute_innovations()
        interleaved = [interleave_channels(signal, width) for signal in signals]
        log_ratio, is_observed = torch.zeros_like(scale), torch.zeros_like(scale, dtype=torch.bool)
        for indices, patches in (group for group in placement.groups if group[1].is_local):
            weight, ar_coefficient, present = map(patches.gather_signal, interleaved)
            change = patches.values - ar_coefficient * pad(patches.values, (0, 0, 1, -1))
            absent = torch.addcmul(present, change, scale[indices, None, None].float())
            squares = present.square_().mul_(weight), absent.square_().mul_(weight)
            ratios = self.likelihood.compute_log_ratio(*squares, patches.channels)
            log_ratio[indices] = ratios.sum((1, 2))
            # If only its tail was observed, an activation could have any amplitude.
            heights = patches.values.abs() / self.dictionary.noise_unit[patches.channels].mT
            min_height = MIN_OBSERVED_HEIGHT * (heights.amax(2) * inside[indices]).amax(1)
            is_observed[indices] = (heights * weight.sign()).amax((1, 2)) >= min_height
        log_odds = self.dictionary.compute_log_odds(activations, log_ratio)
        log_odds = torch.where(is_observed, log_odds.minimum(activations.log_odds), 0)
        is_local = activations.type < self.dictionary.local_type_count
        return torch.where(is_local, log_odds, activations.log_odds)
