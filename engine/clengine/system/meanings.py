"""From the names in a formula to the symbols of a system."""

from sympy import Expr, Symbol

from clengine.formula.parse import parse
from clengine.formula.reductions import entry_by_entry
from clengine.formula.vectors import written_out
from clengine.system.parts import Group
from clengine.system.symbols import INTEGRAL, TARGET, Component, leg, shift


def formula_in(text: str, **names: Expr) -> Expr:
    return bind(parse(text, names), names)


def bind(formula: Expr, names: dict[str, Expr]) -> Expr:
    return formula.xreplace({Symbol(name): meaning for name, meaning in names.items()})


def in_components(formula: Expr, legs: list[Group]) -> Expr:
    vectors = [leg(k) for k, group in enumerate(legs) if group.component]
    vectors += [shift(vector) for vector in vectors]
    vectors += [TARGET, INTEGRAL] if legs[0].component else []
    count = max(group.width for group in legs)
    return written_out(
        entry_by_entry(formula), vectors, count, lambda symbol, k: Component(symbol.name, k)
    )
