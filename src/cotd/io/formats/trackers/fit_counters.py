"""Converting the cumulative counters of FIT monitoring files to amounts over intervals."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cotd._utils.ragged import Floats, Mask
from cotd.io.formats.channel import Channel
from cotd.io.formats.trackers.fit_messages import FitFile, Table
from cotd.io.formats.trackers.series import DISTANCE, STEPS, Series
from cotd.io.parsing.dates import SECOND

SECONDS_PER_DAY = 86_400
RUNNING, WALKING, ALL_ACTIVITIES = 1, 6, 254


@dataclass(frozen=True)
class CounterField:
    """A total since local midnight, which the device keeps for each activity type."""

    channel: Channel
    name: str
    short_name: str = ""  # of the field with only the total's lowest 16 bits
    short_scale: float = 1.0  # units of the short field in one unit of the total
    activity_types: tuple[int, ...] | None = None  # None for all


COUNTERS = (
    CounterField(STEPS, "steps", "cycles_16", activity_types=(WALKING, RUNNING)),
    CounterField(DISTANCE, "distance", "distance_16", 100.0),
    CounterField(Channel("active_calories", "kcal", True), "active_calories"),
)


def iterate_counter_series(files: list[FitFile]) -> Iterator[Series]:
    """Yield the increments of one device's counters, each since the previous activity message."""
    if not (files := [file for file in files if "monitoring" in file.tables]):
        return
    tables = [file.tables["monitoring"] for file in files]
    table = {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
    offsets = np.array([file.utc_offset for file in files], float)
    table["utc_offset"] = offsets.repeat([len(each["time"]) for each in tables])
    rows = np.flatnonzero(table["activity_type"] < ALL_ACTIVITIES)
    if not len(rows := rows[np.argsort(table["time"][rows], kind="stable")]):
        return
    messages = {name: column[rows] for name, column in table.items()}
    end, first, inverse = np.unique(messages["time"], True, True)
    offset = np.nan_to_num(messages["utc_offset"][first])
    # A message at midnight has the total of the day that ends.
    midnight = (end + offset - 1) // SECONDS_PER_DAY * SECONDS_PER_DAY - offset
    start = np.maximum(np.append(0, end[:-1]), midnight)
    zone = offset * SECOND
    is_worn = _find_worn_intervals(table, start, end)
    for counter in COUNTERS:
        increments = _compute_increments(messages, counter)
        if increments is not None:
            values = np.bincount(inverse, increments)
            values[(values == 0) & ~is_worn] = np.nan
            if (end[0] + offset[0]) % SECONDS_PER_DAY == 0 or values[0] == 0:
                values[0] = np.nan  # it describes a time before the files
            yield Series(counter.channel, start * SECOND, values, end * SECOND, zone=zone)


def _compute_increments(messages: Table, counter: CounterField) -> Floats | None:
    """Return each message's increment, or None if no message has the counter."""
    activities, totals = messages["activity_type"], messages[counter.name]
    remainders = messages.get(counter.short_name, np.full(len(totals), np.nan))
    is_counted = ~np.isnan(totals) | ~np.isnan(remainders)
    is_counted &= np.isin(activities, counter.activity_types or activities)
    days = (messages["time"] + messages["utc_offset"] - 1) // SECONDS_PER_DAY  # NaN if unknown
    latest: dict[float, tuple[float, float]] = {}  # total and local day, by activity type
    increments, rows = np.zeros(len(totals)), np.flatnonzero(is_counted)
    columns = (each[rows].tolist() for each in (activities, totals, remainders, days))
    for row, activity, total, remainder, day in zip(rows, *columns, strict=True):
        previous, previous_day = latest.get(activity, (0.0, day))
        if day > previous_day:
            previous = 0.0
        if math.isnan(total):
            elapsed = (remainder - round(previous * counter.short_scale)) % (1 << 16)
            total = previous + elapsed / counter.short_scale
        if total < previous / 2:  # a reset; a smaller decrease is a correction
            previous = 0.0
        increments[row] = max(total - previous, 0.0)
        latest[activity] = max(total, previous), day
    return increments if latest else None


def _find_worn_intervals(table: Table, start: Floats, end: Floats) -> Mask:
    """Mark all intervals but those in which every heart rate is 0, as it is off the wrist."""
    counts = []
    for rows in (table["heart_rate"] > 0, table["heart_rate"] == 0):
        times = np.sort(table["time"][rows])
        counts.append(np.searchsorted(times, end, "right") - np.searchsorted(times, start, "right"))
    return (counts[0] > 0) | (counts[1] == 0)
