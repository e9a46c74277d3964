"""Frozen settings, shared by the API, the flags, the TOML file and the saved model."""

import tomllib
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import pydantic
from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, PositiveFloat, PositiveInt

from cotd._utils.durations import format_duration, parse_duration
from cotd._utils.names import find_name, normalize_name
from cotd._utils.ragged import Floats, Mask
from cotd.errors import CotdError

ALL_CHANNELS = "*"  # the key in `ReadOptions.missing` that applies to every channel


def _normalize_duration(value: Any) -> Any:
    if isinstance(value, str | int | float | timedelta | np.number):
        return format_duration(parse_duration(value, "it"))  # type: ignore[arg-type]
    return value


def _normalize_names(value: Any) -> Any:
    return (value,) if isinstance(value, str) else tuple(map(str, value))


def _normalize_list(value: Any) -> Any:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def _parse_missing(value: Any) -> dict[str, list[Any]]:
    """Normalize numbers, "CHANNEL=0,-1" strings or a mapping to lists by channel."""
    if isinstance(value, Mapping):
        return {str(channel): np.ravel(values).tolist() for channel, values in value.items()}
    by_channel: dict[str, list[Any]] = {}
    for item in np.ravel(value):
        channel, _, values = str(item).rpartition("=")
        by_channel.setdefault(channel.strip() or ALL_CHANNELS, []).extend(values.split(","))
    return by_channel


def _parse_pairs(value: Any) -> Any:
    """Convert a list of "NAME=VALUE" strings, as flags give them, to a mapping."""
    if not isinstance(value, list | tuple):
        return value
    if invalid := [item for item in value if "=" not in str(item)]:
        raise ValueError(f"expected NAME=VALUE, not {invalid[0]!r}")
    pairs = (str(item).rsplit("=", 1) for item in value)
    return {name.strip(): text.strip() for name, text in pairs}


def _parse_aggregate(value: Any) -> Any:
    is_single_rule = isinstance(value, list) and len(value) == 1 and "=" not in str(value[0])
    return value[0] if is_single_rule else _parse_pairs(value)


def _parse_unit_factors(value: Any) -> Any:
    """Convert a list of "CHANNEL:UNIT=FACTOR" strings to factors by channel and unit."""
    if not isinstance(value, list | tuple):
        return value
    factors: dict[str, dict[str, str]] = {}
    for key, factor in _parse_pairs(value).items():
        channel, _, unit = key.rpartition(":")
        if not channel:
            raise ValueError(f"expected CHANNEL:UNIT=FACTOR, not {key!r}")
        factors.setdefault(channel.strip(), {})[unit.strip()] = factor
    return factors


def _parse_scale(value: Any) -> Any:
    """Number an ordered list of texts, or "low,medium,high", from 0."""
    texts = value.split(",") if isinstance(value, str) else value
    if isinstance(texts, list | tuple):
        return {str(text).strip(): index for index, text in enumerate(texts)}
    return value


Pairs = BeforeValidator(_parse_pairs)
Scale = Annotated[dict[str, FiniteFloat], BeforeValidator(_parse_scale)]
DurationText = Annotated[str, BeforeValidator(_normalize_duration)]
Names = Annotated[tuple[str, ...], BeforeValidator(_normalize_names)]
MissingValues = Annotated[dict[str, tuple[FiniteFloat, ...]], BeforeValidator(_parse_missing)]
Task = Literal["classification", "regression", "survival"]
Aggregate = Literal["mean", "max", "min", "last", "sum"]
RepeatedRows = Literal["infer", "count", "drop"]


class Sentinel(NamedTuple):
    """A repeated, isolated value that may mean missing."""

    channel: str
    value: float
    fraction: float  # of the channel's observed values
    is_conclusive: bool  # even without training data to compare with


