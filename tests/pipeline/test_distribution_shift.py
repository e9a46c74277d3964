"""Sentinels, other units and shifts, in training data and in new data."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cotd
from cotd.cli import main
from cotd.pipeline.distribution_shift import Reference

PRESSURE = "mean pressure"


def transform_channel(records, channel, transform, stride=1):
    """Apply `transform` to one channel of every `stride`-th record."""
    rows, column = records.rows.copy(), records.channels.index(channel)
    selected = records.get_record_indices() % stride == 0
    rows[selected, column] = transform(rows[selected, column])
    return replace(records, rows=rows)


def fill_gaps(records, channel, value):
    return transform_channel(records, channel, lambda values: np.nan_to_num(values, nan=value))


def check_records(reference, records):
    scales = np.full(len(records.channels), np.inf)  # so that no shift is reported
    reference.check_records(records, np.zeros_like(scales), scales)


def assert_accepted(train, *batches):
    reference = Reference.from_records(train)
    for batch in batches:
        check_records(reference, batch)
    assert reference.quantiles.shape == (4, len(train.channels))


@pytest.fixture(scope="module")
def reference(train):
    return Reference.from_records(train)


@pytest.mark.parametrize(
    ("channel", "value"),
    [
        (PRESSURE, 0),
        ("platelets", 0),
        ("temperature", 0),
        ("heart rate", -1),
        ("heart rate", -99),
        ("heart rate", 999),
        ("SpO2", -999),
        ("platelets", 9999),
        ("temperature", 99.9),
    ],
)
def test_a_sentinel_is_an_error_that_names_the_option(reference, train, unseen, channel, value):
    expected = rf"'{channel}' is {value} in .*--missing '?{channel}={value}.*skip_checks"
    with pytest.raises(cotd.DataError, match=expected):
        cotd.CoTDVAE().fit(fill_gaps(train, channel, value))
    for count in (3, 100):
        with pytest.raises(cotd.DataError, match=expected):
            check_records(reference, fill_gaps(unseen[:count], channel, value))


def test_prediction_refuses_sentinels_in_arrays_stores_and_single_records(
    classifier, unseen, tmp_path
):
    zeros = fill_gaps(unseen, PRESSURE, 0)
    array = np.nan_to_num(unseen.head(32).to_array(), nan=-1)
    single = fill_gaps(unseen[0], "temperature", 0)
    for data in (array, single, cotd.write_store(zeros, tmp_path / "store")):
        with pytest.raises(cotd.DataError, match="If that means missing"):
            classifier.predict(data)


def test_a_reference_with_three_quantiles_still_checks(reference, unseen):
    old = Reference(reference.quantiles[:3]).merge_records(unseen)
    all_zero = transform_channel(unseen[:10], PRESSURE, np.zeros_like)
    for records in (fill_gaps(unseen[:10], PRESSURE, 0), all_zero):
        with pytest.raises(cotd.DataError, match=f"'{PRESSURE}' is 0"):
            check_records(old, records)


@pytest.fixture
def readings():
    """Four readings an hour, of which 8% are 0, so that hardly any hourly mean is."""
    rng = np.random.default_rng(0)
    pressure = rng.normal(80, 8, (20, 1)) + rng.normal(0, 3, (20, 96))
    pressure[rng.random(pressure.shape) < 0.08] = 0
    times = pd.date_range("2024-01-01", periods=96, freq="15min")
    index = pd.MultiIndex.from_product([range(20), times], names=["id", "time"])
    return pd.DataFrame({"pressure": pressure.ravel(), "steps": 0.0}, index).reset_index()


@pytest.mark.parametrize("layout", [{}, {"variable": "variable", "value": "value"}])
def test_sentinels_are_found_and_removed_before_binning(readings, layout, tmp_path):
    table = readings.melt(["id", "time"]) if layout else readings
    blurred = cotd.read(table, step="1h", **layout)
    for records in (blurred, cotd.write_store(blurred, tmp_path / "store")):
        with pytest.raises(cotd.DataError, match="'pressure' is 0"):
            Reference.from_records(records)
    records = cotd.read(table, step="1h", missing={"pressure": 0}, **layout)
    expected = readings["pressure"].replace(0, np.nan).groupby(readings.index // 4).mean()
    np.testing.assert_allclose(records.rows[:, 0], expected)
    assert (records.rows[:, 1] == 0).all()
    with pytest.raises(cotd.DataError, match="'pressure' is 0"):
        check_records(Reference.from_records(records), blurred[0])


def test_a_saved_model_remembers_missing(readings, quick, tmp_path):
    records = cotd.read(readings, channels=["pressure"], missing=[0, -1])
    quick().fit(records).save(tmp_path / "model")
    model = cotd.load(tmp_path / "model")
    np.testing.assert_array_equal(cotd.read(readings, like=model).rows, records.rows)
    array = np.nan_to_num(records.to_array())
    np.testing.assert_array_equal(model.conform_records(array).rows, records.rows)


@pytest.mark.parametrize("flags", ["--missing pressure=0 -1", "--config cotd.toml"])
def test_missing_as_a_flag_and_in_toml(readings, flags, write, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write("[read]\nmissing = { pressure = [0] }", "cotd.toml")
    readings.to_csv("data.csv", index=False)
    main(["inspect", "data.csv", *flags.split()])
    zero_count = (readings["pressure"] == 0).sum()
    assert f"pressure: {zero_count} values declared missing" in capsys.readouterr().out


def test_missing_and_skip_checks_for_arrays(quick, train):
    array = fill_gaps(train, PRESSURE, 0).to_array()
    records = cotd.Records.from_array(array, channels=train.channels, missing={PRESSURE: 0})
    np.testing.assert_array_equal(records.to_array(), train.to_array())
    model = quick().fit(cotd.Records.from_array(array, skip_checks=["1"]))
    array[::5, 1] /= 7.5
    assert np.isfinite(model.transform(array[:10])).any()
    with pytest.raises(cotd.DataError, match="no channel 'pulse'"):
        cotd.Records.from_array(array, missing={"pulse": 0})


SHAPE = (200, 48)
VALID_CHANNELS = {
    "steps": lambda rng: rng.poisson(rng.lognormal(5, 1, SHAPE)) * (rng.random(SHAPE) < 0.6),
    "bolus": lambda rng: rng.normal(5, 0.7, SHAPE) * (rng.random(SHAPE) < 0.3),
    "dose levels": lambda rng: rng.choice([0, 5, 10, 20], SHAPE),
    "infusion": lambda rng: rng.uniform(8, 12, (200, 1)) * (rng.random(SHAPE) < 0.9),
    "binary": lambda rng: rng.choice([-1, 1], SHAPE),
    "ordinal": lambda rng: rng.integers(-1, 5, SHAPE),
    "saturation": lambda rng: rng.normal(98, 2, SHAPE).round().clip(max=100),
    "clipped": lambda rng: rng.normal(128, 90, SHAPE).round().clip(0, 255),
    "sensor limit": lambda rng: rng.lognormal(5.5, 0.8, SHAPE).clip(max=999),
    "heavy tail": lambda rng: rng.lognormal(0, 2, (200, 1)) * rng.lognormal(0, 0.1, SHAPE),
    "bimodal": lambda rng: rng.choice([75, 140], (200, 1)) * rng.normal(1, 0.05, SHAPE),
    "bimodal, equal noise": lambda rng: rng.choice([10, 80], (200, 1)) + rng.normal(0, 1, SHAPE),
}


@pytest.mark.parametrize("name", VALID_CHANNELS)
def test_true_zeros_limits_and_bimodal_channels_are_accepted(name):
    records = cotd.Records.from_array(VALID_CHANNELS[name](np.random.default_rng(0)))
    assert_accepted(records[:150], records[150:], records[150:155], *records[150:])


CONVERSIONS = [
    (PRESSURE, lambda mmhg: mmhg / 7.5),
    ("temperature", lambda celsius: celsius * 1.8 + 32),
    ("SpO2", lambda percent: percent / 100),
    ("platelets", lambda thousands: thousands * 1000),
]


@pytest.mark.parametrize(("channel", "convert"), CONVERSIONS)
def test_some_records_in_another_unit_are_named(classifier, train, unseen, channel, convert):
    for method, records in ((cotd.CoTDVAE().fit, train), (classifier.predict, unseen)):
        ids = records.ids[::5]
        expected = f"'{channel}' seems to be in other units in {len(ids)} records .'{ids[0]}', "
        with pytest.raises(cotd.DataError, match=f"{expected}'{ids[1]}'"):
            method(transform_channel(records, channel, convert, stride=5))


@pytest.mark.parametrize(
    ("channel", "convert", "count"),
    [
        (*CONVERSIONS[0], 1),
        (*CONVERSIONS[1], 1),
        (*CONVERSIONS[1], 100),
        (*CONVERSIONS[3], 5),
        ("heart rate", lambda rate: rate * 2.2, 20),
        ("heart rate", lambda rate: rate / 2, 20),
    ],
)
def test_a_whole_batch_in_another_unit_is_refused(reference, unseen, channel, convert, count):
    with pytest.raises(cotd.DataError, match=f"'{channel}' seems to be in other units"):
        check_records(reference, transform_channel(unseen[:count], channel, convert))


@pytest.mark.parametrize("count", [1, 100])
def test_one_very_ill_patient_is_accepted(train, count):
    records = train[:count]
    for channel, transform in [
        ("platelets", lambda values: values / 20),
        ("temperature", lambda values: values + 5),
        (PRESSURE, lambda values: values / 2),
    ]:
        records = transform_channel(records, channel, transform, stride=count)
    assert_accepted(train, records)
    assert_accepted(records)


def test_a_smaller_shift_is_a_warning(vae, unseen):
    with pytest.warns(cotd.DataWarning, match="'heart rate' has shifted: its median is 10"):
        vae.transform(transform_channel(unseen, "heart rate", lambda rate: rate + 20))


@pytest.mark.parametrize(
    ("pattern", "stride", "options"),
    [
        ("physionet-2012/set-?/*.txt", 16, {}),
        ("physionet-2019/*/*.psv", 40, {}),
        ("mimic-iv-demo/meds", 1, {"step": "6h", "until": "10d"}),
        ("uci-har", 1, {"split": "test"}),
        ("shanghai-cgm/*/*.xls*", 8, {}),
        ("small/BasicMotions/*_TRAIN.ts", 1, {}),
        ("depresjon/co*/*.csv", 5, {"time": "timestamp"}),
        ("fitbit/hourlySteps_merged.csv", 1, {}),
        ("t1d-uom/Sleep_Data/*", 1, {}),
        ("t1d-uom/Insulin_Data/Basal_Data/*", 1, {"step": "1h"}),
        ("survival/pbc2.csv", 1, {}),
    ],
)
def test_public_data_is_accepted(public, pattern, stride, options):
    with warnings.catch_warnings(action="ignore", category=cotd.DataWarning):
        records = cotd.read(sorted(public.glob(pattern))[::stride], **options)
        held_out = records[len(records) * 2 // 3 :]
        assert_accepted(records)
        assert_accepted(records[: len(records) * 2 // 3], held_out, held_out[:5], *held_out[:30])


def test_a_binary_channel_has_shifted_only_if_its_mean_has(quick):
    def make_flags(share):
        return (np.arange(100) < 100 * share)[:, None, None] * np.ones(12)

    vae = quick().fit(make_flags(0.48))
    vae.open_stream(make_flags(0.52))  # a warning would be an error
    with pytest.warns(cotd.DataWarning, match="has shifted"):
        vae.open_stream(make_flags(0.95))
