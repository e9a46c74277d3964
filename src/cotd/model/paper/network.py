"""The paper preset: section 3 as written, with gaps and padding masked."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cotd.model.network import Batch, Network
from cotd.model.paper import losses
from cotd.model.paper.layers import ConvStack, Kernels, LstmSummary, has_fast_bfloat16
from cotd.model.paper.losses import LearnedWeights, average_steps, compute_kl

POSITION_PERIODS = (8.0, 12.0, 18.0, 27.0, 40.0, 64.0, 128.0, 512.0)  # in steps


class Gaussian(NamedTuple):
    mean: Tensor
    log_variance: Tensor

    @staticmethod
    def from_output(output: Tensor) -> Gaussian:
        mean, log_variance = output.float().chunk(2, dim=1)
        return Gaussian(mean, log_variance.clamp(-10, 5))

    def draw_sample(self) -> Tensor:
        noise = torch.randn(self.mean.shape, device=self.mean.device)
        return self.mean + noise * (self.log_variance / 2).exp()


class StaticEncoder(nn.Module):
    def __init__(self, inputs: int, width: int, latent: int, kind: str) -> None:
        super().__init__()
        self.is_rnn = kind == "rnn"
        self.body = LstmSummary(inputs, width) if self.is_rnn else ConvStack(inputs, width, (5, 3))
        self.head = nn.Linear(2 * width if self.is_rnn else width, 2 * latent)

    def forward(self, steps: Tensor, inside: Tensor) -> Gaussian:
        hidden = self.body(steps, inside)
        pooled = hidden if self.is_rnn else average_steps(hidden.mT, inside)
        return Gaussian.from_output(self.head(pooled))


class SequenceEncoder(nn.Module):
    def __init__(self, inputs: int, width: int, latent: int, kernels: Kernels) -> None:
        super().__init__()
        self.body = ConvStack(inputs, width, kernels)
        self.head = nn.Linear(width, 2 * latent)

    def forward(self, steps: Tensor, inside: Tensor) -> Gaussian:
        return Gaussian.from_output(self.head(self.body(steps, inside)).mT)


class AveragingDecoder(nn.Module):
    """Unrolls one vector, the latents' average over time, into a whole record."""

    def __init__(self, channels: int, width: int, latent: int, kind: str) -> None:
        super().__init__()
        self.is_rnn = kind == "rnn"
        self.code = nn.Linear(3 * latent, 2 * width)
        # Convolving a constant gives a constant, so each step is told where it is.
        self.position = nn.Linear(2 * len(POSITION_PERIODS), width, bias=False)
        if self.is_rnn:
            self.body: nn.Module = nn.LSTM(width, width, batch_first=True)
        else:
            self.body = ConvStack(width, width, (3, 3), dropout=0.0)
        self.head = nn.Linear(width, channels)

    def forward(self, static: Tensor, trend: Tensor, event: Tensor, inside: Tensor) -> Tensor:
        code = torch.cat([static, average_steps(trend, inside), average_steps(event, inside)], 1)
        time = torch.arange(inside.shape[1]).to(code)
        angle = 2 * torch.pi * time[:, None] / code.new_tensor(POSITION_PERIODS)
        shift, gain = self.code(code)[:, None].chunk(2, dim=-1)
        steps = shift + gain * self.position(torch.cat([angle.sin(), angle.cos()], dim=1))
        hidden = self.body(steps)[0] if self.is_rnn else self.body(steps, inside)
        return self.head(hidden).float().mT


class PaperNetwork(Network):
    def __init__(
        self, channels: int, width: int, latent_size: int, without: list[str], **kinds: str
    ) -> None:
        super().__init__()
        inputs = 2 * channels  # the values, and whether each was observed
        self.static = StaticEncoder(inputs, width, latent_size, kinds["static_encoder"])
        self.trend = SequenceEncoder(inputs, width, latent_size, (7, 5))
        self.event = SequenceEncoder(inputs, width, latent_size, (3, 3))
        self.decoder = AveragingDecoder(channels, width, latent_size, kinds["decoder"])
        self.weights, self.without = LearnedWeights(), without

    def encode(self, batch: Batch) -> tuple[Gaussian, Gaussian, Gaussian]:
        steps = torch.cat([batch.values.float().mT, batch.observed.float().mT], dim=-1)
        inside = batch.inside
        return self.static(steps, inside), self.trend(steps, inside), self.event(steps, inside)

    def reconstruct(self, batch: Batch) -> Tensor:
        return self.decoder(*(each.mean for each in self.encode(batch)), batch.inside)

    def compute_loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        inside, use_bfloat16 = batch.inside, self.training and has_fast_bfloat16(self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=use_bfloat16):
            posteriors = self.encode(batch)
            latents = [each.draw_sample() if self.training else each.mean for each in posteriors]
            output = self.decoder(*latents, inside)
        error = ((output - batch.values.float()) * batch.observed).square().sum()
        static, trend, event = (compute_kl(*each) for each in posteriors)
        terms = {
            "kl_static": static.mean(),
            "kl_trend": average_steps(trend, inside).mean(),
            "kl_event": average_steps(event, inside).mean(),
            "smoothness": losses.compute_smoothness(latents[1], inside),
            "sparsity": losses.compute_sparsity(latents[2], inside),
        }
        terms |= {name: torch.zeros_like(terms[name]) for name in self.without}
        return self.weights.forward(error / batch.observed.sum().clamp(min=1), terms)
