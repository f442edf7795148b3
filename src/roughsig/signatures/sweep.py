"""The CPU driver of `horner`: it follows a `schedule` over tiles of segments.

The lanes hold either the same word of several runs (`together`), or neighbouring words of one run.
Neither the number of channels nor the depth is compiled in.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from roughsig._engine.compile import compiled, inner
from roughsig._engine.interleave import gather, scatter
from roughsig._engine.lanes import Pointer, at, scalars, stack
from roughsig.signatures.schedule import FIELDS
from roughsig.signatures.visits import visit_forward, visit_pullback

Array = np.ndarray


@inner
def _spans(runs: Array, group: int, t: int, steps: int, d: int, width: int, spans: Pointer) -> None:
    """Where each lane's segments t..t + steps start, then how many numbers they are."""
    for lane in range(width):
        run = min(group + lane, len(runs) - 1)
        spans[lane] = (runs[run, 0] + t) * d
        spans[width + lane] = max(0, min(steps, runs[run, 1] - t)) * d * (group + lane == run)


@inner
def _rows(runs: Array, group: int, stride: int, length: int, width: int, spans: Pointer) -> None:
    """Where each lane's signature starts, then how many numbers it is."""
    for lane in range(width):
        run = min(group + lane, len(runs) - 1)
        spans[lane], spans[width + lane] = runs[run, 2] * stride, length * (group + lane == run)


@functools.cache
def sweeps(width: int, lanes: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """The sweep and its pullback, for `width` runs at once: 1, or the number of `lanes`.

    A row of `runs` is a first row of `values`, a number of segments and a row of the signatures;
    the longest of each group comes first. `values` are points if `lag` is their number of channels,
    or increments if it is 0. `work` starts with the buffers, and `room` says where the rest lies.
    """
    together, spare = int(width > 1), 2 * width

    @inner
    def increments(z: Pointer, count: int, values: Array, lag: int, spans: Pointer) -> None:
        source, weight = scalars(values), values.dtype.type(lag > 0)
        if together:
            gather(z, count, source, spans, at(spans, width), lag, weight)
        else:
            for j in range(count):
                z[j] = source[spans[0] + j + lag] - weight * source[spans[0] + j]

    @compiled
    def forward(
        out: Array, values: Array, lag: int, runs: Array, visits: Array, work: Array, room: Any,
        resume: bool,
    ) -> None:  # fmt: skip
        """Put each run before its row of `out`, or before nothing unless `resume`."""
        (tile, z_at, state_at), d, length = room, values.shape[1], out.shape[1]
        buffers, spans = scalars(work), stack(scalars(runs), spare)
        z, state = at(buffers, z_at), at(buffers, state_at)
        for group in range(0, len(runs), width):
            if not together:
                state = at(scalars(out), runs[group, 2] * length)
            elif resume:
                _rows(runs, group, length, length, width, spans)
                gather(state, length, scalars(out), spans, at(spans, width))
            kept, longest = int(resume), runs[group, 1]
            for t in range(max(longest - 1, 0) // tile * tile, -1, -tile):
                steps = min(tile, longest - t)
                _spans(runs, group, t, steps, d, width, spans)
                increments(z, steps * d, values, lag, spans)
                for v in range(len(visits)):
                    row = at(scalars(visits), v * FIELDS)
                    visit_forward(row, (buffers, z, d, steps), together, state, kept)
                kept = 1
            if together:
                _rows(runs, group, length, length, width, spans)
                scatter(state, length, scalars(out), spans, at(spans, width))

    @compiled
    def pullback(
        out: Array, bars: Array, lower: Array, values: Array, lag: int, runs: Array, visits: Array,
        work: Array, room: Any, resume: bool,
    ) -> None:  # fmt: skip
        """Write to `out` the gradient in each segment, from `bars`, that in the signatures.

        `lower` holds the signatures less their top level. Both are used up or, if `resume`, left
        as they stand after the runs.
        """
        (tile, z_at, state_at, z_bar_at, bar_at, mirror), d = room, values.shape[1]
        buffers, spans = scalars(work), stack(scalars(runs), spare)
        z, state, counts = at(buffers, z_at), at(buffers, state_at), at(spans, width)
        z_bar, bar, length, below = (
            at(buffers, z_bar_at),
            at(buffers, bar_at),
            bars.shape[1],
            lower.shape[1],
        )
        for group in range(0, len(runs), width):
            if together:
                _rows(runs, group, length, length, width, spans)
                gather(bar, length, scalars(bars), spans, counts)
                _rows(runs, group, below, below, width, spans)
                gather(state, below, scalars(lower), spans, counts)
            else:
                bar = at(scalars(bars), runs[group, 2] * length)
                state = at(scalars(lower), runs[group, 2] * below)
            back, longest = (bar, z_bar, mirror), runs[group, 1]
            for t in range(0, longest, tile):
                steps = min(tile, longest - t)
                _spans(runs, group, t, steps, d, width, spans)
                increments(z, steps * d, values, lag, spans)
                for j in range(steps * d * lanes):
                    z_bar[j] = 0
                for v in range(len(visits)):
                    row = at(scalars(visits), v * FIELDS)
                    visit_pullback(row, (buffers, z, d, steps), together, state, back)
                if together:
                    scatter(z_bar, steps * d, scalars(out), spans, counts)
                else:
                    for j in range(steps * d):
                        total = z_bar[j * lanes]
                        for lane in range(1, lanes):
                            total += z_bar[j * lanes + lane]
                        scalars(out)[spans[0] + j] = total
            if together and resume:
                _rows(runs, group, length, below, width, spans)
                scatter(bar, below, scalars(bars), spans, counts)
                _rows(runs, group, below, below, width, spans)
                scatter(state, below, scalars(lower), spans, counts)

    return forward, pullback
