"""From a path and a partition to the log-signature of each block."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from roughsig._engine.bridge import apply, traceable
from roughsig.algebra.checks import require_words
from roughsig.paths.gate import Batch, Paths, _numbers, as_batch, integer
from roughsig.signatures.operations import OverIntervals

Array = np.ndarray


@traceable
def lift(paths: Paths, degree: int, partition: Any) -> Any:
    """The blocks of `RoughPath.from_path`, in tensor coordinates."""
    batch, degree = as_batch(paths, "path"), integer(degree, "degree")
    if not len(batch):
        raise ValueError("path must hold at least one path")
    segments = batch.lengths - (not batch.degree)
    cuts = _cuts(partition, int(segments.max()))
    require_words(len(batch) * (len(cuts) - 1), batch.channels, degree, 2 * batch.dtype.itemsize)
    ends = batch.offsets[:-1, None] + np.minimum(cuts, segments[:, None])
    if (cuts % 1).any():
        batch, ends = _split(batch, ends)
    starts, stops = (side.ravel().astype(np.int64) for side in (ends[:, :-1], ends[:, 1:]))
    blocks = apply(
        OverIntervals(batch.layout(), starts, stops, degree, "tensor", True), batch.values
    )
    return blocks.reshape(*batch.shape, len(cuts) - 1, blocks.shape[-1])


def _cuts(partition: Any, segments: int) -> Array:
    """Cuts from 0 to `segments`, at least two."""
    if np.ndim(partition) == 0:
        block = min(integer(partition, "partition"), max(segments, 1))
        return np.append(np.arange(0, max(segments, 1), block), segments)
    cuts = np.asarray(_numbers(partition, "partition"), np.float64)
    if cuts.ndim != 1:
        raise ValueError(f"partition must be a number or a sequence, not of shape {cuts.shape}")
    if (wrong := ~((cuts >= 0) & (cuts <= segments))).any():
        k = wrong.argmax()
        raise ValueError(f"partition[{k}] is {cuts[k]:g}, but points run from 0 to {segments}")
    if (wrong := np.diff(cuts) <= 0).any():
        k = wrong.argmax() + 1
        raise ValueError(
            f"partition must increase, but partition[{k}] is {cuts[k]:g}, after {cuts[k - 1]:g}"
        )
    return np.concatenate([[0], cuts[(cuts > 0) & (cuts < segments)], [segments]])


def _split(batch: Batch, ends: Array) -> tuple[Batch, Array]:
    """The batch with its segments split at `ends`, as blocks, and where the ends then are."""
    knots = np.union1d(np.arange(batch.offsets[-1] + 1), ends)
    operation = _Split(batch.layout(), knots[:-1].astype(np.int64), np.diff(knots))
    values, offsets = apply(operation, batch.values), np.searchsorted(knots, batch.offsets)
    split = replace(batch, values=values, offsets=offsets, degree=batch.degree or 1)
    return split, np.searchsorted(knots, ends)


@dataclass(frozen=True, eq=False)
class _Split:
    """Row k is the part `fractions[k]` of segment `index[k]`."""

    batch: Batch
    index: Array
    fractions: Array

    def outputs(self, values: Any) -> list[Any]:
        return [((len(self.index), values.shape[1]), values.dtype)]

    def forward(self, values: Array, *, differentiated: bool) -> list[Array]:
        rows = self.batch.checked(values).values
        if not self.batch.degree:
            rows = np.diff(rows, axis=0, append=rows[-1:])
        return [rows[self.index] * self.fractions[:, None].astype(rows.dtype)]

    def pullback(self, bars: Array, inputs: Any, outputs: Any) -> list[Array]:
        firsts = np.searchsorted(self.index, np.arange(len(inputs[0])))
        total = np.add.reduceat(bars * self.fractions[:, None], firsts)
        return [total if self.batch.degree else -np.diff(total, axis=0, prepend=0)]
