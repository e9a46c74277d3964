"""Fitting each row of the UCI HAR tables, and measuring it on the test windows."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from sklearn.model_selection import ParameterGrid

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.ragged import Floats, Indices, Matrix
from cotd._utils.state import Arrays
from cotd.data.records import Records
from cotd.data.splits import split_by_subject
from cotd.estimators.vae import CoTDVAE
from cotd.heads.fitting import fit_forest_head
from cotd.heads.selection import select_feature_groups
from cotd.heads.tasks.classification import ClassTargets
from cotd.pipeline.presets.paper import VALIDATION_SHARE
from cotd.reproduction.baselines import BASELINES, Baseline
from cotd.reproduction.figures import compute_latent_map
from cotd.reproduction.probe import predict_with_mlp
from cotd.training.batches import Segments
from cotd.training.devices import choose_device, seed_generators
from cotd.training.loop import Schedule, train_network

BATCH_SIZE, LEARNING_RATE = 32, 2e-3
INFERENCE_WINDOWS, VALIDATION_WINDOWS = 64, 256
# The convolutional baselines cost a twentieth as much a step, so they can train for longer.
STEP_MULTIPLES = {"beta-VAE": 4, "CVAE": 4}
LATENT_SPACES = ("latent", "static", "trend", "event")  # a baseline's, and a preset's three


@dataclass(frozen=True)
class HarConfig:
    """Training lengths in optimiser steps, and sample sizes."""

    trial_steps: int = 100  # for each point of a baseline's grid
    baseline_steps: int = 1200
    preset_steps: int | None = None  # None is the preset's own default
    probe_steps: int = 2000
    stride: int = 1  # every nth training window is used
    map_size: int = 800  # test windows in each latent map
    seed: int = 0


FULL = HarConfig()
QUICK = HarConfig(4, baseline_steps=60, preset_steps=100, probe_steps=200, stride=6, map_size=200)


@dataclass(frozen=True)
class Splits:
    """Each channel is scaled to [0, 1] by the official training set."""

    official: Records
    train: Records
    validation: Records
    test: Records
    classes: np.ndarray

    @classmethod
    def from_records(cls, official: Records, test: Records, config: HarConfig) -> Splits:
        low, span = official.rows.min(0), np.ptp(official.rows, axis=0)
        official, test = (
            replace(each, rows=((each.rows - low) / span).astype(np.float32), units={})
            for each in (official[:: config.stride], test)
        )
        # The paper preset draws this same split from this seed, for its early stopping.
        rng = np.random.default_rng(config.seed)
        indices = split_by_subject(official.subjects, VALIDATION_SHARE, rng)
        training, validation = (official[each] for each in indices)
        return cls(official, training, validation, test, np.unique(official.labels))

    @property
    def subsets(self) -> list[Records]:
        return [self.train, self.validation, self.test]

    @property
    def validation_sample(self) -> Records:
        return self.validation[:: max(len(self.validation) // VALIDATION_WINDOWS, 1)]

    def encode_labels(self, records: Records) -> Indices:
        return np.searchsorted(self.classes, records.labels)

    def select_examples(self) -> Indices:
        """Figure 3's test windows: two of sitting and two of standing, far apart."""
        indices = (np.flatnonzero(self.test.labels == name) for name in ("SITTING", "STANDING"))
        return np.concatenate([each[[len(each) // 4, 3 * len(each) // 4]] for each in indices])


def compute_window_errors(records: Records, reconstruction: Floats) -> Floats:
    """For each window: its squared error, its absolute error and its count of values."""
    error = np.abs(records.to_array() - reconstruction).reshape(len(records), -1).astype(float)
    return np.stack([(error**2).sum(1), error.sum(1), np.full(len(error), error.shape[1])], 1)


def fit_baseline(
    name: str, options: dict[str, Any], data: Splits, steps: int, seed: int, early_stopping: bool
) -> Baseline:
    training, validation = (
        Segments(each.rows, each.offsets, each.lengths, data.encode_labels(each))
        for each in (data.train, data.validation_sample)
    )
    counts = np.bincount(data.encode_labels(data.train), minlength=len(data.classes))
    class_priors = torch.tensor(counts / counts.sum()).float()
    device, rng = choose_device(None), np.random.default_rng(seed)
    with seed_generators(seed, device):
        windows = torch.from_numpy(data.train.to_array())
        network = BASELINES[name](windows, class_priors, **options).to(device)
        schedule = Schedule(steps * STEP_MULTIPLES.get(name, 1), BATCH_SIZE, LEARNING_RATE)
        train_network(network, training, validation if early_stopping else None, schedule, rng)
    return network


@torch.no_grad()
def apply_baseline(network: Baseline, records: Records) -> tuple[Matrix, Floats]:
    """Features and reconstructions, from the values alone."""
    batches = torch.from_numpy(records.to_array()).split(INFERENCE_WINDOWS)
    results = [network.forward(batch.contiguous().to(network.device)) for batch in batches]
    features, output = (torch.cat(each).cpu().numpy() for each in zip(*results, strict=True))
    return features, output


def run_baseline(name: str, data: Splits, config: HarConfig, store: CheckpointStore) -> Arrays:
    fit = partial(fit_baseline, name, data=data, seed=config.seed)

    def run_trial(options: dict[str, Any]) -> dict[str, Any]:
        network = fit(options, steps=config.trial_steps, early_stopping=False)
        sample = data.validation_sample
        squared, _, count = compute_window_errors(sample, apply_baseline(network, sample)[1]).sum(0)
        return {"mse": squared / count}

    grid, errors = ParameterGrid(BASELINES[name].options), []
    for number, options in enumerate(grid, 1):
        trial = f"{name} trial {number} of {len(grid)}"
        errors.append(store.load_or_compute(trial, partial(run_trial, options))["mse"])
    best_options = grid[int(np.argmin(errors))]

    def run_final_fit() -> dict[str, Any]:
        start = time.perf_counter()
        network = fit(best_options, steps=config.baseline_steps, early_stopping=True)
        results = _describe_fit(network, time.perf_counter() - start)
        results["chosen"] = ", ".join(f"{key} {best_options[key]}" for key in network.options)
        features, outputs = zip(*map(partial(apply_baseline, network), data.subsets), strict=True)
        sources = np.full(features[0].shape[1], "latent")
        return results | _evaluate_model(list(features), outputs[-1], sources, data, config)

    return store.load_or_compute(name, run_final_fit)


def run_preset(preset: str, data: Splits, config: HarConfig) -> dict[str, Any]:
    start = time.perf_counter()
    vae = CoTDVAE(preset, seed=config.seed, settings={"steps": config.preset_steps})
    vae.fit(data.official if preset == "paper" else data.train)
    results = _describe_fit(vae.preset_.network, time.perf_counter() - start)
    features, names = [vae.transform(each) for each in data.subsets], vae.list_features()
    sources = np.array([name.source for name in names])
    results |= _evaluate_model(features, vae.reconstruct(data.test), sources, data, config)
    if preset == "default":
        codes = data.encode_labels(data.train)
        targets = ClassTargets(codes, data.train.subjects, config.seed, len(np.unique(codes)))
        head = select_feature_groups(features[0], targets, CheckpointStore(), names).head
        results["head ridge and trees"] = softmax(head.compute_scores(features[-1]), axis=1)
    return results


def _describe_fit(network: torch.nn.Module, seconds: float) -> dict[str, Any]:
    return {"parameters": sum(each.numel() for each in network.parameters()), "seconds": seconds}


def _evaluate_model(
    features: list[Matrix], output: Floats, sources: np.ndarray, data: Splits, config: HarConfig
) -> dict[str, Any]:
    """`sources` names the latent space of each column of `features`."""
    classes = [data.encode_labels(data.train), data.encode_labels(data.validation)]
    mapped = np.linspace(0, len(data.test) - 1, min(config.map_size, len(data.test))).astype(int)
    training, _, test = features
    targets = ClassTargets(classes[0], data.train.subjects, config.seed, len(np.unique(classes[0])))
    forest = fit_forest_head(training, targets, CheckpointStore()).head
    results = {
        "errors": compute_window_errors(data.test, output),
        "examples": output[data.select_examples()],
        "head MLP": predict_with_mlp(features, classes, config.probe_steps, config.seed),
        "head forest": softmax(forest.compute_scores(test), axis=1),
        "mapped": mapped,
    }
    for space in (each for each in LATENT_SPACES if each in sources):
        results[f"map {space}"] = compute_latent_map(test[mapped][:, sources == space], config.seed)
    return results
