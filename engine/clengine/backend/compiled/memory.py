"""The calls through which a kernel reaches memory, other threads and Fortran routines."""

from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from clengine.backend.compiled.barrier import team_size, write_barrier
from clengine.backend.compiled.layout import ALIGNMENT, SCAN
from clengine.backend.compiled.vector import INT32, INT64, Vector


@dataclass(frozen=True)
class Intrinsics:
    """Each public method is a function of the kernel language. Widths and sizes are literals.

    A pointer is an LLVM value. So is an index, unless it is a literal. An `element` is a type.
    """

    builder: Any
    entry: Any
    """The builder of the function's first block, where the stack is laid out."""
    register: int
    """The most lanes that one register has."""

    def pointer(self, address: Any, element: Any) -> Any:
        return self.builder.inttoptr(index(address), element.as_pointer())

    def address(self, pointer: Any) -> Any:
        return self.builder.ptrtoint(pointer, INT64)

    def offset(self, pointer: Any, entries: Any) -> Any:
        if isinstance(entries, int) and entries == 0:
            return pointer
        return self.builder.gep(pointer, [index(entries)])

    def reach(self, array: Any, offset: Any, entries: int) -> Any:
        """The pointer through which so many entries are read or written. Every access asks here."""
        return self.offset(array, offset)

    def stack(self, size: int, element: Any) -> Any:
        """Zeros on the stack, which LLVM keeps in registers when it can."""
        memory = self.entry.alloca(ir.ArrayType(element, size))
        memory.align = ALIGNMENT
        first = self.entry.gep(memory, [INT32(0), INT32(0)])
        self._set_bytes(self.entry, first, 0, INT64(size * bytes_of(element)))
        return first

    def fill(self, value: Any, width: int, element: Any) -> Vector:
        """A number, an index or a vector of one lane, in so many lanes."""
        builder, count = self.builder, min(width, self.register)
        if isinstance(value, int | float):
            register = ir.VectorType(element, count)
            return Vector(builder, [register(ir.Undefined)] * (width // count)).like(value)
        if not isinstance(value, Vector):
            convert = builder.trunc if element == INT32 else builder.sitofp
            value = Vector.of(builder, [convert(value, element)], 1)
        if value.width == width:
            return value
        assert value.width == 1
        return Vector(builder, value.picked([0] * count).parts * (width // count))

    def ramp(self, width: int, element: Any) -> Vector:
        """0, 1, 2, ..."""
        count = min(width, self.register)
        register = ir.VectorType(element, count)
        rows = (range(first, first + count) for first in range(0, width, count))
        return Vector(self.builder, [register([element(k) for k in row]) for row in rows])

    def load(self, source: Any, offset: Any, width: int) -> Vector:
        places = self._registers(self.reach(source, offset, width), width)
        return Vector(self.builder, [self.builder.load(place, align=4) for place in places])

    def store(self, target: Any, offset: Any, width: int, value: Any) -> None:
        first = self.reach(target, offset, width)
        parts = self.fill(value, width, first.type.pointee).parts
        for part, place in zip(parts, self._registers(first, width), strict=True):
            self.builder.store(part, place, align=4)

    def load_apart(self, source: Any, offset: Any, width: int, stride: Any) -> Vector:
        """`source[offset + stride * lane]` in each lane."""
        return self._loaded(self._apart(source, offset, width, stride))

    def store_apart(self, target: Any, offset: Any, width: int, value: Any, stride: Any) -> None:
        places = self._apart(target, offset, width, stride)
        numbers = self.fill(value, width, places[0].type.pointee).lanes()
        for number, place in zip(numbers, places, strict=True):
            self.builder.store(number, place)

    def _apart(self, array: Any, offset: Any, width: int, stride: Any) -> list[Any]:
        if isinstance(stride, int):
            first = self.reach(array, offset, (width - 1) * stride + 1)
            return [self.offset(first, lane * stride) for lane in range(width)]
        steps = (self.builder.mul(stride, INT64(lane)) for lane in range(width))
        return [self.reach(array, self.builder.add(index(offset), step), 1) for step in steps]

    def transpose(
        self,
        target: Any,
        into: Any,
        target_step: Any,
        source: Any,
        out_of: Any,
        step: Any,
        rows: Any,
    ) -> None:
        """A square of one register's width. In place of those past `rows`, the last is read."""
        builder, size = self.builder, self.register
        last, lines = builder.sub(index(rows), INT64(1)), []
        for row in map(INT64, range(size)):
            row = builder.select(builder.icmp_signed("<", row, last), row, last)
            place = builder.add(index(out_of), builder.mul(row, index(step)))
            lines.append(self.load(source, place, size).parts[0])
        # Each round interleaves the upper half of the lines with the lower.
        half = size // 2
        for _ in range(size.bit_length() - 1):
            lines = Vector(builder, lines[:half]).interleaved(Vector(builder, lines[half:])).parts
        for row, line in enumerate(lines):
            place = builder.add(index(into), builder.mul(INT64(row), index(target_step)))
            self.store(target, place, size, Vector(builder, [line]))

    def gather(
        self, source: Any, offset: Any, width: int, rows: Any, first: Any, stride: int
    ) -> Vector:
        """`source[offset + stride * rows[first + lane]]` in each lane."""
        builder, rows = self.builder, self.reach(rows, first, width)
        places = []
        for lane in range(width):
            row = builder.sext(builder.load(self.offset(rows, lane)), INT64)
            entry = builder.add(index(offset), builder.mul(row, INT64(stride)))
            places.append(self.reach(source, entry, 1))
        return self._loaded(places)

    def any_lane(self, lanes: Vector) -> Any:
        """1 if any lane is not 0."""
        return self.builder.zext(lanes.compare("!=", 0.0).any(), INT64)

    def note_nonzero(self, found: Any, count: Any, lanes: Vector, first: Any) -> Any:
        """Write `first + lane` for each lane that is not 0, from `found[count]` on, with no branch.

        It takes `SCAN` lanes, overwrites as many entries, and returns the new count.
        """
        builder, each = self.builder, lanes.type.count
        mask = INT64(0)
        for k, part in enumerate(lanes.compare("!=", 0.0).parts):
            bits = builder.zext(builder.bitcast(part, ir.IntType(each)), INT64)
            mask = builder.or_(mask, builder.shl(bits, INT64(k * each)))
        narrow, wide = ir.VectorType(ir.IntType(8), SCAN), ir.VectorType(INT32, SCAN)
        table = builder.bitcast(self._set_bits(), narrow.as_pointer())
        row = builder.zext(builder.load(self.offset(table, mask), align=1), wide)
        start = Vector.of(builder, [builder.trunc(index(first), INT32)], 1).picked([0] * SCAN)
        end = builder.bitcast(self.reach(found, count, SCAN), wide.as_pointer())
        builder.store(builder.add(row, start.parts[0]), end, align=4)
        return builder.add(count, builder.ctpop(mask))

    def call_fortran(self, address: Any, arguments: list[Any]) -> None:
        """Call a routine that takes everything by reference. A character is passed as its code.

        SciPy's BLAS may have integers of 32 or of 64 bits. One of 64 serves both, as its low half
        comes first on x86 and on ARM.
        """
        references = []
        for given in arguments:
            if isinstance(given, Vector):
                references.append(self._on_stack(given.lanes()[0]))
            elif isinstance(given, int) or given.type == INT64:
                references.append(self._on_stack(index(given)))
            else:
                references.append(given)
        self.call(address, references)

    def call(self, address: Any, arguments: list[Any]) -> None:
        """Call a routine that takes pointers and 64-bit numbers."""
        arguments = list(map(index, arguments))
        routine = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        self.builder.call(self.builder.inttoptr(address, routine.as_pointer()), arguments)

    def barrier(self, common: Any, rank: Any) -> None:
        write_barrier(self.builder, common, rank)

    def team_size(self, common: Any) -> Any:
        return team_size(self.builder, common)

    def _registers(self, pointer: Any, width: int) -> list[Any]:
        count = min(width, self.register)
        register = ir.VectorType(pointer.type.pointee, count)
        first = self.builder.bitcast(pointer, register.as_pointer())
        return [self.offset(first, k) for k in range(width // count)]

    def _set_bytes(self, builder: Any, pointer: Any, value: int, length: Any) -> None:
        byte = ir.IntType(8)
        memset = builder.module.declare_intrinsic("llvm.memset", [byte.as_pointer(), INT64])
        start = builder.bitcast(pointer, byte.as_pointer())
        builder.call(memset, [start, byte(value), length, ir.IntType(1)(0)])

    def _loaded(self, places: list[Any]) -> Vector:
        numbers = [self.builder.load(place) for place in places]
        return Vector.of(self.builder, numbers, min(len(numbers), self.register))

    def _on_stack(self, value: Any) -> Any:
        place = self.entry.alloca(value.type)
        self.builder.store(value, place)
        return place

    def _set_bits(self) -> Any:
        """For each mask of `SCAN` bits: the places of those that are set."""
        module = self.builder.module
        if "set_bits" not in module.globals:
            by_mask = ([k for k in range(SCAN) if mask >> k & 1] for mask in range(2**SCAN))
            content = bytearray(b"".join(bytes(row).ljust(SCAN, b"\0") for row in by_mask))
            array = ir.ArrayType(ir.IntType(8), len(content))
            table = ir.GlobalVariable(module, array, "set_bits")
            table.linkage, table.global_constant = "internal", True
            table.initializer = array(content)
        return module.globals["set_bits"]


def bytes_of(element: Any) -> int:
    return 8 if element == ir.DoubleType() else 4


def index(value: Any) -> Any:
    return INT64(value) if isinstance(value, int) else value
