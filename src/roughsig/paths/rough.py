"""Piecewise log-linear paths, as values."""

from typing import Any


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

        self._set(*read_blocks(logsignatures, channels, basis))

    @classmethod
    def from_path(cls, path: Any, degree: int, partition: Any) -> "RoughPath":
        """Replace each block of a path, or of every path in a batch, by its log-signature.

        `partition` is the number of segments in a block, the last of which may be short. Or it is
        an increasing sequence of cuts, as indices of points; 2.5 is the middle of the third
        segment. The ends of the path are always cuts. Shorter paths are padded with zero blocks.
        """
        from roughsig.signatures.lift import lift

        rough = cls.__new__(cls)
        rough._set(*lift(path, degree, partition))
        return rough

    def _set(self, tensors: Any, channels: int, degree: int) -> None:
        self.__dict__.update(tensors=tensors, channels=channels, degree=degree)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a RoughPath cannot be changed; make a new one")

    def __getitem__(self, index: Any) -> "RoughPath":
        """Paths of a batch, by their leading axes; or, of a lone path, a slice of its blocks."""
        tensors = self.tensors[
            (*(index if isinstance(index, tuple) else (index,)), ..., slice(None))
        ]
        if tensors.ndim < 2:
            raise IndexError("one block is not a path; take a slice of the blocks")
        rough = RoughPath.__new__(RoughPath)
        rough._set(tensors, self.channels, self.degree)
        return rough

    def __repr__(self) -> str:
        *shape, blocks, _ = self.tensors.shape
        batch = f"batch={tuple(shape)}, " if shape else ""
        return f"RoughPath({batch}blocks={blocks}, channels={self.channels}, degree={self.degree})"
