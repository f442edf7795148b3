"""The CuPy side of the bridge, which has no gradients."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from roughsig._engine.bridge import Operation, on_device
from roughsig._engine.cuda import Device, DeviceArray


def _allocate(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, Any]:
    array = cupy.empty(shape, dtype)
    return array.data.ptr, array


def _array(x: Any, gpu: Device) -> Any:
    if not isinstance(x, cupy.ndarray):
        return np.asarray(x)
    if x.dtype not in (np.float32, np.float64):
        return x.get()
    whole = cupy.ascontiguousarray(x)
    return DeviceArray(gpu, x.shape, x.dtype, whole.data.ptr, whole)


def apply(operation: Operation, inputs: Sequence[Any]) -> Any:
    """`bridge.apply` when some input is a CuPy array."""
    index, *others = sorted({x.device.id for x in inputs if isinstance(x, cupy.ndarray)})
    if others:
        raise ValueError(
            f"the arrays are on different devices, cuda:{index} and cuda:{others[0]}; copy them "
            "to one"
        )
    with cupy.cuda.Device(index):
        if on_device(operation):
            with Device(index, cupy.cuda.get_current_stream().ptr, _allocate) as gpu:
                result = operation.forward(*(_array(x, gpu) for x in inputs), differentiated=False)
        else:
            result = operation.forward(*map(cupy.asnumpy, inputs), differentiated=False)
        if isinstance(result[0], DeviceArray):
            return result[0].owner.reshape(result[0].shape)
        return cupy.asarray(result[0])
