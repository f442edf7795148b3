"""The truncated tensor algebra on NumPy arrays, each operation beside its pullback.

A tensor is a flat row of levels 1..depth, and leading axes broadcast. Its level 0 is implied: 1 for
a signature, 0 for a logarithm. Nothing here checks its input.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.extending import intrinsic

from roughsig._engine import interleave
from roughsig._engine.compile import compiled, inner
from roughsig._engine.interleave import numbers, rowwise
from roughsig._engine.lanes import Number, Pointer, at, scalars

Array = np.ndarray


def size(channels: int, depth: int) -> int:
    """The number of words of lengths 1..depth."""
    return depth if channels == 1 else (channels ** (depth + 1) - channels) // (channels - 1)


def depth_of(length: int, channels: int) -> int:
    """The least depth whose `size` is at least this length."""
    depth = length if channels == 1 else 0
    while size(channels, depth) < length:
        depth += 1
    return depth


@compiled
def finite(x: Array) -> bool:
    """Whether a contiguous array is all finite. Unlike NumPy's test, this needs no array of answers."""
    found, entries = 0, scalars(x)
    for j in range(x.size):
        found += entries[j] - entries[j] != 0
    return found == 0


@intrinsic
def _sum(_: Any, total: Any, term: Any) -> Any:
    """An addition that may be reordered, so that a dot product fills the lanes."""
    return term(term, term), lambda _, builder, __, args: builder.fadd(
        *args, flags=["reassoc", "contract"]
    )


@inner
def multiply(
    out: Pointer, length: int, x: Pointer, xs: int, unit: Number, y: Pointer, ys: int, d: int
) -> None:
    """out += x (unit + y), that is out[uv] += x[u] y[v], for rows of `length`, `xs` and `ys`."""
    for w in range(min(xs, length)):
        out[w] += unit * x[w]
    i, m = 0, d  # the start and the size of a level of x; j and n of y; k of out
    while i < xs:
        j, n, k = 0, d, i + m
        while j < ys and k < length:
            left, right, into = at(x, i), at(y, j), at(out, k)
            if n >= min(m, 8):  # the longer loop goes inside
                for u in range(m):
                    factor = left[u]
                    for v in range(n):
                        into[u * n + v] += factor * right[v]
            else:
                for v in range(n):
                    factor = right[v]
                    for u in range(m):
                        into[u * n + v] += left[u] * factor
            j, n, k = j + n, n * d, k + m * n
        i, m = i + m, m * d


@inner
def multiply_pullback(
    bar: Pointer, length: int, x: Pointer, xs: int, unit: Number, y: Pointer, ys: int, d: int,
    x_bar: Pointer, y_bar: Pointer,
) -> None:  # fmt: skip
    """x_bar[u] += bar[uv] y[v] and y_bar[v] += x[u] bar[uv]: the two adjoints of `multiply`."""
    for w in range(min(xs, length)):
        x_bar[w] += unit * bar[w]
    i, m = 0, d
    while i < xs:
        j, n, k = 0, d, i + m
        while j < ys and k < length:
            for u in range(m):
                factor, total, row = x[i + u], x_bar[i + u], at(bar, k + u * n)
                for v in range(n):
                    total = _sum(total, row[v] * y[j + v])
                    y_bar[j + v] += factor * row[v]
                x_bar[i + u] = total
            j, n, k = j + n, n * d, k + m * n
        i, m = i + m, m * d


@compiled
def _multiply_rows(out: Array, scale: Any, s: Array, x: Array, unit: Any, y: Array, d: int) -> None:
    """out = scale s + x (unit + y), for each row of packed arrays."""
    length, ss, xs, ys = out.shape[1], s.shape[1], x.shape[1], y.shape[1]
    for row in range(len(out)):
        into, start = at(numbers(out), row * length), at(numbers(s), row * ss)
        for w in range(min(ss, length)):
            into[w] = scale * start[w]
        multiply(into, length, at(numbers(x), row * xs), xs, unit, at(numbers(y), row * ys), ys, d)


@compiled
def _adjoint_rows(bar: Array, x: Array, unit: Any, y: Array, d: int, xb: Array, yb: Array) -> None:
    length, xs, ys = bar.shape[1], x.shape[1], y.shape[1]
    for row in range(len(bar)):
        i, j = row * xs, row * ys
        multiply_pullback(
            at(numbers(bar), row * length), length, at(numbers(x), i), xs, unit,
            at(numbers(y), j), ys, d, at(numbers(xb), i), at(numbers(yb), j),
        )  # fmt: skip


def _step(length: int, scale: float, s: Array, x: Array, unit: float, y: Array, d: int) -> Array:
    out = (interleave.empty if s.shape[1] >= length else interleave.zeros)(x, length)
    _multiply_rows(out, x.dtype.type(scale), s, x, x.dtype.type(unit), y, d)
    return out


def _adjoints(bar: Array, x: Array, unit: float, y: Array, d: int, x_bar: Array) -> Array:
    y_bar = interleave.zeros(y, y.shape[1])
    _adjoint_rows(bar, x, x.dtype.type(unit), y, d, x_bar, y_bar)
    return y_bar


def horner(c: Sequence[float], x: Array, s: Array, d: int) -> list[Array]:
    """The stages r_k = c_k (1 + s) + x r_(k+1) of Horner's rule, on packed arrays.

    r_0 is the sum of c_k x^k (1 + s), to the depth len(c) - 1. Stage k needs k levels fewer.
    """
    depth, stages = len(c) - 1, [interleave.empty(x, 0)]
    for k in range(depth - 1, -1, -1):
        stages.insert(0, _step(size(d, depth - k), c[k], s, x, c[k + 1], stages[0], d))
    return stages


