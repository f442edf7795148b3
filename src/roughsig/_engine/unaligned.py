"""Lanes read from and written to any place in an array of scalars."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from roughsig._engine.lanes import Lanes


def _address(context: Any, builder: Any, kind: Lanes, pointer: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), context.get_value_type(kind).as_pointer())


@intrinsic
def read(_: Any, pointer: Any, index: Any) -> Any:
    """The lanes that begin at `pointer[index]`."""
    kind = Lanes(pointer.dtype)

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, kind, *args), align=1)

    return kind(pointer, types.intp), codegen


@intrinsic
def write(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    """Store lanes from `pointer[index]` on."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, value, *args[:2]), align=1)
        return context.get_dummy_value()

    return types.void(pointer, types.intp, value), codegen
