"""A Numba number type that fills one SIMD register, and raw pointers to such numbers.

Lanes take + - * / with each other and with scalars, so one rule advances several independent
problems at once. Multiplies and adds may fuse; NaN and infinity keep their meaning.
"""

import math
import operator
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, models, register_model
from numpy.typing import DTypeLike

# What annotations call the values of compiled code.
Number = Any  # a float or lanes
Pointer = Any  # anything that indexes to numbers: a raw pointer, or a one-dimensional array


def _register_bytes() -> int:
    features = config.CPU_FEATURES
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    return 64 if "+avx512f" in features else 32


BYTES = _register_bytes()
WIDTH = BYTES // 8  # float64 lanes; float32 has twice as many


class Lanes(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype, self.width = dtype, 8 * BYTES // dtype.bitwidth
        super().__init__(f"{dtype}x{self.width}")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


def aligned(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """An uninitialised array that `view` may see as lanes."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + BYTES, np.uint8)
    start = -raw.__array_interface__["data"][0] % BYTES
    return raw[start : start + size].view(dtype).reshape(shape)


def _bits(kind: Any) -> int:
    return (kind.dtype if isinstance(kind, Lanes) else kind).bitwidth


def widest(*kinds: Any) -> Any:
    """The type of arithmetic on these types: lanes before floats before integers."""
    for family in (Lanes, types.Float):
        if found := [kind for kind in kinds if isinstance(kind, family)]:
            return max(found, key=_bits)
    return types.intp


def convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Emit a cast; a scalar becomes lanes by repetition."""
    if source == target or not isinstance(target, Lanes):
        return context.cast(builder, value, source, target)
    value = context.cast(builder, value, source, target.dtype)
    empty, index = context.get_value_type(target)(ir.Undefined), ir.IntType(32)
    first = builder.insert_element(empty, value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, target.width)(None))


def arithmetic(builder: Any, name: str, kind: Any, a: Any, b: Any) -> Any:
    """Emit add, sub, mul, truediv, min or max of two values of one type."""
    integer = isinstance(kind, types.Integer)
    if name in ("min", "max"):
        compare = builder.icmp_signed if integer else builder.fcmp_ordered
        return builder.select(compare("<" if name == "min" else ">", a, b), a, b)
    if integer:
        return getattr(builder, name)(a, b)
    return getattr(builder, "f" + name.removeprefix("true"))(a, b, flags=["contract"])


def _define(function: Any, name: str) -> None:
    # A typing template compiles several times faster than an @overload of each operator.
    @templates.infer_global(function)
    class Typing(templates.AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            numbers = all(isinstance(kind, (Lanes, types.Float, types.Integer)) for kind in args)
            if len(args) == 2 and numbers and isinstance(widest(*args), Lanes):
                return widest(*args)(*args)
            return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = signature.return_type
        a, b = (convert(context, builder, *pair, kind) for pair in zip(args, signature.args))
        return arithmetic(builder, name, kind, a, b)

    for pair in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *pair)(lower)


for _name in ("add", "sub", "mul", "truediv"):
    _define(getattr(operator, _name), _name)
    _define(getattr(operator, "i" + _name), _name)
_define(min, "min")
_define(max, "max")


def _element(kind: Any) -> Any:
    return _element(kind.dtype) if hasattr(kind, "dtype") else kind


def _cast(source: Any, element: Any) -> Any:
    """The signature and code of seeing an array's data, or a pointer, as a pointer to `element`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = args[0]
        if isinstance(source, types.Array):
            data = context.make_array(source)(context, builder, data).data
        return builder.bitcast(data, context.get_value_type(signature.return_type))

    return types.CPointer(element)(source), codegen


@intrinsic
def view(_: Any, memory: Any) -> Any:
    """An `aligned` array as a pointer to lanes. The caller keeps the array alive."""
    return _cast(memory, Lanes(_element(memory)))


@intrinsic
def scalars(_: Any, memory: Any) -> Any:
    """An array or a pointer to lanes as a pointer to scalars: lane l of i is at i * width + l."""
    return _cast(memory, _element(memory))


@intrinsic
def at(_: Any, pointer: Any, offset: Any) -> Any:
    """The pointer `offset` elements further on."""
    return pointer(pointer, types.intp), lambda _, builder, __, args: builder.gep(args[0], args[1:])


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The scalar in every lane."""
    kind = Lanes(widest(value) if isinstance(value, types.Float) else types.float64)
    return kind(value), lambda context, builder, _, args: convert(
        context, builder, args[0], value, kind
    )


@intrinsic(prefer_literal=True)
def stack(_: Any, like: Any, count: Any) -> Any:
    """Scratch for a constant count of what `like` points to; in registers once loops unroll."""

    def codegen(context: Any, builder: Any, _: Any, __: Any) -> Any:
        element = context.get_value_type(like.dtype)
        slot = cgutils.alloca_once(builder, ir.ArrayType(element, count.literal_value))
        return builder.bitcast(slot, element.as_pointer())

    if isinstance(count, types.IntegerLiteral):
        return types.CPointer(like.dtype)(like, count), codegen
    return None


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the `routine` at an address, on a tuple of pointers and integers."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)
        return context.get_dummy_value()

    return types.void(types.intp, arguments), codegen


@intrinsic
def acquire(_: Any, pointer: Any) -> Any:
    """Read an int64 that another thread may `release`, and all that it wrote before."""
    return types.int64(pointer), lambda _, builder, __, args: builder.load_atomic(
        args[0], "acquire", 8
    )


@intrinsic
def release(_: Any, pointer: Any, value: Any) -> Any:
    """Publish an int64 to other threads."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store_atomic(args[1], args[0], "release", 8)
        return context.get_dummy_value()

    return types.void(pointer, types.int64), codegen
