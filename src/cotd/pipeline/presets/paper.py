"""The paper's network, trained with early stopping and run over whole records."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.ragged import Floats, Indices
from cotd.config import ModelOptions
from cotd.data.records import Records
from cotd.data.splits import split_by_subject
from cotd.errors import CotdError
from cotd.model.network import Batch
from cotd.model.paper.network import PaperNetwork
from cotd.pipeline.posteriors import Posterior, Posteriors
from cotd.pipeline.scaling import Scaling
from cotd.training.batches import Segments, group_by_length
from cotd.training.loop import Schedule, train_network

VALIDATION_SHARE, MAX_VALIDATION_CROPS = 0.2, 1024
MAX_CROP_STEPS = 512
BATCH_SIZE, EPOCHS, STEP_RANGE = 32, 20, (200, 2500)
ADAPTATION_SCHEDULE = {"steps": 200, "learning_rate": 1e-4}
INFERENCE_STEPS = 8192


class PaperPreset:
    def __init__(self, hyperparameters: dict[str, Any]) -> None:
        self.hyperparameters, self.network = hyperparameters, PaperNetwork(**hyperparameters)
        self.latent_size = hyperparameters["latent_size"]

    @classmethod
    def from_cohort(
        cls, data: Segments, records: Records, scaling: Scaling, options: ModelOptions
    ) -> Self:
        if options.trend_scale or options.event_scale or options.periods:
            raise CotdError("trend_scale, event_scale and periods belong to preset='default'")
        names, settings = {"width", "latent_size", "static_encoder", "decoder"}, options.settings
        without = [name for name in ("smoothness", "sparsity") if not getattr(settings, name)]
        sizes = settings.model_dump(include=names)
        return cls({"channels": data.rows.shape[1], "without": without, **sizes})

    def fit(
        self, data: Segments, subjects: np.ndarray, options: ModelOptions, store: CheckpointStore
    ) -> pd.DataFrame:
        rng = np.random.default_rng(options.seed)
        sides = split_by_subject(subjects, VALIDATION_SHARE, rng)
        training, held_out = (data[side].crop_segments(MAX_CROP_STEPS) for side in sides)
        validation = None
        if training and held_out:
            validation = held_out[rng.permutation(len(held_out))[:MAX_VALIDATION_CROPS]]
        steps = int(np.clip(EPOCHS * len(training) // BATCH_SIZE, *STEP_RANGE))
        schedule = Schedule(steps, BATCH_SIZE, learning_rate=1e-3).apply_settings(options.settings)
        training = training or held_out
        return train_network(self.network, training, validation, schedule, rng, store)

    def adapt(self, data: Segments, subjects: np.ndarray, options: ModelOptions) -> pd.DataFrame:
        settings = options.settings.model_copy(update=ADAPTATION_SCHEDULE)
        options = options.model_copy(update={"settings": settings})
        return self.fit(data, subjects, options, CheckpointStore())

    def iterate_batches(self, data: Segments) -> Iterator[tuple[Indices, Indices, Batch]]:
        """Yield the record indices of each batch, its row indices, and the batch."""
        for group in group_by_length(data.lengths, INFERENCE_STEPS):
            yield group, data[group].get_row_indices(), data[group].to_batch(self.network.device)

    @torch.no_grad()
    def reconstruct(self, data: Segments) -> Floats:
        output = np.empty_like(data.rows)
        for _, rows, batch in self.iterate_batches(data):
            output[rows] = self.network.reconstruct(batch).mT[batch.inside].cpu().numpy()
        return output

    impute = reconstruct

    @torch.no_grad()
    def encode(self, data: Segments, records: Records, scaling: Scaling) -> Posteriors:
        static = np.empty((2, len(data), self.latent_size), np.float32)
        sequences = np.empty((2, 2, len(data.rows), self.latent_size), np.float32)
        for group, rows, batch in self.iterate_batches(data):
            latents = self.network.encode(batch)
            first, *others = (torch.stack([z.mean, (z.log_variance / 2).exp()]) for z in latents)
            static[:, group] = first.cpu().numpy()
            sequences[:, :, rows] = torch.stack(others).mT[:, :, batch.inside].cpu().numpy()
        trend, event = (Posterior(*map(records.pad_rows, each)) for each in sequences)
        return Posteriors(Posterior(*static), trend, event)
