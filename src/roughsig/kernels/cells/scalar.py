"""The scalar cell: the Goursat problem u_st = c u on a unit square, with c = <x, y>.

u is the value at the cell's first corner. a[k - 1] is the k-th derivative in s there, and
b[k - 1] the k-th in t, for k = 1..p. The cell passes a and u on along its row, and b along its
column.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from math import factorial
from typing import Any

import numpy as np

from roughsig._engine.lanes import Number
from roughsig._engine.unroll import dot, load, store, unrolled
from roughsig.kernels.tile import Compiled, Tile, prepared

Edge = Any  # a list of numbers or, in compiled code, a tuple


def mean(u: Number, other: Edge, k: int) -> Number:
    """u + sum_r other_r k! / (k + r)!, for k + r <= p. At k = 0 it is u at the edge's far end."""
    return dot([factorial(k) / factorial(k + r) for r in range(1, len(other) - k + 1)], other, u)


def cross(u: Number, own: Edge, other: Edge, c: Number) -> Edge:
    """An edge on the cell's far side: own_k + own_(k-1) c + ... + mean_k c^k / k!."""
    far = []
    for k in range(1, len(own) + 1):
        total = mean(u, other, k)
        for r in range(k, 0, -1):
            total = own[k - r] + total * (c * (1 / r))
        far.append(total)
    return far


def powers(c: Number, order: int) -> Edge:
    """c^k / k! for k = 0..order."""
    terms = [1.0]
    for k in range(1, order + 1):
        terms.append(terms[-1] * (c * (1 / k)))
    return terms


def cross_slope(u: Number, own: Edge, other: Edge, c: Number) -> Edge:
    """The derivative of `cross` in c, which is nearly `cross` shifted by one."""
    far, e = cross(u, own, other, c), powers(c, len(own))
    means = [mean(u, other, k) for k in range(len(own) + 1)]
    return [means[1]] + [far[k - 1] + e[k] * (means[k + 1] - means[k]) for k in range(1, len(own))]


def cross_pullback(far: Edge, c: Number) -> tuple[Edge, Edge]:
    """From the adjoint of `cross`, those of `own` and of the means 1..p."""
    e = powers(c, len(far))
    own = [dot(e[1:], far[k + 1 :], far[k]) for k in range(len(far))]
    return own, [e[k + 1] * far[k] for k in range(len(far))]


def mean_pullback(means: Edge, first: int, other: Edge) -> Edge:
    """Add to the adjoint of `other` that of the means first..p."""
    p = len(other)
    return [
        dot([factorial(k) / factorial(k + r) for k in range(first, p - r + 1)], means, other[r - 1])
        for r in range(1, p + 1)
    ]


@unrolled
def cell(u: Number, a: Edge, b: Edge, c: Number) -> tuple[Number, Edge, Edge]:
    return mean(u, b, 0), cross(u, a, b, c), cross(u, b, a, c)


@unrolled
def cell_slope(u: Number, a: Edge, b: Edge, c: Number) -> Edge:
    """The derivatives in c of the outgoing a and b: all that the pullback needs to remember."""
    return [*cross_slope(u, a, b, c), *cross_slope(u, b, a, c)]


@unrolled
def cell_pullback(
    u: Number, a: Edge, b: Edge, c: Number, slope: Edge
) -> tuple[Number, Edge, Edge, Number]:
    """From the adjoints of the outgoing u, a and b, those of the incoming ones and of c."""
    (a_own, of_b), (b_own, of_a) = cross_pullback(a, c), cross_pullback(b, c)
    return (
        u + dot([*a, *b], 2 * [*powers(c, len(a))[1:]]),
        mean_pullback(of_a, 1, a_own),
        mean_pullback([u, *of_b], 0, b_own),
        dot(a, slope) + dot(b, slope[len(a) :]),
    )


@functools.cache
def _routines(p: int) -> tuple[Callable[..., None], ...]:
    twice = 2 * p

    def rule(tile: Tile) -> None:
        for i in range(tile.rows):
            u, a = tile.a[i * (p + 1)], load(tile.a, i * (p + 1) + 1, p)
            for j in range(tile.columns):
                c = tile.c[i * tile.stride + j]
                tile.c[i * tile.stride + j] = u
                u, a, b = cell(u, a, load(tile.b, j * p, p), c)
                store(tile.b, j * p, b)
            store(tile.a, i * (p + 1), (u, *a))

    def pullback(tile: Tile, bar: Tile) -> None:
        for i in range(tile.rows):
            u, a = tile.a[i * (p + 1)], load(tile.a, i * (p + 1) + 1, p)
            for j in range(tile.columns):
                b, c = load(tile.b, j * p, p), tile.c[i * tile.stride + j]
                store(tile.work, (i * tile.columns + j) * twice, cell_slope(u, a, b, c))
                u, a, b = cell(u, a, b, c)
                store(tile.b, j * p, b)
        for i in range(tile.rows - 1, -1, -1):
            u, a = bar.a[i * (p + 1)], load(bar.a, i * (p + 1) + 1, p)
            for j in range(tile.columns - 1, -1, -1):
                slope = load(tile.work, (i * tile.columns + j) * twice, twice)
                c = tile.c[i * tile.stride + j]
                u, a, b, c = cell_pullback(u, a, load(bar.b, j * p, p), c, slope)
                store(bar.b, j * p, b)
                bar.c[i * tile.stride + j] = c
            store(bar.a, i * (p + 1), (u, *a))

    return rule, pullback


@dataclass(frozen=True)
class ScalarRule:
    order: int

    @property
    def edges(self) -> tuple[int, int]:
        return self.order + 1, self.order

    @property
    def tape(self) -> int:
        return 2 * self.order

    @property
    def cost(self) -> float:
        return 2 * self.order * (self.order + 1) + 4

    def readout(self) -> np.ndarray:
        return np.array([[1 / factorial(k) for k in range(self.order + 1)]])

    def compile(self, backward: bool) -> Compiled:
        return prepared(_routines(self.order), backward)
