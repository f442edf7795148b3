"""The CPU driver: it walks a source and a rule over the tiles of some pairs' grids.

A band is a column of tiles, or several, swept from the first row to the last. Lanes hold either
one tile each of different pairs, or (`skewed`) neighbouring columns of tiles of one pair, each a
tile behind the last. Between bands only the rows' edges are kept. Both ways do the same
arithmetic in each cell, so they give the same bits.

Edges can outgrow a float. Each tile's edges therefore carry a binary exponent, at index -1.
"""

import math
from typing import NamedTuple

import numpy as np

from roughsig._engine.compile import compiled, inner
from roughsig._engine.lanes import (
    WIDTH,
    Number,
    Pointer,
    acquire,
    at,
    call,
    release,
    scalars,
    splat,
    stack,
    view,
)
from roughsig._engine.unroll import load
from roughsig.kernels.tile import SQUARE, Tile


class Job(NamedTuple):
    """What stays the same for all pairs of a call."""

    gather: int  # addresses
    scatter: int
    source: int
    rule: int
    source_pullback: int
    rule_pullback: int
    width: int
    overlap: int
    row_edge: int
    column_edge: int
    rows: int  # of a tile
    columns: int
    tape: int  # lanes of work
    skewed: int
    band: int  # the one band to sweep, while other threads sweep the others; or -1 for all


class Relay(NamedTuple):
    """How edges pass between the bands of one pair on different threads."""

    incoming: np.ndarray
    outgoing: np.ndarray
    done: np.ndarray  # steps done by the band before, and by this one


def chunk(job: Job) -> int:
    """Numbers in the edges of a tile's rows, with their exponent."""
    return job.rows * job.row_edge + 1


def tile_size(job: Job) -> int:
    """Lanes in a tile, work aside."""
    rows, columns = job.rows + 1 + SQUARE, job.columns + 1 + SQUARE
    return (rows + columns) * job.width + rows * columns + edges_size(job)


def edges_size(job: Job) -> int:
    return chunk(job) + job.columns * job.column_edge + 1


for _function in (chunk, tile_size, edges_size):
    inner(_function)

# What `_place` tells each lane: its pair, its tile's first cell, and (start, count) of the numbers
# of x, of y, and of the edges that come in and go out.
_PAIR, _ROW, _COLUMN, _X, _Y, _IN, _OUT, _PLACES = (WIDTH * k for k in (0, 1, 2, 3, 5, 7, 9, 11))


@inner
def _tile(job: Job, memory: Pointer, numbers: tuple[Pointer, ...], shape: tuple[int, int]) -> Tile:
    rows, stride = job.rows + 1 + SQUARE, job.columns + 1 + SQUARE
    y = at(memory, rows * job.width)
    c = at(y, stride * job.width)
    a = at(c, rows * stride + 1)
    b, work = at(a, chunk(job)), at(memory, tile_size(job))
    return Tile(memory, y, c, a, b, work, numbers[0], numbers[1], *shape, stride, job.width)


@inner
def _extent(job: Job, spans: Pointer, first: int, count: int) -> tuple[int, int, int]:
    """Tiles down the rows, steps in a band, and bands, for some pairs that share the lanes."""
    rows = columns = 1
    for pair in range(first, first + count):
        rows, columns = max(rows, spans[4 * pair + 1]), max(columns, spans[4 * pair + 3])
    tiles, across = (rows - 1) // job.rows + 1, WIDTH if job.skewed else 1
    return tiles, tiles + across - 1, (columns - 1) // (job.columns * across) + 1


@inner
def _place(
    job: Job, where: Pointer, spans: Pointer, group: tuple[int, int, int], band: int, step: int
) -> tuple[int, int]:
    """Fill `where` for one step of a band, and return the shape that covers all lanes' tiles."""
    (first, count, tiles), most_rows, most_columns = group, 1, 1
    for lane in range(WIDTH):
        pair, place = first + min(lane, count - 1), at(where, lane)
        x, all_rows, y, all_columns = load(spans, 4 * pair, 4)
        down, across = (step - lane, band * WIDTH + lane) if job.skewed else (step, band)
        i, j = down * job.rows, across * job.columns
        inside = 0 <= i < all_rows and j < all_columns
        rows, columns = inside * min(job.rows, all_rows - i), min(job.columns, all_columns - j)
        place[_PAIR] = pair if inside and (job.skewed or lane < count) else -1
        place[_ROW], place[_COLUMN] = i, j
        place[_X], place[_X + WIDTH] = (
            (x + i) * job.width,
            inside * (rows + job.overlap) * job.width,
        )
        place[_Y] = (y + j) * job.width
        place[_Y + WIDTH] = (columns > 0) * (columns + job.overlap) * job.width
        place[_IN] = place[_OUT] = (down + (0 if job.skewed else lane * tiles)) * chunk(job)
        place[_IN + WIDTH] = (inside and j > 0) * (rows * job.row_edge + 1)
        place[_OUT + WIDTH] = (inside and j + columns < all_columns) * (rows * job.row_edge + 1)
        most_rows, most_columns = max(most_rows, rows), max(most_columns, columns)
    return most_rows, most_columns


