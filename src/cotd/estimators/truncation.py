"""Heads for records that are shorter than those in training, fitted on truncated copies."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.distributed import run_on_rank_zero
from cotd._utils.ragged import Floats, Indices, Matrix
from cotd._utils.spool import Spool
from cotd._utils.state import Arrays
from cotd.data.records import Records
from cotd.estimators.examples import TrainingSet
from cotd.estimators.vae import CoTDVAE
from cotd.features.description import FeatureBatch, mark_waveform_features
from cotd.heads.fitting import Fit
from cotd.heads.head import Head
from cotd.heads.routing import HeadRouter, ShortHead, fit_short_head
from cotd.heads.tasks.base import Subsample
from cotd.pipeline.streaming import Stream

BOUNDARY_FRACTIONS = (0.1, 0.25, 0.5, 0.7, 1.0)
MIN_SAMPLE, MAX_SAMPLE, MAX_SAMPLE_CELLS = 50, 800, 8_000_000  # for each head
MAX_COVARIATE_SAMPLE = 20_000


def compute_prefix_features(
    vae: CoTDVAE, records: Records, indices: Indices, lengths: Indices
) -> FeatureBatch:
    """Compute the features of the first `lengths` steps of the records at `indices`."""
    spool = Spool(records.rows, (int(lengths.sum()), len(records.channels)), records.rows.dtype)
    for offset, length in zip(records.offsets[indices], lengths, strict=True):
        spool.append_rows(records.rows[offset : offset + length])
    prefixes = replace(records.head(0)[indices], rows=spool.to_array(), lengths=lengths)
    blocks = list(vae.iterate_features(Stream(prefixes, vae.scaling_, is_checked=True)))
    return FeatureBatch.from_groups([batch for _, batch in blocks], [group for group, _ in blocks])


def choose_boundaries(lengths: Indices) -> list[int]:
    """Return the lengths at which the head changes, given the training records' lengths."""
    if not lengths.any():
        return [1]
    first, fifth = np.percentile(lengths[lengths > 0], [1, 5])
    limit = max(first, 0.9 * fifth)  # a few outliers do not make their lengths typical
    return sorted({1, *(max(int(limit * fraction), 1) for fraction in BOUNDARY_FRACTIONS)})


def stack_training_scores(fit: Fit, values: Matrix, indices: Indices, case_count: int) -> Floats:
    """Return (case, output, 2): the out-of-fold scores, and the in-sample scores' excess over them.

    `values` are the features of the cases at `indices`. Both are zero for the other cases.
    """
    scores = np.zeros((case_count, len(fit.head.bias), 2))
    scores[indices] = np.stack([fit.held_out, fit.head.compute_scores(values) - fit.held_out], -1)
    return scores


def _remove_leakage(scores: Floats, training_scores: Floats) -> Floats:
    """Subtract the in-sample excess that remains in the `scores` of truncated training records.

    The remaining fraction is its coefficient in a regression on `training_scores`.
    """
    design = (training_scores - training_scores.mean(0)).reshape(-1, 2)
    fraction = np.linalg.lstsq(design, scores.ravel())[0][1]
    return scores - fraction.clip(0, 1) * training_scores[..., 1]


def sample_range_cases(training: TrainingSet, start: int, stop: int) -> Subsample | None:
    """Sample the cases for the head of lengths `start` to `stop` - 1. None if too few remain."""
    eligible = np.flatnonzero(training.lengths >= start)
    if not training.targets[eligible].is_learnable():
        return None
    channel_count = len(training.cases.records.channels)
    size = np.clip(MAX_SAMPLE_CELLS // (stop * channel_count), MIN_SAMPLE, MAX_SAMPLE)
    size = size if start else MAX_COVARIATE_SAMPLE
    indices, log_rates = training.targets[eligible].draw_subsample(size)
    is_learnable = training.targets[eligible[indices]].is_learnable()
    return Subsample(eligible[indices], log_rates) if is_learnable else None


def compute_truncated_rows(training: TrainingSet, sample: Indices, start: int, stop: int) -> Matrix:
    """Return the features of the cases at `sample`, cut to random lengths in that range."""
    owners = training.cases[sample].owners
    lengths = np.random.default_rng(training.targets.seed).integers(start, stop, len(sample))
    lengths = lengths.clip(max=training.lengths[sample])
    batch = compute_prefix_features(training.vae, training.cases.records, owners, lengths)
    return batch.append_columns(training.covariates[owners])


@dataclass(frozen=True)
class ShortHeadFitter:
    training: TrainingSet
    main_head: Head
    training_scores: Floats  # see `stack_training_scores`

    def fit_heads(self, boundaries: list[int], store: CheckpointStore) -> list[ShortHead]:
        """Fit a head for the lengths below each of `boundaries`."""
        targets = self.training.targets
        null_head = Head(np.zeros(0, np.intp), np.zeros(0), targets.null_scores)
        distribution = targets.estimate_distribution(np.tile(null_head.bias, (len(targets), 1)))
        fallback = ShortHead(replace(null_head, distribution=distribution))

        def fit_arrays(start: int, stop: int) -> Arrays:
            return (self._fit_range(start, stop) or fallback).to_arrays()

        jobs = {f"length-{a}": partial(fit_arrays, a, b) for a, b in pairwise([0, *boundaries])}
        return [ShortHead.from_arrays(store.load_or_compute(*job)) for job in jobs.items()]

    def adapt_heads(self, router: HeadRouter) -> list[ShortHead]:
        """Correct each of `router.short_heads` with the cases that are long enough for it."""
        ranges = zip(pairwise([0, *router.boundaries]), router.short_heads, strict=True)
        return [self._fit_range(start, stop, head) or head for (start, stop), head in ranges]

    def _fit_range(self, start: int, stop: int, old: ShortHead | None = None) -> ShortHead | None:
        """Fit on lengths drawn uniformly from `start` to `stop` - 1. None if there is no data."""
        training = self.training
        if (subsample := sample_range_cases(training, start, stop)) is None:
            return None
        sample, log_rates = subsample
        targets, owners = training.targets[sample], training.cases[sample].owners
        values = training.covariates[owners]
        if not (start or values.size or old):
            return None
        if start:
            rows = compute_truncated_rows(training, sample, start, stop)
            columns = np.flatnonzero(~mark_waveform_features(training.features))
            values, scores = rows[:, columns], self.main_head.compute_scores(rows)
            scores = _remove_leakage(scores, self.training_scores[sample])
        else:
            columns = np.flatnonzero([each.source == "covariate" for each in training.features])
            scores = np.zeros(targets.responses.shape)
        fit = partial(fit_short_head, values, columns, scores, targets, log_rates, old)
        return run_on_rank_zero(fit)
