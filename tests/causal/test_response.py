from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from treatment_families import PEAK, RESPONSE_FAMILIES, ResponseFamily
from treatments import compute_curve_errors

import cotd
from cotd.causal.doses import read_doses
from cotd.causal.history import Moments
from cotd.causal.individuals import measure_curve
from cotd.cli import main

FAMILY = ResponseFamily()
STRICT_FAMILY = RESPONSE_FAMILIES["The same, fixed, with sudden dips"]
pytestmark = pytest.mark.filterwarnings("ignore:.*fell outside:cotd.DataWarning")


@pytest.fixture(scope="module")
def small_cohort():
    return FAMILY.simulate_cohort(60, seed=1, length=48)[:2]


@pytest.fixture(scope="module")
def small_response(pressure_vae, small_cohort):
    return cotd.estimate_response(pressure_vae, *small_cohort, horizon=8)


@pytest.mark.parametrize(
    ("name", "peak"),
    [
        ("Stochastic trigger", PEAK),
        ("Stochastic trigger", 0),
        ("Fixed threshold, doses on any step", 0),
        ("30% gaps", PEAK),
        ("Heavy tails, short response", PEAK),
        ("Random walk, lasting response", PEAK),
        ("Threshold set by the unrecorded level", PEAK),
    ],
)
def test_recovers_the_curve_where_before_and_after_fails(pressure_vae, name, peak):
    family = RESPONSE_FAMILIES[name]
    records, doses, _ = family.simulate_cohort(200, 0, peak, length=64)
    response = cotd.estimate_response(pressure_vae, records, doses, horizon="12h")
    errors = compute_curve_errors(response, family, peak)
    assert errors["response"] < 0.2 < errors["unadjusted"]
    unaffected = response.curves.query("time <= 0 or channel == 'pulse'")
    assert unaffected["response"].abs().max() < 0.2 * PEAK
    is_detected = response.summary.eval("lower * upper > 0")
    assert is_detected.tolist() == [peak > 0, False]


@pytest.mark.parametrize("peak", [PEAK, 0])
def test_a_strict_rule_on_an_unrecorded_level_leaves_no_bias(pressure_vae, peak):
    records, doses, _ = STRICT_FAMILY.simulate_cohort(1000, 0, peak)
    response = cotd.estimate_response(pressure_vae, records, doses, horizon="12h")
    errors = compute_curve_errors(response, STRICT_FAMILY, peak)
    assert errors["response"] < 0.2 < errors["unadjusted"]
    assert response.summary.eval("lower * upper > 0").tolist() == [peak > 0, False]
    assert response.curves.query("time <= 0")["response"].abs().max() < 0.2 * PEAK
    assert "compared with smaller ones" in repr(response)


def test_a_strict_rule_with_equal_doses_warns(pressure_vae):
    records, doses, _ = replace(STRICT_FAMILY, dose_spread=0).simulate_cohort(100, 0)
    with pytest.warns(cotd.DataWarning, match="may be biased"):
        response = cotd.estimate_response(pressure_vae, records, doses, horizon="12h")
    assert "compared with smaller ones" not in repr(response)


def test_separates_two_treatments_between_steps(pressure_vae):
    records, doses, _ = FAMILY.simulate_cohort(400, 2, length=48)
    rng, values = np.random.default_rng(0), records.to_array()
    sedation = doses.sample(frac=0.6, random_state=0)  # follows most doses closely
    sedation["time"] += rng.uniform(0, 3, len(sedation))
    sedation["dose"] = rng.uniform(10, 50, len(sedation))
    for row in sedation.itertuples():
        values[row.id] -= 0.2 * row.dose * FAMILY.compute_curve(np.arange(48) - row.time)
    table = pd.concat([doses.assign(name="pressor"), sedation.assign(name="sedative")])
    records = cotd.Records.from_array(values, channels=records.channels, step="1h")
    summary = cotd.estimate_response(pressure_vae, records, table, horizon=10).summary
    assert summary["name"].tolist() == ["pressor", "pressor", "sedative", "sedative"]
    assert summary["size"][[0, 2, 3]].tolist() == pytest.approx([PEAK, -0.2, -0.2], rel=0.2)


def test_measures_each_subject(pressure_vae):
    family = ResponseFamily(size_spread=0.4, time_scale_spread=0.3)
    records, doses, truth = family.simulate_cohort(30, 0, 2 * PEAK, length=400)
    individuals = cotd.estimate_response(pressure_vae, records, doses, horizon=16).individuals
    table = individuals.query("channel == 'pressure' and doses >= 5").set_index("subject")
    assert table["size"].corr(truth["size"]) > 0.8
    assert table["time_to_peak"].corr(truth["time_scale"]) > 0.6
    assert (table["duration"] / truth["time_scale"]).median() == pytest.approx(9.8, rel=0.25)


def test_curve_measures():
    assert measure_curve(np.array([0, -2, -4, -3, -1.0])).tolist() == [-4, 2, 2.5]
    assert np.isnan(measure_curve(np.array([0, 2, 4, 4.0]))[2])


