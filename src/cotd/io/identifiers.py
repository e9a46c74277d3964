"""Identifier columns, which are never inputs, and the subjects that they define."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cotd._utils.names import find_name, format_key, split_words
from cotd.config import ReadOptions
from cotd.data.records import Records
from cotd.errors import DataError, format_list, format_option
from cotd.io.notes import Notes
from cotd.io.parsing.numbers import MISSING
from cotd.io.sheet import Sheet

# The patterns match whole words, so "lipid" is not an identifier.
_SUFFIX = " ?(id|identifier|uuid|no|nr|nbr|num|number|nummer|code|key|#)"
_PERSON = "(patient|subject|subj|participant|person)"
PERSON_ID = re.compile(
    rf"(id )?{_PERSON}|(.+ |u)?({_PERSON}|pat|pt|patienten|volunteer|mrn){_SUFFIX}"
    r"|(.+ )?(mrn|ssn)|unique ?pid|(nhs|hospital|medical record) ?(no|num|number)"
)
# These never show that two records belong to one person.
UNRELATED_ID = re.compile(
    r"(.+ )?(site|hospital|cent(er|re)|ward|unit|room|bed|device|sensor|caregiver|provider|item"
    rf"|order|specimen|type|concept|row|line){_SUFFIX}|row|index|level 0|stay|record|encounter"
)
RECORD_ID = re.compile(
    rf".*(stay|hadm|admission|encounter|visit|episode|case|record|account|study){_SUFFIX}"
)
OTHER_ID = re.compile(
    rf"(.+ )?(id|identifier|uuid|guid)|id .+|pid|eid|csn|{_PERSON} ?name|{RECORD_ID.pattern}"
)
COUNTER_NAME = re.compile(r"x|(x|v|column)? ?1|n|(s|sr|sl)? ?no|nr|#|number|obs|line|sample|seq")
SAMPLE_ROWS = 10_000


@dataclass(frozen=True)
class KeyedSheet:
    """A sheet, with the index into `ids` of each row."""

    sheet: Sheet
    record: np.ndarray
    ids: list[str]

    def reduce_constant(self, values: np.ndarray, name: str, advice: str) -> pd.Series:
        """Return each record's value, which must be the same in all of its rows."""
        first, varying_ids = reduce_by_record(values, self.record, self.ids)
        if varying_ids:
            raise DataError(f"{name} changes within record {format_list(varying_ids, 3)}{advice}")
        return first


@dataclass(frozen=True)
class IdColumn:
    """An identifier column that may define the subjects."""

    name: str
    values: pd.Series  # the first value in each record, indexed by record id
    varying_ids: list[str]  # records with more than one value


def is_identifier(name: str) -> bool:
    words = split_words(name)
    return any(pattern.fullmatch(words) for pattern in (PERSON_ID, UNRELATED_ID, OTHER_ID))


def find_identifiers(sheet: Sheet, keys: Sequence[str | None], subject: str | None) -> list[str]:
    """List the identifier and row-number columns, other than the columns in `keys`."""
    subject = sheet.find_column(subject)
    names = [name for name in sheet.names if is_identifier(name) or name == subject]
    if any(keys) and COUNTER_NAME.fullmatch(split_words(first := sheet.names[0])):
        cells = sheet.head(sheet.origins[0].rows).head(SAMPLE_ROWS).get_texts(first).tolist()
        if any(cells == [str(start + row) for row in range(len(cells))] for start in (0, 1)):
            names.append(first)
    return [name for name in names if name not in keys]


def reduce_by_record(
    values: np.ndarray, record: np.ndarray, ids: Sequence[str]
) -> tuple[pd.Series, list[str]]:
    """Return each record's first value, and the ids of the records in which the value changes."""
    codes, distinct = pd.factorize(values)
    present = (codes >= 0) & (record >= 0)
    codes, record = codes[present], record[present]
    first = np.full(len(ids), -1)
    first[record[::-1]] = codes[::-1]
    varying_ids = [ids[index] for index in np.unique(record[codes != first[record]])]
    return pd.Series(distinct[first[first >= 0]], np.array(ids, object)[first >= 0]), varying_ids


def merge_by_record(columns: list[pd.Series], name: str) -> pd.Series:
    """Merge one per-record column from several tables, which must agree."""
    joined = pd.concat(columns)
    values, varying_ids = reduce_by_record(joined.to_numpy(), *pd.factorize(joined.index))
    if varying_ids:
        raise DataError(f"the tables disagree on {name!r} for {format_list(varying_ids, 3)}")
    return values


