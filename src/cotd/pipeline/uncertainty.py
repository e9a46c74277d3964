"""The posterior deviations of the parts, from a finished decomposition.

Given the events, the Gaussian components' covariance is exact. Each activation's own error then
moves them in a known way, and a gap may hide an event.
"""

import numpy as np
import torch
from scipy.linalg import hadamard
from torch import Tensor
from torch.nn.functional import normalize

from cotd._utils.ragged import Floats, average_segments, concatenate_ranges, enumerate_steps
from cotd.data.activations import ActivationTable
from cotd.model.additive import AdditiveNetwork
from cotd.model.atoms import Activations
from cotd.model.dictionary import Dictionary
from cotd.model.encoder import Encoder
from cotd.model.gaps import find_neighbours
from cotd.model.network import Batch
from cotd.pipeline.chunks import Chunks, select_core_rows
from cotd.pipeline.decomposition import map_chunks
from cotd.training.batches import Segments

PROBE_COUNT = 8  # activations this many apart in a record are assumed not to interact
BLIND_WIDTH_SHARE = 0.25  # an event this far from every reading would go unseen
SHAPE_ERROR = 0.25  # relative; a cohort has more shapes than types
# For what the posterior omits: missed events, and noise that is correlated across a gap.
DEVIATION_FACTOR, MAX_SHARED_NOISE_FACTOR = 1.12, 1.3
ROW_PARTS = ("trend", "event", "fitted")


@torch.no_grad()
def calibrate_deviations(network: AdditiveNetwork, sample: Batch) -> None:
    """Widen the intervals of channels that share noise, which the posterior counts repeatedly."""
    encoder = network.build_encoder(sample.values.shape[2])
    encoding, _ = encoder.stages[0].encode(sample.values_with_gaps, sample.lengths)
    # Events take some of that noise, so they stay in. The signs give true ones little weight.
    innovations = encoding.precision.compute_innovations(encoding.values - encoding.curve)
    rows = normalize((innovations.sign() * sample.observed).transpose(0, 1).flatten(1))
    network.deviation_factor.copy_(
        (rows @ rows.T).square().sum(1).clamp(1, MAX_SHARED_NOISE_FACTOR)
    )


def _list_probes(
    table: ActivationTable, rows: np.ndarray, chunks: Chunks, dictionary: Dictionary
) -> tuple[Activations, Tensor]:
    """Return the chunks' activations, and (probe, activation) errors of their amplitudes.

    Neighbours' errors are orthogonal over the probes. `rows` has each activation's row of data.
    """
    starts, stops = (
        (chunks.record_first_row + s).cpu().numpy() for s in (chunks.start, chunks.stop)
    )
    first, stop = np.searchsorted(rows, [starts, stops])
    indices, owners = concatenate_ranges(first, stop - first), np.arange(len(first))
    columns = {name: column[indices] for name, column in table.columns.items()}
    columns |= {"record": owners.repeat(stop - first)}
    columns["step"] = rows[indices] - starts[columns["record"]]
    device = chunks.start.device
    found = Activations(**{k: torch.as_tensor(v, device=device) for k, v in columns.items()})
    probability = found.log_odds.sigmoid()
    variance = 1 / (found.energy + dictionary.prior.precision[found.type])
    variance += (probability * (1 - probability) + SHAPE_ERROR**2) * found.amplitude.square()
    signs = hadamard(PROBE_COUNT)[:, enumerate_steps(stop - first) % PROBE_COUNT]
    return found, variance.new_tensor(signs) * (variance / PROBE_COUNT).sqrt()


