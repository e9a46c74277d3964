"""One record's data for the page. The report embeds it, and the viewer serves it."""

from dataclasses import asdict
from typing import Any

import numpy as np

from cotd._utils.ragged import Floats
from cotd.data.records import Records
from cotd.estimators.loading import Model
from cotd.viewer.charts import round_to_decimals
from cotd.viewer.columns import format_cell
from cotd.viewer.cycles import choose_cycle_steps
from cotd.viewer.reasons import Reason
from cotd.viewer.signals import Decomposed, Window, choose_decimals
from cotd.viewer.summary import Summary
from cotd.viewer.tasks import Task, create_task
from cotd.viewer.time_axis import describe_time_axis

DEFAULT_CHANNELS, SCORE_DECIMALS, SAMPLE_STEPS = 6, 4, 100_000


class Patients:
    def __init__(self, model: Model, records: Records, summary: Summary) -> None:
        self.vae, self.records, self.summary = model.vae_, records, summary
        self.task = create_task(model, summary.cohort["outcome"])
        self.by_step = self.task is not None and self.task.model.by_step_
        self.periods = self.vae.get_default_preset("the report").periods
        self.decimals = choose_decimals(self.vae.channel_noise_)
        self.columns = {column["key"]: column for column in summary.cohort["columns"]}

    def get_rows(self, index: int, rows: Floats | None = None) -> Floats:
        """Return a view of the record's readings, or of its share of the cohort's `rows`."""
        rows = self.records.rows if rows is None else rows
        return np.asarray(rows[self.records.offsets[index] :][: self.records.lengths[index]])

    def get_values(self, index: int, step: int | None = None) -> Floats:
        """Return the record's reported prediction or, for a model by step, the one at `step`."""
        arrays = self.summary.arrays
        if self.by_step and step is not None:
            return self.get_rows(index, arrays["predictions"])[step]
        return arrays["predictions"][arrays["positions"][index]]

    def describe_patient(
        self, record: Records, index: int, reasons: list[Reason], horizon: int
    ) -> dict[str, Any]:
        """`record` is the one at `index`. `horizon` is the forecast's length, in steps."""
        length, outcome = int(record.lengths[0]), self.columns.get("outcome")
        counts = (~np.isnan(record.rows[:: length // SAMPLE_STEPS + 1])).sum(0)
        by_count = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
        cited = [each["channel"] for each in reasons if each["channel"] in by_count]
        prediction, position = None, self.summary.arrays["positions"][index]
        if self.task and position >= 0:
            step = int(position - self.records.offsets[index]) if self.by_step else None
            prediction = self.describe_prediction(self.task, self.get_values(index), step)
        return {
            "length": length,
            "horizon": horizon,
            "isBinned": record.clock.binned,
            "axis": describe_time_axis(record, length + horizon),
            "label": format_cell(outcome, index) if outcome else "",
            "prediction": prediction,
            "reasons": reasons,
            "measured": sorted(by_count),
            "channels": list(dict.fromkeys(cited + by_count))[:DEFAULT_CHANNELS],
            "hasCycles": choose_cycle_steps(record, self.periods) is not None,
        }

    def describe_prediction(self, task: Task, values: Floats, step: int | None) -> dict[str, Any]:
        threshold, name = getattr(task.model, "threshold_", None), task.get_explained_class(values)
        return {
            "title": task.title if name is None else f"Probability of {name}",
            "value": task.format_score(float(task.compute_scores(values, values))),
            "details": task.list_details(values),
            "figure": task.build_figure(values),
            "unit": task.score_unit,
            "threshold": threshold and 100 * threshold,
            "step": step,
            "stepName": "Highest" if name is None else "Last",
        }

    def describe_window(
        self, index: int, window: Window, channels: list[int], decomposed: Decomposed | None
    ) -> dict[str, Any]:
        """Without `decomposed`, it has only the readings and the baselines."""
        steps, arrays, by_channel = slice(window.start, window.stop), self.summary.arrays, {}
        for channel in channels:
            decimals = self.decimals[channel]
            by_channel[channel] = {
                "readings": window.reduce_signal(
                    self.get_rows(index)[steps, channel], decimals + 2
                ),
                "baseline": round_to_decimals([arrays["levels"][index, channel]], decimals)[0],
                **(decomposed.describe_channel(window, channel, decimals) if decomposed else {}),
            }
        result = asdict(window) | {"channels": by_channel}
        result["events"] = decomposed.list_events(window) if decomposed else None
        if self.by_step:
            predictions = self.get_rows(index, arrays["predictions"])
            result["scores"] = self.describe_scores(index, window, predictions)
        if "positive_steps" in arrays:
            is_positive = self.get_rows(index, arrays["positive_steps"])[steps]
            result["positive"] = window.reduce_signal(is_positive, 0, limit=1)
        return result

    def describe_scores(self, index: int, window: Window, values: Floats) -> list[Any]:
        """`values` are a prediction for each of the record's steps."""
        assert self.task is not None
        selected = values[window.start : window.stop]
        scores = self.task.compute_scores(selected, self.get_values(index))
        return window.reduce_signal(scores, SCORE_DECIMALS)
