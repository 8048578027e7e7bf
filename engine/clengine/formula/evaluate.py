"""The value of a formula on arrays."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from clengine.formula import functions as fn


def evaluate(formula: Expr, values: Mapping[Expr, Any], xp: ModuleType = np) -> Any:
    """`values` gives an array or a number for every leaf. `xp` is NumPy or its like."""
    if formula in values:
        return values[formula]
    if formula.is_Atom:
        return int(formula) if formula.is_Integer else float(formula)
    arguments = [evaluate(argument, values, xp) for argument in formula.args]
    name = formula.func.__name__
    if formula.func in OPERATIONS:
        return OPERATIONS[formula.func](xp, *arguments)
    return getattr(xp, name)(*arguments)


def _erf(xp: ModuleType, x: Any) -> Any:
    from scipy.special import erf

    return erf(x)


def _as_number(xp: ModuleType, condition: Any) -> Any:
    # The narrowest float, so that a condition never widens float32 arithmetic.
    return xp.asarray(condition, dtype=xp.float32)


OPERATIONS: dict[type, Callable[..., Any]] = {
    sympy.Add: lambda xp, *terms: reduce(operator.add, terms),
    sympy.Mul: lambda xp, *factors: reduce(operator.mul, factors),
    sympy.Pow: lambda xp, base, exponent: xp.asarray(base * 1.0) ** exponent,
    sympy.Mod: lambda xp, a, b: a % b,
    sympy.erf: _erf,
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
