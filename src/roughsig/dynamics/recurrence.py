"""The reservoir's compiled steps, each beside its adjoint. Lanes hold neighbouring units.

Both forms have the field F(z) = sum_i dx_i after(A_i before(z) + b_i), one of `before` and `after`
being the identity. A step from z starts at y = z and runs stages y <- z + keep (y - z) + rate F(y):

    Euler        (keep, rate) = (0, 1)
    Heun         (0, 1), (1/2, 1/2)
    exponential  (0, 1/p), ..., (0, 1/2), (0, 1): Horner's rule for exp, exact for an affine F
"""

import functools
import math
from typing import Any

import numpy as np

from roughsig._engine.compile import compiled, inner
from roughsig._engine.lanes import WIDTH, Number, Pointer, at, scalars, splat
from roughsig._engine.unaligned import read, write
from roughsig._engine.unroll import exp2, maximum, minimum, unrolled
from roughsig.dynamics.draws import Weights

METHODS = ("euler", "heun", "exponential")
EULER, HEUN, EXPONENTIAL = range(3)
MAX_ORDER = 18  # of the exponential on a part of size 1, where 1 / 18! is below rounding


# An activation gives its value and its slope.


@unrolled
def identity(x: Number) -> tuple[Number, Number]:
    return x, 1.0


@unrolled
def sigmoid(x: Number) -> tuple[Number, Number]:
    y = 1.0 / (1.0 + exp2(minimum(x * (-1 / math.log(2)), 100.0)))
    return y, y * (1.0 - y)


@unrolled
def tanh(x: Number) -> tuple[Number, Number]:
    y, slope = sigmoid(x + x)
    return 2.0 * y - 1.0, 4.0 * slope


@unrolled
def relu(x: Number) -> tuple[Number, Number]:
    y = maximum(x, 0.0)
    return y, minimum(y * 1e308, 1.0)


ACTIVATIONS = {f.__name__: f for f in (tanh, sigmoid, relu, identity)}


@inner
def _schedule(method: int, size: float) -> tuple[int, int]:
    """Into how many parts a step of this size is cut, and how many stages each part has."""
    if method != EXPONENTIAL:
        return 1, method + 1
    parts, order = int(size) + 1, 1
    term = size / parts
    while term > 1e-15:  # the error of the derivative
        order += 1
        term *= size / (parts * order)
    return parts, order


@inner
def _stage(method: int, stages: int, k: int) -> tuple[float, float]:
    if method == EXPONENTIAL:
        return 0.0, 1 / (stages - k)
    return (0.5, 0.5) if k else (0.0, 1.0)


@inner
def _increment(points: Any, row: int, dx: Pointer) -> float:
    """Write the step that ends at a row; return the sum of its sizes."""
    total = 0.0
    for i in range(points.shape[1]):
        dx[i] = points[row, i] - points[row - 1, i]
        total += abs(dx[i])
    return total


@inner
def _row(weights: Weights, terms: int, slot: int, source: Pointer) -> Number:
    """Lanes of A_i source + b_i, where slot = vector * channels + i."""
    values, starts = scalars(weights.values), scalars(weights.starts)
    total = read(scalars(weights.biases), slot * WIDTH)
    for term in range(terms):
        index = slot * terms + term
        total += read(values, index * WIDTH) * read(source, starts[index])
    return total


@inner
def _blend(out: Pointer, a: Pointer, share: float, b: Pointer, units: int) -> None:
    """out = a + share (b - a)."""
    for j in range(0, units, WIDTH):
        write(out, j, read(a, j) + share * (read(b, j) - read(a, j)))


