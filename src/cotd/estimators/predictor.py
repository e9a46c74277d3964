"""Both stages: parts learned without labels, then an outcome predicted from them."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.distributed import run_on_rank_zero
from cotd._utils.ragged import Floats, Indices
from cotd._utils.state import State, compute_digest
from cotd.config import ModelOptions
from cotd.data.cases import Cases
from cotd.data.records import Records
from cotd.errors import CotdError, DataError, ModelError, emit_warning, format_count, format_list
from cotd.estimators.blocks import BlockBuilder, FeatureBlock
from cotd.estimators.examples import Examples, TrainingSet
from cotd.estimators.truncation import ShortHeadFitter, choose_boundaries, stack_training_scores
from cotd.estimators.vae import CoTDVAE, Estimator
from cotd.features.covariates import CovariateCoding
from cotd.heads.adaptation import adapt_head
from cotd.heads.fitting import Fit
from cotd.heads.head import Head
from cotd.heads.reasons import Grouping
from cotd.heads.routing import HeadRouter
from cotd.heads.selection import select_feature_groups
from cotd.heads.tasks.base import Targets
from cotd.persistence.model_directory import write_model_directory
from cotd.pipeline.schema import convert_to_records

MAX_EXPLAINED_CELLS = 2_000_000
type FirstStage = CoTDVAE | FrozenEstimator


class Predictor(Estimator, ABC):
    """The base of the classifier, the regressor and the survival model, which supply the task."""

    saved_name: ClassVar[str]

    def __init__(self, vae: FirstStage | None = None, seed: int = 0) -> None:
        self.vae, self.seed = vae, seed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def set_params(self, **params: Any) -> Self:
        # So that a grid can search `vae__trend_scale` on a default estimator.
        if self.vae is None and any(name.startswith("vae__") for name in params):
            self.vae = CoTDVAE(seed=params.get("seed", self.seed))
        super().set_params(**params)
        return self

    @abstractmethod
    def find_labels(self, records: Records, y: Any) -> tuple[Cases, np.ndarray]:
        """Return the labelled cases and their labels. Once fitted, it expects the same kind."""

    def find_training_labels(self, records: Records, y: Any) -> tuple[Cases, np.ndarray]:
        """Like `find_labels`, but the cases may be of fewer records or inputs."""
        return self.find_labels(records, y)

    def learn_label_coding(self, cases: Cases, labels: np.ndarray) -> None:
        """Set the attributes that `encode_labels` needs."""

    @abstractmethod
    def encode_labels(self, cases: Cases, labels: np.ndarray) -> Targets:
        """Convert labels for the head, or raise `DataError` if nothing can be learned."""

    def _fit_main_head(self, examples: Examples, store: CheckpointStore) -> Fit:
        return select_feature_groups(examples.values, examples.targets, store, examples.features)

    def _tune_decisions(self, fit: Fit, examples: Examples, training: TrainingSet) -> None:
        """Use the out-of-fold scores of a main head that was just fitted or adapted."""

    @abstractmethod
    def predict_block(self, block: FeatureBlock) -> pd.DataFrame:
        """Return the rows of `predict_frame` for `block`."""

    def list_what_if_columns(self) -> list[str]:
        return ["prediction"]

    def _restore_contributions(self, contributions: Floats) -> tuple[Floats, np.ndarray | None]:
        """Map a head's to those of the reasons. Also return the class of each output, if any."""
        return contributions, None

    @abstractmethod
    def _get_task_values(self) -> dict[str, Any]:
        """Return what the task adds to a saved model."""

    @abstractmethod
    def _set_task_values(self, values: dict[str, Any]) -> None: ...

    def fit(self, X: Any, y: Any = None, *, checkpoint: CheckpointStore | None = None) -> Self:
        """Fit both stages.

        Args:
            X: The training records.
            y: The labels, in a form that the estimator's description gives. None or NaN is
                unlabelled. The default is `X.labels`.
            checkpoint: A `cotd.Checkpoint`, from which an interrupted fit can resume.

        Returns:
            This estimator.
        """
        model = type(self)(**self.get_params(deep=False))  # so that a failure changes nothing
        model._fit_stages(convert_to_records(X), y, checkpoint or CheckpointStore())
        self.__dict__.update(vars(model))
        return self

    def _fit_stages(self, records: Records, y: Any, checkpoint: CheckpointStore) -> None:
        seed = ModelOptions.from_values({"seed": self.seed}).seed
        cases, labels = self.find_training_labels(records, y)
        self.learn_label_coding(cases, labels)
        targets = self.encode_labels(cases, labels)
        records, labelled = cases.records, np.unique(cases.owners)
        if len(ids := np.delete(records.ids, labelled)):
            count, listed = format_count(len(ids), "record"), format_list(ids)
            emit_warning(f"no label for {count}, which will train only the first stage: {listed}")
        vae, frozen = self._get_first_stage(cases.by_step), isinstance(self.vae, FrozenEstimator)
        settings = vae.compute_digest() if frozen else vae.get_options()
        get_digest = partial(compute_digest, *records.list_contents(), cases.positions, labels)
        store = checkpoint.open_run(get_digest, repr([self.saved_name, seed, settings]))
        self.vae_ = vae = vae if frozen else clone(vae).fit(records, checkpoint=store)
        self.covariates_, self.by_step_ = (
            CovariateCoding.fit(records.head(0)[labelled]),
            cases.by_step,
        )
        cases = replace(cases, records=vae.conform_records(records))
        training = TrainingSet(vae, self.covariates_, cases, targets)
        examples = training.collect_examples(store)
        fit = run_on_rank_zero(lambda: self._fit_main_head(examples, store))
        main_head = fit.head.add_bias(-examples.log_rates)
        # The main head of a model for steps is already fitted on every length.
        boundaries, max_length = [1], None
        scores: Floats = np.zeros(0)
        if not cases.by_step:
            boundaries = choose_boundaries(training.lengths)
            max_length = int(records.lengths[labelled].max())
            scores = stack_training_scores(fit, examples.values, examples.indices, len(cases))
        fitter = ShortHeadFitter(training.select_short_head_cases(), main_head, scores)
        short_heads = fitter.fit_heads(boundaries, store)
        self.router_ = HeadRouter(main_head, short_heads, boundaries, 1, max_length)
        self.mean_terms_, self.training_index_ = examples.mean_terms, vae.training_index_
        if frozen:
            self.training_index_ = vae.training_index_.add_records(cases.records, labelled)
        self._tune_decisions(fit, examples, training)

    def _get_first_stage(self, by_step: bool) -> CoTDVAE:
        vae = CoTDVAE(seed=self.seed) if self.vae is None else self.vae
        vae = getattr(vae, "estimator", vae)
        if not isinstance(vae, CoTDVAE):
            raise CotdError(f"vae must be a CoTDVAE, not {vae!r}")
        if by_step and vae.preset == "paper":
            raise ModelError("labels for steps need preset='default'")
        return vae

    def adapt(self, X: Any, y: Any = None, *, use_labels: bool = True) -> Self:
        """Adapt both stages to another site.

        Args:
            X: The site's records, in the units of the training data.
            y: Their labels, as for `fit`. Without any, only the first stage is adapted.
            use_labels: False ignores the labels.

        Returns:
            An adapted copy of this estimator.
        """
        check_is_fitted(self)
        records, model = self.vae_.conform_records(X), copy.copy(self)
        model.training_index_ = self.training_index_.add_records(records)
        if not use_labels or (y is None and not records.has_labels):
            model.vae_ = self.vae_.adapt(records)
            return model
        cases, labels = self.find_labels(records, y)
        targets = self.encode_labels(cases, labels)
        model.vae_ = self.vae_.adapt(records)
        model._adapt_heads(TrainingSet(model.vae_, self.covariates_, cases, targets))
        return model

    def _adapt_heads(self, training: TrainingSet) -> None:
        router, lengths = self.router_, training.lengths
        scores: Floats = np.zeros((len(lengths), len(router.main_head.bias), 2))
        indices = np.flatnonzero(lengths >= router.boundaries[-1])  # the main head's cases
        if (subset := training[indices]).targets.is_learnable():
            examples = subset.collect_examples(CheckpointStore())
            values, log_rates = examples.values, examples.log_rates
            head = router.main_head.add_bias(log_rates)
            fit = run_on_rank_zero(
                partial(adapt_head, head, values, examples.features, examples.targets)
            )
            scores = stack_training_scores(fit, values, indices[examples.indices], len(lengths))
            max_length = router.max_length and max(router.max_length, int(lengths.max()))
            router = replace(router, main_head=fit.head.add_bias(-log_rates), max_length=max_length)
            self._tune_decisions(fit, examples, subset)
        fitter = ShortHeadFitter(training.select_short_head_cases(), router.main_head, scores)
        self.router_ = replace(router, short_heads=fitter.adapt_heads(router))

    def make_block_builder(self, records: Records) -> BlockBuilder:
        covariates = self.covariates_.encode(records)
        return BlockBuilder(self.vae_, self.router_, covariates, records, self.by_step_)

    def iterate_blocks(self, X: Any, positions: Indices | None = None) -> Iterator[FeatureBlock]:
        """Yield the cases of `X`, or those at `positions`, in blocks that are ready to predict."""
        check_is_fitted(self)
        stream = self.vae_.open_stream(X)
        batches = self.vae_.iterate_features(stream, self.by_step_, positions)
        return starmap(self.make_block_builder(stream.records).build_block, batches)

    def _open_labelled_blocks(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Iterator[FeatureBlock], np.ndarray, Floats]:
        """Return the labelled cases in blocks, with their labels and weights."""
        check_is_fitted(self)
        stream = self.vae_.open_stream(X)
        cases, labels = self.find_labels(stream.records, y)
        check_has_cases(cases)
        weights = np.ones(len(stream.records)) if sample_weight is None else sample_weight
        return (
            self.iterate_blocks(stream, cases.positions),
            labels,
            np.asarray(weights, float)[cases.owners],
        )

    def predict_frame(self, X: Any) -> pd.DataFrame:
        """Predict for `X`, with ids.

        Returns:
            A row for each case: id, time for steps, prediction, and the columns that the
            estimator's description gives.
        """
        return pd.concat(list(self.predict_in_blocks(X)), ignore_index=True)

    def predict_in_blocks(self, X: Any) -> Iterator[pd.DataFrame]:
        """Return the rows of `predict_frame(X)` in consecutive blocks, to bound memory."""
        return map(self.predict_block, self.iterate_blocks(X))

    def explain_block(self, block: FeatureBlock) -> Iterator[pd.DataFrame]:
        """Yield the rows of `explain` for `block`, in bounded chunks."""
        features = [*self.vae_.list_features(self.by_step_), *self.covariates_.features]
        grouping, router = Grouping(features, self.mean_terms_), self.router_
        size = max(MAX_EXPLAINED_CELLS // (len(features) * len(router.main_head.bias)), 1)
        for start in range(0, len(block.cases), size):
            chunk = block[start : start + size]
            by_output = router.apply_heads(
                Head.compute_contributions, chunk.rows, chunk.head_indices
            )
            contributions, classes = self._restore_contributions(by_output)
            totals = grouping.sum_contributions(contributions, chunk.rows, chunk.terms)
            yield grouping.build_frame(totals, chunk.cases.build_key_frame(), classes)

    def explain(self, X: Any) -> pd.DataFrame:
        """Split each prediction for `X` into contributions by source and channel.

        Returns:
            The columns id, time for steps, class for a classifier, source, channel and
            contribution. A case's contributions sum to `predict`, or for a classifier to the log
            odds of `positive_class_`. With more than two classes, each one's sum to its logit.
        """
        return pd.concat(list(self.explain_in_blocks(X)), ignore_index=True)

    def explain_in_blocks(self, X: Any) -> Iterator[pd.DataFrame]:
        """Return the rows of `explain(X)` in consecutive blocks, to bound memory."""
        return (each for block in self.iterate_blocks(X) for each in self.explain_block(block))

    def compute_digest(self) -> str:
        """Return a hash of everything that determines this model's predictions and reasons."""
        heads = self.router_.to_state()
        task = self.saved_name, self.by_step_, self.covariates_, self._get_task_values()
        arrays = self.mean_terms_, *heads.arrays.values()
        return compute_digest(self.vae_.compute_digest(), task, heads.values, *arrays)

    def save(self, folder: str | Path) -> None:
        """Write the model, and `<folder>.training-index` beside it. `cotd.load` opens it.

        Args:
            folder: A new or empty directory, or an earlier model to replace.
        """
        check_is_fitted(self)
        values = {"estimator": self.saved_name, "seed": int(self.seed), "by_step": self.by_step_}
        values |= {"covariates": vars(self.covariates_), **self._get_task_values()}
        children = {"vae": self.vae_.to_state(), "heads": self.router_.to_state()}
        state = State(values, {"mean_terms": self.mean_terms_}).with_children(**children)
        indexes = {"vae": self.vae_.training_index_, "classifier": self.training_index_}
        write_model_directory(state, Path(folder), **indexes)

    @classmethod
    def from_state(cls, state: State, vae: CoTDVAE) -> Self:
        model = cls(clone(vae), state.values["seed"])
        model.vae_, model.router_ = vae, HeadRouter.from_state(state.get_child("heads"))
        model.covariates_ = CovariateCoding(**state.values["covariates"])
        model.mean_terms_, model.by_step_ = state.arrays["mean_terms"], state.values["by_step"]
        model._set_task_values(state.values)
        return model


def check_has_cases(cases: Cases) -> None:
    if not len(cases):
        raise DataError("none of the records has a label")


def check_subject_count(cases: Cases) -> None:
    check_has_cases(cases)
    if len(pd.unique(cases.subjects)) < 2:
        problem = "calibration holds subjects out, so it needs labels from two or more"
        remedy = "For a study of one person, make each day or visit its own subject"
        raise DataError(f"{problem}. {remedy}")
