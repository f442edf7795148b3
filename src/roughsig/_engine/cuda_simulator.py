"""Numba's simulator in place of a GPU, under NUMBA_ENABLE_CUDASIM=1. It is for tests."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from roughsig._engine.cuda import DeviceArray
from roughsig._engine.cuda_compile import device_function


def _view(array: DeviceArray) -> np.ndarray:
    memory: Any = (ctypes.c_char * array.nbytes).from_address(array.address) if array.size else b""
    return np.frombuffer(memory, array.dtype).reshape(array.shape)


class Simulator:
    capacity = 1 << 30

    def enter(self) -> None:
        pass

    def leave(self) -> None:
        pass

    def wait(self, stream: int) -> None:
        pass

    def allocate(self, stream: int, size: int) -> tuple[int, Any]:
        memory = np.full(size, 255, np.uint8)  # NaN, so that reading what was never written shows
        return memory.ctypes.data, memory

    def clear(self, stream: int, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def copy(self, stream: int, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def launch(
        self, stream: int, kernel: Callable[..., None], blocks: int, block: int, args: Any
    ) -> None:
        function = device_function(kernel)
        arguments = [_view(arg) if isinstance(arg, DeviceArray) else arg for arg in args]

        def thread() -> None:
            with np.errstate(all="ignore"):
                function(*arguments)

        cuda.jit(thread)[blocks, block]()
