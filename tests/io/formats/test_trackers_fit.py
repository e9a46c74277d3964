import struct
from datetime import datetime

import fitdecode
import pandas as pd
import pytest
from tracker_samples import (
    convert_to_fit_time,
    describe_outputs,
    encode_fit,
    get_start,
    get_values,
    write_archive,
)

import cotd
from cotd.io.formats import members
from cotd.io.formats.trackers import fit_messages

RUNNING, CYCLING, WALKING, SEDENTARY = 1, 2, 6, 8
MIDNIGHT, HOUR = convert_to_fit_time(datetime(2023, 3, 12, 23)), 3600  # at UTC+1


def encode_activity(*extra):
    fields = "heart_rate", "distance", "altitude", "position_lat"
    rows = [(120, 0, 3000, 5), (255, 300, 3005, 5), (0, 700, 0xFFFF, 5), (123, 1200, 3015, 5)]
    records = [
        ("record", {"timestamp": MIDNIGHT + second, **dict(zip(fields, row, strict=True))})
        for second, row in enumerate(rows)
    ]
    summary = "activity", {"timestamp": MIDNIGHT + 4, "local_timestamp": MIDNIGHT + 4 + HOUR}
    return encode_fit(("file_id", {"type": 4, "serial_number": 77}), *extra, *records, summary)


def encode_monitoring(start, *messages, serial_number=77):
    information = "monitoring_info", {"timestamp": start, "local_timestamp": start + HOUR}
    header = "file_id", {"type": 32, "serial_number": serial_number}
    return encode_fit(header, information, *messages)


def build_counter(hour, activity, count, name="cycles"):
    time = MIDNIGHT + hour * HOUR
    return "monitoring", {"timestamp": time, "activity_type": activity, name: count}


def build_heart_rate(second, value):
    return "monitoring", {"timestamp_16": (MIDNIGHT + second) & 0xFFFF, "heart_rate": value}


