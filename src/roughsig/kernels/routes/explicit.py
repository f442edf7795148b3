"""The explicit route: truncated signatures, and one matrix product."""

import itertools
from dataclasses import dataclass

import numpy as np

from roughsig._engine import memory
from roughsig.algebra import tensors
from roughsig.kernels import tails
from roughsig.kernels.dots import dots
from roughsig.kernels.errors import AccuracyError
from roughsig.kernels.pieces import Pieces, levels_of
from roughsig.kernels.problem import Gram, Problem
from roughsig.kernels.routes.blocks import lifting_cost
from roughsig.kernels.schedule import Solved
from roughsig.signatures import blocks

_NOTHING = np.empty(0)
_CHOSEN_BYTES = 130e6  # of signatures, where another route would do


@dataclass(frozen=True)
class Explicit:
    depth: int

    def describe(self, pieces: Pieces) -> str:
        return f"explicit signatures, depth {self.depth}"

    def partition(self, pieces: Pieces) -> np.ndarray:
        return np.array([0.0, pieces.counts[0]])

    def lift(self, problem: Problem) -> "Features":
        pieces = problem.pieces
        if pieces.degree == 1:
            rows = blocks.block_signatures(pieces.values, pieces.offsets, self.depth)
        else:
            rows = blocks.rough_signatures(
                pieces.values, pieces.offsets, pieces.channels, self.depth
            )
        return Features(problem, self.depth, rows)

    def bytes(self, pieces: Pieces) -> int:
        return 8 * len(pieces) * tensors.size(pieces.channels, self.depth)

    def cost(self, problem: Problem) -> float:
        pieces, size = problem.pieces, float(tensors.size(problem.pieces.channels, self.depth))
        lifting = lifting_cost(pieces, self.depth) * (1 if pieces.degree == 1 else 8 * self.depth)
        product = 1.5 if isinstance(problem.pairs, Gram) else 100
        return lifting + size * (150 * len(pieces) + product * problem.pairs.count)


def _rectangle(i: np.ndarray, j: np.ndarray) -> tuple[slice, slice] | None:
    """The rows and columns that pairs span, if they are dense enough for a matrix product."""
    rows, columns = slice(i.min(), i.max() + 1), slice(j.min(), j.max() + 1)
    dense = (rows.stop - rows.start) * (columns.stop - columns.start) <= 8 * len(i)
    return (rows, columns) if dense else None


