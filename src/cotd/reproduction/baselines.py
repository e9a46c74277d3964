"""The four baselines of section 4.2, for complete windows of one length."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cotd.model.network import Batch, Network
from cotd.model.paper.losses import compute_kl
from cotd.model.paper.network import Gaussian

LSTM_LATENT, CLASS_EMBEDDING = 64, 8


class Baseline(Network):
    """Takes and returns values in [0, 1], and scores its error there."""

    options: ClassVar[dict[str, tuple[Any, ...]]]

    def __init__(self, windows: Tensor, class_priors: Tensor) -> None:
        super().__init__()
        self.class_priors = nn.Buffer(class_priors)
        # Without standardised inputs, most steps would go to learning the scale.
        self.mean = nn.Buffer(windows.mean((0, 2))[:, None])
        self.std = nn.Buffer(windows.std((0, 2))[:, None] + 1e-6)
        _, self.channels, self.steps = windows.shape

    def autoencode_windows(self, standard: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and the reconstruction in standard units."""
        raise NotImplementedError

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        features, output = self.autoencode_windows((values - self.mean) / self.std)
        return features, output * self.std + self.mean

    def compute_loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        error = (self.forward(batch.values)[1] - batch.values).square().mean()
        return {"total": error, "reconstruction": error}


class LstmAutoencoder(Baseline):
    options: ClassVar = {"hidden": (64, 128), "layers": (1, 2)}

    def __init__(self, windows: Tensor, class_priors: Tensor, hidden: int, layers: int) -> None:
        super().__init__(windows, class_priors)
        self.projection = nn.Linear(self.channels, hidden)
        self.encoder = nn.LSTM(hidden, hidden, layers, batch_first=True, bidirectional=True)
        self.bottleneck = nn.Linear(2 * hidden, LSTM_LATENT)
        self.norm = nn.LayerNorm(LSTM_LATENT)
        self.decoder = nn.LSTM(LSTM_LATENT, hidden, layers, batch_first=True)
        self.head = nn.Linear(hidden, self.channels)

    def autoencode_windows(self, standard: Tensor) -> tuple[Tensor, Tensor]:
        final = self.encoder(self.projection(standard.mT))[1][0]
        code = self.norm(self.bottleneck(torch.cat([final[-2], final[-1]], dim=1))).relu()
        return code, self.head(self.decoder(code[:, None].repeat(1, self.steps, 1))[0]).mT


class TransformerAutoencoder(Baseline):
    """The decoder's queries are positions. Features are the encoder output's mean over time."""

    options: ClassVar = {"width": (32, 64), "heads": (2, 4)}

    def __init__(self, windows: Tensor, class_priors: Tensor, width: int, heads: int) -> None:
        super().__init__(windows, class_priors)
        angle = torch.arange(self.steps)[:, None] * 1e-4 ** (torch.arange(0, width, 2) / width)
        self.positions = nn.Buffer(torch.cat([angle.sin(), angle.cos()], dim=1))
        self.projection = nn.Linear(self.channels, width)
        self.body = nn.Transformer(width, heads, 2, 2, 128, dropout=0.0, batch_first=True)
        self.head = nn.Linear(width, self.channels)

    def autoencode_windows(self, standard: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.body.encoder(self.projection(standard.mT) + self.positions)
        # Positions are added to the memory, so that each query can attend to its own step.
        output = self.body.decoder(self.positions.expand_as(memory), memory + self.positions)
        return memory.mean(1), self.head(output).mT


class BetaVae(Baseline):
    options: ClassVar = {"latent": (16, 64), "beta": (0.25, 1.0, 4.0)}
    condition_size: ClassVar[int] = 0  # the class embedding is empty, so labels have no effect

    def __init__(self, windows: Tensor, class_priors: Tensor, latent: int, beta: float) -> None:
        super().__init__(windows, class_priors)
        self.beta, shortened = beta, -(-self.steps // 4)
        self.convolutions = nn.Sequential(
            *(nn.Conv1d(self.channels, 16, 5, 2, 2), nn.BatchNorm1d(16), nn.ReLU()),
            *(nn.Conv1d(16, 32, 5, 2, 2), nn.BatchNorm1d(32), nn.ReLU(), nn.Flatten()),
        )
        self.posterior = nn.Linear(32 * shortened + self.condition_size, 2 * latent)
        self.decoder = nn.Sequential(
            nn.Linear(latent + self.condition_size, 32 * shortened),
            *(nn.Unflatten(1, (32, shortened)), nn.ReLU()),
            *(nn.ConvTranspose1d(32, 16, 5, 2, 2, 1), nn.BatchNorm1d(16), nn.ReLU()),
            nn.ConvTranspose1d(16, self.channels, 5, 2, 2, 1),
        )
        self.embedding = nn.Embedding(len(class_priors), self.condition_size)

    def autoencode_given(self, standard: Tensor, condition: Tensor) -> tuple[Tensor, ...]:
        """Return each window's posterior mean, reconstruction, squared error and KL divergence."""
        hidden = torch.cat([self.convolutions(standard), condition], dim=1)
        posterior = Gaussian.from_output(self.posterior(hidden))
        code = posterior.draw_sample() if self.training else posterior.mean
        output = self.decoder(torch.cat([code, condition], dim=1))[..., : self.steps]
        error = ((output - standard) * self.std).square().sum((1, 2))
        return posterior.mean, output, error, compute_kl(*posterior).sum(1)

    def autoencode_windows(self, standard: Tensor) -> tuple[Tensor, Tensor]:
        mean, output, _, _ = self.autoencode_given(standard, standard.new_zeros(len(standard), 0))
        return mean, output

    def compute_loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        standard = (batch.values - self.mean) / self.std
        _, _, error, kl = self.autoencode_given(standard, self.embedding(batch.labels))
        total = (error + self.beta * kl).mean()
        return {"total": total, "reconstruction": error.mean(), "kl": kl.mean()}


class ConditionalVae(BetaVae):
    """Labels are used in training only. Inference marginalises over classes by Bayes' rule."""

    condition_size: ClassVar[int] = CLASS_EMBEDDING

    def autoencode_windows(self, standard: Tensor) -> tuple[Tensor, Tensor]:
        conditions = (row.expand(len(standard), -1) for row in self.embedding.weight)
        candidates = [self.autoencode_given(standard, condition) for condition in conditions]
        means, outputs, error, kl = map(torch.stack, zip(*candidates, strict=True))
        weights = (self.class_priors.log()[:, None] - error / self.beta - kl).softmax(0)
        features = torch.einsum("kb,kbz->bz", weights, means)
        return features, torch.einsum("kb,kbct->bct", weights, outputs)


BASELINES: dict[str, type[Baseline]] = {"LSTM-AE": LstmAutoencoder}
BASELINES |= {"Transformer-AE": TransformerAutoencoder, "beta-VAE": BetaVae, "CVAE": ConditionalVae}
