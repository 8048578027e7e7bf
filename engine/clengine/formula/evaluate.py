"""The value of a formula on arrays."""

import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from types import ModuleType
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from clengine.formula import functions as fn
from clengine.formula.table import function_of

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
    function = function_of(formula)
    operation = partial(function.apply if function else ARITHMETIC[formula.func], xp)
    if formula.is_number and xp is not np:
        return compiled(formula, leaf, np)
    if formula.is_number:  # unlike a NumPy scalar, a plain number widens no array
        return lambda state: float(operation(*[argument(state) for argument in arguments]))
    return lambda state: operation(*[argument(state) for argument in arguments])


ARITHMETIC: dict[type, Any] = {
    sympy.Add: lambda xp, *terms: reduce(operator.add, terms),
    sympy.Mul: lambda xp, *factors: reduce(operator.mul, factors),
    sympy.Pow: lambda xp, base, exponent: xp.asarray(base * 1.0) ** exponent,
    fn.AbsPower: lambda xp, x, p: xp.abs(x * 1.0) ** p,
    fn.SignedPower: lambda xp, x, p: xp.sign(x) * xp.abs(x * 1.0) ** p,
}
