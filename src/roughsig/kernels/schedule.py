"""Solving lists of pairs on the CPU: tile shapes, lanes and threads."""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roughsig._engine import memory, threads
from roughsig._engine.lanes import BYTES, WIDTH, aligned
from roughsig.kernels.sweep import Job, Relay, chunk, edges_size, sweep, sweep_pullback, tile_size
from roughsig.kernels.tile import SQUARE, Rule, Source

SECONDS_PER_OPERATION = 2e-11  # of one lane's multiply-add; only ratios of costs decide anything
_TASK_OPERATIONS = 2e8
_LONG_OPERATIONS = 1e8  # from here a pair is worth lanes and threads of its own
_NOTHING = np.empty(0)
_NO_RELAY = Relay(_NOTHING, _NOTHING, np.zeros(2, np.int64))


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
        counts, spans = self.counts, np.empty((len(i), 4), np.int64)
        spans[:, 0], spans[:, 1] = self.offsets[i], counts[i]
        spans[:, 2], spans[:, 3] = self.offsets[j], counts[j]
        return spans

    def cost(self, rule: Rule) -> float:
        """Multiply-adds a cell."""
        return rule.cost + self.source.cost(self.steps.shape[1])


class Solved(NamedTuple):
    """The results for a pair are `mantissas[pair] * 2 ** exponents[pair]`."""

    mantissas: np.ndarray
    exponents: np.ndarray
    peaks: np.ndarray  # if watched: log2 of the largest number met in each pair's grid
    diagonal: np.ndarray  # if watched: log2 u(i, i) at each step of a path paired with itself


def _job(lifted: Lifted, rule: Rule, spans: np.ndarray, skewed: bool, backward: bool) -> Job:
    """Choose a tile that stays in the second-level cache."""
    source, width = lifted.source, lifted.steps.shape[1]
    row_edge, column_edge = rule.edges
    all_rows, all_columns = (int(n) for n in spans.max(axis=0)[1::2])
    side = 8000 // (width + column_edge)
    if backward:
        side = min(side // 2, math.isqrt(9000 // rule.tape) * 2)
    columns = min(max(side - side % SQUARE, 2 * SQUARE), source.side)
    rows = max(columns // (4 if backward else 2), SQUARE) - source.overlap
    columns -= source.overlap
    if skewed:
        bands = -(-all_columns // (columns * WIDTH))
        rows, columns = min(rows, max(all_rows // 64, 3)), -(-all_columns // (bands * WIDTH))
    rows, columns = min(rows, all_rows), min(columns, all_columns)
    tape = rule.tape * (rows * columns if backward else 1) + rows + 1 + SQUARE
    addresses = [part.compile(way).address for way in (False, backward) for part in (source, rule)]
    return Job(
        *addresses, width, source.overlap, row_edge, column_edge, rows, columns, tape,
        int(skewed), -1,
    )  # fmt: skip


def _extent(job: Job, spans: np.ndarray) -> tuple[int, int, int]:
    """Numbers in the edges kept between bands, steps in a band, and bands."""
    rows, columns = (int(n) for n in spans.max(axis=0)[1::2])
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
    size = max(least, min(_TASK_OPERATIONS, total / 32), total / most)
    cuts = WIDTH * (np.flatnonzero(np.diff(done // size, prepend=0)) + 1)
    tasks = [(part, False) for part in np.split(rest, cuts) if len(part)]
    return tasks, list(np.flatnonzero(long)), total  # type: ignore[return-value]


def _bands(job: Job, span: np.ndarray, edges: np.ndarray) -> Iterator[tuple[Job, Relay]]:
    """A task for each band of one pair. Band b takes row b of `edges`, and fills the next row."""
    bands = _extent(job, span)[2]
    done = np.zeros(bands + 1, np.int64)
    for band in range(bands):
        incoming, outgoing = edges[band % len(edges)], edges[(band + 1) % len(edges)]
        yield job._replace(band=band), Relay(incoming, outgoing, done[band : band + 2])


def _sweeper(
    lifted: Lifted,
    rule: Rule,
    stop: np.ndarray,
    border: float = 1.0,
    diagonal: np.ndarray = _NOTHING,
) -> Callable[[Job, np.ndarray, Relay], tuple[np.ndarray, np.ndarray]]:
    numbers = lifted.source.compile(False).numbers, rule.compile(False).numbers
    readout = rule.readout()

    def run(job: Job, spans: np.ndarray, relay: Relay) -> tuple[np.ndarray, np.ndarray]:
        out = np.zeros((len(spans), len(readout) + 1))
        peaks = np.full(len(spans) if len(diagonal) else 0, -np.inf)
        scratch, edges = aligned((tile_size(job) + job.tape) * WIDTH), _extent(job, spans)[0]
        sweep(
            job, lifted.steps, spans, *numbers, readout, border, scratch, np.empty(edges), relay,
            stop, out, peaks, diagonal,
        )  # fmt: skip
        return out, peaks

    return run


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
    spans, stop = lifted.spans(i, j), np.zeros(1, np.int64)
    diagonal = np.zeros(len(lifted.steps)) if watch else _NOTHING
    run, lock = _sweeper(lifted, rule, stop, border, diagonal), threading.Lock()
    out, peaks = np.zeros((len(i), len(rule.readout()) + 1)), np.full(len(i) * watch, -np.inf)

    def work(task: tuple[np.ndarray | slice, Job, Relay]) -> None:
        pairs, job, relay = task
        results, largest = run(job, spans[pairs], relay)
        with lock:  # of a pair's bands, only the last has a result
            out[pairs] += results
            if watch:
                peaks[pairs] = np.maximum(peaks[pairs], largest)

    shares, long, total = _shares(spans, lifted.cost(rule), 1e7, math.inf)
    seconds = total * SECONDS_PER_OPERATION
    tasks = [(part, _job(lifted, rule, spans[part], way, False), _NO_RELAY) for part, way in shares]
    threads.run(work, tasks, seconds, stop)
    for first in range(0, len(long), 64):
        tasks = []
        for pair in long[first : first + 64]:
            one = slice(pair, pair + 1)
            job = _job(lifted, rule, spans[one], True, False)
            edges = np.empty((1, _extent(job, spans[one])[0]))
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
    readout, stop = rule.readout(), np.zeros(1, np.int64)
    total = _OrderedSum(np.zeros_like(lifted.steps))

    def work(number: int) -> None:
        job, spans, seeds, relay, entering = tasks[number]
        edges, length, bands = _extent(job, spans)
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
    job = _job(lifted, rule, span, True, True)
    size, _, bands = _extent(job, span)
    memory.require(8.0 * size * bands, "this gradient", "use shorter paths or a larger tol")
    edges, run = np.empty((bands + 1, size)), _sweeper(lifted, rule, stop)
    seconds = float(span[0, 1]) * span[0, 3] * lifted.cost(rule) * SECONDS_PER_OPERATION
    forward = list(_bands(job, span, edges))
    threads.run(lambda task: run(task[0], span, task[1]), forward[:-1], seconds, stop)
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
        (_job(lifted, rule, spans[part], way, True), spans[part], seeds[part], _NO_RELAY, _NOTHING)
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
