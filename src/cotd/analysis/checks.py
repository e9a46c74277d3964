"""What a decomposition missed, as found by simple rules that share nothing with the encoder."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy import stats
from scipy.ndimage import find_objects, label, median_filter

from cotd._utils.ragged import Floats
from cotd.data.parts import Parts
from cotd.estimators.vae import CoTDVAE
from cotd.pipeline.periods import find_periods
from cotd.pipeline.uncertainty import compute_variances
from cotd.training.batches import Segments

# The range in which each measure passes.
LIMITS = {
    "out_of_range": (0, 0),
    "rhythm_left": (0, 0.02),
    "steps_left": (0, 0.5),
    "excursions_unlisted": (0, 0.5),
    "interval_coverage": (0.8, 0.97),
}
HIDDEN_SHARE, LEVEL = 0.1, 0.9
# With fewer steps or excursions, in all or for each record, the share missed means little.
MIN_CASE_COUNT, MIN_CASE_SHARE = 5, 0.1
STEP_READINGS, STEP_TOLERANCE = 6, 3  # on each side of a step; and in steps, from a listed shift
MIN_STEP = 2.0  # in noise deviations, between the readings on its two sides
MIN_EXCURSION, MIN_NOISE_MULTIPLE = 1.5, 4.0  # in standard and in noise deviations
MEDIAN_WIDTHS = 4  # the window of the running median, in event widths


def run_checks(vae: CoTDVAE, parts: Parts, seed: int) -> pd.DataFrame:
    """Return a row for each of `LIMITS`, with its value and whether it passed."""
    records, scaling = parts.records, vae.scaling_
    data = Segments(scaling.standardize_values(records.rows)[0], records.offsets, records.lengths)
    periodic = scaling.standardize_changes(parts.get_component_rows("periodic"))
    values = [
        _measure_out_of_range(vae, parts),
        _measure_rhythm(replace(data, rows=data.rows - periodic), parts),
        *_measure_missed_events(vae, parts),
        _measure_coverage(vae, data, np.random.default_rng(seed)),
    ]
    table = pd.DataFrame(LIMITS, index=["lowest", "highest"]).T.assign(value=values)
    passed = table["value"].isna() | table["value"].between(table["lowest"], table["highest"])
    return table[["value", "lowest", "highest"]].assign(passed=passed).rename_axis("check")


def _measure_out_of_range(vae: CoTDVAE, parts: Parts) -> float:
    """Return the share of records with a fitted value beyond all training and audited values."""
    links = vae.get_default_preset("audit").network.links
    bounds = vae.scaling_.restore_values(torch.stack([links.minimum, links.maximum]).cpu().numpy())
    seen = np.vstack([parts.records.rows, vae.reference_.quantiles[:3], bounds])
    seen[np.isinf(seen)] = np.nan
    lower, upper, margin = np.fmin.reduce(seen), np.fmax.reduce(seen), 1e-6 * vae.channel_scales_
    is_outside = (parts.fitted_rows < lower - margin) | (parts.fitted_rows > upper + margin)
    return len(np.unique(parts.records.get_record_indices()[is_outside.any(1)])) / len(parts)


def _measure_rhythm(data: Segments, parts: Parts) -> float:
    """Return the largest share of a channel's variance within records that is a rhythm."""
    shares, owners = [0.0], parts.records.get_record_indices()
    values = pd.DataFrame(data.rows)
    centred = values - values.groupby(owners).transform("mean")
    for period in find_periods(data, float(np.median(data.lengths)), parts.records.step):
        angles = 2 * np.pi * np.arange(len(values))[:, None] / period
        sums = [(centred * wave(angles)).groupby(owners).sum() for wave in (np.cos, np.sin)]
        power = 2 * (sums[0] ** 2 + sums[1] ** 2) / centred.groupby(owners).count()
        shares.append((power.sum() / (centred**2).sum()).max())
    return max(shares)


def _find_steps(values: Floats, min_size: float, count: int) -> Iterator[tuple[int, int, float]]:
    """Yield jumps after which all of the next `count` readings differ from as many before."""
    if len(values) >= 2 * count:
        before, after = np.split(sliding_window_view(values, 2 * count), 2, 1)
        gaps = np.maximum(after.min(1) - before.max(1), before.min(1) - after.max(1))
        ranges = np.ptp(np.hstack([before, after]), axis=1)
        onsets = np.flatnonzero(gaps >= np.maximum(min_size, ranges / 3)) + count
        for index in onsets.tolist():
            yield index - 1, index, np.sign(values[index] - values[index - 1])


