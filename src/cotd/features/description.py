"""Features, each with the part and the channels that it describes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cotd._utils.ragged import Floats, Indices, Mask, Matrix

PARTS = ("static", "trend", "event", "residual")
SUM = "sum"  # the source of a feature that adds the parts
# Rounding error varies with the machine, and must not move a value across a tree's threshold.
DECIMALS = 6
# Starts the statistic of every cross-correlation, band-moment and interval quantile feature.
WAVEFORM_PREFIX = "texture."


class Feature(NamedTuple):
    source: str
    statistic: str
    channels: tuple[str, ...] = ()

    def __str__(self) -> str:
        channels = f"[{','.join(self.channels)}]" if self.channels else ""
        return f"{self.source}.{self.statistic}{channels}"


def mark_waveform_features(features: Sequence[Feature]) -> Mask:
    return np.array([each.statistic.startswith(WAVEFORM_PREFIX) for each in features], bool)


def list_channel_features(statistics: Mapping[str, Any], channels: list[str]) -> list[Feature]:
    """List each source's `statistics`, for each channel."""
    pairs = [(source, name) for source, names in statistics.items() for name in names]
    return [Feature(*pair, (channel,)) for pair in pairs for channel in channels]


class Signals(NamedTuple):
    """A decomposed batch, as (case, channel, time). Padding is NaN, or else is never read."""

    values: Tensor  # NaN in gaps
    curve: Tensor  # level plus trend
    event: Tensor
    lengths: Tensor

    def stack_parts(self, channels: list[int]) -> Tensor:
        """Return trend, event and residual as (case, part, channel, time), with zero for NaN."""
        values, curve, event = self[:3]
        if len(channels) < values.shape[1]:
            values, curve, event = (each[:, channels] for each in self[:3])
        level = curve.nansum(2, keepdim=True) / self.lengths.clamp(min=1)[:, None, None]
        return torch.stack([curve - level, event, values - curve - event], 1).nan_to_num_()


@dataclass(frozen=True)
class FeatureBatch:
    """A row for each case: a record, or one step of one."""

    values: Matrix
    terms: Matrix  # (case, sum, part): what each part adds to each feature that is a sum

    def append_columns(self, columns: Matrix) -> Matrix:
        """Return `values` followed by the (case, feature) `columns`."""
        return np.hstack([self.values, columns]) if columns.size else self.values

    @classmethod
    def from_blocks(cls, blocks: Sequence[Floats], terms: Floats | None = None) -> FeatureBatch:
        """Join (case, feature) blocks side by side."""
        values = np.hstack([block.round(DECIMALS) for block in blocks], dtype=np.float32)
        terms = np.zeros((len(values), 0, len(PARTS))) if terms is None else terms
        return cls(values, terms.astype(np.float32))

    @classmethod
    def from_groups(cls, batches: Iterable[FeatureBatch], groups: list[Indices]) -> FeatureBatch:
        """Join the batches of groups of cases, in the cases' own order."""
        arrays: list[Matrix] = []
        case_count = sum(map(len, groups))
        for group, batch in zip(groups, batches, strict=True):
            given = batch.values, batch.terms
            arrays = arrays or [np.empty((case_count, *a.shape[1:]), np.float32) for a in given]
            arrays[0][group], arrays[1][group] = given
        return cls(*arrays)
