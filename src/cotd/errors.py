"""The errors and the warning that `cotd` raises. Each message names its cause."""

import math
import warnings
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any


class CotdError(ValueError):
    """The base class of errors in the input, the options or a saved model."""


class DataError(CotdError):
    """The data cannot be read, or does not match the model."""


class ModelError(CotdError):
    """A model cannot be saved or loaded, or does not support the requested operation."""


class FitError(CotdError, RuntimeError):
    """Training diverged."""


class DataWarning(UserWarning):
    """Part of the input was ignored, or read under an assumption that should be verified."""


def emit_warning(message: str) -> None:
    warnings.warn(message, DataWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        advice = f'pip install ".[{extra}]" in the cotd source directory'
        raise CotdError(f"this requires {module}: {advice}") from None


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    names = [str(item) if isinstance(item, int | Path) else repr(str(item)) for item in items]
    rest = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + rest


def format_option(name: str, value: str) -> str:
    """Format an option in both Python and command-line syntax."""
    return f"{name}={value!r} (--{name.replace('_', '-')} {value})"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_number(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:z.4g}" if abs(value) < 1e4 else f"{value:,.0f}"


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise CotdError(f"level must be a probability between 0 and 1, such as 0.9, not {level!r}")
