"""The command line: argument handling and printing only.

Commands import what they need when they run, so that `--help` answers at once.
"""

import gc
import io
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from typing import Any

from cotd._utils.distributed import distributed, get_launched_world
from cotd.errors import CotdError, DataWarning

# Under torchrun, these commands run on every rank. Rank 0 runs any other alone.
FITTING_COMMANDS = ("fit", "adapt", "crossval")
DISTRIBUTED_COMMANDS = (
    *FITTING_COMMANDS,
    "decompose",
    "events",
    "embed",
    "predict",
    "evaluate",
    "forecast",
)


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        # Frequent garbage collection slows the import of the libraries.
        gc.set_threshold(200_000)
    from cotd.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal may not encode every id
    shown_messages: set[str] = set()

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown_messages:
            shown_messages.add(str(message))
            print(f"warning: {message}", file=sys.stderr)

    tokens, world = sys.argv[1:] if arguments is None else arguments, get_launched_world()
    is_distributed = bool(tokens) and tokens[0] in DISTRIBUTED_COMMANDS
    if world.rank and not is_distributed:
        return
    with warnings.catch_warnings(), redirect_stdout(io.StringIO() if world.rank else sys.stdout):
        warnings.simplefilter("ignore" if world.rank else "always", DataWarning)
        warnings.showwarning = show_warning
        try:
            with distributed() if is_distributed else nullcontext():
                app(tokens, result_action="return_value")
        except (CotdError, OSError) as error:
            sys.exit(f"error: {error}")
        except MemoryError:
            sys.exit("error: out of memory; try a longer --step, --until or fewer --channels")
        except KeyboardInterrupt:
            sys.exit(130)
