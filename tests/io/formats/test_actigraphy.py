import gzip
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sensor_samples import (
    ACTIWARE,
    WEARABLES,
    list_times,
    make_actigraph,
    make_actiwatch,
    make_agd,
    make_awd,
    make_biobank,
)

import cotd

NAN = np.nan


def get_clock(records):
    return str(records.to_frame()["time"].iloc[0]), records.step.total_seconds()


@pytest.mark.parametrize("line_count", [0, 150, 5000])
def test_actiwatch_header_of_any_length(line_count, write):
    text = (WEARABLES / "actiwatch_header.csv").read_text()
    statistics = '"REST","1","13/03/2023"\n'
    records = cotd.read(write(text.replace(statistics, statistics * (line_count + 1))))
    assert records.rows[:, 0].tolist() == list(range(0, 80, 10))
    assert get_clock(records) == ("2023-03-13 09:00:00", 30)
    assert records.units == {"activity": "counts", "light": "lux"}


@pytest.mark.parametrize("language", ACTIWARE)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_actiwatch_off_wrist_and_excluded_epochs_are_missing(language, encoding, write):
    text = make_actiwatch([5, 0, None, 0, 0, 9], language, off_wrist=[1], excluded=[3])
    records = cotd.read(write(text, encoding=encoding))
    assert_array_equal(records.rows.T, [[5, NAN, NAN, NAN, 0, 9], [1.5, NAN, 1.5, NAN, 1.5, 1.5]])


def test_counts_are_summed_and_light_is_averaged(write):
    records = cotd.read(write(make_actiwatch([1, 2, 3, 4])), step="1min", include=["marker"])
    assert records.rows.tolist() == [[3, 1.5, 0], [7, 1.5, 0]]


def test_counts_are_divided_among_shorter_steps(write):
    records = cotd.read(write(make_awd([10, 30]), "a.awd"), step="30s")
    assert_allclose(records.rows.ravel(), [5, 5, 15, 15])


def test_actiwatch_date_order(write):
    times = list_times([1, 2], 30, datetime(2023, 4, 3, 9))
    with pytest.raises(cotd.DataError, match=r"ambiguous.*date_order"):
        cotd.read(write(make_actiwatch([1, 2], "en", times)))
    records = cotd.read(write(make_actiwatch([1, 2], "fr", times)))
    assert get_clock(records) == ("2023-04-03 09:00:00", 30)


def test_actiwatch_rows_that_were_deleted_are_a_gap(write):
    times = list_times(range(500), 30)
    records = cotd.read(write(make_actiwatch([1] * 499, times=times[:251] + times[252:])))
    assert np.flatnonzero(np.isnan(records.rows[:, 0])).tolist() == [251]


@pytest.mark.parametrize(("day", "hours"), [("2023-03-26", 1), ("2023-10-29", -1)])
@pytest.mark.parametrize("is_adjusted", [False, True])
def test_a_clock_change_neither_merges_nor_separates_epochs(day, hours, is_adjusted, write):
    times = list_times(range(8), 1800, datetime.fromisoformat(f"{day} 00:00"))
    if is_adjusted:
        index = 4 if hours > 0 else 6
        times[index:] = [time + timedelta(hours=hours) for time in times[index:]]
    path = write(make_actiwatch(range(8), times=times))
    assert cotd.read(path, timezone="Europe/Berlin").rows[:, 0].tolist() == list(range(8))
    if is_adjusted and hours < 0:
        with pytest.raises(cotd.DataError, match=r"clock change.*timezone"):
            cotd.read(path)


def test_awd():
    records = cotd.read(WEARABLES / "actiwatch.AWD", include=["marker"])
    assert records.rows.T.tolist() == [[10, 20, 30, 40, 50, 60], [0, 0, 1, 0, 0, 0]]
    assert get_clock(records) == ("2023-03-13 09:00:00", 60)


@pytest.mark.parametrize("date", ["13-Mär-2023", "13-mars-2023", "13-Mar-23", "13.03.2023"])
def test_awd_with_light_and_a_local_date(date, write):
    text = make_awd(["1 , 0.5 M", "2 , 7.25"], date=date, code="C2", serial="L000000")
    records = cotd.read(write(text, "a.AWD", "cp1252"))
    assert (records.rows.tolist(), list(records.channels)) == (
        [[1, 0.5], [2, 7.25]],
        ["activity", "light"],
    )
    assert get_clock(records) == ("2023-03-13 09:00:00", 10)


def test_awd_with_an_unknown_epoch_code(write):
    with pytest.raises(cotd.DataError, match="line 4 has epoch code '7'"):
        cotd.read(write(make_awd([1], code="7"), "a.awd"))


def test_files_with_different_epochs_use_the_longest(write):
    files = [write(make_awd([1, 2, 3, 4], code=code), f"{code}.awd") for code in "24"]
    with pytest.warns(cotd.DataWarning, match="different steps"):
        assert cotd.read(files).rows.ravel().tolist() == [3, 7, 1, 2, 3, 4]


