"""Scoring a fitted model on new data."""

from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.names import find_name, format_key
from cotd._utils.ragged import Mask
from cotd.data.parts import Parts
from cotd.data.records import Records
from cotd.errors import DataError, emit_warning, format_count, format_list
from cotd.estimators.loading import Model
from cotd.estimators.predictor import Predictor, check_has_cases
from cotd.evaluation import metrics
from cotd.evaluation.outcomes import Outcomes, ValueOutcomes, create_outcomes
from cotd.persistence.training_index import SUFFIX
from cotd.pipeline.streaming import Stream

QUANTILE_GROUPS, MAX_GROUPS = 4, 20


def _warn_about_overlap(model: Model, records: Records) -> None:
    if (overlap := model.training_index_.find_overlap(records)) is None:
        cause = f"the model was loaded without its {SUFFIX} file"
        emit_warning(f"overlap with the training data was not checked, because {cause}")
        return
    total, remedy = format_count(len(records), "record"), "Use new subjects, or crossval"
    if count := int(overlap.by_values.sum()):
        finding = f"the model was fitted on {count:,} of these {total}"
        emit_warning(f"{finding}, so the scores are optimistic. {remedy}")
    if len(subjects := records.subjects[overlap.by_subject & ~overlap.by_values]):
        finding = f"the model was fitted on the subjects of {len(subjects):,} of these {total}"
        caveat = "so the scores are optimistic, unless the same ids denote other people here"
        emit_warning(f"{finding} ({format_list(pd.unique(subjects), 3)}), {caveat}. {remedy}")


def find_outcomes(model: Model, records: Records, y: Any) -> Outcomes | None:
    """Return the labelled cases without predictions, or None without labels or a second stage."""
    _warn_about_overlap(model, records)
    if not isinstance(model, Predictor):
        if y is not None:
            emit_warning("this model was fitted without labels, so the labels were not used")
        return None
    if y is None and not records.has_labels:
        emit_warning("there are no labels, so only the reconstruction was scored")
        return None
    cases, labels = model.find_labels(records, y)
    check_has_cases(cases)
    if len(ids := np.delete(records.ids, cases.owners)):
        cause = "no label" if labels.ndim == 1 else "no follow-up past the landmark"
        emit_warning(f"{cause} for {format_count(len(ids), 'record')}: {format_list(ids)}")
    return create_outcomes(model, cases, labels)


def evaluate(
    model: Model, X: Any, y: Any = None, seed: int = 0, by: str | None = None
) -> pd.DataFrame:
    """Score the reconstruction, and the predictions if there are labels.

    Args:
        model: Any fitted estimator.
        X: `Records`, an array of shape (record, channel, time), or this model's `Parts` of either.
        y: Labels, as for its `fit`.
        seed: Seeds the bootstrap.
        by: A covariate. The rows are then indexed by group too: "all", then its values or its
            quartiles.

    Returns:
        A row for each metric, with its `value`, and the `low` and `high` ends of a 95% interval
        bootstrapped by subject. The reconstruction's `mse` and `mae` are in the input's units;
        beside a regressor's scores they have the prefix `reconstruction_`.
        `attrs["positive_class"]` is the class that AUROC, AUPRC, the Brier score and alarms refer
        to, or None.
    """
    vae = model.vae_
    data: Parts | Stream = vae.open_stream(X)
    records = data.records
    groups = {"all": np.ones(len(records), bool)}
    if by is not None:
        groups |= _group_by_covariate(records, by)
    if (outcomes := find_outcomes(model, records, y)) and isinstance(model, Predictor):
        # The features of steps and of the paper preset do not come from whole records' parts.
        if not model.by_step_ and vae.options_.preset == "default":
            data = vae.decompose(data)
        blocks = model.iterate_blocks(data, outcomes.cases.positions)
        outcomes = outcomes.add_predictions(model, blocks)
    errors = vae.compute_reconstruction_errors(data)

    def score_group(mask: Mask) -> pd.DataFrame:
        tables = []
        if by is not None:
            tables.append(pd.DataFrame({"value": mask.sum()}, pd.Index(["records"], name="metric")))
        if outcomes is not None and (case_mask := mask[outcomes.cases.owners]).any():
            tables.append(outcomes[case_mask].compute_metrics(seed))
        scorer = metrics.make_reconstruction_scorer(errors[mask])
        table = metrics.bootstrap_scores(scorer, records.subjects[mask], seed)
        prefix = "reconstruction_" * isinstance(outcomes, ValueOutcomes)
        return pd.concat([*tables, table.add_prefix(prefix, axis=0)])

    tables = {name: score_group(mask) for name, mask in groups.items()}
    scores = tables["all"] if by is None else pd.concat(tables, names=["group"])
    scores.attrs["positive_class"] = None if outcomes is None else outcomes.positive_class
    return scores


def _group_by_covariate(records: Records, by: str) -> dict[str, Mask]:
    names = list(records.covariates.columns)
    if (index := find_name(by, names)) is None:
        raise DataError(f"there is no covariate {by!r}; there are {format_list(names) or 'none'}")
    column = records.covariates.iloc[:, index]
    if pd.api.types.is_numeric_dtype(column) and column.nunique() > 2 * QUANTILE_GROUPS:
        bins = column.groupby(pd.qcut(column, QUANTILE_GROUPS, labels=False, duplicates="drop"))
        groups = {f"{group.min():g} to {group.max():g}": group.index for _, group in bins}
    elif column.nunique() > MAX_GROUPS:
        raise DataError(f"by={by!r} has {column.nunique():,} values; the limit is {MAX_GROUPS}")
    else:
        by_value = column.groupby(column, sort=False)
        groups = dict(sorted({format_key(key): group.index for key, group in by_value}.items()))
    if column.isna().any():
        groups["missing"] = column.index[column.isna()]
    return {f"{names[index]} {name}": column.index.isin(rows) for name, rows in groups.items()}
