"""A model's event types, and their frequencies in a cohort."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.durations import UNITS
from cotd._utils.ragged import Floats, Indices
from cotd.data.parts import Parts
from cotd.estimators.loading import Model
from cotd.estimators.vae import CoTDVAE

MIN_CHANNEL_SHARE = 0.5  # of a type's events, which must move a channel for it to be named
MIN_OPPOSITE_SHARE = 0.2  # of a type's events, from which the opposite direction is mentioned
MAX_SHAPE_EVENTS = 500


@dataclass(frozen=True)
class EventTypes:
    table: pd.DataFrame  # type, events, share_of_records, per_day or per_1000_steps, channels
    shapes: pd.DataFrame  # type, channel, step, value: the median event, in input units


def locate_events(vae: CoTDVAE, parts: Parts) -> pd.DataFrame:
    """Return `parts.events` by index, in the order of the records.

    `record` and `channel` are indices, and `start`, `peak` and `end` are steps. In each event, the
    row with the largest size relative to the noise `is_leading`, and gives all rows its `type`.
    """
    records, events, clock = parts.records, parts.events, parts.records.clock
    owners = records.id_index.get_indexer(events["id"])
    channels = pd.Index(records.channels).get_indexer(events["channel"])
    table = events.drop(columns="id").assign(record=owners, channel=channels)
    for name in ("start", "peak", "end"):
        steps = clock.convert_to_steps(owners, clock.convert_to_numbers(events[name]))
        table[name] = np.round(steps + clock.binned).astype(np.intp)
    table["strength"] = events["size"].abs() / vae.channel_noise_[channels]
    leading = table.groupby(["record", "event"])["strength"].transform("idxmax").to_numpy(np.intp)
    table = table.assign(type=events["type"].to_numpy()[leading], is_leading=leading == table.index)
    return table.sort_values("record", kind="stable", ignore_index=True)


def event_types(model: Model, X: Any) -> EventTypes:
    """Count and describe the event types that occur in a cohort.

    Args:
        model: A fitted model with the default preset.
        X: `Records`, or an array of shape (record, channel, time).

    Returns:
        `table`, with a row for each type, most frequent first; and `shapes`, the median events.
    """
    vae = model.vae_
    parts = vae.decompose(X)
    records, events = parts.records, locate_events(vae, parts)
    steps, rows, shapes = max(int(records.lengths.sum()), 1), [], []
    rate, exposure = "per_1000_steps", steps / 1000
    if isinstance(records.step, pd.Timedelta):
        rate, exposure = "per_day", steps * (records.step / UNITS["d"])
    for type_index, count in events.loc[events["is_leading"], "type"].value_counts().items():
        type_events = events[events["type"] == type_index]
        typical, is_two_sided = _select_typical_rows(type_events)
        descriptions = []
        for channel in typical["channel"].unique():
            channel_rows, name = typical[typical["channel"] == channel], records.channels[channel]
            size = channel_rows["size"].quantile(0.5, interpolation="nearest")
            descriptions.append(f"{name} {size:+.3g} {records.units.get(name, '')}".strip())
            curve = _compute_median_curve(parts, channel_rows, vae.event_steps_)
            shapes += [(type_index, name, step, value) for step, value in enumerate(curve)]
        text = ", ".join(descriptions) + ", or the opposite" * is_two_sided
        share = type_events["record"].nunique() / len(records)
        rows.append((type_index, count, share, count / exposure, text))
    table = pd.DataFrame(rows, columns=["type", "events", "share_of_records", rate, "channels"])
    return EventTypes(table, pd.DataFrame(shapes, columns=["type", "channel", "step", "value"]))


def _select_typical_rows(events: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    """Select one type's rows that have its usual channels and directions, the strongest first.

    Also return whether its main channel often moves in the opposite direction.
    """
    directions = 2 * events["channel"] + (events["size"] > 0)
    counts = directions[events["is_leading"]].value_counts()
    is_main = events["is_leading"] & (directions == counts.index[0])
    is_selected = is_main.groupby([events["record"], events["event"]]).transform("any")
    by_direction = events[is_selected].groupby(directions)["strength"]
    is_usual = by_direction.transform("size") > MIN_CHANNEL_SHARE * counts.iloc[0]
    order = by_direction.transform("median")[is_usual].sort_values(ascending=False, kind="stable")
    opposite_count = counts.get(counts.index[0] ^ 1, 0)
    return events.loc[order.index], bool(opposite_count >= MIN_OPPOSITE_SHARE * counts.sum())


def _compute_median_curve(parts: Parts, events: pd.DataFrame, width: int) -> Floats:
    """Return the median of one channel's event signal, over `width` steps centred on the peaks."""
    events = events[:: -(-len(events) // MAX_SHAPE_EVENTS)]
    owners, peaks = events["record"].to_numpy(), events["peak"].to_numpy()
    steps = peaks[:, None] + np.arange(width) - width // 2
    steps = steps.clip(0, parts.records.lengths[owners, None] - 1)
    rows: Indices = parts.records.offsets[owners, None] + steps
    channel = events["channel"].iloc[0]
    shifts = parts.components["shift"][rows, channel] if "shift" in parts.components else 0.0 * rows
    if events["kind"].iloc[0] == "shift":
        return np.median(shifts - shifts[:, [max(width // 2 - 1, 0)]], axis=0)
    return np.median(parts.event_rows[rows, channel] - shifts, axis=0)
