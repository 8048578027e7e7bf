"""The intrinsics through which a kernel reaches memory. Widths and sizes must be literals."""

import os
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from clengine.backend.compiled.lanes import Lanes
from clengine.backend.compiled.layout import SCAN
from clengine.backend.compiled.vector import INT32, Vector

literal = intrinsic(prefer_literal=True)
YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"


def _registers(builder: Any, pointer: Any, offset: Any, lanes: Lanes) -> list[Any]:
    first = builder.bitcast(builder.gep(pointer, [offset]), lanes.register.as_pointer())
    return [builder.gep(first, [INT32(k)]) for k in range(lanes.registers)]


@intrinsic
def pointer(typing: Any, address: Any, element: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(element.dtype)(types.int64, element), lower


@literal
def stack(typing: Any, size: Any, element: Any) -> Any:
    """Zeros on the stack, which LLVM keeps in registers when it can."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = ir.ArrayType(context.get_value_type(element.dtype), size.literal_value)
        with builder.goto_entry_block():
            memory = builder.alloca(array)
            memory.align = 64
            first = builder.gep(memory, [INT32(0), INT32(0)])
            cgutils.memset(builder, first, cgutils.intp_t(context.get_abi_sizeof(array)), 0)
        return first

    return types.CPointer(element.dtype)(size, element), lower


@literal
def load(typing: Any, source: Any, offset: Any, width: Any) -> Any:
    lanes = Lanes(source.dtype, width.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        registers = _registers(builder, values[0], values[1], lanes)
        return lanes.pack(Vector(builder, [builder.load(at, align=4) for at in registers]))

    return lanes(source, types.int64, width), lower


@literal
def store(typing: Any, target: Any, offset: Any, width: Any, value: Any) -> Any:
    lanes = Lanes(target.dtype, width.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = lanes.unpack(context, builder, values[3], signature.args[3])
        for part, at in zip(
            vector.parts, _registers(builder, values[0], values[1], lanes), strict=True
        ):
            builder.store(part, at, align=4)

    return types.none(target, types.int64, width, types.unliteral(value)), lower


@literal
def load_apart(typing: Any, source: Any, offset: Any, width: Any, stride: Any) -> Any:
    lanes = Lanes(source.dtype, width.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.gep(values[0], [values[1]])
        places = (builder.gep(first, [INT32(k * stride.literal_value)]) for k in range(lanes.width))
        return lanes.pack(Vector.of(builder, [builder.load(at) for at in places], lanes.count))

    return lanes(source, types.int64, width, stride), lower


@literal
def store_apart(typing: Any, target: Any, offset: Any, width: Any, value: Any, stride: Any) -> Any:
    lanes = Lanes(target.dtype, width.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = builder.gep(values[0], [values[1]])
        for k, lane in enumerate(
            lanes.unpack(context, builder, values[3], signature.args[3]).lanes()
        ):
            builder.store(lane, builder.gep(first, [INT32(k * stride.literal_value)]))

    return types.none(target, types.int64, width, types.unliteral(value), stride), lower


@literal
def gather(
    typing: Any, source: Any, offset: Any, width: Any, rows: Any, first: Any, stride: Any
) -> Any:
    """`source[offset + stride * rows[first + lane]]` in each lane."""
    lanes = Lanes(source.dtype, width.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base, indices = builder.gep(values[0], [values[1]]), builder.gep(values[3], [values[4]])
        scalars = []
        for k in range(lanes.width):
            row = builder.sext(builder.load(builder.gep(indices, [INT32(k)])), values[5].type)
            scalars.append(builder.load(builder.gep(base, [builder.mul(row, values[5])])))
        return lanes.pack(Vector.of(builder, scalars, lanes.count))

    return lanes(source, types.int64, width, rows, types.int64, types.int64), lower


@literal
def fill(typing: Any, value: Any, width: Any, element: Any) -> Any:
    lanes = Lanes(element.dtype, width.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return lanes.pack(lanes.unpack(context, builder, values[0], signature.args[0]))

    return lanes(types.unliteral(value), width, element), lower


@literal
def ramp(typing: Any, width: Any, element: Any) -> Any:
    """0, 1, 2, ..."""
    lanes = Lanes(element.dtype, width.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = np.arange(float(lanes.width)).reshape(-1, lanes.count).tolist()
        return lanes.pack(Vector(builder, [ir.Constant(lanes.register, row) for row in rows]))

    return lanes(width, element), lower


@intrinsic
def any_lane(typing: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return lanes.unpack(context, builder, values[0], lanes).compare("!=", 0.0).any()

    return types.boolean(lanes), lower


@intrinsic
def note_nonzero(typing: Any, found: Any, count: Any, lanes: Any, first: Any) -> Any:
    """Write `first + lane`, for each lane that is not 0, from `found[count]` on, without a branch.

    It takes `SCAN` lanes, overwrites as many entries, and returns the new count.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = lanes.unpack(context, builder, values[2], lanes)
        mask = cgutils.intp_t(0)
        for k, part in enumerate(vector.compare("!=", 0.0).parts):
            bits = builder.zext(builder.bitcast(part, ir.IntType(lanes.count)), mask.type)
            mask = builder.or_(mask, builder.shl(bits, mask.type(k * lanes.count)))
        by_mask = [[k for k in range(SCAN) if bits >> k & 1] for bits in range(2**SCAN)]
        table = b"".join(bytes(row).ljust(SCAN, b"\0") for row in by_mask)
        table = context.insert_const_bytes(builder.module, table)
        narrow, wide = ir.VectorType(ir.IntType(8), SCAN), ir.VectorType(INT32, SCAN)
        row = builder.load(
            builder.gep(builder.bitcast(table, narrow.as_pointer()), [mask]), align=1
        )
        start = Vector.of(builder, [builder.trunc(values[3], INT32)], 1).picked([0] * SCAN)
        end = builder.bitcast(builder.gep(values[0], [values[1]]), wide.as_pointer())
        builder.store(builder.add(builder.zext(row, wide), start.parts[0]), end, align=4)
        return builder.add(values[1], builder.ctpop(mask))

    return types.int64(found, types.int64, lanes, types.int64), lower


@intrinsic
def call_fortran(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a routine that takes everything by reference. A character is passed as its code."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        references = []
        for value in cgutils.unpack_tuple(builder, values[1]):
            narrowed = builder.trunc(value, INT32) if isinstance(value.type, ir.IntType) else value
            is_pointer = isinstance(value.type, ir.PointerType)
            references.append(value if is_pointer else cgutils.alloca_once_value(builder, narrowed))
        routine = ir.FunctionType(ir.VoidType(), [reference.type for reference in references])
        builder.call(builder.inttoptr(values[0], routine.as_pointer()), references)

    return types.none(types.int64, types.unliteral(arguments)), lower


@intrinsic
def meet(typing: Any, address: Any, team: Any) -> Any:
    """Wait until all threads of the team have come. `address` counts the arrivals, from 0."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        word, team = cgutils.intp_t, values[1]
        with builder.if_then(builder.icmp_signed(">", team, word(1))):
            arrivals = builder.inttoptr(values[0], word.as_pointer())
            earlier = builder.atomic_rmw("add", arrivals, word(1), "acq_rel")
            complete = builder.add(builder.sub(earlier, builder.urem(earlier, team)), team)
            give_way = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(INT32, []), YIELD
            )
            with cgutils.for_range(builder, word(2**62)) as waiting:
                now = builder.load_atomic(arrivals, "acquire", 8)
                with builder.if_then(builder.icmp_unsigned(">=", now, complete)):
                    waiting.do_break()
                # After a long wait, the thread that is late may be waiting for this core.
                with builder.if_then(builder.icmp_signed(">", waiting.index, word(20_000))):
                    builder.call(give_way, [])

    return types.none(types.int64, types.int64), lower


INTRINSICS = {
    function.__name__: function
    for function in (
        pointer, stack, load, store, load_apart, store_apart, gather, fill, ramp, any_lane,
        note_nonzero, call_fortran, meet,
    )
}  # fmt: skip
