"""A record day by day: an actogram, and percentiles over the 24 hours."""

from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.durations import UNITS
from cotd.data.records import Records
from cotd.data.style import COLOURS
from cotd.viewer.charts import Chart, build_chart, escape_markup, round_for_json
from cotd.viewer.time_axis import compute_local_times
from cotd.viewer.wording import format_span

MIN_CYCLES, MIN_DAYS_WITHOUT_RHYTHM, MAX_CYCLES = 2, 5, 400
MAX_BINS, MAX_READINGS, MIN_DAILY_STEPS = 48, 200_000, 6
BANDS = (5, 95, 0.12), (25, 75, 0.28)  # two percentiles, and the opacity between them


def choose_cycle_steps(record: Records, periods: list[float]) -> float | None:
    """Return a day if the record has enough of them, or else the model's shortest period."""
    length = record.lengths[0]
    day = UNITS["d"] / record.step if isinstance(record.step, pd.Timedelta) else 0
    min_days = MIN_CYCLES if periods else MIN_DAYS_WITHOUT_RHYTHM
    if day >= MIN_DAILY_STEPS and length >= min_days * day:
        return day
    return min(periods) if periods and length >= MIN_CYCLES * min(periods) else None


def build_cycle_charts(record: Records, channel: int, cycle_steps: float) -> list[Chart]:
    """Chart the first `MAX_CYCLES` cycles of one record's `channel`."""
    length = min(int(record.lengths[0]), int(MAX_CYCLES * cycle_steps))
    steps = np.arange(0, length, -(-length // MAX_READINGS))
    is_daily = isinstance(record.step, pd.Timedelta) and cycle_steps == UNITS["d"] / record.step
    if is_daily:
        cycles = compute_local_times(record, steps) / (UNITS["d"] / UNITS["ms"])
    else:
        cycles = steps / cycle_steps
    bin_count = min(int(cycle_steps), MAX_BINS)
    rows, bins = np.divmod(np.floor(cycles * bin_count + 1e-6).astype(int), bin_count)
    readings = pd.Series(np.asarray(record.rows[steps, channel], float))
    means = readings.groupby([rows, bins]).mean().unstack().reindex(columns=range(bin_count))
    phases = round_for_json((np.arange(bin_count) + 0.5) / bin_count * (24 if is_daily else 100))
    names = [f"{'Day' if is_daily else 'Cycle'} {row - rows[0] + 1}" for row in means.index]
    phase_title = f"% of a cycle of {format_span(cycle_steps, record)}"
    if is_daily and record.clock.has_timestamps:
        phase_title = "Hour of the day"
        names = pd.to_datetime(means.index, unit="D").strftime("%a %d %b").tolist()
    elif is_daily:
        phase_title = "Hour within each 24 hours"
    name, unit = record.channels[channel], record.units.get(record.channels[channel])
    title = escape_markup(f"{name} ({unit})" if unit else name)
    heatmap = {"type": "heatmap", "x": phases, "y": names, "hoverongaps": False}
    heatmap |= {"z": list(map(round_for_json, means.to_numpy())), "colorbar": {"thickness": 10}}
    heatmap["colorscale"] = [[0, "#f3f7fb"], [0.4, "#6fb0d8"], [1, "#083a63"]]
    actogram = build_chart([heatmap], phase_title, "", "Actogram")
    actogram["layout"]["yaxis"] |= {"autorange": "reversed", "type": "category", "showgrid": False}
    traces = _build_percentile_traces(readings.groupby(bins), phases)
    charts = [actogram, build_chart(traces, phase_title, title, "Percentiles of the readings")]
    for chart in charts if is_daily else ():
        chart["layout"]["xaxis"] |= {"dtick": 6, "range": [0, 24]}
    return charts


def _build_percentile_traces(by_bin: Any, phases: list[float | None]) -> list[dict[str, Any]]:
    def build_trace(percentile: int, **style: Any) -> dict[str, Any]:
        values = by_bin.quantile(percentile / 100).reindex(range(len(phases)))
        return {
            "x": phases,
            "y": round_for_json(values),
            "mode": "lines",
            "connectgaps": True,
        } | style

    traces = []
    for lower, upper, opacity in BANDS:
        style = {"line": {"width": 0}, "name": f"{lower}th to {upper}th", "legendgroup": str(lower)}
        fill = {"fill": "tonexty", "fillcolor": f"{COLOURS['trend']}{round(255 * opacity):02x}"}
        traces += [
            build_trace(lower, showlegend=False, **style),
            build_trace(upper, **style, **fill),
        ]
    return [*traces, build_trace(50, name="median", line={"color": COLOURS["trend"]})]
