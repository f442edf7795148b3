"""Functions from paths to paths. An array or a tensor gives the same kind, and a list a list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine.bridge import apply, framework, traceable
from roughsig.paths.gate import Batch, Paths, _numbers, as_batch, integer, namespace


@traceable
def add_time(paths: Paths, times: Any = None, lengths: Any = None) -> Any:
    """Put time before the channels, so that a signature sees when things happen.

    Each path runs from 0 to 1 by default. `times` gives real ones, which may be uneven but must not
    decrease: one sequence for all paths, or one for each. Float64 times make a float64 result.
    For a padded batch, `lengths` gives the points of each path; past them nothing moves.

    >>> add_time([5.0, 7.0, 6.0]).tolist()
    [[0.0, 5.0], [0.5, 7.0], [1.0, 6.0]]
    """
    batch = _points(paths, "add_time")
    if not batch.ragged:
        times = times if len(batch) else None  # the gate forgets the length of an empty batch
        return _add_time(_array(batch), times, lengths, "times", batch.name)
    parts, each = _split(batch), _by_path(lengths, batch, "lengths")
    if times is None or (hasattr(times, "__len__") and len(times) and np.ndim(_first(times)) == 0):
        return [
            _add_time(x, times, n, "times", batch.label(i))
            for i, (x, n) in enumerate(zip(parts, each))
        ]
    triples = enumerate(zip(parts, _by_path(times, batch, "times"), each))
    return [_add_time(x, t, n, f"times[{i}]", batch.label(i)) for i, (x, t, n) in triples]


@traceable
def lead_lag(paths: Paths) -> Any:
    """A lagging copy of the channels, then a leading one that makes each step first.

    The result has 2 length - 1 points. The area between a channel's two copies is half the sum of
    its squared steps, so its signature sees volatility.
    """

    def transform(x: Any) -> Any:
        return _side_by_side(x, np.arange(1, 4 * x.shape[-2] - 1).reshape(-1, 2) // 4)

    return _each(transform, _points(paths, "lead_lag"))


@traceable
def add_basepoint(paths: Paths) -> Any:
    """Start each path from the origin, so that a signature sees where it is."""

    def transform(x: Any) -> Any:
        xp = namespace(x)
        return xp.concat([xp.zeros_like(x[..., :1, :]), x], axis=-2)

    return _each(transform, _points(paths, "add_basepoint"))


@traceable
def add_lags(paths: Paths, lags: int | Sequence[int], *, lengths: Any = None) -> Any:
    """Append a delayed copy of the channels for each lag, in points. A copy waits at the start.

    In a padded batch the copies would go on moving past a path's end: give `lengths`, here or to a
    later `add_time`.
    """
    batch = _points(paths, "add_lags")
    delays = [integer(lag, "a lag") for lag in (lags if np.ndim(lags) else [lags])]  # type: ignore[union-attr]

    def transform(x: Any, lengths: Any) -> Any:
        length = x.shape[-2]
        back = np.array([0, *(min(lag, length) for lag in delays)])
        x = _side_by_side(x, np.maximum(np.arange(length)[:, None] - back, 0))
        return x if lengths is None else _hold(x, _last_points(x, lengths))

    if batch.ragged:
        return list(map(transform, _split(batch), _by_path(lengths, batch, "lengths")))
    return transform(_array(batch), lengths)


def _points(paths: Paths, function: str) -> Batch:
    batch = as_batch(paths)
    if batch.degree:
        raise TypeError(
            f"{function} needs points, not a RoughPath; transform the path before lifting it"
        )
    return batch


def _array(batch: Batch) -> Any:
    length = int(batch.offsets[1]) if len(batch) else 1
    return batch.values.reshape(*batch.shape, length, batch.channels)


def _split(batch: Batch) -> list[Any]:
    ends = batch.offsets.tolist()
    return [batch.values[start:stop] for start, stop in zip(ends, ends[1:])]  # noqa: RUF007


def _each(transform: Callable[[Any], Any], batch: Batch) -> Any:
    return list(map(transform, _split(batch))) if batch.ragged else transform(_array(batch))


def _side_by_side(x: Any, index: np.ndarray) -> Any:
    """The path whose point i is the points `index[i]` of x, side by side."""
    picked = x.take(index, axis=-2) if isinstance(x, np.ndarray) else x[..., index, :]
    return picked.reshape(*x.shape[:-2], len(index), index.shape[1] * x.shape[-1])


def _with_first_channel(first: Any, x: Any) -> Any:
    xp = namespace(x)
    dtype = xp.result_type(x, first)
    if xp is not np:
        columns = xp.broadcast_to(first, x.shape[:-1])[..., None], x
        return xp.concat([xp.astype(column, dtype, copy=False) for column in columns], axis=-1)
    out = np.empty((*x.shape[:-1], x.shape[-1] + 1), dtype)
    point = f"V{x.shape[-1] * dtype.itemsize}"  # as one item, a point copies twice as fast
    out[..., 0], out[..., 1:].view(point)[...] = first, np.ascontiguousarray(x, dtype).view(point)
    return out


def _first(items: Any) -> Any:
    first = next(iter(items))
    return first if framework(first) == "numpy" else np.empty(first.shape)


def _by_path(items: Any, batch: Batch, name: str) -> list[Any]:
    if items is None:
        return [None] * len(batch)
    if not hasattr(items, "__len__") or len(items) != len(batch):
        raise ValueError(f"{name} must have an entry for each of the {len(batch)} paths")
    return list(items)


def beside(array: Any, x: Any, dtype: Any = None) -> Any:
    """A NumPy array in the framework of x, and on its device."""
    if framework(x) == "numpy" or framework(array) != "numpy":
        return array if dtype is None else namespace(array).astype(array, dtype)
    from array_api_compat import device

    return namespace(x).asarray(array, dtype=dtype, device=device(x))


def _last_points(x: Any, lengths: Any) -> Any:
    """The index of each path's last point, as floats of shape (..., 1)."""
    counts = _numbers(lengths, "lengths")
    if tuple(counts.shape) != tuple(x.shape[:-2]):
        raise ValueError(
            f"lengths must have shape {tuple(x.shape[:-2])}, one for each path, "
            f"not {tuple(counts.shape)}"
        )
    return beside(apply(_Lengths(x.shape[-2]), counts)[..., None] - 1, x)


