"""The numba type of a vector, and the operators and functions that a kernel applies to it."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from clengine.backend.compiled import elementary
from clengine.backend.compiled.layout import register_bytes
from clengine.backend.compiled.vector import Vector, real_type


class Lanes(types.Type):
    """`width` reals. A single lane, or a plain number, is spread to the width that it meets."""

    def __init__(self, real: Any, width: int) -> None:
        self.real, self.width = real, width
        self.count = min(width, 8 * register_bytes() // real.bitwidth)
        self.register = ir.VectorType(real_type(real.bitwidth), self.count)
        self.registers = width // self.count
        super().__init__(f"Lanes({real}, {width})")

    def unpack(self, context: Any, builder: Any, value: Any, given: Any) -> Vector:
        """`value`, which has the type `given`, as a vector of this type."""
        if not isinstance(given, Lanes):
            single = Vector.of(builder, [context.cast(builder, value, given, self.real)], 1)
        elif given.registers > 1:
            return Vector(builder, [builder.extract_value(value, k) for k in range(self.registers)])
        else:
            single = Vector(builder, [value])
        if single.type.count < self.count:
            single = single.picked([0] * self.count)
        return Vector(builder, single.parts * self.registers)

    def pack(self, vector: Vector) -> Any:
        if self.registers == 1:
            return vector.parts[0]
        whole = ir.Constant(ir.ArrayType(self.register, self.registers), ir.Undefined)
        for k, part in enumerate(vector.parts):
            whole = vector.builder.insert_value(whole, part, k)
        return whole


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        several = ir.ArrayType(lanes.register, lanes.registers)
        super().__init__(manager, lanes, lanes.register if lanes.registers == 1 else several)


def _widest(given: Any) -> Lanes | None:
    return max((t for t in given if isinstance(t, Lanes)), key=lambda t: t.width, default=None)


def _lowering(compute: Callable[..., Vector]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _widest(signature.args)
        assert lanes
        given = zip(values, signature.args, strict=True)
        return signature.return_type.pack(
            compute(*(lanes.unpack(context, builder, *g) for g in given))
        )

    return lower


def _operator(symbol: Callable[..., Vector], *patterns: tuple[Any, ...]) -> None:
    @infer_global(symbol)
    class _Typing(AbstractTemplate):
        def generic(self, given: Any, keywords: Any) -> Any:
            return (lanes := _widest(given)) and lanes(*given)

    for pattern in patterns:
        lower_builtin(symbol, *pattern)(_lowering(symbol))


def _function(arity: int, compute: Callable[..., Vector], narrows: bool = False) -> Any:
    """A function that works lane by lane or, if it `narrows`, folds the lanes into one."""

    def typed(*given: Any) -> Any:
        lanes = _widest(given)
        assert lanes
        return (Lanes(lanes.real, 1) if narrows else lanes)(*given), _lowering(compute)

    by_arity = [
        lambda typing, a: typed(a),
        lambda typing, a, b: typed(a, b),
        lambda typing, a, b, c: typed(a, b, c),
        None,
        lambda typing, a, b, c, d, e: typed(a, b, c, d, e),
    ]
    return intrinsic(by_arity[arity - 1])


def _into(combine: Callable[[Vector, Vector], Vector]) -> Any:
    """A function that combines each register of a wide vector, in turn, with a narrow total."""

    def typed(typing: Any, total: Any, wide: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            parts = wide.unpack(context, builder, values[1], wide).parts
            start = total.unpack(context, builder, values[0], total)
            return total.pack(reduce(combine, (Vector(builder, [part]) for part in parts), start))

        return total(total, wide), lower

    return intrinsic(typed)


def _truth(relation: str, a: Vector, b: Vector) -> Vector:
    return a.like(0.0).unless(a.compare(relation, b), 1.0)


def _peak(a: Vector, b: Vector) -> Vector:
    # Among sizes, the order of the bits is that of the numbers, with NaN above all.
    return a.reinterpreted().call("umax", abs(b).reinterpreted()).reinterpreted()


def _sign(x: Vector) -> Vector:
    return x.unless(x.compare(">", 0.0), 1.0).unless(x.compare("<", 0.0), -1.0)


for _symbol in (operator.add, operator.sub, operator.mul, operator.truediv):
    _operator(_symbol, (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes))
_operator(operator.neg, (Lanes,))

DEFINITIONS: dict[str, Any] = {
    "below": (2, partial(_truth, "<")),
    "at_most": (2, partial(_truth, "<=")),
    "where": (3, lambda condition, yes, no: no.unless(condition.compare("!=", 0.0), yes)),
    "larger": (2, Vector.at_least),
    "smaller": (2, Vector.at_most),
    "random": (5, elementary.random),
    "peak": (2, _peak),
    "absolute": (1, abs),
    "sign": (1, _sign),
    "square": (1, lambda x: x * x),
    "power": (2, partial(elementary.from_libm, "pow")),
    "sum_of_lanes": (1, lambda x: x.folded(operator.add), True),
    "peak_of_lanes": (1, lambda x: x.folded(_peak), True),
    **{name: (1, operator.methodcaller("call", name)) for name in ("sqrt", "floor")},
    **{
        name: (1, getattr(elementary, name))
        for name in ("tanh", "sigmoid", "exp", "log", "log1p", "sin", "cos")
    },
    **{
        name: (1, partial(elementary.from_libm, name))
        for name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "atanh", "erf")
    },
}
FUNCTIONS = {name: _function(*definition) for name, definition in DEFINITIONS.items()}
FUNCTIONS |= {
    "sum_into": _into(operator.add),
    "peak_into": _into(_peak),
    "inf": math.inf,
    "nan": math.nan,
}
