"""Functions of a whole array. Each becomes a field of its own before anything is derived.

softmax(x) = exp(x - logsumexp(x))
"""

import sympy
from sympy import Expr

from clengine.errors import SpecError
from clengine.formula.functions import exp


class Reduction(sympy.Function):
    """One number, from all entries of its argument."""


class Sum(Reduction):
    pass


class Mean(Reduction):
    pass


class LogSumExp(Reduction):
    pass


def softmax(x: Expr) -> Expr:
    return exp(x - LogSumExp(x))


def entry_by_entry(formula: Expr) -> Expr:
    """The formula, for a place that sees one entry at a time."""
    if formula.has(Reduction):
        raise SpecError(
            "sum, mean, logsumexp and softmax read a whole array, so they belong in a 'site' "
            "formula or in a field."
        )
    return formula
