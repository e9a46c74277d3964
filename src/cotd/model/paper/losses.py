"""Equations 4 to 8 of the paper. Latents are (record, dimension, time); padding is masked."""

import torch
from torch import Tensor, nn

START_KL_WEIGHTS = {"kl_static": 0.01, "kl_trend": 0.01, "kl_event": 0.01}
START_WEIGHTS = START_KL_WEIGHTS | {"smoothness": 0.1, "sparsity": 0.01}
LOSS_CLIP = 100.0


def average_steps(values: Tensor, inside: Tensor) -> Tensor:
    """The mean over each record's own steps: (record, dimension)."""
    return (values * inside[:, None]).sum(-1) / inside.sum(-1, keepdim=True).clamp(min=1)


def compute_roughness(latent: Tensor, inside: Tensor, order: int) -> Tensor:
    """Equations 4 and 5. A record that is too short for the difference adds zero."""
    return average_steps(latent.diff(n=order).square(), inside[:, order:]).mean()


def compute_smoothness(latent: Tensor, inside: Tensor) -> Tensor:
    """Equation 6."""
    return compute_roughness(latent, inside, 1) + 0.5 * compute_roughness(latent, inside, 2)


def compute_sparsity(latent: Tensor, inside: Tensor) -> Tensor:
    """Equation 7. The paper names the contrast and peak terms without defining them."""
    size = latent.abs() * inside[:, None]
    l1 = average_steps(size, inside)
    contrast = -average_steps((latent.var(1, keepdim=True) + 1e-12).sqrt(), inside).mean()
    peak = -(size.amax(-1) / (l1 + 1e-8)).mean()
    return l1.mean() + 0.2 * contrast + 0.2 * peak


def compute_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """From the standard normal prior, for each latent."""
    return (mean.square() + log_variance.exp() - 1 - log_variance) / 2


class LearnedWeights(nn.Module):
    """The betas and lambdas of equation 8.

    Minimising equation 8 alone sends a weight to zero, or to infinity where its term is negative.
    A barrier on both sides gives each a fixed point: at r times its start, r^-3 - r = its term.
    """

    def __init__(self) -> None:
        super().__init__()
        self.log_ratio = nn.Parameter(torch.zeros(len(START_WEIGHTS)))

    def forward(self, reconstruction: Tensor, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        start = self.log_ratio.new_tensor(list(START_WEIGHTS.values()))
        weights = start * self.log_ratio.exp()
        losses = torch.stack([reconstruction, *(terms[name] for name in START_WEIGHTS)])
        # Scaled rather than clamped, so that a clipped term keeps a gradient.
        losses = losses / (losses.detach().abs() / LOSS_CLIP).clamp(min=1)
        barrier = (start * (torch.cosh(2 * self.log_ratio) - 1)).sum()
        total = losses[0] + weights @ losses[1:] + barrier
        history = {"total": total, "reconstruction": reconstruction, **terms, "barrier": barrier}
        named_weights = zip(START_WEIGHTS, weights, strict=True)
        return history | {f"weight_{name}": weight for name, weight in named_weights}