def horner_pullback(
    bar: Array, c: Sequence[float], x: Array, s: Array, d: int
) -> tuple[Array, Array]:
    """The gradients of <bar, r_0> in x and s."""
    x_bar, s_bar = interleave.zeros(x, x.shape[1]), interleave.zeros(s, s.shape[1])
    for k, stage in enumerate(horner(c, x, s, d)[1:]):
        s_bar[:, : bar.shape[1]] += c[k] * bar[:, : s.shape[1]]
        bar = _adjoints(bar, x, c[k + 1], stage, d, x_bar)
    return x_bar, s_bar


@functools.cache
def taylor(function: str, depth: int) -> tuple[float, ...]:
    """The coefficients of exp(x), log(1 + x) or 1 / (1 + x)."""
    k = np.arange(1.0, depth + 1)
    tails = {"exp": np.cumprod(1 / k), "log": -((-1) ** k) / k, "inverse": (-1) ** k}
    return (float(function != "log"), *tails[function].tolist())


def series(function: str, x: Array, channels: int, depth: int | None = None) -> Array:
    """A function known to `taylor`, to the depth of x unless another is given."""
    depth = depth or depth_of(x.shape[-1], channels)
    c, length = taylor(function, depth), size(channels, depth)

    def rule(x: Array) -> list[Array]:
        return horner(c, x, interleave.empty(x, 0), channels)[:1]

    return rowwise(rule, [x], [length], 2 * depth * length)[0]


def series_pullback(function: str, cotangent: Array, x: Array, channels: int) -> Array:
    depth = depth_of(cotangent.shape[-1], channels)

    def rule(bar: Array, x: Array) -> Sequence[Array]:
        return horner_pullback(bar, taylor(function, depth), x, interleave.empty(x, 0), channels)

    return rowwise(rule, [cotangent, x], [x.shape[-1]], 6 * depth * cotangent.shape[-1])[0]


def exp(x: Array, channels: int, depth: int | None = None) -> Array:
    """exp(x), less its leading 1."""
    return series("exp", x, channels, depth)


def log(s: Array, channels: int) -> Array:
    """log(1 + s)."""
    return series("log", s, channels)


def log_pullback(cotangent: Array, s: Array, channels: int) -> Array:
    return series_pullback("log", cotangent, s, channels)


def product(a: Array, b: Array, channels: int, unit: float = 1.0) -> Array:
    """(unit + a)(unit + b) without level 0: Chen's product, or with `unit=0` the bare one."""
    length = max(a.shape[-1], b.shape[-1])

    def rule(a: Array, b: Array) -> list[Array]:
        return [_step(length, unit, b, a, unit, b, channels)]

    return rowwise(rule, [a, b], [length], depth_of(length, channels) * length)[0]


def product_pullback(
    cotangent: Array, a: Array, b: Array, channels: int, unit: float = 1.0
) -> Sequence[Array]:
    """The gradients in a and b, for each row of the cotangent."""

    def rule(bar: Array, a: Array, b: Array) -> list[Array]:
        a_bar = interleave.zeros(a, a.shape[1])
        b_bar = _adjoints(bar, a, unit, b, channels, a_bar)
        b_bar[:, : bar.shape[1]] += unit * bar[:, : b.shape[1]]
        return [a_bar, b_bar]

    length = cotangent.shape[-1]
    cost = 2 * depth_of(length, channels) * length
    return rowwise(rule, [cotangent, a, b], [a.shape[-1], b.shape[-1]], cost)


def left_adjoint(a: Array, x: Array, channels: int) -> Array:
    """L(a, x)[w] = the sum over non-empty v of a[v] x[vw], with the levels of x."""
    return product_pullback(x, a, x, channels, 0.0)[1]


def right_adjoint(a: Array, x: Array, channels: int) -> Array:
    """R(a, x)[w] = the sum over non-empty v of a[v] x[wv], with the levels of x."""
    return product_pullback(x, x, a, channels, 0.0)[0]


@compiled
def accumulate(rows: Array, offsets: Array, d: int) -> None:
    """Replace each row by Chen's product from it to the end of its run."""
    length, memory, one = rows.shape[1], numbers(rows), rows.dtype.type(1)
    factor = np.empty(length, rows.dtype)
    for run in range(len(offsets) - 1):
        for row in range(offsets[run + 1] - 2, offsets[run] - 1, -1):
            here, rest = at(memory, row * length), at(memory, (row + 1) * length)
            for w in range(length):
                factor[w], here[w] = here[w], rest[w]
            multiply(here, length, numbers(factor), length, one, rest, length, d)


@compiled
def accumulate_pullback(
    out: Array, bars: Array, rows: Array, products: Array, offsets: Array, d: int
) -> None:
    """Add to `out` the gradient in `rows`, from that in their `products`, which is used up."""
    length, one = rows.shape[1], rows.dtype.type(1)
    for run in range(len(offsets) - 1):
        for row in range(offsets[run], offsets[run + 1]):
            i, rest = row * length, length if row + 1 < offsets[run + 1] else 0
            bar, rest_bar = at(numbers(bars), i), at(numbers(bars), i + length)
            for w in range(rest):
                rest_bar[w] += bar[w]
            multiply_pullback(
                bar, length, at(numbers(rows), i), length, one,
                at(numbers(products), i + length), rest, d, at(numbers(out), i), rest_bar,
            )  # fmt: skip
