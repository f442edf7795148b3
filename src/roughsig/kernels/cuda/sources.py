"""The sources on a GPU: kernels that fill tiles with coefficients, and their pullbacks.

Cell (i, j) of a tile is at c[i + j // QUAD, j % QUAD, j // QUAD]. That is the order in which a
sweep's threads come to them, so both sides read and write whole lines of memory.
"""

import functools
from collections.abc import Callable

import numpy as np

from roughsig._engine.cuda import gpu
from roughsig._engine.lanes import Number, Pointer
from roughsig._engine.unroll import maximum, minimum, unrolled, zeros
from roughsig.kernels.cuda.tiles import QUAD, Array, Place, Wave, locate
from roughsig.kernels.sources import Profile, add_statistic

STRIP = 8  # a thread computes STRIP x QUAD coefficients, whose sums stay in registers
SIDE = 64  # a block of the pullback, with 2 SIDE threads, takes a square of so many steps
_CHANNELS = 4  # that a thread of the pullback sums at once

Numbers = tuple[Number, ...]


def _identity(s: Number, _: Number) -> tuple[Number, Number]:
    return s, 1.0


@unrolled
def _indices(first: int, low: int, high: int, count: int) -> tuple[int, ...]:
    """Consecutive indices, kept within a tile."""
    return tuple(minimum(maximum(first + k, low), high) for k in range(count))


def _scaled(bar: Array, shares: Array, place: Place, i: int, j: int) -> float:
    """The adjoint of a cell's second difference, which is 0 outside the tile."""
    if 0 <= i < place.rows and 0 <= j < place.columns:
        return bar[i, j] * (shares[place.x + i + 1] * shares[place.y + j + 1])
    return 0.0


