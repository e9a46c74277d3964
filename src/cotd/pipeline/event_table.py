"""The table of events, with a row for each event and each channel that it moves."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from cotd._utils.parallel import limit_torch_threads
from cotd._utils.ragged import Floats, Indices, concatenate_ranges, locate_rows
from cotd.model.additive import AdditiveNetwork
from cotd.model.atoms import count_leading_taps
from cotd.model.dictionary import Dictionary
from cotd.pipeline.decomposition import Decomposition
from cotd.pipeline.streaming import Stream
from cotd.pipeline.waves import find_group_maxima, find_waves

MIN_PROBABILITY, MIN_LONE_PROBABILITY, MIN_DENSE_PROBABILITY = 0.98, 0.999, 0.5
MIN_SHIFT = 2.0  # in noise deviations
MIN_CONTRIBUTION = 0.25  # of an activation to a transient's peak, over the largest one's
KINDS = pd.Index(["transient", "shift"])

# Each row's first, highest and last row of data, and its channel, type, size, probability and kind.
type Columns = dict[str, Any]


def _list_transients(
    parts: Decomposition, network: AdditiveNetwork, dictionary: Dictionary, noise: Floats
) -> Columns:
    linked = network.links.copy_to_cpu().transform_values(torch.as_tensor(parts.data.rows)).numpy()
    signal, baseline = parts.signals["transient"], parts.signals["baseline"]
    # An outlier stays in the residual, and confirms no wave.
    max_residual = network.max_spike_height.cpu().numpy()[:, 0] / 2
    values = np.where(np.abs(linked - baseline - signal) > max_residual, baseline, linked)
    width, activations = dictionary.width, parts.activations
    waves = find_waves(signal, values, baseline, noise, parts.data.first_rows, network.architecture)
    start, peak, end, channel, is_sustained = waves
    # Pair each peak with the activations whose kernels cover it.
    types, records = activations.columns["type"], activations.records
    first_rows = parts.data.first_rows[records] + activations.columns["step"]
    first_rows -= count_leading_taps(width)
    order = np.flatnonzero(types < len(dictionary.visibility))
    first, stop = np.searchsorted(first_rows[order], [peak - width, peak], side="right")
    wave = np.arange(len(peak)).repeat(stop - first)
    nearby = order[concatenate_ranges(first, stop - first)]
    taps = types[nearby], channel[wave], peak[wave] - first_rows[nearby]
    shares = dictionary.kernels.cpu().numpy()[taps] * activations.columns["amplitude"][nearby]
    is_own = records[nearby] == locate_rows(parts.data.first_rows, peak)[0][wave]
    shares *= np.sign(signal[peak, channel])[wave] * is_own
    wave, nearby, shares = (each[shares > 0] for each in (wave, nearby, shares))
    largest = find_group_maxima(shares, wave)
    explained = wave[largest]
    is_major = shares >= MIN_CONTRIBUTION * shares[largest][np.searchsorted(explained, wave)]
    absence = np.ones(len(peak))
    np.multiply.at(
        absence, wave[is_major], expit(-activations.columns["log_odds"][nearby[is_major]])
    )
    cells = peak[explained], channel[explained]
    sizes = parts.event[cells] - (
        parts.components["shift"][cells] if "shift" in parts.components else 0
    )
    columns = {"start": start[explained], "peak": cells[0], "end": end[explained]}
    columns |= {"channel": cells[1], "type": types[nearby[largest]], "size": sizes}
    columns |= {"probability": 1 - absence[explained], "kind": 0 * explained}
    # Dense events share their evidence with others, so each one's own probability is low.
    limit = MIN_DENSE_PROBABILITY if network.architecture.is_scale_free else MIN_PROBABILITY
    limits = np.where(is_sustained[explained], limit, MIN_LONE_PROBABILITY)
    return {name: column[columns["probability"] >= limits] for name, column in columns.items()}


def _list_shifts(parts: Decomposition, dictionary: Dictionary, noise: Floats) -> Columns:
    """A shift ends before the channel's next one, or else with the record."""
    activations, data = parts.activations, parts.data
    indices = np.flatnonzero(activations.columns["type"] >= dictionary.local_type_count)
    types, records = activations.columns["type"][indices], activations.records[indices]
    channels = dictionary.kernels[:, :, -1].abs().argmax(1).cpu().numpy()[types]
    rows = data.first_rows[records] + activations.columns["step"][indices]
    probabilities = expit(activations.columns["log_odds"][indices])
    is_listed = np.abs(parts.signals["shift_change"][rows, channels]) >= MIN_SHIFT * noise[channels]
    listed = np.flatnonzero(is_listed & (probabilities >= MIN_PROBABILITY))
    # A later round may add a second activation at the same step.
    cells = channels[listed] * len(data.rows) + rows[listed]
    order = np.argsort(cells, kind="stable")
    listed = listed[order[find_group_maxima(probabilities[listed[order]], cells[order])]]
    row, channel, record = rows[listed], channels[listed], records[listed]
    stop = (data.first_rows + data.lengths)[record]
    following = np.append(channel[1:] * len(data.rows) + row[1:], np.iinfo(np.intp).max)
    end = np.minimum(stop, following[: len(row)] - channel * len(data.rows)) - 1
    columns = {"start": row, "peak": row, "end": end, "channel": channel, "type": types[listed]}
    sizes = parts.components["shift"][row, channel] - parts.components["shift"][row - 1, channel]
    return columns | {"size": sizes, "probability": probabilities[listed], "kind": 0 * row + 1}


