import json

import pandas as pd
import pytest
from tracker_samples import (
    describe_outputs,
    format_takeout_series,
    get_start,
    get_values,
    write_archive,
)

import cotd
from cotd.io.formats import group_files, members

HEART_RATE = format_takeout_series(
    *((f"03/13/23 08:00:{5 * n:02}", {"bpm": 60 + n, "confidence": 2}) for n in range(4))
)
PROFILE = "id,full_name,display_name,timezone\nAB12,Zora Quill,null,America/New_York\n"
DATA = "Takeout/Fitbit/Global Export Data"


def format_sleep(start, data, short_data=()):
    levels = {
        key: [{"dateTime": f"{t}:00.000", "level": s, "seconds": 60 * m} for t, s, m in rows]
        for key, rows in (("data", data), ("shortData", short_data))
    }
    return json.dumps([{"dateOfSleep": start[:10], "startTime": start, "levels": levels}])


SLEEP = format_sleep(
    "2023-02-01T22:00",
    [("2023-02-01T22:00", "light", 30), ("2023-02-01T22:30", "deep", 60)],
    [("2023-02-01T22:10", "wake", 2)],
)
# 03:00 UTC on 2 February is 22:00 on 1 February in New York.
EXPORT = {
    f"{DATA}/heart_rate-2023-02-01.json": format_takeout_series(
        ("02/02/23 03:00:07", {"bpm": 60}), ("02/02/23 03:00:12", {"bpm": 0})
    ),
    f"{DATA}/steps-2023-01-03.json": format_takeout_series(("02/02/23 03:00:00", "10")),
    f"{DATA}/steps-2023-02-01.json": format_takeout_series(
        ("02/02/23 03:00:00", "12"), ("02/02/23 04:59:00", "5")
    ),
    f"{DATA}/steps-2023-03-01.json": "[]",
    f"{DATA}/distance-2023-02-01.json": format_takeout_series(("02/02/23 03:00:00", "900")),
    f"{DATA}/calories-2023-02-01.json": format_takeout_series(
        ("02/01/23 22:00:00", "1.5"), ("02/02/23 10:00:00", "1.1")
    ),
    f"{DATA}/sedentary_minutes-2023-02-01.json": format_takeout_series(
        ("02/01/23 00:00:00", "700"), ("02/02/23 00:00:00", "1440")
    ),
    f"{DATA}/resting_heart_rate-2023-02-01.json": format_takeout_series(
        ("02/01/23 00:00:00", {"date": "02/01/23", "value": 58.5}),
        ("02/02/23 00:00:00", {"date": None, "value": 0.0}),
    ),
    f"{DATA}/time_in_heart_rate_zones-2023-02-01.json": format_takeout_series(
        ("02/01/23 00:00:00", {"valuesInZones": {}})
    ),
    f"{DATA}/sleep-2023-01-03.json": SLEEP,
    f"{DATA}/sleep-2023-02-01.json": SLEEP,
    "Takeout/Fitbit/Sleep Score/sleep_score.csv": "timestamp,overall_score\n2023-02-02,80\n",
    "Takeout/Fitbit/Your Profile/Profile.csv": PROFILE,
}


@pytest.fixture(params=["directory", "archive"])
def write_export(request, write, tmp_path):
    def write_members(name, content=EXPORT):
        if request.param == "archive":
            write_archive(tmp_path / name / "takeout-20230301T101500Z-001.zip", content)
        else:
            for path, text in content.items():
                write(text, f"{name}/{path}")
        return tmp_path / name

    return write_members


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["a.json", "heart_rate-2023-03-13.json"])
def test_heart_rate(write, encoding, name):
    records = cotd.read(write(HEART_RATE.replace("\n", "\r\n"), name, encoding))
    assert get_values(records, "heart_rate") == [60, 61, 62, 63]
    assert (get_start(records), records.step) == ("2023-03-13 08:00:00+00:00", pd.Timedelta("5s"))


def test_utc_and_local_files_share_one_time_axis(write_export):
    records = cotd.read(write_export("p1"), step="1h")
    assert (list(records.ids), get_start(records)) == (["p1"], "2023-02-01 22:00:00-05:00")
    assert {name: get_values(records, name) for name in records.channels} == {
        "calories": [1.5, None],
        "distance": [900, None],
        "heart_rate": [60, None],
        "sleep": [58, 30],
        "sleep_deep": [30, 30],
        "sleep_light": [28, 0],
        "sleep_rem": [0, 0],
        "steps": [12, 5],
    }
    assert records.units["distance"] == "cm"


