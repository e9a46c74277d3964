"""A range of one record's signals as JSON, reduced to a bounded size with its peaks kept."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats
from cotd.data.parts import Parts
from cotd.evaluation.outcomes import INTERVAL_LEVEL
from cotd.viewer.charts import round_to_decimals

MAX_EVENT_ROWS = 5000


@dataclass(frozen=True)
class Window:
    """Steps in bins of `stride`. A bin of several steps is sent as its minimum and its maximum."""

    start: int
    stop: int
    stride: int

    @classmethod
    def from_range(cls, start: int, stop: int, length: int, max_points: int) -> Window:
        """Bins are aligned powers of two, so that they do not change as the range is panned."""
        start, stop = min(max(start, 0), length), min(max(stop, start, 0), length)
        stride = (
            1
            if stop - start <= max_points
            else 2 << ((stop - start - 1) // max_points).bit_length()
        )
        return cls(start // stride * stride, min(-(-stop // stride) * stride, length), stride)

    def reduce_signal(self, values: Floats, decimals: int, limit: int | None = None) -> list[Any]:
        """`values` cover the window. `limit` is 0 or 1 to send only the minimum or the maximum."""
        if self.stride > 1:
            extremes = compute_extremes(values, self.stride)
            values = (extremes if limit is None else extremes[:, [limit, limit]]).ravel()
        return round_to_decimals(values, decimals)


def compute_extremes(values: Floats, stride: int) -> Floats:
    """Return (bin, 2): the minimum and maximum of each `stride` values, ignoring NaN."""
    starts = np.arange(0, len(values), stride)
    return np.stack([each.reduceat(values, starts) for each in (np.fmin, np.fmax)], 1)


def choose_decimals(noise: Floats) -> list[int]:
    """Resolve a tenth of each channel's noise."""
    return np.ceil(-np.log10(noise.clip(min=1e-12) / 10)).clip(0, 12).astype(int).tolist()


@dataclass(frozen=True)
class Decomposed:
    """The sums of parts that are drawn, for consecutive steps of one record."""

    first_step: int
    signals: dict[str, Floats]  # (step, channel)
    baseline_margins: Floats  # (channel,)
    events: pd.DataFrame  # as from `locate_events`, with steps from the record's start

    @classmethod
    def list_records(
        cls, parts: Parts, events: pd.DataFrame, first_step: int = 0
    ) -> list[Decomposed]:
        """Return one for each record of `parts`. Their intervals are computed together."""
        records = parts.records
        levels = parts.levels[records.get_record_indices()]
        signals = {"trend": levels + parts.trend_rows, "fit": parts.fitted_rows}
        signals["fitLower"], signals["fitUpper"] = parts.get_interval_rows("fitted", INTERVAL_LEVEL)
        limits = parts.get_interval_rows("trend", INTERVAL_LEVEL)
        signals["trendLower"], signals["trendUpper"] = (levels + each for each in limits)
        if "periodic" in parts.components:
            signals["drift"] = levels + parts.get_component_rows("drift")
        if "shift" in parts.components:
            signals["shift"] = signals["trend"] + parts.components["shift"]
        margins = parts.get_interval_rows("static", INTERVAL_LEVEL)[1] - parts.levels
        events = events.assign(**{k: events[k] + first_step for k in ("start", "peak", "end")})
        return [
            cls(
                first_step,
                {name: rows[offset : offset + length] for name, rows in signals.items()},
                margins[index],
                events[events["record"] == index],
            )
            for index, (offset, length) in enumerate(
                zip(records.offsets, records.lengths, strict=True)
            )
        ]

    def describe_channel(self, window: Window, channel: int, decimals: int) -> dict[str, Any]:
        cells = slice(window.start - self.first_step, window.stop - self.first_step), channel
        signals = {name: rows[cells] for name, rows in self.signals.items()}
        for name in {"drift", "shift"} & set(signals):
            if np.allclose(signals[name], signals["trend"], rtol=0, atol=10.0**-decimals):
                del signals[name]
        limits = {"Lower": 0, "Upper": 1}
        result: dict[str, Any] = {
            name: window.reduce_signal(values, decimals, limits.get(name[-5:]))
            for name, values in signals.items()
        }
        return result | {"baselineMargin": round(float(self.baseline_margins[channel]), decimals)}

    def list_events(self, window: Window) -> list[dict[str, Any]]:
        """List the rows that overlap `window`: the strongest, if there are too many."""
        events = self.events
        events = events[(events["end"] >= window.start) & (events["start"] < window.stop)]
        if len(events) > MAX_EVENT_ROWS:
            events = events.nlargest(MAX_EVENT_ROWS, "strength").sort_index()
        names = "start", "peak", "end", "channel", "type", "kind", "size"
        rows = zip(*(events[name].tolist() for name in names), strict=True)
        return [dict(zip(names, (*row, float(f"{size:.3g}")), strict=True)) for *row, size in rows]
