"""Each channel's mean response to a treatment, and each subject's."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cotd._utils.durations import UNITS, DurationLike, count_steps
from cotd._utils.names import find_name
from cotd._utils.ragged import Floats
from cotd.causal.comparison import ComparisonBuilder
from cotd.causal.doses import Doses, find_dose_channels, read_doses
from cotd.causal.levels import adjust_for_levels
from cotd.causal.response_tables import Tabulator
from cotd.data.parts import Parts
from cotd.data.records import Records
from cotd.errors import DataError, check_level, emit_warning, format_number
from cotd.estimators.loading import Model
from cotd.estimators.vae import CoTDVAE
from cotd.pipeline.schema import convert_to_records
from cotd.pipeline.streaming import warn_about_outliers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_HORIZON_STEPS, MAX_HORIZON_STEPS = 24, 300
MAX_DOSE_CORRELATION = 0.95  # above it, a channel is a record of the doses
ASSUMPTIONS = (
    "Responses add up, and are proportional to the dose.",
    "The recorded past holds every reason for a dose that also bears on later readings.",
    "Treatments that are given together with these are in the table too.",
)
SIZE_ASSUMPTION = (
    "Doses of {!r} follow a strict rule, so larger ones are compared with smaller ones, and not"
    " with untreated moments. The recorded past holds every reason for their sizes."
)


@dataclass(frozen=True, repr=False)
class Response:
    """Responses to a dose of one, in each channel's unit. Times are in `time_unit`."""

    curves: pd.DataFrame  # name, channel, time, response, lower, upper, unadjusted
    summary: pd.DataFrame  # a row for each name and channel, with the measures of its curve
    individuals: pd.DataFrame  # subject, name, channel, doses, size, time_to_peak, duration
    time_unit: str  # "h", or "steps" if the data's step has no unit
    level: float
    assumptions: tuple[str, ...]

    def __repr__(self) -> str:
        title = f"The response to a dose of 1, with times in {self.time_unit}:"
        table = self.summary.to_string(index=False, float_format=format_number, na_rep="-")
        return "\n".join([title, table, "Assumptions:", *(f"- {a}" for a in self.assumptions)])

    def plot(self, *, channels: list[str] | None = None, path: str | Path | None = None) -> Figure:
        """Plot the response to the mean dose, with a panel for each treatment and channel.

        Args:
            channels: By default the six that respond most clearly.
            path: An image file to write. Like `savefig`, this replaces an existing file.

        Returns:
            The matplotlib figure.
        """
        from cotd.causal.plots import plot_response  # matplotlib is slow to import

        return plot_response(self.curves, self.summary, self.time_unit, self.level, channels, path)


def estimate_response(
    model: Model,
    X: Any,
    treatments: Any,
    *,
    horizon: DurationLike | None = None,
    immediate: bool = False,
    level: float = 0.95,
    seed: int = 0,
) -> Response:
    """Estimate what follows a dose, by comparison with untreated moments that have a similar past.

    Args:
        model: A fitted model with the default preset.
        X: `Records`, or an array of shape (record, channel, time).
        treatments: A dataframe or a file with a row for each dose: id, time, and optionally name
            and dose. Or the name of a channel of `X` that holds doses, or a list of such names.
        horizon: How long after a dose: a duration, or a number of steps. The default is twice the
            event scale or 24 steps, whichever is longer, and at most half of a long record.
        immediate: Whether the reading on a dose's own step already responds to it. By default that
            reading counts as before the dose, since it may have prompted it.
        level: The probability of each interval.
        seed: Seeds the sampling of untreated moments and the resampling of subjects.

    Returns:
        The tables `curves`, `summary` and `individuals`, and `plot`.
    """
    check_level(level)
    vae, given = model.vae_, convert_to_records(X.records if isinstance(X, Parts) else X)
    dose_channels = [given.channels[index] for index in find_dose_channels(treatments, given)]
    extra = [name for name in dose_channels if find_name(name, vae.channels_) is None]
    records = vae.open_stream(given.drop_inputs(extra)).records
    doses = read_doses(treatments, given if dose_channels else records, immediate)
    horizon_steps, rng = (
        _choose_horizon(vae, records, horizon, immediate),
        np.random.default_rng(seed),
    )
    series = _standardize_channels(vae, records, doses)
    builder = ComparisonBuilder(
        records, series, doses, horizon_steps, _list_periods(vae, records), rng
    )
    comparisons = adjust_for_levels([builder.build_comparison(each) for each in doses], series)
    tabulator = Tabulator(records, comparisons, immediate, level, rng)
    results = [
        tables
        for channel, values in series.items()
        for tables in tabulator.tabulate_channel(channel, values, vae.channel_scales_[channel])
    ]
    curves, summary, individuals = (
        pd.concat(frames).sort_values("name", kind="stable", ignore_index=True)
        for frames in zip(*results, strict=True)
    )
    by_size = [SIZE_ASSUMPTION.format(c.doses.name) for c in comparisons if not c.has_controls]
    assumptions = (*ASSUMPTIONS, *by_size)
    return Response(curves, summary, individuals, tabulator.time_unit, level, assumptions)


def _choose_horizon(
    vae: CoTDVAE, records: Records, horizon: DurationLike | None, immediate: bool
) -> int:
    default = max(DEFAULT_HORIZON_STEPS, 2 * vae.event_steps_)
    if horizon is None:
        long_length = np.quantile(records.lengths, 0.9)
        return max(int(min(default, long_length / 2, MAX_HORIZON_STEPS)), 2) + immediate
    steps = round(count_steps(horizon, records.step, "horizon"))
    if not 2 <= steps <= (limit := min(MAX_HORIZON_STEPS, int(records.lengths.max()) - 1)):
        raise DataError(f"horizon is {steps} steps; for these records it must be from 2 to {limit}")
    return steps + immediate


def _list_periods(vae: CoTDVAE, records: Records) -> list[float]:
    """The model's periods in steps, and the day, which schedules follow."""
    periods, step = set(vae.get_default_preset("estimate_response").periods), records.step
    if records.clock.has_timestamps and step is not None and step <= 6 * UNITS["h"]:
        periods.add(UNITS["d"] / step)
    return sorted(periods)


def _standardize_channels(vae: CoTDVAE, records: Records, doses: list[Doses]) -> dict[int, Floats]:
    """Return each channel by its index, except those that record the treatments themselves."""
    rows, outlier_counts = vae.scaling_.standardize_values(records.rows)
    warn_about_outliers(outlier_counts, records.channels)
    names, series = [each.name for each in doses], {}
    for channel, column in enumerate(np.argsort(vae.scaling_.order)):
        name, values = records.channels[channel], rows[:, column].astype(float)
        if find_name(name, names) is not None:
            continue
        readings = np.nan_to_num(np.asarray(records.rows[:, channel], float))
        correlations = (np.corrcoef(readings, each.amounts)[0, 1] for each in doses)
        if np.ptp(readings) and max(correlations) > MAX_DOSE_CORRELATION:
            emit_warning(f"left out the channel {name!r}, which records the doses themselves")
        else:
            series[channel] = values
    if not series:
        raise DataError("the model has no channel apart from the treatments")
    return series
