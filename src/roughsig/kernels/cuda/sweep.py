"""The GPU driver: a group of threads carries a rule across each tile.

Each thread owns a few columns and their edges, and works one row behind its left neighbour, who
hands it that row's edge. The rule is the CPU's own routine, called on a tile of one row. A `small`
rule has edges of a fixed size, which live in registers and shared memory. Any other works in
scratch memory, interleaved between threads.

Between tiles, edges lie in records: a binary exponent against overflow, and then the numbers.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from roughsig._engine.cuda import gpu
from roughsig.kernels.cuda.tiles import QUAD, Array, Place, Wave, locate
from roughsig.kernels.tile import Tile

_HEADROOM = 32  # edges enter a tile below 2 to this power


class Sizes(NamedTuple):
    """Numbers that a rule needs, for a row and for each of a thread's columns."""

    row_edge: int
    column_edge: int
    work: int
    width: int  # of the steps, if the rule itself adds to their gradient; else 0


class Group(NamedTuple):
    """The threads of one tile."""

    lanes: int
    lane: int
    first: int  # its first thread in the block
    row: int  # where its rows' edges start among the block's
    tile: int


def _group(wave: Wave, owned: int, depth: int) -> Group:
    lanes = wave.columns // owned
    slot, lane = divmod(gpu.threadIdx.x, lanes)
    slots = gpu.blockDim.x // lanes
    tile = gpu.blockIdx.x * slots + slot if slot < slots else wave.tiles
    return Group(lanes, lane, slot * lanes, slot * lanes * depth, tile)


def _row_record(wave: Wave, records: Array, place: Place, ahead: int) -> tuple[int, int]:
    """Records are kept for every tile, or else overwritten as the wave passes."""
    return place.pair * wave.down + place.down, (place.across + ahead) % records.shape[1]


def _column_record(wave: Wave, records: Array, place: Place, ahead: int) -> tuple[int, int]:
    return place.pair * wave.across + place.across, (place.down + ahead) % records.shape[1]


def _enter(
    wave: Wave, place: Place, group: Group, a: Array, b: Array, row_edge: int, column_edges: int,
    of_rows: Array, of_columns: Array, left: bool, above: bool, tops: Array,
) -> float:  # fmt: skip
    """Load the edges that neighbours have left, zero for any other, and give them one exponent."""
    a_exponent = b_exponent = a_size = b_size = 0.0
    left, above = left and place.rows > 0, above and place.rows > 0
    for i in range(group.lane, place.rows, group.lanes):
        for k in range(row_edge):
            a[k, group.row + i] = 0.0
    for k in range(column_edges):
        b[k] = 0.0
    if wave.down == wave.across == 1:
        return 0.0
    if left:
        record = of_rows[_row_record(wave, of_rows, place, 0)]
        a_exponent = record[0]
        for i in range(group.lane, place.rows, group.lanes):
            for k in range(row_edge):
                a[k, group.row + i] = number = record[1 + k * wave.rows + i]
                a_size = max(a_size, abs(number))
    if above:
        record = of_columns[_column_record(wave, of_columns, place, 0)]
        b_exponent = record[0]
        for k in range(column_edges):
            b[k] = number = record[1 + k * group.lanes + group.lane]
            b_size = max(b_size, abs(number))
    top = max(a_exponent + math.log2(a_size + 1e-300), b_exponent + math.log2(b_size + 1e-300))
    tops[gpu.threadIdx.x] = top
    gpu.syncthreads()
    for thread in range(group.first, group.first + group.lanes * (place.rows > 0)):
        top = max(top, tops[thread])
    gpu.syncthreads()
    exponent = float(int(top) - _HEADROOM) if _HEADROOM < top < 1e15 else 0.0
    a_factor = math.exp2(min(a_exponent - exponent, 1000.0))
    b_factor = math.exp2(min(b_exponent - exponent, 1000.0))
    for i in range(group.lane, place.rows, group.lanes):
        for k in range(row_edge):
            a[k, group.row + i] *= a_factor
    for k in range(column_edges):
        b[k] *= b_factor
    return exponent


def _leave(
    wave: Wave, place: Place, group: Group, a: Array, b: Array, row_edge: int, column_edges: int,
    of_rows: Array, of_columns: Array, right: bool, under: bool, exponent: float,
) -> None:  # fmt: skip
    if right and place.rows:
        record = of_rows[_row_record(wave, of_rows, place, 1)]
        record[0] = exponent
        for i in range(group.lane, place.rows, group.lanes):
            for k in range(row_edge):
                record[1 + k * wave.rows + i] = a[k, group.row + i]
    if under and place.rows:
        record = of_columns[_column_record(wave, of_columns, place, 1)]
        record[0] = exponent
        for k in range(column_edges):
            record[1 + k * group.lanes + group.lane] = b[k]


