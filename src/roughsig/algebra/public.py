"""The tensor algebra for users: checked, and differentiable in any framework."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine.bridge import apply
from roughsig.algebra import tensors
from roughsig.algebra.lie import coordinates, depth_from, require_finite, require_words
from roughsig.paths.gate import _numbers, integer, namespace
from roughsig.paths.transforms import beside

Array = np.ndarray


def product(a: Any, b: Any, channels: int) -> Any:
    """Chen's product: the signature of one path followed by another, from their signatures.

    >>> product([1.0, 0.5], [2.0, 2.0], channels=1).tolist()
    [3.0, 4.5]
    """
    return _binary("product", a, b, channels, ("a", "b"))


def bracket(x: Any, y: Any, channels: int) -> Any:
    """The Lie bracket xy - yx, in tensor coordinates."""
    return _binary("bare", x, y, channels, ("x", "y")) - _binary("bare", y, x, channels, ("y", "x"))


def left_adjoint(a: Any, x: Any, channels: int) -> Any:
    """The adjoint of multiplying by a from the left: at w, the sum of a[v] x[vw] over non-empty v."""
    return _binary("left", a, x, channels, ("a", "x"))


def right_adjoint(a: Any, x: Any, channels: int) -> Any:
    """The adjoint of multiplying by a from the right: at w, the sum of a[v] x[wv] over non-empty v."""
    return _binary("right", a, x, channels, ("a", "x"))


def inverse(s: Any, channels: int) -> Any:
    """The inverse under Chen's product: the signature of the path run backwards."""
    return _series("inverse", s, channels, None, "s")


def exp(x: Any, channels: int, depth: int | None = None) -> Any:
    """The signature whose logarithm is x, in tensor coordinates: to the depth of x, or to any."""
    return _series("exp", x, channels, depth, "x")


def log(s: Any, channels: int) -> Any:
    """The logarithm of a signature, in tensor coordinates."""
    return _series("log", s, channels, None, "s")


def dilate(s: Any, channels: int, scale: Any) -> Any:
    """Level k times scale^k: the signature of the path times `scale`, one number or one a row."""
    s, d, depth = _read(s, channels, "s")
    if isinstance(scale, int | float):
        scale = beside(np.array(scale, float), s, s.dtype)
    scale = beside(_numbers(scale, "scale"), s)[..., None]
    s, ends = beside(s, scale), [tensors.size(d, k) for k in range(depth + 1)]
    levels = [s[..., ends[k - 1] : ends[k]] * scale**k for k in range(1, depth + 1)]
    return namespace(s).concat(levels, axis=-1)


def brownian_signature(
    channels: int, depth: int, duration: float = 1.0, *, drift: Any = None, covariance: Any = None
) -> Array:
    """The expected signature of Brownian motion: exp(duration (drift + covariance / 2)), by Fawcett.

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


def finite_result(result: Array, inputs: Any, names: Any) -> list[Array]:
    """The outputs of an operation, unless an input or the result is not finite."""
    for x, name in zip(inputs, names):
        require_finite(x, name)
    if not tensors.finite(result):
        raise ValueError(f"the result overflows {result.dtype}; scale the paths down")
    return [result]


def _read(x: Any, channels: Any, name: str) -> tuple[Any, int, int]:
    x, d = coordinates(x, name), integer(channels, "channels")
    return x, d, depth_from(x.shape[-1], d, None, name)


def _series(function: str, x: Any, channels: Any, depth: Any, name: str) -> Any:
    x, d, own = _read(x, channels, name)
    depth = own if depth is None else integer(depth, "depth")
    require_words(math.prod(x.shape[:-1]), d, depth)
    return apply(_Series(function, d, depth, name), x)


def _binary(kind: str, a: Any, b: Any, channels: Any, names: tuple[str, str]) -> Any:
    a, d, depth = _read(a, channels, names[0])
    a, b = alike(a, coordinates(b, names[1]), names)
    require_words(math.prod(a.shape[:-1]), d, depth)
    return apply(_Binary(kind, d, names), a, b)


@dataclass(frozen=True)
class _Series:
    function: str
    channels: int
    depth: int
    name: str

    def outputs(self, x: Any) -> list[Any]:
        return [((*x.shape[:-1], tensors.size(self.channels, self.depth)), x.dtype)]

    def forward(self, x: Array, *, differentiated: bool) -> list[Array]:
        result = tensors.series(self.function, x, self.channels, self.depth)
        return finite_result(result, [x], [self.name])

    def pullback(self, bar: Array, inputs: Any, outputs: Any) -> list[Array]:
        return [tensors.series_pullback(self.function, bar, inputs[0], self.channels)]


@dataclass(frozen=True)
class _Binary:
    """Chen's product, the bare one (with level 0 zero), or one of the bare one's two adjoints."""

    kind: str
    channels: int
    names: tuple[str, str]

    def outputs(self, a: Any, b: Any) -> list[Any]:
        return [(a.shape, a.dtype)]

    def forward(self, a: Array, b: Array, *, differentiated: bool) -> list[Array]:
        if self.kind in ("left", "right"):
            adjoint = tensors.left_adjoint if self.kind == "left" else tensors.right_adjoint
            return finite_result(adjoint(a, b, self.channels), (a, b), self.names)
        result = tensors.product(a, b, self.channels, float(self.kind == "product"))
        # A product holds every coordinate of its factors, so they are finite if it is.
        return [result] if tensors.finite(result) else finite_result(result, (a, b), self.names)

    def pullback(self, bar: Array, inputs: Any, outputs: Any) -> Any:
        (a, b), d = inputs, self.channels
        if self.kind == "left":  # <bar, L(a, b)> = <a bar, b>
            return tensors.right_adjoint(bar, b, d), tensors.product(a, bar, d, 0.0)
        if self.kind == "right":
            return tensors.left_adjoint(bar, b, d), tensors.product(bar, a, d, 0.0)
        return tensors.product_pullback(bar, a, b, d, float(self.kind == "product"))
