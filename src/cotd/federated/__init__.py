"""Fitting one model across sites, on Flower's deployment runtime.

`site.py` and the `*_sums.py` modules hold everything that a site discloses. `first_stage.py` and
`second_stage.py` build the model from the totals.
"""

import os

# Flower reads these when it is imported, and its processes inherit them.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"
os.environ.setdefault("FLWR_LOG_LEVEL", "ERROR")
