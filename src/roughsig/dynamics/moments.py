"""Running moments of rows, which give ridge regressions in memory independent of their number."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Moments:
    """The count, mean and scatter matrix of rows, each of which is features and then targets."""

    count: int
    mean: Any
    scatter: Any

    @classmethod
    def of(cls, chunks: Iterable[tuple[np.ndarray, ...]]) -> "Moments":
        total = NOTHING
        for chunk in chunks:
            rows = np.hstack(chunk)
            mean = rows.mean(axis=0)
            rows -= mean
            total += cls(len(rows), mean, rows.T @ rows)
        return total

    def __add__(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        between = self.count * share * np.multiply.outer(gap, gap)
        return Moments(count, self.mean + share * gap, self.scatter + other.scatter + between)

    def deviations(self, features: int) -> np.ndarray:
        """Of each feature, with a floor: one that barely moves in training may move later.

        One that never moves gets the usual deviation, so that rounding earns it no weight.
        """
        variances = np.diag(self.scatter)[:features] / self.count
        moving = variances > 1e-26 * variances.max()
        usual = np.median(variances[moving]) if moving.any() else 1.0
        return np.sqrt(np.where(moving, np.maximum(variances, 1e-8 * usual), usual))

    def solve(self, scales: np.ndarray, penalties: Sequence[float]) -> np.ndarray:
        """For each penalty, the weights that minimise mean square + penalty |scales * weights|^2.

        The features are the first len(scales) columns. The last row of the weights is the
        intercept, which is not penalised.
        """
        p = len(scales)
        rows = self.scatter[:p] / (self.count * scales[:, None])
        spectrum, basis = np.linalg.eigh(rows[:, :p] / scales)
        shrunk = 1 / np.add.outer(penalties, np.maximum(spectrum, 0))
        weights = basis @ (shrunk[..., None] * (basis.T @ rows[:, p:])) / scales[:, None]
        intercepts = self.mean[p:] - self.mean[:p] @ weights
        return np.concatenate([weights, intercepts[:, None]], axis=1)

    def squared_errors(self, weights: np.ndarray) -> np.ndarray:
        """The sums over these rows, for each penalty and target, of the weights from `solve`."""
        penalties, _, targets = weights.shape
        minus = np.broadcast_to(-np.eye(targets), (penalties, targets, targets))
        residual = np.concatenate([weights[:, :-1], minus], axis=1)
        spread = (residual * (self.scatter @ residual)).sum(axis=1)
        return np.abs(spread) + self.count * (self.mean @ residual + weights[:, -1]) ** 2

    def columns(self, index: Any) -> "Moments":
        return Moments(self.count, self.mean[index], self.scatter[np.ix_(index, index)])


NOTHING = Moments(0, 0.0, 0.0)
