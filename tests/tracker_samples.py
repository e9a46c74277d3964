"""Writers of small, invented tracker exports."""

import json
import struct
import zipfile
from datetime import UTC

from fitdecode import profile, utils
from fitdecode.types import BASE_TYPES
from samples import SERIES, TIMES, write_lines

APPLE_PROLOG = """<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE HealthData [
<!-- HealthKit Export Version: 14 -->
<!ELEMENT HealthData (ExportDate,Me,(Record|Correlation)*)>
<!ATTLIST Record
  type CDATA #REQUIRED
>
]>
<HealthData locale="en_GB">"""
FIT_EPOCH = 631_065_600


def format_apple_record(name, start, end, value, unit="count", source="Watch", device=""):
    kind = "Quantity" if unit else "Category"
    attributes = {
        "type": f"HK{kind}TypeIdentifier{name}",
        "sourceName": source,
        "device": device and f"&lt;&lt;HKDevice: 0x28&gt;, model:{device}&gt;",
        "unit": unit,
        "startDate": start,
        "endDate": end or start,
        "value": str(value),
    }
    return f" <Record {' '.join(f'{k}="{v}"' for k, v in attributes.items() if v)}/>"


def format_apple_export(*lines):
    return "\n".join([APPLE_PROLOG, *lines, "</HealthData>\n"])


def format_takeout_series(*rows):
    return json.dumps([{"dateTime": time, "value": value} for time, value in rows], indent=2)


def write_archive(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def convert_to_fit_time(time):
    return int(time.replace(tzinfo=UTC).timestamp()) - FIT_EPOCH


def encode_fit(*messages):
    """Encode pairs of a message's name and its raw field values."""
    parts, layout = [], None
    for name, values in messages:
        if layout != (name, *values):
            layout, number = (name, *values), utils.get_mesg_num(name)
            fields = {each.name: each for each in profile.MESSAGE_TYPES[number].fields.values()}
            types = [BASE_TYPES[fields[key].base_type.identifier] for key in values]
            sizes = [16 if each.fmt == "s" else each.size for each in types]
            parts.append(struct.pack("<BBBHB", 0x40, 0, 0, number, len(values)))
            for key, kind, size in zip(values, types, sizes, strict=True):
                parts.append(bytes([fields[key].def_num, size, kind.identifier]))
            packing = "<B" + "".join("16s" if each.fmt == "s" else each.fmt for each in types)
        parts.append(struct.pack(packing, 0, *values.values()))
    body = b"".join(parts)
    content = struct.pack("<BBHI4s", 12, 0x20, 2100, len(body), b".FIT") + body
    return content + struct.pack("<H", utils.compute_crc(content))


def write_apple_health(directory):
    for index, row in enumerate(SERIES):
        records = (
            format_apple_record("HeartRate", f"{time} +0100", None, value, "count/min")
            for time, value in zip(TIMES, row, strict=True)
        )
        members = {"apple_health_export/export.xml": format_apple_export(*records)}
        write_archive(directory / f"p{index}/export.zip", members)


def write_fitbit(directory):
    for index, row in enumerate(SERIES):
        rows = (
            (f"{time:%m/%d/%y %H:%M:%S}", {"bpm": value, "confidence": 2})
            for time, value in zip(TIMES, row, strict=True)
        )
        path = directory / f"p{index}/Takeout/Fitbit/Global Export Data/heart_rate-2025-03-20.json"
        write_lines(path, format_takeout_series(*rows))


def write_fitabase(directory):
    rows = (
        f"{index},3/20/2025 {8 + hour}:00:00 AM,{value:g}"
        for index, row in enumerate(SERIES)
        for hour, value in enumerate(row)
    )
    write_lines(directory / "hourlySteps_merged.csv", "Id,ActivityHour,StepTotal", *rows)


def write_fit(directory):
    for index, row in enumerate(SERIES):
        records = (
            ("record", {"timestamp": convert_to_fit_time(time), "heart_rate": int(value)})
            for time, value in zip(TIMES, row, strict=True)
        )
        (directory / f"p{index}.fit").write_bytes(encode_fit(("file_id", {"type": 4}), *records))


WRITERS = {
    "apple-health": write_apple_health,
    "fitbit": write_fitbit,
    "fitabase": write_fitabase,
    "fit": write_fit,
}


def get_values(records, channel, index=0):
    """Return one record's channel, with None for missing values."""
    values = records[index : index + 1].rows[:, list(records.channels).index(channel)]
    return [None if value != value else round(value, 6) for value in values.tolist()]


def get_start(records):
    return str(records.to_frame()["time"].min())


def describe_outputs(records):
    """Return all the text that a read exposes."""
    texts = [*records.ids, *records.subjects, *records.channels, *records.notes]
    return " ".join([*texts, repr(records.options)]).lower()
