"""Clinical episodes in ICU stays, and the share of them that a table of events lists.

The rules here are a test of the product, which knows no channel's name or clinical threshold.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from measuring import get_data_directory
from scipy.ndimage import find_objects, label

import cotd

COLUMNS = ["id", "channel", "start", "end", "size"]
MIN_HOURS, TOLERANCE_HOURS = 2, 1
MAX_ROWS_PER_STAY, MAX_TIME_SHARE = 2.5, 0.25  # for each channel
MEDIAN_WINDOWS, MEDIAN_THRESHOLDS = (13, 25, 49), (0.75, 1.0, 1.5, 2.0, 3.0)
TUNING_STAYS = 1500
SPIKE_CHANNEL, SPIKE_VALUE = "HR", 250


def find_runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """Return the first and last step of each run of at least `MIN_HOURS` true values."""
    runs = (each for (each,) in find_objects(label(mask)[0]))
    return [(run.start, run.stop - 1) for run in runs if run.stop - run.start >= MIN_HOURS]


def find_hypotension(pressure: np.ndarray) -> list[tuple]:
    """Under 60 mmHg, from within 3 hours after a reading of 70 or more."""
    runs = find_runs(pressure < 60)
    return [(*run, -1) for run in runs if (pressure[max(run[0] - 3, 0) : run[0]] >= 70).any()]


def find_tachycardia(rate: np.ndarray) -> list[tuple]:
    return [(*run, 1) for run in find_runs(rate >= np.nanmedian(rate) + 30)]


def find_lasting_changes(score: np.ndarray) -> list[tuple]:
    """Three successive readings, each 4 or more from each of the three before them."""
    steps, changes = np.flatnonzero(~np.isnan(score)), []
    for index in range(3, len(steps) - 2):
        before, after = score[steps[index - 3 : index]], score[steps[index : index + 3]]
        if after.min() - before.max() >= 4 or before.min() - after.max() >= 4:
            changes.append((steps[index - 1], steps[index], np.sign(after[0] - before[0])))
    return changes


RULES = {
    "Hypotension": ("MAP", find_hypotension),
    "Tachycardia": ("HR", find_tachycardia),
    "Lasting GCS change": ("GCS", find_lasting_changes),
}


def get_measured_series(records: cotd.Records, channel: str) -> dict[str, np.ndarray]:
    column = records.rows[:, records.channels.index(channel)]
    pairs = zip(records.ids, np.split(column, records.offsets[1:]), strict=True)
    return {key: series for key, series in pairs if not np.isnan(series).all()}


def tabulate_intervals(series: dict, channel: str, find_intervals) -> pd.DataFrame:
    rows = [(key, channel, *each) for key in series for each in find_intervals(series[key])]
    return pd.DataFrame(rows, columns=COLUMNS)


def mark_listed(episodes: pd.DataFrame, events: pd.DataFrame) -> np.ndarray:
    """Whether a row on each episode's channel, with its sign, overlaps it within the tolerance."""
    pairs = episodes.reset_index().merge(events, on=["id", "channel"], suffixes=("", "_event"))
    matches = (
        (pairs["size"] * pairs["size_event"] > 0)
        & (pairs["start_event"] <= pairs["end"] + TOLERANCE_HOURS)
        & (pairs["end_event"] >= pairs["start"] - TOLERANCE_HOURS)
    )
    return episodes.index.isin(pairs["index"][matches])


def score_events(series: dict, episodes: pd.DataFrame, events: pd.DataFrame) -> dict:
    """`events` are those of the episodes' channel. A shift counts at its onset only."""
    events = events[events["id"].isin(series)]
    is_shift = events["kind"] == "shift" if "kind" in events else np.zeros(len(events), bool)
    events = events.assign(end=events["end"].mask(is_shift, events["start"]))
    return {
        "listed": mark_listed(episodes, events).mean(),
        "rows a stay": len(events) / len(series),
        "share of time": (events["end"] - events["start"] + 1).sum()
        / sum(map(len, series.values())),
    }


