"""The outlier detector."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.validation import check_is_fitted

import roughsig as rs
from roughsig.paths.gate import integer
from roughsig.scales import Units, stacks
from roughsig.sklearn.cases import cases_of, distinct, masses

_LAGS = 4
_MOST_FOR_AREAS = 16  # With more channels their pairs would outnumber everything else.
_SHRINKAGE = 0.3
_FOR_OFFSET = 4096
_FAR = 1e100  # standard deviations, whose square is still a float
_CHUNK, _CHUNK_VALUES = 1024, 1 << 20


class SignatureOutlierDetector(OutlierMixin, BaseEstimator):
    """Find time series unlike those of a reference set.

    A path is described by its mean, its log-signature with time to depth 2, and its quadratic
    variation at four lags. Its distance is the mean Mahalanobis distance to its nearest reference
    paths, after each coordinate has been compressed so that a spike in the reference hides nothing.
    A path is never its own neighbour, so the reference's own scores are honest ones.

    `X` is as for `SignatureClassifier`. As in scikit-learn, lower scores are more abnormal.

    Args:
        contamination: The share of the reference that `predict` calls outliers.
        n_neighbors: By default a twentieth of the reference, between 3 and 50.
        channels_first: Whether arrays are ``(cases, channels, length)``, as in aeon and sktime.
    """

    offset_: float
    n_neighbors_: int
    neighbors_: Any
    units_: Units
    mass_: np.ndarray
    knee_: np.ndarray
    whitening_: np.ndarray
    reference_: np.ndarray

    def __init__(
        self,
        *,
        contamination: float = 0.05,
        n_neighbors: int | None = None,
        channels_first: bool = False,
    ) -> None:
        self.contamination = contamination
        self.n_neighbors = n_neighbors
        self.channels_first = channels_first

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take X as the reference. A case counts as a neighbour in proportion to its weight."""
        if not (isinstance(self.contamination, Real) and 0 < float(self.contamination) <= 0.5):
            raise ValueError(f"contamination must be in (0, 0.5], not {self.contamination!r}")
        paths = cases_of(self, X, reset=True)
        kept, mass = distinct(paths, np.empty((len(paths), 0)), masses(sample_weight, len(paths)))
        if len(kept) < 2:
            raise ValueError("the reference needs two different paths, but has 1 sample")
        paths, self.mass_ = [paths[i] for i in kept], mass
        usual = np.clip(len(paths) // 20, 3, 50)
        wanted = usual if self.n_neighbors is None else integer(self.n_neighbors, "n_neighbors")
        self.n_neighbors_ = int(min(wanted, len(paths) - 1))

        self.units_ = Units.of(paths)
        table = self._description(paths)
        self.knee_ = np.quantile(np.abs(table), 0.75, axis=0) + 0.01 * table.std(axis=0) + 1e-6
        table = np.arcsinh(table / self.knee_)
        spread = table.std(axis=0) + 0.01
        values, axes = np.linalg.eigh(np.atleast_2d(np.cov((table / spread).T, bias=True)))
        self.whitening_ = axes / np.sqrt(values + _SHRINKAGE) / spread[:, None]
        self.reference_ = table @ self.whitening_
        self.neighbors_ = NearestNeighbors(algorithm="brute").fit(self.reference_)

        # The order is that of a hash, so the first cases are a fair sample.
        scores, mass = -self._distances(self.reference_[:_FOR_OFFSET]), mass[:_FOR_OFFSET]
        order = np.argsort(scores)
        below = np.cumsum(mass[order]) / mass.sum()
        last = min(np.searchsorted(below, self.contamination - 1e-12), len(scores) - 2)
        self.offset_ = float(scores[order[last : last + 2]].mean())
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus the distance from the reference."""
        check_is_fitted(self, "offset_")
        table = self._description(cases_of(self, X, reset=False))
        return -self._distances(np.arcsinh(table / self.knee_) @ self.whitening_)

    def decision_function(self, X: Any) -> np.ndarray:
        """Negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for outliers, and 1 for the rest."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def describe(self) -> str:
        """What `fit` chose, in words."""
        check_is_fitted(self, "offset_")
        return (
            f"distance to the {self.n_neighbors_} nearest of {len(self.reference_):,} reference "
            f"paths in {self.reference_.shape[1]} coordinates; an outlier lies beyond "
            f"{-self.offset_:.3g}"
        )

    def _description(self, paths: list[np.ndarray]) -> np.ndarray:
        tables, size = [], max(1, _CHUNK_VALUES // paths[0].size)
        for start in range(0, len(paths), size):
            rows, batches = zip(*stacks(self.units_(paths[start : start + size])))
            table = np.concatenate([_described(batch.clip(-_FAR, _FAR)) for batch in batches])
            tables.append(table[np.concatenate(rows).argsort()])
        return np.concatenate(tables)

    def _distances(self, points: np.ndarray) -> np.ndarray:
        """The mean distance to the nearest `n_neighbors_` units of weight, bar one of its own."""
        k, out = self.n_neighbors_, []
        for start in range(0, len(points), _CHUNK):
            part = points[start : start + _CHUNK]
            distance, nearest = self.neighbors_.kneighbors(part, k + 1)
            unit = min(1.0, np.median(self.mass_))
            weight = self.mass_[nearest] / unit
            itself = np.isclose(part, self.reference_[nearest[:, 0]], rtol=0, atol=1e-7).all(axis=1)
            weight[itself, 0], distance[itself, 0] = np.maximum(weight[itself, 0] - 1, 0), 0
            share = np.diff(np.minimum(np.cumsum(weight, axis=1), k), axis=1, prepend=0)
            out.append(np.average(distance, axis=1, weights=share))
        return np.concatenate(out)


def _described(batch: np.ndarray) -> np.ndarray:
    """Coordinates that all grow in proportion to the path: areas enter by their root."""
    _, length, channels = batch.shape
    moments = [batch.mean(axis=1)]
    for lag in np.geomspace(1, max(1, length / 3), _LAGS).round().astype(int):
        steps = batch[:, lag:] - batch[:, :-lag]
        moments.append(np.sqrt(np.einsum("ijk,ijk->ik", steps, steps) / max(length - lag, 1)))
    if channels > _MOST_FOR_AREAS:
        alone = rs.logsignature(rs.add_time(batch.swapaxes(1, 2)[..., None]), 2)
        return np.hstack([*moments, alone[..., 1], alone[..., 2]])
    linear, areas = np.hsplit(rs.logsignature(rs.add_time(batch), 2)[:, 1:], [2 * channels])
    return np.hstack([*moments, linear, np.sign(areas) * np.sqrt(np.abs(areas))])
