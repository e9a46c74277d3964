"""A record's clock, in the form from which the page labels any step."""

from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.durations import UNITS
from cotd._utils.ragged import Floats, Indices
from cotd.data.records import Records
from cotd.viewer.wording import UNIT_NAMES, get_number_unit

MAX_SECONDS = 300  # a longer record's elapsed times have hours and minutes


def compute_local_times(record: Records, steps: Indices) -> Floats:
    """Return milliseconds since 1970 on the local clock, or since time zero, for one `record`."""
    clock = record.clock
    if not clock.has_timestamps:
        return (clock.starts[0] / clock.stride + steps) * (record.step / UNITS["ms"])
    times = clock.get_start_times(0 * steps, steps).tz_localize(None)
    return ((times - pd.Timestamp(0)) / UNITS["ms"]).to_numpy(float)


def describe_time_axis(record: Records, step_count: int) -> dict[str, Any]:
    """A step's time is that of the last of the (step, time) `anchors` before it, plus `stride`s.

    The kinds `date` and `elapsed` are in milliseconds, and `number` is in `unit`. Each change of
    the local clock adds an anchor.
    """
    clock, step = record.clock, record.step
    if not isinstance(step, pd.Timedelta):
        anchors = [[0, float(clock.starts[0])]]
        return {
            "kind": "number",
            "unit": get_number_unit(record),
            "stride": clock.stride,
            "anchors": anchors,
        }
    stride = step / UNITS["ms"]
    steps = np.arange(0, max(step_count, 1) if clock.zone else 1, max(UNITS["min"] // step, 1))
    times = compute_local_times(record, steps)
    is_anchor = np.abs(np.diff(times - steps * stride, prepend=np.inf)) > 1
    axis = {"kind": "date" if clock.has_timestamps else "elapsed", "unit": str(clock.zone or "")}
    is_short = times[0] + step_count * stride < MAX_SECONDS * 1000
    if not clock.has_timestamps and (is_short or step >= UNITS["h"]):
        key = "d" if step >= UNITS["d"] else "h" if step >= UNITS["h"] else "s"
        axis = {"kind": "number", "unit": UNIT_NAMES[key]}
        stride, times = step / UNITS[key], times / (UNITS[key] / UNITS["ms"])
    return axis | {"stride": stride, "anchors": np.stack([steps, times], 1)[is_anchor].tolist()}
