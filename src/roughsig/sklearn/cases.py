"""The estimators' input: a table of cases, an array, a ragged list, or DataFrames."""

import hashlib
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from roughsig.paths.gate import as_batch
from roughsig.scales import arrays_of


def cases_of(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Each case as a float64 array ``(length, channels)``, in a list or, if X is one, an array.

    With `reset`, record `n_channels_` and `channel_names_` on the estimator; without, check them.
    """
    if reset:
        for name in ("n_features_in_", "feature_names_in_"):
            vars(estimator).pop(name, None)
    items, names = _items(X), None
    if items is None:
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
        paths = arrays_of([item if np.ndim(item) > 1 else _column(item) for item in items], "X")
    channels = paths[0].shape[1]
    if reset:
        estimator.n_channels_, estimator.channel_names_ = channels, names
    elif channels != estimator.n_channels_:
        layout = "channels, length" if estimator.channels_first else "length, channels"
        raise ValueError(
            f"X has {channels} channels, but {type(estimator).__name__} was fitted on "
            f"{estimator.n_channels_}; the layout is (cases, {layout}), set by channels_first"
        )
    return paths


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


def _items(X: Any) -> Any:
    """The cases of X, or None if X is a plain table with one case of one channel in each row."""
    if hasattr(X, "columns") and hasattr(X, "index"):
        if X.index.nlevels > 1:  # rows indexed by (case, time)
            levels = list(range(X.index.nlevels - 1))
            return [case for _, case in X.groupby(level=levels if levels[1:] else 0, sort=False)]
        if X.size and np.ndim(X.iat[0, 0]) == 1:  # a series in each cell
            return [type(X)(dict(zip(X.columns, row))) for row in X.to_numpy()]
        return None
    dimensions = getattr(X, "ndim", None)
    if dimensions is not None and dimensions > 3:
        raise ValueError(f"X must have shape (cases, length, channels), not {tuple(X.shape)}")
    if dimensions == 3 and len(X) == 0:
        raise ValueError("X has no cases")
    if dimensions == 3:
        return X if isinstance(X, np.ndarray) else list(X)
    if isinstance(X, list | tuple) and not X:
        raise ValueError("X has no cases")
    if isinstance(X, list | tuple) or (dimensions == 1 and getattr(X, "dtype", None) == "O"):
        items = list(X)
        if items and all(hasattr(item, "__len__") for item in items):
            if np.ndim(items[0]) > 1 or len({len(item) for item in items}) > 1:
                return items
            return None if isinstance(X, list | tuple) else items
    return None


def _column(item: Any) -> np.ndarray:
    return np.ma.asarray(item).reshape(-1, 1)


def _by_name(frame: Any, names: list[Any], label: str) -> Any:
    if set(frame.columns) != set(names):
        raise ValueError(f"{label} has the columns {list(frame.columns)}, not {names}")
    return frame if list(frame.columns) == names else frame[names]