class Frozen(BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, where `None` selects the default. Errors are one line."""
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except pydantic.ValidationError as error:
            messages = [
                f"{'.'.join(map(str, detail['loc']))}: no such setting"
                if detail["type"] == "extra_forbidden"
                else f"{'.'.join(map(str, detail['loc']))} = {detail['input']!r}: {detail['msg']}"
                for detail in error.errors()
            ]
            raise CotdError("; ".join(messages)) from None

    def to_values(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class ReadOptions(Frozen):
    """Options of `cotd.read`. A model saves these, so they contain no path and no patient id."""

    format: str | None = None
    id: str | None = None
    time: str | None = None
    subject: str | None = None
    variable: str | None = None
    value: str | None = None
    end: str | None = None
    label: str | None = None
    duration: str | None = None
    step: DurationText | None = None
    until: DurationText | None = None
    lookback: DurationText | None = None
    horizon: DurationText | None = None
    window: DurationText | None = None
    channels: Names | None = None
    exclude: Names = ()
    include: Names = ()
    covariates: Names | None = None
    rename: Annotated[dict[str, str], Pairs] = {}
    ranges: dict[str, tuple[float, float]] = {}
    missing: MissingValues = {}
    skip_checks: Names = ()
    units: Annotated[dict[str, str], Pairs] = {}
    unit_factors: Annotated[dict[str, dict[str, float]], BeforeValidator(_parse_unit_factors)] = {}
    variable_names: dict[str, str] = {}  # by code; filled in from a dictionary table
    scales: Annotated[dict[str, Scale], Pairs] = {}
    min_coverage: Annotated[float, Field(gt=0, le=1)] | None = None
    # By default the mean, the sum for amounts, and the maximum for indicators.
    aggregate: Annotated[Aggregate | dict[str, Aggregate], BeforeValidator(_parse_aggregate)] = {}
    rates: Names = ()
    repeated_rows: RepeatedRows | None = None  # the reader resolves None to "infer"
    align: Literal["nearest", "floor"] | None = None
    time_unit: Literal["ms", "s", "min", "h", "d"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    timezone: str | None = None
    # The reader resolves None: True for timestamps, unless the records table states the starts.
    calendar_days: bool | None = None
    non_wear: Literal["choi"] | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    name_pattern: str | None = None
    link_files: bool | None = None  # the reader resolves None: True if it finds a link
    split: str | None = None
    # Set by the reader for later files, which may lack columns that only fitting needed, and may
    # be too short to show their step.
    remembered: bool = False
    task: Task | None = None  # if the format states it
    file_channels: bool = False  # a column such as "value" is named after its file
    usual_step: DurationText | None = None
    categories: dict[str, tuple[str, ...]] = {}  # the texts of each item that has indicators
    target_units: dict[str, str] = {}  # of the channels whose readings are converted
    numeric_codes: Names = ()  # MEDS: the requested codes that have numbers
    indicator_codes: Names = ()  # MEDS: the static codes that are 0/1 covariates
    # Set by the reader, since averaging into bins hides sentinels from later checks.
    sentinels: tuple[Sentinel, ...] = ()

    def find_channel_keys(self, channel: str, keys: Iterable[str]) -> list[str]:
        """Return the keys that refer to `channel`, by its name before or after `rename`."""
        aliases = [old for old, new in self.rename.items() if find_name(channel, [new]) is not None]
        names = {ALL_CHANNELS, *map(normalize_name, [channel, *aliases])}
        return [key for key in keys if normalize_name(key) in names]

    def get_aggregation_rule(self, channel: str) -> Aggregate:
        if isinstance(rules := self.aggregate, str):
            return rules
        default: Aggregate = "max" if self.find_indicator_item(channel) else "mean"
        return next((rules[key] for key in self.find_channel_keys(channel, rules)), default)

    def find_indicator_item(self, channel: str) -> str | None:
        """Return ITEM if `channel` is the indicator ITEM=TEXT."""
        prefixes = (channel[:index] for index, character in enumerate(channel) if character == "=")
        return next((prefix for prefix in prefixes if prefix in self.categories), None)

    def is_zero_when_absent(self, channel: str) -> bool:
        return self.is_rate(channel) or bool(self.find_indicator_item(channel))

    def is_rate(self, channel: str) -> bool:
        return bool(self.rates and self.find_channel_keys(channel, self.rates))

    def is_missing(self, channel: str, values: Floats) -> Mask:
        """Mark the `values` that `missing` lists for `channel`."""
        keys = self.find_channel_keys(channel, self.missing)
        return np.isin(values, np.array([v for k in keys for v in self.missing[k]], values.dtype))


class Settings(Frozen):
    """Advanced settings of a `CoTDVAE`. `None` derives the value from the data."""

    steps: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    device: str | None = None
    # Turning one of these two losses off is the paper's ablation.
    smoothness: bool = True
    sparsity: bool = True
    # Without `links`, channels also have no bounds, and gross outliers reach the encoder.
    shifts: bool = True
    links: bool = True
    # Only the paper preset uses these.
    static_encoder: Literal["cnn", "rnn"] = "cnn"
    decoder: Literal["cnn", "rnn"] = "cnn"
    width: PositiveInt = 64
    latent_size: Annotated[int, Field(ge=2)] = 16


class ModelOptions(Frozen):
    preset: Literal["default", "paper"] = "default"
    trend_scale: DurationText | None = None
    event_scale: DurationText | None = None
    periods: Annotated[tuple[DurationText, ...], BeforeValidator(_normalize_list)] | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    settings: Settings = Settings()


class Config(Frozen):
    read: ReadOptions = ReadOptions()
    model: ModelOptions = ModelOptions()

    @classmethod
    def from_toml(cls, path: Path) -> Self:
        try:
            return cls.from_values(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except ValueError as error:
            raise CotdError(f"{path}: {error}") from None
