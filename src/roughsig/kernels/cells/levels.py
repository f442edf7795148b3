"""The cell by level: the scalar cell on power series in z, with coefficient c z.

The result's coefficient of z^n is <S^n(x), S^n(y)>, so any weighting of levels follows. Entry
n (p + 1) + k of an edge is level n of the k-th derivative; entry n (p + 1) of a row's edge is u.
Multiplying by c raises the level, so the step for level n reads u and the other edge at level n,
and advances the k-th derivative at level n + k. Levels past the depth only pad the edges.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from math import factorial

import numpy as np

from roughsig._engine.lanes import Number, Pointer, at, splat
from roughsig._engine.unroll import dot, load, maximum, store, unrolled
from roughsig.kernels.cells.scalar import (
    cross,
    cross_pullback,
    cross_slope,
    mean,
    mean_pullback,
)
from roughsig.kernels.tile import Compiled, Tile, prepared


def _diagonal(p: int) -> list[int]:
    """Where the k-th derivative at level n + k lies, counted from level n."""
    return [k * (p + 2) for k in range(1, p + 1)]


@unrolled
def level(a: Pointer, b: Pointer, c: Number, p: int, tape: Pointer, taped: int) -> Number:
    """Advance the edges at the level that `a` and `b` point to. Returns the size of u there."""
    u, along_a, along_b = a[0], load(a, 1, p), load(b, 1, p)
    for side, (edge, other) in enumerate(((a, along_b), (b, along_a))):
        own = [edge[k] for k in _diagonal(p)]
        if taped:
            store(tape, side * p, tuple(cross_slope(u, own, other, c)))
        for k, number in zip(_diagonal(p), cross(u, own, other, c)):
            edge[k] = number
    a[0] = mean(u, along_b, 0)
    return maximum(u, -u)


@unrolled
def level_pullback(a: Pointer, b: Pointer, c: Number, p: int, tape: Pointer) -> Number:
    """The adjoint of `level`, in place. Returns this level's share of the adjoint of c."""
    far_a, far_b = ([edge[k] for k in _diagonal(p)] for edge in (a, b))
    (a_own, of_b), (b_own, of_a) = cross_pullback(far_a, c), cross_pullback(far_b, c)
    for k, a_k, b_k in zip(_diagonal(p), a_own, b_own):
        a[k], b[k] = a_k, b_k
    store(a, 1, tuple(mean_pullback(of_a, 1, load(a, 1, p))))
    store(b, 1, tuple(mean_pullback([a[0], *of_b], 0, load(b, 1, p))))
    a[0] = sum([*of_a, *of_b], a[0])
    return dot([*far_a, *far_b], load(tape, 0, 2 * p))


@functools.cache
def _routines(p: int) -> tuple[Callable[..., None], ...]:
    def rule(tile: Tile) -> None:
        depth, weights = int(tile.rule_numbers[0]), at(tile.rule_numbers, 1)
        size = (depth + 1 + p) * (p + 1)
        for i in range(tile.rows):
            for j in range(tile.columns):
                c, u = tile.c[i * tile.stride + j], splat(0.0)
                for n in range(depth, -1, -1):
                    a, b = at(tile.a, i * size + n * (p + 1)), at(tile.b, j * size + n * (p + 1))
                    u += weights[n] * level(a, b, c, p, tile.work, 0)
                tile.c[i * tile.stride + j] = u

    def pullback(tile: Tile, bar: Tile) -> None:
        depth, taped = int(tile.rule_numbers[0]), 0
        size = (depth + 1 + p) * (p + 1)
        for i in range(tile.rows):
            for j in range(tile.columns):
                for n in range(depth, -1, -1):
                    a, b = at(tile.a, i * size + n * (p + 1)), at(tile.b, j * size + n * (p + 1))
                    level(a, b, tile.c[i * tile.stride + j], p, at(tile.work, taped), 1)
                    taped += 2 * p
        for i in range(tile.rows - 1, -1, -1):
            for j in range(tile.columns - 1, -1, -1):
                total = splat(0.0)
                for n in range(depth + 1):
                    a, b = at(bar.a, i * size + n * (p + 1)), at(bar.b, j * size + n * (p + 1))
                    taped -= 2 * p
                    tape = at(tile.work, taped)
                    total += level_pullback(a, b, tile.c[i * tile.stride + j], p, tape)
                bar.c[i * tile.stride + j] = total

    return rule, pullback


@dataclass(frozen=True)
class LevelRule:
    order: int
    weights: tuple[float, ...]  # of levels 0..depth
    apart: bool = False  # give each level's own term, unweighted, in place of the weighted sum

    @property
    def edges(self) -> tuple[int, int]:
        size = (len(self.weights) + self.order) * (self.order + 1)
        return size, size

    @property
    def tape(self) -> int:
        return 2 * self.order * len(self.weights)

    @property
    def cost(self) -> float:
        return len(self.weights) * (2 * self.order * (self.order + 2) + 6)

    def readout(self) -> np.ndarray:
        levels = np.eye(len(self.weights), len(self.weights) + self.order)
        if not self.apart:
            levels = np.array([self.weights]) @ levels
        return np.kron(levels, [1 / factorial(k) for k in range(self.order + 1)])

    def compile(self, backward: bool) -> Compiled:
        return prepared(_routines(self.order), backward, len(self.weights) - 1, *self.weights)
