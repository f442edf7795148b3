"""Signatures over overlapping intervals, at a cost that does not grow with their width.

The ends of the intervals cut the path into *atoms*. Intervals of like width share a few *pivots*,
one inside each. Running products leave each pivot in both directions, and an interval is then one
product of two of them. Nothing is ever divided, so a late interval is as accurate as an early one.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from roughsig._engine import threads
from roughsig.algebra import tensors
from roughsig.algebra.tries import dense_circuit
from roughsig.signatures import blocks
from roughsig.signatures.scan import Scan

Array = np.ndarray

_CHUNK = 1 << 18  # numbers of running products kept at once, if that is enough to fill the lanes


def dense_scan(d: int, depth: int, segments: bool, backwards: bool = False) -> Scan:
    """Running signatures, of segments or of other signatures."""
    join = functools.partial(dense_circuit, d, depth, False, backwards)
    return Scan(dense_circuit(d, depth, segments, backwards), join)


def disjoint(starts: Array, stops: Array) -> bool:
    return bool((starts[1:] >= stops[:-1]).all())


class Intervals:
    """The plan for the segments `starts[k]:stops[k]` of `values`, as in `blocks`."""

    def __init__(
        self, values: Array, starts: Array, stops: Array, d: int, depth: int, points: bool
    ) -> None:
        self.values, self.d, self.depth, self.points = values, d, depth, points
        opened, closed = (np.bincount(ends, minlength=len(values) + 1) for ends in (starts, stops))
        covered, is_cut = np.cumsum(opened - closed) > 0, (opened + closed) > 0
        # A segment is much cheaper to multiply by than an atom, so short atoms are split.
        self.segments = values.shape[1] == d and covered.sum() <= 3 * is_cut.sum()
        if self.segments:
            self.steps = np.diff(values, axis=0) if points else values
        else:
            cuts, rank = np.flatnonzero(is_cut), np.cumsum(is_cut) - 1
            self.atoms = cuts[:-1], np.where(covered[cuts[:-1]], cuts[1:], cuts[:-1])
            self.steps = blocks.signatures(values, *self.atoms, d, depth, points)
            starts, stops = rank[starts], rank[stops]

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
        self.lengths = [np.maximum.reduceat(reach, self.bounds[:-1]) + 1 for reach in self.reaches]

    def _each(self, work: Callable[[Array, Any], None], shared: bool) -> None:
        """Call `work(intervals, sides)` on chunks of pivots, on threads unless they are `shared`."""
        length = tensors.size(self.d, self.depth)
        spent = np.cumsum(self.lengths[0] + self.lengths[1] + np.diff(self.bounds)) * length
        rounded = (np.flatnonzero(np.diff(spent // _CHUNK)) + 16) // 16 * 16
        if spent[-1] > 16 * _CHUNK * len(spent):  # each pivot fills the lanes on its own
            rounded = np.arange(len(spent))
        edges = np.unique(np.concatenate([[0, len(spent)], rounded.clip(0, len(spent))]))

        def chunk(k: int) -> None:
            groups, bounds = slice(edges[k], edges[k + 1]), self.bounds[edges[k] : edges[k + 1] + 1]
            members, sides = slice(bounds[0], bounds[-1]), []
            for reach, lengths, backwards in zip(self.reaches, self.lengths, (True, False)):
                offsets = np.append(0, np.cumsum(lengths[groups]))
                away = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths[groups])
                index = np.repeat(self.pivots[groups], lengths[groups]) + (
                    -away if backwards else away - 1
                )
                steps = self.steps.take(index, axis=0, mode="clip")
                steps[offsets[:-1]] = 0  # each run starts with the empty product
                rows = np.repeat(offsets[:-1], np.diff(bounds)) + reach[members]
                scan = dense_scan(self.d, self.depth, self.segments, backwards)
                sides.append(
                    (scan.forward(steps, offsets, True), rows, scan, steps, offsets, index)
                )
            work(self.order[members], sides)

        tasks = range(len(edges) - 1)
        if shared or len(tasks) < 4:  # the scans and products use the threads instead
            for k in tasks:
                chunk(k)
        else:
            threads.run(chunk, tasks, spent[-1] * 1e-9)

    def forward(self, out: Array, finish: Callable[[Array], Array]) -> None:
        """Write `finish(signatures)` to the rows of `out`."""

        def work(intervals: Array, sides: Any) -> None:
            left, right = (running.take(rows, axis=0) for running, rows, *_ in sides)
            out[intervals] = finish(tensors.product(left, right, self.d))

        self._each(work, False)

    def pullback(self, bars: Array) -> Array:
        """The gradient in the values, from that in the signatures."""
        total = np.zeros_like(self.steps)

        def work(intervals: Array, sides: Any) -> None:
            factors = (running.take(rows, axis=0) for running, rows, *_ in sides)
            found = tensors.product_pullback(bars[intervals], *factors, self.d)  # type: ignore[call-arg]
            for bar, (running, rows, scan, steps, offsets, index) in zip(found, sides):
                running[...] = 0
                _add_rows(running, rows, bar)
                gradient = scan.pullback(running, steps, offsets, True)
                gradient[offsets[:-1]] = 0
                _add_rows(total, index.clip(0, len(total) - 1), gradient)

        self._each(work, True)
        if not self.segments:
            return blocks.pullback(
                total, self.values, *self.atoms, self.d, self.depth, self.points, self.steps
            )
        return -np.diff(total, axis=0, prepend=0, append=0) if self.points else total


def _add_rows(total: Array, rows: Array, terms: Array) -> None:
    """total[rows] += terms, where rows may repeat. NumPy is only quick at it in one dimension."""
    index = rows[:, None] * total.shape[1] + np.arange(total.shape[1])
    np.add.at(total.reshape(-1), index.ravel(), terms.ravel())