def _number_events(columns: Columns, records: Indices) -> Indices:
    """Rows, in the order of their peaks, are one event if one's peak lies within the other."""
    start, peak, kind = columns["start"], columns["peak"], columns["kind"]
    end, chain = np.where(kind == 1, peak, columns["end"]), np.empty_like(peak)
    order = np.argsort(kind, kind="stable")
    previous, current = order[:-1], order[1:]
    is_apart = (peak[current] > end[previous]) & (start[current] > peak[previous])
    is_apart |= (kind[current] != kind[previous]) | (records[current] != records[previous])
    chain[order] = np.append(0, np.cumsum(is_apart))[: len(order)]
    # Through other channels, a chain can reach a channel twice. That is another event.
    order = np.lexsort((columns["channel"], chain))
    keys = chain[order] * (columns["channel"].max(initial=0) + 1) + columns["channel"][order]
    repeat = np.empty_like(peak)
    repeat[order] = np.arange(len(keys)) - np.searchsorted(keys, keys)
    numbers = pd.factorize(chain * (repeat.max(initial=0) + 1) + repeat)[0]
    return numbers - numbers[np.searchsorted(records, records)]


@torch.no_grad()
@limit_torch_threads()
def build_event_table(
    network: AdditiveNetwork, parts: Decomposition, stream: Stream, record_indices: Indices
) -> pd.DataFrame:
    """`parts` are those of the stream's records at `record_indices`."""
    records, scaling = stream.records, stream.scaling
    noise, dictionary = network.likelihood.scale.cpu().numpy()[:, 0], network.build_dictionary()
    tables = [_list_transients(parts, network, dictionary.local, noise)]
    if "shift" in parts.components:
        tables.append(_list_shifts(parts, dictionary, noise))
    columns = {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
    listed = np.flatnonzero(columns["size"])
    listed = listed[np.argsort(columns["peak"][listed], kind="stable")]
    columns = {name: column[listed] for name, column in columns.items()}
    owners = locate_rows(parts.data.first_rows, columns["peak"])[0]
    numbers = _number_events(columns, owners)
    order = np.lexsort((numbers, owners))
    columns = {name: column[order] for name, column in columns.items()}
    record, first_rows = record_indices[owners], parts.data.first_rows[owners]
    times = {
        name: records.clock.get_start_times(record, columns[name] - first_rows)
        for name in ("start", "peak", "end")
    }
    table = {
        "id": records.id_index.take(record),
        **times,
        "type": columns["type"],
        "channel": pd.Index(records.channels).take(scaling.order[columns["channel"]]),
        "size": columns["size"] * scaling.scale[columns["channel"]],
        "probability": columns["probability"],
        "event": numbers[order],
        "kind": KINDS.take(columns["kind"]),
    }
    return pd.DataFrame(table)
