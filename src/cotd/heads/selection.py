"""Dropping the feature sources that only add noise, so that reasons name those that matter."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.ragged import Floats, Mask, Matrix
from cotd.features.description import SUM, Feature, mark_waveform_features
from cotd.heads.calibration import fit_blend
from cotd.heads.fitting import Fit, fit_head, fit_ridge_member, shrink_to_null
from cotd.heads.tasks.base import Targets

SCREENING_CASES = 1500
MAX_SELECTED_SOURCES = 2
MAX_GAIN_LOST = 0.1  # as a fraction of the gain of all sources over the null scores


class _ExcessLoss(NamedTuple):
    mean: float
    standard_error: float
    limit: float  # the largest acceptable mean

    def is_within_margin(self, tolerance: int) -> bool:
        """Test that the mean is within `tolerance` standard errors, and small."""
        return self.mean <= tolerance * min(self.standard_error, self.limit)

    def is_noninferior(self) -> bool:
        """Test the upper confidence bound. With few cases, some source looks best by chance."""
        return self.mean + 2 * self.standard_error <= self.limit


def select_feature_groups(
    values: Matrix, targets: Targets, store: CheckpointStore, features: list[Feature]
) -> Fit:
    """Fit a head on one or two sources if it predicts as well as all of them, or else on all."""
    linear_only = mark_waveform_features(features)
    sources = np.array([feature.source for feature in features])
    best = fit_head(values, features, targets, store)
    sample = targets.list_screening_cases(SCREENING_CASES)
    # Few cases cannot show that a waveform's sums are useless, so a subset must then be better.
    tolerance = -1 if (linear_only & (sources == SUM)).any() else 1
    if targets[sample].is_learnable():
        for mask in _screen_sources(values[sample], sources, linear_only, targets[sample]):
            subset_store = store.open_substore(f"with-{mask.sum()}-features")
            fit = fit_head(values[:, mask], list(compress(features, mask)), targets, subset_store)
            excess = _compute_excess_loss(fit.held_out, best.held_out, targets)
            if excess.is_within_margin(tolerance) and excess.is_noninferior():
                best = fit._replace(head=replace(fit.head, columns=np.flatnonzero(mask)))
                break
    return shrink_to_null(best, targets, MAX_SELECTED_SOURCES * len(set(sources)))


def _screen_sources(
    values: Matrix, sources: np.ndarray, linear_only: Mask, targets: Targets
) -> Iterator[Mask]:
    """Forward selection under ridge alone. Yield each mask that is nearly as good as all."""

    def compute_held_out_scores(mask: Mask) -> Floats:
        members = [fit_ridge_member(values[:, mask], linear_only[mask], targets)[1]]
        return fit_blend(members, targets).combine_scores(members)

    selected = np.zeros(len(sources), bool)
    full_scores = compute_held_out_scores(~selected)
    for _ in range(MAX_SELECTED_SOURCES):
        names = [name for name in dict.fromkeys(sources[~selected].tolist()) if name != SUM]
        masks = [selected | (sources == name) for name in names]
        scores = [compute_held_out_scores(mask) for mask in masks]
        best_index = int(np.argmax([targets.compute_gain(each) for each in scores]))
        selected = masks[best_index]
        if _compute_excess_loss(scores[best_index], full_scores, targets).is_within_margin(2):
            yield selected


def _compute_excess_loss(scores: Floats, reference: Floats, targets: Targets) -> _ExcessLoss:
    """The standard error counts cases, not subjects: a wider one would drop useful sources."""
    excess = targets.compute_losses(scores) - targets.compute_losses(reference)
    limit = MAX_GAIN_LOST * targets.compute_gain(reference)
    return _ExcessLoss(float(excess.mean()), float(excess.std() / np.sqrt(len(excess))), limit)
