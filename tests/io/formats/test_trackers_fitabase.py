import numpy as np
import pandas as pd
import pytest
from tracker_samples import get_start, get_values

import cotd

DAILY = """Id,ActivityDate,TotalSteps
11,3/17/2023,1000
11,3/13/2023,2000
11,3/18/2023,3000
11,3/14/2023,4000
11,3/20/2023,5000
"""


@pytest.mark.parametrize(
    ("resave", "encoding"),
    [
        (str, "utf-8"),
        (lambda text: text.replace("\n", "\r\n"), "utf-8-sig"),
        (lambda text: text.replace(",", "\t"), "utf-16"),
        (lambda text: f"Steps\n\n{text},,\n{text}", "utf-8"),
        (lambda text: text.replace(",", ";").replace("3/", "03.", 1).replace("/", "."), "cp1252"),
    ],
)
def test_unsorted_days(write, resave, encoding):
    records = cotd.read(write(resave(DAILY), encoding=encoding))
    assert get_values(records, "steps") == [2000, 4000, None, None, 1000, 3000, None, 5000]
    assert (list(records.ids), get_start(records)) == (["11"], "2023-03-13 00:00:00")


def test_workbook(tmp_path):
    times = pd.date_range("2023-03-01", periods=2, freq="h")
    frame = pd.DataFrame({"Id": 1503960366, "ActivityHour": times, "StepTotal": [3, 4]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    records = cotd.read(tmp_path / "a.xlsx")
    assert (list(records.ids), get_values(records, "steps")) == (["1503960366"], [3, 4])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("4/1/2016 12:00:00 AM", "4/1/2016 1:00:00 AM", "2016-04-01 00:00:00"),
        ("04/01/2016 12:00", "4/1/2016 1:00:00 PM", "2016-04-01 12:00:00"),
        ("4/1/16 12:00:00 AM", "4/1/16 1:00:00 AM", "2016-04-01 00:00:00"),
        ("13/04/2016 00:00", "13/04/2016 01:00", "2016-04-13 00:00:00"),
    ],
)
def test_date_order(write, first, second, expected):
    records = cotd.read(write(f"Id,ActivityHour,Calories\n1,{first},80\n1,{second},60\n"))
    assert (get_start(records), get_values(records, "calories")) == (expected, [80, 60])


@pytest.fixture
def study(write, tmp_path):
    header = ",".join(f"Steps{minute:02}" for minute in range(60))
    start = "4/12/2016 1:00:00 AM"
    tables = {
        "minuteStepsWide": f"ActivityHour,{header}\n1,{start},{','.join(['2'] * 60)}",
        "minuteStepsNarrow": f"ActivityMinute,Steps\n1,{start},2",
        "hourlySteps": f"ActivityHour,StepTotal\n1,{start},120\n2,{start},60",
        "minuteMETsNarrow": f"ActivityMinute,METs\n1,{start},15",
        "heartrate_seconds": f"Time,Value\n1,{start},60\n1,4/12/2016 1:00:05 AM,70",
        "minuteSleep": "date,value,logId\n1,4/12/2016 1:01:00 AM,1,9\n1,4/12/2016 1:02:00 AM,3,9",
        "sleepDay": "SleepDay,TotalMinutesAsleep\n" + "1,4/12/2016 12:00:00 AM,400\n" * 2,
        "dailyIntensities": "ActivityDay,SedentaryMinutes\n1,4/12/2016,700",
        "battery": f"DateTime,DeviceName,BatteryLevel\n1,{start},Charge 2,High",
    }
    for name, text in tables.items():
        write(f"Id,{text}\n", f"{name}_merged.csv")
    return tmp_path


def test_directory_counts_each_quantity_once(study):
    records = cotd.read(study)
    assert (sorted(records.ids), records.step) == (["1", "2"], pd.Timedelta("1min"))
    assert list(records.channels) == ["heart_rate", "mets", "sleep", "steps"]
    assert [get_values(records, "steps", index) for index in (0, 1)] == [[2] * 60, [1] * 60]
    assert records.rows[0, :2].tolist() == [65, 1.5]
    assert get_values(records, "sleep") == [None, 1, 0, *[None] * 57]


def test_daily_step_uses_the_daily_tables(study):
    records = cotd.read(study, step="1d")
    names = "steps", "sleep", "sedentary_minutes"
    assert [get_values(records, name) for name in names] == [[120], [400], [700]]


def test_files_of_each_person(write, tmp_path):
    for key in ("P_01", "P_02"):
        steps = "ActivityMinute,Steps\n4/12/2016 1:00:00 AM,7\n"
        write(steps, f"{key}_minuteStepsNarrow_20160412_20160512.csv")
        rows = "9,4/12/2016 1:00:00 AM,deep,,deep\n9,4/12/2016 1:00:30 AM,deep,wake,wake\n"
        header = "LogId,Time,Level,ShortWakes,SleepStage\n"
        write(header + rows, f"{key}_30secondSleepStages_20160412_20160512.csv")
    records = cotd.read(tmp_path)
    assert list(records.ids) == ["P_01", "P_02"]
    assert [get_values(records, name) for name in ("steps", "sleep_deep")] == [[7], [0.5]]


def test_days_not_worn_are_missing(write):
    rows = "1,4/12/2016,50,1440,1800\n1,4/13/2016,0,1440,1500\n1,4/14/2016,0,900,1600\n"
    records = cotd.read(write(f"Id,ActivityDate,TotalSteps,SedentaryMinutes,Calories\n{rows}"))
    assert get_values(records, "steps") == [50, None, 0]
    assert get_values(records, "calories") == [1800, None, 1600]


def test_days_across_a_clock_change(write):
    rows = "".join(f"1,3/{day}/2023,{day}\n" for day in (11, 12, 13))
    records = cotd.read(write(f"Id,ActivityDay,StepTotal\n{rows}"), timezone="America/New_York")
    assert get_values(records, "steps") == [11, 12, 13]


def test_a_repeated_hour_needs_the_zone(write):
    rows = "".join(f"1,11/5/2023 {hour}:00:00 AM,{n}\n" for n, hour in enumerate([12, 1, 1, 2]))
    path = write(f"Id,ActivityHour,StepTotal\n{rows}")
    with pytest.raises(cotd.DataError, match="timezone="):
        cotd.read(path)
    assert get_values(cotd.read(path, timezone="America/New_York"), "steps") == [0, 1, 2, 3]


def test_an_invalid_date_is_reported_with_its_line(write):
    with pytest.raises(cotd.DataError, match="line 4"):
        cotd.read(write(DAILY.replace("3/18", "2/30")))


def test_a_generic_time_and_value_table_is_not_heart_rate(write):
    path = write("Id,Time,Value\n1,2016-04-12 01:00,5\n1,2016-04-12 02:00,6\n")
    assert list(cotd.read(path).channels) == ["Value"]


def test_public_totals_equal_the_sums_of_the_rows(public):
    for name, channel in (("hourlySteps", "steps"), ("minuteStepsWide", "steps")):
        path = public / f"fitbit/{name}_merged.csv"
        records, expected = cotd.read(path), pd.read_csv(path).iloc[:, 2:].to_numpy()
        assert (len(records), list(records.channels)) == (33, [channel])
        assert (~np.isnan(records.rows)).sum() == expected.size
        assert np.nansum(records.rows) == pytest.approx(expected.sum())
