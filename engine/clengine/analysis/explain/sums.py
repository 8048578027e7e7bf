"""A term's energy, forces and learning signals, written with indices.

The sums are those of `system/incidence.py`, from which the kernels are made too. This module only
chooses their letters.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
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
    listed,
    over,
    phrase,
    summed,
)
from clengine.analysis.explain.notation import DELAY, TIME, Notation, T, U, V, member
from clengine.analysis.explain.printer import as_letter
from clengine.formula.evaluate import evaluate
from clengine.formula.functions import exact
from clengine.formula.indices import Axis, Lookup
from clengine.system import incidence, symbols
from clengine.system.definition import Term
from clengine.system.derive import Drive, slope
from clengine.system.incidence import Incidence
from clengine.system.parts import Group
from clengine.system.symbols import INTEGRAL, PATH_DT, TARGET, Array, Component, Variable, X, leg

INDICES = "ijklmnpq"
SPEED, ACCELERATION = Stem("v'", r"\dot v"), Stem("v''", r"\ddot v")
AHEAD, BEHIND, BEND = (Variable(name) for name in ("ahead", "behind", "bend"))
"""The speed on the interval after a point and before it, and the acceleration between them."""
Place = Literal["inside", "first", "last"]
"""Of a point on a path."""


@dataclass(frozen=True)
class Element:
    """One of some elements of a term, with a letter for each axis that is left."""

    notation: Notation
    term: Term
    incidence: Incidence
    letters: dict[Expr, Letter]
    """Also for the unit that they are around, which is i, and for the ends of an edge."""

    @classmethod
    def around(cls, notation: Notation, term: Term, own: int) -> "Element":
        """The leg `own` is the unit i at the time t."""
        found = incidence.around(term, notation.system.path, own)
        return cls._lettered(notation, term, found, [incidence.unit_axis(term, own)])

    @classmethod
    def of(cls, notation: Notation, term: Term, first: tuple[Axis, ...] = ()) -> "Element":
        """Any element. The axes `first` get the first letters."""
        return cls._lettered(notation, term, incidence.elements(term, notation.system.path), first)

    @classmethod
    def _lettered(
        cls, notation: Notation, term: Term, found: Incidence, first: Sequence[Expr]
    ) -> "Element":
        wanted = [*first, *(axis for axis in term.axes if found.values[axis] == axis)]
        if term.name in notation.edges:  # an edge is written as its ends
            ends = [indices[0] for indices in found.indices]
            wanted = [index for index in (*first, *ends) if index not in term.axes]
        letters: dict[Expr, Letter] = {}
        unused = itertools.chain(INDICES, (f"i{k}" for k in itertools.count(2)))
        for index in dict.fromkeys(wanted):
            if isinstance(index, Axis) and index.name == "delay":
                letters[index] = DELAY
            else:
                name = next(unused)
                letters[index] = Letter(name, name, Rank.ARRAY)
        return cls(notation, term, found, letters)

    def _in_letters(self, index: Expr) -> Expr:
        index = index.xreplace(self.letters)
        for lookup in index.atoms(Lookup):
            table = self.notation.own("a", lookup.table)(self._subscript([lookup.axis]))
            index = index.xreplace({lookup: table})
        return index

    def _subscript(self, indices: Iterable[Expr]) -> str | Letter:
        """`ij` of plain letters, and else the indices with commas between them."""
        written = [self._in_letters(index) for index in indices]
        if all(isinstance(each, Letter) and len(each.name) == 1 for each in written):
            return "".join(each.name for each in written)
        return listed([as_letter(each) for each in written])

    def _unit(self, k: int) -> str | Letter:
        if k == self.incidence.own:
            return "i"
        term, indices = self.term, self.incidence.indices[k]
        owned = [axis for axis, owner in zip(term.axes, term.owners, strict=True) if owner]
        if term.name in self.notation.edges or (len(indices) == 1 and indices[0] in owned):
            return self._subscript(indices)
        # No range says which group a computed index belongs to.
        written = listed([as_letter(self._in_letters(index)) for index in indices])
        return phrase("#: #", r"#:\,#", self.notation.sets[term.groups[k]], written)

    def _time(self, k: int) -> Expr:
        """The two points of an action are written as one, and a speed."""
        own, legs = self.incidence.own, self.term.legs
        if self.term.is_action:
            return TIME
        shift = (0 if own is None else legs[own].lag) - legs[k].lag
        shift = self._in_letters(shift.xreplace(self.incidence.values))
        step = self.notation(PATH_DT)
        return TIME + (shift if step == 1 else sympy.factor_terms(shift * step))

    @property
    def condition(self) -> Expr:
        """Under which it exists. At the ends of its path, an action has equations of its own."""
        return sympy.S.One if self.term.is_action else self._in_letters(self.incidence.condition)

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
        alike = [term.name for term in self.notation.system.terms if term.summed]
        number = alike.index(self.term.name) + 1 if alike[1:] else ""
        outer = (self.incidence.values[a] for a in self.term.axes if a not in self.term.summed)
        stem = self.notation.own(f"h{number}")
        return stem(self._subscript(outer), self.notation.time, rank=Rank.STATE)

    def parameter(self, array: Array) -> Letter:
        axes, values = self.notation.system.quantities[array.name].axes, self.incidence.values
        stem = self.notation.stem(array)
        if not axes:
            return stem()
        if self.term.name in self.notation.edges or not set(axes) <= values.keys():
            return stem("".join(str(self._unit(k)) for k in range(len(self.term.legs))))
        indices = [self._in_letters(values[axis]) for axis in axes]
        delay = DELAY if DELAY in indices else None
        return stem(self._subscript(index for index in indices if index != DELAY), delay)

    def _state(self, stem: Stem, k: int, component: int | str | None, lag: Expr = 0) -> Letter:
        time = as_letter(self._time(k) - lag) if self.notation.system.path else None
        return stem(self._unit(k), time, component, Rank.STATE)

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
        stems |= {leg(k): (V, k) for k in range(len(self.term.legs))}
        return self._state(*stems[plain], component)

    def ranges(self, axes: Iterable[Axis] | None = None) -> list[Letter]:
        """What these axes run over. By default they are those that are left to sum."""
        term, axes = self.term, list(self.incidence.over if axes is None else axes)
        if term.name in self.notation.edges:
            return [self._edges()]
        # Where the order of units does not count, i < j takes each set of them once.
        is_unordered = term.skips_self_pairs
        chains: dict[object, list[Axis]] = {}
        for axis in axes:
            owner = term.owner_of(axis)
            chains.setdefault(owner if is_unordered else axis, []).append(axis)
        found = [self._range(chain) for chain in chains.values()]
        if is_unordered and self.incidence.own is not None:
            twins = (self.letters[a] for a in chains.get(term.groups[self.incidence.own], []))
            found += [phrase("#≠i", r"#\ne i", index) for index in twins]
        if self.incidence.listed:
            found.append(phrase("#=i", "#=i", self._in_letters(self.incidence.listed)))
        return found

    def _range(self, chain: list[Axis]) -> Letter:
        letter, owner = self.letters[chain[0]], self.term.owner_of(chain[0])
        if owner:
            return member("".join(self.letters[a].name for a in chain), self.notation.sets[owner])
        if letter == DELAY:
            return DELAY
        return phrase(f"0≤#<{chain[0].size}", rf"0\le #<{chain[0].size}", letter)

    def _edges(self) -> Letter:
        units = [str(self._unit(k)) for k in range(len(self.term.legs))]
        ends, edges = ",".join(units), self.notation.edges[self.term.name]
        if self.incidence.own is None:
            return phrase(f"({ends})∈#", rf"({ends})\in #", edges)
        others = ",".join(unit for unit in units if unit != "i")
        text = latex = f"({ends})"
        if self.term.is_undirected:
            text, latex = f"{{{ends}}}", rf"\{{{ends}\}}"
        return phrase(f"{others}:{text}∈#", rf"{others}:{latex}\in #", edges)

    def summand_of_drive(self, drive: Expr) -> Expr:
        """With the condition that its units exist."""
        path = self.notation.system.path
        exist = (incidence.exists(self.term, path, k) for k in self.term.inner_legs)
        return self._in_letters(sympy.Mul(*exist)) * self(drive.args[0])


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


def along_path(notation: Notation, term: Term, formula: Expr) -> Expr:
    path = notation.system.path
    if not path:
        return formula
    if path.ends != "periodic":
        return over(Letter("∫dt", r"\int dt\,"), formula)
    return (1 if term.measure == 1 else notation(PATH_DT)) * summed([TIME], formula)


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
    if not term.is_action:
        return term.energy
    return _in(term.energy, {leg(1): leg(0) + PATH_DT * AHEAD}).xreplace({PATH_DT: sympy.S.Zero})


def total(notation: Notation, term: Term, formula: Expr) -> Expr:
    """The sum of `formula` over all elements."""
    element = Element.of(notation, term)
    share = sympy.Rational(1, 1 if term.skips_self_pairs else term.repeats)
    sign = -1 if term.is_action else 1  # so that the Lagrangian shows
    inner = summed(element.ranges(), sign * element.condition * element(formula))
    return sign * share * along_path(notation, term, inner)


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

    sides = incidence.sides(term, group)
    if term.is_action and sides:
        yield Element.of(notation, term), [], _on_links(of_leg(0), of_leg(1), place)
        return
    weight = sympy.S.One if place == "inside" else sympy.S.Half
    weight = 1 / PATH_DT if term.measure == 1 else weight
    for side in sides:
        element = Element.around(notation, term, side.own)
        yield element, element.ranges(), weight * of_leg(side.own)


def _on_links(as_start: Expr, as_end: Expr, place: Place) -> Expr:
    """A point starts one interval and ends another."""
    v, time = leg(0), symbols.TIME
    ahead = _in(as_start, {leg(1): v + PATH_DT * AHEAD})
    behind = _in(as_end, {leg(1): v, v: v - PATH_DT * BEHIND, time: time - PATH_DT})
    both = ahead + _in(behind, {BEHIND: AHEAD - PATH_DT * BEND})
    return sympy.expand_mul({"first": ahead, "last": behind, "inside": both}[place])


def element_of(notation: Notation, array: Array) -> Element:
    """One that has the entry i, or i, j and so on, of a parameter."""
    section, owner = notation.bindings.sources[array.name].place[:2]
    if section == "groups":
        group = notation.system.groups[str(owner)]
        return Element.of(notation, Term.on_units("", group.name, group.axis))
    term = next(term for term in notation.system.terms if term.name == owner)
    return Element.of(notation, term, notation.system.quantities[array.name].axes)


def signals(notation: Notation, array: Array) -> Iterator[tuple[Letter, Expr, list[Letter]]]:
    """An entry of a parameter, dE/d of it, and the range of entries for which that holds."""
    terms, element = notation.system.terms, element_of(notation, array)
    term, axes = element.term, notation.system.quantities[array.name].axes
    if not axes:
        whole = (total(notation, each, density(each).diff(array)) for each in terms)
        yield element.parameter(array), sympy.Add(*whole), []
        return
    formula = sympy.Add(*(density(each).diff(array) for each in terms))  # a gain is in several
    found = incidence.elements(term, notation.system.path, is_inner=term.is_summed(array))
    element = replace(element, incidence=found)
    lacking = [axis for axis in found.over if axis not in axes]

    def signal(each: Element) -> Expr:
        shared = each.ranges(lacking) if lacking else []
        return along_path(notation, term, summed(shared, each.condition * each(formula)))

    ranges = replace(element, term=replace(term, diagonal=False)).ranges(axes)
    yield element.parameter(array), signal(element), [each for each in ranges if each != DELAY]
    if term.diagonal:
        alone = replace(element, letters=dict.fromkeys(axes, element.letters[axes[0]]))
        yield alone.parameter(array), signal(alone) / 2, alone.ranges(axes[:1])
