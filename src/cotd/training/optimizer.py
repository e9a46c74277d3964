"""Adam, through PyTorch's functional form.

The optimiser classes import the compiler stack and Triton, which takes over a second.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(
        self,
        parameters: dict[str, Tensor],
        betas: tuple[float, float],
        relative_rates: dict[str, float] | None = None,
    ) -> None:
        self.parameters, self.betas, self.relative_rates = parameters, betas, relative_rates or {}
        # For each parameter: its first moment, second moment and step count.
        self.state = {
            name: (torch.zeros_like(each), torch.zeros_like(each), each.new_zeros(()).float())
            for name, each in self.parameters.items()
        }

    @torch.no_grad()
    def update_parameters(self, learning_rate: float) -> None:
        options: dict[str, Any] = {"beta1": self.betas[0], "beta2": self.betas[1], "eps": 1e-8}
        options |= {"fused": True, "amsgrad": False, "weight_decay": 0, "maximize": False}
        for name, parameter in self.parameters.items():
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            first, second, count = self.state[name]
            rate = learning_rate * self.relative_rates.get(name, 1)
            adam([parameter], [gradient], [first], [second], [], [count], lr=rate, **options)
