"""The value of a formula on arrays."""

import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from clengine.formula import functions as fn

Getter = Callable[[Any], Any]
"""Computes a value from a state, such as the arrays of a running routine."""


def evaluate(formula: Expr, values: Mapping[Expr, Any]) -> Any:
    """`values` gives a NumPy array or a number for every symbol."""
    return compiled(
        formula, lambda part: operator.itemgetter(part) if part in values else None, np
    )(values)


def compiled(formula: Expr, leaf: Callable[[Expr], Getter | None], xp: ModuleType) -> Getter:
    """A function of a state, from which `leaf` knows how to get the symbols. `xp` is like NumPy."""
    if get := leaf(formula):
        return get
    if formula.is_Atom:
        # A derivative may have no real value, as that of (-2)**v.
        number = float(formula) if formula.is_extended_real else np.nan
        number = int(formula) if formula.is_Integer and abs(number) < 2**53 else number
        return lambda state: number
    arguments = [compiled(argument, leaf, xp) for argument in formula.args]
    known = OPERATIONS.get(formula.func)
    operation = partial(known, xp) if known else getattr(xp, formula.func.__name__)
    if formula.is_number and xp is not np:
        return compiled(formula, leaf, np)
    if formula.is_number:  # unlike a NumPy scalar, a plain number widens no array
        return lambda state: float(operation(*[argument(state) for argument in arguments]))
    return lambda state: operation(*[argument(state) for argument in arguments])


def _erf(xp: ModuleType, x: Any) -> Any:
    return import_module(xp.__name__.replace("numpy", "scipy.special")).erf(x)


def _random(xp: ModuleType, *arguments: Any) -> Any:
    bits = xp.uint32(0)
    for argument in arguments:
        bits = bits + xp.asarray(argument).astype(xp.int32).astype(xp.uint32)
        for shift, multiplier in fn.Random.ROUNDS:
            bits = (bits ^ (bits >> shift)) * xp.uint32(multiplier)
        bits = bits ^ (bits >> fn.Random.LAST_SHIFT)
    return ((bits >> (32 - fn.Random.BITS)).astype(arguments[0].dtype) + 0.5) * 2.0**-fn.Random.BITS


def _as_number(xp: ModuleType, condition: Any) -> Any:
    # The narrowest float, so that a condition never widens float32 arithmetic.
    return xp.asarray(condition, dtype=xp.float32)


OPERATIONS: dict[type, Any] = {
    sympy.Add: lambda xp, *terms: reduce(operator.add, terms),
    sympy.Mul: lambda xp, *factors: reduce(operator.mul, factors),
    sympy.Pow: lambda xp, base, exponent: xp.asarray(base * 1.0) ** exponent,
    sympy.Mod: lambda xp, a, b: a % b,
    sympy.erf: _erf,
    fn.Random: _random,
    fn.Below: lambda xp, a, b: _as_number(xp, a < b),
    fn.AtMost: lambda xp, a, b: _as_number(xp, a <= b),
    fn.Where: lambda xp, condition, yes, no: xp.where(condition != 0, yes * 1.0, no * 1.0),
    fn.Larger: lambda xp, a, b: xp.maximum(a, b),
    fn.Smaller: lambda xp, a, b: xp.minimum(a, b),
    fn.AbsPower: lambda xp, x, p: xp.abs(x * 1.0) ** p,
    fn.SignedPower: lambda xp, x, p: xp.sign(x) * xp.abs(x * 1.0) ** p,
    fn.Sigmoid: lambda xp, x: 1 / (1 + xp.exp(-x)),
    fn.Log1p: lambda xp, x: xp.log1p(x),
    fn.Floor: lambda xp, x: xp.floor(x),
}
