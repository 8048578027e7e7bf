"""The functions that sympy lacks, or differentiates in a way that does not suit us.

Every backend gets its derivatives from here, so all agree at kinks. A condition is a number:
1 for true and 0 for false.
"""

import sympy
from sympy import Expr, S


class Below(sympy.Function):
    """Whether `a < b`. False if either is NaN."""

    @classmethod
    def eval(cls, a: Expr, b: Expr) -> Expr | None:
        gap = b - a
        return S(int(bool(gap > 0))) if gap.is_Number and gap is not S.NaN else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return S.Zero


class AtMost(sympy.Function):
    """Whether `a <= b`. False if either is NaN."""

    @classmethod
    def eval(cls, a: Expr, b: Expr) -> Expr | None:
        if S.NaN in (a, b):
            return S.Zero
        return S(int(bool(a <= b))) if a.is_Number and b.is_Number else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return S.Zero


class Where(sympy.Function):
    """`yes` where the condition holds, else `no`. A NaN on the other side does no harm."""

    @classmethod
    def eval(cls, condition: Expr, yes: Expr, no: Expr) -> Expr | None:
        if condition.is_Number:
            return no if condition.is_zero else yes
        return yes if yes == no else None

    def _eval_derivative(self, symbol: Expr) -> Expr:
        condition, yes, no = self.args
        return _slope_where(condition, yes.diff(symbol), no.diff(symbol))


def _slope_where(condition: Expr, yes: Expr, no: Expr) -> Expr:
    """Plain factors, such as a weight, go outside, where a sum can be split at them."""
    sides = [
        {f for f in sympy.Mul.make_args(side) if f.is_Symbol} for side in (yes, no) if side != 0
    ]
    common = sympy.Mul(*set.intersection(*sides)) if sides else S.One
    return common * Where(condition, yes / common, no / common)


class Larger(sympy.Function):
    """`max(a, b)`. A tie follows `a`, so a state that starts at a bound can leave it."""

    @classmethod
    def eval(cls, a: Expr, b: Expr) -> Expr | None:
        if S.NaN in (a, b):
            return S.NaN
        if a.is_Number:
            return max(a, b) if b.is_Number else cls(b, a)
        return a if b in (a, S.NegativeInfinity) else None

    def _eval_derivative(self, symbol: Expr) -> Expr:
        a, b = self.args
        return _slope_where(Below(a, b), b.diff(symbol), a.diff(symbol))


class Smaller(sympy.Function):
    """`min(a, b)`. A tie follows `a`."""

    @classmethod
    def eval(cls, a: Expr, b: Expr) -> Expr | None:
        if S.NaN in (a, b):
            return S.NaN
        if a.is_Number:
            return min(a, b) if b.is_Number else cls(b, a)
        return a if b in (a, S.Infinity) else None

    def _eval_derivative(self, symbol: Expr) -> Expr:
        a, b = self.args
        return _slope_where(Below(b, a), b.diff(symbol), a.diff(symbol))


class AbsPower(sympy.Function):
    """`abs(x) ** p`, whose slope is a signed power and so is defined at `x = 0`."""

    @classmethod
    def eval(cls, x: Expr, p: Expr) -> Expr | None:
        if x.is_Number and p.is_Number:
            return abs(x) ** p
        return x**p if p.is_Integer and p.is_even else None

    def _eval_power(self, exponent: Expr) -> Expr:
        return AbsPower(self.args[0], self.args[1] * exponent)

    def fdiff(self, argindex: int = 1) -> Expr:
        x, p = self.args
        if argindex == 1:
            return p * SignedPower(x, p - 1)
        return Where(x, self * sympy.log(absolute(x)), 0)


class SignedPower(sympy.Function):
    """`sign(x) * abs(x) ** p`."""

    @classmethod
    def eval(cls, x: Expr, p: Expr) -> Expr | None:
        if x.is_Number and p.is_Number:
            return sympy.sign(x) * abs(x) ** p if x else S.Zero
        return x**p if p.is_Integer and p.is_odd else None

    def fdiff(self, argindex: int = 1) -> Expr:
        x, p = self.args
        if argindex == 1:
            return p * AbsPower(x, p - 1)
        return Where(x, self * sympy.log(absolute(x)), 0)


class Sigmoid(sympy.Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return self * (1 - self)


class Softplus(sympy.Function):
    """`log(1 + exp(x))`."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return Sigmoid(*self.args)


# sympy's own three expand their argument into real and imaginary parts whenever they are asked
# about their sign, which takes seconds at a depth of eight.


class tanh(sympy.Function):
    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return x if x == 0 else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 - self**2


class sinh(sympy.Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return cosh(*self.args)


class cosh(sympy.Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return sinh(*self.args)


class exp(sympy.Function):
    """sympy's own splits `exp(120.0 - x)` into two factors, of which one overflows."""

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return S.One if x == 0 else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return self


class ShiftedExp(exp):
    """An exponential whose argument has been shifted, so that it does not overflow."""


class Log1p(sympy.Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / (1 + self.args[0])


class Floor(sympy.Function):
    def fdiff(self, argindex: int = 1) -> Expr:
        return S.Zero


class Divide(sympy.Function):
    """`a / b`, rounded once. sympy would multiply by `1 / b`, and `49 * (1 / 49)` is below 1."""

    @classmethod
    def eval(cls, a: Expr, b: Expr) -> Expr | None:
        return a / b if b in (0, 1) else None

    def fdiff(self, argindex: int = 1) -> Expr:
        b = self.args[1]
        return 1 / b if argindex == 1 else -self / b


class FloorDivide(sympy.Function):
    """`a // b`."""

    @classmethod
    def eval(cls, a: Expr, b: Expr) -> Expr | None:
        return S.NaN if b == 0 else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return S.Zero


class Remainder(sympy.Function):
    """`a % b`, which has the sign of `b`."""

    @classmethod
    def eval(cls, a: Expr, b: Expr) -> Expr | None:
        return S.NaN if b == 0 else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return S.One if argindex == 1 else -FloorDivide(*self.args)


def absolute(x: Expr) -> Expr:
    return AbsPower(x, 1)


def sign(x: Expr) -> Expr:
    return SignedPower(x, 0)


def is_finite(formula: Expr) -> bool:
    """Whether every number in it is real, and fits a float."""
    too_large = any(
        not abs(number) < 1.7e308 for number in formula.atoms(sympy.Rational, sympy.Float)
    )
    return not (too_large or formula.has(S.ComplexInfinity, S.NaN, sympy.oo, -sympy.oo, sympy.I))


def clip(x: Expr, low: Expr | None, high: Expr | None) -> Expr:
    """`x` kept within the bounds that are not None."""
    above = x if low is None else Larger(x, low)
    return above if high is None else Smaller(above, high)


def exact(number: float) -> Expr:
    """A number for sympy: whole numbers become integers, so that 0, 1 and powers simplify."""
    whole = float(number).is_integer() and abs(number) < 2**31
    return sympy.Integer(int(number)) if whole else sympy.Float(number)
