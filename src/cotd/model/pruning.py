"""Removing the event types and shared processes that the evidence does not support.

Each `sample` has been through `prepare_batch`.
"""

import copy
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from cotd.model.additive import AdditiveNetwork
from cotd.model.atoms import Activations
from cotd.model.evidence import measure_gains
from cotd.model.likelihood import Bands
from cotd.model.network import Batch
from cotd.model.tensors import find_indices, sum_by_index

MIN_USE_COUNT, MAX_MIRROR_COSINE = 2, -0.5
SILENT_LOGIT = -1e6  # a type with this rate is never used, and is therefore pruned


@torch.no_grad()
def prune_network(network: AdditiveNetwork, sample: Batch) -> None:
    """Keep what gains more log evidence in the cohort than its parameters cost."""
    encoder = network.build_encoder(sample.values.shape[2])
    (_, activations), stages = encoder.encode_stages(sample.values_with_gaps, sample.lengths)
    encoding = stages[0][0]
    sample_share = float(sample.lengths.sum() / network.cohort_steps)
    prune_types(network, *measure_type_use(network, activations), sample_share)
    cost = sample_share * len(network.loadings)  # Akaike's criterion, for one process's loadings
    remainder, bands = encoding.values - encoding.event, encoding.bands
    evidence = _compute_log_evidence(network, remainder, bands)
    for index in reversed(range(network.loadings.shape[1])):
        _remove_shared_process(smaller := copy.deepcopy(network), index)
        if (smaller_evidence := _compute_log_evidence(smaller, remainder, bands)) > evidence - cost:
            _remove_shared_process(network, index)
            evidence = smaller_evidence


@torch.no_grad()
def silence_mirror_types(network: AdditiveNetwork, sample: Batch) -> None:
    """Close the gates of types that mirror a commoner one, if the search does better without them.

    Where events cluster and lift the trend, such a type fits the residuals beside them. It seems to
    gain evidence there, but it is what keeps the trend lifted.
    """
    types = network.learned_types
    shapes, logits = types.unit_shapes.flatten(1), types.rate_logit
    is_mirror = ((shapes @ shapes.T < MAX_MIRROR_COSINE) & (logits > logits[:, None])).any(1)
    if not is_mirror.any():
        return
    reduced = copy.deepcopy(network)
    reduced.learned_types.rate_logit[is_mirror] = SILENT_LOGIT
    is_tested = pad(is_mirror, (0, len(network.compute_event_rates()) - len(logits)))
    tested, shares = measure_gains(reduced, network, sample, is_tested)
    logits[is_mirror & (sum_by_index(shares, tested.type, len(logits)) < 0)] = SILENT_LOGIT


def measure_type_use(network: AdditiveNetwork, activations: Activations) -> tuple[Tensor, Tensor]:
    """Return each learned type's count of activations, and their total log odds."""
    type_count = len(network.learned_types.shapes)
    used = activations.select_rows(find_indices(activations.type < type_count))
    counts = torch.bincount(used.type, minlength=type_count)
    return counts, sum_by_index(used.log_odds.clamp(min=0), used.type, type_count)


@torch.no_grad()
def prune_types(
    network: AdditiveNetwork, counts: Tensor, gains: Tensor, sample_share: float
) -> None:
    """`counts` and `gains` are those of a sample with `sample_share` of the cohort's steps."""
    types = network.learned_types
    is_kept = (counts >= MIN_USE_COUNT) & (gains > sample_share * types.compute_shape_cost())
    is_kept[gains.argmax()] = True  # the encoder needs one
    for tensor in (*types.parameters(), types.visibility):
        tensor.grad, tensor.data = None, tensor.data[is_kept]
    network.architecture = replace(network.architecture, learned_type_count=len(types.shapes))


def _remove_shared_process(network: AdditiveNetwork, index: int) -> None:
    loadings = network.loadings
    for component in network.gaussian_components:
        component.remove_shared_process(len(loadings) + index, loadings[:, index])
    remaining = torch.cat([loadings[:, :index], loadings[:, index + 1 :]], 1)
    network.loadings = torch.nn.Parameter(remaining)
    network.architecture = replace(network.architecture, shared_process_count=remaining.shape[1])


def _compute_log_evidence(network: AdditiveNetwork, signal: Tensor, bands: Bands) -> float:
    """Return the log marginal likelihood, less the terms that depend on the noise alone."""
    posterior = network.build_gaussian_prior(signal.shape[2]).factorize_posterior(bands)
    return -float(posterior.compute_misfit(signal).sum() + posterior.compute_information())
