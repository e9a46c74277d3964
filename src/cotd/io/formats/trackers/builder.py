"""Collecting the channels of tracker exports as `Readings`, and choosing their default step."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from cotd._utils.names import get_natural_sort_key
from cotd.errors import DataError, format_list, format_option
from cotd.io.channels import is_included, is_selected
from cotd.io.formats.channel import register_channels
from cotd.io.formats.trackers.series import Series
from cotd.io.formats.trackers.timestamps import TIMESTAMPS, compute_utc_offsets
from cotd.io.parsing.dates import DAY, load_zone
from cotd.io.readings import Block, Readings, Request
from cotd.io.resampling.step_inference import UniqueTimes, infer_stride

MAX_INFERRED_ROWS = 200_000  # larger exports have at least the format's default step


def select_daily_channels(names: Sequence[str], request: Request) -> set[str]:
    """Return the daily summaries to read beside intraday data.

    At a step under a day they would be constant within each day, so an option must name them.
    """
    if (get_requested_stride(request) or 0) >= DAY:
        return set(names)
    kept = {name for name in names if is_included(name, request.options)}
    if omitted := sorted(set(names) - kept):
        advice = f"pass {format_option('step', '1d')}, or name them in include"
        request.notes.add_info(f"left out the daily summaries {format_list(omitted)}; {advice}")
    return kept


def get_requested_stride(request: Request) -> float | None:
    """Return the step of the options or of the model, in microseconds."""
    step = request.options.step or request.options.usual_step
    return TIMESTAMPS.convert_duration(step, "step") if step else None


def build_readings(
    items: Sequence[tuple[Sequence[str], Series]], request: Request, default_stride: float
) -> Readings:
    """Convert pairs of ids and series. `default_stride` is the step unless readings are regular."""
    zone, has_offsets = _resolve_zone([series for _, series in items], request)
    readings = Readings([], replace(TIMESTAMPS, zone=zone), absent_is_missing=True)
    for ids, series in sorted(items, key=lambda item: get_natural_sort_key(item[1].channel.name)):
        channel = series.channel
        if not is_selected(channel.name, request.options):
            readings.unused.append(channel.name)
        elif len((block := _build_block(ids, series, has_offsets)).time):
            readings.blocks.append(block)
            register_channels(readings, [channel])
    if not readings.blocks:
        available = format_list(dict.fromkeys(readings.unused), 20)
        detail = f" of the selected channels; they have {available}" if available else ""
        raise DataError(f"the files have no readings{detail}")
    _set_stride(readings, request, default_stride)
    return readings


def _build_block(ids: Sequence[str], series: Series, has_offsets: bool) -> Block:
    time, zone, offset = series.time, series.zone, None
    if has_offsets and zone is not None:
        offset = compute_utc_offsets(time, zone)
    block = Block(
        ids,
        series.get_records(),
        time,
        [series.channel.name],
        series.values[:, None],
        end=series.end,
        source_rank=series.source_rank,
        utc_offset=offset,
        units=[series.channel.unit],
    )
    values = series.channel.mask_invalid_values(series.values)
    return block.select_rows(np.isfinite(values) & ~np.isnan(time))


def _resolve_zone(items: Sequence[Series], request: Request) -> tuple[tzinfo | None, bool]:
    """Return the zone of the records, and whether rows need UTC offsets of their own."""
    if name := request.options.timezone:
        return load_zone(name), False
    zones: set[tzinfo | None] = set()
    for series in items:
        if series.zone is None or isinstance(series.zone, ZoneInfo):
            zones.add(series.zone)
        else:
            offsets = pd.unique(np.atleast_1d(series.zone))
            zones |= {
                timezone(timedelta(microseconds=each)) for each in offsets[~np.isnan(offsets)]
            }
    if None in zones and len(zones) > 1:
        option = format_option("timezone", "Europe/Paris")
        raise DataError(f"some times are local and others are UTC; give the zone, as in {option}")
    return (UTC, True) if len(zones) > 1 else (next(iter(zones), None), False)


def _set_stride(readings: Readings, request: Request, default_stride: float) -> None:
    """Keep regular instants at their own times, and put other readings into bins."""
    blocks, inferred = readings.blocks, None
    is_small = sum(len(block.time) for block in blocks) <= MAX_INFERRED_ROWS
    requested = get_requested_stride(request)
    if (
        (is_small or not requested)
        and not readings.amounts
        and all(block.end is None for block in blocks)
    ):
        by_ids: dict[tuple[str, ...], list[Block]] = {}
        for block in blocks:
            by_ids.setdefault(tuple(block.ids), []).append(block)
        gaps = np.concatenate([UniqueTimes(group).gaps for group in by_ids.values()])
        inferred = infer_stride(gaps, readings.kind, 1) if len(gaps) else None
    if inferred and inferred < default_stride and not is_small:
        inferred = None
    readings.stride = requested or inferred or default_stride
    readings.align = "nearest" if readings.stride == inferred else "floor"
