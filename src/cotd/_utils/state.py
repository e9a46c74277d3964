"""The serialisable state of an object, and short hashes that identify data and settings."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cotd._utils.spool import iterate_row_blocks

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class State:
    """What an object needs to be rebuilt, as JSON values and plain arrays."""

    values: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)

    def with_children(self, **children: State) -> State:
        values, arrays = dict(self.values), dict(self.arrays)
        for name, child in children.items():
            values[name] = child.values
            arrays |= {f"{name}/{key}": array for key, array in child.arrays.items()}
        return State(values, arrays)

    def get_child(self, name: str) -> State:
        prefix = f"{name}/"
        arrays = {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}
        return State(self.values[name], arrays)


def compute_digest(*values: Any) -> str:
    """A short hash of arrays, and of anything else by its `repr`."""
    digest = hashlib.sha256()
    for value in values:
        if not isinstance(value, np.ndarray):
            digest.update(repr(value).encode())
            continue
        for block in iterate_row_blocks(np.atleast_1d(value)):
            has_buffer = block.dtype.kind != "O"
            digest.update(block.tobytes() if has_buffer else repr(block.tolist()).encode())
    return digest.hexdigest()[:12]
