"""The exact posterior of the Gaussian components, given the events and the noise precision.

A channel's coefficients are its own process plus its loadings times the shared processes. The
solve eliminates each channel's block first, so its cost is linear in the number of channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from cotd.model.components.gaussian import GaussianComponent
from cotd.model.likelihood import Bands
from cotd.model.linalg import factorize_matrix, invert_matrix, solve_factorized
from cotd.model.tensors import TensorTable, has_known_size, lag_signal

JITTER = 1e-6  # added to every prior variance, so that smooth covariances can be inverted
GRAM_TILE_STEPS = 1024


class GaussianPrior:
    """The components side by side, evaluated for `step_count` steps.

    Args:
        components: Their bases are concatenated, and their coefficients are independent.
        loadings: Shape (channel, shared process).
        step_count: The padded length of the records.
    """

    def __init__(
        self, components: Sequence[GaussianComponent], loadings: Tensor, step_count: int
    ) -> None:
        channel_count, shared_count = loadings.shape
        time = torch.arange(step_count, device=loadings.device).to(loadings.dtype)
        bases = [component.compute_basis(time) for component in components]
        self.basis, self.loadings = torch.cat(bases, 1), loadings
        self.sizes = [basis.shape[1] for basis in bases]
        size = self.basis.shape[1]
        rows = [
            pad(each.compute_covariance(time), (sum(self.sizes[:i]), sum(self.sizes[i + 1 :])))
            for i, each in enumerate(components)
        ]
        self.covariance = torch.cat(rows, 1) + JITTER * _make_identity(size, time)
        precision = invert_matrix(self.covariance)
        self.own_precision = precision[:channel_count]
        # (process, coefficient, process, coefficient), and zero between processes.
        selector = _make_identity(shared_count, time)[:, None, :, None]
        self.shared_precision = selector * precision[channel_count:, :, None]
        self.loading_pairs = (loadings[:, :, None] * loadings[:, None, :]).flatten(1).T
        tiles = _split_tiles(self.basis, 0), _split_tiles(lag_signal(self.basis.T).T, 0)
        self._tiles = [_tabulate_products(*pair) for pair in zip(*tiles, strict=True)]

    def compute_gram(self, bands: Bands) -> Tensor:
        """Return basis.T @ bands @ basis, of shape (record, channel, coefficient, coefficient)."""
        size, (record_count, channel_count, _) = self.basis.shape[1], bands.diagonal.shape
        upper = bands.diagonal.new_zeros(record_count, channel_count, size * size)
        pieces = zip(_split_tiles(bands.diagonal, 2), _split_tiles(bands.subdiagonal, 2))  # noqa: B905
        for (cells, same, adjacent), (diagonal, subdiagonal) in zip(self._tiles, pieces):  # noqa: B905
            entries = diagonal @ same + subdiagonal @ adjacent
            upper = upper.scatter_add_(2, cells.expand_as(entries), entries)
        upper = upper.unflatten(2, (size, size))
        return upper + upper.mT

    def compute_marginal_covariance(self) -> Tensor:
        """Return each channel's, with its shared processes: (channel, coefficient, coefficient)."""
        own, shared = self.covariance.tensor_split([len(self.loadings)])
        return own + torch.tensordot(self.loadings.square(), shared, 1)

    def apply_own_precision(self, coefficients: Tensor) -> Tensor:
        """Multiply (record, channel, ..., coefficient) by each channel's prior precision."""
        by_channel = coefficients.transpose(0, 1)
        product = by_channel.flatten(1, -2) @ self.own_precision
        return product.view(by_channel.shape).transpose(0, 1)

    def factorize_posterior(self, bands: Bands) -> GaussianPosterior:
        """`bands` is the precision of the noise."""
        gram, shared_count = self.compute_gram(bands), self.loadings.shape[1]
        record_count, size = gram.shape[0], self.basis.shape[1]
        covariance = invert_matrix(gram + self.own_precision)
        if not shared_count:
            return GaussianPosterior(self, bands, covariance, gram.new_empty(record_count, 0, 0))
        # What each channel says about the shared processes, with its own integrated out.
        information = (gram @ self.apply_own_precision(covariance)).flatten(2)
        shape = record_count, shared_count, shared_count, size, size
        blocks = (self.loading_pairs @ information).view(shape)
        schur = (self.shared_precision + blocks.transpose(2, 3)).flatten(3).flatten(1, 2)
        return GaussianPosterior(self, bands, covariance, factorize_matrix(schur))


def _make_identity(size: int, like: Tensor) -> Tensor:
    indices = torch.arange(size, device=like.device)
    return (indices[:, None] == indices).to(like.dtype)


