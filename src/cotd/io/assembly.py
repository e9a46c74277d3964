"""Resampling `Readings` into `Records`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.durations import format_duration
from cotd._utils.names import normalize_name
from cotd._utils.ragged import Floats
from cotd.config import ReadOptions
from cotd.data.clock import Clock
from cotd.data.labels import normalize_labels
from cotd.data.records import Records
from cotd.errors import DataError, format_count, format_list
from cotd.io.channels import clean_values, rename_channel, select_channels
from cotd.io.cohort import Cohort, restrict_to_cohort
from cotd.io.coverage import drop_rare_channels, select_covered_channels
from cotd.io.limits import YEAR, check_size
from cotd.io.non_wear import mask_non_wear
from cotd.io.notes import Notes
from cotd.io.readings import Block, Readings, compute_time_extents
from cotd.io.resampling.aggregation import Aggregator
from cotd.io.resampling.clock_changes import describe_repeated_hour
from cotd.io.resampling.grid import INTERVAL_ROUNDING, ROUNDING, Grid, GridSelector
from cotd.io.resampling.intervals import compute_last_steps, measure_intervals
from cotd.io.resampling.local_days import (
    attach_zone,
    compute_step_offsets,
    convert_blocks_to_wall_time,
    has_row_offsets,
    needs_wall_time,
)
from cotd.io.resampling.overlaps import remove_overlaps
from cotd.io.resampling.step_inference import infer_common_stride

MAX_CONFLICT_SHARE, MAX_CONFLICT_COUNT = 0.2, 10  # an error needs both to be exceeded


def assemble_records(
    readings: Readings, cohort: Cohort, options: ReadOptions, notes: Notes
) -> Records:
    has_intervals = any(block.end is not None for block in readings.blocks)
    may_conflict = readings.stride is None and not options.aggregate and not has_intervals
    options = options.model_copy(update=readings.learned)
    if options.non_wear:
        mask_non_wear(readings, notes)
    channels = select_channels(readings, options, notes)
    readings.blocks = list(map(measure_intervals, readings.blocks))
    readings.blocks = restrict_to_cohort(readings.blocks, cohort, notes)
    if not _count_rows(readings.blocks) and not options.remembered:
        ids = format_list(cohort.ids, 3)
        raise DataError(f"no reading belongs to the records {ids} at their times")
    if uses_coverage := options.min_coverage and not options.remembered:
        channels = select_covered_channels(readings, channels, len(cohort.ids), options)
    clean_values(readings, channels, cohort, options, notes)
    options = _add_sum_rules(readings, channels, options)
    if readings.has_mixed_rates and not options.step:
        options = _add_common_step(readings, options, notes)
    starts = np.nan_to_num(cohort.starts) if readings.from_zero else cohort.starts
    if options.calendar_days is None and readings.kind.has_timestamps and not options.remembered:
        options = options.model_copy(update={"calendar_days": bool(np.isnan(starts).all())})
    grid, blocks, clock = _choose_local_grid(readings.blocks, starts, readings, options)
    if options.until:
        blocks = _truncate_blocks(blocks, grid, options.until, notes)
    amounts = [name for name in channels if options.get_aggregation_rule(name) == "sum"]
    blocks = remove_overlaps(blocks, amounts, grid, notes)
    sizes = _count_steps(blocks, grid)
    if any(map(options.is_rate, channels)):
        sizes = np.fmax(sizes, _count_steps_to_end(cohort.ends, grid, options.until))
    check_size(sizes, grid, cohort.ids, len(channels), blocks, notes)
    lengths = sizes.astype(np.intp)
    aggregator = Aggregator(grid, lengths, channels, options)
    values, merged_count = aggregator.aggregate_blocks(blocks)
    if options.window and has_row_offsets(blocks, grid.kind):
        readings.step_offsets = compute_step_offsets(blocks, grid, lengths)
    if merged_count:
        if repeated_hour := describe_repeated_hour(blocks, grid):
            if options.calendar_days is not None:
                raise DataError(repeated_hour)
            notes.add_warning(repeated_hour)  # the model was fitted with such hours merged
        message = f"combined {format_count(merged_count, 'reading')} with another in the same step"
        if options.step or grid.align == "floor":
            notes.add_info(message)
        else:
            if may_conflict and lengths.max() > 1:
                use_max = options.model_copy(update={"aggregate": "max"})
                maxima, _ = Aggregator(grid, lengths, channels, use_max).aggregate_blocks(blocks)
                _check_conflicts(values, maxima, channels)
            notes.add_warning(message)
    if empty := list(cohort.ids[lengths == 0]):
        count = format_count(len(empty), "record")
        notes.add_warning(f"no readings for {count}, kept empty: {format_list(empty)}")
    covariates = readings.covariates.reindex(cohort.sources).reset_index(drop=True)
    if readings.births is not None:
        ages = (grid.starts - readings.births.reindex(cohort.sources).to_numpy()) / YEAR
        covariates["age"] = np.where((lengths > 0) | ~np.isnan(starts), ages, np.nan)
    subjects = pd.Series(readings.subjects).reindex(cohort.sources).to_numpy(object)
    labels = pd.Series(readings.labels, dtype=object).reindex(cohort.sources).to_numpy()
    durations = readings.durations
    learned: dict[str, Any] = {"remembered": True, "split": None}
    learned |= {name: readings.learned[name] for name in ("sentinels", "target_units")}
    if options.step:
        learned["align"] = grid.align
    elif (step := grid.kind.convert_stride(grid.stride)) is not None:
        learned["usual_step"] = format_duration(step)
    records = Records(
        rows=values,
        lengths=lengths,
        ids=cohort.ids,
        subjects=np.where(pd.isna(subjects), cohort.sources, subjects),
        channels=channels,
        clock=clock,
        covariates=covariates,
        record_labels=None if readings.labels is None else normalize_labels(labels),
        step_labels=aggregator.step_labels,
        units=readings.units,
        named_channels=readings.named_channels,
        absent_is_missing=readings.absent_is_missing,
        options=options.model_copy(update=learned),
        durations=None if durations is None else durations.reindex(cohort.sources).to_numpy(float),
    )
    return drop_rare_channels(records, notes) if uses_coverage else records


def _add_common_step(readings: Readings, options: ReadOptions, notes: Notes) -> ReadOptions:
    if (stride := infer_common_stride(readings.blocks, readings.kind)) is None:
        return options
    step = format_duration(readings.kind.convert_stride(stride) or 1.0)
    notes.add_info(f"took the step {step} from the slowest regular signal")
    return options.model_copy(update={"step": step})


def _choose_local_grid(
    blocks: list[Block], starts: Floats, readings: Readings, options: ReadOptions
) -> tuple[Grid, list[Block], Clock]:
    """Return the grid, in wall time where the steps are calendar days, and the aligned blocks."""
    selector = GridSelector(blocks, starts, readings, options)
    grid = selector.propose_grid()
    if not (options.calendar_days and np.isnan(starts).all() and needs_wall_time(blocks, grid)):
        grid, aligned = selector.align_blocks(grid)
        return grid, aligned, grid.build_clock()
    kind, wall_kind = readings.kind, replace(readings.kind, zone=None, is_wall_time=True)
    wall_blocks = convert_blocks_to_wall_time(blocks, kind)
    selector = GridSelector(wall_blocks, starts, replace(readings, kind=wall_kind), options)
    grid, aligned = selector.align_blocks(selector.propose_grid())
    if has_row_offsets(blocks, kind):  # no single zone describes them
        readings.kind = wall_kind
        return grid, aligned, grid.build_clock()
    return grid, aligned, attach_zone(grid.build_clock(), kind)


def _add_sum_rules(readings: Readings, channels: list[str], options: ReadOptions) -> ReadOptions:
    """Add the sum as the rule of each amount that has none in `options.aggregate`."""
    if isinstance(rules := options.aggregate, str) or not readings.amounts:
        return options
    amounts = {normalize_name(rename_channel(name, options)) for name in readings.amounts}
    names = [name for name in channels if normalize_name(name) in amounts]
    added = {name: "sum" for name in names if not options.find_channel_keys(name, rules)}
    return options.model_copy(update={"aggregate": rules | added})


def _count_steps(blocks: list[Block], grid: Grid) -> Floats:
    """Return each record's length, as a float."""
    _, last_times = compute_time_extents(blocks, len(grid.starts))
    last_steps = grid.compute_steps(np.arange(len(grid.starts)), last_times)
    for block in blocks:
        if block.end is not None:
            np.maximum.at(last_steps, block.record, compute_last_steps(block, grid))
    return np.maximum(last_steps + 1, 0)


