"""A treatment's effect on an outcome, adjusted for what was known before it started."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cotd._utils.durations import DurationLike
from cotd._utils.names import find_name
from cotd._utils.ragged import Floats
from cotd.analysis.profiles import Profiles
from cotd.causal.assignment import read_assignment
from cotd.causal.confounders import describe_covariates, describe_parts, standardize_confounders
from cotd.causal.scores import NO_OVERLAP, Scores
from cotd.causal.subgroups import find_phenotypes, is_phenotype_request, read_groups
from cotd.causal.tables import is_column_name
from cotd.causal.trials import build_trial
from cotd.data.classes import choose_positive_index, find_classes
from cotd.data.labels import convert_to_values, join_labels, select_known_labels
from cotd.data.parts import Parts
from cotd.data.records import Records
from cotd.errors import (
    DataError,
    check_level,
    emit_warning,
    format_list,
    format_number,
    import_extra,
)
from cotd.estimators.loading import Model
from cotd.io.reading import read_labels
from cotd.pipeline.schema import convert_to_records

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_OUTCOME_CORRELATION = 0.999
MIN_UNWARNED_SHARE = 0.9  # of the cases, with overlap
ASSUMPTIONS = (
    "No unmeasured confounding: the record before treatment and the covariates hold every common"
    " cause of treatment and outcome.",
    "The covariates were known before treatment, and the outcome is measured after it.",
    "The treatment is one well-defined act, and affects only its own record.",
    "Whether an outcome is missing does not depend on its value.",
)
TIMING_ASSUMPTION = "The effect is the same if the treatment starts later."
END_ASSUMPTION = "Every record ends before its treatment starts."


@dataclass(frozen=True, repr=False)
class Effect:
    """The mean outcome with the treatment minus that without it, in the outcome's unit."""

    estimate: float
    lower: float
    upper: float
    standard_error: float
    level: float
    unadjusted: float  # the plain difference between treated and untreated records
    estimand: str  # what was estimated, in words
    overlap: pd.DataFrame  # a row for each case: id, steps, treated, propensity, weight
    balance: pd.DataFrame  # feature, and the arms' standardised difference before and after weights
    sensitivity: pd.Series
    groups: pd.DataFrame  # group, treated, untreated, estimate, lower, upper, standard_error
    assumptions: tuple[str, ...]

    def __repr__(self) -> str:
        estimate, lower, upper = map(format_number, (self.estimate, self.lower, self.upper))
        weights = self.overlap.groupby("treated")["weight"]
        untreated, treated = weights.apply(lambda each: each.sum() ** 2 / (each**2).sum())
        before, after = self.balance[["before", "after"]].abs().max()
        sensitivity = self.sensitivity
        lines = [
            f"{self.estimand}: {estimate} ({100 * self.level:g}% interval {lower} to {upper})",
            f"Without adjustment: {format_number(self.unadjusted)}",
            f"Overlap: {(self.overlap['weight'] > 0).mean():.0%} of {len(self.overlap):,} cases,"
            f" worth {treated:,.0f} treated and {untreated:,.0f} untreated after weighting",
            f"Balance: the largest standardised difference goes from {before:.2f} to {after:.2f}",
            f"Sensitivity: a confounder that explains {sensitivity['robustness_value']:.1%} of the"
            " remaining variation in both treatment and outcome would bring the estimate to zero,"
            f" and one of {sensitivity['interval_robustness_value']:.1%} its interval",
        ]
        if len(self.groups) > 1:
            lines.append(
                self.groups[1:].to_string(index=False, float_format=format_number, na_rep="-")
            )
        return "\n".join([*lines, "Assumptions:", *(f"- {each}" for each in self.assumptions)])

    def plot(self, *, path: str | Path | None = None) -> Figure:
        """Plot the estimates, the overlap and the balance.

        Args:
            path: An image file to write. Like `savefig`, this replaces an existing file.

        Returns:
            The matplotlib figure.
        """
        from cotd.causal.plots import plot_effect  # matplotlib is slow to import

        return plot_effect(
            self.estimand, self.groups, self.unadjusted, self.overlap, self.balance, path
        )


