"""Piecewise log-linear paths, as values."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False, init=False, repr=False)
class RoughPath:
    """A path given by the log-signature of each of its blocks.

    Inside a block it moves at a constant rate along that Lie element, so its signature is the
    product of their exponentials. It goes wherever a path goes in a signature or a linear kernel.

    `logsignatures` has shape (..., blocks, coordinates), or is a list of (blocks, coordinates)
    arrays, which are padded with zero blocks. `basis` is one of those of `logsignature`. The degree
    follows from the number of coordinates. A tensor that is not a Lie element is refused.

    >>> RoughPath([[0.0, 0.0, 1.0]], channels=2, basis="lyndon")  # pure area
    RoughPath(blocks=1, channels=2, degree=2)
    """

    tensors: Any  # (..., blocks, size), in tensor coordinates
    channels: int
    degree: int

    def __init__(self, logsignatures: Any, *, channels: int, basis: str) -> None:
        # The gate imports this module, and neither should wait for Numba.
        from roughsig.algebra.lie import read_blocks
        from roughsig.algebra.tensors import depth_of

        tensors = read_blocks(logsignatures, channels, basis)
        self._set(tensors, int(channels), depth_of(tensors.shape[-1], int(channels)))

    @classmethod
    def from_path(cls, path: Any, degree: int, partition: Any) -> "RoughPath":
        """Replace each block of a path, or of every path in a batch, by its log-signature.

        `partition` is the number of segments in a block, the last of which may be short. Or it is
        an increasing sequence of cuts, as indices of points; 2.5 is the middle of the third
        segment. The ends of the path are always cuts. Shorter paths are padded with zero blocks.
        """
        from roughsig.signatures.lift import lift

        tensors = lift(path, degree, partition)
        channels = int(tensors.shape[-1] ** (1 / degree))  # as d^m <= d + ... + d^m < (d + 1)^m
        return object.__new__(cls)._set(tensors, channels, int(degree))

    def _set(self, tensors: Any, channels: int, degree: int) -> "RoughPath":
        for name, value in ("tensors", tensors), ("channels", channels), ("degree", degree):
            object.__setattr__(self, name, value)
        return self

    def __getitem__(self, index: Any) -> "RoughPath":
        """Paths of a batch, by their leading axes; or, of a lone path, a slice of its blocks."""
        index = index if isinstance(index, tuple) else (index,)
        tensors = self.tensors[(*index, ..., slice(None))]
        if tensors.ndim < 2:
            raise IndexError("one block is not a path; take a slice of the blocks")
        return object.__new__(RoughPath)._set(tensors, self.channels, self.degree)

    def __repr__(self) -> str:
        *shape, blocks, _ = self.tensors.shape
        batch = f"batch={tuple(shape)}, " if shape else ""
        return f"RoughPath({batch}blocks={blocks}, channels={self.channels}, degree={self.degree})"
