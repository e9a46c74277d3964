"""Stable k-means clusters of records, by one part or by all three."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from cotd._utils.ragged import Floats, Indices, Mask
from cotd.analysis.profiles import MEASURES, Profiles, compute_principal_components
from cotd.data.cases import Cases, get_labelled_cases
from cotd.data.classes import choose_positive_index, find_classes, match_classes
from cotd.data.labels import convert_to_values
from cotd.data.records import Records
from cotd.data.splits import split_by_subject
from cotd.errors import CotdError, format_list
from cotd.estimators.loading import Model
from cotd.estimators.regressor import CoTDRegressor
from cotd.estimators.survival import CoTDSurvival

MAX_GROUPS, MIN_MEMBERS, DIMENSIONS = 8, 10, 10
SPLIT_COUNT, SAMPLE_RECORDS = 6, 1500
MIN_STABILITY = 0.8  # the adjusted Rand index between groupings learned on separate subjects
# A unimodal distribution can also be partitioned reproducibly, so groups must be separated too:
# the record count midway between two centroids, over that at the sparser centroid.
MAX_DENSITY_RATIO = 0.6
TRAIT_COUNT = 3
MEASURE_NAMES = {"level": "baseline", "change": "trend", "bend": "trend curvature"}
MEASURE_NAMES |= {"rises": "mean rise in events", "dips": "mean dip in events"}


@dataclass(frozen=True)
class Phenotypes:
    part: str
    members: pd.DataFrame  # id, group, and the x and y of a map; no group if none is stable
    groups: pd.DataFrame  # group, records, a summary of the labels, and its traits in words
    profiles: pd.DataFrame  # group, channel, unit, level, change, bend, rises, dips
    stability: pd.DataFrame  # for each number of groups tried
    positive_class: Any = None  # of two classes; its rate is the first

    @property
    def count(self) -> int:
        return len(self.groups)

    def __str__(self) -> str:
        if not self.count:
            return f"No stable groups by {self.part}."
        table = self.groups.to_string(index=False, float_format="%.2f")
        if self.positive_class is not None:
            table += f"\nThe positive class is {str(self.positive_class)!r}"
        return f"{self.count} groups by {self.part}:\n{table}"


def phenotypes(model: Model, X: Any, y: Any = None, part: str = "all", seed: int = 0) -> Phenotypes:
    """Cluster records by their parts, and describe the stable groups in the input's units.

    Args:
        model: A fitted model with the default preset.
        X: `Records`, or an array of shape (record, channel, time).
        y: Labels of shape (record,), if the records have none. They do not affect the clustering.
        part: "static", "trend", "event" or "all".
        seed: Seeds the stability test and k-means.

    Returns:
        The tables `groups`, `profiles`, `members` and `stability`, and the `positive_class`.
    """
    if part not in (*MEASURES, "all"):
        raise CotdError(f"there is no part {part!r}; choose from {format_list([*MEASURES, 'all'])}")
    vae = model.vae_
    parts = vae.decompose(X)
    profiles = Profiles.from_parts(parts, vae.channel_scales_)
    return group_records(model, parts.records, profiles, y, part, seed)


def group_records(
    model: Model, records: Records, profiles: Profiles, y: Any, part: str, seed: int
) -> Phenotypes:
    points = compute_principal_components(profiles.compute_features(part), DIMENSIONS)
    stability = _measure_stability(points, records.subjects, seed)
    stable = stability.query("stability >= @MIN_STABILITY and density_ratio <= @MAX_DENSITY_RATIO")
    members = pd.DataFrame({"id": records.ids, "group": pd.array([None] * len(records), "Int64")})
    members[["x", "y"]] = np.pad(points, [(0, 0), (0, 1)])[:, :2]
    if stable.empty:
        return Phenotypes(part, members, pd.DataFrame(), pd.DataFrame(), stability)
    clusters = KMeans(stable["groups"].max(), n_init=10, random_state=seed).fit_predict(points)
    group = np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters] + 1
    table = _tabulate_profiles(records, profiles, group)
    rates, positive_class = _summarize_outcomes(model, records, y, group)
    groups = pd.Series(group, name="group").value_counts().sort_index().to_frame("records")
    traits = [_describe_group(records, profiles, group == each, part) for each in groups.index]
    groups = groups.join(rates).assign(traits=traits)
    members = members.assign(group=group)
    return Phenotypes(part, members, groups.reset_index(), table, stability, positive_class)


def _measure_stability(points: Floats, subjects: np.ndarray, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    sample = rng.permutation(len(points))[:SAMPLE_RECORDS]
    # The jitter lets identical records, such as those without events, be clustered at all.
    points = points[sample] + 1e-6 * rng.normal(size=points[sample].shape)
    splits = [split_by_subject(subjects[sample], 0.5, rng) for _ in range(SPLIT_COUNT)]
    min_size = min(len(side) for sides in splits for side in sides)
    rows = []
    for count in range(2, min(MAX_GROUPS, min_size // MIN_MEMBERS) + 1):
        for one, other in splits:
            first = KMeans(count, n_init=3, random_state=rng.integers(2**31)).fit(points[one])
            second = KMeans(count, n_init=3, random_state=rng.integers(2**31)).fit(points[other])
            predicted = first.predict(points[other])
            agreement = adjusted_rand_score(predicted, second.labels_)
            ratio = _compute_density_ratio(points[other], predicted, first.cluster_centers_)
            rows.append((count, agreement, ratio))
    table = pd.DataFrame(rows, columns=["groups", "stability", "density_ratio"])
    return table.groupby("groups").mean().reset_index()


def _compute_density_ratio(points: Floats, group: Indices, centres: Floats) -> float:
    """For the least separated pair of groups, along the line through their centroids."""
    ratios = []
    for one, other in combinations(range(len(centres)), 2):
        line = centres[other] - centres[one]
        projections = (points[np.isin(group, (one, other))] - centres[one]) @ line / (line @ line)
        start, middle, end = np.histogram(projections, [-0.25, 0.25, 0.75, 1.25])[0]
        # Adding one Poisson standard deviation discounts gaps that are due to chance.
        ratios.append((middle + np.sqrt(middle) + 1) / max(min(start, end), 1))
    return float(min(max(ratios), 2))


def _tabulate_profiles(records: Records, profiles: Profiles, group: Indices) -> pd.DataFrame:
    frames = {k: pd.DataFrame(v, columns=records.channels) for k, v in profiles.measures.items()}
    means = {name: frame.groupby(group).mean().stack() for name, frame in frames.items()}
    table = pd.DataFrame(means).rename_axis(["group", "channel"]).reset_index()
    table.insert(2, "unit", [records.units.get(name, "") for name in table["channel"]])
    return table


def _summarize_outcomes(
    model: Model, records: Records, y: Any, group: Indices
) -> tuple[pd.DataFrame, Any]:
    """Return a row for each group, and the positive class if there is one."""
    if y is None and not records.has_labels:
        return pd.DataFrame(), None
    if isinstance(model, CoTDSurvival):
        cases, labels = model.find_labels(records, y)
        totals = pd.DataFrame(labels, columns=["time", "events"]).groupby(group[cases.owners]).sum()
        return totals.eval("events_per_time = events / time").drop(columns="time"), None
    cases, labels = get_labelled_cases(records, y)
    if isinstance(model, CoTDRegressor) or labels.dtype.kind == "f":
        values = pd.DataFrame({"mean_label": convert_to_values(labels)})
        return values.groupby(group[cases.owners]).mean(), None
    return _compute_class_rates(cases, labels, group, getattr(model, "positive_class_", None))


def _compute_class_rates(
    cases: Cases, labels: np.ndarray, group: Indices, positive_class: Any
) -> tuple[pd.DataFrame, Any]:
    """The positive class is the model's, if that is a label."""
    classes, codes = find_classes(labels)
    if len(classes) != 2:
        if cases.by_step:
            return pd.DataFrame(), None
        return pd.crosstab(group[cases.owners], labels, normalize="index").add_prefix("rate_"), None
    index = match_classes(np.array([str(positive_class)]), classes)[0]
    if index < 0:
        index = choose_positive_index(classes, np.bincount(codes))
    # With step labels, a record is positive if any of its steps is.
    is_positive = pd.Series(codes == index).groupby(cases.owners).any()
    rate = is_positive.groupby(group[is_positive.index]).mean()
    rates = pd.DataFrame({classes[index]: rate, classes[1 - index]: 1 - rate})
    return rates.add_prefix("rate_"), classes.tolist()[index]


def _describe_group(records: Records, profiles: Profiles, members: Mask, part: str) -> str:
    """Name the measures with the largest standardised difference from the other records."""
    traits = []
    for name in profiles.measures if part == "all" else MEASURES[part]:
        values = profiles.measures[name]
        group_mean, other_mean = values[members].mean(0), values[~members].mean(0)
        distance = np.abs(group_mean - other_mean) / (values.std(0) + 0.05 * profiles.scales)
        for index, channel in enumerate(records.channels):
            amount = f"{group_mean[index]:.3g} {records.units.get(channel, '')}".strip()
            text = f"{channel} {MEASURE_NAMES[name]} {amount} (others {other_mean[index]:.3g})"
            traits.append((distance[index], text))
    return "; ".join(text for _, text in sorted(traits, reverse=True)[:TRAIT_COUNT])
