"""The tensor algebra for users: checked, and differentiable in any framework."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine.bridge import apply, traceable
from roughsig._engine.interleave import plain
from roughsig.algebra import tensors
from roughsig.algebra.checks import (
    Rowwise,
    coordinates,
    depth_from,
    require_finite,
    require_words,
    without_overflow,
)
from roughsig.paths.gate import _numbers, integer, namespace
from roughsig.paths.transforms import Check, beside

Array = np.ndarray


@traceable
def product(a: Any, b: Any, channels: int) -> Any:
    """Chen's product: the signature of one path followed by another, from their signatures.

    >>> product([1.0, 0.5], [2.0, 2.0], channels=1).tolist()
    [3.0, 4.5]
    """
    a, b, d = _pair(a, b, channels, ("a", "b"))
    return apply(Rowwise(tensors.chen(d, a.shape[-1]), ("a", "b"), True), a, b)


@traceable
def bracket(x: Any, y: Any, channels: int) -> Any:
    """The Lie bracket xy - yx, in tensor coordinates."""
    x, y, d = _pair(x, y, channels, ("x", "y"))
    bare = tensors.chen(d, x.shape[-1], 0.0)
    return apply(Rowwise(bare, ("x", "y")), x, y) - apply(Rowwise(bare, ("y", "x")), y, x)


@traceable
def left_adjoint(a: Any, x: Any, channels: int) -> Any:
    """The adjoint of y -> a y: at the word w, the sum of a[v] x[vw] over non-empty v."""
    a, x, d = _pair(a, x, channels, ("a", "x"))
    return apply(_Adjoint(True, d), a, x)


@traceable
def right_adjoint(a: Any, x: Any, channels: int) -> Any:
    """The adjoint of y -> y a: at the word w, the sum of a[v] x[wv] over non-empty v."""
    a, x, d = _pair(a, x, channels, ("a", "x"))
    return apply(_Adjoint(False, d), a, x)


@traceable
def inverse(s: Any, channels: int) -> Any:
    """The inverse under Chen's product: the signature of the path run backwards."""
    return _series("inverse", s, channels, None, "s")


@traceable
def exp(x: Any, channels: int, depth: int | None = None) -> Any:
    """The signature whose logarithm is x, in tensor coordinates: to the depth of x, or to any."""
    return _series("exp", x, channels, depth, "x")


@traceable
def log(s: Any, channels: int) -> Any:
    """The logarithm of a signature, in tensor coordinates."""
    return _series("log", s, channels, None, "s")


@traceable
def dilate(s: Any, channels: int, scale: Any) -> Any:
    """Level k times scale^k: the signature of the path times `scale`, one number or one a row."""
    s, d, depth = _read(s, channels, "s")
    if isinstance(scale, int | float):
        scale = beside(np.array(scale, float), s, s.dtype)
    s, scale = apply(_Finite("s"), s), apply(_Finite("scale"), _numbers(scale, "scale")[..., None])
    scale = beside(scale, s)
    s, ends = beside(s, scale), [tensors.size(d, k) for k in range(depth + 1)]
    with np.errstate(over="ignore", invalid="ignore"):
        levels = [s[..., ends[k - 1] : ends[k]] * scale**k for k in range(1, depth + 1)]
    return apply(_Finite(None), namespace(s).concat(levels, axis=-1))


def brownian_signature(
    channels: int, depth: int, duration: float = 1.0, *, drift: Any = None, covariance: Any = None
) -> Array:
    """Fawcett's expected signature of Brownian motion, exp(duration (drift + covariance / 2)).

    By default there is no drift, and the channels are independent with unit variance. For a time
    channel, give it drift 1 and variance 0.
    """
    first, second = moments(integer(channels, "channels"), duration, drift, covariance)
    return exp(np.append(first, second / 2), channels, depth)


