"""A whole fit, as the coordinator runs it."""

from typing import Any

import torch

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.state import compute_digest
from cotd.errors import CotdError
from cotd.estimators.classifier import CoTDClassifier
from cotd.estimators.loading import PREDICTOR_TYPES, Model
from cotd.estimators.vae import CoTDVAE
from cotd.federated.aggregation import Federation
from cotd.federated.agreement import merge_descriptions
from cotd.federated.first_stage import FirstStageFitter
from cotd.federated.second_stage import SecondStageFitter
from cotd.pipeline.schema import Schema
from cotd.training.devices import seed_generators


def check_options(vae: CoTDVAE, round_count: int) -> None:
    if vae.get_options().preset != "default":
        reason = "since its random forest holds the values of single records"
        raise CotdError(f"preset {vae.preset!r} cannot be fitted across sites, {reason}")
    if round_count < 1:
        raise CotdError(f"rounds is {round_count}; it must be at least 1")


def fit_across_sites(
    federation: Federation,
    vae: CoTDVAE,
    round_count: int,
    checkpoint: CheckpointStore,
    task: str | None = None,
    positive_class: Any = None,
) -> Model:
    """Fit `vae` in `round_count` rounds of averaging, and a predictor if the sites have labels."""
    check_options(vae, round_count)
    descriptions = federation.query_sites("describe")
    description = merge_descriptions(descriptions)
    expected_task = "classification" if positive_class is not None else task
    if expected_task not in (None, task := description["task"]):
        raise CotdError(
            f"the sites' task is {task or 'none'}, but the flags are for {expected_task}"
        )
    settings = repr([vae.get_options(), round_count, positive_class])
    federation.store = checkpoint.open_run(lambda: compute_digest(descriptions), settings)
    with seed_generators(vae.seed, torch.device("cpu")):
        FirstStageFitter(federation, vae, Schema.from_json(description["schema"])).fit(round_count)
    if task is None:
        return vae
    model = PREDICTOR_TYPES[task](CoTDVAE(**vae.get_params()), vae.seed)
    if isinstance(model, CoTDClassifier):
        model.positive_class = positive_class
    model.vae_ = vae
    SecondStageFitter(federation, model, description).fit()
    return model
