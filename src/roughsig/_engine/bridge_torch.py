"""The PyTorch side of the bridge: two library operators under two autograd functions.

The operators make a call opaque to `torch.compile`; the functions give it gradients under autograd
and `torch.func`. Neither defines forward mode or a second derivative, so both raise.
"""

import dataclasses
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from roughsig._engine.bridge import Operation, gradients, stand_in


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
    device = _device([x for x in inputs if isinstance(x, Tensor)])
    differentiated = torch.is_grad_enabled() and any(map(_requires_grad, inputs))
    if not (differentiated or _transformed() or any(map(_is_subclass, inputs))):
        return _forward(operation, False, inputs, device)[0]
    call = _Call(operation)
    tensors = [x if isinstance(x, Tensor) else _copy(x) for x in inputs]
    return _Forward.apply(call.key, differentiated, *tensors)[0]


def _device(tensors: Sequence[Tensor]) -> torch.device:
    """The one device of `tensors`; as in PyTorch, a scalar on the host goes with any."""
    devices = [x.device for x in tensors if x.ndim or not x.is_cpu] or [tensors[0].device]
    for device in devices:
        if device != devices[0]:
            raise ValueError(
                f"the tensors are on different devices, {devices[0]} and {device}; "
                "move them to one with .to(device)"
            )
    return devices[0]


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


# On the host: the only functions that see values.


def _copy(x: Any) -> Tensor:
    """A constant as a tensor of its own, so that changing it later cannot spoil the gradient."""
    x = np.asarray(x)
    return torch.from_numpy(np.array(x, dtype=x.dtype.newbyteorder("="), order="C"))


def _array(x: Any) -> Any:
    return np.asarray(x.numpy(force=True), order="C") if isinstance(x, Tensor) else np.asarray(x)


def _tensors(arrays: Sequence[Any], taken: Sequence[Any]) -> list[Tensor]:
    """Tensors over `arrays`, sharing memory neither with `taken` nor with one another."""
    tensors, taken = [], list(taken)
    for array in map(np.asarray, arrays):
        shared = any(np.may_share_memory(array, other) for other in taken)
        tensors.append(
            _copy(array) if shared or not array.flags.carray else torch.from_numpy(array)
        )
        taken.append(array)
    return tensors


def _forward(
    operation: Operation, differentiated: bool, inputs: Sequence[Any], device: torch.device
) -> list[Tensor]:
    arrays = [_array(x) for x in inputs]
    outputs = operation.forward(*arrays, differentiated=differentiated)
    result, *residuals = _tensors(outputs if differentiated else outputs[:1], arrays)
    return [result.to(device), *residuals]


def _forward_values(key: str, differentiated: bool, inputs: list[Tensor]) -> list[Tensor]:
    return _forward(_CALLS[key].operation, differentiated, inputs, _device(inputs))


def _pullback_values(key: str, count: int, tensors: list[Tensor]) -> list[Tensor]:
    """`tensors` are `count` inputs, the outputs and the cotangent."""
    arrays = [_array(x) for x in tensors]
    inputs, outputs = tuple(arrays[:count]), tuple(arrays[count:-1])
    found = gradients(_CALLS[key].operation, arrays[-1], inputs, outputs)
    return [g.to(x.device) for g, x in zip(_tensors(found, arrays), tensors[:count], strict=True)]


# While tracing: shapes alone.


def _forward_shapes(key: str, differentiated: bool, inputs: list[Tensor]) -> list[Tensor]:
    _TRACED.add(_CALLS[key])
    names = [str(x.dtype).removeprefix("torch.") for x in inputs]
    specs = _CALLS[key].operation.outputs(*map(stand_in, [x.shape for x in inputs], names))
    result, *residuals = (
        torch.empty(shape, dtype=getattr(torch, np.dtype(dtype).name), device="cpu")
        for shape, dtype in (specs if differentiated else specs[:1])
    )
    return [result.to(_device(inputs)), *residuals]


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
