"""Moving rows of steps about on a GPU."""

from roughsig._engine.cuda import DeviceArray, gpu
from roughsig.kernels.cuda.tiles import Array

_BLOCK = 128


def _transpose(out: Array, values: Array) -> None:
    i, j = divmod(gpu.grid(1), out.shape[1])
    if i < len(out):
        out[i, j] = values[j, i]


def transposed(values: DeviceArray) -> DeviceArray:
    out = values.device.empty(values.shape[::-1])
    values.device.launch(_transpose, out.size, _BLOCK, out, values)
    return out