def test_daily_step_has_the_summaries(write_export):
    records = cotd.read(write_export("p1"), step="1d")
    names = "steps", "sedentary_minutes", "resting_heart_rate", "sleep"
    assert [get_values(records, name) for name in names] == [[17], [700], [58.5], [88]]


def test_people_in_different_zones_have_their_own_days(write_export, tmp_path):
    steps = format_takeout_series(("02/02/23 03:00:00", "1"), ("02/02/23 06:00:00", "2"))
    for key, zone in (("p1", "America/New_York"), ("p2", "Europe/Paris")):
        profile = {"Takeout/Fitbit/Your Profile/Profile.csv": f"full_name,timezone\nZora,{zone}\n"}
        write_export(key, {f"{DATA}/steps-2023-02-01.json": steps, **profile})
    records = cotd.read(tmp_path, step="1d")
    assert [get_values(records, "steps", index) for index in (0, 1)] == [[1, 2], [3]]


def test_without_a_profile_the_zone_is_required(write_export):
    path = write_export("p1", {k: v for k, v in EXPORT.items() if "Profile" not in k})
    with pytest.raises(cotd.DataError, match=r"in UTC but .* in local time.*timezone="):
        cotd.read(path)
    assert get_values(cotd.read(path, timezone="America/New_York", step="1d"), "steps") == [17]


def test_directories_in_another_language(write_export):
    content = {name.replace("Your Profile", "Dein Profil"): text for name, text in EXPORT.items()}
    assert get_start(cotd.read(write_export("p1", content))) == "2023-02-01 22:00:00-05:00"


def test_profile_is_found_beside_the_data_directory(write, tmp_path):
    for name, text in EXPORT.items():
        write(text, name)
    assert get_start(cotd.read(tmp_path / DATA)) == "2023-02-01 22:00:00-05:00"


def test_sleep_keeps_its_length_across_a_clock_change(write):
    text = format_sleep("2023-03-12T01:00", [("2023-03-12T01:00", "asleep", 180)])
    records = cotd.read(write(text, "a.json"), timezone="America/New_York", step="1h")
    assert get_values(records, "sleep") == [60, 60, 60]


def test_the_name_is_in_no_output(write_export):
    assert "zora" not in describe_outputs(cotd.read(write_export("Zora Quill")))
    legacy = {"MyFitbitData/ZoraQuill/Physical Activity/heart_rate-2023-03-13.json": HEART_RATE}
    assert list(cotd.read(write_export("p2", legacy)).ids) == ["p2"]


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (HEART_RATE[:-20], "heart_rate-2023-03-13.json", "as Fitbit JSON"),
        ('[{"dateTime": 3}]', "steps-2023-03-13.json", "as Fitbit JSON"),
        ("[1]", "sleep-2023-03-13.json", "as Fitbit sleep JSON"),
        (HEART_RATE.replace("03/13", "13/03"), "a.json", "expected MM/DD/YY"),
        (format_takeout_series(("03/13/23 08:00:00", "1")), "a.json", "named after"),
    ],
)
def test_invalid_files(write, text, name, message):
    with pytest.raises(cotd.DataError, match=message):
        cotd.read(write(text, name))


def test_file_size_limit(write_export, monkeypatch):
    monkeypatch.setattr(members, "MAX_MEMBER_BYTES", 50)
    with pytest.raises(cotd.DataError, match="over the limit of 50"):
        cotd.read(write_export("p1"))


def test_public_heart_rate_file(public):
    path = public / "device-files/heart_rate-1995-06-24.json"
    expected = [row["value"]["bpm"] for row in json.loads(path.read_text())]
    assert cotd.read(path).to_frame()["value"].tolist() == expected


