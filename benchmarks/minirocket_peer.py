"""aeon's MiniRocket, run by the Python of its own environment on arrays in an .npz file."""

import json
import os
import sys
import time

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier

arrays, cores = np.load(sys.argv[1]), len(os.sched_getaffinity(0))
train, labels, test = arrays["train"], arrays["labels"], arrays["test"]
# Compiled before the clock starts.
MiniRocketClassifier(n_jobs=cores).fit(train[:10], np.arange(10) % 2).predict(test[:2])
runs = []
for seed in map(int, sys.argv[2:]):
    start = time.perf_counter()
    model = MiniRocketClassifier(n_jobs=cores, random_state=seed).fit(train, labels)
    fitted = time.perf_counter()
    accuracy = np.mean(model.predict(test) == arrays["truth"])
    runs.append([accuracy, fitted - start, time.perf_counter() - fitted])
print(json.dumps(dict(zip(["accuracy", "fit", "predict"], np.mean(runs, 0), strict=True))))
