"""Paths as the planner sees them, after any blocks that the user has fixed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roughsig._engine import memory
from roughsig.algebra import tensors
from roughsig.kernels.static import Linear, Static
from roughsig.paths.gate import Batch
from roughsig.signatures.blocks import block_signatures, block_signatures_pullback

Pullback = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Pieces:
    """Path i is `values[offsets[i]:offsets[i + 1]]`: a row for its start, then one a piece.

    With `degree` 0, a row is the point where the piece ends, for a static kernel. Otherwise it is
    the piece's log-signature, which at degree 1 is its increment, and zero for the start.
    """

    values: np.ndarray
    offsets: np.ndarray
    channels: int
    degree: int
    sizes: np.ndarray  # of each piece, in feature space
    reaches: np.ndarray  # a bound on each path's diameter there

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def counts(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1] - 1


def join(x: Pieces, y: Pieces) -> Pieces:
    """Both batches as one, the lower degree padded with zero levels."""
    values = np.zeros((len(x.values) + len(y.values), max(x.values.shape[1], y.values.shape[1])))
    values[: len(x.values), : x.values.shape[1]] = x.values
    values[len(x.values) :, : y.values.shape[1]] = y.values
    return Pieces(
        values,
        np.concatenate([x.offsets, y.offsets[1:] + len(x.values)]),
        x.channels,
        max(x.degree, y.degree),
        np.concatenate([x.sizes, y.sizes]),
        np.concatenate([x.reaches, y.reaches]),
    )


def levels_of(channels: int, degree: int) -> np.ndarray:
    """The level of each coordinate of a tensor."""
    return np.repeat(np.arange(1, degree + 1), channels ** np.arange(1, degree + 1))


def increments(points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The step to each point, which is zero for a path's first."""
    steps = np.empty_like(points)
    np.subtract(points[1:], points[:-1], out=steps[1:])
    steps[offsets[:-1]] = 0.0
    return steps


def increments_pullback(bar: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    out = bar.copy()
    out[offsets[:-1]] = 0.0
    out[:-1] -= out[1:].copy()
    return out


def _cuts(offsets: np.ndarray, block: int) -> tuple[np.ndarray, np.ndarray]:
    """The points that are kept, a path's first and last among them, and their offsets."""
    segments = np.diff(offsets) - 1
    counts = -(-segments // block) + 1
    kept = np.concatenate([[0], np.cumsum(counts)])
    within = np.arange(kept[-1]) - np.repeat(kept[:-1], counts)
    last = np.repeat(segments, counts)
    return np.repeat(offsets[:-1], counts) + np.minimum(within * block, last), kept


def _from_points(batch: Batch, static: Static, block: int) -> tuple[Pieces, Pullback]:
    points, offsets, kept, linear = batch.values, batch.offsets, None, isinstance(static, Linear)
    if block > 1:
        kept, offsets = _cuts(offsets, block)
        points = points[kept]
    sizes, reaches = (np.sqrt(s * static.amplitude) for s in static.measure(points, offsets))
    scale = math.sqrt(static.amplitude)

    def pullback(bar: np.ndarray) -> np.ndarray:
        bar = bar[:, : batch.channels]
        if linear:
            bar = increments_pullback(bar * scale, offsets)
        if kept is None:
            return bar
        out = np.zeros_like(batch.values)
        out[kept] = bar
        return out

    values = increments(points, offsets) if linear else points
    if linear and scale != 1:
        values *= scale
    return Pieces(values, offsets, batch.channels, int(linear), sizes, reaches), pullback


def _from_logarithms(
    logs: np.ndarray, offsets: np.ndarray, channels: int, degree: int, amplitude: float
) -> tuple[Pieces, np.ndarray]:
    """Pieces from log-signatures that already have a row for each start, and the dilation used."""
    levels = levels_of(channels, degree)
    dilation = math.sqrt(amplitude) ** levels
    logs = logs * dilation
    norms = np.sqrt(np.add.reduceat(logs**2, np.searchsorted(levels, range(1, degree + 1)), axis=1))
    # Roughly a diameter: lengths add like a random walk's, and level k counts by its k-th root.
    drift = np.cumsum(logs[:, :channels], axis=0)
    _, across = Linear().measure(drift, offsets)
    totals = np.add.reduceat(norms[:, 1:], offsets[:-1]) ** (1 / np.arange(2, degree + 1))
    reaches = np.sqrt(across) + totals.sum(axis=1)
    return Pieces(logs, offsets, channels, degree, norms.sum(axis=1), reaches), dilation


def to_pieces(batch: Batch, static: Static, degree: int, block: int) -> tuple[Pieces, Pullback]:
    """A checked float64 batch as pieces, each of `block` segments to `degree`.

    The pullback ignores any columns past the pieces' own, such as `join` adds.
    """
    channels = batch.channels
    if batch.degree:
        starts = batch.offsets[:-1]
        offsets = batch.offsets + np.arange(len(batch) + 1)
        logs = np.insert(batch.values, starts, 0.0, axis=0)
        pieces, dilation = _from_logarithms(logs, offsets, channels, batch.degree, static.amplitude)
        return pieces, lambda bar: np.delete(
            bar[:, : len(dilation)] * dilation, offsets[:-1], axis=0
        )
    if degree == 1 or block == 1 or channels == 1:  # no level but the first is left
        return _from_points(batch, static, block)

    kept, offsets = _cuts(batch.offsets, block)
    memory.require(
        32 * len(kept) * tensors.size(channels, degree),
        f"degree {degree} on {len(kept):,} blocks of {channels} channels",
        "lower the degree or use longer blocks",
    )
    steps, runs = increments(batch.values, batch.offsets), np.concatenate([[0], kept + 1])
    signatures = block_signatures(steps, runs, degree)
    logs = tensors.log(signatures, channels)
    pieces, dilation = _from_logarithms(logs, offsets, channels, degree, static.amplitude)

    def pullback(bar: np.ndarray) -> np.ndarray:
        bar = tensors.log_pullback(bar[:, : len(dilation)] * dilation, signatures, channels)
        bar = block_signatures_pullback(bar, steps, runs, degree)
        return increments_pullback(bar, batch.offsets)

    return pieces, pullback


def split(pieces: Pieces, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For pieces cut into so many equal parts: each part's piece, and the paths' offsets."""
    offsets = np.zeros(len(pieces) + 1, np.int64)
    np.add.reduceat(parts, pieces.offsets[:-1]).cumsum(out=offsets[1:])
    return np.repeat(np.arange(len(parts)), parts), offsets
