"""Applying the `min_coverage` option."""

from dataclasses import replace
from itertools import compress

import numpy as np

from cotd.config import ReadOptions
from cotd.data.overview import compute_coverage
from cotd.data.records import Records
from cotd.errors import DataError, format_count
from cotd.io.notes import Notes
from cotd.io.readings import Readings


def select_covered_channels(
    readings: Readings, channels: list[str], record_count: int, options: ReadOptions
) -> list[str]:
    """Keep the channels whose rows reach `min_coverage`, so that no other is allocated."""
    indices = {name: at for at, name in enumerate(channels)}
    is_covered = np.zeros((len(channels), record_count), bool)
    ignores_zero = np.array(list(map(options.is_zero_when_absent, channels)))
    for block in readings.blocks:
        lookup = np.array([indices[name] for name in block.channels], np.intp)
        for part in block.iterate_slices():
            rows, variables, values = part.list_observations()
            channel = lookup[variables]
            is_present = (values != 0) | ~ignores_zero[channel]
            is_covered[channel[is_present], part.record[rows][is_present]] = True
    covered = dict.fromkeys(compress(channels, _reaches_minimum(is_covered.mean(1), options)))
    readings.blocks = [block.select_channels(covered) for block in readings.blocks]
    return list(covered)


def _reaches_minimum(coverage: np.ndarray, options: ReadOptions) -> np.ndarray:
    if not (is_kept := coverage >= (options.min_coverage or 0)).any() and len(coverage):
        best = f"the highest coverage is {coverage.max():.3g}"
        raise DataError(f"no channel reaches min_coverage={options.min_coverage:g}; {best}")
    return is_kept


def drop_rare_channels(records: Records, notes: Notes) -> Records:
    """Keep the channels that reach `min_coverage`, and fix them for later reads."""
    options = records.options
    assert options is not None
    # Only these options can remove values after `select_covered_channels` has counted them.
    if options.until or options.missing or options.ranges or options.unit_factors:
        indices = np.flatnonzero(_reaches_minimum(compute_coverage(records), options)).tolist()
        channels = [records.channels[index] for index in indices]
        units = {name: unit for name, unit in records.units.items() if name in channels}
        rows = records.select_columns(indices)
        records = replace(records, rows=rows, channels=channels, units=units)
    channels = records.channels
    kept = format_count(len(channels), "channel")
    notes.add_info(f"kept the {kept} found in at least {options.min_coverage:.0%} of the records")
    items = {options.find_indicator_item(name) for name in channels}
    categories = {name: texts for name, texts in options.categories.items() if name in items}
    update = {"channels": tuple(channels), "include": (), "categories": categories}
    return replace(records, options=options.model_copy(update=update))
