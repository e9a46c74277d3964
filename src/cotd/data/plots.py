"""One record's parts, a panel for each channel on a shared time axis."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from cotd._utils.durations import UNITS
from cotd._utils.names import find_name
from cotd._utils.outputs import write_output
from cotd.data.clock import Clock
from cotd.data.parts import Parts
from cotd.data.style import COLOURS
from cotd.errors import DataError, format_list

MAX_CHANNELS, MAX_LABELLED_EVENTS, MAX_LARGE_MARKERS = 6, 12, 400
VALUE_STYLE: dict[str, Any] = {"color": COLOURS["value"], "lw": 0.6, "zorder": 3, "ms": 3}
DENSE_STYLE: dict[str, Any] = {"ms": 1, "zorder": 0.5, "alpha": 0.4}  # the parts stay visible
BAND_LEVEL = 0.9
BAND_STYLE: dict[str, Any] = {
    "color": COLOURS["value"],
    "alpha": 0.15,
    "lw": 0,
    "label": "90% interval",
}
UNIT_NAMES = {"d": "days", "h": "hours", "min": "minutes", "s": "seconds", "ms": "milliseconds"}


def plot_record(parts: Parts, channels: list[str] | None, title: str | None) -> Figure:
    records, clock = parts.records, parts.records.clock
    if not records.lengths[0]:
        raise DataError(f"record {format_list(records.ids)} is empty, so there is nothing to plot")
    channel_indices = _select_channels(parts, channels)
    times = clock.get_start_times(records.get_record_indices(), np.arange(len(records.rows)))
    coordinates, label = _get_time_axis(clock, times)
    steps = {name: times.get_indexer(parts.events[name]) for name in ("start", "peak", "end")}
    events = parts.events.assign(**steps)
    figure = Figure(figsize=(11, 1.1 + 1.7 * len(channel_indices)), layout="constrained")
    panels = figure.subplots(len(channel_indices), sharex=True, squeeze=False)[:, 0]
    limits = np.stack(parts.get_interval_rows("fitted", BAND_LEVEL))
    for panel, channel in zip(panels, channel_indices, strict=True):
        name = records.channels[channel]
        if np.isnan(records.rows[:, channel]).all():
            panel.text(0.5, 0.5, "not measured", ha="center", transform=panel.transAxes)
            panel.set_yticks([])
        else:
            _draw_channel(panel, parts, channel, coordinates, events[events["channel"] == name])
            panel.fill_between(coordinates, *limits[..., channel], **BAND_STYLE)
        unit = records.units.get(name, "")
        panel.set_ylabel(f"{name}\n({unit})" if unit else name, parse_math=False)
        panel.margins(x=0.01, y=0.12)
        panel.spines[["top", "right"]].set_visible(False)
    if clock.has_timestamps:
        locator = AutoDateLocator(tz=clock.zone)
        panels[-1].xaxis.set_major_locator(locator)
        panels[-1].xaxis.set_major_formatter(ConciseDateFormatter(locator, tz=clock.zone))
    panels[-1].set_xlabel(label)
    figure.suptitle(title or f"Record {records.ids[0]}", parse_math=False)
    legends = (zip(*panel.get_legend_handles_labels(), strict=True) for panel in panels)
    handles = {name: handle for legend in legends for handle, name in legend}
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=6, frameon=False)
    return figure


def save_figure(figure: Figure, path: str | Path | None) -> Figure:
    """Write `figure` to `path`, if there is one, and return it."""
    if path is not None:
        image_format = Path(path).suffix[1:] or "png"
        write_output(Path(path), partial(figure.savefig, dpi=130, format=image_format))
    return figure


def _select_channels(parts: Parts, names: list[str] | None) -> list[int]:
    if names is not None:
        indices = [find_name(name, parts.channels) for name in names]
        if None in indices or not indices:
            raise DataError(f"cannot plot {format_list(names)} from {format_list(parts.channels)}")
        return [index for index in indices if index is not None]
    counts = (~np.isnan(parts.records.rows)).sum(0)
    ranked = np.lexsort((-counts, ~np.isin(parts.records.channels, parts.events["channel"])))
    return sorted(ranked[: np.clip((counts > 0).sum(), 1, MAX_CHANNELS)].tolist())


def _get_time_axis(clock: Clock, times: Any) -> tuple[Any, str]:
    if clock.has_timestamps:
        return times, f"time ({clock.zone})" if clock.zone else "time"
    if not isinstance(clock.step, pd.Timedelta):
        return times.to_numpy(), "step" if clock.step is None else "time"
    span = clock.step * len(times)
    name = next((name for name, unit in UNITS.items() if span > 4 * unit), "ms")
    return times.to_numpy() * (clock.step / UNITS[name] / clock.stride), UNIT_NAMES[name]


def _draw_channel(panel: Axes, parts: Parts, channel: int, time: Any, events: pd.DataFrame) -> None:
    name, values = parts.records.channels[channel], parts.records.rows[:, channel]
    unit, event_colour = parts.records.units.get(name, ""), COLOURS["event"]
    level = parts.levels[0, channel]
    smooth = level + parts.trend_rows[:, channel]
    fitted = smooth + parts.event_rows[:, channel]
    # NaN breaks the line, and the markers keep an isolated value visible.
    is_dense = (~np.isnan(values)).sum() > MAX_LARGE_MARKERS
    panel.plot(
        time, values, "o-", label="measured", **VALUE_STYLE | (DENSE_STYLE if is_dense else {})
    )
    panel.axhline(level, ls="--", lw=1.2, color=COLOURS["static"], label="baseline")
    panel.plot(time, smooth, lw=2, color=COLOURS["trend"], label="baseline + trend")
    shifted = smooth + parts.get_component_rows("shift")[:, channel]
    panel.fill_between(
        time, shifted, fitted, color=event_colour, alpha=0.5, lw=0, label="transients"
    )
    if (shifted != smooth).any():
        panel.plot(time, shifted, lw=1.5, color=event_colour, label="with shifts")
    peaks, sizes, transients = events["peak"], events["size"], events[events["kind"] == "transient"]
    panel.plot(
        time[peaks], fitted[peaks], "D", ms=3 if is_dense else 5, color=event_colour, zorder=4
    )
    if len(events) <= MAX_LABELLED_EVENTS:
        for start, end in zip(transients["start"], transients["end"], strict=True):
            panel.axvspan(time[start], time[end], color=event_colour, alpha=0.08, lw=0)
        for peak, size in zip(peaks, sizes, strict=True):
            amount = np.format_float_positional(size, 2, fractional=False, trim="-", sign=True)
            text, point = f"{amount} {unit}".strip(), (time[peak], fitted[peak])
            annotation = panel.annotate(text, point, xytext=(8, -3), textcoords="offset points")
            annotation.set(color=event_colour, fontweight="bold", parse_math=False)
