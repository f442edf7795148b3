"""A user's own function as the static kernel. The driver calls back for each tile."""

import ctypes
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine import memory
from roughsig._engine.bridge import framework
from roughsig._engine.lanes import WIDTH, call
from roughsig.kernels.sources import second_differences, second_differences_pullback
from roughsig.kernels.static import Static, measure_by_values
from roughsig.kernels.tile import Compiled, Source, Tile, prepared
from roughsig.paths.gate import namespace

_CALLBACK = ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_double)] * 3, *[ctypes.c_ssize_t] * 4)


def _source(tile: Tile) -> None:
    arguments = tile.x, tile.y, tile.c, tile.rows, tile.columns, tile.stride, tile.width
    call(int(tile.source_numbers[0]), arguments)
    second_differences(tile)


def _pullback(tile: Tile, bar: Tile) -> None:
    second_differences_pullback(tile, bar)
    arguments = tile.x, tile.y, bar.c, tile.rows, tile.columns, tile.stride, tile.width
    call(int(tile.source_numbers[1]), arguments)


class Callback(Source):
    """Fills each lane's tile with values(x, y), and hands its adjoint to `absorb`."""

    overlap, side = 1, 128

    def __init__(
        self, values: Callable[..., np.ndarray], absorb: Callable[..., None] | None
    ) -> None:
        self.errors: list[BaseException] = []
        self.callbacks = [
            _CALLBACK(self._by_lane(lambda x, y, c: np.copyto(c, values(x, y)), clear=True)),
            _CALLBACK(self._by_lane(absorb, clear=False)),
        ]

    def _by_lane(self, work: Any, clear: bool) -> Callable[..., None]:
        errors = self.errors

        def callback(
            x: Any, y: Any, c: Any, rows: int, columns: int, stride: int, width: int
        ) -> None:
            x, y, c = (
                np.ctypeslib.as_array(pointer, (count + 1, size, WIDTH))
                for pointer, count, size in (
                    (x, rows, width),
                    (y, columns, width),
                    (c, rows, stride),
                )
            )
            try:
                if clear:
                    c[:] = 0.0
                for lane in range(0 if errors else WIDTH):
                    # Only padding has a share of 0, and the function need not be defined there.
                    n, m = (np.count_nonzero(z[1:, -1, lane]) + 1 for z in (x, y))
                    if n > 1 and m > 1:
                        work(x[:n, :-1, lane].copy(), y[:m, :-1, lane].copy(), c[:n, :m, lane])
            except BaseException as error:
                errors.append(error)

        return callback

    def cost(self, width: int) -> float:
        return 5 * width + 500

    def compile(self, backward: bool) -> Compiled:
        addresses = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in self.callbacks)
        return prepared((_source, _pullback), backward, *addresses)

    def finish(self) -> None:
        if self.errors:
            raise self.errors[0]


def require_matrix(values: Any, rows: int, columns: int) -> None:
    if tuple(np.shape(values)) != (rows, columns):
        raise ValueError(
            "a static kernel function takes points of shapes (n, channels) and (m, channels) and "
            f"must return shape (n, m); for n = {rows} and m = {columns} it gave "
            f"{tuple(np.shape(values))}"
        )


@dataclass(frozen=True, repr=False)
class Custom(Static):
    function: Callable[[Any, Any], Any]
    absorb: Callable[..., None] | None = None

    def values(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        values = np.asarray(self.function(x, y), np.float64)
        require_matrix(values, len(x), len(y))
        if not np.isfinite(values).all():
            i, j = np.argwhere(~np.isfinite(values))[0]
            raise ValueError(f"the static kernel gave {values[i, j]} for {x[i]} and {y[j]}")
        return values

    def source(self, channels: int) -> Source:
        return Callback(self.values, self.absorb)

    def _neighbours(self, points: np.ndarray) -> list[np.ndarray]:
        """The kernel of each point with itself, and with the next."""
        runs = [
            self.values(points[k : k + 64].copy(), points[k : k + 65].copy())
            for k in range(0, len(points), 64)
        ]
        return [np.concatenate([run.diagonal(k) for run in runs]) for k in (0, 1)]

    def largest(self, points: np.ndarray) -> float:
        return float(abs(self._neighbours(points[:: len(points) // 256 + 1])[0]).max())

    def measure(self, points: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
        own, between = self._neighbours(points)
        return measure_by_values(own, between, (points[1:] != points[:-1]).any(axis=1), offsets)


def table(function: Callable[[Any, Any], Any], batches: list[Any]) -> Any:
    """The function on all pairs of points. Their framework thus differentiates it."""
    xp = namespace(*batches)
    points = xp.concat([xp.asarray(b) if framework(b) == "numpy" else b for b in batches])
    count = points.shape[0]
    what = f"a static kernel function on tensors of {count:,} points"
    memory.require(40 * count**2, what, "use a built-in static kernel, or smaller batches")
    values = function(points, points)
    require_matrix(values, count, count)
    return values


def tabulated(table: np.ndarray, gradient: np.ndarray | None = None) -> Custom:
    """The kernel whose points are the row numbers of a `table`, and which sums into `gradient`."""
    lock = threading.Lock()

    def places(x: np.ndarray, y: np.ndarray) -> Any:
        return np.ix_(x[:, 0].astype(int), y[:, 0].astype(int))

    def absorb(x: np.ndarray, y: np.ndarray, c: np.ndarray) -> None:
        assert gradient is not None
        with lock:
            np.add.at(gradient, places(x, y), c)

    return Custom(lambda x, y: table[places(x, y)], absorb)
