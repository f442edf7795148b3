"""Signatures as operations for `bridge.apply`: checks on values, and pullbacks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig.algebra import tensors
from roughsig.algebra.lie import logarithm, logarithm_pullback
from roughsig.algebra.lyndon import dimension
from roughsig.paths.gate import Batch
from roughsig.signatures import blocks
from roughsig.signatures.intervals import Intervals, dense_scan, disjoint
from roughsig.signatures.scan import Scan

Array = np.ndarray

_CHUNK = 1 << 20  # numbers of signatures kept at once on the way to their logarithms


def _checked_input(batch: Batch, values: Array) -> Array:
    values = blocks.plain(values)
    if not tensors.finite(values):
        batch.checked(values if batch.degree else values[:, -batch.channels :])  # less any times
    return values


def _checked_result(batch: Batch, result: Array, firsts: Array) -> Array:
    """The result, if nothing overflowed. Row k belongs to the path that holds row `firsts[k]`."""
    if not tensors.finite(result):
        row = firsts[np.isfinite(result).all(axis=1).argmin()]
        path = batch.label(int(np.searchsorted(batch.offsets, row, side="right")) - 1)
        wider = ", use float64" if result.dtype == np.float32 else ""
        raise ValueError(
            f"the signature of {path} overflows {result.dtype}; scale the path down{wider} or "
            "lower the depth"
        )
    return result


@dataclass(frozen=True, eq=False)
class OverIntervals:
    """The signature, or its logarithm in a basis, of the segments `starts[k]:stops[k]`."""

    batch: Batch
    starts: Array
    stops: Array
    depth: int
    basis: str | None
    apart: bool = False  # whether the intervals are known to be disjoint and in order

    def _length(self) -> int:
        return dimension(self.batch.channels, self.depth, self.basis)

    def outputs(self, values: Any) -> list[Any]:
        """The result and, before a logarithm, the signatures."""
        lengths = [
            self._length(),
            *[tensors.size(self.batch.channels, self.depth)] * bool(self.basis),
        ]
        return [((len(self.starts), length), values.dtype) for length in lengths]

    def _arguments(self, values: Array, rows: slice = slice(None)) -> Any:
        batch = self.batch
        return (
            values,
            self.starts[rows],
            self.stops[rows],
            batch.channels,
            self.depth,
            not batch.degree,
        )

    def _finish(self, signatures: Array) -> Array:
        return logarithm(signatures, self.batch.channels, self.depth, self.basis)

    def _compute(self, values: Array, finished: bool) -> Array:
        count, length = len(self.starts), tensors.size(self.batch.channels, self.depth)
        finish = self._finish if finished else np.asarray
        shape = count, self._length() if finished else length
        # Each interval by itself, unless they overlap by more than running products would cost.
        overlap = 2 if self.batch.degree > 1 else 40
        if not self.apart and (self.stops - self.starts).sum() > overlap * count + 1.5 * len(
            values
        ):
            out = np.empty(shape, values.dtype)
            Intervals(*self._arguments(values)).forward(out, finish)
            return out
        chunk = max(_CHUNK // length // 32 * 32, 32 if length < _CHUNK // 4 else 2)
        if not finished or count <= chunk:
            return finish(blocks.signatures(*self._arguments(values)))
        out = np.empty(shape, values.dtype)
        for first in range(0, count, chunk):
            rows = slice(first, first + chunk)
            out[rows] = finish(blocks.signatures(*self._arguments(values, rows)))
        return out

    def forward(self, values: Array, *, differentiated: bool) -> list[Array]:
        if not len(self.starts):
            return [np.zeros(*spec) for spec in self.outputs(values)]
        values = _checked_input(self.batch, values)
        found = [self._compute(values, bool(self.basis) and not differentiated)]
        if self.basis and differentiated:
            found.insert(0, self._finish(found[0]))
        _checked_result(self.batch, found[0], self.starts)
        return found

    def pullback(self, bars: Array, inputs: Any, outputs: Any) -> list[Array | None]:
        if not len(self.starts):
            return [None]
        arguments, signatures = self._arguments(blocks.plain(inputs[0])), outputs[-1]
        bars = logarithm_pullback(bars, signatures, self.batch.channels, self.depth, self.basis)
        if self.apart or disjoint(self.starts, self.stops):
            return [blocks.pullback(bars, *arguments, signatures)]
        if not (self.stops - self.starts).any():
            return [None]
        return [Intervals(*arguments).pullback(bars)]


@dataclass(frozen=True, eq=False)
class Scanned:
    """The state of a scan after `every` row of each path, or after its last.

    `scan(*settings)` makes the scan, and `columns` picks from its state.
    """

    batch: Batch
    scan: Any
    settings: tuple[Any, ...]
    length: int
    every: bool
    columns: Array | None = None

    def outputs(self, values: Any) -> list[Any]:
        return [((values.shape[0] if self.every else len(self.batch), self.length), values.dtype)]

    def _steps(self, values: Array) -> Array:
        """One step for each row: a path's first point stands for a zero step."""
        if self.batch.degree:
            return values
        steps = np.empty_like(values)
        with np.errstate(over="ignore"):
            np.subtract(values[1:], values[:-1], out=steps[1:])
        steps[self.batch.offsets[:-1]] = 0
        return steps

    def _steps_pullback(self, bars: Array) -> Array:
        if not self.batch.degree:
            bars[self.batch.offsets[:-1]] = 0
            bars[:-1] -= bars[1:].copy()
        return bars

    def _finish(self, states: Array) -> Array:
        return states if self.columns is None else states.take(self.columns, axis=1)

    def _finish_pullback(self, bars: Array, scan: Scan, steps: Array) -> Array:
        if self.columns is None:
            return bars
        spread = np.zeros((len(bars), scan.step.states), bars.dtype)
        np.add.at(spread.T, self.columns, bars.T)
        return spread

    def forward(self, values: Array, *, differentiated: bool) -> list[Array]:
        if not len(self.batch):
            return [np.zeros(*self.outputs(values)[0])]
        steps, offsets = self._steps(_checked_input(self.batch, values)), self.batch.offsets
        result = self._finish(self.scan(*self.settings).forward(steps, offsets, self.every))
        return [_checked_result(self.batch, result, range(len(steps)) if self.every else offsets)]  # type: ignore[arg-type]

    def pullback(self, bars: Array, inputs: Any, outputs: Any) -> list[Array | None]:
        if not len(self.batch):
            return [None]
        scan, steps = self.scan(*self.settings), self._steps(blocks.plain(inputs[0]))
        bars = self._finish_pullback(bars, scan, steps)
        return [self._steps_pullback(scan.pullback(bars, steps, self.batch.offsets, self.every))]


@dataclass(frozen=True, eq=False)
class Prefixes(Scanned):
    """The signature up to each point of paths of points, or its logarithm in a basis."""

    basis: str | None = None

    @classmethod
    def of(cls, batch: Batch, depth: int, basis: str | None) -> "Prefixes":
        length = dimension(batch.channels, depth, basis)
        return cls(batch, dense_scan, (batch.channels, depth, True), length, True, None, basis)

    def _finish(self, states: Array) -> Array:
        return logarithm(states, self.batch.channels, self.settings[1], self.basis)

    def _finish_pullback(self, bars: Array, scan: Scan, steps: Array) -> Array:
        if not self.basis:
            return bars
        states = scan.forward(steps, self.batch.offsets, True)
        return logarithm_pullback(bars, states, self.batch.channels, self.settings[1], self.basis)
