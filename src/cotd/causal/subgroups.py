"""The groups that an effect is split by."""

from typing import Any

import numpy as np
import pandas as pd

from cotd._utils.names import find_name, format_key
from cotd.analysis.phenotypes import Phenotypes, group_records
from cotd.analysis.profiles import Profiles
from cotd.causal.trials import Trial
from cotd.data.classes import MAX_EVIDENT_CLASSES
from cotd.data.labels import join_labels, select_known_labels
from cotd.data.records import Records
from cotd.errors import DataError, format_list, format_number
from cotd.estimators.loading import Model
from cotd.features.covariates import MIN_SUBJECTS

PHENOTYPE = "phenotype"
QUANTILE_COUNT, MAX_GROUPS = 3, 30


def is_phenotype_request(by: Any, records: Records) -> bool:
    return isinstance(by, str) and by == PHENOTYPE and by not in records.covariates


def find_phenotypes(model: Model, cases: Records, profiles: Profiles, seed: int) -> pd.Categorical:
    """Cluster the cases, and name each group by its number and traits."""
    found = group_records(model, cases, profiles, None, "all", seed)
    if not found.count:
        raise DataError(
            "the records have no stable phenotypes before treatment; split by a covariate"
        )
    names = [f"{row.group}: {row.traits}" for row in found.groups.itertuples()]
    return pd.Categorical.from_codes(found.members["group"].to_numpy(int) - 1, names)


def read_groups(by: Any, records: Records, trial: Trial) -> pd.Categorical:
    """Return each case's group. Numbers with many distinct values are cut into thirds."""
    if isinstance(by, Phenotypes):
        if (records.lengths[trial.record_indices] > trial.cutoffs).any():
            problem = "phenotypes of whole records depend on values after the start of treatment"
            raise DataError(f"{problem}; pass by={PHENOTYPE!r} to find them from the earlier ones")
        by = by.members[["id", "group"]]
    elif isinstance(by, str):
        if (index := find_name(by, list(records.covariates.columns))) is None:
            choices = format_list([PHENOTYPE, *records.covariates.columns], 20)
            raise DataError(f"by is {by!r}, which is not a covariate; choose from {choices}")
        by = records.covariates.iloc[:, index].to_numpy()
    is_known, values = select_known_labels(join_labels(records, by)[trial.record_indices])
    if values.dtype.kind in "iuf" and len(np.unique(values)) > MAX_EVIDENT_CLASSES:
        bins = pd.qcut(values, QUANTILE_COUNT, labels=False, duplicates="drop")
        ranges = pd.Series(values).groupby(bins).agg(["min", "max"]).map(format_number)
        codes, names = (
            pd.factorize(bins, sort=True)[0],
            list(ranges["min"] + " to " + ranges["max"]),
        )
    else:
        distinct, codes = np.unique(values, return_inverse=True)
        names = list(map(format_key, distinct.tolist()))
    all_codes = np.full(len(is_known), -1)
    all_codes[is_known] = codes
    groups = pd.Categorical.from_codes(all_codes, names)
    # A rarer value could be a personal name or identifier.
    counts = pd.Series(records.subjects[trial.record_indices]).groupby(groups).nunique()
    groups = groups.remove_categories(counts.index[counts < MIN_SUBJECTS])
    if not 2 <= (count := len(groups.categories)) <= MAX_GROUPS:
        found = f"by has {count} groups of at least {MIN_SUBJECTS} subjects"
        raise DataError(f"{found}; it must have from 2 to {MAX_GROUPS}")
    return groups
