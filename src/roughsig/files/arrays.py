"""NumPy's NPY and NPZ files."""

from __future__ import annotations

import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from roughsig.files.pathset import Locate, PathSet, find, listed, numbered, stacked

_PATHS = ("x", "paths", "data")
_TARGETS = ("y", "targets", "target", "labels", "label")
_TIMES = ("t", "times", "time")


def read_arrays(
    file: Path, *, time: str | int | None, target: str | int | None, each: str | None
) -> tuple[PathSet, Locate]:
    """An array of paths, or an archive with one such array or with one array for each path."""
    with file.open("rb") as stream:
        if zipfile.is_zipfile(stream):
            stream.seek(0)
            with np.load(stream, allow_pickle=False) as archive:
                data = _from_archive(dict(archive), time, target, each)
        else:
            stream.seek(0)
            data = _from_array(np.lib.format.read_array(stream, allow_pickle=False), each)
            if time is not None or target is not None:
                raise ValueError("an NPY file has no times or targets; an NPZ file can have both")
    return data, lambda i, j, c: f"path {data.names[i]}, point {j + 1}, channel {c + 1}"


def _from_array(array: np.ndarray, each: str | None) -> PathSet:
    if array.dtype.kind not in "fiub":
        raise ValueError(f"paths must be real numbers, not {array.dtype}")
    if not 1 <= array.ndim <= 3 or array.size == 0:
        raise ValueError(f"expected an array (paths, length, channels), not {array.shape}")
    paths = array.astype(np.float32 if array.dtype.str[1:] == "f4" else float, copy=False)
    if paths.ndim == 1:
        paths = paths[None, :, None]
    elif paths.ndim == 2:
        paths = {"row": paths[..., None], "column": paths.T[..., None]}.get(each or "", paths[None])
    return PathSet(paths, numbered(paths.shape[2], "x"), numbered(len(paths)))


def _from_archive(
    arrays: dict[str, np.ndarray],
    time: str | int | None,
    target: str | int | None,
    each: str | None,
) -> PathSet:
    def take(given: str | int | None, usual: tuple[str, ...]) -> np.ndarray | None:
        keys = list(arrays)
        if given is not None:
            return arrays.pop(keys[find(given, keys)])
        return next((arrays.pop(key) for key in keys if key.lower() in usual), None)

    if not arrays:
        raise ValueError("the archive holds no arrays")
    targets = take(target, _TARGETS if len(arrays) > 1 else ())
    times = take(time, _TIMES if len(arrays) > 1 else ())
    main = take(None, _PATHS)
    if main is None and len(arrays) == 1:
        _, main = arrays.popitem()
    if main is not None:
        one_each = targets is not None and targets.shape == main.shape[:1]
        labelled_rows = main.ndim == 2 and times is None and one_each
        data = _from_array(main, each or ("row" if labelled_rows else None))
        if arrays:
            data = data.noting(f"arrays not used: {listed(list(arrays))}")
    else:
        parts = [_from_array(array, None) for array in arrays.values()]
        if any(len(part) > 1 for part in parts) or len({len(p.channels) for p in parts}) != 1:
            raise ValueError(
                f"cannot tell which of {listed(list(arrays))} holds the paths: name it 'X', or "
                "store one array (length, channels) for each path"
            )
        data = PathSet(stacked([part.paths[0] for part in parts]), parts[0].channels, list(arrays))

    lengths = {len(path) for path in data.paths}
    if times is not None:
        if lengths != set(times.shape[-1:]) or times.shape[:-1] not in ((), (len(data),)):
            raise ValueError(f"times of shape {times.shape} do not fit {data.describe()}")
        times = np.broadcast_to(times, (len(data), times.shape[-1]))
    if targets is not None and targets.shape[:1] != (len(data),):
        if len(data) > 1 or lengths != set(targets.shape[:1]):
            raise ValueError(f"targets of shape {targets.shape} do not fit {data.describe()}")
        return replace(data, times=times, targets=[targets])
    return replace(data, times=times, targets=targets)