def test_actigraph_counts():
    records = cotd.read(WEARABLES / "actigraph_counts.csv")
    assert list(records.channels) == ["axis1", "axis2", "axis3", "steps"]
    assert (len(records.rows), records.rows[0].tolist()) == (12, [120, 45, 300, 7])
    assert get_clock(records) == ("2023-03-13 09:00:00", 60)


@pytest.mark.parametrize(
    ("mode", "column_count", "channels"),
    [
        (1, 2, "axis1 steps"),
        (3, 3, "axis1 steps heart_rate"),
        (5, 3, "axis1 axis2 steps"),
        (12, 4, "axis1 axis2 axis3 vector_magnitude"),
        (28, 4, "axis1 axis2 axis3 light"),
        (45, 5, "axis1 axis2 axis3 steps"),
        (63, 10, "axis1 axis2 axis3 steps heart_rate light"),
    ],
)
def test_the_actigraph_mode_names_the_columns(mode, column_count, channels, write):
    records = cotd.read(write(make_actigraph([",".join(map(str, range(column_count)))] * 2, mode)))
    assert list(records.channels) == channels.split()
    assert records.rows[0].tolist() == list(range(len(records.channels)))


def test_actigraph_columns_that_contradict_the_mode(write):
    with pytest.raises(cotd.DataError, match="2 columns of values, but mode 13 has"):
        cotd.read(write(make_actigraph(["1,2"], 13)))


@pytest.mark.parametrize(
    "text",
    [
        make_actigraph(["Axis1,Steps", "5,1", "6,2"], 13, epoch="00:00:10"),
        make_actigraph(["3/13/2023,09:00:00,5,1", "3/13/2023,09:00:10,6,2"], 1, epoch="00:00:10"),
        make_actigraph(
            ["TimeStamp,axis1,steps", "2023-03-13T09:00:00Z,5,1", "2023-03-13T09:00:10Z,6,2"]
        ),
        make_actigraph(
            ["TimeStamp,axis1,steps", "3/13/2023 9:00,5,1", "3/13/2023 9:00,6,2"], epoch="00:00:10"
        ),
        "Date, Time, Axis1,Steps\n3/13/2023,9:00:00 AM,5,1\n3/13/2023,9:00:10 AM,6,2\n",
    ],
    ids=["names", "times", "both", "without seconds", "without banner"],
)
def test_actigraph_layouts(text, write):
    records = cotd.read(write(text))
    assert (records.rows.tolist(), list(records.channels)) == ([[5, 1], [6, 2]], ["axis1", "steps"])
    assert get_clock(records) == ("2023-03-13 09:00:00", 10)


@pytest.mark.parametrize(("date_format", "expected"), [("M/d/yyyy", "03-04"), ("d/M/yy", "04-03")])
def test_the_actigraph_banner_gives_the_date_order(date_format, expected, write):
    records = cotd.read(write(make_actigraph([1, 2], date="3/4/2023", date_format=date_format)))
    assert get_clock(records)[0] == f"2023-{expected} 09:00:00"


@pytest.mark.parametrize("header", ["", "Accelerometer X,Accelerometer Y,Accelerometer Z"])
@pytest.mark.parametrize("has_times", [False, True])
def test_raw_actigraph_acceleration_is_averaged(header, has_times, write):
    rows = [f"{index // 30},-0.012,1.004" for index in range(60)]
    if has_times:
        rows = [f"3/13/2023 09:00:{index / 30:06.3f},{row}" for index, row in enumerate(rows)]
        header = header and f"Timestamp,{header}"
    path = write(make_actigraph([header, *rows] if header else rows, 12, epoch="00:00:00"))
    records = cotd.read(path)
    assert (len(records.rows), records.units["acc_x"]) == (60, "g")
    assert records.step / pd.Timedelta("1s") == pytest.approx(1 / 30)
    assert_allclose(cotd.read(path, step="1s").rows, [[0, -0.012, 1.004], [1, -0.012, 1.004]])


@pytest.mark.parametrize("blank", ["", ",,,"])
def test_a_blank_first_actigraph_epoch_is_an_error(blank, write):
    with pytest.raises(cotd.DataError, match=r"blank lines below data\.csv line 10"):
        cotd.read(write(make_actigraph([blank, "1,2,3,4", "5,6,7,8"], 13)))


def test_agd_values_are_exact_under_any_file_name(tmp_path):
    values = [0.1 + 0.2, -3, None, 1e20, 2**40]
    (path := tmp_path / "50% a?b#c.agd").write_bytes(make_agd(values))
    assert_array_equal(cotd.read(path).rows[:, 0], np.array(values, float))


def test_agd_non_wear_bouts_are_missing(tmp_path):
    (path := tmp_path / "a.agd").write_bytes(make_agd([5, 0, 0, 7, None, 0], "", [(1, 3)]))
    records = cotd.read(path)
    assert_array_equal(records.rows[:, 0], [5, NAN, NAN, 7, NAN, 0])
    assert get_clock(records) == ("2023-03-13 09:00:00", 60)
    assert cotd.read(path, step="1h").rows.tolist() == [[12, 16, 20, 8, 3]]


