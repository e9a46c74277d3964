"""The flags that several commands share."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import cotd
from cotd._utils.outputs import TABLE_SUFFIXES, check_outputs, check_suffix
from cotd.errors import CotdError

if TYPE_CHECKING:
    from cotd.config import Config
    from cotd.data.records import Records
    from cotd.estimators.loading import Model
    from cotd.estimators.predictor import Predictor

ModelPath = Annotated[Path, Parameter(help="A saved model.")]
DataPaths = Annotated[list[Path], Parameter(help="Files, directories or a store.")]
Output = Annotated[Path, Parameter(name=["--output", "-o"])]
OptionalOutput = Annotated[Path | None, Parameter(name=["--output", "-o"])]
Switch = Annotated[bool, Parameter(negative=())]
Names = Annotated[list[str] | None, Parameter(consume_multiple=True, negative=())]


@Parameter(name="*", group="Reading")
@dataclass(frozen=True, kw_only=True)
class ReadFlags:
    format: str | None = None
    """A known format, such as physionet-2012, uci-har or meds. Most are recognised without it."""
    id: str | None = None
    """The column that names each record. Without one, each file is a record."""
    time: str | None = None
    """The column of timestamps or elapsed time. DATE+TIME joins two."""
    subject: str | None = None
    """The column that names the person, if one can have several records."""
    variable: str | None = None
    """A long table's column of channel names."""
    value: str | None = None
    """A long table's column of values."""
    end: str | None = None
    """The column that ends each row's interval. It is found if --time is named like "start"."""
    dictionary: Annotated[list[Path] | None, Parameter(consume_multiple=True, negative=())] = None
    """Tables that name the codes in --variable."""
    step: str | None = None
    """The length of one step, such as 1h. Inferred for regular data."""
    until: str | None = None
    """Keep only this much of the start of each record, such as 48h."""
    lookback: str | None = None
    """Keep only this much before each record's end in --records."""
    window: str | None = None
    """Cut records into windows this long, such as 10s."""
    channels: Names = None
    """Read only these channels."""
    exclude: Names = None
    """Leave out these channels."""
    include: Names = None
    """Also read these channels, which their format leaves out by default."""
    missing: Names = None
    """Values that mean missing, such as 0 -999 for all channels, or CHANNEL=0 for one."""
    min_coverage: float | None = None
    """Keep the channels that at least this share of the records have, such as 0.5."""
    rename: Names = None
    """New channel names, as OLD=NEW. Channels with one name are merged."""
    aggregate: Names = None
    """How a step's readings combine: mean, max, min, last or sum, for all or as CHANNEL=RULE."""
    rates: Names = None
    """Channels of intervals that are zero outside them."""
    repeated_rows: str | None = None
    """Whether equal rows of amounts in one file are each added: infer, count or drop."""
    scales: Names = None
    """The order of a channel's text values, as CHANNEL=none,mild,severe."""
    units: Names = None
    """The unit to convert a channel to, as CHANNEL=UNIT."""
    unit_factors: Names = None
    """Factors to a channel's unit, as CHANNEL:UNIT=FACTOR, such as glucose:mmol/L=18.016."""
    non_wear: str | None = None
    """Read long runs of zero activity counts as missing, by a published rule: choi."""
    covariates: Names = None
    """Columns with one value for each record, or a table of them."""
    records: Path | None = None
    """The cohort: a table of id, and optionally start and end."""
    labels: Path | None = None
    """A table of id and label, or of id, time and label."""
    label: str | None = None
    """The label's column, in --labels or in the data."""
    duration: str | None = None
    """For survival, the column of times to the event or censoring. --label is then the event."""
    horizon: str | None = None
    """Forecast or warn this far ahead, such as 6h. To warn, --labels has id and onset time."""
    split: str | None = None
    """One split of a MEDS or UCI HAR data set, such as train."""
    time_unit: str | None = None
    """What elapsed times count: ms, s, min, h or d."""
    timezone: str | None = None
    """The zone of the local times, such as Europe/Berlin."""
    name_pattern: str | None = None
    """Where the id stands in the files' paths, such as {id}_{} or {id}/{}."""
    date_order: str | None = None
    """For ambiguous dates: dmy, mdy or ymd."""
    decimal: str | None = None
    """For ambiguous numbers: the decimal mark, a point or a comma."""
    sheet: str | None = None
    """A workbook's sheet."""
    config: Path | None = None
    """A TOML file of further settings. Flags override it."""

    def load_config(self) -> Config:
        from cotd.config import Config

        return Config.from_toml(self.config) if self.config else Config()

    def load_model(self, path: Path) -> Model:
        return cotd.load(path, self.load_config().model.settings.device)

    def find_label_name(self) -> str | None:
        """Return the name of the label's column in --labels, if that has no other."""
        if self.labels is None or self.label:
            return self.label
        with suppress(CotdError), warnings.catch_warnings(action="ignore"):
            return cotd.read_labels(self.labels).name
        return None

    def get_flags(self) -> dict[str, Any]:
        flags = {name: value for name, value in vars(self).items() if value is not None}
        for name in {"channels", "exclude", "include", "covariates"} & set(flags):
            # Commas separate names too, except inside brackets: "Temp (C, oral)".
            parts = (part for item in flags[name] for part in re.split(r",(?![^(\[]*[)\]])", item))
            flags[name] = [part.strip() for part in parts if part.strip()]
        return flags

    def get_options(self) -> dict[str, Any]:
        flags = self.get_flags()
        flags.pop("config", None)
        return self.load_config().read.to_values() | flags

    def _iterate_inputs(self, data: list[Path], like: Any) -> Iterator[Path]:
        from cotd.io.reading import list_data_files

        options = self.get_options()
        tables = [options.pop(name, None) for name in ("labels", "records")]
        paths = [*data, self.config, *tables, *options.pop("covariates", ())]
        paths += options.pop("dictionary", ())
        yield from (Path(path).expanduser() for path in paths if path)
        yield from list_data_files(data, like, **options)

    def read(self, data: list[Path], like: Any = None, outputs: Sequence[Path] = ()) -> Records:
        """Check that the command may write `outputs`, and then read the data."""
        check_outputs(outputs, self._iterate_inputs(data, like))
        return cotd.read(data, like=like, **self.get_options())

    def load_inputs(
        self, model: Path, data: list[Path], table: Path | None = None, file: Path | None = None
    ) -> tuple[Model, Records]:
        """Load a model, check the outputs `table` and `file`, and read the data for the model."""
        check_suffix(table, *TABLE_SUFFIXES)
        fitted = self.load_model(model)
        return fitted, self.read(data, fitted, [path for path in (table, file) if path])


