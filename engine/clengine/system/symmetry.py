"""What is proved about a term's formula when its units are swapped, or are one and the same.

A symmetry is used only if it is proved for all values of the activities and the parameters.
Every formula here has its components written out.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import sympy
from sympy import Expr

from clengine.system import normal_form
from clengine.system.symbols import Component, Variable, leg, shift

SMOOTH = normal_form.ODD | normal_form.EVEN | {"sin", "cos", "exp", "log", "Log1p", "Sigmoid"}


@lru_cache(maxsize=1024)
def has_symmetric_values(energy: Expr, groups: tuple[str, ...]) -> bool:
    """Whether the energy stays the same when any two legs on one group are swapped."""
    return all(_is_zero(energy - _swapped(energy, a, b)) for a, b in _twins(groups))


@lru_cache(maxsize=1024)
def has_symmetric_slopes(energy: Expr, groups: tuple[str, ...]) -> bool:
    """Whether the slopes are swapped with the legs as well, at kinks too.

    `max(vi, vj)` has symmetric values, but at a tie its slope is 1 in `vi` and 0 in `vj`.
    """
    if not has_symmetric_values(energy, groups):
        return False
    if all(type(function).__name__ in SMOOTH for function in energy.atoms(sympy.Function)):
        return True
    for a, b in _twins(groups):
        change = energy - _swapped(energy, a, b)
        # The slopes in leg `b` are the mirror images of those in leg `a`.
        variables = _activities(change, [k for k in range(len(groups)) if k != b])
        if not all(_is_zero(change.diff(variable)) for variable in variables):
            return False
    return True


def symmetrised(energy: Expr, groups: tuple[str, ...]) -> Expr:
    """The mean over all orders of the legs on each group. At a tie, they share the force."""
    orders = [
        order
        for order in itertools.permutations(range(len(groups)))
        if tuple(groups[k] for k in order) == groups
    ]
    images = [energy.xreplace(_renaming(energy, dict(enumerate(order)))) for order in orders]
    return sympy.Add(*images) / len(images)


@lru_cache(maxsize=1024)
def symbols_acting_on_diagonal(energy: Expr, groups: tuple[str, ...]) -> frozenset[Expr]:
    """The symbols that could change a force if a unit were joined to itself.

    There are none in `w * cos(vi - vj)`, which is the constant `w` where `vi` is `vj`.
    """
    acting: set[Expr] = set()
    for a, b in _twins(groups):
        for symbols in normal_form.symbols_by_term(energy, _renaming(energy, {b: a})):
            if any(isinstance(symbol, Variable | Component) for symbol in symbols):
                acting |= symbols
    return frozenset(acting)


def _twins(groups: tuple[str, ...]) -> Iterator[tuple[int, int]]:
    for a, b in itertools.combinations(range(len(groups)), 2):
        if groups[a] == groups[b]:
            yield a, b


def _activities(formula: Expr, legs: Sequence[int]) -> list[Expr]:
    """The symbols of these legs, or of their components."""
    return _named(formula, {leg(k).name for k in legs})


def _named(formula: Expr, names: set[str]) -> list[Expr]:
    found = (symbol for symbol in formula.atoms(Variable, Component) if symbol.name in names)
    return sorted(found, key=lambda symbol: (symbol.name, getattr(symbol, "tag", ())))


def _renaming(formula: Expr, legs: dict[int, int]) -> dict[Expr, Expr]:
    """Moves the symbols of each leg to another leg."""
    moves = {leg(old): leg(new) for old, new in legs.items()}
    moves |= {shift(old): shift(new) for old, new in moves.items()}
    return {
        symbol: Component(new.name, symbol.place) if type(symbol) is Component else new
        for old, new in moves.items()
        for symbol in _named(formula, {old.name})
    }


def _swapped(formula: Expr, a: int, b: int) -> Expr:
    return formula.xreplace(_renaming(formula, {a: b, b: a}))


def _is_zero(formula: Expr) -> bool:
    """A sum over components is tried one component at a time, as cases would multiply."""
    parts: dict[frozenset[int], list[Expr]] = defaultdict(list)
    for summand in _summands(formula):
        parts[frozenset(symbol.place for symbol in summand.atoms(Component))].append(summand)
    if len(parts) > 1 and all(normal_form.is_zero(sympy.Add(*part)) for part in parts.values()):
        return True
    return normal_form.is_zero(formula)


def _summands(formula: Expr) -> list[Expr]:
    """`k * (a + b)` counts as `k * a` and `k * b`, where `k` has no component in it."""
    if formula.is_Add:
        return [summand for part in formula.args for summand in _summands(part)]
    if formula.is_Mul and formula.has(Component):
        factor, rest = formula.as_independent(*formula.atoms(Component), as_Add=False)
        if rest.is_Add:
            return [factor * summand for summand in _summands(rest)]
    return [formula]
