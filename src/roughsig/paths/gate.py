"""The one input gate: arrays, lists, DataFrames, tensors and rough paths become a `Batch`."""

import math
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from roughsig._engine.bridge import framework
from roughsig._engine.cuda import DeviceArray
from roughsig._engine.cuda_rows import converted
from roughsig.paths.rough import RoughPath

Paths = Any  # whatever `as_batch` takes


@dataclass(frozen=True, eq=False)
class Batch:
    """Paths laid end to end: path i is `values[offsets[i]:offsets[i + 1]]`.

    A row is a point if `degree` is 0. Otherwise it is a block's log-signature to that degree, in
    tensor coordinates.
    """

    values: Any  # (rows, width): a contiguous float array, or a tensor
    offsets: np.ndarray
    shape: tuple[int, ...]  # the leading axes; () for a lone path
    channels: int  # 0 for an empty list, which does not say
    degree: int
    dtype: np.dtype  # of results: float32 for float32, else float64
    name: str  # the argument, for messages
    ragged: bool = False  # whether a list was given
    columns: tuple[Any, ...] | None = None  # of DataFrames

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def label(self, index: int) -> str:
        """How the caller would write one of the paths, such as `X[2, 0]`."""
        if not self.shape:
            return self.name
        return f"{self.name}[{', '.join(map(str, np.unravel_index(index, self.shape)))}]"

    def layout(self) -> "Batch":
        """The batch without its values, for an operation to keep."""
        shape = self.offsets, self.shape, self.channels, self.degree  # `replace` is slow
        return Batch(None, *shape, self.dtype, self.name, self.ragged, self.columns)

    def checked(self, values: Any, dtype: Any = None) -> "Batch":
        """The batch on these values, which must be finite.

        An operation calls this, because values are unknown while a framework traces.
        """
        if isinstance(values, DeviceArray):
            found = converted(values, dtype or self.dtype, check=True)
            if found is not None:
                return replace(self, values=found)
        values = _contiguous(values, dtype or self.dtype)
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            path = int(np.searchsorted(self.offsets, row, side="right")) - 1
            fault = "missing (NaN or masked)" if np.isnan(values[row, column]) else "infinite"
            nouns = ("block", "coordinate") if self.degree else ("point", "channel")
            named = f" ({self.columns[column]!r})" if self.columns else ""
            raise ValueError(
                f"{self.name} has a value that is {fault} at path {path}, {nouns[0]} "
                f"{row - self.offsets[path]}, {nouns[1]} {column}{named}; fill or drop it first"
            )
        return replace(self, values=values)


def as_batch(paths: Paths, name: str = "paths") -> Batch:
    """Check the types and shapes of `paths`. `Batch.checked` checks the values."""
    if isinstance(paths, Batch):
        return paths
    if type(paths) is np.ndarray and paths.dtype == np.float64 and paths.ndim > 1 and paths.size:
        return _regular(_contiguous(paths, None), name, paths.shape[-1], 0)  # the usual, quickly
    if isinstance(paths, RoughPath):
        return _regular(_numbers(paths.tensors, name), name, paths.channels, paths.degree)
    if _holds_objects(paths):
        paths = list(paths)
    if isinstance(paths, list | tuple) and _is_list_of_paths(paths):
        return _join([as_batch(path, f"{name}[{i}]") for i, path in enumerate(paths)], name)
    points = _numbers(paths, name)
    if points.ndim == 1:
        points = points[:, None]
    if points.ndim == 0 or 0 in points.shape[-2:]:
        raise ValueError(
            f"{name} must have shape (..., length, channels), with at least one point and one "
            f"channel, but has shape {tuple(points.shape)}"
        )
    batch = _regular(points, name, points.shape[-1], 0)
    return replace(batch, columns=tuple(paths.columns)) if hasattr(paths, "columns") else batch


def require_same_channels(x: Batch, y: Batch) -> None:
    if x.channels != y.channels and x.channels and y.channels:
        raise ValueError(
            f"{y.name} has {y.channels} channels but {x.name} has {x.channels}; the layout is "
            "(..., length, channels), and if you added time to one, add it to both"
        )
    if x.columns and y.columns and x.columns != y.columns and set(x.columns) == set(y.columns):
        raise ValueError(
            f"{y.name} has columns {list(y.columns)} but {x.name} has {list(x.columns)}; "
            "put them in the same order"
        )


