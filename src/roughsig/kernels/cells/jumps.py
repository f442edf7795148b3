"""The semimartingale cell: the scalar cell at order p for time, then at order 1 for a jump.

A step is a time increment followed by a jump. Two jumps have the inner product
kappa = exp(<dx, dy>) - 1. An edge is that of the time cell, and then one number for the jump.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roughsig._engine.lanes import Number
from roughsig._engine.unroll import exp2, load, store, unrolled
from roughsig.kernels.cells import scalar
from roughsig.kernels.cells.scalar import Edge, ScalarRule
from roughsig.kernels.tile import Compiled, Tile, prepared


@unrolled
def cell(
    u: Number, a: Edge, b: Edge, time: Number, product: Number
) -> tuple[Number, Edge, Edge, Edge]:
    """The outgoing u, a and b, and what the pullback needs to remember."""
    slope = scalar.cell_slope(u, a[:-1], b[:-1], time)
    u, a_time, b_time = scalar.cell(u, a[:-1], b[:-1], time)
    before, kappa = scalar.mean(u, a_time, 0), exp2(product * math.log2(math.e)) - 1.0
    jump = kappa * before
    return u + b[-1], [*a_time, a[-1] + jump], [*b_time, b[-1] + jump], [kappa, before, *slope]


@unrolled
def cell_pullback(
    u: Number, a: Edge, b: Edge, time: Number, tape: Edge
) -> tuple[Number, Edge, Edge, Number, Number]:
    """From the adjoints of the outgoing u, a and b, those of all the cell's arguments."""
    (kappa, before, *slope), jump, b_jump = tape, a[-1] + b[-1], b[-1] + u
    a_time = scalar.mean_pullback([kappa * jump] + [0.0] * len(a), 0, a[:-1])
    u, a_time, b_time, time = scalar.cell_pullback(u + kappa * jump, a_time, b[:-1], time, slope)
    return u, [*a_time, a[-1]], [*b_time, b_jump], time, jump * before * (kappa + 1.0)


@functools.cache
def _routines(p: int) -> tuple[Callable[..., None], ...]:
    """Time is the first number of a step. The source's c includes its product."""
    q, tape = p + 1, 2 * p + 2

    def rule(tile: Tile) -> None:
        for i in range(tile.rows):
            u, a = tile.a[i * (q + 1)], load(tile.a, i * (q + 1) + 1, q)
            for j in range(tile.columns):
                time, c = tile.x[i * tile.width] * tile.y[j * tile.width], i * tile.stride + j
                product, tile.c[c] = tile.c[c] - time, u
                u, a, b, _ = cell(u, a, load(tile.b, j * q, q), time, product)
                store(tile.b, j * q, b)
            store(tile.a, i * (q + 1), (u, *a))

    def pullback(tile: Tile, bar: Tile) -> None:
        for i in range(tile.rows):
            u, a = tile.a[i * (q + 1)], load(tile.a, i * (q + 1) + 1, q)
            for j in range(tile.columns):
                time = tile.x[i * tile.width] * tile.y[j * tile.width]
                product = tile.c[i * tile.stride + j] - time
                u, a, b, kept = cell(u, a, load(tile.b, j * q, q), time, product)
                store(tile.b, j * q, b)
                store(tile.work, (i * tile.columns + j) * tape, kept)
        for i in range(tile.rows - 1, -1, -1):
            u, a = bar.a[i * (q + 1)], load(bar.a, i * (q + 1) + 1, q)
            for j in range(tile.columns - 1, -1, -1):
                s, t = tile.x[i * tile.width], tile.y[j * tile.width]
                kept = load(tile.work, (i * tile.columns + j) * tape, tape)
                u, a, b, time, product = cell_pullback(u, a, load(bar.b, j * q, q), s * t, kept)
                store(bar.b, j * q, b)
                bar.c[i * tile.stride + j] = product
                bar.x[i * tile.width] += (time - product) * t
                bar.y[j * tile.width] += (time - product) * s
            store(bar.a, i * (q + 1), (u, *a))

    return rule, pullback


@dataclass(frozen=True)
class JumpRule:
    order: int

    @property
    def edges(self) -> tuple[int, int]:
        return self.order + 2, self.order + 1

    @property
    def tape(self) -> int:
        return 2 * self.order + 2

    @property
    def cost(self) -> float:
        return ScalarRule(self.order).cost + 24

    def readout(self) -> np.ndarray:
        return np.append(ScalarRule(self.order).readout(), [[1.0]], axis=1)

    def compile(self, backward: bool) -> Compiled:
        return prepared(_routines(self.order), backward)
