"""Circuits on a GPU: a block of threads for each row, which share the slots of each stage."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from roughsig._engine.compile import compiled
from roughsig._engine.cuda import Device, DeviceArray, gpu
from roughsig._engine.rules import Rule
from roughsig.algebra.circuits import ZERO

Array = Any  # on the device

MOST_THREADS = 512


@compiled
def _find_stages(program: np.ndarray, stages: np.ndarray) -> None:
    """Each slot's stage is one after the last of those that it is computed from."""
    for k in range(len(program)):
        to, a, b, c = program[k, 0], program[k, 1], program[k, 2], program[k, 3]
        stages[to] = max(stages[to], stages[a] + (a != to), stages[b] + 1, stages[c] + 1)


def _evaluate(
    memory: Array, x: Array, stages: Array, sums: Array, terms: Array, constants: Array
) -> None:
    thread, threads = gpu.threadIdx.x, gpu.blockDim.x
    for k in range(thread, len(constants), threads):
        memory[k] = constants[k]
    for k in range(thread, len(x), threads):
        memory[len(constants) + k] = x[k]
    gpu.syncthreads()
    for stage in range(len(stages) - 1):
        for k in range(stages[stage] + thread, stages[stage + 1], threads):
            total = memory[sums[1, k]]
            for term in range(sums[2, k], sums[2, k + 1]):
                total += memory[terms[0, term]] * memory[terms[1, term]]
            memory[sums[0, k]] = total
        gpu.syncthreads()


def _forward(
    x: Array, stages: Array, sums: Array, terms: Array, constants: Array,
    scratch: Array, out: Array, fault: Array,
) -> None:  # fmt: skip
    row, memory = gpu.blockIdx.x, scratch[gpu.blockIdx.x]
    _evaluate(memory, x[row], stages, sums, terms, constants)
    for k in range(gpu.threadIdx.x, out.shape[1], gpu.blockDim.x):
        out[row, k] = number = memory[len(memory) - out.shape[1] + k]
        if number - number != 0:
            fault[0] = 1


def _pullback(
    x: Array, stages: Array, sums: Array, terms: Array, constants: Array,
    scratch: Array, out: Array, cotangent: Array,
) -> None:  # fmt: skip
    row, thread, threads, slots = (
        gpu.blockIdx.x,
        gpu.threadIdx.x,
        gpu.blockDim.x,
        scratch.shape[1] // 2,
    )
    memory, bar = scratch[row, :slots], scratch[row, slots:]
    for k in range(thread, slots, threads):
        column = k - slots + cotangent.shape[1]
        bar[k] = cotangent[row, column] if column >= 0 else 0.0
    _evaluate(memory, x[row], stages, sums, terms, constants)
    for stage in range(len(stages) - 2, -1, -1):
        for k in range(stages[stage] + thread, stages[stage + 1], threads):
            total = bar[sums[0, k]]
            if sums[1, k] != ZERO:
                gpu.atomic.add(bar, sums[1, k], total)
            for term in range(sums[2, k], sums[2, k + 1]):
                b, c = terms[0, term], terms[1, term]
                gpu.atomic.add(bar, c, total * memory[b])
                if b >= len(constants):
                    gpu.atomic.add(bar, b, total * memory[c])
        gpu.syncthreads()
    for k in range(thread, x.shape[1], threads):
        out[row, k] = bar[len(constants) + k]


def _tables(circuit: Rule) -> list[np.ndarray]:
    """Where each stage's sums begin; each sum's slot, first term and first product; the factors of
    the products; and the constants."""
    program, stages = circuit.table.reshape(-1, 4)[1:], np.zeros(circuit.slots, np.int64)
    _find_stages(program, stages)
    to = program[:, 0]
    to, a, b, c = program[np.lexsort((to, stages[to]))].T
    starts = np.flatnonzero(np.diff(to, prepend=-1))
    sums = np.zeros((3, len(starts) + 1), np.uint32)
    sums[:, :-1], sums[2, -1] = (to[starts], a[starts], starts), len(to)
    bounds = np.searchsorted(stages[to[starts]], np.arange(1, stages.max() + 2))
    return [bounds, sums, np.array([b, c], np.uint32), circuit.constants]


@functools.cache
def _resident(_: int, make: Callable[..., Rule], *settings: Any) -> dict[str, Any]:
    """What stays on one GPU for one circuit."""
    return {"circuit": make(*settings)}


class Staged:
    """The circuit `make(*settings)` on a device. Its inputs are consecutive rows."""

    def __init__(self, device: Device, make: Callable[..., Rule], *settings: Any) -> None:
        kept = _resident(device.index, make, *settings)
        self.device, self.circuit = device, kept["circuit"]
        if "tables" not in kept:
            tables = device.upload_all(*_tables(self.circuit))
            device.wait()  # any stream may use them next
            kept["tables"] = tables
        self.tables = kept["tables"]

    def _run(self, kernel: Any, slots: int, x: DeviceArray, width: int, last: Any) -> DeviceArray:
        x = x.reshape(-1, sum(self.circuit.inputs))
        device, out = self.device, self.device.empty((len(x), width), x.dtype)
        chunk = max(min(device.workspace // (slots * x.dtype.itemsize), len(x)), 1)
        scratch = device.empty((chunk, slots), x.dtype)
        block = min(32 * (self.circuit.slots // 128 + 1), MOST_THREADS)
        for first in range(0, len(x), chunk):
            rows = slice(first, first + chunk)
            arguments = x[rows], *self.tables, scratch, out[rows], last(rows)
            device.launch(kernel, len(x[rows]) * block, block, *arguments)
            device.pace(chunk * len(self.circuit.table) * 3e-12)
        return out

    def __call__(self, x: DeviceArray, fault: DeviceArray | None = None) -> DeviceArray:
        """The outputs for each row. If one is not finite, `fault[0]` is set."""
        flag = self.device.empty((1,), np.int64) if fault is None else fault
        return self._run(_forward, self.circuit.slots, x, self.circuit.output, lambda _: flag)

    def pullback(self, cotangent: DeviceArray, x: DeviceArray) -> DeviceArray:
        slots, width = 2 * self.circuit.slots, sum(self.circuit.inputs)
        return self._run(_pullback, slots, x, width, cotangent.__getitem__).reshape(*x.shape)
