"""Choose units and a scale at which a signature kernel tells paths apart.

The kernel grows exponentially with amplitude, so in raw units a normalised Gram matrix is usually
the identity or all ones. The library never rescales; commands, estimators and tests come here.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import roughsig as rs
from roughsig.paths.gate import Paths, as_batch

STATIC_KERNELS = ("linear", "rbf", "matern12", "matern32", "matern52", "quadratic", "polynomial")

_TARGET, _SLACK = 0.35, 0.07  # for the lower quartile of the normalised Gram matrix
_WIDEST = 4.5  # A wider excursion out and back loses more digits than tol = 1e-6 leaves.
_CELLS = 3e7  # in one trial matrix


def arrays_of(paths: Paths, name: str = "paths") -> list[np.ndarray]:
    """Checked paths, each as a float64 array ``(length, channels)``."""
    batch = as_batch(paths, name)
    if batch.degree:
        raise TypeError(f"{name} must be points: a RoughPath has no units to choose")
    values = batch.checked(np.asarray(batch.values), np.float64).values
    return [values[a:b] for a, b in zip(batch.offsets[:-1], batch.offsets[1:])]


def stacks(paths: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each length, the positions of the paths that have it, and those paths in one array."""
    lengths = np.array([len(path) for path in paths])
    order = np.argsort(lengths, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        yield rows, np.array([paths[i] for i in rows])


@dataclass(frozen=True)
class Units:
    """The centre and the spread of each channel. Calling it standardises paths."""

    centre: tuple[float, ...]
    spread: tuple[float, ...]

    @classmethod
    def of(cls, paths: list[np.ndarray]) -> Units:
        """The mean and the standard deviation over all points; 1 for a constant channel."""
        points = np.concatenate(paths)
        size = np.abs(points).max(axis=0) + np.finfo(float).tiny
        points /= size
        spread = points.std(axis=0)
        spread = np.where(spread > 1e-13, spread * size, np.where(size > 1e-300, size, 1.0))
        return cls(tuple((points.mean(axis=0) * size).tolist()), tuple(spread.tolist()))

    def __call__(self, paths: list[np.ndarray]) -> list[np.ndarray]:
        centre, spread = np.array(self.centre), np.array(self.spread)
        return [(path - centre) / spread for path in paths]


@dataclass(frozen=True)
class Choice:
    """A kernel for real data: `choice.kernel().gram(choice.prepare(paths))`.

    Attributes:
        units: How to standardise the channels, or None to leave them.
        time: The span of a time channel to put first, or 0 for none.
        static: One of `STATIC_KERNELS`.
        bandwidth: The static kernel's, in standardised units.
        scale: A factor on the paths, applied after the static kernel has lifted them.
        depth: The last level of a truncated kernel, or None for all levels.
    """

    units: Units | None = None
    time: float = 0.0
    static: str = "linear"
    bandwidth: float = 1.0
    scale: float = 1.0
    depth: int | None = None

    def prepare(self, paths: Paths, name: str = "paths") -> list[np.ndarray]:
        arrays = arrays_of(paths, name)
        if self.units is not None:
            arrays = self.units(arrays)
        return with_time(arrays, self.time) if self.time else arrays

    def kernel(self, **settings: Any) -> Any:
        """The `SignatureKernel`, normalised unless `settings` say otherwise."""
        amplitude, name = self.scale**2, self.static
        static: Any
        if name == "linear":
            static = None if amplitude == 1 else rs.Linear(amplitude=amplitude)
        elif name == "polynomial":
            static = rs.Polynomial(2, amplitude=amplitude)
        elif name.startswith("matern"):
            static = rs.Matern(self.bandwidth, int(name[-2]) / 2, amplitude=amplitude)
        else:
            family = {"rbf": rs.RBF, "quadratic": rs.RationalQuadratic}[name]
            static = family(self.bandwidth, amplitude=amplitude)
        weights = None if self.depth is None else (1.0,) * (self.depth + 1)
        return rs.SignatureKernel(static, **{"normalize": True, "weights": weights, **settings})

    @property
    def has_bandwidth(self) -> bool:
        return self.static not in ("linear", "polynomial")


def with_time(paths: list[np.ndarray], span: float) -> list[np.ndarray]:
    """The paths with a first channel that runs from 0 to `span`."""
    factors, timed = np.r_[span, np.ones(paths[0].shape[1])], list(paths)
    for rows, batch in stacks(paths):
        for row, path in zip(rows, rs.add_time(batch) * factors):
            timed[row] = path
    return timed


def choose(
    paths: Paths,
    *,
    static: str | None = None,
    time: float | bool | None = None,
    bandwidth: float | None = None,
    scale: float | None = None,
    spread: tuple[float, ...] | None = None,
    depth: int | None = None,
) -> Choice:
    """Choose, from these paths alone, whatever is not given. The choice is deterministic.

    The scale brings the lower quartile of the normalised Gram matrix near 0.35. The static kernel
    is linear, unless a few paths are so much larger than the rest that no scale suits both; then
    it is the RBF kernel, which is bounded. Time is added if `time` is true, and by default to one
    channel, where the kernel would see total increments only. Chosen numbers are rounded, so that
    giving them back repeats the choice exactly.
    """
    arrays = arrays_of(paths)
    if not arrays:
        raise ValueError("there are no paths to choose a scale from")
    if static not in (None, *STATIC_KERNELS):
        raise ValueError(f"static must be one of {STATIC_KERNELS}, not {static!r}")
    units = Units.of(arrays)
    if spread is not None and len(spread) != len(units.spread):
        raise ValueError(f"{len(spread)} spreads were given for {len(units.spread)} channels")
    units = replace(units, spread=spread or tuple(_rounded(s, 4) for s in units.spread))
    arrays = units(arrays)

    widths = np.array([np.linalg.norm(np.ptp(path, axis=0)) for path in arrays])
    width = float(np.median(widths[widths > 0])) if widths.any() else 1.0
    if time is None or isinstance(time, bool):
        time = _rounded(width) if time or (time is None and len(units.spread) == 1) else 0.0
    if static is None and bandwidth is not None:
        static = "rbf"
    choice = Choice(
        units, time, static or "linear", bandwidth or _rounded(width / 2), scale or 1.0, depth
    )
    if scale is not None:
        return choice

    length = np.mean([len(path) for path in arrays])
    count = min(len(arrays), int(np.clip((2 * _CELLS) ** 0.5 / length, 8, 24)))
    by_width = np.argsort(widths, kind="stable")
    sample = [arrays[by_width[(2 * i + 1) * len(arrays) // (2 * count)]] for i in range(count)]
    sample = with_time(sample, time) if time else sample
    if not choice.has_bandwidth:
        widest, usual = np.hypot(max(widths.max(), width), time), np.hypot(width, time)
        if choice.static == "polynomial":
            reach = 2 * max(np.linalg.norm(path, axis=1).max() for path in arrays) + 2 * time + 2
            widest, usual = widest * reach, usual * reach
        choice, quartile = _informative(choice, sample, 1 / usual, _WIDEST / widest)
        if static is not None or not quartile > 0.7:
            return choice
        choice = replace(choice, static="rbf")
    return _informative(choice, sample, 0.4, _WIDEST / 2)[0]


def _informative(
    choice: Choice, sample: list[np.ndarray], start: float, most: float
) -> tuple[Choice, float]:
    """Search for the scale, up to `most`. Also gives the quartile that it leads to."""
    low, high, scale = 0.0, np.inf, min(start, most)
    best, best_quartile = replace(choice, scale=_rounded(scale)), np.nan
    for _ in range(8 if len(sample) > 1 else 0):
        trial = replace(choice, scale=_rounded(scale))
        try:
            gram = trial.kernel(tol=1e-2).gram(sample)
        except rs.AccuracyError:
            high, scale = scale, max(scale / 3, (low * scale) ** 0.5)
            continue
        quartile = float(np.quantile(gram[np.triu_indices(len(sample), 1)], 0.25))
        if not abs(quartile - _TARGET) >= abs(best_quartile - _TARGET):
            best, best_quartile = trial, quartile
        if abs(quartile - _TARGET) < _SLACK or (quartile > _TARGET and scale >= most):
            break
        low, high = (scale, high) if quartile > _TARGET else (low, scale)
        # Between its limits, -log k grows roughly like the square of the scale.
        ratio = np.log(_TARGET) / np.log(np.clip(quartile, 1e-3, 0.99))
        scale = min(most, scale * min(ratio**0.5, 3))
        if not low < scale < high:
            scale = (low * high) ** 0.5
    return best, best_quartile


def _rounded(value: float, digits: int = 2) -> float:
    return float(f"{value:.{digits}g}")
