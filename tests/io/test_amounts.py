"""Equal rows of amounts, and rates that are named like amounts."""

import numpy as np
import pandas as pd
import pytest

import cotd
from cotd.config import ReadOptions

DOSES = pd.DataFrame({"id": "a", "time": range(5), "dose": [1, 2, 3, 4, 5]})
# The dose at time 1 was given twice.
DOUBLE_DOSE = DOSES.iloc[[0, 1, 1, 2, 3, 4]]


@pytest.fixture(params=["wide", "long"])
def read_total(request):
    def reshape_table(table):
        keys = [name for name in table if name != "dose"]
        return table.melt(keys) if request.param == "long" else table

    return lambda *tables, **options: cotd.read(
        list(map(reshape_table, tables)), step=8, **options
    ).rows.item()


def test_two_equal_doses_are_both_counted_and_reported(read_total):
    with pytest.warns(cotd.DataWarning, match="counted 1 row .* row 2; .*repeated_rows='drop'"):
        assert read_total(DOUBLE_DOSE) == 17
    assert read_total(DOUBLE_DOSE, repeated_rows="drop") == 15


@pytest.mark.parametrize(
    "tables",
    [
        [DOUBLE_DOSE, DOUBLE_DOSE],
        [DOUBLE_DOSE[:4], DOUBLE_DOSE[1:]],
        [pd.concat([DOUBLE_DOSE[:4], DOUBLE_DOSE[1:]])],
        [pd.concat([DOUBLE_DOSE] * 2).sort_values("time")],
        [pd.concat([DOUBLE_DOSE] * 3).sort_values("time")],
    ],
)
def test_an_export_is_counted_once_with_its_two_equal_doses(tables, read_total):
    with pytest.warns(cotd.DataWarning, match="counted 1 row"):
        assert read_total(*tables) == 17


def test_two_tablets_at_every_time_are_both_counted(read_total):
    with pytest.warns(cotd.DataWarning, match="counted 5 rows"):
        assert read_total(pd.concat([DOSES.assign(dose=1)] * 2).sort_values("time")) == 10


def test_an_entrys_id_decides(read_total):
    assert read_total(DOUBLE_DOSE.assign(order_id=range(6))) == 17
    assert read_total(DOUBLE_DOSE.assign(order_id=[0, 1, 1, 2, 3, 4])) == 15
    assert read_total(DOUBLE_DOSE.assign(row_id=[0, 1, 1, 2, 3, 4])) == 15
    assert read_total(pd.concat([DOSES] * 2).assign(row_id=range(10))) == 15


def test_copies_are_reported():
    notes = cotd.read([DOSES, DOSES[3:]], step=8).notes
    assert "left out 2 rows that repeat an earlier row, at rows 0, 1" in notes


def test_a_repeated_epoch_of_steps_is_counted_once():
    assert cotd.read(DOUBLE_DOSE.rename(columns={"dose": "steps"}), step=8).rows.item() == 15


def test_an_infusion_in_two_exports_is_not_doubled():
    table = pd.DataFrame({"id": ["a"], "drug": "heparin", "start": 0, "end": 2, "rate": 5})
    records = cotd.read([table, table], variable="drug", value="rate", time="start", step=1)
    assert records.rows.ravel().tolist() == [5, 5]


def test_a_model_reads_equal_rows_as_in_training():
    records = cotd.read(DOSES, step=8)
    with pytest.warns(cotd.DataWarning, match="counted 1 row"):
        assert cotd.read(DOUBLE_DOSE, like=records).rows.item() == 17
    earlier = ReadOptions(**records.options.to_values() | {"repeated_rows": None})
    assert cotd.read(DOUBLE_DOSE, like=records.apply_options(earlier)).rows.item() == 15


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("basal_dose", 3),
        ("TempBasalDose", 3),
        ("infusion_rate_dose", 3),
        ("basal_dose (U)", 15),
        ("total_basal_dose", 15),
        ("bolus_dose", 15),
    ],
)
def test_a_basal_rate_is_averaged(name, expected):
    assert cotd.read(DOSES.rename(columns={"dose": name}), step=8).rows.item() == expected


def test_a_basal_rate_in_a_long_table_is_averaged():
    table = pd.concat([DOSES.assign(kind="basal"), DOSES.assign(kind="bolus")])
    assert cotd.read(table, variable="kind", value="dose", step=8).rows.tolist() == [[3, 15]]


@pytest.mark.parametrize("counter_count", [1, 2])
@pytest.mark.parametrize("is_long", [False, True])
def test_a_running_total_with_zeros_between_its_updates_is_not_summed(counter_count, is_long):
    index = np.arange(240)
    steps = np.where(index % 2, 0, 3000 * (1 + index // 2 % counter_count) + index)
    times = pd.date_range("2023-03-13", periods=len(index), freq="5min")
    table = pd.DataFrame({"time": times, "steps": steps})
    with pytest.warns(cotd.DataWarning, match="running total.*--aggregate steps=max"):
        records = cotd.read(table.melt("time") if is_long else table, step="1d")
    assert records.rows.item() == pytest.approx(steps.mean())
