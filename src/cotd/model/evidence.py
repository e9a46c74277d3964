"""What some atoms add to the evidence, found by searching with them and without them."""

import torch
from torch import Tensor

from cotd.model.additive import AdditiveNetwork
from cotd.model.atoms import Activations
from cotd.model.network import Batch
from cotd.model.search import compute_losses
from cotd.model.tensors import find_indices


def measure_gains(
    reduced: AdditiveNetwork, extended: AdditiveNetwork, sample: Batch, is_tested: Tensor
) -> tuple[Activations, Tensor]:
    """Return the activations of the tested types, and each one's share of its record's gain.

    Args:
        reduced: The network without those types.
        extended: The network with them.
        sample: Records that `prepare_batch` has prepared.
        is_tested: For each type of `extended`.
    """
    step_count, config = sample.values.shape[2], extended.training_config
    encoders = [each.build_encoder(step_count, config) for each in (reduced, extended)]
    estimates = [each.encode(sample.values_with_gaps, sample.lengths) for each in encoders]
    # Both are scored under the same weights, in which an outlier to either is one to both.
    weights = torch.minimum(*(encoding.robust_weights for encoding, _ in estimates))
    bands = estimates[0][0].precision.scale_weights(weights).compute_bands()
    posterior = encoders[0].prior.factorize_posterior(bands)
    before, after = (
        compute_losses(encoder.dictionary, posterior, encoding.values - encoding.event, found)
        for encoder, (encoding, found) in zip(encoders, estimates, strict=True)
    )
    tested = estimates[1][1].select_rows(find_indices(is_tested[estimates[1][1].type]))
    return tested, (before - after)[tested.record] / tested.record.bincount()[tested.record]
