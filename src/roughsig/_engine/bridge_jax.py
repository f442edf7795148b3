"""The JAX side of the bridge: `custom_vjp` over a direct call or, while tracing, a callback.

JAX refuses forward mode through `custom_vjp`, and the primitive refuses second derivatives.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from roughsig._engine.bridge import Operation, Spec, gradients, on_device, stand_in
from roughsig._engine.cuda import Device, DeviceArray

Host = Callable[..., Sequence[Any]]


def apply(operation: Operation, inputs: Sequence[Any]) -> jax.Array:
    """`bridge.apply` when some input is a JAX array."""
    # Constants never pass through JAX, which would round them to 32 bits.
    places = [i for i, x in enumerate(inputs) if isinstance(x, jax.Array)]
    tensors = [inputs[i] for i in places]
    traced = any(isinstance(x, jax.core.Tracer) for x in tensors)
    constants = [
        None if i in places else np.array(x, copy=traced or None) for i, x in enumerate(inputs)
    ]

    def merged(arrays: Sequence[Any]) -> tuple[Any, ...]:
        rest = iter(arrays)
        return tuple(next(rest) if x is None else x for x in constants)

    specs = operation.outputs(*merged([stand_in(x.shape, x.dtype) for x in tensors]))
    shape, dtype = specs[0]
    result_spec = (shape, jax.dtypes.canonicalize_dtype(dtype))

    def forward(*arrays: Any, differentiated: bool) -> list[Any]:
        result, *residuals = operation.forward(*merged(arrays), differentiated=differentiated)
        narrowed = _narrow(result, result_spec[1])
        if not differentiated:
            return [narrowed]
        return [narrowed, *map(_pack, [result, *residuals][first_packed:], packed_specs)]

    # Residuals travel as raw words for the same reason, and with them a result that JAX rounds.
    first_packed = int(result_spec[1] == np.dtype(dtype))
    packed_specs = specs[first_packed:]
    floats = all(x.dtype in (np.float32, np.float64) for x in tensors)
    bind = partial(_bind, direct=bool(on_device(operation) and first_packed and floats))

    def pullback(cotangent: Any, *arrays: Any) -> list[Any]:
        given, (result, *packed) = merged(arrays[: len(places)]), arrays[len(places) :]
        outputs = (*[result][:first_packed], *map(_unpack, packed, packed_specs))
        found = gradients(
            operation, cotangent if first_packed else cotangent.astype(dtype), given, outputs
        )
        return [found[i] for i in places]

    @jax.custom_vjp
    def function(*tensors: jax.Array) -> jax.Array:
        return bind(partial(forward, differentiated=False), [result_spec], *tensors)[0]

    def with_residuals(*tensors: jax.Array) -> tuple[jax.Array, Any]:
        wanted = [result_spec, *(((_words(spec),), np.uint32) for spec in packed_specs)]
        outputs = bind(partial(forward, differentiated=True), wanted, *tensors)
        return outputs[0], (tensors, outputs)

    def backward(saved: Any, cotangent: jax.Array) -> tuple[jax.Array | None, ...]:
        tensors, outputs = saved
        wanted = [(x.shape, x.dtype) for x in tensors]
        found = bind(pullback, wanted, cotangent, *tensors, *outputs)
        return tuple(g if jnp.issubdtype(g.dtype, jnp.floating) else None for g in found)

    function.defvjp(with_residuals, backward)
    return (function if traced else function.fun)(*tensors)


def _bind(function: Host, specs: Sequence[Spec], *tensors: Any, direct: bool) -> list[jax.Array]:
    """Call a function whose outputs have the given forms. If `direct`, it takes `DeviceArray`s."""
    forms = tuple((tuple(shape), np.dtype(dtype)) for shape, dtype in specs)
    return _CALL.bind(*tensors, function=function, specs=forms, direct=direct)


def _call(function: Host, *buffers: Any) -> Sequence[Any]:
    """Operations get copies, because JAX's buffers are read-only and may not outlive the call."""
    return function(*(np.asarray(x).copy() for x in buffers))


def _address(buffer: Any) -> int:
    return int(buffer.__cuda_array_interface__["data"][0])


def _is_cuda(device: Any) -> bool:
    return "cuda" in device.client.platform_version


def _fill(function: Host, gpu: Device, outputs: Any, buffers: Any) -> None:
    """Call a function on buffers that lie on a GPU, and leave its results in others."""

    def view(x: Any) -> DeviceArray:
        return DeviceArray(gpu, tuple(x.shape), np.dtype(x.dtype), _address(x), x)

    with gpu:
        for output, found in zip(outputs, function(*map(view, buffers)), strict=True):
            view(output).assign(found)


