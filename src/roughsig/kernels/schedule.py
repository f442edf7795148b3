"""Solving lists of pairs on the CPU: tile shapes, lanes and threads."""

import functools
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roughsig._engine import memory, threads
from roughsig._engine.compile import compiled
from roughsig._engine.interleave import gatherer, scatterer
from roughsig._engine.lanes import BYTES, WIDTH, aligned
from roughsig.kernels.cells.tensor import TensorRule
from roughsig.kernels.sweep import Job, Relay, chunk, edges_size, sweep, sweep_pullback, tile_size
from roughsig.kernels.tile import SQUARE, Rule, Source

SECONDS_PER_OPERATION = 2e-11  # of one lane's multiply-add; only ratios of costs decide anything
_LEAST_OPERATIONS, _TASK_OPERATIONS = 1e7, 2e8
_START_OPERATIONS = 4e6  # what starting a task costs in Python
_LONG_OPERATIONS = 1e8  # from here a pair is worth lanes and threads of its own
_NOTHING = np.empty(0)
_NEVER = np.zeros(1, np.int64)
_NO_RELAY = Relay(_NOTHING, _NOTHING, np.zeros(2, np.int64))


Shape = tuple[int, int]  # the most rows and columns of some pairs


@compiled
def _fill_spans(
    offsets: np.ndarray, overlap: int, i: np.ndarray, j: np.ndarray, spans: np.ndarray
) -> Shape:
    rows = columns = 0
    for k in range(len(i)):
        spans[k, 0], spans[k, 1] = offsets[i[k]], offsets[i[k] + 1] - offsets[i[k]] - overlap
        spans[k, 2], spans[k, 3] = offsets[j[k]], offsets[j[k] + 1] - offsets[j[k]] - overlap
        rows, columns = max(rows, spans[k, 1]), max(columns, spans[k, 3])
    return rows, columns


def _shape(spans: np.ndarray) -> Shape:
    return int(spans[:, 1].max()), int(spans[:, 3].max())


