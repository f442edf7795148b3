"""Which features, and which mixtures of channels, the targets explain: analysis of variance."""

from dataclasses import dataclass

import numpy as np

_FLOOR = 0.3  # the weight of a feature that does no better than chance
_DOUBT = 2  # imagined cases that the targets do not explain, which steady a small sample
_COLUMNS = 2048


@dataclass(frozen=True)
class Design:
    """A weighted linear model of anything measured on the cases, given their targets."""

    share: np.ndarray  # each case's weight; they sum to 1
    explained: np.ndarray  # (rank, cases): orthonormal rows that span the weighted targets

    @classmethod
    def of(cls, targets: np.ndarray, mass: np.ndarray) -> "Design":
        share = mass / mass.sum()
        centred = (targets - share @ targets) * np.sqrt(share)[:, None]
        vectors, values, _ = np.linalg.svd(centred, full_matrices=False)
        return cls(share, vectors[:, values > 1e-9 * np.abs(targets).max()].T)

    def relevance(self, table: np.ndarray) -> np.ndarray:
        """A weight for each column: a floor, plus the excess of its F ratio over chance."""
        ratios = []
        for start in range(0, table.shape[1], _COLUMNS):
            centred, fitted = self._split(table[:, start : start + _COLUMNS])
            between, within = self._mean_squares((fitted**2).sum(axis=0), (centred**2).sum(axis=0))
            ratios.append(between / (within + 1e-12))
        return _FLOOR + np.maximum(np.concatenate(ratios) - 1, 0)

    def axes(self, samples: np.ndarray) -> np.ndarray:
        """A matrix that mixes the channels of ``(cases, moments, channels)`` as Fisher would.

        It whitens the variation that the targets leave unexplained, then stretches each direction
        by what they do explain. The most telling direction comes last.
        """
        channels = samples.shape[2]
        centred, fitted = (
            part.reshape(-1, channels) for part in self._split(samples.reshape(len(samples), -1))
        )
        between, within = self._mean_squares(fitted.T @ fitted, centred.T @ centred)
        values, vectors = np.linalg.eigh(within)
        whiten = vectors / np.sqrt(np.maximum(values, 0) + 0.003 * values.mean() + 1e-12)
        excess, directions = np.linalg.eigh(whiten.T @ (between - within) @ whiten)
        excess = np.maximum(excess, 0)
        return whiten @ directions * np.sqrt(excess + 0.1 * excess.mean() + 0.05)

    def _split(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        share, explained = self.share.astype(table.dtype), self.explained.astype(table.dtype)
        centred = (table - share @ table) * np.sqrt(share)[:, None]
        return centred, explained @ centred

    def _mean_squares(self, fitted: np.ndarray, total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Explained and unexplained sums of squares, each per degree of freedom."""
        rank = max(len(self.explained), 1)
        freedom = max(1 / (self.share @ self.share) - 1, rank)
        within = (total - fitted + _DOUBT * total / freedom) / (freedom - rank + _DOUBT)
        return fitted / rank, within
