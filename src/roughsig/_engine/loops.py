"""Loops, branches and whole registers in `unrolled` code, for sizes known only at run time."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from roughsig._engine.lanes import BYTES, Lanes
from roughsig._engine.unroll import Symbol

_INDEX = ir.IntType(32)


def repeat(count: Any, body: Callable[..., Any], state: Sequence[Any] = ()) -> list[Any]:
    """`state = body(i, *state)` for i in range(count): in `unrolled` code, a loop that stays."""
    builder = count.builder
    slots = [cgutils.alloca_once_value(builder, part.value) for part in state]

    def current() -> list[Symbol]:
        return [part.new(builder.load(slot)) for part, slot in zip(state, slots)]

    with cgutils.for_range(builder, count.value) as loop:
        for part, slot in zip(body(count.new(loop.index), *current()) or (), slots):
            builder.store(part.value, slot)
        latch = builder.block
    # LLVM would unroll it, which costs compile time and, in short loops, run time too.
    module = builder.module
    hints = module.add_metadata([ir.MetaDataString(module, f"loop{len(module.metadata)}")])
    hints.operands = (hints, module.add_metadata(["llvm.loop.unroll.disable"]))
    latch.terminator.set_metadata("llvm.loop", hints)
    return current()


def switch(value: Any, cases: dict[int, Callable[[], Any]]) -> None:
    """`cases[value]()`, in `unrolled` code."""
    builder = value.builder
    end = builder.append_basic_block()
    jump = builder.switch(value.value, end)
    for key, case in cases.items():
        block = builder.append_basic_block()
        jump.add_case(key, block)
        builder.position_at_end(block)
        case()
        builder.branch(end)
    builder.position_at_end(end)


def moved(pointer: Symbol, offset: Any) -> Symbol:
    """`lanes.at`, in `unrolled` code."""
    return pointer.new(pointer._address(offset))


def prefetch(pointer: Symbol, offset: Any) -> None:
    """Start to load a place into the cache. It need not exist."""
    builder = pointer.builder
    args = builder.bitcast(pointer._address(offset), cgutils.voidptr_t), *map(_INDEX, (0, 3, 1))
    signature = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
    builder.call(
        cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0"), args
    )


class Wide:
    """In `unrolled` code, a pointer to scalars that is read and written a register at a time.

    Indices count scalars and need no alignment. `read` and `write` touch only the first `count`
    lanes, however many or few that is; the others read as zero.
    """

    def __init__(self, pointer: Symbol) -> None:
        self.pointer, self.builder = pointer, pointer.builder
        self.kind = Lanes(pointer.kind.dtype)
        self.width, self.type = self.kind.width, pointer.context.get_value_type(self.kind)

    def _address(self, index: Any) -> Any:
        return self.builder.bitcast(self.pointer._address(index), self.type.as_pointer())

    def number(self, value: Any) -> Symbol:
        """A scalar, in every lane."""
        return self.pointer.new(self.pointer.emit(value, self.kind), self.kind)

    def __getitem__(self, index: Any) -> Symbol:
        return self.pointer.new(self.builder.load(self._address(index), align=4), self.kind)

    def __setitem__(self, index: Any, number: Any) -> None:
        self.builder.store(self.number(number).value, self._address(index), align=4)

    def _masked(self, name: str, count: Symbol, whole: Callable[[], Any], *args: Any) -> Any:
        builder, width = self.builder, self.width
        over = builder.icmp_signed(">=", count.value, count.value.type(width))
        under = builder.icmp_signed("<", count.value, count.value.type(0))
        few = builder.select(under, _INDEX(0), builder.trunc(count.value, _INDEX))
        indices = ir.VectorType(_INDEX, width)
        limit = builder.insert_element(
            indices(None), builder.select(over, _INDEX(width), few), _INDEX(0)
        )
        limit = builder.shuffle_vector(limit, limit, indices(None))
        mask = builder.icmp_signed("<", indices(list(range(width))), limit)
        reading = name == "load"
        args = (*args, _INDEX(4), mask, *[self.type(None)] * reading)
        signature = ir.FunctionType(self.type if reading else ir.VoidType(), [a.type for a in args])
        name = f"llvm.masked.{name}.v{width}f{self.kind.dtype.bitwidth}.p0"
        function = cgutils.get_or_insert_function(builder.module, signature, name)
        if BYTES == 64:  # AVX-512 masks are free; elsewhere they are worth a branch
            return builder.call(function, args)
        slot = cgutils.alloca_once(builder, self.type)
        with builder.if_else(over, likely=True) as branches:
            for branch, emit in zip(branches, (whole, lambda: builder.call(function, args))):
                with branch:
                    value = emit()
                    if reading:
                        builder.store(value, slot)
        return builder.load(slot)

    def read(self, index: Any, count: Symbol) -> Symbol:
        value = self._masked("load", count, lambda: self[index].value, self._address(index))
        return self.pointer.new(value, self.kind)

    def write(self, index: Any, count: Symbol, number: Symbol) -> None:
        def whole() -> None:
            self[index] = number

        self._masked("store", count, whole, number.value, self._address(index))
