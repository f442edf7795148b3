"""Signatures as operations for `bridge.apply`: checks on values, and pullbacks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine import threads
from roughsig._engine.cuda import DeviceArray
from roughsig._engine.interleave import plain
from roughsig._engine.rules import Rule, add_rows
from roughsig.algebra import tensors
from roughsig.algebra.lie import logarithm
from roughsig.algebra.lyndon import dimension
from roughsig.paths.gate import Batch
from roughsig.signatures import blocks, cuda
from roughsig.signatures.intervals import Intervals, disjoint, worth_sharing
from roughsig.signatures.scan import Runs, Scan

Array = np.ndarray

_CHUNK = 1 << 18  # numbers of signatures kept at once on the way to their logarithms
_BRIEF = 3e8  # coordinates times segments that take some tens of milliseconds


def _require_finite(batch: Batch, values: Array) -> None:
    if not tensors.finite(values):
        batch.checked(values if batch.degree else values[:, -batch.channels :])  # less any times


def _require_no_overflow(batch: Batch, values: Array, result: Array, firsts: Any) -> None:
    """Row k of the result belongs to the path that holds row `firsts[k]` of the values."""
    if not tensors.finite(result):
        _require_finite(batch, values)
        row = firsts[np.isfinite(result).all(axis=1).argmin()]
        path = batch.label(int(np.searchsorted(batch.offsets, row, side="right")) - 1)
        wider = ", use float64" if result.dtype == np.float32 else ""
        raise ValueError(
            f"the signature of {path} overflows {result.dtype}; scale the path down{wider} or "
            "lower the depth"
        )


@dataclass(frozen=True, eq=False)
class OverIntervals:
    """The signature, or its logarithm in a basis, of the segments `starts[k]:stops[k]`."""

    batch: Batch
    starts: Array
    stops: Array
    depth: int
    basis: str | None
    apart: bool = False  # whether the intervals are known to be a partition of each path

    @property
    def on_device(self) -> bool:
        return self.batch.degree <= 1 and 0 < self.batch.channels <= cuda.MOST_CHANNELS

    def _runs(self, values: DeviceArray) -> cuda.Runs:
        return cuda.Runs(values, self.starts, self.stops, self.depth, not self.batch.degree)

    def outputs(self, values: Any) -> list[Any]:
        """The result and, before a logarithm, the signatures."""
        bases = [self.basis, None] if self.basis else [None]
        lengths = [dimension(self.batch.channels, self.depth, basis) for basis in bases]
        return [((len(self.starts), length), values.dtype) for length in lengths]

    def _arguments(self, values: Array, rows: slice | None = None) -> Any:
        ends = (self.starts[rows], self.stops[rows]) if rows else (self.starts, self.stops)
        return values, *ends, self.batch.channels, self.depth, not self.batch.degree

    def _logarithm(self) -> Rule | None:
        return logarithm(self.batch.channels, self.depth, self.basis) if self.basis else None

    def _compute(self, values: Array, finish: Rule | None) -> Array:
        count, length = len(self.starts), tensors.size(self.batch.channels, self.depth)
        shape, rough = (count, finish.output if finish else length), self.batch.degree > 1
        if not self.apart and worth_sharing(self.starts, self.stops, len(values), rough):
            out = np.empty(shape, values.dtype)
            Intervals(*self._arguments(values)).forward(out, finish)
            return out
        chunk = max(_CHUNK // length // 32 * 32, 32 if length < _CHUNK // 4 else 2)
        if not finish or count <= chunk:
            found = blocks.signatures(*self._arguments(values))
            return finish(found) if finish else found
        out = np.empty(shape, values.dtype)

        def work(first: int) -> None:
            rows = slice(first, first + chunk)
            out[rows] = finish(blocks.signatures(*self._arguments(values, rows)))

        each = (chunk + np.add.reduceat(self.stops - self.starts, range(0, count, chunk))) * length
        if each.max() < (_BRIEF // 50 if rough else _BRIEF):
            threads.run(work, range(0, count, chunk), each.sum() * 1e-10)
        else:  # a long chunk uses the threads itself, and yields to Ctrl-C
            for first in range(0, count, chunk):
                work(first)
        return out

    def forward(self, values: Any, *, differentiated: bool) -> list[Any]:
        if not len(self.starts):
            return [np.zeros(*spec) for spec in self.outputs(values)]
        if isinstance(values, DeviceArray):
            if results := self._runs(values).results(self.basis, not self.apart):
                return results[: 1 + differentiated]
            values = np.asarray(values)  # to say what is not finite
        values, finish = plain(values), self._logarithm()
        # A bad value shows in level 1 if it is in some segment, which saves a pass over long paths.
        if not (self.apart and values.size > 10_000 and self.batch.lengths.min() > 1):
            _require_finite(self.batch, values)
        found = [self._compute(values, None if differentiated else finish)]
        if finish and differentiated:
            found.insert(0, finish(found[0]))
        _require_no_overflow(self.batch, values, found[0], self.starts)
        return found

    def pullback(self, bars: Any, inputs: Any, outputs: Any) -> list[Any]:
        if not len(self.starts):
            return [None]
        if isinstance(inputs[0], DeviceArray):
            return [self._runs(inputs[0]).pullback(bars, outputs[-1], self.basis)]
        arguments, signatures = self._arguments(plain(inputs[0])), outputs[-1]
        if finish := self._logarithm():
            bars = finish.pullback(bars, signatures)[0]
        if self.apart or disjoint(self.starts, self.stops):
            return [blocks.pullback(bars, *arguments, result=signatures)]
        if not (self.stops - self.starts).any():
            return [None]
        return [Intervals(*arguments).pullback(plain(bars))]


@dataclass(frozen=True, eq=False)
class Scanned:
    """The state of `scan(*settings)` at `every` point of each path, or at its last.

    The result is these states, their logarithms in a `basis`, or some `columns` of them.
    """

    batch: Batch
    scan: Callable[..., Scan]
    settings: tuple[Any, ...]
    length: int  # of a row of the result
    every: bool
    basis: str | None = None
    columns: Array | None = None

    def outputs(self, values: Any) -> list[Any]:
        return [((values.shape[0] if self.every else len(self.batch), self.length), values.dtype)]

    def _steps(self, values: Array) -> tuple[Array, Runs]:
        starts, lengths = self.batch.offsets[:-1], self.batch.lengths
        if self.batch.degree:
            return values, Runs(starts, lengths)
        with np.errstate(over="ignore"):
            return values[1:] - values[:-1], Runs(starts, lengths - 1)

    def _logarithm(self, basis: str) -> Rule:
        return logarithm(self.batch.channels, self.settings[1], basis)

    def forward(self, values: Array, *, differentiated: bool) -> list[Array]:
        if not len(self.batch):
            return [np.zeros(*self.outputs(values)[0])]
        values, scan = plain(values), self.scan(*self.settings)
        _require_finite(self.batch, values)
        steps, finish = self._steps(values), self._logarithm(self.basis) if self.basis else None
        result = scan.every(*steps, finish) if self.every else scan.last(*steps)
        if self.columns is not None:
            result = result.take(self.columns, axis=1)
        firsts = range(len(values)) if self.every else self.batch.offsets
        _require_no_overflow(self.batch, values, result, firsts)
        return [result]

    def pullback(self, bars: Array, inputs: Any, outputs: Any) -> list[Array | None]:
        if not len(self.batch):
            return [None]
        values, scan, states = plain(inputs[0]), self.scan(*self.settings), outputs[0]
        total, steps = np.zeros_like(values), self._steps(values)
        if self.basis:
            states = scan.every(*steps)
            bars = self._logarithm(self.basis).pullback(bars, states)[0]
        elif self.columns is not None:
            spread = np.zeros((scan.step.output, len(bars)), bars.dtype)
            add_rows(spread, self.columns, plain(bars.T))
            bars = spread.T
        if self.every:
            scan.every_pullback(total, bars, states, *steps)
        else:
            scan.last_pullback(total, bars, *steps)
        return [total if self.batch.degree else blocks.in_points(total)]
