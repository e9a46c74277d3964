"""The command that serves the local viewer."""

import warnings
import webbrowser
from contextlib import suppress
from threading import Thread

from cotd.cli.flags import READ, DataPaths, ModelPath, ReadFlags, Switch
from cotd.errors import DataWarning, format_count


def run_view(
    model: ModelPath,
    data: DataPaths,
    /,
    *,
    port: int = 0,
    no_browser: Switch = False,
    no_cache: Switch = False,
    outcome: str | None = None,
    reading: ReadFlags = READ,
) -> None:
    """Look at the cohort and at any of its records, in a browser on this machine.

    Args:
        port: The port on 127.0.0.1. The default, 0, is any free one.
        no_browser: Only print the address.
        no_cache: Neither read nor write the cache of risks, which holds patient data.
        outcome: The outcome's name. The default is that of the labels' column.
    """
    from cotd.viewer.cache import compute_cache_key, get_cache_directory, load_or_summarize
    from cotd.viewer.on_demand import OnDemandPatients
    from cotd.viewer.server import Viewer
    from cotd.viewer.summary import Summary, summarize_cohort
    from cotd.viewer.wording import find_outcome_name

    viewer = Viewer(port)
    fitted, records = reading.load_inputs(model, data)
    records = fitted.vae_.conform_records(records)
    name = outcome or reading.find_label_name()
    name = find_outcome_name(name, None, records.options, fitted.vae_.schema_.options)

    def summarize_records() -> Summary:
        print(f"Making one pass over {format_count(len(records), 'record')}...", flush=True)
        return summarize_cohort(fitted, records, None, name, explain_all=False)[0]

    def announce_address() -> None:
        print(f"The viewer is at {viewer.url}\nPress Ctrl+C to stop it.", flush=True)
        if not no_browser:  # a terminal's browser would block until the server answers
            Thread(target=webbrowser.open, args=[viewer.launch_url], daemon=True).start()

    if no_cache:
        summary = summarize_records()
    else:
        path = get_cache_directory() / f"{compute_cache_key(fitted, records, name)}.npz"
        summary = load_or_summarize(path, summarize_records)
        if path.exists():
            print(
                f"The results are cached in {path}, which holds patient data. Only you can read it."
            )
    # The page lists the cohort's warnings, which each opened record would repeat.
    with (
        warnings.catch_warnings(action="ignore", category=DataWarning),
        suppress(KeyboardInterrupt),
    ):
        viewer.serve_cohort(
            OnDemandPatients(fitted, records, summary), "Cohort viewer", announce_address
        )
