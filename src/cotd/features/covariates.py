"""Covariates as numeric features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.names import find_name, format_key, normalize_name
from cotd._utils.ragged import Matrix
from cotd.data.records import Records
from cotd.errors import DataError, emit_warning, format_list
from cotd.features.description import Feature

# A rarer category cannot be learned, and could be a personal name or identifier.
MIN_SUBJECTS = 3
RANGE_QUANTILES = [0.02, 0.5, 0.98]


def widen_range(low: float, median: float, high: float) -> list[float]:
    """Map a covariate's `RANGE_QUANTILES` to its lower clip, median and upper clip."""
    margin = (high - low) or 1.0
    return [low - margin, median, high + margin]


def _normalize_categories(column: pd.Series) -> np.ndarray:
    """Return case-folded text, with None for missing values."""
    codes, values = pd.factorize(column.to_numpy(object))
    return np.array([*(normalize_name(format_key(value)) for value in values), None], object)[codes]


@dataclass(frozen=True)
class CovariateCoding:
    numeric: dict[str, list[float]]  # the lower clip, the median and the upper clip
    categories: dict[str, list[str]]

    @classmethod
    def fit(cls, records: Records) -> CovariateCoding:
        numeric, categories = {}, {}
        for name, column in records.covariates.sort_index(axis=1).items():
            if pd.api.types.is_numeric_dtype(column):
                values = column.astype(float).replace([np.inf, -np.inf], np.nan)
                numeric[name] = widen_range(*values.quantile(RANGE_QUANTILES).fillna(0).tolist())
            else:
                subjects = pd.Series(records.subjects).groupby(_normalize_categories(column))
                subject_counts = subjects.nunique()
                categories[name] = sorted(subject_counts.index[subject_counts >= MIN_SUBJECTS])
        return cls(numeric, categories)

    @property
    def features(self) -> list[Feature]:
        statistics = {name: ["value", "missing"] for name in self.numeric}
        for name, levels in self.categories.items():
            statistics[name] = [f"is_{index}" for index in range(len(levels))]
        return [Feature("covariate", s, (name,)) for name in statistics for s in statistics[name]]

    def encode(self, records: Records) -> Matrix:
        table, names = records.covariates, [*self.numeric, *self.categories]
        indices = {name: find_name(name, list(table.columns)) for name in names}
        if missing_names := [name for name, index in indices.items() if index is None]:
            listed = format_list(missing_names)
            raise DataError(f"the model needs the covariates {listed}, which the data lacks")
        columns: list[Any] = []
        for name, (low, median, high) in self.numeric.items():
            try:
                values = table.iloc[:, indices[name]].to_numpy(float, na_value=np.nan)
            except (TypeError, ValueError) as error:
                raise DataError(f"covariate {name!r} was a number in training: {error}") from None
            is_missing = np.isnan(values)
            columns += [np.where(is_missing, median, values.clip(low, high)), is_missing]
        for name, levels in self.categories.items():
            values = _normalize_categories(table.iloc[:, indices[name]])
            matches = [values == level for level in levels]
            if levels and pd.notna(values).any() and not np.any(matches):
                expected = format_list(levels)
                emit_warning(f"covariate {name!r} has none of its training values, {expected}")
            columns += matches
        return np.array(columns, np.float32).reshape(len(columns), len(records)).T
