"""What an effect is adjusted for: the parts and readings before treatment, and the covariates."""

import numpy as np
import pandas as pd

from cotd._utils.ragged import Floats, enumerate_steps, sum_segments
from cotd.analysis.profiles import Profiles
from cotd.data.parts import Parts
from cotd.data.records import Records
from cotd.features.covariates import CovariateCoding

RECENT_STEPS = 3
SLOPE_WINDOWS = {
    "slope": np.inf,
    "slope over 24 steps": 24,
    "slope over 12 steps": 12,
    "slope over 6 steps": 6,
}


def describe_parts(parts: Parts, profiles: Profiles) -> pd.DataFrame:
    """Return (case, feature) in the input's units, with NaN where a channel lacks readings."""
    records, lengths = parts.records, parts.records.lengths
    ages = lengths.repeat(lengths) - 1 - enumerate_steps(lengths)
    last_rows, measures = records.offsets + lengths - 1, profiles.measures
    smooth = parts.levels + parts.trend_rows[last_rows]
    earlier = parts.trend_rows[last_rows - lengths // 4]
    by_channel = {
        "static level": parts.levels,
        "trend slope": measures["change"] / lengths[:, None],
        "trend bend": measures["bend"],
        "recent trend slope": (parts.trend_rows[last_rows] - earlier)
        / (lengths[:, None] // 4).clip(min=1),
        "level with trend at the end": smooth,
        "event rises": measures["rises"],
        "event dips": measures["dips"],
        "event at the end": parts.event_rows[last_rows],
    }
    # The parts are shrunk towards a prior, while a decision rests on the readings themselves.
    by_record = pd.DataFrame(records.rows, dtype=float).groupby(records.get_record_indices())
    recent = np.where(ages[:, None] < RECENT_STEPS, records.rows, np.nan)
    by_channel |= {
        name: getattr(by_record, name)().to_numpy() for name in ("mean", "min", "max", "std")
    }
    by_channel["last value"] = by_record.last().to_numpy()
    by_channel["recent mean"] = (
        pd.DataFrame(recent).groupby(records.get_record_indices()).mean().to_numpy()
    )
    by_channel |= {
        name: _fit_slopes(records, ages, window) for name, window in SLOPE_WINDOWS.items()
    }
    by_channel["share observed"] = by_record.count().to_numpy() / lengths[:, None]
    columns = {
        f"{channel}: {name}": values[:, index]
        for index, channel in enumerate(records.channels)
        for name, values in by_channel.items()
    }
    return pd.DataFrame(columns)


def _fit_slopes(records: Records, ages: np.ndarray, window: float) -> Floats:
    """Return (case, channel): the least-squares slope of the last `window` steps, per step."""
    is_used = ~np.isnan(records.rows) & (ages[:, None] < window)
    times, values = -1.0 * ages[:, None] * is_used, np.where(is_used, records.rows, 0.0)
    terms = 1.0 * is_used, times, values, times**2, times * values
    count, time, value, square, product = (sum_segments(each, records.lengths) for each in terms)
    return (count * product - time * value) / np.where(count > 2, count * square - time**2, np.nan)


def describe_covariates(records: Records) -> pd.DataFrame:
    """Return (case, feature): the covariates as numbers, and the number of steps."""
    coding = CovariateCoding.fit(records)
    names = [f"{name}{suffix}" for name in coding.numeric for suffix in ("", " is missing")]
    names += [f"{name}={level}" for name, levels in coding.categories.items() for level in levels]
    table = pd.DataFrame(coding.encode(records), columns=names, dtype=float)
    return table.assign(**{"steps before treatment": records.lengths.astype(float)})


def standardize_confounders(table: pd.DataFrame) -> pd.DataFrame:
    """Scale each column, fill its gaps with zero, and drop constant and repeated columns."""
    table = table.loc[:, table.std() > 1e-6 * table.abs().mean()]
    # The clipping keeps one outlier from setting the scale.
    low, high = np.nanquantile(table.to_numpy(), [0.02, 0.98], axis=0)
    margin = np.where(high > low, high - low, np.inf)
    values = table.to_numpy().clip(low - margin, high + margin)
    values = np.nan_to_num((values - np.nanmean(values, 0)) / np.nanstd(values, 0))
    is_repeated = pd.Index([column.tobytes() for column in values.T.round(8)]).duplicated()
    return pd.DataFrame(values, columns=table.columns).loc[:, ~is_repeated]
