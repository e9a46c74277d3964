"""The columns of the cohort's table, as JSON. The page sorts and filters them."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cotd._utils.durations import UNITS
from cotd._utils.names import format_key
from cotd._utils.ragged import Floats, Indices
from cotd.data.classes import encode_classes, find_classes
from cotd.data.labels import convert_to_values, select_known_labels
from cotd.data.records import Records
from cotd.features.covariates import MIN_SUBJECTS
from cotd.viewer.charts import round_to_decimals
from cotd.viewer.tasks import RegressionTask, SurvivalTask, Task
from cotd.viewer.wording import format_classes

type Column = dict[str, Any]
RARE_CATEGORY = "(rare value)"


def build_number_column(key: str, name: str, values: ArrayLike, unit: str = "") -> Column:
    """All cells get the same decimals: none for integers, and otherwise three typical digits."""
    numbers = np.asarray(values, float)
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    decimals = (
        int(np.clip(2 - np.floor(np.log10(np.median(sizes))), 0, 9)) if (sizes % 1).any() else 0
    )
    rounded = round_to_decimals(numbers, decimals + 3)
    return {"key": key, "name": name, "values": rounded, "decimals": decimals, "unit": unit}


def build_category_column(key: str, name: str, values: Any) -> Column:
    codes, levels = pd.factorize(pd.Series(values), sort=True)
    cells = np.where(codes < 0, np.array(None), codes).tolist()
    return {"key": key, "name": name, "values": cells, "levels": list(map(format_key, levels))}


def mask_rare_categories(records: Records) -> pd.DataFrame:
    """Return the covariates without text that few subjects share, which could be a name."""
    table = records.covariates.copy()
    for name, column in records.covariates.items():
        if not pd.api.types.is_numeric_dtype(column):
            texts = column.astype(object).map(format_key, na_action="ignore")
            counts = pd.Series(records.subjects, texts.index).groupby(texts).transform("nunique")
            table[name] = texts.mask(counts < MIN_SUBJECTS, RARE_CATEGORY)
    return table


def build_covariate_columns(covariates: pd.DataFrame) -> list[Column]:
    columns = []
    for index, (name, column) in enumerate(covariates.items()):
        key = f"covariate-{index}"
        if pd.api.types.is_numeric_dtype(column) and column.nunique() > 2:
            columns.append(build_number_column(key, name, column.to_numpy(float, na_value=np.nan)))
        else:
            columns.append(build_category_column(key, name, column))
    return columns


def build_outcome_columns(
    records: Records, task: Task | None, name: str, positions: Indices
) -> list[Column]:
    """`positions` are the rows at which labels by step are reported, or -1 for an empty record."""
    labels, name = records.record_labels, name[:1].upper() + name[1:]
    if task and task.model.by_step_ and records.step_labels is not None:
        labels = np.where(positions < 0, np.array(None), records.step_labels[positions])
        if (is_positive := find_positive_steps(records, task)) is not None:
            by_record = pd.Series(is_positive).groupby(records.get_record_indices()).max()
            answers = by_record.reindex(range(len(records))).map({0: "no", 1: "yes"})
            return [build_category_column("outcome", f"{name} at any step", answers)]
    if labels is None or pd.isna(labels).all():
        return []
    is_known, known = select_known_labels(labels)
    cells = pd.Series(index=range(len(records)), dtype=object)
    if isinstance(task, RegressionTask) or (task is None and known.dtype.kind == "f"):
        cells[is_known] = convert_to_values(known)
        return [build_number_column("outcome", name, cells)]
    classes, codes = find_classes(known)
    cells[is_known] = np.array(format_classes(classes), object)[codes]
    columns = [build_category_column("outcome", name, cells)]
    if records.durations is not None:
        columns.append(_build_follow_up_column(records.durations, task))
    return columns


def _build_follow_up_column(durations: np.ndarray, task: Task | None) -> Column:
    unit = task.time_unit if isinstance(task, SurvivalTask) else ""
    if durations.dtype.kind == "m":
        durations, unit = pd.Index(durations) / UNITS["d"], "days"
    return build_number_column("follow-up", "Follow-up", durations, unit)


def find_positive_steps(records: Records, task: Task | None) -> Floats | None:
    """Return 1 where a step's label is the positive class, 0 for the other, and NaN for none."""
    model = task and task.model
    if records.step_labels is None or not (model and model.by_step_):
        return None
    if (positive_index := getattr(model, "positive_index_", None)) is None:
        return None
    is_known, labels = select_known_labels(records.step_labels)
    result = np.full(len(is_known), np.nan, np.float32)
    result[is_known] = encode_classes(labels, model.classes_) == positive_index
    return result


def format_cell(column: Column, index: int) -> str:
    if (value := column["values"][index]) is None:
        return ""
    if "levels" in column:
        return column["levels"][value]
    return f"{value:.6g} {column['unit']}".strip()
