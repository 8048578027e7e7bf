"""A term's energy, forces and learning signals, written with indices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import sympy
from sympy import Expr

from clengine.analysis.explain.letters import (
    Length,
    Letter,
    Over,
    Rank,
    Stem,
    over,
    phrase,
    summed,
)
from clengine.analysis.explain.notation import DELAY, TIME, Notation, T, U, V, member
from clengine.analysis.explain.printer import as_letter
from clengine.formula.evaluate import evaluate
from clengine.formula.functions import exact
from clengine.system import symbols
from clengine.system.derive import Drive, slope
from clengine.system.parts import Group, Structure, Term
from clengine.system.symbols import INTEGRAL, PATH_DT, TARGET, Array, Component, Variable, X, leg

INDICES = "ijklmnpq"
SPEED, ACCELERATION = Stem("v'", r"\dot v"), Stem("v''", r"\ddot v")
AHEAD, BEHIND, BEND = (Variable(name) for name in ("ahead", "behind", "bend"))
"""The speed on the interval after a point and before it, and the acceleration between them."""
Place = Literal["inside", "first", "last"]
"""Of a point on a path."""


@dataclass(frozen=True)
class Element:
    """One element of a term: the index of the unit on each leg, and the leg's time on a path."""

    notation: Notation
    term: Term
    units: str
    times: tuple[Expr, ...] = ()

    @classmethod
    def of(cls, notation: Notation, term: Term, own: int = 0) -> "Element":
        """The leg `own` is the unit i at the time t."""
        count = len(term.groups)
        if term.structure is Structure.LINK:
            return cls(notation, term, "ii", (TIME, TIME))
        units = INDICES[1 : own + 1] + "i" + INDICES[own + 1 : count]
        times: tuple[Expr, ...] = (TIME,) * count if notation.system.path else ()
        if term.structure is Structure.DELAY:
            lag = (DELAY + 1) * notation(PATH_DT)
            times = (TIME + lag, TIME) if own else (TIME, TIME - lag)
        return cls(notation, term, units, times)

    def __call__(self, formula: Expr) -> Expr:
        """`formula` in letters."""
        formula = gathered(formula.xreplace(self.notation.constants), self._width)
        formula = formula.replace(Drive, lambda summand: self.drive)
        meanings = {array: self.parameter(array) for array in formula.atoms(Array)}
        variables = formula.atoms(Variable, Component) - {symbols.BETA}
        meanings |= {variable: self._meaning(variable) for variable in variables}
        return self.notation(formula.xreplace(meanings))

    @property
    def _width(self) -> int:
        return max(self.notation.system.groups[name].width for name in self.term.groups)

    @property
    def drive(self) -> Letter:
        alike = [t.name for t in self.notation.system.terms if t.structure is Structure.PROJECTION]
        number = alike.index(self.term.name) + 1 if alike[1:] else ""
        return self._state(self.notation.own(f"h{number}"), 1, None)

    def parameter(self, array: Array) -> Letter:
        axes, structure = self.notation.system.quantities[array.name].axes, self.term.structure
        indices = self.units if structure is Structure.EDGES else self.units[-len(axes) :]
        delay = DELAY if structure is Structure.DELAY else None
        stem = self.notation.stem(array)
        return stem(indices, delay) if axes else stem()

    def _state(self, stem: Stem, k: int, component: int | str | None, lag: Expr = 0) -> Letter:
        time = as_letter(self.times[k] - lag) if self.times else None
        return stem(self.units[k], time, component, Rank.STATE)

    def _meaning(self, variable: Variable | Component) -> Expr:
        component = variable.place if isinstance(variable, Component) else None
        notation, plain = self.notation, Variable(variable.name)
        group = notation.system.groups[self.term.groups[0]]
        if plain == symbols.TIME:
            return TIME
        if plain == BEHIND:
            return self._state(SPEED, 0, component, notation(PATH_DT))
        if plain == X:
            return notation(group.gain) * self._state(U, 0, component)
        if plain == INTEGRAL:
            return _integral(notation, group, self._state(V, 0, component))
        stems = {TARGET: (T, 0), AHEAD: (SPEED, 0), BEND: (ACCELERATION, 0)}
        stems |= {leg(k): (V, k) for k in range(len(self.units))}
        return self._state(*stems[plain], component)

    def ranges(self, own: int | None = None) -> list[Letter]:
        """What the indices run over, apart from that of the leg `own`."""
        term, notation = self.term, self.notation
        if term.structure is Structure.EDGES:
            ends, edges = ",".join(self.units), notation.edges[term.name]
            if own is None:
                return [phrase(f"({ends})∈#", rf"({ends})\in #", edges)]
            others = ",".join(self.units.replace("i", ""))
            text, latex = (
                (f"{{{ends}}}", rf"\{{{ends}\}}") if is_undirected(term) else [f"({ends})"] * 2
            )
            return [phrase(f"{others}:{text}∈#", rf"{others}:{latex}\in #", edges)]
        legs = [k for k in range(len(term.groups)) if k != own]
        if term.structure in (Structure.SITE, Structure.LINK):
            legs = [0] * (own is None)
        is_ordered = term.structure is Structure.DELAY or term.diagonal
        indices: dict[tuple[str, int], str] = {}
        for k in legs:
            key = (term.groups[k], k * is_ordered)
            indices[key] = indices.get(key, "") + self.units[k]
        found = [member(chain, notation.sets[group]) for (group, _), chain in indices.items()]
        if own is not None and not is_ordered:
            twins = indices.get((term.groups[own], 0), "")
            found += [Letter(f"{index}≠i", rf"{index}\ne i") for index in twins]
        return [DELAY, *found] if term.structure is Structure.DELAY else found


