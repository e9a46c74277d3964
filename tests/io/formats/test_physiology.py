import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sensor_samples import WEARABLES, make_empatica, make_polar_flow
from tracker_samples import write_archive

import cotd

NAN = np.nan
SESSION = {
    "ACC.csv": make_empatica(["1,2,3"] * 64, 32, 3),
    "BVP.csv": make_empatica([0.5] * 128, 64),
    "EDA.csv": make_empatica([0.25] * 8, 4),
    "HR.csv": make_empatica([70], start="1700000001.000000"),
    "IBI.csv": "1700000000.000000, IBI\n1.265625,0.750000\n",
    "TEMP.csv": make_empatica([33.5] * 8, 4),
    "info.txt": "TEMP.csv\nData from temperature sensor\n",
    "tags.csv": "1700000000.52\n1700000001.25\n",
}


def get_start(records):
    return str(records.to_frame()["time"].iloc[0])


def test_empatica_heart_rate():
    records = cotd.read(WEARABLES / "e4_HR.csv")
    assert records.rows.ravel().tolist() == list(range(70, 80))
    assert (get_start(records), records.step) == ("2023-11-14 22:13:20+00:00", pd.Timedelta("1s"))


def test_empatica_acceleration():
    records = cotd.read(WEARABLES / "e4_ACC.csv", timezone="Europe/Berlin")
    assert records.rows.tolist() == [[index, -index, 60 + index] for index in range(8)]
    assert get_start(records) == "2023-11-14 23:13:20+01:00"
    assert (records.step, records.units["acc_x"]) == (pd.Timedelta("1s") / 32, "g/64")


@pytest.mark.parametrize("name", [None, "empatica"])
def test_an_empatica_session_is_one_record(name, tmp_path, write):
    with zipfile.ZipFile(tmp_path / "s3.zip", "w") as archive:
        for file_name, text in SESSION.items():
            archive.writestr(file_name, text)
            write(text, f"s1/{file_name}")
            write(text, f"s2/{file_name}")
    records = cotd.read(tmp_path, step="1s", format=name)
    assert sorted(records.ids) == ["s1", "s2", "s3"]
    expected = [[1, 2, 3, 0.5, 0.25, NAN, NAN, 33.5], [1, 2, 3, 0.5, 0.25, 70, 0.75, 33.5]]
    assert_array_equal(records.rows, expected * 3)
    native = cotd.read(tmp_path / "s1")
    assert (list(native.ids), native.step) == (["s1"], pd.Timedelta("1s") / 64)
    assert (~np.isnan(native.rows)).sum(0).tolist() == [64, 64, 64, 128, 8, 1, 1, 8]


def test_an_empatica_session_without_beats(tmp_path, write):
    write("", "IBI.csv")
    write(SESSION["HR.csv"], "HR.csv")
    assert cotd.read(tmp_path).rows.tolist() == [[70]]


def test_every_empatica_beat_keeps_its_own_step(write):
    records = cotd.read(write("1700000000.0, IBI\n1.0,0.5\n1.375,0.375\n3.0,0.625\n"))
    assert_array_equal(records.rows.ravel(), [0.5, 0.375, *[NAN] * 6, 0.625])


def test_an_empatica_start_may_be_a_date(write):
    records = cotd.read(write(make_empatica([70, 71], start="2013-02-20 17:55:19")))
    assert get_start(records) == "2013-02-20 17:55:19+00:00"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_empatica([1, 2], 4), "4 Hz, which does not identify its signal"),
        (make_empatica([1, 2], start="1.7E+09"), "spreadsheet rounded the start time"),
    ],
)
def test_an_ambiguous_empatica_file(text, message, write):
    with pytest.raises(cotd.DataError, match=message):
        cotd.read(write(text))


def test_polar_rr_intervals():
    records = cotd.read(WEARABLES / "polar_rr.txt")
    assert records.rows.ravel().tolist() == [812, 820, 805, 798, 830, 841, 836, 809]
    assert records.units == {"rr_interval": "ms"}
    binned = cotd.read(WEARABLES / "polar_rr.txt", step="4s")
    assert_allclose(binned.rows.ravel(), [813, 2486 / 3])


