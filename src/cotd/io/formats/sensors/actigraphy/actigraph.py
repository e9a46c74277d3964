"""ActiGraph CSV files from ActiLife: counts for each epoch, or raw acceleration.

The banner, the column names and the timestamps are each optional.
"""

import re
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from cotd.errors import DataError, format_count, format_list
from cotd.io.formats.channel import Channel
from cotd.io.formats.sensors.actigraphy.channels import find_actilife_channel
from cotd.io.formats.sensors.clocks import build_regular_times, parse_start, read_epoch_times
from cotd.io.formats.sensors.device_file import CELL_BREAK, DeviceFile, Line, find_column
from cotd.io.formats.sensors.recordings import DeviceReader, Recording
from cotd.io.parsing.dates import SECOND
from cotd.io.parsing.times import Times
from cotd.io.sheet import Origin, Sheet

BANNER = "File Created By ActiGraph"
HEADER = rf"^\W*(date{CELL_BREAK})?(time|timestamp|epoch){CELL_BREAK}(axis ?1|accelerometer x)\b"
_OTHER_COLUMN = r"(axis ?\d|steps|hr|lux|vm|(vector|incl|acceler|gyro|magnet|temp)[\w .]*)?"
HEAD_PATTERN = rf'(?im){BANNER}|{HEADER}({CELL_BREAK}{_OTHER_COLUMN})*"?\r?$'.encode()
TIME_COLUMN = r"^(date|time|epoch|(date ?)?time ?(stamp)?)$"
POSTURES = [f"inclinometer {name}" for name in ("off", "standing", "sitting", "lying")]
# The columns that follow axis1, by their bit in the banner's mode.
MODE_BITS = {4: ["axis2"], 8: ["axis3"], 1: ["steps"], 2: ["hr"], 16: ["lux"], 32: POSTURES}


@dataclass(frozen=True)
class Banner:
    last_line: Line | None = None
    text: str = ""

    def find_field(self, pattern: str) -> str:
        match = re.search(pattern, self.text, re.IGNORECASE)
        return match[1].strip() if match else ""

    def get_stride(self) -> float | None:
        period = self.find_field(r"Period \(hh:mm:ss\) (\d+:\d+:\d+)") or "0:0:0"
        hours, minutes, seconds = map(int, period.split(":"))
        rate = int(self.find_field(r"at (\d+) Hz") or 0)
        return (hours * 3600 + minutes * 60 + seconds) * SECOND or (SECOND / rate if rate else None)

    def get_date_order(self) -> str | None:
        """The download date takes precedence, since files exist whose declared order is wrong."""
        numbers = self.find_field(r"Download Date (\d\d?\D\d\d?)\D")
        first, second = map(int, re.findall(r"\d+", numbers) or "00")
        if max(first, second) > 12:
            return "dmy" if first > 12 else "mdy"
        return {"d": "dmy", "m": "mdy", "y": "ymd"}.get(self.find_field(r"format ([dmy])").lower())


def parse_file(file: DeviceFile) -> list[Recording]:
    banner = _read_banner(file)
    first = next(file.iterate_lines(banner.last_line), None) if banner.text else None
    if not banner.text:
        first = file.require_line(HEADER, "ActiLife banner or column names")
    if first is None:
        raise DataError(f"{file.title} has no readings")
    names, above = first.split_cells(), first
    if not any(map(find_actilife_channel, names)):
        names = _infer_names(first.split_cells(), banner, file)
        above = banner.last_line or first
    time_columns = [name for name in names if find_column([name], TIME_COLUMN)]
    others = [name for name in names if name and name not in time_columns]
    channels = {n: find_actilife_channel(n) or Channel(n, is_optional=True) for n in others}
    if (banner.get_stride() or SECOND) < SECOND:  # some versions name raw columns Axis1 to Axis3
        raw = {n: find_actilife_channel(f"accelerometer{a}") for n, a in zip(others, "xyz")}  # noqa: B905
        channels |= {n: each for n, each in raw.items() if each and channels[n].unit == "counts"}
    numeric = [name for name, channel in channels.items() if channel.is_requested(file.options)]
    sheet = file.read_rows(above, first.delimiter, names, numeric)
    times, stride = _read_times(file, sheet, time_columns, banner, above)
    values = {channels[name]: each for name, each in file.read_numbers(sheet, numeric).items()}
    unused = [channel.name for name, channel in channels.items() if name not in numeric]
    if unused:
        file.notes.add_info(f"did not read {format_list(unused)}; include (--include) adds them")
    return [Recording(times, stride, values, sheet, unused=unused)]


