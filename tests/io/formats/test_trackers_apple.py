import gzip

import pandas as pd
import pytest
from tracker_samples import (
    APPLE_PROLOG,
    describe_outputs,
    format_apple_export,
    format_apple_record,
    get_start,
    get_values,
    write_archive,
)

import cotd
from cotd.io.formats import members
from cotd.io.formats.trackers import apple_xml


def format_time(clock):
    return f"2023-03-13 {clock}:00 +0100"


def format_steps(start, end, count, source="Watch", device=""):
    times = format_time(start), format_time(end)
    return format_apple_record("StepCount", *times, count, "count", source, device)


def format_level(name, value, unit):
    return format_apple_record(name, format_time("08:00"), None, value, unit)


HEART_RATES = [
    format_apple_record("HeartRate", format_time(f"08:{5 * n:02}"), None, 60 + 5 * n, "count/min")
    for n in range(5)
]
EXPORT = format_apple_export(*HEART_RATES)
TWO_SOURCES = """sourceName,type,unit,startDate,endDate,value
Watch,StepCount,count,2023-03-13 08:05:00 +0100,2023-03-13 08:10:00 +0100,500
Phone,StepCount,count,2023-03-13 08:05:10 +0100,2023-03-13 08:10:05 +0100,480
Watch,StepCount,count,2023-03-13 09:05:00 +0100,2023-03-13 09:10:00 +0100,300
Phone,StepCount,count,2023-03-13 09:05:20 +0100,2023-03-13 09:10:10 +0100,310
"""
BOUTS = """Device,Start_Date,Start_Time,End_Date,End_Time,Steps
Watch,2023-03-13,08:05:00,2023-03-13,08:06:00,100
Watch,2023-03-13,08:20:00,2023-03-13,08:21:00,100
Watch,2023-03-13,08:40:00,2023-03-13,08:41:00,100
Watch,2023-03-13,09:10:00,2023-03-13,09:12:00,200
Watch,2023-03-13,11:30:00,2023-03-13,11:31:00,50
"""


def assert_heart_rates(records):
    assert list(records.channels) == ["heart_rate"]
    assert get_values(records, "heart_rate") == [60, 65, 70, 75, 80]
    assert (get_start(records), records.step) == ("2023-03-13 08:00:00+01:00", pd.Timedelta("5min"))
    assert records.units == {"heart_rate": "count/min"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", ""])
def test_export_in_each_encoding(write, encoding, newline):
    assert_heart_rates(cotd.read(write(EXPORT.replace("\n", newline), "a.xml", encoding)))


@pytest.mark.parametrize("chunk_bytes", [1, 7, 200])
def test_chunk_boundaries_and_comments(write, monkeypatch, chunk_bytes):
    monkeypatch.setattr(apple_xml, "CHUNK_BYTES", chunk_bytes)
    hidden = format_steps("08:00", "08:01", 5)
    text = format_apple_export(f"<!-- {hidden} -->", *HEART_RATES, f"<![CDATA[{hidden}]]>")
    assert_heart_rates(cotd.read(write(text, "export.xml")))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("#REQUIRED\n>", "#REQUIRED"),  # the unclosed declaration of iOS 16
        ('"Watch"', '"Watch\x0b"'),
        (' value="60"', ' Health Mate Version="2.6"\n   value = "60"'),
        ('"60"/>', '"60">\n<MetadataEntry key="HKMotionContext" value="1"/></Record>'),
        ("2023-03-13 08:00:00 +0100", "20230313080000+0100"),
        ("08:00:00 +0100", "8:00:00 AM +0100"),
    ],
)
def test_variants_of_ios_versions(write, old, new):
    assert_heart_rates(cotd.read(write(EXPORT.replace(old, new), "export.xml")))


@pytest.mark.parametrize("name", ["export", "Export", "导出", "экспорт"])
def test_archive_with_a_localized_name(tmp_path, name):
    content = {
        f"apple_health_export/{name}.xml": EXPORT,
        "apple_health_export/export_cda.xml": "<ClinicalDocument/>",
        f"__MACOSX/apple_health_export/._{name}.xml": "\0",
    }
    records = cotd.read(write_archive(tmp_path / f"p01/{name}.zip", content))
    assert_heart_rates(records)
    assert list(records.ids) == ["p01"]


def test_gzipped_export(tmp_path):
    (tmp_path / "a.xml.gz").write_bytes(gzip.compress(EXPORT.encode()))
    assert_heart_rates(cotd.read(tmp_path / "a.xml.gz"))


def test_extracted_export_beside_its_archive_is_counted_once(write, tmp_path):
    water = format_level("DietaryWater", 200, "mL")
    text = format_apple_export(format_steps("08:00", "08:10", 100), water, water)
    write(text, "p1/apple_health_export/export.xml")
    write("<ClinicalDocument/>", "p1/apple_health_export/export_cda.xml")
    write("Name,Zora Quill\n", "p1/apple_health_export/electrocardiograms/ecg_2023-03-13.csv")
    write_archive(tmp_path / "p1/export.zip", {"apple_health_export/export.xml": text})
    records = cotd.read(tmp_path)
    assert list(records.ids) == ["p1"]
    assert (get_values(records, "steps"), get_values(records, "dietary_water")) == ([100], [400])


