"""Numbers that are times under any name, and hours that a clock repeats."""

import zoneinfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import cotd
from cotd.io.resampling.clock_changes import list_ambiguous_hours

STEPS, EXPECTED = np.array([0, 1, 2, 4]), [70, 71, 72, np.nan, 74]
IGNORE_SERIALS = pytest.mark.filterwarnings("ignore:read the numbers in")


def make_table(**columns):
    return pd.DataFrame(columns | {"hr": 70 + STEPS})


@IGNORE_SERIALS
@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(
    ("name", "values", "start"),
    [
        ("t", 1_700_000_000 + 300 * STEPS, "2023-11-14 22:13:20+00:00"),
        ("gemessen", (1_700_000_000 + 300 * STEPS) * 1000, "2023-11-14 22:13:20+00:00"),
        ("measured", 44_998.375 + STEPS / 288, "2023-03-13 09:00"),
        ("measured", (44_998.375 + STEPS / 288).round(5), "2023-03-13 09:00"),
        ("Datum", 44_998 + STEPS, "2023-03-13"),
        ("Tag", 20_230_313 + STEPS, "2023-03-13"),
    ],
)
def test_numbers_are_times_under_any_name(name, values, start, as_file, write):
    table = make_table(**{name: values})
    records = cotd.read(write(table.to_csv(index=False)) if as_file else table)
    assert_array_equal(records.rows.ravel(), EXPECTED)
    assert records.to_frame()["time"].iloc[0] == pd.Timestamp(start)


def test_a_unix_time_is_preferred_to_its_date():
    table = make_table(date="2023-11-14", t=1_700_000_000 + 300 * STEPS)
    assert_array_equal(cotd.read(table).rows.ravel(), EXPECTED)


@pytest.mark.parametrize(
    ("values", "steps"),
    [(44_998 + STEPS, STEPS), (1_700_000_000 + 300 * STEPS[[2, 0, 3, 1]], STEPS[[2, 0, 3, 1]])],
)
def test_numbers_that_could_be_times_need_a_role(values, steps):
    table = pd.DataFrame({"t": values, "hr": 70 + steps})
    with pytest.raises(
        cotd.DataError, match=r"'t' in .* could be Unix times .*--time t.*--include t"
    ):
        cotd.read(table)
    assert_array_equal(cotd.read(table, time="t").rows.ravel(), EXPECTED)
    assert cotd.read(table, include=["t"]).channels == ["t", "hr"]


@pytest.mark.parametrize(
    "columns",
    [
        {"pressure": [101_325.123_45, 101_325.234_56, 101_325.345_67, 101_325.456_78]},
        {"copies": [700_000_000, 1_500_000_000, 2_900_000_000, 4_000_000_000]},
        {"odometer": [45_000, 45_800, 46_610, 47_400]},
        {"hour": range(4), "counter": 1_700_000_000 + STEPS},
    ],
)
def test_large_measurements_stay_channels(columns):
    records = cotd.read(make_table(**columns))
    assert (records.channels, records.lengths.tolist()) == ([list(columns)[-1], "hr"], [4])


def test_a_long_id_is_not_the_time():
    records = cotd.read(make_table(sample_id=1_700_000_000 + STEPS))
    assert (records.channels, records.clock.has_timestamps) == (["hr"], False)


@pytest.mark.parametrize("step", ["5min", "30min", "1h"])
@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Berlin", "2023-10-28 20:00"),
        ("America/Santiago", "2024-04-06 18:00"),
        ("Africa/Cairo", "2023-10-26 18:00"),
        ("America/Sao_Paulo", "2018-02-17 18:00"),
        ("America/Chicago", "2005-10-29 20:00"),
    ],
)
def test_a_repeated_hour_in_any_zone_needs_a_timezone(zone, start, step):
    times = pd.date_range(start, pd.Timestamp(start) + pd.Timedelta("12h"), freq=step, tz=zone)
    table = pd.DataFrame({"time": times.tz_localize(None), "bg": range(len(times))})
    for options in ({}, {"step": "1h"}):
        with pytest.raises(cotd.DataError, match=r"clock change.*timezone"):
            cotd.read(table, **options)
    assert cotd.read(table, timezone=zone).rows.ravel().tolist() == list(range(len(times)))


def test_the_ambiguous_hours_include_those_of_every_zone():
    times = pd.date_range("2025-01-01 00:50", "2026-01-01", freq="h", unit="us")
    known = np.isin(times.to_numpy().astype("M8[h]").astype(int), list_ambiguous_hours(2025))
    for name in zoneinfo.available_timezones():
        if name.startswith(("Africa", "America", "Asia", "Atlantic", "Europe", "Pacific")):
            is_ambiguous = times.tz_localize(name, "NaT", "shift_forward").isna()
            assert known[is_ambiguous].all(), name


@pytest.mark.parametrize(("rows", "change"), [([6], 0), ([6, 10, 15, 20], 1)])
def test_a_copied_row_or_frequent_second_readings_are_no_clock_change(rows, change):
    table = pd.DataFrame({"time": pd.date_range("2023-10-28 20:00", periods=24, freq="h"), "bg": 9})
    with pytest.warns(cotd.DataWarning, match="combined"):
        records = cotd.read(pd.concat([table, table.iloc[rows].assign(bg=9 + change)]))
    assert records.lengths.tolist() == [24]


def test_a_time_that_the_clocks_skipped_is_reported_with_its_cause():
    times = pd.date_range("2024-03-31", periods=12, freq="h")
    with pytest.warns(cotd.DataWarning, match="the clocks of Europe/London skipped"):
        records = cotd.read(pd.DataFrame({"time": times, "bg": 5}), timezone="Europe/London")
    assert records.lengths.tolist() == [11]


@pytest.mark.parametrize("separator", [",", ".", " ", "\u00a0"])
def test_unix_times_with_grouped_digits(separator, write):
    times = [f"{1_700_000_000 + 300 * step:,}".replace(",", separator) for step in STEPS]
    records = cotd.read(write(make_table(t=times).to_csv(index=False, sep=";")))
    assert_array_equal(records.rows.ravel(), EXPECTED)