def _read_banner(file: DeviceFile) -> Banner:
    if file.find_line(BANNER) is None:
        return Banner()
    last = file.require_line(r"^\W*-{10,}\W*$", "line of dashes that ends the banner")
    return Banner(last, "\n".join(line.text for line in file.list_lines_before(last)))


def _infer_names(cells: list[str], banner: Banner, file: DeviceFile) -> list[str]:
    """Name the columns of a file without column names, from its first row and its mode."""
    while cells and not cells[-1]:  # a spreadsheet pads rows to the banner's width
        cells = cells[:-1]
    is_time = [bool(re.search(r"\d:\d\d|\d[-./]\d+[-./]\d", cell)) for cell in cells[:2]]
    time_names = [[], ["timestamp"], ["date", "time"]][sum(is_time)]
    column_count = len(cells) - len(time_names)
    mode = int(banner.find_field(r"Mode = (\d+)") or 0)
    names = ["axis1", *(name for bit, group in MODE_BITS.items() if mode & bit for name in group)]
    layouts = [names, [*names, "vm"]]
    if mode & 32:
        layouts.append([*names[: -len(POSTURES)], "inclinometer"])
    if (banner.get_stride() or SECOND) < SECOND:
        layouts = [[f"accelerometer {axis}" for axis in "xyz"]]
    for layout in layouts:
        if len(layout) == column_count:
            return time_names + layout
    problem = f"{file.title} has {format_count(column_count, 'column')} of values"
    expected = f"mode {mode} has {format_list(layouts[0], 12)}"
    raise DataError(f"{problem}, but {expected}. Export it with column headers")


def _read_times(
    file: DeviceFile, sheet: Sheet, names: list[str], banner: Banner, header: Line
) -> tuple[Times, float | None]:
    stride, order = banner.get_stride(), banner.get_date_order()
    if names and _has_complete_timestamps(sheet, names, stride):
        if str(sheet.table[names[-1]][0].as_py()).endswith("Z"):  # local time, despite the Z
            columns = {name: pc.utf8_rtrim(sheet.table[name], "Z") for name in names}
            sheet = replace(sheet, table=pa.table(columns))
        times, row_stride = read_epoch_times(sheet, names, file.options, order)
        return times, row_stride or stride
    if stride is None:
        raise DataError(f"{file.title} has no timestamps, and no epoch period or sample rate")
    date = banner.find_field(r"Start Date ([-\w./ ]+)")
    text = f"{date} {banner.find_field(r'Start Time ([\w:. ]+)')}"
    start = parse_start(text, Origin(file.title, 1, 4), file.options, order)
    return build_regular_times(start, file.count_samples(sheet, header.number), stride), stride


def _has_complete_timestamps(sheet: Sheet, names: list[str], stride: float | None) -> bool:
    """A spreadsheet drops the seconds or the date of a timestamp; the banner then gives them."""
    rows = [" ".join(map(str, row.values())) for row in sheet.table.select(names)[:3].to_pylist()]
    has_date = re.search(r"\d[-./]\w+[-./]\d", rows[0])
    return stride is None or bool(has_date and len(set(rows)) == len(rows))


read = DeviceReader(parse_file)
