"""Paths of any lengths as arrays of equally many points, for the kernels on whole paths."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from roughsig.scales import stacks

_FAR = 100.0  # A level beyond this matches nothing, and its square would cost precision.
_QUIET = 0.3  # of the mean square: a shape smaller than this is not blown up to unit size


def sampled(paths: list[np.ndarray], at: np.ndarray, resolution: float) -> np.ndarray:
    """Each path at the times `at`, from 0 to 1, smoothed to a `resolution` in those units."""
    out = np.empty((len(paths), *at.shape, paths[0].shape[1]))
    for rows, batch in stacks(paths):
        if (width := resolution * batch.shape[1] / 2.5) > 0.6:
            # Averaging runs of points first keeps the filter's cost linear in the length.
            run = max(1, int(width / 8))
            starts = np.arange(0, batch.shape[1], run)
            counts = np.diff(starts, append=batch.shape[1])[:, None]
            means = np.add.reduceat(batch, starts, axis=1) / counts
            batch = gaussian_filter1d(means, width / run, axis=1, mode="nearest")
        last = batch.shape[1] - 1
        i, part = np.divmod(at.clip(0, 1) * last, 1)
        before, after = batch[:, i.astype(int)], batch[:, np.minimum(i + 1, last).astype(int)]
        out[rows] = before + part[..., None] * (after - before)
    return out


@dataclass(frozen=True)
class Outline:
    """At each of `points` moments: the time, the path's level, and the shape of its surroundings.

    The shape is the increment and the bend over `span` of the length, brought towards unit size.
    Level and shape share a mean square of about 1, of which the level has `level`.
    """

    points: int
    span: float
    level: float
    time: float
    bandwidth: float = 1.0  # divides every coordinate
    sizes: tuple[float, float] = (1.0, 1.0)  # the mean squares of levels and shapes in training

    def fitted(self, paths: list[np.ndarray]) -> "Outline":
        levels, shapes = ((part**2).sum(axis=2).mean() + 1e-12 for part in self._parts(paths[:256]))
        return replace(self, sizes=(levels, shapes))

    def __call__(self, paths: list[np.ndarray]) -> np.ndarray:
        levels, shapes = self._parts(paths)
        squares = ((shapes**2).sum(axis=2, keepdims=True) + _QUIET * self.sizes[1]) / (1 + _QUIET)
        levels = (levels * np.sqrt(self.level / self.sizes[0])).clip(-_FAR, _FAR)
        shapes *= np.sqrt((1 - self.level) / squares)
        time = np.broadcast_to(np.linspace(0, self.time, self.points), levels.shape[:2])
        return np.concatenate([time[..., None], levels, shapes], axis=2) / self.bandwidth

    def _parts(self, paths: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        at = np.linspace(0, 1, self.points) + self.span * np.array([[-0.5], [0], [0.5]])
        before, now, after = sampled(paths, at, min(1 / self.points, self.span / 2)).swapaxes(0, 1)
        increment, bend = (after - before) / 2**0.5, (before - 2 * now + after) / 6**0.5
        return now, np.concatenate([increment, bend], axis=2)
