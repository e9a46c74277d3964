"""Fitting a head's members in folds of subjects, and blending their out-of-fold scores."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.ragged import Floats, Mask, Matrix
from cotd._utils.state import Arrays
from cotd.features.description import SUM, Feature, mark_waveform_features
from cotd.heads.boosting import fit_forest
from cotd.heads.calibration import compute_shrinkage, fit_blend
from cotd.heads.head import Head
from cotd.heads.likelihood import MAX_DESIGN_CELLS, maximize_likelihood
from cotd.heads.ridge import Ridge, fit_ridge, fit_standardization
from cotd.heads.tasks.base import Targets
from cotd.heads.tree_folds import TreeFitter

MIN_CASES_TO_BOOST, MIN_TRIAL_CASES = 100, 1000
MIN_BOOSTING_GAIN = 0.002  # relative to the loss; a smaller gain only slows predictions
SUM_PRIOR = 8.0  # a waveform's sum has no error from the split into parts, so it is shrunk less


class Fit(NamedTuple):
    head: Head
    held_out: Floats  # (case, output): scores from members that were fitted without its subject


def shrink_to_null(fit: Fit, targets: Targets, candidate_count: int = 1) -> Fit:
    """Finish a head: discount its scores for their optimism, and estimate its distribution."""
    weight = compute_shrinkage(fit.held_out, targets, candidate_count)
    bias, held_out = (targets.shrink_scores(each, weight) for each in (fit.head.bias, fit.held_out))
    head = replace(fit.head, weights=weight * fit.head.weights, bias=bias)
    return Fit(replace(head, distribution=targets.estimate_distribution(held_out)), held_out)


def fit_ridge_member(features: Matrix, linear_only: Mask, targets: Targets) -> tuple[Ridge, Floats]:
    """Return a least-squares ridge regression, and its out-of-fold scores."""
    return fit_ridge(fit_standardization(features, ~linear_only), features, targets)


def can_boost(targets: Targets) -> bool:
    training_sets = (targets[targets.folds != fold] for fold in np.unique(targets.folds))
    is_large = len(targets) >= MIN_CASES_TO_BOOST
    return is_large and all(each.count_informative_subjects() for each in training_sets)


def _fit_linear_member(
    values: Matrix, features: list[Feature], targets: Targets, other_scores: list[Floats]
) -> tuple[Ridge, Floats]:
    """Return the ridge that blends best with `other_scores`, and its out-of-fold scores."""
    linear_only = mark_waveform_features(features)
    ridge = fit_standardization(values, ~linear_only)
    is_small = len(values) * ridge.width <= MAX_DESIGN_CELLS
    # Waveform features are collinear, which slows an iterative solver but not least squares.
    if is_small and not (linear_only.any() or targets.has_squared_loss):
        return maximize_likelihood(ridge, values, targets, other_scores)
    priors = np.ones(ridge.width, np.float32)
    priors[np.flatnonzero(linear_only & [each.source == SUM for each in features])] = SUM_PRIOR
    return fit_ridge(ridge, values, targets, other_scores, priors=priors)


def fit_head(
    values: Matrix, features: list[Feature], targets: Targets, store: CheckpointStore
) -> Fit:
    """Fit ridge regression, and add boosted trees if they reduce the out-of-fold loss."""
    fitter = TreeFitter.for_boosting(values, features, targets, store)
    # Without the waveform features, trees may be too weak to add anything.
    needs_trial, has_trees = mark_waveform_features(features).any(), can_boost(targets)
    other_scores = [fitter.fit_trees()[1]] if has_trees and not needs_trial else []

    def fit_ridge_arrays() -> Arrays:
        ridge, scores = _fit_linear_member(values, features, targets, other_scores)
        return ridge.to_arrays() | {"held_out": scores}

    arrays = store.load_or_compute("ridge", fit_ridge_arrays)
    scores, ridge = [arrays.pop("held_out")], Ridge.from_arrays(arrays)
    blend, boosted = fit_blend(scores, targets), None
    if has_trees and (not needs_trial or _do_trees_help(fitter, scores[0])):
        trees, tree_scores = fitter.fit_trees()
        joint_blend = fit_blend([*scores, tree_scores], targets)
        if joint_blend.loss < (1 - MIN_BOOSTING_GAIN) * blend.loss:
            blend, boosted, scores = joint_blend, trees, [*scores, tree_scores]
    head = Head(np.arange(len(features)), blend.weights, blend.bias, ridge, boosted)
    return Fit(head, blend.combine_scores(scores))


def _do_trees_help(fitter: TreeFitter, scores: Floats) -> bool:
    """In a large cohort, try them beside the ridge's `scores` on one fold before fitting all."""
    is_test = fitter.targets.folds == 0
    if is_test.sum() < MIN_TRIAL_CASES or not (test := fitter.targets[is_test]).is_learnable():
        return True
    members = [scores[is_test], fitter.fit_fold(0)[1]]
    joint_loss, ridge_loss = (fit_blend(each, test).loss for each in (members, members[:1]))
    return joint_loss < (1 - MIN_BOOSTING_GAIN) * ridge_loss


def fit_forest_head(features: Matrix, targets: Targets, store: CheckpointStore) -> Fit:
    """Fit the paper's head: a calibrated random forest."""
    columns = np.arange(features.shape[1])
    forest, scores = TreeFitter("forest", fit_forest, features, columns, targets, store).fit_trees()
    blend = fit_blend([scores], targets)
    head = Head(columns, blend.weights, blend.bias, forest=forest)
    return shrink_to_null(Fit(head, blend.combine_scores([scores])), targets)
