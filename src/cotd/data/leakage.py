"""Keeping a numeric or survival outcome out of the inputs that predict it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from cotd._utils.names import find_name, normalize_name
from cotd._utils.ragged import Floats, Mask
from cotd.data.cases import Cases
from cotd.data.records import Records
from cotd.errors import DataError, emit_warning, format_list

# The columns of the counting-process layout, in which each visit row describes what follows it.
INTERVAL_NAMES = frozenset({"start", "stop", "tstart", "tstop", "event", "status"})
SAMPLE_CELLS, MIN_CASE_COUNT, MIN_MATCH_COUNT, MAX_LEVELS = 2_000_000, 20, 5, 5
MIN_RANK_CORRELATION, MAX_CHANCE = 0.999, 1e-3
# How well a record's length may tell the lowest tenth of the labels from the rest.
MAX_TIME_LENGTH_AUC, MAX_VALUE_LENGTH_AUC, MIN_SCORE = 0.75, 0.95, 3.3


def check_lengths(cases: Cases, values: Floats, max_auc: float) -> None:
    """Raise `DataError` if the records end when their outcome occurs."""
    lengths = pd.Series(cases.records.observed_spans[1][cases.owners])
    is_low = pd.Series(values).rank().to_numpy() <= max(len(values) / 10, MIN_MATCH_COUNT)
    if not (pair_count := (low_count := is_low.sum()) * (~is_low).sum()):
        return
    # The Mann-Whitney statistic, and its standard deviation if lengths are unrelated to labels.
    auc = 1 - (lengths.rank()[is_low].sum() - low_count * (low_count + 1) / 2) / pair_count
    deviation = np.sqrt((len(values) + 1) / (12 * pair_count))
    if auc > max(max_auc, 0.5 + MIN_SCORE * deviation):
        finding = f"the records with the lowest labels are the shortest (AUC {auc:.2f})"
        remedy = "Read them with until (--until), and keep only those that last that long"
        raise DataError(f"record length gives the outcome away: {finding}. {remedy}")


def drop_outcome_inputs(cases: Cases, values: Floats, events: Floats | None = None) -> Cases:
    """Remove the channels and covariates that restate the labels, unless `include` names them.

    Args:
        cases: The labelled records.
        values: Their numbers, or their times.
        events: With times, 1 for an event or 0 for censoring.
    """
    records, stride = cases.records, cases.records.rows.size // SAMPLE_CELLS + 1
    sample = records[cases.owners[::stride]]
    values, events = values[::stride], None if events is None else events[::stride]
    names = []
    for name, last, is_constant, is_final in _summarize_inputs(sample):
        is_outcome = is_constant and _is_monotone(last, values)
        if events is not None:
            is_outcome |= normalize_name(name) in INTERVAL_NAMES and name in records.channels
            is_outcome |= is_constant and _determines_event(last, events)
            is_outcome |= _matches_times(last, values) or _marks_events(is_final, events)
        if (
            is_outcome
            and find_name(name, records.options.include if records.options else ()) is None
        ):
            names.append(name)
    if not names:
        return cases
    emit_warning(f"did not use inputs that restate the outcome: {format_list(names, 20)}")
    if set(records.channels) <= set(names):
        raise DataError(f"every channel restates the outcome: {format_list(records.channels)}")
    records = records.drop_inputs(names)
    if options := records.options:  # so that later files need not have them
        covariates = options.covariates and tuple(n for n in options.covariates if n not in names)
        update = {"exclude": (*options.exclude, *names), "covariates": covariates}
        records = replace(records, options=options.model_copy(update=update))
    return replace(cases, records=records)


def _summarize_inputs(records: Records) -> Iterator[tuple[str, pd.Series, bool, Mask]]:
    """Yield each input's name and last values, and whether it is constant within records.

    Last comes a mask of the records with a nonzero reading, if all such readings are final ones.
    """
    indices, nowhere = pd.RangeIndex(len(records)), np.zeros(len(records), bool)
    for name, column in records.covariates.items():
        yield name, column, True, nowhere
    if not records.named_channels:  # a model matches them by index, so none can be removed
        return
    frame, owners = pd.DataFrame(records.rows), records.get_record_indices()
    groups = frame.groupby(owners)
    last, is_constant = groups.last().reindex(indices), ~(groups.max() > groups.min()).any()
    is_final, nonzero_counts = last.abs() > 0, (frame.abs() > 0).sum()
    for index, name in enumerate(records.channels):
        is_marker = is_final[index].sum() == nonzero_counts[index] and (frame[index] == 0).any()
        yield name, last[index], is_constant[index], is_final[index].to_numpy() & is_marker


def _is_monotone(column: pd.Series, values: Floats) -> bool:
    if column.dtype.kind not in "fiu" or column.count() < MIN_CASE_COUNT or column.nunique() < 2:
        return False
    correlation = column.corr(pd.Series(values), method="spearman")
    return bool(abs(correlation) > MIN_RANK_CORRELATION)


def _determines_event(column: pd.Series, events: Floats) -> bool:
    """Whether each of a few levels has only events, or none."""
    shares = pd.Series(events).groupby(column.to_numpy()).mean()
    is_small = column.count() >= MIN_CASE_COUNT and len(shares) <= MAX_LEVELS
    return is_small and set(shares) == {0, 1}


def _matches_times(column: pd.Series, times: Floats) -> bool:
    """Whether it equals the time far more often than another record's time."""
    if column.dtype.kind not in "fiu":
        return False
    shuffled, numbers = np.random.default_rng(0).permutation(times), column.to_numpy(float)
    own, other = (np.isclose(numbers, each, 1e-6, 0).sum() for each in (times, shuffled))
    return bool(own >= max(len(times) / 50, MIN_MATCH_COUNT * (other + 1)))


def _marks_events(is_marked: Mask, events: Floats) -> bool:
    return bool(events[is_marked].all() and events.mean() ** is_marked.sum() < MAX_CHANCE)
