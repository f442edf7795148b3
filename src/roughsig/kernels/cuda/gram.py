"""A Gram matrix that stays on the GPU: from mantissas to entries, and from cotangents to seeds.

These follow `evaluate`. `norms` has a row of k(x, x)^-1/2 for the paths, as mantissas, and a row
of their exponents. It has no columns unless the kernel is normalised.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from roughsig._engine.cuda import Device, DeviceArray, gpu
from roughsig._engine.cuda_rows import BLOCK
from roughsig.kernels.cuda import schedule
from roughsig.kernels.cuda.tiles import Array
from roughsig.kernels.problem import Gram
from roughsig.kernels.schedule import Solved


def _scaling(norms: Array, i: int, j: int) -> tuple[float, float]:
    if norms.shape[1]:
        return norms[0, i] * norms[0, j], norms[1, i] + norms[1, j]
    return 1.0, 0.0


def _store(solved: Array, pairs: Array, norms: Array, shift: int, out: Array, fault: Array) -> None:
    k = gpu.grid(1)
    if k >= len(solved):
        return
    i, j, row = pairs[0, k], pairs[1, k], pairs[2, k]
    factor, exponent = _scaling(norms, i, j)
    half = math.exp2((solved[row, 1] + exponent) / 2)  # the whole power alone might overflow
    value = solved[row, 0] * factor * half * half
    if norms.shape[1]:
        value = 1.0 if i == j else -1.0 if value < -1 else 1.0 if value > 1 else value
    out[i, j - shift] = value
    if not shift:
        out[j, i] = value
    if out[i, j - shift] * 0.0 != 0:
        fault[0] = 1


def _seed(
    seeds: Array, pairs: Array, norms: Array, shift: int, cotangent: Array, results: Array,
    of_norms: Array,
) -> None:  # fmt: skip
    k = gpu.grid(1)
    if k >= len(seeds):
        return
    i, j, row = pairs[0, k], pairs[1, k], pairs[2, k]
    bar = np.float64(cotangent[i, j - shift]) + (0.0 if shift or i == j else cotangent[j, i])
    if norms.shape[1]:
        bar *= i != j
        gpu.atomic.add(of_norms, i, bar * results[i, j - shift] / -2)
        gpu.atomic.add(of_norms, j, bar * results[i, j - shift] / -2)
    factor, exponent = _scaling(norms, i, j)
    seeds[row, 0], seeds[row, 1] = bar * factor, exponent if bar else -math.inf


def _jobs(lift: Any, pairs: Gram) -> Iterator[schedule.Job]:
    return (schedule.Job(lift.lifted, lift.rule, i, j) for i, j, _ in pairs.slabs())


def _norms(device: Device, diagonal: Solved | None) -> DeviceArray:
    if diagonal is None:
        return device.empty((2, 0))
    return device.upload([diagonal.mantissas[:, 0] ** -0.5, diagonal.exponents / -2])


def _matrix(array: DeviceArray, pairs: Gram) -> DeviceArray:
    return array.reshape(math.prod(pairs.x), math.prod(pairs.y))


def fill(lift: Any, pairs: Gram, diagonal: Solved | None, out: DeviceArray, check: bool) -> bool:
    """Solve every pair into `out`. If asked to `check`, wait, and say whether all are finite."""
    device = out.device
    norms, fault = _norms(device, diagonal), device.zeros((1,))
    for job in _jobs(lift, pairs):
        solved = device.empty((job.pairs.shape[1], 2))
        job.run(1.0, solved, device.empty((0,)))
        arguments = job.pairs, norms, pairs.shift, _matrix(out, pairs), fault
        device.launch(_store, len(solved), BLOCK, solved, *arguments)
    return not (check and np.asarray(fault)[0])


def pullbacks(
    lift: Any, pairs: Gram, diagonal: Solved | None, cotangent: DeviceArray, results: DeviceArray,
    of_norms: np.ndarray,
) -> Iterator[DeviceArray]:  # fmt: skip
    """Gradients in the steps, to be summed. That in each log k(x, x) is added to `of_norms`."""
    device = cotangent.device
    norms = _norms(device, diagonal)
    sums = device.zeros(norms.shape[1:])
    matrices = _matrix(cotangent, pairs), _matrix(results, pairs)
    for job in _jobs(lift, pairs):
        seeds = device.empty((job.pairs.shape[1], 2))
        device.launch(
            _seed, len(seeds), BLOCK, seeds, job.pairs, norms, pairs.shift, *matrices, sums
        )
        yield job.pull(seeds)
    if diagonal is not None:
        of_norms += np.asarray(sums)
