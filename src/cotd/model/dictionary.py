"""The sparse components side by side, with their types numbered consecutively."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from cotd.model.atoms import Activations, Atoms, Patches, count_leading_taps, interleave_channels
from cotd.model.posterior import GaussianPosterior
from cotd.model.tensors import TensorTable, find_indices, has_known_size


@dataclass(frozen=True)
class SpikeSlabPrior(TensorTable):
    """Each type's rate, and the Gaussian of its positive amplitude. Fields are (type,)."""

    log_rate: Tensor
    mean: Tensor
    precision: Tensor
    # Lets a gate open on odds that it reaches only when averaged with its alternatives.
    log_odds_offset: Tensor


@dataclass(frozen=True)
class Placement:
    """The linear map from activations' amplitudes to a (record, channel, time) signal."""

    groups: list[tuple[Tensor, Patches]]  # for each component, with its activations' indices
    shape: torch.Size
    width: int  # of the patches

    def synthesize_signal(self, amplitudes: Tensor) -> Tensor:
        record_count, channel_count, step_count = self.shape
        padded_count, start = step_count + self.width - 1, count_leading_taps(self.width)
        padded_shape = record_count, padded_count, channel_count
        signal = amplitudes.new_zeros(padded_shape, dtype=torch.float32)
        for indices, patches in self.groups:
            signal = patches.add_to_signal(signal, amplitudes.index_select(0, indices))
        signal = signal[:, start:][:, :step_count]
        return signal.mT.to(amplitudes.dtype, memory_format=torch.contiguous_format)

    def project_signal(self, signal: Tensor, activation_count: int) -> Tensor:
        """The transpose of `synthesize_signal`."""
        projection = signal.new_zeros(activation_count)
        signal = interleave_channels(signal, self.width)
        for indices, patches in self.groups:
            projection.scatter_(0, indices, patches.project_signal(signal).to(projection.dtype))
        return projection


@dataclass(frozen=True)
class Dictionary:
    families: list[Atoms]
    prior: SpikeSlabPrior
    visibility: Tensor  # (type,)
    noise_unit: Tensor  # (channel, 1)

    @property
    def width(self) -> int:
        return self.families[0].kernels.shape[2]

    @property
    def kernels(self) -> Tensor:
        """Shape (type, channel, tap)."""
        return torch.cat([atoms.kernels for atoms in self.families])

    @property
    def type_counts(self) -> list[int]:
        return [len(atoms.kernels) for atoms in self.families]

    @cached_property
    def local(self) -> Dictionary:
        """The families whose atoms end within the width. They precede all others."""
        return self.select_families(is_local=True)

    @property
    def local_type_count(self) -> int:
        return sum(len(atoms.kernels) for atoms in self.families if atoms.is_local)

    def select_families(self, is_local: bool) -> Dictionary:
        types = slice(self.local_type_count) if is_local else slice(self.local_type_count, None)
        families = [atoms for atoms in self.families if atoms.is_local == is_local]
        prior = SpikeSlabPrior(*(column[types] for column in vars(self.prior).values()))
        return Dictionary(families, prior, self.visibility[types], self.noise_unit)

    @cached_property
    def prior_natural_mean(self) -> Tensor:
        return (self.prior.precision * self.prior.mean).float()

    def correlate_signal(self, signal: Tensor) -> list[Tensor]:
        """Map (record, time, channel) to each component's (record, time - width + 1, type)."""
        return [atoms.correlate_signal(signal) for atoms in self.families]

    def compute_energy(self, posterior: GaussianPosterior) -> Tensor:
        """Return the precision that the data give to each (record, time, type) amplitude."""
        bands = [interleave_channels(band, self.width) for band in vars(posterior.bands).values()]
        energy = torch.cat([atoms.compute_energy(posterior, bands) for atoms in self.families], 2)
        return energy.clamp_(min=0).mul_(self.visibility.to(energy.dtype))

    def compute_powers(self, rates: Tensor) -> Tensor:
        """Return each type's expected squared amplitude at a step, given its rate."""
        return rates * (self.prior.mean.square() + 1 / self.prior.precision)

    def forbid_unobserved(self, log_odds: Tensor, observed: Tensor) -> Tensor:
        pieces = zip(self.families, log_odds.split(self.type_counts, 2), strict=True)
        return torch.cat([atoms.forbid_unobserved(piece, observed) for atoms, piece in pieces], 2)

    def locate_activations(self, activations: Activations, shape: torch.Size) -> Placement:
        groups, first_types = [], accumulate(self.type_counts, initial=0)
        first_rows = activations.record * (shape[2] + self.width - 1) + activations.step
        for atoms, first_type in zip(self.families, first_types, strict=False):
            types = activations.type - first_type
            indices = find_indices((types >= 0) & (types < len(atoms.kernels)))
            if not has_known_size(indices, 0):
                groups.append((indices, atoms.locate_atoms(types[indices], first_rows[indices])))
        return Placement(groups, shape, self.width)

    def compute_log_odds(self, activations: Activations, log_likelihood_ratio: Tensor) -> Tensor:
        """Return each activation's log odds against its absence, by the Laplace approximation."""
        prior, types = self.prior, activations.type
        precision = prior.precision[types]
        misfit = precision * (activations.amplitude - prior.mean[types]).square()
        information = torch.log1p(activations.energy / precision)
        return prior.log_rate[types] + log_likelihood_ratio - (misfit + information) / 2

    def select_channels(self, channels: list[int]) -> Dictionary:
        families = [atoms.select_channels(channels) for atoms in self.families]
        return replace(self, families=families, noise_unit=self.noise_unit[channels])
