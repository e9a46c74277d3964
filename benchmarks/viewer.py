"""The viewer's response times in Chromium, on a store of 100,000 stays and on a day of ECG."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import time_call
from playwright.sync_api import Page, sync_playwright
from verbs import HOLTER_RATE, build_holter_record

import cotd

STAY_COUNT, TRAINING_STAYS, TRAINING_SECONDS, REPEATS = 100_000, 300, 180, 10
ZOOM_SECONDS = {"12 hours": 43_200, "10 minutes": 600, "10 seconds": 10}
# Changes the address, and returns the seconds until `selector` is in the page and painted.
TIME_NAVIGATION = """async ([hash, selector]) => {
  const start = performance.now();
  location.hash = hash;
  while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return (performance.now() - start) / 1000;
}"""


@contextmanager
def run_viewer(model: Path, store: Path, cache: Path) -> Iterator[tuple[str, float]]:
    """Yield the viewer's address, and the seconds until it was printed."""
    command = [sys.executable, "-m", "cotd", "view", model, store, "--no-browser"]
    environment, start = os.environ | {"XDG_CACHE_HOME": str(cache)}, time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = next(
                found[0] for line in process.stdout if (found := re.search(r"http\S+", line))
            )
            yield url, time.perf_counter() - start
        finally:
            process.terminate()


def measure_stays(page: Page, model: Path, store: Path, cache: Path) -> dict:
    with run_viewer(model, store, cache) as (_, seconds):
        results = {"Start, with the pass": [seconds]}
    with run_viewer(model, store, cache) as (url, seconds):
        results["Start, from the cache"] = [seconds]
        seconds = time_call(page.goto, url)[1]
        results["First screen"] = [seconds + time_call(page.wait_for_selector, ".top-reasons *")[1]]
        ids = np.random.default_rng(0).choice(cotd.read(store).ids, 3 * REPEATS, replace=False)
        results["A patient"] = [
            page.evaluate(
                TIME_NAVIGATION, [f"patient?id={i}", f"[data-id='{i}'] [data-layer=trend]"]
            )
            for i in ids
        ]
    return results


def measure_ecg(page: Page, model: Path, store: Path, cache: Path) -> dict:
    record, rng, results = cotd.read(store), np.random.default_rng(0), {}

    def time_zoom(step_count: int, layer: str) -> float:
        start = int(rng.integers(record.lengths[0] - step_count))
        address = f"patient?id={record.ids[0]}&from={start}&to={start + step_count}"
        selector = f"[data-start='{start}'] [data-layer={layer}]"
        seconds = page.evaluate(TIME_NAVIGATION, [address, selector])
        page.wait_for_selector("#panels[aria-busy=false]")
        return seconds

    with run_viewer(model, store, cache) as (url, _):
        page.goto(f"{url}#patient?id={record.ids[0]}")
        page.wait_for_selector("[data-layer=forecastInterval]", state="attached")
        zooms = [(name, "readings", "readings") for name in ZOOM_SECONDS]
        for name, description, layer in [*zooms, ("10 seconds", "with parts", "trend")]:
            seconds = [time_zoom(ZOOM_SECONDS[name] * HOLTER_RATE, layer) for _ in range(REPEATS)]
            results[f"ECG, zoom to {name}, {description}"] = seconds
    return results


def benchmark_viewer() -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as directory:
        root, ecg = Path(directory), build_holter_record()
        cotd.write_store(ecg, root / "ecg")
        cotd.CoTDVAE().fit(ecg.head(TRAINING_SECONDS * HOLTER_RATE)).save(root / "ecg-model")
        stays = cotd.simulate_icu(TRAINING_STAYS + STAY_COUNT, seed=2).records
        cotd.write_store(stays[TRAINING_STAYS:], root / "stays")
        cotd.CoTDClassifier().fit(stays[:TRAINING_STAYS]).save(root / "model")
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            results = measure_stays(page, root / "model", root / "stays", root / "cache")
            results |= measure_ecg(page, root / "ecg-model", root / "ecg", root / "cache")
    rows = [(name, np.median(seconds), max(seconds)) for name, seconds in results.items()]
    return pd.DataFrame(rows, columns=["Seconds", "Median", "Slowest"])
