"""Running the encoder over a block of records, in parallel batches of similar length."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from cotd._utils.parallel import limit_torch_threads, map_parallel
from cotd._utils.ragged import Floats, average_segments
from cotd.data.activations import ActivationTable
from cotd.model.additive import AdditiveNetwork
from cotd.model.atoms import Activations
from cotd.model.encoder import Encoder
from cotd.pipeline.chunks import Chunks, encode_chunks, list_signal_names, plan_chunks
from cotd.pipeline.restoring import find_bounds, restore_parts
from cotd.training.batches import Segments, group_by_length

# On a CPU, a batch stays near the size of the cache. A GPU needs few, large operations.
CPU_BATCH_CELLS, SHARED_FACTOR_BATCH_CELLS, GPU_BATCH_CELLS = 120_000, 300_000, 4_000_000


@dataclass(frozen=True)
class Decomposition:
    """In standard units and the network's channel order. Signals are (row, channel)."""

    data: Segments
    curve: Floats  # level plus trend
    event: Floats
    components: dict[str, Floats]  # `periodic` and `shift`, if the model has them
    signals: dict[str, Floats]  # the encoder's own, on the scale of the links
    activations: ActivationTable

    @cached_property
    def levels(self) -> Floats:
        return average_segments(self.curve, self.data.lengths)

    @property
    def trend(self) -> Floats:
        return self.curve - self.levels.repeat(self.data.lengths, axis=0)

    @property
    def fitted(self) -> Floats:
        return self.curve + self.event


def get_batch_cells(device: torch.device, shares_factor: bool = False) -> int:
    if device.type != "cpu":
        return GPU_BATCH_CELLS
    return SHARED_FACTOR_BATCH_CELLS if shares_factor else CPU_BATCH_CELLS


def map_chunks[Result](
    network: AdditiveNetwork, data: Segments, function: Callable[[Encoder, Tensor, Chunks], Result]
) -> list[Result]:
    """Call `function` on each batch of chunks, with an encoder for it and the rows of `data`."""
    device, spacing = network.device, network.architecture.knot_spacing
    rows, lengths = (torch.as_tensor(each, device=device) for each in (data.rows, data.lengths))
    with limit_torch_threads():
        chunks = plan_chunks(rows, lengths, network.architecture)
    sizes = (chunks.stop - chunks.start).cpu().numpy()
    get_encoder = cache(lambda knot_count: network.build_encoder(knot_count * spacing))

    def process_group(group: np.ndarray) -> Result:
        selected = chunks.select_rows(torch.as_tensor(group, device=device))
        return function(get_encoder(-(-int(sizes[group].max()) // spacing)), rows, selected)

    batch_steps = get_batch_cells(device, network.search_config.gaussian_start) // rows.shape[1]
    groups = [np.sort(group) for group in group_by_length(sizes, batch_steps)]
    return list(map_parallel(process_group, groups, device))


@torch.no_grad()
def decompose_records(network: AdditiveNetwork, data: Segments) -> Decomposition:
    """Decompose `data`, whose records must lie end to end."""
    signals = {name: np.empty_like(data.rows) for name in list_signal_names(network.architecture)}

    def decompose_chunks(encoder: Encoder, rows: Tensor, chunks: Chunks) -> Activations:
        encoded = encode_chunks(network, encoder, rows, chunks)
        row_indices = encoded.row_indices.cpu().numpy()
        for name, signal in encoded.signals.items():
            signals[name][row_indices] = signal.cpu()
        return encoded.activations.to_cpu()

    found = map_chunks(network, data, decompose_chunks)
    rows, lengths = torch.as_tensor(data.rows), torch.as_tensor(data.lengths)
    links = network.links.copy_to_cpu()
    tensors = {name: torch.as_tensor(signal) for name, signal in signals.items()}
    with limit_torch_threads():
        restored = restore_parts(links, find_bounds(links, rows, lengths), lengths, tensors)
    parts = {name: part.numpy() for name, part in restored.items()}
    activations = Activations.from_tables([Activations.make_empty(rows), *found])
    columns = {name: column.numpy() for name, column in vars(activations).items()}
    order = np.lexsort((columns["type"], columns["step"], records := columns.pop("record")))
    counts = np.bincount(records, minlength=len(data))
    table = ActivationTable(counts, {name: column[order] for name, column in columns.items()})
    return Decomposition(data, parts.pop("curve"), parts.pop("event"), parts, signals, table)


def find_row_bounds(network: AdditiveNetwork, data: Segments) -> tuple[Floats, Floats]:
    """Return the lowest and highest value that each (row, channel) may be estimated as."""
    rows, lengths = torch.as_tensor(data.rows), torch.as_tensor(data.lengths)
    bounds = find_bounds(network.links.copy_to_cpu(), rows, lengths)
    lower, upper = (each.numpy().repeat(data.lengths, axis=0) for each in vars(bounds).values())
    return lower, upper
