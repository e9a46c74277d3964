import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sensor_samples import WEARABLES, list_nightscout_entries, make_nightscout

import cotd

ENTRIES = list_nightscout_entries([100, 101, 102])
METER_ENTRY = {"type": "mbg", "date": 1_700_000_100_000, "mbg": 250}
DATES = [(e["date"], pd.Timestamp(e["date"], unit="ms").isoformat(), e["sgv"]) for e in ENTRIES]
LAYOUTS = {
    "array.json": json.dumps([METER_ENTRY, *ENTRIES, ENTRIES[0]], indent=2),
    "lines.json": "\n".join(map(json.dumps, [*ENTRIES, METER_ENTRY])),
    "api3.json": json.dumps({"status": 200, "result": ENTRIES}),
    "strings.json": json.dumps([e | {"sgv": str(e["sgv"])} for e in ENTRIES]),
    "mongo.json": "\n".join(
        json.dumps(e | {"date": {"$numberLong": str(e["date"])}}) for e in ENTRIES
    ),
    "dates.json": json.dumps([{"dateString": f"{text}Z", "sgv": v} for _, text, v in DATES]),
    "api.txt": "".join(f'"{text}Z"\t{date}\t{v}\t"Flat"\t"share2"\n' for date, text, v in DATES),
    "meter.csv": '"2023-11-14T22:30:00Z",1700001000000,,,"meter"\n'
    + "".join(f'"{text}Z",{date},{v},"Flat","share2"\n' for date, text, v in DATES),
    "rounded.csv": "_id,date,dateString,sgv\n"
    + "".join(f"a,1.7E+12,{text}Z,{value}\n" for _, text, value in DATES),
}


def test_nightscout_json():
    records = cotd.read(WEARABLES / "nightscout_entries.json")
    assert records.rows.ravel().tolist() == list(range(100, 105))
    assert (records.step, records.units) == (pd.Timedelta("5min"), {"glucose": "mg/dL"})


def test_nightscout_csv():
    records = cotd.read(WEARABLES / "nightscout_epoch.csv", timezone="Europe/Berlin")
    assert records.rows.ravel().tolist() == list(range(100, 108))
    assert str(records.to_frame()["time"][0]) == "2023-11-14 23:13:20+01:00"


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_nightscout_layouts(name, encoding, write):
    records = cotd.read(write(LAYOUTS[name], name, encoding))
    assert records.rows.ravel().tolist() == [100, 101, 102]
    assert str(records.to_frame()["time"][0]) == "2023-11-14 22:13:20+00:00"


def test_status_codes_are_not_readings(write):
    with pytest.warns(cotd.DataWarning, match="1 value under 39 mg/dL"):
        records = cotd.read(write(make_nightscout([100, 5, 39]), "a.json"))
    assert_array_equal(records.rows.ravel(), [100, np.nan, 39])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "date,sgv\n1.7E+12,100\n1.7E+12,101\n", "spreadsheet rounded the dates"),
        ("a.json", make_nightscout([100, 101])[:-9], "as JSON"),
    ],
)
def test_a_damaged_export_is_a_clear_error(name, text, message, write):
    with pytest.raises(cotd.DataError, match=message):
        cotd.read(write(text, name))


def test_utc_offsets_follow_their_entries(write):
    lines = ["dateString,sgv", *["2023-03-27T00:30:00+0200,120"] * 2]
    lines += ["2023-03-26T12:00:00+0200,110", "2023-03-25T23:30:00+0100,100"]
    records = cotd.read(write("\n".join(lines)), step="1d")
    assert records.rows.ravel().tolist() == [100, 110, 120]
