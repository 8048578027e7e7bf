"""Elementary functions on vectors, within a few units in the last place over their whole range.

Each reduces its argument to a short interval and uses a Taylor series or a Padé approximant there.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

import numpy as np
from llvmlite import ir

from clengine.backend.compiled.vector import Vector, declared

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")


@dataclass(frozen=True)
class FloatFormat:
    real: type
    mantissa: int
    bias: int
    pade_degree: int
    exp_degree: int
    log_terms: int
    sine_terms: int
    largest_angle: float

    @property
    def rounder(self) -> float:
        """Added to a small number, it leaves the nearest integer, plus `bias`, in the low bits."""
        return 1.5 * 2**self.mantissa + self.bias

    def pieces(self, constant: Fraction, count: int) -> list[float]:
        """Numbers of this format that add up to a constant to `count` times its precision."""
        first = float(self.real(float(constant)))
        return [first, *self.pieces(constant - Fraction(first), count - 1)] if count else []


FORMATS = {
    64: FloatFormat(np.float64, 52, 1023, 6, 13, 11, 8, 1e12),
    32: FloatFormat(np.float32, 23, 127, 3, 7, 5, 5, 1e5),
}


def _polynomial(x: Vector, coefficients: Sequence[float | Vector]) -> Vector:
    """By Estrin's scheme, whose chain of dependent steps is short."""
    if len(coefficients) == 1:
        return x.like(coefficients[0])
    pairs = zip(coefficients[::2], [*coefficients[1::2], None], strict=False)
    return _polynomial(x * x, [low if high is None else x * high + low for low, high in pairs])


def _reduced(x: Vector, unit: Fraction, pieces: int, less: int = 0) -> tuple[Vector, Vector]:
    """`n - less + rounder` and `r`, where `x = n * unit + r`."""
    form = FORMATS[x.bits]
    marked = x.fma(float(1 / unit), form.rounder - less)
    n = marked - (form.rounder - less)
    for piece in form.pieces(unit, pieces):
        x = n.fma(-piece, x)
    return marked, x


def _power_of_two(marked: Vector) -> Vector:
    return marked.reinterpreted().integer("shl", FORMATS[marked.bits].mantissa).reinterpreted()


def _pade(r: Vector, scale: float, monic: bool = True) -> tuple[Vector, Vector]:
    """`even` and `odd`, with `exp(scale * r) = (even + odd) / (even - odd)`."""
    m, square = FORMATS[r.bits].pade_degree, r * r
    terms = [scale**k * math.comb(m, k) / math.perm(2 * m, k) for k in range(m + 1)]
    # A leading 1 saves a multiplication, and the multipliers are the bottleneck.
    if monic and m % 2 == 0:
        terms = [term / terms[-1] for term in terms]

    def horner(coefficients: list[float]) -> Vector:
        return reduce(
            lambda total, c: total * square + c, coefficients[-2::-1], r.like(coefficients[-1])
        )

    return horner(terms[::2]), r * horner(terms[1::2])


def tanh(x: Vector) -> Vector:
    marked, r = _reduced(x.at_least(-20.0).at_most(20.0), LN2 / 2, 1, less=1)
    excess, (even, odd) = _power_of_two(marked) - 0.5, _pade(r, 2)
    return excess.fma(even + odd, odd) / excess.fma(even + odd, even)


def sigmoid(x: Vector) -> Vector:
    overflow = (FORMATS[x.bits].bias + 1) * math.log(2)
    marked, r = _reduced((-x).at_least(-50.0).at_most(overflow), LN2, 2)
    even, odd = _pade(r, 1, monic=False)  # larger coefficients would overflow too soon
    return (even - odd) / _power_of_two(marked).fma(even + odd, even - odd)


def exp(x: Vector) -> Vector:
    form = FORMATS[x.bits]
    marked, r = _reduced(x.at_least(-1.0 * form.bias).at_most(1.0 * form.bias), LN2, 2)
    series = [1 / math.factorial(k) for k in range(1, form.exp_degree + 1)]
    # Scaling in two halves reaches overflow and the subnormal numbers in good order.
    half = (marked - form.rounder).fma(0.5, form.rounder)
    rest = marked - half + form.rounder
    return r.fma(_polynomial(r, series), 1.0) * _power_of_two(half) * _power_of_two(rest)


