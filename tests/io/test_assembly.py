"""Steps, cohorts, channels, labels and limits."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import cotd
from cotd.config import ReadOptions
from cotd.io.assembly import assemble_records
from cotd.io.cohort import build_full_cohort
from cotd.io.notes import Notes
from cotd.io.parsing.times import TimeKind
from cotd.io.readings import Block, Readings

NAN, START = np.nan, pd.Timestamp("2025-01-01 08:00")


def make_table(minutes, **columns):
    times = START + pd.to_timedelta(np.array(minutes, float), "min")
    return pd.DataFrame({"id": "a", "time": times, **(columns or {"hr": np.arange(len(times))})})


@given(seed=st.integers(0, 999), shift=st.sampled_from([0, 1, 2.5, 2.45]))
def test_jitter_neither_merges_readings_nor_opens_gaps(seed, shift):
    # The phase shifts halfway, as it does when a sensor is replaced.
    minutes = 5 * np.arange(200) + np.random.default_rng(seed).uniform(-0.2, 0.2, 200)
    records = cotd.read(make_table(minutes + (np.arange(200) >= 100) * shift))
    assert records.step == pd.Timedelta("5min")
    values = records.rows[:, 0]
    assert values[~np.isnan(values)].tolist() == list(range(200))
    assert len(values) <= 200 + (shift > 2)


def test_a_drifting_clock_keeps_its_times():
    table = make_table(np.arange(3000) * 5.005)
    frame = cotd.read(table).to_frame()
    assert frame["value"].tolist() == list(range(3000))
    assert (frame["time"] - table["time"]).abs().max() < pd.Timedelta("5min")


@pytest.mark.parametrize(
    ("rule", "first"), [("mean", 4), ("max", 9), ("min", 1), ("last", 2), ("sum", 12)]
)
def test_readings_in_one_bin_are_aggregated_by_channel(rule, first):
    table = make_table([55, 10, 31, 130], urine=[2, 9, 1, 7], hr=[60, 70, 80, NAN])
    records = cotd.read(table, step="1h", aggregate={"Urine": rule})
    assert_array_equal(records.to_array(), [[[first, NAN, 7], [70, NAN, NAN]]])
    assert records.to_frame()["time"][0] == START


def test_rows_without_times_are_steps():
    records = cotd.read(pd.DataFrame({"id": ["b", "a", "b"], "hr": [1, 2, 3]}), step="20ms")
    assert (records.rows.ravel().tolist(), records.step) == ([2, 1, 3], pd.Timedelta("20ms"))


def test_plain_numbers_need_a_unit_before_they_are_rebinned():
    table = pd.DataFrame({"time": [0, 30, 60, 90], "hr": [1, 3, 5, 7]})
    with pytest.raises(cotd.DataError, match="--time-unit"):
        cotd.read(table, step="1h")
    frame = cotd.read(table, step="1h", time_unit="min").to_frame()
    assert frame[["time", "value"]].to_numpy().tolist() == [[0, 2], [60, 6]]
    assert cotd.read(table, step="30min").step == pd.Timedelta("30min")


def test_until_keeps_the_start():
    assert cotd.read(make_table([0, 60, 119.9, 180]), until="2h").rows.tolist() == [[0], [1]]
    assert cotd.read(make_table([0, 70, 89, 91]), step="1h", until="90min").rows.tolist() == [
        [0],
        [1.5],
    ]


def test_nothing_after_a_records_end_leaks_in():
    table = pd.concat(
        [make_table([0, 60, 70, 100, 200], hr=[1, 2, 4, 999, 999]).assign(id=k) for k in "ab"]
    )
    cohort = pd.DataFrame(
        {"id": ["c", "a"], "start": [None, "2025-01-01 08:30"], "end": [None, "2025-01-01 09:10"]}
    )
    with pytest.warns(cotd.DataWarning, match="kept empty: 'c'"):
        records = cotd.read(table, step="1h", records=cohort)
    assert (records.ids.tolist(), records.lengths.tolist()) == (["c", "a"], [0, 1])
    assert records.to_frame().to_numpy().tolist() == [
        ["a", pd.Timestamp("2025-01-01 08:30"), "hr", 3]
    ]


def test_one_person_can_give_several_records_and_windows():
    table = make_table(np.arange(10) * 60)
    cohort = pd.DataFrame({"id": "a", "end": START + pd.to_timedelta([3, 8], "h")})
    records = cotd.read(
        table, records=cohort, lookback="2h", labels=pd.DataFrame({"id": ["a"], "y": [1]})
    )
    assert records.to_array()[:, 0].tolist() == [[1, 2, 3], [6, 7, 8]]
    assert (records.subjects.tolist(), records.labels.tolist()) == (["a", "a"], [1, 1])
    windows = cotd.read(table, window="4h")
    assert (windows.lengths.tolist(), set(windows.subjects)) == ([4, 4, 2], {"a"})
    assert windows.to_frame()["time"].tolist() == table["time"].tolist()


def test_channels_are_chosen_renamed_and_bounded_before_averaging():
    table = make_table([0, 10, 60], HR=[70, 9999, 80], Temp=36.0, Note=1)
    with pytest.warns(cotd.DataWarning, match="1 value outside 20 to 300.*row 1"):
        records = cotd.read(
            table, step="1h", rename={"hr": "pulse"}, ranges={"pulse": (20, 300)}, exclude="note"
        )
    assert (records.channels, records.rows.tolist()) == (["pulse", "Temp"], [[70, 36], [80, 36]])
    assert cotd.read(table, step="1h", channels=["temp", "hr"]).channels == ["Temp", "HR"]
    for option in ("channels", "exclude"):
        with pytest.raises(cotd.DataError, match="'Tmp'"):
            cotd.read(table, step="1h", **{option: ["Tmp"]})


def test_a_label_is_never_an_input(write):
    data = write("id,time,hr,Died\n007,0,70,1\n007,1,71,1\n7,0,80,0\n", "study/data.csv")
    labels = write("id,died,days\n7,0,9\n007,1.0,2\n", "study/outcomes.csv")
    for options in (
        {},
        {"labels": labels},
        {"labels": labels, "covariates": write("id,died\n7,0\n007,1\n")},
    ):
        records = cotd.read(data.parent if options else data, label="died", **options)
        assert (records.channels, list(records.covariates), records.labels.tolist()) == (
            ["hr"],
            [],
            [1, 0],
        )


def test_covariates_come_from_columns_or_a_table(write):
    data = write("id,time,hr,sex\na,0,70,F\na,1,71,\nb,0,80,M\n")
    assert cotd.read(data, covariates=["sex"]).covariates["sex"].tolist() == ["F", "M"]
    records = cotd.read(
        data, exclude="sex", covariates=write("id;age;ward\nb;50,5;A\na;60;B\n", "c.csv")
    )
    assert records.covariates.to_dict("list") == {"age": [60, 50.5], "ward": ["B", "A"]}
    with pytest.raises(cotd.DataError, match="'hr' changes within record 'a'"):
        cotd.read(data, covariates=["hr"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"id": "a", "time": 0, "channel": np.arange(6000), "value": 1}, "6,000 channels"),
        (
            {
                "id": np.arange(600) // 2,
                "time": np.arange(600) % 2 * 200_000,
                "channel": np.arange(600),
                "value": 1,
            },
            "cells",
        ),
        ({"id": "a", "time": [0, 1, 1e30], "hr": 1}, "over the limit"),
    ],
)
def test_past_a_limit_nothing_large_is_allocated(table, message):
    tracemalloc.start()
    with pytest.raises(cotd.DataError, match=message):
        cotd.read(pd.DataFrame(table), step=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_differing_readings_at_one_time_need_a_key_or_a_step():
    stay = make_table(np.arange(20) * 60)
    two_stays = pd.concat([stay, stay.assign(hr=stay["hr"] + 2)])
    with pytest.raises(cotd.DataError, match=r"'hr' has differing readings.*20 steps.*--id"):
        cotd.read(two_stays)
    assert cotd.read(two_stays, step="1h").rows.ravel().tolist() == list(range(1, 21))
    with pytest.warns(cotd.DataWarning, match="combined 20 readings"):
        assert cotd.read(pd.concat([stay, stay])).rows.ravel().tolist() == list(range(20))


@pytest.mark.parametrize(
    ("column", "lookback", "message"),
    [
        ("dischtime", None, "'dischtime' but no column 'end'"),
        ("EndDate", None, "'EndDate' but no column 'end'"),
        ("start", "1h", "lookback needs a column 'end'"),
    ],
)
def test_a_records_table_cannot_silently_lack_its_end(column, lookback, message):
    cohort = pd.DataFrame({"id": ["a"], column: [START]})
    with pytest.raises(cotd.DataError, match=message):
        cotd.read(make_table([0, 60, 120]), records=cohort, lookback=lookback)


@pytest.mark.parametrize("second_channel", ["slow", "fast"])
@pytest.mark.parametrize("period", [2, 2.5])
def test_regular_blocks_give_the_same_records_as_other_blocks(second_channel, period):
    def assemble_blocks(is_regular):
        values = np.array([[1.0], [np.nan], [3], [4], [5]])
        blocks = [
            Block.from_regular_rows(["a"], ["fast"], values, [5]),
            Block.from_regular_rows(["a"], [second_channel], values[2:], [3], period),
            Block.from_regular_rows(["b"], ["fast"], values[2:], [3]),
        ]
        blocks = [replace(block, is_regular=is_regular) for block in blocks]
        readings = Readings(blocks, TimeKind(), stride=1.0)
        return assemble_records(readings, build_full_cohort(readings), ReadOptions(), Notes())

    fast, expected = assemble_blocks(True), assemble_blocks(False)
    assert fast.rows.tobytes() == expected.rows.tobytes()
    assert (fast.lengths.tolist(), fast.notes) == (expected.lengths.tolist(), expected.notes)
