"""Six-hour forecasts of vital signs, beside LightGBM on each channel's history."""

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from measuring import get_data_directory

import cotd

VITAL_SIGNS = ["HR", "MAP", "SysABP", "DiasABP", "NIMAP", "RespRate", "Temp"]
HORIZON, LAG_COUNT, WINDOWS = 6, 6, (3, 6, 12, 24, 48)
TEST_ORIGINS, TRAINING_ORIGINS = (24, 36), range(12, 43, 3)


def build_examples(values: np.ndarray, origins) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Map (stay, time) to features, targets and latest readings, by origin, stay and lead."""
    blocks = []
    for origin in origins:
        history = pd.DataFrame(values[:, :origin])
        filled = history.ffill(axis=1).to_numpy()
        latest, age = filled[:, -1:], history.iloc[:, ::-1].isna().cumprod(axis=1).sum(axis=1)
        recent = [history.iloc[:, -window:] for window in WINDOWS]
        means = np.column_stack([f(axis=1) for each in recent for f in (each.mean, each.median)])
        spreads = np.column_stack([each.std(axis=1) for each in recent])
        features = np.column_stack(
            [latest, age, filled[:, -LAG_COUNT:] - latest, means - latest, spreads]
        )
        leads = np.tile(np.arange(HORIZON), len(values))
        targets = values[:, origin : origin + HORIZON].ravel()
        blocks.append(
            (np.column_stack([features.repeat(HORIZON, 0), leads]), targets, latest.repeat(HORIZON))
        )
    return tuple(np.concatenate(each) for each in zip(*blocks, strict=True))


def forecast_with_lightgbm(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The median change from the latest reading. It is NaN for a stay without one."""
    features, targets, latest = build_examples(train, TRAINING_ORIGINS)
    usable = ~np.isnan(targets - latest)
    model = LGBMRegressor(
        objective="l1", n_estimators=200, learning_rate=0.05, min_child_samples=100, verbose=-1
    )
    model.fit(features[usable], (targets - latest)[usable])
    features, _, latest = build_examples(test, TEST_ORIGINS)
    return latest + model.booster_.predict(features)


def forecast_peers(train: cotd.Records, test: cotd.Records) -> dict[str, np.ndarray]:
    arrays, indices = (train.to_array(), test.to_array()), map(test.channels.index, VITAL_SIGNS)
    forecasts = [forecast_with_lightgbm(*(each[:, index] for each in arrays)) for index in indices]
    return dict(zip(VITAL_SIGNS, forecasts, strict=True))


def measure_forecasts(vae, test: cotd.Records, peers: dict[str, np.ndarray]) -> pd.DataFrame:
    table = pd.concat(vae.forecast_values(test.head(origin), HORIZON) for origin in TEST_ORIGINS)
    values, rows = test.to_array(), {}
    for channel, peer in peers.items():
        truth = build_examples(values[:, test.channels.index(channel)], TEST_ORIGINS)[1]
        scored = table[table["channel"] == channel].assign(truth=truth, peer=peer).dropna()
        errors = scored[["value", "peer"]].sub(scored["truth"], axis=0).abs().mean()
        rows[channel] = {
            "MAE": errors["value"],
            "over LightGBM's": errors["value"] / errors["peer"],
            "90% coverage": scored["truth"].between(scored["lower"], scored["upper"]).mean(),
        }
    return pd.DataFrame(rows).T.reset_index(names="Channel")


def select_full_stays(records: cotd.Records) -> cotd.Records:
    return records[records.lengths >= max(TEST_ORIGINS) + HORIZON]


def benchmark_forecasts() -> pd.DataFrame:
    train = cotd.read(get_data_directory() / "physionet-2012" / "set-a")
    test = select_full_stays(
        cotd.read(get_data_directory() / "physionet-2012" / "set-b", like=train)
    )
    return measure_forecasts(cotd.CoTDVAE().fit(train), test, forecast_peers(train, test))
