"""Which numbers a kernel is compiled for, rather than handed."""

from collections.abc import Collection, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from sympy import Expr

from clengine.formula.cost import LARGEST_EXPONENT, degree
from clengine.formula.functions import exact
from clengine.plugin.base import Plugin
from clengine.system.derive import exponents
from clengine.system.parts import System
from clengine.system.setup import Setup


def agreed(setups: Sequence[Setup], also: Collection[Expr] = ()) -> dict[Expr, Expr]:
    """Each 0 and 1 of the first setup, and each number in `also`, that no other setup changes."""
    return {
        number: exact(value)
        for number, value in setups[0].bindings.numbers.items()
        if (value in (0, 1) or number in also)
        and all(setup.bindings.numbers.get(number, value) == value for setup in setups)
    }


def folded(setups: Sequence[Setup]) -> System:
    """The system that these setups share, with each 0, 1 and exponent they agree on written in."""
    system = setups[0].system
    formulas = [term.formula for term in system.terms]
    formulas += [formula for field in system.fields.values() for formula in field.formulas]
    constants = agreed(setups, {n for formula in formulas for n in exponents(formula)})
    for formula in formulas:
        if degree(formula, constants) > LARGEST_EXPONENT:
            constants = {n: c for n, c in constants.items() if n not in exponents(formula)}
    return _with(system, constants)


def _with(part: Any, constants: dict[Expr, Expr]) -> Any:
    if isinstance(part, Expr):
        return part.xreplace(constants)
    if isinstance(part, Plugin):
        return part.model_copy(update={key: _with(value, constants) for key, value in part})
    if is_dataclass(part) and not isinstance(part, type):
        return replace(
            part, **{f.name: _with(getattr(part, f.name), constants) for f in fields(part)}
        )
    if isinstance(part, dict):
        return {key: _with(value, constants) for key, value in part.items()}
    return tuple(_with(item, constants) for item in part) if isinstance(part, tuple) else part
