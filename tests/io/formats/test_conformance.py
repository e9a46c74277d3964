import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from samples import SERIES
from sensor_samples import WEARABLES

import cotd
from cotd.cli import main
from cotd.io.formats import FORMATS

NAN = np.nan
EVERY_FORMAT = pytest.mark.parametrize("name", ["table", *FORMATS])


@EVERY_FORMAT
@pytest.mark.filterwarnings("ignore:no values to learn from in 'systolic")
def test_conformance(name, write_sample, quick, capsys):
    directory = write_sample(name)
    records = cotd.read(directory, format=name)
    assert_array_equal(records.to_array()[:, 0], SERIES)
    assert records.rows.dtype == float
    assert len(set(records.ids)) == len(records.subjects) == len(records.covariates) == 2
    assert all(type(text) is str for text in [*records.ids, *records.subjects, *records.channels])
    frame = records.to_frame()
    assert len(frame) == (~np.isnan(records.rows)).sum()
    assert not frame.duplicated(["id", "time", "channel"]).any()
    pd.testing.assert_frame_equal(cotd.read(directory).to_frame(), frame)
    pd.testing.assert_frame_equal(
        cotd.read(directory, like=quick(steps=1).fit(records)).to_frame(), frame
    )
    second = cotd.read(
        directory, records=pd.DataFrame({"id": records.ids[1:]}), until=2 * (records.step or 1)
    )
    assert_array_equal(second.to_array()[:, 0], SERIES[1:, :2])
    main(["inspect", str(directory)])
    assert "records     2" in capsys.readouterr().out


@EVERY_FORMAT
@pytest.mark.parametrize("content", [b"", b"nothing of use\n\x01\x02\x81\x00"])
def test_a_corrupt_file_is_a_clear_error(name, content, write_sample):
    directory = write_sample(name)
    for file in directory.rglob("*.*"):
        file.write_bytes(content)
    with pytest.raises(cotd.DataError):
        cotd.read(directory, format=name)


def test_ts_files_may_be_ragged_and_have_gaps(write):
    with pytest.warns(cotd.DataWarning, match="1 record with channels of unequal length"):
        records = cotd.read(write("@classLabel true 1 2\n@data\n1,?,3:4,5:2\n6:NaN:1\n", "a.ts"))
    assert_array_equal(records.rows, [[1, 4], [NAN, 5], [3, NAN], [6, NAN]])
    assert records.labels.tolist() == [2, 1]


def test_channels_of_unequal_length_are_reported():
    with pytest.warns(cotd.DataWarning, match=r"2 records .* 8, 4 values at .*ts_ragged.ts line 9"):
        records = cotd.read(WEARABLES / "ts_ragged.ts")
    assert_array_equal(records.to_array()[0, 1], [10, 20, 30, 40, NAN, NAN, NAN, NAN])


def test_a_pickled_array_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(cotd.DataError, match="plain NumPy arrays"):
        cotd.read(tmp_path / "a.npy")


def test_na_is_a_class_in_a_benchmark_file(write):
    records = cotd.read(write("@classLabel true NA EU\n@data\n1,2:NA\n3,4:EU\n5,6:?\n", "a.ts"))
    assert records.labels.tolist() == ["NA", "EU", None]
