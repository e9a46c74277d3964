"""The audit, phenotypes, event types and scores by group."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import cotd
from cotd.analysis.audit import _correlate_residuals
from cotd.pipeline.presets.default import DefaultPreset


def test_the_audit_trusts_a_good_model(vae, unseen):
    audit = cotd.audit(vae, unseen)
    assert (np.diag(audit.planted) > 0.8).all()
    assert_allclose(audit.variance.sum(axis=1), 1)
    assert np.nanmax(audit.leakage) < 0.2
    assert [line.split()[0] for line in audit.advice[:3]] == ["Trust"] * 3
    assert "heart rate" in str(audit)


def test_the_audit_names_the_setting_to_change(quick):
    rng, time = np.random.default_rng(0), np.arange(96)
    waves = np.sin(2 * np.pi * (time / 40 + rng.random((80, 1, 1)))) + 0.5 * rng.normal(
        size=(80, 1, 96)
    )
    oversmoothed = quick(steps=30, trend_scale=90, event_scale=4).fit(waves[:40])
    assert any(
        "is autocorrelated" in line and "lower trend_scale" in line
        for line in cotd.audit(oversmoothed, waves[40:]).advice
    )
    random_walks = np.cumsum(rng.normal(size=(80, 1, 24)), -1)
    undersmoothed = quick(steps=30, trend_scale=2, event_scale=24).fit(random_walks[:40])
    assert any(
        "Raise trend_scale" in line for line in cotd.audit(undersmoothed, random_walks[40:]).advice
    )


def test_the_audit_finds_correlated_latents(vae, unseen):
    static = vae.decompose(unseen).static
    ramp = (np.arange(48) - unseen.lengths[:, None, None] / 2) / 16
    correlated = unseen.to_array() + (static - static.mean(0))[..., None] * ramp
    assert cotd.audit(vae, correlated).leakage.loc["static", "trend"] > 0.5


@pytest.mark.parametrize("part", ["static", "trend"])
def test_simulated_groups_are_recovered_in_their_own_part_alone(vae, cohort, part):
    records, group = cohort.records, np.arange(400) % 3
    shape = 1 if part == "static" else (np.arange(48) - records.lengths[:, None, None] / 2) / 24
    effects = np.array([[0, 0, 0, 0, 0, 0], [55, 0, 14, 0, 0, 0], [0, 45, 0, 0, 2, 0]])
    values = records.to_array() + effects[group][..., None] * shape
    result = cotd.phenotypes(vae, values, group == 1, part=part)
    assert result.count == 3
    assert adjusted_rand_score(group, result.members["group"]) > 0.95
    fast = result.groups.loc[result.groups["rate_True"].idxmax()]
    assert fast["rate_True"] > 0.97
    assert "heart rate" in fast["traits"]
    if part == "static":
        level = result.profiles.set_index(["group", "channel"])["level"][
            fast["group"], "heart rate"
        ]
        assert level == pytest.approx(139, abs=3)
    other = cotd.phenotypes(vae, values, part="trend" if part == "static" else "static")
    assert str(other).startswith("No stable groups")
    assert other.members["group"].isna().all()


def test_patients_with_repeated_events_are_a_group(vae, cohort):
    pulses = sum(np.exp(-((np.arange(48) - peak) ** 2) / 3) for peak in (5, 16, 27))
    effects = np.array([16, -22, 2, 0, 0, 0])[:, None] * pulses
    group = np.arange(400) % 2
    values = cohort.records.to_array() - cohort.event + group[:, None, None] * effects
    result = cotd.phenotypes(vae, values, part="event")
    assert adjusted_rand_score(group, result.members["group"]) > 0.95


def test_a_tiny_cohort_has_no_groups(vae, unseen):
    assert cotd.phenotypes(vae, unseen[:1]).count == cotd.phenotypes(vae, unseen[:15]).count == 0


def test_event_types_come_in_real_units(vae, cohort):
    types = cotd.event_types(vae, cohort.records)
    assert (
        types.table["events"].sum() == vae.events(cohort.records).groupby(["id", "event"]).ngroups
    )
    assert types.table["per_day"].sum() == pytest.approx(0.75, rel=0.2)
    common = types.shapes[types.shapes["type"].isin(types.table["type"][:6])]
    assert common.query("channel == 'mean pressure'")["value"].min() == pytest.approx(-22, abs=6)


def test_an_event_types_sizes_are_those_of_its_events(vae, unseen):
    parts = vae.decompose(unseen[:30])
    table, sizes = cotd.event_types(vae, parts).table, parts.events.groupby("channel")["size"]
    actual = {f"{name} {size:+.3g} {unseen.units[name]}" for name, rows in sizes for size in rows}
    for text in table["channels"]:
        assert set(text.removesuffix(", or the opposite").split(", ")) <= actual
    # A type with one event lists all of that event's channels, and no other.
    event = max((rows for _, rows in parts.events.groupby(["id", "event"])), key=len)
    single = cotd.event_types(vae, replace(parts, events=event.reset_index(drop=True))).table
    expected = [f"{e.channel} {e.size:+.3g} {unseen.units[e.channel]}" for e in event.itertuples()]
    assert sorted(single["channels"].item().split(", ")) == sorted(expected)


def test_scores_break_down_by_a_covariate(classifier, unseen):
    covariates = pd.DataFrame({"sex": ["F", "M"] * 50, "age": np.arange(100.0)})
    records = replace(unseen, covariates=covariates)
    scores = cotd.evaluate(classifier, records, by="Sex")["value"]
    risks = classifier.predict_proba(unseen)
    assert scores["sex M", "auroc"] == pytest.approx(
        roc_auc_score(unseen.labels[1::2], risks[1::2, 1])
    )
    bands = cotd.evaluate(classifier.vae_, records, by="age")["value"].xs("records", level="metric")
    assert bands.to_dict() == {"all": 100} | {f"age {n} to {n + 24}": 25 for n in range(0, 100, 25)}
    with pytest.raises(cotd.DataError, match="no covariate 'ward'"):
        cotd.evaluate(classifier, records, by="ward")


@pytest.mark.parametrize("by_step", [False, True])
def test_outcome_rates_start_with_the_positive_class(vae, cohort, by_step):
    records, died = cohort.records, np.arange(400) % 4 == 0
    owners = records.get_record_indices()
    records = replace(records, rows=records.rows + died[owners, None] * [55, 45, 14, 0, 0, 0])
    names = np.array(["survived", "died"], object)
    if by_step:  # only the first step of a record is labelled died
        is_onset = died[owners] & (np.diff(owners, prepend=-1) > 0)
        records = replace(records, record_labels=None, step_labels=names[is_onset.astype(int)])
    else:
        records = replace(records, record_labels=names[died.astype(int)])
    result = cotd.phenotypes(vae, records, part="static")
    assert list(result.groups.filter(like="rate_")) == ["rate_died", "rate_survived"]
    assert_allclose(result.groups["rate_died"], [0, 1], atol=0.02)
    assert "The positive class is 'died'" in str(result)


def test_outcome_rates_follow_the_models_positive_class(vae, train):
    model = cotd.CoTDClassifier(FrozenEstimator(vae), positive_class=0).fit(train[:60])
    values = train.to_array() + np.outer(train.labels, [55, 45, 14, 0, 0, 0])[..., None]
    assert cotd.phenotypes(model, values, train.labels, part="static").positive_class == 0


def test_the_audit_decomposes_the_unchanged_sample_once(vae, unseen, monkeypatch):
    decompose, calls = DefaultPreset.decompose, []
    monkeypatch.setattr(DefaultPreset, "decompose", lambda *a: calls.append(a) or decompose(*a))
    cotd.audit(vae, unseen[:20])
    assert len(calls) == 1 + len(["offset", "ramp", "bump", "hidden values"])


def test_a_residual_correlation_stays_within_one_where_few_values_are_adjacent(vae, unseen):
    parts, pattern = (
        vae.decompose(unseen),
        [3, -3, np.nan, 0.1, np.nan, -0.1, np.nan, -3, 3, np.nan],
    )
    residual = np.resize(pattern, len(unseen.rows))[:, None] * vae.channel_noise_
    sparse = replace(parts, records=replace(unseen, rows=parts.fitted_rows + residual))
    assert _correlate_residuals(vae, sparse)["next_step"].tolist() == pytest.approx([-1] * 6)


def test_a_cohort_without_events_has_no_event_types(vae):
    flat = np.tile(vae.channel_means_[:, None], (3, 1, 48))
    assert cotd.event_types(vae, flat).table.empty
