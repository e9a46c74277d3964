"""Aggregating the readings in each step of the grid."""

import numpy as np

from cotd._utils.ragged import Floats, Indices, compute_offsets
from cotd.config import ReadOptions
from cotd.io.readings import Block
from cotd.io.resampling.grid import Grid
from cotd.io.resampling.intervals import split_intervals

MIN_UNKNOWN_SHARE = 0.5  # of a step, for an interval without a rate to make it missing


def _is_range(indices: Indices) -> bool:
    return bool(indices[-1] - indices[0] == len(indices) - 1 and (np.diff(indices) == 1).all())


class Aggregator:
    """Accumulates readings into a (step, channel) array in slices, to avoid large copies."""

    def __init__(
        self, grid: Grid, lengths: Indices, channels: list[str], options: ReadOptions
    ) -> None:
        self.grid, self.offsets = grid, compute_offsets(lengths)
        self.channel_indices = {name: at for at, name in enumerate(channels)}
        self.rules = np.array([options.get_aggregation_rule(name) for name in channels], "U4")
        self.is_rate = np.array([options.is_rate(name) for name in channels])
        # Concurrent rates add up, each weighted by the share of the step that it covers.
        self.rules[self.is_rate & np.isin(self.rules, ["mean", "sum"])] = "rate"
        self.values = np.zeros((lengths.sum(), len(channels)))
        self.values[:, np.isin(self.rules, ["max", "min"])] = np.nan
        self.counts = np.zeros(self.values.size, np.int32)
        self.uncovered = np.zeros(0)  # subtracted from `counts` to give a mean's total weight
        self.latest = np.full(self.values.size if "last" in self.rules else 0, -np.inf)
        self.step_labels: Floats | None = None
        self.unknown_rates: list[tuple[Indices, Indices]] = []  # rows and channels

    def _add_block(self, block: Block) -> None:
        columns = np.array([self.channel_indices[name] for name in block.channels], np.intp)
        if block.end is None:
            for part in block.iterate_slices():
                self._add_rows(part, columns)
            return
        if not len(self.uncovered) and "mean" in self.rules[columns]:
            self.uncovered = np.zeros(self.values.size)
        for part, step_share, row_share in split_intervals(block, self.grid):
            self._add_rows(
                part, columns, {"mean": step_share, "rate": step_share, "sum": row_share}
            )
            self._find_unknown_rates(part, columns, step_share)

    def _find_unknown_rates(self, part: Block, columns: Indices, step_share: Floats) -> None:
        """An infusion without a rate is not zero. A bolus has none either, but is brief."""
        if part.variable is None or part.end is None:
            return
        channel, is_interval = columns[part.variable], ~np.isnan(part.end)
        is_unknown = self.is_rate[channel] & np.isnan(part.values[:, 0]) & is_interval
        if (is_unknown := is_unknown & (step_share >= MIN_UNKNOWN_SHARE)).any():
            rows = self._locate_rows(part.select_rows(is_unknown))
            self.unknown_rates.append((rows, channel[is_unknown]))

    def _locate_rows(self, part: Block) -> Indices:
        record = part.record.astype(np.intp)
        return self.offsets[record] + self.grid.compute_steps(record, part.time).astype(np.intp)

    def _add_rows(
        self, part: Block, columns: Indices, weights: dict[str, Floats] | None = None
    ) -> None:
        """Add rows that each lie in one step. `weights` has a factor for each row, by rule."""
        rows = self._locate_rows(part)
        if part.step_labels is not None:
            if self.step_labels is None:
                self.step_labels = np.full(len(self.values), np.nan)
            np.fmax.at(self.step_labels, rows, part.step_labels)
        if weights is None and part.variable is None and self._add_slice(part, rows, columns):
            return
        observed, variables, values = part.list_observations()
        channel, time = columns.take(variables), part.time[observed]
        cells = rows[observed] * len(self.rules) + channel
        np.add.at(self.counts, cells, np.int32(1))
        rules = set(self.rules[columns].tolist())
        for rule in rules:
            keep = slice(None) if len(rules) == 1 else (self.rules == rule)[channel]
            selected = values[keep]
            if weights and rule in weights:
                selected = selected * (weight := weights[rule][observed][keep])
                if rule == "mean":
                    np.add.at(self.uncovered, cells[keep], 1 - weight)
            self._accumulate_values(rule, cells[keep], selected, time[keep])

    def _add_slice(self, part: Block, rows: Indices, columns: Indices) -> bool:
        """Add a wide block by slices, which is several times faster, if its cells are adjacent."""
        is_additive = set(self.rules[columns].tolist()) <= {"mean", "sum"}
        if not (len(columns) and is_additive and _is_range(columns) and _is_range(rows)):
            return False
        cells = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
        observed = ~np.isnan(values := np.ascontiguousarray(part.values))
        self.values[cells] += values if observed.all() else np.where(observed, values, 0)
        self.counts.reshape(self.values.shape)[cells] += observed
        return True

    def _copy_regular_blocks(self, blocks: list[Block]) -> bool:
        """Copy the values, if every block is regular and each series has a single block."""
        copies, series = [], []
        for block in blocks:
            steps = self.grid.find_regular_steps(block)
            extras = block.variable, block.end, block.step_labels
            if not steps or any(each is not None for each in extras):
                return False
            offset = self.offsets[record := int(block.record[0])]
            rows = slice(offset + steps.start, offset + steps.stop, steps.step)
            for name, values in zip(block.channels, block.values.T, strict=True):
                copies.append((self.values[rows, self.channel_indices[name]], values))
                series.append((record, name))
        if len(set(series)) < len(series) or self.is_rate.any():
            return False
        if sum(len(values) for _, values in copies) < self.values.size:
            self.values.fill(np.nan)
        for cells, values in copies:
            np.add(values, 0.0, out=cells)  # a sum has no negative zero, which hashes differently
        return True

    def _accumulate_values(self, rule: str, cells: Indices, values: Floats, time: Floats) -> None:
        flat, values = self.values.reshape(-1), values.astype(float, copy=False)
        if rule == "last":
            np.maximum.at(self.latest, cells, time)
            newest = time == self.latest[cells]
            flat[cells[newest]] = values[newest]
        else:
            {"max": np.fmax, "min": np.fmin}.get(rule, np.add).at(flat, cells, values)

    def aggregate_blocks(self, blocks: list[Block]) -> tuple[Floats, int]:
        """Return the (step, channel) values, and the count of readings merged into another."""
        if self._copy_regular_blocks(blocks):
            return self.values, 0
        for block in blocks:
            self._add_block(block)
        counts = self.counts.reshape(self.values.shape)
        merged = int(counts.sum()) - int(np.count_nonzero(counts))
        if merged:
            counts[:, self.rules != "mean"] = counts[:, self.rules != "mean"] > 0
        with np.errstate(invalid="ignore"):  # an empty cell is 0 / 0, which is missing
            self.values /= (
                counts - self.uncovered.reshape(counts.shape) if len(self.uncovered) else counts
            )
        self.values[:, self.is_rate] = np.nan_to_num(self.values[:, self.is_rate])
        for cells in self.unknown_rates:
            self.values[cells] = np.nan
        return self.values, merged
