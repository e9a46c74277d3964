"""What `cotd inspect` prints."""

import shlex
import warnings
from pathlib import Path

from cotd.cli.flags import ReadFlags
from cotd.cli.printing import show_table, show_text
from cotd.data.activity import describe_zero_runs
from cotd.data.overview import compute_coverage, summarize_channels, summarize_cohort
from cotd.data.records import Records
from cotd.errors import DataWarning

MAX_LISTED_CHANNELS, MIN_CHANNELS_FOR_ADVICE = 300, 20
COVERAGE_SHARES = (0.1, 0.25, 0.5, 0.9)


def show_inspection(data: list[Path], reading: ReadFlags) -> None:
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
        records = reading.read(data)
    for name, fact in summarize_cohort(records).items():
        show_text(f"{name:<12}{fact}")
    print()
    _show_channels(records)
    warned = (str(each.message) for each in caught or ())
    if notes := dict.fromkeys([*records.notes, *warned, *describe_zero_runs(records)]):
        show_text("\n- ".join(["\nNotes", *notes]))
    print(f"\nTo fit:\n  {_format_fit_command(data, reading, records)}")


def _show_channels(records: Records) -> None:
    """Print the channels, ranked by coverage if some records lack some."""
    table, coverage = summarize_channels(records), compute_coverage(records)
    if coverage.min(initial=1) == 1:
        show_table(table, text_columns=2)
        return
    table["coverage"] = [f"{share:.0%}" for share in coverage]
    show_table(table.iloc[(-coverage).argsort(stable=True)[:MAX_LISTED_CHANNELS]], text_columns=2)
    if len(table) > MAX_LISTED_CHANNELS:
        show_text(f"and {len(table) - MAX_LISTED_CHANNELS:,} channels with less coverage")
    if len(table) >= MIN_CHANNELS_FOR_ADVICE:
        counts = (f"{share} keeps {(coverage >= share).sum():,}" for share in COVERAGE_SHARES)
        show_text(f"--min-coverage {', '.join(counts)}")


def _format_fit_command(data: list[Path], reading: ReadFlags, records: Records) -> str:
    assert records.options is not None
    columns = {name: getattr(records.options, name) for name in ("id", "time", "variable", "value")}
    arguments = ["cotd", "fit", *map(str, data), "-o", "model"]
    for name, value in (columns | reading.get_flags()).items():
        if value is not None:
            values = map(str, value if isinstance(value, list) else [value])
            arguments += [f"--{name.replace('_', '-')}", *values]
    return shlex.join(arguments)
