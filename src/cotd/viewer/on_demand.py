"""The viewer's answers, for which records are decomposed when they are requested."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from cotd.analysis.event_types import locate_events
from cotd.analysis.what_if import iterate_what_if
from cotd.data.parts import Parts
from cotd.data.records import Records
from cotd.errors import CotdError
from cotd.estimators.loading import Model
from cotd.evaluation.outcomes import INTERVAL_LEVEL
from cotd.pipeline.chunks import compute_chunk_sizes
from cotd.pipeline.forecasting import get_max_horizon
from cotd.pipeline.streaming import Stream
from cotd.viewer.charts import Chart, round_to_decimals
from cotd.viewer.columns import mask_rare_categories
from cotd.viewer.cycles import build_cycle_charts, choose_cycle_steps
from cotd.viewer.patients import Patients
from cotd.viewer.reasons import Explainer, Reason, abbreviate_reasons
from cotd.viewer.signals import Decomposed, Window
from cotd.viewer.summary import Summary, choose_step_limit
from cotd.viewer.wording import format_span

MAX_POINTS = 3000  # of one signal, in a response
# A record up to the first size is decomposed whole, and a longer one in windows up to the second.
MAX_WHOLE_CELLS, MAX_WINDOW_CELLS = 100_000, 30_000
CACHED_RECORDS, HISTORY_PER_FORECAST_STEP = 8, 6


class OnDemandPatients(Patients):
    """Its methods are the server's endpoints. `index` is a record's, and ranges are in steps."""

    def __init__(self, model: Model, records: Records, summary: Summary) -> None:
        super().__init__(model, records, summary)
        self.model, self.covariates = model, mask_rare_categories(records)
        self.network = self.vae.get_default_preset("the viewer").network
        core, self.margin = compute_chunk_sizes(self.network.architecture)
        self.max_window_steps = max(MAX_WINDOW_CELLS // len(records.channels), core)
        self.max_whole_steps = max(MAX_WHOLE_CELLS // len(records.channels), core + 2 * self.margin)
        self.decompose_range = lru_cache(CACHED_RECORDS)(self._decompose_range)

    def _slice_record(self, index: int, start: int = 0, stop: int | None = None) -> Records:
        """Return a view of some steps, without labels, and with the whole record's clock."""
        records, rows, indices = self.records, self.get_rows(index)[start:stop], np.array([index])
        return replace(
            records,
            rows=rows,
            lengths=np.array([len(rows)]),
            ids=records.ids[indices],
            subjects=records.subjects[indices],
            clock=records.clock.select_records(indices),
            covariates=records.covariates.iloc[indices].reset_index(drop=True),
            record_labels=None,
            step_labels=None,
            durations=None,
        )

    def _open_stream(self, records: Records) -> Stream:
        return Stream(records, self.vae.scaling_, is_checked=True)

    def _decompose_range(self, index: int, start: int, stop: int) -> tuple[Parts, Decomposed]:
        parts = self.vae.decompose(self._open_stream(self._slice_record(index, start, stop)))
        return parts, Decomposed.list_records(parts, locate_events(self.vae, parts), start)[0]

    def _choose_horizon(self, index: int) -> int:
        architecture, length = self.network.architecture, int(self.records.lengths[index])
        horizon = architecture.knot_spacing + architecture.event_width
        return min(horizon, get_max_horizon(self.network), -(-length // HISTORY_PER_FORECAST_STEP))

    def _create_explainer(self, indices: list[int]) -> Explainer:
        records = self._slice_record(indices[0]) if len(indices) == 1 else self.records[indices]
        return Explainer(self.vae, self.task, records, self.covariates.iloc[indices])

    def _explain_records(self, indices: list[int]) -> list[list[Reason]]:
        explainer, positions = self._create_explainer(indices), self.summary.arrays["positions"]
        if self.by_step:
            steps = positions[indices] - self.records.offsets[indices]
            return explainer.explain_steps(explainer.records.offsets + steps)
        if len(indices) == 1 and (length := len(explainer.records.rows)):
            parts = self.decompose_range(indices[0], 0, length)[0]  # the chart reuses them
        else:
            parts = self.vae.decompose(self._open_stream(explainer.records))
        return explainer.explain_records(parts, np.arange(len(indices)))

    def _find_reasons(self, indices: list[int]) -> list[list[Reason]]:
        known, positions = self.summary.reasons, self.summary.arrays["positions"]
        if missing := sorted({i for i in indices if str(i) not in known and positions[i] >= 0}):
            known.update(zip(map(str, missing), self._explain_records(missing), strict=True))
        return [known.get(str(index), []) for index in indices]

    def list_top_reasons(self, indices: list[int]) -> list[list[tuple[str, int]]]:
        return list(map(abbreviate_reasons, self._find_reasons(indices)))

    def get_patient(self, index: int) -> dict[str, Any]:
        reasons, horizon = self._find_reasons([index])[0], self._choose_horizon(index)
        patient = self.describe_patient(self._slice_record(index), index, reasons, horizon)
        return patient | {"maxWindow": format_span(self.max_window_steps, self.records)}

    def explain_step(self, index: int, step: int) -> dict[str, Any]:
        """Return the score and the reasons at any step, for a model by step."""
        if not (self.task and self.by_step and 0 <= step < self.records.lengths[index]):
            raise CotdError(f"this record has no prediction for step {step}")
        reasons = self._create_explainer([index]).explain_steps(np.array([step]))[0]
        values = self.get_values(index, step)
        prediction = self.describe_prediction(self.task, values, step)
        return {"prediction": prediction, "reasons": reasons}

    def get_readings(
        self, index: int, start: int, stop: int, channels: list[int]
    ) -> dict[str, Any]:
        """Like `get_window`, but without the parts, which may take longer."""
        window = Window.from_range(start, stop, int(self.records.lengths[index]), MAX_POINTS)
        return self.describe_window(index, window, channels, None)

    def get_window(self, index: int, start: int, stop: int, channels: list[int]) -> dict[str, Any]:
        length = int(self.records.lengths[index])
        window, decomposed = Window.from_range(start, stop, length, MAX_POINTS), None
        if 0 < length <= self.max_whole_steps:
            decomposed = self.decompose_range(index, 0, length)[1]
        elif 0 < window.stop - window.start <= self.max_window_steps + 2 * window.stride:
            # Starting on a knot keeps the spline basis the same in every window.
            spacing = self.network.architecture.knot_spacing
            first = max(window.start - self.margin, 0) // spacing * spacing
            last = min(window.stop + self.margin, length)
            decomposed = self.decompose_range(index, first, last)[1]
        return self.describe_window(index, window, channels, decomposed)

    def get_forecast(self, index: int) -> dict[int, dict[str, Any]]:
        """Return each channel's median and limits, for the steps after the record's last."""
        if not (horizon := self._choose_horizon(index)):
            return {}
        recent = self._slice_record(index, -self.max_whole_steps)
        frame = self.vae.forecast_values(self._open_stream(recent), horizon, INTERVAL_LEVEL)
        signals = {k: frame[k].to_numpy().reshape(horizon, -1) for k in ("value", "lower", "upper")}
        return {
            channel: {
                name: round_to_decimals(rows[:, channel], decimals)
                for name, rows in signals.items()
            }
            for channel, decimals in enumerate(self.decimals)
        }

    def get_cycles(self, index: int, channel: int) -> list[Chart]:
        cycle_steps = choose_cycle_steps(record := self._slice_record(index), self.periods)
        return build_cycle_charts(record, channel, cycle_steps) if cycle_steps else []

    def predict_what_if(
        self, index: int, change: str, channels: list[int], step: int | None
    ) -> dict[str, Any]:
        """Change `channels`, or all if it is empty. A model by step reports `step`."""
        length = int(self.records.lengths[index])
        if self.task is None or (self.by_step and not (step is not None and 0 <= step < length)):
            raise CotdError("this record has no prediction to change")
        record = self._slice_record(index, 0, choose_step_limit(self.model, self.records))
        names = [self.records.channels[channel] for channel in channels]
        results = iterate_what_if(self.task.model, self._open_stream(record), change, names)
        after = np.concatenate([frame.to_numpy() for _, frame in results])
        before = self.get_values(index, step)
        score = self.task.compute_scores(after[step if self.by_step else 0], before)
        result: dict[str, Any] = {"value": self.task.format_score(float(score))}
        if self.by_step:
            window = Window.from_range(0, length, length, self.max_whole_steps)
            result |= vars(window) | {"scores": self.describe_scores(index, window, after)}
        return result
