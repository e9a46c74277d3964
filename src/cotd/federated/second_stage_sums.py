"""A site's terms of the sums that fit the heads.

Each site solves its own ridge regression, and the weights are averaged (Zhang, Duchi and
Wainwright 2015). A summed Gram matrix would be exact, but with fewer cases than features it
determines much of each case's row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from cotd._utils.checkpoint_store import CheckpointStore
from cotd._utils.names import find_name
from cotd._utils.ragged import Floats, Indices, Matrix
from cotd._utils.state import compute_digest
from cotd.estimators.classifier import CoTDClassifier
from cotd.estimators.examples import Examples, TrainingSet
from cotd.estimators.truncation import compute_truncated_rows, sample_range_cases
from cotd.features.covariates import CovariateCoding
from cotd.federated.first_stage_sums import Terms, weight_terms
from cotd.federated.site import Request
from cotd.federated.summaries import (
    STANDARD_GRID,
    STEP_GRID,
    clip_tails,
    compute_histogram,
    count_bins,
    sum_powers,
    suppress_rare_values,
)
from cotd.heads.calibration import fit_blend, measure_signal
from cotd.heads.ridge import PENALTIES, PrimalSolver, Ridge, centre_absolute_values, solve_penalized
from cotd.heads.tasks.base import FOLDS, Targets

LABEL_ATTRIBUTES = "positive_index_", "label_mean_", "label_scale_"  # set from all sites' labels


class HeadCases(NamedTuple):
    """The cases that calibrate one head. `values` is None for the head of empty records."""

    values: Matrix | None
    targets: Targets
    folds: Indices
    log_rates: Floats

    def compute_held_out_scores(self, ridge: Ridge, weights: Floats) -> Floats:
        """Map `weights` of shape (fold, column, output) to (case, output)."""
        scores = np.zeros((len(self.targets), weights.shape[-1]))
        if self.values is None:
            return scores
        for fold in np.unique(self.folds):
            rows = self.values[self.folds == fold]
            scores[self.folds == fold] = replace(ridge, weights=weights[fold]).compute_scores(rows)
        return scores


@dataclass(frozen=True)
class SiteFeatures:
    training: TrainingSet
    examples: Examples
    head_cases: list[HeadCases | None]  # in the order of the router's head indices


def _get_features(request: Request) -> SiteFeatures:
    """The result is cached until a request has another first stage or coding."""
    site, coding = request.site, request.state.values["coding"]
    key = compute_digest(request.vae.compute_digest(), request.options, coding)
    if key not in site.cache:
        site.cache = {key: _compute_features(request)}
    return site.cache[key]


def _compute_features(request: Request) -> SiteFeatures:
    site, coding = request.site, request.state.values["coding"]
    assert site.predictor is not None
    site.predictor.seed = request.options.seed
    for name in coding.keys() & LABEL_ATTRIBUTES:
        setattr(site.predictor, name, coding[name])
    cases = replace(site.cases, records=request.records)
    targets = site.predictor.encode_labels(cases, site.labels)
    training = TrainingSet(request.vae, CovariateCoding(**coding["covariates"]), cases, targets)
    examples = training.collect_examples(CheckpointStore())
    subjects = pd.factorize(examples.targets.subjects)[0]
    for fold in range(FOLDS):  # a fold's sums follow from those of the others
        mask = examples.targets.folds == fold
        examples.values[mask] = suppress_rare_values(examples.values[mask], subjects[mask])
    head_cases = _iterate_head_cases(training[examples.indices], examples, coding["boundaries"])
    return SiteFeatures(training, examples, list(head_cases))


def _iterate_head_cases(
    training: TrainingSet, examples: Examples, boundaries: list[int]
) -> Iterator[HeadCases | None]:
    targets, log_rates = examples.targets, examples.log_rates
    yield HeadCases(None, targets, targets.folds, log_rates)
    for start, stop in pairwise(boundaries):
        if (sample := sample_range_cases(training, start, stop)) is None:
            yield None
            continue
        indices, rates = sample.indices, log_rates + sample.log_rates
        rows = compute_truncated_rows(training, indices, start, stop)
        yield HeadCases(rows, targets[indices], targets.folds[indices], rates)
    yield HeadCases(examples.values, targets, targets.folds, log_rates)


def _list_covariates(request: Request) -> Floats:
    """Return the numeric covariates, as (covariate, record)."""
    table, names = request.records.covariates, request.state.values["numeric"]
    columns = table.iloc[:, [find_name(name, list(table.columns)) for name in names]]
    values = columns.to_numpy(float, na_value=np.nan)
    return suppress_rare_values(
        np.where(np.isinf(values), np.nan, values), request.records.subjects
    ).T


def sum_label_moments(request: Request) -> Terms:
    site, records = request.site, request.records
    owners = np.unique(site.cases.owners)
    lengths = records.observed_spans[1][owners].astype(float)
    terms: Terms = {
        "lengths": compute_histogram(lengths, records.subjects[owners], STEP_GRID),
        "covariates": [sum_powers(each, records.subjects) for each in _list_covariates(request)],
        "subject_count": len(pd.unique(site.cases.subjects)),
    }
    if not isinstance(site.predictor, CoTDClassifier):
        return terms | {"labels": [len(site.labels), site.labels.sum(), site.labels @ site.labels]}
    by_class = pd.Series(site.cases.subjects).groupby(site.labels)
    return terms | {"class_counts": by_class.size(), "class_subjects": by_class.nunique()}


def sum_covariate_histograms(request: Request) -> Terms:
    centre, scale = request.state.arrays["covariate_scaling"].T[..., None]
    standard = (_list_covariates(request) - centre) / scale
    return {"histograms": [compute_histogram(each, request.records.subjects) for each in standard]}


def sum_feature_moments(request: Request) -> Terms:
    examples = _get_features(request).examples
    mean, variance = examples.values.mean(0, dtype=float), examples.values.var(0, dtype=float)
    terms = {"mean": mean, "square": variance + mean**2, "mean_terms": examples.mean_terms}
    return weight_terms(len(examples.values), **terms)


def _get_ridge(request: Request) -> Ridge:
    return Ridge.from_arrays(request.state.get_child("ridge").arrays)


def _compute_covariances(request: Request) -> list[Floats]:
    """Return the solver's for each fold's training cases, and then for all the cases."""
    examples = _get_features(request).examples
    folds = [np.flatnonzero(examples.targets.folds == fold) for fold in range(FOLDS)]
    solver = PrimalSolver(_get_ridge(request), examples.values, examples.targets.responses, folds)
    return [*solver.fold_covariances, solver.covariance]


def sum_covariances(request: Request) -> Terms:
    """Each column's variance and its covariance with the labels, which set its relevance."""
    ridge, values = _get_ridge(request), _get_features(request).examples.values
    matrices = _compute_covariances(request)
    return weight_terms(
        len(values),
        variances=np.array([np.diag(each) for each in matrices]),
        covariances=np.array([each[:, ridge.width + 1 :] for each in matrices]),
        abs_centre=centre_absolute_values(ridge, values).abs_centre,
    )


