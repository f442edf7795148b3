"""A recurrence on windows of inputs and outputs, compiled with one run in each lane.

Row t of a run's signals holds the input u_t and the previous output y_(t-1). From the last `window`
rows z, and their values c = clip(z) inside the fence,

    y_t = clip(W . [c, signature(0, (time, c)), 1] + B . (z - c))

so that beyond the fence, where no data were seen, the polynomial gives way to the linear model B.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from roughsig._engine.compile import compiled, inner
from roughsig._engine.lanes import WIDTH, Pointer, aligned, at, scalars, splat, view
from roughsig.algebra import tensors
from roughsig.algebra.tensors import multiply, multiply_pullback

FREE, FEATURES, SENSITIVITIES = range(3)


class Structure(NamedTuple):
    """All of a model but W. A depth of 1 has no signature, which would repeat the lags."""

    window: int
    depth: int
    fence: np.ndarray  # (2, channels)
    limits: np.ndarray  # (2, outputs), at which the outputs saturate
    linear: np.ndarray  # B, (lags, outputs)

    @property
    def size(self) -> int:
        return feature_count(self.window, self.depth, self.fence.shape[1])


def feature_count(window: int, depth: int, channels: int) -> int:
    return window * channels + (depth > 1) * tensors.size(channels + 1, depth) + 1


def run(model: Structure, weights: np.ndarray, signals: np.ndarray, mode: int = FREE) -> Any:
    """Outputs (runs, steps, outputs) from weights (runs, size, outputs) and signals.

    `signals` is (runs, window + steps, channels). In a FREE run only the outputs in its first
    window are read. SENSITIVITIES also gives their derivatives in W, (runs, steps, outputs,
    outputs * size). FEATURES gives only the features of the true signals, (runs, steps, size).
    """
    (runs, rows, channels), outputs = signals.shape, model.limits.shape[1]
    steps, depth = rows - model.window, model.depth * (model.depth > 1)
    sizes = np.array([tensors.size(channels + 1, k) for k in range(depth + 1)])
    factors = np.array(tensors.taylor("exp", depth))
    z, w = _in_lanes(signals), _in_lanes(weights.swapaxes(1, 2))
    row = [(0,), (model.size,), (outputs, outputs * model.size)][mode]
    out = np.empty((runs, steps, math.prod(row)))
    ring = aligned((model.window + 1, math.prod(row), WIDTH))
    work = aligned((2, (model.window + 1) * (depth + 1) * (sizes[-1] + channels + 1), WIDTH))
    vectors = aligned((3, model.size + channels, WIDTH))
    work.fill(0.0)
    for group, first in enumerate(range(0, runs, WIDTH)):
        own = out[first : first + WIDTH]
        _sweep(model, sizes, factors, w[group], z[group], mode, own, ring, work, vectors)
    found = np.moveaxis(z[:, model.window :, -outputs:], -1, 1).reshape(-1, steps, outputs)[:runs]
    extra = out.reshape(runs, steps, *row)
    return [found, extra, (found, extra)][mode]


def _in_lanes(array: np.ndarray) -> np.ndarray:
    packed = aligned((-(-len(array) // WIDTH), *array.shape[1:], WIDTH))
    index = np.arange(len(packed) * WIDTH).reshape(-1, WIDTH) % len(array)
    packed[...] = np.moveaxis(array[index], 1, -1)
    return packed


@inner
def _signature(window: int, d: int, sizes: Any, c: Any, lags: Pointer, tape: Pointer) -> None:
    """Put the segments in front one by one: r_k = c_k (1 + S) + x r_(k+1), and then S = r_0.

    The tape has a page for each point: its segment x and the stages r_k. The last page is zero.
    """
    depth, line = len(sizes) - 1, sizes[-1]
    page = d + depth * line
    for j in range(window - 1, -1, -1):
        x = at(tape, j * page)
        x[0] = splat(1 / (window - 1) if j else 0.0)
        for i in range(j * (d - 1), (j + 1) * (d - 1)):
            x[1 + i - j * (d - 1)] = lags[i] - lags[i - d + 1] if j else lags[i]
        for k in range(depth - 1, -1, -1):
            r, n = at(x, d + k * line), sizes[depth - k]
            for w in range(n):
                r[w] = c[k] * x[page + d + w]
            multiply(r, n, x, d, c[k + 1], at(r, line), sizes[depth - k - 1], d)


@inner
def _signature_pullback(
    window: int, d: int, sizes: Any, c: Any, tape: Pointer, bars: Pointer, lags_bar: Pointer
) -> None:
    """Add to `lags_bar`, from a tape of cotangents that is zero but for the first page's r_0."""
    depth, line = len(sizes) - 1, sizes[-1]
    page = d + depth * line
    for j in range(window):
        x, x_bar = at(tape, j * page), at(bars, j * page)
        for k in range(depth):
            bar, n, below = at(x_bar, d + k * line), sizes[depth - k], sizes[depth - k - 1]
            later = at(x, d + (k + 1) * line)
            multiply_pullback(bar, n, x, d, c[k + 1], later, below, d, x_bar, at(bar, line))
            for w in range(n):
                x_bar[page + d + w] += c[k] * bar[w]
                bar[w] = splat(0.0)
        for i in range(d - 1):
            lags_bar[j * (d - 1) + i] += x_bar[1 + i]
            if j:
                lags_bar[(j - 1) * (d - 1) + i] -= x_bar[1 + i]
            x_bar[1 + i] = splat(0.0)


