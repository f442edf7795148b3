"""GPU kernels for the signatures of runs of segments, by the rule in `horner`.

A word needs only its tail. So a thread takes one tail, and keeps in registers the words that
extend it: `fans[l]` letters at level l + 1. Threads that share part of a tail each compute it,
and none waits for another. In the pullback each carries a share of that part's adjoint.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from roughsig._engine.cuda import gpu
from roughsig._engine.lanes import Number, Pointer
from roughsig._engine.unroll import unrolled, zeros
from roughsig.signatures.horner import advance, hand_on, pull, retreat

Array = Any  # on the device
Numbers = tuple[Number, ...]


@functools.cache
def fans_for(d: int, depth: int, leaves: int) -> tuple[int, ...]:
    """Ones, then perhaps a divisor of d, then d at each level: at most `leaves` longest words."""
    fans = []
    for _ in range(depth):
        fans.append(max(fan for fan in range(1, min(d, leaves) + 1) if d % fan == 0))
        leaves = leaves // d if fans[-1] == d else 1
    return tuple(fans[::-1])


@functools.cache
def kernels(
    d: int, fans: tuple[int, ...], points: bool, kind: np.dtype, block: int
) -> tuple[Callable[..., None], ...]:
    """`runs` has rows for the first segments and the ends. `block` is the pullback's."""
    dtype = kind.type
    depth, threads = len(fans), d ** len(fans) // math.prod(fans)
    counts = tuple(math.prod(fans[: level + 1]) for level in range(depth))
    firsts = tuple(sum(counts[:level]) for level in range(depth + 1))
    words, weights = firsts[-1], tuple(1 / math.factorial(r) for r in range(depth + 1))
    # Levels that take every letter share one copy of the segment, after the other levels' letters.
    partial = sum(fan < d for fan in fans)
    slots = tuple(sum(fans[: min(level, partial)]) for level in range(depth + 1))
    picked, whole = slots[-1], partial < depth
    letter_count, held, padded = picked + d * whole, max(block // d, 1), block + 1

    def channels(letters: Pointer) -> list[Any]:
        some = [letters[n] + k * (d // fans[n]) for n in range(partial) for k in range(fans[n])]
        return some + list(range(d * whole))

    def columns(tails: Pointer) -> list[Any]:
        """Where a thread's words are in the signature."""
        starts = [sum(d**k for k in range(1, level + 1)) for level in range(depth)]
        return [
            tails[level] + (starts[level] + n * threads)
            for level in range(depth)
            for n in range(counts[level])
        ]

    def children(level: int, parent: int) -> list[tuple[int, int, int]]:
        """The words one letter longer: each one's number in its level, index and letter."""
        numbers = (parent + k * (counts[level] // fans[level]) for k in range(fans[level]))
        return [(n, firsts[level] + n, slots[level] + k) for k, n in enumerate(numbers)]

    def handed(s: Number, z: Number, tail: list[Number]) -> list[Number]:
        return [None, *(hand_on(s, weights[r], z, tail[r + 1]) for r in range(1, len(tail) - 1))]

    @unrolled
    def read(row: Pointer, letters: Pointer) -> Numbers:
        return tuple(row[k] for k in channels(letters))

    @unrolled
    def segment(start: Numbers, end: Numbers) -> Numbers:
        return tuple(b - a for a, b in zip(start, end)) if points else start

    @unrolled
    def prepend(state: Numbers, z: Numbers) -> Numbers:
        out = list(state)

        def visit(level: int, parent: int, tail: list[Number]) -> None:
            for n, w, k in children(level, parent):
                out[w] = advance(state[w], z[k], tail[1])
                if level + 1 < depth:
                    visit(level + 1, n, handed(state[w], z[k], tail))

        visit(0, 0, list(weights))
        return tuple(out)

    @unrolled
    def remove(state: Numbers, bars: Numbers, z: Numbers) -> tuple[Numbers, ...]:
        """Undo `prepend`: the state before it, that state's adjoint, and the segment's."""
        out, out_bars, z_bars = list(state), list(bars), [0.0] * len(z)

        def visit(level: int, parent: int, tail: list[Number]) -> list[Number]:
            tail_bars = [0.0] * len(tail)
            for n, w, k in children(level, parent):
                z_bars[k], tail_bars[1] = pull(bars[w], z[k], tail[1], z_bars[k], tail_bars[1])
                if level + 1 < depth:
                    out[w] = retreat(state[w], z[k], tail[1])
                    found = visit(level + 1, n, handed(out[w], z[k], tail))
                    for r in range(1, len(found)):
                        out_bars[w] = out_bars[w] + found[r] * weights[r]
                        z_bars[k], tail_bars[r + 1] = pull(
                            found[r], z[k], tail[r + 1], z_bars[k], tail_bars[r + 1]
                        )
            return tail_bars

        visit(0, 0, list(weights))
        return tuple(out), tuple(out_bars), tuple(z_bars)

    @unrolled
    def put(row: Pointer, tails: Pointer, state: Numbers, last: Numbers) -> Number:
        """Store a thread's words. Returns 0 if they and the last point are finite."""
        for column, number in zip(columns(tails), state):
            row[column] = number
        return sum((number * 0.0 for number in (*state, *last)), 0.0)

    @unrolled
    def take(row: Pointer, bar: Pointer, tails: Pointer) -> tuple[Numbers, Numbers]:
        shares = [min(d ** (n + 1) / threads, 1.0) for n in range(depth) for _ in range(counts[n])]
        places = columns(tails)
        return tuple(row[k] for k in places), tuple(bar[k] * s for k, s in zip(places, shares))

    @unrolled
    def note(by_channel: Pointer, letters: Pointer, z_bars: Numbers) -> None:
        for k in range(d):
            by_channel[k] = z_bars[picked + k] if whole else 0.0
        for k, number in zip(channels(letters)[:picked], z_bars):
            by_channel[k] = by_channel[k] + number

    def spell(tail: int, tails: Array, letters: Array) -> None:
        below = 1
        for level in range(depth):
            letters[level] = tail // below % d
            below = min(below * d, threads)
            tails[level] = tail % below

    def forward(values: Array, runs: Array, out: Array, fault: Array) -> None:
        run, tail = divmod(gpu.grid(1), threads)
        if run >= len(out):
            return
        tails, letters = gpu.local.array(depth, np.int64), gpu.local.array(depth, np.int32)
        spell(tail, tails, letters)
        first, end, state = runs[0, run], runs[1, run], zeros(values, words)
        after = read(values[min(end, len(values) - 1)], letters)
        here = read(values[max(end - 1, 0)], letters)
        z = segment(here, after)
        if end == first:
            here = after if points else zeros(values, letter_count)
        for row in range(end - 1, first - 1, -1):
            before = read(values[np.uint64(max(row - 1, first))], letters)  # early: memory is slow
            state = prepend(state, z)
            z, here = segment(before, here), before
        if put(out[run], tails, state, here) != 0:
            fault[0] = 1

    def collect(noted: Array, runs: Array, step: int, gradient: Array) -> None:
        """Sum, run by run, what the block has noted for the `held` steps from this one."""
        start = gpu.blockIdx.x * block
        for item in range(gpu.threadIdx.x, held * d, block):
            for run in range(
                start // threads, min((start + block - 1) // threads + 1, runs.shape[1])
            ):
                row, total = runs[0, run] + step + item // d, dtype(0)
                if row < runs[1, run]:
                    for n in range(
                        max(run * threads - start, 0), min((run + 1) * threads - start, block)
                    ):
                        total += noted[item, np.uint32(n)]
                    if points:
                        gpu.atomic.add(gradient, (row + 1, item % d), total)
                    gpu.atomic.add(gradient, (row, item % d), -total if points else total)

    items = held * d

    def pullback(
        values: Array, runs: Array, result: Array, cotangent: Array, gradient: Array
    ) -> None:
        noted = gpu.shared.array((items, padded), dtype)
        run, tail = divmod(gpu.grid(1), threads)
        busy, run = run < len(result), min(run, len(result) - 1)
        tails, letters = gpu.local.array(depth, np.int64), gpu.local.array(depth, np.int32)
        spell(tail, tails, letters)
        first, last = runs[0, run], len(values) - 1
        length, step = (runs[1, run] - first) * busy, 0
        state, bars = take(result[run], cotangent[run], tails)
        here = read(values[min(first, last)], letters)
        while gpu.syncthreads_or(np.int32(step < length)):
            for n in range(min(held, length - step)):
                after = read(values[np.uint64(min(first + step + n + 1, last))], letters)
                state, bars, z_bars = remove(state, bars, segment(here, after))
                note(noted[np.uint32(n * d) :, gpu.threadIdx.x], letters, z_bars)
                here = after
            gpu.syncthreads()
            collect(noted, runs, step, gradient)
            step += held

    return forward, pullback