def read_id_columns(keyed: KeyedSheet, key: str | None, subject: str | None) -> list[IdColumn]:
    """Read the columns that may define the subjects."""
    sheet, columns = keyed.sheet, []
    for name in sheet.names:
        words = split_words(name)
        may_link = OTHER_ID.fullmatch(words) and not UNRELATED_ID.fullmatch(words)
        if name == sheet.find_column(subject) or (name != key and (may_link or is_person(name))):
            # The sample avoids converting millions of per-row ids to Python strings.
            for part in (sheet.head(SAMPLE_ROWS), sheet):
                codes, texts = part.factorize_ids(name)
                known = np.array([*(text.lower() not in MISSING for text in texts), False])
                rows = np.where(known[codes], keyed.record[: len(part)], -1)
                first, varying_ids = reduce_by_record(codes, rows, keyed.ids)
                if varying_ids:
                    break
            columns.append(IdColumn(name, first.map(texts.__getitem__), varying_ids))
    return columns


def is_person(name: str) -> bool:
    return bool(PERSON_ID.fullmatch(split_words(name)))


def assign_subjects(
    records: Records,
    sources: np.ndarray,
    columns: list[IdColumn],
    options: ReadOptions,
    notes: Notes,
) -> Records:
    """Set the subjects from `options.subject`, or else from the column that identifies a person.

    `sources` has the id in the data that each record was cut from.
    """
    assert records.options is not None
    has_subjects = list(map(format_key, records.subjects)) != list(sources)
    groups: dict[str, list[IdColumn]] = {}
    for column in columns:
        groups.setdefault(_compact_name(column.name), []).append(column)
    groups.pop(_compact_name(records.options.label or ""), None)
    if explicit := groups.get(_compact_name(options.subject or "subject")):
        groups = {"": explicit}
    elif options.subject and not options.remembered:
        raise DataError(f"no table has the subject column {options.subject!r}")
    elif has_subjects:
        return records
    candidates = {}
    for group in groups.values():
        name = group[0].name
        if varying_ids := [key for column in group for key in column.varying_ids]:
            splits_file = not records.options.id and RECORD_ID.fullmatch(split_words(name))
            is_used = find_name(name, options.exclude) is None
            if (explicit and options.subject) or (is_used and (is_person(name) or splits_file)):
                problem = f"{name!r} changes within record {format_list(varying_ids, 3)}"
                advice = f"Choose the records' column with {format_option('id', 'COLUMN')}"
                raise DataError(f"{problem}, which can have only one. {advice}")
            continue
        merged = merge_by_record([column.values for column in group], name).astype(object)
        values = merged.reindex(records.ids).to_numpy()
        values = np.where(pd.isna(values), merged.reindex(sources).to_numpy(), values)
        if not pd.isna(values).all():
            candidates[name] = values
    table = pd.DataFrame(candidates, pd.Index(sources))
    if not (person_names := list(table) if explicit else list(filter(is_person, table))):
        if not options.remembered and not is_person(records.options.id or ""):
            _check_unlinked(table, options)
        return records
    name = table[person_names].count().idxmax()
    if table[person_names].nunique().min() < len(table[person_names].dropna().drop_duplicates()):
        problem = f"{format_list(person_names)} group the records differently"
        raise DataError(f"{problem}; choose with {format_option('subject', name)}")
    if name != options.subject:
        notes.add_info(f"took {name!r} as the subject column")
    if (unknown := table[name].isna().to_numpy()).any() and not has_subjects:
        ids = format_list(records.ids[unknown])
        notes.add_warning(f"no subject for {ids}; each counts as its own")
    subjects = np.where(unknown, records.subjects, candidates[name])
    learned = records.options.model_copy(update={"subject": name})
    return replace(records, subjects=subjects, options=learned)


def _compact_name(name: str) -> str:
    return split_words(name).replace(" ", "")


def _check_unlinked(table: pd.DataFrame, options: ReadOptions) -> None:
    """Reject an identifier that several records share, unless an option gives it a role."""
    declared = [*options.exclude, *options.include, *(options.covariates or ())]
    for name, values in table.loc[~table.index.duplicated()].items():
        shared = values[values.notna() & values.duplicated(keep=False)].sort_values()
        if len(shared) and find_name(name, [*declared, *(options.channels or ())]) is None:
            problem = f"the records {format_list(shared.index[:2])} share one {name!r}"
            advice = f"If that makes them one person, pass {format_option('subject', name)}"
            raise DataError(f"{problem}. {advice}; otherwise, {format_option('exclude', name)}")
