"""The estimators' input: a table of cases, an array, a ragged list, or DataFrames."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from roughsig._engine.bridge import framework, to_numpy
from roughsig.paths.gate import as_batch
from roughsig.paths.rough import RoughPath
from roughsig.scales import arrays_of


def cases_of(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Each case as a float64 array ``(length, channels)``, in a list or, if X is one, an array.

    With `reset`, record `n_channels_` and `channel_names_` on the estimator; without, check them.
    """
    if reset:
        for name in ("n_features_in_", "feature_names_in_"):
            vars(estimator).pop(name, None)
    X = untracked(X)
    items, names = items_of(X), None
    if items is None:
        if not reset and "n_features_in_" not in vars(estimator):
            refuse_lone_path(X, "X", estimator.n_channels_, estimator._shortest)
        paths = validate_data(estimator, X, reset=reset, dtype=float, order="C")[..., None]
    elif isinstance(items, np.ndarray):
        cases = items.swapaxes(1, 2) if estimator.channels_first else items
        batch = as_batch(cases, "X")
        paths = batch.checked(batch.values, np.float64).values.reshape(cases.shape)
    else:
        if all(hasattr(item, "columns") for item in items):
            known = None if reset else estimator.channel_names_
            names = known or list(items[0].columns)
            items = [_by_name(item, names, f"X[{i}]") for i, item in enumerate(items)]
        elif estimator.channels_first:
            items = [np.ma.asarray(item).T for item in items]
        _require_one_layout(items, estimator)
        paths = arrays_of([item if np.ndim(item) > 1 else _column(item) for item in items], "X")
    channels = paths[0].shape[1]
    if reset:
        estimator.n_channels_, estimator.channel_names_ = channels, names
        estimator._shortest = min(map(len, paths if isinstance(paths, list) else paths[:1]))
    elif channels != estimator.n_channels_:
        raise ValueError(
            f"X has {channels} channels, but {type(estimator).__name__} was fitted on "
            f"{estimator.n_channels_}; {_layout(estimator)}"
        )
    return paths


def untracked(X: Any) -> Any:
    """X with its tensors as NumPy arrays: an estimator has no use for their gradients."""
    if isinstance(X, list | tuple):
        return [item if framework(item) == "numpy" else to_numpy(item) for item in X]
    return X if framework(X) == "numpy" else to_numpy(X)


def dtype_of(X: Any) -> type[np.floating]:
    """Of results: float32 for float32, and float64 for everything else."""
    parts = X if isinstance(X, list | tuple) else [X]
    dtypes: list[Any] = [getattr(part, "dtypes", getattr(part, "dtype", None)) for part in parts]
    names = (str(d) for own in dtypes for d in (own if np.ndim(own) else [own]))
    return np.float32 if all(name.lower().endswith("float32") for name in names) else np.float64


def refuse_lone_path(table: Any, name: str, channels: int, shortest: int) -> None:
    """A table has a case in each row, so one path (length, channels) would pass for many."""
    shape = tuple(getattr(table, "shape", ()))
    if shape[1:] == (channels,) and (channels > 1 or shortest > 1):
        raise ValueError(
            f"{name} has shape {shape}, which means {shape[0]} cases of one channel; "
            f"if it is one path, pass [{name}]"
        )


def masses(sample_weight: Any, n: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n)
    mass = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if mass.shape != (n,):
        raise ValueError(f"sample_weight has shape {mass.shape}, but there are {n} cases")
    if (mass < 0).any() or not mass.any():
        raise ValueError("sample_weight must not be negative, and not every weight may be zero")
    return mass


def distinct(
    paths: list[np.ndarray], targets: np.ndarray, mass: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One of each distinct case with its total weight, in an order that only the content sets.

    A repeated case would otherwise predict itself when it is left out.
    """
    used = np.flatnonzero(mass)
    keys = [hashlib.sha256(paths[i].tobytes() + targets[i].tobytes()).digest() for i in used]
    _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
    return used[first], np.bincount(groups, mass[used])


def items_of(X: Any, name: str = "X") -> Any:
    """The cases of X, or None if X is a plain table with one case of one channel in each row."""
    first = X[0] if isinstance(X, list | tuple) and X else X
    if isinstance(X, str | os.PathLike | Iterator | None) or type(first) in (dict, RoughPath):
        raise TypeError(
            f"{name} must be an array, a list or a DataFrame of points, not {type(first).__name__}"
        )
    if hasattr(X, "columns") and hasattr(X, "index"):
        if X.index.nlevels > 1:  # rows indexed by (case, time)
            levels = list(range(X.index.nlevels - 1))
            return [case for _, case in X.groupby(level=levels if levels[1:] else 0, sort=False)]
        if X.size and np.ndim(X.iat[0, 0]) == 1:  # a series in each cell
            return [type(X)(dict(zip(X.columns, row))) for row in X.to_numpy()]
        return None
    dimensions = getattr(X, "ndim", None)
    if dimensions is not None and dimensions > 3:
        raise ValueError(f"{name} must have shape (cases, length, channels), not {tuple(X.shape)}")
    if (dimensions == 3 or isinstance(X, list | tuple)) and not len(X):
        raise ValueError(f"{name} has no cases")
    if dimensions == 3:
        return X if isinstance(X, np.ndarray) else list(X)
    if isinstance(X, list | tuple) or (dimensions == 1 and getattr(X, "dtype", None) == "O"):
        items = list(X)
        if items and all(hasattr(item, "__len__") for item in items):
            rows = isinstance(X, list | tuple) and isinstance(first, list | tuple)
            if not rows or np.ndim(first) > 1 or len({len(item) for item in items}) > 1:
                return items
    return None


def _layout(estimator: Any) -> str:
    axes = "channels, length" if estimator.channels_first else "length, channels"
    return f"the layout is (cases, {axes}), set by channels_first"


def _require_one_layout(items: list[Any], estimator: Any) -> None:
    counts = [np.shape(item)[-1] if np.ndim(item) > 1 else 1 for item in items]
    if other := next((i for i, count in enumerate(counts) if count != counts[0]), 0):
        raise ValueError(
            f"X[{other}] has {counts[other]} channels but X[0] has {counts[0]}; "
            + _layout(estimator)
        )


def _column(item: Any) -> np.ndarray:
    return np.ma.asarray(item).reshape(-1, 1)


def _by_name(frame: Any, names: list[Any], label: str) -> Any:
    if set(frame.columns) != set(names):
        raise ValueError(f"{label} has the columns {list(frame.columns)}, not {names}")
    return frame if list(frame.columns) == names else frame[names]
