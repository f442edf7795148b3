"""A rule iterated over runs of steps, on lanes and threads, and its pullback.

The rule takes a state and a step to the next state. The state starts at zero, and a zero step must
leave it alone, so that ragged runs can share lanes.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from roughsig._engine import threads
from roughsig._engine.interleave import plain
from roughsig._engine.rules import FIRST, LAST, READ, WRITE, Carry, Port, Rule, add_rows, drive

Array = np.ndarray

_PIECES = 32  # that a few long runs are cut into; not the thread count, which must not show
_HISTORY = 1 << 18  # numbers of past states that a task of a pullback keeps


class Runs(NamedTuple):
    """Run r takes `lengths[r]` steps, the first of which is row `starts[r]`."""

    starts: Array
    lengths: Array

    def cut(self, longest: int, stride: int = 1) -> tuple["Runs", "Runs"]:
        """Even pieces of at most `longest` steps; and each run, as a run of its pieces."""
        counts = np.maximum(1, -(-self.lengths // longest))
        run = np.repeat(np.arange(len(counts)), counts)
        index, total, parts = counted(counts), self.lengths[run], counts[run]
        first = total * index // parts
        pieces = Runs(self.starts[run] + stride * first, total * (index + 1) // parts - first)
        return pieces, Runs(firsts(counts), counts)

    def rows(self, stride: int = 1) -> Array:
        """The row of every step, run after run."""
        return np.repeat(self.starts, self.lengths) + stride * counted(self.lengths)


def firsts(counts: Array) -> Array:
    """Where each part starts, when parts of these sizes lie end to end."""
    return counts.cumsum() - counts


def counted(counts: Array) -> Array:
    """0..n-1 for each count n, end to end."""
    if len(counts) == 1:
        return np.arange(counts[0])
    starts = firsts(counts).repeat(counts)
    return np.arange(len(starts)) - starts


def table(lengths: Array, *rows: Array, even: bool = False) -> Array:
    """Runs as compiled loops take them: longest first, which costs nothing if they are `even`."""
    runs = np.empty((len(lengths), 1 + len(rows)), np.int64)
    for k, column in enumerate((lengths, *rows)):
        runs[:, k] = column
    return runs if even or len(runs) < 2 else runs[np.argsort(-lengths, kind="stable")]


class Scan(NamedTuple):
    """`step` takes a state through one step, and the rule from `join` through another state.

    Given a `join`, a few long runs are cut into pieces to fill the lanes. With a `stride` of -1,
    runs go towards earlier rows. A `shortcut` gives what `last` would, but sooner.
    """

    step: Rule
    join: Callable[[], Rule] | None = None
    stride: int = 1
    shortcut: Callable[[Array, Runs], Array] | None = None

    def last(self, steps: Array, runs: Runs) -> Array:
        """The state after each run."""
        if self.shortcut:
            return self.shortcut(steps, runs)
        if cut := self._cut(runs):
            pieces, join, whole = cut
            return join.last(self._uncut().last(steps, pieces), whole)
        out = np.empty((len(runs.starts), self.step.output), steps.dtype)
        self._forward(steps, runs, out, np.arange(len(out)), LAST)
        return out

    def every(self, steps: Array, runs: Runs, finish: Rule | None = None) -> Array:
        """For each run, a row of zeros and then the state after each step.

        Or else what `finish` makes of each state, of which only a few are then kept at once.
        """
        ends, length = (runs.lengths + 1).cumsum(), self.step.output
        if finish and (self.join is None or ends[-1] * length <= 4 * _HISTORY):
            return finish(self.every(steps, runs))
        out = np.empty((ends[-1], (finish or self.step).output), steps.dtype)
        into = ends - runs.lengths
        out[into - 1] = 0
        cut = self._cut(runs, max(_HISTORY // (8 * length), 32) if finish else None)
        if not cut:
            self._forward(steps, runs, out, into, WRITE)
            return out
        pieces, join, whole = cut
        between = join.every(self._uncut().last(steps, pieces), whole)
        before, into = _entries(pieces, whole)
        if not finish:
            self._forward(steps, pieces, out, into + 1, WRITE, between, before)
            return out

        def work(some: slice) -> None:
            part = Runs(pieces.starts[some], pieces.lengths[some])
            rows = Runs(into[some] + 1, part.lengths).rows()
            states = np.empty((len(rows), length), steps.dtype)
            self._forward(steps, part, states, firsts(part.lengths), WRITE, between, before[some])
            out[rows] = finish(states)

        chunk = 16 * max(1, _HISTORY // (16 * length * int(pieces.lengths.max() + 1)))
        tasks = [slice(first, first + chunk) for first in range(0, len(into), chunk)]
        threads.run(work, tasks, len(out) * length * 2e-9)
        return out

    def last_pullback(self, total: Array, bars: Array, steps: Array, runs: Runs) -> None:
        """Add to `total` the gradient in the steps, from `bars`, that in `last`."""
        if cut := self._cut(runs):
            pieces, join, whole = cut
            states = self._uncut().last(steps, pieces)
            state_bars = np.zeros_like(states)
            join.last_pullback(state_bars, bars, states, whole)
            bars, runs = state_bars, pieces
        carried, into = np.array(bars, steps.dtype, order="C"), firsts(runs.lengths)
        out = np.empty((runs.lengths.sum(), steps.shape[1]), steps.dtype)
        order, stop = np.argsort(-runs.lengths, kind="stable"), np.zeros(1, np.int64)
        longest, length = int(runs.lengths.max(initial=1)), self.step.output
        width = self.step.width(steps.dtype, len(out), longest)
        # States are kept for one span at a time, and recomputed from those between the spans.
        span = max(_HISTORY // (width * length), int(longest**0.5))
        chunk = width * max(1, span // longest)

        def work(first: int) -> None:
            some = order[first : first + chunk]
            starts, lengths, index = runs.starts[some], runs.lengths[some], np.arange(len(some))
            times = range(0, lengths[0], span)
            spans = [Runs(starts + self.stride * t, (lengths - t).clip(0, span)) for t in times]
            states = [np.zeros((len(some), length), steps.dtype)]
            for part in spans[:-1]:
                if stop[0]:
                    return
                states.append(np.empty_like(states[0]))
                self._forward(steps, part, states[-1], index, LAST, states[-2], index, width)
            history = np.empty((len(some) * (min(span, lengths[0]) + 1), length), steps.dtype)
            past = index * (len(history) // len(some))
            for t, part, state in list(zip(times, spans, states))[::-1]:
                if stop[0]:
                    return
                history[past] = state
                self._forward(steps, part, history, past + 1, WRITE, state, index, width)
                self._back(
                    out, into[some] + t, carried, some, steps, part, history, past, None, width
                )

        seconds = len(out) * self.step.cycles * 2e-9 / width
        threads.run(work, range(0, len(order), chunk), seconds, stop)
        add_rows(total, runs.rows(self.stride), out)

    def every_pullback(
        self, total: Array, bars: Array, states: Array, steps: Array, runs: Runs
    ) -> None:
        """Add to `total` the gradient in the steps, from that in the `states` of `every`."""
        bars, states, past = plain(bars, steps.dtype), plain(states), firsts(runs.lengths + 1)
        if cut := self._cut(runs):
            runs, join, whole = cut
            before, past = _entries(runs, whole)
        carried = np.zeros((len(past), self.step.output), steps.dtype)
        out = np.empty((runs.lengths.sum(), steps.shape[1]), steps.dtype)
        index = np.arange(len(past))
        self._back(out, firsts(runs.lengths), carried, index, steps, runs, states, past, bars)
        add_rows(total, runs.rows(self.stride), out)
        if cut:  # each piece also moves the states that later ones start from
            finals = self._uncut().last(steps, runs)
            joined, final_bars = join.every(finals, whole), np.zeros_like(finals)
            joined_bars = np.zeros_like(joined)
            joined_bars[before] = carried
            join.every_pullback(final_bars, joined_bars, joined, finals, whole)
            self._uncut().last_pullback(total, final_bars, steps, runs)

    def _uncut(self) -> "Scan":
        return self._replace(join=None)

    def _cut(self, runs: Runs, longest: int | None = None) -> tuple[Runs, "Scan", Runs] | None:
        """Pieces, the scan that joins them and its runs.

        Unless told the `longest` piece, it cuts only if that fills the lanes.
        """
        if self.join is None:
            return None
        if longest is None:
            if self.step.gain > 4 or len(runs.lengths) >= 4 * _PIECES:
                return None
            lengths = runs.lengths.tolist()
            longest = max(sum(lengths) // _PIECES + 1, 24)
            if sum(lengths) * self.step.cycles < 5e5 or max(lengths) <= 6 * longest:
                return None
        pieces, whole = runs.cut(longest, self.stride)
        return pieces, Scan(self.join()), whole

    def _forward(
        self, steps: Array, runs: Runs, out: Array, into: Array, when: int,
        initial: Array | None = None, before: Array | None = None, width: int | None = None,
    ) -> None:  # fmt: skip
        """Write states to `out` from the rows `into`, having started from `initial[before]`."""
        ports, carry = _forward_ports(self.step, self.stride, when)
        if initial is None or before is None:
            rows = table(runs.lengths, runs.starts, into)
            drive(self.step, False, ports[:2], [steps, out], rows, carry, width)
        else:
            rows = table(runs.lengths, runs.starts, into, before)
            drive(self.step, False, ports, [steps, out, initial], rows, carry, width)

    def _back(
        self, out: Array, into: Array, carried: Array, index: Array, steps: Array, runs: Runs,
        history: Array, past: Array, bars: Array | None, width: int | None = None,
    ) -> None:  # fmt: skip
        """Write the gradient in each step to `out`, from the rows `into`.

        `carried[index]` goes from the gradient in the last state to that in the first. The first
        state is `history[past]`, and `bars` lies as the history does.
        """
        rule, stride, end = self.step, self.stride, runs.lengths - 1
        state, step, after = (rule.slot(k) for k in (0, 1, -1))
        mirror, extra = rule.slots, 2 * rule.slots * (bars is not None)
        wiring = [
            (Port(FIRST, mirror + state), carried, index),
            (Port(READ, state, -1), history, past + end),
            (Port(READ, step, -stride), steps, runs.starts + stride * end),
            (Port(WRITE, mirror + step, -1), out, into + end),
            (Port(LAST, mirror + state), carried, index),
        ]
        if bars is not None:
            wiring.append((Port(READ, extra, -1), bars, past + end + 1))
        ports, arrays, rows = zip(*wiring)
        carry = Carry(mirror + after, mirror + state, rule.output, extra)
        drive(rule, True, ports, list(arrays), table(runs.lengths, *rows), carry, width)


def _entries(pieces: Runs, whole: Runs) -> tuple[Array, Array]:
    """The row of each piece's first state: in `every` over pieces, and in `every` over steps."""
    run = np.arange(len(whole.lengths)).repeat(whole.lengths)
    return np.arange(len(run)) + run, firsts(pieces.lengths) + run


@functools.lru_cache(64)
def _forward_ports(rule: Rule, stride: int, when: int) -> tuple[tuple[Port, ...], Carry]:
    state, step, after = (rule.slot(k) for k in (0, 1, -1))
    ports = Port(READ, step, stride), Port(when, after), Port(FIRST, after)
    return ports, Carry(state, after, rule.output)
