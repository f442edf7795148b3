"""The PyTorch side of the bridge: two library operators under two autograd functions.

The operators make a call opaque to `torch.compile`; the functions give it gradients under autograd
and `torch.func`. Neither defines forward mode or a second derivative, so both raise.
"""

import contextlib
import dataclasses
import functools
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from roughsig._engine.bridge import Operation, gradients, on_device, stand_in
from roughsig._engine.cuda import Device, DeviceArray


@dataclasses.dataclass(eq=False)
class _Call:
    """An operation under a name, since an operator takes only strings, numbers and tensors."""

    operation: Operation
    key: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        _CALLS[self.key] = self


_CALLS: weakref.WeakValueDictionary[str, _Call] = weakref.WeakValueDictionary()
_TRACED: set[_Call] = set()  # A compiled graph holds only the key, so its call must stay alive.


def apply(operation: Operation, inputs: Sequence[Any]) -> Tensor:
    """`bridge.apply` when some input is a PyTorch tensor."""
    if len(inputs) > 1:
        _require_one_device([x for x in inputs if isinstance(x, Tensor)])
    differentiated = torch.is_grad_enabled() and any(map(_requires_grad, inputs))
    plain = not (_transformed() or any(map(_is_subclass, inputs)))
    if plain and not differentiated:
        return _forward(operation, False, inputs)[0]
    tensors = [x if isinstance(x, Tensor) else _copy(x) for x in inputs]
    if plain:
        return _Plain.apply(operation, *tensors)
    call = _Call(operation)
    return _Forward.apply(call.key, differentiated, *tensors)[0]


def _device(inputs: Sequence[Any]) -> torch.device | None:
    """Where results go, unless that is the host."""
    return next((x.device for x in inputs if isinstance(x, Tensor) and not x.is_cpu), None)


def _require_one_device(tensors: Sequence[Tensor]) -> None:
    """As in PyTorch, a scalar on the host goes with any."""
    devices = [x.device for x in tensors if x.ndim or not x.is_cpu]
    for device in devices:
        if device != devices[0]:
            raise ValueError(
                f"the tensors are on different devices, {devices[0]} and {device}; "
                "move them to one with .to(device)"
            )


def _transformed() -> bool:
    """Whether `torch.func` or forward mode is active, under which tensors hide a part."""
    forward_mode = torch.autograd.forward_ad._current_level >= 0
    return forward_mode or torch._C._are_functorch_transforms_active()


def _is_subclass(x: Any) -> bool:
    """Whether `x` may be one of the tensors without values that compilers trace with."""
    return isinstance(x, Tensor) and type(x) not in (Tensor, torch.nn.Parameter)


def _requires_grad(x: Any) -> bool:
    """Whether any enclosing transform tracks `x`: under vmap its own flag is always false."""
    if not isinstance(x, Tensor):
        return False
    if x.requires_grad:
        return True
    inner = torch.func.debug_unwrap(x, recurse=False)
    return inner is not x and _requires_grad(inner)


# The only functions that see values.


def _copy(x: Any) -> Tensor:
    """A constant as a tensor of its own, so that changing it later cannot spoil the gradient."""
    x = np.asarray(x)
    return torch.from_numpy(np.array(x, dtype=x.dtype.newbyteorder("="), order="C"))


