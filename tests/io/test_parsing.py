"""Text encodings and number notations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import cotd
from cotd.io import files

INPUTS = Path(__file__).parents[1] / "inputs"


@pytest.mark.parametrize("row_count", [2, 5000])
@pytest.mark.parametrize(
    ("encoding", "channel", "minus"),
    [
        ("utf-8", "PaO₂", "\u2212"),
        ("utf-8", "PaO2", "-"),
        ("utf-8", "encoding: cp1252 ₂", "\u2212"),
        ("utf-8-sig", "PaO₂", "\u2212"),
        ("utf-16", "PaO₂", "\u2212"),
        ("cp1252", "Größe µ €", "\u2013"),
    ],
)
def test_encodings(encoding, channel, minus, row_count, write):
    rows = "".join(f"a,{time},90,{minus}1.5\n" for time in range(row_count))
    records = cotd.read(write(f"id,time,{channel},be\n{rows}", encoding=encoding))
    assert records.channels == [channel, "be"]
    assert records.rows.tolist() == [[90, -1.5]] * row_count


@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")))
def test_valid_utf8_is_unchanged(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("text") / "data.csv"
    path.write_bytes(text.encode())
    assert files.read_utf8(path) == text.encode()


def test_undecodable_bytes_are_rejected(tmp_path):
    (tmp_path / "data.csv").write_bytes(b"id,time,\x81\x8d\n")
    with pytest.raises(cotd.DataError, match="UTF-8, UTF-16 or Windows-1252"):
        cotd.read(tmp_path / "data.csv")


@pytest.mark.parametrize("name", ["minus-sign.csv", "brackets.csv", "thousands-points.xlsx"])
def test_number_notations(name):
    records = cotd.read(INPUTS / name, id="stay", time="charttime", covariates=["ward"])
    assert records.channels == ["heart_rate", "temp", "base_excess", "urine"]
    assert records.rows[:3, 1:].T.tolist() == [
        [36.9, 36.7, 37.5],
        [-0.1, -0.9, -4.1],
        [1919, 926, 1870],
    ]
    assert not np.isnan(records.rows).any()


@pytest.mark.parametrize(
    "text", ["(0.1)", "0.1-", "( 0,1 )", "\u22120.1", "\u20130.1", "1e\u22121-"]
)
def test_negative_notations(text):
    assert cotd.read(pd.DataFrame({"be": [text, "2"]})).rows.ravel().tolist() == [-0.1, 2]


@pytest.mark.parametrize("text", ["(0.1", "-0.1-", "(-0.1)", "3-5", "10²"])
def test_other_notations_are_unreadable(text):
    with pytest.warns(cotd.DataWarning, match="1 unreadable cell"):
        records = cotd.read(pd.DataFrame({"be": ["1", text, "2"]}))
    assert_array_equal(records.rows.ravel(), [1, np.nan, 2])


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", None])
def test_decimal_comma_applies_to_text_cells_only(suffix, tmp_path):
    table = pd.DataFrame({"temp": ["36,9", "37"], "urine": ["1.919", "926"], "dose": [1.919, 2.5]})
    source = tmp_path / f"data{suffix}" if suffix else table
    if suffix:
        (table.to_excel if suffix == ".xlsx" else table.to_parquet)(source, index=False)
    assert cotd.read(source).rows.tolist() == [[36.9, 1919, 1.919], [37, 926, 2.5]]


def test_a_numeric_cell_among_text_keeps_its_value(tmp_path):
    pd.DataFrame({"dose": [1.919, "36,9", "-"]}).to_excel(tmp_path / "data.xlsx", index=False)
    assert_array_equal(cotd.read(tmp_path / "data.xlsx").rows.ravel(), [1.919, 36.9, np.nan])


def test_seconds_since_midnight_are_not_spreadsheet_dates():
    records = cotd.read(pd.DataFrame({"time": 36_000 + np.arange(5) / 50, "hr": 60}))
    assert (records.step, records.clock.has_timestamps) == (0.02, False)


def test_spreadsheet_errors_and_a_units_row_are_not_classes(write):
    with pytest.warns(cotd.DataWarning, match="without an id"):
        labels = cotd.read_labels(write("id,died\n,0/1\na,1\nb,#DIV/0!\nc,0\n"))
    assert labels.to_dict() == {"a": 1, "b": None, "c": 0}
    with pytest.raises(cotd.DataError, match="no row with an id"):
        cotd.read_labels(write("id,died\n"))


@pytest.mark.parametrize("delimiter", [";", "\t"])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_decimal_commas_are_not_delimiters_below_unknown_names(delimiter, channel_count, write):
    names = [f"Kanal {index}" for index in range(channel_count)]
    rows = [[f"13.03.2023 09:0{n}", *[f"5,{n}"] * channel_count] for n in range(1, 4)]
    records = cotd.read(write("\n".join(map(delimiter.join, [["Zeitpunkt", *names], *rows]))))
    assert (records.channels, records.rows[:, 0].tolist()) == (names, [5.1, 5.2, 5.3])
