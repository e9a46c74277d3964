"""The doubly robust estimate, by DoubleML's interactive regression model."""

import warnings
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor

from cotd._utils.ragged import Floats, Indices, Mask
from cotd.causal.nuisance import FOLD_COUNT, CrossFitter
from cotd.causal.trials import Trial
from cotd.data.splits import assign_folds
from cotd.errors import DataError, format_list, import_extra

MAX_ODDS_RATIO = 50  # of a case's odds of treatment to the cohort's, or the reverse
MIN_OVERLAP, MIN_CONTRAST, MIN_ARM_CASES = 0.5, 0.15, 10
CLUSTERS_PER_FOLD = 40  # DoubleML's cost grows with the clusters, so subjects are merged into these
CONFOUNDER_STRENGTH = 0.03
NO_OVERLAP = "there is no overlap, so the effect cannot be estimated"


@dataclass(frozen=True)
class Scores:
    """Arrays have an entry for each case of the trial."""

    trial: Trial
    folds: Indices
    subject_codes: Indices
    propensities: Floats
    has_overlap: Mask
    outcomes: Floats  # less `offset` for the controls that are treated later
    predictions: Floats  # (2, case), of `outcomes` without and with the treatment
    offset: float = 0.0

    @classmethod
    def from_confounders(
        cls,
        trial: Trial,
        confounders: pd.DataFrame,
        outcomes: Floats,
        subjects: np.ndarray,
        seed: int,
    ) -> Scores:
        """Cross-fit the nuisance models, and refuse a trial without overlap."""
        is_treated, record_count = trial.is_treated, len(np.unique(trial.record_indices))
        folds = assign_folds(
            subjects, (is_treated | trial.is_treated_later).astype(int), FOLD_COUNT, seed
        )
        fitter = CrossFitter.from_cases(
            confounders.to_numpy(), 1.0 * is_treated, outcomes, folds, record_count
        )
        propensities = fitter.predict_propensities().clip(1e-6, 1 - 1e-6)
        has_overlap = _mark_overlap(trial, propensities, confounders)
        arrays = folds, pd.factorize(subjects)[0], propensities, has_overlap, outcomes
        scores = cls(trial, *arrays, fitter.predict_outcomes(outcomes))
        if not trial.is_treated_later.any():
            return scores
        if (contrast := scores.compute_contrast(has_overlap)) < MIN_CONTRAST:
            found = (
                f"{1 - contrast:.0%} of the controls that resemble the treated are treated later"
            )
            raise DataError(f"{NO_OVERLAP}: {found}")
        # A first estimate is subtracted from the controls that are treated later.
        weights = scores.compute_signed_weights()
        offset = weights @ (outcomes - scores.predictions[0]) / is_treated[has_overlap].sum()
        offset /= contrast
        outcomes = outcomes - offset * trial.is_treated_later
        return replace(
            scores, outcomes=outcomes, predictions=fitter.predict_outcomes(outcomes), offset=offset
        )

    def compute_signed_weights(self) -> Floats:
        """Return inverse probability weights: negative for controls, and zero without overlap."""
        weights = np.where(
            self.trial.is_treated, 1 / self.propensities, -1 / (1 - self.propensities)
        )
        return weights * self.has_overlap * (self.propensities if self.trial.has_risk_sets else 1)

    def compute_contrast(self, is_member: Mask) -> float:
        """Return the weighted share of these controls that are never treated."""
        weights = self.compute_signed_weights() * is_member * ~self.trial.is_treated
        return float(1 - weights @ self.trial.is_treated_later / weights.sum())

    def fit_model(self, is_member: Mask) -> Any:
        """Return the fitted `DoubleMLIRM` of the cases `is_member`, or None if they are too few."""
        doubleml, is_used = import_extra("doubleml", "causal"), is_member & self.has_overlap
        is_treated, subjects = self.trial.is_treated[is_used], self.subject_codes[is_used]
        is_untreated = ~is_treated & ~self.trial.is_treated_later[is_used]
        if min(len(set(subjects[mask])) for mask in (is_treated, is_untreated)) < MIN_ARM_CASES:
            return None
        folds = pd.factorize(self.folds[is_used])[0]
        clusters = folds * CLUSTERS_PER_FOLD + subjects % CLUSTERS_PER_FOLD
        has_clusters = len(set(subjects)) < len(subjects)
        columns = {"y": self.outcomes[is_used], "d": is_treated.astype(int), "x": 0.0}
        frame = pd.DataFrame(columns | {"cluster": clusters})
        data = doubleml.DoubleMLData(
            frame, "y", "d", ["x"], cluster_cols="cluster" if has_clusters else None
        )
        model = doubleml.DoubleMLIRM(
            data,
            DummyRegressor(),  # both learners give way to the external predictions
            DummyClassifier(),
            score="ATTE" if self.trial.has_risk_sets else "ATE",
            ps_processor_config=doubleml.utils.PSProcessorConfig(
                clipping_threshold=1e-6, extreme_threshold=1e-12
            ),
            draw_sample_splitting=False,
        )
        splits = [
            (np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(folds.max() + 1)
        ]
        cluster_splits = [tuple([np.unique(clusters[side])] for side in split) for split in splits]
        model.set_sample_splitting([splits], [cluster_splits] if has_clusters else None)
        predictions = zip(
            ("ml_g0", "ml_g1", "ml_m"), (*self.predictions, self.propensities), strict=True
        )
        external = {name: each[is_used, None] for name, each in predictions}
        with warnings.catch_warnings():
            # With a few large weights, DoubleML falls back on a second estimate of their variance.
            warnings.filterwarnings("ignore", "The estimated nu2")
            return model.fit(external_predictions={"d": external})

    def compute_interval(self, model: Any, is_member: Mask, level: float) -> dict[str, float]:
        """Return the estimate, lower, upper and standard_error of `fit_model(is_member)`."""
        estimate = error = np.nan
        if model is not None:
            estimate = self._convert_coefficient(model.coef[0], is_member)
            error = float(model.se[0]) / self.compute_contrast(is_member)
        margin = NormalDist().inv_cdf((1 + level) / 2) * error
        return {
            "estimate": estimate,
            "lower": estimate - margin,
            "upper": estimate + margin,
            "standard_error": error,
        }

    def _convert_coefficient(self, coefficient: float, is_member: Mask) -> float:
        """Solve for the effect that equals the coefficient when it is used as the `offset`."""
        return float(self.offset + (coefficient - self.offset) / self.compute_contrast(is_member))

    def compute_sensitivity(self, model: Any, level: float) -> pd.Series:
        """Bound the bias from an omitted confounder, for the model of all cases."""
        null = float(self.offset * (1 - self.compute_contrast(self.has_overlap)))
        strength = CONFOUNDER_STRENGTH
        # DoubleML's level is one-sided.
        model.sensitivity_analysis(strength, strength, level=(1 + level) / 2, null_hypothesis=null)
        results = model.sensitivity_params
        values = {
            "robustness_value": results["rv"][0],
            "interval_robustness_value": results["rva"][0],
        }
        bounds = {
            side: self._convert_coefficient(results["theta"][side][0], self.has_overlap)
            for side in ("lower", "upper")
        }
        return pd.Series(values | {"strength": strength} | bounds)


def _mark_overlap(trial: Trial, propensities: Floats, confounders: pd.DataFrame) -> Mask:
    """Mark the cases that could have been in either arm, or raise `DataError` if too few are."""
    is_treated = trial.is_treated
    ratios = propensities / (1 - propensities) * (~is_treated).sum() / is_treated.sum()
    # The effect on the treated needs no treated case like each control.
    has_overlap = (ratios < MAX_ODDS_RATIO) & ((ratios > 1 / MAX_ODDS_RATIO) | trial.has_risk_sets)
    shares = has_overlap[is_treated].mean(), has_overlap[~is_treated].mean()
    if min(shares) < MIN_OVERLAP:
        differences = (confounders[is_treated].mean() - confounders[~is_treated].mean()).abs()
        found = f"only {shares[0]:.0%} of the treated and {shares[1]:.0%} of the untreated"
        cause = f"The arms differ most in {format_list(differences.nlargest(3).index)}"
        raise DataError(f"{NO_OVERLAP}: {found} resemble the other arm. {cause}")
    return has_overlap
