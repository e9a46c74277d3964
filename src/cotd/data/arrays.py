"""Validation and conversion of user-supplied arrays."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cotd._utils.names import format_key
from cotd._utils.ragged import Floats
from cotd.data.frames import is_dataframe
from cotd.errors import DataError, format_count, format_list

AXES = "(record, channel, time)"


def convert_to_dense(values: Any) -> Floats:
    if isinstance(values, str) or is_dataframe(values):
        raise DataError("read a table or a file with cotd.read first, which gives Records")
    if hasattr(values, "toarray"):
        raise DataError("values are a sparse matrix; give a dense array, with NaN for missing")
    if isinstance(values, np.ndarray) and values.dtype.kind == "c":
        raise DataError("Complex data not supported: give each part as a channel of its own")
    try:
        if isinstance(values, list | tuple) and len({np.shape(each) for each in values}) > 1:
            series = [np.atleast_2d(np.asarray(each, dtype=float)) for each in values]
            steps = max(each.shape[1] for each in series)
            values = [
                np.pad(each, [(0, 0), (0, steps - each.shape[1])], constant_values=np.nan)
                for each in series
            ]
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(float), np.nan)
        dense = np.asarray(values)
        dense = dense if dense.dtype == np.float32 else dense.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise DataError(f"values must be numbers with axes {AXES}: {error}") from None
    if dense.ndim not in (2, 3):
        raise DataError(f"values must have the axes {AXES}, but their shape is {dense.shape}")
    return dense[:, None] if dense.ndim == 2 else dense


def convert_to_vector(values: ArrayLike, count: int, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != (count,):
        raise DataError(f"{name} has shape {array.shape} for {format_count(count, 'record')}")
    return array


def convert_to_keys(values: ArrayLike, count: int, name: str) -> np.ndarray:
    array = convert_to_vector(values, count, name)
    if pd.isna(array).any():
        raise DataError(f"{name} has missing entries")
    return np.array([format_key(value) for value in array.tolist()], dtype=object)


def check_unique(names: Any, description: str) -> None:
    index = pd.Index(names)
    if index.has_duplicates:
        raise DataError(f"{description} repeat: {format_list(index[index.duplicated()].unique())}")