@pytest.fixture
def write_fit(tmp_path):
    def write_content(content, name="a.fit"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write_content


def test_activity(write_fit):
    records = cotd.read(write_fit(encode_activity(), "A.FIT"))
    assert (get_start(records), records.step) == ("2023-03-13 00:00:00+01:00", pd.Timedelta("1s"))
    assert records.units == {"altitude": "m", "distance": "m", "heart_rate": "bpm"}
    assert get_values(records, "heart_rate") == [120, None, None, 123]
    assert get_values(records, "altitude") == [100, 101, None, 103]
    assert get_values(records, "distance") == [3, 4, 5, None]


def test_short_timestamps_roll_over(write_fit):
    rates = [build_heart_rate(hour * HOUR, 60 + hour) for hour in range(24)]
    records = cotd.read(write_fit(encode_monitoring(MIDNIGHT, *rates)))
    assert (get_values(records, "heart_rate"), records.step) == (
        list(range(60, 84)),
        pd.Timedelta("1h"),
    )


def test_cumulative_steps_by_activity_type(write_fit, tmp_path):
    rows = [(1, WALKING, 100), (2, RUNNING, 1000), (3, WALKING, 250), (4, CYCLING, 900)]
    write_fit(
        encode_monitoring(MIDNIGHT, *(build_counter(*row) for row in rows)), "p1/Monitor/a.fit"
    )
    # A new file repeats the totals. The message at midnight closes the day.
    rows = [(4, WALKING, 250), (4, RUNNING, 1000), (23, SEDENTARY, 0), (24, WALKING, 300)]
    rows += [(25, WALKING, 400), (26, WALKING, 420, "cycles_16")]
    later = encode_monitoring(MIDNIGHT + 4 * HOUR, *(build_counter(*row) for row in rows))
    write_archive(tmp_path / "p1/2023-03-13.zip", {"1_WELLNESS.fit": later})
    write_fit(encode_activity(), "p1/Activity/run.fit")
    records = cotd.read(tmp_path, step="1h")
    assert list(records.ids) == ["p1"]
    assert get_values(records, "steps") == [100, 1000, 150, *[0] * 20, 50, 400, 20]
    assert get_values(cotd.read(tmp_path, step="1d"), "steps") == [1300, 420]


def test_time_off_the_wrist_is_missing(write_fit):
    messages = [build_heart_rate(60, 70), build_counter(1, WALKING, 10)]
    messages += [build_heart_rate(HOUR + 60, 0), build_counter(2, SEDENTARY, 0)]
    messages += [build_heart_rate(2 * HOUR + 60, 60), build_counter(3, SEDENTARY, 0)]
    for hour, level in enumerate([25, -1, -2]):
        time = MIDNIGHT + hour * HOUR
        messages.append(("stress_level", {"stress_level_time": time, "stress_level_value": level}))
    records = cotd.read(write_fit(encode_monitoring(MIDNIGHT, *messages)), step="1h")
    assert {name: get_values(records, name) for name in records.channels} == {
        "heart_rate": [70, None, 60],
        "steps": [10, None, 0],
        "stress": [25, None, None],
    }


def test_two_watches_in_a_directory_are_two_records(write_fit, tmp_path):
    for number in (1, 2):
        content = encode_monitoring(MIDNIGHT, build_counter(1, WALKING, 9), serial_number=number)
        write_fit(content, f"{number}.fit")
    with pytest.warns(cotd.DataWarning, match="several devices"):
        assert cotd.read(tmp_path, step="1h").rows.tolist() == [[9], [9]]


def test_activities_of_one_device_share_a_subject_and_hide_the_owner(write_fit, tmp_path):
    write_fit(encode_activity(("user_profile", {"friendly_name": b"Zora"})), "zora_run.fit")
    write_fit(encode_activity(), "quill@example.com_1234.fit")
    records = cotd.read(tmp_path)
    assert (len(records), len(set(records.subjects))) == (2, 1)
    assert not any(name in describe_outputs(records) for name in ("zora", "quill"))


def test_corrupt_and_oversized_files(write_fit, monkeypatch):
    content = encode_activity()
    with pytest.raises(cotd.DataError, match="incomplete"):
        cotd.read(write_fit(content[:-9]))
    with pytest.raises(cotd.DataError, match="as FIT"):
        cotd.read(write_fit(content[:-9] + bytes(2)))
    with pytest.raises(cotd.DataError, match="checksum"):
        cotd.read(write_fit(content.replace(bytes([123]), bytes([124]))))
    monkeypatch.setattr(fit_messages, "MAX_FIT_BYTES", 50)
    with pytest.raises(cotd.DataError, match="over the limit of 50"):
        cotd.read(write_fit(content))


def encode_sleep():
    start = "event", {"timestamp": MIDNIGHT, "event": 74, "event_type": 0}
    stages = [
        ("sleep_level", {"timestamp": MIDNIGHT + 60 * end, "sleep_level": level})
        for end, level in [(20, 2), (70, 3), (80, 1), (90, 0), (120, 4)]
    ]
    return encode_fit(("file_id", {"type": 49, "serial_number": 77}), start, *stages)


def test_a_sleep_stage_ends_at_its_timestamp(write_fit, tmp_path):
    for name in ("Sleep/a.fit", "Sleep/copy.fit"):
        write_fit(encode_sleep(), name)
    records = cotd.read(tmp_path, step="1h")
    assert {name: get_values(records, name) for name in records.channels} == {
        "sleep": [60, 40],
        "sleep_deep": [40, 10],
        "sleep_light": [20, 0],
        "sleep_rem": [0, 30],
    }


@pytest.fixture
def account_export(tmp_path):
    files = {
        f"quill@example.com_{hour}.fit": encode_monitoring(
            MIDNIGHT + (hour - 1) * HOUR, build_counter(hour, WALKING, 9), serial_number=hour
        )
        for hour in (1, 25)
    }
    inner = write_archive(tmp_path / "a.zip", files | {"quill@example.com_3.fit": encode_sleep()})
    content = {
        "DI_CONNECT/DI-Connect-Uploaded-Files/UploadedFiles_0-_Part1.zip": inner.read_bytes(),
        "DI_CONNECT/DI-Connect-Wellness/2023-01-01_2023-04-11_1_sleepData.json": "[]",
    }
    return write_archive(tmp_path / "p1.zip", content)


def test_an_account_export_is_one_record_across_watches(account_export):
    records = cotd.read(account_export, step="1d")
    assert (list(records.ids), get_start(records)) == (["p1"], "2023-03-13 00:00:00+01:00")
    assert (get_values(records, "steps"), get_values(records, "sleep")) == ([9, 9], [100, None])


@pytest.mark.parametrize("limit", ["MAX_INNER_ARCHIVE_BYTES", "MAX_MEMBERS"])
def test_limits_apply_to_inner_archives(limit, account_export, monkeypatch):
    monkeypatch.setattr(members, limit, 4)
    with pytest.raises(cotd.DataError, match="over the limit of 4"):
        cotd.read(account_export)


def wrap_records(body):
    content = struct.pack("<BBHI4sH", 14, 0x20, 2100, len(body), b".FIT", 0) + body
    return content + struct.pack("<H", fitdecode.utils.compute_crc(content))


@pytest.mark.parametrize("order", "<>")
def test_protocol_features_decode_as_in_fitdecode(order, write_fit):
    """Chained files, compressed timestamps, developer fields, arrays and packed fields."""
    prefix = struct.pack(f"{order}BBH", 0, order == ">", 20)
    full = b"\x60" + prefix + bytes([3, 253, 4, 0x86, 7, 2, 0x84, 13, 1, 1, 1, 0, 5, 0])
    short = b"\x41" + prefix + bytes([3, 7, 2, 0x84, 8, 3, 0x0D, 4, 2, 2])
    content = b""
    for start in (MIDNIGHT, MIDNIGHT + 40):
        body = full + struct.pack(f"{order}BIHb5x", 0, start, 300, -5) + short
        for second in range(1, 40):
            packed = (250 + second | second * 200 % 4096 << 12).to_bytes(3, "little")
            header = 0xA0 | (start + second) % 32
            body += struct.pack(f"{order}BH3s2x", header, 300 + second, packed)
        content += wrap_records(body)
    with fitdecode.FitReader(content, error_handling=fitdecode.ErrorHandling.IGNORE) as reader:
        expected = [each for each in reader if each.frame_type == fitdecode.FIT_FRAME_DATA]
    records = cotd.read(write_fit(content))
    assert list(records.channels) == ["distance", "power", "speed", "temperature"]
    assert get_start(records) == str(expected[0].get_value("timestamp"))
    for name in ("power", "speed", "temperature"):
        assert get_values(records, name) == [m.get_value(name, fallback=None) for m in expected]
    assert sum(get_values(records, "distance")[1:39]) == expected[39].get_value("distance")


def test_a_message_without_a_definition_is_an_error(write_fit):
    with pytest.raises(cotd.DataError, match="at byte 14 has no definition"):
        cotd.read(write_fit(wrap_records(b"\x01\x02")))
