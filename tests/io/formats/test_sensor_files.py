"""What every sensor format shares: detection, resaved files and size limits."""

import csv
import gzip
import io
import re
import zipfile

import openpyxl
import pandas as pd
import pytest
from sensor_samples import WEARABLES, make_actiwatch, make_biobank, make_polar_flow

import cotd
from cotd.io import file_limits
from cotd.io.formats import group_files, heads

FILE_FORMATS = {
    "actigraph_counts.csv": "actigraph",
    "actiwatch.AWD": "awd",
    "actiwatch_header.csv": "actiwatch",
    "biobank_timeseries.csv": "biobank",
    "dexcom_de_mmol.csv": "dexcom",
    "e4_ACC.csv": "empatica",
    "e4_HR.csv": "empatica",
    "libre_drift.csv": "libreview",
    "nightscout_epoch.csv": "nightscout",
    "polar_rr.txt": "polar",
}
TEXTS = {name: (WEARABLES / name).read_text(encoding="utf-8") for name in FILE_FORMATS} | {
    "french.csv": make_actiwatch([1, 2, 3], "fr", off_wrist=[1]).replace("\r", ""),
    "imputed.csv": make_biobank([1.5, 2, 3], imputed=[1]),
    "flow.csv": make_polar_flow([80, 81, 82]),
    "IBI.csv": "1700000000.000000, IBI\n1.265625,0.750000\n2.015625,0.750000\n",
    "EDA.csv": "1700000000.000000\n4.000000\n0.123\n1.204\n",
}


def split_rows(text):
    """Split as a spreadsheet does, which pads short rows and drops trailing zeros."""
    delimiter = ";" if ";" in text else ","
    rows = list(csv.reader(io.StringIO(text), delimiter=delimiter))
    width = max(map(len, rows))
    return [[convert_cell(cell) for cell in row] + [""] * (width - len(row)) for row in rows]


def convert_cell(cell):
    if not re.fullmatch(r" *-?\d+([.,]\d+)? *", cell):
        return cell
    number = float(cell.replace(",", "."))
    return int(number) if number.is_integer() else number


def resave_rows(text, delimiter, decimal=".", quoting=csv.QUOTE_MINIMAL):
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, quoting=quoting).writerows(
        [str(cell).replace(".", decimal) if type(cell) is float else cell for cell in row]
        for row in split_rows(text)
    )
    return output.getvalue()


def save_workbook(text):
    book, output = openpyxl.Workbook(), io.BytesIO()
    for row in split_rows(text):
        book.active.append(row)
    book.save(output)
    return output.getvalue()


RESAVERS = {
    "crlf with bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: f"{text}\n\n".encode(),
    "no final line break": lambda text: text.rstrip().encode(),
    "commas": lambda text: resave_rows(text, ",").encode("cp1252"),
    "quotes": lambda text: resave_rows(text, ",", quoting=csv.QUOTE_ALL).encode(),
    "semicolons": lambda text: resave_rows(text, ";", ",").encode("cp1252"),
    "unicode text": lambda text: resave_rows(text, "\t").encode("utf-16"),
    "workbook": save_workbook,
}


@pytest.mark.filterwarnings("ignore:glucose.*bound")
@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("variant", RESAVERS)
def test_a_resaved_file_reads_as_the_original(name, variant, write):
    path = write(TEXTS[name], name)
    expected = cotd.read(path)
    path = path.with_suffix(".xlsx") if variant == "workbook" else path
    path.write_bytes(RESAVERS[variant](TEXTS[name]))
    records = cotd.read(path)
    pd.testing.assert_frame_equal(records.to_frame(), expected.to_frame())
    assert records.units == expected.units


@pytest.mark.parametrize("name", ["e4_ACC.csv", "e4_HR.csv", "actiwatch_header.csv"])
@pytest.mark.parametrize("title", ["sep=,\n", "Session 1\n\n"])
def test_a_line_above_the_export_is_not_data(name, title, write):
    expected = cotd.read(write(TEXTS[name])).to_frame()
    pd.testing.assert_frame_equal(cotd.read(write(title + TEXTS[name])).to_frame(), expected)


@pytest.mark.parametrize(("line_break", "line"), [("\n", 4), ("\n\n", 7)])
def test_a_blank_line_among_untimed_samples_is_an_error(line_break, line, write):
    text = TEXTS["e4_HR.csv"]
    assert cotd.read(write(text.replace("\n", line_break))).rows.ravel().tolist() == [
        *range(70, 80)
    ]
    with pytest.raises(cotd.DataError, match=f"blank lines below data.csv line {line} .* NaN"):
        cotd.read(write(text.replace("72.00", "").replace("\n", line_break)))
    records = cotd.read(write(text.replace("72.00", "NaN").replace("\n", line_break)))
    assert records.rows[3:].ravel().tolist() == list(range(73, 80))


@pytest.mark.parametrize("name", ["e4_ACC.csv", "e4_HR.csv", "IBI.csv"])
@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#WERT!", "########"])
def test_a_formula_error_as_the_start_time_is_an_error(name, cell, write):
    first, _, rest = TEXTS[name].partition("\n")
    path = write(re.sub(r"[\d.]+", cell, first) + "\n" + rest, name)
    with pytest.raises(cotd.DataError, match=f"start time of .* to '{cell}'"):
        cotd.read(path)


