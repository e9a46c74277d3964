"""Real numbers as digits that SecAgg+ sums exactly.

SecAgg+ clips each number to one range, and rounds it to 30 bits at most. Counts, squared readings
and weights differ by many orders of magnitude, so each is sent as several signed digits.
"""

import numpy as np

from cotd._utils.ragged import Floats
from cotd.errors import FitError

BASE = 2**29
# Half of the digits are fractional: two span 2e-9 to 5e8, and twelve span 4e-53 to 2e52.
DEFAULT_DIGITS, WIDE_DIGITS = 2, 12


def _list_units(digit_count: int) -> Floats:
    return float(BASE) ** (digit_count // 2 - 1 - np.arange(digit_count))


def encode_digits(values: Floats, digit_count: int) -> Floats:
    """Map (value,) to (digit, value): integers whose magnitude is under `BASE`."""
    units, remainder = _list_units(digit_count), values.astype(float)
    if not (np.abs(remainder) < (limit := BASE * units[0])).all():
        raise FitError(f"a statistic is not finite, or exceeds the limit of {limit:.1g} on a sum")
    digits = np.empty((digit_count, len(values)))
    for index, unit in enumerate(units):
        digits[index] = np.trunc(remainder / unit)
        remainder -= digits[index] * unit
    return digits


def decode_digits(digits: Floats) -> Floats:
    """Map the sum of several results of `encode_digits` to the sum of their values."""
    return _list_units(len(digits)) @ digits