def _find_excursions(
    values: Floats, min_size: float, window: int
) -> Iterator[tuple[int, int, float]]:
    """Yield runs of two readings or more that lie far to one side of a running median."""
    excess = values - median_filter(values, min(window, len(values)), mode="reflect")
    for sign in (-1, 1):
        for (run,) in find_objects(label(sign * excess >= min_size)[0]):
            if run.stop - run.start > 1:
                yield run.start, run.stop - 1, sign


def _measure_missed_events(vae: CoTDVAE, parts: Parts) -> list[float]:
    """Return the shares of the steps, and of the excursions, that `events` does not list."""
    records, window = parts.records, MEDIAN_WIDTHS * vae.event_steps_ + 1
    rows, cases = records.rows - parts.get_component_rows("periodic"), []
    for record, block in enumerate(np.split(rows, records.offsets[1:])):
        for channel, series in enumerate(block.T):
            if len(steps := np.flatnonzero(~np.isnan(series))) < STEP_READINGS:
                continue
            noise, scale = vae.channel_noise_[channel], vae.channel_scales_[channel]
            min_excursion = max(MIN_EXCURSION * scale, MIN_NOISE_MULTIPLE * noise)
            count = max(STEP_READINGS, vae.event_steps_ * len(steps) // len(series) // 2)
            found = {
                "shift": _find_steps(series[steps], MIN_STEP * noise, count),
                "transient": _find_excursions(series[steps], min_excursion, window),
            }
            for kind, spans in found.items():
                tolerance = STEP_TOLERANCE if kind == "shift" else 1
                for first, last, sign in spans:
                    if kind == "shift" and steps[last] - steps[first] > STEP_TOLERANCE + 1:
                        continue  # across a gap, a drift looks like a step
                    bounds = steps[first] - tolerance, steps[last] + tolerance
                    cases.append((kind, record, records.channels[channel], sign, *bounds))
    table = pd.DataFrame(cases, columns=["expected", "record", "channel", "sign", "first", "last"])
    events = parts.events.assign(record=records.id_index.get_indexer(parts.events["id"]))
    for name in ("start", "end"):
        numbers = records.clock.convert_to_numbers(events[name])
        steps = records.clock.convert_to_steps(events["record"].to_numpy(), numbers)
        events[name] = steps + records.clock.binned
    pairs = table.reset_index().merge(events, on=["record", "channel"])
    # A step must be listed at its onset. A plateau's edge counts, if the plateau is a transient.
    is_onset_only = (pairs["expected"] == "shift") & (pairs["kind"] == "shift")
    is_near = pairs["start"].where(is_onset_only, pairs["end"]) >= pairs["first"]
    is_near &= (pairs["start"] <= pairs["last"]) & (pairs["sign"] * pairs["size"] > 0)
    is_near &= (pairs["expected"] == "transient") | (pairs["kind"] == "shift")
    missed = pd.Series(~table.index.isin(pairs["index"][is_near])).groupby(table["expected"])
    shares = missed.mean().where(missed.size() >= max(MIN_CASE_COUNT, MIN_CASE_SHARE * len(parts)))
    return shares.reindex(["shift", "transient"]).tolist()


@torch.no_grad()
def _measure_coverage(vae: CoTDVAE, data: Segments, rng: np.random.Generator) -> float:
    """Hide some values, and return the share of them inside their 90% predictive intervals."""
    preset, is_hidden = vae.get_default_preset("audit"), rng.random(data.rows.shape) < HIDDEN_SHARE
    network, shown = preset.network, replace(data, rows=np.where(is_hidden, np.nan, data.rows))
    parts = preset.decompose(shown)
    links, likelihood = network.links.copy_to_cpu(), network.likelihood
    variance = compute_variances(network, shown, parts.fitted, parts.activations)["fitted"]
    truth, fitted = (
        links.transform_values(torch.tensor(v)).numpy() for v in (data.rows, parts.fitted)
    )
    degrees, scale = (v.cpu().numpy().T for v in (likelihood.degrees_of_freedom, likelihood.scale))
    quantile = (1 + LEVEL) / 2
    limit = np.hypot(
        stats.norm.ppf(quantile) * np.sqrt(variance), stats.t.ppf(quantile, degrees) * scale
    )
    return pd.Series((np.abs(truth - fitted) <= limit)[is_hidden & ~np.isnan(truth)]).mean()