TABLES = "Takeout/Google Health/Physical Activity_GoogleData"
STEPS_TABLE = """timestamp,steps,data source
2023-02-02T03:00:00Z,38,MobileTrack
2023-02-02T03:00:00Z,40,Versa 4
2023-02-02T03:01:00Z,60,Versa 4
2023-02-02T04:10:00Z,7,MobileTrack
"""
CSV_EXPORT = {
    f"{TABLES}/Steps/steps_2023-02-01.csv": STEPS_TABLE,
    f"{TABLES}/Steps/steps_2023-02-02.csv": STEPS_TABLE,
    f"{TABLES}/Steps/steps_readme.txt": "Each entry has the following values",
    f"{TABLES}/calories_2023-02-01.csv": "timestamp,calories\n2023-02-02T03:00:00Z,1.5\n",
    f"{TABLES}/distance_2023-02-01.csv": "timestamp,distance\n2023-02-02T03:00:00Z,30.5\n",
    f"{TABLES}/floors_2023-02-01.csv": "timestamp,floors,data source\n",
    f"{TABLES}/heart_rate_2023-02-02.csv": "timestamp,beats per minute\n"
    "2023-02-02T03:00:05Z,61.0\n2023-02-02T03:00:10Z,0.0\n",
    f"{TABLES}/daily_resting_heart_rate.csv": "timestamp,beats per minute,data source\n"
    "2023-02-01T00:00:00Z,58.5,Fitbit App\n",
    f"{TABLES}/heart_rate_variability_2023-02-01.csv": "timestamp,root mean square of successive "
    "differences milliseconds,standard deviation milliseconds\n2023-02-02T04:00:00Z,44.1,90\n",
    f"{TABLES}/live_pace_2023-02-02.csv": "timestamp,steps,distance millimeters,data source\n"
    "2023-02-02T03:00:00Z,9,9,Versa 4\n",
    "Takeout/Google Health/Your Profile/Profile.csv": PROFILE,
}


def test_csv_series_count_the_tracker_before_the_phone(write_export):
    records = cotd.read(path := write_export("p1", CSV_EXPORT), step="1h")
    assert (list(records.ids), get_start(records)) == (["p1"], "2023-02-01 22:00:00-05:00")
    assert {name: get_values(records, name) for name in records.channels} == {
        "calories": [1.5, None],
        "distance": [30.5, None],
        "heart_rate": [61, None],
        "heart_rate_variability": [None, 44.1],
        "steps": [100, 7],
    }
    assert records.units["distance"] == "m"
    assert get_values(cotd.read(path, step="1d"), "resting_heart_rate") == [58.5]


def test_a_series_in_json_and_csv_is_counted_once(write_export):
    tables = {name.replace("Google Health", "Fitbit"): text for name, text in CSV_EXPORT.items()}
    records = cotd.read(write_export("p1", EXPORT | tables), step="1d")
    names = "steps", "calories", "heart_rate_variability"
    assert [get_values(records, name) for name in names] == [[17], [1.5], [44.1]]


@pytest.mark.parametrize(
    ("delimiter", "encoding"), [(",", "utf-8"), (";", "cp1252"), ("\t", "utf-16")]
)
def test_a_renamed_csv_series(delimiter, encoding, write):
    path = write(STEPS_TABLE.replace(",", delimiter).replace("\n", "\r\n"), "p1.csv", encoding)
    records = cotd.read(path, step="1h")
    assert (list(records.ids), get_values(records, "steps")) == (["p1"], [100, 7])


@pytest.mark.parametrize(
    "edit",
    [
        str.upper,
        lambda text: text.replace(",", ", "),
        lambda text: text.replace("Z", "+00:00"),
        lambda text: text.replace("\n", ",note\n"),
        lambda text: "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines()),
    ],
)
def test_an_edited_csv_series_does_not_add_its_devices(edit, write):
    assert get_values(cotd.read(write(edit(STEPS_TABLE)), step="1h"), "steps") == [100, 7]


@pytest.mark.parametrize("name", ["steps.csv", f"{TABLES}/weight.csv"])
def test_other_tables_keep_their_column_names(name, write):
    column = "steps" if name == "steps.csv" else "weight grams"
    path = write(f"timestamp,{column}\n2023-02-02T03:00:00Z,1\n2023-02-02T04:00:00Z,2\n", name)
    assert cotd.read(path).rows.ravel().tolist() == [1, 2]


@pytest.mark.parametrize("header", ["timestamp,steps,hr", "timestamp,steps,id,data source"])
def test_a_table_with_more_columns_is_not_a_series(header, write):
    path = write(f"{header}\n2023-02-02T03:00:00Z,1,2,a\n", "steps_2023-02-02.csv")
    assert list(group_files([path])) == ["table"]
