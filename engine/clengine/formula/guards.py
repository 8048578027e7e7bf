"""Rewritings that keep a formula's value, and keep NaN out of it where it has one.

(r > 2) * log(r)          0 * -inf at r = 0       where(r > 2, log(r), 0)
exp(x) / (1 + exp(x))**2  inf / inf at x = 1000   exp(x - 2 m) / (exp(-m) + exp(x - m))**2,
                                                  with m = max(x, 0)
"""

from functools import lru_cache, reduce

import sympy
from sympy import Expr, S

from clengine.formula import functions as fn

# These have a finite value and finite derivatives for every finite argument.
HARMLESS = (
    *(sympy.Add, sympy.Mul, sympy.sin, sympy.cos, sympy.atan, sympy.erf, fn.tanh, fn.Sigmoid),
    *(fn.Larger, fn.Smaller, fn.Where, fn.Floor),
)
# By name, as a plugin may use sympy's classes.
GROWING = ("exp", "cosh", "sinh")


@lru_cache(maxsize=4096)
def masked(formula: Expr) -> Expr:
    """Where a factor that switches is 0, those beside it that may have no value are not used."""
    if not formula.has(fn.Below, fn.AtMost, fn.Where, fn.Larger):
        return formula
    arguments = [masked(argument) for argument in formula.args]
    if not formula.is_Mul:
        return formula.func(*arguments)
    switches = {factor: off for factor in arguments if (off := _is_off(factor)) is not None}
    risky = [factor for factor in arguments if factor not in switches and not _is_harmless(factor)]
    guarded = sympy.Mul(*risky)
    if risky:
        for off in switches.values():
            guarded = fn.Where(off, 0, guarded)
    return sympy.Mul(*(factor for factor in arguments if factor not in risky), guarded)


def _is_off(factor: Expr) -> Expr | None:
    """A condition under which it is 0, if it is a factor that switches."""
    if factor.is_Pow and factor.exp.is_positive:
        return _is_off(factor.base)
    if isinstance(factor, fn.Larger) and factor.args[1] == 0:
        return fn.Below(factor.args[0], 0)
    if isinstance(factor, fn.Where) and factor.args[1] == 0:
        return factor.args[0]
    if isinstance(factor, fn.Where) and factor.args[2] == 0:
        return fn.Where(factor.args[0], 0, 1)
    if _is_of_conditions(factor) and not factor.is_Number:
        return fn.Where(factor, 0, 1)
    return None


def _is_of_conditions(formula: Expr) -> bool:
    if formula.is_Add or formula.is_Mul:
        return all(map(_is_of_conditions, formula.args))
    return formula.is_Number or isinstance(formula, fn.Below | fn.AtMost)


def _is_harmless(formula: Expr) -> bool:
    if formula.is_Atom or isinstance(formula, fn.Below | fn.AtMost):
        return True
    if isinstance(formula, sympy.Pow | fn.AbsPower | fn.SignedPower):
        base, exponent = formula.args
        return bool(exponent.is_Integer and exponent >= 0) and _is_harmless(base)
    return isinstance(formula, HARMLESS) and all(map(_is_harmless, formula.args))


@lru_cache(maxsize=2**14)
def without_overflow(formula: Expr) -> Expr:
    """Where exponentials are added in a divisor or a logarithm, the largest is taken out first."""
    if not _has_growth(formula):
        return formula
    if isinstance(formula, sympy.log | fn.Log1p):
        return _logarithm(formula)
    if any(_divides_by_growth(factor) for factor in sympy.Mul.make_args(formula)):
        exponent, rest = _split(formula)
        return fn.ShiftedExp(exponent) * rest
    return formula.func(*map(without_overflow, formula.args))


@lru_cache(maxsize=2**16)
def _has_growth(formula: Expr) -> bool:
    return formula.func.__name__ in GROWING or any(map(_has_growth, formula.args))


def _divides_by_growth(factor: Expr) -> bool:
    is_divisor = factor.is_Pow and factor.exp.could_extract_minus_sign()
    return is_divisor and factor.base.func.__name__ != "exp" and _split(factor.base)[0] != 0


def _logarithm(formula: Expr) -> Expr:
    (inside,) = formula.args
    plain = formula.func(without_overflow(inside))
    exponent, rest = _split(inside if isinstance(formula, sympy.log) else 1 + inside)
    if exponent == 0:
        return plain
    if isinstance(formula, sympy.log):
        return exponent + sympy.log(rest)
    return fn.Where(fn.Below(1, exponent), exponent + sympy.log(rest), plain)


@lru_cache(maxsize=2**14)
def _split(formula: Expr) -> tuple[Expr, Expr]:
    """`m` and `rest`, such that the formula is `exp(m) * rest` with no large exponential left."""
    name = formula.func.__name__
    if not _has_growth(formula):
        return S.Zero, formula
    if name in GROWING:
        x = without_overflow(formula.args[0])
        if name == "exp":
            return x, S.One
        rest = (1 + fn.ShiftedExp(-2 * fn.absolute(x))) / 2
        return fn.absolute(x), rest if name == "cosh" else rest * fn.tanh(x)
    if formula.is_Pow:
        exponent, rest = _split(formula.base)
        return formula.exp * exponent, rest**formula.exp
    if not (formula.is_Add or formula.is_Mul):
        return S.Zero, without_overflow(formula)
    parts = [_split(argument) for argument in formula.args]
    if formula.is_Mul:
        return sympy.Add(*(m for m, _ in parts)), sympy.Mul(*(rest for _, rest in parts))
    exponents = dict.fromkeys(m for m, _ in parts)
    if S.Zero in exponents and all(map(_is_never_positive, exponents)):  # as in 1 + exp(-abs(x))
        return S.Zero, without_overflow(formula)
    largest = reduce(fn.Larger, exponents)
    return largest, sympy.Add(*(fn.ShiftedExp(m - largest) * rest for m, rest in parts))


def _is_never_positive(formula: Expr) -> bool:
    number, rest = formula.as_coeff_Mul()
    is_a_size = isinstance(rest, fn.AbsPower) or (rest.is_Pow and rest.exp.is_even)
    return bool(number <= 0 and (rest == 1 or is_a_size))
