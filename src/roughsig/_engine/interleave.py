"""Moving between rows in memory and rows in lanes.

A *packed* array has shape (groups, ..., width) and holds one row in each lane. A width of 1 is the
plain layout, for rows too few or too large to share a register; its last axis is then absent.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from roughsig._engine import threads
from roughsig._engine.compile import compiled
from roughsig._engine.lanes import BYTES, Lanes, Pointer, _cast, aligned, at, scalars, view
from roughsig._engine.unroll import Symbol, unrolled

_INDEX = ir.IntType(32)
# Rows go through `rowwise` in chunks of about this many numbers, which stay in the cache.
_CHUNK = 1 << 15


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


def _transpose(rows: list[Symbol]) -> list[Symbol]:
    """Swap lanes with registers, by exchanging ever larger blocks."""
    width, builder, bit = len(rows), rows[0].builder, 1

    def mix(k: int) -> Symbol:
        order = [(j & ~bit | k & bit) + (width if j & bit else 0) for j in range(width)]
        low, high = rows[k & ~bit].value, rows[k | bit].value
        return rows[k].new(builder.shuffle_vector(low, high, ir.VectorType(_INDEX, width)(order)))

    while bit < width:
        rows, bit = [mix(k) for k in range(width)], 2 * bit
    return rows


def _registers(count: Symbol, width: int) -> Symbol:
    return count.new(count.builder.sdiv((count + (width - 1)).value, count.value.type(width)))


@unrolled
def gather(
    packed: Pointer,
    length: int,
    source: Pointer,
    starts: Pointer,
    counts: Pointer,
    lag: Any = None,
    weight: Any = None,
) -> None:
    """Lane l of `length` registers takes `counts[l]` scalars from `starts[l]` on, then zeros.

    With a `lag` it takes differences: source[j + lag] - weight source[j].
    """
    into, rows = Wide(packed), Wide(source)
    width = into.width

    def block(index: Any) -> None:
        j = index * width
        found = [rows.read(starts[k] + j, counts[k] - j) for k in range(width)]
        if lag is not None:
            later = [rows.read(starts[k] + j + lag, counts[k] - j) for k in range(width)]
            found = [b - weight * a for a, b in zip(found, later)]
        for k, register in enumerate(_transpose(found)):
            into.write((j + k) * width, (length - j - k) * width, register)

    repeat(_registers(length, width), block)  # type: ignore[arg-type]


@unrolled
def scatter(
    packed: Pointer, length: int, target: Pointer, starts: Pointer, counts: Pointer
) -> None:
    """The reverse of `gather`. No count may exceed `length`."""
    source, rows = Wide(packed), Wide(target)
    width = source.width

    def block(index: Any) -> None:
        j = index * width
        found = [source.read((j + k) * width, (length - j - k) * width) for k in range(width)]
        for k, register in enumerate(_transpose(found)):
            rows.write(starts[k] + j, counts[k] - j, register)

    repeat(_registers(length, width), block)  # type: ignore[arg-type]


@intrinsic
def numbers(_: Any, packed: Any) -> Any:
    """A packed array of rows as a pointer: to lanes if it has an axis for them, else to scalars."""
    return _cast(packed, Lanes(packed.dtype) if packed.ndim == 3 else packed.dtype)


@compiled
def _pack(packed: np.ndarray, source: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> None:
    groups, length, width = packed.shape
    for g in range(groups):
        first, count = at(scalars(starts), g * width), at(scalars(counts), g * width)
        gather(scalars(at(view(packed), g * length)), length, scalars(source), first, count)


@compiled
def _unpack(packed: np.ndarray, target: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> None:
    groups, length, width = packed.shape
    for g in range(groups):
        first, count = at(scalars(starts), g * width), at(scalars(counts), g * width)
        scatter(scalars(at(view(packed), g * length)), length, scalars(target), first, count)


@compiled
def _copy(
    target: np.ndarray, into: np.ndarray, source: np.ndarray, starts: np.ndarray, counts: np.ndarray
) -> None:
    for k in range(len(counts)):
        row, found = at(scalars(target), into[k]), at(scalars(source), starts[k])
        for j in range(counts[k]):
            row[j] = found[j]


def lanes(dtype: Any) -> int:
    return BYTES // np.dtype(dtype).itemsize


def _spans(starts: np.ndarray, counts: Any, width: int) -> np.ndarray:
    spans = np.zeros((2, -(-len(starts) // width) * width), np.int64)
    spans[0, : len(starts)], spans[1, : len(starts)] = starts, counts
    return spans


def pack(
    source: np.ndarray, starts: np.ndarray, counts: Any, length: int, width: int
) -> np.ndarray:
    """Spans of a contiguous array, each padded with zeros to `length` numbers, as packed rows."""
    spans = _spans(starts, counts, width)
    if width == 1:
        packed = np.zeros((len(starts), length), source.dtype)
        _copy(packed.reshape(-1), np.arange(len(starts)) * length, source.reshape(-1), *spans)
    else:
        packed = aligned((spans.shape[1] // width, length, width), source.dtype)
        _pack(packed, source.reshape(-1), *spans)
    return packed


def unpack(packed: np.ndarray, target: np.ndarray, starts: np.ndarray, counts: Any) -> None:
    """Write the first `counts` numbers of each packed row to their span of a contiguous array."""
    if packed.ndim == 3:
        _unpack(packed, target.reshape(-1), *_spans(starts, counts, packed.shape[2]))
    else:
        into, counts = _spans(starts, counts, 1)
        first = np.arange(len(packed)) * packed.shape[1]
        _copy(target.reshape(-1), into, packed.reshape(-1), first, counts)


def take(array: np.ndarray, rows: np.ndarray, present: Any, width: int) -> np.ndarray:
    """Rows of a matrix, packed; zeros for those not `present`."""
    length = array.shape[1]
    return pack(array, rows * length, present * length, length, width)


def put(packed: np.ndarray, array: np.ndarray, rows: np.ndarray, present: Any) -> None:
    unpack(packed, array, rows * array.shape[1], present * array.shape[1])


def empty(like: np.ndarray, length: int) -> np.ndarray:
    """An uninitialised packed array of as many rows as `like`, each of `length` numbers."""
    if like.ndim == 2:
        return np.empty((len(like), length), like.dtype)
    return aligned((len(like), length, like.shape[2]), like.dtype)


def zeros(like: np.ndarray, length: int) -> np.ndarray:
    packed = empty(like, length)
    packed.fill(0)
    return packed


def rowwise(
    rule: Callable[..., Sequence[np.ndarray]],
    inputs: Sequence[np.ndarray],
    lengths: Sequence[int],
    operations: float,
) -> Sequence[np.ndarray]:
    """Apply a function of packed arrays to every row, on lanes and threads.

    The inputs broadcast over their leading axes. Output k has rows of `lengths[k]` numbers, and a
    row costs about `operations` multiply-adds.
    """
    shape, dtype = inputs[0].shape[:-1], np.result_type(*inputs)
    if any(x.shape[:-1] != shape for x in inputs):
        shape = np.broadcast_shapes(*(x.shape[:-1] for x in inputs))
        inputs = [np.broadcast_to(x, (*shape, x.shape[-1])) for x in inputs]
    count, width = int(np.prod(shape)) if len(shape) > 1 else shape[0] if shape else 1, lanes(dtype)
    rows = [np.require(x, dtype, "CWA").reshape(count, x.shape[-1]) for x in inputs]
    longest = max(1, *lengths, *(x.shape[1] for x in rows))
    together = count > 2 and count * operations > 4e4 and longest <= _CHUNK
    chunk = max(1, _CHUNK // (longest * width)) * width if together else max(1, _CHUNK // longest)
    if count <= chunk and not together:
        outputs = rule(*rows)
    else:
        outputs = [np.empty((count, length), dtype) for length in lengths]

        def work(first: int) -> None:
            if not together:
                for out, found in zip(outputs, rule(*(x[first : first + chunk] for x in rows))):
                    out[first : first + chunk] = found
                return
            index = np.arange(first, min(first + chunk, count))
            for out, found in zip(outputs, rule(*(take(x, index, True, width) for x in rows))):
                put(found, out, index, True)

        threads.run(work, range(0, count, chunk), count * operations * 1e-10)
    return [out.reshape(*shape, length) for out, length in zip(outputs, lengths)]
