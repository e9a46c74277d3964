"""Blocks of cases that are ready to predict: their feature rows, and the head for each."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cotd._utils.ragged import Floats, Indices, Matrix
from cotd.data.cases import Cases
from cotd.data.records import Records
from cotd.errors import DataError, emit_warning, format_count, format_list
from cotd.estimators.truncation import compute_prefix_features
from cotd.estimators.vae import CoTDVAE
from cotd.features.description import FeatureBatch
from cotd.heads.head import Head
from cotd.heads.routing import HeadRouter

MAX_LENGTH_RATIO = 1.5  # to the longest training record; a longer record is truncated


@dataclass(frozen=True)
class FeatureBlock:
    cases: Cases
    rows: Matrix  # (case, feature), with the covariates last
    terms: Matrix  # (case, sum, part)
    head_indices: Indices  # (case,)
    router: HeadRouter

    def __getitem__(self, selection: Any) -> FeatureBlock:
        names = "cases", "rows", "terms", "head_indices"
        return replace(self, **{name: getattr(self, name)[selection] for name in names})

    @cached_property
    def scores(self) -> Floats:
        """Shape (case, output)."""
        return self.router.apply_heads(Head.compute_scores, self.rows, self.head_indices)


def concatenate_scores(blocks: Iterable[FeatureBlock]) -> Floats:
    """Return the heads' scores for the cases in `blocks`, of shape (case, output)."""
    return np.concatenate([block.scores for block in blocks])


def _warn_about_records(ids: np.ndarray, message: str) -> None:
    if len(ids):
        emit_warning(f"{format_count(len(ids), 'record')} ({format_list(ids)}) {message}")


def _choose_lengths(records: Records, stops: Indices, router: HeadRouter) -> Indices:
    """Return the number of steps to predict from, given one past each record's last value."""
    limit = router.max_length or int(records.lengths.max())
    is_long = records.lengths > MAX_LENGTH_RATIO * limit
    _warn_about_records(
        records.ids[is_long & (stops > limit)],
        f"far exceeded the longest training record, so only the first {limit:,} steps were used",
    )
    _warn_about_records(
        records.ids[(stops > 0) & (stops < router.min_length)],
        f"had under {router.min_length:,} steps, for which this model's risks are not calibrated; "
        "refit it",
    )
    # The heads for short records were fitted without trailing gaps.
    is_truncated = (stops > 0) & (is_long | (stops < router.boundaries[-1]))
    return np.where(is_truncated, np.minimum(stops, limit), records.lengths)


class BlockBuilder:
    """Adds covariates to the features of `records`, and routes each case to its head."""

    def __init__(
        self, vae: CoTDVAE, router: HeadRouter, covariates: Matrix, records: Records, by_step: bool
    ) -> None:
        self.vae, self.router, self.records, self.by_step = vae, router, records, by_step
        if by_step and not len(records.rows):
            raise DataError("the records have no steps to predict for")
        self.covariates = covariates
        self.starts, self.stops = records.observed_spans
        message = "had no values, and got the base rate, adjusted for any covariates"
        _warn_about_records(records.ids[self.stops == 0], message)
        self.lengths = records.lengths if by_step else _choose_lengths(records, self.stops, router)

    def build_block(self, positions: Indices, batch: FeatureBatch) -> FeatureBlock:
        """`positions` and `batch` are as `CoTDVAE.iterate_features` yields them."""
        records, cases = self.records, Cases(self.records, self.by_step, positions)
        owners, lengths = cases.owners, self.lengths[cases.owners]
        if (is_cut := lengths != records.lengths[owners]).any():
            prefixes = compute_prefix_features(self.vae, records, owners[is_cut], lengths[is_cut])
            batch.values[is_cut], batch.terms[is_cut] = prefixes.values, prefixes.terms
        spans = cases.steps + 1 - self.starts[owners] if cases.by_step else self.stops[owners]
        rows = batch.append_columns(self.covariates[owners])
        head_indices = np.searchsorted(self.router.boundaries, spans, side="right")
        return FeatureBlock(cases, rows, batch.terms, head_indices, self.router)