class Features:
    """Signatures without level 0, a row a path."""

    def __init__(self, problem: Problem, depth: int, rows: np.ndarray) -> None:
        self.problem, self.depth, self.rows = problem, depth, rows
        self.starts = [tensors.size(problem.pieces.channels, k) for k in range(depth + 1)]
        self.weights = (problem.weights or (1.0,) * (depth + 1))[: depth + 1]
        self.weighted = rows if problem.weights is None else self._by_level(self.weights, rows)

    def _by_level(self, factors: tuple[float, ...], rows: np.ndarray) -> np.ndarray:
        return rows * np.array(factors)[levels_of(self.problem.pieces.channels, self.depth)]

    def _levels(self) -> list[slice]:
        return [slice(start, end) for start, end in itertools.pairwise(self.starts)]

    def norms(self) -> np.ndarray:
        """|S^k|^2 for each path and level."""
        levels = [self.rows[:, level] for level in self._levels()]
        squares = [np.einsum("ij,ij->i", level, level) for level in levels]
        return np.stack([np.ones(len(self.rows)), *squares], axis=1)

    def judge(self) -> tuple[int, bool]:
        """The depth that `tol` needs, and whether rounding stays within it."""
        problem, norms = self.problem, self.norms()
        if not np.isfinite(norms).all():
            return 0, False
        with np.errstate(divide="ignore"):
            needed = tails.needed(problem, np.log(norms))
        # Entries are judged beside 1 where another route could do better by them.
        forced = problem.weights is not None and problem.pieces.degree > 1
        beside_norms = problem.normalize or (forced and problem.relative)
        return needed, beside_norms or 1e-15 * (norms @ self.weights).max() <= problem.tol

    def levels(self, i: np.ndarray, j: np.ndarray) -> Solved:
        terms = [dots(self.rows, self.rows, i, j, level) for level in self._levels()]
        return Solved(np.stack([np.ones(len(i)), *terms], 1), np.zeros(len(i)), _NOTHING, _NOTHING)

    def solve(self, i: np.ndarray, j: np.ndarray) -> Solved:
        if self.problem.apart:
            return self.levels(i, j)
        values = self.weights[0] + dots(self.rows, self.weighted, i, j, slice(0, self.starts[-1]))
        return Solved(values[:, None], np.zeros(len(i)), _NOTHING, _NOTHING)

    def pullback(self, i: np.ndarray, j: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        seeds, out = seeds[:, :-1] * np.exp2(seeds[:, -1:]), np.zeros_like(self.rows)
        rectangle = None if self.problem.apart else _rectangle(i, j)
        if rectangle:
            rows, columns = rectangle
            matrix = np.zeros((rows.stop - rows.start, columns.stop - columns.start))
            np.add.at(matrix, (i - rows.start, j - columns.start), seeds[:, 0])
            out[rows] += matrix @ self.weighted[columns]
            out[columns] += matrix.T @ self.weighted[rows]
            return out
        for x, y, seed in zip(i, j, seeds):
            for target, other in ((x, self.weighted[y]), (y, self.weighted[x])):
                out[target] += self._by_level(seed, other) if self.problem.apart else seed * other
        return out

    def unlift(self, gradient: np.ndarray) -> np.ndarray:
        pieces = self.problem.pieces
        if pieces.degree == 1:
            return blocks.block_signatures_pullback(
                gradient, pieces.values, pieces.offsets, self.depth
            )
        return blocks.rough_signatures_pullback(
            gradient, pieces.values, pieces.offsets, pieces.channels, self.depth
        )


def attempt(problem: Problem, limit: float | None) -> tuple[Explicit, Features] | None:
    """Signatures deep enough for `tol`, unless they would cost more than `limit`.

    Without a limit this is the only route, and what it cannot do is an error.
    """
    last, final = tails.last_level(problem), tails.guess(problem)
    if limit is not None and (final is None or not _worth(problem, min(final + 1, last), limit)):
        return None
    # A level costs several times all those before it, so a shallow first try is cheap.
    depth = last if problem.apart else min(max((final or 0) - 1, 6) if limit else 6, last)
    while True:
        route = Explicit(depth)
        if limit is None:
            _require_room(problem, route)
        elif not _worth(problem, depth, limit):
            return None
        features = route.lift(problem)
        needed, exact = features.judge()
        if needed <= depth:
            break
        if limit is None and needed > depth + 8 and route.bytes(problem.pieces) > 2e7:
            _require_room(problem, Explicit(needed))  # rather than fill the memory on the way
        depth = min(needed, depth + 2 if needed < depth + 4 or limit is None else needed - 1)

    if exact:
        return route, features
    if limit is None:
        raise AccuracyError(
            f"the weighted terms of these rough paths are too large to sum to tol={problem.tol:g} "
            "in float64; rescale the paths, or set normalize=True"
        )
    return None


def _worth(problem: Problem, depth: int, limit: float) -> bool:
    route, room = Explicit(depth), max(_CHOSEN_BYTES, 64 * problem.pairs.count)
    room = min(room, memory.capacity() / 8)
    return route.bytes(problem.pieces) <= room and route.cost(problem) <= limit


def _require_room(problem: Problem, route: Explicit) -> None:
    size = 3 * route.bytes(problem.pieces)
    if size > min(memory.capacity(), 4e9 + 2e7 * len(problem.pieces)) or route.depth > 64:
        raise AccuracyError(
            "weights on rough paths need explicit signatures, and the weighted sum has not settled "
            f"at a depth that fits: level {route.depth} would take {memory.readable(size)}. It may "
            "diverge. Use weights that grow more slowly, a shorter list of them, or smaller paths"
        )
