from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from treatment_families import EffectFamily, build_records
from treatments import adjust_for_mean_and_last

import cotd
from cotd.causal.assignment import read_assignment
from cotd.causal.scores import Scores
from cotd.causal.trials import build_trial
from cotd.cli import main


@pytest.fixture(scope="module")
def small_cohort():
    return EffectFamily().simulate_cohort(240, seed=1)[:3]


def test_corrects_the_sign_and_splits_the_effect(pressure_vae):
    records, times, outcomes, truth = EffectFamily(modification=1).simulate_cohort(2000, 0)
    effect = cotd.estimate_effect(
        pressure_vae, records, treatment=times, outcome=outcomes, by="sex"
    )
    assert effect.lower < truth < effect.upper < 0 < effect.unadjusted
    assert effect.estimate == pytest.approx(truth, rel=0.2)
    assert abs(adjust_for_mean_and_last(records, times, outcomes)["estimate"] - truth) > abs(
        effect.estimate - truth
    )
    assert effect.groups["group"].tolist() == ["all", "F", "M"]
    assert effect.groups["estimate"][1:].tolist() == pytest.approx([-0.5, -1.5], abs=0.25)
    assert "slope" in effect.balance["feature"][0]
    assert effect.balance["after"].abs().max() < 0.2 < 0.8 < effect.balance["before"].abs().max()
    sensitivity = effect.sensitivity
    assert 0.1 < sensitivity["interval_robustness_value"] < sensitivity["robustness_value"] < 0.6
    assert sensitivity["lower"] < effect.estimate < sensitivity["upper"]


def test_starts_that_the_readings_prompt(pressure_vae):
    records, times, outcomes, truth = EffectFamily(timing="prompted").simulate_cohort(1000, 1)
    effect = cotd.estimate_effect(pressure_vae, records, treatment=times, outcome=outcomes)
    assert effect.lower < truth < effect.upper < 0 < effect.unadjusted
    assert "among the treated" in effect.estimand


def test_later_values_and_lengths_change_nothing(pressure_vae, small_cohort):
    records, times, outcomes = small_cohort
    values = records.to_array()
    values[..., 30:] += 500 * outcomes[:, None, None]
    values[~np.isnan(times), :, 30:] = np.nan
    changed = build_records(values, covariates=records.covariates)
    first, second = (
        cotd.estimate_effect(pressure_vae, each, treatment=times, outcome=outcomes)
        for each in (records, changed)
    )
    assert (first.estimate, first.lower) == (second.estimate, second.lower)
    pd.testing.assert_frame_equal(first.overlap, second.overlap)


def test_controls_are_cut_like_the_treated():
    records, times, *_ = EffectFamily(timing="varied").simulate_cohort(200, 0)
    values = np.where(np.arange(48) >= times[:, None, None], 1e6, records.to_array())
    records = build_records(values)
    assignment = read_assignment(times, records, None)
    trial = build_trial(records, assignment, np.ones(200, bool), np.random.default_rng(0))
    cases = trial.cut_records(records)
    assert np.nanmax(cases.rows) < 1e3
    assert cases.lengths[trial.is_treated].tolist() == times[~np.isnan(times)].tolist()
    assert cases.lengths[~trial.is_treated].mean() == pytest.approx(np.nanmean(times), abs=0.3)
    assert trial.is_treated_later.any()


def test_folds_and_errors_keep_subjects_together(small_cohort):
    records, times, outcomes = small_cohort
    confounders, errors = pd.DataFrame({"x": np.random.default_rng(0).normal(size=240)}), []
    for indices in (np.arange(240), np.arange(240).repeat(4)):
        copies = build_records(records.to_array()[indices])
        assignment = read_assignment(times[indices], copies, None)
        trial = build_trial(copies, assignment, indices >= 0, np.random.default_rng(0))
        scores = Scores.from_confounders(
            trial, confounders.iloc[indices], outcomes[indices], indices, 0
        )
        assert (pd.Series(scores.folds).groupby(indices).nunique() == 1).all()
        errors.append(scores.fit_model(scores.has_overlap).se[0])
    assert errors[1] > 0.8 * errors[0]  # independent copies would halve it


def test_every_form_of_treatment_agrees(small_cohort, tmp_path):
    records, times, _ = small_cohort
    flags, ids = ~np.isnan(times), records.ids
    table = pd.DataFrame({"id": ids, "time": times})
    table.dropna().to_csv(tmp_path / "starts.csv", index=False)
    values = np.pad(records.to_array(), [(0, 0), (0, 1), (0, 0)])
    values[flags, 2, 30:40] = 2.5
    covariates = {"began": times, "given": np.where(flags, "Yes", "no")}
    records = cotd.Records.from_array(
        values, channels=["a", "b", "drug"], step="1h", covariates=covariates
    )
    timed = [
        times,
        np.nan_to_num(times, nan=np.inf),
        pd.to_timedelta(times, "h").to_numpy(),
        dict(table.dropna().to_numpy()),
        table[::-1],
        table.assign(time=30, treated=flags),
        pd.concat([table.assign(time=times + 5), table]),
        table.fillna(3).assign(dose=2.0 * flags),
        tmp_path / "starts.csv",
        "began",
        "drug",
    ]
    flagged = [flags, list(1 * flags), pd.DataFrame({"id": ids, "steroid": flags}), "given"]
    for treatment, start in [
        *((each, None) for each in timed),
        *((each, "30h") for each in flagged),
    ]:
        assignment = read_assignment(treatment, records, start)
        assert assignment.flags.tolist() == flags.tolist()
        assert set(assignment.cutoffs[flags]) == {30}


