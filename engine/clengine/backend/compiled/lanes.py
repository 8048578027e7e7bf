"""The functions that a kernel applies to vectors. Their arguments have one width."""

import operator
from collections.abc import Callable
from functools import partial, reduce

from clengine.backend.compiled import elementary
from clengine.backend.compiled.vector import Vector


def _truth(relation: str, a: Vector, b: Vector) -> Vector:
    return a.like(0.0).unless(a.compare(relation, b), 1.0)


def _larger(a: Vector, b: Vector) -> Vector:
    return a.at_least(b).unless(b.compare("!=", b), b)


def _smaller(a: Vector, b: Vector) -> Vector:
    return a.at_most(b).unless(b.compare("!=", b), b)


def _peak(a: Vector, b: Vector) -> Vector:
    # Among sizes, the order of the bits is that of the numbers, with NaN above all.
    return a.reinterpreted().call("umax", abs(b).reinterpreted()).reinterpreted()


def _sign(x: Vector) -> Vector:
    return x.unless(x.compare(">", 0.0), 1.0).unless(x.compare("<", 0.0), -1.0)


def _remainder(a: Vector, b: Vector) -> Vector:
    """Python's `a % b`: it is exact, and has the sign of `b`."""
    rest = a
    for _ in range(2):  # the second pass is for a quotient too large to be exact
        whole = (rest / b).call("trunc")
        rest = rest.unless(whole.compare("!=", 0.0), (-whole).fma(b, rest))
    return rest.unless((rest * _sign(b)).compare("<", 0.0), rest + b)


def _quotient(a: Vector, b: Vector) -> Vector:
    """Python's `a // b`, which agrees with the remainder."""
    whole = ((a - _remainder(a, b)) / b).call("rint")
    return whole.unless(b.compare("==", 0.0), a / b)


def _with_bit(word: Vector, value: Vector) -> Vector:
    """A word's bits only pass for reals. It gets one more: whether `value` is not 0."""
    shifted = word.reinterpreted() << 1
    return shifted.unless(value.compare("!=", 0.0), shifted | 1).reinterpreted()


def _plus_common_bits(count: Vector, one: Vector, other: Vector) -> Vector:
    """The count is a whole number that passes for a real."""
    common = one.reinterpreted().integer("and_", other.reinterpreted())
    return (count.reinterpreted() + common.call("ctpop")).reinterpreted()


def _as_reals(count: Vector) -> Vector:
    return count.reinterpreted().map(count.builder.sitofp, typ=count.type)


def _into(combine: Callable[[Vector, Vector], Vector], total: Vector, wide: Vector) -> Vector:
    """Each register of a wide vector is combined, in turn, with a total of one register."""
    return reduce(combine, (Vector(wide.builder, [part]) for part in wide.parts), total)


def all_or_none(condition: Vector, yes: Vector, no: Vector) -> Vector:
    """`where` with one condition for all lanes.

    With a mask, LLVM turns `x = where(c, y, x)` into a masked store, which is very slow on AMD's
    processors without AVX-512.
    """
    (holds,) = condition.compare("!=", 0.0).lanes()
    return yes.map(partial(yes.builder.select, holds), no)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "below": partial(_truth, "<"),
    "at_most": partial(_truth, "<="),
    "unequal": partial(_truth, "!="),
    "where": lambda condition, yes, no: no.unless(condition.compare("!=", 0.0), yes),
    "max": _larger,
    "min": _smaller,
    "peak": _peak,
    "abs": abs,
    "sign": _sign,
    "softplus": lambda x: _larger(x, x.like(0.0)) + elementary.log1p(elementary.exp(-abs(x))),
    "with_bit": _with_bit,
    "plus_common_bits": _plus_common_bits,
    "as_reals": _as_reals,
    "square": lambda x: x * x,
    "power": partial(elementary.from_libm, "pow"),
    "divide": operator.truediv,
    "remainder": _remainder,
    "floor_divide": _quotient,
    "sum_of_lanes": lambda x: x.folded(operator.add),
    "max_of_lanes": lambda x: x.folded(_larger),
    "peak_of_lanes": lambda x: x.folded(_peak),
    **{name: operator.methodcaller("call", name) for name in ("sqrt", "floor")},
    **{
        name: getattr(elementary, name)
        for name in ("tanh", "sigmoid", "exp", "log", "log1p", "sin", "cos")
    },
    **{
        name: partial(elementary.from_libm, name)
        for name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "atanh", "erf")
    },
}
OF_MIXED_WIDTHS: dict[str, Callable[..., Vector]] = {
    "register_of": lambda wide, k: Vector(wide.builder, [wide.parts[k]]),
    "first_registers": lambda wide, count: Vector(wide.builder, wide.parts[:count]),
    "sum_into": partial(_into, operator.add),
    "peak_into": partial(_into, _peak),
}
