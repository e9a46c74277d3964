"""Converting each channel's readings to one unit."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from cotd._utils.names import normalize_name
from cotd._utils.ragged import Floats
from cotd.config import ReadOptions
from cotd.errors import DataError, format_list
from cotd.io.notes import Notes
from cotd.io.readings import Block, Readings

# Clinical tables ignore case and abbreviate freely, so "C" is not a coulomb, nor "MG" a megagram.
SPELLINGS = {
    r"(°|º|deg\.? ?|degrees? )?c(elsius)?|℃": "degC",
    r"(°|º|deg\.? ?|degrees? )?f(ahrenheit)?|℉": "degF",
    "kpa": "kPa",
    "hpa": "hPa",
    r"mm ?hg|mm\[hg\]": "mmHg",
    "cm ?h2o": "cmH2O",
    "kj": "kJ",
    "mv": "mV",
    "[uµμ]v": "uV",
    "v": "V",
    "gm": "g",
    "i?u|units?": "activity_unit",
    "mi?u|milliunits?": "milliactivity_unit",
    "meq": "milliequivalent",
    "k": "thousand",  # as in K/uL
    "%": "percent",
}
DEFINITIONS = ["activity_unit = [biological_activity]", "equivalent = [equivalents]"]
DEFINITIONS += ["thousand = [thousands]"]


@cache
def _load_registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    for definition in DEFINITIONS:
        registry.define(definition)
    return registry


def _parse_unit(text: str) -> Any:
    """Return the Pint unit of text such as "mcg/kg/min", or None if it is unknown."""
    import pint

    terms = []
    for term in map(str.strip, normalize_name(text).split("/")):
        term = next(
            (name for pattern, name in SPELLINGS.items() if re.fullmatch(pattern, term)), term
        )
        if not re.fullmatch(r"[^\W\d]\w*", term):  # Pint would evaluate an expression
            return None
        terms.append(term)
    try:
        return _load_registry().parse_units("/".join(terms))
    except pint.PintError, ValueError:
        return None


def _convert_values(values: Floats, unit: str, target: str) -> Floats | None:
    source_unit, target_unit = _parse_unit(unit), _parse_unit(target)
    if (
        source_unit is None
        or target_unit is None
        or not source_unit.is_compatible_with(target_unit)
    ):
        return None
    return _load_registry().Quantity(values, source_unit).m_as(target_unit)


def convert_units(readings: Readings, options: ReadOptions, notes: Notes) -> None:
    """Convert the blocks' values from `Block.units`, and set `readings.units` to the results."""
    locations: dict[str, list[tuple[int, int, str]]] = {}
    for block_index, block in enumerate(readings.blocks):
        for index, (name, unit) in enumerate(block.list_channel_units()):
            locations.setdefault(name, []).extend([(block_index, index, unit)] if unit else [])
    converter = _Converter(readings.blocks, options, notes)
    units = {name: converter.convert_channel(name, each) for name, each in locations.items()}
    if converter.conflicts:
        problems = "; ".join(converter.conflicts[:5]) + "; and more" * (
            len(converter.conflicts) > 5
        )
        advice = "Give a factor with unit_factors={CHANNEL: {UNIT: FACTOR}} (--unit-factors"
        advice += " CHANNEL:UNIT=FACTOR), or leave out the channel or the unit column with exclude"
        raise DataError(f"{problems}. {advice}")
    readings.units = {name: unit for name, unit in units.items() if unit}
    readings.learned["target_units"] = options.target_units | converter.targets


class _Converter:
    def __init__(self, blocks: list[Block], options: ReadOptions, notes: Notes) -> None:
        self.blocks, self.options, self.notes = blocks, options, notes
        self.copied: set[int] = set()
        self.conflicts: list[str] = []
        self.targets: dict[str, str] = {}

    def _get_option(self, channel: str, values: dict[str, Any]) -> Any:
        return (
            values[keys[0]] if (keys := self.options.find_channel_keys(channel, values)) else None
        )

    def _locate_cells(self, block_index: int, index: int) -> tuple[Any, int]:
        variable = self.blocks[block_index].variable
        return (slice(None), index) if variable is None else (np.flatnonzero(variable == index), 0)

    def convert_channel(self, name: str, locations: list[tuple[int, int, str]]) -> str | None:
        """Convert one channel's (block index, channel index, unit) entries, and return its unit."""
        options = self.options
        declared, target = (
            self._get_option(name, each) for each in (options.units, options.target_units)
        )
        factors = self._get_option(name, options.unit_factors) or {}
        factors = {normalize_name(unit): factor for unit, factor in factors.items()}
        units = {normalize_name(unit): unit for *_, unit in reversed(locations)}
        if declared and options.remembered and not target:
            return declared  # the model's readings were labelled with it, and not converted
        if not (declared or target or factors or len(units) > 1):
            return next(iter(units.values()), None)
        if not (target := declared or target or self._choose_target(name, locations, factors)):
            return None
        self.targets[name] = target
        for block_index, index, unit in locations:
            if normalize_name(unit) == normalize_name(target):
                continue
            block, cells = self.blocks[block_index], self._locate_cells(block_index, index)
            if (factor := factors.get(normalize_name(unit))) is not None:
                converted: Floats | None = block.values[cells] * factor
            else:
                converted = _convert_values(block.values[cells], unit, target)
            if converted is not None:
                if block_index not in self.copied:
                    block = self.blocks[block_index] = replace(
                        block, values=block.values.astype(float)
                    )
                    self.copied.add(block_index)
                block.values[cells] = converted
                self.notes.add_info(f"{name}: converted {unit} to {target}")
            # `units` may respell a channel's only unit, where one of the two is unknown.
            elif not (declared and len(units) == 1 and None in map(_parse_unit, (unit, target))):
                conflict = f"{name!r} is in {target}, but some readings are in {unit}"
                self.conflicts += [conflict] * (conflict not in self.conflicts)
        return target

    def _choose_target(
        self, name: str, locations: list[tuple[int, int, str]], factors: dict[str, float]
    ) -> str | None:
        """Return the most common unit among those that no factor changes."""
        counts: Counter[str] = Counter()
        for block_index, index, unit in locations:
            if factors.get(normalize_name(unit), 1) == 1:
                values = self.blocks[block_index].values[self._locate_cells(block_index, index)]
                counts[unit] += int((~np.isnan(values)).sum())
        if locations and not counts:
            problem = f"unit_factors converts every unit of {name!r} ({format_list(factors)})"
            raise DataError(f"{problem}; name the result with units (--units CHANNEL=UNIT)")
        return max(counts, key=counts.__getitem__, default=None)
