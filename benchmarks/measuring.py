"""Running one job in a new process, for its time and its peak memory."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np

import cotd  # before pandas, so that it can set up Arrow's allocator

SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class Run:
    output: str
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.gigabytes:.2f} GB"

    @property
    def results(self) -> dict:
        return json.loads(self.output.splitlines()[-1])


def get_data_directory() -> Path:
    if "COTD_DATA" not in os.environ:
        sys.exit("set COTD_DATA to the directory of public data sets (see CONTRIBUTING.md)")
    return Path(os.environ["COTD_DATA"])


def run_python(
    *arguments: object,
    python: object = sys.executable,
    cores: int | None = None,
    environment: dict[str, str] | None = None,
) -> Run:
    start = time.perf_counter()
    command = [str(each) for each in (python, *arguments)]
    limits = {"OMP_NUM_THREADS": str(cores), "GLOO_SOCKET_IFNAME": "lo"} if cores else {}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | limits | (environment or {})
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return Run(output, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def run_job(job: Callable[..., dict], *arguments: object) -> Run:
    """A job is a function that takes strings and returns a dict of results."""
    return run_python(__file__, job.__module__, job.__name__, *arguments)


def time_call(function: Callable, *arguments, **options) -> tuple:
    """Return the function's result and the elapsed seconds."""
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def compile_kernels() -> dict:
    """Uses every compiled function once, so that later processes find its machine code."""
    heart_rate = cotd.simulate_icu(100).records.to_array()[:, 0]
    quick = cotd.CoTDVAE(settings={"steps": 1})
    cotd.CoTDClassifier(quick).fit(np.nan_to_num(heart_rate, nan=80), np.arange(100) % 2)
    return {}


if __name__ == "__main__":
    results = getattr(import_module(sys.argv[1]), sys.argv[2])(*sys.argv[3:])
    print(json.dumps(results, default=float))
