"""Small GPU kernels on arrays of rows. Those that `rows` has too are described there."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from roughsig._engine.cuda import DeviceArray, gpu

Array = Any  # on the device

BLOCK = 128
_PARTS = 64  # that a sum over rows is cut into
_NONE = np.empty(0)


def _each(kernel: Any, out: DeviceArray, *args: Any) -> DeviceArray:
    """A thread for each number of `out`."""
    out.device.launch(kernel, out.size, BLOCK, out, *args)
    return out


def _convert(out: Array, values: Array, fault: Array) -> None:
    k = gpu.grid(1)
    if k < len(out):
        out[k] = values[k]
        if len(fault) and values[k] - values[k] != 0:
            fault[0] = 1


def converted(values: DeviceArray, dtype: DTypeLike, check: bool = False) -> DeviceArray | None:
    """A copy in another type. If asked to `check`, None unless every number is finite."""
    out, fault = values.device.empty(values.shape, dtype), values.device.zeros((int(check),))
    _each(_convert, out.reshape(out.size), values.reshape(out.size), fault)
    return None if check and np.asarray(fault)[0] else out


def _transpose(out: Array, values: Array) -> None:
    i, j = divmod(gpu.grid(1), out.shape[1])
    if i < len(out):
        out[i, j] = values[j, i]


def transposed(values: DeviceArray) -> DeviceArray:
    return _each(_transpose, values.device.empty(values.shape[::-1]), values)


def _take(
    out: Array, values: Array, rows: Array, factors: Array, last: Array, by_column: Array
) -> None:
    i, k = divmod(gpu.grid(1), out.shape[1])
    if i < len(out):
        if len(last) and k == out.shape[1] - 1:
            out[i, k] = last[i]
        else:
            number = values[rows[i] if len(rows) else i, k] if k < values.shape[1] else 0.0
            number *= factors[i] if len(factors) else 1.0
            out[i, k] = number * by_column[k] if len(by_column) else number


def _tables(values: DeviceArray, rows: Any, *numbers: Any) -> list[DeviceArray]:
    indices = np.asarray(_NONE if rows is None else rows, np.int32)
    return values.device.upload_all(indices, *(_NONE if x is None else x for x in numbers))


def take(values: DeviceArray, rows: np.ndarray, factors: Any, last: Any) -> DeviceArray:
    width = values.shape[1] + (last is not None)
    out = values.device.empty((len(rows), width))
    return _each(_take, out, values, *_tables(values, rows, factors, last, None))


def scale_columns(values: DeviceArray, factors: np.ndarray) -> DeviceArray:
    out = values.device.empty((len(values), len(factors)))
    return _each(_take, out, values, *_tables(values, None, None, None, factors))


def take_columns(values: DeviceArray, columns: np.ndarray) -> DeviceArray:
    return transposed(take(transposed(values), columns, None, None))


def stack(x: DeviceArray, y: DeviceArray) -> DeviceArray:
    out = x.device.empty((len(x) + len(y), width := max(x.shape[1], y.shape[1])))
    for part, rows in ((x, np.s_[: len(x)]), (y, np.s_[len(x) :])):
        out[rows] = part if part.shape[1] == width else scale_columns(part, np.ones(width))
    return out


def _spread(bar: Array, out: Array, rows: Array, factors: Array) -> None:
    i, k = divmod(gpu.grid(1), bar.shape[1])
    if i < len(bar):
        gpu.atomic.add(out, (rows[i], k), bar[i, k] * factors[i] if len(factors) else bar[i, k])


def take_pullback(bar: DeviceArray, rows: np.ndarray, factors: Any, count: int) -> DeviceArray:
    out = bar.device.zeros((count, bar.shape[1]))
    _each(_spread, bar, out, *_tables(bar, rows, factors))
    return out


def _differences(out: Array, values: Array, weights: Array, lag: int) -> None:
    i, k = divmod(gpu.grid(1), out.shape[1])
    if i < len(out):
        if lag > 0:
            out[i, k] = (values[i, k] - values[i - 1, k]) * weights[i] if weights[i] else 0.0
        else:
            later = values[i + 1, k] * weights[i + 1] if i + 1 < len(out) else 0.0
            out[i, k] = values[i, k] * weights[i] - later


def differences(values: DeviceArray, offsets: np.ndarray, scale: float, lag: int) -> DeviceArray:
    """`increments` at a lag of 1, and their pullback at -1."""
    weights = np.full(len(values), scale)
    weights[offsets[:-1]] = 0.0
    out = values.device.empty(values.shape)
    return _each(_differences, out, values, values.device.upload(weights), lag)


def _add(total: Array, term: Array) -> None:
    k = gpu.grid(1)
    if k < len(total):
        total[k] += term[k]


def add(total: DeviceArray, term: DeviceArray) -> DeviceArray:
    _each(_add, total.reshape(-1), term.reshape(-1))
    return total


def _column_products(out: Array, a: Array, b: Array, centred: int) -> None:
    part, k = divmod(gpu.grid(1), out.shape[1])
    if part < len(out):
        total = 0.0
        for i in range(part, len(a), len(out)):
            total += a[i, k] * (b[i, k] - centred * b[0, k] if k < b.shape[1] else 1.0)
        out[part, k] = total


def column_products(a: DeviceArray, b: DeviceArray, centred: bool) -> np.ndarray:
    out = _each(_column_products, a.device.empty((_PARTS, a.shape[1])), a, b, int(centred))
    return np.asarray(out).sum(axis=0)


def _squares(out: Array, values: Array, bounds: Array) -> None:
    i, part = divmod(gpu.grid(1), out.shape[1])
    if i < len(out):
        total = 0.0
        for k in range(bounds[part], bounds[part + 1]):
            total += values[i, k] * values[i, k]
        out[i, part] = total


def squares(values: DeviceArray, starts: Any) -> np.ndarray:
    bounds = values.device.upload([*starts, values.shape[1]], np.int64)
    return np.asarray(
        _each(_squares, values.device.empty((len(values), len(starts))), values, bounds)
    )


def _distances(points: Array, offsets: Array, weights: Array, centres: Array, out: Array) -> None:
    radii = gpu.shared.array(BLOCK, np.float64)
    path, thread, threads = gpu.blockIdx.x, gpu.threadIdx.x, gpu.blockDim.x
    first, end, radius = offsets[path], offsets[path + 1], 0.0
    for k in range(thread, len(weights), threads):
        total = 0.0
        for row in range(first, end):
            total += points[row, k] - points[first, k]
        centres[path, k] = total / (end - first)
    gpu.syncthreads()
    for row in range(first + thread, end, threads):
        step = far = 0.0
        for k in range(len(weights)):
            step += weights[k] * (points[row, k] - points[max(row - 1, first), k]) ** 2
            far += weights[k] * (points[row, k] - points[first, k] - centres[path, k]) ** 2
        out[row], radius = step, max(radius, far)
    radii[thread] = radius
    gpu.syncthreads()
    if thread == 0:
        for other in range(threads):
            radius = max(radius, radii[other])
        out[len(points) + path] = 4 * radius


def distances(
    points: DeviceArray, offsets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, ...]:
    """As `kernels.static.distances`: the summary that the planner works from."""
    device, paths = points.device, len(offsets) - 1
    centres, out = device.empty((paths, len(weights))), device.empty((len(points) + paths,))
    tables = device.upload_all(offsets, weights)
    device.launch(_distances, paths * BLOCK, BLOCK, points, *tables, centres, out)
    found = np.asarray(out)
    return found[: len(points)], found[len(points) :]
