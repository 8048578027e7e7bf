"""Calculus on the formula `f` of one element of a term.

The leak is written with `integral`, whose derivative by `v` is `x = gain * u`. So for the own leg:

    slope = df/dv + x df/dintegral        leak = dslope/dx        curvature = dslope/dv

`x` is held fixed in these, since it goes on changing where the activation has saturated.
"""

import math
from functools import lru_cache

import sympy
from sympy import Expr

from clengine.formula.functions import AbsPower
from clengine.system.symbols import INTEGRAL, Component, Number, V, Variable, X, is_work, leg, shift

# Past this, multiplying a formula out costs more than it saves, and loses digits.
MOST_PRODUCTS = 4


class Drive(sympy.Function):
    """The sum of `w * v0` over the units of the first leg. A derivative picks one summand."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.S.One


def drives_in(formula: Expr) -> list[Drive]:
    """In a fixed order. A drive from vector states has one for each component."""
    return sorted(formula.atoms(Drive), key=str)


@lru_cache(maxsize=4096)
def slope(energy: Expr, own: Variable) -> Expr:
    """dE/dv for the leg `own`, or minus the stated force on it, from a term's `formula`.

    The integral of the inverse activation has the slope `X`.
    """
    if is_work(energy):
        return energy.diff(shift(own))
    return by_activity(energy, own)


@lru_cache(maxsize=4096)
def by_activity(formula: Expr, own: Expr) -> Expr:
    """The derivative by a leg or one of its components, with `X` as it is."""
    if own.name != V.name:  # the integral is that of the first leg
        return formula.diff(own)
    x, integral = X, INTEGRAL
    if isinstance(own, Component):
        x, integral = (Component(symbol.name, own.place) for symbol in (X, INTEGRAL))
    return formula.diff(own) + x * formula.diff(integral)


@lru_cache(maxsize=4096)
def mixed(energy: Expr, own: Variable, other: Expr) -> Expr:
    """The derivative of the slope by another leg, or by another component."""
    return by_activity(slope(energy, own), other)


@lru_cache(maxsize=4096)
def leak(energy: Expr, own: Variable) -> Expr:
    """The factor on `X` in the slope."""
    return slope(energy, own).diff(X)


@lru_cache(maxsize=4096)
def curvature(energy: Expr, own: Variable) -> Expr:
    """The slope's own derivative, apart from the leak."""
    return slope(slope(energy, own), own)


def exponents(energy: Expr) -> set[Number]:
    """The numbers that stand in an exponent."""
    powers = energy.atoms(sympy.Pow, AbsPower)
    return {number for power in powers for number in power.args[1].atoms(Number)}


@lru_cache(maxsize=4096)
def products(formula: Expr, legs: int) -> list[Expr]:
    """`formula` as summands, each a product of functions of one leg wherever that is possible.

    Such a product needs one function value per unit rather than one per pair.
    """
    variables = frozenset(leg(k) for k in range(legs))
    return [
        product
        for summand in sympy.Add.make_args(formula)
        for product in _split(summand, variables) or [summand]
    ]


@lru_cache(maxsize=4096)
def is_separable(formula: Expr, legs: int) -> bool:
    variables = {leg(k) for k in range(legs)}
    factors = (factor for p in products(formula, legs) for factor in sympy.Mul.make_args(p))
    joined = any(len(factor.free_symbols & variables) > 1 for factor in factors)
    return not joined and not formula.has(Component, Drive)


def _split(formula: Expr, legs: frozenset[Variable]) -> list[Expr] | None:
    if len(formula.free_symbols & legs) < 2:
        return [formula]
    if isinstance(formula, sympy.sin | sympy.cos):
        return _split_angle(formula, legs)
    if formula.is_Pow and formula.exp == 2:
        parts = [_split(formula.base, legs)] * 2
    elif formula.is_Add or formula.is_Mul:
        parts = [_split(argument, legs) for argument in formula.args]
    else:
        return None
    found = [part for part in parts if part is not None]
    if len(found) < len(parts):
        return None
    if formula.is_Add:
        summands = [summand for part in found for summand in part]
    elif math.prod(map(len, found)) > MOST_PRODUCTS**2:
        return None
    else:
        summands = [sympy.S.One]
        for part in found:
            summands = [a * b for a in summands for b in part]
    merged = list(sympy.Add.make_args(sympy.Add(*summands)))
    return merged if len(merged) <= MOST_PRODUCTS else None


def _split_angle(formula: Expr, legs: frozenset[Variable]) -> list[Expr] | None:
    angles = _split(formula.args[0], legs)
    if angles is None or any(len(angle.free_symbols & legs) > 1 for angle in angles):
        return None
    first = min(formula.free_symbols & legs, key=str)
    a = sympy.Add(*(angle for angle in angles if angle.has(first)))
    b = sympy.Add(*(angle for angle in angles if not angle.has(first)))
    if isinstance(formula, sympy.cos):
        return _split(sympy.cos(a) * sympy.cos(b) - sympy.sin(a) * sympy.sin(b), legs)
    return _split(sympy.sin(a) * sympy.cos(b) + sympy.cos(a) * sympy.sin(b), legs)
