"""Which records were treated and when, from any of the forms that users hold this in."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from cotd._utils.durations import DurationLike, count_steps
from cotd._utils.names import find_name, format_key
from cotd._utils.ragged import Floats
from cotd.causal.tables import DOSE_COLUMNS, NAME_COLUMNS, TreatmentTable, is_column_name
from cotd.data.classes import BOOLEAN_NAMES, TRUE_NAMES, normalize_label
from cotd.data.frames import is_dataframe
from cotd.data.labels import join_labels
from cotd.data.records import Records
from cotd.errors import DataError, emit_warning, format_list, format_option
from cotd.io.parsing.numbers import MISSING, read_numbers

FLAG_COLUMNS = "treated", "flag", "exposed"
MAX_LENGTH_P_VALUE = 1e-3


@dataclass(frozen=True)
class Assignment:
    """Arrays of shape (record,)."""

    flags: Floats  # 1 for treated, 0 for untreated, and NaN for unknown
    cutoffs: Floats  # how many steps precede the start of treatment; NaN if none is given


def read_assignment(treatment: Any, records: Records, start: DurationLike | None) -> Assignment:
    if is_column_name(treatment):
        assignment = _read_column(treatment, records)
    elif isinstance(treatment, str | os.PathLike) or is_dataframe(treatment):
        assignment = _read_table(TreatmentTable.from_source(treatment, records))
    else:
        assignment = _read_values(treatment, records)
    flags, has_times = assignment.flags, not np.isnan(assignment.cutoffs).all()
    for flag, arm in enumerate(("untreated", "treated")):
        if not (flags == flag).any():
            advice = "Give a flag of 0 or 1, or a time that is empty for the untreated"
            raise DataError(f"no record is {arm}, so there is no overlap. {advice}")
    if has_times and start is not None:
        raise DataError("start is for a treatment that is given as flags, but this one has times")
    return (
        assignment
        if has_times
        else replace(assignment, cutoffs=_choose_cutoffs(flags, records, start))
    )


def _choose_cutoffs(flags: Floats, records: Records, start: DurationLike | None) -> Floats:
    if start is not None and start != "end":
        steps = np.round(count_steps(start, records.step, "start"), 6)
        return np.full(len(records), _count_earlier_steps(steps, records))
    advice = f"Give each treatment's time, or a common one such as {format_option('start', '24h')}"
    lengths = records.lengths[flags == 0], records.lengths[flags == 1]
    if ks_2samp(*lengths, method="asymp").pvalue < MAX_LENGTH_P_VALUE:
        means = " and ".join(f"{each.mean():.1f}" for each in lengths)
        problem = f"untreated and treated records have {means} steps on average"
        raise DataError(f"{problem}, so a record's length gives its treatment away. {advice}")
    if start is None and not (
        records.options and (records.options.until or records.options.lookback)
    ):
        problem = "the treatment has no times, so every record is taken to end before it starts"
        emit_warning(f"{problem}. {advice}; or confirm with {format_option('start', 'end')}")
    return records.lengths.astype(float)


def _count_earlier_steps(positions: Any, records: Records) -> Floats:
    """A bin must end by the time; a regular reading may be up to half a step late."""
    return np.floor(positions + (0 if records.clock.binned else 0.5))


def _read_column(name: str, records: Records) -> Assignment:
    names = list(records.covariates.columns)
    if (index := find_name(name, names)) is not None:
        return _read_values(records.covariates.iloc[:, index].to_numpy(), records)
    if (channel := find_name(name, records.channels)) is None:
        found = format_list([*names, *records.channels], 20)
        raise DataError(
            f"treatment {name!r} is not a table, a covariate or a channel; the data has {found}"
        )
    owners, steps = records.locate_rows(np.flatnonzero(records.rows[:, channel] > 0))
    cutoffs = np.full(len(records), np.nan)
    np.fmin.at(cutoffs, owners, steps)
    return Assignment(1.0 * ~np.isnan(cutoffs), cutoffs)


def _read_values(treatment: Any, records: Records) -> Assignment:
    """Read one flag or time for each record, in record order or by id."""
    if treatment is None or np.isscalar(treatment):
        expected = "a flag or a time for each record, a table, or the name of a column"
        raise DataError(f"treatment is {treatment!r}; it must be {expected}")
    if isinstance(treatment, np.ndarray) and treatment.dtype.kind in "Mm":
        treatment = pd.Series(treatment.ravel())
    try:
        values = pd.Series(list(join_labels(records, treatment))).replace(np.inf, np.nan)
    except DataError as error:
        raise DataError(f"cannot join the treatment to the records: {error}") from None
    frame = pd.DataFrame({"id": records.id_index.map(format_key), "value": values})
    table = TreatmentTable.from_source(frame, records)
    if values.isna().all() or _parse_flags(table, "value") is not None:
        return _build_assignment(table, None, "value")
    return _build_assignment(table, "value", None)


def _parse_flags(table: TreatmentTable, column: str) -> Floats | None:
    """Return a column as 1, 0 and NaN, or None if it is not boolean."""
    codes, texts = table.sheet.factorize_column(column)
    names = list(map(normalize_label, texts))
    if not all(name in BOOLEAN_NAMES or name in MISSING for name in names):
        return None
    values = [name in TRUE_NAMES if name in BOOLEAN_NAMES else np.nan for name in names]
    return np.array([*values, np.nan], float)[codes]


def _read_table(table: TreatmentTable) -> Assignment:
    sheet, time = table.sheet, table.find_time_column()
    others = [name for name in table.value_columns if name != time]
    flag = sheet.find_column(*FLAG_COLUMNS)
    if flag is not None and _parse_flags(table, flag) is None:
        raise DataError(f"{flag!r} of {sheet.title} must be 1 or 0, true or false, or yes or no")
    # Beside a time, a column of 0 and 1 under another name may be an outcome.
    other = others[0] if time is None and len(others) == 1 else sheet.find_column("treatment")
    if flag is None and other is not None and _parse_flags(table, other) is not None:
        flag = other
    if time is None and flag is None:
        expected = "a column 'time', or a column 'treated' of 0 and 1"
        raise DataError(f"{sheet.title} needs {expected}; it has {format_list(sheet.names)}")
    name, dose = sheet.find_column(*NAME_COLUMNS), sheet.find_column(*DOSE_COLUMNS)
    names = sheet.factorize_column(name)[1] if name and name != flag else []
    if (count := len(set(map(normalize_label, names)))) > 1:
        problem = f"{name!r} of {sheet.title} has {count} values"
        raise DataError(f"{problem}; keep the rows of one treatment, or drop that column")
    if dose is not None and flag is None:  # a dose of zero is no treatment
        table = table.filter_rows(
            read_numbers(sheet, [dose], table.options.decimal)[dose].values != 0
        )
    return _build_assignment(table, time, flag)


def _build_assignment(table: TreatmentTable, time: str | None, flag: str | None) -> Assignment:
    """Without a flag, a record is treated if it has a time. Its earliest time is the start."""
    records, cutoffs = table.records, np.full(len(table.records), np.nan)
    if time is not None:
        np.fmin.at(
            cutoffs, table.record_indices, _count_earlier_steps(table.read_positions(time), records)
        )
    flags = 1.0 * ~np.isnan(cutoffs)
    if flag is None:
        return Assignment(flags, cutoffs)
    by_record = pd.Series(_parse_flags(table, flag)).groupby(table.record_indices)
    if len(conflicts := by_record.nunique().loc[lambda counts: counts > 1].index):
        problem = f"{flag!r} is both true and false for {format_list(records.ids[conflicts])}"
        raise DataError(f"{problem}; give one row for each record, with the start of treatment")
    flags = by_record.max().reindex(range(len(records))).to_numpy()
    if time is not None and not (flags == 0).any():  # the table lists only the treated
        flags = np.nan_to_num(flags)
    if time is not None and (lacks_time := (flags == 1) & np.isnan(cutoffs)).any():
        raise DataError(f"{format_list(records.ids[lacks_time])} are treated, but have no {time!r}")
    return Assignment(flags, cutoffs)
