"""Predicting again with one part subtracted from the readings, to probe the model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from cotd._utils.names import find_name
from cotd._utils.ragged import Mask
from cotd.errors import CotdError, DataError, format_list
from cotd.estimators.blocks import FeatureBlock
from cotd.estimators.predictor import Predictor
from cotd.features.description import Signals
from cotd.features.trailing import iterate_step_features
from cotd.pipeline.streaming import Stream

# The part that each change subtracts. The static part is measured from the training mean.
REMOVED_PARTS = {"no-events": "event", "flat-trend": "trend", "typical-baseline": "static"}

type BlockPairs = Iterator[Sequence[FeatureBlock]]


def what_if(
    model: Predictor, X: Any, change: str, channels: Sequence[str] | None = None
) -> pd.DataFrame:
    """Predict before and after a change. For early warning, it uses only each step's past.

    Args:
        model: A fitted classifier, regressor or survival model.
        X: The records, or this model's `Parts` of them.
        change: "no-events", "flat-trend", or "typical-baseline" for the training mean.
        channels: The channels to change. The default is all.

    Returns:
        `predict_frame`, with the result after the change as `what_if_p_<class>` for a classifier,
        and otherwise as `what_if_prediction`.
    """
    results = iterate_what_if(model, X, change, channels)
    frames = [model.predict_block(block).join(after) for block, after in results]
    return pd.concat(frames, ignore_index=True)


def iterate_what_if(
    model: Predictor, X: Any, change: str, channels: Sequence[str] | None = None
) -> Iterator[tuple[FeatureBlock, pd.DataFrame]]:
    """Yield each block of unchanged cases, with its columns for after the change."""
    if change not in REMOVED_PARTS:
        raise CotdError(f"there is no change {change!r}; choose from {format_list(REMOVED_PARTS)}")
    known = model.vae_.channels_
    names = [channels] if isinstance(channels, str) else channels or known
    if unknown := format_list(name for name in names if find_name(name, known) is None):
        raise DataError(f"the model has no channel {unknown}, only {format_list(known, 20)}")
    mask = np.isin(range(len(known)), np.array([find_name(name, known) for name in names]))
    iterate_pairs = _change_windows if model.by_step_ else _change_records
    for block, changed in iterate_pairs(model, X, REMOVED_PARTS[change], mask):
        after = model.predict_block(changed)[model.list_what_if_columns()]
        yield block, after.add_prefix("what_if_")


def _change_records(model: Predictor, X: Any, part: str, mask: Mask) -> BlockPairs:
    """Subtract `part` of the channels in `mask` from whole records."""
    parts = model.vae_.decompose(X)
    records = parts.records
    static = (parts.levels - model.vae_.channel_means_)[records.get_record_indices()]
    removed = {"static": static, "trend": parts.trend_rows, "event": parts.event_rows}[part]
    rows = (records.rows - removed * mask).astype(records.rows.dtype)
    changed = Stream(replace(records, rows=rows), model.vae_.scaling_, is_checked=True)
    return zip(model.iterate_blocks(parts), model.iterate_blocks(changed), strict=True)


def _change_windows(model: Predictor, X: Any, part: str, mask: Mask) -> BlockPairs:
    """Subtract `part` of each step's trailing window from that window, in standard units."""
    vae, stream = model.vae_, model.vae_.open_stream(X)
    preset, builder = vae.get_default_preset("what_if"), model.make_block_builder(stream.records)
    channel_mask = torch.as_tensor(mask[vae.schema_.order, None])

    def subtract_part(windows: Signals) -> torch.Tensor:
        lengths = windows.lengths[:, None, None]
        curve = windows.curve.where(torch.arange(windows.curve.shape[2]) < lengths, 0)
        static = curve.sum(2, keepdim=True) / lengths
        removed = {"static": static, "trend": curve - static, "event": windows.event}[part]
        return windows.values - removed * channel_mask

    for positions, batches in iterate_step_features(preset, stream, None, subtract_part):
        yield [builder.build_block(positions, batch) for batch in batches]
