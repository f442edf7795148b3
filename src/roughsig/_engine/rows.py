"""What is done to the rows of paths between compiled steps, on the host or on a GPU alike.

Values are float64, in a NumPy array or a `DeviceArray`. Indices and factors are on the host.
"""

from typing import Any

import numpy as np

from roughsig._engine import cuda_rows
from roughsig._engine.cuda import DeviceArray

Rows = Any


def first_columns(values: Rows, count: int) -> Rows:
    if isinstance(values, DeviceArray):
        return values if values.shape[1] == count else scale_columns(values, np.ones(count))
    return values[:, :count]


def take(values: Rows, rows: np.ndarray, factors: Any = None, last: Any = None) -> Rows:
    """Some rows, each times its factor, or else followed by one `last` number."""
    if isinstance(values, DeviceArray):
        return cuda_rows.take(values, rows, factors, last)
    out = values.take(rows, axis=0)
    if factors is not None:
        out *= factors[:, None]
    return out if last is None else np.concatenate([out, last[:, None]], axis=1)


def take_pullback(bar: Rows, rows: np.ndarray, factors: Any, count: int) -> Rows:
    if isinstance(bar, DeviceArray):
        return cuda_rows.take_pullback(bar, rows, factors, count)
    out = np.zeros((count, bar.shape[1]))
    np.add.at(out, rows, bar if factors is None else bar * factors[:, None])
    return out


def take_columns(values: Rows, columns: np.ndarray) -> Rows:
    if isinstance(values, DeviceArray):
        return cuda_rows.take_columns(values, columns)
    return values.take(columns, axis=1)


def scale_columns(values: Rows, factors: np.ndarray) -> Rows:
    """As many of the first columns as there are factors, times those."""
    if isinstance(values, DeviceArray):
        return cuda_rows.scale_columns(values, factors)
    return values[:, : len(factors)] * factors


def stack(x: Rows, y: Rows) -> Rows:
    """The rows of both, the narrower padded with zeros."""
    if isinstance(x, DeviceArray):
        return cuda_rows.stack(x, y)
    out = np.zeros((len(x) + len(y), max(x.shape[1], y.shape[1])))
    out[: len(x), : x.shape[1]], out[len(x) :, : y.shape[1]] = x, y
    return out


def increments(points: Rows, offsets: np.ndarray, scale: float = 1.0) -> Rows:
    """The step to each point, which is zero for a path's first."""
    if isinstance(points, DeviceArray):
        return cuda_rows.differences(points, offsets, scale, 1)
    steps = np.empty_like(points)
    np.subtract(points[1:], points[:-1], out=steps[1:])
    steps[offsets[:-1]] = 0.0
    return steps if scale == 1 else np.multiply(steps, scale, out=steps)


def increments_pullback(bar: Rows, offsets: np.ndarray, scale: float = 1.0) -> Rows:
    if isinstance(bar, DeviceArray):
        return cuda_rows.differences(bar, offsets, scale, -1)
    out = bar * scale
    out[offsets[:-1]] = 0.0
    out[:-1] -= out[1:].copy()
    return out


def add(total: Rows, term: Rows) -> Rows:
    """Their sum, which may overwrite `total`."""
    return cuda_rows.add(total, term) if isinstance(total, DeviceArray) else total + term


def column_products(a: Rows, b: Rows, centred: bool) -> np.ndarray:
    """On the host: each column's inner product, less b's first row if `centred`.

    A column of a that b lacks is summed.
    """
    if isinstance(a, DeviceArray):
        return cuda_rows.column_products(a, b, centred)
    shared = np.einsum("ij,ij->j", a[:, : b.shape[1]], b - b[0] if centred else b)
    return np.concatenate([shared, a[:, b.shape[1] :].sum(axis=0)])


def squares(values: Rows, starts: Any) -> np.ndarray:
    """On the host: each row's sums of squares, over the runs of columns that begin at `starts`."""
    if isinstance(values, DeviceArray):
        return cuda_rows.squares(values, starts)
    return np.add.reduceat(values**2, starts, axis=1)
