"""What a call asks for: which pairs, of which paths, how accurately."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from roughsig.kernels.pieces import Pieces
from roughsig.kernels.static import Static

_SLAB = 1 << 19  # pairs solved at once, which bounds the memory beside the result


class Slab(NamedTuple):
    """Pairs (i[k], j[k]), and for a symmetric matrix two places in the flat result, else one."""

    i: np.ndarray
    j: np.ndarray
    places: tuple[np.ndarray | slice, ...]


@dataclass(frozen=True)
class Zipped:
    """Pair by pair, the leading axes broadcast. Paths of y are numbered from `shift`."""

    x: tuple[int, ...]
    y: tuple[int, ...]
    shift: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x if self.x == self.y else np.broadcast_shapes(self.x, self.y)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def slabs(self) -> Iterator[Slab]:
        i: Any = np.arange(math.prod(self.x))
        j: Any = np.arange(math.prod(self.y)) + self.shift
        if self.x != self.y:
            i, j = (
                np.broadcast_to(k.reshape(s), self.shape).flat
                for k, s in ((i, self.x), (j, self.y))
            )
        for first in range(0, self.count, _SLAB):
            part = slice(first, first + _SLAB)
            yield Slab(i[part], j[part], (part,))


@dataclass(frozen=True)
class Gram:
    """Every pair. With `shift` 0, y is x, and one triangle is solved."""

    x: tuple[int, ...]
    y: tuple[int, ...]
    shift: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x + self.y

    @property
    def count(self) -> int:
        n = math.prod(self.x)
        return n * math.prod(self.y) if self.shift else n * (n + 1) // 2

    def slabs(self) -> Iterator[Slab]:
        n, m = math.prod(self.x), math.prod(self.y)
        for first in range(0, n, step := max(_SLAB // m, 1)):
            rows = np.arange(first, min(first + step, n))
            if self.shift:
                i, j = rows.repeat(m), np.tile(np.arange(m) + self.shift, len(rows))
                yield Slab(i, j, (slice(first * m, first * m + len(i)),))
            else:
                i, j = rows.repeat(n - rows), np.arange((n - rows).sum())
                j -= (np.cumsum(n - rows) - n).repeat(n - rows)
                yield Slab(i, j, (i * n + j, j * n + i))


Pairs = Zipped | Gram


def sample(pairs: Pairs, count: int) -> tuple[np.ndarray, np.ndarray]:
    """About `count` pairs spread evenly over a large request, always the same."""
    k = np.arange(count) + 0.5
    if isinstance(pairs, Zipped):
        slab = next(pairs.slabs())
        chosen = (k * len(slab.i) / count).astype(np.int64)
        return slab.i[chosen], slab.j[chosen]
    i = (k * math.prod(pairs.x) / count).astype(np.int64)
    return i, (k * 0.6180339887 % 1 * math.prod(pairs.y)).astype(np.int64) + pairs.shift


@dataclass(frozen=True, eq=False)
class Problem:
    pieces: Pieces
    pairs: Pairs
    static: Static
    tol: float
    normalize: bool
    weights: tuple[float, ...] | None  # of levels 0, 1, ...; None for all ones
    endless: bool  # whether the weights go on past those listed
    apart: bool  # whether each level's term is wanted, not their weighted sum
    fixed: bool  # whether the pieces are the user's blocks, which must not be merged
    differentiated: bool
    label: Callable[[int], str]  # a path's name in messages

    @property
    def relative(self) -> bool:
        """Whether errors count against sqrt(k(x, x) k(y, y)), or else against max(1, |k|)."""
        return self.normalize or isinstance(self.pairs, Gram)

    def cells(self, rows: np.ndarray) -> float:
        """Cells in all the grids, roughly, if the paths have so many rows."""
        x, y = rows[: self.pairs.shift or None] + 2.0, rows[self.pairs.shift :] + 2.0
        if isinstance(self.pairs, Zipped) and len(x) == len(y):
            total = float(x @ y) * self.pairs.count / len(x)
        else:
            total = float(x.sum() * y.sum()) * self.pairs.count / (len(x) * len(y))
        return total + self.relative * 1.5 * float(rows @ rows)
