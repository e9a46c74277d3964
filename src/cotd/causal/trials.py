"""The cases of an emulated trial: records cut at the time when they were, or were not, treated."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cotd._utils.ragged import Indices, Mask, concatenate_ranges
from cotd.causal.assignment import Assignment
from cotd.data.records import Records
from cotd.errors import DataError, emit_warning, format_count

MIN_ARM_SUBJECTS = 20
MIN_CONTROLS, MAX_CONTROLS = 3, 10  # for each treated record, where start times vary
# A record's trailing gap is not stored, so one that stops this near a cutoff may not have ended.
MIN_GAP_STEPS, GAP_SHARE = 2, 0.1


@dataclass(frozen=True)
class Trial:
    """Arrays of shape (case,). With `has_risk_sets`, a record may be a control several times."""

    record_indices: Indices
    cutoffs: Indices  # how many of the record's steps the case has
    is_treated: Mask
    is_treated_later: Mask
    has_risk_sets: bool

    def cut_records(self, records: Records) -> Records:
        """Return each case as a record of exactly its cutoff's length, without labels."""
        indices, cutoffs = self.record_indices, self.cutoffs
        counts = np.minimum(records.lengths[indices], cutoffs)
        rows = np.full((cutoffs.sum(), len(records.channels)), np.nan, records.rows.dtype)
        sources = concatenate_ranges(records.offsets[indices], counts)
        rows[concatenate_ranges(cutoffs.cumsum() - cutoffs, counts)] = records.rows[sources]
        labels: Any = dict.fromkeys(["record_labels", "step_labels", "durations"])
        return replace(records.head(0)[indices], rows=rows, lengths=cutoffs, **labels)


def build_trial(
    records: Records, assignment: Assignment, has_outcome: Mask, rng: np.random.Generator
) -> Trial:
    """Give every untreated case a cutoff like those of the treated ones."""
    flags, cutoffs = assignment.flags, assignment.cutoffs
    is_treated, is_used = flags == 1, np.ones(len(records), bool)
    is_used = _exclude_records(
        is_used, np.isnan(flags) | ~has_outcome, "whose treatment or outcome is unknown"
    )
    is_used = _exclude_records(is_used, cutoffs < 1, "with no step before the start of treatment")
    starts = np.unique(cutoffs[is_used & is_treated])
    is_undated = np.isnan(cutoffs)
    has_risk_sets = len(starts) > 1 and bool(is_undated[is_used].any())
    if has_risk_sets:
        cutoffs = np.where(is_treated, cutoffs, np.inf)
    elif len(starts):
        cutoffs = np.where(is_undated, starts[0], cutoffs)
    has_ended = np.isfinite(cutoffs) & ~_reaches_cutoff(records.lengths, cutoffs)
    is_used = _exclude_records(is_used, has_ended, "ending before the start of treatment")
    indices = np.flatnonzero(is_used & is_treated if has_risk_sets else is_used)
    case_cutoffs, is_treated_case = cutoffs[indices].astype(int), is_treated[indices]
    if has_risk_sets and len(indices):
        controls, times = _sample_risk_sets(
            records.lengths, np.where(is_used, cutoffs, 0), case_cutoffs, rng
        )
        indices, case_cutoffs = np.append(indices, controls), np.append(case_cutoffs, times)
        is_treated_case = np.append(is_treated_case, np.zeros(len(controls), bool))
    for arm, mask in (("treated", is_treated_case), ("untreated", ~is_treated[indices])):
        if (count := len(set(records.subjects[indices[mask]]))) < MIN_ARM_SUBJECTS:
            found = f"{format_count(count, f'{arm} subject')} can be compared"
            raise DataError(f"only {found}; overlap needs at least {MIN_ARM_SUBJECTS}")
    is_treated_later = is_treated[indices] & ~is_treated_case
    return Trial(indices, case_cutoffs, is_treated_case, is_treated_later, has_risk_sets)


def _exclude_records(is_used: Mask, is_excluded: Mask, reason: str) -> Mask:
    if count := int((is_used & is_excluded).sum()):
        emit_warning(f"left out {format_count(count, 'record')} {reason}")
    return is_used & ~is_excluded


def _reaches_cutoff(lengths: Indices, cutoffs: np.ndarray) -> Mask:
    return lengths + np.maximum(MIN_GAP_STEPS, GAP_SHARE * cutoffs) >= cutoffs


def _sample_risk_sets(
    lengths: Indices, starts: np.ndarray, cutoffs: Indices, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """For each of `cutoffs`, draw records whose `starts` are later. Return them with the cutoffs.

    Taking only records that are never treated would select on their future.
    """
    ratio = int(np.clip(3 * np.count_nonzero(starts) / len(cutoffs), MIN_CONTROLS, MAX_CONTROLS))
    controls, times = [], []
    for cutoff, count in zip(*np.unique(cutoffs, return_counts=True), strict=True):
        at_risk = np.flatnonzero((starts > cutoff) & _reaches_cutoff(lengths, cutoff))
        controls.append(rng.permutation(at_risk)[: ratio * count])
        times.append(np.full(len(controls[-1]), cutoff))
    return np.concatenate(controls), np.concatenate(times)
