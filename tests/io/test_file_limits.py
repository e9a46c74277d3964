"""Refusing files past the stated limits, before they are parsed."""

import gzip
import struct
import tracemalloc
import zipfile

import pandas as pd
import pytest

import cotd
from cotd.io import file_limits, sources


def test_a_large_text_file_is_refused(write, monkeypatch):
    monkeypatch.setattr(file_limits, "MAX_TEXT_BYTES", 100)
    with pytest.raises(cotd.DataError, match="limit of 100 bytes"):
        cotd.read(write("time,hr\n" + "0,70\n" * 50))


def test_a_gzip_file_is_refused_before_it_is_expanded(tmp_path):
    path = tmp_path / "data.csv.gz"
    path.write_bytes(gzip.compress(b"time,hr\n") + gzip.compress(b"0,0\n" * 2_500_000) * 500)
    tracemalloc.start()
    with pytest.raises(cotd.DataError, match="limit of 200 times"):
        cotd.read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6


def test_a_workbook_is_refused_by_its_uncompressed_size(tmp_path, monkeypatch):
    monkeypatch.setattr(file_limits, "MAX_WORKBOOK_BYTES", 1000)
    with zipfile.ZipFile(path := tmp_path / "data.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", " " * 2000)
    with pytest.raises(cotd.DataError, match="limit of 1,000 bytes"):
        cotd.read(path)


def test_a_parquet_file_is_refused_by_its_metadata(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_CELLS", 10)
    pd.DataFrame({"time": range(6), "hr": 70}).to_parquet(path := tmp_path / "data.parquet")
    with pytest.raises(cotd.DataError, match="12 cells, over the limit of 10"):
        cotd.read(path)


def write_understated_archive(path, name, content, method=zipfile.ZIP_DEFLATED):
    """Write an archive whose only member declares 500 bytes."""
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr(name, content)
    data = bytearray(path.read_bytes())
    for offset in (22, data.rindex(b"PK\x01\x02") + 24):  # the local and the central header
        struct.pack_into("<I", data, offset, 500)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("name", [None, "empatica"])
def test_a_workbook_that_understates_its_size_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.setattr(file_limits, "MAX_WORKBOOK_BYTES", 1000)
    path = write_understated_archive(tmp_path / "a.xlsx", "xl/worksheets/sheet1.xml", " " * 2000)
    with pytest.raises(cotd.DataError, match="limit of 1,000 bytes"):
        cotd.read(path, format=name)


@pytest.mark.parametrize("name", ["BVP.csv", "export.xml", "steps-2023-03-13.json", "run.fit"])
@pytest.mark.parametrize(
    ("method", "message"), [(zipfile.ZIP_DEFLATED, "CRC"), (zipfile.ZIP_BZIP2, "not Deflate")]
)
def test_an_archive_that_understates_its_size_is_not_expanded(name, method, message, tmp_path):
    path = write_understated_archive(tmp_path / "a.zip", name, bytes(20_000_000), method)
    with pytest.raises(cotd.DataError, match=message):  # also loads the lazy imports
        cotd.read(path)
    tracemalloc.start()
    with pytest.raises(cotd.DataError, match=message):
        cotd.read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6
