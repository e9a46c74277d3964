"""Predicting the residual in a gap from the values around it, and from related channels."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from cotd.model.tensors import TensorTable

RELATED_CHANNEL_COUNT, OWN_PREDICTOR_COUNT, OFFERED_PREDICTOR_COUNT = 5, 15, 4
CONTEXT_COUNT, HIDDEN_UNITS = 3, 64
RIDGE_PENALTY, REWEIGHTING_STEPS = 20.0, 8
MAX_PREDICTOR = 3.0  # in standard deviations, which bounds the influence of an outlier
type Cells = tuple[Tensor, ...]  # indices of record, channel and step


def find_neighbours(observed: Tensor) -> tuple[Tensor, Tensor]:
    """Return the nearest observed step on each side of every step; itself if there is none."""
    step_count = observed.shape[-1]
    time = torch.arange(step_count, device=observed.device)
    before = pad(torch.where(observed, time, -1).cummax(-1).values[..., :-1], (1, 0), value=-1)
    after = torch.where(observed, time, step_count).flip(-1).cummin(-1).values.flip(-1)
    after = pad(after[..., 1:], (0, 1), value=step_count)
    return torch.where(before < 0, time, before), torch.where(after == step_count, time, after)


@dataclass(frozen=True)
class GapExamples(TensorTable):
    """One row for each value to predict."""

    predictors: Tensor
    context: Tensor  # what may change the predictors' weights
    channel: Tensor


@dataclass(frozen=True)
class GapSignals:
    """Fields are (record, channel, time), on the scale of the links, and without NaN."""

    values: Tensor
    fitted: Tensor
    transient: Tensor
    observed: Tensor

    @cached_property
    def sides(self) -> tuple[Tensor, Tensor]:
        return find_neighbours(self.observed)

    def describe_neighbours(self, cells: Cells) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """Return the proximity of the readings on each side, their departures, and the mean."""
        record, channel, step = cells
        sides = [side[cells] for side in self.sides]
        proximity = [torch.where(s == step, 0, 1 / (s - step).abs()).to(self.values) for s in sides]
        departures = [self.values[record, channel, side] - self.fitted[cells] for side in sides]
        total = (proximity[0] + proximity[1]).clamp(min=1e-12)
        interpolated = (proximity[0] * departures[0] + proximity[1] * departures[1]) / total
        return proximity, departures, interpolated

    @cached_property
    def residual(self) -> Tensor:
        return (self.values - self.fitted) * self.observed

    @cached_property
    def interpolation_error(self) -> Tensor:
        cells, error = self.observed.nonzero(as_tuple=True), self.residual.clone()
        error[cells] -= self.describe_neighbours(cells)[2]
        return error

    def compute_correlations(self) -> Tensor:
        """Return those between the channels' departures from interpolation."""
        rows = self.interpolation_error.transpose(0, 1).flatten(1)
        rows = nn.functional.normalize(rows.sign() * rows.abs().clamp(max=MAX_PREDICTOR).sqrt())
        return rows @ rows.T


def _compute_predictors(
    signals: GapSignals, cells: Cells, decay_steps: int
) -> tuple[list[Tensor], list[Tensor]]:
    """Return the predictors from each cell's own channel, and their context."""
    values, observed, residual = signals.values, signals.observed, signals.residual
    series, fitted = cells[:2], signals.fitted[cells]
    proximity, (before, after), interpolated = signals.describe_neighbours(cells)
    has_before, has_after = (near > 0 for near in proximity)
    nearest = [residual[*series, side[cells]] for side in signals.sides]
    further = [values[*series, side[*series, side[cells]]] - fitted for side in signals.sides]
    total = (proximity[0] + proximity[1]).clamp(min=1e-12)
    decay, count = torch.exp(-1 / (total * decay_steps)), observed.sum(-1)[series]
    mean = (values * observed).sum(-1)[series] / count.clamp(min=1)
    own = [
        interpolated * decay,
        interpolated * total / 2,
        # A held value, such as a ventilator setting, is likely to have held in between.
        interpolated * decay * ((before - after).abs() < 1e-9),
        has_before * before * decay,
        nearest[0] * proximity[0],
        nearest[1] * proximity[1],
        (further[0] * has_before + further[1] * has_after) / 2 * decay,
        fitted * (1 - decay),
        signals.transient[cells],
        (before.minimum(after).relu() - (-before.maximum(after)).relu()) * (has_before & has_after),
        before * (has_before & ~has_after),
        after * (has_after & ~has_before),
        (before - after).abs() * (has_before & has_after),
        (mean - fitted) * (count > 0),
        torch.ones_like(fitted),
    ]
    spread = ((residual + signals.transient).abs() * observed).sum(-1)[series] / (count + 1)
    return own, [*proximity, spread]


