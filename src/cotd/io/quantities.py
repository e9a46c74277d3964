"""Telling amounts and rates from levels, by a table's names and units."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cotd._utils.durations import UNITS
from cotd._utils.names import split_words
from cotd._utils.ragged import Indices
from cotd.config import ReadOptions
from cotd.errors import format_list
from cotd.io.channels import rename_channel
from cotd.io.column_roles import Roles
from cotd.io.notes import Notes
from cotd.io.parsing.times import TimeKind
from cotd.io.readings import Block, Readings
from cotd.io.repeated_rows import drop_repeated_rows
from cotd.io.sheet import Sheet

# These match the words of a name in full: "tidal volume" and "urine sodium" are levels.
_PREFIX = r"((total|daily|hourly|active|meal|insulin|fluid|urine|drain|infused|n|num) )*"
_SUFFIX = r"( (total|count|burned|taken|given|delivered|ml|l|g|mg|mcg|u|iu|units|km|m|mi|kcal))*"
ACTIVITY_AMOUNT = re.compile(
    rf"{_PREFIX}(steps|step ?(count|total)|distance|calories|kcal|energy|floors){_SUFFIX}"
)
OTHER_AMOUNT = re.compile(
    rf"{_PREFIX}(doses?|bolus( volume)?|volume|amount|intake|urine|(urine|drain) ?output"
    rf"|carbs|carbohydrates?|(prot|protein|fat|fibre|fiber|sugar) g){_SUFFIX}"
)
# Among a chart's items, "PCA dose" is a pump's setting, so this is only for columns.
DOSE_COLUMN = re.compile(rf".+ doses?{_SUFFIX}")
AMOUNT_TABLE = re.compile(r"(?i)outputevents|intake_?output")
RATE_NAME = re.compile(r"\b(rate|infusion|drip)\b")
# A pump's basal "dose" is in units an hour, unless its name says that it was added up.
RATE_DOSE = re.compile(r"(?!.*\b(total|delivered|given|daily)\b).*\b(basal|rate)\b.*")
VITAL_NAME = re.compile(r"heart|pulse|resp|breath|sampl|metabolic|filtration|sediment")
DRUG_COLUMN = re.compile(r"(drug|medication|infusion)( ?name)?")
RATE_UNIT = re.compile(
    r"(?i)([mµμun]?[gl]|mcg|grams?|units?|i?u|meq|mmol)(/\w+)?/(min|h|hr|hour|day)"
)
FOOD_COLUMN = re.compile(r"\b(food|meal|carbs?|carbohydrates?|protein)\b")
ENERGY_NAME = re.compile(r"(?i)cal|energy")
SOURCE_COLUMNS = ("source", "sourceName", "source_name", "device", "device_name", "device_id")
MIN_COUNTER_CHANGES, MIN_COUNTER_RISE_SHARE = 50, 0.9
MAX_STEPS_PER_MINUTE, MIN_DURATION_SHARE = 250, 0.8
DURATION_UNITS = {"min": "min", "minute": "min", "h": "h", "hr": "h", "hour": "h", "day": "d"}


def is_amount(name: str, unit: str | None) -> bool:
    words = split_words(name)
    is_named = ACTIVITY_AMOUNT.fullmatch(words) or OTHER_AMOUNT.fullmatch(words)
    return bool(is_named) and "/" not in name + (unit or "")


def is_rate(name: str, unit: str | None) -> bool:
    """Test whether a channel whose rows are intervals is zero outside them."""
    words = split_words(name)
    return bool(
        RATE_NAME.search(words) or RATE_UNIT.fullmatch(unit or "")
    ) and not VITAL_NAME.search(words)


def is_running_total(block: Block, index: int, kind: TimeKind) -> bool:
    """Test whether a channel is a counter with resets, and perhaps zeros between its updates."""
    rows, column = (slice(None), index) if block.variable is None else (block.variable == index, 0)
    values = block.values[rows, column]
    changes = np.diff(values := values[np.abs(values) > 0])
    if len(changes := changes[changes != 0]) < MIN_COUNTER_CHANGES:
        return False
    if (changes > 0).mean() > MIN_COUNTER_RISE_SHARE:
        return True
    # A watch may interleave a counter for each activity, whose values no one walks in one epoch.
    is_steps = "step" in block.channels[index].lower()
    if not is_steps or kind.unit is None or block.end is not None:
        return False
    gaps = np.abs(np.diff(block.time[rows])) / (UNITS["min"] / kind.unit)
    limit = MAX_STEPS_PER_MINUTE * max(np.median(gaps[gaps > 0]), 1) if gaps.any() else np.inf
    return bool(np.median(values) > limit)


def _is_channel_amount(name: str, unit: str | None, roles: Roles, sheet: Sheet) -> bool:
    is_amount_table = roles.value and AMOUNT_TABLE.search(Path(sheet.title).name)
    names = [name, "amount" if is_amount_table else roles.value or ""]
    is_dose = DOSE_COLUMN.fullmatch(split_words(roles.value or name)) and "/" not in (unit or "")
    return bool(is_dose) or any(is_amount(each, unit) for each in names)


def find_rates(block: Block, roles: Roles, options: ReadOptions) -> tuple[str, ...]:
    """Return `options.rates`, with the rates among the channels of a block of intervals."""
    rates = list(options.rates)
    for name, unit in block.list_channel_units():
        is_named = is_rate(name, unit) or is_rate(roles.value or "", None)
        is_drug = DRUG_COLUMN.fullmatch(split_words(roles.variable or ""))
        has_rule = not isinstance(options.aggregate, str) and options.find_channel_keys(
            name, options.aggregate
        )
        if (is_named or (is_drug and not is_amount(roles.value or "", unit))) and not has_rule:
            rates.append(name)
    return tuple(dict.fromkeys(rates))


def replace_durations(
    block: Block, kind: TimeKind, options: ReadOptions
) -> tuple[Block, list[str]]:
    """Replace with 1 the values that are their rows' durations, which would reveal the future.

    Also returns those channels of the long block.
    """
    if block.variable is None or block.end is None or kind.unit is None:
        return block, []
    channel_units = block.list_channel_units()
    units = [DURATION_UNITS.get((unit or "").lower().rstrip("s")) for _, unit in channel_units]
    if not any(units):
        return block, []
    factors = np.array([np.nan if unit is None else UNITS[unit] / kind.unit for unit in units])
    durations = block.values[:, 0] * factors[block.variable]
    is_equal = pd.Series(np.isclose(durations, block.end - block.time, rtol=0.02))
    shares = is_equal.groupby(np.array(block.channels)[block.variable]).mean()
    names = [str(name) for name in shares.index[shares >= MIN_DURATION_SHARE]]
    if options.remembered:
        timed = (name for (name, _), unit in zip(channel_units, units, strict=True) if unit)
        names = list(filter(options.is_rate, timed))
    if not names:
        return block, []
    is_state = np.isin(block.channels, names)
    values = np.where(block.expand_channel_mask(is_state), 1.0, block.values)
    kept_units = [None if name in names else unit for name, unit in channel_units]
    return replace(block, values=values, units=kept_units), names


def apply_amounts(
    sheet: Sheet,
    block: Block,
    roles: Roles,
    readings: Readings,
    options: ReadOptions,
    notes: Notes,
    first_file_rank: int | None,
) -> Block:
    """Add a block's amounts to `readings`, and return it prepared so that each is counted once.

    Files are ranked from `first_file_rank`, which is None if no two can share a record.
    """
    amounts = []
    for index, (name, unit) in enumerate(block.list_channel_units()):
        if options.is_rate(name) or not _is_channel_amount(name, unit, roles, sheet):
            continue
        if (
            options.remembered
            and options.get_aggregation_rule(rename_channel(name, options)) != "sum"
        ):
            continue
        is_rate_dose = RATE_DOSE.fullmatch(split_words(f"{name} {roles.value or ''}"))
        if is_rate_dose and not (unit or roles.end or options.remembered):
            rule = _format_rule(name, "sum")
            notes.add_info(f"read {name!r} as a rate, which is averaged; to sum it, pass {rule}")
        elif is_running_total(block, index, readings.kind):
            problem = f"{name!r} looks like a running total, so it is not summed by default"
            notes.add_warning(f"{problem}; for its peak, pass {_format_rule(name, 'max')}")
        else:
            amounts.append(name)
    amounts = list(dict.fromkeys(amounts))
    is_added = np.array([name in amounts or options.is_rate(name) for name in block.channels])
    if not is_added.any():
        return block
    if amounts:
        readings.amounts.update(amounts)
        notes.add_info(f"read as amounts, which are summed by default: {format_list(amounts)}")
    # Two devices that each give a dose both count, and so do two logs of food.
    is_food = any(FOOD_COLUMN.search(split_words(name)) for name in sheet.names)
    is_food = is_food and all(ENERGY_NAME.search(name) for name in amounts)
    if is_activity := bool(amounts) and all(map(_is_activity_amount, amounts)) and not is_food:
        if source := find_source_column(sheet, amounts):
            block = replace(block, source_rank=_rank_sources(sheet, source))
        elif first_file_rank is not None:
            block = replace(block, source_rank=first_file_rank + sheet.get_file_indices())
    if (policy := options.repeated_rows) is None and options.remembered:
        # Models without the option were fitted with this rule.
        policy = "drop" if is_activity or (amounts and block.variable is None) else "count"
    readings.learned["repeated_rows"] = policy = policy or "infer"
    # A device counts each epoch's steps once.
    policy = "drop" if is_activity and policy == "infer" else policy
    return drop_repeated_rows(sheet, block, is_added, policy, notes)


def _format_rule(name: str, rule: str) -> str:
    return f"aggregate={{{name!r}: {rule!r}}} (--aggregate {name}={rule})"


def _is_activity_amount(name: str) -> bool:
    return bool(ACTIVITY_AMOUNT.fullmatch(split_words(name)))


def find_source_column(sheet: Sheet, channels: list[str]) -> str | None:
    """Return the column that names each row's device, if any of `channels` measures activity."""
    return sheet.find_column(*SOURCE_COLUMNS) if any(map(_is_activity_amount, channels)) else None


def _rank_sources(sheet: Sheet, name: str) -> Indices:
    """Return the rank of each row's device: watches first, and phones last."""
    codes, devices = sheet.factorize_column(name)
    order = sorted(devices, key=lambda d: ("watch" not in d.lower(), "phone" in d.lower(), d))
    ranks = {device: rank for rank, device in enumerate(order)}
    return np.array([*map(ranks.__getitem__, devices), len(devices)])[codes]
