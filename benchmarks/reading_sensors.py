"""Cases for reading.py: sensor exports, and the plain pandas scripts that read them.

Each reader returns the count of steps that have a value in the first channel.
"""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from cotd.io.reading import read

START, WEEK = pd.Timestamp("2023-01-13 09:00"), 7 * 86_400
ACTIGRAPH_BANNER = (
    "------------ Data File Created By ActiGraph GT3X+ ActiLife v6.13.3 date format M/d/yyyy "
    "at 100 Hz Filter Normal -----------\nSerial Number: X\nStart Time 09:00:00\n"
    "Start Date 1/13/2023\nEpoch Period (hh:mm:ss) 00:00:00\nDownload Time 10:00:00\n"
    "Download Date 1/23/2023\nCurrent Memory Address: 0\nCurrent Battery Voltage: 4 Mode = 12\n"
    f"{'-' * 50}\n"
)


def list_times(count: int, seconds: float) -> pd.DatetimeIndex:
    return pd.date_range(START, periods=count, freq=pd.Timedelta(seconds=seconds))


def draw_integers(count: int, low: int = 0, high: int = 900) -> list[int]:
    return np.random.default_rng(0).integers(low, high, count).tolist()


def write_copies(directory: str, name: str, content: str | bytes, count: int) -> dict:
    for index in range(count):
        path = Path(directory, name.format(index))
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return {"path": directory}


def read_with_cotd(path: str) -> int:
    return int((~np.isnan(read(path).rows[:, 0])).sum())


def count_steps(frames: list[pd.DataFrame]) -> int:
    """Join the records into one table, in which each row keeps its record, as in cotd's result."""
    return int(pd.concat(frames, keys=range(len(frames))).iloc[:, 0].count())


