"""Synthetic records, in the input's units."""

import numpy as np

from cotd._utils.durations import DurationLike, count_steps
from cotd.data.records import Records
from cotd.errors import CotdError
from cotd.model.sampling import sample_values
from cotd.pipeline.presets.default import DefaultPreset
from cotd.pipeline.scaling import Scaling
from cotd.pipeline.schema import Schema

MAX_KNOTS, MAX_BASIS_CELLS, MAX_CELLS = 1000, 30_000_000, 50_000_000


def sample_records(
    preset: DefaultPreset,
    schema: Schema,
    scaling: Scaling,
    count: int,
    length: DurationLike | None,
    seed: int,
) -> Records:
    spacing = preset.architecture.knot_spacing
    max_length = min(MAX_KNOTS * spacing, int((MAX_BASIS_CELLS * spacing) ** 0.5))
    step_count = min(preset.median_length, max_length)
    if length is not None:
        step_count = round(count_steps(length, schema.step, "length"))
    if not 1 <= step_count <= max_length:
        raise CotdError(f"length is {step_count:,} steps; it must be from 1 to {max_length:,}")
    max_count = MAX_CELLS // (step_count * len(schema.channels))
    if not isinstance(count, int | np.integer) or not 1 <= count <= max_count:
        raise CotdError(f"count is {count!r}; at this length it must be from 1 to {max_count:,}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise CotdError(f"seed is {seed!r}; it must be an integer of 0 or more")
    standard = sample_values(preset.network, count, step_count, np.random.default_rng(seed))
    values = scaling.restore_values(standard.numpy()).swapaxes(1, 2)
    ids = [f"sample-{index}" for index in range(count)]
    return Records.from_array(
        values, step=schema.step, units=schema.units, channels=schema.channels, ids=ids
    )
