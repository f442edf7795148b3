"""The order in which a sweep visits words, as a table that one compiled loop can follow.

A level of `width` interleaved signatures is a flat run of numbers, cut into *columns* of four
registers. Putting a letter before the words of a column gives a column of the next level. A visit
takes one column through a whole tile of segments while it sits in registers, and leaves the values
q of `horner` in a buffer for the columns above it.

The first levels are too narrow to fill columns, so they are buffered whole. From there on each
column's tree is walked depth first, which keeps its buffers in the nearest cache.
"""

from dataclasses import dataclass

import numpy as np

from roughsig._engine.lanes import BYTES
from roughsig.algebra.tensors import size

REGISTERS = 4
COLUMN_BYTES = REGISTERS * BYTES
LETTERS = 4 if BYTES == 64 else 2  # columns of the top level that fit in the registers at once

# The kinds of visit. TOP + n takes n columns of the top level, and CROWN + n their tail as well.
# DOWN + n and UP + n take a column with n levels above it, or any number if n is 0. FIRST + n
# is DOWN + n for level 1, whose column spans several letters.
TOP, CROWN, DOWN, UP, FIRST = 0, 10, 20, 30, 40
SHORT = 2  # the largest such n
# A visit is a row of these fields.
KIND, LETTER, STATE, COUNT, ROWS, TAIL, TAIL_STEP, TAIL_ROW, OWN, OWN_STEP, OWN_ROW = range(11)
FIELDS = 11


def longest_tile(d: int, depth: int, pullback: bool) -> int:
    """Segments in a tile: fewer where there are more buffers to keep in the nearest cache."""
    return 12 if pullback or (d < 4 <= depth) else 32


@dataclass(frozen=True)
class Schedule:
    visits: np.ndarray
    buffers: int  # their length, in numbers
    cycles: float  # for one segment


def schedule(
    d: int, depth: int, width: int, dtype: np.dtype, tile: int, pullback: bool
) -> Schedule:
    """The visits for `width` signatures at once, on tiles of at most `tile` segments."""
    lanes = BYTES // dtype.itemsize
    column = REGISTERS * lanes
    length = [d**k * width for k in range(depth + 1)]
    start = [0] + [size(d, k) * width for k in range(depth)]
    wide = (k for k, n in enumerate(length) if n >= 3 * column or -n % column <= n / 6)
    crowned = 1 < d <= LETTERS and depth > 1 and not pullback
    whole = min(next(wide, depth), depth - 1 - (crowned and length[depth - 2] >= 0.7 * column))

    # Each level's buffer, as its start and its strides from segment to segment and from r to r + 1.
    buffer, end = [(0, 0, column)], depth * column
    for k in range(1, depth):
        row = (-(-length[k] // lanes) + REGISTERS | 1) * lanes if k <= whole else column
        buffer.append((end, (depth - k) * row, row))
        end += tile * (depth - k) * row

    def visit(kind: int, k: int, letter: int) -> np.ndarray:
        """The visit that puts a letter before the first column of level k."""
        own = buffer[k + 1] if k + 1 < depth else (0, 0, length[k])
        state, rows = start[k + 1] + letter * length[k], depth - k - 1
        kind += rows if kind >= DOWN and rows <= SHORT else 0
        return np.array([[kind, letter, state, column, rows, *buffer[k], *own]])

    def across(visits: np.ndarray, k: int) -> np.ndarray:
        """The visits of the first column of level k, repeated for all its columns."""
        shifts = np.arange(0, length[k], column)[:, None]
        table = np.tile(visits, (len(shifts), 1, 1))
        table[..., STATE] += shifts
        table[..., COUNT] = length[k] - shifts
        table[..., TAIL] += shifts * (visits[:, TAIL] == buffer[k][0])
        table[..., OWN] += shifts * (k < whole)
        return table.reshape(-1, FIELDS)

    def breadth(kind: int, k: int, letter: int) -> np.ndarray:
        visits = visit(kind, k, letter)
        visits[:, OWN] += letter * length[k]
        return across(visits, k)

    def first(letter: int) -> np.ndarray:
        visits = breadth(FIRST, 0, letter)
        visits[:, COUNT] = (d - letter) * width
        return visits

    groups = np.array_split(np.arange(d), -(-d // LETTERS))
    tree = np.concatenate([visit(TOP + len(group), depth - 1, group[0]) for group in groups])
    for k in range(depth - 2, whole - 1, -1):
        parts = []
        for letter in range(d):
            if k == depth - 2 and crowned:
                parts.append(visit(CROWN + d, k, letter))
                parts[-1][:, OWN_ROW] = length[-2]
                continue
            above = tree.copy()
            above[:, STATE] += letter * length[k]
            parts += [visit(DOWN, k, letter), above, *[visit(UP, k, letter)] * pullback]
        tree = np.concatenate(parts)

    # A partial column spills into the next letter's place in a whole level's buffer. Going down,
    # that letter then overwrites it; going up, in reverse order, that letter has left zeros there.
    low = [(k, letter) for k in range(whole) for letter in range(d)]
    parts = [first(letter) for letter in range(0, d if whole else 0, column // width)]
    parts += [*(breadth(DOWN, *pair) for pair in low[d:]), across(tree, whole)]
    visits = np.concatenate(parts + [breadth(UP, *pair) for pair in low[::-1] if pullback])
    kinds = visits[:, KIND]
    cycles = np.where(kinds < DOWN, 2 * (kinds % CROWN) + 1, 1).sum() + 5 * visits[:, ROWS].sum()
    return Schedule(visits, end, float(cycles))
