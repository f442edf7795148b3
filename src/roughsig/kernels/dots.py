"""Inner products of chosen pairs of long rows.

Unlike a BLAS product, this skips the pairs that are not wanted, keeps to our threads, yields to
Ctrl-C, and sums each pair in one order whatever else is computed.
"""

import numpy as np

from roughsig._engine import threads
from roughsig._engine.compile import compiled
from roughsig._engine.lanes import WIDTH, at, scalars, stack, view
from roughsig._engine.unaligned import read
from roughsig._engine.unroll import load, store, zeros
from roughsig.kernels.sources import add_products
from roughsig.kernels.tile import SQUARE

_RUN = 1024  # numbers of each row at a time, so that a task's rows stay in cache
_SIDE = 16 * SQUARE
_SUMS = SQUARE * SQUARE


@compiled
def _rectangle(
    x: np.ndarray, y: np.ndarray, start: int, end: int, wanted: np.ndarray, out: np.ndarray
) -> None:
    """out += x y^T over coordinates start..end, in the squares that hold a wanted pair."""
    held = stack(view(x), _SUMS)
    for first in range(start, end, _RUN):
        last = min(first + _RUN, end)
        whole = last - (last - first) % WIDTH
        for i in range(0, len(x), SQUARE):
            for j in range(0, len(y), SQUARE):
                if not wanted[i // SQUARE, j // SQUARE]:
                    continue
                sums, a, b = zeros(held, _SUMS), at(held, 0), at(held, SQUARE)
                for k in range(first, whole, WIDTH):
                    for r in range(SQUARE):
                        a[r] = read(scalars(x), min(i + r, len(x) - 1) * x.shape[1] + k)
                        b[r] = read(scalars(y), min(j + r, len(y) - 1) * x.shape[1] + k)
                    sums = add_products(sums, a, 1, b, 1)
                store(held, 0, sums)
                for r in range(min(SQUARE, len(x) - i)):
                    for s in range(min(SQUARE, len(y) - j)):
                        total = 0.0
                        for lane in load(scalars(held), (r * SQUARE + s) * WIDTH, WIDTH):
                            total += lane
                        for k in range(whole, last):
                            total += x[i + r, k] * y[j + s, k]
                        out[i + r, j + s] += total


def dots(x: np.ndarray, y: np.ndarray, i: np.ndarray, j: np.ndarray, part: slice) -> np.ndarray:
    """<x[i[k], part], y[j[k], part]> for each k."""
    (top, bottom), (left, right) = ((int(k.min()), int(k.max()) + 1) for k in (i, j))
    if (bottom - top) * (right - left) > 64 * len(i):  # pair by pair, or a large diagonal
        runs = (slice(first, first + 64) for first in range(0, len(i), 64))
        if len(i) > 64:
            return np.concatenate([dots(x, y, i[run], j[run], part) for run in runs])
        return dots(x[i], y[j], np.arange(len(i)), np.arange(len(i)), part)
    x, y, i, j = x[top:bottom], y[left:right], i - top, j - left
    down, across = -(-len(x) // _SIDE), -(-len(y) // _SIDE)
    out = np.zeros((down, across, _SIDE, _SIDE))
    wanted = np.zeros((down, across, _SIDE // SQUARE, _SIDE // SQUARE), bool)
    places = _places(i, j, wanted, np.empty(len(i), np.int64))

    def work(task: int) -> None:
        a, b = divmod(task, across)
        rows, columns = x[a * _SIDE :][:_SIDE], y[b * _SIDE :][:_SIDE]
        _rectangle(rows, columns, part.start, part.stop, wanted[a, b], out[a, b])

    tasks = np.flatnonzero(wanted.any(axis=(2, 3))).tolist()
    threads.run(work, tasks, len(i) * (part.stop - part.start) * 3e-11)
    return out.ravel()[places]


@compiled
def _places(i: np.ndarray, j: np.ndarray, wanted: np.ndarray, places: np.ndarray) -> np.ndarray:
    for k in range(len(i)):
        a, r, b, s = i[k] // _SIDE, i[k] % _SIDE, j[k] // _SIDE, j[k] % _SIDE
        wanted[a, b, r // SQUARE, s // SQUARE] = True
        places[k] = ((a * wanted.shape[1] + b) * _SIDE + r) * _SIDE + s
    return places
