"""LibreView exports. Their names are translated, but their columns keep their order."""

import numpy as np

from cotd._utils.names import format_key
from cotd.errors import DataError
from cotd.io.formats.sensors.clocks import parse_timestamps
from cotd.io.formats.sensors.device_file import CELL_BREAK, DeviceFile, find_column
from cotd.io.formats.sensors.glucose.readings import (
    UNIT,
    VENDOR_FILE_NAME,
    read_exports,
    read_glucose,
)
from cotd.io.formats.sensors.recordings import DeviceReader, Recording
from cotd.io.person import Person
from cotd.io.readings import Readings, Request

LIMITS = {"mg/dL": (40.0, 500.0), "mmol/L": (2.2, 27.8)}
HEADER = f"Historic Glucose|{UNIT}"
# A header with two glucose columns, above a row with a time and a record type. These follow a
# device and a serial number or, from the reader's desktop software, a row number.
TRANSLATED_START = (
    rf"{UNIT}\)?{CELL_BREAK}[^,;\t\n]+{UNIT}.*\s+(?:[^,;\t\n]+[,;\t]){{1,2}}"
    rf'"?[-./\d]+[ T][\d:]+(?: [AP]M)?{CELL_BREAK}\d{CELL_BREAK}'
)
HEAD_PATTERN = rf"""(?im)Historic Glucose|^"?FreeStyle\W{{1,2}}Libre|{TRANSLATED_START}""".encode()


def read(request: Request) -> Readings:
    request.notes.add_info("used the sensor's regular readings, and not scans, strips or notes")
    reader = DeviceReader(
        parse_file, find_person, alias_prefix="cgm", private_file_name=VENDOR_FILE_NAME
    )
    return read_exports(request, reader, step_minutes=[15, 5])


def find_person(file: DeviceFile) -> Person:
    header = file.require_line(HEADER, "glucose column")
    rows = [line.list_filled_cells(header.delimiter) for line in file.list_lines_before(header)]
    # The reader's desktop software writes the name, and then perhaps "# " and a patient number.
    if len(rows) > 1 and rows[-1][0].startswith("#"):
        return Person(rows[-2][0], identifier=rows[-1][0])
    if len(rows) == 1 and len(rows[0]) == 1:
        return Person.from_subject_field(rows[0][0])
    # The title row ends with the account's name. In a clinic's export, the last row above the
    # header has the patient's name and birth date.
    return Person(*rows[-1][:2]) if len(rows) > 1 else Person(*(row[-1] for row in rows))


def parse_file(file: DeviceFile) -> list[Recording]:
    """Only the rows of record type 0 are the sensor's regular readings."""
    header = file.require_line(HEADER, "glucose column")
    names = header.split_cells()
    value = find_column(names, "^historic glucose") or find_column(names, UNIT) or names[0]
    time, kind = find_column(names, "^device timestamp$"), find_column(names, "^record type$")
    if not (time and kind):
        if (index := names.index(value)) < 2:
            raise DataError(f"{file.title} has too few columns for a LibreView export")
        time, kind = names[index - 2 : index]
    sheet = file.read_rows(header, header.delimiter, names, [], used=[kind, time, value])
    codes, types = sheet.factorize_column(kind, format_key)
    sheet = sheet.filter_rows(np.array([text == "0" for text in [*types, ""]])[codes])
    values = read_glucose(file, sheet, value, LIMITS)
    times = parse_timestamps(sheet, [time], file.options)
    return [Recording(times, None, values, sheet)]
