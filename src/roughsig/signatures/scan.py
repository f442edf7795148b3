"""A circuit iterated over runs of steps, on lanes and threads, and its pullback.

The state starts at zero, and a zero step must leave it alone, so that ragged runs share lanes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roughsig._engine import interleave, threads
from roughsig.algebra.circuits import Circuit
from roughsig.signatures.blocks import cut

Array = np.ndarray

_TILE = 1 << 16  # numbers of history made at once
_SHARED = 1 << 17  # slots of the largest circuit worth running on lanes


@dataclass(frozen=True)
class Scan:
    """`step` takes a state through one step. `join`, if given, takes it through another state.

    With it a few long runs are cut into pieces, to fill the lanes.
    """

    step: Circuit
    join: Callable[[], Circuit] | None = None

    def _pieces(self, offsets: Array) -> tuple[Array, Array, Array | None]:
        starts, lengths = offsets[:-1], offsets[1:] - offsets[:-1]
        total = int(offsets[-1] - offsets[0])
        if self.join and total * len(self.step.program) > 3e5 and self.step.slots <= _SHARED:
            longest = max(total // 32 + 1, 16)
            if lengths.max() > 4 * longest:
                return cut(starts, lengths, longest)
        return starts, lengths, None

    def forward(self, steps: Array, offsets: Array, every: bool) -> Array:
        """The state after `every` step, or after each run."""
        starts, lengths, runs = self._pieces(offsets)
        if runs is None:
            return _forward(self.step, steps, starts, lengths, None, every)
        assert self.join
        finals = _forward(self.step, steps, starts, lengths, None, False)
        joined = Scan(self.join()).forward(finals, runs, every)
        if not every:
            return joined
        return _forward(self.step, steps, starts, lengths, _shifted(joined, runs), True)

    def pullback(self, bars: Array, steps: Array, offsets: Array, every: bool) -> Array:
        starts, lengths, runs = self._pieces(offsets)
        if runs is None:
            return _pullback(self.step, steps, starts, lengths, None, every, bars)[0]
        assert self.join
        join, gradient = Scan(self.join()), 0
        finals = _forward(self.step, steps, starts, lengths, None, False)
        if every:
            initial = _shifted(join.forward(finals, runs, True), runs)
            gradient, bars = _pullback(self.step, steps, starts, lengths, initial, True, bars)
            bars[runs[:-1]] = 0
            bars = np.roll(bars, -1, axis=0)
        bars = join.pullback(bars, finals, runs, every)
        return gradient + _pullback(self.step, steps, starts, lengths, None, False, bars)[0]


def _shifted(states: Array, runs: Array) -> Array:
    """The state before each piece, from that after."""
    states = np.roll(states, 1, axis=0)
    states[runs[:-1]] = 0
    return states


class _Tiles:
    """Some runs, cut in time into tiles whose history stays in the cache."""

    def __init__(self, runs: Array, starts: Array, lengths: Array, width: int, span: int) -> None:
        self.runs, self.starts, self.lengths, self.width = runs, starts[runs], lengths[runs], width
        longest = int(self.lengths[0])
        self.spans = [(t, min(span, longest - t)) for t in range(0, longest, span)]

    def _where(self, array: Array, t: int, steps: int) -> tuple[Array, Array]:
        counts = np.maximum(np.minimum(self.lengths - t, steps), 0)
        return (self.starts + t) * array.shape[1], counts * array.shape[1]

    def read(self, array: Array, t: int, steps: int) -> Array:
        return interleave.pack(
            array, *self._where(array, t, steps), steps * array.shape[1], self.width
        )

    def write(self, packed: Array, array: Array, t: int, steps: int) -> None:
        interleave.unpack(packed, array, *self._where(array, t, steps))


def _each(
    work: Callable[[_Tiles, Array], None],
    circuit: Circuit,
    dtype: np.dtype,
    starts: Array,
    lengths: Array,
) -> None:
    if not len(starts):
        return
    order, total = np.argsort(-lengths, kind="stable"), int(lengths.sum())
    longest = max(int(lengths[order[0]]), 1)
    width = interleave.lanes(dtype) if total > 1.5 * longest and circuit.slots <= _SHARED else 1
    span = max(1, _TILE // (circuit.outputs * width))
    chunk, stop = width * max(1, span // longest), np.zeros(1, np.int64)

    def task(first: int) -> None:
        work(_Tiles(order[first : first + chunk], starts, lengths, width, span), stop)

    seconds = total * (len(circuit.program) / width + circuit.outputs) * 5e-10
    threads.run(task, range(0, len(order), chunk), seconds, stop)


def _forward(
    circuit: Circuit,
    steps: Array,
    starts: Array,
    lengths: Array,
    initial: Array | None,
    every: bool,
) -> Array:
    out = np.empty((len(steps) if every else len(starts), circuit.outputs), steps.dtype)

    def work(tiles: _Tiles, stop: Array) -> None:
        given = initial is not None
        state = interleave.take(out if initial is None else initial, tiles.runs, given, tiles.width)
        for span in tiles.spans:
            if stop[0]:
                return
            history = circuit.iterate(state, tiles.read(steps, *span), every)
            if every:
                tiles.write(history, out, *span)
        if not every:
            interleave.put(state, out, tiles.runs, True)

    _each(work, circuit, steps.dtype, starts, lengths)
    return out


def _pullback(
    circuit: Circuit, steps: Array, starts: Array, lengths: Array, initial: Array | None,
    every: bool, bars: Array,
) -> tuple[Array, Array]:  # fmt: skip
    """The gradients in the steps and the initial states."""
    out, initial_bar = np.zeros_like(steps), np.empty((len(starts), circuit.states), steps.dtype)
    bars = np.require(bars, steps.dtype, "CWA")

    def work(tiles: _Tiles, stop: Array) -> None:
        given = initial is not None
        states = [
            interleave.take(bars if initial is None else initial, tiles.runs, given, tiles.width)
        ]
        for span in tiles.spans[:-1]:
            if stop[0]:
                return
            states.append(interleave.empty(states[0], circuit.states))
            states[-1][...] = states[-2]
            circuit.iterate(states[-1], tiles.read(steps, *span), False)
        carried = interleave.take(bars, tiles.runs, not every, tiles.width)
        for span, state in zip(tiles.spans[::-1], states[::-1]):
            if stop[0]:
                return
            each = tiles.read(bars, *span) if every else interleave.empty(state, 0)
            found = circuit.iterate_pullback(each, carried, state, tiles.read(steps, *span))
            tiles.write(found, out, *span)
        interleave.put(carried, initial_bar, tiles.runs, True)

    _each(work, circuit, steps.dtype, starts, lengths)
    return out, initial_bar
