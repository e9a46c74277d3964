"""Encoding in two stages, for cohorts whose transients are dense: vital signs, and bursts.

Among dense transients, many baselines fit about equally well, and the one that a joint search
reaches can jump when a single reading changes. So the baseline is estimated first, with the
transients as part of a wider noise. They are then sought around it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from cotd.model.atoms import Activations
from cotd.model.components.gaussian import Zero
from cotd.model.encoder import Encoder, Estimate, SearchConfig
from cotd.model.likelihood import Bands, Likelihood
from cotd.model.posterior import GaussianPosterior, GaussianPrior
from cotd.model.tensors import IMPOSSIBLE

BASELINE_SEARCH = SearchConfig((3, 3), (3,))


class ZeroPosterior(GaussianPosterior):
    def apply_marginal_precision(self, signal: Tensor) -> Tensor:
        return self.bands.multiply_signal(signal)


class ZeroPrior(GaussianPrior):
    """No curve at all, so there is nothing to solve for. `loadings` has no columns."""

    def __init__(self, loadings: Tensor, step_count: int) -> None:
        super().__init__([Zero(len(loadings))], loadings, step_count)

    def factorize_posterior(self, bands: Bands) -> GaussianPosterior:
        covariance = torch.zeros_like(bands.diagonal[..., :1, None])
        return ZeroPosterior(self, bands, covariance, covariance[:, :0, :0, 0])


@dataclass(frozen=True)
class StagedEncoder(Encoder):
    baseline_likelihood: Likelihood

    @cached_property
    def stages(self) -> list[Encoder]:
        local, loadings = self.dictionary.local, self.prior.loadings[:, :0]
        lasting = self.dictionary.select_families(is_local=False)
        search = BASELINE_SEARCH
        if not lasting.families:  # an encoder needs atoms, even if no gate can open
            prior = replace(local.prior, log_rate=local.prior.log_rate + IMPOSSIBLE)
            lasting, search = replace(local, prior=prior), replace(search, first_rounds=())
        no_curve = ZeroPrior(loadings, self.prior.basis.shape[0])
        transients = replace(local, visibility=torch.ones_like(local.visibility))
        return [
            Encoder(self.prior, lasting, self.baseline_likelihood, search),
            Encoder(no_curve, transients, self.likelihood, self.config),
        ]

    def encode_stages(self, values: Tensor, lengths: Tensor) -> tuple[Estimate, list[Estimate]]:
        first = baseline, shifts = self.stages[0].encode(values, lengths)
        remainder = values - baseline.curve - baseline.event
        second = encoding, transients = self.stages[1].encode(remainder, lengths)
        shifts = replace(shifts, type=shifts.type + self.dictionary.local_type_count)
        joined = replace(baseline, event=baseline.event + encoding.event)
        return (joined, Activations.from_tables([transients, shifts])), [first, second]

    def encode(
        self, values: Tensor, lengths: Tensor, record_lengths: Tensor | None = None
    ) -> Estimate:
        """Neither stage stops early, so `record_lengths` do not matter."""
        return self.encode_stages(values, lengths)[0]
