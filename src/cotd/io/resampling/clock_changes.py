"""Detecting the hour that a local clock repeats when daylight saving time ends."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats, Indices
from cotd.errors import format_option
from cotd.io.parsing.dates import HOUR, load_zone
from cotd.io.readings import Block
from cotd.io.resampling.grid import Grid
from cotd.io.resampling.step_inference import JITTER

# One zone for each date and hour of the clock changes that have recurred since 2015.
ZONES = (
    *("Africa/Cairo", "Africa/Casablanca", "Africa/Windhoek", "America/Asuncion"),
    *("America/Havana", "America/New_York", "America/Nuuk", "America/Santiago"),
    *("America/Sao_Paulo", "America/Scoresbysund", "Asia/Amman", "Asia/Beirut", "Asia/Damascus"),
    *("Asia/Gaza", "Asia/Jerusalem", "Asia/Tehran", "Atlantic/Azores", "Australia/Sydney"),
    *("Europe/Athens", "Europe/Berlin", "Europe/London", "Pacific/Auckland", "Pacific/Chatham"),
    *("Pacific/Easter", "Pacific/Fiji"),
)
YEARS = range(1990, 2060)  # later dates have been shifted, for de-identification
CONTEXT_HOURS = 2  # on each side, which show the usual gap


def describe_repeated_hour(blocks: list[Block], grid: Grid) -> str | None:
    """Return a message if a regular series has two hours of readings in an hour that recurs."""
    if not grid.kind.has_timestamps or grid.kind.zone is not None or grid.stride > HOUR:
        return None
    for block in blocks:
        is_irregular = block.variable is not None and grid.align == "floor"
        if is_irregular or block.is_regular or not len(block.time):
            continue
        variable = np.zeros_like(block.record) if block.variable is None else block.variable
        keys = {"record": block.record, "variable": variable, "hour": block.time // HOUR}
        table = pd.DataFrame(keys)
        if not (found := list(_find_repeated_hours(block, table))):
            continue
        # In hourly data, one further reading is evidence only if other hours rarely have one.
        if len(rows := max(found, key=len)) == 2 and table.duplicated().sum() > 2 * len(found):
            continue
        start = grid.kind.format_time(block.time[rows[0]] // HOUR * HOUR)
        problem = f"the hour from {start} has two hours of readings"
        problem += f"{block.describe_location(rows[:1])}, as after a clock change"
        option = format_option("timezone", "Europe/Berlin")
        return f"{problem}. Give the device's zone, such as {option}"
    return None


@cache
def list_ambiguous_hours(year: int) -> Floats:
    """Return the local hours since 1970 that occur twice in one of ZONES."""
    times = pd.date_range(f"{year}-01-01 00:50", f"{year + 1}-01-01", freq="h", unit="us")
    is_ambiguous = [times.tz_localize(load_zone(z), "NaT", "shift_forward").isna() for z in ZONES]
    return times.asi8[np.any(is_ambiguous, axis=0)] // HOUR


def _find_repeated_hours(block: Block, table: pd.DataFrame) -> Iterator[Indices]:
    """Yield the rows of each repeated hour of each series. `table` has every row's keys."""
    extent = np.array([block.time.min(), block.time.max()])
    first, last = extent.astype("M8[us]").astype("M8[Y]").astype(int) + 1970
    hours = [h for year in YEARS if first <= year <= last for h in list_ambiguous_hours(year)]
    offsets = np.arange(-CONTEXT_HOURS, CONTEXT_HOURS + 1)
    table = table[table["hour"].isin(np.add.outer(hours, offsets).ravel())]
    # A copy of a row is not a second reading.
    values = pd.DataFrame(block.values[table.index], table.index)
    table = table[~table.assign(time=block.time[table.index]).join(values).duplicated()]
    for hour in hours:
        nearby = table[(table["hour"] - hour).abs() <= CONTEXT_HOURS]
        for indices in nearby.groupby(["record", "variable"]).indices.values():
            rows = nearby.index.to_numpy()[indices]
            if _is_repeated(times := block.time[rows] / HOUR - hour):
                yield rows[np.floor(times) == 0]


def _is_repeated(hours: Floats) -> bool:
    """Test whether the time from 0 to 1 has twice the readings of the regular times around it."""
    before, after = np.sort(hours[hours < 0]), np.sort(hours[hours >= 1])
    count = len(hours) - len(before) - len(after)
    if count < 2 or not len(gaps := np.append(np.diff(before), np.diff(after))) or not gaps.all():
        return False
    step = np.median(gaps)
    is_regular = (np.abs(gaps / step - 1) <= JITTER).mean() > 0.8
    return bool(is_regular and 1.5 <= count * step <= 2.3)
