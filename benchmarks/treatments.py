"""Responses and effects on simulations, beside simpler adjustments."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from treatment_families import EFFECT_FAMILIES, PEAK, RESPONSE_FAMILIES, EffectFamily

import cotd
from cotd.causal.assignment import read_assignment
from cotd.causal.confounders import describe_covariates, standardize_confounders
from cotd.causal.scores import Scores
from cotd.causal.trials import build_trial

RESPONSE_RECORDS, RESPONSE_RUNS = 300, 3
EFFECT_RECORDS, EFFECT_RUNS = 1000, 100


@cache
def fit_model() -> cotd.CoTDVAE:
    """One model serves every run, since it is fitted on other records and sees no outcome."""
    return cotd.CoTDVAE().fit(EffectFamily().simulate_cohort(300, seed=10_000)[0])


def compute_curve_errors(response, family, peak: float) -> pd.Series:
    """The largest errors after the dose, as shares of `PEAK`, and the intervals' coverage."""
    curve = response.curves.query("channel == 'pressure' and time > 0")
    truth = peak * family.compute_curve(curve["time"].to_numpy())
    errors = curve[["response", "unadjusted"]].sub(truth, axis=0).abs().max() / PEAK
    errors["coverage"] = curve["lower"].le(truth).mul(curve["upper"].ge(truth)).mean()
    return errors


def benchmark_responses() -> pd.DataFrame:
    warnings.filterwarnings("ignore", category=cotd.DataWarning)
    rows = {}
    for name, family in RESPONSE_FAMILIES.items():
        means = []
        for peak in (PEAK, 0):
            seeds = range(100, 100 + RESPONSE_RUNS)
            cohorts = (family.simulate_cohort(RESPONSE_RECORDS, seed, peak) for seed in seeds)
            responses = (cotd.estimate_response(fit_model(), *each[:2]) for each in cohorts)
            means.append(
                pd.DataFrame(compute_curve_errors(r, family, peak) for r in responses).mean()
            )
        active, inert = means
        rows[name] = {
            "Error": f"{active['response']:.0%}",
            "Before and after": f"{active['unadjusted']:.0%}",
            "Error, inert": f"{inert['response']:.0%}",
            "Before and after, inert": f"{inert['unadjusted']:.0%}",
            "Coverage": f"{(active['coverage'] + inert['coverage']) / 2:.0%}",
        }
    return pd.DataFrame(rows).T.reset_index(names="Family")


def adjust_for_mean_and_last(records: cotd.Records, times, outcomes) -> dict[str, float]:
    """The cases, learners and covariates of `estimate_effect`, with two features a channel."""
    assignment = read_assignment(times, records, None)
    trial = build_trial(records, assignment, ~np.isnan(outcomes), np.random.default_rng(0))
    cases = trial.cut_records(records)
    readings = pd.DataFrame(cases.rows).groupby(cases.get_record_indices())
    table = pd.concat([readings.mean(), readings.last(), describe_covariates(cases)], axis=1)
    confounders, outcomes = standardize_confounders(table), outcomes[trial.record_indices]
    scores = Scores.from_confounders(trial, confounders, outcomes, cases.subjects, 0)
    return scores.compute_interval(scores.fit_model(scores.has_overlap), scores.has_overlap, 0.95)


def summarize_runs(estimates: list[dict], truth: float) -> tuple[str, str]:
    """Return the bias as a share of the effect, and the coverage."""
    table = pd.DataFrame(estimates)
    coverage = (table["lower"].le(truth) & table["upper"].ge(truth)).mean()
    return f"{table['estimate'].mean() / truth - 1:+.1%}", f"{coverage:.0%}"


def benchmark_effects() -> pd.DataFrame:
    warnings.filterwarnings("ignore", category=cotd.DataWarning)
    rows = []
    for name, family in EFFECT_FAMILIES.items():
        effects, simple, truths = [], [], []
        for seed in range(100, 100 + EFFECT_RUNS):
            records, times, outcomes, truth = family.simulate_cohort(EFFECT_RECORDS, seed)
            effect = cotd.estimate_effect(fit_model(), records, treatment=times, outcome=outcomes)
            effects.append(vars(effect))
            simple.append(adjust_for_mean_and_last(records, times, outcomes))
            truths.append(truth)
        truth, naive = np.mean(truths), np.mean([each["unadjusted"] for each in effects])
        rows.append(
            [name, truth, naive, *summarize_runs(effects, truth), *summarize_runs(simple, truth)]
        )
    columns = ["Family", "Effect", "Naive difference", "Bias", "Coverage"]
    return pd.DataFrame(rows, columns=[*columns, "Bias, mean and last", "Coverage, mean and last"])