def test_offline_polar_intervals_are_missing(write):
    records = cotd.read(write("duration,offline\n812,false\n9000,true\n805,false\n"))
    assert_array_equal(records.rows.ravel(), [812, NAN, 805])


def test_polar_flow(write):
    records = cotd.read(write(make_polar_flow([80, 0, 82], "Jane Doe"), "Jane_Doe_2023.CSV"))
    assert_array_equal(records.rows, [[80, 9.5], [NAN, 9.5], [82, 9.5]])
    assert records.units == {"heart_rate": "bpm", "speed": "km/h"}
    assert get_start(records) == "2023-04-03 09:00:00"
    assert "jane" not in str((records.ids, records.subjects, records.notes)).lower()


@pytest.mark.parametrize(("interval", "channel"), [(5, "heart_rate"), (238, "rr_interval")])
def test_polar_hrm(interval, channel, write):
    header = f"[Params]\nVersion=106\nDate=20230313\nStartTime=9:00:00.0\nInterval={interval}\n"
    records = cotd.read(write(f"{header}\n[Note]\n\n[HRData]\n80\t5\n81\t6\n", "a.hrm"))
    assert (records.rows.ravel().tolist(), list(records.channels)) == ([80, 81], [channel])


def test_polar_sensor_logger_signals_are_one_record(tmp_path, write):
    prefix, clock = "Polar_H10_0A_20230313_090000", 599_616_050_941_733_632
    rows = (f"2023-03-13T09:00:00.000;{clock + n * 10**9 // 130};0.0;{n}\n" for n in range(130))
    header = "Phone timestamp;sensor timestamp [ns];timestamp [ms];ecg [uV]\n"
    write(header + "".join(rows), f"{prefix}_ECG.txt")
    write("Phone timestamp;RR-interval [ms]\n2023-03-13T09:00:00.500;812\n", f"{prefix}_RR.txt")
    records = cotd.read(tmp_path)
    assert (list(records.ids), records.units) == ([prefix], {"ecg": "uV", "rr_interval": "ms"})
    assert records.rows[:, 0].tolist() == list(range(130))
    assert records.rows[65, 1] == 812


def test_polar_intervals_after_artefacts_or_in_seconds(write):
    intervals = [2400, 812, 250, 820, 805, 798, 830, 841]
    assert cotd.read(write("\n".join(map(str, intervals)))).rows.ravel().tolist() == intervals
    records = cotd.read(write("0.812\n0.82\n"), format="polar")
    assert_allclose(records.rows.ravel(), [812, 820])


def test_polar_beats_of_one_transmission_are_not_averaged(write):
    header = "Phone timestamp;PP-interval [ms];error estimate [ms];blocker;contact;contact;hr [bpm]"
    rows = [(5, 800, 0), (5, 810, 0), (5, 1500, 1), (6, 820, 0)]
    lines = [f"2023-03-13T09:00:0{s}.000;{rr};10;{blocker};1;1;74" for s, rr, blocker in rows]
    records = cotd.read(write("\n".join([header, *lines])))
    assert_array_equal(records.rows[:, 0], [800, 810, *[NAN] * 4, 820])


@pytest.mark.filterwarnings("ignore:.*fewer cells")
def test_polar_heart_rates_with_optional_cells(write):
    header = "Phone timestamp;HR [bpm];HRV [ms];Breathing interval [rpm];\n"
    rows = "2023-03-13T09:00:00.058;90\n2023-03-13T09:00:01.052;94;12,1\n"
    assert_array_equal(cotd.read(write(header + rows)).rows, [[90, NAN], [94, 12.1]])


def test_an_empatica_archive_inside_an_archive(tmp_path):
    inner = write_archive(tmp_path / "inner.zip", SESSION).read_bytes()
    records = cotd.read(write_archive(tmp_path / "s2.zip", {"S2/E4.zip": inner}), step="1s")
    assert (list(records.ids), records.rows.shape) == (["s2"], (2, 8))


def test_public_empatica_session(public):
    files = [public / "device-files" / f"e4_{name}.csv" for name in ("ACC", "HR", "IBI")]
    counts = [len(file.read_text().splitlines()) for file in files]
    expected = [counts[0] - 2] * 3 + [counts[1] - 2, counts[2] - 1]
    assert (~np.isnan(cotd.read(files).rows)).sum(0).tolist() == expected
