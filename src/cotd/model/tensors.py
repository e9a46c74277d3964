"""Tensor operations that the encoder shares, in forms that `torch.export` can trace."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

IMPOSSIBLE = -1e30  # as a log odds; finite, so that a mask can multiply it


def lag_signal(signal: Tensor) -> Tensor:
    """Delay the last axis by one step, and start it with zero."""
    return pad(signal, (1, 0))[..., :-1]


def pack_readings(values: Tensor, observed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the readings without gaps from column 1 on, their count so far, and their total."""
    rank = observed.long().cumsum(-1)
    packed = values.new_zeros(*values.shape[:2], values.shape[-1] + 4)
    return packed.scatter_(-1, torch.where(observed, rank, 0), values), rank, rank[..., -1:]


def find_indices(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def has_known_size(tensor: Tensor, size: int) -> bool:
    """Whether the first axis has `size`. For shortcuts only: while exporting, it is never known."""
    return not torch.compiler.is_exporting() and tensor.shape[0] == size


def has_equal_rows(tensor: Tensor) -> bool:
    """Whether all entries of the first axis are equal. Likewise for shortcuts only."""
    return not torch.compiler.is_exporting() and torch.equal(tensor[1:], tensor[:-1])


def is_known_false(mask: Tensor) -> bool:
    """Whether no entry is true. Likewise for shortcuts only."""
    return not torch.compiler.is_exporting() and not mask.any()


def sum_by_index(values: Tensor, indices: Tensor, size: int) -> Tensor:
    """Add the rows of `values` that share an index, giving `size` rows."""
    return values.new_zeros(size, *values.shape[1:]).index_add_(0, indices, values)


def _select_rows(tensor: Tensor, indices: Tensor) -> Tensor:
    is_broadcast = not torch.compiler.is_exporting() and tensor.stride(0) == 0 < len(tensor)
    return tensor[: len(indices)] if is_broadcast else tensor.index_select(0, indices)


@dataclass(frozen=True)
class TensorTable:
    """Base of dataclasses whose tensors all have one entry along their first axis."""

    def select_rows(self, indices: Tensor) -> Self:
        """Keep the rows at the ascending `indices`. Fields that are not tables stay as they are."""
        selected: dict[str, Any] = {}
        for name, column in vars(self).items():
            if isinstance(column, TensorTable):
                selected[name] = column.select_rows(indices)
            elif isinstance(column, Tensor) and not has_known_size(column, indices.shape[0]):
                selected[name] = _select_rows(column, indices)
        return replace(self, **selected)

    def to_cpu(self) -> Self:
        return replace(self, **{name: column.cpu() for name, column in vars(self).items()})

    @classmethod
    def from_tables(cls, tables: list[Self]) -> Self:
        return cls(*map(torch.cat, zip(*(vars(t).values() for t in tables), strict=True)))
