"""Static kernels. The signature kernel of a path is taken in their feature space."""

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from roughsig._engine import cuda_rows, rows
from roughsig._engine.bridge import framework
from roughsig._engine.compile import compiled
from roughsig._engine.cuda import DeviceArray
from roughsig._engine.lanes import Number
from roughsig._engine.unroll import exp2, log2, maximum, sqrt
from roughsig.kernels.sources import Differences, Products, Profile
from roughsig.kernels.tile import Source
from roughsig.paths.gate import integer

Scalar = Any  # a number, or a tensor that may get a gradient
_LOG2_E = math.log2(math.e)


def gaussian(s: Number, _: Number) -> tuple[Number, Number]:
    """A profile: the kernel as a function of s = |a - b|^2 / bandwidth^2, and its derivative."""
    value = exp2(s * (-_LOG2_E / 2))
    return value, value * -0.5


def matern_1_2(s: Number, _: Number) -> tuple[Number, Number]:
    """At the kink the derivative is taken as 0: a point paired with itself moves as one."""
    r = sqrt(s)
    value = exp2(r * -_LOG2_E)
    return value, value * r / (maximum(s, 1e-290) * -2.0)


def matern_3_2(s: Number, _: Number) -> tuple[Number, Number]:
    r = sqrt(s * 3.0)
    decay = exp2(r * -_LOG2_E)
    return (1.0 + r) * decay, decay * -1.5


def matern_5_2(s: Number, _: Number) -> tuple[Number, Number]:
    r = sqrt(s * 5.0)
    decay = exp2(r * -_LOG2_E)
    return (1.0 + r + s * (5 / 3)) * decay, (1.0 + r) * decay * (-5 / 6)


def rational(s: Number, alpha: Number) -> tuple[Number, Number]:
    base = 1.0 + s * (0.5 / alpha)
    value = exp2(log2(base) * -alpha)
    return value, value * -0.5 / base


@functools.cache
def power(degree: int) -> Profile:
    def profile(s: Number, offset: Number) -> tuple[Number, Number]:
        """Here s is <a, b>."""
        lower = math.prod([s + offset] * (degree - 1), start=s * 0.0 + 1.0)
        return lower * (s + offset), lower * float(degree)

    return profile


