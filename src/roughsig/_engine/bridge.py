"""One way from arrays of any framework to a compiled operation and back, with gradients.

An operation knows no framework. `apply` runs it directly on NumPy inputs, and otherwise hands it
to the PyTorch, JAX or CuPy side, each of which is imported when its first array arrives.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from roughsig._engine.cuda import Device, DeviceArray, device_index, device_of
from roughsig._engine.cuda_rows import converted

Spec = tuple[tuple[int, ...], DTypeLike]
Framework = Literal["numpy", "torch", "jax", "cupy"]
Function = TypeVar("Function", bound=Callable[..., Any])

_NAMES = {"torch": "PyTorch tensors", "jax": "JAX arrays", "cupy": "CuPy arrays"}


class Operation(Protocol):
    """A frozen, picklable pair of a function on NumPy arrays and its pullback.

    Values are unknown while a framework traces, so checks on them belong in `forward`. No method
    may write to its arguments.

    Inputs on a GPU are copied to the host, unless the operation has a true `on_device`. They then
    arrive as `DeviceArray`s, and its outputs may be of either kind.
    """

    def outputs(self, *inputs: Any) -> Sequence[Spec]:
        """Shape and dtype of each output of `forward`, from the inputs' shapes and dtypes alone."""

    def forward(self, *inputs: Any, differentiated: bool) -> Sequence[NDArray[Any]]:
        """The result, then the residuals that `pullback` needs.

        `differentiated` is false when `pullback` cannot follow; residuals may then be left out.
        """

    def pullback(self, cotangent: Any, inputs: Any, outputs: Any) -> Sequence[NDArray[Any] | None]:
        """The gradient of <cotangent, result> in each input, None standing for zero."""


def traceable(function: Function) -> Function:
    """Make a function from tensors and settings to one tensor a single node to `torch.compile`.

    The compiler then runs it on tensors without values, as `jax.jit` would, and never reads its
    code. So it may use NumPy freely, and needs no graph break.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from roughsig._engine import bridge_dynamo

            return bridge_dynamo.call(function, args, kwargs)
        return function(*args, **kwargs)

    return wrapper  # type: ignore[return-value]


@traceable
def apply(operation: Any, *inputs: Any) -> Any:
    """The result of an `Operation`: NumPy for NumPy inputs, else a tensor with gradients.

    Tensors may be mixed with NumPy arrays and numbers, which count as constants. Each gradient
    takes the dtype of its input.
    """
    kind = framework(*inputs)
    if kind == "torch":
        from roughsig._engine import bridge_torch

        return bridge_torch.apply(operation, inputs)
    if kind == "jax":
        from roughsig._engine import bridge_jax

        return bridge_jax.apply(operation, inputs)
    if kind == "cupy":
        from roughsig._engine import bridge_cupy

        return bridge_cupy.apply(operation, inputs)
    return operation.forward(*map(np.asarray, inputs), differentiated=False)[0]


def on_device(operation: Any) -> bool:
    return getattr(operation, "on_device", False)


def placed(operation: Any, device: Any) -> Any:
    """The operation under a `device` setting, which takes inputs on the host to a GPU and back."""
    index = device_index(device)
    return operation if index is None else _Placed(operation, index)


@dataclass(frozen=True, eq=False)
class _Placed:
    operation: Any
    index: int

    @property
    def on_device(self) -> bool:
        return on_device(self.operation)

    def outputs(self, *inputs: Any) -> Sequence[Spec]:
        return self.operation.outputs(*inputs)

    def _call(self, function: Callable[..., Any], *arrays: Any) -> Sequence[Any]:
        if device_of(arrays):
            return function(*arrays)
        with Device(self.index) as device:
            found = function(*(map(device.upload, arrays) if self.on_device else arrays))
            return [np.asarray(x) if isinstance(x, DeviceArray) else x for x in found]

    def forward(self, *inputs: Any, differentiated: bool) -> Sequence[Any]:
        forward = functools.partial(self.operation.forward, differentiated=differentiated)
        return self._call(forward, *inputs)

    def pullback(self, cotangent: Any, inputs: Any, outputs: Any) -> Sequence[Any]:
        def pullback(cotangent: Any, *rest: Any) -> Any:
            return self.operation.pullback(cotangent, rest[: len(inputs)], rest[len(inputs) :])

        return self._call(pullback, cotangent, *inputs, *outputs)


def framework(*values: Any) -> Framework:
    """The framework whose tensors are among `values`, found without importing any."""
    found: Framework = "numpy"
    for value in values:
        if isinstance(value, np.ndarray):
            continue
        kind: Framework
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            kind = "torch"
        elif "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array):
            kind = "jax"
        elif "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray):
            kind = "cupy"
        else:
            continue
        if found not in ("numpy", kind):
            mixed = " with ".join(name for key, name in _NAMES.items() if key in (found, kind))
            raise TypeError(f"the arguments mix {mixed}; convert them to one framework")
        found = kind
    return found


def to_numpy(x: Any) -> NDArray[Any]:
    """The values of any array, on the host and without a gradient."""
    kind = framework(x)
    return np.asarray(x.detach().cpu() if kind == "torch" else x.get() if kind == "cupy" else x)


def stand_in(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """An array that takes no memory, to show `Operation.outputs` the form of a traced input."""
    return np.broadcast_to(np.zeros((), dtype), tuple(map(int, shape)))


def gradients(operation: Operation, cotangent: Any, inputs: Any, outputs: Any) -> list[Any]:
    """The operation's pullback, each gradient in the shape and dtype of its input."""
    found = operation.pullback(cotangent, inputs, outputs)
    return [_formed(g, x) for g, x in zip(found, inputs, strict=True)]


def _formed(gradient: Any, x: Any) -> Any:
    if gradient is None:
        return np.zeros(x.shape, x.dtype)
    if isinstance(gradient, DeviceArray) and isinstance(x, DeviceArray):
        gradient = gradient if gradient.dtype == x.dtype else converted(gradient, x.dtype)
        return gradient.reshape(*x.shape)
    return np.asarray(gradient, x.dtype).reshape(x.shape)
