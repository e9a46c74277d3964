"""Checks of the parts on real records: injected signals, heartbeats, meals and hidden values."""

from dataclasses import replace

import numpy as np
import pandas as pd
import wfdb
from measuring import get_data_directory
from scipy.signal import find_peaks

import cotd
from cotd.analysis.signal_injection import EXPECTED_PART, measure_injection_shares

BEAT_SYMBOLS = set("NLRBAaJSVrFejnE/fQ?")
BEAT_TOLERANCE = 0.15  # seconds
MEAL_HOURS = 2  # an event follows a meal if it peaks within this long
SHIFTS = 50
ACTIGRAPHY_STEPS = 10 * 24 * 60


def split_subjects(records):
    """Alternate subjects: one half to fit on, and the other to test on."""
    first = pd.factorize(records.subjects)[0] % 2 == 0
    return records[first], records[~first]


def measure_expected_shares(vae, records, seed):
    shares = measure_injection_shares(vae, vae.decompose(records), seed)
    return {change: shares.loc[change, part] for change, part in EXPECTED_PART.items()}


def read_ecg():
    return cotd.read(get_data_directory() / "mit-bih", channels=["MLII"])


def score_beats(vae, records):
    events, hits, found, beats = vae.events(records), 0, 0, 0
    for key, length in zip(records.ids, records.lengths, strict=True):
        notes = wfdb.read_annotations(
            get_data_directory() / "mit-bih" / f"{key}.atr", stop=int(length)
        )
        true = notes.sample[[symbol in BEAT_SYMBOLS for symbol in notes.symbol]] / notes.fs
        peaks = events.loc[events["id"] == key, "peak"].to_numpy()
        # Beats are over twice the tolerance apart, so no peak is counted for two of them.
        after = np.searchsorted(peaks, true - BEAT_TOLERANCE)
        hits += (np.append(peaks, np.inf)[after] <= true + BEAT_TOLERANCE).sum()
        found, beats = found + len(peaks), beats + len(true)
    return {"recall": hits / beats, "precision": hits / found, "F1": 2 * hits / (found + beats)}


def read_glucose():
    """The readings, and apart from them the logged meals, which no model sees."""
    both = cotd.read(get_data_directory() / "shanghai-cgm", channels=["glucose", "meal"])
    return [
        replace(both, rows=both.rows[:, [index]], channels=[both.channels[index]])
        for index in (0, 1)
    ]


def read_diabetes_glucose():
    """T1D-UOM's readings, and apart from them the logged meals."""
    directory = get_data_directory() / "t1d-uom"
    glucose = cotd.read(directory / "Glucose_Data", time="bg_ts", date_order="dmy", step="5min")
    meals, clock = np.zeros_like(glucose.rows), glucose.clock
    for path in (directory / "Nutrition_Data").glob("*.csv"):
        (index,) = glucose.resolve_indices(path.stem.replace("Nutrition", "Glucose"))
        times = pd.to_datetime(pd.read_csv(path)["meal_ts"], dayfirst=True, errors="coerce")
        steps = clock.convert_to_steps(index, clock.convert_to_numbers(times.dropna()))
        steps = np.floor(steps + clock.binned).astype(int)
        meals[glucose.offsets[index] + steps[(steps >= 0) & (steps < glucose.lengths[index])]] = 1
    # A log can outlast its sensor, and a meal in a gap cannot be followed by anything.
    return [glucose, replace(glucose, rows=meals * ~np.isnan(glucose.rows))]


def read_actigraphy():
    paths = sorted((get_data_directory() / "depresjon").glob("**/con*_*.csv"))
    return cotd.read(paths, time="timestamp", channels=["activity"]).head(ACTIGRAPHY_STEPS)


def compute_meal_lift(peaks, meals, seed):
    """The share of meals that a peak follows, and that share with each log circularly shifted."""
    rng, window = np.random.default_rng(seed), round(pd.Timedelta(hours=MEAL_HOURS) / meals.step)
    real, chance = [], []
    for steps, log in zip(peaks, meals, strict=True):
        followed = np.zeros(len(log.rows), bool)
        followed[np.clip(steps[:, None] - np.arange(window + 1), 0, None)] = True
        meal_steps = np.flatnonzero(log.rows[:, 0] > 0)
        real.append(followed[meal_steps])
        shifted = meal_steps[:, None] + rng.integers(len(followed), size=SHIFTS)
        chance.append(followed[shifted % len(followed)].mean(1))
    share, by_chance = np.concatenate(real).mean(), np.concatenate(chance).mean()
    return {"followed": share, "by chance": by_chance, "lift": share / by_chance}