def moments(d: int, duration: Any, drift: Any, covariance: Any) -> tuple[Array, Array]:
    """The mean and covariance of a Brownian motion after this long, checked."""
    mean = np.zeros(d) if drift is None else _numbers(drift, "drift")
    spread = np.eye(d) if covariance is None else _numbers(covariance, "covariance")
    if not 0 <= duration < math.inf:
        raise ValueError(f"duration must be finite and not negative, not {duration}")
    if mean.shape != (d,) or spread.shape != (d, d):
        raise ValueError(
            f"drift and covariance must have shapes ({d},) and ({d}, {d}), not {mean.shape} and "
            f"{spread.shape}"
        )
    require_finite(mean, "drift")
    require_finite(spread, "covariance")
    slack = 1e-6 * np.abs(spread).max()
    if np.abs(spread - spread.T).max() > slack or np.linalg.eigvalsh(spread)[0] < -slack:
        raise ValueError("covariance must be symmetric and positive semidefinite")
    return duration * mean, duration * spread


def alike(a: Any, b: Any, names: tuple[str, str]) -> tuple[Any, Any]:
    """Two arrays of rows in one framework, type and shape."""
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(
            f"{names[0]} has {a.shape[-1]} coordinates but {names[1]} has {b.shape[-1]}; "
            "they need the same channels and depth"
        )
    a, b = beside(a, b), beside(b, a)
    if a.shape == b.shape and a.dtype == b.dtype:
        return a, b
    xp, shape = namespace(a, b), np.broadcast_shapes(tuple(a.shape), tuple(b.shape))
    dtype = xp.result_type(a, b)
    return xp.broadcast_to(xp.astype(a, dtype), shape), xp.broadcast_to(xp.astype(b, dtype), shape)


def _read(x: Any, channels: Any, name: str) -> tuple[Any, int, int]:
    x, d = coordinates(x, name), integer(channels, "channels")
    return x, d, depth_from(x.shape[-1], d, None, name)


def _series(function: str, x: Any, channels: Any, depth: Any, name: str) -> Any:
    x, d, own = _read(x, channels, name)
    depth = own if depth is None else integer(depth, "depth")
    require_words(math.prod(x.shape[:-1]), d, depth)
    most = 33 if x.dtype.itemsize == 4 else 170
    if function == "exp" and depth > most:
        raise ValueError(
            f"exp goes to depth {most} in {x.dtype}, not {depth}, since 1 / depth! underflows; "
            "`signature` has no such limit"
        )
    return apply(Rowwise(tensors.series(function, d, x.shape[-1], depth), (name,), depth >= own), x)


def _pair(a: Any, b: Any, channels: Any, names: tuple[str, str]) -> tuple[Any, Any, int]:
    a, d, depth = _read(a, channels, names[0])
    a, b = alike(a, coordinates(b, names[1]), names)
    require_words(math.prod(a.shape[:-1]), d, depth)
    return a, b, d


@dataclass(frozen=True)
class _Finite(Check):
    name: str | None  # of an input; None for a result

    def check(self, x: Array) -> None:
        if self.name:
            require_finite(x, self.name)
        else:
            without_overflow(plain(x))


@dataclass(frozen=True)
class _Adjoint:
    """One of the two adjoints of the bare product, in which level 0 is zero."""

    left: bool
    channels: int

    def outputs(self, a: Any, x: Any) -> list[Any]:
        return [(x.shape, x.dtype)]

    def forward(self, a: Array, x: Array, *, differentiated: bool) -> list[Array]:
        require_finite(a, "a")
        require_finite(x, "x")
        adjoint = tensors.left_adjoint if self.left else tensors.right_adjoint
        return [without_overflow(adjoint(a, x, self.channels))]

    def pullback(self, bar: Array, inputs: Any, outputs: Any) -> Any:
        (a, x), d = inputs, self.channels
        if self.left:  # <bar, L(a, x)> = <a bar, x>
            return tensors.right_adjoint(bar, x, d), tensors.product(a, bar, d, 0.0)
        return tensors.left_adjoint(bar, x, d), tensors.product(bar, a, d, 0.0)
