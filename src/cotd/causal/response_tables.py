"""Standardised response curves as tables in the input's units, with bootstrap intervals.

Subjects are resampled in the estimating equations' linear approximation, so nothing is refitted.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse, stats

from cotd._utils.durations import UNITS
from cotd._utils.ragged import Floats
from cotd.causal.comparison import Comparison
from cotd.causal.curves import Curve, solve_curves
from cotd.causal.individuals import measure_curve, measure_individuals
from cotd.data.records import Records
from cotd.errors import emit_warning

RESAMPLE_COUNT = 1000


class Tabulator:
    def __init__(
        self,
        records: Records,
        comparisons: list[Comparison],
        immediate: bool,
        level: float,
        rng: np.random.Generator,
    ) -> None:
        self.records, self.comparisons = records, comparisons
        self.immediate, self.level = immediate, level
        self.subject_codes, self.subjects = pd.factorize(records.subjects)
        count = len(self.subjects)
        # (resample, subject): how much more often than once each subject is drawn.
        self.draws = rng.multinomial(count, np.full(count, 1 / count), RESAMPLE_COUNT) - 1.0
        self.widenings = [self._compute_widening(each) for each in comparisons]
        has_unit = isinstance(records.step, pd.Timedelta)
        self.time_unit = "h" if has_unit else "steps"
        self.step_size = records.step / UNITS["h"] if has_unit else 1.0

    def _compute_widening(self, comparison: Comparison) -> float:
        """Student's correction of the errors, for the effective number of dosed subjects."""
        sizes = np.bincount(self.subject_codes[comparison.moments.owners], comparison.amounts**2)
        if np.count_nonzero(sizes) < 2:
            emit_warning(f"only one subject has {comparison.doses.name!r}, so it has no intervals")
            return np.nan
        count, probability = np.maximum(sizes.sum() ** 2 / (sizes @ sizes), 2), (1 + self.level) / 2
        return (
            stats.t.ppf(probability, count - 1)
            / stats.norm.ppf(probability)
            * np.sqrt(count / (count - 1))
        )

    def tabulate_channel(
        self, channel: int, series: Floats, scale: float
    ) -> Iterator[tuple[pd.DataFrame, ...]]:
        """Yield each treatment's rows of `curves`, `summary` and `individuals`."""
        name, curves = (
            self.records.channels[channel],
            solve_curves(self.comparisons, channel, series),
        )
        totals = [self._resample_scores(each.comparison, each.scores) for each in curves]
        for curve, widening in zip(curves, self.widenings, strict=True):
            doses, pairs = curve.comparison.doses, zip(totals, curve.loadings, strict=True)
            errors = widening * np.sum([total @ each.T for total, each in pairs], 0)
            size_factor = scale / doses.mean_dose
            table = size_factor * self._tabulate_curve(curve, errors, series, widening)
            table = table.set_axis(self._convert_lags(table.index)).reset_index(names="time")
            individuals = measure_individuals(curve, self.subject_codes)
            counts = {"subjects": len(individuals), "doses": individuals["doses"].sum()}
            labels = {
                "unit": self.records.units.get(name, ""),
                **counts,
                "mean_dose": doses.mean_dose,
            }
            summary = pd.DataFrame([labels | self._summarize_curve(curve, errors)])
            summary[["lower", "upper"]] *= size_factor
            for frame in (summary, individuals):
                frame["size"] *= size_factor
                frame["time_to_peak"] = self._convert_lags(frame["time_to_peak"]).clip(min=0)
                frame["duration"] *= self.step_size
            for frame in (table, summary, individuals):
                frame.insert(0, "name", doses.name)
                frame.insert(1, "channel", name)
            individuals.insert(0, "subject", self.subjects[individuals.index])
            yield table, summary, individuals

    def _convert_lags(self, lags: pd.Index | pd.Series) -> Floats:
        return (lags.to_numpy(float) - self.immediate) * self.step_size

    def _resample_scores(self, comparison: Comparison, scores: Floats) -> Floats:
        """Return (resample, column): the change in the sum of the (moment, column) `scores`."""
        owners = self.subject_codes[comparison.moments.owners]
        entries = np.ones(len(owners)), (owners, np.arange(len(owners)))
        return self.draws @ (sparse.csr_array(entries, (len(self.subjects), len(owners))) @ scores)

    def _tabulate_curve(
        self, curve: Curve, errors: Floats, series: Floats, widening: float
    ) -> pd.DataFrame:
        """Return response, lower, upper and unadjusted, indexed by lag."""
        comparison = curve.comparison
        moments, amounts = comparison.moments, comparison.amounts
        lags = np.arange(-(moments.horizon // 2), moments.horizon + 1)
        is_before = lags <= 0
        # Deviations from the mean so far, so that differences in level do not widen the intervals.
        deviations = moments.gather_lags(series, lags) - moments.average_windows(series)[:, -1:]
        scores = _score_differences(comparison, deviations[:, is_before])
        response = np.append(scores.sum(0), np.where(curve.is_supported, curve.values, np.nan))
        errors = np.hstack([widening * self._resample_scores(comparison, scores), errors])
        margin = stats.norm.ppf((1 + self.level) / 2) * errors.std(0)
        average = pd.DataFrame(deviations[amounts > 0], columns=lags).mean()
        unadjusted = (average - average[is_before].mean()) / amounts[amounts > 0].mean()
        limits = {"lower": response - margin, "upper": response + margin}
        return pd.DataFrame({"response": response, **limits, "unadjusted": unadjusted}, lags)

    def _summarize_curve(self, curve: Curve, errors: Floats) -> dict[str, float]:
        """The peak is a maximum over lags, so its interval is that of a simultaneous band."""
        size, peak, duration = measure_curve(curve.interpolate_values())
        margin, deviations = np.nan, errors.std(0).clip(min=1e-12)
        if not np.isnan(peak):
            ratios = np.abs(errors / deviations)[:, curve.is_supported].max(1)
            margin = np.quantile(ratios, self.level) * deviations[int(peak) - 1]
        limits = {"lower": size - margin, "upper": size + margin}
        return {"size": size, **limits, "time_to_peak": peak, "duration": duration}


def _score_differences(comparison: Comparison, values: Floats) -> Floats:
    """Return (moment, lag) terms whose sum is the difference of dosed from untreated `values`."""
    is_observed, values = ~np.isnan(values), np.nan_to_num(values)
    weights, contrasts = (
        is_observed * each[:, None] for each in (comparison.weights, comparison.contrasts)
    )
    centres = (weights * values).sum(0) / weights.sum(0).clip(min=1e-12)
    information = comparison.amounts @ contrasts
    return contrasts * (values - centres) / np.where(information > 0, information, np.nan)
