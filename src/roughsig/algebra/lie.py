"""Log-signatures as users give and take them: bases, sizes, and the test for a Lie element."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from roughsig._engine.bridge import apply
from roughsig._engine.memory import require
from roughsig.algebra import tensors
from roughsig.algebra.lyndon import BASES, conversion, dimension
from roughsig.paths.gate import _numbers, as_batch, integer, namespace

Array = np.ndarray


def checked_basis(basis: Any, name: str = "basis") -> str:
    if not isinstance(basis, str) or basis not in BASES:
        kind = ValueError if isinstance(basis, str) else TypeError
        raise kind(f'{name} must be "lyndon", "words" or "tensor", not {basis!r}')
    return basis


def require_words(rows: int, channels: int, depth: int, itemsize: float = 8) -> None:
    """Refuse at once signatures that cannot fit in memory, however absurd the depth."""
    digits = depth * math.log10(max(channels, 1))
    if digits < 6 and depth < 100 and rows * 10**digits < 1e6:
        return
    length = tensors.size(channels, depth) if digits < 300 else 10**300
    shown = f"{length:,}" if digits < 18 else f"10^{digits:.0f}"
    require(
        max(rows, 1) * length * int(itemsize) + 8192 * depth**2,
        f"{rows:,} x {shown} signature coordinates ({channels:,} channels at depth {depth:,})",
        "lower the depth, or ask `signature` for chosen words",
    )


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


def logarithm(signatures: Array, d: int, depth: int, basis: str | None) -> Array:
    """Their logarithms in a basis; themselves if there is none."""
    if basis is None or basis == "tensor":
        return tensors.log(signatures, d) if basis else signatures
    return conversion(d, depth, "signature", basis)(signatures)


def logarithm_pullback(
    bar: Array, signatures: Array, d: int, depth: int, basis: str | None
) -> Array:
    if basis is None or basis == "tensor":
        return tensors.log_pullback(bar, signatures, d) if basis else bar
    return conversion(d, depth, "signature", basis).pullback(bar, signatures)


def require_finite(x: Array, name: str) -> None:
    if not np.isfinite(x).all():
        place = ", ".join(map(str, np.argwhere(~np.isfinite(x))[0]))
        raise ValueError(f"{name}[{place}] is missing or infinite")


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
        return [
            conversion(self.channels, self.depth, self.source, self.target).pullback(bar, *inputs)
        ]


def coordinates(value: Any, name: str) -> Any:
    """An array or tensor of floats with an axis of coordinates."""
    x = _numbers(value, name)
    if x.ndim == 0:
        raise ValueError(f"{name} must have shape (..., coordinates), but is one number")
    return x


def change_basis(logsignatures: Any, channels: int, source: str, target: str) -> Any:
    """The same Lie elements in another of the bases "lyndon", "words" and "tensor"."""
    name, channels = "logsignatures", integer(channels, "channels")
    x = coordinates(logsignatures, name)
    source, target = checked_basis(source, "source"), checked_basis(target, "target")
    depth = depth_from(x.shape[-1], channels, source, name)
    require_words(math.prod(x.shape[:-1]), channels, depth)
    return apply(ChangeBasis(channels, depth, source, target, name), x)


def read_blocks(logsignatures: Any, channels: int, basis: str) -> tuple[Any, int, int]:
    """What a `RoughPath` holds: its blocks in tensor coordinates, its channels and its degree."""
    basis, blocks = checked_basis(basis), logsignatures
    if isinstance(blocks, list | tuple) and blocks and _is_matrix(blocks[0]):
        batch = as_batch(blocks, "logsignatures")
        blocks = pad(batch.values, batch.offsets)
    blocks = coordinates(blocks, "logsignatures")
    found = change_basis(blocks[None] if blocks.ndim == 1 else blocks, channels, basis, "tensor")
    if found.shape[-2] == 0:
        raise ValueError("logsignatures must have at least one block")
    return found, int(channels), tensors.depth_of(found.shape[-1], int(channels))


def _is_matrix(value: Any) -> bool:
    return (value.ndim if hasattr(value, "ndim") else np.ndim(value)) == 2


def pad(rows: Any, offsets: Array) -> Any:
    """Runs of rows as (runs, longest, width), with zeros after the shorter."""
    xp, lengths = namespace(rows), np.diff(offsets)
    index = np.arange(lengths.max())
    index = np.where(index < lengths[:, None], offsets[:-1, None] + index, offsets[-1])
    return xp.concat([rows, xp.zeros_like(rows[:1])])[index]