def _split_tiles(tensor: Tensor, time_axis: int) -> tuple[Tensor, ...]:
    """Few basis functions overlap within a tile, which bounds the tables of a long record."""
    return (tensor,) if torch.compiler.is_exporting() else tensor.split(GRAM_TILE_STEPS, time_axis)


def _tabulate_products(basis: Tensor, lagged: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """List the upper Gram entries that can be nonzero, and each step's weight in them by band."""
    size, support = basis.shape[1], basis.abs() + lagged.abs()
    rows, columns = ((support.T @ support).triu() > 0).nonzero().unbind(1)
    left, right = basis[:, rows], basis[:, columns]
    # The transpose is added later, which counts the diagonal twice.
    share = 1 - 0.5 * (rows == columns).to(basis.dtype)
    adjacent = left * lagged[:, columns] + lagged[:, rows] * right
    return rows * size + columns, share * left * right, share * adjacent


@dataclass(frozen=True)
class GaussianPosterior(TensorTable):
    """The factorised posterior of each record, or one that all records share."""

    prior: GaussianPrior
    bands: Bands
    own_covariance: Tensor  # (record, channel, coefficient, coefficient), given the shared ones
    shared_factor: Tensor  # of the shared processes' precision, (record, size, size)

    def _apply_own_covariance(self, vector: Tensor) -> Tensor:
        """Multiply (channel, record, coefficient)."""
        if has_known_size(self.own_covariance, 1):
            return torch.bmm(vector, self.own_covariance[0])
        covariance = self.own_covariance.mT  # symmetric, and faster in this layout
        return (vector.transpose(0, 1)[:, :, None] @ covariance)[:, :, 0].transpose(0, 1)

    def select_rows(self, indices: Tensor) -> Self:
        return self if has_known_size(self.shared_factor, 1) else super().select_rows(indices)

    def compute_coefficients(self, signal: Tensor) -> Tensor:
        """Return their posterior mean, of shape (record, channel, coefficient)."""
        prior, (channel_count, shared_count) = self.prior, self.prior.loadings.shape
        # With the channel first, each product below is one matrix product for each channel.
        projection = self.bands.multiply_signal(signal) @ prior.basis
        own = self._apply_own_covariance(projection.transpose(0, 1))
        if shared_count:
            evidence = prior.loadings.T @ torch.bmm(own, prior.own_precision).flatten(1)
            evidence = evidence.view(shared_count, *own.shape[1:]).transpose(0, 1)
            shared = solve_factorized(self.shared_factor, evidence.flatten(1)[..., None])
            prior_mean = prior.loadings @ shared.reshape(evidence.shape).transpose(0, 1).flatten(1)
            prior_mean = prior_mean.view(channel_count, *own.shape[1:])
            own = own + self._apply_own_covariance(torch.bmm(prior_mean, prior.own_precision))
        return own.transpose(0, 1).contiguous()

    def compute_mean(self, signal: Tensor) -> Tensor:
        """Return the posterior mean of the sum of the components."""
        return self.compute_coefficients(signal) @ self.prior.basis.T

    def apply_marginal_precision(self, signal: Tensor) -> Tensor:
        """Multiply by the inverse covariance of components plus noise (the Woodbury identity)."""
        return self.bands.multiply_signal(signal - self.compute_mean(signal))

    def compute_covariance(self) -> Tensor:
        """Return each channel's, of shape (record, channel, coefficient, coefficient)."""
        loadings, shape = self.prior.loadings, (-1, self.own_covariance.shape[-1])
        if not loadings.shape[1]:
            return self.own_covariance
        shared = torch.cholesky_inverse(self.shared_factor, upper=True)
        shared = shared.unflatten(2, shape).unflatten(1, shape)
        mixed = torch.einsum("cr,cs,brisj->bcij", loadings, loadings, shared)
        gain = self.prior.apply_own_precision(self.own_covariance)
        return self.own_covariance + gain @ mixed @ gain.mT

    def compute_misfit(self, signal: Tensor) -> Tensor:
        """Return each record's quadratic term of the negative log marginal likelihood."""
        return (signal * self.apply_marginal_precision(signal)).sum((1, 2)) / 2

    def compute_information(self) -> Tensor:
        """Return half the total log ratio of prior to posterior covariance determinants."""
        prior_term = len(self.shared_factor) * self.prior.covariance.logdet().sum() / 2
        factors = factorize_matrix(self.own_covariance), self.shared_factor
        own_term, shared_term = (each.diagonal(dim1=-2, dim2=-1).log().sum() for each in factors)
        return prior_term - own_term + shared_term
