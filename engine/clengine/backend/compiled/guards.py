"""Bounds checks for the kernels of debug mode.

There a pointer carries the length and the number of its array, and every load and store asks
`reach` for its address. An access that is out of bounds gets spare memory in place of the array,
and the array's number is written to the thread's report. The kernel then runs on, so no other
thread is left waiting at a barrier, and the caller raises `BoundsError`.

    x = guarded(pointer(address, real), 12, 1, scratch)      # 12 entries, array number 1
    store(x, 4 * within(i, 3) + within(j, 4), 1, 0.0)        # each index has its own extent

Of a call of BLAS, LAPACK, SciPy or the Cholesky solver, only the start of each array is checked.
Their sizes are fixed by the plan, and so are verified with it.
"""

from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from clengine.backend.compiled.layout import POISON, REPORT_BYTES, SPARE_BYTES
from clengine.backend.compiled.memory import Intrinsics, bytes_of, index
from clengine.backend.compiled.vector import INT64, declared

NOWHERE = -(2**32)
"""In place of an index that is out of its extent. No sum with other indices makes it valid."""


def guarded_type(element: Any) -> Any:
    """A pointer, its number of entries, the number of its array, and the address of the report."""
    return ir.LiteralStructType([element.as_pointer(), INT64, INT64, INT64])


@dataclass(frozen=True)
class GuardedIntrinsics(Intrinsics):
    def guarded(self, pointer: Any, entries: Any, number: int, report: Any) -> Any:
        joined = guarded_type(pointer.type.pointee)(ir.Undefined)
        for k, part in enumerate([pointer, index(entries), index(number), report]):
            joined = self.builder.insert_value(joined, part, k)
        return joined

    def within(self, value: Any, extent: int) -> Any:
        is_inside = self.builder.icmp_unsigned("<", index(value), INT64(extent))
        return self.builder.select(is_inside, index(value), INT64(NOWHERE))

    def poison(self, array: Any) -> None:
        """Fill an array with NaN."""
        pointer, entries = (self.builder.extract_value(array, k) for k in range(2))
        length = self.builder.mul(entries, INT64(bytes_of(pointer.type.pointee)))
        self._set_bytes(self.builder, pointer, POISON, length)

    def offset(self, pointer: Any, entries: Any) -> Any:
        return self.reach(pointer, entries, 1)

    def reach(self, array: Any, offset: Any, entries: int) -> Any:
        if not _is_guarded(array):  # the table of addresses, or what has been checked already
            return super().offset(array, offset)
        builder = self.builder
        pointer, *others = (builder.extract_value(array, k) for k in range(4))
        size = bytes_of(pointer.type.pointee)
        assert entries * size <= SPARE_BYTES
        wanted = index(offset), INT64(entries), INT64(size)
        arguments = [builder.ptrtoint(pointer, INT64), *others, *wanted]
        return builder.inttoptr(builder.call(self._checked_address(), arguments), pointer.type)

    def call(self, address: Any, arguments: list[Any]) -> None:
        plain = [self.reach(each, 0, 1) if _is_guarded(each) else each for each in arguments]
        super().call(address, plain)

    def _checked_address(self) -> Any:
        """One function for all accesses, which keeps the kernel quick to compile."""
        function = declared(self.builder.module, "clengine.checked_address", INT64, [INT64] * 7)
        if function.blocks:
            return function
        function.linkage = "internal"
        function.attributes.add("noinline")
        start, length, number, report, offset, entries, size = function.args
        builder = ir.IRBuilder(function.append_basic_block())
        starts_inside = builder.icmp_signed(">=", offset, INT64(0))
        ends_inside = builder.icmp_signed("<=", offset, builder.sub(length, entries))
        with builder.if_then(builder.and_(starts_inside, ends_inside)):
            builder.ret(builder.add(start, builder.mul(offset, size)))
        first_fault = builder.inttoptr(report, INT64.as_pointer())
        with builder.if_then(builder.icmp_signed("==", builder.load(first_fault), INT64(0))):
            builder.store(number, first_fault)
        # It is cleared each time, so that what was wrongly stored never returns as a loop's count.
        spare = builder.add(report, INT64(REPORT_BYTES - SPARE_BYTES))
        pointer = builder.inttoptr(spare, INT64.as_pointer())
        self._set_bytes(builder, pointer, 0, builder.mul(entries, size))
        builder.ret(spare)
        return function


def _is_guarded(value: Any) -> bool:
    return isinstance(value, ir.Value) and isinstance(value.type, ir.LiteralStructType)
