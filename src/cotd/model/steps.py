"""Heaviside steps, the atoms that last until the end of a record."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cotd.model.atoms import Patches, SingleChannelAtoms, count_leading_taps
from cotd.model.posterior import GaussianPosterior
from cotd.model.tensors import IMPOSSIBLE, lag_signal, pack_readings


def _sum_remaining(signal: Tensor, axis: int) -> Tensor:
    """Sum each entry and all later ones."""
    return signal.sum(axis, keepdim=True).sub(signal.cumsum(axis)).add_(signal)


@dataclass(frozen=True)
class StepPatches(Patches):
    """One tap at each onset, which is summed over time."""

    is_local = False

    def project_signal(self, signal: Tensor) -> Tensor:
        return super().project_signal(_sum_remaining(signal, 1))

    def add_to_signal(self, signal: Tensor, amplitudes: Tensor) -> Tensor:
        return signal + super().add_to_signal(torch.zeros_like(signal), amplitudes).cumsum(1)


class StepAtoms(SingleChannelAtoms):
    """A rise and a fall of unit height in each used channel. `kernels` hold their first taps."""

    is_local = False

    def __init__(
        self, kernels: Tensor, used_channels: list[int], min_readings: Tensor, is_held: Tensor
    ) -> None:
        """`min_readings` and `is_held` are as in `Shifts`."""
        super().__init__(kernels, used_channels)
        self.min_readings, self.is_held = min_readings, is_held

    def correlate_signal(self, signal: Tensor) -> Tensor:
        width = self.kernels.shape[2]
        sums = _sum_remaining(signal[..., self.used_channels], 1)
        sums = sums[:, count_leading_taps(width) :][:, : signal.shape[1] - width + 1]
        return torch.stack([sums, -sums], 3).flatten(2)

    def compute_energy(self, posterior: GaussianPosterior, bands: list[Tensor]) -> Tensor:
        """Integrate out the channel's own Gaussian process, which absorbs most of a step."""
        diagonal, subdiagonal = (b[:, self.used_channels] for b in vars(posterior.bands).values())
        basis = posterior.prior.basis
        # The subdiagonal entry at the onset couples a step to the basis, but not to itself.
        own = _sum_remaining(diagonal + 2 * subdiagonal, 2) - 2 * subdiagonal
        terms = (diagonal + subdiagonal)[..., None] * basis
        terms.addcmul_(subdiagonal[..., None], lag_signal(basis.T).T)
        cross = _sum_remaining(terms, 2).addcmul_(subdiagonal[..., None], basis, value=-1)
        absorbed = (cross @ posterior.own_covariance[:, self.used_channels]).mul_(cross).sum(3)
        return (own - absorbed).mT.float().repeat_interleave(2, 2)

    def forbid_unobserved(self, log_odds: Tensor, observed: Tensor) -> Tensor:
        """All onsets in a gap fit alike, so only its middle is allowed, or its end if held."""
        observed = observed[:, self.used_channels]
        time = torch.arange(observed.shape[2], device=observed.device)
        times, rank, count = pack_readings(time.expand_as(observed), observed)
        earlier = rank - observed.long()
        previous, following = times.gather(2, earlier), times.gather(2, earlier + 1)
        onset = torch.where(self.is_held[:, None], following, (previous + following) // 2 + 1)
        is_allowed = (time == onset) & (
            earlier.minimum(count - earlier) >= self.min_readings[:, None]
        )
        return log_odds + (~is_allowed).mT.to(log_odds.dtype).repeat_interleave(2, 2) * IMPOSSIBLE

    def locate_atoms(self, types: Tensor, first_rows: Tensor) -> Patches:
        _, channel_count, width = self.kernels.shape
        channels = self.channels.index_select(0, types)
        cells = (first_rows + count_leading_taps(width)) * channel_count + channels[:, 0]
        heights = self.rows[:, :, -1:].float().index_select(0, types)
        return StepPatches(heights, channels, cells, channel_count)
