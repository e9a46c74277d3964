"""Statistics of the readings, and the features that trees get among many sparse channels."""

import re

import numpy as np
import pytest
import torch

from cotd.features.description import PARTS, Signals, list_channel_features
from cotd.features.readings import compute_reading_features, list_reading_features
from cotd.features.summaries import STATISTICS, compute_summary_features
from cotd.heads.boosting import choose_boosted_columns
from cotd.heads.tasks.classification import ClassTargets

CHANNELS = ["dense", "early", "absent"]


@pytest.fixture
def signals():
    values, curve, event = np.random.default_rng(0).normal(size=(3, 1, 3, 12))
    values[0, 0, 3], values[0, 1, 4:], values[0, 2] = np.nan, np.nan, np.nan
    for signal in (values, curve, event):
        signal[..., 10:] = np.nan
    return Signals(*map(torch.from_numpy, (values, curve, event)), torch.tensor([10]))


def test_statistics_are_those_of_the_readings(signals):
    values, terms = compute_reading_features(signals)
    names = list(map(str, list_reading_features(CHANNELS)))
    found, series = dict(zip(names, values[0], strict=True)), signals.values[0, 0].numpy()
    expected = {"mean": np.nanmean(series), "median": np.nanmedian(series)}
    expected |= {"spread": np.nanstd(series), "late_mean": series[5:10].mean()}
    expected |= {"late_high": series[5:10].max(), "late_low": series[5:10].min()}
    assert {name: found[f"sum.{name}[dense]"] for name in expected} == pytest.approx(expected)
    event_term = terms[0, names.index("sum.late_mean[dense]"), PARTS.index("event")]
    assert event_term == pytest.approx(signals.event[0, 0, 5:10].mean().item())
    zeros = {name for name in names if found[name] == 0}
    assert zeros == {name for name in names if re.search("absent|late.*early", name)}


def test_a_channel_without_readings_has_no_level_or_sums(signals):
    (plain, _), (values, terms) = (compute_summary_features(signals, f) for f in (False, True))
    features = list_channel_features(STATISTICS, CHANNELS)
    changed = {str(features[index]) for index in np.flatnonzero(plain != values)}
    sums = {f"sum.{name}[absent]" for name in STATISTICS["sum"]}
    assert changed == {"static.level[absent]", *sums}
    assert not terms[0, 2::3].any()


@pytest.mark.parametrize(
    ("channel_count", "count", "has_readings", "has_events"),
    [(30, 0, True, False), (30, 0, False, True), (30, 1, True, True), (5, 0, True, True)],
)
def test_trees_omit_single_parts_only_among_many_sparse_channels(
    channel_count, count, has_readings, has_events
):
    channels = list(map(str, range(channel_count)))
    features = list_channel_features(STATISTICS, channels)
    features += list_reading_features(channels) * has_readings
    targets = ClassTargets(np.arange(4) % 2, np.arange(4), 0, 2)
    columns, _ = choose_boosted_columns(np.full((4, len(features)), count), features, targets)
    sources = {features[index].source for index in columns}
    assert sources >= {"static", "observed", "sum"}
    assert ("event" in sources) == has_events
