"""Injecting known offsets, ramps and bumps into real records, to measure each part's response."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cotd._utils.ragged import enumerate_steps
from cotd.data.parts import Parts
from cotd.estimators.vae import CoTDVAE
from cotd.pipeline.streaming import Stream

EXPECTED_PART = {"offset": "static", "ramp": "trend", "bump": "event"}
# In the channel's standard deviations: the offset, the ramp's whole rise and the bump's height.
SIZES = {"offset": 1.0, "ramp": 2.0, "bump": 3.0}
BUMP_WIDTH = 1 / 8  # its standard deviation, as a share of the event scale
MIN_RELATIVE_COUNT = 0.5  # an eligible channel's value count, over the record's highest


def measure_injection_shares(vae: CoTDVAE, before: Parts, seed: int = 0) -> pd.DataFrame:
    """Return the share of each injected signal (rows) that each part (columns) receives.

    Each record of the decomposition `before` gets the signal in one channel, with a random sign.
    """
    records, rng = before.records, np.random.default_rng(seed)
    record_indices, observed = records.get_record_indices(), ~np.isnan(records.rows)
    counts = np.stack([np.bincount(record_indices, each, len(records)) for each in observed.T], 1)
    eligible = counts >= MIN_RELATIVE_COUNT * counts.max(1, keepdims=True)
    channel = (rng.random(counts.shape) * eligible).argmax(1)
    cells = np.arange(len(record_indices)), channel[record_indices]
    size = rng.choice([-1, 1], len(records)) * vae.channel_scales_[channel]
    step, length = enumerate_steps(records.lengths), records.lengths[record_indices]
    # A bump peaks on an observed step, or it would be undetectable.
    order = np.lexsort((rng.random(len(step)) * observed[cells], record_indices))
    peak = step[order[np.cumsum(records.lengths)[record_indices] - 1]]
    ramp = (step - (length - 1) / 2) / length
    bump = np.exp(-(((step - peak) / (BUMP_WIDTH * vae.event_steps_)) ** 2) / 2)
    shares = {}
    for name, shape in {"offset": 1.0, "ramp": ramp, "bump": bump}.items():
        injected = SIZES[name] * size[record_indices] * shape * observed[cells]
        rows = records.rows.astype(float)
        rows[cells] += injected
        after = vae.decompose(Stream(replace(records, rows=rows), vae.scaling_, is_checked=True))
        changes = {
            "static": (after.levels - before.levels)[record_indices, cells[1]],
            "trend": (after.trend_rows - before.trend_rows)[cells],
            "event": (after.event_rows - before.event_rows)[cells],
        }
        weight = injected / size[record_indices] ** 2  # independent of the channel's unit
        total = max(injected @ weight, 1e-12)
        part_shares = {part: change @ weight / total for part, change in changes.items()}
        shares[name] = {**part_shares, "residual": 1 - sum(part_shares.values())}
    return pd.DataFrame(shares).T.rename_axis("change")
