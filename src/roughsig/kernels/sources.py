"""Sources: they fill a tile with its coefficients c = <step i of x, step j of y>.

Under a static kernel a stored row is a point followed by a share. The step that ends there is
share times the difference of the features of two points, so c is two shares times the kernel's
second difference.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roughsig._engine.compile import inner
from roughsig._engine.lanes import Number, Pointer, at, splat, stack
from roughsig._engine.unroll import dot, load, store, unrolled, zeros
from roughsig.kernels.tile import SQUARE, Compiled, Source, Tile, prepared

_SUMS = SQUARE * SQUARE
_RUN = 64  # channels summed at a time, so that a few rows of x stay in the nearest cache
Square = tuple[Number, ...]
Profile = Callable[[Number, Number], tuple[Number, Number]]


@unrolled
def add_products(sums: Square, x: Pointer, x_step: int, y: Pointer, y_step: int) -> Square:
    xs, ys = [x[r * x_step] for r in range(SQUARE)], [y[r * y_step] for r in range(SQUARE)]
    return tuple(total + xs[r // SQUARE] * ys[r % SQUARE] for r, total in enumerate(sums))


@unrolled
def _store_square(c: Pointer, stride: int, square: Square) -> None:
    for r in range(SQUARE):
        store(c, r * stride, square[r * SQUARE : (r + 1) * SQUARE])


@unrolled
def _load_square(c: Pointer, stride: int) -> Square:
    return tuple(c[r * stride + s] for r in range(SQUARE) for s in range(SQUARE))


@inner
def _add_product(
    out: Pointer, c: Pointer, steps: tuple[Number, Number], y: Pointer, shape: tuple[int, int, int]
) -> None:
    """out += c y, for c of (rows, columns) with the given steps, and y of (columns, width)."""
    (rows, columns, width), square = shape, stack(out, _SUMS)
    for k in range(0, width, SQUARE):
        for i in range(0, rows, SQUARE):
            sums = zeros(out, _SUMS)
            for j in range(columns):
                left = at(c, i * steps[0] + j * steps[1])
                sums = add_products(sums, left, steps[0], at(y, j * width + k), 1)
            store(square, 0, sums)
            for r in range(SQUARE):
                for s in range(SQUARE):
                    if k + s < width:
                        out[(i + r) * width + k + s] += square[r * SQUARE + s]


@inner
def _products_pullback(tile: Tile, bar: Tile, rows: int, columns: int) -> None:
    _add_product(bar.x, bar.c, (tile.stride, np.intp(1)), tile.y, (rows, columns, tile.width))
    _add_product(bar.y, bar.c, (np.intp(1), tile.stride), tile.x, (columns, rows, tile.width))


def _products(tile: Tile) -> None:
    width = tile.width
    for first in range(0, width, _RUN):
        for i in range(0, tile.rows, SQUARE):
            for j in range(0, tile.columns, SQUARE):
                c = at(tile.c, i * tile.stride + j)
                sums = _load_square(c, tile.stride) if first else zeros(c, _SUMS)
                for k in range(first, min(first + _RUN, width)):
                    x, y = at(tile.x, i * width + k), at(tile.y, j * width + k)
                    sums = add_products(sums, x, width, y, width)
                _store_square(c, tile.stride, sums)


def _all_products_pullback(tile: Tile, bar: Tile) -> None:
    _products_pullback(tile, bar, tile.rows, tile.columns)


@dataclass(frozen=True)
class Products(Source):
    """Inner products of stored steps: increments, or the tensors of blocks."""

    side: int = 64

    def cost(self, width: int) -> float:
        return width + 2

    def compile(self, backward: bool) -> Compiled:
        return prepared((_products, _all_products_pullback), backward)


@inner
def second_differences(tile: Tile) -> None:
    """Turn the static kernel's values at pairs of points into coefficients, in place."""
    share = tile.width - 1
    for i in range(tile.rows):
        row, below = at(tile.c, i * tile.stride), at(tile.c, (i + 1) * tile.stride)
        x_share, before = tile.x[(i + 1) * tile.width + share], below[0] - row[0]
        for j in range(tile.columns):
            after = below[j + 1] - row[j + 1]
            row[j] = (after - before) * (x_share * tile.y[(j + 1) * tile.width + share])
            before = after


@inner
def second_differences_pullback(tile: Tile, bar: Tile) -> None:
    share, zero = tile.width - 1, splat(0.0)
    for j in range(tile.columns + 1):
        bar.c[tile.rows * tile.stride + j] = zero
    for i in range(tile.rows - 1, -1, -1):
        row, below = at(bar.c, i * tile.stride), at(bar.c, (i + 1) * tile.stride)
        x_share, before = tile.x[(i + 1) * tile.width + share], zero
        for j in range(tile.columns):
            after = row[j] * (x_share * tile.y[(j + 1) * tile.width + share])
            row[j] = after - before
            below[j] -= after - before
            before = after
        row[tile.columns] = zero - before
        below[tile.columns] += before


def add_statistic(total: Number, a: Number, b: Number, weight: Number, radial: bool) -> Number:
    """One channel's part in what a static kernel depends on: |a - b|^2, or else <a, b>.

    Taking differences first keeps a large offset in the data from costing accuracy.
    """
    if radial:
        a = b = a - b
    return total + (a if weight is None else a * weight) * b