def estimate_effect(
    model: Model,
    X: Any,
    *,
    treatment: Any,
    outcome: Any = None,
    start: DurationLike | None = None,
    by: Any = None,
    positive_class: Any = None,
    level: float = 0.95,
    seed: int = 0,
) -> Effect:
    """Estimate a treatment's effect by double machine learning, from the records before it.

    Args:
        model: A fitted model with the default preset.
        X: `Records`, or an array of shape (record, channel, time). Their covariates are used too.
        treatment: Each record's start time (missing if untreated) or flag, in record order or by
            id. Or a dataframe or file of id and `time`, `treated` or both. Or the name of such a
            covariate, or of a channel whose first positive value is the start.
        outcome: Numbers or two classes, in record order or by id; a dataframe or file of id and
            outcome; or the name of a covariate. By default, the records' labels.
        start: For flags, when treatment starts: a duration or a number of steps from each record's
            start, or "end" if the records hold nothing later.
        by: Also estimate the effect in groups: a covariate's name, "phenotype", or a label for
            each record.
        positive_class: Of two classes, the one whose risk is compared. By default 1, true or yes,
            or else the rarer one.
        level: The probability of each interval.
        seed: Seeds the folds and the sampling of controls.

    Returns:
        `estimate`, `lower` and `upper`; the tables `overlap`, `balance`, `sensitivity` and
        `groups`; the `assumptions`; and `plot`.

    Raises:
        DataError: The treated and the untreated do not overlap.
    """
    check_level(level)
    import_extra("doubleml", "causal")
    vae, records = model.vae_, convert_to_records(X.records if isinstance(X, Parts) else X)
    if records.step is None:
        records = replace(records, clock=replace(records.clock, step=vae.schema_.step))
    assignment = read_assignment(treatment, records, start)
    outcomes, measure = _read_outcomes(outcome, records, positive_class)
    trial = build_trial(records, assignment, ~np.isnan(outcomes), np.random.default_rng(seed))
    by_phenotype = is_phenotype_request(by, records)
    groups = None if by is None or by_phenotype else read_groups(by, records, trial)
    columns = filter(is_column_name, (treatment, outcome))
    names = [name for name in columns if find_name(name, vae.channels_) is None]
    parts = vae.decompose(trial.cut_records(records).drop_inputs(names))
    profiles = Profiles.from_parts(parts, vae.channel_scales_)
    if by_phenotype:
        groups = find_phenotypes(model, parts.records, profiles, seed)
    tables = [describe_parts(parts, profiles), describe_covariates(parts.records)]
    if groups is not None:
        tables.append(pd.get_dummies(groups, prefix="group", prefix_sep=" ", dtype=float))
    confounders = standardize_confounders(pd.concat(tables, axis=1))
    _check_confounders(confounders, case_outcomes := outcomes[trial.record_indices])
    scores = Scores.from_confounders(
        trial, confounders, case_outcomes, parts.records.subjects, seed
    )
    if (fitted := scores.fit_model(scores.has_overlap)) is None:
        raise DataError(f"{NO_OVERLAP}: too few subjects resemble the other arm")
    if (share := scores.has_overlap.mean()) < MIN_UNWARNED_SHARE:
        emit_warning(f"the effect is that of the {share:.0%} of cases that resemble the other arm")
    table = _tabulate_groups(scores, fitted, groups, level)
    means = pd.Series(outcomes).groupby(assignment.flags).mean()
    assumptions = [*ASSUMPTIONS, *[TIMING_ASSUMPTION] * trial.has_risk_sets]
    assumptions += [END_ASSUMPTION] * np.array_equal(assignment.cutoffs, records.lengths)
    return Effect(
        **scores.compute_interval(fitted, scores.has_overlap, level),
        level=level,
        unadjusted=float(means[1] - means[0]),
        estimand=f"The average effect on {measure}{' among the treated' * trial.has_risk_sets}",
        overlap=_tabulate_overlap(parts.records, scores),
        balance=_tabulate_balance(confounders, scores),
        sensitivity=scores.compute_sensitivity(fitted, level),
        groups=table,
        assumptions=tuple(assumptions),
    )