@functools.cache
def kernels(profile: Profile | None, radial: bool, even: bool) -> tuple[Callable[..., None], ...]:
    """Without a profile, plain products. `numbers` are its shape, then each channel's weight."""
    overlap, function = int(profile is not None), profile or _identity
    static, tall, wide, side = bool(overlap), STRIP + overlap, QUAD + overlap, SIDE
    sums_size, stride = tall * wide, side + 1

    @unrolled
    def add(sums: Numbers, channel: Pointer, rows: Numbers, columns: Numbers, w: Number) -> Numbers:
        xs, ys = [channel[i] for i in rows], [channel[j] for j in columns]
        return tuple(
            add_statistic(total, xs[n // len(ys)], ys[n % len(ys)], None if even else w, radial)
            for n, total in enumerate(sums)
        )

    @unrolled
    def evaluate(total: Number, shape: Number, weight: Number) -> tuple[Number, Number]:
        return function(total * weight if even and static else total, shape)

    @unrolled
    def finish(
        c: Pointer, quads: int, sums: Numbers, shares: Pointer, rows: Numbers, columns: Numbers,
        room: int, shape: Number, weight: Number,
    ) -> None:  # fmt: skip
        """Columns past `room` get zeros, which change nothing."""
        values = [evaluate(total, shape, weight)[0] for total in sums]
        x_shares, y_shares = (
            [shares[k] for k in ks[1:]] if static else [] for ks in (rows, columns)
        )
        for r, q in np.ndindex(STRIP, QUAD):
            n = r * wide + q
            if static:
                before, after = (values[m + wide] - values[m] for m in (n, n + 1))
                c[(r * QUAD + q) * quads] = (after - before) * (x_shares[r] * y_shares[q])
            else:
                c[(r * QUAD + q) * quads] = values[n] * minimum(maximum(room - q, 0), 1)

    def fill(
        wave: Wave, pairs: Array, offsets: Array, steps: Array, numbers: Array, c: Array
    ) -> None:
        quads, strips = wave.columns // QUAD, c.shape[1] // (STRIP * wave.columns)
        strip, quad = divmod(gpu.grid(1), quads)
        tile, strip = divmod(strip, strips)
        place = locate(wave, pairs, offsets, tile)
        i, j = strip * STRIP - quad, quad * QUAD
        if i + STRIP <= 0 or i >= place.rows or j >= place.columns:
            return
        rows = _indices(place.x + i, place.x, place.x + place.rows + overlap - 1, tall)
        columns = _indices(place.y + j, place.y, place.y + place.columns + overlap - 1, wide)
        sums, channels = zeros(numbers, sums_size), len(steps) - overlap
        for k in range(channels):
            sums = add(sums, steps[k], rows, columns, 1.0 if even else numbers[1 + k])
        finish(
            c[tile, strip * STRIP * wave.columns + quad :], quads, sums, steps[len(steps) - 1],
            rows, columns, place.columns - j, numbers[0], numbers[1],
        )  # fmt: skip

    def chain(
        square: Array, bar: Array, steps: Array, numbers: Array, place: Place, top: int, j: int,
        first: int, last: int,
    ) -> float:  # fmt: skip
        """Fill rows first..last of a column with the adjoints of the statistic.

        Returns their share of the adjoint of the amplitude's logarithm.
        """
        channels, total = len(steps) - 1, 0.0
        shares, i = steps[channels], top + first - 1
        before = _scaled(bar, shares, place, i, j) - _scaled(bar, shares, place, i, j - 1)
        for start in range(first, last, STRIP):
            rows = _indices(place.x + top + start, place.x, place.x + place.rows, STRIP)
            sums = zeros(numbers, STRIP)
            for k in range(channels):
                sums = add(sums, steps[k], rows, (place.y + j,), 1.0 if even else numbers[1 + k])
            for r in range(STRIP):
                i = top + start + r
                after = _scaled(bar, shares, place, i, j) - _scaled(bar, shares, place, i, j - 1)
                value, slope = evaluate(sums[r], numbers[0], numbers[1])
                square[start + r] = (after - before) * slope
                total += (after - before) * value
                before = after
        return total

    @unrolled
    def read(steps: Pointer, starts: Numbers, index: int) -> Numbers:
        return tuple(steps[start + index] for start in starts)

    @unrolled
    def add_slopes(sums: Numbers, bar: Number, own: Numbers, other: Numbers) -> Numbers:
        """The statistic's derivative in `own`, but for its weight and, if radial, a factor 2."""
        return tuple(t + bar * (a - b if radial else b) for t, a, b in zip(sums, own, other))

    @unrolled
    def channel_starts(first: int, channels: int, length: int) -> tuple[int, ...]:
        return tuple(minimum(first + k, channels - 1) * length for k in range(_CHANNELS))

    def pullback(
        wave: Wave, pairs: Array, offsets: Array, steps: Array, flat: Array, numbers: Array,
        bars: Array, gradient: Array,
    ) -> None:  # fmt: skip
        """From the adjoints of the coefficients, row by row, add to that of the steps."""
        square = gpu.shared.array((side, stride), np.float64)
        tile, left = divmod(gpu.blockIdx.x, (wave.columns + overlap - 1) // side + 1)
        tile, top = divmod(tile, (wave.rows + overlap - 1) // side + 1)
        place, top, left = locate(wave, pairs, offsets, tile), top * side, left * side
        rows = min(place.rows + overlap - top, side)
        columns = min(place.columns + overlap - left, side)
        if place.rows == 0 or rows <= 0 or columns <= 0:
            return
        half, n = divmod(gpu.threadIdx.x, side)
        channels, first = len(steps) - overlap, half * (side // 2)
        last = min(first + side // 2, rows)
        if n < columns:
            if static:
                total = chain(
                    square[:, n], bars[tile], steps, numbers, place, top, left + n, first, last
                )
                gpu.atomic.add(gradient, (channels, place.y + left + n), total)
            else:
                for i in range(first, last):
                    square[i, n] = bars[tile, top + i, left + n]
        gpu.syncthreads()

        # Half of the threads sum along the rows, and half along the columns.
        x, y = place.x + top, place.y + left
        own, other, count = (y + n, x, rows) if half else (x + n, y, columns)
        if n >= (columns if half else rows):
            return
        for k in range(0, channels, _CHANNELS):
            starts = channel_starts(k, channels, steps.shape[1])
            sums, point = zeros(numbers, _CHANNELS), read(flat, starts, own)
            for m in range(count):
                bar = square[m, n] if half else square[n, m]
                sums = add_slopes(sums, bar, point, read(flat, starts, other + m))
            for r in range(_CHANNELS):
                if k + r < channels:
                    factor = (2.0 if radial else 1.0) * numbers[1 if even else 1 + k + r]
                    gpu.atomic.add(gradient, (k + r, own), factor * sums[r])

    return fill, pullback