@functools.cache
def _torch_dtype(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


_FLOATS: dict[Any, np.dtype] = {
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
}
_HOST = contextlib.nullcontext()


def _gpu(operation: Operation, place: torch.device | None) -> Any:
    """PyTorch's current stream and its memory, if the operation can run there."""
    if place is None or place.type != "cuda" or torch.version.hip or not on_device(operation):
        return _HOST
    stream = torch._C._cuda_getCurrentRawStream(place.index)
    return Device(place.index, stream, functools.partial(_allocate, place))


def _allocate(place: torch.device, shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, Tensor]:
    tensor = torch.empty(shape, dtype=_torch_dtype(dtype), device=place)
    return tensor.data_ptr(), tensor


def _array(x: Any, gpu: Device | None) -> Any:
    if not isinstance(x, Tensor):
        return np.asarray(x)
    if gpu and x.is_cuda and x.dtype in _FLOATS:
        x = x.resolve_neg().contiguous()
        return DeviceArray(gpu, tuple(x.shape), _FLOATS[x.dtype], x.data_ptr(), x)
    return np.asarray(x.numpy(force=True), order="C")


def _tensors(arrays: Sequence[Any], taken: Sequence[Any]) -> list[Tensor]:
    """Tensors over `arrays`, sharing memory neither with `taken` nor with one another."""
    tensors, taken = [], [x for x in taken if not isinstance(x, DeviceArray)]
    for array in arrays:
        if isinstance(array, DeviceArray):  # each has a whole allocation to itself
            whole = array.owner
            tensors.append(
                whole if whole.shape == array.shape else whole.view(array.shape).detach()
            )
            continue
        array = np.asarray(array)
        shared = any(np.may_share_memory(array, other) for other in taken)
        tensors.append(
            _copy(array) if shared or not array.flags.carray else torch.from_numpy(array)
        )
        taken.append(array)
    return tensors


def _moved(operation: Operation, outputs: list[Tensor], place: torch.device | None) -> list[Tensor]:
    """The result goes to the inputs' device, and so do any floats that are needed there."""
    if place is None:
        return outputs
    return [
        x.to(place) if not k or (on_device(operation) and x.is_floating_point()) else x
        for k, x in enumerate(outputs)
    ]


def _forward(operation: Operation, differentiated: bool, inputs: Sequence[Any]) -> list[Tensor]:
    with _gpu(operation, place := _device(inputs)) as gpu:
        arrays = [_array(x, gpu) for x in inputs]
        outputs = operation.forward(*arrays, differentiated=differentiated)
    return _moved(operation, _tensors(outputs if differentiated else outputs[:1], arrays), place)


def _pullback(operation: Operation, count: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    """`tensors` are `count` inputs, the outputs and the cotangent."""
    with _gpu(operation, place := _device(tensors)) as gpu:
        arrays = [_array(x, gpu) for x in tensors]
        found = gradients(operation, arrays[-1], tuple(arrays[:count]), tuple(arrays[count:-1]))
    found = _tensors(found, arrays)
    return [g.to(x.device) for g, x in zip(found, tensors)] if place else found


def _forward_values(key: str, differentiated: bool, inputs: list[Tensor]) -> list[Tensor]:
    return _forward(_CALLS[key].operation, differentiated, inputs)


def _pullback_values(key: str, count: int, tensors: list[Tensor]) -> list[Tensor]:
    return _pullback(_CALLS[key].operation, count, tensors)


# While tracing: shapes alone.


def _forward_shapes(key: str, differentiated: bool, inputs: list[Tensor]) -> list[Tensor]:
    _TRACED.add(_CALLS[key])
    names = [str(x.dtype).removeprefix("torch.") for x in inputs]
    specs = _CALLS[key].operation.outputs(*map(stand_in, [x.shape for x in inputs], names))
    outputs = [
        torch.empty(shape, dtype=_torch_dtype(np.dtype(dtype)), device="cpu")
        for shape, dtype in (specs if differentiated else specs[:1])
    ]
    return _moved(_CALLS[key].operation, outputs, _device(inputs))


def _pullback_shapes(key: str, count: int, tensors: list[Tensor]) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in tensors[:count]]


def _define(name: str, option: str, values: Callable[..., Any], shapes: Callable[..., Any]) -> None:
    """Register an operator, whose vmap rule is a loop over the mapped axis."""

    def mapped(info: Any, axes: Any, key: str, option: Any, tensors: list[Tensor]) -> Any:
        def sample(index: int) -> list[Tensor]:
            pairs = zip(tensors, axes[2], strict=True)
            return [x if axis is None else x.select(axis, index) for x, axis in pairs]

        operator = getattr(torch.ops.roughsig, name)
        rows = [operator(key, option, sample(index)) for index in range(info.batch_size)]
        return [torch.stack(column) for column in zip(*rows, strict=True)], [0] * len(rows[0])

    torch.library.define(f"roughsig::{name}", f"(str key, {option}, Tensor[] tensors) -> Tensor[]")
    torch.library.impl(f"roughsig::{name}", "default", values)
    torch.library.register_fake(f"roughsig::{name}", shapes)
    torch.library.register_vmap(f"roughsig::{name}", mapped)


_define("forward", "bool differentiated", _forward_values, _forward_shapes)
_define("pullback", "int count", _pullback_values, _pullback_shapes)


class _Plain(torch.autograd.Function):
    """Under autograd alone the operators are not needed, and cost more than a small call does."""

    @staticmethod
    def forward(ctx: Any, operation: Operation, *inputs: Tensor) -> Tensor:
        outputs = _forward(operation, True, inputs)
        ctx.operation, ctx.count = operation, len(inputs)
        ctx.save_for_backward(*inputs, *outputs)
        return outputs[0]

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        tensors = *ctx.saved_tensors, cotangent
        if torch.is_grad_enabled() or _transformed() or _is_subclass(cotangent):
            call = _Call(ctx.operation)
            found = _Pullback.apply(call.key, ctx.count, *tensors)
        else:
            found = _pullback(ctx.operation, ctx.count, tensors)
        return None, *(g if g.is_floating_point() else None for g in found)


class _Forward(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(key: str, differentiated: bool, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(torch.ops.roughsig.forward(key, differentiated, list(inputs)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.key, ctx.differentiated, *tensors = inputs
        ctx.count = len(tensors)
        ctx.call = _CALLS[ctx.key]
        ctx.save_for_backward(*tensors, *output)
        ctx.mark_non_differentiable(*output[1:])

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        if not ctx.differentiated:
            raise RuntimeError("this result of roughsig was computed without its gradient")
        found = _Pullback.apply(ctx.key, ctx.count, *ctx.saved_tensors, cotangent)
        return None, None, *(g if g.is_floating_point() else None for g in found)


class _Pullback(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(key: str, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(torch.ops.roughsig.pullback(key, count, list(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise NotImplementedError("roughsig has first derivatives only, not second derivatives")
