"""Correcting a fitted head with labels from another site."""

from dataclasses import replace

import numpy as np

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.ragged import Floats, Mask, Matrix
from cotd.features.description import Feature, mark_waveform_features
from cotd.heads.calibration import fit_blend
from cotd.heads.fitting import Fit, can_boost
from cotd.heads.head import Head
from cotd.heads.ridge import Ridge, fit_ridge, fit_standardization
from cotd.heads.tasks.base import Targets
from cotd.heads.tree_folds import TreeFitter
from cotd.heads.trees import Trees

# With this many subjects of the rarest outcome, the site's labels and the old head weigh equally.
PRIOR_SUBJECTS = 20


def compute_site_weight(targets: Targets) -> float:
    """Return the weight, from 0 to 1, of the site's fit against the old head."""
    subject_count = targets.count_informative_subjects()
    return subject_count / (subject_count + PRIOR_SUBJECTS)


def adapt_distribution(old: Floats, site: Floats, site_weight: float) -> Floats:
    """Move the `old` curve toward the `site`'s. Past the site's ends, their difference is held."""
    if not old.size:
        return old
    difference, points = site[1] - np.interp(site[0], *old), np.union1d(old[0], site[0])
    values = np.interp(points, *old) + site_weight * np.interp(points, site[0], difference)
    return np.stack([points, np.maximum.accumulate(values)])


def _extend_to_all_features(head: Head, features: Matrix, linear_only: Mask) -> Head:
    """Add zero weights for the sources that selection dropped, which may matter at this site."""
    columns, old = np.arange(features.shape[1]), head.ridge
    if old is None or len(head.columns) == len(columns):
        return head
    new = fit_standardization(features, ~linear_only & ~np.isin(columns, head.columns))
    new.centre[head.columns], new.scale[head.columns] = old.centre, old.scale
    abs_columns = np.append(head.columns[old.abs_columns], new.abs_columns)
    weights = np.zeros((len(columns) + len(abs_columns), len(head.bias)))
    weights[np.append(head.columns, len(columns) + np.arange(len(old.abs_columns)))] = old.weights
    abs_centre = np.append(old.abs_centre, new.abs_centre)
    ridge = Ridge(new.centre, new.scale, abs_columns, abs_centre, weights)
    trees = head.boosted and head.boosted.map_columns(head.columns)
    return replace(head, columns=columns, ridge=ridge, boosted=trees)


def adapt_head(head: Head, values: Matrix, features: list[Feature], targets: Targets) -> Fit:
    """Blend the head with a ridge fit to its residuals, and the site's own trees.

    A forest's scores are not additive, so that head is only recalibrated.
    """
    head = _extend_to_all_features(head, values, mark_waveform_features(features))
    old_scores = head.compute_scores(values)
    scores, ridge, trees = [old_scores], None, None
    if head.ridge is not None:
        residuals = targets.compute_residuals(old_scores)
        ridge, ridge_scores = fit_ridge(head.ridge, values, targets, [old_scores], residuals)
        scores.append(ridge_scores)
        if can_boost(targets):
            fitter = TreeFitter.for_boosting(values, features, targets, CheckpointStore())
            trees, tree_scores = fitter.fit_trees()
            scores.append(tree_scores)
    blend, site_weight = fit_blend(scores, targets), compute_site_weight(targets)
    weights = site_weight * blend.weights + (1 - site_weight) * np.eye(len(scores))[0]
    blend = blend._replace(weights=weights, bias=site_weight * blend.bias)
    old_weights, held_out = weights[0] * head.weights, blend.combine_scores(scores)
    distribution = targets.estimate_distribution(held_out)
    adapted = replace(
        head,
        weights=old_weights,
        bias=weights[0] * head.bias + blend.bias,
        distribution=adapt_distribution(head.distribution, distribution, site_weight),
    )
    if head.ridge is None or ridge is None:
        return Fit(adapted, held_out)
    ridge = replace(ridge, weights=old_weights[0] * head.ridge.weights + weights[1] * ridge.weights)
    weighted = (head.boosted, old_weights[-1]), (trees, weights[-1])
    ensembles = [e for each, w in weighted if each for e in each.scale_scores(w).ensembles]
    boosted = Trees(ensembles) if ensembles else None
    unit_weights = np.ones(1 + bool(ensembles))
    return Fit(replace(adapted, weights=unit_weights, ridge=ridge, boosted=boosted), held_out)
