"""Limits that keep the algebra on a formula quick.

A derivative copies each part of a formula about once for each level above it. So the size of a
second derivative is known beforehand: it is about `Σ_parts depth**2`.
"""

from collections.abc import Mapping
from functools import lru_cache

import sympy
from sympy import Expr

from clengine.errors import SpecError
from clengine.formula.functions import AbsPower

LARGEST_COST = 100_000
LARGEST_EXPONENT = 1000


def cost(formula: Expr) -> int:
    """About the size of its second derivative: the sum over its parts of their depth squared."""
    return _moments(formula)[2]


def check_cost(formula: Expr) -> Expr:
    if cost(formula) > LARGEST_COST:
        raise SpecError(
            f"a formula may cost {LARGEST_COST:,}, and the derivatives of this one would be far "
            "larger. Nest it less deeply, or multiply it out into a sum."
        )
    return formula


@lru_cache(maxsize=4096)
def _moments(formula: Expr) -> tuple[int, int, int]:
    """The sums over all parts of their depth to the powers 0, 1 and 2."""
    inner = [_moments(argument) for argument in formula.args]
    count, first, second = (sum(each[k] for each in inner) for k in range(3))
    # A derivative copies a product once for each factor, a function twice, and a sum not at all.
    if formula.is_Mul:
        step = sum(not argument.is_Number for argument in formula.args)
    else:
        step = 0 if formula.is_Add else 2
    return count + 1, first + step * count, second + 2 * step * first + step**2 * count


def degree(formula: Expr, values: Mapping[Expr, float] = {}) -> float:
    """The largest product of nested exponents that are known, given the `values` of some symbols.

    sympy merges such powers and raises whole numbers to them exactly, however long that takes.
    """
    inner = [degree(argument, values) for argument in formula.args]
    if isinstance(formula, sympy.Pow | AbsPower):
        exponent = formula.args[1].xreplace({s: sympy.Float(v) for s, v in values.items()})
        inner[0] *= max(float(abs(exponent)), 1) if exponent.is_Number else 1
    return max(inner, default=1)