def log(x: Vector) -> Vector:
    form = FORMATS[x.bits]
    subnormal = x.compare("<", 2.0 ** (1 - form.bias))
    bits = x.unless(subnormal, x * 2.0**form.mantissa).reinterpreted()
    # Split x into 2**n * m with m between 1 / sqrt(2) and sqrt(2).
    root = int(form.real(math.sqrt(0.5)).view(f"i{x.bits // 8}"))
    shifted = bits.integer("add", (form.bias << form.mantissa) - root)
    m = shifted.integer("and_", (1 << form.mantissa) - 1).integer("add", root).reinterpreted()
    carrier = x.like(form.rounder - form.bias).reinterpreted()
    n = (
        shifted.integer("lshr", form.mantissa).integer("or_", carrier).reinterpreted()
        - form.rounder
    )
    n = n.unless(subnormal, n - float(form.mantissa))
    s = (m - 1.0) / (m + 1.0)
    tail = s * s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(1, form.log_terms)])
    high, low = form.pieces(LN2, 2)
    value = n.fma(high, s.fma(2.0, s.fma(tail, n * low)))
    value = x.unless(x.compare("<", math.inf), value)
    return value.unless(x.compare("==", 0.0), -math.inf).unless(x.compare("<", 0.0), math.nan)


def logit(r: Vector) -> Vector:
    """`log(r / (1 - r))`, for `r` strictly between 0 and 1. Its error is absolute near 1/2."""
    form, rest = FORMATS[r.bits], -r + 1.0
    # The bits of a number are nearly its logarithm, so `r / (rest * 2**n)` is from 2/3 to 3/2.
    apart = r.reinterpreted().integer("sub", rest.reinterpreted()) + (1 << form.mantissa - 1)
    whole = apart.integer("ashr", form.mantissa)
    scaled = (rest.reinterpreted() + (whole << form.mantissa)).reinterpreted()
    n = (whole + r.like(form.rounder).reinterpreted()).reinterpreted() - form.rounder
    s = (r - scaled) / (r + scaled)
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(form.log_terms)])
    return n.fma(float(LN2), s * series)


def log1p(x: Vector) -> Vector:
    whole = x + 1.0
    lost = (x - (whole - 1.0)) / whole
    return log(whole) + x.like(0.0).unless(lost.compare("==", lost), lost)


def sin(x: Vector) -> Vector:
    return _circular(x, "sin", 0)


def cos(x: Vector) -> Vector:
    return _circular(x, "cos", 1)


def _circular(x: Vector, name: str, quarter_turns: int) -> Vector:
    form, builder = FORMATS[x.bits], x.builder
    marked, r = _reduced(x, HALF_PI, 3)
    square, terms = r * r, range(1, form.sine_terms + 1)
    odd = _polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms[:-1]])
    even = _polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms])
    quadrant = marked.reinterpreted().integer("add", quarter_turns - form.bias)
    swapped = quadrant.integer("shl", x.bits - 1).map(
        lambda a, b: builder.icmp_signed("<", a, b), 0
    )
    value = (r * square).fma(odd, r).unless(swapped, square.fma(even, 1.0))
    sign = quadrant.integer("and_", 2).integer("shl", x.bits - 2)
    value = value.reinterpreted().integer("xor", sign).reinterpreted()

    huge, usual = abs(x).compare(">", form.largest_angle), builder.block
    with builder.if_then(huge.any(), likely=False):
        exact = value.unless(huge, x.out_of_line(f"libm.{name}", lambda y: y.call(name)))
        rare = builder.block

    def joined(quick: ir.Value, slow: ir.Value) -> ir.Value:
        either = builder.phi(x.type)
        either.add_incoming(quick, usual)
        either.add_incoming(slow, rare)
        return either

    return value.map(joined, exact)


def from_libm(name: str, *arguments: Vector) -> Vector:
    """For the rarer functions: one call for each lane."""
    x = arguments[0]
    symbol, real = f"{name}f" if x.bits == 32 else name, x.type.element
    function = declared(x.builder.module, symbol, real, [real] * len(arguments))
    rows = zip(*(argument.lanes() for argument in arguments), strict=True)
    return Vector.of(x.builder, [x.builder.call(function, row) for row in rows], x.type.count)
