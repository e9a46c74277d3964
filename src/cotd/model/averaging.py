"""From the most probable activations to the posterior mean of the event signal.

Noise and gaps leave an activation's type, step and existence uncertain. Given the others, each is
replaced by the mean of its alternatives, and their odds add up to its own.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import conv_transpose1d, pad

from cotd.model.atoms import Activations, Patches, count_leading_taps, interleave_channels
from cotd.model.likelihood import Bands
from cotd.model.search import SearchProblem
from cotd.model.tensors import IMPOSSIBLE, find_indices, has_known_size

MAX_OVERLAP = 4  # activations that overlap more code an oscillation, and have no alternatives
TEMPERATURE = 2.0  # a cohort has more shapes than types, so the likelihood is overconfident
SHIFT_DIVISOR = 4  # an activation may move by the kernel width over this
MIN_LOG_ODDS = -1.0  # less probable activations are dropped, so that the signal stays sparse


def _count_overlaps(activations: Activations, shape: torch.Size, width: int) -> Tensor:
    """Count the activations within half a width of each, itself included."""
    radius, (record_count, _, step_count) = (width - 1) // 2, shape
    row_length = step_count + 2 * radius + 1
    cells = activations.record * row_length + activations.step
    counts = cells.new_zeros(record_count * row_length)
    totals = counts.scatter_add_(0, cells + radius + 1, torch.ones_like(cells)).cumsum(0)
    return totals[cells + 2 * radius + 1] - totals[cells]


def average_activations(
    problem: SearchProblem, activations: Activations, signal: Tensor
) -> tuple[Activations, Tensor]:
    """Return the activations that stay, with their new odds, and the mean of their `signal`."""
    dictionary = problem.dictionary.local
    kernels, type_count = dictionary.kernels, len(dictionary.visibility)
    overlaps = _count_overlaps(activations, signal.shape, dictionary.width)
    indices = find_indices((overlaps <= MAX_OVERLAP) & (activations.type < type_count))
    if has_known_size(indices, 0):
        return activations, signal
    own, max_shift = activations.select_rows(indices), max(dictionary.width // SHIFT_DIVISOR, 1)
    own_visibility = dictionary.visibility[own.type, None, None]
    own_signal = pad(kernels[own.type] * own.amplitude[:, None, None], (max_shift, max_shift))

    # The gradient in a window around each activation, as it would be without that activation.
    def interleave_windows(signal: Tensor) -> Tensor:
        return pad(interleave_channels(signal, dictionary.width), (0, 0, max_shift, max_shift))

    _, channel_count, step_count = signal.shape
    gradient = interleave_windows(problem.compute_gradient(signal))
    first_cells = (own.record * gradient.shape[1] + own.step) * channel_count
    windows = Patches(own_signal.mT.contiguous(), own.type[:, None], first_cells, 1)
    bands = (band.expand_as(signal) for band in vars(problem.posterior.bands).values())
    local_bands = Bands(*(windows.gather_signal(interleave_windows(band)).mT for band in bands))
    own_gradient = local_bands.multiply_signal(own_signal * own_visibility)
    local_gradient = windows.gather_signal(gradient) + own_gradient.mT.float()

    # Every alternative, as (activation, shift, type).
    steps = own.step[:, None] + torch.arange(-max_shift, max_shift + 1, device=signal.device)
    clamped = steps.clamp(0, step_count - 1)
    precision = problem.amplitude_precision[..., :type_count][own.record[:, None], clamped]
    correlations = torch.cat(dictionary.correlate_signal(local_gradient), 2)
    correlations = correlations * (dictionary.visibility / own_visibility).sqrt()
    natural_means = correlations.add_(dictionary.prior_natural_mean).relu_()
    scores = problem.base_log_odds[..., :type_count][own.record[:, None], clamped]
    scores = scores - dictionary.prior.log_odds_offset
    scores += natural_means.square().div_(2 * precision)
    scores += (steps != clamped)[..., None] * IMPOSSIBLE
    weights = scores.sub_(scores.amax((1, 2), keepdim=True)).div_(TEMPERATURE).exp_()
    total = weights.sum((1, 2))

    log_odds = own.log_odds + total.log() - dictionary.prior.log_odds_offset[own.type]
    share = log_odds.sigmoid() * (log_odds >= MIN_LOG_ODDS) / total
    amplitudes = weights.mul_(natural_means).div_(precision).mul_(share[:, None, None])
    mean = conv_transpose1d(amplitudes.mT.float(), kernels.float())
    # Synthesised again, since subtracting would leave rounding errors where the signal is zero.
    others = activations.amplitude.index_fill(0, indices, 0)
    signal = problem.locate_activations(activations).synthesize_signal(others)
    means = torch.zeros_like(gradient.flatten()).scatter_add_(0, windows.cells, mean.mT.flatten())
    start = max_shift + count_leading_taps(dictionary.width)
    signal = signal + means.view_as(gradient)[:, start : start + step_count].mT
    log_odds = activations.log_odds.index_copy(0, indices, log_odds)
    kept = find_indices(log_odds >= MIN_LOG_ODDS)
    return replace(activations, log_odds=log_odds).select_rows(kept), signal
