"""Solving lists of pairs on a GPU: the shapes of tiles, their memory, and the order of launches."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from roughsig._engine.cuda import DeviceArray
from roughsig._engine.cuda_rows import transposed
from roughsig.kernels.cells import levels, scalar, tensor
from roughsig.kernels.cuda import sources, sweep
from roughsig.kernels.cuda.tiles import QUAD, Wave
from roughsig.kernels.schedule import Lifted, Solved
from roughsig.kernels.sources import Differences
from roughsig.kernels.tile import Rule

LANES = 32  # threads a tile, at the most
BLOCK = 64
DEPTH = 4  # rows of a tile for each thread. Past 128 x 128 cells, an edge could outgrow a float.
SCRATCH_PENALTY = 12  # how much slower a multiply-add is in scratch memory than in registers
_SECONDS_PER_OPERATION = 1.5e-13
_LAUNCH_SECONDS = 1e-4


@functools.lru_cache(64)
def _compiled(rule: Any) -> tuple[tuple[Any, ...], int, int, bool, tuple[float, ...]]:
    """A rule's kernels, a thread's columns and rows, whether it is small, and its parameters."""
    if isinstance(rule, scalar.ScalarRule):
        owned = QUAD if rule.order <= 6 else 2
        fixed = sweep.Sizes(*rule.edges, rule.tape, 0)
        found = sweep.kernels(scalar._routines(rule.order), fixed, owned, DEPTH, BLOCK)
        return found, owned, DEPTH, True, ()
    numbers: tuple[float, ...]
    if isinstance(rule, tensor.TensorRule):
        routines, numbers = tensor._routines(rule.channels), (rule.order,)
    else:
        routines, numbers = levels._routines(rule.order), (len(rule.weights) - 1, *rule.weights)
    return sweep.kernels(routines, None, 1, 2, BLOCK), 1, 2, False, numbers


def blocks_cost(rule: Rule, cells: float, most: float, segments: np.ndarray) -> float:
    """Of the block route, in the multiply-adds of a fine grid. `most` is of blocks in a path."""
    waiting = 3e-3 + 3e-7 * segments.max() + 1e-8 * segments.sum() + 6 * most * rule.cost * 1e-8
    return float(SCRATCH_PENALTY * cells * rule.cost + waiting / _SECONDS_PER_OPERATION)


def _even(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal parts of at most `most`, rounded up to a multiple."""
    return -(-total // (-(-total // max(most, 1)) * multiple)) * multiple


class Job:
    """Some pairs of one `Lifted` under one rule."""

    def __init__(self, lifted: Any, rule: Any, i: np.ndarray, j: np.ndarray) -> None:
        self.lifted, source = lifted, lifted.source
        self.device = device = lifted.steps.device
        self.sweeps, self.owned, self.depth, self.small, numbers = _compiled(rule)
        width, weights, readout = lifted.steps.shape[1], [0.0, 1.0], rule.readout()
        self.sources = sources.kernels(None, False, True)
        if isinstance(source, Differences):
            weights, even = [source.shape, *source.weights], len(set(source.weights)) == 1
            self.sources = sources.kernels(source.profile, source.radial, even)
        adds = isinstance(rule, tensor.TensorRule)
        self.sizes = sweep.Sizes._make((*rule.edges, rule.tape, width * adds))
        self.seconds = lifted.cost(rule) * _SECONDS_PER_OPERATION
        self.seconds *= 1 if self.small else SCRATCH_PENALTY

        order, self.groups = _groups(lifted.counts, i, j)
        table = np.empty((3, len(i)), np.int32)
        table[:] = (i, j, np.arange(len(i))) if order is None else (i[order], j[order], order)
        self.pairs, self.offsets, self.weights, self.numbers, self.readout = device.upload_all(
            table, lifted.offsets, np.array(weights), np.array(numbers, float), readout
        )
        self.steps = transposed(lifted.steps)

    def run(self, border: float, out: DeviceArray, diagonal: DeviceArray) -> None:
        for group in self.groups:
            tiling = _Tiling(self, *group, backward=False)
            for first, count in tiling.chunks():
                for wave in tiling.waves(first, count, range(tiling.diagonals)):
                    tiling.forward(wave, border, out, diagonal)

    def pull(self, seeds: DeviceArray) -> DeviceArray:
        gradient, nothing = self.device.zeros(self.steps.shape), self.device.empty((0, 0))
        for group in self.groups:
            tiling = _Tiling(self, *group, backward=True)
            for first, count in tiling.chunks():
                for wave in tiling.waves(first, count, range(tiling.diagonals - 1)):
                    tiling.forward(wave, 1.0, nothing, nothing.reshape(0))
                for wave in tiling.waves(first, count, range(tiling.diagonals)[::-1]):
                    tiling.backward(wave, seeds, gradient)
        return transposed(gradient)


def _groups(
    counts: np.ndarray, i: np.ndarray, j: np.ndarray
) -> tuple[np.ndarray | None, list[tuple[int, int, int, int]]]:
    """An order that puts grids of like shape together; each group's pairs, rows and columns."""
    longest = int(counts.max())
    if longest <= max(1.3 * counts.min(), 4 * QUAD):
        return None, [(0, len(i), longest, longest)]
    classes = np.ceil(np.log2(np.maximum(counts, 4 * QUAD) / longest)).astype(np.int16)
    keys = classes[i] * 64 + classes[j]
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-(1 << 14)))
    shapes = (np.maximum.reduceat(counts[paths[order]], firsts).tolist() for paths in (j, i))
    return order, list(zip(firsts.tolist(), [*firsts[1:].tolist(), len(i)], *shapes))