def test_an_immediate_response(pressure_vae, small_cohort, small_response):
    records, doses = small_cohort
    later = doses.assign(time=doses["time"] + 1)
    response = cotd.estimate_response(pressure_vae, records, later, horizon=7, immediate=True)
    assert response.curves["time"].tolist() == (small_response.curves["time"] - 1).tolist()
    np.testing.assert_allclose(response.curves["response"], small_response.curves["response"])


def test_history_ignores_later_values(small_cohort):
    records, _ = small_cohort
    moments, series = Moments(records, records.offsets + 20, 8), records.rows[:, 0].astype(float)
    changed = np.where(np.arange(len(series)) % 48 > 20, np.nan, series)
    np.testing.assert_allclose(moments.describe_channel(series), moments.describe_channel(changed))


def test_doses_in_a_channel(pressure_vae, small_cohort, small_response):
    records, doses = small_cohort
    values = np.pad(records.to_array(), [(0, 0), (0, 1), (0, 0)])
    values[doses["id"], 2, doses["time"]] = doses["dose"]
    records = cotd.Records.from_array(values, channels=[*records.channels, "drug"], step="1h")
    response = cotd.estimate_response(pressure_vae, records, "drug", horizon=8)
    assert set(response.curves["name"]) == {"drug"}
    np.testing.assert_allclose(
        response.curves["response"], small_response.curves["response"], atol=1e-3
    )


def test_dated_times_give_the_same_steps(small_cohort):
    records, doses = small_cohort
    (expected,), origin = (
        read_doses(doses, records, False),
        pd.Timestamp("2025-03-29", tz="Europe/London"),
    )
    frame = records.to_frame().assign(time=lambda f: origin + pd.to_timedelta(f["time"], "h"))
    dated = cotd.read(frame, id="id", time="time", variable="channel", value="value")
    elapsed = pd.to_timedelta(doses["time"], "h")
    for target, times in ((dated, (origin + elapsed).dt.tz_convert("UTC")), (records, elapsed)):
        (found,) = read_doses(doses.assign(time=times), target, False)
        np.testing.assert_allclose(found.exposures, expected.exposures)


def test_the_command(pressure_vae, small_cohort, small_response, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    records, doses = small_cohort
    pressure_vae.save("model")
    cotd.write_store(records, "store")
    doses.to_csv("doses.csv", index=False, sep=";", decimal=",")
    arguments = ["response", "model", "store", "--treatments", "doses.csv", "--horizon", "8h"]
    main([*arguments, "-o", "curves.csv", "--plot", "curves.png"])
    assert "Assumptions" in capsys.readouterr().out
    np.testing.assert_allclose(
        pd.read_csv("curves.csv")["response"], small_response.curves["response"], atol=1e-3
    )
    assert len(pd.read_csv("curves-individuals.csv")) == len(small_response.individuals)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="it is an input"):
        main([*arguments, "-o", "doses.csv"])


def test_one_subject_has_no_interval(pressure_vae, small_cohort):
    records, doses = small_cohort
    records = replace(records, subjects=np.zeros(len(records), int))
    with pytest.warns(cotd.DataWarning, match="only one subject"):
        summary = cotd.estimate_response(pressure_vae, records, doses, horizon=6).summary
    assert summary["size"][0] > PEAK / 2
    assert summary["lower"].isna().all()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.drop(columns="time"), "needs a column 'time'"),
        (
            lambda d: d.rename(columns={"time": "ordered_time"}).assign(given_time=1),
            "several columns",
        ),
        (lambda d: d.assign(id=d["id"] + 1000), "no treatment matches a record"),
        (lambda d: d.assign(time=d["time"] + 1000), "falls within its record"),
        (lambda d: d.assign(time=pd.Timestamp("2025-01-01")), "not the same kind of time"),
        (lambda d: d.assign(dose=-d["dose"]), "negative"),
        (lambda d: d.assign(dose=d["dose"].shift()), "lacks its 'dose' at row 0"),
        (lambda d: d.assign(name="Person " + d["id"].astype(str)), "^(?!.*Person).*not the person"),
        (lambda d: d.tail(5), "at least 10"),
        (lambda d: pd.concat([d.assign(name="a"), d.assign(name="b")]), "another treatment"),
        (lambda d: d.head(0), "lists no treatments"),
        (lambda d: "heparin", "not a table or a channel"),
    ],
)
def test_refuses_ambiguous_doses(pressure_vae, small_cohort, edit, message):
    records, doses = small_cohort
    with pytest.raises(cotd.DataError, match=message):
        cotd.estimate_response(pressure_vae, records, edit(doses))


def test_sparse_and_empty_input(pressure_vae, small_cohort):
    records, doses = small_cohort
    values = records.to_array()
    values[:, 1], values[0], values[-1] = np.nan, np.nan, np.nan
    values[:, 0, 1::2] = np.nan
    doses = doses.query("time % 2 == 0")
    response = cotd.estimate_response(pressure_vae, values, doses, horizon=6)
    assert response.summary["size"][0] > PEAK / 2
    assert response.curves.query("channel == 'pulse'")["response"].isna().all()
    assert (
        response.curves.query("channel == 'pressure' and time % 2 == 1 and time > 0")["response"]
        .isna()
        .all()
    )
    assert len(response.plot().axes) == 2
