"""Log-signatures as users give and take them: their bases, and the test for a Lie element."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine.bridge import apply, traceable
from roughsig._engine.rules import Rule
from roughsig.algebra import tensors
from roughsig.algebra.checks import (
    checked_basis,
    coordinates,
    depth_from,
    require_finite,
    require_words,
)
from roughsig.algebra.lyndon import conversion, dimension
from roughsig.paths.gate import as_batch, integer, namespace

Array = np.ndarray


def logarithm(d: int, depth: int, basis: str) -> Rule:
    """The rule from a signature to its logarithm in a basis."""
    if basis == "tensor":
        return tensors.series("log", d, tensors.size(d, depth))
    return conversion(d, depth, "signature", basis)


def require_lie(x: Array, d: int, depth: int, name: str) -> None:
    """By Dynkin's test: bracketing the letters of a Lie element of level k multiplies it by k."""
    rows = x.reshape(-1, x.shape[-1])
    levels = np.split(rows, [tensors.size(d, k) for k in range(1, depth)], axis=1)
    # Rounding in a logarithm goes with the size of its block, not with the level's own.
    reach = np.max([np.abs(y).max(axis=1) ** (1 / k) for k, y in enumerate(levels, 1)], axis=0)
    eps = np.finfo(x.dtype).eps
    for k, level in enumerate(levels, 1):
        y = level
        for j in range(1, k):
            letter_first = y.reshape(len(y), d**j, d, d ** (k - j - 1)).swapaxes(1, 2)
            y = y - letter_first.reshape(y.shape)
        gap = np.abs(y / k - level).max(axis=1)
        if (wrong := gap > np.sqrt(eps) * reach**k + 2**k * eps).any():
            row = int(wrong.argmax())
            place = ", ".join(map(str, np.unravel_index(row, x.shape[:-1] or (1,))))
            raise ValueError(
                f"{name}[{place}] is not a Lie element: level {k} is {gap[row]:.2g} away from one; "
                "if it is a signature, take its logarithm first"
            )


@dataclass(frozen=True)
class ChangeBasis:
    channels: int
    depth: int
    source: str
    target: str
    name: str

    def outputs(self, x: Any) -> list[Any]:
        return [((*x.shape[:-1], dimension(self.channels, self.depth, self.target)), x.dtype)]

    def forward(self, x: Array, *, differentiated: bool) -> list[Array]:
        require_finite(x, self.name)
        if self.source == "tensor":
            require_lie(x, self.channels, self.depth, self.name)
        if self.source == self.target:
            return [x.copy()]
        return [conversion(self.channels, self.depth, self.source, self.target)(x)]

    def pullback(self, bar: Array, inputs: Any, outputs: Any) -> list[Array]:
        if self.source == self.target:
            return [bar]
        rule = conversion(self.channels, self.depth, self.source, self.target)
        return rule.pullback(bar, *inputs)


@traceable
def change_basis(logsignatures: Any, channels: int, source: str, target: str) -> Any:
    """The same Lie elements in another of the bases "lyndon", "words" and "tensor"."""
    name, channels = "logsignatures", integer(channels, "channels")
    x = coordinates(logsignatures, name)
    source, target = checked_basis(source, "source"), checked_basis(target, "target")
    depth = depth_from(x.shape[-1], channels, source, name)
    require_words(math.prod(x.shape[:-1]), channels, depth)
    return apply(ChangeBasis(channels, depth, source, target, name), x)


@traceable
def read_blocks(logsignatures: Any, channels: int, basis: str) -> Any:
    """The blocks of a `RoughPath`, in tensor coordinates."""
    basis, blocks = checked_basis(basis), logsignatures
    if isinstance(blocks, list | tuple) and blocks and _is_matrix(blocks[0]):
        batch = as_batch(blocks, "logsignatures")
        blocks = pad(batch.values, batch.offsets)
    blocks = coordinates(blocks, "logsignatures")
    found = change_basis(blocks[None] if blocks.ndim == 1 else blocks, channels, basis, "tensor")
    if found.shape[-2] == 0:
        raise ValueError("logsignatures must have at least one block")
    return found


def _is_matrix(value: Any) -> bool:
    return (value.ndim if hasattr(value, "ndim") else np.ndim(value)) == 2


def pad(rows: Any, offsets: Array) -> Any:
    """Runs of rows as (runs, longest, width), with zeros after the shorter."""
    xp, lengths = namespace(rows), np.diff(offsets)
    index = np.arange(lengths.max())
    index = np.where(index < lengths[:, None], offsets[:-1, None] + index, offsets[-1])
    return xp.concat([rows, xp.zeros_like(rows[:1])])[index]