@compiled
def _distances(
    points: np.ndarray, offsets: np.ndarray, weights: np.ndarray, steps: np.ndarray,
    across: np.ndarray, centre: np.ndarray,
) -> None:  # fmt: skip
    """Squared, weighted: the step to each point, and a bound on each path's diameter."""
    for path in range(len(across)):
        first, end, radius = offsets[path], offsets[path + 1], 0.0
        for k in range(len(weights)):
            centre[k] = 0.0
        few = range(first, end, (end - first) // 64 + 1)  # any centre gives a bound
        for row in few:
            for k in range(len(weights)):
                centre[k] += (points[row, k] - points[first, k]) * (1 / len(few))
        for row in range(first, end):
            step = far = 0.0
            for k in range(len(weights)):
                step += weights[k] * (points[row, k] - points[max(row - 1, first), k]) ** 2
                far += weights[k] * (points[row, k] - points[first, k] - centre[k]) ** 2
            steps[row], radius = step, max(radius, far)
        across[path] = 4 * radius


def distances(points: rows.Rows, offsets: np.ndarray, weights: Any) -> tuple[np.ndarray, ...]:
    if isinstance(points, DeviceArray):
        return cuda_rows.distances(points, offsets, np.array(weights))
    steps, across = np.empty(len(points)), np.empty(len(offsets) - 1)
    _distances(points, offsets, np.array(weights), steps, across, np.empty(len(weights)))
    return steps, across


def _positive(value: Any, name: str, *, zero: bool = False, many: bool = False) -> Any:
    """A setting as a float, or a tuple of them if `many` are allowed."""
    array = np.asarray(value)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a number, not {value!r}")
    if array.size == 1:
        array = array.reshape(())
    if array.ndim > many or array.size == 0:
        wanted = "one number, or one for each channel" if many else "one number"
        raise ValueError(f"{name} must be {wanted}, but has shape {array.shape}")
    if not (np.isfinite(array) & ((array > 0) | (zero & (array == 0)))).all():
        raise ValueError(
            f"{name} must be finite and {'at least' if zero else 'above'} 0, not {value}"
        )
    return tuple(array.astype(float).tolist()) if array.ndim else float(array)


@dataclass(frozen=True, kw_only=True)
class Static(ABC):
    """`amplitude` multiplies the kernel. It and `bandwidth` may be tensors, to get gradients."""

    amplitude: Scalar = 1.0

    def __post_init__(self) -> None:
        tensors = self.tensors()
        for name in ("amplitude", "bandwidth", "alpha", "offset"):
            if hasattr(self, name) and name not in tensors:
                if framework(value := getattr(self, name)) != "numpy":
                    raise TypeError(f"{name} must be a plain number: it has no gradient")
                value = _positive(value, name, zero=name == "offset", many=name == "bandwidth")
                object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        names = [field.name for field in fields(self)[1:]]
        names += ["amplitude"] * (not isinstance(self.amplitude, float) or self.amplitude != 1)
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in names)})"

    def tensors(self) -> dict[str, Any]:
        settings = [(n, v) for n, v in vars(self).items() if not isinstance(v, float | tuple)]
        return {
            name: value
            for name, value in settings
            if name in ("amplitude", "bandwidth") and framework(value) != "numpy"
        }

    @abstractmethod
    def source(self, channels: int) -> Source:
        """The source of coefficients, at amplitude 1."""

    @abstractmethod
    def measure(self, points: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
        """Squared, in feature space and at amplitude 1: the step to each point, and a bound on
        each path's diameter. A step is 0 only if the point has not moved."""

    def largest(self, points: np.ndarray) -> float:
        """The largest value that differences are taken of, at amplitude 1."""
        return 0.0


@dataclass(frozen=True, repr=False)
class Linear(Static):
    """<a, b>: the signature kernel of the paths themselves. This is the default."""

    def source(self, channels: int) -> Source:
        return Products()

    def measure(self, points: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
        return distances(points, offsets, (1.0,) * points.shape[1])


@dataclass(frozen=True, repr=False)
class Radial(Static):
    """A function of r = |(a - b) / bandwidth|, with one bandwidth or one for each channel."""

    bandwidth: Scalar

    @abstractmethod
    def profile(self) -> tuple[Profile, float]:
        """The function of r^2, and the shape parameter that it takes."""

    def largest(self, points: np.ndarray) -> float:
        return 1.0

    def source(self, channels: int) -> Differences:
        widths = (
            self.bandwidth if isinstance(self.bandwidth, tuple) else (self.bandwidth,) * channels
        )
        if len(widths) != channels:
            raise ValueError(f"there are {len(widths)} bandwidths for {channels} channels")
        if not 1e-150 < min(widths) <= max(widths) < 1e150:
            raise ValueError(f"bandwidth must lie between 1e-150 and 1e150, not {self.bandwidth}")
        profile, shape = self.profile()
        return Differences(profile, True, shape, tuple(width**-2 for width in widths))

    def measure(self, points: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
        source = self.source(points.shape[1])
        squares = distances(points, offsets, source.weights)
        if not squares[1].max() < 1e100:
            raise ValueError("points lie over 1e50 bandwidths apart; use a larger bandwidth")
        # 2 - 2 k is all rounding for a tiny step, where s itself is the better guide.
        return tuple(
            np.maximum(2 - 2 * source.profile(s, source.shape)[0], np.minimum(s, 1e-14))
            for s in squares
        )


@dataclass(frozen=True, repr=False)
class RBF(Radial):
    """exp(-|a - b|^2 / (2 bandwidth^2)), with one bandwidth or one for each channel."""

    def profile(self) -> tuple[Profile, float]:
        return gaussian, 0.0


@dataclass(frozen=True, repr=False)
class Matern(Radial):
    """The Matern kernel of smoothness `nu`: 0.5, 1.5 or 2.5. At 0.5 it is exp(-r)."""

    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu!r}")

    def profile(self) -> tuple[Profile, float]:
        return (matern_1_2, matern_3_2, matern_5_2)[int(self.nu)], 0.0


@dataclass(frozen=True, repr=False)
class RationalQuadratic(Radial):
    """(1 + r^2 / (2 alpha))^-alpha, with r = |a - b| / bandwidth."""

    alpha: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1e-4 <= self.alpha <= 1e4:  # beyond this, rounding in the base would show
            raise ValueError(
                f"alpha must lie between 1e-4 and 1e4 (its limit is RBF), not {self.alpha}"
            )

    def profile(self) -> tuple[Profile, float]:
        return rational, self.alpha


def measure_by_values(
    own: np.ndarray, between: np.ndarray, moved: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, ...]:
    """`Static.measure`, from the kernel of each point with itself and with the next point,
    and from whether the two differ."""
    steps = np.zeros(len(own))
    steps[1:] = moved * np.maximum(
        abs(own[1:] + own[:-1] - 2 * between), 1e-15 * abs(own[1:]) + 1e-300
    )
    steps[offsets[:-1]] = 0.0
    lengths = np.add.reduceat(np.sqrt(steps), offsets[:-1])
    return steps, np.minimum(lengths**2, 4 * np.maximum.reduceat(abs(own), offsets[:-1]))


@dataclass(frozen=True, repr=False)
class Polynomial(Static):
    """(<a, b> + offset)^degree."""

    degree: int
    offset: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "degree", integer(self.degree, "degree"))
        if self.degree > 32:
            raise ValueError(f"a polynomial kernel's degree must be at most 32, not {self.degree}")

    def source(self, channels: int) -> Source:
        return Differences(power(self.degree), False, self.offset, (1.0,) * channels)

    def largest(self, points: np.ndarray) -> float:
        return float(power(self.degree)(rows.squares(points, [0]).max(), self.offset)[0])

    def measure(self, points: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
        norms = rows.squares(points, [0])[:, 0]
        steps = distances(points, offsets, (1.0,) * points.shape[1])[0][1:]
        products = norms, (norms[1:] + norms[:-1] - steps) / 2
        own, between = (power(self.degree)(s, self.offset)[0] for s in products)
        return measure_by_values(own, between, steps > 0, offsets)
