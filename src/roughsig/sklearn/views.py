"""Ways to compare paths, for the supervised estimators to weigh and add up.

A view is fitted on landmark paths. Its kernel between any paths and the landmarks is
`view.embed(paths) @ basis`, so a fitted model keeps only `basis @ coefficients`.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.ndimage import gaussian_filter1d

import roughsig as rs
from roughsig.scales import Units, with_time
from roughsig.sklearn.local import LocalFeatures

Arrays = list[np.ndarray]

_POOLING_WEIGHTS = np.array([2, 2, 1, 1])
_SIGNATURE_SIZE = 2000  # the most words at the last level
_MOST_CHANNELS = 32  # for the kernel on whole paths; more are reduced to principal components


class View(Protocol):
    def embed(self, paths: Arrays) -> np.ndarray: ...


@dataclass(frozen=True)
class Fitted:
    name: str
    prior: float  # the view's weight before any labels are seen
    view: View
    gram: np.ndarray  # of the landmarks
    basis: np.ndarray | None = None  # None for the identity


def default_views(paths: Arrays, tol: float, rng: np.random.Generator) -> list[Fitted]:
    """The views of standardised paths that the estimators use unless given a kernel."""
    return [
        _local("local shapes", 6, paths, rng, anchored=False, areas=0.7, slopes=False),
        _local("local shapes and levels", 6, paths, rng, anchored=True, areas=0, slopes=False),
        _local("local shapes of slopes", 3, paths, rng, anchored=False, areas=1, slopes=True),
        _signature(1, paths),
        _whole(2, paths, tol, points=24, lags=5, span=0.3, time=1, bandwidth=1.4, amplitude=1),
        _whole(2, paths, tol, points=32, lags=3, span=0.1, time=2, bandwidth=0.7, amplitude=0.3),
    ]


def given_kernel(paths: Arrays, kernel: Any) -> Fitted:
    return Fitted(repr(kernel), 1, _Given(kernel, paths), kernel.gram(paths))


@dataclass(frozen=True)
class _Given:
    kernel: Any
    landmarks: Arrays

    def embed(self, paths: Arrays) -> np.ndarray:
        return self.kernel.gram(paths, self.landmarks)


@dataclass(frozen=True)
class _Standardised:
    """Explicit features, centred and multiplied by `gain`."""

    features: Any
    centre: np.ndarray
    gain: np.ndarray

    def embed(self, paths: Arrays) -> np.ndarray:
        return (self.features(paths) - self.centre) * self.gain


def _explicit(name: str, prior: float, features: Any, table: np.ndarray, gain: Any) -> Fitted:
    view = _Standardised(features, table.mean(axis=0), gain.astype(table.dtype))
    table -= view.centre
    table *= view.gain
    return Fitted(name, prior, view, (table @ table.T).astype(float), table.T)


@dataclass(frozen=True)
class _Local:
    local: LocalFeatures
    slope_units: Units | None

    def __call__(self, paths: Arrays) -> np.ndarray:
        paths = paths if self.slope_units is None else self.slope_units(_slopes(paths))
        return self.local(paths).reshape(len(paths), -1)


def _slopes(paths: Arrays) -> Arrays:
    return [np.diff(path, axis=0) if len(path) > 1 else 0 * path for path in paths]


def _local(
    name: str, prior: float, paths: Arrays, rng: np.random.Generator, *, slopes: bool, **kind: Any
) -> Fitted:
    units = Units.of(_slopes(paths)) if slopes else None
    local = LocalFeatures.fit(paths if units is None else units(_slopes(paths)), rng, **kind)
    features = _Local(local, units)
    table = features(paths)
    spread = table.std(axis=0).reshape(len(_POOLING_WEIGHTS), -1)
    # A feature that hardly varies in training must not drown the rest when it does vary later.
    spread += 0.05 * spread.mean(axis=1, keepdims=True) + 1e-4
    gain = np.sqrt(_POOLING_WEIGHTS[:, None] / spread.size) / spread
    return _explicit(name, prior, features, table, gain.ravel())


@dataclass(frozen=True)
class _Signature:
    depth: int

    def __call__(self, paths: Arrays) -> np.ndarray:
        return rs.signature(rs.add_basepoint(with_time(paths, 1.0)), self.depth)


def _signature(prior: float, paths: Arrays) -> Fitted:
    """The linear kernel on every point, cut at a depth, with each word in its own units."""
    letters = paths[0].shape[1] + 1
    features = _Signature(int(np.clip(np.log(_SIGNATURE_SIZE) // np.log(letters), 1, 5)))
    table = features(paths)
    spread = table.std(axis=0)
    gain = np.where(spread > 1e-9, 1 / np.maximum(spread, 1e-9), 0)
    return _explicit(f"signature to depth {features.depth}", prior, features, table, gain)


@dataclass(frozen=True)
class _Outline:
    """A path smoothed and thinned to `points`, with `lags` copies over `span` of its length."""

    points: int
    lags: int
    span: float
    time: float
    axes: np.ndarray  # (channels, channels kept)

    def __call__(self, paths: Arrays) -> np.ndarray:
        at = np.linspace(0, 1, self.points)[:, None] + np.linspace(-0.5, 0.5, self.lags) * self.span
        out = np.zeros((len(paths), 1 + self.points, 1 + self.lags * self.axes.shape[1]))
        for row, path in zip(out, paths):
            path = path @ self.axes
            if len(path) > 1.5 * self.points:
                path = _smoothed(path, len(path) / self.points / 2.5)
            last = len(path) - 1
            i, w = np.divmod(at.clip(0, 1) * last, 1)
            before, after = path[i.astype(int)], path[np.minimum(i + 1, last).astype(int)]
            row[1:, 1:] = (before + w[..., None] * (after - before)).reshape(self.points, -1)
        # A common start, far from every point, lets the kernel see where a path begins.
        out[:, :, 0] = np.r_[-8, np.linspace(0, self.time, self.points)]
        return out


def _smoothed(path: np.ndarray, width: float) -> np.ndarray:
    """A Gaussian filter, on the means of runs of points where that keeps it linear in cost."""
    run = max(1, int(width / 4))
    starts = np.arange(0, len(path), run)
    means = np.add.reduceat(path, starts) / np.diff(starts, append=len(path))[:, None]
    return gaussian_filter1d(means, width / run, axis=0, mode="nearest")


@dataclass(frozen=True)
class _Whole:
    """The RBF signature kernel on outlines, less its level 0, normalised."""

    outline: _Outline
    kernel: Any
    landmarks: np.ndarray
    norms: np.ndarray

    def embed(self, paths: Arrays) -> np.ndarray:
        outlines = self.outline(paths)
        norms = np.sqrt(self.kernel(outlines, outlines) - 1)
        return (self.kernel.gram(outlines, self.landmarks) - 1) / np.outer(norms, self.norms)


def _whole(
    prior: float, paths: Arrays, tol: float, *, points: int, lags: int, span: float, time: float,
    bandwidth: float, amplitude: float,
) -> Fitted:  # fmt: skip
    channels = paths[0].shape[1]
    axes, variance = np.eye(channels), float(channels)
    if channels > _MOST_CHANNELS:
        pooled = np.concatenate(paths)
        values, vectors = np.linalg.eigh(pooled.T @ pooled / len(pooled))
        axes, variance = vectors[:, -_MOST_CHANNELS:], max(values[-_MOST_CHANNELS:].sum(), 1)
    points = min(points, max(16, int(np.median([len(path) for path in paths]))))
    outline = _Outline(points, lags, span, time, axes / np.sqrt(variance * lags))
    kernel = rs.SignatureKernel(rs.RBF(bandwidth, amplitude=amplitude), tol=tol)
    landmarks = outline(paths)
    gram = kernel.gram(landmarks) - 1
    norms = np.sqrt(np.diag(gram))
    name = f"RBF signature kernel (bandwidth {bandwidth}, {lags} lags, {points} points)"
    return Fitted(
        name, prior, _Whole(outline, kernel, landmarks, norms), gram / np.outer(norms, norms)
    )
