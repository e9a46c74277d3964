"""Telling the task from the labels."""

import numpy as np

from cotd.config import Task
from cotd.data.cases import get_labelled_cases
from cotd.data.classes import MAX_EVIDENT_CLASSES, get_max_class_count
from cotd.data.labels import convert_to_values
from cotd.data.records import Records
from cotd.errors import DataError, format_list


def infer_task(records: Records) -> tuple[Task, str]:
    """Return the task, and the reason. Raise `DataError` if the labels could be of two tasks."""
    if records.durations is not None:
        return "survival", "each label has a time and an event"
    if records.options and records.options.task:
        return records.options.task, "the labels' file says so"
    labels = get_labelled_cases(records, None)[1]
    distinct = np.unique(labels)
    count = f"the labels take {len(distinct):,} values"
    if len(distinct) <= 2:
        return "classification", count
    try:
        values = convert_to_values(distinct)
    except DataError:
        return "classification", "the labels are text"
    is_integer, is_few = not (values % 1).any(), len(distinct) <= MAX_EVIDENT_CLASSES
    if is_integer and is_few:
        return "classification", f"{count}; for numbers, pass --task regression"
    is_fractional = labels.dtype.kind == "f" and not is_few
    if is_fractional or len(distinct) > get_max_class_count(len(labels)):
        return "regression", count
    problem = f"{count} ({format_list(distinct, 4)}), which could be classes or numbers"
    raise DataError(f"{problem}; pass --task classification or --task regression")
