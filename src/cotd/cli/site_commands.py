"""The commands that take data and models to a larger archive, or to another site."""

from pathlib import Path
from typing import Any

import cotd
from cotd._utils.outputs import check_outputs
from cotd.cli.flags import READ, DataPaths, ModelPath, Output, ReadFlags, Switch
from cotd.errors import CotdError


def run_store(
    data: list[Path],
    /,
    *,
    output: Output,
    files_at_once: int | None = None,
    like: Path | None = None,
    reading: ReadFlags = READ,
) -> None:
    """Read the data once into a store, which other commands take as DATA and stream from.

    Args:
        data: Files or directories.
        output: A new directory.
        files_at_once: Read this many files at a time. Each record must then be in one file.
        like: A saved model, to read the data as its training data was read.
    """
    from cotd.io.reading import read_in_parts

    model = like and reading.load_model(like)
    if files_at_once is None:
        parts: Any = (reading.read(data, model) for _ in range(1))  # after the output is checked
    else:
        parts = read_in_parts(data, files_at_once, like=model, **reading.get_options())
    print(f"Stored {cotd.write_store(parts, output)!r} in {output}")


def run_adapt(
    model: ModelPath,
    data: DataPaths,
    /,
    *,
    output: Output,
    ignore_labels: Switch = False,
    reading: ReadFlags = READ,
) -> None:
    """Adapt a model to another site's records, and to their labels if they have any.

    Args:
        output: The directory to save the adapted model in.
        ignore_labels: Adapt without the labels that the data holds.
    """
    from cotd.persistence.model_directory import check_destination

    if output.exists() and model.exists() and output.samefile(model):
        raise CotdError(f"will not replace {output}: it is an input; choose another output")
    check_destination(output)
    fitted, records = reading.load_inputs(model, data)
    use_labels = False
    if not isinstance(fitted, cotd.CoTDVAE):
        use_labels = records.has_labels and not ignore_labels
        fitted.adapt(records, use_labels=use_labels).save(output)
    else:
        fitted.adapt(records).save(output)
    preposition = "with" if use_labels else "without"
    print(f"Adapted the model to {records!r}, {preposition} labels, and saved it in {output}")


def run_export(model: ModelPath, /, *, output: Output) -> None:
    """Write the first stage as ONNX: raw values in, parts and latents out.

    Args:
        output: An .onnx file.
    """
    check_outputs([output])
    cotd.export_onnx(cotd.load(model, "cpu"), output)  # the graph is traced on the CPU
    print(f"Wrote {output}")
