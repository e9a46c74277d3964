"""Figures of a response and of an effect."""

from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cotd._utils.names import find_name
from cotd.data.plots import MAX_CHANNELS, save_figure
from cotd.data.style import CATEGORIES, COLOURS
from cotd.errors import DataError, format_list, format_number

MAX_FEATURES, MAX_LABEL_LENGTH, BIN_COUNT = 12, 40, 25
BALANCE_LIMIT = 0.1  # the customary limit of a standardised difference
ADJUSTED, UNADJUSTED = COLOURS["trend"], COLOURS["residual"]
GUIDE_STYLE: dict[str, Any] = {"color": COLOURS["value"], "lw": 0.6}


def plot_response(
    curves: pd.DataFrame,
    summary: pd.DataFrame,
    time_unit: str,
    level: float,
    channels: list[str] | None,
    path: str | Path | None,
) -> Figure:
    names, channels = list(summary["name"].unique()), _select_channels(summary, channels)
    size = 1.5 + 5 * len(names), 1.2 + 2.2 * len(channels)
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=size, layout="constrained")
        panels = figure.subplots(
            len(channels), len(names), sharex=True, sharey="row", squeeze=False
        )
        by_pair = curves.groupby(["name", "channel"])
        for row in summary[summary["channel"].isin(channels)].itertuples():
            panel = panels[channels.index(row.channel), names.index(row.name)]
            _draw_curve(panel, by_pair.get_group((row.name, row.channel)), row.mean_dose, level)
            if row.name == names[0]:
                panel.set_ylabel(
                    fill(f"{row.channel} ({row.unit})" if row.unit else row.channel, 24)
                )
            if row.channel == channels[0]:
                panel.set_title(f"{row.name}, dose {format_number(row.mean_dose)}")
        for panel in panels[-1]:
            panel.set_xlabel(f"time after the dose ({time_unit})")
        handles = panels[0, 0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside lower center", ncols=3, frameon=False)
    return save_figure(figure, path)


def _select_channels(summary: pd.DataFrame, names: list[str] | None) -> list[str]:
    channels = list(summary["channel"].unique())
    if names is None:
        ratios = summary["size"].abs() / (summary["upper"] - summary["lower"])
        clearest = ratios.fillna(0).groupby(summary["channel"]).max().nlargest(MAX_CHANNELS).index
        return [channel for channel in channels if channel in clearest]
    indices = [find_name(name, channels) for name in names]
    if None in indices or not indices:
        raise DataError(f"cannot plot {format_list(names)} from {format_list(channels)}")
    return list(dict.fromkeys(channels[index] for index in indices if index is not None))


def _draw_curve(panel: Axes, curve: pd.DataFrame, dose: float, level: float) -> None:
    time, values = curve["time"], dose * curve[["response", "lower", "upper", "unadjusted"]]
    panel.axhline(0, **GUIDE_STYLE)
    panel.axvline(0, **GUIDE_STYLE)
    panel.plot(time, values["response"], color=ADJUSTED, lw=2, label="response")
    label = f"{100 * level:g}% interval"
    panel.fill_between(
        time, values["lower"], values["upper"], color=ADJUSTED, alpha=0.2, lw=0, label=label
    )
    panel.plot(time, values["unadjusted"], "--", color=UNADJUSTED, label="before-and-after average")
    panel.margins(x=0)
    panel.spines[["top", "right"]].set_visible(False)


def plot_effect(
    title: str,
    groups: pd.DataFrame,
    unadjusted: float,
    overlap: pd.DataFrame,
    balance: pd.DataFrame,
    path: str | Path | None,
) -> Figure:
    with rc_context({"text.parse_math": False}):
        height = 0.9 + 0.3 * len(groups)
        figure = Figure(figsize=(11, 4.6 + height), layout="constrained")
        top, bottom = figure.subfigures(2, height_ratios=(height + 0.4, 4.2), squeeze=False)[:, 0]
        _draw_estimates(top.subplots(), groups, unadjusted)
        top.suptitle(title)
        overlap_panel, balance_panel = bottom.subplots(1, 2)
        _draw_overlap(overlap_panel, overlap)
        _draw_balance(balance_panel, balance.head(MAX_FEATURES))
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
    return save_figure(figure, path)


def _label_rows(panel: Axes, labels: list[str]) -> None:
    shortened = [
        each if len(each) <= MAX_LABEL_LENGTH else f"{each[:MAX_LABEL_LENGTH]}…" for each in labels
    ]
    panel.set_yticks(range(len(labels)), shortened)
    panel.set_ylim(len(labels) - 0.5, -0.5)
    panel.axvline(0, **GUIDE_STYLE)


def _draw_estimates(panel: Axes, groups: pd.DataFrame, unadjusted: float) -> None:
    margins = groups["upper"] - groups["estimate"]
    panel.errorbar(groups["estimate"], range(len(groups)), xerr=margins, fmt="o", color=ADJUSTED)
    panel.plot(unadjusted, len(groups), "o", color=UNADJUSTED, fillstyle="none")
    _label_rows(panel, [*groups["group"], "all, without adjustment"])


def _draw_overlap(panel: Axes, overlap: pd.DataFrame) -> None:
    edges = np.linspace(0, overlap["propensity"].max(), BIN_COUNT + 1).tolist()
    for (is_treated, cases), colour in zip(overlap.groupby("treated"), CATEGORIES, strict=False):
        label = "treated" if is_treated else "untreated"
        panel.hist(cases["propensity"], edges, density=True, color=colour, alpha=0.5, label=label)
    panel.set(title="Overlap", xlabel="probability of treatment", ylabel="density")
    panel.legend(frameon=False)


def _draw_balance(panel: Axes, balance: pd.DataFrame) -> None:
    rows = range(len(balance))
    panel.axvspan(-BALANCE_LIMIT, BALANCE_LIMIT, color=ADJUSTED, alpha=0.1, lw=0)
    panel.plot(
        balance["before"], rows, "o", color=UNADJUSTED, fillstyle="none", label="before weighting"
    )
    panel.plot(balance["after"], rows, "o", color=ADJUSTED, label="after")
    _label_rows(panel, list(balance["feature"]))
    panel.set(title="Balance", xlabel="standardised difference")
    panel.legend()  # without a frame, its markers would look like data
