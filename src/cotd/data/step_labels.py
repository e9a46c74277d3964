"""Labels for single steps, from an (id, time, label) table or from onset times."""

import numpy as np
import pandas as pd

from cotd._utils.durations import DurationLike, count_steps
from cotd._utils.names import format_key
from cotd._utils.ragged import Floats, Indices, enumerate_steps
from cotd.data.labels import check_ids_match, find_column
from cotd.data.records import Records
from cotd.errors import DataError, emit_warning, format_count, format_list

ROUNDING_TOLERANCE = 1e-6


def join_step_labels(records: Records, frame: pd.DataFrame | None) -> np.ndarray:
    """Return one label or None for each row, from `frame` or else from the records."""
    if frame is None:
        assert records.step_labels is not None
        return records.step_labels
    key, time = (find_column(frame, role, records) for role in ("id", "time"))
    others = [name for name in frame.columns if name not in (key, time)]
    if key is None or len(others) != 1:
        raise DataError(f"step labels have an id, a time and a label, not {format_list(frame)}")
    ids, times = frame[key].to_numpy(), records.clock.convert_to_numbers(frame[time])
    return assign_step_labels(records, ids, times, frame[others[0]].to_numpy(object))


def _find_record_indices(records: Records, ids: np.ndarray, noun: str) -> Indices:
    codes, names = pd.factorize(ids)
    if not len(names):
        raise DataError(f"the table lists no {noun}s")
    keys, record_ids = pd.Index(names).map(format_key), records.id_index.map(format_key)
    check_ids_match(keys[codes[codes >= 0]], record_ids, noun)
    return np.append(record_ids.get_indexer(keys), -1)[codes]


def assign_step_labels(
    records: Records, ids: np.ndarray, times: Floats, labels: np.ndarray
) -> np.ndarray:
    """Assign each label to the last step complete by its time, so that no later data leaks."""
    owner = _find_record_indices(records, ids, "label")
    is_known = (owner >= 0) & ~pd.isna(labels)
    owner, times, labels = owner[is_known], times[is_known], labels[is_known]
    # A regular reading may have jitter.
    tolerance = ROUNDING_TOLERANCE if records.clock.binned else 0.5
    step = np.floor(records.clock.convert_to_steps(owner, times) + tolerance)
    inside = (step >= 0) & (step < records.lengths[owner])
    if not inside.any():
        raise DataError("no label's time falls within its record")
    if outside_count := int((~inside).sum()):
        emit_warning(f"{format_count(outside_count, 'label')} fell outside the record's steps")
    rows, labels = records.offsets[owner[inside]] + step[inside].astype(int), labels[inside]
    row_labels = np.full(len(records.rows), None)
    row_labels[rows] = labels
    if (conflicts := row_labels[rows] != labels).any():
        conflict_ids = pd.unique(ids[is_known][inside][conflicts])
        raise DataError(f"conflicting labels for one step of {format_list(conflict_ids)}")
    return row_labels.astype(float) if isinstance(labels[0], float) else row_labels


def label_onsets(records: Records, ids: np.ndarray, times: Floats, horizon: DurationLike) -> Floats:
    """Return 1 where an onset follows within `horizon`, and NaN from a record's last onset on."""
    horizon_steps = count_steps(horizon, records.step, "horizon")
    owner = _find_record_indices(records, ids, "onset")
    if horizon_steps < 1:
        raise DataError(f"a horizon of {horizon} is shorter than one step")
    dated = (owner >= 0) & ~np.isnan(times)
    owner, onsets = owner[dated], records.clock.convert_to_steps(owner[dated], times[dated])
    labels, last = np.zeros(len(records.rows)), np.full(len(records), -np.inf)
    for record, onset in zip(owner, onsets - ROUNDING_TOLERANCE, strict=True):
        start, stop = np.ceil([onset - horizon_steps, onset]).clip(0, records.lengths[record])
        labels[records.offsets[record] :][int(start) : int(stop)] = 1
        last[record] = max(last[record], onset)
    ends = np.where(np.isinf(last), np.inf, last).repeat(records.lengths)
    labels[enumerate_steps(records.lengths) >= ends] = np.nan
    return labels
