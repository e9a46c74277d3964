"""The contents of invented sensor exports, each with `values` as its first channel."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

WEARABLES = Path(__file__).parent / "inputs" / "wearables"
START = datetime(2023, 3, 13, 9)
ACTIWARE = {
    "en": (
        "Actiware Export File  (Version 05.00 )",
        ["Identity:", "Full Name:", "Date of Birth:"],
        "Line,Date,Time,Off-Wrist Status,Activity,Marker,White Light,Sleep/Wake,Interval Status",
        ["%d/%m/%Y", "1.50", "NaN", "EXCLUDED"],
    ),
    "fr": (
        "Fichier d'exportation Actiware  (Version 05.00 )",
        ["Identité\xa0:", "Nom complet\xa0:", "Date de naissance\xa0:"],
        "Ligne,Date,Heure,Statut hors poignet,Activité,Marqueur,Lumière blanche,Sommeil/Éveil,"
        "Statut de l\u2019intervalle",
        ["%d/%m/%Y", "1,50", "NAN", "EXCLU"],
    ),
    "de": (
        "Actiware-Exportdatei  (Version 05.00 )",
        ["Identität:", "Vollständiger Name:", "Geburtsdatum:"],
        "Zeile,Datum,Zeit,Status „Nicht am Handgelenk“,Aktivität,Markierung,Weißes Licht,"
        "Schlaf/Wach,Intervallstatus",
        ["%d.%m.%Y", "1,50", "kZ", "AUSGESCHLOSSEN"],
    ),
}


def list_times(values, seconds, start=START):
    return [start + timedelta(seconds=seconds * index) for index in range(len(values))]


def make_actiwatch(values, language="en", times=None, person=(), off_wrist=(), excluded=()):
    title, labels, header, (date_format, light, missing, exclusion) = ACTIWARE[language]
    header = header.split(",")
    rows = [[title], [], *zip(labels, person, strict=False), [], ["-" * 20], []]
    rows += [[*header[:3], header[5], header[8]], ["1", "13/03/2023", "09:00:00", "!", "ACTIVE"]]
    lines = [",".join(f'"{cell}"' for cell in row) for row in rows]
    rows = [header]
    for index, (time, value) in enumerate(
        zip(times or list_times(values, 30), values, strict=True)
    ):
        status = exclusion if index in excluded else "ACTIVE"
        cells = [int(index in off_wrist), missing if value is None else value, 0, light, missing]
        rows.append([index + 1, f"{time:{date_format}}", f"{time:%H:%M:%S}", *cells, status])
    header_line, *body = ("".join(f'"{cell}",' for cell in row) for row in rows)
    return "\r\n".join([*lines, header_line, "", *body]).removesuffix(",") + "\r\n"


def make_awd(values, subject="", date="13-Mar-2023", code="4", serial="V000000"):
    lines = [subject, date, "09:00", f" {code} ", "00", serial, "X", *values]
    return "".join(f"{line}\r\n" for line in lines)


def make_actigraph(rows, mode=0, date="3/13/2023", date_format="M/d/yyyy", epoch="00:01:00"):
    rate = " at 30 Hz" if epoch == "00:00:00" else ""
    lines = [
        "------------ Data File Created By ActiGraph GT3X+ ActiLife v6.13.3 Firmware v1.7.0 "
        f"date format {date_format}{rate} Filter Normal -----------",
        "Serial Number: XXX0000",
        "Start Time 09:00:00",
        f"Start Date {date}",
        f"Epoch Period (hh:mm:ss) {epoch}",
        "Download Time 10:00:00",
        f"Download Date {date}",
        "Current Memory Address: 0",
        f"Current Battery Voltage: 4.00     Mode = {mode}",
        "-" * 50,
        *rows,
    ]
    return "".join(f"{line}\r\n" for line in lines)


def convert_to_ticks(time):
    return (time - datetime.min) // timedelta(microseconds=1) * 10


def make_agd(values, subject="", non_wear_bouts=(), seconds=60):
    """`non_wear_bouts` has the index of the first epoch of each, and of the first after it."""
    ticks = [convert_to_ticks(START) + index * seconds * 10**7 for index in range(len(values) + 1)]
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(
            """CREATE TABLE settings (settingName TEXT, settingValue TEXT);
            CREATE TABLE data (dataTimestamp INTEGER, axis1 REAL, axis2 REAL DEFAULT 4,
                axis3 REAL DEFAULT 5, steps REAL DEFAULT 2, lux REAL DEFAULT 3,
                inclineOff REAL DEFAULT 0, inclineStanding REAL DEFAULT 0,
                inclineSitting REAL DEFAULT 0, inclineLying REAL DEFAULT 0);
            CREATE TABLE wtvBouts (startTicks INTEGER, stopTicks INTEGER, isWearTime INTEGER)"""
        )
        settings = {"subjectname": subject, "epochlength": seconds, "dateOfBirth": 0}
        database.executemany("INSERT INTO settings VALUES (?, ?)", settings.items())
        rows = zip(ticks, values, strict=False)
        database.executemany("INSERT INTO data (dataTimestamp, axis1) VALUES (?, ?)", rows)
        bouts = [(ticks[start], ticks[stop], 0) for start, stop in non_wear_bouts]
        database.executemany("INSERT INTO wtvBouts VALUES (?, ?, ?)", [(0, ticks[1], 1), *bouts])
        return database.serialize()


def make_biobank(values, imputed=()):
    rows = (
        f"{time}.250000+0000 [Europe/London],{value},1.5,{int(index in imputed)}\n"
        for index, (time, value) in enumerate(zip(list_times(values, 30), values, strict=True))
    )
    return "time,acc,MET,imputed\n" + "".join(rows)


def make_empatica(rows, rate=1, columns=1, start="1700000000.000000"):
    header = [", ".join([cell] * columns) for cell in (start, f"{rate:.6f}")]
    return "".join(f"{line}\n" for line in [*header, *rows])


def make_polar_flow(values, name=""):
    rows = (f"{1 if not n else ''},00:00:{n:02},{v},9.5,06:19,,\n" for n, v in enumerate(values))
    return (
        f"Name,Sport,Date,Start time,Duration,\n{name},RUNNING,03-04-2023,09:00:00,00:00:04,\n"
        "Sample rate,Time,HR (bpm),Speed (km/h),Pace (min/km),Power (W),\n" + "".join(rows)
    )


def list_nightscout_entries(values):
    """The API lists the newest entry first."""
    dates = range(1_700_000_000_000, 2_000_000_000_000, 300_000)
    pairs = zip(dates, values, strict=False)
    return [{"type": "sgv", "date": date, "sgv": value} for date, value in pairs][::-1]


def make_nightscout(values):
    return json.dumps(list_nightscout_entries(values))
