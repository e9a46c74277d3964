"""The description of a channel in a device's export, and the channels that devices share."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from cotd._utils.ragged import Floats
from cotd.config import ReadOptions
from cotd.io.channels import is_included
from cotd.io.readings import Readings


@dataclass(frozen=True)
class Channel:
    name: str
    unit: str | None = None
    is_amount: bool = False
    is_optional: bool = False  # read only if `include` or `channels` names it
    minimum: float | None = None  # lower values are the device's codes for no measurement

    def is_requested(self, options: ReadOptions) -> bool:
        return not self.is_optional or is_included(self.name, options)

    def mask_invalid_values(self, values: Floats) -> Floats:
        return values if self.minimum is None else np.where(values >= self.minimum, values, np.nan)


HEART_RATE = Channel("heart_rate", "bpm", minimum=1)
RESTING_HEART_RATE = Channel("resting_heart_rate", "bpm", minimum=1)
TEMPERATURE = Channel("temperature", "°C")


def register_channels(readings: Readings, channels: Collection[Channel]) -> None:
    """Record the units of `channels`, and which of them are amounts."""
    readings.amounts |= {channel.name for channel in channels if channel.is_amount}
    for channel in channels:
        if channel.unit:
            readings.units.setdefault(channel.name, channel.unit)