def test_biobank():
    records = cotd.read(WEARABLES / "biobank_timeseries.csv")
    assert records.rows.ravel().tolist() == [10.5, 11.5, 12.5, 13.5, 14.5, 15.5]
    assert get_clock(records) == ("2023-06-13 09:00:00.250000+01:00", 30)
    assert records.units == {"acc": "mg"}


def test_biobank_imputed_epochs_are_missing(tmp_path, write):
    content = gzip.compress(make_biobank([1, 2, 3], imputed=[1]).encode())
    (tmp_path / "17-timeSeries.csv.gz").write_bytes(content)
    write("{}", "17-summary.json")
    records = cotd.read(tmp_path)
    assert_array_equal(records.rows, [[1, 1.5], [NAN, NAN], [3, 1.5]])
    assert (list(records.ids), list(records.channels)) == (["17"], ["acc", "MET"])


def test_biobank_imputed_column_may_precede_the_acceleration(write):
    rows = [line.split(",") for line in make_biobank([1, 2, 3], imputed=[1]).splitlines()]
    records = cotd.read(write("".join(f"{t},{i},{acc},{met}\n" for t, acc, met, i in rows)))
    assert_array_equal(records.rows, [[1, 1.5], [NAN, NAN], [3, 1.5]])
    assert records.units == {"acc": "mg"}


def test_biobank_across_a_clock_change(write):
    times = pd.date_range("2023-10-29", periods=6, freq="30min", tz="Europe/London")
    rows = (f"{time:%F %T.%f%z} [Europe/London],{n}\n" for n, time in enumerate(times))
    frame = cotd.read(write("time,acc\n" + "".join(rows))).to_frame()
    assert (frame["time"].tolist(), frame["value"].tolist()) == (times.tolist(), [*range(6)])


def test_an_actigraph_heart_rate_of_0_is_missing(write):
    records = cotd.read(write(make_actigraph(["1,70", "0,0"], 2)))
    assert_array_equal(records.rows, [[1, 70], [0, NAN]])


def test_biobank_times_in_the_header(write):
    name = "acceleration (mg) - 2015-08-06 10:00:00 - 2015-08-06 10:00:15 - sampleRate = 5 seconds"
    records = cotd.read(write(f"{name},imputed\n12.5,0\n,1\n9.0,1\n3.5,0\n"))
    assert_array_equal(records.rows.ravel(), [12.5, NAN, NAN, 3.5])
    assert get_clock(records) == ("2015-08-06 10:00:00", 5)


PERSONAL_EXPORTS = {
    ".csv": lambda subject: make_actiwatch([1, "?!"], person=[subject]).encode(),
    "-de.csv": lambda name: make_actiwatch([1, "?!"], "de", person=["S0", name]).encode(),
    "-fr.csv": lambda name: make_actiwatch([1, "?!"], "fr", person=["S0", name]).encode(),
    ".awd": lambda subject: make_awd([1, "?!"], subject).encode(),
    ".agd": lambda subject: make_agd([1, 2], subject, [(1, 2)]),
}


@pytest.mark.filterwarnings("ignore::cotd.DataWarning")
@pytest.mark.parametrize("suffix", PERSONAL_EXPORTS)
def test_a_persons_name_is_in_no_output_and_links_their_files(suffix, tmp_path):
    for name in ("Jane Doe", "second"):
        (tmp_path / f"{name}{suffix}").write_bytes(PERSONAL_EXPORTS[suffix]("Jane Doe"))
    records = cotd.read(tmp_path)
    output = str((records.to_frame().to_csv(), records.subjects, records.notes, records.options))
    assert "jane" not in output.lower()
    assert (len(set(records.ids)), len(set(records.subjects))) == (2, 1)


def test_a_study_code_stays_the_id(write):
    assert list(cotd.read(write(make_awd([1, 2], "P001"), "P001.awd")).ids) == ["P001"]


@pytest.mark.parametrize(
    ("name", "row_count", "total", "clock"),
    [
        ("ActiGraph13.csv", 990, 50_980, ("2013-08-26 09:00:00", 15)),
        ("ActiGraph13_timestamps_headers.csv", 1000, 54_340, ("2017-09-12 15:00:00", 1)),
        ("actigraph.agd", 5394, 1_063_504, ("2019-04-15 15:00:00", 10)),
        ("actiwatch_eng.csv", 20_160, 3_780_329, ("2015-07-04 09:45:00", 30)),
        ("example_01.AWD", 18_401, 2_596_555, ("1918-01-23 13:58:00", 60)),
    ],
)
def test_public_actigraphy(name, row_count, total, clock, public):
    records = cotd.read(public / "device-files" / name)
    assert (len(records.rows), np.nansum(records.rows[:, 0])) == (row_count, total)
    assert get_clock(records) == clock
