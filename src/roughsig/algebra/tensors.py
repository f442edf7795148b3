"""The truncated tensor algebra on NumPy arrays, each operation beside its pullback.

A tensor is a flat row of levels 1..depth, and leading axes broadcast. Its level 0 is implied: 1 for
a signature, 0 for a logarithm. Nothing here checks its input.
"""

import functools
from typing import Any

import numpy as np
from numba.extending import intrinsic

from roughsig._engine.compile import compiled, inner
from roughsig._engine.lanes import Number, Pointer, at, scalars
from roughsig._engine.memory import require
from roughsig._engine.rules import Program, Rule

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


@intrinsic
def _sum(_: Any, total: Any, term: Any) -> Any:
    """An addition that may be reordered, so that a dot product fills the lanes."""
    return term(term, term), lambda _, builder, __, args: builder.fadd(
        *args, flags=["reassoc", "contract"]
    )


@compiled
def finite(x: Array) -> bool:
    """Whether a contiguous array is all finite, in one pass that writes nothing."""
    total, entries = x.dtype.type(0), scalars(x)
    for j in range(x.size):
        total = _sum(total, entries[j] - entries[j])
    return bool(total == 0)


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


# The table of `horner`: these fields, then the start and the size of each stage.
_CHANNELS, _TERMS, _X, _X_SIZE, _S, _S_SIZE, _SLOTS, _STAGES = range(8)


@inner
def _stages(memory: Pointer, table: Pointer, least: Any) -> None:
    """r_k = c_k (unit + s) + x r_(k+1), down to k = `least`. Stage k needs k levels fewer."""
    x, s = at(memory, table[_X]), at(memory, table[_S])
    zero, unit, c = memory[0], memory[1], at(memory, 2)
    for k in range(table[_TERMS] - 1, least - 1, -1):
        stage = at(table, _STAGES + 2 * k)
        r, length, factor = at(memory, stage[0]), stage[1], c[k]
        for w in range(min(length, table[_S_SIZE])):
            r[w] = factor * s[w]
        for w in range(table[_S_SIZE], length):
            r[w] = zero
        if k + 1 < table[_TERMS]:
            later = at(memory, stage[2])
            multiply(
                r, length, x, table[_X_SIZE], c[k + 1] * unit, later, stage[3], table[_CHANNELS]
            )


def _horner(memory: Pointer, table: Pointer) -> None:
    _stages(memory, table, np.int64(0))


def _horner_pullback(memory: Pointer, table: Pointer) -> None:
    _stages(memory, table, np.int64(1))
    zero, unit, c, bars = memory[0], memory[1], at(memory, 2), at(memory, table[_SLOTS])
    for j in range(table[_STAGES]):
        bars[j] = zero
    x, x_bar, s_bar = at(memory, table[_X]), at(bars, table[_X]), at(bars, table[_S])
    for k in range(table[_TERMS]):
        stage = at(table, _STAGES + 2 * k)
        bar, length, factor = at(bars, stage[0]), stage[1], c[k]
        for w in range(min(length, table[_S_SIZE])):
            s_bar[w] += factor * bar[w]
        if k + 1 < table[_TERMS]:
            multiply_pullback(
                bar, length, x, table[_X_SIZE], c[k + 1] * unit, at(memory, stage[2]), stage[3],
                table[_CHANNELS], x_bar, at(bars, stage[2]),
            )  # fmt: skip


def _reverse(rule: Rule) -> tuple[Program, Array]:
    return _horner_pullback, rule.table


@functools.lru_cache(256)
def horner(
    c: tuple[float, ...], d: int, depth: int, x: int, s: int, unit: float = 1.0,
    s_first: bool = False,
) -> Rule:  # fmt: skip
    """The rule for the sum of c_k x^k (unit + s), less level 0, on rows of `x` and `s` numbers.

    Its inputs are x and s, or s and x; or x alone if s is 0. Products, exponentials, logarithms and
    inverses are all of this form.
    """
    first, lengths = 2 + len(c), [size(d, depth - k) for k in range(len(c))]
    slots = first + x + s + sum(lengths)
    require(2**62 * (slots >= 2**31), f"a product of {d} channels at depth {depth}", "lower it")
    stages = zip(slots - np.cumsum(lengths), lengths)
    head = [d, len(c), first + s * s_first, x, first + x * (not s_first), s, slots]
    table = np.array([*head, *(field for stage in stages for field in stage)], np.int32)
    # Alone, a row fills registers along its own longer levels. Together, rows outgrow the cache.
    work = slots + sum(n * min(depth - k, depth_of(x, d)) for k, n in enumerate(lengths[:-1]))
    gain = 1.5 if slots < 200 else 3 if slots < 12_000 else 16
    inputs = (x,) if not s else (s, x) if s_first else (x, s)
    constants = np.array([0.0, unit, *c])
    return Rule(
        _horner, table, _reverse, constants, inputs, lengths[0], slots, 2 * work / gain, gain
    )


@functools.cache
def taylor(function: str, depth: int) -> tuple[float, ...]:
    """The coefficients of exp(x), log(1 + x) or 1 / (1 + x)."""
    k = np.arange(1.0, depth + 1)
    tails = {"exp": np.cumprod(1 / k), "log": -((-1) ** k) / k, "inverse": (-1) ** k}
    return (float(function != "log"), *tails[function].tolist())


@functools.lru_cache(256)
def series(function: str, d: int, length: int, depth: int | None = None) -> Rule:
    """The rule for a function known to `taylor`, to the depth of its input unless one is given."""
    depth = depth or depth_of(length, d)
    return horner(taylor(function, depth), d, depth, length, 0)


@functools.lru_cache(256)
def chen(d: int, length: int, unit: float = 1.0, reverse: bool = False) -> Rule:
    """The rule for (unit + a)(unit + b), less level 0. It takes b first if `reverse`."""
    return horner((unit, 1.0), d, depth_of(length, d), length, length, unit, reverse)


def log(s: Array, channels: int) -> Array:
    """log(1 + s)."""
    return series("log", channels, s.shape[-1])(s)


def log_pullback(cotangent: Array, s: Array, channels: int) -> Array:
    return series("log", channels, s.shape[-1]).pullback(cotangent, s)[0]


def product(a: Array, b: Array, channels: int, unit: float = 1.0) -> Array:
    """Chen's product or, with `unit=0`, the bare product of tensors that have no level 0."""
    return chen(channels, a.shape[-1], unit)(a, b)


def left_adjoint(a: Array, x: Array, channels: int) -> Array:
    """L(a, x)[w] = the sum over non-empty v of a[v] x[vw]."""
    return chen(channels, x.shape[-1], 0.0).pullback(x, a, x)[1]


def right_adjoint(a: Array, x: Array, channels: int) -> Array:
    """R(a, x)[w] = the sum over non-empty v of a[v] x[wv]."""
    return chen(channels, x.shape[-1], 0.0).pullback(x, x, a)[0]
