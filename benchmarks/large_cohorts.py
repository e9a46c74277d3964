"""Fitting from 30 records to 100,000, and the report for 10,000."""

import shutil
import tempfile
from pathlib import Path

import pandas as pd
from measuring import run_job, time_call

import cotd


def simulate_records(patients: str) -> cotd.Records:
    return cotd.simulate_icu(int(patients), seed=2).records


def measure_fit(patients: str) -> dict:
    model, seconds = time_call(cotd.CoTDClassifier().fit, simulate_records(patients))
    return {
        "fit": seconds,
        "auroc": cotd.evaluate(model, cotd.simulate_icu(2000, seed=3).records)["value"]["auroc"],
    }


def benchmark_cohort_sizes() -> pd.DataFrame:
    runs = {size: run_job(measure_fit, size) for size in (30, 1000, 100_000)}
    rows = [
        (size, run.results["auroc"], round(run.results["fit"]), run.gigabytes)
        for size, run in runs.items()
    ]
    return pd.DataFrame(rows, columns=["Simulated stays", "AUROC", "Fit (s)", "Peak GB"])


def benchmark_report() -> pd.DataFrame:
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        model = cotd.CoTDClassifier().fit(simulate_records("500"))
        path = Path(directory, "report.html")
        write_seconds = time_call(
            cotd.write_report, model, cotd.simulate_icu(10_000).records, path
        )[1]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        open_seconds = time_call(page.goto, path.as_uri())[1]
        open_seconds += time_call(page.wait_for_selector, ".top-reasons *")[1]
        return pd.DataFrame(
            [
                {
                    "Writing (s)": write_seconds,
                    "MB": path.stat().st_size / 1e6,
                    "Opening (s)": open_seconds,
                }
            ]
        )