@Parameter(name="*", group="Model")
@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    task: Literal["classification", "regression", "survival"] | None = None
    """By default it is inferred from the labels."""
    preset: str | None = None
    """default, or paper for the published model."""
    trend_scale: str | None = None
    """Slower than this is trend: a duration such as 6h, or a number of steps."""
    event_scale: str | None = None
    """The longest that one event lasts."""
    periods: Names = None
    """The rhythms to model, such as 24h 7d, or none. By default they are found from the data."""
    seed: int | None = None
    """The same seed gives the same model."""
    positive_class: str | None = None
    """Of two classes, the one that risks refer to. By default 1, true or yes, or the rarer one."""

    def build_first_stage(self, config: Config) -> cotd.CoTDVAE:
        flags = {name: value for name, value in vars(self).items() if value is not None}
        flags = {name: flags[name] for name in flags.keys() - {"task", "positive_class"}}
        if self.periods is not None:
            periods = (part.strip() for item in self.periods for part in item.split(","))
            flags["periods"] = [period for period in periods if period.lower() not in ("", "none")]
        options = config.model.from_values(config.model.to_values() | flags)
        return cotd.CoTDVAE(**options.to_values())

    def build_predictor(self, vae: cotd.CoTDVAE, records: Records) -> Predictor:
        """Return the estimator for the task, and print the task if it was inferred."""
        from cotd.data.task_inference import infer_task
        from cotd.estimators.loading import PREDICTOR_TYPES

        if not records.has_labels and (self.task or self.positive_class is not None):
            flag = "--task" if self.task else "--positive-class"
            raise CotdError(f"{flag} needs labels; pass --labels or --label")
        if (task := self.task) is None:
            task, reason = infer_task(records)
            print(f"The task is {task}, since {reason}", flush=True)
        if self.positive_class is None:
            return PREDICTOR_TYPES[task](vae, vae.seed)
        if task != "classification":
            raise CotdError(f"--positive-class is for classification, but the task is {task}")
        return cotd.CoTDClassifier(vae, vae.seed, self.positive_class)


READ, MODEL = ReadFlags(), ModelFlags()
