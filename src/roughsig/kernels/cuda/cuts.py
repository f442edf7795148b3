"""Cutting paths into blocks on a GPU. Each cut depends on the last, so a thread takes a path."""

import functools
from collections.abc import Callable

import numpy as np

from roughsig._engine.cuda import DeviceArray, gpu
from roughsig.kernels.cuda.tiles import Array

BLOCK = 32


@functools.cache
def _kernel(mark: Callable[..., None], d: int, numbers: int) -> Callable[..., None]:
    def cut_paths(
        steps: Array, offsets: Array, sizes: Array, size: float, longest: float, cut: Array
    ) -> None:
        path = gpu.grid(1)
        if path < len(offsets) - 1:
            state, first, end = (
                gpu.local.array(numbers, np.float64),
                offsets[path],
                offsets[path + 1],
            )
            for k in range(numbers):
                state[k] = 0.0
            mark(steps[first:end], sizes[first:end], size, longest, cut[first:end], state, d)

    return cut_paths


def marked(
    mark: Callable[..., None], numbers: int, steps: DeviceArray, offsets: np.ndarray,
    sizes: np.ndarray, size: float, longest: float,
) -> np.ndarray:  # fmt: skip
    """Whether each step starts a block, by `mark` with a state of so many numbers."""
    device, cut = steps.device, steps.device.zeros((len(steps) + 1,), np.uint8)
    arguments = steps, *device.upload_all(offsets, sizes), float(size), float(longest), cut
    device.launch(_kernel(mark, steps.shape[1], numbers), len(offsets) - 1, BLOCK, *arguments)
    return np.asarray(cut).view(bool)
