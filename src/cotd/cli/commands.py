"""The commands that fit and apply a model, and the registry of all commands."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import cotd
from cotd._utils.outputs import TABLE_SUFFIXES, check_suffix
from cotd.cli.analysis_commands import run_audit, run_evaluate, run_phenotypes, run_report
from cotd.cli.causal_commands import run_effect, run_response
from cotd.cli.federated_commands import federate
from cotd.cli.flags import (
    MODEL,
    READ,
    DataPaths,
    ModelFlags,
    ModelPath,
    Names,
    Output,
    ReadFlags,
    Switch,
)
from cotd.cli.paper_commands import run_download, run_reproduce
from cotd.cli.part_commands import (
    run_decompose,
    run_embed,
    run_events,
    run_forecast,
    run_rhythms,
    run_sample,
)
from cotd.cli.printing import show_metrics, show_positive_class, show_table, write_rows
from cotd.cli.site_commands import run_adapt, run_export, run_store
from cotd.cli.view_command import run_view
from cotd.errors import ModelError

TOP_REASONS = 10


def run_demo(*, output: Output = Path("cotd-demo")) -> None:
    """Fit, decompose and predict on a simulated ICU cohort, and draw the results.

    Args:
        output: The directory for the plots, the tables and the model.
    """
    from cotd.cli.demo import write_demo

    write_demo(output)


def run_inspect(data: DataPaths, /, *, reading: ReadFlags = READ) -> None:
    """Show how the data is understood, before anything is fitted."""
    from cotd.cli.inspection import show_inspection

    show_inspection(data, reading)


def run_fit(
    data: DataPaths,
    /,
    *,
    output: Output,
    resume: Switch = False,
    reading: ReadFlags = READ,
    model: ModelFlags = MODEL,
) -> None:
    """Learn the parts and, if there are labels, to predict them.

    Args:
        output: The directory to save the model in.
        resume: Resume from OUTPUT.checkpoint, which an interrupted fit leaves behind.
    """
    from cotd.persistence.model_directory import check_destination

    check_destination(output)
    checkpoint = cotd.Checkpoint(f"{output.resolve()}.checkpoint", resume)
    estimator: Any = model.build_first_stage(reading.load_config())
    records = reading.read(data)
    if records.has_labels or model.task or model.positive_class is not None:
        estimator = model.build_predictor(estimator, records)
    with checkpoint:
        estimator.fit(records, checkpoint=checkpoint).save(output)
    print(f"Fitted a {type(estimator).__name__} on {records!r}, and saved it in {output}")
    show_positive_class(getattr(estimator, "positive_class_", None))


def run_crossval(
    data: DataPaths,
    /,
    *,
    output: Output,
    folds: int = 5,
    repeats: int = 1,
    reading: ReadFlags = READ,
    model: ModelFlags = MODEL,
) -> None:
    """Refit both stages in folds of subjects, and write the out-of-fold predictions.

    Args:
        output: The directory for predictions.csv and metrics.csv.
        folds: How many folds.
        repeats: How many times, with new folds each time.
    """
    predictions_path, metrics_path = output / "predictions.csv", output / "metrics.csv"
    vae = model.build_first_stage(reading.load_config())
    records = reading.read(data, outputs=[predictions_path, metrics_path])
    result = cotd.crossval(
        model.build_predictor(vae, records), records, folds=folds, repeats=repeats
    )
    show_metrics(result.metrics)
    write_rows(result.predictions, predictions_path)
    write_rows(result.metrics.reset_index(), metrics_path)


def run_predict(
    model: ModelPath,
    data: DataPaths,
    /,
    *,
    output: Output,
    explain: Annotated[list[Path] | None, Parameter(consume_multiple=(0, 1), negative=())] = None,
    what_if: Literal["no-events", "flat-trend", "typical-baseline"] | None = None,
    level: float | None = None,
    times: Names = None,
    reading: ReadFlags = READ,
) -> None:
    """Write a class, a number or a hazard for every record or step, with its uncertainty.

    Args:
        output: A .csv or .parquet file.
        explain: Also write the reasons, to the file given here or else to OUTPUT-reasons.
        what_if: Also predict with this change made to the readings.
        level: For regression, the probability that an interval holds the label. The default is 0.9.
        times: For survival, also write the probability of surviving to each, such as 1 5 or 30d.
    """
    from cotd.analysis.what_if import iterate_what_if
    from cotd.estimators.predictor import Predictor
    from cotd.heads.reasons import sum_absolute_contributions
    from cotd.io.output import make_sibling_path

    reasons_path = None
    if explain is not None:
        reasons_path = explain[0] if explain else make_sibling_path(output, "reasons")
        check_suffix(reasons_path, *TABLE_SUFFIXES)
    fitted, records = reading.load_inputs(model, data, output, reasons_path)
    if not isinstance(fitted, Predictor):
        raise ModelError(f"{model} was fitted without labels and cannot predict; fit with --labels")
    show_positive_class(getattr(fitted, "positive_class_", None))
    flags: dict[str, Any] = {"level": level, "times": times}
    options = {name: value for name, value in flags.items() if value is not None}
    for name, expected in (("level", cotd.CoTDRegressor), ("times", cotd.CoTDSurvival)):
        if name in options and not isinstance(fitted, expected):
            raise ModelError(f"--{name} needs a {expected.__name__}, which {model} is not")
    predict_block: Callable[..., Any] = partial(fitted.predict_block, **options)
    if what_if:
        changes = iterate_what_if(fitted, records, what_if)
        results = ((block, predict_block(block).join(after)) for block, after in changes)
    else:
        results = ((block, predict_block(block)) for block in fitted.iterate_blocks(records))
    if reasons_path is None:
        write_rows((frame for _, frame in results), output)
        return
    frames, sizes = [], []

    def iterate_reasons() -> Iterator[Any]:
        for block, frame in results:
            frames.append(frame)
            for reasons in fitted.explain_block(block):
                sizes.append(sum_absolute_contributions(reasons))
                yield reasons

    write_rows(iterate_reasons(), reasons_path, "reason")
    show_table(cotd.summarise_reasons(sizes).head(TOP_REASONS), text_columns=2)
    write_rows(frames, output)


COMMANDS: list[Callable[..., None]] = [run_demo, run_inspect, run_fit, run_crossval]
COMMANDS += [run_decompose, run_events, run_forecast, run_rhythms, run_sample]
COMMANDS += [run_embed, run_predict]
COMMANDS += [run_evaluate, run_audit, run_phenotypes, run_report, run_view]
COMMANDS += [run_response, run_effect]
COMMANDS += [run_store, run_adapt, run_export, run_download, run_reproduce]
HELP = "Split time series into baseline, trend and events, and predict outcomes from them."
app = App(name="cotd", help=HELP, help_format="plaintext", version=lambda: version("cotd-vae"))
for index, command in enumerate(COMMANDS):
    app.command(command, name=command.__name__.removeprefix("run_"), sort_key=index)
app.command(federate)