def is_undirected(term: Term) -> bool:
    return term.symmetric and len(term.groups) == 2 and term.groups[0] == term.groups[1]


def _integral(notation: Notation, group: Group, v: Letter) -> Expr:
    activation, variable = group.activation, notation.own("z")(rank=Rank.STATE)
    if activation.inverse == symbols.V:
        return notation(activation.integral.xreplace({symbols.V: v, X: v}))
    start = activation.function.xreplace({X: sympy.S.Zero})
    start = start.replace(lambda f: f.is_Function and f.is_number, _evaluated)
    limits = as_letter(notation(start)), v, variable
    operator = phrase("∫_{#}^{#} d#", r"\int_{#}^{#} d#\,", *limits)
    return Over(operator, notation(activation.inverse.xreplace({symbols.V: variable})))


def _evaluated(formula: Expr) -> Expr:
    return exact(float(evaluate(formula, {})))


def with_components(formula: Expr, place: object, new: object) -> Expr:
    parts = formula.atoms(Component)
    return formula.xreplace({p: Component(p.name, new) for p in parts if p.place == place})


def gathered(formula: Expr, width: int) -> Expr:
    """Sums over all components, which a system has written out, as lengths or as one sum."""

    def gather(total: Expr) -> Expr:
        summands = set(total.args)
        for first in total.args:
            places = {p.place for p in first.atoms(Component) if isinstance(p.place, int)}
            alike = {with_components(first, 0, place) for place in range(width)}
            if places != {0} or not alike <= summands:
                continue
            factor, rest = first.as_independent(Component, as_Add=False)
            if rest.is_Pow and rest.exp == 2:
                whole = Length(with_components(rest.base, 0, None)) ** 2
            else:
                whole = Over(Letter("Σ_{b}", r"\sum_{b}"), with_components(rest, 0, "b"))
            summands = summands - alike | {factor * whole}
        return sympy.Add(*summands)

    return formula.replace(lambda part: part.is_Add, gather) if width > 1 else formula


def along_path(notation: Notation, formula: Expr, is_weighted: bool = True) -> Expr:
    path = notation.system.path
    if not path:
        return formula
    if path.ends != "periodic":
        return over(Letter("∫dt", r"\int dt\,"), formula)
    return (notation(PATH_DT) if is_weighted else 1) * summed([TIME], formula)


def _in(formula: Expr, meanings: dict[Variable, Expr]) -> Expr:
    """`formula` with these variables replaced, in each of their components too."""
    variables = (leg(0), leg(1), AHEAD, BEHIND, BEND)
    by_component = {
        part: meanings[Variable(part.name)].xreplace(
            {v: Component(v.name, part.place) for v in variables}
        )
        for part in formula.atoms(Component)
        if Variable(part.name) in meanings
    }
    return formula.xreplace(meanings | by_component)


