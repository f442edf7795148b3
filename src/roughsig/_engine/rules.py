"""One compiled loop that runs any rule over the rows of arrays, on lanes and threads.

A rule works on numbered slots, each a scalar or a register of lanes. The loop moves rows in and out
of the slots, so a rule's mathematics never sees an array, and compiles once for all sizes.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np

from roughsig._engine import threads
from roughsig._engine.compile import compiled, inner, routine
from roughsig._engine.interleave import gatherer, lanes, plain, scatterer
from roughsig._engine.lanes import BYTES, Lanes, Pointer, at, call, scalars, stack
from roughsig._engine.memory import require

Array = np.ndarray
Program = Callable[[Pointer, Pointer], None]

# When a port is used: read before a run, read or written at each step, or written after the run.
FIRST, READ, WRITE, LAST = range(4)
_PORTS = 6  # always so many, so that the loop compiles once
CYCLE = 3e-10  # seconds
TASK = 3e6  # cycles that a task should last
_NEVER = np.zeros(1, np.int64)


@dataclass(frozen=True, eq=False)
class Rule:
    """A map from some rows to one, with its pullback.

    Slots hold the constants, then the inputs, then scratch, and last the output. `program(memory,
    table)` fills the output. `reverse` makes the program and table of the pullback, in which the
    gradient in a slot lies `slots` further on: it is given the output's, and leaves the inputs'.
    """

    program: Program
    table: Array  # of int32
    reverse: Callable[["Rule"], tuple[Program, Array]]
    constants: Array
    inputs: tuple[int, ...]  # their lengths
    output: int
    slots: int
    cycles: float  # for a row alone
    gain: float  # how many rows alone take as long as a register of them

    def slot(self, k: int) -> int:
        """Where input k starts, or the output if k is -1."""
        return self.slots - self.output if k < 0 else len(self.constants) + sum(self.inputs[:k])

    def width(self, dtype: np.dtype, steps: int, longest: int) -> int:
        """How many runs to take at once."""
        worth = steps > 1.2 * self.gain * longest and steps * self.cycles > 1e4
        return lanes(dtype) if worth and self.gain < lanes(dtype) else 1

    def __call__(self, *inputs: Array) -> Array:
        """The output for each row of the inputs, whose leading axes broadcast."""
        return self._rowwise(inputs, False)[0]

    def pullback(self, cotangent: Array, *inputs: Array) -> list[Array]:
        """The gradient in each input, for each row of the cotangent."""
        return self._rowwise((*inputs, cotangent), True)

    def _rowwise(self, inputs: Sequence[Array], back: bool) -> list[Array]:
        shape, dtype = inputs[0].shape[:-1], inputs[0].dtype
        if any(x.shape[:-1] != shape or x.dtype != dtype for x in inputs[1:]):
            shape = np.broadcast_shapes(*(x.shape[:-1] for x in inputs))
            dtype = np.result_type(*inputs)
            inputs = [np.broadcast_to(x, (*shape, x.shape[-1])) for x in inputs]
        outputs = [np.empty((*shape, n), dtype) for n in (self.inputs if back else [self.output])]
        arrays = [plain(x, dtype).reshape(-1, x.shape[-1]) for x in (*inputs, *outputs)]
        drive(self, back, row_ports(self, back), arrays, np.empty((len(arrays[0]), 0), np.int64))
        return outputs


class Port(NamedTuple):
    """How the rows of one array meet the slots."""

    when: int
    slot: int
    stride: int = 1  # rows from one step to the next


class Carry(NamedTuple):
    """Before each step, `length` slots are copied, with those from `extra` added unless it is 0."""

    to: int = 0
    source: int = 0
    length: int = 0
    extra: int = 0


@functools.lru_cache(32)
def row_ports(rule: Rule, back: bool) -> tuple[Port, ...]:
    """The inputs and the output; or the inputs, the cotangent and the gradients."""
    inputs = [Port(READ, rule.slot(k)) for k in range(len(rule.inputs))]
    if not back:
        return *inputs, Port(WRITE, rule.slot(-1))
    gradients = [Port(WRITE, rule.slots + port.slot) for port in inputs]
    return *inputs, Port(READ, rule.slots + rule.slot(-1)), *gradients


def drive(
    rule: Rule, back: bool, ports: tuple[Port, ...], arrays: list[Array], runs: Array,
    carry: Carry = Carry(), width: int | None = None,  # noqa: B008
) -> None:  # fmt: skip
    """Take the rule, or its pullback, through runs of steps.

    A row of `runs` is a number of steps, longest first, and then a first row in each array. If it
    has no columns, run r is one step on row r. Past its end, a run reads zeros.
    """
    count, dtype = len(runs), arrays[0].dtype
    if not count:
        return
    steps, longest = count, 1
    if runs.shape[1]:
        longest = int(runs[0, 0])
        steps = longest if count == 1 else int(runs[:, 0].sum())
    width = width or rule.width(dtype, steps, longest)
    plan, table, cycles = _plan(rule, back, ports, carry, dtype, width)
    padded = (*arrays, *arrays[:1] * (_PORTS - len(arrays)))
    if steps * cycles < TASK:
        return _loop(padded, plan, table, rule.constants, runs, 0, count, _NEVER)
    stop, lengths = np.zeros(1, np.int64), runs[::width, 0] if runs.shape[1] else None
    spent = np.cumsum(np.ones(-(-count // width)) if lengths is None else lengths + 1)
    ends = shares(spent * (cycles * width), width, count)

    def work(k: int) -> None:
        _loop(padded, plan, table, rule.constants, runs, ends[k], ends[k + 1], stop)

    threads.run(work, range(len(ends) - 1), steps * cycles * CYCLE, stop)


def shares(spent: Array, width: int, count: int) -> list[int]:
    """Where to cut `count` runs into even tasks, given the cycles `spent` after each group."""
    tasks = max(2, round(spent[-1] / TASK / 2) * 2)
    ends = np.searchsorted(spent, np.arange(1, tasks) * (spent[-1] / tasks), "right")
    return sorted({0, count, *np.minimum(ends * width, count).tolist()})


@functools.lru_cache(64)
def _plan(
    rule: Rule, back: bool, ports: tuple[Port, ...], carry: Carry, dtype: np.dtype, width: int
) -> tuple[Array, Array, float]:
    """What `_loop` must know, as integers; the table; and the cycles for a step of one run."""
    number = numba.from_dtype(dtype)
    pointers = map(numba.types.CPointer, (Lanes(number) if width > 1 else number, numba.int32))
    program, table = rule.reverse(rule) if back else (rule.program, rule.table)
    function = routine(program, tuple(pointers))
    slots = rule.slots * (1 + back) + carry.length * bool(carry.extra)
    require(slots * width * dtype.itemsize, "the work on one row", "lower the depth")
    head = [
        function,
        gatherer(dtype, width, False),
        scatterer(dtype, width),
        width,
        slots,
        len(ports),
    ]
    cycles = (rule.cycles * (1 + 2 * back) + 50) * (rule.gain / width if width > 1 else 1)
    return np.array([*head, *carry, *(field for port in ports for field in port)]), table, cycles


_HEAD, _SPANS, _PLACES = 10, BYTES // 2, 2 * _PORTS


@inner
def scratch(memory: Array) -> Pointer:
    """The first place in an array that is aligned for lanes."""
    return at(scalars(memory), -np.int64(memory.ctypes.data) % BYTES // memory.itemsize)


@compiled
def _loop(
    arrays: Any, plan: Array, table: Array, constants: Array, runs: Array, first: int, last: int,
    stop: Array,
) -> Any:  # fmt: skip
    function, gather, scatter, width, extra = plan[0], plan[1], plan[2], plan[3], plan[9]
    space = np.zeros((plan[4] + width) * width + BYTES, arrays[0].dtype)
    memory, indexed = scratch(space), runs.shape[1] > 0
    spans, places = stack(scalars(plan), _SPANS), stack(scalars(plan), _PLACES)
    for p in range(_PORTS):
        places[p], places[_PORTS + p] = arrays[p].ctypes.data, arrays[p].shape[1]
    for j in range(len(constants)):
        for lane in range(width):
            memory[j * width + lane] = constants[j]
    to, source, count = at(memory, plan[6] * width), at(memory, plan[7] * width), plan[8] * width
    added = at(memory, extra * width)
    for group in range(first, last, width):
        steps = runs[group, 0] if indexed else 1
        for j in range(count):
            source[j] = 0
        # A phase for the ports before the run, two for each step, and one for those after it.
        for phase in range(-1, 2 * steps + 1):
            when = FIRST if phase < 0 else LAST if phase == 2 * steps else READ + phase % 2
            if when == WRITE:
                for j in range(count):
                    to[j] = source[j]
                for j in range(count if extra else 0):
                    to[j] += added[j]
                call(function, (memory, scalars(table)))
                if stop[0]:
                    return space[0]
            for p in range(plan[5]):
                port = at(scalars(plan), _HEAD + 3 * p)
                if port[0] != when:
                    continue
                t = phase // 2 if when == READ or when == WRITE else -1  # noqa: SIM109
                length, shift = places[_PORTS + p], max(t, 0) * port[2]
                for lane in range(width):  # spare lanes repeat the last run
                    run = min(group + lane, last - 1)
                    spans[lane] = (runs[run, p + 1] + shift if indexed else run) * length
                    spans[width + lane] = 0 if indexed and t >= runs[run, 0] else length
                ahead = length * (port[2] if steps > 1 else width)
                arguments = at(memory, port[1] * width), length, places[p], spans, ahead
                if when <= READ:
                    call(gather, (*arguments, 0))
                else:
                    call(scatter, arguments)
    return space[0]  # which keeps it alive until here


@compiled
def add_rows(total: Array, rows: Array, terms: Array) -> None:
    """total[rows] += terms, where rows may repeat."""
    length = total.shape[1]
    for k in range(len(rows)):
        into, term = at(scalars(total), rows[k] * length), at(scalars(terms), k * length)
        for j in range(length):
            into[j] += term[j]
