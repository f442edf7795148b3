"""The CPU driver of `horner`: it follows a `schedule` over tiles of segments.

The lanes hold either the same word of several runs (`together`), or neighbouring words of one run.
Neither the number of channels nor the depth is compiled in.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from roughsig._engine.compile import compiled, inner
from roughsig._engine.lanes import BYTES, Pointer, at, call, scalars, stack
from roughsig._engine.rules import scratch
from roughsig.signatures.schedule import COLUMN_BYTES, FIELDS
from roughsig.signatures.visits import visit_forward, visit_pullback

Array = np.ndarray

# A plan is these fields, and then the visits. Those from Z to END are places in the workspace,
# which starts with the buffers.
INCREMENTS, GATHER, SCATTER, WIDTH, DEPTH, TILE, Z, STATE, Z_BAR, BAR, MIRROR, END, VISITS = range(
    13
)
_SPANS = BYTES // 2


@inner
def _start(work: Array, plan: Array) -> Pointer:
    """The buffers, with q[empty, r] = 1 / r! in the first, a column for each r."""
    buffers, column, weight = scratch(work), COLUMN_BYTES // work.itemsize, 1.0
    for r in range(plan[DEPTH]):
        weight /= r + 1
        for j in range(column):
            buffers[r * column + j] = weight
    return buffers


@inner
def _segments(
    runs: Array, group: int, t: int, steps: int, d: int, width: int, spans: Pointer
) -> None:
    """Where each lane's segments t..t + steps start, then how many numbers they are."""
    for lane in range(width):
        run = min(group + lane, len(runs) - 1)
        spans[lane] = (runs[run, 1] + t) * d
        spans[width + lane] = max(0, min(steps, runs[run, 0] - t)) * d


@inner
def _rows(runs: Array, group: int, stride: int, length: int, width: int, spans: Pointer) -> None:
    """Where each lane's signature starts, then how many numbers it is."""
    for lane in range(width):
        spans[lane], spans[width + lane] = (
            runs[min(group + lane, len(runs) - 1), 2] * stride,
            length,
        )


@functools.cache
def sweeps(together: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The sweep and its pullback.

    A row of `runs` is a number of segments, a first row of `values` and a row of the signatures;
    the longest come first. Spare lanes repeat the last run. The plan says how to get increments
    from `values`.
    """

    @compiled
    def forward(out: Array, values: Array, runs: Array, plan: Array, resume: bool) -> Any:
        """Put each run before its row of `out`, or before nothing unless `resume`."""
        work = np.zeros(plan[END] + BYTES, out.dtype)
        width, tile, d, length = plan[WIDTH], plan[TILE], values.shape[1], out.shape[1]
        buffers, spans = _start(work, plan), stack(scalars(runs), _SPANS)
        z, state = at(buffers, plan[Z]), at(buffers, plan[STATE])
        for group in range(0, len(runs), width):
            if not together:
                state = at(scalars(out), runs[group, 2] * length)
            elif resume:
                _rows(runs, group, length, length, width, spans)
                call(plan[GATHER], (state, length, scalars(out), spans, 0, 0))
            kept, longest = int(resume), runs[group, 0]
            last = max(longest - 1, 0) // tile * tile
            onward = runs[min(group + width, len(runs) - 1), 1] - runs[group, 1] + last
            for t in range(last, -1, -tile):
                steps, ahead = min(tile, longest - t), (-tile if t else onward) * d
                _segments(runs, group, t, steps, d, width, spans)
                call(plan[INCREMENTS], (z, steps * d, scalars(values), spans, ahead, d))
                for v in range(VISITS, len(plan), FIELDS):
                    visit_forward(
                        at(scalars(plan), v), (buffers, z, d, steps), together, state, kept
                    )
                kept = 1
            if together:
                _rows(runs, group, length, length, width, spans)
                call(plan[SCATTER], (state, length, scalars(out), spans, width * length))
        return work[0]  # which keeps it alive until here

    @compiled
    def pullback(
        out: Array, bars: Array, lower: Array, values: Array, runs: Array, plan: Array, resume: bool
    ) -> Any:
        """Write to `out` the gradient in each segment, from `bars`, that in the signatures.

        `lower` holds the signatures less their top level. Both are used up or, if `resume`, left
        as they stand after the runs.
        """
        work, lanes = np.zeros(plan[END] + BYTES, out.dtype), BYTES // out.itemsize
        width, tile, d = plan[WIDTH], plan[TILE], values.shape[1]
        length, below = bars.shape[1], lower.shape[1]
        buffers, spans = _start(work, plan), stack(scalars(runs), _SPANS)
        z, state = at(buffers, plan[Z]), at(buffers, plan[STATE])
        z_bar, bar = at(buffers, plan[Z_BAR]), at(buffers, plan[BAR])
        for group in range(0, len(runs), width):
            if together:
                _rows(runs, group, length, length, width, spans)
                call(plan[GATHER], (bar, length, scalars(bars), spans, width * length, 0))
                _rows(runs, group, below, below, width, spans)
                call(plan[GATHER], (state, below, scalars(lower), spans, width * below, 0))
            else:
                bar = at(scalars(bars), runs[group, 2] * length)
                state = at(scalars(lower), runs[group, 2] * below)
            back, longest = (bar, z_bar, plan[MIRROR]), runs[group, 0]
            for t in range(0, longest, tile):
                steps = min(tile, longest - t)
                _segments(runs, group, t, steps, d, width, spans)
                call(plan[INCREMENTS], (z, steps * d, scalars(values), spans, tile * d, d))
                for j in range(steps * d * lanes):
                    z_bar[j] = 0
                for v in range(VISITS, len(plan), FIELDS):
                    visit_pullback(
                        at(scalars(plan), v), (buffers, z, d, steps), together, state, back
                    )
                if not together:
                    for j in range(steps * d):
                        total = z_bar[j * lanes]
                        for lane in range(1, lanes):
                            total += z_bar[j * lanes + lane]
                        z_bar[j] = total
                call(plan[SCATTER], (z_bar, steps * d, scalars(out), spans, tile * d))
            if together and resume:
                _rows(runs, group, length, below, width, spans)
                call(plan[SCATTER], (bar, below, scalars(bars), spans, 0))
                _rows(runs, group, below, below, width, spans)
                call(plan[SCATTER], (state, below, scalars(lower), spans, 0))
        return work[0]

    return forward, pullback
