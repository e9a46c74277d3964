"""The commands that estimate what a treatment does."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import cotd
from cotd._utils.outputs import IMAGE_SUFFIXES, check_outputs, check_suffix
from cotd.cli.flags import READ, DataPaths, ModelPath, OptionalOutput, ReadFlags, Switch
from cotd.cli.printing import show_text, write_rows
from cotd.errors import import_extra

if TYPE_CHECKING:
    from cotd.causal.effect import Effect
    from cotd.causal.response import Response
    from cotd.data.records import Records
    from cotd.estimators.loading import Model


def run_response(
    model: ModelPath,
    data: DataPaths,
    /,
    *,
    treatments: str,
    output: OptionalOutput = None,
    plot: Path | None = None,
    immediate: Switch = False,
    level: float = 0.95,
    seed: int = 0,
    reading: ReadFlags = READ,
) -> None:
    """Estimate each channel's response to a dose, for --horizon after it.

    Args:
        treatments: A table of id, time, and optionally name and dose; or a channel of doses.
        output: Write the curves to a .csv or .parquet file, and each subject's response beside it.
        plot: Draw the curves, to a .png, .pdf or .svg file.
        immediate: The reading on a dose's own step already responds to it.
        level: The probability of each interval.
        seed: The same seed gives the same result.
    """
    from dataclasses import replace

    paths = _list_table_paths(output, "individuals")
    horizon, reading = reading.horizon, replace(reading, horizon=None)
    fitted, records = _load_inputs(reading, model, data, [treatments], paths, plot)
    result = cotd.estimate_response(
        fitted, records, treatments, horizon=horizon, immediate=immediate, level=level, seed=seed
    )
    _write_result(result, [result.curves, result.individuals], paths, plot)


def run_effect(
    model: ModelPath,
    data: DataPaths,
    /,
    *,
    treatment: str,
    outcome: str | None = None,
    start: str | None = None,
    by: str | None = None,
    output: OptionalOutput = None,
    plot: Path | None = None,
    positive_class: str | None = None,
    level: float = 0.95,
    seed: int = 0,
    reading: ReadFlags = READ,
) -> None:
    """Estimate a treatment's effect on an outcome, adjusted for each record before it.

    Args:
        treatment: A table of id and time, treated or both; such a covariate; or a channel.
        outcome: A table of id and outcome, or a covariate. The default is the labels.
        start: For flags, when treatment starts, such as 24h; or end, if after the records.
        by: Also estimate the effect in each group of this covariate, or by phenotype.
        output: Write the estimates to a .csv or .parquet file, and balance and overlap beside it.
        plot: Draw the estimates, overlap and balance, to a .png, .pdf or .svg file.
        positive_class: Of two classes, the one whose risk is compared.
        level: The probability of each interval.
        seed: The same seed gives the same result.
    """
    import_extra("doubleml", "causal")
    paths = _list_table_paths(output, "balance", "overlap")
    fitted, records = _load_inputs(reading, model, data, [treatment, outcome], paths, plot)
    result = cotd.estimate_effect(
        fitted,
        records,
        treatment=treatment,
        outcome=outcome,
        start=start,
        by=by,
        positive_class=positive_class,
        level=level,
        seed=seed,
    )
    _write_result(result, [result.groups, result.balance, result.overlap], paths, plot)


def _list_table_paths(output: Path | None, *tags: str) -> list[Path]:
    from cotd.io.output import make_sibling_path

    return [output, *(make_sibling_path(output, tag) for tag in tags)] if output else []


def _load_inputs(
    reading: ReadFlags,
    model: Path,
    data: list[Path],
    sources: list[str | None],
    tables: list[Path],
    plot: Path | None,
) -> tuple[Model, Records]:
    """Check the outputs, also against the `sources` that are files, and read the data."""
    check_suffix(plot, *IMAGE_SUFFIXES)
    outputs, fitted = [*tables, plot] if plot else tables, reading.load_model(model)
    check_outputs(outputs, [Path(source).expanduser() for source in sources if source])
    return fitted, reading.read(data, fitted, outputs)


def _write_result(
    result: Response | Effect, tables: list[Any], paths: list[Path], plot: Path | None
) -> None:
    show_text(str(result))
    for table, path in zip(tables, paths, strict=False):
        write_rows(table, path)
    if plot:
        result.plot(path=plot)
        print(f"Wrote {plot}")
