"""What all benchmarks share: a row of results, a stopwatch and test paths."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roughsig._engine.compile import compiled
from roughsig._engine.lanes import WIDTH, aligned, view
from roughsig._engine.unroll import load, store, unrolled


@dataclass
class Row:
    """One job, timed for roughsig and for the best peer, in seconds."""

    job: str
    ours: float
    peer: float | None = None
    peer_name: str = ""
    target: float | None = None  # the least ratio peer / ours that we accept
    note: str = ""

    def __str__(self) -> str:
        line = f"{self.job:<58} {duration(self.ours):>9}"
        if self.peer is not None:
            ratio = self.peer / self.ours
            line += f"  {self.peer_name} {duration(self.peer)}  {ratio:.1f}x"
            if self.target:
                line += f" ({'meets' if ratio >= self.target else 'MISSES'} {self.target:g}x)"
        return f"{line}  {self.note}".rstrip()


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def best(call: Callable[[], object], budget: float = 0.5) -> float:
    """The least time of repeated calls, after one to warm up, within about `budget` seconds."""
    call()
    times: list[float] = []
    while sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def brownian(paths: int, length: int, channels: int, size: float = 1.0, seed: int = 0):
    """Brownian paths whose whole increment has a mean square length of size^2."""
    steps = np.random.default_rng(seed).normal(size=(paths, length, channels))
    return np.cumsum(steps * size / np.sqrt(length * channels), axis=1)


@unrolled
def _advance(numbers, factor):
    return [number + number * factor for number in numbers]


@compiled
def _multiply_adds(memory, count):
    """Ten independent chains, in registers: as fast as the core can go."""
    numbers, factor = load(view(memory), 0, 10), view(memory)[10]
    for _ in range(count):
        numbers = _advance(numbers, factor)
    store(view(memory), 0, numbers)


def share_of_peak(multiply_adds: float, seconds: float) -> str:
    memory = aligned(11 * WIDTH)
    memory.fill(0)
    peak = 1e6 * WIDTH / best(functools.partial(_multiply_adds, memory, 100_000), 0.1)
    return f"{multiply_adds / seconds / peak:.0%} of the peak, {peak / 1e9:.0f} G multiply-adds/s"
