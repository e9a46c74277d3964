"""The first stage, which splits records into parts and never sees a label."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.distributed import check_ranks_agree
from cotd._utils.durations import Duration, DurationLike
from cotd._utils.ragged import Floats, Indices, Mask, Matrix
from cotd._utils.spool import Spool
from cotd._utils.state import State, compute_digest
from cotd.config import ModelOptions, Settings
from cotd.data.parts import Parts
from cotd.data.records import Records
from cotd.errors import DataError, ModelError, emit_warning, format_list
from cotd.features.description import Feature, FeatureBatch
from cotd.features.extraction import extract_features, list_features
from cotd.persistence.model_directory import write_model_directory
from cotd.persistence.training_index import TrainingIndex
from cotd.pipeline.distribution_shift import Reference
from cotd.pipeline.posteriors import Posteriors
from cotd.pipeline.presets import PRESETS
from cotd.pipeline.presets.default import CROP_KNOTS, DefaultPreset
from cotd.pipeline.results import compute_reconstruction_errors, iterate_forecasts, iterate_parts
from cotd.pipeline.sampling import sample_records
from cotd.pipeline.scaling import Scaling, sample_channels
from cotd.pipeline.schema import Schema, convert_to_records
from cotd.pipeline.streaming import Stream, warn_about_outliers
from cotd.pipeline.time_scales import get_given_scales
from cotd.training.batches import Segments, sample_training_data
from cotd.training.devices import choose_device, seed_generators


class Estimator(BaseEstimator):  # type: ignore[misc]
    """The base of every estimator, which once fitted have `vae_` and `training_index_`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags

    def was_fitted_on(self, X: Any) -> Mask:
        """Return a (record,) mask of the records of `X` whose values or subject id were fitted on.

        Raises:
            ModelError: The model was loaded without its `.training-index` file.
        """
        check_is_fitted(self)
        return self.training_index_.match_records(self.vae_.conform_records(X))