def density(term: Term) -> Expr:
    """The formula of one element. An action has its speed again, in place of two points."""
    if term.structure is not Structure.LINK:
        return term.energy
    return _in(term.energy, {leg(1): leg(0) + PATH_DT * AHEAD}).xreplace({PATH_DT: sympy.S.Zero})


def total(notation: Notation, term: Term, formula: Expr) -> Expr:
    """The sum of `formula` over all elements."""
    element, is_delay = Element.of(notation, term), term.structure is Structure.DELAY
    ranges = element.ranges()[term.structure is Structure.PROJECTION :]
    share = sympy.Rational(1, term.repeats if is_delay or term.diagonal else 1)
    sign = -1 if term.structure is Structure.LINK else 1  # so that the Lagrangian shows
    inner = summed(ranges, sign * element(formula))
    return sign * share * along_path(notation, inner, not is_delay)


def slopes(
    notation: Notation, term: Term, group: str, component: int | None, place: Place
) -> Iterator[tuple[Element, list[Letter], Expr]]:
    """The sums in dE/dv of the unit i of `group`, per unit of path time."""

    def of_leg(own: int) -> Expr:
        if component is None:
            return slope(term.energy, leg(own))
        names = {v: Component(v.name, component) for v in (leg(own), INTEGRAL, X)}
        plain = term.energy.xreplace({part: v for v, part in names.items()})
        return slope(plain, leg(own)).xreplace(names)

    legs = [k for k, name in enumerate(term.groups) if name == group]
    if term.structure is Structure.LINK and legs:
        yield Element.of(notation, term), [], _on_links(of_leg(0), of_leg(1), place)
        return
    weight = sympy.S.One if place == "inside" else sympy.S.Half
    weight = 1 / PATH_DT if term.structure is Structure.DELAY else weight
    is_directed = term.structure is Structure.EDGES and not is_undirected(term)
    for own in legs if is_directed else legs[:1]:
        element = Element.of(notation, term, own)
        is_driven = term.structure is Structure.PROJECTION and own == 1
        yield element, [] if is_driven else element.ranges(own), weight * of_leg(own)


def _on_links(as_start: Expr, as_end: Expr, place: Place) -> Expr:
    """A point starts one interval and ends another."""
    v, time = leg(0), symbols.TIME
    ahead = _in(as_start, {leg(1): v + PATH_DT * AHEAD})
    behind = _in(as_end, {leg(1): v, v: v - PATH_DT * BEHIND, time: time - PATH_DT})
    both = ahead + _in(behind, {BEHIND: AHEAD - PATH_DT * BEND})
    return sympy.expand_mul({"first": ahead, "last": behind, "inside": both}[place])


def element_of(notation: Notation, array: Array) -> Element:
    """One that has the entry i, or i, j and so on, of a parameter."""
    section, owner = notation.ledger.sources[array.name].place[:2]
    if section == "groups":
        return Element.of(notation, Term("", Structure.SITE, (str(owner),), (), sympy.S.Zero))
    term = next(term for term in notation.system.terms if term.name == owner)
    is_per_unit = len(notation.system.quantities[array.name].axes) == 1
    return Element.of(notation, term, int(term.structure is Structure.PROJECTION and is_per_unit))


def signals(notation: Notation, array: Array) -> Iterator[tuple[Letter, Expr, list[Letter]]]:
    """An entry of a parameter, dE/d of it, and the range of entries for which that holds."""
    terms, element = notation.system.terms, element_of(notation, array)
    term, axes = element.term, notation.system.quantities[array.name].axes
    if not axes:
        whole = (total(notation, each, density(each).diff(array)) for each in terms)
        yield element.parameter(array), sympy.Add(*whole), []
        return
    formula = sympy.Add(*(density(each).diff(array) for each in terms))  # a gain is in several
    ranges = replace(element, term=replace(term, diagonal=False)).ranges()
    is_driven = term.structure is Structure.PROJECTION and len(axes) == 1
    cases = [(element, 1, ranges[is_driven or term.structure is Structure.DELAY :])]
    if term.diagonal:
        own = [member("i", notation.sets[term.groups[0]])]
        cases.append((replace(element, units="ii"), 2, own))
    for each, repeats, ranges in cases:
        signal = along_path(notation, each(formula), term.structure is not Structure.DELAY)
        yield each.parameter(array), signal / repeats, ranges
