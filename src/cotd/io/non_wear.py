"""Applying the `non_wear` option to activity counts, before they are binned."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cotd._utils.durations import UNITS
from cotd._utils.names import split_words
from cotd._utils.ragged import Floats, Mask
from cotd.data.activity import detect_non_wear, is_activity_count
from cotd.errors import DataError, format_count, format_list
from cotd.io.notes import Notes
from cotd.io.readings import Readings


def mask_non_wear(readings: Readings, notes: Notes) -> None:
    """Set the counts and the steps to NaN in the rows where the device was not worn."""
    names = dict.fromkeys(name for block in readings.blocks for name in block.channels)
    count_names = [name for name in names if is_activity_count(name, readings.units.get(name))]
    if not count_names or readings.kind.unit is None:
        expected = "non_wear needs timed activity counts, in a channel such as 'activity'"
        raise DataError(f"{expected}; the data has {format_list(names)}")
    minute, row_count = UNITS["min"] / readings.kind.unit, 0
    for index, block in enumerate(readings.blocks):
        is_count = np.isin(block.channels, count_names)
        is_masked = is_count | ["steps" in split_words(name) for name in block.channels]
        if not is_count.any():
            continue
        counts = np.fmax.reduce(
            np.where(block.expand_channel_mask(is_count), block.values, np.nan), 1
        )
        is_unworn = np.zeros(len(counts), bool)
        for rows in pd.Series(counts).groupby(block.record).indices.values():
            is_unworn[rows] = _detect_in_record(block.time[rows] / minute, counts[rows])
        row_count += int(is_unworn.sum())
        values = np.where(
            is_unworn[:, None] & block.expand_channel_mask(is_masked), np.nan, block.values
        )
        readings.blocks[index] = replace(block, values=values)
    notes.add_info(f"read {format_count(row_count, 'row')} as not worn, by Choi's rule")


def _detect_in_record(minutes: Floats, counts: Floats) -> Mask:
    """Apply the rule to totals by the minute, or by the epoch where that is longer."""
    observed = ~np.isnan(counts)
    if not len(gaps := np.diff(np.unique(minutes[observed]))):
        return np.zeros(len(counts), bool)
    epoch = max(float(np.median(gaps)), 1)
    position = (minutes - minutes.min()) / epoch
    position += min(float(np.median(gaps)), epoch) / epoch / 2  # tolerates jitter
    epochs, inverse = np.unique(np.floor(position), return_inverse=True)
    # A gap of any length takes one epoch, so a mistyped date allocates nothing.
    indices = np.cumsum(np.minimum(np.diff(epochs, prepend=epochs[0]), 2)).astype(np.intp)[inverse]
    totals = np.full(indices.max() + 1, np.nan)
    np.fmax.at(totals, indices, counts)
    return detect_non_wear(totals, epoch)[indices]
