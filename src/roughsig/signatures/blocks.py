"""Signatures of runs of rows, on lanes and threads, and their pullbacks. Nothing here is checked.

A run is the segments `starts[b]:stops[b]`. Rows are points if `degree` is 0, so that segment i goes
from row i to row i + 1. Otherwise row i is a segment's own log-signature, to that degree.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from roughsig._engine import threads
from roughsig._engine.interleave import gatherer, lanes, plain, scatterer
from roughsig._engine.rules import CYCLE, TASK, shares
from roughsig.algebra import tensors
from roughsig.algebra.tensors import size
from roughsig.signatures.scan import Runs, Scan, table
from roughsig.signatures.schedule import longest_tile, schedule
from roughsig.signatures.sweep import sweeps

Array = np.ndarray

_ROUND = 3e8  # cycles after which a run hands back control, to let Ctrl-C in
_PIECES = 64  # that a few long runs are cut into; not the thread count, which must not show
_WORKSPACE = 1 << 21  # numbers that their signatures may take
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


def signatures(
    values: Array, starts: Array, stops: Array, channels: int, depth: int, points: bool
) -> Array:
    """The signature of each run. Runs may overlap, or be empty."""
    if values.shape[1] > channels:
        scan = _block_scan(channels, depth, values.shape[1])
        return scan.last(values, Runs(stops - 1, stops - starts))
    job, whole = _plan(values, Runs(starts, stops - starts), depth, points)
    rows = job.forward(depth)
    return rows if whole is None else product_scan(channels, depth).last(rows, whole)


def pullback(
    cotangent: Array, values: Array, starts: Array, stops: Array, channels: int, depth: int,
    points: bool, result: Array | None = None,
) -> Array:  # fmt: skip
    """The gradient in `values`, for runs that share no segment. `result` saves recomputing it."""
    out, below = np.zeros(values.shape, values.dtype), size(channels, depth - 1)
    if values.shape[1] > channels:
        scan = _block_scan(channels, depth, values.shape[1])
        scan.last_pullback(out, cotangent, values, Runs(stops - 1, stops - starts))
        return out
    job, whole = _plan(values, Runs(starts, stops - starts), depth, points)
    if whole is None and result is not None:
        lower = np.array(result[:, :below], order="C")
    else:  # the top level of a factor is in no gradient
        lower = job.forward(depth - 1) if below else np.empty((len(job.runs), 0), values.dtype)
    if whole is None:
        bars = np.array(cotangent, values.dtype, order="C")
    else:
        rows, bars = np.zeros((2, len(lower), cotangent.shape[1]), values.dtype)
        rows[:, :below] = lower
        product_scan(channels, depth).last_pullback(bars, cotangent, rows, whole)
    job.sweep([out, bars, lower], depth, True)
    return in_points(out) if points else out


def in_points(bars: Array) -> Array:
    """The gradient in the points, from that in the segment after each; there is none after the last."""
    out = np.empty_like(bars)
    out[0] = -bars[0]
    np.subtract(bars[:-1], bars[1:], out=out[1:])
    return out


@functools.lru_cache(64)
def product_scan(d: int, depth: int, stride: int = 1) -> Scan:
    """Chen's product of rows of signatures, in their order whichever way the scan goes."""
    rule = tensors.chen(d, size(d, depth), 1.0, stride < 0)
    return Scan(rule, lambda: rule, stride)


@functools.lru_cache(64)
def _block_scan(d: int, depth: int, width: int) -> Scan:
    """S becomes exp(block) S, from the last block to the first."""
    rule = tensors.horner(tensors.taylor("exp", depth), d, depth, width, size(d, depth), 1.0, True)
    return Scan(rule, lambda: product_scan(d, depth, -1).step, -1)


class _Job(NamedTuple):
    """Runs of straight segments, as the compiled sweep takes them, `width` at once."""

    values: Array
    points: bool
    runs: Array
    width: int
    total: int
    longest: int

    def forward(self, depth: int) -> Array:
        out = np.empty((len(self.runs), size(self.values.shape[1], depth)), self.values.dtype)
        self.sweep([out], depth, False)
        return out

    def sweep(self, arrays: list[Array], depth: int, back: bool) -> None:
        values, runs, width = self.values, self.runs, self.width
        bits = min(max(self.longest - 1, 0).bit_length(), 8)
        sweep, plan, cycles = _program(
            values.shape[1], depth, width, values.dtype, bits, back, self.points
        )
        if (self.total + 8 * len(runs)) * cycles < width * TASK / 2:
            sweep(*arrays, values, runs, plan, False)
            return
        span = int(_ROUND / cycles) + 1
        times = range(0, max(self.longest, 1), span)
        for t in times if back else times[::-1]:
            part, resume = runs, t != times[-1]
            if len(times) > 1:
                part = runs + np.array([-t, t, 0])
                part[:, 0] = part[:, 0].clip(0, span)
            spent = np.cumsum(part[::width, 0] + 8) * cycles
            ends = shares(spent, width, len(runs))
            tasks = [(part[a:b], plan, resume) for a, b in zip(ends, ends[1:])]  # noqa: RUF007
            threads.run(lambda task: sweep(*arrays, values, *task), tasks, spent[-1] * CYCLE)


def _plan(values: Array, runs: Runs, depth: int, points: bool) -> tuple[_Job, Runs | None]:
    """The job; and, if runs were cut to fill the lanes, each as a run of its pieces."""
    count, whole, d = len(runs.starts), None, values.shape[1]
    total = longest = int(runs.lengths[0]) if count == 1 else 0
    if count > 1:
        total, longest = int(runs.lengths.sum()), int(runs.lengths.max())
    length, width = size(d, depth), lanes(values.dtype)

    # Joining a piece costs as much as about 4 depth segments.
    shortest = 32 * depth
    if longest >= 2 * shortest and total * (length + 200) > 1e6:
        pieces = min(_PIECES, total // shortest, max(2, _WORKSPACE // length))
        pieces -= pieces % width if pieces > width else 0
        if 2 * longest * pieces > 3 * total:
            runs, whole = runs.cut(-(-total // pieces))
            count, longest = len(runs.starts), int(runs.lengths.max())

    if count > 1 and length <= _SHARED:
        alone, shared = (
            _program(d, depth, w, values.dtype, 8, False, points)[2] for w in (1, width)
        )
        filled = total / width + (longest / 2 if count > width else longest - total / width)
        together = (filled + 6 * -(-count // width)) * shared < (total + 4 * count) * alone
    else:
        together = False
    rows = table(runs.lengths, runs.starts, np.arange(count), even=total == count * longest)
    return _Job(values, points, rows, width if together else 1, total, longest), whole


@functools.lru_cache(256)
def _program(
    d: int, depth: int, width: int, dtype: np.dtype, bits: int, back: bool, points: bool
) -> tuple[Callable[..., Any], Array, float]:
    """For runs of up to 2^bits segments: a sweep, its plan and the cycles that a segment takes."""
    tile, register = min(longest_tile(d, depth, width), 1 << bits), lanes(dtype)
    order = schedule(d, depth, width, dtype, tile, back)
    z, state = (tile * d + register) * register, (size(d, depth) + width) * width * (width > 1)
    places = np.cumsum([order.buffers, z, state, z * back, state * back, order.buffers * back])
    head = [gatherer(dtype, width, points), gatherer(dtype, width, False), scatterer(dtype, width)]
    head += [width, depth, tile]
    plan = np.concatenate([head, places, order.visits.ravel()])
    return sweeps(int(width > 1))[back], plan, order.cycles + 2 * d
