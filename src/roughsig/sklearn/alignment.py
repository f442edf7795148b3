"""A signature kernel that compares paths however they are warped in time.

Lift x to the integral of its RBF features, X_t = int_0^t phi(x_s) ds. The kernel of two such lifts
solves u_st = k(x_s, y_t) u. Its level n adds up, over every way to match n moments of x in order
with n moments of y, the product of their similarities. All terms are positive, so -log of the
normalised kernel is a smooth counterpart of the distance of dynamic time warping.

The cells are solved at a fixed order, which makes the result an exact inner product of truncated
exponentials. No tolerance is involved.
"""

import math

import numpy as np

from roughsig._engine.compile import compiled
from roughsig._engine.lanes import WIDTH, Number, aligned, splat, view
from roughsig._engine.threads import run
from roughsig._engine.unroll import exp2, load, store, unrolled, zeros
from roughsig.kernels.cells.scalar import Edge, cell, mean

ORDER = 2
AMPLITUDE = 3.0  # of k, for each pair of points
_LOG2_E = math.log2(math.e)


def log_kernels(X: np.ndarray, Y: np.ndarray | None = None) -> np.ndarray:
    """log u for every pair of paths ``(paths, points, channels)``, at bandwidth 1."""
    left, right = _factors(X, 0), _factors(X if Y is None else Y, 1)
    out = np.ones((len(left), len(right)))
    seconds = 1e-10 * WIDTH * left[0].size * right.shape[1] + 1e-7  # for one row of a tile
    rows = math.ceil(0.01 / seconds)
    tiles = [
        (slice(i, min(i + rows, end)), slice(j, j + WIDTH))
        for j in range(0, len(right), WIDTH)
        for end in [j + WIDTH if Y is None else len(left)]
        for i in range(0, end, rows)
    ]

    def work(tile: tuple[slice, slice]) -> None:
        out[tile] = _tile(left[tile[0]], right[tile[1]])

    run(work, tiles, seconds * out.size / WIDTH)
    np.log(out, out=out)
    return out if Y is not None else np.triu(out) + np.triu(out, 1).T


def own_log_kernels(X: np.ndarray) -> np.ndarray:
    """log u of each path with itself."""
    return np.concatenate([np.diag(log_kernels(X[i : i + WIDTH])) for i in range(0, len(X), WIDTH)])


def _factors(X: np.ndarray, side: int) -> np.ndarray:
    """Points whose products, one from each side, are the binary logarithm of k."""
    X = X * math.sqrt(_LOG2_E)
    own = (math.log2(AMPLITUDE) - (X**2).sum(axis=2, keepdims=True)) / 2
    return np.concatenate([X, *[own, np.ones_like(own)][:: 1 - 2 * side]], axis=2)


def _tile(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each of `left` against at most WIDTH paths, which go in the lanes."""
    lanes, out = aligned((*right.shape[1:], WIDTH)), aligned((len(left), WIDTH))
    lanes[..., : len(right)], lanes[..., len(right) :] = right.transpose(1, 2, 0), 0
    _sweep(left, lanes, aligned((len(lanes), 1 + ORDER, WIDTH)), out)
    return out[:, : len(right)]


@unrolled
def _exp2(x: Number) -> Number:
    return exp2(x)


@unrolled
def _corner(u: Number, a: Edge) -> Number:
    return mean(u, a, 0)


@compiled
def _sweep(left: np.ndarray, right: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    points, width = right.shape[:2]
    y, work, results, edges = view(right), view(scratch), view(out), points
    for path in range(len(left)):
        for k in range(points * ORDER):
            work[edges + k] = splat(0.0)
        corner = splat(1.0)
        for i in range(left.shape[1]):
            for j in range(points):
                total = splat(0.0)
                for k in range(width):
                    total += left[path, i, k] * y[j * width + k]
                work[j] = total
            u: Number = splat(1.0)
            a: Edge = zeros(work, ORDER)
            for j in range(points):
                u, a, b = cell(u, a, load(work, edges + j * ORDER, ORDER), _exp2(work[j]))
                store(work, edges + j * ORDER, b)
            corner = _corner(u, a)
        results[path] = corner