def test_amounts_are_spread_and_the_watch_has_priority(write):
    text = format_apple_export(
        format_steps("08:30", "09:30", 900, "iPhone", "iPhone"),
        format_steps("08:30", "09:30", 1000, "Zora", "Watch"),
        format_steps("10:00", "10:10", 70, "iPhone", "iPhone"),
        format_steps("10:00", "10:10", 75, "A pedometer"),
    )
    records = cotd.read(write(text, "export.xml"))
    assert (get_values(records, "steps"), records.step) == ([500, 500, 70], pd.Timedelta("1h"))


def test_two_phones_with_one_name_are_not_added(write):
    devices = "iPhone, hardware:iPhone10,4", "iPhone, hardware:iPhone14,2"
    lines = [format_steps("08:00", "08:10", 70 + n, "iPhone", d) for n, d in enumerate(devices)]
    assert get_values(cotd.read(write(format_apple_export(*lines), "export.xml")), "steps") == [70]


def test_days_are_local_across_a_clock_change(write):
    times = ["10-28 00:30:00 +0200", "10-29 00:30:00 +0200", "10-29 23:30:00 +0100"]
    lines = [format_apple_record("StepCount", f"2023-{time}", None, 10) for time in times]
    path = write(format_apple_export(*lines), "export.xml")
    for zone in (None, "Europe/Berlin"):
        assert get_values(cotd.read(path, step="1d", timezone=zone), "steps") == [10, 20]


def test_sleep_and_other_categories(write):
    rows = [
        ("SleepAnalysis", "00:00", "02:00", "SleepAnalysisInBed", "iPhone"),
        ("SleepAnalysis", "00:30", "01:15", "SleepAnalysisAsleepDeep", "Watch"),
        ("SleepAnalysis", "01:15", "01:30", "SleepAnalysisAwake", "Watch"),
        ("SleepAnalysis", "01:30", "02:00", "SleepAnalysisAsleepREM", "Watch"),
        ("SleepAnalysis", "00:30", "02:00", "SleepAnalysisAsleepUnspecified", "An app"),
        ("AppleStandHour", "00:00", "01:00", "AppleStandHourIdle", "Watch"),
        ("AppleStandHour", "01:00", "02:00", "AppleStandHourStood", "Watch"),
        ("MindfulSession", "00:10", "00:15", "NotApplicable", "Watch"),
    ]
    lines = [
        format_apple_record(name, *map(format_time, times), f"HKCategoryValue{value}", "", source)
        for name, *times, value, source in rows
    ]
    records = cotd.read(write(format_apple_export(*lines), "export.xml"))
    assert {name: get_values(records, name) for name in records.channels} == {
        "apple_stand_hour": [0, 1],
        "in_bed": [60, 60],
        "mindful_session": [5, None],
        "sleep": [30, 45],
        "sleep_deep": [30, 15],
        "sleep_light": [0, 0],
        "sleep_rem": [0, 30],
    }


def test_units_and_correlations(write):
    food = format_level("DietaryEnergyConsumed", 300, "Cal")
    text = format_apple_export(
        format_level("OxygenSaturation", 0.97, "%"),
        format_level("BloodGlucose", 5.5, "mmol&lt;180.1558800000541&gt;/L"),
        format_level("VO2Max", 41, "mL/min·kg"),
        f'<Correlation type="HKCorrelationTypeIdentifierFood">{food}</Correlation>',
        food,
    )
    records = cotd.read(write(text, "export.xml"))
    assert records.rows.tolist() == [[5.5, 300, 97, 41]]
    assert records.units == {
        "blood_glucose": "mmol/L",
        "dietary_energy_consumed": "kcal",
        "oxygen_saturation": "%",
        "vo2_max": "mL/min·kg",
    }


def test_people_with_different_units(write, tmp_path):
    for key, unit in (("p1", "km"), ("p2", "mi")):
        write(format_apple_export(format_level("DistanceCycling", 1, unit)), f"{key}.xml")
    records = cotd.read(tmp_path)
    assert records.units == {"distance_cycling": "km"}
    assert records.rows[:, 0] == pytest.approx([1, 1.609344])


@pytest.mark.parametrize(
    "source", ["Zora\u2019s Apple\xa0Watch", "Zoras iPhone", "Apple Watch von Zora", "Zora的iPhone"]
)
@pytest.mark.parametrize("name", ["zora_export.xml", "Zora Quill/export.xml"])
def test_the_owner_is_in_no_output(write, source, name):
    lines = [format_steps("08:00", "08:10", count, source) for count in (5, "many")]
    with pytest.warns(cotd.DataWarning, match="unreadable"):
        records = cotd.read(write(format_apple_export(*lines), name))
    assert "zora" not in describe_outputs(records)
    with pytest.raises(cotd.DataError, match="incomplete") as caught:
        cotd.read(write("\n".join([APPLE_PROLOG, *lines, "<Rec"]), name))
    assert "zora" not in str(caught.value).lower()


