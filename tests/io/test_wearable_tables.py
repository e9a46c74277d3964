"""Times, headers, amounts and non-wear in the general table reader."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cotd
from cotd.cli import main
from cotd.config import ReadOptions
from cotd.io.store import write_store

INPUTS, NAN = Path(__file__).parents[1] / "inputs/wearables", np.nan


def list_values(records):
    return records.rows.ravel().tolist()


def list_times(records):
    return records.to_frame()["time"].astype(str).tolist()


def replace_options(records, **values):
    """Return records with the options that an earlier version would have saved."""
    return records.apply_options(ReadOptions(remembered=True, **values))


@pytest.mark.parametrize(
    "header, row",
    [
        ("bg_ts,bg", "13/03/2023 09:{0:02},{0}"),
        ("ActivityHour,bg", "3/13/2023 9:{0:02}:00 AM,{0}"),
        ("Messzeitpunkt,bg", "13.03.2023 09:{0:02},{0}"),
        ("measured,bg", '"Mar 13, 2023 09:{0:02}",{0}'),
        ("timestamp,date,bg", "2023-03-13 09:{0:02}:00,2023-03-13,{0}"),
        ("date,measured,bg", "2023-03-13,2023-03-13 09:{0:02}:00,{0}"),
        ("Datum,Uhrzeit,bg", "13.03.2023,09:{0:02},{0}"),
        ("enrolled,measured,bg", "2022-01-20 10:00,2023-03-13 09:{0:02},{0}"),
        ("measured,uploaded,bg", "2023-03-13 09:{0:02},2023-03-14 09:{0:02},{0}"),
    ],
)
def test_a_column_of_dates_is_the_time(header, row, write):
    records = cotd.read(write("\n".join([header, *map(row.format, (10, 0, 5, 20))])))
    assert records.channels == ["bg"]
    assert_array_equal(records.rows[:, 0], [0, 5, 10, NAN, 20])
    assert list_times(records)[0] == "2023-03-13 09:00:00"


def test_a_spreadsheets_date_numbers_are_the_time(write):
    rows = "".join(f"{44998.375 + n / 288:.9f},{n}\n" for n in (0, 1, 2, 4))
    with pytest.warns(cotd.DataWarning, match="spreadsheet's dates"):
        records = cotd.read(write(f"bg_ts,bg\n{rows}"))
    assert_array_equal(records.rows[:, 0], [0, 1, 2, NAN, 4])
    assert list_times(records)[0] == "2023-03-13 09:00:00"


def test_two_columns_of_times_are_ambiguous(write):
    text = "drawn,resulted,k\n" + "".join(
        f"2023-03-13 0{n}:10,2023-03-13 0{n}:40,4\n" for n in (1, 2)
    )
    with pytest.raises(cotd.DataError, match="'drawn', 'resulted' could each be the time"):
        cotd.read(write(text))


def test_unsorted_days_keep_their_gaps():
    records = cotd.read(INPUTS / "fitabase_daily_unsorted.csv", format="table")
    assert_array_equal(records.rows[:, 0], [2000, 4000, NAN, NAN, 1000, 3000, NAN, 5000])
    assert list_times(records)[0] == "2023-03-13"


@pytest.mark.parametrize("factor", [1, 10**3, 10**6, 10**9])
@pytest.mark.parametrize("name", ["time", "unix_ts"])
def test_epoch_times(factor, name, write):
    rows = "".join(f"{(1_700_000_000 + 300 * n) * factor},{n}\n" for n in range(3))
    records = cotd.read(write(f"{name},bg\n{rows}"))
    assert (list_times(records)[0], records.step) == (
        "2023-11-14 22:13:20+00:00",
        pd.Timedelta("5min"),
    )


def test_epoch_times_in_a_zone_or_as_elapsed_time():
    path = INPUTS / "nightscout_epoch.csv"
    records = cotd.read(path, format="table", timezone="Europe/Berlin")
    assert list_values(records) == list(range(100, 108))
    assert list_times(records)[0] == "2023-11-14 23:13:20+01:00"
    earlier = replace_options(records, time="date", usual_step="300000")
    assert cotd.read(path, like=earlier).step == 300_000


@pytest.mark.parametrize("offset", ["+0100", ""])
def test_a_zone_name_in_brackets(offset, write):
    text = (INPUTS / "biobank_timeseries.csv").read_text().replace("+0100", offset)
    records = cotd.read(write(text), format="table")
    assert list_values(records) == [10.5, 11.5, 12.5, 13.5, 14.5, 15.5]
    assert list_times(records)[0] == "2023-06-13 09:00:00.250+01:00"
    assert str(records.clock.zone) == "Europe/London"


@pytest.mark.parametrize(
    "text",
    [
        "1700000000.0\n1.0\n70\n71\n72\n",
        "1700000000, 1700000000\n32, 32\n1,2\n3,4\n",
        "Name,Maria Garcia\nRate,32\n1,2\n3,4\n5,6\n7,8\n",
        "Patient: Maria Garcia\n812\n820\n805\n",
        "Maria,2023-03-13 09:00,70\nMaria,2023-03-13 09:01,71\nMaria,2023-03-13 09:02,72\n",
    ],
)
def test_a_table_without_a_header_shows_its_first_lines(text, write):
    with pytest.raises(cotd.DataError, match=r"(?s)no header row.*\n  .*\d") as caught:
        cotd.read(write(text), format="table")
    assert "Maria" not in str(caught.value) and "Garcia" not in str(caught.value)


@pytest.mark.parametrize(
    "preamble", ["Name,Maria Garcia\nRate,32\n", "ID,77\nTime,09:00\n", "Setting,1\n" * 150]
)
def test_a_preamble_is_not_the_header(preamble, write):
    rows = "".join(f"2023-03-13 09:{n:02},{n}\n" for n in range(40))
    records = cotd.read(write(f"{preamble}measured,hr\n{rows}"))
    assert (records.channels, list_values(records)) == (["hr"], list(range(40)))


@pytest.mark.parametrize(
    "start", ["id,time,hr\na,soon,70\n", "id,time,hr\n,s,bpm\n", "id,hour,hr\na,never,error\n"]
)
def test_an_unreadable_first_row_is_not_the_header(start, write):
    with pytest.warns(cotd.DataWarning, match="line 2"):
        records = cotd.read(write(start + "a,1,71\na,2,72\na,3,73\n"))
    assert (records.channels, list_values(records)) == (["hr"], [71, 72, 73])


@pytest.mark.parametrize("timezone", [None, "Europe/Berlin"])
def test_daily_steps_are_local_days(timezone, tmp_path):
    path = INPUTS / "days_clock_change.csv"
    records = cotd.read(path, step="1d", aggregate="sum", timezone=timezone)
    assert list_values(records) == [500] * 4
    for each in (records, write_store(records, tmp_path / "store")):
        times = each.to_frame()["time"].dt.tz_localize(None)
        assert times.tolist() == list(pd.date_range("2023-10-28", "2023-10-31"))


def test_windows_are_calendar_days():
    path = INPUTS / "window_days.csv"
    records = cotd.read(path, window="1d")
    assert records.lengths.tolist() == [8, 12, 12, 4]
    assert cotd.read(path, window="1d", calendar_days=False).lengths.tolist() == [12, 12, 12]
    earlier = replace_options(records, time="time", window="1d")
    assert cotd.read(path, like=earlier).lengths.tolist() == [12, 12, 12]


@pytest.mark.parametrize("timezone", [None, "Europe/Berlin"])
def test_a_window_has_25_hours_when_the_clocks_go_back(timezone, write):
    times = pd.date_range("2023-10-28 20:00", "2023-10-30 02:00", freq="h", tz="Europe/Berlin")
    path = write("time,hr\n" + "".join(f"{time},70\n" for time in times))
    assert cotd.read(path, window="1d", timezone=timezone).lengths.tolist() == [4, 25, 3]


def test_a_drifting_clock_stays_within_half_a_step():
    frame = cotd.read(INPUTS / "libre_drift.csv").to_frame()
    stamps = pd.read_csv(INPUTS / "libre_drift.csv", skiprows=1)["Device Timestamp"]
    assert frame["value"].tolist() == list(range(100, 136))
    errors = frame["time"] - pd.to_datetime(stamps, dayfirst=True)
    assert errors.abs().max() <= pd.Timedelta("7.5min")
    assert frame["time"].iloc[-1] == pd.Timestamp("2023-03-13 18:00")


def test_a_repeated_hour_needs_a_timezone():
    with pytest.raises(cotd.DataError, match=r"2023-10-29 02:00.*clock change.*timezone"):
        cotd.read(INPUTS / "libre_dst.csv")
    records = cotd.read(INPUTS / "libre_dst.csv", timezone="Europe/Berlin")
    assert list_values(records) == list(range(100, 221, 10))


@pytest.mark.parametrize("direction", [1, -1])
def test_a_repeated_hour_is_resolved_by_the_order_of_the_rows(direction):
    times = pd.date_range("2023-11-05 00:00", periods=36, freq="7min", tz="America/New_York")
    table = pd.DataFrame({"time": times.tz_localize(None), "bg": range(36)})[::direction]
    with pytest.raises(cotd.DataError, match="clock change"):
        cotd.read(table, step="15min")
    assert list_values(cotd.read(table, timezone="America/New_York")) == list(range(36))


def test_amounts_are_summed_and_levels_are_averaged():
    names = ["Steps", "bolus_dose", "Volume (mL)", "hr", "tidal volume", "steps/min"]
    times = pd.to_datetime(["2023-03-13 08:10", "2023-03-13 08:30"])
    table = pd.DataFrame({"time": times} | {name: [1, 3] for name in names})
    records = cotd.read(table, step="1h")
    assert list_values(records) == [4, 4, 4, 2, 2, 2]
    assert list_values(cotd.read(table, like=records)) == [4, 4, 4, 2, 2, 2]
    assert list_values(cotd.read(table, step="1h", aggregate={"steps": "mean"}))[0] == 2
    assert (
        list_values(cotd.read(table, like=replace_options(records, time="time", step="1h")))
        == [2] * 6
    )


def test_a_running_total_and_repeated_rows_are_not_summed():
    times = pd.date_range("2023-03-13", periods=120, freq="min")
    with pytest.warns(cotd.DataWarning, match="running total"):
        records = cotd.read(pd.DataFrame({"time": times, "steps": range(120)}), step="1h")
    assert list_values(records) == [29.5, 89.5]
    table = pd.DataFrame({"time": times, "steps": 2})
    devices = [table.assign(id="a")[:90], table.assign(id="a", steps=3)[30:]]
    assert list_values(cotd.read(devices, step="1h")) == [120, 150]
    assert list_values(cotd.read([table, table[30:]], step="1h")) == [120, 120]


def test_overlapping_exports_give_each_dose_once():
    wide = pd.DataFrame({"id": "a", "time": [0, 1, 2], "dose": [1, 2, 3]})
    long = wide.melt(["id", "time"])
    for table in (wide, long):
        assert list_values(cotd.read([table, table[1:]], step=4)) == [6]
    with pytest.warns(cotd.DataWarning, match="further entry"):
        assert list_values(cotd.read(pd.concat([long, long[2:]]), step=4)) == [9]


def test_amounts_are_spread_and_levels_are_held(write):
    path = write(
        "Start_Date,Start_Time,End_Date,End_Time,Steps,hr\n"
        "2023-03-13,08:30,2023-03-13,10:30,400,60\n2023-03-13,10:30,2023-03-13,10:40,50,100\n"
    )
    records = cotd.read(path, format="table", step="1h")
    assert_allclose(records.rows, [[100, 60], [200, 60], [150, 70]])
    assert_allclose(
        cotd.read(path, format="table", step="1h", until="90min").rows[:, 0], [100, 100]
    )


def test_two_devices_count_the_same_steps_once(write):
    rows = [("Phone", "08:05:10", "08:10:05", 480), ("Watch", "08:05:00", "08:10:00", 500)]
    rows += [("Watch", "09:00:00", "09:10:00", 300), ("Phone", "09:05:00", "09:15:00", 100)]
    lines = [f"{d},2023-03-13 {start},2023-03-13 {end},{n}\n" for d, start, end, n in rows]
    records = cotd.read(
        write("device,start,end,steps\n" + "".join(lines)), step="1h", format="table"
    )
    assert list_values(records) == [500, 350]


@pytest.mark.parametrize("epochs_per_minute", [1, 2])
def test_non_wear_by_chois_rule(epochs_per_minute, write, capsys):
    runs = [(5, 10), (0, 89), (5, 10), (0, 45), (9, 2), (0, 45), (5, 10), (0, 60), (9, 3), (0, 60)]
    values, lengths = np.array(runs).T
    counts = values.repeat(lengths * epochs_per_minute)
    times = pd.date_range("2023-03-13", periods=len(counts), freq=f"{60 // epochs_per_minute}s")
    table = pd.DataFrame({"time": times, "activity": counts, "light": 1})
    rows = cotd.read(table, non_wear="choi").rows
    expected = np.arange(109 * epochs_per_minute, 201 * epochs_per_minute)
    assert_array_equal(np.flatnonzero(np.isnan(rows[:, 0])), expected)
    assert (rows[:, 1] == 1).all()
    main(["inspect", str(write(table.replace(9, 0).to_csv(index=False)))])
    output = " ".join(capsys.readouterr().out.split())
    assert "activity: 2 runs of zeros of 90min or more" in output and "--non-wear choi" in output


def test_depresjon(public):
    directory = public / "depresjon"
    records = cotd.read(directory, covariates=[directory / "scores.csv", "gender"], window="1d")
    assert (records.channels, len(set(records.subjects))) == (["activity"], 55)
    assert records.lengths[:2].tolist() == [720, 1440]
    assert set(records.covariates["gender"]) == {1, 2}


@pytest.mark.parametrize(
    ("header", "row", "total"),
    [
        ("drug,start,end,rate", "a,{},{},2", "Total,,,4"),
        ("id,drug,start,end,rate", "1,a,{},{},2", ",Total,,,4"),
        ("id,drug,start,end,rate", "1,a,{},{},2", "Total,,,,4"),
        ("id,drug,start,end,rate", "1,a,{},{},2", "Total,all,,,4"),
    ],
)
def test_a_totals_row_is_neither_a_channel_nor_a_record(header, row, total, write):
    times = [f"2023-03-13 {hour}:00" for hour in (10, 11, 12)]
    lines = [header, row.format(*times[:2]), row.format(*times[1:]), total]
    with pytest.warns(cotd.DataWarning, match="skipped 1 row"):
        records = cotd.read(write("\n".join(lines)), variable="drug", value="rate", step="1h")
    assert (len(records), records.channels, list_values(records)) == (1, ["a"], [2, 2])


@pytest.mark.parametrize("name", ["charttime", "measured_at", "date"])
def test_spreadsheet_dates_past_2100_are_times(name, write):
    start = (pd.Timestamp("2180-07-23") - pd.Timestamp("1899-12-30")).days
    path = write(f"{name},hr\n" + "".join(f"{start + n / 24},{70 + n}\n" for n in (0, 1, 2, 4)))
    with pytest.warns(cotd.DataWarning, match="spreadsheet's dates"):
        records = cotd.read(path)
    assert list_times(records)[1] == "2180-07-23 01:00:00"
    assert_array_equal(list_values(records), [70, 71, 72, NAN, 74])


def test_a_model_of_elapsed_times_does_not_read_them_as_spreadsheet_dates(write):
    def write_times(start):
        return write("time,hr\n" + "".join(f"{start + n / 16},70\n" for n in range(4)))

    records = cotd.read(write_times(80_000), like=cotd.read(write_times(0)))
    assert (records.step, records.clock.has_timestamps) == (1 / 16, False)


@pytest.mark.parametrize("amount", ["carbs", "calories"])
def test_equal_amounts_of_different_items_are_both_counted(amount, write):
    lines = [f"2023-03-13 08:00,{food},15" for food in ("apple", "toast", "toast")]
    path = write("\n".join([f"time,food,{amount}", *lines, "2023-03-13 09:00,milk,10"]))
    options = {"step": "1h", "exclude": ["food"]}
    assert list_values(cotd.read(path, repeated_rows="count", **options)) == [45, 10]
    assert list_values(cotd.read(path, repeated_rows="drop", **options)) == [30, 10]
    with pytest.warns(cotd.DataWarning, match="further entry, at .* line 4"):
        assert list_values(cotd.read(path, **options)) == [45, 10]


def test_a_totals_row_with_a_sum_of_elapsed_times_is_skipped(write):
    options = {"variable": "drug", "value": "rate", "time": "start", "step": "1"}
    rows = "drug,start,end,rate\na,0,1,2\na,1,2,2\nTotal,1,3,4\n"
    with pytest.warns(cotd.DataWarning, match="skipped 1 row with a total"):
        records = cotd.read(write(rows), **options)
    assert (records.channels, list_values(records)) == (["a"], [2, 2])
    assert cotd.read(write(rows + "a,2,3,2\n"), **options).channels == ["a", "Total"]
    with pytest.warns(cotd.DataWarning, match="skipped 1 row with a total"):
        records = cotd.read(write("id,time,hr\na,0,70\na,1,72\nTotal,1,142\n"))
    assert records.ids.tolist() == ["a"]


def test_unordered_spreadsheet_dates_are_times(write):
    lines = "".join(f"{45_000 + n / 24},{70 + n}\n" for n in (2, 0, 3, 1))
    with pytest.warns(cotd.DataWarning, match="spreadsheet's dates"):
        assert list_values(cotd.read(write("starttime,hr\n" + lines))) == [70, 71, 72, 73]