@inner
def _gather(job: Job, into: Pointer, total: int, source: Pointer, place: Pointer) -> None:
    """Fill each lane from its own run of `source`, and then with zeros."""
    call(job.gather, (scalars(into), total, source, place, total, 0))


@inner
def _scatter(job: Job, tile: Tile, edges: Pointer, place: Pointer) -> None:
    """Store the edges of a tile's rows."""
    total = tile.rows * job.row_edge + 1
    call(job.scatter, (scalars(at(tile.a, -1)), total, edges, place, total))


@inner
def _largest(numbers: Pointer, count: int, size: Number) -> Number:
    for k in range(count):
        size = max(size, max(numbers[k], 0.0 - numbers[k]))
    return size


@inner
def _balance(job: Job, tile: Tile) -> None:
    """Give a and b one exponent, such that the tile cannot overflow."""
    counts, sizes = (tile.rows * job.row_edge, tile.columns * job.column_edge), stack(tile.a, 2)
    sizes[0] = _largest(tile.a, counts[0], splat(1e-300))
    sizes[1] = _largest(tile.b, counts[1], splat(1e-300))
    for lane in range(WIDTH):
        a, b, size = at(scalars(tile.a), lane), at(scalars(tile.b), lane), at(scalars(sizes), lane)
        if a[-WIDTH] != b[-WIDTH] or max(size[0], size[WIDTH]) > 2.0**100:
            top = max(a[-WIDTH] + math.log2(size[0]), b[-WIDTH] + math.log2(size[WIDTH]))
            exponent = max(np.floor(top), 0.0)
            for edge, count in ((a, counts[0]), (b, counts[1])):
                factor = np.exp2(min(edge[-WIDTH] - exponent, 1000.0))
                edge[-WIDTH] = exponent
                for k in range(count):
                    edge[k * WIDTH] *= factor


@inner
def _padded(count: int) -> int:
    return count + -count % SQUARE


@inner
def _fetch(job: Job, tile: Tile, steps: Pointer, where: Pointer, new_band: bool) -> None:
    """Load the steps of each lane's tile, and compute its coefficients."""
    _gather(job, tile.x, _padded(tile.rows + job.overlap) * job.width, steps, at(where, _X))
    if new_band:
        _gather(job, tile.y, _padded(tile.columns + job.overlap) * job.width, steps, at(where, _Y))
    call(job.source, (tile,))


@inner
def _receive(job: Job, tile: Tile, edges: Pointer, place: Pointer, new_band: bool) -> None:
    _gather(job, at(tile.a, -1), tile.rows * job.row_edge + 1, edges, place)
    if new_band:
        for k in range(-1, tile.columns * job.column_edge):
            tile.b[k] = splat(0.0)


@inner
def _enter(job: Job, tile: Tile, edges: Pointer, where: Pointer, step: int, border: float) -> None:
    """Load the edges that enter each lane's tile. On the grid's border, u is `border`."""
    _receive(job, tile, edges, at(where, _IN), step == 0)
    for lane in range(WIDTH):
        if where[_COLUMN + lane] == 0 and where[_X + WIDTH + lane]:
            for i in range(tile.rows):
                scalars(tile.a)[i * job.row_edge * WIDTH + lane] = border
    _balance(job, tile)


@inner
def _copy(target: Pointer, source: Pointer, start: Number, count: int) -> None:
    for k in range(start, start + count):
        target[k] = source[k]


@inner
def _wait(before: Pointer, stop: Pointer, steps: int) -> bool:
    """Wait until the band before has done so many steps. False if the job was stopped."""
    while not acquire(stop):
        if acquire(before) >= steps:
            return True
    return False


