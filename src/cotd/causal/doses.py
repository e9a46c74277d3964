"""Doses on the records' grid, from a table or from channels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.names import find_name
from cotd._utils.ragged import Floats, Indices
from cotd.causal.tables import DOSE_COLUMNS, NAME_COLUMNS, TreatmentTable, is_column_name
from cotd.data.classes import merge_spellings
from cotd.data.records import Records
from cotd.errors import DataError, emit_warning, format_count, format_list
from cotd.features.covariates import MIN_SUBJECTS
from cotd.io.parsing.numbers import read_numbers

MAX_NAMES = 12
DEFAULT_NAME = "treatment"


@dataclass(frozen=True)
class Doses:
    """One treatment. The series have a value for each row of the records, in mean doses."""

    name: str
    mean_dose: float
    amounts: Floats  # on the last step that precedes each dose
    exposures: Floats  # the same, but a dose between two steps is divided between them

    @classmethod
    def from_table(cls, name: str, table: pd.DataFrame, records: Records) -> Doses:
        owners, mean_dose = table["record"].to_numpy(), float(table["dose"].mean())
        fractions, steps = np.modf(table["position"].to_numpy())
        # A bin's mean lags its start by half a step, as a dose in the bin does on average.
        fractions *= not records.clock.binned
        rows, sizes = records.offsets[owners] + steps.astype(int), table["dose"] / mean_dose
        row_count = len(records.rows)
        delayed = np.bincount(rows, sizes * fractions, row_count)
        amounts = np.bincount(rows, sizes, row_count).astype(float)
        return cls(name, mean_dose, amounts, amounts - delayed + np.roll(delayed, 1))


def find_dose_channels(treatments: Any, records: Records) -> list[int]:
    """Return the indices of the channels that `treatments` names, or none if it is a table."""
    if not (isinstance(treatments, list | tuple) or is_column_name(treatments)):
        return []
    names = [treatments] if isinstance(treatments, str) else treatments
    indices = [find_name(n, records.channels) if isinstance(n, str) else None for n in names]
    if None in indices or not indices:
        problem = "treatments is not a table or a channel, nor a list of channels"
        raise DataError(f"{problem}; the data has {format_list(records.channels, 20)}")
    return [index for index in indices if index is not None]


def read_doses(treatments: Any, records: Records, immediate: bool) -> list[Doses]:
    """Read `treatments`. If `immediate`, the step of each dose already counts as after it."""
    if channels := find_dose_channels(treatments, records):
        table = pd.concat([_tabulate_channel(records, index) for index in channels])
    else:
        table = _parse_table(TreatmentTable.from_source(treatments, records))
    table = table[table["dose"] > 0]
    lengths = records.lengths[table["record"]]
    is_inside = table["position"].between(0, lengths, "left")
    if not is_inside.any():
        raise DataError("no positive dose falls within its record; check the ids and the times")
    if outside_count := int((~is_inside).sum()):
        emit_warning(f"{format_count(outside_count, 'dose')} fell outside the record's steps")
    table = table.assign(position=table["position"] - immediate)
    table = table[is_inside & table["position"].between(0, lengths - 1, "left")]
    if table.empty:
        raise DataError("no dose has a step of its record both before and after it")
    table = _drop_rare_names(table, records)
    if (name_count := table["name"].nunique()) > MAX_NAMES:
        raise DataError(f"there are {name_count} treatment names; the limit is {MAX_NAMES}")
    return [Doses.from_table(name, rows, records) for name, rows in table.groupby("name")]


def _tabulate_channel(records: Records, index: int) -> pd.DataFrame:
    name, values = records.channels[index], np.asarray(records.rows[:, index], float)
    if (values < 0).any():
        raise DataError(f"the channel {name!r} has negative values, which cannot be doses")
    rows: Indices = np.flatnonzero(values > 0)
    owners, steps = records.locate_rows(rows)
    columns = {"record": owners, "position": steps.astype(float), "dose": values[rows]}
    return pd.DataFrame(columns).assign(name=name)


def _parse_table(table: TreatmentTable) -> pd.DataFrame:
    sheet, time = table.sheet, table.find_time_column()
    if time is None:
        raise DataError(f"{sheet.title} needs a column 'time'; it has {format_list(sheet.names)}")
    name, dose = sheet.find_column(*NAME_COLUMNS), sheet.find_column(*DOSE_COLUMNS)
    unused = [column for column in table.value_columns if column not in (time, name, dose)]
    if unused and not (name and dose):
        advice = "a treatment's name goes in a column 'name', and its size in 'dose'"
        emit_warning(f"of {sheet.title}, did not use {format_list(unused)}; {advice}")
    positions = table.read_positions(time)
    frame = pd.DataFrame({"record": table.record_indices, "position": positions})
    frame = frame.assign(name=DEFAULT_NAME, dose=1.0)
    if name:
        codes, spellings = sheet.factorize_column(name)
        sheet.reject_rows((codes < 0) & ~np.isnan(positions), f"a treatment lacks its {name!r}")
        frame["name"] = np.array([*merge_spellings(spellings, codes[codes >= 0]), ""])[codes]
    if dose:
        numbers = read_numbers(sheet, [dose], table.options.decimal)[dose]
        is_unreadable = np.isin(np.arange(len(sheet)), [*numbers.unreadable, *numbers.bounds])
        sheet.reject_rows(
            is_unreadable | (numbers.values < 0), f"{dose!r} is negative or not a number"
        )
        sheet.reject_rows(np.isnan(positions) & (numbers.values > 0), "a dose lacks its time")
        # A treatment without any dose has doses of one.
        has_doses = pd.Series(numbers.values).notna().groupby(frame["name"]).transform("any")
        frame["dose"] = np.where(has_doses, numbers.values, 1.0)
        is_missing = frame["dose"].isna() & frame["position"].notna()
        sheet.reject_rows(is_missing.to_numpy(), f"a treatment lacks its {dose!r}")
    frame = frame.dropna()  # an untreated record may be listed without a time
    if repeat_count := int(frame[frame["dose"] > 0].duplicated().sum()):
        repeats = format_count(repeat_count, "dose")
        emit_warning(f"{repeats} repeated an earlier row of {sheet.title}, and were added to it")
    return frame


def _drop_rare_names(table: pd.DataFrame, records: Records) -> pd.DataFrame:
    """A name that few subjects have cannot be estimated, and could be a personal name."""
    subjects = pd.Series(records.subjects[table["record"]], table.index)
    min_count = min(MIN_SUBJECTS, subjects.nunique())
    is_common = subjects.groupby(table["name"].to_numpy()).transform("nunique") >= min_count
    if not is_common.any():
        problem = f"no treatment name is shared by {min_count} subjects"
        raise DataError(f"{problem}; the column of names must name the treatment, not the person")
    if rare_count := table["name"][~is_common].nunique():
        names = format_count(rare_count, "treatment name")
        emit_warning(f"left out {names} that fewer than {min_count} subjects have")
    return table[is_common]
