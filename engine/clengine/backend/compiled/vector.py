"""Arithmetic on SIMD registers, as LLVM instructions.

LLVM's own vectoriser gives up on libm calls, on arrays that might overlap and on short loops. With
explicit vectors a kernel's speed does not hang on those guesses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

INT32, INT64 = ir.IntType(32), ir.IntType(64)


def declared(module: ir.Module, name: str, result: ir.Type, arguments: list[ir.Type]) -> Any:
    """The function of this name, which is added to the module on its first use."""
    return module.globals.get(name) or ir.Function(module, ir.FunctionType(result, arguments), name)


@dataclass(frozen=True)
class Vector:
    """Lanes of numbers, in one or more registers. Each operation emits one instruction for each."""

    builder: Any
    parts: list[Any]

    @property
    def type(self) -> Any:
        return self.parts[0].type

    @property
    def width(self) -> int:
        return self.type.count * len(self.parts)

    @property
    def is_integer(self) -> bool:
        return isinstance(self.type.element, ir.IntType)

    @property
    def bits(self) -> int:
        element = self.type.element
        return getattr(element, "width", 64 if element == ir.DoubleType() else 32)

    def like(self, value: Any) -> "Vector":
        """A vector of this shape: `value` itself, or a number in every lane."""
        if isinstance(value, Vector):
            return value
        constant = ir.Constant(self.type, self.type.element(value))
        return Vector(self.builder, [constant] * len(self.parts))

    def map(self, emit: Callable[..., Any], *others: Any, **options: Any) -> "Vector":
        rows = zip(self.parts, *(self.like(other).parts for other in others), strict=True)
        return Vector(self.builder, [emit(*row, **options) for row in rows])

    def call(self, name: str, *others: Any) -> "Vector":
        """The LLVM intrinsic of this name."""
        full_name = f"llvm.{name}.v{self.type.count}{'i' if self.is_integer else 'f'}{self.bits}"
        arguments = [self.type] * (1 + len(others))
        function = declared(self.builder.module, full_name, self.type, arguments)
        return self.map(lambda *row: self.builder.call(function, row), *others)

    def out_of_line(self, name: str, apply: Callable[["Vector"], "Vector"]) -> "Vector":
        """`apply(self)`, by calls of one function, so that the code around them stays small."""
        symbol = f"clengine.{name}.{self.type.count}x{self.bits}"
        function = declared(self.builder.module, symbol, self.type, [self.type])
        if not function.blocks:
            function.linkage = "internal"
            function.attributes.add("noinline")
            builder = ir.IRBuilder(function.append_basic_block())
            builder.ret(apply(Vector(builder, [function.args[0]])).parts[0])
        return self.map(lambda part: self.builder.call(function, [part]))

    # Products may fuse with sums, but nothing is reordered, so NaN and infinity are kept.
    def __add__(self, other: Any) -> "Vector":
        if self.is_integer:
            return self.integer("add", other)
        return self.map(self.builder.fadd, other, flags=["contract"])

    def __sub__(self, other: Any) -> "Vector":
        return self.map(self.builder.fsub, other, flags=["contract"])

    def __mul__(self, other: Any) -> "Vector":
        if self.is_integer:
            return self.integer("mul", other)
        return self.map(self.builder.fmul, other, flags=["contract"])

    def __truediv__(self, other: Any) -> "Vector":
        return self.map(self.builder.fdiv, other)

    def __neg__(self) -> "Vector":
        return self.map(self.builder.fneg)

    def __abs__(self) -> "Vector":
        return self.call("fabs")

    def __xor__(self, other: Any) -> "Vector":
        return self.integer("xor", other)

    def __or__(self, other: Any) -> "Vector":
        return self.integer("or_", other)

    def __lshift__(self, bits: int) -> "Vector":
        return self.integer("shl", bits)

    def __rshift__(self, bits: int) -> "Vector":
        return self.integer("lshr", bits)

    def fma(self, factor: Any, addend: Any) -> "Vector":
        """`self * factor + addend`, rounded once on every machine."""
        return self.call("fma", factor, addend)

    def compare(self, relation: str, other: Any) -> "Vector":
        """A mask. Only `!=` holds for NaN."""
        emit = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        return self.map(lambda a, b: emit(relation, a, b), other)

    def unless(self, mask: "Vector", other: Any) -> "Vector":
        return self.map(lambda own, when, then: self.builder.select(when, then, own), mask, other)

    def at_least(self, low: Any) -> "Vector":
        return self.unless(self.compare("<", low), low)

    def at_most(self, high: Any) -> "Vector":
        return self.unless(self.compare(">", high), high)

    def any(self) -> Any:
        """Whether any lane of a mask is set."""
        merged = self.parts[0]
        for part in self.parts[1:]:
            merged = self.builder.or_(merged, part)
        packed = self.builder.bitcast(merged, ir.IntType(self.type.count))
        return self.builder.icmp_unsigned("!=", packed, packed.type(0))

    def reinterpreted(self) -> "Vector":
        """The same bits as integers if these are reals, and the other way round."""
        element = real_type(self.bits) if self.is_integer else ir.IntType(self.bits)
        return self.map(self.builder.bitcast, typ=ir.VectorType(element, self.type.count))

    def integer(self, operation: str, other: Any) -> "Vector":
        return self.map(getattr(self.builder, operation), other)

    def folded(self, combine: Callable[["Vector", "Vector"], "Vector"]) -> "Vector":
        """All lanes combined into one, pairwise."""
        parts = [Vector(self.builder, [part]) for part in self.parts]
        while len(parts) > 1:
            parts = [*parts[2:], combine(parts[0], parts[1])]
        (vector,) = parts
        while (half := vector.type.count // 2) > 0:
            vector = combine(vector.picked(range(half)), vector.picked(range(half, 2 * half)))
        return vector

    def picked(self, lanes: Any) -> "Vector":
        order = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
        return self.map(lambda part: self.builder.shuffle_vector(part, part, order))

    def interleaved(self, other: "Vector") -> "Vector":
        """Lanes from this and the other in turn, in twice as many registers."""
        size = self.type.count
        orders = [
            ir.VectorType(INT32, size)([first + k // 2 + k % 2 * size for k in range(size)])
            for first in (0, size // 2)
        ]
        pairs = zip(self.parts, other.parts, strict=True)
        parts = [self.builder.shuffle_vector(*pair, order) for pair in pairs for order in orders]
        return Vector(self.builder, parts)

    def lanes(self) -> list[Any]:
        count = self.type.count
        return [self.builder.extract_element(p, INT32(k)) for p in self.parts for k in range(count)]

    @classmethod
    def of(cls, builder: Any, scalars: list[Any], count: int) -> "Vector":
        """From single numbers, `count` to a register."""
        parts = []
        for first in range(0, len(scalars), count):
            part = ir.Constant(ir.VectorType(scalars[0].type, count), ir.Undefined)
            for k, scalar in enumerate(scalars[first : first + count]):
                part = builder.insert_element(part, scalar, INT32(k))
            parts.append(part)
        return cls(builder, parts)


def real_type(bits: int) -> Any:
    return ir.DoubleType() if bits == 64 else ir.FloatType()
