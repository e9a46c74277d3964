"""The commands that examine a fitted model on a cohort."""

from typing import Literal

import cotd
from cotd._utils.outputs import REPORT_SUFFIXES, check_suffix
from cotd.cli.flags import READ, DataPaths, ModelPath, Names, OptionalOutput, Output, ReadFlags
from cotd.cli.printing import show_metrics, show_text, write_rows


def run_evaluate(
    model: ModelPath,
    data: DataPaths,
    /,
    *,
    output: OptionalOutput = None,
    by: str | None = None,
    reading: ReadFlags = READ,
) -> None:
    """Score the reconstruction and the predictions, with intervals bootstrapped by subject.

    Args:
        output: Also write the scores to a .csv or .parquet file.
        by: Also score each group of this covariate.
    """
    metrics = cotd.evaluate(*reading.load_inputs(model, data, output), by=by)
    show_metrics(metrics)
    if output:
        write_rows(metrics.reset_index(), output)


def run_audit(model: ModelPath, data: DataPaths, /, *, reading: ReadFlags = READ) -> None:
    """Measure how reliably the parts are separated, and suggest settings."""
    show_text(str(cotd.audit(*reading.load_inputs(model, data))))


def run_phenotypes(
    model: ModelPath,
    data: DataPaths,
    /,
    *,
    part: Literal["all", "static", "trend", "event"] = "all",
    output: OptionalOutput = None,
    reading: ReadFlags = READ,
) -> None:
    """Find stable groups of records, and describe each in real units.

    Args:
        part: The part to group by.
        output: Also write each record's group to a .csv or .parquet file.
    """
    result = cotd.phenotypes(*reading.load_inputs(model, data, output), part=part)
    show_text(str(result))
    if output:
        write_rows(result.members, output)


def run_report(
    model: ModelPath,
    data: DataPaths,
    /,
    *,
    output: Output,
    patients: int | None = None,
    ids: Names = None,
    outcome: str | None = None,
    reading: ReadFlags = READ,
) -> None:
    """Write one offline HTML page: every record, performance, phenotypes, event types and audit.

    Args:
        output: An .html file. It will hold patient data.
        patients: How many records to draw. By default, all that fit in about 25 MB.
        ids: Draw these records instead.
        outcome: The outcome's name. The default is that of the labels' column.
    """
    check_suffix(output, *REPORT_SUFFIXES)
    fitted, records = reading.load_inputs(model, data, file=output)
    name = outcome or reading.find_label_name()
    cotd.write_report(fitted, records, output, patients=ids or patients, outcome=name)
    print(f"Wrote {output}. It holds patient data")
