"""A second attempt at the search, for models with shifts.

Under nearly white noise, a shift beside a bump tends to open at the bump's edge, and stay there.
Under wide, correlated noise, which stands for the bumps, it opens at the sharpest edge.
"""

from dataclasses import replace

import torch
from torch import Tensor

from cotd.model.atoms import Activations
from cotd.model.likelihood import Precision
from cotd.model.search import SearchProblem, compute_losses, search_activations
from cotd.model.tensors import find_indices, lag_signal

AR_COEFFICIENT, SCALE_RATIO = 0.75, 2.0  # of the wide noise
SHIFT_ROUNDS = 1, 1


def _search_shifts(problem: SearchProblem, precision: Precision, lengths: Tensor) -> Activations:
    observed = precision.weight.sign()
    ar_coefficient = AR_COEFFICIENT * observed * lag_signal(observed)
    ratio = (1 - precision.ar_coefficient.square()) / (1 - ar_coefficient.square())
    bands = Precision(precision.weight * ratio / SCALE_RATIO**2, ar_coefficient).compute_bands()
    posterior = problem.posterior.prior.factorize_posterior(bands)
    lasting = problem.dictionary.select_families(is_local=False)
    widened = SearchProblem.from_values(lasting, posterior, problem.values, lengths)
    shifts, _ = search_activations(widened, None, SHIFT_ROUNDS)
    return replace(shifts, type=shifts.type + problem.dictionary.local_type_count)


def restart_search(
    problem: SearchProblem,
    previous: tuple[Activations, Tensor],
    precision: Precision,
    lengths: Tensor,
    rounds: tuple[int, ...],
    min_share: float,
) -> tuple[Activations, Tensor]:
    """Search from the shifts under wide noise, and keep each record's more probable result.

    `previous` and the result are as `search_activations` returns them.
    """
    shifts = _search_shifts(problem, precision, lengths)
    results = previous, search_activations(problem, shifts, rounds, min_share)
    old_loss, new_loss = (
        compute_losses(problem.dictionary, problem.posterior, problem.values - signal, activations)
        for activations, signal in results
    )
    (old, old_signal), (new, new_signal), is_new = *results, new_loss < old_loss
    pairs = (old, ~is_new), (new, is_new)
    kept = [each.select_rows(find_indices(mask[each.record])) for each, mask in pairs]
    return Activations.from_tables(kept), torch.where(is_new[:, None, None], new_signal, old_signal)
