"""Weights of levels, as users give them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from roughsig._engine.bridge import framework
from roughsig.kernels.tails import DEEPEST
from roughsig.paths.gate import namespace


def checked_weights(weights: Any) -> tuple[float, ...]:
    array = np.asarray(weights)
    if array.dtype.kind not in "iufO" or array.ndim != 1:
        raise TypeError(
            f"weights must be a list of numbers or a function of the level, not {weights!r}"
        )
    if not 1 <= len(array) <= DEEPEST + 1:
        raise ValueError(
            f"weights must be for levels 0 to at most {DEEPEST}, but there are {len(array)}"
        )
    array = array.astype(float)
    if not (valid := np.isfinite(array) & (array >= 0)).all():
        level = int(valid.argmin())
        raise ValueError(
            f"weights must be finite and nonnegative, but level {level} has {array[level]}"
        )
    return tuple(array.tolist())


def listed_weights(weight: Callable[[int], Any]) -> Any:
    """A function's weights, as far as they are floats."""
    weights = []
    for level in range(DEEPEST + 1):
        try:
            with np.errstate(over="raise"):
                value = weight(level)
            if framework(value) == "numpy" and (value := float(value)) > 1e300:
                break
        except (OverflowError, FloatingPointError):
            break
        weights.append(value)
    if framework(*weights) == "numpy":
        return checked_weights(weights)
    return namespace(*weights).stack(weights)
