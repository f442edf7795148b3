"""Which tile a GPU thread works on, and where that tile's numbers lie.

One launch takes tiles on one antidiagonal of their pairs' grids, which do not depend on each
other. Steps are stored channel by channel, so that neighbouring threads read neighbouring numbers.
"""

from typing import Any, NamedTuple

Array = Any  # on the device

QUAD = 4  # columns whose coefficients are stored, and computed, together


class Wave(NamedTuple):
    """The tiles of one launch."""

    diagonal: int
    top: int  # the first row of tiles that meets the antidiagonal
    span: int  # how many rows of tiles do
    first: int  # tiles are numbered pair by pair, from `first_pair`
    tiles: int
    first_pair: int
    rows: int  # of a tile
    columns: int
    down: int  # tiles in the largest grid
    across: int
    overlap: int


class Place(NamedTuple):
    pair: int  # counted from the wave's first
    result: int  # the pair's row among the results
    down: int  # the tile's position in its grid
    across: int
    x: int  # its first steps
    y: int
    rows: int  # 0 if this pair's grid does not reach so far
    columns: int
    below: int  # rows of the grid after this tile
    beyond: int  # columns


def locate(wave: Wave, pairs: Array, offsets: Array, tile: int) -> Place:
    """`pairs` has rows for the first path, the second path and the result.

    The first path gives the columns: in a Gram matrix, neighbouring tiles then share them.
    """
    pair, down = divmod(wave.first + min(tile, wave.tiles - 1), wave.span)
    down += wave.top
    across, entry = wave.diagonal - down, wave.first_pair + pair
    i, j = pairs[1, entry], pairs[0, entry]
    x, y = offsets[i] + down * wave.rows, offsets[j] + across * wave.columns
    below, beyond = offsets[i + 1] - wave.overlap - x, offsets[j + 1] - wave.overlap - y
    rows, columns = min(below, wave.rows), min(beyond, wave.columns)
    if rows <= 0 or columns <= 0 or tile >= wave.tiles:
        rows = columns = 0
    return Place(
        pair, int(pairs[2, entry]), down, across, x, y, rows, columns, below - rows,
        beyond - columns,
    )  # fmt: skip
