"""The CPU driver of `horner`: it follows a `schedule` over tiles of segments.

The lanes hold either the same word of several runs (`together`), or neighbouring words of one run.
Neither the number of channels nor the depth is compiled in.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from roughsig._engine.compile import compiled, inner
from roughsig._engine.interleave import Wide, gather, repeat, scatter
from roughsig._engine.lanes import Pointer, at, scalars, stack
from roughsig._engine.unroll import unrolled
from roughsig.signatures import schedule as table
from roughsig.signatures.horner import advance, hand_on, pull, retreat
from roughsig.signatures.schedule import DOWN, FIELDS, LETTERS, REGISTERS, UP

Array = np.ndarray


class _Visit:
    """Where one visit finds its numbers, while it is traced. Each method gives a whole column."""

    def __init__(self, visit: Pointer, buffers: Pointer, z: Pointer, d: Any, together: int) -> None:
        self.field = [visit[k] for k in range(FIELDS)]
        self.memory, self.increments, self.d, self.together = Wide(buffers), z, d, together
        self.parts = [k * self.memory.width for k in range(REGISTERS)]

    def tail(self, t: Any, r: Any = 0) -> list[Any]:
        start, step, row = self.field[table.TAIL : table.TAIL + 3]
        return [start + t * step + r * row + part for part in self.parts]

    def own(self, t: Any, r: Any = 0) -> list[Any]:
        start, step, row = self.field[table.OWN : table.OWN + 3]
        return [start + t * step + r * row + part for part in self.parts]

    def load(self, places: list[Any], shift: Any = 0) -> list[Any]:
        return [self.memory[place + shift] for place in places]

    def store(self, places: list[Any], column: Any, shift: Any = 0) -> None:
        for place, number in zip(places, column):
            self.memory[place + shift] = number

    def weight(self, r: Any) -> Any:
        return self.memory[r * (REGISTERS * self.memory.width)]

    def letter(self, t: Any, i: int = 0) -> Any:
        return t * self.d + self.field[table.LETTER] + i

    def z(self, t: Any, i: int = 0) -> Any:
        if self.together:
            return Wide(self.increments)[self.letter(t, i) * self.memory.width]
        return self.memory.number(self.increments[self.letter(t, i)])

    def _words(self, letters: int) -> list[tuple[Any, Any]]:
        start, count, step = (self.field[k] for k in (table.STATE, table.COUNT, table.OWN_ROW))
        return [(start + i * step + j, count - j) for i in range(letters) for j in self.parts]

    def read(self, state: Pointer, letters: int = 1, kept: Any = 1) -> list[Any]:
        """Columns of a signature; zeros unless `kept`."""
        return [Wide(state).read(j * kept, count * kept) for j, count in self._words(letters)]

    def write(self, state: Pointer, columns: list[Any]) -> None:
        for (j, count), number in zip(self._words(len(columns) // REGISTERS), columns):
            Wide(state).write(j, count, number)

    def hand_on(self, t: Any, s: Any, z: Any) -> None:
        def row(r: Any, weight: Any) -> None:
            tails = self.load(self.tail(t, r + 1))
            self.store(self.own(t, r), [hand_on(a, weight, z, b) for a, b in zip(s, tails)])

        row(0, 1.0)
        repeat(self.field[table.ROWS] - 1, lambda r: row(r + 1, self.weight(r + 1)))


@unrolled
def _top(letters: int, place: Any, together: int, steps: Any, state: Pointer, kept: Any) -> None:
    visit = _Visit(*place, together)

    def segment(k: Any, *s: Any) -> list[Any]:
        t = steps - 1 - k
        tails, zs = visit.load(visit.tail(t)), [visit.z(t, i) for i in range(letters)]
        return [advance(a, zs[j // REGISTERS], tails[j % REGISTERS]) for j, a in enumerate(s)]

    visit.write(state, repeat(steps, segment, visit.read(state, letters, kept)))


@unrolled
def _down(place: Any, together: int, steps: Any, state: Pointer, kept: Any) -> None:
    visit = _Visit(*place, together)

    def segment(k: Any, *s: Any) -> list[Any]:
        t = steps - 1 - k
        z, tails = visit.z(t), visit.load(visit.tail(t))
        visit.hand_on(t, s, z)
        return [advance(a, z, b) for a, b in zip(s, tails)]

    visit.write(state, repeat(steps, segment, visit.read(state, 1, kept)))


@unrolled
def _undo(place: Any, together: int, steps: Any, state: Pointer) -> None:
    visit = _Visit(*place, together)

    def segment(t: Any, *after: Any) -> list[Any]:
        z = visit.z(t)
        s = [retreat(a, z, b) for a, b in zip(after, visit.load(visit.tail(t)))]
        visit.hand_on(t, s, z)
        return s

    visit.write(state, repeat(steps, segment, visit.read(state)))


def _pull(bars: Any, z: Any, tails: list[Any], z_bar: Any, tail_bars: list[Any]) -> Any:
    """`pull` for a column: returns the gradient in z, and updates that in the tails."""
    for j, bar in enumerate(bars):
        z_bar, tail_bars[j] = pull(bar, z, tails[j], z_bar, tail_bars[j])
    return z_bar


@unrolled
def _top_pullback(letters: int, place: Any, together: int, steps: Any, back: Any) -> None:
    visit, (state_bar, z_bar, mirror) = _Visit(*place, together), back
    bars, z_bars = visit.read(state_bar, letters), Wide(z_bar)

    def segment(t: Any) -> None:
        tails, tail_bars = visit.load(visit.tail(t)), visit.load(visit.tail(t), mirror)
        for i in range(letters):
            j, column = visit.letter(t, i) * z_bars.width, bars[i * REGISTERS :][:REGISTERS]
            z_bars[j] = _pull(column, visit.z(t, i), tails, z_bars[j], tail_bars)
        visit.store(visit.tail(t), tail_bars, mirror)

    repeat(steps, segment)


@unrolled
def _up(place: Any, together: int, steps: Any, back: Any) -> None:
    visit, (state_bar, z_bar, mirror) = _Visit(*place, together), back
    z_bars = Wide(z_bar)

    def segment(t: Any, *s_bar: Any) -> list[Any]:
        z, j = visit.z(t), visit.letter(t) * z_bars.width

        def product(bars: Any, r: Any, total: Any) -> Any:
            tail_bars = visit.load(visit.tail(t, r), mirror)
            total = _pull(bars, z, visit.load(visit.tail(t, r)), total, tail_bars)
            visit.store(visit.tail(t, r), tail_bars, mirror)
            return total

        def row(r: Any, total: Any, *s_bar: Any) -> list[Any]:
            bars = visit.load(visit.own(t, r), mirror)
            visit.store(visit.own(t, r), [0.0] * REGISTERS, mirror)  # for the next column
            weight = visit.weight(r)
            return [product(bars, r + 1, total), *(a + weight * b for a, b in zip(s_bar, bars))]

        start = [product(s_bar, 0, z_bars[j]), *s_bar]
        z_bars[j], *after = repeat(visit.field[table.ROWS], row, start)
        return after

    visit.write(state_bar, repeat(steps, segment, visit.read(state_bar)))


@inner
def _spans(runs: Array, group: int, t: int, steps: int, d: int, width: int, spans: Pointer) -> None:
    """Where each lane's segments t..t + steps start, then how many numbers they are."""
    for lane in range(width):
        run = min(group + lane, len(runs) - 1)
        spans[lane] = (runs[run, 0] + t) * d
        spans[width + lane] = max(0, min(steps, runs[run, 1] - t)) * d * (group + lane == run)