def write_actiwatch(directory: str) -> dict:
    times = list_times(2 * WEEK // 30, 30).strftime('%d/%m/%Y","%H:%M:%S')
    rows = (
        f'"{line}","{time}","{count}","0","{count / 7:.2f}","1","ACTIVE",\n'
        for line, (time, count) in enumerate(zip(times, draw_integers(len(times)), strict=True))
    )
    header = (
        '"Line","Date","Time","Activity","Marker","White Light","Sleep/Wake","Interval Status",'
    )
    text = f'"Actiware Export File  (Version 05.00 )"\n{header}\n\n{"".join(rows)}'
    return write_copies(directory, "{}.csv", text, 10)


def read_actiwatch_with_pandas(path: str) -> int:
    frames = []
    for file in Path(path).iterdir():
        frame = pd.read_csv(file, skiprows=1)
        frame.index = pd.to_datetime(frame["Date"] + frame["Time"], format="%d/%m/%Y%H:%M:%S")
        frame = frame[frame["Interval Status"] != "EXCLUDED"]
        frames.append(frame[["Activity", "White Light"]].asfreq("30s"))
    return count_steps(frames)


def write_awd(directory: str) -> dict:
    counts = draw_integers(4 * WEEK // 60)
    rows = "".join(f"{count}{' M' * (count == 1)}\n" for count in counts)
    return write_copies(directory, "{}.AWD", f"S1\n13-Jan-2023\n09:00\n 4 \n00\nV1\nX\n{rows}", 100)


def read_awd_with_pandas(path: str) -> int:
    frames = []
    for file in Path(path).iterdir():
        frame = pd.read_csv(file, skiprows=7, sep=" ", names=["activity", "marker"])
        start = " ".join(pd.read_csv(file, nrows=2).iloc[:, 0])
        frames.append(frame.set_index(pd.date_range(start, periods=len(frame), freq="min")))
    return count_steps(frames)


def write_actigraph(directory: str) -> dict:
    times = list_times(4000, 1).strftime("%m/%d/%Y %H:%M:%S")
    suffixes = [f".{n:02}0,{v / 999:.3f},-0.012,1.004\n" for n, v in enumerate(draw_integers(100))]
    rows = "".join(time + suffix for time in times for suffix in suffixes)
    header = "Timestamp,Accelerometer X,Accelerometer Y,Accelerometer Z\n"
    return write_copies(directory, "{}.csv", ACTIGRAPH_BANNER + header + rows, 1)


def read_actigraph_with_pandas(path: str) -> int:
    frame = pd.read_csv(Path(path, "0.csv"), skiprows=10, index_col=0)
    frame.index = pd.to_datetime(frame.index, format="%m/%d/%Y %H:%M:%S.%f")
    return int(frame.iloc[:, 0].count())


def write_agd(directory: str) -> dict:
    names = "axis1 axis2 axis3 steps lux inclineOff inclineStanding inclineSitting inclineLying"
    columns = ", ".join(f"{name} REAL" for name in names.split())
    counts = enumerate(draw_integers(WEEK // 10))
    rows = ((638 * 10**15 + index * 10**8, *[count] * 9) for index, count in counts)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE data (dataTimestamp INTEGER, {columns})")
        database.executemany(f"INSERT INTO data VALUES ({', '.join('?' * 10)})", rows)
        return write_copies(directory, "{}.agd", database.serialize(), 12)


def read_agd_with_pandas(path: str) -> int:
    frames = []
    for file in Path(path).iterdir():
        with closing(sqlite3.connect(file)) as database:
            query = "SELECT dataTimestamp, axis1, axis2, axis3, steps, lux FROM data"
            frame = pd.read_sql(query, database, index_col="dataTimestamp")
        frame.index = pd.to_datetime((frame.index - 621_355_968 * 10**9) * 100)
        frames.append(frame.asfreq("10s"))
    return count_steps(frames)


def write_biobank(directory: str) -> dict:
    times = list_times(WEEK // 30, 30).strftime("%Y-%m-%d %H:%M:%S.250000+0000 [Europe/London]")
    pairs = zip(times, draw_integers(len(times)), strict=True)
    rows = "".join(f"{time},{value / 7:.3f},0,1,0,1.5,{int(value < 9)}\n" for time, value in pairs)
    content = gzip.compress(f"time,acc,light,sedentary,sleep,MET,imputed\n{rows}".encode())
    return write_copies(directory, "{}-timeSeries.csv.gz", content, 50)


def read_biobank_with_pandas(path: str) -> int:
    frames = []
    for file in Path(path).iterdir():
        frame = pd.read_csv(file, index_col="time")
        times = frame.index.str.removesuffix(" [Europe/London]")
        frame.index = pd.to_datetime(times, format="ISO8601", utc=True)
        frames.append(frame[frame["imputed"] == 0].asfreq("30s"))
    return count_steps(frames)


def write_empatica(directory: str) -> dict:
    for name, rate, width in (("ACC", 32, 3), ("BVP", 64, 1), ("EDA", 4, 1), ("TEMP", 4, 1)):
        values = [1_700_000_000, rate, *draw_integers(6 * 3600 * rate, -99, 99)]
        cells = [f"{value:.6f}" for value in values[:2]]
        cells += [str(value) if name == "ACC" else f"{value / 7:.2f}" for value in values[2:]]
        text = "".join(",".join([cell] * width) + "\n" for cell in cells)
        write_copies(directory, f"{name}.csv", text, 1)
    return {"path": directory}


def read_empatica_with_pandas(path: str) -> int:
    frames = []
    for file in sorted(Path(path).iterdir()):
        frame = pd.read_csv(file, header=None)
        start, step = (
            pd.Timestamp(frame.iloc[0, 0], unit="s"),
            pd.Timedelta("1s") / frame.iloc[1, 0],
        )
        frames.append(frame[2:].set_index(pd.date_range(start, periods=len(frame) - 2, freq=step)))
    return int(pd.concat(frames, axis=1, sort=True).iloc[:, 0].count())


def write_polar(directory: str) -> dict:
    text = "".join(f"{value}\n" for value in draw_integers(100_000, 600, 1100))
    return write_copies(directory, "{}.txt", text, 100)


def read_polar_with_pandas(path: str) -> int:
    return count_steps([pd.read_csv(file, header=None) for file in Path(path).iterdir()])


def write_dexcom(directory: str) -> dict:
    times = list_times(13 * WEEK // 300, 300).strftime("%Y-%m-%dT%H:%M:%S")
    pairs = enumerate(zip(times, draw_integers(len(times), 41, 400), strict=True))
    rows = "".join(f"{n},{time},EGV,,,,Android G6,{v},,,,,{n},8AM1EY\n" for n, (time, v) in pairs)
    header = (
        "Index,Timestamp,Event Type,Event Subtype,Patient Info,Device Info,Source Device ID,"
        "Glucose Value (mg/dL),Insulin,Carbs,Duration,Rate,Transmitter Time,Transmitter ID\n"
    )
    return write_copies(directory, "{}.csv", header + rows, 30)


def read_dexcom_with_pandas(path: str) -> int:
    frames = []
    for file in Path(path).iterdir():
        frame = pd.read_csv(file, index_col="Timestamp", parse_dates=True)
        values = frame.loc[frame["Event Type"] == "EGV", "Glucose Value (mg/dL)"]
        values = pd.to_numeric(values.replace({"Low": 40, "High": 400}))
        frames.append(values.resample("5min").mean().to_frame())
    return count_steps(frames)


def write_libreview(directory: str) -> dict:
    times = list_times(26 * WEEK // 900, 900).strftime("%m-%d-%Y %I:%M %p")
    pairs = zip(times, draw_integers(len(times), 41, 400), strict=True)
    rows = "".join(f"FreeStyle LibreLink,A,{time},0,{value}{',' * 14}\n" for time, value in pairs)
    header = "Device,Serial Number,Device Timestamp,Record Type,Historic Glucose mg/dL"
    header += "".join(f",Other {index}" for index in range(14))
    return write_copies(directory, "{}.csv", f"Glucose Data,Generated by,\n{header}\n{rows}", 10)


def read_libreview_with_pandas(path: str) -> int:
    frames = []
    for file in Path(path).iterdir():
        frame = pd.read_csv(file, skiprows=1)
        frame = frame[frame["Record Type"] == 0]
        frame.index = pd.to_datetime(frame["Device Timestamp"], format="%m-%d-%Y %I:%M %p")
        frames.append(frame[["Historic Glucose mg/dL"]].resample("15min").mean())
    return count_steps(frames)


def write_nightscout(directory: str) -> dict:
    constants = {"_id": "0" * 24, "type": "sgv", "direction": "Flat", "device": "share2"}
    times = list_times(52 * WEEK // 300, 300)[::-1]
    entries = [
        constants | {"date": time.value // 10**6, "dateString": f"{time.isoformat()}Z", "sgv": sgv}
        for time, sgv in zip(times, draw_integers(len(times), 41, 400), strict=True)
    ]
    return write_copies(directory, "{}.json", json.dumps(entries), 2)


def read_nightscout_with_pandas(path: str) -> int:
    frames = [pd.read_json(file).set_index("date") for file in Path(path).iterdir()]
    return count_steps([frame[["sgv"]].resample("5min").mean() for frame in frames])


CASES = [
    (title, write_files, read_with_cotd, read_with_pandas)
    for title, write_files, read_with_pandas in [
        ("Actiwatch CSV, 10 files of 2 weeks", write_actiwatch, read_actiwatch_with_pandas),
        ("Actiwatch AWD, 100 files of 4 weeks", write_awd, read_awd_with_pandas),
        ("ActiGraph raw CSV, 400,000 rows", write_actigraph, read_actigraph_with_pandas),
        ("ActiGraph AGD, 12 files of a week", write_agd, read_agd_with_pandas),
        ("UK Biobank, 50 files of a week", write_biobank, read_biobank_with_pandas),
        ("Empatica E4, a session of 6 hours", write_empatica, read_empatica_with_pandas),
        ("Polar RR, 100 files of 100,000 beats", write_polar, read_polar_with_pandas),
        ("Dexcom, 30 files of 13 weeks", write_dexcom, read_dexcom_with_pandas),
        ("LibreView, 10 files of 26 weeks", write_libreview, read_libreview_with_pandas),
        ("Nightscout JSON, 2 files of a year", write_nightscout, read_nightscout_with_pandas),
    ]
]
