"""Diagnostics of a decomposition on the user's own records, without ground truth."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.durations import format_duration
from cotd._utils.ragged import Floats, compute_offsets, enumerate_steps
from cotd.analysis.checks import run_checks
from cotd.analysis.profiles import MEASURES, PART_NAMES, Profiles, compute_principal_components
from cotd.analysis.signal_injection import EXPECTED_PART, measure_injection_shares
from cotd.data.parts import Parts
from cotd.data.records import Records
from cotd.errors import DataError, emit_warning, format_count, format_list
from cotd.estimators.loading import Model
from cotd.estimators.vae import CoTDVAE
from cotd.pipeline.streaming import Stream

SAMPLE_CELLS, SAMPLE_RECORDS, MAX_RECORD_STEPS = 600_000, 400, 20_000
MIN_EXPECTED_SHARE = 0.8  # of an injected signal, in its expected part
MAX_LEAKAGE, MAX_AUTOCORRELATION, MAX_RESIDUAL, MIN_VARIANCE_SHARE = 0.5, 0.4, 0.5, 0.005
MIN_PAIRS, PCA_DIMENSIONS = 30, 6
# For each check: the parts that its failure puts in doubt, and its description.
FINDINGS = {
    "out_of_range": (
        ("static", "trend"),
        "{:.0%} of the records are fitted outside the range seen",
    ),
    "rhythm_left": (
        ("trend",),
        "a rhythm with {:.0%} of the variance is not modelled (set periods)",
    ),
    "steps_left": (("trend", "event"), "{:.0%} of the lasting steps are not listed as shifts"),
    "excursions_unlisted": (
        ("event",),
        "{:.0%} of the large excursions are not listed (raise trend_scale)",
    ),
    "interval_coverage": (("trend",), "90% intervals hold {:.0%} of hidden values"),
}


@dataclass(frozen=True)
class Audit:
    planted: pd.DataFrame  # the share of each injected signal that each part received
    variance: pd.DataFrame  # the share of each channel's variance in each part
    leakage: pd.DataFrame  # R squared of the column's latents, predicted from the row's
    unused: dict[str, list[Any]]  # channels with a negligible static or trend part; event types
    residual: pd.DataFrame  # by channel: two autocorrelations, and the largest cross-correlation
    checks: pd.DataFrame  # what the parts missed: each measure, its limits, and whether it passed
    advice: list[str]

    def __str__(self) -> str:
        tables = {
            "Share of each injected signal": self.planted,
            "Share of variance": self.variance,
            "Leakage: R squared of each column's part, predicted from the row's": self.leakage,
            "Residual correlations": self.residual,
            "Checks": self.checks,
        }
        options = {"float_format": "%.2f", "na_rep": "-"}
        sections = [f"{title}\n{table.to_string(**options)}" for title, table in tables.items()]
        unused = (f"{part} {format_list(names) or 'none'}" for part, names in self.unused.items())
        advice = "\n".join(f"- {line}" for line in self.advice)
        return "\n\n".join([*sections, f"Unused: {'; '.join(unused)}", advice])


def audit(model: Model, X: Any, seed: int = 0) -> Audit:
    """Measure how reliably a model separates the parts of these records.

    Args:
        model: A fitted model with the default preset.
        X: `Records`, or an array of shape (record, channel, time), not used in training.
        seed: Seeds the sample of up to 400 records, and the injected signals.

    Returns:
        The tables `planted`, `variance`, `leakage`, `residual` and `checks`, with `unused`
        and `advice`.
    """
    vae = model.vae_
    records = vae.conform_records(X)
    overlap = vae.training_index_.find_overlap(records)
    if overlap is not None and overlap.mask.all():
        emit_warning("the audit used the model's own training records, so it may be optimistic")
    elif overlap is not None and overlap.mask.any():
        records = records[~overlap.mask]
    records = _sample_records(records, np.random.default_rng(seed))
    is_checked = vae.find_own_parts(X) is not None
    if is_checked and records.lengths.max() < MAX_RECORD_STEPS:  # none was truncated
        parts = X[X.records.id_index.get_indexer(records.id_index)]
    else:
        parts = vae.decompose(Stream(records, vae.scaling_, is_checked) if is_checked else records)
    injection_shares = measure_injection_shares(vae, parts, seed)
    variance = _compute_variance_shares(parts)
    leakage = _compute_leakage(Profiles.from_parts(parts, vae.channel_scales_))
    is_negligible = variance.abs() < MIN_VARIANCE_SHARE
    unused = {part: variance.index[is_negligible[part]].tolist() for part in ("static", "trend")}
    unused["event"] = np.setdiff1d(range(vae.learned_types_), parts.events["type"]).tolist()
    residual = _correlate_residuals(vae, parts)
    result = Audit(
        injection_shares, variance, leakage, unused, residual, run_checks(vae, parts, seed), []
    )
    advice = [*_advise_on_parts(vae, result), *_advise_on_diagnostics(vae, result)]
    return replace(result, advice=advice)


def _sample_records(records: Records, rng: np.random.Generator) -> Records:
    if np.isnan(records.rows).all():
        raise DataError("the records hold no observed value")
    order = rng.permutation(np.flatnonzero(records.lengths))[:SAMPLE_RECORDS]
    cells = np.minimum(records.lengths[order], MAX_RECORD_STEPS) * len(records.channels)
    return records[order[compute_offsets(cells) < SAMPLE_CELLS]].head(MAX_RECORD_STEPS)


def _compute_variance_shares(parts: Parts) -> pd.DataFrame:
    """Each part's covariance with the values, over their variance, so the shares sum to one."""
    values = pd.DataFrame(parts.records.rows, columns=pd.Index(parts.channels, name="channel"))
    centred = values - values.mean()
    static = parts.levels[parts.records.get_record_indices()]
    terms = {"static": static, "trend": parts.trend_rows, "event": parts.event_rows}
    terms["residual"] = parts.records.rows - parts.fitted_rows
    total = (centred**2).sum().where(values.nunique() > 1)
    return pd.DataFrame({name: (centred * rows).sum() / total for name, rows in terms.items()})


