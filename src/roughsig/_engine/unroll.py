"""Plain Python on tuples of numbers, traced into straight-line machine code.

An `@unrolled` function is ordinary Python: it runs on floats, fractions or NumPy arrays. Called
from compiled code, it runs once at compile time on `Symbol`s, which emit an instruction for each
operation. Its loops and lists thus vanish, whatever the number type: lanes, or one GPU thread.

Arguments may be numbers, tuples, pointers and one-dimensional arrays. Integer constants arrive as
Python integers, so they can size a loop. Nothing may branch on a number's value.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin

from roughsig._engine.lanes import Lanes, Number, Pointer, arithmetic, convert, widest

Function = TypeVar("Function", bound=Callable[..., Any])


def _operator(name: str, reflected: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    def apply(self: "Symbol", other: Any) -> "Symbol":
        kind = widest(self.kind, other.kind) if isinstance(other, Symbol) else self.kind
        if isinstance(kind, types.Integer) and (isinstance(other, float) or name == "truediv"):
            kind = types.float64
        a, b = self.emit(self, kind), self.emit(other, kind)
        value = arithmetic(self.builder, name, kind, *((b, a) if reflected else (a, b)))
        return self.new(value, kind)

    return apply


class Symbol:
    """A run-time number or pointer, at compile time."""

    def __init__(self, context: Any, builder: Any, value: Any, kind: Any) -> None:
        self.context, self.builder, self.value, self.kind = context, builder, value, kind

    def new(self, value: Any, kind: Any = None) -> "Symbol":
        return Symbol(self.context, self.builder, value, self.kind if kind is None else kind)

    def emit(self, number: Any, kind: Any) -> Any:
        """A symbol or a Python constant, as a machine value of the given type."""
        if not isinstance(number, Symbol):
            source = types.intp if isinstance(kind, types.Integer) else types.float64
            number = self.new(self.context.get_constant(source, number), source)
        return convert(self.context, self.builder, number.value, number.kind, kind)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", True)

    def __neg__(self) -> "Symbol":
        return self * -1.0  # the GPU's compiler has no instruction for negation

    def _address(self, index: Any) -> Any:
        index = self.emit(index, types.intp)
        if not isinstance(self.kind, types.Array):
            return self.builder.gep(self.value, [index])
        array = self.context.make_array(self.kind)(self.context, self.builder, self.value)
        return cgutils.get_item_pointer(self.context, self.builder, self.kind, array, [index])

    def __getitem__(self, index: Any) -> "Symbol":
        return self.new(self.builder.load(self._address(index)), self.kind.dtype)

    def __setitem__(self, index: Any, number: Any) -> None:
        self.builder.store(self.emit(number, self.kind.dtype), self._address(index))

    def bits(self) -> tuple[Any, Callable[[int], Any]]:
        """A float64's bit pattern, and a maker of integer constants of the same shape."""
        kind = ir.IntType(64)
        if isinstance(self.kind, Lanes):
            kind = ir.VectorType(kind, self.kind.width)
        return self.builder.bitcast(self.value, kind), kind

    def from_bits(self, bits: Any) -> "Symbol":
        return self.new(self.builder.bitcast(bits, self.value.type))


