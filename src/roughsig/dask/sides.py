"""The paths of X or of Y, in memory or in a Dask array, handed out in shares."""

import hashlib
import math
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from roughsig.kernels.staged import Share
from roughsig.paths.gate import Batch, Paths, as_batch


class Side:
    """A lone path counts as a batch of one, and leading axes are flattened."""

    def __init__(self, paths: Paths, side: int) -> None:
        self.side, name = side, "XY"[side]
        self.array: Any = None
        self.whole: Share | None = None
        if isinstance(paths, da.Array):
            if any(map(math.isnan, paths.shape)):
                raise ValueError(f"{name} has unknown sizes; call {name}.compute_chunk_sizes()")
            paths = paths[:, None] if paths.ndim == 1 else paths
            self.layout = as_batch(np.empty((0, *paths.shape[-2:]), paths.dtype), name)
            self.shape = paths.shape[:-2]
            self.array = paths.reshape(math.prod(self.shape), *paths.shape[-2:])
            size = self.array.size
        else:
            batch = as_batch(paths, name)
            values = (
                batch.values.detach().cpu() if hasattr(batch.values, "detach") else batch.values
            )
            batch = batch.checked(np.asarray(values))
            self.whole = Share(batch, side, np.arange(len(batch)))
            self.layout, self.shape, size = batch.layout(), batch.shape, batch.values.size
        self.count = math.prod(self.shape)
        self.path_bytes = 8 * size / max(self.count, 1)

    def share(self, positions: np.ndarray) -> Any:
        """The delayed `Share` of the paths at these increasing positions."""
        if self.whole is not None:
            return dask.delayed(partial(_given, self.whole.take(positions)))()
        return dask.delayed(_share)(self.array[positions], self.side, positions)

    def shares(self, size: int) -> list[Any]:
        """All the paths in order, `size` at a time."""
        runs = np.split(np.arange(self.count), range(size, self.count, size))
        if self.whole is not None:
            return [self.share(run) for run in runs]
        blocks = self.array.rechunk((size, -1, -1)).to_delayed().ravel()
        return [dask.delayed(_share)(block, self.side, run) for block, run in zip(blocks, runs)]


def _given(share: Share) -> Share:
    return share


def _share(points: np.ndarray, side: int, positions: np.ndarray) -> Share:
    name = "XY"[side] + (f"[{positions[0]}:{positions[-1] + 1}]" if positions[0] else "")
    batch = as_batch(points, name)
    return Share(replace(batch.checked(batch.values), name="XY"[side]), side, positions)


def digests(batch: Batch) -> bytes:
    """A hash of each path, so that a fingerprint does not depend on how paths were grouped."""
    kind = repr((batch.channels, batch.degree, batch.dtype.name)).encode()
    paths = np.split(batch.values, batch.offsets[1:-1])
    return b"".join(hashlib.sha256(kind + path.tobytes()).digest()[:16] for path in paths)
