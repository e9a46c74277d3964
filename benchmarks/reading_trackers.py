"""Reading speed of tracker exports, beside plain ElementTree, fitdecode and pandas scripts."""

import json
import struct
from pathlib import Path
from xml.etree import ElementTree

import fitdecode
import numpy as np
import pandas as pd

from cotd.io.reading import read

START = pd.Timestamp("2023-01-01")
APPLE_RECORDS, TAKEOUT_DAYS, FITABASE_PEOPLE, FITABASE_DAYS = 300_000, 40, 10, 60
FIT_FILES, FIT_SECONDS = 5, 3600
# The number, base type and NumPy type of each field of a record message.
FIT_FIELDS = {
    "timestamp": (253, 0x86, "<u4"),
    "position_lat": (0, 0x85, "<i4"),
    "position_long": (1, 0x85, "<i4"),
    "distance": (5, 0x86, "<u4"),
    "enhanced_speed": (73, 0x86, "<u4"),
    "enhanced_altitude": (78, 0x86, "<u4"),
    "heart_rate": (3, 0x02, "u1"),
    "cadence": (4, 0x02, "u1"),
}
APPLE_TYPES = {"HeartRate": "count/min", "StepCount": "count", "ActiveEnergyBurned": "kcal"}
APPLE_RECORD = (
    ' <Record type="HKQuantityTypeIdentifier{0}" sourceName="{1}" sourceVersion="9.3"'
    ' device="&lt;&lt;HKDevice: 0x283d4c0a0&gt;, name:{1}, manufacturer:Apple Inc., model:{1},'
    ' software:9.3&gt;" unit="{2}" creationDate="{4} +0100" startDate="{3} +0100"'
    ' endDate="{4} +0100" value="{5}"/>\n'
)


def count_values(path: str, **options: str) -> int:
    return int((~np.isnan(read(path, **options).rows)).sum())


