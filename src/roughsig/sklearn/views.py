"""Ways to compare paths, for the supervised estimators to weigh and add up.

A view is fitted on landmark paths. Its kernel between any paths and the landmarks is
`embed(paths) @ basis`, so a fitted model keeps only `embed` and `basis @ coefficients`. The
constants here were set by cross-validation on training splits and on simulated problems.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import roughsig as rs
from roughsig.scales import Units
from roughsig.sklearn.alignment import log_kernels, own_log_kernels
from roughsig.sklearn.local import POOLINGS, LocalFeatures
from roughsig.sklearn.outlines import Outline, sampled
from roughsig.sklearn.relevance import Design

Arrays = list[np.ndarray]
Embedding = Callable[[Arrays], np.ndarray]

_SIGNATURE_SIZE = 2000  # the most words at the last level
_CELLS = 4e9  # in one kernel on whole paths, which sets how many points they keep
_MOST_CHANNELS = 16  # for the kernels on whole paths
_MOST_MIXTURES = 8  # for local shapes
_MEAN_DISTANCE = 1.8  # -log of a usual value of the alignment kernel
_means = partial(sampled, at=np.linspace(0, 1, 16), resolution=1 / 16)


@dataclass(frozen=True)
class View:
    embed: Embedding
    basis: np.ndarray
    gram: np.ndarray  # of the landmarks
    name: str = ""
    prior: float = 1.0  # the view's weight before any target is seen

    def named(self, name: str, prior: float, prepare: Any = None) -> "View":
        """With `prepare`, a view of prepared paths becomes a view of the paths themselves."""
        embed = self.embed if prepare is None else _Chain(prepare, self.embed)
        return replace(self, embed=embed, name=name, prior=prior)


class DefaultViews:
    """The default views of standardised landmarks. What needs no targets is done once.

    Some see each path without its padding. The rest see all of it, as stillness may be telling.
    """

    def __init__(self, paths: Arrays, cases: int, rng: np.random.Generator) -> None:
        length = float(np.median([len(path) for path in paths]))
        self.paths, self.means, self.seed = paths, _means(paths), rng.integers(2**31)
        self.points = int(max(16, min(64, length, np.sqrt(_CELLS / (cases * len(paths))))))
        self.depth = int(np.clip(np.log(_SIGNATURE_SIZE) // np.log(paths[0].shape[1] + 1), 1, 5))

        self.slopes = _Chain(_slopes, Units.of(_slopes(paths)))
        self.shapes = _local(_unpadded(paths), rng, anchored=False, areas=0.7)
        self.levels = _local(paths, rng, anchored=True, areas=0)
        self.of_slopes = _local(self.slopes(paths), rng, anchored=False, areas=1)
        self.signature = _signature(paths, self.depth, length)
        main = _Mix.of(paths, _principal_axes(paths))
        unpadded = _Chain(_unpadded, main)
        self.kernels = [
            _aligned(unpadded(paths), self.points).named("alignment kernel", 5, unpadded),
            _rbf(main(paths), min(self.points, 32)).named("RBF signature kernel", 1, main),
        ]

    def __call__(self, design: Design) -> list[View]:
        """The views, with features weighted and channels mixed as these targets suggest."""
        paths, axes = self.paths, design.axes(self.means)
        mix = _Mix.of(paths, axes[:, -_MOST_CHANNELS:])
        views = [
            self.shapes.view(design).named("local shapes", 6, _unpadded),
            self.levels.view(design).named("local shapes and levels", 6),
            self.of_slopes.view(design).named("local shapes of slopes", 3, self.slopes),
            self.signature.view(design).named(f"signature to depth {self.depth}", 0.5),
            _Table.of(_means, self.means @ mix.axes, 1).view(None).named("window means", 0.5, mix),
            *self.kernels,
        ]
        if len(axes) == 1:
            return views
        few = _Chain(_unpadded, _Mix.of(paths, axes[:, -_MOST_MIXTURES:]))
        many = _Chain(_unpadded, mix)
        local = _local(few(paths), np.random.default_rng(self.seed), anchored=True, areas=0.5)
        return [
            *views,
            local.view(design).named("local shapes of mixed channels", 4, few),
            _aligned(many(paths), self.points).named("alignment kernel of mixed channels", 4, many),
        ]


def given_kernel(paths: Any, kernel: Any) -> View:
    identity = np.eye(len(paths), dtype=np.float32)
    return View(partial(kernel.gram, Y=paths), identity, kernel.gram(paths), repr(kernel))


@dataclass(frozen=True)
class _Chain:
    first: Callable[[Arrays], Any]
    then: Callable[[Any], Any]

    def __call__(self, paths: Arrays) -> Any:
        return self.then(self.first(paths))


def _unpadded(paths: Arrays) -> Arrays:
    """Each path without a final run of four or more equal points, unless little else is left."""

    def end(path: np.ndarray) -> int:
        if len(path) < 8 or (path[-4] != path[-1]).any():
            return len(path)
        run = int((path[::-1] != path[-1]).any(axis=1).argmax())
        return len(path) - run if 4 <= run <= len(path) - 4 else len(path)

    return [path[: end(path)] for path in paths]


def _slopes(paths: Arrays) -> Arrays:
    return [path[1:] - path[:-1] if len(path) > 1 else 0 * path for path in paths]


@dataclass(frozen=True)
class _Mix:
    axes: np.ndarray

    @classmethod
    def of(cls, paths: Arrays, axes: np.ndarray) -> "_Mix":
        """Mixtures of the channels, scaled together to a mean square of 1."""
        return cls(axes / np.sqrt(np.mean((np.concatenate(paths) @ axes) ** 2) + 1e-12))

    def __call__(self, paths: Arrays) -> Arrays:
        return [path @ self.axes for path in paths]


def _principal_axes(paths: Arrays) -> np.ndarray:
    return np.linalg.eigh(sum(path.T @ path for path in paths))[1][:, -_MOST_CHANNELS:]


@dataclass(frozen=True)
class _Table:
    """Explicit features: `rows` has the landmarks', centred and multiplied by `gain`."""

    features: Embedding
    centre: np.ndarray
    gain: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, features: Embedding, table: np.ndarray, gain: Any) -> "_Table":
        rows, gain = table.reshape(len(table), -1), np.ravel(gain).astype(table.dtype)
        centre = rows.mean(axis=0)
        rows -= centre
        rows *= gain
        return cls(features, centre, gain, rows)

    def view(self, design: Design | None) -> View:
        """The features' inner product, each weighted by its relevance if there is a design."""
        weights = np.asarray(1 if design is None else design.relevance(self.rows), self.rows.dtype)
        weighted = self.rows * np.sqrt(weights)
        limit = 2 * np.maximum(self.rows.max(axis=0), -self.rows.min(axis=0)) * weights
        scale = partial(_standardised, centre=self.centre, gain=self.gain * weights, limit=limit)
        return View(_Chain(self.features, scale), self.rows.T, weighted @ weighted.T)


