"""Moving between rows in memory and rows in lanes.

A *packed* row has `width` numbers in each place, one from each of `width` rows. The width is the
number of lanes, or 1 for rows that are too few or too large to share a register.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from roughsig._engine.compile import routine
from roughsig._engine.lanes import BYTES, Pointer, at
from roughsig._engine.loops import Wide, moved, prefetch, repeat
from roughsig._engine.unroll import Symbol, minimum, unrolled


def lanes(dtype: np.dtype) -> int:
    return BYTES // dtype.itemsize


def plain(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """The array in the one layout that compiled code takes, copied only if it must be."""
    fits = array.flags.carray and (dtype is None or array.dtype == dtype)
    return array if fits else np.array(array, dtype, order="C")


@functools.cache
def gatherer(dtype: np.dtype, width: int, differences: bool) -> int:
    """The address of `gather(packed, length, source, spans, ahead, lag)`, for `lanes.call`.

    Lane l takes `spans[width + l]` numbers from `source[spans[l]]` on, then zeros up to `length`.
    It takes source[j], or the `differences` source[j + lag] - source[j]. The next call is
    expected `ahead` numbers further on.
    """
    subtract = int(differences)

    def together(packed: Any, length: int, source: Any, spans: Any, ahead: int, lag: int) -> None:
        _gather(packed, length, source, spans, ahead, subtract, lag)

    def alone(packed: Any, length: int, source: Any, spans: Any, ahead: int, lag: int) -> None:
        row, count = at(source, spans[0]), spans[1]
        for j in range(count):
            packed[j] = row[j + lag] - row[j] if subtract else row[j]
        for j in range(count, length):
            packed[j] = 0

    return routine(together if width > 1 else alone, (*_arguments(dtype), numba.int64))


@functools.cache
def scatterer(dtype: np.dtype, width: int) -> int:
    """The address of the reverse, `scatter(packed, length, target, spans, ahead)`.

    There must be room to read `width` places past the end of `packed`.
    """

    def together(packed: Any, length: int, target: Any, spans: Any, ahead: int) -> None:
        _scatter(packed, length, target, spans, ahead)

    def alone(packed: Any, length: int, target: Any, spans: Any, ahead: int) -> None:
        row = at(target, spans[0])
        for j in range(spans[1]):
            row[j] = packed[j]

    return routine(together if width > 1 else alone, _arguments(dtype))


def _arguments(dtype: np.dtype) -> tuple[Any, ...]:
    numbers = numba.types.CPointer(numba.from_dtype(dtype))
    return numbers, numba.int64, numbers, numba.types.CPointer(numba.int64), numba.int64


def _transpose(rows: list[Symbol]) -> list[Symbol]:
    """Swap lanes with registers, by exchanging ever larger blocks."""
    width, builder, bit = len(rows), rows[0].builder, 1

    def mix(k: int) -> Symbol:
        order = [(j & ~bit | k & bit) + (width if j & bit else 0) for j in range(width)]
        low, high = rows[k & ~bit].value, rows[k | bit].value
        return rows[k].new(
            builder.shuffle_vector(low, high, ir.VectorType(ir.IntType(32), width)(order))
        )

    while bit < width:
        rows, bit = [mix(k) for k in range(width)], 2 * bit
    return rows


def _squares(
    length: Any, memory: Pointer, spans: Pointer, ahead: Any, move: Callable[..., None]
) -> None:
    """Call `move(j, rows, counts)` for each square of numbers; `counts` is None for whole ones."""
    width = Wide(memory).width
    rows = [Wide(moved(memory, spans[k])) for k in range(width)]
    counts = [spans[width + k] for k in range(width)]

    def squares(count: Symbol) -> Symbol:
        return count.new(count.builder.udiv(count.value, count.value.type(width)))

    def square(j: Symbol, partial: bool) -> None:
        for row in rows:
            prefetch(row.pointer, j + ahead)
        move(j, rows, [count - j for count in counts] if partial else None)

    whole = squares(functools.reduce(minimum, counts))
    repeat(whole, lambda i: square(i * width, False))
    repeat(squares(length + (width - 1)) - whole, lambda i: square((whole + i) * width, True))


@unrolled
def _gather(
    packed: Pointer, length: int, source: Pointer, spans: Pointer, ahead: int, subtract: int,
    lag: int,
) -> None:  # fmt: skip
    into = Wide(packed)

    def move(j: Symbol, rows: list[Wide], counts: Any) -> None:
        found = []
        for k, row in enumerate(rows):
            places = [j + lag, j] if subtract else [j]
            parts = (row.read(i, counts[k]) if counts else row[i] for i in places)
            found.append(functools.reduce(operator.sub, parts))
        for k, register in enumerate(_transpose(found)):
            if counts:
                into.write((j + k) * into.width, (length - j - k) * into.width, register)
            else:
                into[(j + k) * into.width] = register

    _squares(length, source, spans, ahead, move)


@unrolled
def _scatter(packed: Pointer, length: int, target: Pointer, spans: Pointer, ahead: int) -> None:
    source = Wide(packed)

    def move(j: Symbol, rows: list[Wide], counts: Any) -> None:
        found = _transpose([source[(j + k) * source.width] for k in range(source.width)])
        for k, (row, register) in enumerate(zip(rows, found)):
            if counts:
                row.write(j, counts[k], register)
            else:
                row[j] = register

    _squares(length, target, spans, ahead, move)