class CoTDVAE(TransformerMixin, Estimator):  # type: ignore[misc]
    """Splits each record into a static baseline, a trend and events.

    In every method, `X` is `Records`, or an array of shape (record, channel, time) with NaN for
    missing. A fitted model also takes the result of its `decompose`.

    Args:
        preset: "default" for additive parts in real units, or "paper" for the published model.
        trend_scale: Slower than this is trend: a duration such as "6h", or a number of steps.
        event_scale: The longest that one event lasts, in the same form.
        seed: The same seed and data give the same model.
        settings: Rarer settings, by the names in `cotd.config.Settings`.
        periods: The rhythms to model, such as ["24h", "7d"], or () for none. By default they are
            found from the data.
    """

    def __init__(
        self,
        preset: str = "default",
        trend_scale: DurationLike | None = None,
        event_scale: DurationLike | None = None,
        seed: int = 0,
        settings: Mapping[str, Any] | Settings | None = None,
        periods: Sequence[DurationLike] | None = None,
    ) -> None:
        self.preset, self.trend_scale, self.event_scale = preset, trend_scale, event_scale
        self.seed, self.settings, self.periods = seed, settings, periods

    def get_options(self) -> ModelOptions:
        """Validate the constructor's parameters, and return them."""
        return ModelOptions.from_values(self.get_params())

    def fit(self, X: Any, y: Any = None, *, checkpoint: CheckpointStore | None = None) -> Self:
        """Learn the parts.

        Args:
            X: The training records.
            y: Ignored.
            checkpoint: A `cotd.Checkpoint`, from which an interrupted fit can be resumed.

        Returns:
            This estimator.
        """
        options, records = self.get_options(), convert_to_records(X)
        get_digest = cache(lambda: compute_digest(*records.list_contents()))
        check_ranks_agree(lambda: compute_digest(options, get_digest()), "data or settings")
        store = (checkpoint or CheckpointStore()).open_run(get_digest, repr(options))
        schema, samples = Schema.from_records(records), sample_channels(records.rows)
        is_empty = np.array([not len(sample) for sample in samples])
        if is_empty.all():
            raise DataError("the records hold no observed value")
        if is_empty.any():
            names = format_list(np.array(records.channels)[is_empty])
            emit_warning(f"no values to learn from in {names}, whose parts will mean nothing")
        reference = Reference.from_records(records)  # validates the values, so it precedes training
        scaling = Scaling.from_samples(samples, schema.order)
        del samples
        data, subjects = _prepare_training_data(records, scaling, options)
        device = choose_device(options.settings.device)
        with seed_generators(options.seed, device):
            preset = PRESETS[options.preset].from_cohort(data, records, scaling, options)
            preset.network.to(device)
            self.history_ = preset.fit(data, subjects, options, store)
        self.options_, self.schema_, self.scaling_, self.preset_ = options, schema, scaling, preset
        self.reference_ = reference
        self.training_index_ = TrainingIndex(is_complete=True).add_records(records)
        return self

    def adapt(self, X: Any) -> Self:
        """Continue training on another site's records `X`, in the training data's units.

        Returns:
            An adapted copy. This estimator is unchanged.
        """
        records, vae = self.open_stream(X).records, copy.deepcopy(self)
        data, subjects = _prepare_training_data(records, self.scaling_, self.options_)
        if np.isnan(data.rows).all():
            raise DataError("the records hold no observed value")
        with seed_generators(self.options_.seed, vae.preset_.network.device):
            vae.history_ = vae.preset_.adapt(data, subjects, self.options_)
        vae.reference_ = self.reference_.merge_records(records)
        vae.training_index_ = self.training_index_.add_records(records)
        return vae

    @property
    def vae_(self) -> Self:
        """Itself, so that code for any estimator finds the first stage under one name."""
        return self

    @property
    def channels_(self) -> list[str]:
        return self.schema_.channels

    @property
    def channel_means_(self) -> Floats:
        """Each channel's mean in training, without outliers."""
        return self.scaling_.restore_values(np.zeros(len(self.channels_)))

    @property
    def channel_scales_(self) -> Floats:
        """Each channel's standard deviation in training, without outliers."""
        return self.scaling_.restore_changes(np.ones(len(self.channels_)))

    @property
    def channel_noise_(self) -> Floats:
        """Each channel's noise scale, at the training mean."""
        return self._restore_link_changes(
            self.get_default_preset("channel_noise_").network.likelihood.scale[:, 0]
        )

    def _restore_link_changes(self, changes: torch.Tensor) -> Floats:
        """Convert small (..., channel) changes at the training mean to the input's units."""
        links = self.get_default_preset("decompose").network.links
        slope = links.compute_slope(torch.zeros_like(links.origin))
        return self.scaling_.restore_changes((changes * slope).numpy(force=True))

    @property
    def event_shapes_(self) -> Floats:
        """Shape (type, channel, step), in the input's units, for an amplitude of one."""
        kernels = self.get_default_preset("event_shapes_").network.build_dictionary().kernels
        return self._restore_link_changes(kernels.mT).swapaxes(1, 2)

    @property
    def learned_types_(self) -> int:
        """Types from this number on lie in one channel: fixed Gaussian atoms, and then shifts."""
        return self.get_default_preset("learned_types_").architecture.learned_type_count

    @property
    def event_steps_(self) -> int:
        return self.get_default_preset("event_scale_").architecture.event_width

    @property
    def trend_scale_(self) -> Duration:
        """The trend scale in use: a Timedelta if the data has one as its step, or else steps."""
        architecture = self.get_default_preset("trend_scale_").architecture
        return self._convert_to_duration(architecture.knot_spacing)

    @property
    def event_scale_(self) -> Duration:
        return self._convert_to_duration(self.event_steps_)

    @property
    def periods_(self) -> list[Duration]:
        """The periods in use, in the form of `trend_scale_`."""
        return list(map(self._convert_to_duration, self.get_default_preset("periods_").periods))

    def _convert_to_duration(self, step_count: float) -> Duration:
        step = self.schema_.step
        return (
            (step_count * step).round("us" if step_count % 1 else "ns")
            if isinstance(step, pd.Timedelta)
            else float(step_count)
        )

    def get_default_preset(self, operation: str) -> DefaultPreset:
        """Return the default preset, or raise an error that says `operation` needs it."""
        check_is_fitted(self)
        if not isinstance(self.preset_, DefaultPreset):
            reason = "averages its latents over time, so it has no trend or event signal to show"
            raise ModelError(f"{operation} needs preset='default'. The paper preset {reason}")
        return self.preset_

    def conform_records(self, X: Any) -> Records:
        """Check `X` against the training data, and give it the model's channels and step."""
        check_is_fitted(self)
        return self.schema_.conform_records(X.records if isinstance(X, Parts) else X)

    def compute_digest(self) -> str:
        check_is_fitted(self)
        weights = (each.numpy(force=True) for each in self.preset_.network.state_dict().values())
        scaling = vars(self.scaling_).values()
        return compute_digest(self.channels_, self.preset_.hyperparameters, *scaling, *weights)

    def find_own_parts(self, X: Any) -> Parts | None:
        """Return `X` if it is `Parts` that this model computed. Only those can be reused."""
        return X if isinstance(X, Parts) and X.model_digest == self.compute_digest() else None

    def open_stream(self, X: Any) -> Stream:
        """Check `X`, unless it is a `Stream` or this model's `Parts`, which have been checked."""
        if isinstance(X, Stream):
            return X
        records, parts = self.conform_records(X), self.find_own_parts(X)
        if parts is None:
            self.reference_.check_records(records, self.channel_means_, self.channel_scales_)
        sample = records.rows[:: len(records.rows) // 1000 + 1]
        contents = records.lengths, sample, self.history_.to_numpy()
        check_ranks_agree(lambda: compute_digest(*contents), "data or models")
        return Stream(records, self.scaling_, parts is not None, parts)

    def decompose(self, X: Any) -> Parts:
        """Split the records `X` into static, trend, event and residual, which sum to the input.

        Returns:
            The parts, in the input's units. Pass them in place of `X` to `events`, `transform`, the
            classifier or an analysis, and the records are not decomposed again.
        """
        preset, stream = self.get_default_preset("decompose"), self.open_stream(X)
        parts = Parts.from_blocks(stream.records, iterate_parts(preset, stream))
        return replace(parts, is_single=False, model_digest=self.compute_digest())

    def decompose_in_blocks(self, X: Any) -> Iterator[Parts]:
        """Return the parts of `decompose(X)` in consecutive blocks of records, to bound memory."""
        blocks = iterate_parts(self.get_default_preset("decompose"), self.open_stream(X))
        digest = self.compute_digest()
        return (replace(parts, is_single=False, model_digest=digest) for parts in blocks)

    def events(self, X: Any) -> pd.DataFrame:
        """List the events in `X`.

        Returns:
            A row for each event and channel that it moves: id, start, peak, end, type, channel,
            size, probability, event (its number in the record) and kind ("transient" or "shift").
        """
        self.get_default_preset("events")
        return pd.concat([each.events for each in self.decompose_in_blocks(X)], ignore_index=True)

    def forecast_values(
        self, X: Any, horizon: DurationLike = "6h", level: float = 0.9
    ) -> pd.DataFrame:
        """Forecast every channel past the end of each record of `X`.

        Args:
            X: The records so far.
            horizon: How far ahead: a duration, or a number of steps.
            level: The probability that an interval holds the reading.

        Returns:
            A row for each future step and channel: id, time, channel, value (the median), lower
            and upper.
        """
        return pd.concat(self.forecast_in_blocks(X, horizon, level), ignore_index=True)

    def forecast_in_blocks(
        self, X: Any, horizon: DurationLike, level: float
    ) -> Iterator[pd.DataFrame]:
        """Return the rows of `forecast_values` in consecutive blocks, to bound memory."""
        network = self.get_default_preset("forecast_values").network
        return iterate_forecasts(network, self.open_stream(X), horizon, level)

    def sample_records(
        self, count: int, length: DurationLike | None = None, seed: int = 0
    ) -> Records:
        """Draw synthetic records, without gaps, from the fitted model.

        Args:
            count: The number of records.
            length: A duration, or a number of steps. The default is the training median.
            seed: The same seed gives the same records.
        """
        preset = self.get_default_preset("sample_records")
        return sample_records(preset, self.schema_, self.scaling_, count, length, seed)

    def encode(self, X: Any) -> Posteriors:
        """Compute the posteriors of the latents of `X`.

        Returns:
            `static`, `trend` and `event`, each with a `mean` and a `std`. In the default preset
            their shapes are (record, channel), (record, channel, time) and (record, type, time),
            and `event` has a `probability`. In the paper preset, the second axis is the latent.
        """
        records = self.open_stream(X).records
        rows, outlier_counts = self.scaling_.standardize_values(records.rows)
        warn_about_outliers(outlier_counts, records.channels)
        data = Segments(rows, records.offsets, records.lengths)
        return self.preset_.encode(data, records, self.scaling_)

    def _estimate_rows(self, stream: Stream, estimate: Callable[[Segments], Floats]) -> Floats:
        blocks = stream.map_records(lambda _, data: self.scaling_.restore_values(estimate(data)))
        return np.concatenate([rows for _, rows in blocks])

    def reconstruct(self, X: Any) -> Floats:
        """Compute static + trend + event for `X`.

        Returns:
            Shape (record, channel, time), with NaN past each record's length.
        """
        stream = self.open_stream(X)
        return stream.records.pad_rows(self._estimate_rows(stream, self.preset_.reconstruct))

    def impute(self, X: Any) -> Floats:
        """Fill each gap inside a record of `X`, and keep the observed values.

        Returns:
            Shape (record, channel, time), with NaN past each record's length.
        """
        stream = self.open_stream(X)
        records, estimates = stream.records, self._estimate_rows(stream, self.preset_.impute)
        return records.pad_rows(np.where(np.isnan(records.rows), estimates, records.rows))

    def compute_reconstruction_errors(self, X: Any) -> Floats:
        """Return (record, 3): the total squared error, absolute error and count of values."""
        return compute_reconstruction_errors(self.preset_, self.open_stream(X))

    def transform(self, X: Any) -> Matrix:
        """Compute the features of `X` that the second stage uses.

        Returns:
            Shape (record, feature), with columns named by `get_feature_names_out`.
        """
        records = (stream := self.open_stream(X)).records
        spool = Spool(records.rows, (len(records), len(self.list_features())), np.float32)
        for _, batch in self.iterate_features(stream):
            spool.append_rows(batch.values)
        return spool.to_array()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the (feature,) names of the columns of `transform`, whatever the argument."""
        return np.array([str(feature) for feature in self.list_features()], object)

    def iterate_features(
        self, X: Any, by_step: bool = False, indices: Indices | None = None
    ) -> Iterator[tuple[Indices, FeatureBatch]]:
        """Yield blocks of the ascending record or row `indices`, with their features."""
        stream = self.open_stream(X)
        return extract_features(self.preset_, stream, by_step, indices)

    def list_features(self, by_step: bool = False) -> list[Feature]:
        check_is_fitted(self)
        return list_features(self.preset_, [self.channels_[i] for i in self.schema_.order], by_step)

    def save(self, folder: str | Path) -> None:
        """Write the model, and `<folder>.training-index` beside it. `cotd.load` opens it.

        Args:
            folder: A new or empty directory, or an earlier model to replace.
        """
        state = State({"estimator": "CoTDVAE"}).with_children(vae=self.to_state())
        write_model_directory(state, Path(folder), vae=self.training_index_)

    def to_state(self) -> State:
        check_is_fitted(self)
        weights = {k: v.cpu().numpy() for k, v in self.preset_.network.state_dict().items()}
        options = self.options_.to_values()
        options.get("settings", {}).pop("device", None)  # the next machine may not have it
        history = self.history_.to_dict("list")
        values = {"options": options, "schema": self.schema_.to_json(), "history": history}
        arrays = {"centre": self.scaling_.centre, "scale": self.scaling_.scale}
        state = State(values, arrays | {"quantiles": self.reference_.quantiles})
        return state.with_children(network=State(self.preset_.hyperparameters, weights))

    @classmethod
    def from_state(cls, state: State, device_name: str | None) -> Self:
        vae, network = cls(**state.values["options"]), state.get_child("network")
        vae.options_ = ModelOptions.from_values(state.values["options"])
        vae.schema_ = Schema.from_json(state.values["schema"])
        vae.history_ = pd.DataFrame(state.values["history"])
        vae.scaling_ = Scaling(vae.schema_.order, state.arrays["centre"], state.arrays["scale"])
        vae.training_index_ = TrainingIndex()
        vae.reference_ = Reference(state.arrays["quantiles"])
        device = choose_device(device_name)
        with seed_generators(0, device):  # building a network draws initial weights
            vae.preset_ = PRESETS[vae.options_.preset](network.values)
        vae.preset_.network.load_state_dict({k: torch.tensor(v) for k, v in network.arrays.items()})
        vae.preset_.network.to(device).eval()
        return vae


def draw_training_sample(records: Records, options: ModelOptions) -> tuple[Segments, np.ndarray]:
    """Return the segments to train on, in the input's units, and the subject of each."""
    piece_steps = CROP_KNOTS * max(get_given_scales(records.step, options).values(), default=0)
    sample, record_indices = sample_training_data(records, piece_steps, options.seed)
    return sample, records.subjects[record_indices]


def _prepare_training_data(
    records: Records, scaling: Scaling, options: ModelOptions
) -> tuple[Segments, np.ndarray]:
    """Return standardised segments, and the subject of each."""
    sample, subjects = draw_training_sample(records, options)
    rows, outlier_counts = scaling.standardize_values(sample.rows)
    if len(rows) == len(records.rows):  # a sample's count would mislead
        warn_about_outliers(outlier_counts, records.channels)
    return replace(sample, rows=rows), subjects
