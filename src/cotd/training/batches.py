"""Cutting training samples and batches from one contiguous array of standardised rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from cotd._utils import ragged
from cotd._utils.ragged import Floats, Indices, compute_offsets
from cotd.data.records import Records
from cotd.model.network import Batch

MAX_CELLS = 10_000_000  # more than the default number of steps draws
MIN_PIECE_STEPS = 16_384


def split_evenly(first_rows: Indices, lengths: Indices, max_length: int) -> tuple[Indices, Indices]:
    """Return the first rows and lengths of near-equal pieces of at most `max_length` rows."""
    piece_counts = -(-lengths // max_length)
    index = ragged.enumerate_steps(piece_counts)
    length, count = lengths.repeat(piece_counts), piece_counts.repeat(piece_counts)
    start, stop = index * length // count, (index + 1) * length // count
    return first_rows.repeat(piece_counts) + start, stop - start


@dataclass(frozen=True)
class Segments:
    """Ranges of consecutive (row, channel) rows, each inside one record."""

    rows: Floats
    first_rows: Indices
    lengths: Indices
    labels: Indices | None = None

    def __len__(self) -> int:
        return len(self.first_rows)

    def __getitem__(self, indices: Indices) -> Segments:
        labels = None if self.labels is None else self.labels[indices]
        return Segments(self.rows, self.first_rows[indices], self.lengths[indices], labels)

    def get_row_indices(self) -> Indices:
        return ragged.concatenate_ranges(self.first_rows, self.lengths)

    def pack_rows(self) -> Segments:
        """Return a copy with only these segments' rows, end to end."""
        rows = self.rows[self.get_row_indices()]
        return replace(self, rows=rows, first_rows=compute_offsets(self.lengths))

    def crop_segments(self, max_length: int) -> Segments:
        """Split into pieces of at most `max_length` steps, and drop those without values."""
        first_rows, lengths = split_evenly(self.first_rows, self.lengths, max_length)
        observed_counts = np.concatenate([[0], np.cumsum(~np.isnan(self.rows).all(1))])
        has_values = observed_counts[first_rows + lengths] > observed_counts[first_rows]
        return Segments(self.rows, first_rows[has_values], lengths[has_values])

    def pad_rows(self, rows: Floats, device: torch.device, step_count: int = 1) -> torch.Tensor:
        """Return these segments of other `rows` as (segment, channel, time), padded with NaN."""
        padded = ragged.pad_segments(rows, self.first_rows, self.lengths, step_count)
        return torch.as_tensor(padded, device=device)

    def to_batch(self, device: torch.device) -> Batch:
        values = ragged.pad_segments(self.rows, self.first_rows, self.lengths).copy()
        missing = np.isnan(values)
        np.putmask(values, missing, 0)
        arrays = values, ~missing, self.lengths, *([] if self.labels is None else [self.labels])
        return Batch(*(torch.as_tensor(array, device=device) for array in arrays))

    def sample_batches(self, batch_size: int, rng: np.random.Generator) -> Iterator[Segments]:
        """Yield random batches without end, each segment once in an epoch."""
        while True:
            order = rng.permutation(len(self))
            for group in np.array_split(order, -(-len(order) // batch_size)):
                yield self[group]


def group_by_length(lengths: Indices, step_count: int) -> Iterator[Indices]:
    """Yield groups of similar length, each of about `step_count` steps when padded."""
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        max_length = max(int(lengths[order[start]]), 8)
        group = order[start : start + max(step_count // max_length, 1)]
        group = group[2 * lengths[group] + 8 >= max_length]
        yield group
        start += len(group)


def sample_training_data(records: Records, piece_steps: int, seed: int) -> tuple[Segments, Indices]:
    """Return all the records, or random pieces of them, and the record index of each."""
    if records.rows.size <= MAX_CELLS:
        return Segments(records.rows, records.offsets, records.lengths), np.arange(len(records))
    max_length = max(piece_steps, MIN_PIECE_STEPS)
    first_rows, lengths = split_evenly(records.offsets, records.lengths, max_length)
    order = np.random.default_rng(seed).permutation(len(first_rows))
    cells = compute_offsets(lengths[order]) * len(records.channels)
    indices = np.sort(order[cells < MAX_CELLS])
    sample = Segments(records.rows, first_rows[indices], lengths[indices]).pack_rows()
    return sample, records.locate_rows(first_rows[indices])[0]