def _compute_unseen_variance(dictionary: Dictionary, rates: Tensor, observed: Tensor) -> Tensor:
    """Return the prior variance of the events that the gaps could hide."""
    time = torch.arange(observed.shape[2], device=observed.device)
    sides = [(side - time).abs() for side in find_neighbours(observed)]
    before, after = (torch.where(side == 0, len(time), side) for side in sides)
    distance = (before.minimum(after) * ~observed).to(rates.dtype)
    powers = dictionary.compute_powers(rates)
    local_count = dictionary.local_type_count
    transients = powers[:local_count] @ dictionary.local.kernels.square().sum(2)
    shifts = powers[local_count:] @ dictionary.kernels[local_count:, :, -1].square()
    hidden_share = -torch.expm1(-(distance / (BLIND_WIDTH_SHARE * dictionary.width)).square())
    # A channel that was never observed has no level to shift from.
    return transients[:, None] * hidden_share + shifts[:, None] * distance * observed.any(2, True)


@torch.no_grad()
def compute_variances(
    network: AdditiveNetwork, data: Segments, fitted: Floats, table: ActivationTable
) -> dict[str, Floats]:
    """On the scale of the links: `static` is (record, channel), and `ROW_PARTS` (row, channel)."""
    variances = {name: np.empty_like(data.rows) for name in ROW_PARTS}
    activation_rows = data.first_rows[table.records] + table.columns["step"]
    linked = network.links.transform_values(torch.as_tensor(fitted, device=network.device))
    rates = network.compute_event_rates()

    def process_chunks(encoder: Encoder, rows: Tensor, chunks: Chunks) -> tuple[Tensor, Tensor]:
        basis, step_count = encoder.prior.basis, len(encoder.prior.basis)
        values = network.prepare_values(chunks.gather_rows(rows, step_count))
        residual, observed = values - chunks.gather_rows(linked, step_count), ~values.isnan()
        likelihood = network.curve_likelihood
        precision = likelihood.compute_precision(observed.double())
        squares = precision.weight * precision.compute_innovations(residual.nan_to_num()).square()
        bands = precision.scale_weights(likelihood.compute_robust_weights(squares)).compute_bands()
        posterior = encoder.prior.factorize_posterior(bands)
        is_core, row_indices = chunks.locate_cores(step_count)
        level_weights = is_core.double() / chunks.record_length[:, None]
        level_basis = (level_weights @ basis)[:, None, None]
        covariance = posterior.compute_covariance()
        bases = level_basis, basis - level_basis, basis
        level, trend, total = (((b @ covariance) * b).sum(-1).clamp(min=0) for b in bases)
        event = _compute_unseen_variance(encoder.dictionary, rates, observed)
        total += event
        activations, probes = _list_probes(table, activation_rows, chunks, encoder.dictionary)
        placement = encoder.dictionary.locate_activations(activations, values.shape)
        for errors in probes if placement.groups else ():
            signal = placement.synthesize_signal(errors)
            response = posterior.compute_mean(signal)
            level_response = response @ level_weights[..., None]
            level += level_response.square()
            trend += (response - level_response).square()
            event += signal.square()
            total += (signal - response).square()
        for name, variance in zip(ROW_PARTS, (trend, event, total), strict=True):
            variances[name][row_indices.cpu().numpy()] = select_core_rows(variance, is_core).cpu()
        return chunks.record.cpu(), level[..., 0].cpu()

    prior = network.build_gaussian_prior(1)
    # An empty record has the prior variance of its first step.
    of_empty = (prior.basis @ prior.compute_marginal_covariance() @ prior.basis.T).flatten()
    levels = (data.lengths == 0)[:, None] * of_empty.cpu().numpy()
    for records, terms in map_chunks(network, data, process_chunks):
        np.add.at(levels, records.numpy(), terms.numpy())
    return {"static": levels, **variances}


def compute_deviations(
    network: AdditiveNetwork, data: Segments, curve: Floats, event: Floats, table: ActivationTable
) -> dict[str, Floats]:
    """Convert the variances to standard deviations in standard units, by the delta method."""
    links, fitted = network.links.copy_to_cpu(), curve + event
    centres = {"static": average_segments(curve, data.lengths), "trend": curve}
    factor = DEVIATION_FACTOR * network.deviation_factor.cpu().numpy()
    return {
        name: factor
        * np.sqrt(variance)
        * links.compute_slope(torch.tensor(centres.get(name, fitted))).numpy()
        for name, variance in compute_variances(network, data, fitted, table).items()
    }
