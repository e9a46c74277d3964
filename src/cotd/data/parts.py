"""Records split into static + trend + event + residual, in the input's units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats
from cotd._utils.spool import Spool
from cotd.data.activations import ActivationTable
from cotd.data.records import Records
from cotd.errors import CotdError, check_level, format_list

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FRAME_CELLS = 500_000
COMPONENTS = ("drift", "periodic", "transient", "shift")
INTERVAL_PARTS = ("static", "trend", "event", "fitted")


@dataclass(frozen=True)
class Uncertainty:
    """In the input's units. `static` is (record, channel), and all else is (row, channel)."""

    deviations: dict[str, Floats]  # for each of `INTERVAL_PARTS`
    lower_bound: Floats  # with `upper_bound`, the range that a value may have
    upper_bound: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Parts:
    """`static` is (record, channel); `trend`, `event` and `residual` are (record, channel, time).

    The trend is `drift` plus `periodic`, and the event is `transient` plus `shift`. All are NaN
    past a record's length, and the residual is NaN where nothing was observed. Indexing with one
    index or id drops the record axis.
    """

    records: Records
    levels: Floats
    trend_rows: Floats
    event_rows: Floats
    components: dict[str, Floats]  # the rows of `periodic` and `shift`, if the model has them
    events: pd.DataFrame
    activations: ActivationTable
    estimate_uncertainty: Callable[[Parts], Uncertainty]
    is_single: bool = False
    model_digest: str = ""  # identifies the first stage that computed the parts

    @classmethod
    def from_blocks(cls, records: Records, blocks: Iterator[Parts]) -> Parts:
        """Concatenate the parts of consecutive blocks of `records`."""
        if len(first := next(blocks)) == len(records):
            return next(blocks, first)  # exhausts the iterator, which emits its warnings
        spools = [Spool(records.rows, records.rows.shape, float) for _ in first._list_signals()]
        levels, events, activations = [], [], []
        for block in chain([first], blocks):
            for spool, rows in zip(spools, block._list_signals(), strict=True):
                spool.append_rows(rows)
            levels.append(block.levels)
            events.append(block.events)
            activations.append(block.activations)
        trend, event, *others = (spool.to_array() for spool in spools)
        signals = trend, event, dict(zip(first.components, others, strict=True))
        tables = pd.concat(events, ignore_index=True), ActivationTable.from_tables(activations)
        return cls(records, np.concatenate(levels), *signals, *tables, first.estimate_uncertainty)

    def _list_signals(self) -> list[Floats]:
        return [self.trend_rows, self.event_rows, *self.components.values()]

    @property
    def ids(self) -> np.ndarray:
        return self.records.ids

    @property
    def channels(self) -> list[str]:
        return self.records.channels

    @property
    def fitted_rows(self) -> Floats:
        return self.levels[self.records.get_record_indices()] + self.trend_rows + self.event_rows

    @property
    def static(self) -> Floats:
        return self._squeeze_records(self.levels)

    @cached_property
    def trend(self) -> Floats:
        return self._pad_rows(self.trend_rows)

    @cached_property
    def event(self) -> Floats:
        return self._pad_rows(self.event_rows)

    @cached_property
    def residual(self) -> Floats:
        return self._pad_rows(self.records.rows - self.fitted_rows)

    @cached_property
    def drift(self) -> Floats:
        return self._pad_rows(self.get_component_rows("drift"))

    @cached_property
    def periodic(self) -> Floats:
        return self._pad_rows(self.get_component_rows("periodic"))

    @cached_property
    def transient(self) -> Floats:
        return self._pad_rows(self.get_component_rows("transient"))

    @cached_property
    def shift(self) -> Floats:
        return self._pad_rows(self.get_component_rows("shift"))

    def get_component_rows(self, name: str, rows: slice = slice(None)) -> Floats:
        """Return the (row, channel) values of one of `COMPONENTS`."""
        if name == "drift":
            return self.trend_rows[rows] - self.get_component_rows("periodic", rows)
        if name == "transient":
            return self.event_rows[rows] - self.get_component_rows("shift", rows)
        is_modelled = name in self.components
        return self.components[name][rows] if is_modelled else np.zeros(self.trend_rows[rows].shape)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        return self.estimate_uncertainty(self)

    def get_interval(self, part: str, level: float = 0.9) -> tuple[Floats, Floats]:
        """Return the lower and upper limits of a part's posterior interval, each with its shape.

        Args:
            part: "static", "trend", "event", or "fitted" for their sum.
            level: The probability that the interval holds the true value.
        """
        restore_shape = self._squeeze_records if part == "static" else self._pad_rows
        lower, upper = map(restore_shape, self.get_interval_rows(part, level))
        return lower, upper

    def get_interval_rows(self, part: str, level: float) -> tuple[Floats, Floats]:
        if part not in INTERVAL_PARTS:
            raise CotdError(f"part is {part!r}; choose from {format_list(INTERVAL_PARTS)}")
        check_level(level)
        uncertainty = self._uncertainty
        margin = NormalDist().inv_cdf((1 + level) / 2) * uncertainty.deviations[part]
        if part == "fitted":
            fitted, bounds = self.fitted_rows, (uncertainty.lower_bound, uncertainty.upper_bound)
            return (fitted - margin).clip(*bounds), (fitted + margin).clip(*bounds)
        centre = {"static": self.levels, "trend": self.trend_rows, "event": self.event_rows}[part]
        return centre - margin, centre + margin

    def _squeeze_records(self, array: Floats) -> Floats:
        return array[0] if self.is_single else array

    def _pad_rows(self, rows: Floats) -> Floats:
        return self._squeeze_records(self.records.pad_rows(rows))

    def __len__(self) -> int:
        return len(self.records)

    def __repr__(self) -> str:
        return f"Parts of {self.records!r}"

    def __getitem__(self, key: Any) -> Parts:
        indices = self.records.resolve_indices(key)
        rows, records = self.records.get_row_indices(indices), self.records[indices]
        return replace(
            self,
            records=records,
            levels=self.levels[indices],
            trend_rows=self.trend_rows[rows],
            event_rows=self.event_rows[rows],
            events=self.events[self.events["id"].isin(records.ids)].reset_index(drop=True),
            components={name: each[rows] for name, each in self.components.items()},
            activations=self.activations.select_records(indices),
            is_single=isinstance(key, int | np.integer | str),
        )

    def to_frame(self, level: float | None = None) -> pd.DataFrame:
        """Convert to a long table.

        Args:
            level: If given, add each part's interval, as `trend_lower`, `trend_upper` and so on.

        Returns:
            A row for each step and channel: id, time, channel, value, static, trend, event,
            residual, drift, periodic, transient and shift. Where nothing was observed, `value`
            and `residual` are NaN.
        """
        return next(self._iterate_frames(max(len(self.records.rows), 1), level))

    def to_frames(self, level: float | None = None) -> Iterator[pd.DataFrame]:
        """Return the rows of `to_frame` in consecutive blocks, to bound memory."""
        return self._iterate_frames(max(FRAME_CELLS // len(self.channels), 1), level)

    def _iterate_frames(self, size: int, level: float | None) -> Iterator[pd.DataFrame]:
        records, channel_count, limits = self.records, len(self.channels), {}
        for part in INTERVAL_PARTS if level is not None else ():
            assert level is not None
            limits[f"{part}_lower"], limits[f"{part}_upper"] = self.get_interval_rows(part, level)
        for start in range(0, max(len(records.rows), 1), size):
            span = slice(start, min(start + size, len(records.rows)))
            rows = np.arange(span.start, span.stop)
            owners = records.locate_rows(rows)[0]
            columns = {"value": records.rows[span], "static": self.levels[owners]}
            columns |= {"trend": self.trend_rows[span], "event": self.event_rows[span]}
            fitted = columns["static"] + columns["trend"] + columns["event"]
            columns["residual"] = columns["value"] - fitted
            columns |= {name: self.get_component_rows(name, span) for name in COMPONENTS}
            columns |= {k: v[owners if k.startswith("static") else span] for k, v in limits.items()}
            channels = np.tile(np.arange(channel_count), len(rows))
            keys = records.get_cell_keys(rows.repeat(channel_count), channels)
            yield keys.assign(**{name: np.asarray(each).ravel() for name, each in columns.items()})

    def plot(
        self,
        record: int | str = 0,
        *,
        channels: list[str] | None = None,
        path: str | Path | None = None,
        title: str | None = None,
    ) -> Figure:
        """Plot one record, with a panel for each channel.

        Args:
            record: Its index or id.
            channels: By default up to six: those with events, then those with the most values.
            path: An image file to write. Like `savefig`, this replaces an existing file.
            title: By default the record's id.

        Returns:
            The matplotlib figure.
        """
        from cotd.data.plots import plot_record, save_figure  # matplotlib is slow to import

        return save_figure(plot_record(self[record], channels, title), path)