def _start(place: Place, group: Group, a: Array, border: float) -> None:
    """On the grid's border, u is `border`."""
    if place.across == 0:
        for i in range(group.lane, place.rows, group.lanes):
            a[0, group.row + i] = border
    gpu.syncthreads()


def _fetch(c: Array, wave: Wave, i: int, j: int, into: Array, owned: int) -> None:
    """The coefficients of row i, from column j on. See `sources` for their order."""
    quads = wave.columns // QUAD
    start = (i + j // QUAD) * wave.columns + j % QUAD * quads + j // QUAD
    for q in range(owned):
        into[q] = c[np.uint64(start + q * quads)]


@functools.cache
def kernels(
    routines: tuple[Callable[..., None], ...], fixed: Sizes | None, owned: int, depth: int,
    block: int,
) -> tuple[Callable[..., None], ...]:  # fmt: skip
    """For `owned` columns a thread, tiles of `depth` rows a thread, and `block` threads a block."""
    (rule, rule_pullback), small = routines, fixed is not None
    row_size, column_size, work_size, _ = fixed or (1, 1, 1, 0)
    b_size, tape_size, slots = owned * column_size, owned * work_size, depth * block

    def advance(c: Array, wave: Wave, i: int, j: int, now: Array, ahead: Array) -> None:
        """Coefficients are fetched a row early, because memory is slow."""
        for q in range(owned):
            now[q] = ahead[q]
        _fetch(c, wave, i, j, ahead, owned)

    def cross(
        steps: Array, i: int, j: int, c: Array, a: Array, b: Array, work: Array, numbers: Array
    ) -> None:
        """Take the rule across one thread's cells of step i, from step j on."""
        x, y = steps[:, i], steps[:, j]
        rule(Tile(x, y, c, a, b, work, numbers, numbers, 1, owned, owned, len(steps)))

    def sweep(
        wave: Wave, pairs: Array, offsets: Array, steps: Array, c: Array, sizes: Sizes,
        numbers: Array, of_rows: Array, of_columns: Array, by_row: Array, by_thread: Array,
        readout: Array, border: float, out: Array, diagonal: Array,
    ) -> None:  # fmt: skip
        """A row of `out` gets a pair's results, their exponent and, if watched, its peak."""
        group = _group(wave, owned, depth)
        place = locate(wave, pairs, offsets, group.tile)
        if not gpu.syncthreads_or(np.int32(place.rows)):
            return
        tops = gpu.shared.array(block, np.float64)
        now, ahead = gpu.local.array(owned, np.float64), gpu.local.array(owned, np.float64)
        if small:
            row_edge, edges = row_size, b_size
            a = gpu.shared.array((row_size, slots), np.float64)
            b = work = gpu.local.array(b_size, np.float64)
        else:
            row_edge, edges, a = sizes.row_edge, sizes.column_edge, by_row[gpu.blockIdx.x]
            b = by_thread[gpu.blockIdx.x, :, gpu.threadIdx.x]
            work = b[edges:]
        j = group.lane * owned
        exponent = _enter(
            wave, place, group, a, b, row_edge, edges, of_rows, of_columns, place.across > 0,
            place.down > 0, tops,
        )  # fmt: skip
        _start(place, group, a, border * math.exp2(-exponent))

        count, own = place.rows * (j < place.columns), c[min(group.tile, wave.tiles - 1)]
        largest, watched = 0.0, len(diagonal) > 0
        if count:
            _fetch(own, wave, 0, j, ahead, owned)
        for i in range(-group.lane, wave.rows + group.lanes - 1 - group.lane):
            if 0 <= i < count:
                advance(own, wave, min(i + 1, count - 1), j, now, ahead)
                cross(steps, place.x + i, place.y + j, now, a[:, group.row + i], b, work, numbers)
                if watched:
                    for q in range(owned):
                        largest = max(largest, abs(now[q]))
                        if place.x + i == place.y + j + q and j + q < place.columns:
                            diagonal[place.x + i] = math.log2(abs(now[q]) + 1e-300) + exponent
            gpu.syncthreads()

        _leave(
            wave, place, group, a, b, row_edge, edges, of_rows, of_columns, place.beyond > 0,
            place.below > 0, exponent,
        )  # fmt: skip
        if watched and count:
            for k in range(edges):
                largest = max(largest, abs(b[k]))
            peak = math.log2(largest / border + 1e-300) + exponent
            gpu.atomic.max(out, (place.result, len(readout) + 1), peak)
        if place.rows and place.below == place.beyond == 0 and len(out):
            out[place.result, len(readout)] = exponent
            for result in range(group.lane, len(readout), group.lanes):
                total = 0.0
                for k in range(row_edge):
                    total += readout[result, k] * a[k, group.row + place.rows - 1]
                out[place.result, result] = total / border

    def sweep_pullback(
        wave: Wave, pairs: Array, offsets: Array, steps: Array, c: Array, sizes: Sizes,
        numbers: Array, of_rows: Array, of_columns: Array, by_row: Array, by_thread: Array,
        readout: Array, row_bars: Array, column_bars: Array, seeds: Array, tapes: Array,
        c_bars: Array, gradient: Array,
    ) -> None:  # fmt: skip
        """Cross the tile, taping the edges that each thread meets, and come back with adjoints."""
        group = _group(wave, owned, depth)
        place = locate(wave, pairs, offsets, group.tile)
        if not gpu.syncthreads_or(np.int32(place.rows)):
            return
        tops = gpu.shared.array(block, np.float64)
        now, ahead = gpu.local.array(owned, np.float64), gpu.local.array(owned, np.float64)
        if small:
            row_edge, edges, width = row_size, b_size, 0
            a = gpu.shared.array((row_size, slots), np.float64)
            a_then = gpu.local.array(row_size, np.float64)
            b, b_then = gpu.local.array(b_size, np.float64), gpu.local.array(b_size, np.float64)
            work = work_bar = y_bar = gpu.local.array(tape_size, np.float64)
        else:
            row_edge, edges, width = sizes.row_edge, sizes.column_edge, sizes.width
            a, b = by_row[gpu.blockIdx.x], by_thread[gpu.blockIdx.x, :, gpu.threadIdx.x]
            work = b[edges:]
            work_bar = work[sizes.work :]
            y_bar = work_bar[sizes.work :]
        j = group.lane * owned
        exponent = _enter(
            wave, place, group, a, b, row_edge, edges, of_rows, of_columns, place.across > 0,
            place.down > 0, tops,
        )  # fmt: skip
        _start(place, group, a, math.exp2(-exponent))

        count, tile = place.rows * (j < place.columns), min(group.tile, wave.tiles - 1)
        own, length, total = c[tile], wave.rows + group.lanes - 1, len(steps)
        if count:
            _fetch(own, wave, 0, j, ahead, owned)
        for step in range(length):
            i = step - group.lane
            if 0 <= i < count:
                tape = tapes[gpu.blockIdx.x, step, :, gpu.threadIdx.x]
                for k in range(row_edge):
                    tape[k] = a[k, group.row + i]
                for k in range(edges):
                    tape[row_edge + k] = b[k]
                advance(own, wave, min(i + 1, count - 1), j, now, ahead)
                cross(steps, place.x + i, place.y + j, now, a[:, group.row + i], b, work, numbers)
            gpu.syncthreads()

        bar_exponent = _enter(
            wave, place, group, a, b, row_edge, edges, row_bars, column_bars, place.beyond > 0,
            place.below > 0, tops,
        )  # fmt: skip
        for k in range(width):
            y_bar[k] = 0.0
            for i in range(group.lane, place.rows, group.lanes):
                a[row_edge + k, group.row + i] = 0.0
        gpu.syncthreads()
        if place.rows and place.below == place.beyond == 0:
            for k in range(group.lane, row_edge, group.lanes):
                for result in range(len(readout)):
                    a[k, group.row + place.rows - 1] += (
                        readout[result, k] * seeds[place.result, result]
                    )
        gpu.syncthreads()
        factor = math.exp2(exponent + bar_exponent + seeds[place.result, len(readout)])
        for step in range(length - 1, -1, -1):
            i = step - group.lane
            if 0 <= i < count:
                tape = tapes[gpu.blockIdx.x, step, :, gpu.threadIdx.x]
                if small:
                    for k in range(row_edge):
                        a_then[k] = tape[k]
                    for k in range(edges):
                        b_then[k] = tape[row_edge + k]
                else:
                    a_then, b_then = tape, tape[row_edge:]
                _fetch(own, wave, i, j, now, owned)
                x, y, bar = steps[:, place.x + i], steps[:, place.y + j], a[:, group.row + i]
                rule_pullback(
                    Tile(x, y, now, a_then, b_then, work, numbers, numbers, 1, owned, owned, total),
                    Tile(bar[row_edge:], y_bar, ahead, bar, b, work_bar, numbers, numbers, 1,
                         owned, owned, total),
                )  # fmt: skip
                for q in range(owned):
                    c_bars[tile, i, j + q] = ahead[q] * factor
            gpu.syncthreads()

        _leave(
            wave, place, group, a, b, row_edge, edges, row_bars, column_bars, place.across > 0,
            place.down > 0, bar_exponent,
        )  # fmt: skip
        for k in range(width):
            if count:
                gpu.atomic.add(gradient, (k, place.y + j), factor * y_bar[k])
            for i in range(group.lane, place.rows, group.lanes):
                gpu.atomic.add(gradient, (k, place.x + i), factor * a[row_edge + k, group.row + i])

    return sweep, sweep_pullback
