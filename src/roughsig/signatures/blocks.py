"""Signatures of runs of rows, on lanes and threads, and their pullbacks. Nothing here is checked.

A run is the segments `starts[b]:stops[b]`. Rows are points if `degree` is 0, so that segment i goes
from row i to row i + 1. Otherwise row i is a segment's own log-signature, to that degree.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine import interleave, threads
from roughsig._engine.lanes import aligned
from roughsig.algebra import tensors
from roughsig.algebra.tensors import size
from roughsig.signatures.schedule import longest_tile, schedule
from roughsig.signatures.sweep import sweeps

Array = np.ndarray

_CYCLE = 3e-10  # seconds
_TASK = 4e6  # cycles that a task should last
_ROUND = 3e8  # cycles after which a run hands back control, to let Ctrl-C in
_PIECES = 64  # that a few long runs are cut into; not the thread count, which must not show
_WORKSPACE = 1 << 23  # numbers that their signatures may take
_SHARED = 1 << 14  # the largest signature that shares a register with others and stays in cache


def block_signatures(increments: Array, offsets: Array, depth: int) -> Array:
    """The signature of each run `increments[offsets[b]:offsets[b + 1]]`."""
    return rough_signatures(increments, offsets, increments.shape[1], depth)


def block_signatures_pullback(
    cotangent: Array, increments: Array, offsets: Array, depth: int
) -> Array:
    return rough_signatures_pullback(cotangent, increments, offsets, increments.shape[1], depth)


def rough_signatures(blocks: Array, offsets: Array, channels: int, depth: int) -> Array:
    """The product of exp(block) over each run `blocks[offsets[b]:offsets[b + 1]]`."""
    return signatures(plain(blocks), offsets[:-1], offsets[1:], channels, depth, points=False)


def rough_signatures_pullback(
    cotangent: Array, blocks: Array, offsets: Array, channels: int, depth: int
) -> Array:
    return pullback(cotangent, plain(blocks), offsets[:-1], offsets[1:], channels, depth, False)


def plain(array: Array) -> Array:
    return np.require(array, None, "CWA")


def signatures(
    values: Array, starts: Array, stops: Array, channels: int, depth: int, points: bool
) -> Array:
    """The signature of each run. Runs may overlap, or be empty."""
    engine, runs, offsets = _plan(values, starts, stops, channels, depth, points)
    rows = engine.forward(values, runs, depth)
    if offsets is None:
        return rows
    tensors.accumulate(rows, offsets, channels)
    return rows[offsets[:-1]]


def pullback(
    cotangent: Array, values: Array, starts: Array, stops: Array, channels: int, depth: int,
    points: bool, result: Array | None = None,
) -> Array:  # fmt: skip
    """The gradient in `values`, for runs that share no segment. `result` saves recomputing it."""
    engine, runs, offsets = _plan(values, starts, stops, channels, depth, points)
    bars, below = np.array(cotangent, values.dtype, order="C"), size(channels, depth - 1)
    if offsets is None and result is not None:
        lower = np.array(result[:, :below], order="C")
    else:  # the top level of a factor is in no gradient
        lower = engine.forward(values, runs, depth - 1) if depth > 1 else bars[:0, :0]
    if offsets is not None:
        rows, whole, bars = (np.zeros((len(runs), bars.shape[1]), bars.dtype) for _ in range(3))
        rows[: len(lower), :below], whole[offsets[:-1]] = lower, cotangent
        products = rows.copy()
        tensors.accumulate(products, offsets, channels)
        tensors.accumulate_pullback(bars, whole, rows, products, offsets, channels)
    gradient = engine.pullback(bars, lower, values, runs, depth)
    if not points:
        return gradient
    out = -gradient
    out[1:] += gradient[:-1]
    return out


def cut(starts: Array, lengths: Array, longest: int) -> tuple[Array, Array, Array]:
    """Runs as even pieces of at most `longest`: their starts, lengths and offsets by run."""
    counts = np.maximum(1, -(-lengths // longest))
    offsets = np.concatenate([[0], np.cumsum(counts)])
    run = np.repeat(np.arange(len(counts)), counts)
    index, total, parts = np.arange(len(run)) - offsets[run], lengths[run], counts[run]
    first = total * index // parts
    return starts[run] + first, total * (index + 1) // parts - first, offsets


def _plan(
    values: Array, starts: Array, stops: Array, channels: int, depth: int, points: bool
) -> tuple[Any, Array, Array | None]:
    """How to sweep; rows of (start, length, output row); and, if runs were cut, their offsets."""
    lengths, offsets, count = stops - starts, None, len(starts)
    total = longest = int(lengths[0]) if count == 1 else 0
    if count > 1:
        total, longest = int(lengths.sum()), int(lengths.max())
    rough, length = values.shape[1] > channels, size(channels, depth)
    lanes = interleave.lanes(values.dtype)

    # Joining a piece costs as much as about 4 depth segments, or one block.
    shortest = 8 if rough else 64 * depth
    if longest >= 2 * shortest and total * (length + 200) > (1e4 if rough else 2e6):
        pieces = min(_PIECES, total // shortest, max(2, _WORKSPACE // length))
        pieces -= pieces % lanes if pieces > lanes else 0
        if 2 * longest * pieces > 3 * total:
            starts, lengths, offsets = cut(starts, lengths, -(-total // pieces))
            count, longest = len(starts), int(lengths.max())

    runs = np.empty((count, 3), np.int64)
    runs[:, 0], runs[:, 1], runs[:, 2] = starts, lengths, np.arange(count)
    if total != count * longest:
        runs = runs[np.argsort(-lengths, kind="stable")]
    if rough:
        return _Blocks(channels), runs, offsets
    tile = min(longest_tile(channels), 1 << max(longest - 1, 0).bit_length())
    width = 1
    if count > 1 and length <= _SHARED:
        alone, shared = (_cycles(channels, depth, w, values.dtype) for w in (1, lanes))
        filled = total / lanes + (longest / 2 if count > lanes else longest - total / lanes)
        if (filled + 6 * -(-count // lanes)) * shared < (total + 4 * count) * alone:
            width = lanes
    return _Segments(channels * points, width, tile, total, longest), runs, offsets


@functools.lru_cache(256)
def _cycles(channels: int, depth: int, width: int, dtype: np.dtype) -> float:
    """For one segment of `width` runs."""
    return (
        schedule(channels, depth, width, dtype, longest_tile(channels), False).cycles + 2 * channels
    )


@dataclass
class _Segments:
    """Runs of straight segments, through the compiled sweep."""

    lag: int
    width: int
    tile: int
    total: int
    longest: int

    def forward(self, values: Array, runs: Array, depth: int) -> Array:
        out = np.empty((len(runs), size(values.shape[1], depth)), values.dtype)
        self._sweep([out], values, runs, depth, False)
        return out

    def pullback(self, bars: Array, lower: Array, values: Array, runs: Array, depth: int) -> Array:
        out = np.zeros_like(values)
        self._sweep([out, bars, plain(lower)], values, runs, depth, True)
        return out

    def _sweep(
        self, arrays: list[Array], values: Array, runs: Array, depth: int, back: bool
    ) -> None:
        d, width, lanes = values.shape[1], self.width, interleave.lanes(values.dtype)
        plan = schedule(d, depth, width, values.dtype, self.tile, back)
        sweep = sweeps(width, lanes)[back]
        z, state = self.tile * d * lanes, size(d, depth) * width * (width > 1)
        end = plan.buffers + z + state
        room = (self.tile, plan.buffers, plan.buffers + z)
        if back:
            room, end = (*room, end, end + z, end + z + state), end + z + state + plan.buffers  # type: ignore[assignment]
        cycles = plan.cycles + 2 * d

        def work(task: tuple[Array, bool]) -> None:
            space = aligned(end, values.dtype)
            space.fill(0)
            space[: len(plan.weights)] = plan.weights
            sweep(*arrays, values, self.lag, task[0], plan.visits, space, room, task[1])

        cost = (self.total + 8 * len(runs)) / width * cycles
        if cost < _TASK / 4:
            return work((runs, False))
        span = max(self.tile, int(_ROUND / cycles))
        firsts = range(0, max(self.longest, 1), span)
        for first in firsts if back else firsts[::-1]:
            part = runs
            if len(firsts) > 1:
                part = runs + np.array([first, -first, 0])
                part[:, 1] = part[:, 1].clip(0, span)
            resume = first != firsts[-1]
            spent = np.cumsum(part[::width, 1] + 8) * cycles
            shares = max(2, round(spent[-1] / _TASK / 2) * 2)
            ends = np.searchsorted(spent, np.arange(1, shares) * (spent[-1] / shares), "right")
            tasks = [
                (task, resume) for task in np.split(part, np.unique(ends) * width) if len(task)
            ]
            threads.run(work, tasks, spent[-1] * _CYCLE)


@dataclass
class _Blocks:
    """Runs of log-linear blocks, by Horner's rule for exp(block) S in the tensor algebra."""

    channels: int

    def _each(self, work: Any, values: Array, runs: Array, depth: int) -> None:
        """Call `work(part, width, stop)` on parts of the runs that fit in the cache."""
        length = size(self.channels, depth)
        width = interleave.lanes(values.dtype) if len(runs) > 2 and length <= _SHARED else 1
        chunk = max(1, _SHARED // (length * width)) * width
        tasks = [runs[first : first + chunk] for first in range(0, len(runs), chunk)]
        stop, seconds = np.zeros(1, np.int64), runs[:, 1].sum() * (length * 2e-9 + 1e-6)
        threads.run(lambda part: work(part, width, stop), tasks, seconds, stop)

    def forward(self, values: Array, runs: Array, depth: int) -> Array:
        length, c = size(self.channels, depth), tensors.taylor("exp", depth)
        out = np.empty((len(runs), length), values.dtype)

        def work(part: Array, width: int, stop: Array) -> None:
            starts, lengths, rows = part.T
            s = interleave.take(out, rows, False, width)
            for t in range(lengths[0] - 1, -1, -1):
                if stop[0]:
                    return
                x = interleave.take(values, starts + t, t < lengths, width)
                s = tensors.horner(c, x, s, self.channels)[0]
            interleave.put(s, out, rows, True)

        self._each(work, values, runs, depth)
        return out

    def pullback(self, bars: Array, lower: Array, values: Array, runs: Array, depth: int) -> Array:
        out, d, c = np.zeros_like(values), self.channels, tensors.taylor("exp", depth)
        backwards = [(-1) ** k * c[k] for k in range(depth)]
        lower = lower if depth > 1 else bars  # of which depth 1 reads nothing

        def work(part: Array, width: int, stop: Array) -> None:
            starts, lengths, rows = part.T
            s, bar = (interleave.take(array, rows, True, width) for array in (lower, bars))
            for t in range(lengths[0]):
                if stop[0]:
                    return
                x = interleave.take(values, starts + t, t < lengths, width)
                s = tensors.horner(backwards, x, s, d)[0]
                x_bar, s_bar = tensors.horner_pullback(bar, c, x, s, d)
                bar[:, : s.shape[1]] = s_bar
                interleave.put(x_bar, out, starts + t, t < lengths)

        self._each(work, values, runs, depth)
        return out