@inner
def _rows(runs: Array, group: int, stride: int, length: int, width: int, spans: Pointer) -> None:
    """Where each lane's signature starts, then how many numbers it is."""
    for lane in range(width):
        run = min(group + lane, len(runs) - 1)
        spans[lane], spans[width + lane] = runs[run, 2] * stride, length * (group + lane == run)


@functools.cache
def sweeps(width: int, lanes: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """The sweep and its pullback, for `width` runs at once: 1, or the number of `lanes`.

    A row of `runs` is a first row of `values`, a number of segments and a row of the signatures;
    the longest of each group comes first. `values` are points if `lag` is their number of channels,
    or increments if it is 0. `work` starts with the buffers, and `room` says where the rest lies.
    """
    together, spare = int(width > 1), 2 * width

    @inner
    def increments(z: Pointer, count: int, values: Array, lag: int, spans: Pointer) -> None:
        source, weight = scalars(values), values.dtype.type(lag > 0)
        if together:
            gather(z, count, source, spans, at(spans, width), lag, weight)
        else:
            for j in range(count):
                z[j] = source[spans[0] + j + lag] - weight * source[spans[0] + j]

    @compiled
    def forward(
        out: Array, values: Array, lag: int, runs: Array, visits: Array, work: Array, room: Any,
        resume: bool,
    ) -> None:  # fmt: skip
        """Put each run before its row of `out`, or before nothing unless `resume`."""
        (tile, z_at, state_at), d, length = room, values.shape[1], out.shape[1]
        buffers, spans = scalars(work), stack(scalars(runs), spare)
        z, state = at(buffers, z_at), at(buffers, state_at)
        for group in range(0, len(runs), width):
            if not together:
                state = at(scalars(out), runs[group, 2] * length)
            elif resume:
                _rows(runs, group, length, length, width, spans)
                gather(state, length, scalars(out), spans, at(spans, width))
            kept, longest = int(resume), runs[group, 1]
            for t in range(max(longest - 1, 0) // tile * tile, -1, -tile):
                steps = min(tile, longest - t)
                _spans(runs, group, t, steps, d, width, spans)
                increments(z, steps * d, values, lag, spans)
                for v in range(len(visits)):
                    place, kind = (at(scalars(visits), v * FIELDS), buffers, z, d), visits[v, 0]
                    if kind == DOWN:
                        _down(place, together, steps, state, kept)
                    elif kind == 1:
                        _top(1, place, together, steps, state, kept)
                    elif kind == 2 or LETTERS == 2:
                        _top(2, place, together, steps, state, kept)
                    elif kind == 3:
                        _top(3, place, together, steps, state, kept)
                    else:
                        _top(4, place, together, steps, state, kept)
                kept = 1
            if together:
                _rows(runs, group, length, length, width, spans)
                scatter(state, length, scalars(out), spans, at(spans, width))

    @compiled
    def pullback(
        out: Array, bars: Array, lower: Array, values: Array, lag: int, runs: Array, visits: Array,
        work: Array, room: Any, resume: bool,
    ) -> None:  # fmt: skip
        """Write to `out` the gradient in each segment, from `bars`, that in the signatures.

        `lower` holds the signatures less their top level. Both are used up or, if `resume`, left
        as they stand after the runs.
        """
        (tile, z_at, state_at, z_bar_at, bar_at, mirror), d = room, values.shape[1]
        buffers, spans = scalars(work), stack(scalars(runs), spare)
        z, state, counts = at(buffers, z_at), at(buffers, state_at), at(spans, width)
        z_bar, bar, length, below = (
            at(buffers, z_bar_at),
            at(buffers, bar_at),
            bars.shape[1],
            lower.shape[1],
        )
        for group in range(0, len(runs), width):
            if together:
                _rows(runs, group, length, length, width, spans)
                gather(bar, length, scalars(bars), spans, counts)
                _rows(runs, group, below, below, width, spans)
                gather(state, below, scalars(lower), spans, counts)
            else:
                bar = at(scalars(bars), runs[group, 2] * length)
                state = at(scalars(lower), runs[group, 2] * below)
            back, longest = (bar, z_bar, mirror), runs[group, 1]
            for t in range(0, longest, tile):
                steps = min(tile, longest - t)
                _spans(runs, group, t, steps, d, width, spans)
                increments(z, steps * d, values, lag, spans)
                for j in range(steps * d * lanes):
                    z_bar[j] = 0
                for v in range(len(visits)):
                    place, kind = (at(scalars(visits), v * FIELDS), buffers, z, d), visits[v, 0]
                    if kind == DOWN:
                        _undo(place, together, steps, state)
                    elif kind == UP:
                        _up(place, together, steps, back)
                    elif kind == 1:
                        _top_pullback(1, place, together, steps, back)
                    elif kind == 2 or LETTERS == 2:
                        _top_pullback(2, place, together, steps, back)
                    elif kind == 3:
                        _top_pullback(3, place, together, steps, back)
                    else:
                        _top_pullback(4, place, together, steps, back)
                if together:
                    scatter(z_bar, steps * d, scalars(out), spans, counts)
                else:
                    for j in range(steps * d):
                        total = z_bar[j * lanes]
                        for lane in range(1, lanes):
                            total += z_bar[j * lanes + lane]
                        scalars(out)[spans[0] + j] = total
            if together and resume:
                _rows(runs, group, length, below, width, spans)
                scatter(bar, below, scalars(bars), spans, counts)
                _rows(runs, group, below, below, width, spans)
                scatter(state, below, scalars(lower), spans, counts)

    return forward, pullback