class GapModel(nn.Module):
    """A linear model for each channel, whose weights a small network adjusts for each value."""

    related_channels: Tensor
    weights: Tensor
    input_weights: Tensor
    embeddings: Tensor
    output_weights: Tensor  # zero until the network is trained

    def __init__(self, channel_count: int, decay_steps: int) -> None:
        """A value further away than `decay_steps` has little weight."""
        super().__init__()
        self.decay_steps = decay_steps
        related_count = min(RELATED_CHANNEL_COUNT, channel_count - 1)
        self.register_buffer("related_channels", torch.zeros(channel_count, related_count).long())
        count = OWN_PREDICTOR_COUNT + OFFERED_PREDICTOR_COUNT * related_count
        input_count = count + CONTEXT_COUNT + related_count + 1
        self.register_buffer("weights", torch.zeros(channel_count, count))
        self.register_buffer("input_weights", torch.zeros(input_count, HIDDEN_UNITS))
        self.register_buffer("embeddings", torch.zeros(channel_count, HIDDEN_UNITS))
        self.register_buffer("output_weights", torch.zeros(HIDDEN_UNITS, count))

    def gather_examples(self, signals: GapSignals, mask: Tensor) -> GapExamples:
        record, channel, step = cells = mask.nonzero(as_tuple=True)
        own, context = _compute_predictors(signals, cells, self.decay_steps)
        related = record[:, None], self.related_channels[channel], step[:, None]
        transient, observed = signals.transient[related], signals.observed[related]
        errors = signals.residual[related], signals.interpolation_error[related]
        predictors = torch.column_stack([*own, *errors, transient * observed, transient])
        return GapExamples(
            predictors.clamp_(-MAX_PREDICTOR, MAX_PREDICTOR),
            torch.column_stack([*context, observed]).clamp_(max=MAX_PREDICTOR),
            channel,
        )

    def forward(self, examples: GapExamples) -> Tensor:
        predictors, channel = examples.predictors, examples.channel
        linear = (predictors * self.weights[channel]).sum(1)
        inputs = torch.column_stack([predictors.abs(), examples.context, linear])
        hidden = torch.addmm(self.embeddings[channel], inputs, self.input_weights).relu()
        return linear + (hidden @ self.output_weights * predictors).sum(1)

    def choose_related_channels(self, correlations: Tensor) -> None:
        """Choose those with the strongest of `GapSignals.compute_correlations`."""
        similarity = correlations.abs().fill_diagonal_(-1)
        self.related_channels.copy_(similarity.topk(self.related_channels.shape[1]).indices)


def fit_least_absolute(design: Tensor, target: Tensor) -> Tensor:
    weights, identity = design.new_zeros(design.shape[1]), torch.eye(design.shape[1]).to(design)
    for _ in range(REWEIGHTING_STEPS):
        weighted = design.T / (target - design @ weights).abs().clamp(min=0.02)
        gram = weighted @ design + RIDGE_PENALTY * identity
        weights = torch.linalg.solve(gram, weighted @ target)
    return weights
