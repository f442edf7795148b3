"""A real GPU, through the CUDA driver.

Numba compiles the kernels, but its launcher would cost more than a small job does. So arguments
are packed here, in Numba's layout: every field of an array or a tuple is a parameter of 8 bytes.
"""

import ctypes
import functools
import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver

from roughsig._engine import cuda_compile
from roughsig._engine.cuda import DeviceArray

_ATTRIBUTE = driver.CUdevice_attribute
_END, _BUFFER, _SIZE = 0, 1, 2  # the keys of a launch's `extra`
_WORD = struct.Struct("q").pack
_Parameters = ctypes.c_char * 4096


def _checked(answer: tuple[Any, ...]) -> Any:
    if answer[0]:
        kind = (
            MemoryError if answer[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else RuntimeError
        )
        raise kind(f"the GPU failed with {answer[0].name}")
    return answer[-1]


@functools.lru_cache(1024)
def _layout(shape: tuple[int, ...], dtype: np.dtype) -> tuple[bytes, bytes, Any]:
    """An array's fields before and after its address, and what tells its type from others."""
    strides = [math.prod(shape[k + 1 :]) * dtype.itemsize for k in range(len(shape))]
    before = struct.pack("4q", 0, 0, math.prod(shape), dtype.itemsize)
    return before, struct.pack(f"{2 * len(shape)}q", *shape, *strides), f"{dtype}{len(shape)}"


class _Allocation:
    def __init__(self, backend: "Driver", address: int, stream: int) -> None:
        self.backend, self.address, self.stream = backend, address, stream
        self.free = driver.cuMemFreeAsync  # the module may be gone when the interpreter exits

    def __del__(self) -> None:
        self.backend.push(self.backend.context)
        self.free(self.address, self.stream)
        self.backend.leave()


class Driver:
    """The primary context of one GPU, which the frameworks use too."""

    def __init__(self, index: int) -> None:
        try:
            _checked(driver.cuInit(0))
            count = _checked(driver.cuDeviceGetCount())
        except (RuntimeError, OSError) as error:
            raise RuntimeError(
                "CUDA was asked for, but there is no NVIDIA GPU with a working driver (nvidia-smi "
                "should list one; a forked process cannot use it); leave out the device to compute "
                "on the CPU"
            ) from error
        if index >= count:
            raise ValueError(f"there is no GPU cuda:{index}; the last is cuda:{count - 1}")
        self.index, device = index, _checked(driver.cuDeviceGet(index))
        self.context = _checked(driver.cuDevicePrimaryCtxRetain(device))
        self.push, self.leave = driver.cuCtxPushCurrent, driver.cuCtxPopCurrent
        self.capacity = _checked(driver.cuDeviceTotalMem(device))
        self.capability = tuple(
            _checked(driver.cuDeviceGetAttribute(attribute, device))
            for attribute in (
                _ATTRIBUTE.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                _ATTRIBUTE.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.functions: dict[Any, Any] = {}

    def enter(self) -> None:
        _checked(self.push(self.context))

    @functools.cached_property
    def _pool(self) -> Any:
        """It keeps some memory between calls: getting a gigabyte from the system takes long."""
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.index
        pool = _checked(driver.cuMemPoolCreate(properties))
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        _checked(
            driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(self.capacity // 20))
        )
        return pool

    def allocate(self, stream: int, size: int) -> tuple[int, Any]:
        address = int(_checked(driver.cuMemAllocFromPoolAsync(size, self._pool, stream)))
        return address, _Allocation(self, address, stream)

    def clear(self, stream: int, address: int, size: int) -> None:
        if size:
            _checked(driver.cuMemsetD8Async(address, 0, size, stream))

    def copy(self, stream: int, target: int, source: int, size: int) -> None:
        if size:
            _checked(driver.cuMemcpyAsync(target, source, size, stream))

    def wait(self, stream: int) -> None:
        _checked(driver.cuStreamSynchronize(stream))

    def _load(self, kernel: Callable[..., None], args: tuple[Any, ...]) -> Any:
        cubin = cuda_compile.cubin(kernel, cuda_compile.signature(args), self.capability)
        module = _checked(driver.cuModuleLoadData(cubin))
        return _checked(driver.cuModuleGetFunction(module, cuda_compile.ENTRY.encode()))

    def launch(
        self, stream: int, kernel: Callable[..., None], blocks: int, block: int, args: Any
    ) -> None:
        parts: list[bytes] = []
        kinds = [kernel]
        for arg in args:
            if type(arg) is DeviceArray:
                before, after, kind = _layout(arg.shape, arg.dtype)
                parts += before, _WORD(arg.address), after
                kinds.append(kind)
            elif isinstance(arg, tuple):
                parts.append(struct.pack(f"{len(arg)}q", *arg))
            else:
                parts.append(struct.pack("d", arg) if isinstance(arg, float) else _WORD(arg))
        if (function := self.functions.get(key := tuple(kinds))) is None:
            function = self.functions[key] = self._load(kernel, args)
        packed, memory = b"".join(parts), _Parameters()
        extra = ctypes.addressof(memory)
        header = _BUFFER, extra + 48, _SIZE, extra + 40, _END, len(packed)
        memory.raw = struct.pack("6q", *header) + packed
        _checked(driver.cuLaunchKernel(function, blocks, 1, 1, block, 1, 1, 0, stream, 0, extra))
