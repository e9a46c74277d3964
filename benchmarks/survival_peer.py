"""scikit-survival's Cox model and forest, run by the Python of its own environment."""

import json
import sys

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

arrays = np.load(sys.argv[1])
features, labels = arrays["features"], Surv.from_arrays(arrays["events"], arrays["times"])
scores = {"Cox": [], "forest": []}
for seed, folds in enumerate(arrays["folds"]):
    peers = {
        "Cox": CoxPHSurvivalAnalysis(alpha=10),
        "forest": RandomSurvivalForest(300, min_samples_leaf=10, random_state=seed),
    }
    for name, peer in peers.items():
        pipeline = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), peer)
        for is_test in folds == np.unique(folds)[:, None]:
            pipeline.fit(features[~is_test], labels[~is_test])
            scores[name].append(pipeline.score(features[is_test], labels[is_test]))
print(json.dumps({name: np.mean(each) for name, each in scores.items()}))
