"""Polynomial maps as tables of multiply-adds, with their pullbacks.

Sparse algebra (chosen words, Lyndon bases, semimartingale letters) has no regular loop to compile.
A table does as well: it is built once with NumPy, and one small compiled loop runs any of them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from roughsig._engine.lanes import Pointer
from roughsig._engine.memory import require
from roughsig._engine.rules import Program, Rule

Array = np.ndarray
ZERO, ONE = 0, 1  # slots
_HEAD = 4  # a table's length and unused places; then rows (to, a, b, c), each slot to = a + b c


def _run(memory: Pointer, table: Pointer) -> None:
    for k in range(_HEAD, table[0], 4):
        memory[table[k]] = memory[table[k + 1]] + memory[table[k + 2]] * memory[table[k + 3]]


def _table(*programs: Array) -> Array:
    head = [[_HEAD + 4 * sum(map(len, programs)), 0, 0, 0]]
    return np.concatenate([head, *programs], dtype=np.int32, casting="unsafe").ravel()


def _reverse(rule: Rule) -> tuple[Program, Array]:
    """The circuit, then for each instruction from the last: a' += to', b' += to' c, c' += to' b."""
    program, mirror = rule.table[_HEAD:].reshape(-1, 4), rule.slots
    require(256 * len(program), "the gradient of a table of words", "lower the depth")
    to, a, b, c = program[::-1].T
    targets = np.stack([np.where(a == to, ZERO, a), b, c], axis=1).ravel()
    factors = np.stack([np.full_like(a, ONE), c, b], axis=1).ravel()
    needed = np.flatnonzero((targets >= len(rule.constants)) & (factors != ZERO))
    targets, sums = targets[needed], targets[needed] + mirror
    slots, first = np.unique(targets, return_index=True)
    sums[first[slots < rule.slot(-1)]] = ZERO  # so that no gradient has to be cleared
    back = np.stack([targets + mirror, sums, to[needed // 3] + mirror, factors[needed]], axis=1)
    return _run, _table(program, back)


class Builder:
    """Writes a circuit on inputs of these lengths, an array of instructions at a time."""

    def __init__(self, *lengths: int) -> None:
        self._slots, self._length = 2, 0
        self.inputs = [self._allocate(length) for length in lengths]
        self._program, self._constants = [np.empty((0, 4), np.int32)], {0.0: ZERO, 1.0: ONE}

    def _allocate(self, count: int) -> Array:
        self._slots += count
        return np.arange(self._slots - count, self._slots)

    def _emit(self, *columns: Array) -> None:
        self._length += len(columns[0])
        beyond = max(self._slots, 16 * self._length) >= 2**30  # what a table's integers can count
        require(2**62 if beyond else 64 * self._length, "a table of words", "lower the depth")
        self._program.append(np.stack(columns, axis=1, dtype=np.int32, casting="unsafe"))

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

    def finish(self, parts: Sequence[Array]) -> Rule:
        """The rule whose output is these slots, end to end."""
        output = np.concatenate(parts)
        given = np.concatenate([list(self._constants.values()), *self.inputs])
        copied = np.ones(len(output), bool)  # those that cannot just be moved to the end
        copied[np.unique(output, return_index=True)[1]] = False
        copied |= np.isin(output, given)
        output[copied] = self.new(output[copied], ZERO, ZERO)

        between = np.ones(self._slots, bool)
        between[given] = between[output] = False
        renamed = np.empty(self._slots, np.int32)
        renamed[np.concatenate([given, np.flatnonzero(between), output])] = np.arange(self._slots)
        constants, slots = np.array(list(self._constants)), self._slots
        table = _table(*(renamed[part] for part in self._program))
        gain = 1.5 if slots < 12_000 else 3 if slots < 2**17 else 16  # as slots outgrow the caches
        lengths = tuple(map(len, self.inputs))
        return Rule(
            _run,
            table,
            _reverse,
            constants,
            lengths,
            len(output),
            slots,
            2 * self._length + slots,
            gain,
        )
