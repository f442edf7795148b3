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
        zipped = zipfile.is_zipfile(stream)
        stream.seek(0)
        try:
            arrays = dict(np.load(stream)) if zipped else {"x": np.lib.format.read_array(stream)}
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise ValueError(
                "Object arrays are pickles, which are not safe to load; save paths of unequal "
                "lengths with np.savez(file, *paths), and labels as labels.astype(str)"
            ) from None
    if not zipped and (time, target) != (None, None):
        raise ValueError("an NPY file has no times or targets; an NPZ file can have both")
    data = _from_archive(arrays, time, target, each)
    return data, lambda i, j, c: f"path {data.names[i]}, point {j + 1}, channel {c + 1}"


def _from_array(array: np.ndarray, each: str | None) -> PathSet:
    if array.dtype.kind not in "fiub":
        raise ValueError(f"paths must be real numbers, not {array.dtype}")
    if not 1 <= array.ndim <= 3 or array.size == 0:
        raise ValueError(f"expected an array (paths, length, channels), not {array.shape}")
    paths = array.astype(np.float32 if array.dtype.str[1:] == "f4" else float, copy=False)
    if paths.ndim == 3 and each not in (None, "row"):
        raise ValueError(f"an array {array.shape} holds whole paths; leave out each (--each)")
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
    if targets is not None:
        targets = np.strings.decode(targets) if targets.dtype.kind == "S" else targets
        targets = targets[:, 0] if targets.shape[1:] == (1,) else targets
    if times is not None and times.dtype.kind not in "fiuM":
        raise ValueError(f"times must be numbers or datetime64, not {times.dtype}")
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
