"""Converting the chunks of an Arrow column in parallel."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

MIN_PARALLEL_ROWS = 200_000  # fewer rows take less time than starting the threads


def map_chunks[Result](
    function: Callable[[pa.Array, int], Result], column: pa.ChunkedArray
) -> list[Result]:
    """Call `function` with each chunk and the index of its first row."""
    starts = np.cumsum([0, *map(len, column.chunks)])[:-1].tolist()
    if column.num_chunks < 2 or len(column) < MIN_PARALLEL_ROWS:
        return list(map(function, column.chunks, starts, strict=True))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, column.chunks, starts))
