"""Checks on tensors as users give them, and a rule as a checked, differentiable operation."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine.interleave import plain
from roughsig._engine.memory import require
from roughsig._engine.rules import Rule
from roughsig.algebra import tensors
from roughsig.algebra.lyndon import BASES, dimension
from roughsig.paths.gate import _numbers

Array = np.ndarray


def checked_basis(basis: Any, name: str = "basis") -> str:
    if not isinstance(basis, str) or basis not in BASES:
        kind = ValueError if isinstance(basis, str) else TypeError
        raise kind(f'{name} must be "lyndon", "words" or "tensor", not {basis!r}')
    return basis


def require_words(rows: int, channels: int, depth: int, itemsize: int = 8, tables: int = 0) -> None:
    """Refuse at once signatures that cannot fit in memory, however absurd the depth.

    Each word takes `itemsize` bytes in each row, and once `tables` bytes more.
    """
    digits = depth * math.log10(max(channels, 1))
    if digits < 6 and depth < 100 and rows * 10**digits < 1e6:
        return
    length = tensors.size(channels, depth) if digits < 300 else 10**300
    shown = f"{length:,}" if digits < 18 else f"10^{digits:.0f}"
    require(
        (max(rows, 1) * itemsize + tables) * length + 8192 * depth**2,
        f"{rows:,} x {shown} signature coordinates ({channels:,} channels at depth {depth:,})",
        "lower the depth, or ask `signature` for chosen words",
    )


@functools.lru_cache(256)
def depth_from(length: int, channels: int, basis: str | None, name: str) -> int:
    """The depth at which a basis has this many coordinates."""
    depth = length if channels == 1 and basis in (None, "tensor") else 1
    while channels > 1 and dimension(channels, depth, basis) < length:
        depth += 1
    if not length or dimension(channels, depth, basis) != length:
        sizes = ", ".join(str(dimension(channels, k, basis)) for k in range(1, max(depth, 3) + 1))
        where = f' in the "{basis}" basis' if basis else ""
        raise ValueError(
            f"{name} has {length} coordinates, but {channels} channels{where} have {sizes}, ... "
            "at depths 1, 2, 3, ...; level 0 is left out"
        )
    return depth


def coordinates(value: Any, name: str) -> Any:
    """An array or tensor of floats with an axis of coordinates."""
    x = _numbers(value, name)
    if x.ndim == 0:
        raise ValueError(f"{name} must have shape (..., coordinates), but is one number")
    return x


def require_finite(x: Array, name: str) -> None:
    if not tensors.finite(plain(x)):
        place = ", ".join(map(str, np.argwhere(~np.isfinite(x))[0]))
        raise ValueError(f"{name}[{place}] is missing or infinite")


def without_overflow(result: Array) -> Array:
    if not tensors.finite(result):
        raise ValueError(f"the result overflows {result.dtype}; scale the paths down")
    return result


@dataclass(frozen=True)
class Rowwise:
    """The operation that applies a rule to each row of inputs of one shape and type."""

    rule: Rule
    names: tuple[str, ...]
    telling: bool = False  # whether any input that is not finite shows in the result

    def outputs(self, x: Any, *others: Any) -> list[Any]:
        return [((*x.shape[:-1], self.rule.output), x.dtype)]

    def forward(self, *inputs: Array, differentiated: bool) -> list[Array]:
        result = self.rule(*inputs)
        if self.telling and tensors.finite(result):
            return [result]
        for x, name in zip(inputs, self.names):
            require_finite(x, name)
        return [without_overflow(result)]

    def pullback(self, bar: Array, inputs: Any, outputs: Any) -> list[Array]:
        return self.rule.pullback(bar, *inputs)
