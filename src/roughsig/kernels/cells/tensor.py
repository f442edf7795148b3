"""The tensor cell: Theorem 3 of Lemercier and Lyons, on the unit square of blocks x and y.

    u_st  = u <x, y> + <L(phi, y), x> + <L(psi, x), y>
    phi_s = (u + phi) x + L(psi, x)
    psi_t = (u + psi) y + L(phi, y)

Products are tensor products, and L(a, x)_w is the sum of a_v x_vw over non-empty words v. Blocks
have levels 1..degree; phi and psi have one level fewer, which is all that u needs.

On Taylor coefficients these equations are a recurrence. An edge holds the coefficients 0..p of
u, then the coefficients 0..p-1 of psi (along a row) or phi (along a column).

Words are numbered from 1, level by level, so that vw has number v d^|w| + w. Tensors have no
level 0, so word w is at index w - 1.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roughsig._engine.compile import inner
from roughsig._engine.lanes import Number, Pointer, at
from roughsig._engine.unroll import dot, load, store, unrolled, zeros
from roughsig.kernels.tile import Compiled, Tile, prepared

Run = tuple[Number, ...]  # the coordinates of d words that differ in their last letter only


@unrolled
def _plus(total: Run, factor: Number, run: Run) -> Run:
    return tuple(t + factor * r for t, r in zip(total, run))


@unrolled
def _times(factor: Number, run: Run) -> Run:
    return tuple(factor * r for r in run)


@unrolled
def _dot(a: Run, b: Run) -> Number:
    return dot(a, b)


@functools.cache
def equations(d: int) -> tuple[Callable[..., Number], ...]:
    """The right-hand side for phi, and its adjoint. Swapping x and y gives that for psi."""

    @inner
    def slope(
        out: Pointer, u: Number, phi: Pointer, psi: Pointer, x: Pointer, y: Pointer,
        size: int, scale: float,
    ) -> Number:  # fmt: skip
        """Set out = scale ((u + phi) x + L(psi, x)), of `size` words. Return <L(psi, x), y>."""
        source, first, words, prefixes = u - u, 0, d, size
        while first < size:  # each level of w
            for w in range(first, first + words, d):
                total = zeros(x, d)
                for v in range(prefixes):
                    total = _plus(total, psi[v], load(x, (v + 1) * words + w, d))
                source += _dot(total, load(y, w, d))
                store(out, w, _times(scale, _plus(total, u, load(x, w, d))))
            first, words, prefixes = first + words, words * d, prefixes // d - 1
        first, words, prefixes = 0, d, size // d - 1
        while prefixes > 0:
            for w in range(first, first + words, d):
                run = _times(scale, load(x, w, d))
                for v in range(prefixes):
                    vw = (v + 1) * words + w
                    store(out, vw, _plus(load(out, vw, d), phi[v], run))
            first, words, prefixes = first + words, words * d, prefixes // d - 1
        return source

    @inner
    def slope_pullback(
        out: Pointer, source: Number, u: Number, phi: Pointer, psi: Pointer, x: Pointer,
        y: Pointer, size: int, scale: float, bars: tuple[Pointer, ...],
    ) -> Number:  # fmt: skip
        """From the adjoints `out` and `source`, add to `bars`, and return the adjoint of u."""
        phi_bar, psi_bar, x_bar, y_bar = bars
        u_bar, first, words, prefixes = u - u, 0, d, size
        while first < size:
            for w in range(first, first + words, d):
                plain, total = _times(scale, load(out, w, d)), zeros(x, d)
                total_bar = _plus(plain, source, load(y, w, d))
                for v in range(prefixes):
                    vw = (v + 1) * words + w
                    run = load(x, vw, d)
                    total = _plus(total, psi[v], run)
                    psi_bar[v] += _dot(total_bar, run)
                    store(x_bar, vw, _plus(load(x_bar, vw, d), psi[v], total_bar))
                run = load(x, w, d)
                u_bar += _dot(plain, run)
                run_bar = _plus(load(x_bar, w, d), u, plain)
                for v in range(prefixes // d - 1):
                    product_bar = _times(scale, load(out, (v + 1) * words + w, d))
                    phi_bar[v] += _dot(product_bar, run)
                    run_bar = _plus(run_bar, phi[v], product_bar)
                store(x_bar, w, run_bar)
                store(y_bar, w, _plus(load(y_bar, w, d), source, total))
            first, words, prefixes = first + words, words * d, prefixes // d - 1
        return u_bar

    return slope, slope_pullback


@inner
def _coefficients(work: Pointer, p: int, size: int) -> tuple[Pointer, Pointer, Pointer]:
    """Those of s^k t^n: u[k (p + 1) + n], and tensors k p + n of phi and n p + k of psi."""
    return work, at(work, (p + 1) ** 2), at(work, (p + 1) * (p + 1 + p * size))


@functools.cache
def _routines(d: int) -> tuple[Callable[..., None], ...]:
    slope, slope_pullback = equations(d)

    @inner
    def sweep(tile: Tile, tape: Number) -> None:
        """Every cell's coefficients go to `work`, each cell `tape` further on than the last."""
        p, size = int(tile.rule_numbers[0]), tile.width // d - 1
        q, tensors = p + 1, p * size
        for cell in range(tile.rows * tile.columns):
            i, j = divmod(cell, tile.columns)
            x, y = at(tile.x, i * tile.width), at(tile.y, j * tile.width)
            a, b = at(tile.a, i * (q + tensors)), at(tile.b, j * (q + tensors))
            u, phi, psi = _coefficients(at(tile.work, cell * tape), p, size)
            c = tile.c[i * tile.stride + j]
            for k in range(p, -1, -1):
                u[k], u[k * q] = b[k], a[k]
            for w in range(tensors):
                phi[w], psi[w] = b[q + w], a[q + w]
            for k in range(p):
                for n in range(p):
                    here, f, g = (
                        u[k * q + n],
                        at(phi, (k * p + n) * size),
                        at(psi, (n * p + k) * size),
                    )
                    source = (
                        here * c
                        + slope(at(f, tensors), here, f, g, x, y, size, 1 / (k + 1))
                        + slope(at(g, tensors), here, g, f, y, x, size, 1 / (n + 1))
                    ) * (1 / ((k + 1) * (n + 1)))
                    u[(k + 1) * q + n + 1] = source
                    a[k + 1] += source
                    b[n + 1] += source
                a[0] += u[k + 1]
            for w in range(tensors):
                right, top = phi[w], psi[w]
                for k in range(1, q):
                    right, top = right + phi[k * tensors + w], top + psi[k * tensors + w]
                b[q + w], a[q + w] = right, top
            if not tape:
                tile.c[i * tile.stride + j] = u[0]

    def rule(tile: Tile) -> None:
        sweep(tile, np.intp(0))

    def pullback(tile: Tile, bar: Tile) -> None:
        p, size = int(tile.rule_numbers[0]), tile.width // d - 1
        q, tensors = p + 1, p * size
        tape = q * (q + 2 * tensors)
        sweep(tile, tape)
        u_bar, phi_bar, psi_bar = _coefficients(bar.work, p, size)
        for cell in range(tile.rows * tile.columns - 1, -1, -1):
            i, j = divmod(cell, tile.columns)
            x, y = at(tile.x, i * tile.width), at(tile.y, j * tile.width)
            x_bar, y_bar = at(bar.x, i * tile.width), at(bar.y, j * tile.width)
            a, b = at(bar.a, i * (q + tensors)), at(bar.b, j * (q + tensors))
            u, phi, psi = _coefficients(at(tile.work, cell * tape), p, size)
            c = tile.c[i * tile.stride + j]
            c_bar = b[0] = c - c
            for k in range(q):
                for n in range(q):
                    u_bar[k * q + n] = a[k] + b[n]
                for w in range(tensors):
                    phi_bar[k * tensors + w], psi_bar[k * tensors + w] = b[q + w], a[q + w]
            for k in range(p - 1, -1, -1):
                for n in range(p - 1, -1, -1):
                    here, at_f, at_g = u[k * q + n], (k * p + n) * size, (n * p + k) * size
                    f, g, f_bar, g_bar = (
                        at(phi, at_f),
                        at(psi, at_g),
                        at(phi_bar, at_f),
                        at(psi_bar, at_g),
                    )
                    source = u_bar[(k + 1) * q + n + 1] * (1 / ((k + 1) * (n + 1)))
                    c_bar += source * here
                    u_bar[k * q + n] += (
                        source * c
                        + slope_pullback(
                            at(f_bar, tensors), source, here, f, g, x, y, size, 1 / (k + 1),
                            (f_bar, g_bar, x_bar, y_bar),
                        )
                        + slope_pullback(
                            at(g_bar, tensors), source, here, g, f, y, x, size, 1 / (n + 1),
                            (g_bar, f_bar, y_bar, x_bar),
                        )
                    )  # fmt: skip
            for k in range(1, q):
                b[k], a[k] = u_bar[k], u_bar[k * q]
            a[0], bar.c[i * tile.stride + j] = u_bar[0], c_bar
            for w in range(tensors):
                b[q + w], a[q + w] = phi_bar[w], psi_bar[w]

    return rule, pullback


@dataclass(frozen=True)
class TensorRule:
    order: int
    channels: int
    degree: int

    @property
    def size(self) -> int:
        """Of phi and psi."""
        return sum(self.channels**k for k in range(1, self.degree))

    @property
    def edges(self) -> tuple[int, int]:
        edge = self.order * (self.size + 1) + 1
        return edge, edge

    @property
    def tape(self) -> int:
        return (self.order + 1) * (self.order + 1 + 2 * self.order * self.size)

    @property
    def cost(self) -> float:
        products = sum((k - 1) * self.channels**k for k in range(2, self.degree + 1))
        return 2 * self.order**2 * (products * (1 + 2 / self.channels) + 8 * self.size + 30)

    def readout(self) -> np.ndarray:
        return (np.arange(self.edges[0]) <= self.order)[None].astype(float)

    def compile(self, backward: bool) -> Compiled:
        return prepared(_routines(self.channels), backward, self.order)