@inner
def _unchanged(clipped: Any, value: Any) -> Any:
    """The slope of a clip: 1 where it changed nothing, else 0."""
    return max(1.0 - 1e300 * max(clipped - value, value - clipped), 0.0)


@inner
def _unpack(row: Pointer, out: Any, t: int) -> None:
    numbers = scalars(row)
    for lane in range(len(out)):
        for k in range(out.shape[2]):
            out[lane, t, k] = numbers[k * WIDTH + lane]


@compiled
def _sweep(
    model: Structure, sizes: Any, c: Any, weights: Any, signals: Any, mode: int, out: Any,
    ring: Any, work: Any, vectors: Any,
) -> None:  # fmt: skip
    """`ring` keeps the sensitivities of the last window of outputs."""
    window, channels, (outputs, size, _) = model.window, signals.shape[1], weights.shape
    lags, inputs, line, d = window * channels, channels - outputs, sizes[-1], channels + 1
    tape, bars, count = view(work[0]), view(work[1]), outputs * size
    features, excess, slopes = view(vectors[0]), view(vectors[1]), view(vectors[2])
    features[size - 1] = splat(1.0)
    for t in range(len(signals) - window):
        z, row = at(view(signals), t * channels), at(view(ring), t % len(ring) * ring.shape[1])
        for j in range(window):
            for i in range(channels):
                k = j * channels + i
                features[k] = min(max(z[k], model.fence[0, i]), model.fence[1, i])
                excess[k] = z[k] - features[k]
        if line:
            _signature(window, d, sizes, c, features, tape)
        for k in range(line):
            features[lags + k] = tape[d + k]
        for o in range(outputs * (mode != FEATURES)):
            w, y = at(view(weights), o * size), splat(0.0)
            for k in range(size):
                y += w[k] * features[k]
            for k in range(lags):
                y += model.linear[k, o] * excess[k]
            z[lags + inputs + o] = min(max(y, model.limits[0, o]), model.limits[1, o])
            if mode == FREE:
                continue

            # dy_t / dW = features + the sum over past outputs of (dy_t / dy_s) dy_s / dW.
            for k in range(lags):
                slopes[k] = w[k]
            if line:
                for k in range(line):
                    bars[d + k] = w[lags + k]
                _signature_pullback(window, d, sizes, c, tape, bars, slopes)
            into, moving = at(row, o * count), _unchanged(z[lags + inputs + o], y)
            for k in range(count):
                into[k] = splat(0.0)
            for k in range(size):
                into[o * size + k] = moving * features[k]
            for back in range(1, min(window, t) + 1):
                for i in range(outputs):
                    k = (window - back) * channels + inputs + i
                    past = at(view(ring), ((t - back) % len(ring) * outputs + i) * count)
                    inside = _unchanged(features[k], z[k])
                    slope = moving * (inside * slopes[k] + (1.0 - inside) * model.linear[k, o])
                    for p in range(count):
                        into[p] += slope * past[p]
        _unpack(features if mode == FEATURES else row, out, t)