def integer(value: Any, name: str, least: int = 1) -> int:
    """An integer setting such as a depth, checked."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def namespace(*arrays: Any) -> Any:
    """The array API of the tensors among `arrays`, or NumPy if there are none."""
    if framework(*arrays) == "numpy":
        return np
    from array_api_compat import array_namespace

    return array_namespace(*(array for array in arrays if framework(array) != "numpy"))


def _contiguous(array: np.ndarray, dtype: Any) -> np.ndarray:
    """One memory layout, so that each function compiles once."""
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.writeable and array.flags.aligned else array.copy()


def _holds_objects(paths: Paths) -> bool:
    """Whether this is a one-dimensional array or Series with a path in each entry."""
    if getattr(paths, "ndim", 0) != 1 or str(getattr(paths, "dtype", "")) != "object":
        return False
    return any(hasattr(item, "shape") and item.shape for item in paths)


def _is_list_of_paths(items: Any) -> bool:
    """A list of paths, as opposed to one path's list of points."""
    if not items or isinstance(items[0], RoughPath) or hasattr(items[0], "to_numpy"):
        return True
    first = items[0]
    if getattr(first, "ndim", 0) == 1:
        return len({getattr(item, "shape", None) for item in items}) > 1
    if isinstance(first, list | tuple):
        return bool(first) and _axes(first) == 2
    return getattr(first, "ndim", 0) == 2


def _axes(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_axes(value[0]) if value else 0)
    return getattr(value, "ndim", 0)


def _numbers(value: Any, name: str) -> Any:
    """An array or tensor of float32 or float64, with masked entries as NaN."""
    if isinstance(value, list | tuple) and framework(*value) != "numpy":
        value = namespace(*value).stack(value)
    if framework(value) != "numpy":
        xp = namespace(value)
        if xp.isdtype(value.dtype, "complex floating"):
            raise TypeError(f"{name} must hold real numbers, not {value.dtype}")
        if value.dtype in (xp.float32, xp.float64):
            return value
        floats = xp.__array_namespace_info__().dtypes(kind="real floating")
        return xp.astype(value, floats.get("float64", xp.float32))
    try:
        plain = type(value) is np.ndarray or hasattr(value, "to_numpy")
        array = np.asarray(value) if plain else np.ma.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"the points of {name} do not all have the same number of channels; give paths of "
            "unequal length as a list of (length, channels) arrays"
        ) from error
    if array.dtype.kind == "O":
        array = _from_objects(array, name, getattr(value, "columns", None))
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    dtype = np.float32 if array.dtype.type is np.float32 else np.float64
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(dtype), np.nan)
    return _contiguous(array, dtype)


def _from_objects(array: np.ndarray, name: str, columns: Any) -> np.ndarray:
    out = np.empty(array.shape)
    for index, item in np.ndenumerate(array):
        if item is None or type(item).__name__ == "NAType":
            out[index] = np.nan
        elif hasattr(item, "__float__") and not isinstance(item, complex | np.datetime64):
            out[index] = item
        else:
            place = name if columns is None else f"column {columns[index[-1]]!r} of {name}"
            raise TypeError(f"{place} must hold real numbers, not {type(item).__name__}")
    return out


def _regular(array: Any, name: str, channels: int, degree: int) -> Batch:
    *shape, length, width = array.shape
    count = math.prod(shape)
    offsets = np.arange(0, count * length + 1, length) if length else np.zeros(count + 1, np.int64)
    dtype = np.dtype(np.float32 if array.dtype.itemsize == 4 else np.float64)
    values = array.reshape(count * length, width)
    return Batch(values, offsets, tuple(shape), channels, degree, dtype, name)


def _join(parts: list[Batch], name: str) -> Batch:
    if not parts:
        return replace(_regular(np.empty((0, 1, 0)), name, 0, 0), ragged=True)
    for part in parts:
        if part.shape:
            raise ValueError(f"{part.name} must be one path, but is a batch of shape {part.shape}")
        require_same_channels(parts[0], part)
    degree = max(part.degree for part in parts)
    width = max(part.values.shape[1] for part in parts)
    xp = namespace(*(part.values for part in parts))
    rows = [part.values for part in parts]
    if xp is not np:
        from array_api_compat import device

        place = device(next(row for row in rows if framework(row) != "numpy"))
        rows = [xp.asarray(r, device=place) if isinstance(r, np.ndarray) else r for r in rows]
    if degree:  # among rough paths, a segment is a block whose higher levels are zero
        rows = [row if part.degree else row[1:] - row[:-1] for row, part in zip(rows, parts)]
        pads = [xp.tile(xp.zeros_like(row[:, :1]), (1, width - row.shape[1])) for row in rows]
        rows = [xp.concat(pair, axis=1) for pair in zip(rows, pads)]
    offsets = np.cumsum([0] + [row.shape[0] for row in rows], dtype=np.int64)
    dtype = np.result_type(*{part.dtype for part in parts})
    first = parts[0]
    return Batch(
        xp.concat(rows), offsets, (len(parts),), first.channels, degree, dtype, name, True,
        first.columns,
    )  # fmt: skip
