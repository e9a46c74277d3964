"""Simulated parts: each one's error beside the classical methods' and the supervised limit's."""

import copy
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest import mock

import numpy as np
import pandas as pd
import torch
from classical import PARTS, compute_best_errors
from families import FAMILIES, Family, select_channel
from measuring import SEEDS
from scipy.ndimage import label

import cotd
from cotd.data.simulation import Cohort, compute_part_errors, decompose_by_running_median
from cotd.model.additive import TRAINING_ROUNDS
from cotd.model.encoder import SearchConfig
from cotd.training.batches import Segments

TRAINING_CELLS, VALIDATION_CELLS = 150_000, 40_000
SUPERVISED_STEPS, RATE_CHANGES = 120, (-2.0, -1.0, 1.0, 2.0)
RATE_PARAMETERS = "learned_types.rate_logit", "fixed_atoms.rate_logit"
WINDOWS = (5, 9, 13, 19, 25, 37)


def simulate_cohorts(family: Family, seed: int) -> list[Cohort]:
    """Training, validation and test records."""
    size = family.channels * family.steps
    few = np.clip(VALIDATION_CELLS // size, 30, 150)
    # A hundredth of the records can hold a third of the error, so the test needs many.
    counts = np.clip(TRAINING_CELLS // size, 60, 400), few, 5 * few
    return [family.simulate_cohort(int(count), 3 * seed + at) for at, count in enumerate(counts)]


def compute_errors(vae, test: Cohort) -> dict[str, float]:
    parts = vae.decompose(test.records)
    return compute_part_errors((parts.static, parts.trend, parts.event), test)


def measure_detection(vae, family: Family, test: Cohort, seed: int) -> dict[str, float]:
    """A true event is found if a listed one peaks where it is at least a quarter of its size."""
    true_events, count = label(np.abs(test.event).max(1) > 0.5, [[0] * 3, [1] * 3, [0] * 3])
    events = vae.events(test.records)
    quiet = family.simulate_event_free(len(test.records), 1000 + seed)
    found = np.setdiff1d(true_events[events["id"], events["peak"]], [0])
    false = 1000 * len(vae.events(quiet)) / np.isfinite(quiet.rows).sum()
    return {"found": len(found) / count, "false": false}


def measure_coverage(vae, test: Cohort) -> dict[str, float]:
    """The share of the true static and trend values inside their 90% intervals."""
    parts, coverage = vae.decompose(test.records), {}
    for part in ("static", "trend"):
        (lower, upper), true = parts.get_interval(part), getattr(test, part)
        coverage[f"{part} covered"] = np.mean((lower <= true) & (true <= upper))
    return coverage


def refit_signal(encoder, state, activations, posterior):
    """The event signal after two Newton steps on the amplitudes, which carry gradients."""
    prior, amplitude = encoder.dictionary.prior, activations.amplitude
    mean, precision = prior.mean[activations.type], prior.precision[activations.type]
    placement = encoder.dictionary.locate_activations(activations, state.values.shape)
    for _ in range(2):
        signal, transpose = torch.func.vjp(placement.synthesize_signal, amplitude)
        slope = transpose(posterior.apply_marginal_precision(state.values - signal))[0]
        amplitude = amplitude + 0.7 * (slope + precision * (mean - amplitude)) / (
            activations.energy + precision
        )
    return placement.synthesize_signal(amplitude)


def train_supervised(vae, train: Cohort, validation: Cohort, seed: int):
    """The same network, trained on from `vae` to minimise the error of the true parts.

    Gradients pass through the amplitudes and the smoother. The weights that are best on validation
    are kept, and then the gates' prior odds that are.
    """
    vae, rng = copy.deepcopy(vae), np.random.default_rng(seed)
    network, records = vae.preset_.network, train.records
    data = Segments(
        vae.scaling_.standardize_values(records.rows)[0], records.offsets, records.lengths
    )
    level, trend, event = (
        torch.from_numpy(part / vae.scaling_.scale[:, None])
        for part in (
            train.static[..., None] - vae.scaling_.centre[:, None],
            train.trend,
            train.event,
        )
    )
    shapes = network.learned_types.shapes
    others = [each for each in network.parameters() if each is not shapes]
    optimiser = torch.optim.Adam(
        [{"params": others, "lr": 0.02}, {"params": [shapes], "lr": 0.004}]
    )
    size, best = int(np.clip(20_000 // event[0].numel(), 4, 48)), (np.inf, None)

    def keep_best(best):
        score = np.log(list(compute_errors(vae, validation).values())).mean()
        return min(best, (score, copy.deepcopy(network.state_dict())), key=lambda each: each[0])

    for step in range(SUPERVISED_STEPS + 1):
        if step % 20 == 0:
            best = keep_best(best)
        indices = rng.choice(len(data), size, replace=False)
        batch = data[indices].to_batch(network.device)
        encoder = network.build_encoder(event.shape[-1], SearchConfig(*TRAINING_ROUNDS))
        with torch.no_grad():
            state, activations = encoder.encode(
                batch.values.masked_fill(~batch.observed, torch.nan), batch.lengths
            )
        precision = network.likelihood.compute_precision(batch.observed.double())
        posterior = encoder.prior.factorize_posterior(
            precision.scale_weights(state.robust_weights).compute_bands()
        )
        signal = refit_signal(encoder, state, activations, posterior)
        curve = posterior.compute_mean(state.values - signal)
        mean = curve.mean(-1, keepdim=True)
        pairs = (mean, level), (curve - mean, trend), (signal, event)
        optimiser.zero_grad()
        sum((ours - true[indices]).square().mean().log() for ours, true in pairs).backward()
        optimiser.step()
        network.apply_constraints()
    weights = best[1]
    for change in RATE_CHANGES:
        network.load_state_dict(
            weights | {name: weights[name] + change for name in RATE_PARAMETERS}
        )
        best = keep_best(best)
    network.load_state_dict(best[1])
    return vae


def measure_family(family: Family) -> dict:
    """Means over the seeds of the fit. The limit is trained on from the first."""
    train, validation, test = simulate_cohorts(family, 0)
    vaes = [cotd.CoTDVAE(seed=seed).fit(train.records) for seed in SEEDS]
    runs = pd.DataFrame(
        [compute_errors(vae, test) | measure_detection(vae, family, test, 0) for vae in vaes]
    )
    ours, rivals = runs.mean(), compute_best_errors(validation, test)
    limit = compute_errors(train_supervised(vaes[0], train, validation, 0), test)
    return {
        **{part: ours[part] / rivals[part][0] for part in PARTS},
        "over the limit": np.prod([runs[part][0] / limit[part] for part in PARTS]) ** (1 / 3),
        **ours[["found", "false"]],
        **measure_coverage(vaes[0], test),
        "rivals": ", ".join(dict.fromkeys(name for _, name in rivals.values())),
    }


def benchmark_families() -> pd.DataFrame:
    names = [name + "*" * (not family.tuned_on) for name, family in FAMILIES.items()]
    with (
        mock.patch.dict(os.environ, OMP_NUM_THREADS="1"),  # a family for each core
        ProcessPoolExecutor(mp_context=get_context("spawn")) as pool,
    ):
        table = pd.DataFrame(pool.map(measure_family, FAMILIES.values()), names)
    table.loc["mean"] = {
        **np.exp(np.log(table[[*PARTS, "over the limit"]]).mean()),
        **table[["found", "false"]].mean(),
    }
    return table.reset_index(names="Family")


def benchmark_simulated_icu() -> pd.DataFrame:
    whole, rows = cotd.simulate_icu(900, seed=1), {}
    for name, cohort in (
        ("Six channels", whole),
        ("Heart rate alone", select_channel(whole, "heart rate")),
    ):
        test = cohort[600:]
        ours = compute_errors(cotd.CoTDVAE().fit(cohort[:600].records), test)
        rivals = [
            compute_part_errors(decompose_by_running_median(test.records, w), test) for w in WINDOWS
        ]
        rows[name] = {part: ours[part] / min(rival[part] for rival in rivals) for part in PARTS}
    return pd.DataFrame(rows).T.reset_index(names="Cohort")