def test_entities_are_rejected(write):
    text = EXPORT.replace("]>", '<!ENTITY a "60"><!ENTITY b "&a;&a;">]>').replace('"65"', '"&b;"')
    with pytest.raises(cotd.DataError, match="entities"):
        cotd.read(write(text, "export.xml"))


def test_size_limits(write, tmp_path, monkeypatch):
    padded = format_apple_export(*HEART_RATES, " " * 11_000_000)
    with pytest.raises(cotd.DataError, match=r"compressed .* times, over the limit of 200"):
        cotd.read(write_archive(tmp_path / "a.zip", {"export.xml": padded}))
    monkeypatch.setattr(apple_xml, "MAX_ELEMENT_BYTES", 1_000_000)
    with pytest.raises(cotd.DataError, match=r"an element of .* over the limit"):
        cotd.read(write(padded, "b.xml"))
    monkeypatch.setattr(members, "MAX_TOTAL_BYTES", 100)
    with pytest.raises(cotd.DataError, match="over the limit of 100"):
        cotd.read(write_archive(tmp_path / "c.zip", {"export.xml": EXPORT}))
    monkeypatch.setattr(members, "MAX_MEMBERS", 1)
    with pytest.raises(cotd.DataError, match="2 files, over the limit of 1"):
        cotd.read(write_archive(tmp_path / "d.zip", {"export.xml": EXPORT, "a.gpx": ""}))


RESAVED = pytest.mark.parametrize(
    ("resave", "encoding"),
    [
        (str, "utf-8"),
        (lambda text: text.replace("\n", "\r\n"), "utf-8-sig"),
        (lambda text: text.replace(",", "\t"), "utf-16"),
        (lambda text: text.replace(",", ";").replace("2023-03-13", "13.03.2023"), "cp1252"),
        (lambda text: f"sep=,\n{text},,,,,\n\n{text}", "utf-8"),
    ],
)


@RESAVED
def test_csv_with_two_sources(write, resave, encoding):
    records = cotd.read(write(resave(TWO_SOURCES), encoding=encoding), step="1h")
    assert get_values(records, "steps") == [500, 300]
    assert get_start(records) == "2023-03-13 08:00:00+01:00"


@RESAVED
def test_csv_of_bouts(write, resave, encoding):
    records = cotd.read(write(resave(BOUTS), encoding=encoding), step="1h")
    assert get_values(records, "steps") == [300, 200, None, 50]
    assert get_start(records) == "2023-03-13 08:00:00"


def test_csv_files_of_one_person_are_one_record(write, tmp_path):
    write(TWO_SOURCES, "p1/StepCount.csv")
    text = f"sourceName,unit,startDate,value\nWatch,count/min,{format_time('09:10')},70\n"
    write(text, "p1/HKQuantityTypeIdentifierHeartRate_2023-03-14.csv")
    records = cotd.read(tmp_path)
    assert list(records.ids) == ["p1"]
    assert get_values(records, "heart_rate") == [None, 70]


def test_csv_with_an_id_column(write):
    header, *rows = TWO_SOURCES.splitlines()
    lines = [f"{key},{row}" for key, row in zip("abab", rows, strict=True)]
    records = cotd.read(write("\n".join([f"participant_id,{header}", *lines])))
    assert list(records.ids) == ["a", "b"]
    assert records.rows[:, 0].tolist() == [500, 300, 480, 310]


def test_one_app_that_writes_percentages_does_not_rescale_the_others(write):
    lines = [
        format_apple_record("OxygenSaturation", format_time(f"0{hour}:00"), None, value, "%")
        for hour, value in enumerate([0.97, 0.95, 1.01])
    ]
    records = cotd.read(write(format_apple_export(*lines), "export.xml"))
    assert get_values(records, "oxygen_saturation") == [97, 95, 101]


def test_a_csv_of_workouts_beside_the_samples_is_not_read(write, tmp_path):
    header = "sep=,\ntype,sourceName,sourceVersion,productType,device,startDate,endDate"
    row = f'Watch,9,"Watch7,1",,{format_time("08:00")},{format_time("08:10")}'
    steps = f"{header},unit,value\nHKQuantityTypeIdentifierStepCount,{row},count,5\n"
    workouts = f"{header},activityType,duration\nHKWorkoutTypeIdentifier,{row},Running,600\n"
    write(steps, "p1/HKQuantityTypeIdentifierStepCount_2023-03-14_SimpleHealthExportCSV.csv")
    write(workouts, "p1/HKWorkoutActivityTypeRunning_2023-03-14_SimpleHealthExportCSV.csv")
    records = cotd.read(tmp_path / "p1")
    assert (list(records.ids), list(records.channels)) == (["p1"], ["steps"])