def _run(*tensors: Any, function: Host, specs: Sequence[Spec], direct: bool) -> list[jax.Array]:
    """With values at hand, call at once: an error that crosses a callback loses its type."""
    device = _device(tensors)
    places = {place for x in tensors if isinstance(x, jax.Array) for place in x.devices()}
    if direct and len(places) == 1 and _is_cuda(place := places.pop()):
        # JAX does not show its stream here, so each side waits for the other.
        outputs = [jnp.empty(*spec, device=device) for spec in specs]
        tensors = jax.block_until_ready(([jnp.asarray(x) for x in tensors], outputs))[0]
        _fill(function, gpu := Device(place.local_hardware_id), outputs, tensors)
        with gpu:
            gpu.wait()
        return outputs
    return [jax.device_put(x, device) for x in _call(function, *tensors)]


def _jitted_on_cpu(
    *tensors: Any, function: Host, specs: Sequence[Spec], **_: Any
) -> list[jax.Array]:
    """Here `pure_callback` would deadlock on large arrays when XLA has few threads."""

    def callback(_: Any, outputs: Any, *buffers: Any) -> None:
        for output, found in zip(outputs, _call(function, *buffers), strict=True):
            np.asarray(output)[...] = found

    return buffer_callback(callback, [jax.ShapeDtypeStruct(*spec) for spec in specs])(*tensors)


def _jitted_on_cuda(
    *tensors: Any, function: Host, specs: Sequence[Spec], direct: bool
) -> list[jax.Array]:
    if not direct:
        return _jitted_elsewhere(*tensors, function=function, specs=specs)

    def callback(context: Any, outputs: Any, *buffers: Any) -> None:
        _fill(function, Device(buffers[0].__dlpack_device__()[1], context.stream), outputs, buffers)

    return buffer_callback(callback, [jax.ShapeDtypeStruct(*spec) for spec in specs])(*tensors)


def _jitted_elsewhere(
    *tensors: Any, function: Host, specs: Sequence[Spec], **_: Any
) -> list[jax.Array]:
    shapes = [jax.ShapeDtypeStruct(*spec) for spec in specs]
    return jax.pure_callback(partial(_call, function), shapes, *tensors)


def _mapped(tensors: Any, axes: Any, *, function: Host, specs: Sequence[Spec], direct: bool) -> Any:
    """The vmap rule: a loop over the mapped axis, inside one call."""
    size = next(x.shape[axis] for x, axis in zip(tensors, axes) if axis is not None)
    stacked = [((size, *shape), dtype) for shape, dtype in specs]

    def loop(*arrays: Any) -> list[Any]:
        empty = arrays[0].device.empty if isinstance(arrays[0], DeviceArray) else np.empty
        outputs = [empty(*spec) for spec in stacked]
        for i in range(size):
            sample = (x if k is None else x[i, ...] for x, k in zip(arrays, axes))
            for output, row in zip(outputs, function(*sample)):
                output[i] = row
        return outputs

    leading = [x if k is None else jnp.moveaxis(x, k, 0) for x, k in zip(tensors, axes)]
    return _bind(loop, stacked, *leading, direct=direct), [0] * len(specs)


def _refuse(*_: Any, **__: Any) -> Any:
    raise NotImplementedError("roughsig has first derivatives only, not second derivatives")


_CALL = Primitive("roughsig")
_CALL.multiple_results = True
_CALL.def_impl(_run)
_CALL.def_abstract_eval(lambda *_, specs, **__: [jax.core.ShapedArray(*s) for s in specs])
mlir.register_lowering(_CALL, mlir.lower_fun(_jitted_on_cpu), platform="cpu")
mlir.register_lowering(_CALL, mlir.lower_fun(_jitted_on_cuda), platform="cuda")
mlir.register_lowering(_CALL, mlir.lower_fun(_jitted_elsewhere))
batching.primitive_batchers[_CALL] = _mapped
ad.primitive_jvps[_CALL] = _refuse


def _device(tensors: Sequence[Any]) -> Any:
    """The device that the user put the arrays on, or None to leave the choice to JAX."""
    placed = {frozenset(x.devices()) for x in tensors if isinstance(x, jax.Array) and x.committed}
    if len(placed) > 1:
        names = " and ".join(sorted("+".join(sorted(map(str, devices))) for devices in placed))
        raise ValueError(
            f"the arrays are on different devices, {names}; move them to one with jax.device_put"
        )
    devices = placed.pop() if placed else ()
    return next(iter(devices)) if len(devices) == 1 else None


def _narrow(result: Any, dtype: Any) -> Any:
    if isinstance(result, DeviceArray):
        return result
    try:
        with np.errstate(over="raise"):
            return np.asarray(result, dtype=dtype)
    except FloatingPointError:
        raise OverflowError(
            f"the result overflows {dtype}; rescale the paths, or set jax_enable_x64"
        ) from None


def _words(spec: Spec) -> int:
    return -(-math.prod(spec[0]) * np.dtype(spec[1]).itemsize // 4)


def _pack(array: Any, spec: Spec) -> Any:
    if isinstance(array, DeviceArray):
        return array
    words = np.zeros(_words(spec), np.uint32)
    _unpack(words, spec)[...] = array
    return words


def _unpack(words: Any, spec: Spec) -> Any:
    if isinstance(words, DeviceArray):
        return DeviceArray(words.device, spec[0], np.dtype(spec[1]), words.address, words.owner)
    return np.ndarray(spec[0], spec[1], buffer=words)