@functools.cache
def recurrence(activation: str, inside: bool, one_term: bool) -> tuple[Any, Any]:
    """The compiled run of a reservoir over some paths, and its pullback.

    Each row of `work` holds a state, with room to repeat its first lanes after its last unit.
    Knowing that a matrix has one term saves a fifth of the time.
    """
    phi = ACTIVATIONS[activation]
    before, after = (phi, identity) if inside else (identity, phi)

    @inner
    def activate(weights: Weights, y: Pointer, source: Pointer) -> None:
        for j in range(0, len(weights.initial), WIDTH):
            write(source, j, before(read(y, j))[0])
        if weights.width >= WIDTH:
            write(source, weights.width, read(source, 0))
        else:
            for j in range(WIDTH):
                source[weights.width + j] = source[j]

    @inner
    def step(
        weights: Weights, method: int, size: float, dx: Pointer, z: Pointer, source: Pointer,
        y: Pointer, stride: Any,
    ) -> None:  # fmt: skip
        """Advance z. With a stride, the input of each stage stays behind y as a tape."""
        units, channels = len(weights.initial), weights.starts.shape[1]
        terms = 1 if one_term else weights.starts.shape[2]
        parts, stages = _schedule(method, size)
        for _ in range(parts):
            for j in range(0, units, WIDTH):
                write(y, j, read(z, j))
            for k in range(stages):
                keep, rate = _stage(method, stages, k)
                out = z if k == stages - 1 else at(y, stride)
                activate(weights, y, source)
                for vector in range(units // WIDTH):
                    field, j = splat(0.0), vector * WIDTH
                    for i in range(channels):
                        field += (
                            dx[i] * after(_row(weights, terms, vector * channels + i, source))[0]
                        )
                    start = read(z, j)
                    write(out, j, start + keep * (read(y, j) - start) + rate / parts * field)
                y = at(y, stride)

    @inner
    def stage_adjoint(
        weights: Weights, keep: float, rate: float, dx: Pointer, y: Pointer, source: Pointer,
        g_y: Pointer, g_z: Pointer, g_source: Pointer, g_dx: Pointer,
    ) -> None:  # fmt: skip
        """Carry g_y back through one stage, adding to g_z and to the lanes of g_dx."""
        units, channels = len(weights.initial), weights.starts.shape[1]
        terms = 1 if one_term else weights.starts.shape[2]
        values, starts = scalars(weights.values), scalars(weights.starts)
        activate(weights, y, source)
        for j in range(0, units + WIDTH, WIDTH):
            write(g_source, j, splat(0.0))
        for vector in range(units // WIDTH):
            g = rate * read(g_y, vector * WIDTH)
            for i in range(channels):
                slot = vector * channels + i
                value, slope = after(_row(weights, terms, slot, source))
                write(g_dx, i * WIDTH, read(g_dx, i * WIDTH) + g * value)
                for term in range(slot * terms, (slot + 1) * terms):
                    share = dx[i] * g * slope * read(values, term * WIDTH)
                    write(g_source, starts[term], read(g_source, starts[term]) + share)
        for j in range(WIDTH - 1, -1, -1):
            g_source[j] += g_source[weights.width + j]
            g_source[weights.width + j] = 0.0
        for j in range(0, units, WIDTH):
            g = read(g_y, j)
            write(g_z, j, read(g_z, j) + (1 - keep) * g)
            write(g_y, j, keep * g + before(read(y, j))[1] * read(g_source, j))

    @compiled
    def run(
        weights: Weights, method: int, leak: float, points: Any, offsets: Any, states: Any,
        rows: Any, work: Any, increment: Any, stop: Any,
    ) -> None:  # fmt: skip
        """Advance `states` to the paths' ends, and fill `rows` with every state unless empty."""
        z, y, source, dx = scalars(work[0]), scalars(work[1]), scalars(work[2]), scalars(increment)
        for path in range(len(states)):
            for j in range(weights.width):
                z[j] = states[path, j]
            for row in range(offsets[path], offsets[path + 1]):
                if stop[0]:
                    return
                if row > offsets[path]:
                    if leak:
                        _blend(z, z, leak, scalars(weights.initial), len(weights.initial))
                    size = weights.norm * _increment(points, row, dx)
                    step(weights, method, size, dx, z, source, y, np.int64(0))
                if len(rows):
                    for j in range(weights.width):
                        rows[row, j] = z[j]
            for j in range(weights.width):
                states[path, j] = z[j]

    @compiled
    def pull(
        weights: Weights, method: int, leak: float, points: Any, rows: Any, g_rows: Any,
        g_state: Any, g_points: Any, work: Any, increment: Any, stop: Any,
    ) -> None:  # fmt: skip
        """Carry one path's `g_state` from its end to its start, given the states in `rows`."""
        z, source, g_source = scalars(work[0]), scalars(work[1]), scalars(work[2])
        g_y, g_z, tape = scalars(work[3]), scalars(work[4]), scalars(work[5])
        units, stride, channels = len(weights.initial), work.shape[1], points.shape[1]
        dx, g_dx = scalars(increment), at(scalars(increment), channels)
        for j in range(weights.width):
            g_y[j] = g_state[j]
        for row in range(len(points) - 1, 0, -1):
            if stop[0]:
                return
            for j in range(weights.width):
                z[j] = rows[row - 1, j]
                if len(g_rows):
                    g_y[j] += g_rows[row, j]
            _blend(z, z, leak, scalars(weights.initial), units)
            size = weights.norm * _increment(points, row, dx)
            step(weights, method, size, dx, z, source, tape, stride)
            parts, stages = _schedule(method, size)
            for part in range(parts - 1, -1, -1):
                for k in range(stages - 1, -1, -1):
                    keep, rate = _stage(method, stages, k)
                    y = at(tape, (part * stages + k) * stride)
                    stage_adjoint(
                        weights, keep, rate / parts, dx, y, source, g_y, g_z, g_source, g_dx
                    )
                for j in range(0, units, WIDTH):
                    write(g_y, j, (read(g_y, j) + read(g_z, j)) * (1.0 if part else 1 - leak))
                    write(g_z, j, splat(0.0))
            for i in range(channels):
                total = 0.0
                for lane in range(i * WIDTH, (i + 1) * WIDTH):
                    total += g_dx[lane]
                    g_dx[lane] = 0.0
                g_points[row, i] += total
                g_points[row - 1, i] -= total
        for j in range(weights.width):
            g_state[j] = g_y[j] + (g_rows[0, j] if len(g_rows) else 0.0)

    return run, pull