class _Tiling:
    """Pairs of like shape, and the memory that their launches share."""

    def __init__(
        self, job: Job, first: int, end: int, all_rows: int, all_columns: int, backward: bool
    ) -> None:
        self.job, self.first, self.end, device, sizes = job, first, end, job.device, job.sizes
        widest = max(all_columns, min(-(-all_rows // job.depth), LANES) * job.owned)
        self.columns = columns = _even(widest, LANES * job.owned, QUAD)
        lanes = columns // job.owned
        self.rows = _even(all_rows, lanes * job.depth)
        self.down, self.across = -(-all_rows // self.rows), -(-all_columns // columns)
        self.diagonals, self.slots = self.down + self.across - 1, BLOCK // lanes

        # Records of edges, for each pair. The pullback keeps those of every tile.
        row_record, column_record = 1 + self.rows * sizes.row_edge, 1 + columns * sizes.column_edge
        records = [
            (self.down * (self.across > 1), self.across if backward else 1, row_record),
            (self.across * (self.down > 1), self.down if backward else 1, column_record),
        ]
        records += [(count * backward, 1, size) for count, _, size in records]
        size = 8 * sum(map(math.prod, records))
        device.require(size, "this gradient", "use shorter paths or a larger tol")
        self.chunk = _even(end - first, device.workspace // 4 // max(size, 1))
        self.records = [device.empty((self.chunk * count, *rest)) for count, *rest in records]

        # Scratch, for each block.
        self.strips = -(-(self.rows + columns // QUAD - 1) // sources.STRIP)
        edges, large = sizes.row_edge + job.owned * sizes.column_edge, not job.small
        extra = backward * sizes.width
        shapes = [
            (self.slots, self.strips * sources.STRIP * columns),
            (large, sizes.row_edge + extra, BLOCK * job.depth),
            (large, sizes.column_edge + (1 + backward) * sizes.work + extra, BLOCK),
            (backward, self.rows + lanes - 1, edges, BLOCK),
            (backward * self.slots, self.rows, columns),
        ]
        size = 8 * sum(map(math.prod, shapes))
        device.require(size, "a tile of these blocks", "lower the degree")
        blocks = -(-self.chunk * min(self.down, self.across) // self.slots)
        self.blocks = _even(blocks, device.workspace * 3 // 4 // size)
        self.c, self.by_row, self.by_thread, self.tapes, self.c_bars = (
            device.empty((self.blocks * count, *rest)) for count, *rest in shapes
        )

    def chunks(self) -> Iterator[tuple[int, int]]:
        for first in range(self.first, self.end, self.chunk):
            yield first, min(self.chunk, self.end - first)

    def waves(self, first_pair: int, pairs: int, diagonals: range) -> Iterator[Wave]:
        shape = self.rows, self.columns, self.down, self.across, self.job.lifted.source.overlap
        for diagonal in diagonals:
            top = max(diagonal - self.across + 1, 0)
            span = min(diagonal + 1, self.down) - top
            most = _even(pairs * span, self.blocks * self.slots)
            for first in range(0, pairs * span, most):
                count = min(most, pairs * span - first)
                yield Wave(diagonal, top, span, first, count, first_pair, *shape)
                seconds = count * self.rows * self.columns * self.job.seconds
                self.job.device.pace(seconds + _LAUNCH_SECONDS)

    def _sweep(self, wave: Wave, backward: bool, *rest: Any) -> None:
        job, launch = self.job, self.job.device.launch
        tiles = wave, job.pairs, job.offsets, job.steps
        threads = wave.tiles * self.strips * (self.columns // QUAD)
        launch(job.sources[0], threads, 2 * BLOCK, *tiles, job.weights, self.c)
        launch(
            job.sweeps[backward], -(-wave.tiles // self.slots) * BLOCK, BLOCK, *tiles, self.c,
            job.sizes, job.numbers, *self.records[:2], self.by_row, self.by_thread, job.readout,
            *rest,
        )  # fmt: skip

    def forward(self, wave: Wave, border: float, out: DeviceArray, diagonal: DeviceArray) -> None:
        self._sweep(wave, False, border, out, diagonal)

    def backward(self, wave: Wave, seeds: DeviceArray, gradient: DeviceArray) -> None:
        job, side = self.job, sources.SIDE
        self._sweep(wave, True, *self.records[2:], seeds, self.tapes, self.c_bars, gradient)
        squares = math.prod(-(-(n + wave.overlap) // side) for n in (self.rows, self.columns))
        job.device.launch(
            job.sources[1], wave.tiles * squares * 2 * side, 2 * side, wave, job.pairs, job.offsets,
            job.steps, job.steps.reshape(-1), job.weights, self.c_bars, gradient,
        )  # fmt: skip


def solve(
    lifted: Lifted, rule: Rule, i: np.ndarray, j: np.ndarray, border: float = 1.0,
    watch: bool = False,
) -> Solved:  # fmt: skip
    """As `kernels.schedule.solve`, for steps on a device."""
    job = Job(lifted, rule, i, j)
    width = len(job.readout) + 2
    size = len(i) * width
    memory = job.device.zeros((size + len(lifted.steps) * watch,))
    job.run(float(border), memory[:size].reshape(len(i), width), memory[size:])
    found = np.asarray(memory)
    out = found[:size].reshape(len(i), width)
    return Solved(
        out[:, :-2], out[:, -2], out[: len(i) * watch, -1] + math.log2(border), found[size:]
    )


def solve_pullback(
    lifted: Lifted, rule: Rule, i: np.ndarray, j: np.ndarray, seeds: Any
) -> DeviceArray:
    """As `kernels.schedule.solve_pullback`. The seeds may be on the device, and the gradient is."""
    job = Job(lifted, rule, i, j)
    return job.pull(job.device.upload(seeds))
