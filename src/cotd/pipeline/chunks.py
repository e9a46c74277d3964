"""Encoding ragged rows, with long records in overlapping chunks. All of it can be exported."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cotd.model.additive import AdditiveNetwork, Architecture
from cotd.model.atoms import Activations
from cotd.model.encoder import Encoder, Estimate
from cotd.model.tensors import TensorTable, find_indices, has_known_size, lag_signal, sum_by_index

CORE_KNOTS, MARGIN_KNOTS = 32, 10


def compute_chunk_sizes(architecture: Architecture) -> tuple[int, int]:
    """Return the steps of a chunk whose results are kept, and of its margin on each side."""
    spacing = architecture.knot_spacing
    margin_knots = max(MARGIN_KNOTS, -(-2 * architecture.event_width // spacing))
    return spacing * CORE_KNOTS, spacing * margin_knots


def gather_segments(rows: Tensor, first_rows: Tensor, lengths: Tensor, step_count: int) -> Tensor:
    """Map (row, channel) to (segment, channel, time), with NaN past each length."""
    if has_known_size(rows, 0):
        rows = rows.new_zeros(1, rows.shape[1])
    time = torch.arange(step_count, device=rows.device)
    indices = (first_rows[:, None] + time).clamp(max=rows.shape[0] - 1)
    segments = rows.index_select(0, indices.flatten()).view(*indices.shape, rows.shape[1])
    padding = torch.where(time < lengths[:, None], 0, torch.nan).to(rows.dtype)
    return segments.mT.contiguous().add_(padding[:, None])


@dataclass(frozen=True)
class Chunks(TensorTable):
    """Fields have one entry for each chunk. Steps count from the start of its record."""

    record: Tensor
    record_length: Tensor
    record_first_row: Tensor
    start: Tensor
    stop: Tensor
    core_start: Tensor  # the core is the range whose results are kept
    core_stop: Tensor
    prior_mean: Tensor  # (chunk, channel): the level that a chunk without values falls back on

    def gather_rows(self, rows: Tensor, step_count: int) -> Tensor:
        """Map the records' (row, channel) to (chunk, channel, time)."""
        first_rows = self.record_first_row + self.start
        return gather_segments(rows, first_rows, self.stop - self.start, step_count)

    def locate_cores(self, step_count: int) -> tuple[Tensor, Tensor]:
        """Return the (chunk, time) mask of the cores, and the indices of their rows."""
        steps = self.start[:, None] + torch.arange(step_count, device=self.start.device)
        is_core = (steps >= self.core_start[:, None]) & (steps < self.core_stop[:, None])
        row_grid = (self.record_first_row[:, None] + steps)[:, None]
        return is_core, select_core_rows(row_grid, is_core)[:, 0]


def find_row_records(lengths: Tensor, row_count: int) -> Tensor:
    """Return the record of each row, where the records lie end to end."""
    first_rows = lengths.cumsum(0) - lengths
    return sum_by_index(torch.ones_like(lengths), first_rows, row_count + 1)[:-1].cumsum(0) - 1


def plan_chunks(rows: Tensor, lengths: Tensor, architecture: Architecture) -> Chunks:
    """Split the records whose (row, channel) `rows` lie end to end. An empty one has no chunk."""
    core, margin = compute_chunk_sizes(architecture)
    is_split, first_rows = lengths > core + 2 * margin, lengths.cumsum(0) - lengths
    core_lengths = torch.where(is_split, core, core + 2 * margin)
    row_records = find_row_records(lengths, rows.shape[0])
    row_steps = torch.arange(rows.shape[0], device=rows.device) - first_rows[row_records]
    core_rows = find_indices(row_steps % core_lengths[row_records] == 0)
    record, core_start = row_records[core_rows], row_steps[core_rows]
    length = lengths[record]
    core_stop = (core_start + core_lengths[record]).minimum(length)
    start, stop = (core_start - margin).clamp(min=0), (core_stop + margin).minimum(length)
    split_rows = find_indices(is_split[row_records])
    values, owners = rows.index_select(0, split_rows), row_records[split_rows]
    total = sum_by_index(values.masked_fill(values.isnan(), 0), owners, lengths.shape[0])
    count = sum_by_index((~values.isnan()).to(rows.dtype), owners, lengths.shape[0])
    prior_mean = (total / count.clamp(min=1))[record]
    bounds = start, stop, core_start, core_stop
    return Chunks(record, length, first_rows[record], *bounds, prior_mean)


@dataclass(frozen=True)
class EncodedChunks:
    """The results within the chunks' cores."""

    row_indices: Tensor  # (row,)
    # (row, channel), on the scale of the links, as `list_signal_names` describes them.
    signals: dict[str, Tensor]
    activations: Activations  # by record, and by step within it


def list_signal_names(architecture: Architecture) -> list[str]:
    """`baseline` is all but the transients. A shift is given by its change, so chunks can join."""
    optional = {"periodic": architecture.frequencies, "shift_change": architecture.shift_channels}
    return ["baseline", "transient", *(name for name, used in optional.items() if used)]


def _split_signals(network: AdditiveNetwork, encoder: Encoder, estimate: Estimate) -> list[Tensor]:
    (encoding, activations), dictionary = estimate, encoder.dictionary
    signals = [encoding.curve, encoding.event]
    if network.architecture.frequencies:
        index = network.gaussian_components.index(network.harmonics)
        factors = encoding.coefficients, encoder.prior.basis
        coefficients, basis = (each.split(encoder.prior.sizes, -1)[index] for each in factors)
        signals.append(coefficients @ basis.T)
    if network.architecture.shift_channels:
        is_shift = activations.type >= dictionary.local_type_count
        shifts = activations.select_rows(find_indices(is_shift))
        placement = dictionary.locate_activations(shifts, encoding.values.shape)
        shift = placement.synthesize_signal(shifts.amplitude)
        signals[:2] = encoding.curve + shift, encoding.event - shift
        signals.append(shift - lag_signal(shift))
    return signals


def select_core_rows(signal: Tensor, is_core: Tensor) -> Tensor:
    """Map (chunk, channel, time) to (row, channel)."""
    return signal.mT.flatten(0, 1).index_select(0, find_indices(is_core.flatten()))


def encode_chunks(
    network: AdditiveNetwork, encoder: Encoder, rows: Tensor, chunks: Chunks
) -> EncodedChunks:
    step_count = encoder.prior.basis.shape[0]
    prior_mean = network.links.transform_values(chunks.prior_mean)[..., None]
    values = network.prepare_values(chunks.gather_rows(rows, step_count)).sub_(prior_mean)
    estimate = encoder.encode(values, chunks.stop - chunks.start, chunks.record_length)
    (is_core, row_indices), activations = chunks.locate_cores(step_count), estimate[1]
    baseline, *others = _split_signals(network, encoder, estimate)
    cores = [select_core_rows(signal, is_core) for signal in (baseline + prior_mean, *others)]
    signals = dict(zip(list_signal_names(network.architecture), cores, strict=True))
    in_core = find_indices(is_core[activations.record, activations.step])
    activations = activations.select_rows(in_core)
    activations = replace(activations, step=activations.step + chunks.start[activations.record])
    return EncodedChunks(row_indices, signals, activations.map_records(chunks.record))