def _standardised(table: np.ndarray, centre: Any, gain: Any, limit: Any) -> np.ndarray:
    """Without the limit, a spike raised to the power of the depth would outvote every view."""
    rows = table.reshape(len(table), -1) - centre
    rows *= gain
    return np.clip(rows, -limit, limit, out=rows)


def _local(paths: Arrays, rng: np.random.Generator, *, anchored: bool, areas: float) -> _Table:
    features = LocalFeatures.fit(paths, rng, anchored=anchored, areas=areas)
    table = features(paths)
    spread = table.std(axis=0)
    # A feature that hardly varies in training must not drown the rest when it does vary later.
    spread += 0.05 * spread.mean(axis=1, keepdims=True) + 1e-4
    weights = np.array([*POOLINGS.values()])[:, None]
    return _Table.of(features, table, np.sqrt(weights / spread.size) / spread)


def _signatures(paths: Arrays, depth: int, length: float) -> np.ndarray:
    """Time counts points here, so that this one view sees how long a path lasts."""
    timed = [np.column_stack([np.arange(len(path)) / length, path]) for path in paths]
    return rs.signature(rs.add_basepoint(timed), depth)


def _signature(paths: Arrays, depth: int, length: float) -> _Table:
    """The linear kernel on every point, cut at a depth, with each word in its own units."""
    features = partial(_signatures, depth=depth, length=length)
    table = features(paths)
    spread = table.std(axis=0)
    return _Table.of(features, table, np.where(spread > 1e-9, 1 / np.maximum(spread, 1e-9), 0))


@dataclass(frozen=True)
class _Aligned:
    """The normalised alignment kernel, raised to a power that lifts it off the identity."""

    landmarks: np.ndarray
    own: np.ndarray
    power: float

    def __call__(self, outlines: np.ndarray) -> np.ndarray:
        halves = (own_log_kernels(outlines)[:, None] + self.own) / 2
        return np.exp(self.power * (log_kernels(outlines, self.landmarks) - halves))


def _aligned(paths: Arrays, points: int) -> View:
    outline = Outline(points, span=0.05, level=0.2, time=0.5, bandwidth=0.7).fitted(paths)
    landmarks = outline(paths)
    logs = log_kernels(landmarks)
    own = np.diag(logs).copy()
    logs -= (own[:, None] + own) / 2
    power = _MEAN_DISTANCE / max(-logs.mean(), 1e-3)
    # A fractional power of a kernel may be a little indefinite. Eigenvalues of that size go.
    values, vectors = np.linalg.eigh(np.exp(power * logs))
    vectors, values = vectors[:, values > -values[0]], values[values > -values[0]]
    embed = _Chain(outline, _Aligned(landmarks, own, power))
    return View(embed, vectors @ vectors.T, (vectors * values) @ vectors.T)


def _from_afar(outlines: np.ndarray) -> np.ndarray:
    """A common start, far from every point, lets the kernel see where a path begins."""
    start = np.zeros_like(outlines[:, :1])
    start[..., 0] = -8
    return np.concatenate([start, outlines], axis=1)


def _rbf(paths: Arrays, points: int) -> View:
    outline = _Chain(Outline(points, span=0.1, level=0.5, time=3).fitted(paths), _from_afar)
    kernel = rs.SignatureKernel(rs.RBF(1.0, amplitude=0.3), tol=1e-3, normalize=True)
    view = given_kernel(outline(paths), kernel)
    return replace(view, embed=_Chain(outline, view.embed))
