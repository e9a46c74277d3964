"""A site's records, their description, and their preparation for a request."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats, Indices
from cotd._utils.state import State, compute_digest
from cotd.config import ModelOptions
from cotd.data.records import Records
from cotd.data.task_inference import infer_task
from cotd.errors import CotdError, DataError, emit_warning, format_list
from cotd.estimators.classifier import CoTDClassifier
from cotd.estimators.loading import PREDICTOR_TYPES
from cotd.estimators.predictor import Predictor
from cotd.estimators.vae import CoTDVAE, draw_training_sample
from cotd.features.covariates import MIN_SUBJECTS, CovariateCoding
from cotd.federated.summaries import suppress_rare_values
from cotd.model.network import Batch
from cotd.pipeline.distribution_shift import Reference
from cotd.pipeline.presets.default import DefaultPreset
from cotd.pipeline.scaling import Scaling
from cotd.pipeline.schema import Schema
from cotd.training.batches import Segments
from cotd.training.loop import Schedule

MIN_SITE_SUBJECTS = 20
# Each tail of a site's errors is clipped by two subjects, which must be under 5% of them.
MIN_REGRESSION_SUBJECTS = 50
ROWS_PER_WEIGHT = 1024  # keeps weighted sums inside the range of the fixed-point digits


class Site:
    """Validates the records, so that an error that names one is raised before any connection.

    Args:
        records: The site's records, with their labels if the model is to predict.
        task: By default it is inferred from the labels.
        secret: Salts the digest of the data.
        device: Overrides the coordinator's setting, which describes another machine.
    """

    def __init__(
        self,
        records: Records,
        task: str | None = None,
        secret: bytes = b"",
        device: str | None = None,
    ) -> None:
        self.task = task or (infer_task(records)[0] if records.has_labels else None)
        if self.task == "survival":
            reason = "since its baseline hazard lists each patient's time of event"
            raise CotdError(f"the survival task cannot be fitted across sites, {reason}")
        _check_subject_count(records.subjects, MIN_SITE_SUBJECTS, "subjects")
        Reference.from_records(records)
        self.digest = compute_digest(secret, *records.list_contents())
        self.records, self.device = _suppress_rare_channels(records), device
        self.predictor: Predictor | None = None
        self.cache: dict[str, Any] = {}  # of the features, which several requests need
        if self.task:
            self.predictor = PREDICTOR_TYPES[self.task]()
            self._find_labels(self.predictor)

    def _find_labels(self, predictor: Predictor) -> None:
        self.cases, self.labels = predictor.find_training_labels(self.records, None)
        self.records = self.cases.records
        predictor.learn_label_coding(self.cases, self.labels)
        if isinstance(predictor, CoTDClassifier):
            _check_subject_count(self.cases.subjects, MIN_SITE_SUBJECTS, "labelled subjects")
            for name in predictor.classes_.tolist():
                subjects = self.cases.subjects[self.labels == name]
                _check_subject_count(subjects, MIN_SUBJECTS, f"subjects of class {name!r}")
        else:
            _check_subject_count(self.cases.subjects, MIN_REGRESSION_SUBJECTS, "labelled subjects")

    def describe_data(self) -> dict[str, Any]:
        """Return names and settings. Nothing else is sent without secure aggregation."""
        description = {"version": version("cotd-vae"), "digest": self.digest, "task": self.task}
        schema = Schema.from_records(self.records).to_json()
        if self.predictor is None:
            return description | {"schema": schema}
        coding = CovariateCoding.fit(self.records)
        return description | {
            "schema": schema,
            "by_step": self.cases.by_step,
            "classes": getattr(self.predictor, "classes_", np.zeros(0)).tolist(),
            "horizon": getattr(self.predictor, "horizon_", None),
            "numeric": list(coding.numeric),
            "categories": coding.categories,
        }


def _check_subject_count(subjects: np.ndarray, min_count: int, noun: str) -> None:
    if (count := len(pd.unique(subjects))) < min_count:
        raise DataError(f"the number of {noun} is {count}; a site needs at least {min_count}")


def _suppress_rare_channels(records: Records) -> Records:
    subjects = pd.factorize(records.subjects)[0].repeat(records.lengths)
    if (rows := suppress_rare_values(records.rows, subjects)) is records.rows:
        return records
    is_changed = ((rows != records.rows) & ~np.isnan(records.rows)).any(0)
    names = format_list(np.array(records.channels)[is_changed])
    emit_warning(f"withheld the values of {names} that under {MIN_SUBJECTS} subjects have")
    return replace(records, rows=rows)


@dataclass
class Request:
    """The coordinator's `state`, whose child "vae" is as much of the first stage as is known."""

    site: Site
    state: State = field(repr=False)

    @cached_property
    def options(self) -> ModelOptions:
        return ModelOptions.from_values(self.state.values["vae"]["options"])

    @cached_property
    def schema(self) -> Schema:
        return Schema.from_json(self.state.values["vae"]["schema"])

    @cached_property
    def scaling(self) -> Scaling:
        arrays = self.state.get_child("vae").arrays
        return Scaling(self.schema.order, arrays["centre"], arrays["scale"])

    @cached_property
    def vae(self) -> CoTDVAE:
        return CoTDVAE.from_state(self.state.get_child("vae"), self.site.device)

    @property
    def preset(self) -> DefaultPreset:
        return self.vae.get_default_preset("a fit across sites")

    @cached_property
    def records(self) -> Records:
        return self.schema.conform_records(self.site.records)

    @cached_property
    def raw_sample(self) -> tuple[Segments, Indices]:
        """The training segments in the input's units, and the subject code of each row."""
        sample, subjects = draw_training_sample(self.records, self.options)
        return sample, pd.factorize(subjects)[0].repeat(sample.lengths)

    @cached_property
    def data(self) -> Segments:
        sample = self.raw_sample[0]
        return replace(sample, rows=self.scaling.standardize_values(sample.rows)[0])

    @property
    def weight(self) -> float:
        """This site's weight in a mean or a vote."""
        return len(self.data.rows) / ROWS_PER_WEIGHT

    @cached_property
    def channel_weights(self) -> Floats:
        return (~np.isnan(self.data.rows)).sum(0) / ROWS_PER_WEIGHT

    @cached_property
    def plan(self) -> tuple[Segments, Segments, Schedule]:
        return self.preset.plan_fit(self.data, self.options)

    @cached_property
    def batch(self) -> Batch:
        """A sample of the training data, prepared for the network."""
        network = self.preset.network
        return network.prepare_batch(self.plan[1].to_batch(network.device))
