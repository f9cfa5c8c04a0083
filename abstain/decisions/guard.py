"""The guard, which flags rows that are unlike any that the model has trained on."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

CLIP = 5.0  # standard deviations, so that one long-tailed feature cannot make all the distance


@dataclass(frozen=True)
class Guard:
    """Flags a row with a feature out of bounds, with mostly empty columns, or far from all others.

    All arrays are float32. The first eight have one value for each feature.

    Args:
        least, most: the extremes that training has seen, rounded outward unless rows share them.
        low, high: the bounds. They are infinite for a feature that is not a number.
        gap: the value by which the feature shows an empty cell, or NaN if there is none.
        known: 1 for a feature that marks a category which training has seen, and otherwise 0.
        mean, scale: what standardises the feature before distances are measured.
        most_gaps: the most empty columns that a row may have, less the categorical columns.
        centres: [centres, features], cluster centres of the standardised training rows.
        radius: the greatest squared distance that a row may have from its nearest centre.
        by_direction: whether rows are scaled to unit length instead, as suits embeddings.
    """

    least: np.ndarray
    most: np.ndarray
    low: np.ndarray
    high: np.ndarray
    gap: np.ndarray
    known: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    most_gaps: np.ndarray
    centres: np.ndarray
    radius: np.ndarray
    by_direction: bool

    def flags(self, features: np.ndarray) -> np.ndarray:
        """Return a mask of the unfamiliar rows."""
        features = features[:, : len(self.low)].astype(np.float32, copy=False)
        out_of_bounds = ((features < self.low) | (features > self.high)).any(1)
        mostly_empty = self.count_gaps(features) > self.most_gaps
        distances, _ = nearest_centre(self.standardise(features), self.centres)
        return out_of_bounds | mostly_empty | (distances > self.radius)

    def count_gaps(self, features: np.ndarray) -> np.ndarray:
        """Return each row's number of empty or unseen cells, less the categorical columns."""
        return (features == self.gap).sum(1) - features @ self.known

    def standardise(self, features: np.ndarray) -> np.ndarray:
        """Return the rows in the space where distances are measured."""
        if self.by_direction:
            return features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
        with np.errstate(over="ignore"):
            return ((features - self.mean) * self.scale).clip(-CLIP, CLIP)

    def widened(self, other: Self) -> Self:
        """Return a guard that also accepts all that `other`, a guard of the same model, accepts."""
        return replace(
            self,
            least=np.minimum(self.least, other.least),
            low=np.minimum(self.low, other.low),
            most=np.maximum(self.most, other.most),
            high=np.maximum(self.high, other.high),
            most_gaps=np.maximum(self.most_gaps, other.most_gaps),
            radius=np.maximum(self.radius, other.radius),
            centres=np.concatenate([self.centres, other.centres]),
        )

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(x) for name, x in vars(self).items() if name != "by_direction"}

    def limits(self) -> dict[str, Any]:
        """Return what is needed to say why a row is unfamiliar, as JSON values."""
        names = "least", "most", "low", "high", "most_gaps"
        return {name: np.nan_to_num(getattr(self, name)).tolist() for name in names}


def nearest_centre(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's squared distance to the nearest centre, and that centre's number."""
    distances = np.square(centres).sum(1) - 2 * (points @ centres.T)
    return distances.min(1) + np.square(points).sum(1), distances.argmin(1)