def _hold(x: Any, last: Any) -> Any:
    """Each path, standing at its last point from there on, whatever the padding was."""
    xp = namespace(x, last)
    x, index = beside(x, last), beside(np.arange(x.shape[-2]), last)
    index = xp.minimum(index, xp.astype(last, index.dtype))
    return xp.take_along_axis(x, xp.broadcast_to(index[..., None], x.shape), axis=-2)


def _add_time(x: Any, times: Any, lengths: Any, name: str, path: str) -> Any:
    length, shape = x.shape[-2], tuple(x.shape[:-1])
    last = None if lengths is None else _last_points(x, lengths)
    if times is not None:
        if getattr(getattr(times, "dtype", None), "kind", "") in ("M", "m"):
            raise TypeError(
                f"{name} must be numbers, since the unit of time changes a signature; for days, "
                'give (times - times[0]) / np.timedelta64(1, "D")'
            )
        times = _numbers(times, name)
        if tuple(times.shape) not in (shape, shape[-1:]):
            wanted = " or ".join(map(str, dict.fromkeys([shape[-1:], shape])))
            raise ValueError(
                f"{name} must have shape {wanted}, a time for each point of {path}, "
                f"not {tuple(times.shape)}"
            )
        if last is not None:
            times = _hold(namespace(times).broadcast_to(times, shape)[..., None], last)[..., 0]
        checked = apply(_Times(name), times)
        times = beside(checked, x)
        if framework(checked) == "numpy" and times.dtype.itemsize < checked.dtype.itemsize:
            _require_single(checked, name)
        x = beside(x, times)
    elif last is None:
        times = beside(np.arange(length) / max(length - 1, 1), x, x.dtype)
    else:
        x = beside(x, last)
        xp = namespace(x)
        times = xp.astype(
            beside(np.arange(length), x, last.dtype) / xp.clip(last, 1, None), x.dtype
        )
    timed = _with_first_channel(times, x)
    return timed if last is None else _hold(timed, last)


def _require_single(times: np.ndarray, name: str) -> None:
    """JAX has only float32 by default, in which times far from zero lose their steps."""
    span = np.ptp(times, axis=-1, keepdims=True)
    if (np.abs(times.astype(np.float32) - times) > 1e-5 * span)[..., 1:].any() and span.all():
        raise ValueError(
            f"{name} lose their steps in float32; subtract the first time, or enable float64"
        )


@dataclass(frozen=True)
class Check:
    """An operation that passes on its input, if `check` allows it."""

    def outputs(self, x: Any) -> list[Any]:
        return [(x.shape, x.dtype)]

    def forward(self, x: np.ndarray, *, differentiated: bool) -> list[np.ndarray]:
        self.check(x)
        return [x.copy()]

    def pullback(self, bar: np.ndarray, inputs: Any, outputs: Any) -> list[np.ndarray]:
        return [bar]

    def check(self, x: np.ndarray) -> None:
        raise NotImplementedError


def _place(name: str, index: Any) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name


@dataclass(frozen=True)
class _Times(Check):
    name: str

    def check(self, x: np.ndarray) -> None:
        if not np.isfinite(x).all():
            raise ValueError(
                f"{_place(self.name, np.argwhere(~np.isfinite(x))[0])} is missing or infinite"
            )
        if (wrong := x[..., 1:] < x[..., :-1]).any():
            *path, k = np.argwhere(wrong)[0]
            raise ValueError(
                f"times must not decrease, but {_place(self.name, (*path, k + 1))} is "
                f"{x[*path, k + 1]}, after {x[*path, k]}; sort the points by time"
            )


@dataclass(frozen=True)
class _Lengths(Check):
    longest: int

    def check(self, x: np.ndarray) -> None:
        if (wrong := ~((x >= 1) & (x <= self.longest) & (x == np.floor(x)))).any():
            index = tuple(np.argwhere(wrong)[0])
            raise ValueError(
                f"{_place('lengths', index)} is {x[index]:g}, but must be a whole number of points "
                f"from 1 to {self.longest}"
            )
