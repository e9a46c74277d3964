"""ActiGraph AGD files: SQLite databases of counts for each epoch."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cotd._utils.ragged import Floats, Indices, Mask
from cotd.errors import DataError
from cotd.io import file_limits
from cotd.io.files import translate_read_errors
from cotd.io.formats.sensors.actigraphy.channels import find_actilife_channel
from cotd.io.formats.sensors.clocks import apply_timezone, estimate_stride
from cotd.io.formats.sensors.device_file import DeviceFile, find_column
from cotd.io.formats.sensors.recordings import DeviceReader, Recording
from cotd.io.parsing.dates import SECOND
from cotd.io.parsing.times import MICROSECOND, TimeKind, Times
from cotd.io.person import Person
from cotd.io.sheet import Origin, Sheet

HEAD_PATTERN = rb"\ASQLite format 3"
# .NET ticks count tenths of a microsecond from the year 1, here in local time.
TICKS_PER_MICROSECOND, TICKS_AT_1970 = 10, 621_355_968_000_000_000


@contextmanager
def _open_database(file: DeviceFile) -> Iterator[sqlite3.Connection]:
    file_limits.check_byte_count(file.title, file.path.stat().st_size, file_limits.MAX_SENSOR_BYTES)
    uri = f"file:{quote(str(file.path.absolute()))}?mode=ro&immutable=1"
    with (
        translate_read_errors(
            f"{file.title} as an AGD file", sqlite3.Error, TypeError, ValueError, OverflowError
        ),
        closing(sqlite3.connect(uri, uri=True)) as database,
    ):
        yield database


def _list_columns(database: sqlite3.Connection, table: str) -> list[str]:
    """Return no columns for a view, whose query the size limit would not bound."""
    query = """SELECT c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c
        WHERE t.type = 'table' AND t.name = ? COLLATE NOCASE"""
    return [name for (name,) in database.execute(query, [table]) if name.isalnum()]


def _read_settings(database: sqlite3.Connection) -> dict[str, str]:
    if not _list_columns(database, "settings"):
        return {}
    rows = database.execute("SELECT lower(settingName), settingValue FROM settings")
    return {name: str(value or "") for name, value in rows}


def find_person(file: DeviceFile) -> Person:
    with _open_database(file) as database:
        settings, birth_date = _read_settings(database), ""
        if (ticks := settings.get("dateofbirth", "")).isdigit() and int(ticks):
            birth_date = str(datetime.min + timedelta(microseconds=int(ticks) / 10))
    return Person.from_subject_field(settings.get("subjectname", ""), birth_date=birth_date)


def parse_file(file: DeviceFile) -> list[Recording]:
    with _open_database(file) as database:
        listed = _list_columns(database, "data")
        channels = {name: each for name in listed if (each := find_actilife_channel(name))}
        if not channels:
            raise DataError(f"{file.title} has no table 'data' of counts, so it is not an AGD file")
        names = [name for name, channel in channels.items() if channel.is_requested(file.options)]
        if not database.execute("SELECT 1 FROM data").fetchone():
            raise DataError(f"{file.title} has no readings")
        ticks, columns = _read_epochs(database, names)
        epoch = float(_read_settings(database).get("epochlength") or 0) * SECOND
        is_not_worn = _find_non_wear_rows(database, ticks)
    local = ((ticks - TICKS_AT_1970) // TICKS_PER_MICROSECOND).astype(float)
    sheet = Sheet(pa.table({}), [Origin(file.title, len(ticks))])
    times = apply_timezone(Times(local, TimeKind(True, MICROSECOND)), sheet, file.options)
    stride = epoch or estimate_stride(local)
    values = {channels[name]: each for name, each in zip(names, columns, strict=True)}
    unused = [channel.name for channel in channels.values()]
    recording = Recording(times, stride, values, sheet, unused=unused)
    return [recording.mask_rows(is_not_worn, "not worn", file)]


def _read_epochs(database: sqlite3.Connection, names: list[str]) -> tuple[Indices, list[Floats]]:
    """Return the ticks and the columns `names`.

    Each column is fetched as one string, since a Python object for each cell is slower and holds
    the interpreter lock. SQLite formats integers several times faster than floats.
    """
    cells = ["ifnull(dataTimestamp, '')"]
    cells += [f"iif({n} = CAST({n} AS INT), CAST({n} AS INT), quote({n}))" for n in names]
    query = f"SELECT {', '.join(f'group_concat({cell})' for cell in cells)} FROM data"
    texts = (text.replace("NULL", "nan") for text in database.execute(query).fetchone())
    ticks, *columns = (pc.split_pattern(pa.array([text]), ",").values for text in texts)
    return ticks.cast(pa.int64()).to_numpy(), [c.cast(pa.float64()).to_numpy() for c in columns]


def _find_non_wear_rows(database: sqlite3.Connection, ticks: Indices) -> Mask:
    """Mark the epochs in the non-wear bouts that ActiLife's wear time validation saved."""
    if (flag := find_column(_list_columns(database, "wtvBouts"), "^is.*wear")) is None:
        return np.zeros(len(ticks), bool)
    is_not_worn = flag if "non" in flag.lower() else f"NOT {flag}"
    bouts = database.execute(f"SELECT startTicks, stopTicks FROM wtvBouts WHERE {is_not_worn}")
    starts, stops = np.sort(np.array(bouts.fetchall(), np.int64).reshape(-1, 2), axis=0).T
    return np.searchsorted(starts, ticks, "right") > np.searchsorted(stops, ticks, "right")


read = DeviceReader(parse_file, find_person)
