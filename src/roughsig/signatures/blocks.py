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
# How many pieces the longest run may be cut into: not the thread count, which must not show.
_CUTS = np.array([1, 2, 3, 4, 5, 8, 16, 32, 64])
_FEW = 256  # runs whose plan is remembered, since making it can take longer than they do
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
    if channels == 1 < depth:  # only here can a depth be so great that 1 / depth! underflows
        moves = signatures(plain(values[:, :1]), starts, stops, 1, 1, points)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.cumprod(moves / np.arange(1, depth + 1, dtype=moves.dtype), axis=1)
    if values.shape[1] > channels:
        scan = _block_scan(channels, depth, values.shape[1])
        return scan.last(values, Runs(stops - 1, stops - starts))
    job = _plan(starts, stops, channels, depth, values.dtype, points)
    rows = job.forward(values, depth)
    return rows if job.whole is None else product_scan(channels, depth).last(rows, job.whole)


def pullback(
    cotangent: Array, values: Array, starts: Array, stops: Array, channels: int, depth: int,
    points: bool, *, result: Array | None = None,
) -> Array:  # fmt: skip
    """The gradient in `values`, for runs that share no segment. `result` saves recomputing it."""
    out, below = np.zeros(values.shape, values.dtype), size(channels, depth - 1)
    if channels == 1 < depth:  # the derivative of level k is level k - 1
        levels = signatures(values, starts, stops, 1, depth, points)[:, :-1]
        bars = cotangent[:, :1] + (cotangent[:, 1:] * levels).sum(axis=1, keepdims=True)
        out[:, :1] = pullback(bars, plain(values[:, :1]), starts, stops, 1, 1, points)
        return out
    if values.shape[1] > channels:
        scan = _block_scan(channels, depth, values.shape[1])
        scan.last_pullback(out, cotangent, values, Runs(stops - 1, stops - starts))
        return out
    job = _plan(starts, stops, channels, depth, values.dtype, points)
    if job.whole is None and result is not None:
        lower = np.array(result[:, :below], order="C")
    elif below:  # the top level of a factor is in no gradient
        lower = job.forward(values, depth - 1)
    else:
        lower = np.empty((len(job.runs), 0), values.dtype)
    if job.whole is None:
        bars = np.array(cotangent, values.dtype, order="C")
    else:
        rows, bars = np.zeros((2, len(lower), cotangent.shape[1]), values.dtype)
        rows[:, :below] = lower
        product_scan(channels, depth).last_pullback(bars, cotangent, rows, job.whole)
    job.sweep([out, bars, lower], values, depth, True)
    return in_points(out) if points else out


def in_points(bars: Array) -> Array:
    """The gradient in the points, from that in the segment after each: zero after the last."""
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

    points: bool
    runs: Array
    width: int
    total: int
    longest: int
    whole: Runs | None  # if the runs are pieces, each of the given runs as a run of them

    def forward(self, values: Array, depth: int) -> Array:
        out = np.empty((len(self.runs), size(values.shape[1], depth)), values.dtype)
        self.sweep([out], values, depth, False)
        return out

    def sweep(self, arrays: list[Array], values: Array, depth: int, back: bool) -> None:
        runs, width = self.runs, self.width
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


def _plan(starts: Array, stops: Array, *settings: Any) -> _Job:
    if len(starts) > _FEW:
        return _new_plan(starts, stops, *settings)
    return _known_plan(starts.tobytes(), starts.dtype, stops.tobytes(), stops.dtype, settings)


@functools.lru_cache(64)
def _known_plan(
    starts: bytes, first: np.dtype, stops: bytes, last: np.dtype, settings: Any
) -> _Job:
    return _new_plan(np.frombuffer(starts, first), np.frombuffer(stops, last), *settings)


def _new_plan(
    starts: Array, stops: Array, d: int, depth: int, dtype: np.dtype, points: bool
) -> _Job:
    """A few long runs are cut into pieces, to fill the lanes and the threads."""
    runs, shape, whole = Runs(starts, stops - starts), (d, depth, dtype), None
    total, longest = int(runs.lengths.sum()), int(runs.lengths.max(initial=0))
    worth = 32 * longest > total > 32 and total * (size(d, depth) + 100) > 8e4
    if worth and (piece := _piece(runs.lengths, *shape)) < longest:
        runs, whole = runs.cut(piece)
        longest = int(runs.lengths.max())
    count = len(runs.starts)
    width = _cheapest(count, total, longest, *shape)[1] if count > 1 else 1
    rows = table(runs.lengths, runs.starts, np.arange(count), even=total == count * longest)
    return _Job(points, rows, width, total, longest, whole)


def _cheapest(
    count: int, total: int, longest: int, d: int, depth: int, dtype: np.dtype
) -> tuple[float, int]:
    """The cycles that runs take, and how many to take at once."""
    options, mean = [], total / count
    for width in (1, lanes(dtype)) if size(d, depth) <= _SHARED else (1,):
        groups = -(-count // width)
        steps = longest + (groups - 1) * mean + 6 * groups
        cycles = steps * _cycles(d, depth, width, dtype)
        options.append(
            (cycles * (1 + (cycles > TASK) / (2 * groups)), width)
        )  # threads need groups
    return min(options)


def _piece(lengths: Array, d: int, depth: int, dtype: np.dtype) -> int:
    """The length of piece at which these runs are quickest."""
    total, longest, length, options = int(lengths.sum()), int(lengths.max()), size(d, depth), []
    pieces = -(-longest // _CUTS)
    counts = np.maximum(1, -(-lengths // pieces[:, None])).sum(axis=1)
    for piece, count in zip(pieces.tolist(), counts.tolist()):
        joins = count - len(lengths)
        if joins <= max(1, _WORKSPACE // length):
            joining = joins and 4e4 + count * (depth * length + 300)
            options.append((_cheapest(count, total, piece, d, depth, dtype)[0] + joining, piece))
    return min(options)[1]


@functools.lru_cache(256)
def _cycles(d: int, depth: int, width: int, dtype: np.dtype) -> float:
    return schedule(d, depth, width, dtype, longest_tile(d, depth, False), False).cycles + 4 * d


@functools.lru_cache(32)
def _program(
    d: int, depth: int, width: int, dtype: np.dtype, bits: int, back: bool, points: bool
) -> tuple[Callable[..., Any], Array, float]:
    """For runs of up to 2^bits segments: a sweep, its plan and the cycles that a segment takes."""
    tile, register = min(longest_tile(d, depth, back), 1 << bits), lanes(dtype)
    order = schedule(d, depth, width, dtype, tile, back)
    # Z, STATE, Z_BAR and BAR, each with room to read a square of numbers past its end.
    z, state = tile * d, size(d, depth) * (width > 1)
    parts = -(-z * width // register), state, z * back, state * back
    places = np.cumsum(
        [order.buffers, *((n + register) * register for n in parts), order.buffers * back]
    )
    head = [gatherer(dtype, width, points), gatherer(dtype, width, False), scatterer(dtype, width)]
    head += [width, depth, tile]
    plan = np.concatenate([head, places, order.visits.ravel()])
    return sweeps(int(width > 1))[back], plan, order.cycles + 4 * d