def _read_outcomes(outcome: Any, records: Records, positive_class: Any) -> tuple[Floats, str]:
    """Return each record's outcome or NaN, and what its mean measures."""
    if outcome is None and (records.record_labels is None or records.durations is not None):
        advice = "pass outcome (--outcome), with a number or one of two classes for each record"
        raise DataError(f"the records have no labels that can be an outcome; {advice}")
    if is_column_name(outcome):
        if (index := find_name(outcome, list(records.covariates.columns))) is None:
            found = format_list(records.covariates.columns, 20) or "none"
            raise DataError(
                f"outcome {outcome!r} is not a table or a covariate; the covariates are {found}"
            )
        outcome = records.covariates.iloc[:, index].to_numpy()
    elif isinstance(outcome, str | os.PathLike):
        outcome = read_labels(outcome, id=records.options.id if records.options else None)
    is_known, labels = select_known_labels(join_labels(records, outcome))
    outcomes = np.full(len(records), np.nan)
    if len(np.unique(labels)) < 2:
        raise DataError("the outcome has fewer than two distinct values")
    classes, codes = find_classes(labels)
    is_numeric = labels.dtype.kind in "iuf" and set(classes) != {0, 1}
    if positive_class is None and (is_numeric or len(classes) > 2):
        outcomes[is_known] = convert_to_values(labels, "outcomes, unless they are two classes,")
        return outcomes, "the outcome"
    positive_index = choose_positive_index(classes, np.bincount(codes), positive_class)
    outcomes[is_known] = codes == positive_index
    return outcomes, f"the risk of {str(classes[positive_index])!r}"


def _check_confounders(confounders: pd.DataFrame, outcomes: Floats) -> None:
    if confounders.empty:
        raise DataError(
            "the records are identical before treatment, so there is nothing to adjust for"
        )
    if not np.ptp(outcomes):
        raise DataError("every record that can be compared has the same outcome")
    correlations = confounders.corrwith(pd.Series(outcomes)).abs()
    if correlations.max() > MAX_OUTCOME_CORRELATION:
        problem = f"{correlations.idxmax()!r} is a copy of the outcome"
        raise DataError(f"{problem}; keep only covariates that were known before treatment")


def _tabulate_groups(
    scores: Scores, fitted: Any, groups: pd.Categorical | None, level: float
) -> pd.DataFrame:
    """Return a row for all cases, and one for each group, with the counts of compared records."""
    trial = scores.trial
    rows: list[dict[str, Any]] = []
    masks = [] if groups is None else [(name, groups == name) for name in groups.categories]
    for name, mask in [("all", True), *masks]:
        is_member = scores.has_overlap & mask
        arms = {
            "treated": trial.is_treated,
            "untreated": ~trial.is_treated & ~trial.is_treated_later,
        }
        counts = {
            arm: len(set(trial.record_indices[is_member & each])) for arm, each in arms.items()
        }
        model = scores.fit_model(is_member) if rows else fitted
        rows.append({"group": name, **counts, **scores.compute_interval(model, is_member, level)})
    return pd.DataFrame(rows)


def _tabulate_overlap(cases: Records, scores: Scores) -> pd.DataFrame:
    table = pd.DataFrame(
        {"id": cases.ids, "steps": cases.lengths, "treated": scores.trial.is_treated}
    )
    return table.assign(propensity=scores.propensities, weight=abs(scores.compute_signed_weights()))


def _tabulate_balance(confounders: pd.DataFrame, scores: Scores) -> pd.DataFrame:
    values, is_treated = confounders.to_numpy(), scores.trial.is_treated
    scales = np.sqrt((values[is_treated].var(0) + values[~is_treated].var(0)) / 2).clip(min=1e-6)
    table = pd.DataFrame({"feature": confounders.columns})
    for name, weights in {
        "before": np.ones(len(values)),
        "after": np.abs(scores.compute_signed_weights()),
    }.items():
        treated, untreated = (
            np.average(values, 0, weights * arm) for arm in (is_treated, ~is_treated)
        )
        table[name] = (treated - untreated) / scales
    return table.sort_values("before", key=np.abs, ascending=False, ignore_index=True)
