"""Block-wise array construction: in memory, or on disk if the source is a large store."""

import math
import tempfile
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

BLOCK_CELLS = 2_000_000
LARGEST_IN_MEMORY = 16_000_000  # cells


def iterate_row_blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
    size = max(BLOCK_CELLS // max(math.prod(rows.shape[1:]), 1), 1)
    return (np.asarray(rows[start : start + size]) for start in range(0, len(rows), size))


class Spool:
    """Collects blocks of rows into one array of `shape`."""

    def __init__(self, source: np.ndarray, shape: tuple[int, int], dtype: DTypeLike) -> None:
        self.shape, self.dtype, self.row_count = shape, dtype, 0
        is_on_disk = isinstance(source, np.memmap) and shape[0] * shape[1] > LARGEST_IN_MEMORY
        # An anonymous file is private to this process, and is deleted even after a crash.
        self.file = tempfile.TemporaryFile() if is_on_disk else None  # noqa: SIM115
        self.rows = np.empty((0 if is_on_disk else shape[0], shape[1]), dtype)

    def append_rows(self, block: np.ndarray) -> None:
        if self.file:  # a full disk raises OSError here, but SIGBUS through a memory map
            self.file.write(np.ascontiguousarray(block, self.dtype).data)
        else:
            self.rows[self.row_count : self.row_count + len(block)] = block
        self.row_count += len(block)

    def to_array(self) -> np.ndarray:
        if not self.file:
            return self.rows
        with self.file as file:
            file.flush()
            return np.memmap(file, self.dtype, "r", shape=self.shape)
