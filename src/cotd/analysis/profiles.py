"""Summary measures of each record's parts, by channel and in the input's units."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from cotd._utils.ragged import Floats, average_segments, enumerate_steps
from cotd.data.parts import Parts

# What text for a reader calls each part.
PART_NAMES = {"static": "baseline", "trend": "trend", "event": "events", "residual": "residual"}
MEASURES = {"static": ("level",), "trend": ("change", "bend"), "event": ("rises", "dips")}


@dataclass(frozen=True)
class Profiles:
    """Each measure is (record, channel), in the input's units."""

    measures: dict[str, Floats]
    scales: Floats

    @classmethod
    def from_parts(cls, parts: Parts, scales: Floats) -> Profiles:
        lengths = parts.records.lengths
        time = ((enumerate_steps(lengths) + 0.5) / lengths.repeat(lengths) - 0.5)[:, None]
        average_rows = partial(average_segments, lengths=lengths)
        measures = {
            "level": parts.levels,
            "change": 12 * average_rows(parts.trend_rows * time),  # of a line, from start to end
            "bend": 45 * average_rows(parts.trend_rows * time**2),  # of a parabola, vertex to ends
            "rises": average_rows(parts.event_rows.clip(min=0)),
            "dips": average_rows(parts.event_rows.clip(max=0)),
        }
        return cls(measures, scales)

    def compute_features(self, part: str) -> Floats:
        """Return shape (record, feature), centred, with a total variance of one for each part."""
        if part == "all":
            return np.hstack([self.compute_features(each) for each in MEASURES])
        points = np.hstack([self.measures[name] / self.scales for name in MEASURES[part]])
        if part == "event":  # otherwise the few records with the most events dominate the variance
            points = np.sqrt(np.abs(points))
        points = points - points.mean(0)
        return points / max(np.sqrt(points.var(0).sum()), 1e-12)


def compute_principal_components(points: Floats, count: int) -> Floats:
    directions = np.linalg.eigh(points.T @ points)[1]
    return points @ directions[:, : -count - 1 : -1]