def _count_steps_to_end(ends: Floats, grid: Grid, until: str | None) -> Floats:
    """Return the steps up to each stated end, or NaN. A rate is known to be zero until then."""
    if until:
        ends = np.minimum(ends, grid.starts + grid.kind.convert_duration(until, "until"))
    return np.ceil(grid.compute_positions(np.arange(len(ends)), ends) - INTERVAL_ROUNDING)


def _count_rows(blocks: list[Block]) -> int:
    return sum(len(block.time) for block in blocks)


def _check_conflicts(means: Floats, maxima: Floats, channels: list[str]) -> None:
    """Reject data in which many steps have differing readings: a key column is then missing."""
    conflict_counts = (~np.isclose(means, maxima, equal_nan=True)).sum(0)
    limits = np.maximum(MAX_CONFLICT_SHARE * (~np.isnan(means)).sum(0), MAX_CONFLICT_COUNT)
    if (conflict_counts > limits).any():
        index = int(np.argmax(conflict_counts - limits))
        problem = f"differing readings for one record and time in {conflict_counts[index]:,} steps"
        advice = "If they belong to different records or channels, pass id (--id) or variable"
        advice += " (--variable); to average them, pass step (--step)"
        raise DataError(f"{channels[index]!r} has {problem}. {advice}")


def _truncate_blocks(blocks: list[Block], grid: Grid, until: str, notes: Notes) -> list[Block]:
    limit = grid.kind.convert_duration(until, "until") / grid.stride - ROUNDING
    compute_offset = grid.compute_steps if grid.align == "nearest" else grid.compute_positions
    early = [b.select_rows(compute_offset(b.record, b.time) < limit) for b in blocks]
    notes.add_omitted_rows(_count_rows(blocks) - _count_rows(early), f"after the first {until}")
    ends = grid.starts + grid.kind.convert_duration(until, "until")
    return [b if b.end is None else b.clip_rows(b.time, ends[b.record]) for b in early]
