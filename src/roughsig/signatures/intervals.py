"""Signatures over overlapping intervals, at a cost that does not grow with their width.

The ends of the intervals cut the path into *atoms*. Intervals of like width share a few *pivots*,
one inside each. Running products leave each pivot in both directions, and an interval is then one
product of two of them. Nothing is ever divided, so a late interval is as accurate as an early one.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from roughsig._engine import threads
from roughsig._engine.rules import Rule, add_rows, drive, row_ports
from roughsig.algebra import tensors
from roughsig.algebra.tries import dense_circuit
from roughsig.signatures import blocks
from roughsig.signatures.scan import Runs, Scan, firsts, table

Array = np.ndarray

_CHUNK = 1 << 18  # numbers of running products kept at once, if that is enough to fill the lanes


@functools.lru_cache(64)
def segment_scan(d: int, depth: int, stride: int = 1) -> Scan:
    """The signature of rows of increments, in their order whichever way the scan goes."""

    def last(steps: Array, runs: Runs) -> Array:
        starts = runs.starts if stride > 0 else runs.starts + 1 - runs.lengths
        return blocks.signatures(steps, starts, starts + runs.lengths, d, depth, False)

    join = blocks.product_scan(d, depth, stride).join
    return Scan(dense_circuit(d, depth, stride < 0), join, stride, last)


def disjoint(starts: Array, stops: Array) -> bool:
    return bool((starts[1:] >= stops[:-1]).all())


def worth_sharing(starts: Array, stops: Array, rows: int, rough: bool) -> bool:
    """Whether `Intervals` is quicker than taking each interval by itself."""
    if (count := len(starts)) * rows < 1000:
        return False
    total = int((stops - starts).sum())
    if rough:
        return total > 2 * count + 1.5 * rows
    return total > 14 * count + rows + 12 * min(rows, 6 * count)


class Intervals:
    """The plan for the segments `starts[k]:stops[k]` of `values`, as in `blocks`."""

    def __init__(
        self, values: Array, starts: Array, stops: Array, d: int, depth: int, points: bool
    ) -> None:
        self.values, self.d, self.depth, self.points = values, d, depth, points
        self.chen = tensors.chen(d, tensors.size(d, depth))
        opened, closed = (np.bincount(ends, minlength=len(values) + 1) for ends in (starts, stops))
        covered, is_cut = np.cumsum(opened - closed) > 0, (opened + closed) > 0
        # A segment is much cheaper to multiply by than an atom, so short atoms are split.
        self.segments = values.shape[1] == d and covered.sum() <= 1.5 * is_cut.sum()
        if self.segments:
            self.steps = np.diff(values, axis=0, append=values[-1:]) if points else values
        else:
            cuts, rank = np.flatnonzero(is_cut), np.cumsum(is_cut) - 1
            self.atoms = cuts[:-1], np.where(covered[cuts[:-1]], cuts[1:], cuts[:-1])
            self.steps = blocks.signatures(values, *self.atoms, d, depth, points)
            starts, stops = rank[starts], rank[stops]
        scan = segment_scan if self.segments else blocks.product_scan
        self.scans = scan(d, depth, -1), scan(d, depth, 1)

        # Widths within a factor of two share pivots, at multiples of the least of them.
        widths = stops - starts
        kind = np.frexp(widths)[1].astype(np.int64)
        least = np.full(kind.max() + 1, len(values))
        np.minimum.at(least, kind, widths)
        spacing = np.maximum(least, 1)[kind]
        pivots = (starts + spacing - 1) // spacing * spacing
        keys = kind * (len(values) + 1) + pivots
        self.order = np.argsort(keys, kind="stable")
        self.bounds = np.flatnonzero(np.diff(keys[self.order], prepend=-1, append=-1))
        self.pivots = pivots[self.order[self.bounds[:-1]]]
        self.reaches = (pivots - starts)[self.order], (stops - pivots)[self.order]
        self.lengths = [np.maximum.reduceat(reach, self.bounds[:-1]) for reach in self.reaches]

    def _chunks(self) -> Iterator[slice]:
        """Pivots whose running products stay in the cache, or else fill the lanes."""
        spent = np.cumsum(sum(self.lengths) + np.diff(self.bounds)) * self.chen.output
        count = len(spent)
        ends = (np.flatnonzero(np.diff(spent // _CHUNK)) + 8) // 8 * 8
        if spent[-1] > 16 * _CHUNK * count:  # each pivot fills the lanes on its own
            ends = np.arange(count)
        edges = sorted({0, count, *ends.clip(0, count).tolist()})
        return map(slice, edges, edges[1:])

    def _sides(self, chunk: slice) -> tuple[Array, list[Any]]:
        """A chunk's intervals; and for each side its runs, their products and each one's row."""
        bounds = self.bounds[chunk.start : chunk.stop + 1]
        members, counts, sides = slice(bounds[0], bounds[-1]), bounds[1:] - bounds[:-1], []
        for scan, reach, lengths in zip(self.scans, self.reaches, self.lengths):
            runs = Runs(self.pivots[chunk] - (scan.stride < 0), lengths[chunk])
            rows = firsts(runs.lengths + 1).repeat(counts) + reach[members]
            sides.append((runs, scan.every(self.steps, runs), rows))
        return self.order[members], sides

    def forward(self, out: Array, finish: Rule | None) -> None:
        """Write the signatures to the rows of `out`, or what `finish` makes of them."""

        def work(chunk: slice) -> None:
            intervals, ((_, left, i), (_, right, j)) = self._sides(chunk)
            found, rows = out, intervals
            if finish:
                found, rows = np.empty((len(i), left.shape[1]), out.dtype), np.arange(len(i))
            _indexed(self.chen, False, [left, right, found], i, j, rows)
            if finish:
                _indexed(finish, False, [found, out], rows, intervals)

        self._each(work, True)

    def pullback(self, bars: Array) -> Array:
        """The gradient in the values, from that in the signatures."""
        total = np.zeros_like(self.steps)

        def work(chunk: slice) -> None:
            intervals, sides = self._sides(chunk)
            (_, left, i), (_, right, j) = sides
            found, own = np.empty((2, len(i), left.shape[1]), left.dtype), np.arange(len(i))
            _indexed(self.chen, True, [left, right, bars, *found], i, j, intervals, own, own)
            for scan, bar, (runs, running, rows) in zip(self.scans, found, sides):
                running_bars = np.zeros_like(running)
                add_rows(running_bars, rows, bar)
                scan.every_pullback(total, running_bars, running, self.steps, runs)

        self._each(work, False)  # chunks add to the same rows
        if not self.segments:
            return blocks.pullback(
                total, self.values, *self.atoms, self.d, self.depth, self.points, result=self.steps
            )
        return blocks.in_points(total) if self.points else total

    def _each(self, work: Callable[[slice], None], independent: bool) -> None:
        chunks = list(self._chunks())
        if independent and len(chunks) >= 4:
            threads.run(work, chunks, len(self.order) * self.chen.output * 2e-9)
        else:  # the scans and products use the threads instead
            for chunk in chunks:
                work(chunk)


def _indexed(rule: Rule, back: bool, arrays: list[Array], *rows: Array) -> None:
    """Apply a rule, or its pullback, to chosen rows of each array."""
    runs = table(np.ones(len(rows[0]), np.int64), *rows, even=True)
    drive(rule, back, row_ports(rule, back), arrays, runs)