def find_rise_steps(vae, records):
    """The step at which each upward event peaks, for each record."""
    events = vae.events(records).query("size > 0")
    starts = records.clock.get_start_times(np.arange(len(records)), np.zeros(len(records), int))
    return [
        ((events.loc[events["id"] == key, "peak"] - start) / records.step)
        .to_numpy()
        .round()
        .astype(int)
        for key, start in zip(records.ids, starts, strict=True)
    ]


def find_prominent_peaks(records, count):
    """The peak finder gets the prominence that gives it as many peaks as there are events."""
    series = [pd.Series(each.rows[:, 0]).interpolate(limit_direction="both") for each in records]
    found = [find_peaks(each, prominence=0) for each in series]
    min_prominence = np.sort(
        np.concatenate([properties["prominences"] for _, properties in found])
    )[-count:][0]
    return [peaks[properties["prominences"] >= min_prominence] for peaks, properties in found]


def score_meals(vae, glucose, meals, seed):
    cotd_result = find_rise_steps(vae, glucose)
    peer_result = compute_meal_lift(
        find_prominent_peaks(glucose, sum(map(len, cotd_result))), meals, seed
    )
    return compute_meal_lift(cotd_result, meals, seed) | {"peak finder's lift": peer_result["lift"]}


def score_imputation(vae, records, seed):
    """Errors on a hidden tenth of the values, over linear interpolation's, in standard units."""
    hidden = (np.random.default_rng(seed).random(records.rows.shape) < 0.1) & ~np.isnan(
        records.rows
    )
    masked = replace(records, rows=np.where(hidden, np.nan, records.rows))
    values, mask = masked.to_array(), records.pad_rows(hidden * 1.0) == 1
    line = pd.DataFrame(values.reshape(-1, values.shape[-1]).T).interpolate(limit_direction="both")
    line = line.to_numpy().T.reshape(values.shape)
    line = np.where(np.isnan(line), np.nanmean(masked.rows, 0)[:, None], line)
    truth, scale = records.to_array(), vae.channel_scales_[:, None]
    # Capped, since one mistyped reading (a pH of 735) would otherwise be most of the error.
    cotd_result, peer_result = (
        np.abs((estimate - truth) / scale)[mask].clip(max=10)
        for estimate in (vae.impute(masked), line)
    )
    return {
        "MAE": cotd_result.mean() / peer_result.mean(),
        "RMSE": np.linalg.norm(cotd_result) / np.linalg.norm(peer_result),
    }


def score_daily_rhythm(vae, records):
    """Medians of the daily amplitude in `periodic`, and of `static`, over the cosinor's."""
    parts, cosinor = vae.decompose(records), cotd.compute_rhythm_metrics(vae, records)
    cosinor = cosinor.drop_duplicates("id")  # the shortest period
    wave = np.exp(2j * np.pi * np.arange(records.shape[2]) * (records.step / pd.Timedelta("1D")))
    amplitudes = 2 * np.abs(np.nan_to_num(parts.periodic[:, 0]) @ wave) / records.lengths
    return {
        "amplitude": np.median(amplitudes / cosinor["amplitude"]),
        "MESOR": np.median(parts.static[:, 0] / cosinor["mesor"]),
    }


def benchmark_real_records(seed: int = 0) -> pd.DataFrame:
    (train, ecg), rows = split_subjects(read_ecg()), {}
    rows["MIT-BIH: events against annotated beats"] = score_beats(
        cotd.CoTDVAE(seed=seed).fit(train), ecg
    )
    for name, read_cohort in (("Shanghai", read_glucose), ("T1D-UOM", read_diabetes_glucose)):
        (train, glucose), (_, meals) = map(split_subjects, read_cohort())
        vae = cotd.CoTDVAE(seed=seed).fit(train)
        rows[f"{name}: logged meals followed by a rise"] = score_meals(vae, glucose, meals, seed)
        shares = measure_expected_shares(vae, glucose, seed)
        rows[f"{name}: share of an added change in its own part"] = shares
    train, activity = split_subjects(read_actigraphy())
    rhythm = score_daily_rhythm(cotd.CoTDVAE(seed=seed).fit(train), activity)
    rows["Depresjon: the daily rhythm in the parts, over the cosinor's"] = rhythm
    train, stays = (
        cotd.read(get_data_directory() / "physionet-2012" / f"set-{side}") for side in "ab"
    )
    vae = cotd.CoTDVAE(seed=seed).fit(train)
    rows["PhysioNet 2012: share of an added change in its own part"] = measure_expected_shares(
        vae, stays[:1000], seed
    )
    rows["PhysioNet 2012: error on hidden values, over interpolation's"] = score_imputation(
        vae, stays, seed
    )
    results = [
        "; ".join(f"{name} {value:.3f}" for name, value in row.items()) for row in rows.values()
    ]
    return pd.DataFrame({"Check": list(rows), "Result": results})
