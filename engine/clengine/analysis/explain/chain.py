"""The chain rule through fields, written with indices.

    δ(what a field reads) += Σ_{summands that read it} δ(field) · d formula / d(what it reads)

This is the rule of `plan/calculus/adjoints.py`, on the same definitions and index solutions. The
adjoint of a hidden field has no letter, so it is written out where it is needed.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import sympy
from sympy import Expr

from clengine.analysis.explain import sums
from clengine.analysis.explain.letters import Letter, phrase, summed
from clengine.analysis.explain.notation import Notation, member
from clengine.analysis.explain.sums import ADJOINT, REDUCED, Element, Place, Spot
from clengine.formula.functions import AtMost, exp
from clengine.system.parts import Group, System
from clengine.system.symbols import leg


class Slope(NamedTuple):
    """One sum in dE/dv of a unit, or of an entry of a field."""

    source: str
    """The entry of the spec that it comes from."""
    element: Element
    ranges: list[Letter]
    formula: Expr
    condition: Expr
    within: Expr
    """1 for the units that it applies to."""

    def shown(self, formula: Expr) -> Expr:
        return self.within * summed(self.ranges, self.condition * self.element(formula))


def in_energy(system: System) -> list[str]:
    """The fields that have an adjoint, each before those that it reads."""
    read = system.upstream(name for term in system.terms for name in term.groups)
    return [name for name in reversed(system.fields) if name in read]


def slopes_by_component(notation: Notation, group: Group, place: Place) -> dict[Any, list[Slope]]:
    """One list for all components of a vector if they are alike, and else one for each."""
    components: list[Any] = list(range(group.width)) if group.component else [None]
    found = {c: list(_slopes(notation, group, c, place)) for c in components}
    if not group.component:
        return found
    generic = [
        [each._replace(formula=sums.with_components(each.formula, c, "a")) for each in own]
        for c, own in found.items()
    ]
    return {"a": generic[0]} if all(each == generic[0] for each in generic) else found


def _slopes(
    notation: Notation, group: Group, component: int | None, place: Place, spot: Spot | None = None
) -> Iterator[Slope]:
    system = notation.system
    aliases = {
        alias.name: phrase("[#]", "[#]", member("i", notation.sets[alias.name]))
        if alias.root
        else sympy.S.One
        for alias in system.aliases(group.name)
    }

    def tidy(formula: Expr) -> Expr:
        return sums.gathered(formula.xreplace(notation.constants), group.width)

    for term in system.terms:
        for alias, within in aliases.items():
            for element, ranges, slope in sums.slopes(
                notation, term, alias, component, place, spot
            ):
                yield Slope(term.name, element, ranges, tidy(slope), element.condition, within)
    for name in reversed(in_energy(system)):
        term = sums.term_of(notation, name)
        for k, read in enumerate(term.groups):
            if read in aliases:
                element = replace(Element.around(notation, term, k, spot), field=name)
                variable = group.components_of(leg(k))[component or 0]
                slope = point_weight(place) * passed_back(element, variable)
                condition, owner = element.needed_condition(slope), name.partition(".")[0]
                yield Slope(owner, element, element.ranges(), tidy(slope), condition, aliases[read])


def point_weight(place: Place) -> Expr:
    """In the trapezoid rule. An adjoint is per unit of this weight, and a force is not."""
    return sympy.S.One if place == "inside" else sympy.S.Half


def passed_back(element: Element, variable: Expr) -> Expr:
    """The adjoint of a field, times the derivative of one of its summands."""
    assert element.field
    notation, total = element.notation, sympy.S.Zero
    group, field = notation.system.groups[element.field], notation.system.fields[element.field]
    adjoints = group.components_of(ADJOINT)
    if group.is_hidden:
        adjoints = [written_out(notation, group.name, Spot(sympy.S.Zero, element.sets))]
    for adjoint, formula in zip(adjoints, field.formulas, strict=True):
        shares = {"sum": 1, "max": AtMost(REDUCED, formula), "logsumexp": exp(formula - REDUCED)}
        total += adjoint * shares[field.reduce] * formula.diff(variable)
    return total


def written_out(notation: Notation, name: str, spot: Spot) -> Expr:
    """The adjoint of a hidden field."""
    slopes = _slopes(notation, notation.system.groups[name], None, "inside", spot)
    return sympy.Add(*(slope.shown(slope.formula) for slope in slopes))
