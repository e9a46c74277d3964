"""Run the benchmarks, and rewrite their tables in docs/benchmarks.md.

python benchmarks/run.py [TABLE ...]
"""

import re
import sys
from importlib import import_module
from pathlib import Path

from measuring import compile_kernels, run_job

from cotd.io.output import format_markdown_table, write_text

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
# Each table's module, which defines benchmark_<table>().
TABLES = {
    "activities": "prediction",
    "mortality": "prediction",
    "early_warning": "prediction",
    "small_sets": "prediction",
    "hospital_outcomes": "outcomes",
    "survival": "outcomes",
    "depression": "outcomes",
    "simulated_icu": "separation",
    "families": "separation",
    "real_records": "real_parts",
    "episodes": "episodes",
    "rhythms": "rhythms",
    "forecasts": "forecasts",
    "responses": "treatments",
    "effects": "treatments",
    "federation": "federation",
    "cohort_sizes": "large_cohorts",
    "report": "large_cohorts",
    "viewer": "viewer",
    "reading": "reading",
    "verbs": "verbs",
    "one_stay": "verbs",
    "adaptation": "new_site",
    "store": "archive",
    "ranks": "archive",
    "first_use": "verbs",
    "contention": "verbs",
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(TABLES):
        sys.exit(f"there is no table {', '.join(unknown)}; choose from {', '.join(TABLES)}")
    run_job(compile_kernels)  # as the peers do, before any timing
    for name in names or TABLES:
        table = format_markdown_table(getattr(import_module(TABLES[name]), f"benchmark_{name}")())
        print(f"{name}\n{table}\n", flush=True)
        before, _, after = re.split(
            f"(?s)<!-- {name} -->(.*?)<!-- end -->", PAGE.read_text("utf-8")
        )
        write_text(f"{before}<!-- {name} -->\n{table}\n<!-- end -->{after}", PAGE)


if __name__ == "__main__":
    main(sys.argv[1:])
