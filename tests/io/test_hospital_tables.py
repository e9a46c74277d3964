"""Dictionaries, text values, infusions, stays, units and coverage."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cotd
from cotd.cli import main

NAN = np.nan
ITEMS = (
    "itemid,label\n1,Heart Rate\n2,Rhythm\n3,Norepinephrine\n4,Glucose\n5,Glucose\n6,Contact name\n"
)
STAYS = """subject_id,hadm_id,stay_id,intime,outtime
7,70,700,2150-01-01 08:00,2150-01-01 12:00
7,70,701,2150-01-03 08:00,2150-01-03 10:00
"""
CHART = """subject_id,stay_id,charttime,itemid,value,valuenum,valueuom
7,700,2150-01-01 08:10,1,80,80,bpm
7,700,2150-01-01 08:10,2,Sinus,,
7,700,2150-01-01 10:10,2,AF,,
7,700,2150-01-01 10:20,2,sinus,,
7,701,2150-01-03 08:10,1,90,90,bpm
7,701,2150-01-03 09:10,2,AF,,
"""
INPUTS = """subject_id,stay_id,starttime,endtime,storetime,itemid,amount,amountuom,rate,rateuom
7,700,2150-01-01 08:30,2150-01-01 10:00,2150-01-01 10:05,3,9,mg,6,mg/hour
7,700,2150-01-01 09:00,2150-01-01 09:30,2150-01-01 10:06,3,3,mg,100,mcg/min
7,700,2150-01-01 11:30,2150-01-01 14:00,2150-01-01 14:05,3,5,mg,2,mg/hour
"""
LABS = """subject_id,hadm_id,charttime,itemid,valuenum,valueuom
7,,2150-01-01 09:15,4,100,mg/dL
7,70,2150-01-03 09:15,4,120,mg/dL
7,,2150-01-02 09:15,4,999,mg/dL
8,,2150-01-01 09:15,4,999,mg/dL
7,70,2150-01-03 08:15,5,30,mg/dL
"""


@pytest.fixture
def options(write):
    return {
        "records": write(STAYS, "stays.csv"),
        "dictionary": write(ITEMS, "items.csv"),
        "step": "1h",
    }


def make_long_table(rows):
    return pd.DataFrame(rows, columns=["time", "channel", "value", "unit"]).assign(id="a")


def test_a_dictionary_names_items_and_text_becomes_indicators(write, options):
    records = cotd.read(write(CHART), **options)
    assert records.channels == ["Heart Rate", "Rhythm=AF", "Rhythm=Sinus"]
    assert_array_equal(records["700"].rows, [[80, 0, 1], [NAN] * 3, [NAN, 1, 1]])
    assert (records.units, records.subjects.tolist()) == ({"Heart Rate": "bpm"}, ["7", "7"])
    for names in (["Rhythm"], ["2"], ["Rhythm=AF", "Rhythm=Sinus"]):
        assert cotd.read(write(CHART), channels=names, **options).channels == records.channels[1:]
    # The saved options need no dictionary, and give every indicator.
    new = cotd.read(write("".join(CHART.splitlines(True)[n] for n in (0, 5, 6))), like=records)
    assert_array_equal(new.rows, [[90, NAN, NAN], [NAN, 1, 0]])


def test_free_text_is_not_a_channel(write, options):
    with pytest.warns(cotd.DataWarning, match="free text.*'Contact name'"):
        records = cotd.read(write(CHART + "7,700,2150-01-01 08:10,6,Maria,,\n"), **options)
    assert "Maria" not in str([records.channels, records.notes, records.options])


@pytest.mark.parametrize("scale", [["none", "mild", "severe"], {"None": 0, "mild": 1, "severe": 2}])
def test_an_order_makes_a_scale(scale):
    texts = ["Severe", "None", "mild", "unsure"]
    wide = pd.DataFrame({"time": range(4), "pain": texts})
    for table in (wide, wide.melt("time")):
        with pytest.warns(cotd.DataWarning, match="'unsure'"):
            assert_array_equal(cotd.read(table, scales={"pain": scale}).rows[:, 0], [2, 0, 1, NAN])


def test_a_rate_is_held_over_its_interval_and_zero_outside(write, options):
    records = cotd.read(write(INPUTS), **options)
    assert (records.lengths.tolist(), records.units) == ([4, 2], {"Norepinephrine": "mg/hour"})
    assert_allclose(records.rows[:, 0], [3, 9, 0, 1, 0, 0])
    assert_array_equal(
        cotd.read(write(INPUTS), like=records, records=options["records"]).rows, records.rows
    )
    with pytest.warns(cotd.DataWarning, match="kept empty: '701'"):
        amounts = cotd.read(write(INPUTS), value="amount", **options)
    assert_allclose(amounts["700"].rows[:, 0], [3, 9, NAN, 1])


@pytest.mark.parametrize("key", [None, "stay_id", "hadm_id"])
def test_rows_join_to_stays_by_subject_and_time(key, write, options):
    with pytest.warns(cotd.DataWarning, match="left out 2 that lie in no record"):
        records = cotd.read(write(LABS), id=key, **options)
    assert records.channels == ["Glucose (4)", "Glucose (5)"]
    assert_array_equal(records.to_array(), [[[NAN, 100], [NAN, NAN]], [[NAN, 120], [30, NAN]]])


def test_tables_with_different_columns_are_read_together(write, options, capsys):
    paths = [write(text, f"{index}.csv") for index, text in enumerate([CHART, INPUTS, LABS])]
    with pytest.warns(cotd.DataWarning, match="in no record"):
        records = cotd.read(paths, **options)
    frame = records["700"].to_frame().groupby("channel")["value"].sum()
    assert_allclose(frame[["Heart Rate", "Norepinephrine", "Glucose (4)"]], [80, 13, 100])
    flags = [part for name, value in options.items() for part in (f"--{name}", str(value))]
    main(["inspect", *map(str, paths), *flags, "--scales", "Rhythm=Sinus,AF"])
    output = capsys.readouterr().out
    assert output.index("Rhythm ") < output.index("Norepinephrine") and "50%" in output


@pytest.mark.parametrize(
    ("unit", "other_unit", "value", "expected"),
    [
        ("°C", "°F", 98.6, 37),
        ("C", "deg F", 212, 100),
        ("mmHg", "kPa", 10, 75.006),
        ("kg", "lbs", 100, 45.359),
        ("cm", "Inch", 10, 25.4),
        ("mg/dL", "G/L", 1, 100),
        ("units/hour", "units/min", 1, 60),
    ],
)
def test_known_units_are_converted(unit, other_unit, value, expected):
    table = make_long_table([(0, "x", value, other_unit), (1, "x", 1, unit), (2, "x", 2, unit)])
    records = cotd.read(table)
    assert_allclose(records.rows[:, 0], [expected, 1, 2], 1e-4)
    assert records.units == {"x": unit}
    assert_allclose(cotd.read(table[:1], like=records).rows, [[expected]], 1e-4)


def test_units_selects_the_unit_of_merged_channels():
    table = pd.DataFrame({"time": [0, 1], "temp (°F)": [212, NAN], "temp (°C)": [NAN, 37]})
    records = cotd.read(table, rename=dict.fromkeys(table.columns[1:], "t"), units={"t": "°C"})
    assert_allclose(records.rows[:, 0], [100, 37])


@pytest.mark.parametrize("factors", [{"glucose": {"mmol/L": 18}}, ["glucose:mmol/l=18"]])
def test_other_units_need_a_factor(factors):
    table = make_long_table(
        [(0, "glucose", 90, "mg/dL"), (1, "glucose", 5, "mmol/L"), (2, "glucose", 6, "mmol/L")]
    )
    for extra in ({}, {"units": {"glucose": "mg/dL"}}):
        with pytest.raises(cotd.DataError, match="unit_factors"):
            cotd.read(table, **extra)
    records = cotd.read(table, unit_factors=factors)
    assert (records.rows[:, 0].tolist(), records.units) == ([90, 90, 108], {"glucose": "mg/dL"})


def test_min_coverage_keeps_common_channels(write, options):
    records = cotd.read(write(CHART), min_coverage=0.6, **options)
    assert records.channels == ["Heart Rate", "Rhythm=AF"]
    assert cotd.read(write(CHART), like=records).channels == records.channels
    assert cotd.read(write(CHART), min_coverage=0.6, until="1h", **options).channels == [
        "Heart Rate"
    ]
    with pytest.raises(cotd.DataError, match=r"highest coverage is 0\.5"):
        cotd.read(write(INPUTS), min_coverage=0.6, **options)


@pytest.mark.filterwarnings("ignore::cotd.DataWarning")
@pytest.mark.parametrize("rate", ["", "see note"])
def test_an_infusion_without_a_rate_is_missing_but_a_bolus_changes_nothing(write, rate):
    rows = [("00:00", "02:00", 4), ("01:10", "01:11", rate), ("03:00", "05:00", rate)]
    rows += [(f"{hour:02}:00", f"{hour + 1:02}:00", 2) for hour in range(5, 15)]
    lines = [
        f"1,2023-03-13 {start},2023-03-13 {end},propofol,{value}\n" for start, end, value in rows
    ]
    path = write("stay_id,starttime,endtime,drug,rate\n" + "".join(lines))
    records = cotd.read(path, variable="drug", value="rate", step="1h")
    np.testing.assert_array_equal(records.rows[:6, 0], [4, 4, 0, np.nan, np.nan, 2])


def test_mimic_iv_infusions_add_up_to_their_amounts(public):
    icu = public / "mimic-iv-demo/icu"
    records = cotd.read(
        icu / "inputevents.csv.gz", dictionary=icu / "d_items.csv.gz", id="stay_id", step="1h"
    )
    events = pd.read_csv(icu / "inputevents.csv.gz").query("itemid == 225158 and rate > 0")
    assert records.units["NaCl 0.9%"] == "mL/hour"
    total = records.rows[:, records.channels.index("NaCl 0.9%")].sum()
    assert total == pytest.approx(events["amount"].sum(), rel=1e-3)


def test_a_time_column_whose_first_rows_are_at_midnight_is_not_a_date():
    times = pd.date_range("2023-03-13", periods=900, freq="h")
    charted = times.where(times >= times[400], times.normalize())
    table = pd.DataFrame({"charttime": charted, "storetime": times + pd.Timedelta("3h"), "k": 4})
    assert cotd.read(table, step="1h").options.time == "charttime"


def test_items_without_a_dictionary_are_not_averaged_together():
    table = pd.DataFrame(
        {"stay_id": 1, "time": 0, "itemid": [220045, 220210], "valuenum": [80, 16]}
    )
    records = cotd.read(table, step=1)
    assert (records.channels, records.rows.tolist()) == (["220045", "220210"], [[80, 16]])
    assert cotd.read(table, step=1, exclude=["itemid"]).rows.tolist() == [[48]]


def test_a_long_table_may_follow_a_wide_one():
    wide = pd.DataFrame({"stay_id": [1], "time": 0, "hr": 80})
    long = pd.DataFrame({"stay_id": [1], "time": 0, "itemid": 50912, "valuenum": 1.5})
    dictionary = pd.DataFrame({"itemid": [50912], "label": "Creatinine"})
    records = cotd.read([wide, long], dictionary=dictionary, step=1)
    assert (records.channels, records.rows.tolist()) == (["Creatinine", "hr"], [[1.5, 80]])


def test_a_procedures_duration_is_not_a_value_at_its_start():
    start = pd.Timestamp("2023-03-13") + pd.to_timedelta([0, 3, 0], "h")
    end = start + pd.to_timedelta([2, 1, 4], "h")
    table = pd.DataFrame({"starttime": start, "endtime": end, "value": [120, 1, 30]})
    table = table.assign(item=["ventilation", "ventilation", "wait"], unit=["min", "hour", "min"])
    records = cotd.read(table, step="1h")
    assert records.rows.tolist() == [[1, 30], [1, 30], [0, 30], [1, 30]]
    assert cotd.read(table, like=records).rows.tolist() == records.rows.tolist()