def _compute_leakage(profiles: Profiles) -> pd.DataFrame:
    """Leave-one-out R squared of a linear regression between the features of two parts."""
    table = pd.DataFrame(np.nan, list(MEASURES), list(MEASURES))
    for source, target in permutations(MEASURES, 2):
        sources = compute_principal_components(profiles.compute_features(source), PCA_DIMENSIONS)
        basis = np.linalg.qr(sources)[0]
        targets = profiles.compute_features(target)
        if len(basis) >= 3 * PCA_DIMENSIONS and targets.any():
            leverage = (basis**2).sum(1, keepdims=True) + 1 / len(basis)
            errors = (targets - basis @ (basis.T @ targets)) / np.maximum(1 - leverage, 1e-9)
            table.loc[source, target] = max(1 - (errors**2).sum() / (targets**2).sum(), 0)
    return table


def _correlate_residuals(vae: CoTDVAE, parts: Parts) -> pd.DataFrame:
    records = parts.records
    rows: Floats = ((records.rows - parts.fitted_rows) / vae.channel_noise_).clip(-4, 4)
    residual = pd.DataFrame(rows, columns=pd.Index(parts.channels, name="channel"))
    residual = residual.loc[:, (residual.count() > MIN_PAIRS) & (residual.std() > 0.01)]
    table = pd.DataFrame(index=residual.columns)
    for name, lag in (("next_step", 1), ("half_an_event_later", max(vae.event_steps_ // 2, 2))):
        lagged = residual.shift(lag)[enumerate_steps(records.lengths) >= lag]
        table[name] = residual.corrwith(lagged, min_periods=MIN_PAIRS)
    correlations = residual.corr(min_periods=MIN_PAIRS).abs()
    table["with_another_channel"] = correlations.mask(np.eye(len(correlations), dtype=bool)).max()
    return table


def _advise_on_parts(vae: CoTDVAE, result: Audit) -> Iterator[str]:
    """A part is trusted only if it receives its injected signal, and its checks pass."""
    failed = result.checks["value"][~result.checks["passed"]]
    trend, event = format_duration(vae.trend_scale_), format_duration(vae.event_scale_)
    remedies = {
        "bump in trend": f"Raise trend_scale from {trend}, so that the trend cannot fit one event",
        "bump in residual": "Small events are below the noise. If yours are longer or shorter "
        f"than {event}, set event_scale",
        "ramp in event": f"Lower event_scale from {event}, so that events cannot sum to a drift",
        "ramp in residual": "The values are too sparse or noisy to estimate a drift. Try a longer "
        f"step, or a trend_scale above {trend}",
    }
    nouns = {"offset": "baselines", "ramp": "trends", "bump": "events"}
    for change, part in EXPECTED_PART.items():
        shares = result.planted.loc[change]
        findings = [
            text.format(failed[name])
            for name, (parts, text) in FINDINGS.items()
            if name in failed and part in parts
        ]
        measurement = f"{shares[part]:.0%} of an injected {change} went to the {PART_NAMES[part]}"
        if shares[part] >= MIN_EXPECTED_SHARE and findings:
            doubts = "; and ".join(findings)
            yield f"Be careful with the {nouns[change]}: {measurement}, but {doubts}."
        elif shares[part] >= MIN_EXPECTED_SHARE:
            yield f"Trust the {nouns[change]}: {measurement}."
        else:
            other_part = shares.drop(part).idxmax()
            measurement += f", and {shares[other_part]:.0%} to the {PART_NAMES[other_part]}"
            remedy = remedies.get(f"{change} in {other_part}", "Fit on more records like these")
            doubts = "; and ".join([measurement, *findings])
            yield f"Be careful with the {nouns[change]}: only {doubts}. {remedy}."


def _advise_on_diagnostics(vae: CoTDVAE, result: Audit) -> Iterator[str]:
    variance, leakage, residual = result.variance, result.leakage.stack(), result.residual
    if names := format_list(variance.index[variance["residual"] > MAX_RESIDUAL]):
        remedy = "A longer step averages out noise"
        yield f"Most of {names} is residual, so the parts explain little of it. {remedy}."
    is_autocorrelated = residual["half_an_event_later"].abs() > MAX_AUTOCORRELATION
    if names := format_list(residual.index[is_autocorrelated]):
        scale = format_duration(vae.trend_scale_)
        remedy = f"To move that variation into the trend, lower trend_scale from {scale}"
        yield f"The residual of {names} is autocorrelated. {remedy}."
    for (source, target), share in leakage[leakage > MAX_LEAKAGE].items():
        finding = f"{share:.0%} of how records differ in their {PART_NAMES[target]}"
        finding += f" can be predicted from their {PART_NAMES[source]}"
        yield f"{finding}, so reasons may confound the two."
    if unused_count := len(result.unused["event"]):
        types = f"{format_count(unused_count, 'learned event type')} of {vae.learned_types_}"
        yield f"{types} never occurred in these records, which is harmless."
