"""The parts that a prediction saw: a whole record's, or those of the window before one step."""

from collections.abc import Iterator

import numpy as np
import torch

from cotd._utils.parallel import limit_torch_threads
from cotd._utils.ragged import Floats, Indices, concatenate_ranges
from cotd.analysis.event_types import locate_events
from cotd.data.parts import Parts
from cotd.data.records import Records
from cotd.estimators.blocks import MAX_LENGTH_RATIO
from cotd.estimators.vae import CoTDVAE
from cotd.model.trailing import TrailingEncoder
from cotd.pipeline.chunks import gather_segments
from cotd.pipeline.waves import EXTENT_SHARE
from cotd.viewer.evidence import EventRow, Evidence

MIN_WINDOW_EVENT = 1.0  # in noise deviations


def iterate_record_evidence(
    vae: CoTDVAE, parts: Parts, indices: Indices, max_length: int | None = None
) -> Iterator[Evidence]:
    """A record that far exceeds the training records' `max_length` is predicted from its start."""
    records, events = parts.records, locate_events(vae, parts)
    event_owners, columns = events["record"].to_numpy(), events[list(EventRow._fields)].to_numpy()
    for index in indices.tolist():
        length = int(records.lengths[index])
        if max_length and length > MAX_LENGTH_RATIO * max_length:
            length = max_length
        rows = slice(records.offsets[index], records.offsets[index] + length)
        own_events = columns[slice(*event_owners.searchsorted([index, index + 1]))]
        yield Evidence(
            range(length),
            np.asarray(records.rows[rows]),
            parts.levels[index] + parts.trend_rows[rows],
            parts.get_component_rows("periodic", rows),
            parts.event_rows[rows],
            [EventRow(*row) for row in own_events],
        )


def iterate_step_evidence(vae: CoTDVAE, records: Records, rows: Indices) -> Iterator[Evidence]:
    """Decompose the trailing windows that end on `rows`, as their predictions did."""
    encoder, scaling = TrailingEncoder(vae.get_default_preset("explain").network), vae.scaling_
    stops = records.locate_rows(rows)[1] + 1
    lengths = np.minimum(stops, encoder.window_steps)
    readings = np.asarray(records.rows[concatenate_ranges(rows + 1 - lengths, lengths)])
    offsets, noise = lengths.cumsum() - lengths, vae.channel_noise_
    arrays = scaling.standardize_values(readings)[0], offsets, lengths
    tensors = [torch.as_tensor(each, device=encoder.device) for each in arrays]
    with torch.inference_mode(), limit_torch_threads():
        windows = gather_segments(tensors[0], tensors[1], tensors[2], encoder.window_steps)
        curves, events = (
            each.mT.cpu().numpy() for each in encoder.decompose_windows(windows, tensors[2])
        )
    for index, (offset, length, stop) in enumerate(zip(offsets, lengths, stops, strict=True)):
        steps, event = range(stop - length, stop), scaling.restore_changes(events[index, :length])
        curve = scaling.restore_values(curves[index, :length])
        found = list(_find_largest_events(event, noise, steps))
        yield Evidence(steps, readings[offset : offset + length], curve, 0 * curve, event, found)


def _find_largest_events(event: Floats, noise: Floats, steps: range) -> Iterator[EventRow]:
    """A window has no table of events, so take each channel's largest excursion."""
    for channel, signal in enumerate(event.T):
        size = float(signal[peak := np.abs(signal).argmax()])
        if abs(size) >= MIN_WINDOW_EVENT * noise[channel]:
            outside = np.flatnonzero(signal / size < EXTENT_SHARE)
            start = outside[outside < peak].max(initial=-1) + 1
            stop = outside[outside > peak].min(initial=len(signal))
            yield EventRow(channel, steps[start], steps[stop - 1], size, "transient")
