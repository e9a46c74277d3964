"""Inferring which columns hold the id, the times, the variable and the value."""

from dataclasses import dataclass
from typing import Any

from cotd._utils.names import find_name, normalize_name
from cotd.config import ReadOptions
from cotd.errors import DataError, format_list, format_option
from cotd.io.identifiers import is_person
from cotd.io.notes import Notes
from cotd.io.record_tables import ID_NAME
from cotd.io.sheet import Sheet
from cotd.io.stays import find_stay_column
from cotd.io.time_columns import (
    TIME_NAME,
    find_end_column,
    find_time_column,
    is_time_column,
    join_date_and_time,
)

VALUE_NAMES = ("valuenum", "numeric_value", "rate", "value", "amount")  # in order of preference
ITEM_NAMES = ("itemid", "item_id", "item", "parameter")


@dataclass(frozen=True)
class Roles:
    """One sheet's columns, in its own spelling."""

    time: str | None
    end: str | None
    variable: str | None
    value: str | None


def infer_column_roles(
    sheets: list[Sheet], stays: Sheet | None, options: ReadOptions, notes: Notes
) -> dict[str, Any]:
    """Return the column options that are unset in `options` and evident from the sheets."""
    learned: dict[str, Any] = {}
    reserved = _list_reserved_names(options)
    if not (options.id or options.remembered or options.name_pattern):
        learned["id"] = _find_id_column(sheets, stays, reserved)
    if not (options.time or options.remembered):
        # A table of patients may have dates too, so the main table is tried first.
        ordered = sorted(sheets, key=lambda sheet: (not _has_time_name(sheet), -len(sheet)))
        key = options.id or learned.get("id")
        learned["time"] = next(
            filter(None, (find_time_column(s, key, reserved) for s in ordered)), None
        )
    learned = {role: name for role, name in learned.items() if name}
    for role, name in learned.items():
        notes.add_info(f"took {name!r} as the {role} column")
    # A saved model that has no variable column looks for one only where it did in training.
    tested = sheets[:1] if options.remembered else sheets
    columns = (_find_long_columns(sheet, reserved, options) for sheet in tested)
    if found := next(filter(None, columns), None):
        learned |= {"variable": found[0], "value": found[1]}
    elif bool(options.variable) != bool(options.value) or options.variable_names:
        raise DataError("a long table needs both variable (--variable) and value (--value)")
    return learned


def _find_long_columns(
    sheet: Sheet, reserved: set[str], options: ReadOptions
) -> tuple[str, str] | None:
    """Return the variable and value columns, if the options or the names show a long table."""
    variable, value = sheet.find_column("channel", "variable"), sheet.find_column("value")
    if options.variable_names:  # only a long table has a dictionary
        variable = options.variable or variable or sheet.find_column("itemid", "code")
        value = options.value or sheet.find_column(*VALUE_NAMES)
    elif options.variable or options.value:
        return None
    elif not (variable or options.remembered):
        variable = sheet.find_column(*(name for name in ITEM_NAMES if name not in reserved))
        value = sheet.find_column(*VALUE_NAMES)
    return (variable, value) if variable and value else None


def _list_reserved_names(options: ReadOptions) -> set[str]:
    names = [options.id, options.subject, options.label, options.duration, options.end]
    names += [options.time, options.variable, options.value]
    names += [*options.exclude, *options.include]
    names += [*(options.channels or ()), *(options.covariates or ())]
    return set(map(normalize_name, filter(None, names)))


def _has_time_name(sheet: Sheet) -> bool:
    return any(TIME_NAME.fullmatch(normalize_name(name)) for name in sheet.names)


def _find_id_column(sheets: list[Sheet], stays: Sheet | None, reserved: set[str]) -> str | None:
    names = {normalize_name(name): name for sheet in sheets for name in sheet.names}
    candidates = [
        name for key, name in names.items() if key not in reserved and ID_NAME.fullmatch(key)
    ]
    candidates = [name for name in candidates if normalize_name(name) == "id"] or candidates
    if len(candidates) > 1:
        if stays is not None and (name := find_stay_column(stays)):
            return name
        example = min(candidates, key=lambda name: ("stay" not in name.lower(), is_person(name)))
        advice = f"choose with {format_option('id', example)}"
        raise DataError(f"{format_list(candidates)} could each be the id; {advice}")
    return candidates[0] if candidates else None


def resolve_roles(sheet: Sheet, options: ReadOptions, notes: Notes) -> tuple[Sheet, Roles]:
    """Find a sheet's columns, which may have other names than the first table's.

    The returned sheet has any DATE+TIME columns joined.
    """
    reserved, time = _list_reserved_names(options), options.time
    attributes = options.label, options.duration, *(options.covariates or ())
    variable, value = sheet.find_column(options.variable), sheet.find_column(options.value)
    if time and not _has_columns(sheet, time):
        has_readings = variable or not sheet.find_column(*attributes)
        time = find_time_column(sheet, options.id, reserved) if has_readings else None
        if time and not is_time_column(sheet, sheet.find_column(time, time.split("+")[0]) or time):
            time = None  # elapsed times under another name may have another origin
        if time:
            notes.add_info(f"took {time!r} as the time column of {sheet.title}")
    end = options.end if options.end and _has_columns(sheet, options.end) else None
    # A saved model has intervals only if its data had.
    if time and not end and (options.end or not options.remembered):
        end = find_end_column(sheet, time)
        is_reserved = find_name(end or "", list(reserved)) is not None
        # In a wide table of elapsed times, "start" and "stop" often encode the follow-up.
        if end and (is_reserved or not (variable or "+" in end or is_time_column(sheet, end))):
            end = None
    if variable and not value and (value := sheet.find_column(*VALUE_NAMES)):
        notes.add_info(f"took {value!r} as the value column of {sheet.title}")
    sheet = join_date_and_time(sheet, [time, end])
    return sheet, Roles(sheet.find_column(time), sheet.find_column(end), variable, value)


def _has_columns(sheet: Sheet, name: str) -> bool:
    return bool(sheet.find_column(name) or all(map(sheet.find_column, name.split("+"))))
