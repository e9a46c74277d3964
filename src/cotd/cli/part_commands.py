"""The commands that write what the first stage finds in records, or generates."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cotd._utils.outputs import IMAGE_SUFFIXES, TABLE_SUFFIXES, check_outputs, check_suffix
from cotd.cli.flags import READ, DataPaths, ModelPath, Output, ReadFlags
from cotd.cli.printing import write_rows
from cotd.errors import CotdError


def run_decompose(
    model: ModelPath,
    data: DataPaths,
    /,
    *,
    output: Output,
    level: float | None = None,
    plot: Path | None = None,
    record: str | None = None,
    reading: ReadFlags = READ,
) -> None:
    """Write each value's static, trend, event and residual parts, and their components.

    Args:
        output: A .csv or .parquet file.
        level: Also write the parts' intervals of this probability, such as 0.9.
        plot: Also draw one record, to a .png, .pdf or .svg file.
        record: The id of the record to draw. The default is the first.
    """
    check_suffix(plot, *IMAGE_SUFFIXES)
    fitted, records = reading.load_inputs(model, data, output, plot)
    (plot_index,) = records.resolve_indices(record if plot and record is not None else 0)

    def iterate_frames() -> Iterator[Any]:
        start = 0
        for parts in fitted.vae_.decompose_in_blocks(records):
            if plot and start <= plot_index < start + len(parts):
                parts.plot(plot_index - start, path=plot)
            start += len(parts)
            yield from parts.to_frames(level)

    write_rows(iterate_frames(), output)


def run_events(
    model: ModelPath, data: DataPaths, /, *, output: Output, reading: ReadFlags = READ
) -> None:
    """Write a row for each event and channel that it moves, with its times, size and kind."""
    fitted, records = reading.load_inputs(model, data, output)
    write_rows((parts.events for parts in fitted.vae_.decompose_in_blocks(records)), output)


def run_embed(
    model: ModelPath, data: DataPaths, /, *, output: Output, reading: ReadFlags = READ
) -> None:
    """Write a row of features for each record."""
    import pandas as pd

    fitted, records = reading.load_inputs(model, data, output)
    vae, ids = fitted.vae_, records.id_index.rename("id")
    names, blocks = vae.get_feature_names_out(), vae.iterate_features(records)
    frames = (pd.DataFrame(batch.values, ids[indices], names) for indices, batch in blocks)
    write_rows((frame.reset_index() for frame in frames), output)


def run_forecast(
    model: ModelPath,
    data: DataPaths,
    /,
    *,
    output: Output,
    level: float = 0.9,
    reading: ReadFlags = READ,
) -> None:
    """Forecast every channel for --horizon past each record's end, with intervals.

    Args:
        output: A .csv or .parquet file.
        level: The probability of each interval.
    """
    from dataclasses import replace

    if reading.horizon is None:
        raise CotdError("forecast needs --horizon, such as 6h or a number of steps")
    fitted, records = replace(reading, horizon=None).load_inputs(model, data, output)
    write_rows(fitted.vae_.forecast_in_blocks(records, reading.horizon, level), output)


def run_rhythms(
    model: ModelPath, data: DataPaths, /, *, output: Output, reading: ReadFlags = READ
) -> None:
    """Write each record's cosinor and nonparametric measures, at the model's periods."""
    from cotd.analysis.rhythms import iterate_rhythm_metrics

    write_rows(iterate_rhythm_metrics(*reading.load_inputs(model, data, output)), output)


def run_sample(
    model: ModelPath,
    /,
    *,
    output: Output,
    count: int = 100,
    length: str | None = None,
    seed: int = 0,
) -> None:
    """Draw synthetic records from the fitted model.

    Args:
        output: A .csv or .parquet file.
        count: How many records.
        length: A duration such as 48h, or a number of steps. The default is the training median.
        seed: The same seed gives the same records.
    """
    check_suffix(output, *TABLE_SUFFIXES)
    check_outputs([output], iter(()))
    write_rows(READ.load_model(model).vae_.sample_records(count, length, seed).to_frame(), output)