@inner
def _last_edge(
    job: Job, edges: Pointer, where: Pointer, spans: Pointer, lane: int
) -> tuple[bool, Pointer]:
    """Whether a lane's tile holds its pair's last cell, and that row's edge in this lane."""
    pair = max(where[_PAIR + lane], 0)
    i, j = spans[4 * pair + 1] - where[_ROW + lane], spans[4 * pair + 3] - where[_COLUMN + lane]
    last = where[_PAIR + lane] >= 0 and i <= job.rows and j <= job.columns
    return last, at(scalars(edges), (i - 1) * job.row_edge * WIDTH + lane)


@inner
def _watch(
    job: Job, tile: Tile, where: Pointer, spans: Pointer, peaks: Pointer, diagonal: Pointer
) -> None:
    """Note log2 of the largest number met by each pair and, for a path with itself, of u(i, i)."""
    size = stack(tile.c, 1)
    size[0] = _largest(tile.b, tile.columns * job.column_edge, splat(1e-300))
    for i in range(tile.rows):
        size[0] = _largest(at(tile.c, i * tile.stride), tile.columns, size[0])
    for lane in range(WIDTH):
        pair, exponent = where[_PAIR + lane], scalars(tile.a)[lane - WIDTH]
        if pair >= 0:
            peaks[pair] = max(peaks[pair], math.log2(scalars(size)[lane]) + exponent)
        if pair >= 0 and spans[4 * pair] == spans[4 * pair + 2]:
            shift = where[_ROW + lane] - where[_COLUMN + lane]
            rows = where[_X + WIDTH + lane] // job.width - job.overlap
            for i in range(max(0, -shift), min(rows, tile.columns - shift)):
                u = scalars(tile.c)[(i * tile.stride + i + shift) * WIDTH + lane]
                diagonal[where[_X + lane] // job.width + i] = math.log2(abs(u) + 1e-300) + exponent


@compiled
def sweep(
    job: Job, steps: np.ndarray, pairs: np.ndarray, source_numbers: np.ndarray,
    rule_numbers: np.ndarray, readout: np.ndarray, border: float, memory: np.ndarray,
    edges: np.ndarray, relay: Relay, stop: np.ndarray, out: np.ndarray, peaks: np.ndarray,
    diagonal: np.ndarray,
) -> None:  # fmt: skip
    """Solve pairs, each given as (first step of x, rows, first step of y, columns).

    A row of `out` gets a pair's results and then their exponent.
    """
    numbers = scalars(source_numbers), scalars(rule_numbers)
    spans, kept, done = scalars(pairs), scalars(edges), scalars(relay.done)
    where, together = stack(spans, _PLACES), 1 if job.skewed else WIDTH
    for first in range(0, len(pairs), together):
        count = min(together, len(pairs) - first)
        tiles, length, bands = _extent(job, spans, first, count)
        for band in range(max(job.band, 0), bands if job.band < 0 else job.band + 1):
            for step in range(length):
                if not _wait(done, scalars(stop), min(step + WIDTH, length) * (job.band > 0)):
                    return
                if job.band > 0 and step < tiles:
                    _copy(kept, scalars(relay.incoming), step * chunk(job), chunk(job))
                shape = _place(job, where, spans, (first, count, tiles), band, step)
                tile = _tile(job, view(memory), numbers, shape)
                _fetch(job, tile, scalars(steps), where, step == 0)
                _enter(job, tile, kept, where, step, border)
                call(job.rule, (tile,))
                _scatter(job, tile, kept, at(where, _OUT))
                if len(peaks):
                    _watch(job, tile, where, spans, scalars(peaks), scalars(diagonal))
                for lane in range(WIDTH):
                    last, edge = _last_edge(job, tile.a, where, spans, lane)
                    if last:
                        pair = where[_PAIR + lane]
                        out[pair, len(readout)] = scalars(tile.a)[lane - WIDTH]
                        for result in range(len(readout)):
                            total = 0.0
                            for k in range(job.row_edge):
                                total += readout[result, k] * edge[k * WIDTH]
                            out[pair, result] = total
                if job.band >= 0 and step >= WIDTH - 1:
                    leaving = (step - WIDTH + 1) * chunk(job)
                    _copy(scalars(relay.outgoing), kept, leaving, chunk(job))
                    release(at(done, 1), step + 1)


@inner
def _add_scaled(bar: Pointer, target: Pointer, place: Pointer, factors: Pointer) -> None:
    for lane in range(WIDTH):
        numbers, out, factor = at(scalars(bar), lane), at(target, place[lane]), factors[lane]
        for k in range(place[WIDTH + lane] if factor else 0):
            out[k] += factor * numbers[k * WIDTH]


@compiled
def sweep_pullback(
    job: Job, steps: np.ndarray, pairs: np.ndarray, source_numbers: np.ndarray,
    rule_numbers: np.ndarray, readout: np.ndarray, memory: np.ndarray, edges: np.ndarray,
    relay: Relay, stop: np.ndarray, entering: np.ndarray, seeds: np.ndarray, gradient: np.ndarray,
) -> None:  # fmt: skip
    """Add to `gradient` that of the results times `seeds`, whose rows end in an exponent.

    A first pass saves the edges that enter each tile. The second visits the tiles in reverse.
    For a single band, `entering` has the edges that enter it, and the relay carries adjoints.
    """
    numbers = scalars(source_numbers), scalars(rule_numbers)
    adjoints = at(view(memory), tile_size(job) + job.tape)
    saved, size = at(adjoints, tile_size(job) + job.tape), edges_size(job)
    spans, kept, done = scalars(pairs), scalars(edges), scalars(relay.done)
    where, together = stack(spans, _PLACES), 1 if job.skewed else WIDTH
    factors = stack(kept, WIDTH)
    for first in range(0, len(pairs), together):
        count = min(together, len(pairs) - first)
        tiles, length, bands = _extent(job, spans, first, count)
        start, total = max(job.band, 0), length * (bands if job.band < 0 else 1)
        _copy(kept, scalars(entering), np.intp(0), len(entering))
        for visit in range(total):
            step = visit % length
            shape = _place(job, where, spans, (first, count, tiles), start + visit // length, step)
            tile = _tile(job, view(memory), numbers, shape)
            _enter(job, tile, kept, where, step, 1.0)
            _copy(at(saved, visit * size), at(tile.a, -1), np.intp(0), size)
            if acquire(scalars(stop)) or visit == total - 1:
                break
            _fetch(job, tile, scalars(steps), where, step == 0)
            call(job.rule, (tile,))
            _scatter(job, tile, kept, at(where, _OUT))
        relayed = 0 <= job.band < bands - 1
        for visit in range(total - 1, -1, -1):
            step = visit % length
            if not _wait(done, scalars(stop), min(length - 1 - step + WIDTH, length) * relayed):
                return
            if relayed and step >= WIDTH - 1:
                _copy(kept, scalars(relay.incoming), (step - WIDTH + 1) * chunk(job), chunk(job))
            shape = _place(job, where, spans, (first, count, tiles), start + visit // length, step)
            tile = _tile(job, view(memory), numbers, shape)
            bar = _tile(job, adjoints, numbers, shape)
            _fetch(job, tile, scalars(steps), where, step == length - 1 or job.overlap == 1)
            _copy(at(tile.a, -1), at(saved, visit * size), np.intp(0), size)
            _receive(job, bar, kept, at(where, _OUT), step == length - 1)
            for lane in range(WIDTH):
                last, edge = _last_edge(job, bar.a, where, spans, lane)
                for result in range(len(readout) if last else 0):
                    for k in range(job.row_edge):
                        edge[k * WIDTH] += readout[result, k] * seeds[where[_PAIR + lane], result]
            _balance(job, bar)
            for k in range((job.rows + job.columns + 2 + 2 * SQUARE) * job.width):
                bar.x[k] = splat(0.0)
            call(job.rule_pullback, (tile, bar))
            call(job.source_pullback, (tile, bar))
            _scatter(job, bar, kept, at(where, _IN))
            for lane in range(WIDTH):
                pair = where[_PAIR + lane]
                exponent = scalars(tile.a)[lane - WIDTH] + scalars(bar.a)[lane - WIDTH]
                factors[lane] = np.exp2(exponent + seeds[pair, len(readout)]) if pair >= 0 else 0.0
            _add_scaled(bar.x, scalars(gradient), at(where, _X), factors)
            _add_scaled(bar.y, scalars(gradient), at(where, _Y), factors)
            if job.band >= 0:
                if step < tiles:
                    _copy(scalars(relay.outgoing), kept, step * chunk(job), chunk(job))
                release(at(done, 1), length - step)
