"""Sleep stages as amounts in minutes, whose sum over a day is that day's sleep."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cotd._utils.ragged import Indices
from cotd.io.formats.channel import Channel
from cotd.io.formats.trackers.series import Series
from cotd.io.parsing.dates import MINUTE

SLEEP, IN_BED = Channel("sleep", "min", True), Channel("in_bed", "min", True)
# Codes of the stages. ASLEEP is sleep of an unknown stage.
UNKNOWN, AWAKE, ASLEEP, LIGHT, DEEP, REM = range(-1, 5)
STAGE_CHANNELS = {
    LIGHT: Channel("sleep_light", "min", True),
    DEEP: Channel("sleep_deep", "min", True),
    REM: Channel("sleep_rem", "min", True),
}
# Fitbit does not count restless minutes as sleep.
FITBIT_STAGES = {"wake": AWAKE, "awake": AWAKE, "restless": AWAKE, "asleep": ASLEEP}
FITBIT_STAGES |= {"light": LIGHT, "deep": DEEP, "rem": REM}


def split_sleep_stages(intervals: Series, stages: Indices) -> Iterator[Series]:
    """Yield the minutes asleep in each of `intervals`, and the minutes in each stage."""
    assert intervals.end is not None
    minutes = np.where(stages == UNKNOWN, np.nan, (intervals.end - intervals.time) / MINUTE)
    yield replace(intervals, channel=SLEEP, values=minutes * (stages != AWAKE))
    if (stages > ASLEEP).any():
        staged_minutes = np.where(stages == ASLEEP, np.nan, minutes)
        for stage, channel in STAGE_CHANNELS.items():
            yield replace(intervals, channel=channel, values=staged_minutes * (stages == stage))