@functools.cache
def _static_routines(profile: Profile, radial: bool, even: bool) -> tuple[Callable[..., None], ...]:
    """Parameters are the profile's shape, then each channel's weight; `even` if those are equal."""

    @unrolled
    def add(sums: Square, x: Pointer, y: Pointer, width: int, weight: Number) -> Square:
        xs, ys = [x[r * width] for r in range(SQUARE)], [y[r * width] for r in range(SQUARE)]
        return tuple(
            add_statistic(total, xs[r // SQUARE], ys[r % SQUARE], None if even else weight, radial)
            for r, total in enumerate(sums)
        )

    @unrolled
    def evaluate(sums: Square, shape: Number, weight: Number) -> tuple[Square, ...]:
        return tuple(zip(*(profile(total * weight if even else total, shape) for total in sums)))

    @unrolled
    def chain(
        c: Pointer, stride: int, values: Square, slopes: Square, out: Pointer, width: int
    ) -> None:
        """Multiply adjoints by slopes. For the amplitude, keep their products with the values."""
        for r in range(SQUARE):
            bars = load(c, r * stride, SQUARE)
            out[r * width] = dot(bars, values[r * SQUARE :], out[r * width])
            store(c, r * stride, tuple(b * s for b, s in zip(bars, slopes[r * SQUARE :])))

    @inner
    def square(tile: Tile, i: int, j: int, first: int) -> Square:
        """The statistics of a square of points, to the end of the run of channels from `first`."""
        c, width = at(tile.c, i * tile.stride + j), tile.width
        sums = _load_square(c, tile.stride) if first else zeros(c, _SUMS)
        for k in range(first, min(first + _RUN, width - 1)):
            x, y = at(tile.x, i * width + k), at(tile.y, j * width + k)
            sums = add(sums, x, y, width, tile.source_numbers[1 + k])
        return sums

    @inner
    def early_runs(tile: Tile) -> int:
        """Sum all runs of channels but the last into c. Return where the last begins."""
        last = (tile.width - 2) // _RUN * _RUN
        for first in range(0, last, _RUN):
            for i in range(0, tile.rows + 1, SQUARE):
                for j in range(0, tile.columns + 1, SQUARE):
                    sums = square(tile, i, j, first)
                    _store_square(at(tile.c, i * tile.stride + j), tile.stride, sums)
        return last

    def source(tile: Tile) -> None:
        shape, weight, last = tile.source_numbers[0], tile.source_numbers[1], early_runs(tile)
        for i in range(0, tile.rows + 1, SQUARE):
            for j in range(0, tile.columns + 1, SQUARE):
                values, _ = evaluate(square(tile, i, j, last), shape, weight)
                _store_square(at(tile.c, i * tile.stride + j), tile.stride, values)
        second_differences(tile)

    def pullback(tile: Tile, bar: Tile) -> None:
        """The adjoint of a share is left holding that of the amplitude's logarithm."""
        shape, weights = tile.source_numbers[0], at(tile.source_numbers, 1)
        rows, columns, width, zero = tile.rows + 1, tile.columns + 1, tile.width, splat(0.0)
        second_differences_pullback(tile, bar)
        last = early_runs(tile)
        for i in range(rows + SQUARE):
            tile.work[i] = zero
            for j in range(columns, tile.stride):
                bar.c[i * tile.stride + j] = zero
        for i in range(0, rows, SQUARE):
            for j in range(0, columns, SQUARE):
                values, slopes = evaluate(square(tile, i, j, last), shape, weights[0])
                c = at(bar.c, i * tile.stride + j)
                chain(c, tile.stride, values, slopes, at(tile.work, i), 1)
        # With 1 for each share, one product gives both sum_j c y and sum_j c.
        for points, count in ((tile.y, columns), (tile.x, rows)):
            for i in range((count - 1) * width, -1, -width):  # the centre, x's first point, is last
                for k in range(width - 1 if radial else 0):
                    points[i + k] -= tile.x[k]
                points[i + width - 1] = splat(1.0)
        _products_pullback(tile, bar, rows, columns)
        for points, out, count in ((tile.x, bar.x, rows), (tile.y, bar.y, columns)):
            for i in range(0, count * width, width):
                for k in range(width - 1):
                    if radial:
                        out[i + k] = 2.0 * (out[i + width - 1] * points[i + k] - out[i + k])
                    out[i + k] *= weights[k]
                out[i + width - 1] = zero
        for i in range(rows):
            bar.x[(i + 1) * width - 1] = tile.work[i]

    return source, pullback


@dataclass(frozen=True)
class Differences(Source):
    """Second differences of the static kernel profile(statistic, shape)."""

    profile: Profile  # gives the value and its derivative in the statistic
    radial: bool
    shape: float
    weights: tuple[float, ...]  # of each channel in the statistic
    overlap = 1

    def cost(self, width: int) -> float:
        return 1.2 * width + 24

    def compile(self, backward: bool) -> Compiled:
        routines = _static_routines(self.profile, self.radial, len(set(self.weights)) == 1)
        return prepared(routines, backward, self.shape, *self.weights)
