"""The cohort's charts, as JSON data and layouts for plotly.js."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cotd.analysis.profiles import PART_NAMES
from cotd.data.records import Records
from cotd.data.style import CATEGORIES, COLOURS
from cotd.viewer.wording import format_span

Chart = dict[str, Any]
CURVE_POINTS, MAP_POINTS = 300, 1500
SOURCE_NAMES = PART_NAMES | {"observed": "sampling", "covariate": "covariate"}


def escape_markup(text: object) -> str:
    """Plotly parses its labels as markup."""
    return escape(str(text), quote=False)


def round_for_json(values: ArrayLike) -> list[float | None]:
    return [float(f"{each:.5g}") if np.isfinite(each) else None for each in np.ravel(values)]


def round_to_decimals(values: ArrayLike, decimals: int) -> list[float | None]:
    """Like `round_for_json`, but fast enough for signals."""
    numbers = np.asarray(values, float).round(decimals) + 0.0  # which turns -0.0 into 0.0
    return np.where(np.isfinite(numbers), numbers, np.array(None)).tolist()


def build_chart(traces: list[dict[str, Any]], x: str, y: str, title: str = "") -> Chart:
    xaxis, yaxis = ({"title": {"text": text}, "automargin": True} for text in (x, y))
    return {"data": traces, "layout": {"title": {"text": title}, "xaxis": xaxis, "yaxis": yaxis}}


def build_curve(points: Any, name: object, mode: str = "lines") -> dict[str, Any]:
    x, y = map(np.asarray, points[:2])
    indices = np.unique(np.linspace(0, len(x) - 1, CURVE_POINTS).round().astype(int))
    xs, ys = round_for_json(x[indices]), round_for_json(y[indices])
    return {"x": xs, "y": ys, "name": escape_markup(name), "mode": mode}


def build_importance_chart(reasons: pd.DataFrame) -> Chart:
    """`reasons` are rows of `summarise_reasons`."""
    marker = {"color": [COLOURS[source] for source in reasons["source"]]}
    names = [
        escape_markup(
            f"{row.channel} ({SOURCE_NAMES[row.source]})" if row.channel else "time elapsed"
        )
        for row in reasons.itertuples()
    ]
    shares = round_for_json(100 * reasons["share"])
    bars = {"type": "bar", "orientation": "h", "x": shares, "y": names, "marker": marker}
    chart = build_chart(
        [bars], "Share of all contributions (%)", "", "What the predictions rest on"
    )
    chart["layout"]["yaxis"] |= {"autorange": "reversed", "dtick": 1, "ticksuffix": " "}
    return chart


def build_phenotype_map(members: pd.DataFrame, title: str) -> Chart:
    """A point's `customdata` is its record's index, which a click opens."""
    members = members[:: -(-len(members) // MAP_POINTS)]
    traces = []
    for number, group in members.groupby(members["group"].fillna(0)):
        points = {axis: round_for_json(group[axis]) for axis in ("x", "y")}
        marker = {"size": 7, "opacity": 0.65, "color": CATEGORIES[max(number - 1, 0)]}
        style = {"mode": "markers", "hoverinfo": "text+name", "marker": marker}
        labels = {"text": list(map(escape_markup, group["id"])), "customdata": group.index.tolist()}
        traces.append({**points, **labels, **style, "name": f"Group {number}" if number else ""})
    return build_chart(traces, "First principal component", "Second principal component", title)


def build_event_chart(shapes: pd.DataFrame, records: Records, title: str) -> Chart:
    """Each channel is divided by its own peak, since the units differ."""
    traces = []
    for name, rows in shapes.groupby("channel", sort=False):
        shares = 100 * rows["value"] / (rows["value"].abs().max() or 1)
        traces.append(build_curve((rows["step"] - len(rows) // 2, shares), name))
    chart = build_chart(
        traces, f"Steps of {format_span(1, records)} from the peak", "% of its peak", title
    )
    chart["layout"]["showlegend"] = True
    return chart
