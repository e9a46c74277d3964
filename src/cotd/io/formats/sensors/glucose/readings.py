"""Code shared by the readers of glucose monitor exports."""

import re

import numpy as np
import pyarrow as pa

from cotd._utils.names import normalize_name
from cotd._utils.ragged import Floats, Indices
from cotd.errors import DataError, format_count
from cotd.io.formats.channel import Channel
from cotd.io.formats.sensors.device_file import DeviceFile
from cotd.io.formats.sensors.recordings import DeviceReader
from cotd.io.parsing.dates import MINUTE
from cotd.io.parsing.numbers import read_numbers
from cotd.io.readings import Readings, Request
from cotd.io.sheet import Sheet

CHANNEL = "glucose"
UNIT = r"(?:mg/dl|mmol/l|мг/дл|ммоль/л)"
# The vendors' default file names contain the patient's name.
VENDOR_FILE_NAME = r"(?i)^clarity[_ ]export|_glucose_\d"
LOW_WORDS = "low|lo|niedrig|tief|bas|basse|faible|baj[oa]|bass[oa]|baix[oa]|laag|lågt?|lavt?"
HIGH_WORDS = "high|hi|hoch|haute?|[eé]lev[eé]e?|alt[oa]|hoog|högt?|højt?|høyt?"
ENGLISH_COLUMN = "(?i)glucose value|historic glucose"
MAX_LIMIT_RATIO = 1.5  # between a limit and the readings beside it

type Limits = dict[str, tuple[float, float]]  # the values of "Low" and "High", by unit


def read_glucose(
    file: DeviceFile, sheet: Sheet, column: str, limits: Limits
) -> dict[Channel, Floats]:
    if not len(sheet):
        raise DataError(f"{sheet.title} has no sensor readings")
    unit = "mmol/L" if re.search("(?i)mmol|ммоль", column) else "mg/dL"
    numbers = read_numbers(sheet, [column], file.options.decimal)[column]
    if limits and len(rows := numbers.unreadable):
        cells = Sheet(pa.table({column: sheet.table[column].take(rows)}), [])
        codes, words = cells.factorize_column(column)
        for code, word in enumerate(words):
            bounded = rows[codes == code]
            limit = _find_named_limit(word, limits[unit])
            is_translated = not re.match(ENGLISH_COLUMN, column)
            if limit is None and is_translated and word.replace(" ", "").isalpha():
                limit = _find_adjacent_limit(bounded, numbers.values, limits[unit])
            if limit is not None:
                numbers.values[bounded] = limit
                numbers.unreadable = np.setdiff1d(numbers.unreadable, bounded)
                file.notes.add_warning(
                    f"{CHANNEL}: {format_count(len(bounded), 'bound')} ({word!r}) read as the "
                    f"sensor's limit, {limit:g} {unit}, at {sheet.describe_rows(bounded)}"
                )
    numbers.report_problems(sheet, column, file.notes)
    return {Channel(CHANNEL, unit): numbers.values}


def _find_named_limit(word: str, limits: tuple[float, float]) -> float | None:
    for pattern, limit in zip((LOW_WORDS, HIGH_WORDS), limits, strict=True):
        if re.fullmatch(pattern, normalize_name(word)):
            return limit
    return None


def _find_adjacent_limit(
    rows: Indices, values: Floats, limits: tuple[float, float]
) -> float | None:
    """Return the limit that the readings beside `rows` approach, for a word in another language."""
    adjacent = values[np.clip(np.concatenate([rows - 1, rows + 1]), 0, len(values) - 1)]
    adjacent = adjacent[adjacent > 0]
    if len(adjacent):
        for limit in limits:
            if 1 / MAX_LIMIT_RATIO <= np.median(adjacent) / limit <= MAX_LIMIT_RATIO:
                return limit
    return None


def read_exports(request: Request, reader: DeviceReader, step_minutes: list[int]) -> Readings:
    """Read one record from each file. `step_minutes` lists the steps of the vendor's sensors."""
    readings = reader(request)
    medians = [np.median(gaps) for b in readings.blocks if len(gaps := np.diff(np.unique(b.time)))]
    interval = np.median(medians) / MINUTE if medians else step_minutes[0]
    readings.stride = MINUTE * min(step_minutes, key=lambda step: abs(np.log(step / interval)))
    readings.absent_is_missing = False
    return readings
