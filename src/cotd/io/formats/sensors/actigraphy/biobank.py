"""UK Biobank acceleration time series, as the `accelerometer` package writes them."""

import re
from pathlib import Path

from cotd.io.formats.channel import Channel
from cotd.io.formats.sensors.clocks import build_regular_times, parse_start, read_epoch_times
from cotd.io.formats.sensors.device_file import CELL_BREAK, DeviceFile, find_column
from cotd.io.formats.sensors.recordings import DeviceReader, Recording
from cotd.io.parsing.dates import SECOND
from cotd.io.parsing.times import Times
from cotd.io.sheet import Origin

# Field 90004, and the package's first versions, have the times in the first column's name.
TIMED_NAME = r"acceleration \(mg\) - (.+?) - .+ - sampleRate = ([1-9]\d*) seconds"
# Some versions have "imputed" before "acc".
TIMED_HEADER = rf"time{CELL_BREAK}(imputed{CELL_BREAK})?acc\b"
HEADER = rf"^\W*({TIMED_HEADER}|{TIMED_NAME})"
HEAD_PATTERN = (
    rf"(?im)^\W*({TIMED_NAME}|(?={TIMED_HEADER})(.*\bimputed\b|.*\s+[^\n\[]+\[[\w/+-]+\]))"
).encode()
COMPANIONS = r"(?i)(summary\.json|-(epoch|nonWearBouts|stationary\w*)\.csv(\.gz)?)$"
ACCELERATION = Channel("acc", "mg")


def parse_file(file: DeviceFile) -> list[Recording]:
    header = file.require_line(HEADER, "'acc' or 'acceleration (mg)' column")
    names = header.split_cells()
    if match := re.fullmatch(TIMED_NAME, names[0], re.IGNORECASE):
        names[0] = ACCELERATION.name
    numeric = list(filter(None, names if match else names[1:]))
    sheet = file.read_rows(header, header.delimiter, names, numeric)
    times: Times
    stride: float | None
    if match:
        start = parse_start(match[1], Origin(file.title, 1, header.number), file.options)
        stride = int(match[2]) * SECOND
        times = build_regular_times(start, file.count_samples(sheet, header.number), stride)
    else:
        times, stride = read_epoch_times(sheet, names[:1], file.options)
    numbers = file.read_numbers(sheet, numeric)
    imputed = numbers.pop(find_column(numeric, "^imputed$") or "", None)
    first, *others = numbers
    values = {ACCELERATION: numbers[first]} | {Channel(name): numbers[name] for name in others}
    recording = Recording(times, stride, values, sheet)
    return [recording if imputed is None else recording.mask_rows(imputed > 0, "imputed", file)]


def name_record(_: Path, key: str) -> str:
    return re.sub(r"(?i)(?<=.)[-_/]timeSeries$", "", key)


read = DeviceReader(parse_file, name_record=name_record)
