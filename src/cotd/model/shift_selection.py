"""Choosing the channels that have shifts, by the evidence that shifts add to a model without them.

A false shift moves the level of a whole record, so a channel gets none without that evidence.
"""

import copy

import torch

from cotd.model.additive import AdditiveNetwork
from cotd.model.evidence import measure_gains
from cotd.model.network import Batch
from cotd.model.tensors import sum_by_index

# In nats per value: to train with shifts, which the drift absorbed until then, and to keep them.
MIN_INITIAL_GAIN, MIN_TRAINED_GAIN = 0.001, 0.003
MIN_NET_SHARE = 0.3


@torch.no_grad()
def select_shift_channels(
    network: AdditiveNetwork, sample: Batch, required: list[int], min_gain: float
) -> list[int]:
    """Return the `required` channels, and the other dense ones that gain by their shifts.

    Args:
        network: It may have shifts in the `required` channels only, or trained ones in others too.
        sample: Training records that `prepare_batch` has prepared.
        required: Channels that keep their shifts.
        min_gain: In nats per value.
    """
    reduced, extended = copy.deepcopy(network), copy.deepcopy(network)
    if network.architecture.shift_channels == required:
        extended.set_shift_channels(sorted({*required, *network.architecture.fixed_atom_channels}))
    else:
        reduced.set_shift_channels(required)
    if (candidates := extended.architecture.shift_channels) == required:
        return required
    dictionary = extended.build_dictionary()
    local_count, record_count = dictionary.local_type_count, len(sample.lengths)
    is_shift = torch.arange(len(dictionary.visibility), device=network.device) >= local_count
    shifts, shares = measure_gains(reduced, extended, sample, is_shift)
    gains = sum_by_index(shares, (shifts.type - local_count) // 2, len(candidates))
    counts = sample.observed.sum((0, 2))[candidates]
    # Steps up and down can also draw a bump that is wider than the kernels, but those cancel.
    cells = shifts.record * len(candidates) + (shifts.type - local_count) // 2
    signed = shifts.amplitude * (1 - 2 * ((shifts.type - local_count) % 2))
    net, gross = (
        sum_by_index(each, cells, record_count * len(candidates))
        .view(record_count, -1)
        .abs()
        .sum(0)
        for each in (signed, shifts.amplitude)
    )
    is_chosen = (gains > min_gain * counts) & (net > MIN_NET_SHARE * gross)
    return [c for c, chosen in zip(candidates, is_chosen, strict=True) if chosen or c in required]
