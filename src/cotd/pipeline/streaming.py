"""One pass over a cohort, a block at a time, so that working memory does not grow with it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cotd._utils.distributed import WORLD, map_across_ranks
from cotd._utils.ragged import Indices, compute_offsets, partition_by_size
from cotd._utils.spool import BLOCK_CELLS
from cotd.data.parts import Parts
from cotd.data.records import Records
from cotd.errors import emit_warning, format_count, format_list
from cotd.pipeline.scaling import MAX_DEVIATIONS, Scaling
from cotd.training.batches import Segments

BLOCK_RECORDS = 4096
STEP_BLOCK_CELLS = 300_000  # a step has about 40 features and terms for each of its cells
# Takes windows, and the step within its record on which each ends.
type WindowFunction[Result] = Callable[[Segments, Indices], Result]


def warn_about_outliers(counts: Indices, channels: Sequence[str]) -> None:
    if counts.any():
        count, names = format_count(int(counts.sum()), "value"), np.array(channels)[counts > 0]
        distance = f"{MAX_DEVIATIONS:g} standard deviations from the training mean"
        emit_warning(f"{count} of {format_list(names)} lay over {distance}, and went unmodelled")


@dataclass(frozen=True)
class Stream:
    """Applies a function to standardised blocks, which are distributed among the ranks."""

    records: Records
    scaling: Scaling
    is_checked: bool = False  # an earlier pass has warned about these records, or their originals
    parts: Parts | None = None  # their decomposition, if it is known

    def map_records[Result](
        self, function: Callable[[Indices, Segments], Result], indices: Indices | None = None
    ) -> Iterator[tuple[Indices, Result]]:
        """Yield each block's record indices, and `function` of those and its records."""
        records = self.records
        indices = np.arange(len(records)) if indices is None else indices
        max_steps = BLOCK_CELLS // len(records.channels)
        # A short record costs more than its steps, since each has a row of results.
        costs = np.maximum(records.lengths[indices], max_steps // BLOCK_RECORDS + 1)
        round_count = -(-int(costs.sum()) // (max_steps * WORLD.size))
        block_cost = -(-int(costs.sum()) // max(round_count * WORLD.size, 1))
        groups = [indices[group] for group in partition_by_size(costs, block_cost)]

        def process_block(group: Indices) -> tuple[Result, Indices]:
            rows, outlier_counts = self.scaling.standardize_values(records.get_rows(group))
            data = Segments(rows, compute_offsets(records.lengths[group]), records.lengths[group])
            return function(group, data), outlier_counts

        return zip(groups, self._map_blocks(process_block, groups), strict=True)

    def map_windows[Result](
        self, function: WindowFunction[Result], window_steps: int, indices: Indices | None
    ) -> Iterator[tuple[Indices, Result]]:
        """Yield each block's row indices, and `function` of the windows that end on those rows."""
        records, standardize = self.records, self.scaling.standardize_values
        size, row_count = max(STEP_BLOCK_CELLS // len(records.channels), 1), len(records.rows)
        starts = range(0, row_count, size) if indices is None else np.unique(indices // size) * size

        def list_rows(start: int) -> Indices:
            if indices is None:
                return np.arange(start, min(start + size, row_count))
            return indices[slice(*np.searchsorted(indices, [start, start + size]))]

        def process_block(start: int) -> tuple[Result, Indices]:
            row_indices, first_row = list_rows(start), max(start - window_steps, 0)
            earlier, _ = standardize(records.rows[first_row:start])
            rows, outlier_counts = standardize(records.rows[start : start + size])
            steps = records.locate_rows(row_indices)[1]
            lengths = np.minimum(steps + 1, window_steps)
            first_rows = row_indices - first_row + 1 - lengths
            windows = Segments(np.vstack([earlier, rows]), first_rows, lengths)
            return function(windows, steps), outlier_counts

        results = self._map_blocks(process_block, list(starts))
        return zip(map(list_rows, starts), results, strict=True)

    def _map_blocks[Result](
        self, process_block: Callable[..., tuple[Result, Indices]], blocks: Sequence[object]
    ) -> Iterator[Result]:
        total_counts = np.zeros(len(self.records.channels), np.intp)
        for result, outlier_counts in map_across_ranks(process_block, blocks):
            total_counts += outlier_counts
            yield result
        if not self.is_checked:
            warn_about_outliers(total_counts, self.records.channels)
