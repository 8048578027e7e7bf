"""The degree of an energy or a field, as a polynomial in the units that move."""

import math
from collections.abc import Iterable

import sympy
from sympy import Expr

from clengine.system.parts import System
from clengine.system.symbols import INTEGRAL, Component, Variable, X, leg

HIGHEST = 2
"""Any higher degree counts as infinite."""


def is_quadratic(system: System, held: Iterable[str]) -> bool:
    """Whether the energy is, with no bounds, and stated forces and `held` fields are linear."""
    if any(g.activation.function != X or g.bounds != (None, None) for g in system.free):
        return False
    degrees = _degrees(system, [name for name in system.groups if system.moves(name)])
    if any(degrees[name] > 1 for name in held):
        return False
    return all(
        _degree(term.energy, term.groups, degrees) <= 2
        and _degree(term.work, term.groups, degrees) <= 1
        for term in system.terms
    )


def is_affine_through_fields(system: System, root: str) -> bool:
    """Whether each term that reads a field of a group is of first degree in all its units."""
    fields = system.downstream([root])
    degrees = _degrees(system, [*fields, *(alias.name for alias in system.aliases(root))])
    terms = (term for term in system.terms if not set(term.groups).isdisjoint(fields))
    return all(_degree(term.energy, term.groups, degrees) <= 1 for term in terms)


def _degrees(system: System, moving: list[str]) -> dict[str, float]:
    """Of each group and field."""
    degrees: dict[str, float] = {name: int(name in moving) for name in system.groups}
    for name, field in system.fields.items():
        if degrees[name] and field.reduce != "sum":
            degrees[name] = math.inf
        elif degrees[name]:
            degrees[name] = max(_degree(f, field.term.groups, degrees) for f in field.formulas)
    return degrees


def _degree(formula: Expr, groups: tuple[str, ...], degrees: dict[str, float]) -> float:
    powers = {leg(k).name: degrees[name] for k, name in enumerate(groups)}
    powers[INTEGRAL.name] = 2 * degrees[groups[0]]
    moving = [symbol for symbol in formula.atoms(Variable, Component) if powers.get(symbol.name)]
    if not moving:
        return 0
    # Scaling alone would take a ratio of units, as in `log(vi / vj)`, for a constant.
    if any(powers[each.name] > HIGHEST for each in moving) or not formula.is_polynomial(*moving):
        return math.inf
    factor = sympy.Dummy()
    scaled = formula.xreplace({each: factor ** powers[each.name] * each for each in moving})
    for degree in range(HIGHEST + 1):
        if scaled.diff(factor, degree + 1) == 0:
            return degree
    return math.inf