def _enter(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        parts = cgutils.unpack_tuple(builder, value, len(kind))
        return tuple(_enter(context, builder, *pair) for pair in zip(parts, kind))
    if isinstance(kind, types.Literal):
        return kind.literal_value
    return Symbol(context, builder, value, kind)


def _leave(context: Any, builder: Any, result: Any, number: Any) -> tuple[Any, Any]:
    """The machine value and type of a result, with every number in it made a `number`."""
    if result is None:
        return context.get_dummy_value(), types.none
    if isinstance(result, tuple | list):
        parts = [_leave(context, builder, part, number) for part in result]
        kind = types.BaseTuple.from_types([kind for _, kind in parts])
        return context.make_tuple(builder, kind, [value for value, _ in parts]), kind
    return Symbol(context, builder, None, number).emit(result, number), number


def _numbers(kind: Any) -> list[Any]:
    if isinstance(kind, types.BaseTuple):
        return [number for part in kind for number in _numbers(part)]
    return [kind.dtype if isinstance(kind, types.CPointer | types.Array) else kind]


def trace(function: Callable[..., Any], context: Any, builder: Any, kinds: Any, args: Any) -> Any:
    """Emit the function's instructions; return its machine value and type."""
    result = function(*(_enter(context, builder, *pair) for pair in zip(args, kinds)))
    return _leave(context, builder, result, widest(*_numbers(types.Tuple(kinds))))


def result_type(function: Callable[..., Any], kinds: Any) -> Any:
    """What the function returns for these types, found by tracing into a discarded module."""
    context = cpu_target.target_context
    context.refresh()  # a GPU kernel may be the first thing that a process compiles
    signature = ir.FunctionType(ir.VoidType(), [context.get_value_type(kind) for kind in kinds])
    scratch = ir.Function(ir.Module(), signature, "scratch")
    builder = ir.IRBuilder(scratch.append_basic_block())
    return trace(function, context, builder, kinds, scratch.args)[1]


def unrolled(function: Function) -> Function:
    """Let compiled code call this function. Every number it returns has its widest input type."""
    returns = functools.cache(functools.partial(result_type, function))

    class Typing(templates.AbstractTemplate):
        key = staticmethod(function)
        prefer_literal = True

        def generic(self, args: Any, _: Any) -> Any:
            return returns(tuple(args))(*args)

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return trace(function, context, builder, signature.args, args)[0]

    templates.infer_global(function, types.Function(Typing))
    function.unrolled = True  # type: ignore[attr-defined]
    return function


@unrolled
def load(memory: Pointer, start: int, count: int) -> tuple[Number, ...]:
    """A constant count of consecutive numbers."""
    return tuple(memory[start + k] for k in range(count))


@unrolled
def store(memory: Pointer, start: int, numbers: tuple[Number, ...]) -> None:
    for k, number in enumerate(numbers):
        memory[start + k] = number


@unrolled
def zeros(like: Pointer, count: int) -> tuple[Number, ...]:
    """A constant count of zeros, of the type that `like` points to."""
    return (0.0,) * count


def dot(a: Any, b: Any, start: Number = None) -> Number:
    """start + the sum of a[k] b[k], as one chain of multiply-adds."""
    for left, right in zip(a, b):
        start = left * right if start is None else start + left * right
    return start


def polynomial(coefficients: Any, x: Number) -> Number:
    """Horner's rule, lowest coefficient first."""
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def maximum(a: Number, b: Number) -> Number:
    return _operator("max")(a, b) if isinstance(a, Symbol) else np.maximum(a, b)


def minimum(a: Number, b: Number) -> Number:
    return _operator("min")(a, b) if isinstance(a, Symbol) else np.minimum(a, b)


def sqrt(x: Number) -> Number:
    if not isinstance(x, Symbol):
        return np.sqrt(x)
    name = f"llvm.sqrt.v{x.kind.width}f64" if isinstance(x.kind, Lanes) else "llvm.sqrt.f64"
    signature = ir.FunctionType(x.value.type, [x.value.type])
    root = cgutils.get_or_insert_function(x.builder.module, signature, name)
    return x.new(x.builder.call(root, [x.value]))


# Added to a small float64, this leaves its nearest integer plus the exponent bias in the low bits.
_SHIFTER = 1.5 * 2**52 + 1023
_EXP2 = [math.log(2) ** k / math.factorial(k) for k in range(12)]
_LOG2 = [2 / (math.log(2) * (2 * k + 1)) for k in range(10)]


def exp2(x: Number) -> Number:
    """2**x in float64 for x <= 1000, to 1e-14. It stops at 2**-500, well clear of subnormals."""
    if not isinstance(x, Symbol):
        return np.exp2(x)
    x = maximum(x, -500.0)
    shifted = x + _SHIFTER
    bits, integer = shifted.bits()
    power = x.from_bits(x.builder.shl(bits, integer(52)))
    return polynomial(_EXP2, x - (shifted - _SHIFTER)) * power


def log2(x: Number) -> Number:
    """The binary logarithm of a float64 x >= 1."""
    if not isinstance(x, Symbol):
        return np.log2(x)
    builder, (bits, integer) = x.builder, x.bits()
    root_half = int(np.float64(math.sqrt(0.5)).view(np.int64))
    exponent = builder.lshr(builder.sub(bits, integer(root_half)), integer(52))
    mantissa = x.from_bits(builder.sub(bits, builder.shl(exponent, integer(52))))
    z = (mantissa - 1.0) / (mantissa + 1.0)
    return x.new(builder.sitofp(exponent, x.value.type)) + z * polynomial(_LOG2, z * z)
