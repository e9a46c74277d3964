"""Summary statistics of a cohort, for `cotd inspect` and for the report."""

import numpy as np
import pandas as pd

from cotd._utils.durations import format_duration
from cotd._utils.spool import iterate_row_blocks
from cotd.config import ReadOptions
from cotd.data.records import Records
from cotd.errors import format_list

MAX_LISTED_CLASSES = 12
MEDIAN_CELLS = 20_000_000  # a larger cohort's medians are computed from a sample


def _summarize_range(values: pd.Series) -> str:
    numbers = values.min(), values.max(), values.median()
    return "{} to {}, median {}".format(
        *map(str if values.dtype.kind == "m" else "{:g}".format, numbers)
    )


def _summarize_labels(labels: pd.Series) -> str:
    counts = labels.value_counts(dropna=False)
    if len(counts) > MAX_LISTED_CLASSES and labels.dropna().infer_objects().dtype.kind in "fiu":
        return f"{_summarize_range(labels.astype(float))}; {labels.isna().sum():,} unlabelled"
    entries = [f"{'unlabelled' if pd.isna(k) else k}: {n:,}" for k, n in counts.items()]
    return ", ".join(entries[:MAX_LISTED_CLASSES])


def summarize_cohort(records: Records) -> dict[str, str]:
    lengths, median = records.lengths, np.median(records.lengths)
    summary = {
        "records": f"{len(records):,} ({format_list(records.ids, 3)})",
        "subjects": f"{len(set(records.subjects)):,}",
        "step": "one row" if records.step is None else format_duration(records.step),
        "lengths": f"{lengths.min():,} to {lengths.max():,} steps, median {median:,.0f}",
    }
    if records.clock.has_timestamps and len(nonempty := np.flatnonzero(lengths)):
        first = records.clock.get_start_times(nonempty, np.zeros_like(nonempty))
        last = records.clock.get_start_times(nonempty, lengths[nonempty] - 1)
        summary["times"] = f"{first.min()} to {last.max()}"
    if len(records.covariates.columns):
        summary["covariates"] = format_list(records.covariates.columns, 20)
    if records.has_labels:
        by_step = records.record_labels is None
        labels = pd.Series(records.labels["label"] if by_step else records.record_labels)
        summary["labels"] = _summarize_labels(labels) + " (by step)" * by_step
    if records.durations is not None:
        summary["follow-up"] = _summarize_range(pd.Series(records.durations))
    return summary


def compute_coverage(records: Records) -> np.ndarray:
    """Return the share of records in which each channel has a value.

    A rate or an indicator counts only where it is not zero.
    """
    options = records.options or ReadOptions()
    ignores_zero = np.array(list(map(options.is_zero_when_absent, records.channels)))
    is_covered, start = np.zeros((len(records), len(records.channels)), bool), 0
    for block in iterate_row_blocks(records.rows):
        indices, _ = records.locate_rows(start + np.arange(len(block)))
        owners, offsets = np.unique(indices, return_index=True)
        is_present = ~np.isnan(block) & ~((block == 0) & ignores_zero)
        is_covered[owners] |= np.logical_or.reduceat(is_present, offsets)
        start += len(block)
    return is_covered.mean(0)


def summarize_channels(records: Records) -> pd.DataFrame:
    low, high = np.full((2, len(records.channels)), np.nan)
    missing_counts = np.zeros(len(records.channels))
    for block in iterate_row_blocks(records.rows):
        low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
        missing_counts += np.isnan(block).sum(0)
    sample = records.rows[:: records.rows.size // MEDIAN_CELLS | 1]
    observed_columns = (column[~np.isnan(column)] for column in sample.T)
    medians = [np.median(values) if len(values) else np.nan for values in observed_columns]
    fractions = missing_counts / len(records.rows) if len(records.rows) else np.ones(len(low))
    units = [records.units.get(name, "") for name in records.channels]
    table = pd.DataFrame({"channel": records.channels, "unit": units})
    return table.assign(min=low, median=medians, max=high, missing=[f"{f:.1%}" for f in fractions])