def detect_by_running_median(
    series: dict, channel: str, window: int, is_centred: bool, threshold: float
) -> pd.DataFrame:
    """List runs that lie over `threshold` robust deviations to one side of a running median."""
    frame = pd.DataFrame({key: pd.Series(each) for key, each in series.items()})
    frame = frame.interpolate(limit_area="inside")
    residual = (frame - frame.rolling(window, min_periods=1, center=is_centred).median()).to_numpy()
    limit = threshold * 1.4826 * np.nanmedian(np.abs(residual[residual != 0]))

    def find_excursions(values: np.ndarray) -> list[tuple]:
        return [(*run, sign) for sign in (-1, 1) for run in find_runs(sign * values > limit)]

    return tabulate_intervals(dict(zip(frame, residual.T, strict=True)), channel, find_excursions)


def tune_running_median(series: dict, channel: str, episodes: pd.DataFrame) -> tuple:
    """Choose the settings that list the most episodes, within the limits on rows and time."""

    def score_settings(settings: tuple) -> float:
        events = detect_by_running_median(series, channel, *settings)
        listed, row_rate, time_share = score_events(series, episodes, events).values()
        return listed if row_rate <= MAX_ROWS_PER_STAY and time_share <= MAX_TIME_SHARE else 0

    return max(product(MEDIAN_WINDOWS, (True, False), MEDIAN_THRESHOLDS), key=score_settings)


def measure_spike_reversals(vae, records: cotd.Records, events: pd.DataFrame) -> float:
    """The share of stays in which one very high reading adds a listed fall on its channel."""
    rng, rows = np.random.default_rng(0), records.rows.copy()
    series, offsets = (
        get_measured_series(records, SPIKE_CHANNEL),
        pd.Series(records.offsets, records.ids),
    )
    for key, values in series.items():
        step = rng.choice(np.flatnonzero(~np.isnan(values)))
        rows[offsets[key] + step, records.channels.index(SPIKE_CHANNEL)] = SPIKE_VALUE
    falls = vae.events(replace(records, rows=rows)).query("channel == @SPIKE_CHANNEL and size < 0")
    return falls["id"][~mark_listed(falls, events)].nunique() / len(series)


def measure_out_of_range(train: cotd.Records, parts) -> float:
    """The share of stays with a fitted value outside the range of the cohort and the stay."""
    values, fitted = parts.records.to_array(), parts.records.pad_rows(parts.fitted_rows)
    low = np.fmin(np.fmin.reduce(values, 2), np.nanmin(train.rows, 0))[..., None]
    high = np.fmax(np.fmax.reduce(values, 2), np.nanmax(train.rows, 0))[..., None]
    rounding = 1e-6 * np.maximum(np.abs(low), np.abs(high))
    return ((fitted < low - rounding) | (fitted > high + rounding)).any((1, 2)).mean()


def measure_episodes(vae, train: cotd.Records, test: cotd.Records) -> pd.DataFrame:
    parts, rows = vae.decompose(test), []
    text = "{listed:.0%}; {rows a stay:.1f} rows a stay; {share of time:.0%} of the time"
    for name, (channel, find_episodes) in RULES.items():
        tuning = get_measured_series(train[:TUNING_STAYS], channel)
        series = get_measured_series(test, channel)
        tuning_episodes = tabulate_intervals(tuning, channel, find_episodes)
        settings = tune_running_median(tuning, channel, tuning_episodes)
        episodes = tabulate_intervals(series, channel, find_episodes)
        listings = (
            parts.events[parts.events["channel"] == channel],
            detect_by_running_median(series, channel, *settings),
        )
        cells = (text.format_map(score_events(series, episodes, each)) for each in listings)
        rows.append((f"{name}, {len(episodes):,} episodes", *cells))
    reversals = measure_spike_reversals(vae, test, parts.events)
    rows.append(("Stays in which one spike adds a fall", f"{reversals:.1%}", ""))
    rows.append(
        ("Stays with a fitted value out of range", f"{measure_out_of_range(train, parts):.1%}", "")
    )
    return pd.DataFrame(rows, columns=["PhysioNet 2012", "cotd", "Running median"])


def benchmark_episodes() -> pd.DataFrame:
    train = cotd.read(get_data_directory() / "physionet-2012" / "set-a")
    test = cotd.read(get_data_directory() / "physionet-2012" / "set-b", like=train)
    return measure_episodes(cotd.CoTDVAE().fit(train), train, test)