def test_flags_alone_need_records_that_hide_the_treatment(small_cohort):
    records, times, _ = small_cohort
    flags = ~np.isnan(times)
    with pytest.warns(cotd.DataWarning, match="taken to end before"):
        read_assignment(flags, records, None)
    assert read_assignment(flags, records, "end").cutoffs.tolist() == records.lengths.tolist()
    truncated = build_records(records.to_array(), lengths=np.where(flags, 30, 48))
    with pytest.raises(cotd.DataError, match="length gives its treatment away"):
        read_assignment(flags, truncated, "end")


@pytest.mark.parametrize("spread", [0, 6])
def test_refuses_without_overlap(pressure_vae, small_cohort, spread):
    records, _, outcomes = small_cohort
    starts = 24 + np.arange(240) % (spread + 1)
    times = np.where(records.covariates["age"] > 60, starts, np.nan)
    with pytest.raises(cotd.DataError, match="no overlap"):
        cotd.estimate_effect(pressure_vae, records, treatment=times, outcome=outcomes)


def test_splits_by_the_phenotype_before_treatment(pressure_vae):
    records, times, outcomes, _ = EffectFamily().simulate_cohort(300, 2)
    values, is_first = records.to_array(), np.arange(300) < 180
    values[:, 1] += np.where(is_first, 20, -20)[:, None] - np.nanmean(values[:, 1], 1)[:, None] + 85
    values[:, 1] += np.where(is_first, 1, -1)[:, None] * (np.arange(48) - 15)
    records, outcomes = build_records(values), outcomes - 3 * is_first * ~np.isnan(times)
    effect = cotd.estimate_effect(
        pressure_vae, records, treatment=times, outcome=outcomes, by="phenotype"
    )
    assert effect.groups["estimate"][1:].tolist() == pytest.approx([-4, -1], abs=0.8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treatment": "heparin"}, "not a table, a covariate or a channel"),
        ({"treatment": np.ones(240)}, "no record is untreated"),
        ({"treatment": np.zeros(240)}, "no record is treated"),
        ({"treatment": np.ones(7)}, "treatment.*240 records"),
        (
            {"treatment": pd.DataFrame({"id": [1, 2], "time": 9, "name": ["a", "b"]})},
            "one treatment",
        ),
        ({"treatment": pd.DataFrame({"id": [1, 2], "treated": [1, 2]})}, "must be 1 or 0"),
        ({"treatment": pd.DataFrame({"id": [1, 1], "treated": [1, 0]})}, "both true and false"),
        ({"treatment": pd.DataFrame({"id": [1, 2], "time": 9})}, "only 2 treated subjects"),
        ({"start": "24h"}, "this one has times"),
        ({"outcome": None}, "no labels"),
        ({"outcome": np.resize(["a", "b", "c"], 240)}, "two classes"),
        ({"outcome": np.ones(240)}, "fewer than two"),
        ({"by": "ward"}, "not a covariate"),
        ({"by": [f"Person {index}" for index in range(240)]}, "has 0 groups"),
    ],
)
def test_refuses_ambiguous_input(pressure_vae, small_cohort, options, message):
    records, times, outcomes = small_cohort
    with pytest.raises(cotd.DataError, match=message):
        cotd.estimate_effect(
            pressure_vae, records, **{"treatment": times, "outcome": outcomes} | options
        )


def test_refuses_a_covariate_that_is_the_outcome(pressure_vae, small_cohort):
    records, times, outcomes = small_cohort
    records = replace(records, covariates=pd.DataFrame({"score": outcomes}))
    with pytest.raises(cotd.DataError, match="'score' is a copy of the outcome"):
        cotd.estimate_effect(pressure_vae, records, treatment=times, outcome=outcomes)


def test_the_command(pressure_vae, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    records, times, outcomes, _ = EffectFamily(is_binary=True).simulate_cohort(300, 0)
    pressure_vae.save("model")
    cotd.write_store(records, "store")
    table = pd.DataFrame(
        {"id": records.ids, "time": times, "died": np.where(outcomes, "yes", "no")}
    )
    table[["id", "time"]].dropna().to_csv("starts.csv", index=False)
    table[["id", "died"]][::-1].to_csv("outcomes.csv", index=False)
    inputs = ["model", "store", "--treatment", "starts.csv", "--outcome", "outcomes.csv"]
    main(["effect", *inputs, "--by", "age", "-o", "effect.csv", "--plot", "effect.png"])
    output = capsys.readouterr().out
    assert all(
        each in output
        for each in ("risk of 'yes'", "Overlap", "Balance", "Sensitivity", "Assumptions")
    )
    estimates = pd.read_csv("effect.csv")
    assert len(estimates) == 4
    assert -0.3 < estimates["estimate"][0] < 0
    assert len(pd.read_csv("effect-overlap.csv")) == 300
    assert (tmp_path / "effect.png").read_bytes().startswith(b"\x89PNG")


def test_an_array_with_an_empty_channel(pressure_vae, small_cohort):
    records, times, outcomes = small_cohort
    values = records.to_array()
    values[:, 1], values[0] = np.nan, np.nan
    with pytest.warns(cotd.DataWarning, match="left out 1 record ending before"):
        effect = cotd.estimate_effect(
            pressure_vae, values, treatment=~np.isnan(times), start="30h", outcome=outcomes
        )
    assert effect.estimate < 0 < effect.unadjusted
    assert len(effect.overlap) == 239
