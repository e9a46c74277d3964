"""The coordinator's side of the second stage: `Predictor.fit`, from the sites' totals."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from cotd._utils.ragged import Floats
from cotd._utils.state import Arrays, State
from cotd.data.classes import choose_positive_index
from cotd.errors import DataError
from cotd.estimators.classifier import CoTDClassifier
from cotd.estimators.predictor import Predictor
from cotd.estimators.regressor import CoTDRegressor
from cotd.estimators.truncation import choose_boundaries
from cotd.features.covariates import MIN_SUBJECTS, RANGE_QUANTILES, CovariateCoding, widen_range
from cotd.features.description import mark_waveform_features
from cotd.federated import second_stage_sums as sums
from cotd.federated.aggregation import Federation
from cotd.federated.first_stage import compute_means
from cotd.federated.fixed_point import DEFAULT_DIGITS, WIDE_DIGITS
from cotd.federated.summaries import (
    BIN_WIDTH,
    STANDARD_GRID,
    STEP_GRID,
    estimate_scaling,
    expand_histogram,
    find_quantiles,
)
from cotd.heads.alarms import find_best_threshold
from cotd.heads.calibration import compute_wiener_gain
from cotd.heads.head import Head
from cotd.heads.ridge import PENALTIES, Ridge, build_standardization, choose_primal_relevance
from cotd.heads.routing import HeadRouter, ShortHead
from cotd.heads.tasks.base import FOLDS
from cotd.heads.tasks.regression import summarize_residuals

MIN_CLASS_SUBJECTS = FOLDS * MIN_SUBJECTS  # the sums of a class differ between the folds


class SecondStageFitter:
    """Sets the fitted attributes of `model`, which has `vae_`. `description` is the sites'."""

    def __init__(
        self, federation: Federation, model: Predictor, description: dict[str, Any]
    ) -> None:
        self.federation, self.model, self.description = federation, model, description
        self.state = State({"numeric": description["numeric"]}).with_children(
            vae=model.vae_.to_state()
        )

    def sum_terms(self, function: Any, digit_count: int = DEFAULT_DIGITS, **arrays: Any) -> Arrays:
        state = replace(self.state, arrays=self.state.arrays | arrays)
        return self.federation.sum_terms(function, state, digit_count)

    def fit(self) -> None:
        model, moments = self.model, self.sum_terms(sums.sum_label_moments, WIDE_DIGITS)
        model.by_step_ = self.description["by_step"]
        model.training_index_ = model.vae_.training_index_
        self._learn_label_coding(moments)
        model.covariates_ = self._fit_covariate_coding(moments["covariates"])
        boundaries, max_length = [1], None
        if not model.by_step_:
            boundaries = choose_boundaries(
                expand_histogram(moments["lengths"], STEP_GRID).astype(int)
            )
            # The end of the last bin that has a count, so that no training record is far longer.
            max_length = int(STEP_GRID[np.flatnonzero(moments["lengths"])[-1] + 1]) - 1
        coding = {name: vars(model)[name] for name in sums.LABEL_ATTRIBUTES if name in vars(model)}
        coding |= {"covariates": vars(model.covariates_), "boundaries": boundaries}
        self.state = self.state.with_children(coding=State(coding))
        ridge, weights = self._fit_ridge()
        heads = self._calibrate_heads(ridge, weights, int(moments["subject_count"]))
        model.router_ = HeadRouter(*heads, boundaries, 1, max_length)

    def _learn_label_coding(self, moments: Arrays) -> None:
        model = self.model
        if isinstance(model, CoTDRegressor):
            count, total, square_total = moments["labels"].tolist()
            model.label_mean_ = total / count
            model.label_scale_ = (square_total / count - model.label_mean_**2) ** 0.5
        elif isinstance(model, CoTDClassifier):
            model.classes_ = classes = np.array(self.description["classes"])
            for name, count in zip(classes.tolist(), moments["class_subjects"], strict=True):
                if count < MIN_CLASS_SUBJECTS:
                    problem = f"the sites have {count:.0f} subjects of class {name!r} in all"
                    raise DataError(f"{problem}; they need at least {MIN_CLASS_SUBJECTS}")
            counts = moments["class_counts"]
            model.positive_index_ = choose_positive_index(classes, counts, model.positive_class)
            model.horizon_, model.threshold_ = self.description["horizon"], None

    def _fit_covariate_coding(self, powers: Floats) -> CovariateCoding:
        numeric, scalings = {}, np.array(list(map(estimate_scaling, powers)))
        if names := self.description["numeric"]:
            totals = self.sum_terms(sums.sum_covariate_histograms, covariate_scaling=scalings)
            for name, counts, (centre, scale) in zip(
                names, totals["histograms"], scalings, strict=True
            ):
                standard = find_quantiles(counts, RANGE_QUANTILES, STANDARD_GRID) + BIN_WIDTH / 2
                numeric[name] = widen_range(*(centre + scale * np.nan_to_num(standard)).tolist())
        return CovariateCoding(numeric, self.description["categories"])

    def _fit_ridge(self) -> tuple[Ridge, Floats]:
        """Return the standardisation, and weights of shape (fold + 1, column, penalty, output)."""
        model, totals = self.model, self.sum_terms(sums.sum_feature_moments, WIDE_DIGITS)
        model.mean_terms_ = compute_means(totals, "mean_terms").astype(np.float32)
        centre = compute_means(totals, "mean")
        deviation = np.sqrt((compute_means(totals, "square") - centre**2).clip(min=0))
        features = [*model.vae_.list_features(model.by_step_), *model.covariates_.features]
        ridge = build_standardization(
            centre.astype(np.float32),
            deviation.astype(np.float32),
            ~mark_waveform_features(features),
        )
        self._share_ridge(ridge)
        totals = self.sum_terms(sums.sum_covariances)
        ridge = replace(ridge, abs_centre=compute_means(totals, "abs_centre").astype(np.float32))
        self._share_ridge(ridge)
        by_fold = (compute_means(totals, name) for name in ("covariances", "variances"))
        relevance = np.array(list(map(choose_primal_relevance, *by_fold, strict=True)))
        totals = self.sum_terms(sums.solve_ridge, relevance=relevance)
        return ridge, compute_means(totals, "weights")

    def _share_ridge(self, ridge: Ridge) -> None:
        self.state = self.state.with_children(ridge=State({}, ridge.to_arrays()))

    def _calibrate_heads(
        self, ridge: Ridge, weights: Floats, subject_count: int
    ) -> tuple[Head, list[ShortHead]]:
        """Choose the penalty, and give each range of lengths its own scale and bias.

        The first range is that of empty records, whose bias is the null to which all are shrunk.
        """
        totals = self.sum_terms(sums.calibrate_heads, fold_weights=weights[:FOLDS])
        penalty = totals["loss"][-1].argmin()
        weights, totals = weights[:, :, penalty], {k: v[:, penalty] for k, v in totals.items()}
        counts = totals["count"].clip(min=1)
        noise = len(self.federation.names) + np.log(len(PENALTIES))  # each site fits a scale
        gains = np.array([compute_wiener_gain(each, noise) for each in totals["signal"]])
        scales, biases = gains * totals["scale"] / counts, totals["bias"] / counts[:, None]
        main_weights = scales / scales[-1] if scales[-1] else np.zeros(len(scales))
        scales = main_weights * scales[-1]
        biases = biases[0] + gains[:, None] * (biases - biases[0])
        scoring: Any = {"fold_weights": weights[:FOLDS], "scales": scales, "biases": biases}
        curves = [np.zeros((2, 0))] * len(scales)
        if isinstance(self.model, CoTDRegressor):
            error_scales = np.sqrt(2 * totals["loss"] / counts).clip(min=1e-6)
            curves = self._estimate_distributions(scoring, error_scales, subject_count)
        if isinstance(self.model, CoTDClassifier) and self.model.horizon_ is not None:
            alarm_gains = self.sum_terms(sums.sum_alarm_gains, **scoring)["gains"]
            self.model.threshold_ = find_best_threshold(expit(STANDARD_GRID), alarm_gains)
        short_heads = []
        for main_weight, bias, curve in zip(main_weights[:-1], biases, curves, strict=False):
            offset = bias - main_weight * biases[-1]
            head = Head(np.zeros(0, np.intp), np.zeros(0), offset, distribution=curve)
            short_heads.append(ShortHead(head, float(main_weight)))
        columns, ridge = np.arange(len(ridge.centre)), replace(ridge, weights=weights[FOLDS])
        return Head(columns, scales[-1:], biases[-1], ridge, distribution=curves[-1]), short_heads

    def _estimate_distributions(
        self, scoring: Any, error_scales: Floats, subject_count: int
    ) -> list[Any]:
        totals = self.sum_terms(sums.sum_error_histograms, error_scales=error_scales, **scoring)
        clipped_share = (MIN_SUBJECTS - 1) * len(self.federation.names) / subject_count
        curves: list[Floats] = []
        for counts, scale in zip(totals["histograms"], error_scales, strict=True):
            if not counts.any():  # no site had cases for it, so it is the null head
                curves.append(curves[0])
                continue
            errors = expand_histogram(counts, STANDARD_GRID) + BIN_WIDTH / 2
            curve = summarize_residuals(scale * errors, subject_count)
            # An interval that reaches the clipped tails is infinite, instead of too narrow.
            curves.append(curve[:, np.abs(curve[0] - 0.5) <= 0.5 - clipped_share])
        return curves
