"""Contrasting the moments of doses with untreated moments that have a similar past.

A Poisson regression gives the dose that a moment's past predicts. The contrast is the dose minus
that prediction, so an untreated moment counts in proportion to how much it resembles a dosed one.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import d2_log_loss_score

from cotd._utils.ragged import Floats, Indices, Mask, enumerate_steps
from cotd.causal.doses import Doses
from cotd.causal.history import Moments
from cotd.data.records import Records
from cotd.errors import DataError, emit_warning

MIN_DOSES, MIN_HISTORY_STEPS = 10, 3
MAX_CANDIDATES, MIN_CONTROLS, CONTROLS_PER_DOSE = 60_000, 5_000, 5
MAX_CHANNELS, MAX_TRIGGERS = 5, 2
MIN_TRIGGER_DIFFERENCE = 0.25  # in standard deviations, between dosed and untreated moments
MIN_OBSERVED_SHARE, MIN_LEVEL_SHARE, LONG_HISTORY_HORIZONS = 0.25, 0.4, 30
PENALTY, BALANCE_PENALTY = 3.0, 1e-3  # on coefficients of standardised features
MIN_INFORMATION = 0.01  # the share of the doses' sum of squares that the past does not predict
MIN_RULE_SHARE = 0.5  # of the log loss of whether there is a dose, which the trigger explains
MIN_SIZE_INFORMATION = 20  # the sum of squares of the sizes, in mean doses, net of the past


@dataclass(frozen=True)
class Comparison:
    """Weighted moments of one treatment. Sums over them estimate sums over all moments."""

    doses: Doses
    moments: Moments
    contrasts: Floats  # the dose minus the predicted dose
    weights: Floats  # the predicted dose
    features: Floats  # (moment, feature), standardised, with a constant first
    channels: list[int]  # whose histories are among the features
    relative_trigger: int | None  # the channel whose departure from its level prompts doses

    @property
    def amounts(self) -> Floats:
        return self.doses.amounts[self.moments.rows]

    @property
    def has_controls(self) -> bool:
        return not self.amounts.all()

    def drop_controls(self) -> Comparison:
        """Return a comparison of larger with smaller doses that have a similar past."""
        is_dosed = self.amounts > 0
        amounts, weights = self.amounts[is_dosed], np.ones(is_dosed.sum())
        features = np.column_stack(
            [weights, _standardize_columns(self.features[is_dosed], weights)]
        )
        contrasts = amounts - features @ np.linalg.lstsq(features, amounts)[0]
        moments = replace(self.moments, rows=self.moments.rows[is_dosed])
        return Comparison(self.doses, moments, contrasts, weights, features, self.channels, None)

    def add_channel(self, channel: int, series: Floats) -> Comparison:
        """Return a copy whose features include the history of this channel."""
        if channel in self.channels:
            return self
        return self.add_features(self.moments.describe_channel(series))

    def add_features(self, features: Floats) -> Comparison:
        added = _standardize_columns(features, self.weights)
        return replace(self, features=np.hstack([self.features, added]))

    def _compute_gram(self, is_used: Mask) -> Floats:
        scaled = self.features[is_used] * np.sqrt(self.weights[is_used, None])
        return scaled.T @ scaled

    @cached_property
    def _total_gram(self) -> Floats:
        return self._compute_gram(np.ones(len(self.weights), bool))

    def balance_contrasts(self, is_used: Mask) -> tuple[Floats, Floats]:
        """Adjust the contrasts of the moments `is_used` to be orthogonal to the features.

        Returns:
            The contrasts, which are zero elsewhere, and the inverse weighted Gram matrix.
        """
        weights, contrasts = self.weights * is_used, self.contrasts * is_used
        if is_used.mean() > 0.5:  # the smaller set of moments is quicker to sum
            gram: Floats = self._total_gram - self._compute_gram(~is_used)
        else:
            gram = self._compute_gram(is_used)
        inverse = np.linalg.inv(gram + BALANCE_PENALTY * np.eye(len(gram)))
        correction = self.features @ (inverse @ (contrasts @ self.features))
        return contrasts - weights * correction, inverse


@dataclass(frozen=True)
class ComparisonBuilder:
    records: Records
    series: dict[int, Floats]  # standardised, for each channel that does not record a treatment
    treatments: list[Doses]
    horizon: int
    periods: list[float]
    rng: np.random.Generator

    def build_comparison(self, doses: Doses) -> Comparison:
        lengths = self.records.lengths
        steps = enumerate_steps(lengths)
        is_eligible = (steps >= MIN_HISTORY_STEPS - 1) & (steps < lengths.repeat(lengths) - 1)
        moments, _ = self._sample_moments(doses, is_eligible)
        channels, triggers = self._rank_channels(moments, doses.amounts[moments.rows] > 0)
        if triggers:
            # In a gap of the channel that prompts doses, the reason for a dose is unobserved.
            is_observed = is_eligible & ~np.isnan(self.series[triggers[0]])
            all_count, count = (
                np.count_nonzero(doses.amounts[m]) for m in (is_eligible, is_observed)
            )
            if count >= max(MIN_OBSERVED_SHARE * all_count, 2 * MIN_DOSES):
                is_eligible = is_observed
        moments, sample_weights = self._sample_moments(doses, is_eligible)
        amounts = doses.amounts[moments.rows]
        features = self._describe_moments(moments, doses, channels, triggers)
        # Dosed and untreated moments have equal weight in the scales.
        features = _standardize_columns(features, (amounts > 0) + (amounts > 0).mean())
        predicted = _fit_regression(features, amounts, sample_weights).predict(features)
        is_relative = bool(triggers) and _is_trigger_relative(
            moments, doses, self.series[triggers[0]], sample_weights
        )
        control_count = max(MIN_CONTROLS, CONTROLS_PER_DOSE * int(np.count_nonzero(amounts)))
        kept, factors = self._sample_controls(
            amounts > 0, sample_weights * predicted, control_count
        )
        factors *= sample_weights[kept]
        comparison = Comparison(
            doses,
            replace(moments, rows=moments.rows[kept]),
            factors * (amounts - predicted)[kept],
            factors * predicted[kept],
            np.column_stack([np.ones(len(kept)), features[kept]]),
            channels,
            triggers[0] if is_relative else None,
        )
        contrasts, _ = comparison.balance_contrasts(np.ones(len(kept), bool))
        if contrasts @ amounts[kept] < MIN_INFORMATION * (amounts @ amounts):
            problem = f"the past, or another treatment, determines the doses of {doses.name!r}"
            raise DataError(f"{problem}, so there is no untreated moment to compare them with")
        if is_relative and _is_timing_determined(
            moments, doses, self.series[triggers[0]], sample_weights
        ):
            return _compare_by_size(comparison)
        return comparison

    def _sample_moments(self, doses: Doses, is_eligible: Mask) -> tuple[Moments, Floats]:
        rows = np.flatnonzero(is_eligible)
        is_dosed = doses.amounts[rows] > 0
        if (count := int(is_dosed.sum())) < MIN_DOSES:
            problem = f"{doses.name!r} has {count} doses with {MIN_HISTORY_STEPS} steps before them"
            raise DataError(f"{problem}; at least {MIN_DOSES} are needed")
        if is_dosed.all():
            raise DataError(f"{doses.name!r} is given at every step, so no moment is untreated")
        kept, weights = self._sample_controls(is_dosed, np.ones(len(rows)), MAX_CANDIDATES)
        return Moments(self.records, rows[kept], self.horizon), weights

    def _sample_controls(self, is_dosed: Mask, sizes: Floats, count: int) -> tuple[Indices, Floats]:
        """Keep the dosed moments, and up to about `count` others in proportion to `sizes`.

        Returns:
            Their indices, and the inverse probabilities of being kept.
        """
        probabilities = np.where(is_dosed, 1, count * sizes / sizes[~is_dosed].sum()).clip(max=1)
        kept = np.flatnonzero(self.rng.random(len(sizes)) < probabilities)
        return kept, 1 / probabilities[kept]

    def _rank_channels(self, moments: Moments, is_dosed: Mask) -> tuple[list[int], list[int]]:
        """Return the channels that differ most before doses, and those that differ enough."""
        differences = {}
        for channel, series in self.series.items():
            means = moments.average_windows(series)
            measures = np.column_stack([means[:, :2], means[:, :1] - means[:, [2, 4, -1]]])
            shift = np.abs(measures[is_dosed].mean(0) - measures[~is_dosed].mean(0))
            differences[channel] = (shift / (measures.std(0) + 1e-6)).max()
        ranked = sorted(differences, key=differences.__getitem__, reverse=True)[:MAX_CHANNELS]
        limit = max(MIN_TRIGGER_DIFFERENCE, 3 / np.sqrt(is_dosed.sum()))
        return ranked, [
            channel for channel in ranked[:MAX_TRIGGERS] if differences[channel] > limit
        ]

    def _describe_moments(
        self, moments: Moments, doses: Doses, channels: list[int], triggers: list[int]
    ) -> Floats:
        blocks = [moments.describe_time(self.periods), moments.describe_doses(doses.amounts)[:, 1:]]
        for other in self.treatments:
            if other is not doses:
                blocks += [
                    moments.describe_doses(other.amounts),
                    np.sign(other.amounts[moments.rows]),
                ]
        blocks += [moments.describe_channel(self.series[channel]) for channel in channels]
        blocks += [moments.describe_trigger(self.series[each], doses.amounts) for each in triggers]
        return np.column_stack(blocks)


def _fit_regression(features: Floats, amounts: Floats, weights: Floats) -> PoissonRegressor:
    regression = PoissonRegressor(alpha=PENALTY / weights.sum(), solver="newton-cholesky", tol=1e-5)
    return regression.fit(features, amounts, weights)


def _describe_rule(moments: Moments, doses: Doses, series: Floats) -> Floats:
    """Return (moment, feature): the mean so far, the last four readings, and the earlier doses."""
    means = moments.average_windows(series)
    earlier_doses = moments.describe_doses(doses.amounts)[:, 1:]
    return np.column_stack([means[:, -1], means[:, :4], earlier_doses])


def _is_trigger_relative(moments: Moments, doses: Doses, series: Floats, weights: Floats) -> bool:
    """Test whether the mean so far offsets the recent readings in predicting a dose."""
    if np.median(moments.steps) > LONG_HISTORY_HORIZONS * moments.horizon:
        return False  # the mean so far is the level
    features = _describe_rule(moments, doses, series)
    level, *recent = _fit_regression(features, doses.amounts[moments.rows], weights).coef_[:5]
    return bool(-level * sum(recent) > MIN_LEVEL_SHARE * sum(recent) ** 2)


def _is_timing_determined(moments: Moments, doses: Doses, series: Floats, weights: Floats) -> bool:
    """Test whether the trigger nearly determines when doses are given, by McFadden's R-squared."""
    features, is_dosed = _describe_rule(moments, doses, series), doses.amounts[moments.rows] > 0
    regression = LogisticRegression(alpha=PENALTY, solver="newton-cholesky")
    probabilities = regression.fit(features, is_dosed, weights).predict_proba(features)
    return bool(d2_log_loss_score(is_dosed, probabilities, sample_weight=weights) > MIN_RULE_SHARE)


def _compare_by_size(comparison: Comparison) -> Comparison:
    """Drop the untreated moments, if the doses vary enough to be compared with one another.

    Under a strict rule on an unrecorded level, a similar moment is untreated only because that
    level differs, so the comparison with it is confounded however large the cohort is.
    """
    by_size = comparison.drop_controls()
    if by_size.contrasts @ by_size.amounts >= MIN_SIZE_INFORMATION:
        return by_size
    emit_warning(
        f"the response to {comparison.doses.name!r} may be biased: its doses follow a strict rule"
        " on each record's unrecorded level, and their sizes vary too little to be compared"
    )
    return comparison


def _standardize_columns(features: Floats, weights: Floats) -> Floats:
    """Scale to weighted mean zero and variance one, and drop the constant columns."""
    centred = features - weights @ features / weights.sum()
    scales = np.sqrt(weights @ centred**2 / weights.sum())
    return centred[:, scales > 1e-6] / scales[scales > 1e-6]