@pytest.mark.parametrize("start", ["0", "unknown", ""])
def test_a_sessions_signal_without_a_start_time_is_an_error(start, write, tmp_path):
    write(TEXTS["EDA.csv"], "session/EDA.csv")
    write(TEXTS["e4_HR.csv"].replace("1700000000.000000", start), "session/HR.csv")
    with pytest.raises(cotd.DataError, match=r"HR\.csv has no start time"):
        cotd.read(tmp_path / "session")


@pytest.mark.parametrize("name", ["e4_ACC.csv", "e4_HR.csv", "IBI.csv", "EDA.csv"])
@pytest.mark.parametrize("start", ["0", "17000", "-", "", "2023-11-14"])
def test_a_renamed_signal_with_a_damaged_start_time_is_an_error(name, start, write):
    first, _, rest = TEXTS[name].partition("\n")
    with pytest.raises(cotd.DataError, match="no start time"):
        cotd.read(write(re.sub(r"[\d.]+", start, first) + "\n" + rest, "p1.csv"))


@pytest.mark.parametrize("start", ["unknown\n", ""])
def test_a_renamed_signal_with_a_word_or_no_line_for_its_start_is_an_error(start, write):
    with pytest.raises(cotd.DataError, match="no start time"):
        cotd.read(write(start + TEXTS["e4_HR.csv"].partition("\n")[2], "p1.csv"))


def test_a_blank_line_among_rr_intervals_is_an_error(write):
    with pytest.raises(cotd.DataError, match=r"blank lines below data\.csv line 6"):
        cotd.read(write(TEXTS["polar_rr.txt"].replace("836", "")), step="1s")


def test_a_blank_first_sample_is_an_error(write):
    with pytest.raises(cotd.DataError, match=r"blank lines below data\.csv line 2"):
        cotd.read(write(TEXTS["e4_HR.csv"].replace("70.00", "")))


def test_a_formula_error_is_not_a_header(write):
    with pytest.raises(cotd.DataError, match="no header row"):
        cotd.read(write("#DIV/0!\n70\n71\n72\n"))


def test_each_file_is_detected_from_its_contents(write):
    files = {
        write(TEXTS[name], f"{n}.csv"): kind for n, (name, kind) in enumerate(FILE_FORMATS.items())
    }
    groups = group_files(list(files))
    assert {file: name for name, group in groups.items() for file in group} == files


@pytest.mark.parametrize(
    "text",
    [
        "id,date,sgv\n1,1700000000000,100\n",
        "time,acc\n2023-03-13 09:00,1\n",
        "date,time,axis1,patient\n2023-03-13,09:00,1,a\n",
        "time,glucose,device\n2023-03-13 09:00,100,FreeStyle Libre\n",
        "Date,Time,Activity\n2023-03-13,09:00,1\n",
        "70\n71\n72\n73\n74\n",
        "value\n1.000000\n0.987654\n",
        "1.000000\n0.987654\n",
        "time,IBI\n1.5,0.75\n",
        "1700000000,70\n1700000001,71\n",
    ],
)
def test_a_similar_table_is_not_a_devices_export(text, write):
    assert list(group_files([write(text)])) == ["table"]


def test_detection_does_not_depend_on_the_order_of_the_files(write):
    text = "Time,Value\n3/13/2023 9:00:00 AM,70\n"
    files = [write(text, f"p{n}/{name}.csv") for n in (1, 2) for name in ("heartrate", "mood")]
    assert group_files(files) == {"fitabase": files[::2], "table": files[1::2]}


def test_detection_reads_only_the_start_of_a_file(write):
    assert len(heads.read_head(write("time,hr\n" + "1,70\n" * 10_000))) == heads.HEAD_BYTES


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".zip"])
def test_a_file_over_the_size_limit_is_refused(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(file_limits, "MAX_SENSOR_BYTES", 5000)
    path, content = tmp_path / f"HR{suffix}", (TEXTS["e4_HR.csv"] + "70\n" * 2000).encode()
    path.write_bytes(gzip.compress(content) if suffix.endswith(".gz") else content)
    if suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("BVP.csv", content)
    with pytest.raises(cotd.DataError, match="over the limit of 5,000 bytes"):
        cotd.read(path)


@pytest.mark.parametrize("name", [None, "empatica"])
def test_a_workbook_over_the_size_limit_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.setattr(file_limits, "MAX_WORKBOOK_BYTES", 5000)
    (path := tmp_path / "HR.xlsx").write_bytes(save_workbook(TEXTS["e4_HR.csv"]))
    with pytest.raises(cotd.DataError, match="over the limit of 5,000 bytes"):
        cotd.read(path, format=name)


@pytest.mark.filterwarnings("ignore::cotd.DataWarning")
@pytest.mark.parametrize("name", TEXTS)
def test_a_truncated_file_is_read_or_is_a_clear_error(name, write):
    text, layout = TEXTS[name], next(iter(group_files([write(TEXTS[name], name)])))
    for length in range(1, len(text), len(text) // 25 + 1):
        try:
            records = cotd.read(write(text[:length], name), format=layout)
        except cotd.DataError:
            continue
        assert len(records) == 1
