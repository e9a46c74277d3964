"""Accepting the dataframes of any library that Narwhals supports."""

from typing import Any

import narwhals as nw
import pandas as pd


def is_dataframe(value: Any) -> bool:
    if isinstance(value, pd.DataFrame):
        return True
    return isinstance(nw.from_native(value, pass_through=True), nw.DataFrame | nw.LazyFrame)


def convert_to_pandas(value: Any) -> Any:
    """Convert another library's dataframe, collecting a lazy one. Other values are unchanged."""
    if isinstance(value, pd.DataFrame) or not is_dataframe(value):
        return value
    frame = nw.from_native(value)
    table = (frame.collect() if isinstance(frame, nw.LazyFrame) else frame).to_arrow()
    # Floats would round long ids in a column with nulls.
    return table.to_pandas(integer_object_nulls=True)
