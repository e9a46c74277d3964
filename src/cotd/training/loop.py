"""The training loop."""

import copy
import io
import math
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pandas as pd
import torch
from rich.console import Console
from rich.progress import track
from torch.nn.parallel import DistributedDataParallel

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.distributed import WORLD, gather_from_ranks, translate_collective_errors
from cotd.config import Settings
from cotd.errors import FitError
from cotd.model.network import Batch, Network
from cotd.training.batches import Segments, group_by_length
from cotd.training.devices import get_generator
from cotd.training.optimizer import Adam

CHECK_COUNT = 20  # rows of history, checkpoints, and chances to stop early
MAX_STALE_CHECKS = 4  # without a lower validation loss
MAX_GRADIENT_NORM = 1.0
VALIDATION_STEPS = 8192  # in one batch


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    betas: tuple[float, float] = (0.9, 0.999)

    def apply_settings(self, settings: Settings) -> Schedule:
        return replace(self, **settings.model_dump(include=set(vars(self)), exclude_none=True))


@dataclass
class _Progress:
    """With the weights and the optimiser's state, all that a run needs to resume."""

    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    best_loss: float = math.inf
    best_state: dict[str, torch.Tensor] | None = None
    stale_checks: int = 0


class _Loss(torch.nn.Module):
    """DistributedDataParallel calls `forward`, which a network may use for something else."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> dict[str, torch.Tensor]:
        return self.network.compute_loss_terms(batch)


def train_network(
    network: Network,
    data: Segments,
    validation: Segments | None,
    schedule: Schedule,
    rng: np.random.Generator,
    checkpoint_store: CheckpointStore | None = None,
    checkpoint_name: str = "training",
) -> pd.DataFrame:
    """Fit the network, and return the mean of each loss term between checks.

    With `validation`, training stops once its loss stops falling, and the best weights are kept.
    Each check is saved in `checkpoint_store`, and a run resumes from the last one there.
    """
    optimizer = Adam(
        dict(network.named_parameters()), schedule.betas, network.get_relative_learning_rates()
    )
    checkpoint_store = checkpoint_store or CheckpointStore()
    progress = _load_checkpoint(checkpoint_store, checkpoint_name, network, optimizer)
    loss: torch.nn.Module = _Loss(network)
    if WORLD.size > 1:
        loss = DistributedDataParallel(loss)
    batches, recent = islice(data.sample_batches(schedule.batch_size, rng), progress.step, None), []
    console, steps = Console(stderr=True), range(progress.step + 1, schedule.steps + 1)
    is_quiet = WORLD.rank > 0 or not (console.is_terminal or console.is_jupyter)
    for step in track(steps, "Fitting", console=console, transient=True, disable=is_quiet):
        if progress.stale_checks == MAX_STALE_CHECKS:
            break
        learning_rate = schedule.learning_rate * min(1, 2 * (1 - (step - 1) / schedule.steps))
        try:
            recent.append(_compute_gradients(network, loss, next(batches)))
            optimizer.update_parameters(learning_rate)
            network.apply_constraints()
        except torch.linalg.LinAlgError, FloatingPointError:  # type: ignore[attr-defined]
            raise _make_divergence_error(step) from None
        if step % -(-schedule.steps // CHECK_COUNT) and step < schedule.steps:
            continue
        progress.step = step
        progress.history.append({"step": step, **pd.DataFrame(recent).mean().to_dict()})
        recent.clear()
        if validation is not None:
            score = gather_from_ranks(_compute_validation_loss(network, validation))[0]
            progress.history[-1]["validation"] = score
            progress.stale_checks = 0 if score < progress.best_loss else progress.stale_checks + 1
            if not progress.stale_checks:
                progress.best_loss, progress.best_state = score, copy.deepcopy(network.state_dict())
        _save_checkpoint(checkpoint_store, checkpoint_name, network, optimizer, progress)
    # Batch norm's statistics differ among the ranks, so all take rank 0's.
    state = progress.best_state or network.state_dict()
    network.load_state_dict(gather_from_ranks({k: v.cpu() for k, v in state.items()})[0])
    has_nan = any(buffer.isnan().any() for buffer in network.buffers())  # a bound may be infinite
    if has_nan or not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise _make_divergence_error(schedule.steps)
    network.eval()
    return pd.DataFrame(progress.history)


def _save_checkpoint(
    store: CheckpointStore, name: str, network: Network, optimizer: Adam, progress: _Progress
) -> None:
    if store.directory is not None:
        random_states = gather_from_ranks(get_generator(network.device).get_state())
        content = io.BytesIO()
        torch.save([network.state_dict(), optimizer.state, vars(progress), random_states], content)
        store.save(name, {"state": np.frombuffer(content.getvalue(), np.uint8)})


def _load_checkpoint(
    store: CheckpointStore, name: str, network: Network, optimizer: Adam
) -> _Progress:
    if (saved := store.load(name)) is None:
        return _Progress()
    content = torch.load(io.BytesIO(saved["state"]), network.device, weights_only=True)
    weights, optimizer.state, progress, random_states = content
    network.load_state_dict(weights)
    get_generator(network.device).set_state(random_states[WORLD.rank].cpu())
    return _Progress(**progress)


def _make_divergence_error(step: int) -> FitError:
    return FitError(f"the fit diverged at step {step}; try a lower learning_rate in the settings")


def _shard_batch(data: Segments) -> tuple[Segments, float]:
    """Return this rank's shard, and the weight that makes the ranks' mean loss the batch's."""
    if WORLD.size == 1:
        return data, 1.0
    if len(data) <= WORLD.rank:  # every rank must take every step
        return data[np.arange(1)], 0.0
    shard = data[np.arange(WORLD.rank, len(data), WORLD.size)]
    shard_count, total_count = (np.isfinite(each.pack_rows().rows).sum() for each in (shard, data))
    return shard, float(WORLD.size * shard_count / total_count)


def _compute_gradients(network: Network, loss: torch.nn.Module, data: Segments) -> dict[str, float]:
    network.train()
    network.zero_grad()
    shard, weight = _shard_batch(data)
    with translate_collective_errors():
        terms = loss(shard.to_batch(network.device))
        (weight * terms["total"]).backward()
    own_values = weight * torch.stack(list(terms.values())).numpy(force=True)
    values = np.mean(gather_from_ranks(own_values), 0)
    norm = torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
    if not (norm.isfinite() and np.isfinite(values).all()):
        raise FloatingPointError
    return dict(zip(terms, values.tolist(), strict=True))


@torch.no_grad()
def _compute_validation_loss(network: Network, data: Segments) -> float:
    network.eval()
    groups = list(group_by_length(data.lengths, VALIDATION_STEPS))
    losses = [network.compute_loss_terms(data[group].to_batch(network.device)) for group in groups]
    return float(np.average([each["total"].item() for each in losses], weights=[*map(len, groups)]))
