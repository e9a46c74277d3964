"""Masking the days on which a Fitbit was not worn.

Fitbit fills such a day with zero steps, resting calories and 1,440 sedentary minutes.
"""

from dataclasses import replace

import numpy as np

from cotd._utils.ragged import Floats, Mask
from cotd.errors import format_count
from cotd.io.formats.trackers.series import STEPS, Series
from cotd.io.formats.trackers.timestamps import compute_utc_offsets
from cotd.io.notes import Notes
from cotd.io.parsing.dates import DAY

MINUTES_PER_DAY = 1440
DAYS_PER_RECORD = 1e7  # more than any date's index, so that keys are distinct
# Of the channels that are never filled.
MEASURED_PREFIXES = ("sleep", "in_bed", "heart_rate", "oxygen", "weight", "body_fat", "bmi")


def mask_unworn_days(
    items: list[Series], sedentary: Series, is_unworn: Mask, notes: Notes
) -> list[Series]:
    """Set the filled values to NaN on the days of `sedentary` in `is_unworn` without steps."""
    if not is_unworn.any():
        return items
    days = np.unique(_compute_day_keys(sedentary)[is_unworn])
    for series in items:
        if series.channel == STEPS:
            days = np.setdiff1d(days, np.unique(_compute_day_keys(series)[series.values > 0]))
    if len(days):
        count = format_count(len(days), "day")
        notes.add_info(f"read {count} with 1,440 sedentary minutes and no steps as not worn")
    return [
        series
        if series.channel.name.startswith(MEASURED_PREFIXES)
        else replace(
            series, values=np.where(np.isin(_compute_day_keys(series), days), np.nan, series.values)
        )
        for series in items
    ]


def _compute_day_keys(series: Series) -> Floats:
    """Return a number that identifies each row's record and local day."""
    offset = 0 if series.zone is None else compute_utc_offsets(series.time, series.zone)
    return np.floor((series.time + offset) / DAY) + series.get_records() * DAYS_PER_RECORD
