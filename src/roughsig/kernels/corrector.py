"""Algorithm 1 of Lemercier and Lyons: a predictor and a corrector in each cell.

It shares the right-hand sides of Theorem 3 with the tensor cell, but passes values at nodes, not
polynomials on edges, so it has a sweep of its own. A node is u, then phi, then psi.
"""

import functools
from collections.abc import Callable

import numpy as np

from roughsig._engine import memory, threads
from roughsig._engine.compile import compiled, inner
from roughsig._engine.lanes import WIDTH, Number, Pointer, aligned, at, splat, view
from roughsig.kernels.cells.tensor import TensorRule, equations
from roughsig.kernels.pieces import Pieces
from roughsig.kernels.planner import Choice
from roughsig.kernels.problem import Problem
from roughsig.kernels.schedule import SECONDS_PER_OPERATION, Solved


@functools.cache
def _advance(d: int) -> Callable[..., None]:
    slope = equations(d)[0]

    @inner
    def extend(
        out: Pointer, prefix: Pointer, x: Pointer, size: int, degree: int, work: Pointer
    ) -> None:
        """out = (1 + prefix) exp(x) - 1: on the grid's border, phi and psi are signatures."""
        term, new, nothing = work, at(work, size), at(work, 2 * size)
        for w in range(size):
            out[w] = term[w] = prefix[w]
            nothing[w] = splat(0.0)
        for k in range(1, degree):
            slope(new, splat(1.0 * (k == 1)), term, nothing, x, x, size, 1 / k)
            for w in range(size):
                out[w], term[w] = out[w] + new[w], new[w]

    @inner
    def source(
        u: Number, node: Pointer, x: Pointer, y: Pointer, c: Number, size: int, work: Pointer
    ) -> Number:
        phi, psi = at(node, 1), at(node, 1 + size)
        return (
            u * c
            + slope(work, u, phi, psi, x, y, size, 1.0)
            + slope(work, u, psi, phi, y, x, size, 1.0)
        )

    @compiled
    def advance(
        xs: np.ndarray,
        ys: np.ndarray,
        nodes: np.ndarray,
        scratch: np.ndarray,
        degree: int,
        first: bool,
    ) -> None:
        """Take the row `nodes[0]` across the blocks `xs`. `nodes[1]` is scratch."""
        width, work = ys.shape[1], view(scratch)
        size = width // d - 1
        n, old = 1 + 2 * size, view(nodes)
        new = at(old, (len(ys) + 1) * n)
        for k in range((len(ys) + 1) * n * first):
            old[k] = splat(1.0 * (k % n == 0))
        for j in range(len(ys) * first):
            psi = at(old, j * n + 1 + size)
            extend(at(psi, n), psi, at(view(ys), j * width), size, degree, work)
        for i in range(len(xs)):
            x = at(view(xs), i * width)
            for k in range(n):
                new[k] = old[k]
            extend(at(new, 1), at(old, 1), x, size, degree, work)
            for j in range(len(ys)):
                y, c = at(view(ys), j * width), splat(0.0)
                corner, up, right, far = (
                    at(old, j * n),
                    at(old, j * n + n),
                    at(new, j * n),
                    at(new, j * n + n),
                )
                for w in range(width):
                    c += x[w] * y[w]
                slope(at(far, 1), corner[0], at(up, 1), at(up, 1 + size), x, y, size, 1.0)
                slope(
                    at(far, 1 + size), corner[0], at(right, 1 + size), at(right, 1), y, x, size, 1.0
                )
                for w in range(1, 1 + size):
                    far[w] += up[w]
                    far[size + w] += right[size + w]
                f1 = source(corner[0], corner, x, y, c, size, work)
                f2 = source(up[0], up, x, y, c, size, work)
                f3 = source(right[0], right, x, y, c, size, work)
                flat = right[0] + up[0] - corner[0]
                far[0] = flat + 0.25 * (f1 + f2 + f3 + source(flat + f1, far, x, y, c, size, work))
            for k in range((len(ys) + 1) * n):
                old[k] = new[k]

    return advance


class Corrector:
    """Both the route and the lift of Algorithm 1."""

    def __init__(self, pieces: Pieces) -> None:
        self.pieces, self.rule = pieces, TensorRule(2, pieces.channels, pieces.degree)

    def describe(self, pieces: Pieces) -> str:
        return f"Algorithm 1, degree {pieces.degree}"

    def partition(self, pieces: Pieces) -> np.ndarray:
        return np.arange(pieces.counts[0] + 1.0)

    def choice(self, problem: Problem) -> Choice:
        paths = np.arange(len(self.pieces))
        diagonal = self.solve(paths, paths) if problem.normalize else None
        cost = problem.cells(self.pieces.counts) * self.rule.cost
        return Choice(self, self, cost, np.nan, diagonal)  # type: ignore[arg-type]

    def _in_lanes(self, paths: np.ndarray) -> np.ndarray:
        pieces = self.pieces
        out = aligned((int(pieces.counts[paths].max()), pieces.values.shape[1], WIDTH))
        out[:] = 0.0  # a zero block changes nothing
        for lane, path in enumerate(paths):
            blocks = pieces.values[pieces.offsets[path] + 1 : pieces.offsets[path + 1]]
            out[: len(blocks), :, lane] = blocks
        return out

    def rows(
        self, i: np.ndarray, j: np.ndarray, every: int | None, stop: np.ndarray
    ) -> list[np.ndarray]:
        """For a register of pairs: the first row of nodes and every so many after, or the last."""
        xs, ys, size = self._in_lanes(i), self._in_lanes(j), self.rule.size
        shape = (2, len(ys) + 1, 1 + 2 * size, WIDTH)
        memory.require(
            8 * np.prod(shape, dtype=float), "Algorithm 1 on these paths", "use longer blocks"
        )
        nodes, scratch = aligned(shape), aligned(3 * size * WIDTH + WIDTH)
        advance, kept = _advance(self.pieces.channels), []
        step = every or max(int(1e8 / (self.rule.cost * (len(ys) + 1))), 1)
        for end in range(0, len(xs) + step, step):
            advance(xs[max(end - step, 0) : end], ys, nodes, scratch, self.pieces.degree, end == 0)
            if every:
                kept.append(nodes[0, :, :, 0].copy())
            if stop[0]:
                break
        return kept or [nodes[0]]

    def solve(self, i: np.ndarray, j: np.ndarray) -> Solved:
        out, stop, counts = np.empty((len(i), 1)), np.zeros(1, np.int64), self.pieces.counts

        def work(first: int) -> None:
            group = slice(first, first + WIDTH)
            out[group, 0] = self.rows(i[group], j[group], None, stop)[0][-1, 0, : len(i[group])]

        seconds = float(counts[i] @ counts[j]) * self.rule.cost * SECONDS_PER_OPERATION
        threads.run(work, range(0, len(i), WIDTH), seconds, stop)
        return Solved(
            np.nan_to_num(out, nan=np.inf, posinf=np.inf, neginf=np.inf),
            np.zeros(len(i)),
            out[:0],
            out[:0],
        )
