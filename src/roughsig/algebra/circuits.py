"""Polynomial maps as tables of multiply-adds, run on lanes, with their pullbacks.

Sparse algebra (chosen words, Lyndon bases, semimartingale letters) has no regular loop to compile.
A table does as well: it is built once with NumPy, and one small compiled loop runs any of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine import interleave
from roughsig._engine.compile import compiled, inner
from roughsig._engine.interleave import numbers, rowwise
from roughsig._engine.lanes import Pointer, at
from roughsig._engine.memory import require

Array = np.ndarray
ZERO, ONE, FIRST = 0, 1, 2  # slots; the state starts at FIRST, and the inputs follow it


@dataclass(frozen=True, eq=False)
class Circuit:
    """A map from a state and inputs to outputs, of which the first are the next state."""

    states: int
    inputs: int
    slots: int
    program: Array  # rows (to, a, b, c): slot to = a + b c
    taps: Array  # the slots of the outputs
    constant_slots: Array
    constants: Array

    @property
    def outputs(self) -> int:
        return len(self.taps)

    def memory(self, like: Array) -> Array:
        memory = interleave.empty(like[:1], self.slots)
        memory[0].T[..., self.constant_slots] = self.constants
        return memory

    def iterate(self, state: Array, inputs: Array, every: bool = True) -> Array:
        """Run over the steps of packed `inputs`, updating `state`; the outputs of each, or the last."""
        steps = inputs.shape[1] // self.inputs
        out = interleave.empty(inputs, self.outputs * (steps if every else 1))
        stride = self.outputs * every
        _iterate(out, stride, state, inputs, steps, self.memory(inputs), self.program, self.taps)
        return out

    def iterate_pullback(self, bars: Array, state_bar: Array, state: Array, inputs: Array) -> Array:
        """The gradient in the inputs, from those in every output and the last state.

        `state` is the first state, and `state_bar` becomes the gradient in it.
        """
        steps, history = inputs.shape[1] // self.inputs, state
        if self.states:
            start = interleave.empty(state, self.states)
            start[...] = state
            history = self.iterate(start, inputs)
        out, spare = (
            interleave.empty(inputs, inputs.shape[1]),
            interleave.empty(inputs[:1], self.slots),
        )
        arrays = (out, bars, state_bar, state, history, inputs, self.memory(inputs), spare)
        _iterate_pullback(*arrays, steps, self.program, self.taps)
        return out

    def __call__(self, x: Array) -> Array:
        """The outputs for each row of x, of a circuit with no state."""

        def rule(x: Array) -> list[Array]:
            return [self.iterate(interleave.empty(x, 0), x)]

        return rowwise(rule, [x], [self.outputs], 4 * len(self.program) + self.slots)[0]

    def pullback(self, cotangent: Array, x: Array) -> Array:
        def rule(bar: Array, x: Array) -> list[Array]:
            none = interleave.empty(x, 0)
            return [self.iterate_pullback(bar, none, none, x)]

        return rowwise(rule, [cotangent, x], [self.inputs], 16 * len(self.program) + self.slots)[0]


class Builder:
    """Writes a circuit, an array of independent instructions at a time."""

    def __init__(self, inputs: int, states: int = 0) -> None:
        self.slots, self.length = FIRST, 0
        self.state, self.inputs = self._allocate(states), self._allocate(inputs)
        self._program, self._constants = [np.empty((0, 4), np.uint32)], {0.0: ZERO, 1.0: ONE}

    def _allocate(self, count: int) -> Array:
        self.slots += count
        return np.arange(self.slots - count, self.slots)

    def _emit(self, *columns: Array) -> None:
        self.length += len(columns[0])
        require(
            max(32 * self.length, 2**62 * (self.slots >= 2**32)),
            "a table of words",
            "lower the depth",
        )
        self._program.append(np.stack(columns, axis=1, dtype=np.uint32, casting="unsafe"))

    def constant(self, values: Any) -> Array:
        """The slots that hold these numbers."""
        distinct, index = np.unique(values, return_inverse=True)
        for value in distinct.tolist():
            if value not in self._constants:
                self._constants[value] = int(self._allocate(1)[0])
        return np.array([self._constants[value] for value in distinct.tolist()], int)[index]

    def new(self, a: Any, b: Any, c: Any) -> Array:
        """New slots for a + b c."""
        a, b, c = np.broadcast_arrays(*np.atleast_1d(a, b, c))
        to = self._allocate(len(a))
        self._emit(to, a, b, c)
        return to

    def add(self, to: Array, b: Any, c: Any) -> None:
        """to += b c, in order. The slots come from `new`, and have not yet been a factor."""
        self._emit(*np.broadcast_arrays(to, to, b, c))

    def finish(self, outputs: Sequence[Array]) -> Circuit:
        return Circuit(
            len(self.state), len(self.inputs), self.slots, np.concatenate(self._program),
            np.concatenate(outputs).astype(np.uint32), np.array(list(self._constants.values())),
            np.array(list(self._constants)),
        )  # fmt: skip


@inner
def _copy(target: Pointer, source: Pointer, count: int) -> None:
    for j in range(count):
        target[j] = source[j]


@inner
def _run(memory: Pointer, program: Pointer, length: int) -> None:
    for k in range(0, 4 * length, 4):
        a, b, c = memory[program[k + 1]], memory[program[k + 2]], memory[program[k + 3]]
        memory[program[k]] = a + b * c


@compiled
def _iterate(
    out: Array, stride: int, state: Array, inputs: Array, steps: int, slots: Array, program: Array,
    taps: Array,
) -> None:  # fmt: skip
    memory, states, width = numbers(slots), state.shape[1], inputs.shape[1] // steps
    for g in range(len(inputs)):
        now = at(numbers(state), g * states)
        for t in range(steps):
            _copy(at(memory, FIRST), now, states)
            _copy(at(memory, FIRST + states), at(numbers(inputs), (g * steps + t) * width), width)
            _run(memory, numbers(program), len(program))
            now = at(numbers(out), g * out.shape[1] + t * stride)
            for j in range(len(taps)):
                now[j] = memory[taps[j]]
        _copy(at(numbers(state), g * states), now, states)


@compiled
def _iterate_pullback(
    out: Array, bars: Array, state_bar: Array, state: Array, history: Array, inputs: Array,
    slots: Array, spare: Array, steps: int, program: Array, taps: Array,
) -> None:  # fmt: skip
    """`bars` may have no columns, if only the last state has a gradient."""
    memory, bar, table = numbers(slots), numbers(spare), numbers(program)
    states, width, outputs = state.shape[1], inputs.shape[1] // steps, bars.shape[1] // steps
    for g in range(len(inputs)):
        carried = at(numbers(state_bar), g * states)
        for t in range(steps - 1, -1, -1):
            step, before = g * steps + t, at(numbers(state), g * states)
            if t:
                before = at(numbers(history), (step - 1) * len(taps))
            _copy(at(memory, FIRST), before, states)
            _copy(at(memory, FIRST + states), at(numbers(inputs), step * width), width)
            _run(memory, table, len(program))
            for j in range(slots.shape[1]):
                bar[j] = memory[ZERO]
            for j in range(outputs):
                bar[taps[j]] += numbers(bars)[step * outputs + j]
            for j in range(states):
                bar[taps[j]] += carried[j]
            for k in range(4 * len(program) - 4, -1, -4):
                to, a, b, c = table[k], table[k + 1], table[k + 2], table[k + 3]
                if a != to and a != ZERO:
                    bar[a] += bar[to]
                bar[b] += bar[to] * memory[c]
                bar[c] += bar[to] * memory[b]
            _copy(carried, at(bar, FIRST), states)
            _copy(at(numbers(out), step * width), at(bar, FIRST + states), width)
