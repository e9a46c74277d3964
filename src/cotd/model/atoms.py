"""Families of shift-invariant atoms: correlation with a signal, energy, and synthesis."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from cotd.model.posterior import GaussianPosterior
from cotd.model.tensors import IMPOSSIBLE, TensorTable, has_known_size, lag_signal

BATCH_SIZE_BITS = 2


def count_leading_taps(width: int) -> int:
    """Count a kernel's taps before its activation. Events tend to rise faster than they decay."""
    return width // 3


@dataclass(frozen=True)
class Activations(TensorTable):
    """The event latents that are not zero, one entry each."""

    record: Tensor
    step: Tensor
    type: Tensor
    amplitude: Tensor
    energy: Tensor  # the precision that the data give to the amplitude
    log_odds: Tensor

    @classmethod
    def make_empty(cls, like: Tensor) -> Activations:
        return cls(*[like.new_zeros(0, dtype=torch.long)] * 3, *[like.new_zeros(0)] * 3)

    def map_records(self, new_indices: Tensor) -> Activations:
        return replace(self, record=new_indices[self.record])

    def scatter_values(self, values: Tensor, shape: tuple[int, int, int], reduce: str) -> Tensor:
        """Lay out a value for each entry as (record, type, time), merging repeats by `reduce`."""
        cells = (self.record * shape[1] + self.type) * shape[2] + self.step
        latents = values.new_zeros(shape[0] * shape[1] * shape[2])
        return latents.scatter_reduce_(0, cells, values, reduce).view(shape)


def interleave_channels(signal: Tensor, width: int) -> Tensor:
    """Pad and transpose to (record, time, channel), so that atoms are contiguous.

    Atoms work in single precision. Each of their sums has a fixed order, so unlike a matrix
    product's, its rounding does not depend on the batch.
    """
    leading_taps = count_leading_taps(width)
    return pad(signal.float().mT, (0, 0, leading_taps, width - 1 - leading_taps))


@dataclass(frozen=True)
class Patches:
    """Atoms at given steps: a sparse linear map between amplitudes and interleaved signals."""

    is_local: ClassVar[bool] = True  # as for their atoms
    values: Tensor  # (activation, tap, channel)
    channels: Tensor  # (activation, channel)
    first_cells: Tensor  # (activation,): indices into the flattened signal
    stride: int  # between the cells of one patch

    @cached_property
    def cells(self) -> Tensor:
        _, tap_count, channel_count = self.values.shape
        offsets = torch.arange(tap_count * channel_count, device=self.values.device)
        return (self.first_cells[:, None] + offsets * self.stride).flatten()

    def gather_signal(self, signal: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # ONNX has no strided views
            return signal.flatten()[self.cells].view_as(self.values)
        span = (self.values.shape[1] * self.values.shape[2] - 1) * self.stride + 1
        windows = signal.flatten().unfold(0, span, 1)[:, :: self.stride]
        return windows.index_select(0, self.first_cells).view_as(self.values)

    def project_signal(self, signal: Tensor) -> Tensor:
        """Return the inner product of each atom with the signal."""
        return self.gather_signal(signal).mul_(self.values).sum((1, 2))

    def add_to_signal(self, signal: Tensor, amplitudes: Tensor) -> Tensor:
        scaled = self.values * amplitudes.float()[:, None, None]
        return signal.flatten().scatter_add_(0, self.cells, scaled.flatten()).view_as(signal)


class Atoms:
    """Atoms that span every channel. `kernels` is (type, channel, tap)."""

    is_local = True  # they are zero outside their kernels

    def __init__(self, kernels: Tensor) -> None:
        self.kernels, self.group_count = kernels, 1
        # The nonzero rows of each kernel, and the channels that they lie in.
        self.rows = kernels
        channels = torch.arange(kernels.shape[1], device=kernels.device)
        self.channels = channels.expand(kernels.shape[:2])

    def _filter_signal(self, signal: Tensor, rows: Tensor) -> Tensor:
        record_count = signal.shape[0]
        if not has_known_size(signal, batch_size := _round_batch_size(signal)):
            signal = pad(signal, (0, 0, 0, 0, 0, batch_size - record_count))
        image = signal if signal.is_cpu else signal.double()  # a GPU would round to TF32
        # As an image one pixel high, this layout is the fast channels-last format.
        image, weights = image[:, None].permute(0, 3, 1, 2), rows.to(image.dtype)[:, :, None]
        return conv2d(image, weights, groups=self.group_count)[:record_count, :, 0].mT.float()

    def correlate_signal(self, signal: Tensor) -> Tensor:
        """Map (record, time, channel) to (record, time - width + 1, type)."""
        return self._filter_signal(signal, self.rows)

    def compute_energy(self, posterior: GaussianPosterior, bands: list[Tensor]) -> Tensor:
        """Return each atom's squared norm under the posterior's `bands`, which are interleaved."""
        diagonal, subdiagonal = bands
        energy = self._filter_signal(diagonal, self.rows.square())
        return energy.add_(self._filter_signal(subdiagonal, 2 * self.rows * lag_signal(self.rows)))

    def forbid_unobserved(self, log_odds: Tensor, observed: Tensor) -> Tensor:
        """Rule out (record, time, type) gates that gaps make unidentifiable. By default, none."""
        return log_odds

    def locate_atoms(self, types: Tensor, first_rows: Tensor) -> Patches:
        """`first_rows` count along the record and time axes of an interleaved signal."""
        channel_count, channels = self.kernels.shape[1], self.channels.index_select(0, types)
        values = self.rows.mT.float().contiguous().index_select(0, types)
        stride = channel_count // self.rows.shape[1]
        return Patches(values, channels, first_rows * channel_count + channels[:, 0], stride)

    def select_channels(self, channels: list[int]) -> Atoms:
        return Atoms(self.kernels[:, channels])


class SingleChannelAtoms(Atoms):
    """Atoms that each lie in one channel: equally many for each of `used_channels`, in order."""

    def __init__(self, kernels: Tensor, used_channels: list[int]) -> None:
        super().__init__(kernels)
        self.used_channels, self.group_count = used_channels, len(used_channels)
        self.rows = kernels.sum(1, keepdim=True)
        channels = torch.tensor(used_channels, device=kernels.device)
        self.channels = channels.repeat_interleave(len(kernels) // len(used_channels))[:, None]

    def _filter_signal(self, signal: Tensor, rows: Tensor) -> Tensor:
        if len(self.used_channels) < signal.shape[2]:
            signal = signal[..., self.used_channels]
        return super()._filter_signal(signal, rows)

    def forbid_unobserved(self, log_odds: Tensor, observed: Tensor) -> Tensor:
        """An atom must peak on a value, or its tail could explain one with any amplitude."""
        penalty = (observed.to(log_odds.dtype) - 1) * -IMPOSSIBLE
        return log_odds + penalty.index_select(1, self.channels[:, 0]).mT

    def select_channels(self, channels: list[int]) -> Atoms:
        used_channels = [channels.index(channel) for channel in self.used_channels]
        return SingleChannelAtoms(self.kernels[:, channels], used_channels)


def _round_batch_size(signal: Tensor) -> int:
    """Round up to few distinct sizes, since oneDNN generates code for each new shape."""
    size = signal.shape[0]
    if torch.compiler.is_exporting():
        return size
    unit = 1 << max(size.bit_length() - BATCH_SIZE_BITS, 0)
    return -(-size // unit) * unit
