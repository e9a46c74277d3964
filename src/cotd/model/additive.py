"""The generative model of the default preset: value = static + trend + event + residual."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from cotd.model.atoms import Activations
from cotd.model.components.gaussian import GaussianComponent, Harmonics, Level, SplineDrift
from cotd.model.components.sparse import FixedGaussianAtoms, LearnedTypes, Shifts, SparseComponent
from cotd.model.dictionary import Dictionary, SpikeSlabPrior
from cotd.model.encoder import Encoder, Estimate, SearchConfig
from cotd.model.forecast import ForecastModel
from cotd.model.gaps import GapModel
from cotd.model.likelihood import Precision, StudentTNoise, TemperedNoise
from cotd.model.link import ChannelLinks
from cotd.model.network import Batch, Network
from cotd.model.posterior import GaussianPosterior, GaussianPrior
from cotd.model.spikes import replace_outliers
from cotd.model.staged import StagedEncoder
from cotd.model.tensors import is_known_false

# Training needs one type and step for each event. With fewer rounds, types would learn to correct
# the errors of the search, such as by a dip beside each plateau.
TRAINING_ROUNDS = (3,) * 8, (3,) * 4
GAP_DECAY_KNOTS = 8
MIN_VISIBILITY, VISIBILITY_MARGIN_KNOTS = 0.05, 4


@dataclass(frozen=True)
class Architecture:
    channel_count: int
    knot_spacing: int
    event_width: int
    learned_type_count: int
    fixed_atom_channels: list[int]
    fixed_atom_deviations: list[float]  # in steps
    shift_channels: list[int]
    shared_process_count: int
    frequencies: list[float]  # of the harmonics, in cycles per step
    window_steps: int  # of the trailing window in early warning
    is_scale_free: bool  # no scale separates the trend from the events, which are therefore dense
    is_staged: bool  # the baseline is estimated before the transients
    smoothness: bool = True
    sparsity: bool = True


class AdditiveNetwork(Network):
    """Gaussian components, sparse components and a likelihood.

    Every submodule of either component type is part of the model, in the order of assignment.
    """

    noise_unit: Tensor  # kernels are learned in these units, so one learning rate suits them all
    cohort_steps: Tensor
    density: Tensor  # the share of steps at which each channel is observed
    deviation_factor: Tensor  # on each channel's posterior deviations
    max_spike_height: Tensor  # a higher spike is an outlier, which the encoder never sees

    def __init__(self, architecture: Architecture, search_config: SearchConfig) -> None:
        super().__init__()
        self.architecture, self.search_config = architecture, search_config
        channel_count, width = architecture.channel_count, architecture.event_width
        shared_count, spacing = architecture.shared_process_count, architecture.knot_spacing
        self.loadings = nn.Parameter(torch.zeros(channel_count, shared_count))
        self.level = Level(channel_count, shared_count)
        self.drift = SplineDrift(channel_count, shared_count, spacing, architecture.smoothness)
        if architecture.frequencies:
            self.harmonics = Harmonics(channel_count + shared_count, architecture.frequencies)
        self.learned_types = LearnedTypes(architecture.learned_type_count, channel_count, width)
        channels, deviations = architecture.fixed_atom_channels, architecture.fixed_atom_deviations
        self.fixed_atoms = FixedGaussianAtoms(channels, channel_count, width, deviations)
        if architecture.shift_channels:
            self.shifts = Shifts(architecture.shift_channels, channel_count, width)
        self.links, self.likelihood = ChannelLinks(channel_count), StudentTNoise(channel_count)
        if architecture.is_staged:
            self.baseline_likelihood = TemperedNoise(channel_count)
        self.register_buffer("max_spike_height", torch.full((channel_count, 1), torch.inf))
        self.gaps = GapModel(
            channel_count, 2 * width if architecture.is_scale_free else GAP_DECAY_KNOTS * spacing
        )
        self.forecasts = ForecastModel(channel_count, width)
        self.register_buffer("noise_unit", torch.ones(channel_count, 1))
        self.register_buffer("density", torch.ones(channel_count, 1))
        self.register_buffer("deviation_factor", torch.ones(channel_count))
        self.register_buffer("cohort_steps", torch.ones(()))
        # A nearly noiseless channel makes the Gaussian posterior ill-conditioned.
        self.double()

    @property
    def gaussian_components(self) -> list[GaussianComponent]:
        return [child for child in self.children() if isinstance(child, GaussianComponent)]

    @property
    def sparse_components(self) -> list[SparseComponent]:
        components = [child for child in self.children() if isinstance(child, SparseComponent)]
        return sorted(components, key=lambda component: not component.is_local)

    @property
    def training_config(self) -> SearchConfig:
        if self.search_config.gaussian_start:  # an oscillation has no true events to approach
            return replace(self.search_config, averaged=False)
        return SearchConfig(*TRAINING_ROUNDS, min_odds_share=self.search_config.min_odds_share)

    @property
    def curve_likelihood(self) -> StudentTNoise:
        """The one under which the Gaussian components are estimated."""
        return self.baseline_likelihood if self.architecture.is_staged else self.likelihood

    def set_shift_channels(self, channels: list[int]) -> None:
        """Give shifts to `channels`. Those that had them keep their rates."""
        old, old_channels = self._modules.pop("shifts", None), self.architecture.shift_channels
        self.architecture = architecture = replace(self.architecture, shift_channels=channels)
        if channels:
            shifts = Shifts(channels, architecture.channel_count, architecture.event_width)
            self.shifts = shifts.to(self.device, torch.float64)
            # What lasts no longer than an event, at the start or the end of a record, may be one.
            readings = architecture.event_width * self.density[channels, 0] / 2
            self.shifts.min_readings.clamp_(min=readings.long())
            for channel in set(channels) & set(old_channels):
                assert isinstance(old, Shifts)
                new_index, old_index = channels.index(channel), old_channels.index(channel)
                for name, tensor in self.shifts.state_dict().items():
                    if name != "visibility":
                        tensor[new_index] = old.state_dict()[name][old_index]

    def compute_event_rates(self) -> Tensor:
        return torch.cat([each.compute_rates() for each in self.sparse_components])

    def prepare_values(self, values: Tensor) -> Tensor:
        """Replace the outliers in (record, channel, time), and apply the links. Gaps are NaN."""
        if not is_known_false(self.max_spike_height < torch.inf):
            values = replace_outliers(values, self.max_spike_height)
        return self.links.transform_values(values.mT).mT.contiguous()

    def prepare_batch(self, batch: Batch) -> Batch:
        values = self.prepare_values(batch.values_with_gaps)
        return replace(batch, values=values.nan_to_num(), observed=~values.isnan())

    def build_gaussian_prior(self, step_count: int) -> GaussianPrior:
        return GaussianPrior(self.gaussian_components, self.loadings, step_count)

    def build_dictionary(self) -> Dictionary:
        components = self.sparse_components
        prior = SpikeSlabPrior.from_tables([each.compute_prior() for each in components])
        if not self.architecture.sparsity:  # a product, since DDP needs every parameter's gradient
            prior = replace(prior, log_rate=0 * prior.log_rate)
        families = [each.build_atoms(self.noise_unit) for each in components]
        visibility = torch.cat([each.visibility for each in components])
        return Dictionary(families, prior, visibility, self.noise_unit)

    def build_encoder(self, step_count: int, config: SearchConfig | None = None) -> Encoder:
        config, dictionary = config or self.search_config, self.build_dictionary()
        if config.averaged:
            log_rate = dictionary.prior.log_rate + dictionary.prior.log_odds_offset
            dictionary = replace(dictionary, prior=replace(dictionary.prior, log_rate=log_rate))
        fields = self.build_gaussian_prior(step_count), dictionary, self.likelihood, config
        if self.architecture.is_staged:
            return StagedEncoder(*fields, self.baseline_likelihood)
        return Encoder(*fields)

    def compute_loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        """Return the terms of the negative evidence lower bound, per observed value."""
        batch = self.prepare_batch(batch)
        observed = batch.observed.double()
        encoder = self.build_encoder(observed.shape[2], self.training_config)
        stages = encoder.stages  # built outside `no_grad`, since they carry the gradients
        with torch.no_grad():
            (_, activations), estimates = encoder.encode_stages(
                batch.values_with_gaps, batch.lengths
            )
        fits = [_refit_curve(*each, observed) for each in zip(stages, estimates, strict=True)]
        posterior, coefficients, residual, _ = fits[0]
        # At the posterior mean, the gradient of the likelihood equals that of the prior's cost.
        gradient = posterior.bands.multiply_signal(residual) @ encoder.prior.basis
        costs = (gradient * coefficients / 2).sum((0, 1)).split(encoder.prior.sizes)
        components = self.gaussian_components
        terms = {
            "reconstruction": torch.stack([loss.sum() for *_, loss in fits]).sum(),
            **{each.loss_name: cost.sum() for each, cost in zip(components, costs, strict=True)},
            # DDP needs a gradient for the loadings, even if there are none.
            "information": posterior.compute_information() + 0 * self.loadings.sum(),
        }
        terms |= self._compute_sparse_terms(encoder.dictionary.prior, activations, batch)
        terms = {"total": torch.stack(list(terms.values())).sum(), **terms}
        return {name: term / observed.sum().clamp(min=1) for name, term in terms.items()}

    def _compute_sparse_terms(
        self, prior: SpikeSlabPrior, activations: Activations, batch: Batch
    ) -> dict[str, Tensor]:
        types, log_rate, step_count = activations.type, prior.log_rate, batch.lengths.sum()
        # The KL divergence of each amplitude's posterior from its slab.
        precision = prior.precision[types]
        variance_ratio = precision / (activations.energy + precision.detach())
        misfit = precision * (activations.amplitude - prior.mean[types]).square()
        # A shape's cost is divided among its uses in the cohort, so an unused type is unchanged.
        shape_costs = torch.cat([each.compute_shape_cost() for each in self.sparse_components])
        use_counts = (self.cohort_steps * log_rate.detach().exp()).clamp(min=1)
        # One pseudo-count for each type keeps its rate above zero.
        gates = log_rate[types].sum() + log_rate.sum() * step_count / self.cohort_steps
        return {
            "event": (misfit + variance_ratio - 1 - variance_ratio.log()).sum() / 2,
            "sparsity": self.architecture.sparsity * (step_count * log_rate.exp().sum() - gates),
            "shapes": (shape_costs / use_counts)[types].sum(),
        }

    def get_relative_learning_rates(self) -> dict[str, float]:
        # A shape has unit norm, so the wider it is, the smaller its entries.
        return {"learned_types.shapes": 0.2 * min(1, 32 / self.architecture.event_width) ** 0.5}

    @torch.no_grad()
    def apply_constraints(self) -> None:
        """Normalise the shapes, and measure their visibility in a record of typical density."""
        self.learned_types.constrain_shapes()
        spacing, window_steps = self.architecture.knot_spacing, self.architecture.window_steps
        margin = min(VISIBILITY_MARGIN_KNOTS * spacing, 2 * window_steps)
        dictionary, density = self.build_dictionary().local, self.density
        signals = nn.functional.pad(dictionary.kernels, (margin, margin))
        dense = self.likelihood.compute_precision(torch.ones_like(signals[:1]))
        bands = Precision(dense.weight * density, dense.ar_coefficient * density).compute_bands()
        posterior = self.build_gaussian_prior(signals.shape[2]).factorize_posterior(bands)
        marginal_energy = (signals * posterior.apply_marginal_precision(signals)).sum((1, 2))
        energy = (signals * bands.multiply_signal(signals)).sum((1, 2))
        visibility = (marginal_energy / energy.clamp(min=1e-30)).clamp(MIN_VISIBILITY, 1)
        pieces = visibility.split(dictionary.type_counts)
        for component, piece in zip(self.sparse_components, pieces, strict=False):
            component.visibility.copy_(piece)


def _refit_curve(
    encoder: Encoder, estimate: Estimate, observed: Tensor
) -> tuple[GaussianPosterior, Tensor, Tensor, Tensor]:
    """Return, with gradients, the posterior, its coefficients, the residual and the loss of it."""
    encoding, activations = estimate
    placement = encoder.dictionary.locate_activations(activations, observed.shape)
    remainder = encoding.values - placement.synthesize_signal(activations.amplitude)
    precision = encoder.likelihood.compute_precision(observed)
    bands = precision.scale_weights(encoding.robust_weights).compute_bands()
    posterior = encoder.prior.factorize_posterior(bands)
    coefficients = posterior.compute_coefficients(remainder)
    residual = remainder - coefficients @ encoder.prior.basis.T
    return posterior, coefficients, residual, encoder.likelihood.compute_loss(residual, observed)
