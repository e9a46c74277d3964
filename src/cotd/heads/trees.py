"""Tree ensembles as LightGBM text models, with its predictions and its exact TreeSHAP."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cotd._utils.ragged import Floats, Indices, Matrix
from cotd._utils.state import Arrays

if TYPE_CHECKING:
    from lightgbm import Booster


@dataclass(frozen=True)
class Ensemble:
    text: str
    columns: Indices  # its feature i is this column of the head's features
    weight: float = 1.0

    @cached_property
    def booster(self) -> Booster:
        from lightgbm import Booster  # slow to import, and not every head has trees

        return Booster(model_str=self.text)

    def run_booster(self, features: Matrix, width: int, **options: bool) -> Floats:
        """Return (case, output, `width`). Callers run batches in parallel."""
        result = self.booster.predict(features[:, self.columns], num_threads=1, **options)
        return self.weight * np.reshape(result, (len(features), -1, width))


@dataclass(frozen=True)
class Trees:
    """A weighted sum of ensembles with the same outputs."""

    ensembles: list[Ensemble]

    def scale_scores(self, weight: float) -> Trees:
        return Trees([replace(each, weight=weight * each.weight) for each in self.ensembles])

    def map_columns(self, columns: Indices) -> Trees:
        """Return the same trees for features whose `columns` are the present ones."""
        return Trees([replace(each, columns=columns[each.columns]) for each in self.ensembles])

    def compute_scores(self, features: Matrix) -> Floats:
        """Return shape (case, output)."""
        scores = [each.run_booster(features, 1, raw_score=True) for each in self.ensembles]
        return np.sum(scores, 0)[..., 0]

    def compute_contributions(self, features: Matrix) -> Floats:
        """Return Shapley values of shape (case, output, feature + 1). The base is last."""
        output_count = self.ensembles[0].booster.num_model_per_iteration()
        totals = np.zeros((len(features), output_count, features.shape[1] + 1))
        for each in self.ensembles:
            values = each.run_booster(features, len(each.columns) + 1, pred_contrib=True)
            totals[..., np.append(each.columns, -1)] += values
        return totals

    def to_arrays(self) -> Arrays:
        arrays = {"weights": np.array([each.weight for each in self.ensembles])}
        for index, each in enumerate(self.ensembles):
            arrays[f"text-{index}"] = np.frombuffer(each.text.encode(), np.uint8)
            arrays[f"columns-{index}"] = each.columns
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Trees:
        return cls(
            [
                Ensemble(arrays[f"text-{i}"].tobytes().decode(), arrays[f"columns-{i}"], weight)
                for i, weight in enumerate(arrays["weights"].tolist())
            ]
        )
