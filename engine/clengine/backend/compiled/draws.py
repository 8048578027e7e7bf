"""The random draws of a kernel. Each takes the type of its result, then vectors of 32-bit words."""

from collections.abc import Callable

from llvmlite import ir

from clengine.backend.compiled import elementary
from clengine.backend.compiled.vector import Vector
from clengine.backend.threefry import threefry, usable_bits


def _fraction(real: ir.Type, word: Vector) -> Vector:
    """Strictly between 0 and 1."""
    count = usable_bits(8 if real == ir.DoubleType() else 4)
    bits = word >> (32 - count)
    whole = bits.map(bits.builder.uitofp, typ=ir.VectorType(real, bits.type.count))
    return whole.fma(2.0**-count, 2.0 ** -(count + 1))


def _uniform(word: int) -> Callable[..., Vector]:
    def uniform(real: ir.Type, *words: Vector) -> Vector:
        return _fraction(real, threefry((words[0], words[1]), (words[2], words[3]))[word])

    return uniform


def _logistic(real: ir.Type, low: Vector, high: Vector, counter: Vector, n: Vector) -> Vector:
    even, odd = threefry((low, high), (counter, n >> 1))
    is_odd = n.map(n.builder.trunc, typ=ir.VectorType(ir.IntType(1), n.type.count))
    return elementary.logit(_fraction(real, even.unless(is_odd, odd)))


def _logistic_pairs(real: ir.Type, *words: Vector) -> Vector:
    """The draws `2 n` and `2 n + 1` for each lane `n`, which fills twice as many registers."""
    even, odd = threefry((words[0], words[1]), (words[2], words[3]))
    return elementary.logit(_fraction(real, even.interleaved(odd)))


DRAWS: dict[str, Callable[..., Vector]] = {
    "uniform0": _uniform(0),
    "uniform1": _uniform(1),
    "logistic": _logistic,
    "logistic_pairs": _logistic_pairs,
}