def solve_ridge(request: Request) -> Terms:
    """Return weights of shape (fold + 1, column, penalty, output)."""
    width, weights = _get_ridge(request).width, []
    pairs = zip(_compute_covariances(request), request.state.arrays["relevance"], strict=True)
    for matrix, relevance in pairs:
        gram, covariances = matrix[:, :width], matrix[:, width + 1 :]
        solutions = [solve_penalized(gram, covariances, each / relevance) for each in PENALTIES]
        weights.append(np.stack(solutions, 1))
    case_count = len(_get_features(request).examples.values)
    return weight_terms(case_count, weights=np.array(weights, float))


def calibrate_heads(request: Request) -> Terms:
    """Fit a scale and a bias to the out-of-fold scores, for each head and penalty."""
    features, weights = _get_features(request), request.state.arrays["fold_weights"]
    shape = len(features.head_cases), len(PENALTIES)
    terms = {name: np.zeros(shape) for name in ("count", "scale", "loss", "signal")}
    terms["bias"] = np.zeros((*shape, weights.shape[-1]))
    for head, cases in enumerate(features.head_cases):
        if cases is None:
            continue
        count, ridge = len(cases.targets), _get_ridge(request)
        by_penalty = cases.compute_held_out_scores(ridge, weights.reshape(FOLDS, ridge.width, -1))
        for penalty, scores in enumerate(np.hsplit(by_penalty, len(PENALTIES))):
            blend, index = fit_blend([scores], cases.targets), (head, penalty)
            terms["count"][index], terms["loss"][index] = count, count * blend.loss
            terms["scale"][index] = count * blend.weights[0]
            terms["bias"][index] = count * (blend.bias - cases.log_rates)
            terms["signal"][index] = measure_signal(blend.combine_scores([scores]), cases.targets)
    return terms


def _score_head(request: Request, cases: HeadCases, head: int) -> Floats:
    arrays = request.state.arrays
    scores = cases.compute_held_out_scores(_get_ridge(request), arrays["fold_weights"])
    return arrays["scales"][head] * scores + arrays["biases"][head]


def sum_error_histograms(request: Request) -> Terms:
    """Count each head's out-of-fold errors, in units of their root mean square."""
    head_cases = _get_features(request).head_cases
    histograms = np.zeros((len(head_cases), len(STANDARD_GRID)))
    for head, cases in enumerate(head_cases):
        if cases is not None:
            errors = cases.targets.compute_residuals(_score_head(request, cases, head))[:, 0]
            errors /= request.state.arrays["error_scales"][head]
            histograms[head] = compute_histogram(errors, cases.targets.subjects)
    return {"histograms": histograms}


def sum_alarm_gains(request: Request) -> Terms:
    """Sum the utility of an alarm in each bin of the out-of-fold log odds."""
    features, predictor = _get_features(request), request.site.predictor
    assert isinstance(predictor, CoTDClassifier)
    cases, positive = features.head_cases[-1], predictor.positive_index_
    assert cases is not None and positive is not None
    scores = _score_head(request, cases, -1)
    log_odds = clip_tails(scores[:, positive] - scores[:, 1 - positive], cases.targets.subjects)
    gains = predictor.compute_alarm_gains(features.examples, features.training)
    return {"gains": count_bins(log_odds, STANDARD_GRID, gains)}
