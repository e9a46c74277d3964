"""Joining labels to records, by id wherever the labels have ids."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.names import find_name, format_key
from cotd._utils.ragged import Floats, Mask
from cotd.data.classes import merge_spellings
from cotd.data.frames import convert_to_pandas
from cotd.data.records import Records
from cotd.errors import DataError, emit_warning, format_count, format_list


def join_labels(records: Records, labels: Any) -> np.ndarray:
    """Return one label for each record, with None or NaN where there is none.

    A mapping, an (id, label) frame or a Series indexed by id joins by id. A plain sequence is in
    record order. `None` stands for the records' own labels.
    """
    if labels is None:
        if records.record_labels is None:
            raise DataError("these records have no labels: pass y, or --labels FILE")
        return records.record_labels
    if isinstance(labels := convert_to_pandas(labels), pd.DataFrame):
        key, columns = find_column(labels, "id", records), format_list(labels.columns)
        values = labels if key is None else labels.set_index(key)
        if values.shape[1] != 1:
            raise DataError(f"a label frame has an 'id' and one other column, not {columns}")
        labels = values.iloc[:, 0]
    if isinstance(labels, Mapping):
        return _join_by_id(records, pd.Series(labels))
    if isinstance(labels, pd.Series) and _is_indexed_by_id(labels, records):
        return _join_by_id(records, labels)
    array = np.asarray(labels)
    if array.dtype.kind == "U" and not isinstance(labels, np.ndarray):
        array = np.asarray(labels, dtype=object)  # keeps a NaN among strings missing
    if array.shape not in ((len(records),), (len(records), 1)):
        record_count = format_count(len(records), "record")
        raise DataError(f"labels have shape {array.shape} for {record_count}")
    return array.ravel()


def select_known_labels(labels: np.ndarray) -> tuple[Mask, np.ndarray]:
    """Return a mask of the known labels, and those labels typed, with spellings merged."""
    known = ~pd.isna(labels)
    values = labels[known]
    if values.dtype.kind == "O":
        values = np.array(values.tolist())
    if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not (values % 1).any():
        values = values.astype(np.int64)
    if values.dtype.kind == "U":
        spellings, codes = np.unique(np.strings.strip(values), return_inverse=True)
        values = np.array(merge_spellings(spellings.tolist(), codes), str)[codes]
        known[known] = values != ""
        values = values[values != ""]
    return known, values


def convert_to_values(labels: np.ndarray, noun: str = "labels") -> Floats:
    """Convert known labels to finite numbers. A few distinct decimals are read as text."""
    numbers = pd.Series(labels)
    if labels.dtype.kind in "OU":
        # In "1,234" the comma could separate thousands.
        texts = numbers.astype(str).str.replace(r",(\d{1,2})$", r".\1", regex=True)
        numbers = pd.to_numeric(texts, errors="coerce")
    values = (
        numbers.to_numpy(float) if numbers.dtype.kind in "biuf" else np.full(len(labels), np.nan)
    )
    if not (is_finite := np.isfinite(values)).all():
        raise DataError(
            f"the {noun} must be finite numbers, not {format_list(labels[~is_finite], 3)}"
        )
    return values


def normalize_labels(labels: np.ndarray) -> np.ndarray:
    """Return a typed array if every record has a label, or else objects with None for the rest."""
    known, values = select_known_labels(labels)
    return values if known.all() else np.where(known, labels, np.array(None))


def find_column(frame: pd.DataFrame, role: str, records: Records) -> Any:
    """Return the column that the records' read options name for `role`, or the one named `role`."""
    columns = [str(name) for name in frame.columns]
    names = filter(None, (getattr(records.options, role, None), role))
    found = [index for name in names if (index := find_name(name, columns)) is not None]
    return frame.columns[found[0]] if found else None


def check_ids_match(ids: pd.Index, record_ids: pd.Index, noun: str) -> None:
    """Raise if none of a table's `ids` is a record's, and warn if some are not."""
    unmatched = ids[~ids.isin(record_ids)]
    if len(unmatched) == len(ids):
        found = f"{format_list(ids.unique(), 3)}, and the records' are {format_list(record_ids, 3)}"
        raise DataError(f"no {noun} matches a record: the {noun}s' ids are {found}")
    if len(unmatched):
        count = format_count(len(unmatched), noun)
        emit_warning(f"{count} matched no record: {format_list(unmatched.unique())}")


def _is_indexed_by_id(labels: pd.Series, records: Records) -> bool:
    index = labels.index
    if records.ids.dtype.kind == "i":
        return index.name == "id"
    if index.name is not None or index.dtype.kind not in "iu" or len(index) != len(records):
        return index.name is not None or not isinstance(index, pd.RangeIndex)
    matched = index.map(format_key).isin(records.ids)
    if index.equals(pd.RangeIndex(len(index))) or not matched.any():
        return False
    if matched.all():
        return True
    remedy = "Name it (y.rename_axis('id')) to join by id, or pass y.to_numpy() for record order"
    raise DataError(f"the labels' index could hold ids or row numbers. {remedy}")


def _join_by_id(records: Records, labels: pd.Series) -> np.ndarray:
    labels = labels.set_axis(labels.index.map(format_key)).dropna()
    if labels.index.has_duplicates:
        label_counts = labels.groupby(level=0).nunique()
        if len(conflicts := label_counts.index[label_counts > 1]):
            raise DataError(f"conflicting duplicate labels for {format_list(conflicts)}")
        repeated = labels.index[labels.index.duplicated()].unique()
        emit_warning(f"duplicate labels, which agree, for {format_list(repeated)}")
        labels = labels[~labels.index.duplicated()]
    ids = records.id_index.map(format_key)
    check_ids_match(labels.index, ids, "label")
    return labels.astype(object).reindex(ids).to_numpy()
