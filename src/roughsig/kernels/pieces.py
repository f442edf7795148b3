"""Paths as the planner sees them, after any blocks that the user has fixed."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roughsig._engine import memory, rows
from roughsig._engine.compile import compiled
from roughsig._engine.cuda import DeviceArray
from roughsig._engine.rows import Rows, increments, increments_pullback
from roughsig.algebra import tensors
from roughsig.kernels.static import Linear, Static
from roughsig.paths.gate import Batch
from roughsig.signatures import anywhere

Pullback = Callable[[Rows], Rows]


@dataclass(frozen=True, eq=False)
class Pieces:
    """Path i is `values[offsets[i]:offsets[i + 1]]`: a row for its start, then one a piece.

    With `degree` 0, a row is the point where the piece ends, for a static kernel. Otherwise it is
    the piece's log-signature, which at degree 1 is its increment, and zero for the start.
    """

    values: Rows  # on the host or on a GPU; all else is on the host
    offsets: np.ndarray
    channels: int
    degree: int
    sizes: np.ndarray  # of each piece, in feature space
    reaches: np.ndarray  # a bound on each path's diameter there

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def on_device(self) -> bool:
        return isinstance(self.values, DeviceArray)

    @property
    def counts(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1] - 1

    def only(self, path: int) -> "Pieces":
        start, end = self.offsets[path : path + 2].tolist()
        return Pieces(
            self.values[start:end], np.array([0, end - start]), self.channels, self.degree,
            self.sizes[start:end], self.reaches[path : path + 1],
        )  # fmt: skip

    @functools.cached_property
    def totals(self) -> np.ndarray:
        """Row q is each path's sum of size^q, for q = 0, 1, 2, over the pieces that move."""
        return _sum_sizes(self.sizes, self.offsets, np.empty((3, len(self))))


@compiled
def _sum_sizes(sizes: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> np.ndarray:
    for path in range(len(offsets) - 1):
        moving = length = variance = 0.0
        for piece in range(offsets[path], offsets[path + 1]):
            size = sizes[piece]
            moving, length, variance = moving + (size > 0), length + size, variance + size * size
        out[0, path], out[1, path], out[2, path] = moving, length, variance
    return out


def join(x: Pieces, y: Pieces) -> Pieces:
    """Both batches as one, the lower degree padded with zero levels."""
    return Pieces(
        rows.stack(x.values, y.values),
        np.concatenate([x.offsets, y.offsets[1:] + len(x.values)]),
        x.channels,
        max(x.degree, y.degree),
        np.concatenate([x.sizes, y.sizes]),
        np.concatenate([x.reaches, y.reaches]),
    )


def levels_of(channels: int, degree: int) -> np.ndarray:
    """The level of each coordinate of a tensor."""
    return np.repeat(np.arange(1, degree + 1), channels ** np.arange(1, degree + 1))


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
        points = rows.take(points, kept)
    scale = math.sqrt(static.amplitude)
    sizes, reaches = (np.sqrt(s, out=s) for s in static.measure(points, offsets))
    if scale != 1:
        sizes, reaches = sizes * scale, reaches * scale

    def pullback(bar: Rows) -> Rows:
        bar = rows.first_columns(bar, batch.channels)
        if linear:
            bar = increments_pullback(bar, offsets, scale)
        return bar if kept is None else rows.take_pullback(bar, kept, None, len(batch.values))

    values = increments(points, offsets, scale) if linear else points
    return Pieces(values, offsets, batch.channels, int(linear), sizes, reaches), pullback


def _from_logarithms(
    logs: Rows, offsets: np.ndarray, channels: int, degree: int, amplitude: float
) -> tuple[Pieces, np.ndarray]:
    """Pieces from log-signatures that already have a row for each start, and the dilation used."""
    levels = levels_of(channels, degree)
    dilation = math.sqrt(amplitude) ** levels
    logs = rows.scale_columns(logs, dilation)
    norms = np.sqrt(rows.squares(logs, np.searchsorted(levels, range(1, degree + 1))))
    # Roughly a diameter: lengths add like a random walk's, and level k counts by its k-th root.
    drift = np.asarray(rows.first_columns(logs, channels)).cumsum(axis=0)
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
        offsets, count = batch.offsets + np.arange(len(batch) + 1), len(batch.values)
        places = np.delete(np.arange(offsets[-1]), offsets[:-1])
        logs = rows.take_pullback(batch.values, places, None, count + len(batch))
        pieces, dilation = _from_logarithms(logs, offsets, channels, batch.degree, static.amplitude)
        return pieces, lambda bar: rows.take(rows.scale_columns(bar, dilation), places)
    if degree == 1 or block == 1 or channels == 1:  # no level but the first is left
        return _from_points(batch, static, block)

    kept, offsets = _cuts(batch.offsets, block)
    memory.require(
        32 * len(kept) * tensors.size(channels, degree),
        f"degree {degree} on {len(kept):,} blocks of {channels} channels",
        "lower the degree or use longer blocks",
    )
    steps, runs = increments(batch.values, batch.offsets), np.concatenate([[0], kept + 1])
    signatures = anywhere.block_signatures(steps, runs, degree)
    logs = anywhere.log(signatures, channels, degree)
    pieces, dilation = _from_logarithms(logs, offsets, channels, degree, static.amplitude)

    def pullback(bar: Rows) -> Rows:
        bar = anywhere.log_pullback(rows.scale_columns(bar, dilation), signatures, channels, degree)
        bar = anywhere.block_signatures_pullback(bar, steps, runs, degree)
        return increments_pullback(bar, batch.offsets)

    return pieces, pullback


def split(pieces: Pieces, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For pieces cut into so many equal parts: each part's piece, and the paths' offsets."""
    offsets = np.zeros(len(pieces) + 1, np.int64)
    np.add.reduceat(parts, pieces.offsets[:-1]).cumsum(out=offsets[1:])
    return np.repeat(np.arange(len(parts)), parts), offsets