@dataclass(frozen=True, eq=False)
class Lifted:
    """Paths as a driver reads them: path i is `steps[offsets[i]:offsets[i + 1]]`."""

    steps: np.ndarray
    offsets: np.ndarray
    source: Source

    @property
    def counts(self) -> np.ndarray:
        """Rows of the grid for each path."""
        return self.offsets[1:] - self.offsets[:-1] - self.source.overlap

    def spans(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """For each pair: the first step of x, its rows, the first step of y, its columns."""
        return self._spans(i, j)[0]

    def _spans(self, i: np.ndarray, j: np.ndarray) -> tuple[np.ndarray, Shape]:
        spans = np.empty((len(i), 4), np.int64)
        return spans, _fill_spans(self.offsets, self.source.overlap, i, j, spans)

    def cost(self, rule: Rule) -> float:
        """Multiply-adds a cell."""
        return rule.cost + self.source.cost(self.steps.shape[1])


class Solved(NamedTuple):
    """The results for a pair are `mantissas[pair] * 2 ** exponents[pair]`."""

    mantissas: np.ndarray
    exponents: np.ndarray
    peaks: np.ndarray  # if watched: log2 of the largest number met in each pair's grid
    diagonal: np.ndarray  # if watched: log2 u(i, i) at each step of a path paired with itself


@functools.cache
def _movers() -> tuple[int, int]:
    return gatherer(_NOTHING.dtype, WIDTH, False), scatterer(_NOTHING.dtype, WIDTH)


def _job(lifted: Lifted, rule: Rule, shape: Shape, skewed: bool, backward: bool) -> Job:
    """Choose a tile that stays in the second-level cache."""
    source, width = lifted.source, lifted.steps.shape[1]
    (row_edge, column_edge), (all_rows, all_columns) = rule.edges, shape
    # Only the tensor rule goes back to the steps in every cell. Sources stream them.
    side = 8000 // (column_edge + (width if isinstance(rule, TensorRule) else width // 16))
    if backward:
        side = min(side // 2, math.isqrt(9000 // rule.tape) * 2)
    columns = min(max(side - side % SQUARE, 2 * SQUARE), source.side)
    rows = columns if backward and max(shape) <= columns else max(columns // 2, SQUARE)
    rows -= source.overlap  # A grid of one tile spares the pullback its first pass.
    columns -= source.overlap
    if skewed:
        bands = -(-all_columns // (columns * WIDTH))
        rows, columns = min(rows, max(all_rows // 64, 3)), -(-all_columns // (bands * WIDTH))
    rows, columns = min(rows, all_rows), min(columns, all_columns)
    tape = rule.tape * (rows * columns if backward else 1) + rows + 1 + SQUARE
    forwards = source.compile(False).address, rule.compile(False).address
    backwards = (source.compile(True).address, rule.compile(True).address) if backward else (0, 0)
    return Job(
        *_movers(), *forwards, *backwards, width, source.overlap, row_edge, column_edge, rows,
        columns, tape, int(skewed), -1,
    )  # fmt: skip


def _extent(job: Job, shape: Shape) -> tuple[int, int, int]:
    """Numbers in the edges kept between bands, steps in a band, and bands."""
    rows, columns = shape
    tiles, across = -(-rows // job.rows), WIDTH if job.skewed else 1
    edges = tiles * chunk(job) * (WIDTH // across)
    return edges, tiles + across - 1, -(-columns // (job.columns * across))


def _shares(
    spans: np.ndarray, cost: float, least: float, most: float
) -> tuple[list[tuple[np.ndarray | slice, bool]], list[int], float]:
    """Tasks of (pairs, whether skewed), the long pairs, and all their operations.

    Tasks have at least `least` operations, and there are about `most` at the most. None of this
    depends on the number of threads, so neither does the order in which gradients are summed.
    """
    rows, columns = spans[:, 1], spans[:, 3]
    work = (rows + 2.0) * (columns + 2.0) * cost
    total, largest = float(work.sum()), float(work.max())
    if total <= least and (len(spans) > WIDTH // 2 or largest < 2e5):
        return [(slice(None), False)], [], total
    wide = np.minimum(rows, columns) >= 4 * WIDTH
    long = wide & (work > _LONG_OPERATIONS)
    rest = np.flatnonzero(~long)
    if len(rest) <= WIDTH // 2 and wide[rest].all():
        return (
            [(rest[k : k + 1], True) for k in range(len(rest))],
            list(np.flatnonzero(long)),
            total,
        )
    if largest != work.min():  # give a register's lanes grids of like shape, large ones first
        rest = rest[np.argsort(-(rows[rest] << 32) - columns[rest], kind="stable")]
    done = np.cumsum(work[rest])[WIDTH - 1 :: WIDTH]
    size = max(least, min(_TASK_OPERATIONS, math.sqrt(total * _START_OPERATIONS)), total / most)
    cuts = WIDTH * (np.flatnonzero(np.diff(done // size, prepend=0)) + 1)
    tasks = [(part, False) for part in np.split(rest, cuts) if len(part)]
    return tasks, list(np.flatnonzero(long)), total  # type: ignore[return-value]


def _bands(job: Job, span: np.ndarray, edges: np.ndarray) -> Iterator[tuple[Job, Relay]]:
    """A task for each band of one pair. Band b takes row b of `edges`, and fills the next row."""
    bands = _extent(job, _shape(span))[2]
    done = np.zeros(bands + 1, np.int64)
    for band in range(bands):
        incoming, outgoing = edges[band % len(edges)], edges[(band + 1) % len(edges)]
        yield job._replace(band=band), Relay(incoming, outgoing, done[band : band + 2])


def _sweep(
    lifted: Lifted, rule: Rule, job: Job, spans: np.ndarray, shape: Shape, relay: Relay = _NO_RELAY,
    stop: np.ndarray = _NEVER, border: float = 1.0, diagonal: np.ndarray = _NOTHING,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Results that end in their exponents and, if there is a `diagonal` to fill, peaks."""
    readout = _readout(rule)
    out = np.zeros((len(spans), len(readout) + 1))
    peaks = np.full(len(spans), -np.inf) if len(diagonal) else _NOTHING
    scratch, edges = aligned((tile_size(job) + job.tape) * WIDTH), np.empty(_extent(job, shape)[0])
    sweep(
        job, lifted.steps, spans, lifted.source.compile(False).numbers, rule.compile(False).numbers,
        readout, border, scratch, edges, relay, stop, out, peaks, diagonal,
    )  # fmt: skip
    return out, peaks


@functools.lru_cache(64)
def _readout(rule: Rule) -> np.ndarray:
    return rule.readout()


def _is_lone(pairs: int, shape: Shape) -> bool:
    """Whether so few pairs fill the lanes better each by itself."""
    return pairs <= WIDTH // 2 and min(shape) >= 4 * WIDTH and math.prod(shape) > 1500 * pairs


def solve_at_once(lifted: Lifted, rule: Rule, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """A short job in this thread: for each pair, its results and then their exponent."""
    spans, shape = lifted._spans(i, j)
    job = _job(lifted, rule, shape, _is_lone(len(i), shape), False)
    return _sweep(lifted, rule, job, spans, shape)[0]


def solve(
    lifted: Lifted,
    rule: Rule,
    i: np.ndarray,
    j: np.ndarray,
    border: float = 1.0,
    watch: bool = False,
) -> Solved:
    """The kernel of path i[k] with path j[k], for each k.

    The equations are linear, so starting from u = `border` changes nothing but the rounding.
    """
    (spans, shape), stop = lifted._spans(i, j), np.zeros(1, np.int64)
    diagonal, cost = np.zeros(len(lifted.steps)) if watch else _NOTHING, lifted.cost(rule)
    if len(i) * (shape[0] + 2) * (shape[1] + 2) * cost < _LEAST_OPERATIONS:
        job = _job(lifted, rule, shape, _is_lone(len(i), shape), False)
        out, peaks = _sweep(lifted, rule, job, spans, shape, _NO_RELAY, stop, border, diagonal)
        lifted.source.finish()
        return Solved(out[:, :-1] / border, out[:, -1], peaks, diagonal)
    out, peaks = np.zeros((len(i), len(_readout(rule)) + 1)), np.full(len(i) * watch, -np.inf)
    lock = threading.Lock()

    def work(task: tuple[np.ndarray | slice, Job, Relay]) -> None:
        pairs, job, relay = task
        part = spans[pairs]
        results, largest = _sweep(
            lifted, rule, job, part, _shape(part), relay, stop, border, diagonal
        )
        with lock:  # of a pair's bands, only the last has a result
            out[pairs] += results
            if watch:
                peaks[pairs] = np.maximum(peaks[pairs], largest)

    shares, long, total = _shares(spans, cost, _LEAST_OPERATIONS, math.inf)
    seconds = total * SECONDS_PER_OPERATION
    tasks = [
        (part, _job(lifted, rule, _shape(spans[part]), way, False), _NO_RELAY)
        for part, way in shares
    ]
    threads.run(work, tasks, seconds, stop)
    for first in range(0, len(long), 64):
        tasks = []
        for pair in long[first : first + 64]:
            one = slice(pair, pair + 1)
            job = _job(lifted, rule, _shape(spans[one]), True, False)
            edges = np.empty((1, _extent(job, _shape(spans[one]))[0]))
            tasks += [(one, *band) for band in _bands(job, spans[one], edges)]
        threads.run(work, tasks, seconds, stop)
    lifted.source.finish()
    return Solved(out[:, :-1] / border, out[:, -1], peaks, diagonal)


class _OrderedSum:
    """Adds numbered terms in order, whichever thread finishes first."""

    def __init__(self, total: np.ndarray) -> None:
        self.total, self.next, self.lock = total, 0, threading.Lock()
        self.waiting: dict[int, np.ndarray] = {}

    def add(self, number: int, term: np.ndarray) -> None:
        with self.lock:
            self.waiting[number] = term
            while self.next in self.waiting:
                self.total += self.waiting.pop(self.next)
                self.next += 1


def _pull(
    lifted: Lifted, rule: Rule, tasks: list[tuple[Job, np.ndarray, np.ndarray, Relay, np.ndarray]],
    seconds: float,
) -> np.ndarray:  # fmt: skip
    """The sum of the gradients of tasks (job, spans, seeds, relay, entering edges)."""
    numbers = lifted.source.compile(False).numbers, rule.compile(False).numbers
    readout, stop = _readout(rule), np.zeros(1, np.int64)
    total = _OrderedSum(np.zeros_like(lifted.steps))

    def work(number: int) -> None:
        job, spans, seeds, relay, entering = tasks[number]
        edges, length, bands = _extent(job, _shape(spans))
        visits = length * (bands if job.band < 0 else 1)
        size = 2 * (tile_size(job) + job.tape) + visits * edges_size(job)
        memory.require(size * BYTES, "this gradient", "use shorter paths or a larger tol")
        gradient = np.zeros(lifted.steps.shape)
        sweep_pullback(
            job, lifted.steps, spans, *numbers, readout, aligned(size * WIDTH), np.empty(edges),
            relay, stop, entering, seeds, gradient,
        )  # fmt: skip
        total.add(number, gradient)

    threads.run(work, range(len(tasks)), 4 * seconds, stop)
    return total.total


def _long_pullback(lifted: Lifted, rule: Rule, i: int, j: int, seed: np.ndarray) -> np.ndarray:
    """One pair's gradient in the steps of x and then y. It keeps the edges between all bands."""
    parts = [lifted.steps[lifted.offsets[k] : lifted.offsets[k + 1]] for k in (i, j)]
    lifted = Lifted(np.concatenate(parts), np.cumsum([0, *map(len, parts)]), lifted.source)
    span, stop = lifted.spans(np.array([0]), np.array([1])), np.zeros(1, np.int64)
    job = _job(lifted, rule, _shape(span), True, True)
    size, _, bands = _extent(job, _shape(span))
    memory.require(8.0 * size * bands, "this gradient", "use shorter paths or a larger tol")
    edges, shape = np.empty((bands + 1, size)), _shape(span)
    seconds = float(span[0, 1]) * span[0, 3] * lifted.cost(rule) * SECONDS_PER_OPERATION
    forward = list(_bands(job, span, edges))
    threads.run(
        lambda task: _sweep(lifted, rule, task[0], span, shape, task[1], stop),
        forward[:-1],
        seconds,
        stop,
    )
    relays = [relay for _, relay in _bands(job, span, np.empty((1, size)))]
    tasks = [
        (job, span, seed, back, relay.incoming) for (job, relay), back in zip(forward[::-1], relays)
    ]
    return _pull(lifted, rule, tasks, seconds)


def solve_pullback(
    lifted: Lifted, rule: Rule, i: np.ndarray, j: np.ndarray, seeds: np.ndarray
) -> np.ndarray:
    """The gradient in `lifted.steps` of the sum of results times `seeds[:, :-1] 2^seeds[:, -1]`."""
    spans = lifted.spans(i, j)
    shares, long, total = _shares(spans, lifted.cost(rule), max(3e6, 500.0 * lifted.steps.size), 64)
    tasks = [
        (
            _job(lifted, rule, _shape(spans[part]), way, True),
            spans[part],
            seeds[part],
            _NO_RELAY,
            _NOTHING,
        )
        for part, way in shares
    ]
    gradient = _pull(lifted, rule, tasks, total * SECONDS_PER_OPERATION)
    for pair in long:
        both = _long_pullback(lifted, rule, i[pair], j[pair], seeds[pair : pair + 1])
        x, y = (gradient[lifted.offsets[k] : lifted.offsets[k + 1]] for k in (i[pair], j[pair]))
        x += both[: len(x)]
        y += both[len(x) :]
    lifted.source.finish()
    return gradient
