"""The contract between a driver, a source of coefficients and a cell rule.

The grid of a pair has a row for each step of x and a column for each step of y. A driver cuts it
into tiles. A source fills a tile with the coefficients c = <x_i, y_j>, and a rule then carries
the edges across it. Every number is lanes, each lane working on a tile of its own.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numba import types

from roughsig._engine.compile import routine
from roughsig._engine.lanes import WIDTH, Lanes, Pointer

# Sources work on squares of this side, whose sums stay in registers. Buffers are padded to suit.
SQUARE = 4 if WIDTH == 8 else 3


class Tile(NamedTuple):
    x: Pointer  # step i is x[i * width :][:width]
    y: Pointer
    c: Pointer  # cell (i, j) is c[i * stride + j]; the rule leaves u(i, j) there
    a: Pointer  # the edge that travels along each row, updated in place
    b: Pointer  # the edge that travels along each column
    work: Pointer
    source_numbers: Pointer  # scalars: the source's parameters
    rule_numbers: Pointer
    rows: int
    columns: int
    stride: int
    width: int


class Compiled(NamedTuple):
    """A source or a rule in one direction, ready for a driver."""

    address: int
    numbers: np.ndarray


class Source(ABC):
    overlap = 0  # 1 if a step is the difference of two stored rows, 0 if it is a row itself
    side = 64  # the most columns that a tile should have

    @abstractmethod
    def cost(self, width: int) -> float:
        """Multiply-adds a cell."""

    @abstractmethod
    def compile(self, backward: bool) -> Compiled:
        """`source(tile)` fills `tile.c`; `pullback(tile, bar)` adds to `bar.x` and `bar.y`."""

    def finish(self) -> None:  # noqa: B027
        """Raise any error that could not pass through compiled code."""


class Rule(Protocol):
    """On the grid's border, the first number of each row's edge is u = 1 and all else is 0."""

    def __hash__(self) -> int: ...

    @property
    def edges(self) -> tuple[int, int]:
        """Numbers in a row's edge and in a column's."""

    @property
    def tape(self) -> int:
        """Numbers of `work` a cell. Going forward, one cell's worth is there."""

    @property
    def cost(self) -> float:
        """Multiply-adds a cell."""

    def readout(self) -> np.ndarray:
        """The matrix that takes the last row's last edge to the results."""

    def compile(self, backward: bool) -> Compiled:
        """`rule(tile)`, or `pullback(tile, bar)`, which takes `bar.a` and `bar.b` from outgoing to
        incoming edges, fills `bar.c`, and may add to `bar.x` and `bar.y`."""


_TILE = types.NamedTuple(
    [types.CPointer(Lanes(types.float64))] * 6
    + [types.CPointer(types.float64)] * 2
    + [types.intp] * 4,
    Tile,
)


@functools.lru_cache(256)
def prepared(
    routines: tuple[Callable[..., None], ...], backward: bool, *numbers: float
) -> Compiled:
    """Compile one of (function, pullback), and attach its parameters."""
    address = routine(routines[backward], (_TILE,) * (1 + backward))
    return Compiled(address, np.array(numbers, np.float64))
