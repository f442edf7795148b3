"""`horner` applied to columns of words through a tile of segments, traced to machine code."""

import itertools
import math
from functools import partial
from typing import Any

from roughsig._engine.lanes import Number, Pointer
from roughsig._engine.loops import Wide, moved, repeat, switch
from roughsig._engine.unroll import unrolled
from roughsig.signatures import schedule as table
from roughsig.signatures.horner import advance, hand_on, pull, retreat
from roughsig.signatures.schedule import CROWN, DOWN, FIRST, LETTERS, REGISTERS, SHORT, TOP, UP

Column = list[Number]


class _Visit:
    """Where a row of the schedule finds its numbers.

    Inside `segments`, `tail` and `own` point to q of the parent's column and of this one, at the
    current segment; inside `rows`, at the current r as well. A gradient lies `mirror` further on.
    """

    def __init__(self, visit: Pointer, tile: Any, together: int, z_bar: Any = None) -> None:
        self.field = [visit[k] for k in range(table.FIELDS)]
        self.buffers, self.increments, self.d, self.steps = tile
        self.width, self.together = Wide(self.buffers).width, together
        self.parts = [k * self.width for k in range(REGISTERS)]
        self.z_bars = z_bar or self.buffers

    def segments(self, direction: int, body: Any, state: Column) -> Column:
        """`state = body(state)` for each segment of the tile, forwards (1) or backwards (-1)."""
        field, letter = self.field, self.field[table.LETTER]
        z_width = self.width if self.together else 1
        walks = [
            (self.buffers, field[table.TAIL], field[table.TAIL_STEP]),
            (self.buffers, field[table.OWN], field[table.OWN_STEP]),
            (self.increments, letter * z_width, self.d * z_width),
            (self.z_bars, letter * self.width, self.d * self.width),
        ]
        first = 0 if direction > 0 else self.steps - 1

        def segment(_: Any, *carried: Any) -> Column:
            self.tail, self.own, self.letter, self.z_bar = carried[:4]
            after = [moved(p, direction * walk[2]) for p, walk in zip(carried, walks)]
            return after + body(list(carried[4:]))

        pointers = [moved(base, start + first * step) for base, start, step in walks]
        return repeat(self.steps, segment, pointers + state)[4:]

    def rows(self, count: int, body: Any, state: Column) -> Column:
        """`state = body(1 / r!, state)` for r = 1..count, or as many as the schedule says if 0."""

        def row(weight: Any, tail: Pointer, own: Pointer, *state: Number) -> Column:
            self.tail, self.own = moved(tail, self.field[table.TAIL_ROW]), own
            return [self.tail, moved(own, self.field[table.OWN_ROW]), *body(weight, list(state))]

        def any_row(r: Any, *carried: Any) -> Column:
            return row(Wide(self.buffers)[r * (REGISTERS * self.width)], *carried)

        carried = [self.tail, self.own, *state]
        if not count:
            return repeat(self.field[table.ROWS], any_row, carried)[2:]
        for r in range(1, count + 1):
            carried = row(1 / math.factorial(r), *carried)
        return carried[2:]

    def load(self, pointer: Pointer, shift: Any = 0) -> Column:
        return [Wide(moved(pointer, shift))[part] for part in self.parts]

    def store(self, pointer: Pointer, column: Column, shift: Any = 0) -> None:
        for part, number in zip(self.parts, column):
            Wide(moved(pointer, shift))[part] = number

    def z(self, i: Any = 0) -> Number:
        """The increment of the i-th letter from this visit's."""
        memory = Wide(self.letter)
        return memory[i * self.width] if self.together else memory.number(self.letter[i])

    def zs(self, first: bool) -> Column:
        """The increment of the first letter of each word of the column."""
        return self.load(self.letter) if first else [self.z()] * REGISTERS

    def _words(self, columns: int) -> list[tuple[Any, Any]]:
        start, count, step = (self.field[k] for k in (table.STATE, table.COUNT, table.OWN_ROW))
        return [(start + i * step + j, count - j) for i in range(columns) for j in self.parts]

    def read(self, state: Pointer, columns: int, kept: Any = 1) -> Column:
        """Columns of the signature, a level's length apart; zeros unless `kept`."""
        return [Wide(state).read(j * kept, n * kept) for j, n in self._words(columns)]

    def write(self, state: Pointer, numbers: Column) -> None:
        for (j, n), number in zip(self._words(len(numbers) // REGISTERS), numbers):
            Wide(state).write(j, n, number)

    def hand_on(self, rows: int, s: Column, zs: Column) -> None:
        def row(weight: Number, _: Column) -> Column:
            triples = zip(s, zs, self.load(self.tail))
            self.store(self.own, [hand_on(a, weight, z, b) for a, z, b in triples])
            return []

        self.rows(rows, row, [])


def _advance(s: Column, zs: Column, tails: Column) -> Column:
    return [advance(a, zs[j // REGISTERS], tails[j % REGISTERS]) for j, a in enumerate(s)]


def _pull(bars: Column, z: Number, tails: Column, z_bar: Number, tail_bars: Column) -> Number:
    """Returns the gradient in z, and updates that in the tails."""
    for j, bar in enumerate(bars):
        z_bar, tail_bars[j] = pull(bar, z, tails[j], z_bar, tail_bars[j])
    return z_bar


@unrolled
def visit_forward(row: Pointer, tile: Any, together: int, state: Pointer, kept: Any) -> None:
    """Put the tile before the visit's words of `state`, which count as zero unless `kept`."""
    visit = _Visit(row, tile, together)

    def top(letters: int, s: Column) -> Column:
        return _advance(s, [visit.z(i) for i in range(letters)], visit.load(visit.tail))

    def crown(letters: int, s: Column) -> Column:
        z, own = visit.z(), s[:REGISTERS]
        tails = visit.load(visit.tail, visit.field[table.TAIL_ROW])
        handed = [hand_on(a, 1.0, z, b) for a, b in zip(own, tails)]
        zs = [visit.z(i - visit.field[table.LETTER]) for i in range(letters)]
        return _advance(own, [z], visit.load(visit.tail)) + _advance(s[REGISTERS:], zs, handed)

    def down(first: bool, rows: int, s: Column) -> Column:
        zs, tails = visit.zs(first), visit.load(visit.tail)
        visit.hand_on(rows, s, zs)
        return list(map(advance, s, zs, tails))

    def run(rule: Any, n: int, columns: int) -> None:
        visit.write(state, visit.segments(-1, partial(rule, n), visit.read(state, columns, kept)))

    cases: dict[int, Any] = {TOP + n: partial(run, top, n, n) for n in range(1, LETTERS + 1)}
    cases |= {CROWN + n: partial(run, crown, n, n + 1) for n in range(2, LETTERS + 1)}
    for kind, n in itertools.product((DOWN, FIRST), range(SHORT + 1)):
        cases[kind + n] = partial(run, partial(down, kind == FIRST), n, 1)
    switch(row[table.KIND], cases)


@unrolled
def visit_pullback(row: Pointer, tile: Any, together: int, state: Pointer, back: Any) -> None:
    """Take the tile off `state` going down, and pull `state_bar` back to `z_bar` going up."""
    state_bar, z_bar, mirror = back
    visit = _Visit(row, tile, together, z_bar)

    def down(first: bool, rows: int, after: Column) -> Column:
        zs = visit.zs(first)
        s = list(map(retreat, after, zs, visit.load(visit.tail)))
        visit.hand_on(rows, s, zs)
        return s

    def top(letters: int) -> None:
        bars = visit.read(state_bar, letters)

        def segment(_: Column) -> Column:
            tails, tail_bars = visit.load(visit.tail), visit.load(visit.tail, mirror)
            z_bars = Wide(visit.z_bar)
            for i in range(letters):
                j, column = i * visit.width, bars[i * REGISTERS :][:REGISTERS]
                z_bars[j] = _pull(column, visit.z(i), tails, z_bars[j], tail_bars)
            visit.store(visit.tail, tail_bars, mirror)
            return []

        visit.segments(1, segment, [])

    def up(rows: int, s_bar: Column) -> Column:
        z, z_bars = visit.z(), Wide(visit.z_bar)

        def product(bars: Column, total: Number) -> Number:
            tail_bars = visit.load(visit.tail, mirror)
            total = _pull(bars, z, visit.load(visit.tail), total, tail_bars)
            visit.store(visit.tail, tail_bars, mirror)
            return total

        def row(weight: Number, carried: Column) -> Column:
            bars = visit.load(visit.own, mirror)
            visit.store(visit.own, [0.0] * REGISTERS, mirror)  # ready for the next column
            return [product(bars, carried[0]), *(a + weight * b for a, b in zip(carried[1:], bars))]

        z_bars[0], *after = visit.rows(rows, row, [product(s_bar, z_bars[0]), *s_bar])
        return after

    def run(rule: Any, n: int, memory: Pointer) -> None:
        visit.write(memory, visit.segments(1, partial(rule, n), visit.read(memory, 1)))

    cases: dict[int, Any] = {TOP + n: partial(top, n) for n in range(1, LETTERS + 1)}
    for kind, n in itertools.product((DOWN, FIRST), range(SHORT + 1)):
        cases[kind + n] = partial(run, partial(down, kind == FIRST), n, state)
    cases |= {UP + n: partial(run, up, n, state_bar) for n in range(SHORT + 1)}
    switch(row[table.KIND], cases)
