"""Predicting the time to an event, from right-censored labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.durations import DurationLike, format_duration, parse_duration
from cotd._utils.ragged import Floats
from cotd.data.cases import Cases
from cotd.data.follow_up import TimeAxis, attach_follow_up, get_follow_up
from cotd.data.leakage import MAX_TIME_LENGTH_AUC, check_lengths, drop_outcome_inputs
from cotd.data.records import Records
from cotd.errors import CotdError, DataError, emit_warning, format_count
from cotd.estimators.blocks import FeatureBlock, concatenate_scores
from cotd.estimators.predictor import Predictor, check_subject_count
from cotd.heads.concordance import make_concordance_scorer
from cotd.heads.tasks.survival import SurvivalTargets, compute_relative_hazards


class CoTDSurvival(Predictor):
    """Predicts the time to an event from the parts and covariates, by proportional hazards.

    `X` is as for `CoTDClassifier`. `y` is a frame, a mapping or a structured array with `time` and
    `event`, and optionally `id`. The time runs from a record's start to its event, or to its
    censoring if `event` is 0. It is a timedelta, or a number in the unit of the data's times.

    If the records were read with `until`, that is the landmark: only subjects still at risk then
    are used, and predicted times count from it. `predict_frame` has `median_time`, which is NaN
    past the longest follow-up in training.

    Args:
        vae: A `CoTDVAE`, of which a clone is fitted. `FrozenEstimator(vae)` keeps a fitted one.
        seed: Seeds the second stage, and the first too if `vae` is None.
    """

    saved_name = "CoTDSurvival"

    def find_labels(self, records: Records, y: Any) -> tuple[Cases, Floats]:
        """The labels are (case, 2): the time since the landmark, and the event."""
        records = attach_follow_up(records, y)
        axis = getattr(self, "time_axis_", None) or TimeAxis.from_records(records)
        axis.check_landmark(records)
        cases, labels = get_follow_up(records, axis)
        is_at_risk = axis.is_at_risk(labels[:, 0])
        return cases[is_at_risk], labels[is_at_risk] - [axis.landmark, 0]

    def find_training_labels(self, records: Records, y: Any) -> tuple[Cases, Floats]:
        records = attach_follow_up(records, y)
        self.time_axis_ = axis = TimeAxis.from_records(records)
        cases, labels = get_follow_up(records, axis)
        records = drop_outcome_inputs(cases, *labels.T).records
        if len(ended := cases.positions[~axis.is_at_risk(labels[:, 0])]):
            if len(ended) == len(cases):
                landmark = f"until={axis.until}, which is {axis.landmark:g} in the labels' unit"
                raise DataError(f"no subject is still at risk at {landmark}")
            count = format_count(len(ended), "record")
            emit_warning(f"left out {count} whose follow-up had ended by until={axis.until}")
            records = records[np.delete(np.arange(len(records)), ended)]
        cases, labels = self.find_labels(records, None)
        if axis.until is None:
            check_lengths(cases, labels[:, 0], MAX_TIME_LENGTH_AUC)
        return cases, labels

    def encode_labels(self, cases: Cases, labels: Floats) -> SurvivalTargets:
        check_subject_count(cases)
        if not labels[:, 1].any():
            raise DataError(f"all {len(labels):,} times are censored, so there is nothing to learn")
        return SurvivalTargets(labels, cases.subjects, self.seed)

    def compute_curves(self, block: FeatureBlock, times: Floats) -> Floats:
        """Return the (case, time) probabilities of survival."""
        baselines = np.array([np.interp(times, *d) for d in self.router_.list_distributions()])
        return np.exp(-compute_relative_hazards(block.scores) * baselines[block.head_indices])

    def predict_block(
        self, block: FeatureBlock, times: Sequence[DurationLike] = ()
    ) -> pd.DataFrame:
        risks, medians = block.scores[:, 0], np.empty(len(block.cases))
        for index, (grid, hazards) in enumerate(self.router_.list_distributions()):
            mask = block.head_indices == index
            required = np.log(2) / compute_relative_hazards(risks[mask])
            medians[mask] = np.interp(required, hazards, grid, right=np.nan)
        curves = self.compute_curves(block, self._convert_times(times))
        columns = {f"survival_{time}": each for time, each in zip(times, curves.T, strict=True)}
        frame = block.cases.build_key_frame()
        return frame.assign(prediction=risks, median_time=medians, **columns)

    def _convert_times(self, times: Any) -> Floats:
        numbers = np.array([self.time_axis_.convert_time(each) for each in np.ravel(times)])
        if not (numbers >= 0).all():
            raise CotdError(f"times must be zero or more, but they are {times!r}")
        if (numbers > (limit := self.router_.main_head.distribution[0, -1])).any():
            emit_warning(f"follow-up in training ended at {limit:g}, so curves are flat after it")
        return numbers

    def predict(self, X: Any) -> Floats:
        """Predict the log hazard of `X`, relative to a typical subject. Higher is sooner.

        Returns:
            Shape (record,).
        """
        return concatenate_scores(self.iterate_blocks(X))[:, 0]

    def predict_survival_function(self, X: Any, times: Any) -> Floats:
        """Predict the probability of being free of the event at each of `times`.

        Args:
            X: The records.
            times: Since the landmark: numbers in the labels' unit, or durations such as "30d".

        Returns:
            Shape (record, time).
        """
        blocks, numbers = self.iterate_blocks(X), self._convert_times(times)
        return np.concatenate([self.compute_curves(block, numbers) for block in blocks])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute Harrell's concordance on the labelled records that are at risk at the landmark.

        Args:
            X: The records.
            y: Their labels, as for `fit`.
            sample_weight: Weights of shape (record,).

        Returns:
            The share of comparable pairs in which the earlier event had the higher risk.
        """
        blocks, labels, weights = self._open_labelled_blocks(X, y, sample_weight)
        return make_concordance_scorer(labels, concatenate_scores(blocks)[:, 0])(weights)

    def _get_task_values(self) -> dict[str, Any]:
        unit = self.time_axis_.unit
        return {"time_axis": vars(self.time_axis_) | {"unit": unit and format_duration(unit)}}

    def _set_task_values(self, values: dict[str, Any]) -> None:
        unit = values["time_axis"]["unit"]
        fields = values["time_axis"] | {"unit": unit and parse_duration(unit, "unit")}
        self.time_axis_ = TimeAxis(**fields)
