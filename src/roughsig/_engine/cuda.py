"""Arrays on a GPU, and the stream that works on them. Importing this loads no CUDA library."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from roughsig._engine.extras import require_extra
from roughsig._engine.memory import readable

# Inside a kernel this is `numba.cuda`, which is slow to import. A cached kernel never needs it.
gpu: Any = None

# From a shape and a dtype: the address of such an array, and what keeps it alive.
Allocator = Callable[[tuple[int, ...], np.dtype], tuple[int, Any]]

_UNWATCHED_SECONDS = 0.05


@functools.cache
def _backend(index: int) -> Any:
    require_extra("numba_cuda", "cuda", "Computing on a GPU")
    if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
        from roughsig._engine.cuda_simulator import Simulator

        return Simulator()
    from roughsig._engine.cuda_driver import Driver

    return Driver(index)


def device_index(device: Any) -> int | None:
    """Which GPU a `device` setting names, or None for the CPU."""
    if device is None:
        return None
    kind, colon, number = str(device).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not (kind == "cuda" and number.isdecimal())):
        raise ValueError(f'device must be "cpu", "cuda" or one like "cuda:1", not {device!r}')
    return int(number or 0) if kind == "cuda" else None


def device_of(arrays: Any) -> "Device | None":
    for array in arrays:
        if isinstance(array, DeviceArray):
            return array.device
    return None


class Device:
    """One stream of one GPU. Use it inside a `with` block; only downloads wait for it.

    Memory comes from `allocate`, so that a framework's own cache can serve, or else from a pool.
    """

    def __init__(self, index: int, stream: int = 0, allocate: Allocator | None = None) -> None:
        self.index, self.stream, self.backend = index, stream, _backend(index)
        self._allocate = allocate
        self._queued = 0.0

    def __enter__(self) -> "Device":
        self.backend.enter()
        return self

    def __exit__(self, *_: Any) -> None:
        self.backend.leave()

    @property
    def workspace(self) -> int:
        """The bytes of scratch that one step of a job may take."""
        return min(self.backend.capacity // 32, 1 << 31)

    def require(self, size: float, what: str, remedy: str) -> None:
        if size > self.backend.capacity:
            raise ValueError(
                f"{what} needs {readable(size)} of memory, but the GPU has only "
                f"{readable(self.backend.capacity)}; {remedy}"
            )

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> "DeviceArray":
        dtype = np.dtype(dtype)
        if not (size := math.prod(shape) * dtype.itemsize):
            return DeviceArray(self, shape, dtype, 0, None)
        if self._allocate:
            return DeviceArray(self, shape, dtype, *self._allocate(shape, dtype))
        return DeviceArray(self, shape, dtype, *self.backend.allocate(self.stream, size))

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> "DeviceArray":
        array = self.empty(shape, dtype)
        self.backend.clear(self.stream, array.address, array.nbytes)
        return array

    def upload(self, array: Any, dtype: DTypeLike | None = None) -> "DeviceArray":
        """The array on this device. One that is there already is returned as it is."""
        if isinstance(array, DeviceArray):
            return array
        array = np.asarray(array, dtype)
        out = self.empty(array.shape, array.dtype)
        out.assign(array)
        return out

    def upload_all(self, *arrays: np.ndarray) -> list["DeviceArray"]:
        """Several contiguous arrays in one transfer, since each transfer has a cost of its own."""
        parts = [array.tobytes() + bytes(-array.nbytes % 8) for array in arrays]
        whole, found = self.upload(np.frombuffer(b"".join(parts), np.uint8)), []
        address = whole.address
        for array, part in zip(arrays, parts):
            found.append(DeviceArray(self, array.shape, array.dtype, address, whole.owner))
            address += len(part)
        return found

    def launch(self, kernel: Callable[..., None], threads: int, block: int, *args: Any) -> None:
        """Run a kernel on at least so many threads. It takes arrays, numbers and tuples of ints."""
        if threads:
            self.backend.launch(self.stream, kernel, -(-threads // block), block, args)

    def pace(self, seconds: float) -> None:
        """Note queued work. A long queue is waited for, or Ctrl-C could not stop it."""
        self._queued += seconds
        if self._queued > _UNWATCHED_SECONDS:
            self.wait()

    def wait(self) -> None:
        self._queued = 0.0
        self.backend.wait(self.stream)


class DeviceArray:
    """A contiguous array in a GPU's memory. `np.asarray` downloads it."""

    __slots__ = ("address", "device", "dtype", "owner", "shape")

    def __init__(
        self, device: Device, shape: tuple[int, ...], dtype: np.dtype, address: int, owner: Any
    ) -> None:
        self.device, self.shape, self.dtype = device, shape, dtype
        self.address, self.owner = address, owner

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, rows: slice | int, source: Any) -> None:
        self[rows].assign(source)

    def __getitem__(self, rows: Any) -> "DeviceArray":
        """A view of one row, or of consecutive rows."""
        rows = rows[0] if isinstance(rows, tuple) and rows[1:] == (...,) else rows
        found: Any = range(self.shape[0])[rows]
        shape = self.shape[1:]
        size = math.prod(shape) * self.dtype.itemsize
        if isinstance(found, range):
            found, shape = found.start, (len(found), *shape)
        return DeviceArray(self.device, shape, self.dtype, self.address + found * size, self.owner)

    def reshape(self, *shape: int) -> "DeviceArray":
        if -1 in shape:
            shape = tuple(self.size // -math.prod(shape) if n < 0 else n for n in shape)
        return DeviceArray(self.device, shape, self.dtype, self.address, self.owner)

    def assign(self, source: Any) -> None:
        """Copy in the bytes of an array on the host or on this device."""
        device = self.device
        if not isinstance(source, DeviceArray):
            source = np.asarray(source, order="C")
        address = source.address if isinstance(source, DeviceArray) else source.ctypes.data
        device.backend.copy(device.stream, self.address, address, source.nbytes)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        out, device = np.empty(self.shape, self.dtype), self.device
        device.backend.copy(device.stream, out.ctypes.data, self.address, out.nbytes)
        device.wait()
        return out if dtype is None else out.astype(dtype, copy=False)