def write_apple_export(directory: str, record_count: int = APPLE_RECORDS) -> dict[str, str]:
    """A sample each minute of each type, and a phone that also counts the steps."""
    path, rng = Path(directory, "export.xml"), np.random.default_rng(0)
    sources = [(name, "Watch") for name in APPLE_TYPES] + [("StepCount", "iPhone")]
    starts = pd.date_range(START, periods=int(record_count) // len(sources), freq="min")
    with path.open("w") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n<HealthData locale="en_GB">\n')
        for name, source in sources:
            ends = starts + pd.Timedelta(seconds=0 if name == "HeartRate" else 50)
            values = rng.integers(50, 150, len(starts)).tolist()
            rows = zip(starts.astype(str), ends.astype(str), values, strict=True)
            file.writelines(APPLE_RECORD.format(name, source, APPLE_TYPES[name], *r) for r in rows)
        file.write("</HealthData>\n")
    return {"path": str(path)}


def read_apple_with_cotd(path: str) -> int:
    return count_values(path, step="1h")


def read_apple_with_element_tree(path: str) -> int:
    rows = []
    for _, element in ElementTree.iterparse(path):
        if element.tag == "Record":
            rows.append((element.get("type"), element.get("startDate"), element.get("value")))
        element.clear()
    frame = pd.DataFrame(rows, columns=["type", "time", "value"]).astype({"value": float})
    hours = pd.to_datetime(frame["time"], format="%Y-%m-%d %H:%M:%S %z").dt.floor("h")
    return len(frame.groupby(["type", hours])["value"].mean())


def write_takeout(directory: str) -> dict[str, str]:
    """A file for each day, with the heart rate every 10 seconds."""
    path, rng = Path(directory, "Global Export Data"), np.random.default_rng(0)
    path.mkdir()
    clocks = pd.date_range(START, periods=8640, freq="10s").strftime("%H:%M:%S").tolist()
    for day in pd.date_range(START, periods=TAKEOUT_DAYS):
        date, rates = f"{day:%m/%d/%y}", rng.integers(50, 150, len(clocks)).tolist()
        rows = [
            {"dateTime": f"{date} {clock}", "value": {"bpm": rate, "confidence": 2}}
            for clock, rate in zip(clocks, rates, strict=True)
        ]
        (path / f"heart_rate-{day:%Y-%m-%d}.json").write_text(json.dumps(rows, indent=2))
    return {"path": str(path)}


def read_takeout_with_cotd(path: str) -> int:
    return count_values(path, step="1min")


def read_takeout_with_pandas(path: str) -> int:
    files = sorted(Path(path).iterdir())
    frame = pd.concat([pd.json_normalize(json.loads(file.read_text())) for file in files])
    minutes = pd.to_datetime(frame["dateTime"], format="%m/%d/%y %H:%M:%S").dt.floor("min")
    return len(frame["value.bpm"].groupby(minutes.to_numpy()).mean())


def write_fitabase(directory: str) -> dict[str, str]:
    path, rng = Path(directory, "minuteStepsNarrow_merged.csv"), np.random.default_rng(0)
    times = pd.date_range(START, periods=FITABASE_DAYS * 1440, freq="min")
    texts = times.strftime("%m/%d/%Y %I:%M:%S %p").str.replace(r"(^|(?:/| ))0", r"\1", regex=True)
    frame = {
        "Id": np.repeat(1_500_000_000 + np.arange(FITABASE_PEOPLE), len(times)),
        "ActivityMinute": np.tile(texts, FITABASE_PEOPLE),
        "Steps": rng.poisson(5, FITABASE_PEOPLE * len(times)),
    }
    pd.DataFrame(frame).to_csv(path, index=False)
    return {"path": str(path)}


def read_fitabase_with_cotd(path: str) -> int:
    return count_values(path, step="1h")


def read_fitabase_with_pandas(path: str) -> int:
    frame = pd.read_csv(path)
    hours = pd.to_datetime(frame["ActivityMinute"], format="%m/%d/%Y %I:%M:%S %p").dt.floor("h")
    return len(frame.groupby(["Id", hours])["Steps"].sum())


def write_fit(directory: str) -> dict[str, str]:
    """Activities with a record message each second."""
    types = [(name, kind) for name, (_, _, kind) in FIT_FIELDS.items()]
    rows, rng = np.zeros(FIT_SECONDS, [("header", "u1"), *types]), np.random.default_rng(0)
    body = struct.pack("<3BHB", 0x40, 0, 0, 20, len(FIT_FIELDS))
    for name, (number, base_type, _) in FIT_FIELDS.items():
        body += bytes([number, rows[name].itemsize, base_type])
        rows[name] = rng.integers(50, 150, FIT_SECONDS)
    rows["timestamp"], rows["distance"] = 10**9 + np.arange(FIT_SECONDS), rows["distance"].cumsum()
    body += rows.tobytes()
    content = struct.pack("<BBHI4s", 12, 0x20, 2100, len(body), b".FIT") + body
    content += struct.pack("<H", fitdecode.utils.compute_crc(content))
    for index in range(FIT_FILES):
        Path(directory, f"{index}.fit").write_bytes(content)
    return {"path": directory}


def read_fit_with_fitdecode(path: str) -> int:
    names, frames = [name for name in FIT_FIELDS if not name.startswith("position")], []
    for file in Path(path).iterdir():
        with fitdecode.FitReader(file) as reader:
            rows = [
                [message.get_value(name) for name in names]
                for message in reader
                if message.frame_type == fitdecode.FIT_FRAME_DATA and message.name == "record"
            ]
        frame = pd.DataFrame(rows, columns=names).set_index("timestamp").asfreq("s")
        frames.append(frame.assign(distance=frame["distance"].diff()))
    return int(pd.concat(frames).count().sum())


CASES = [
    (
        f"Apple Health XML, {APPLE_RECORDS:,} samples",
        write_apple_export,
        read_apple_with_cotd,
        read_apple_with_element_tree,
    ),
    (
        f"Fitbit Takeout, {TAKEOUT_DAYS} days of heart rate",
        write_takeout,
        read_takeout_with_cotd,
        read_takeout_with_pandas,
    ),
    (
        f"Fitabase CSV, {FITABASE_PEOPLE * FITABASE_DAYS * 1440:,} rows",
        write_fitabase,
        read_fitabase_with_cotd,
        read_fitabase_with_pandas,
    ),
    (f"FIT, {FIT_FILES} activities of an hour", write_fit, count_values, read_fit_with_fitdecode),
]
