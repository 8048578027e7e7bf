"""A term's energy and forces, and the summands of a field, written with indices.

The sums are those of `system/incidence.py`, from which the kernels are made too. This module only
chooses their letters.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from clengine.analysis.explain.notation import DELAY, TIME, UNIT, Notation, T, U, V, member
from clengine.analysis.explain.printer import as_letter
from clengine.formula.evaluate import evaluate
from clengine.formula.functions import exact
from clengine.formula.indices import Axis, Lookup, in_range
from clengine.system import incidence, symbols
from clengine.system.definition import Field, Term
from clengine.system.derive import Drive, slope
from clengine.system.incidence import Incidence
from clengine.system.parts import Group, Quantity
from clengine.system.symbols import (
    INTEGRAL,
    PATH_DT,
    TARGET,
    Array,
    Component,
    Variable,
    X,
    leg,
    shift,
)

INDICES = "ijklmnpq"
SPEED, ACCELERATION = Stem("v'", r"\dot v"), Stem("v''", r"\ddot v")
AHEAD, BEHIND, BEND = (Variable(name) for name in ("ahead", "behind", "bend"))
"""The speed on the interval after a point and before it, and the acceleration between them."""
ADJOINT, REDUCED = Variable("adjoint"), Variable("reduced")
"""Of the field that a summand belongs to: dE/d of its entry, and that entry less the offset."""
Place = Literal["inside", "first", "last"]
"""Of a point on a path."""


Sets = Mapping[Expr, str | None]
"""The letters that are in use, each with the group or field that it runs over, if any."""


@dataclass(frozen=True)
class Spot:
    """The unit or entry that an equation is about."""

    index: Expr
    sets: Sets
    coordinates: tuple[Expr, ...] = ()
    """Of a parameter's entry, whose `index` counts row by row."""

    @classmethod
    def within(cls, group: Group) -> "Spot":
        if group.field and group.axis.size == 1:
            return cls(sympy.S.Zero, {})
        return cls(UNIT, {UNIT: group.name})


@dataclass(frozen=True)
class Element:
    """One of some elements of a term or summands of a field, with a letter for each free axis."""

    notation: Notation
    term: Term
    incidence: Incidence
    letters: dict[Expr, Expr]
    """Also for the unit that they are around, and for the ends of an edge."""
    sets: Sets
    as_ends: bool
    """Whether an edge is written as its ends. Otherwise it is a number."""
    coordinates: tuple[Expr, ...] = ()
    field: str | None = None

    @classmethod
    def around(
        cls, notation: Notation, term: Term, own: int, spot: Spot | None = None
    ) -> "Element":
        """The leg `own` is at the `spot`, by default the unit i, and at the time t."""
        spot = spot or Spot.within(notation.system.groups[term.groups[own]])
        found, given = incidence.around(term, notation.system.path, own), {}
        if len(indices := found.indices[own]) > 1:
            given = dict(zip(indices, notation.coordinates(len(indices)), strict=True))
        given[incidence.unit_axis(term, own)] = spot.index
        element = cls._lettered(notation, term, found, (), given, spot.sets, True)
        return replace(element, coordinates=spot.coordinates)

    @classmethod
    def of(cls, notation: Notation, term: Term, first: tuple[Axis, ...] = ()) -> "Element":
        """Any element. The axes `first` get the first letters."""
        found = incidence.elements(term, notation.system.path)
        return cls._lettered(notation, term, found, first, {}, {}, True)

    @classmethod
    def at(cls, notation: Notation, term: Term, given: dict[Expr, Expr], sets: Sets) -> "Element":
        """Within an equation that has letters for some of the axes already."""
        found = incidence.elements(term, notation.system.path)
        return cls._lettered(notation, term, found, (), given, sets, False)

    @classmethod
    def _lettered(
        cls,
        notation: Notation,
        term: Term,
        found: Incidence,
        first: Sequence[Expr],
        given: dict[Expr, Expr],
        outer: Sets,
        as_ends: bool,
    ) -> "Element":
        wanted = [*first, *(axis for axis in term.axes if found.values[axis] == axis)]
        if as_ends := as_ends and term.is_listed and term.name in notation.edges:
            ends = [indices[0] for indices in found.indices]
            wanted = [index for index in (*first, *ends) if index not in term.axes]
        letters, sets = dict(given), dict(outer)
        names = itertools.chain(INDICES, (f"i{k}" for k in itertools.count(2)))
        unused = (x for x in (Letter(name, name, Rank.ARRAY) for name in names) if x not in outer)
        for index in (index for index in dict.fromkeys(wanted) if index not in given):
            owner = term.owner_of(index) if index in term.axes else None
            if isinstance(index, Axis) and index.name == "delay":
                letters[index] = DELAY
            elif owner and index.size == 1 and notation.system.groups[owner].field:
                letters[index] = sympy.S.Zero
            else:
                letters[index] = next(unused)
                sets[letters[index]] = owner
        return cls(notation, term, found, letters, sets, as_ends)

    def in_letters(self, index: Expr) -> Expr:
        index = index.xreplace(self.letters)
        for lookup in index.atoms(Lookup):
            table = self.notation.table(lookup.table)(self._subscript([lookup.axis]))
            index = index.xreplace({lookup: table})
        return index

    def _subscript(self, indices: Iterable[Expr]) -> str | Letter:
        """`ij` of plain letters, and else the indices with commas between them."""
        written = [self.in_letters(index) for index in indices]
        if all(each == 0 or (isinstance(each, Letter) and len(each.name) == 1) for each in written):
            return "".join(map(str, written))
        return listed([as_letter(each) for each in written])

    def _indices(self, k: int) -> tuple[Expr, ...]:
        is_own = k == self.incidence.own
        return (incidence.unit_axis(self.term, k),) if is_own else self.incidence.indices[k]

    def _unit(self, k: int, group: str | None = None) -> str | Letter:
        group, written = group or self.term.groups[k], list(map(self.in_letters, self._indices(k)))
        if self.as_ends or (len(written) == 1 and self.sets.get(written[0]) == group):
            return self._subscript(written)
        # No range says which group a computed index belongs to.
        indices = listed([as_letter(index) for index in written])
        return phrase("#: #", r"#:\,#", self.notation.sets[group], indices)

    def _time(self, k: int) -> Expr:
        """The two points of an action are written as one, and a speed."""
        own, legs = self.incidence.own, self.term.legs
        if self.term.is_action:
            return TIME
        later = (0 if own is None else legs[own].lag) - legs[k].lag
        later = self.in_letters(later.xreplace(self.incidence.values))
        step = self.notation(PATH_DT)
        return TIME + (later if step == 1 else sympy.factor_terms(later * step))

    @property
    def condition(self) -> Expr:
        """Under which it exists. At the ends of its path, an action has equations of its own."""
        return sympy.S.One if self.term.is_action else self.in_letters(self.incidence.condition)

    def needed_condition(self, formula: Expr) -> Expr:
        """Of a field's summand: less what shows in `formula` as an index beyond its array."""
        read = {symbol.name for symbol in formula.atoms(Variable, Component)}
        ranges = [
            (index, size)
            for k, access in enumerate(self.term.legs)
            if leg(k).name in read
            for index, size in zip(self.incidence.indices[k], access.shape, strict=True)
        ]
        if self.field:  # its adjoint is a factor
            axes = self.notation.system.fields[self.field].axes
            ranges += [(self.incidence.values[axis], axis.size) for axis in axes]
        shown = {part for each in ranges for part in sympy.Mul.make_args(in_range(*each))}
        parts = sympy.Mul.make_args(self.incidence.condition)
        return self.in_letters(sympy.Mul(*(part for part in parts if part not in shown)))

    def __call__(self, formula: Expr) -> Expr:
        """`formula` in letters."""
        formula = gathered(formula.xreplace(self.notation.constants), self.width)
        formula = formula.replace(Drive, self.drive)
        meanings = {array: self.parameter(array) for array in formula.atoms(Array)}
        variables = sorted(formula.atoms(Variable, Component) - {symbols.BETA}, key=str)
        meanings |= {variable: self._meaning(variable) for variable in variables}
        return self.notation(formula.xreplace(meanings))

    @property
    def width(self) -> int:
        groups = self.notation.system.groups
        return max((groups[name].width for name in self.term.groups), default=1)

    def drive(self, summand: Expr) -> Letter:
        alike = [term.name for term in self.notation.system.terms if term.summed]
        number = alike.index(self.term.name) + 1 if alike[1:] else ""
        outer = (self.incidence.values[a] for a in self.term.axes if a not in self.term.summed)
        stem = self.notation.own(f"h{number}")
        places = {part.place for part in summand.atoms(Component)}
        is_vector = len(self.term.formula.atoms(Drive)) > 1 and len(places) == 1
        component = places.pop() if is_vector else None
        return stem(self._subscript(outer), self.notation.time, component, Rank.STATE)

    def parameter(self, array: Array) -> Expr:
        quantity, values = self.notation.system.quantities[array.name], self.incidence.values
        if quantity.same_as is not None and not (self.as_ends and quantity.axes):
            return self._stored(quantity, [values[axis] for axis in quantity.axes])
        stem = self.notation.stem(array)
        if not quantity.axes:
            return stem()
        if self.as_ends or not set(quantity.axes) <= values.keys():
            legs = range(len(self.term.legs) if self.as_ends else 1)
            return stem("".join(str(self._unit(k)) for k in legs))
        return self._entry(stem, [values[axis] for axis in quantity.axes])

    def _stored(self, quantity: Quantity, indices: Sequence[Expr]) -> Expr:
        """A parameter that is the same as another is written as that one."""
        notation, tie = self.notation, self.notation.bindings.ties.get(quantity.name)
        assert quantity.same_as is not None
        indices = indices[::-1] if tie and tie.is_transposed else indices
        arrays = quantity.same_as.atoms(Array)
        entries = {array: self._entry(notation.stem(array), indices) for array in arrays}
        return notation(quantity.same_as.xreplace(entries))

    def _entry(self, stem: Stem, indices: Sequence[Expr]) -> Letter:
        written = [self.in_letters(index) for index in indices]
        delay = DELAY if DELAY in written else None
        return stem(self._subscript(index for index in written if index != DELAY), delay)

    def _activity(self, k: int, component: int | str | None) -> Expr:
        """What the leg `k` reads. A hidden field is written out."""
        system = self.notation.system
        group = system.groups[self.term.groups[k]]
        if not group.field:
            return self._state(V, k, component)
        if group.field.target_of:
            return T(self._unit(k, group.field.target_of), self._moment(k), component, Rank.STATE)
        if quantity := system.quantities.get(group.name) if group.is_hidden else None:
            indices = (k == self.incidence.own and self.coordinates) or self._indices(k)
            return self._stored(quantity, indices if quantity.axes else ())
        if group.is_hidden:
            return reduction(self.notation, group.name, self.sets)
        below = self._subscript(self._indices(k)) if group.axis.size > 1 else ""
        return self.notation.fields[group.name](below, self._moment(k), component, Rank.STATE)

    def _of_own_field(self, variable: Variable, component: int | str | None) -> Expr:
        assert self.field
        notation, group = self.notation, self.notation.system.groups[self.field]
        assert group.field
        if group.is_hidden:
            return reduction(notation, group.name, self.sets)
        indices = [self.incidence.values[axis] for axis in group.field.axes]
        stem = notation.adjoint(group.name) if variable == ADJOINT else notation.fields[group.name]
        below = self._subscript(indices) if group.axis.size > 1 else ""
        entry = stem(below, notation.time, component, Rank.STATE)
        return entry if variable == ADJOINT else entry - self(group.field.offset)

    def _moment(self, k: int, lag: Expr = 0) -> Letter | None:
        return as_letter(self._time(k) - lag) if self.notation.system.path else None

    def _state(self, stem: Stem, k: int, component: int | str | None, lag: Expr = 0) -> Letter:
        return stem(self._unit(k), self._moment(k, lag), component, Rank.STATE)

    def _meaning(self, variable: Variable | Component) -> Expr:
        component = variable.place if isinstance(variable, Component) else None
        notation, plain = self.notation, Variable(variable.name)
        if plain == symbols.TIME:
            return TIME
        if plain in (ADJOINT, REDUCED):
            return self._of_own_field(plain, component)
        group = notation.system.groups[self.term.groups[0]]
        if plain == BEHIND:
            return self._state(SPEED, 0, component, notation(PATH_DT))
        if plain == X and group.field:
            return self._activity(0, component)
        if plain == X:
            return notation(group.gain) * self._state(U, 0, component)
        if plain == INTEGRAL:
            return _integral(notation, group, self._activity(0, component))
        if stem := {TARGET: T, AHEAD: SPEED, BEND: ACCELERATION}.get(plain):
            return self._state(stem, 0, component)
        legs = {leg(k): k for k in range(len(self.term.legs))}
        return self._activity(legs[plain], component)

    def ranges(self, axes: Iterable[Axis] | None = None) -> list[Letter]:
        """What these axes run over. By default they are those that are left to sum."""
        term, axes = self.term, list(self.incidence.over if axes is None else axes)
        if self.as_ends:
            return [self._edges()]
        # Where the order of units does not count, i < j takes each set of them once.
        is_unordered = term.skips_self_pairs and not term.is_ordered
        chains: dict[object, list[Axis]] = {}
        for axis in (axis for axis in axes if self.letters[axis] != 0):
            owner = term.owner_of(axis)
            chains.setdefault(owner if is_unordered else axis, []).append(axis)
        found = [self._range(chain) for chain in chains.values()]
        if term.is_ordered and axes:
            other = UNIT if len(axes) == 1 else self.letters[axes[0]]
            found.append(phrase("#≠#", r"#\ne #", self.letters[axes[-1]], other))
        if is_unordered and self.incidence.own is not None:
            twins = (self.letters[a] for a in chains.get(term.groups[self.incidence.own], []))
            found += [phrase("#≠i", r"#\ne i", index) for index in twins]
        if self.incidence.listed:
            assert self.incidence.own is not None
            sides = (self.incidence.listed, *self._indices(self.incidence.own))
            found.append(phrase("#=#", "#=#", *(as_letter(self.in_letters(s)) for s in sides)))
        return found

    def _range(self, chain: list[Axis]) -> Letter:
        letter, owner = self.letters[chain[0]], self.term.owner_of(chain[0])
        if owner:
            return member([self.letters[a].name for a in chain], self.notation.sets[owner])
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
        return self.in_letters(sympy.Mul(*exist)) * self(drive.args[0])


def reduced(field: Field, ranges: list[Letter], summand: Expr) -> Expr:
    """With the field's own operator, over these ranges."""
    if not ranges or (field.reduce == "sum" and not field.is_mean):
        return summed(ranges, summand)
    name = "mean" if field.is_mean else field.reduce
    latex = rf"\operatorname*{{{name}}}_{{#}}\left(#\right)"
    return phrase(f"{name}_{{#}}(#)", latex, listed(ranges), as_letter(summand), rank=Rank.COMPOUND)


def term_of(notation: Notation, name: str) -> Term:
    """The legs and axes of a field. A reduction runs over the first array that it names."""
    group, groups = notation.system.groups[name], notation.system.groups
    assert group.field
    term = group.field.term
    if not (group.is_hidden and group.field.over):
        return term
    targets = {each: field.target_of for each, field in notation.system.fields.items()}
    read = (targets.get(each) or each for each in term.groups)
    named = [each for each in read if each in notation.sets and groups[each].axis.size > 1]
    return replace(term, owners=(name, named[0] if named else None))


def reduction(notation: Notation, name: str, sets: Sets) -> Expr:
    """A hidden field, as the formula that the spec has in its place."""
    field = notation.system.fields[name]
    element = Element.at(notation, term_of(notation, name), {}, sets)
    count = field.over[0].size if field.is_mean else 1
    return reduced(field, element.ranges(), element(count * field.formulas[0]))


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
    if not path or formula == 0:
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
    notation: Notation,
    term: Term,
    group: str,
    component: int | None,
    place: Place,
    spot: Spot | None = None,
) -> Iterator[tuple[Element, list[Letter], Expr]]:
    """The sums in dE/dv of a unit of `group`, by default the unit i, per unit of path time."""

    def of_leg(own: int) -> Expr:
        if component is None:
            return slope(term.formula, leg(own))
        names = {v: Component(v.name, component) for v in (leg(own), shift(leg(own)), INTEGRAL, X)}
        plain = term.formula.xreplace({part: v for v, part in names.items()})
        return slope(plain, leg(own)).xreplace(names)

    sides = incidence.sides(term, group)
    if term.is_action and sides:
        yield Element.of(notation, term), [], _on_links(of_leg(0), of_leg(1), place)
        return
    weight = sympy.S.One if place == "inside" else sympy.S.Half
    weight = 1 / PATH_DT if term.measure == 1 else weight
    for side in (side for side in sides if term.acts_on(side.own)):
        element = Element.around(notation, term, side.own, spot)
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
    system, axes = notation.system, notation.system.quantities[array.name].axes
    source = notation.bindings.sources.get(array.name)
    if not source:  # it is the same as another
        return Element.of(notation, next(t for t in system.terms if t.formula.has(array)), axes)
    section, owner = source.place[:2]
    if section == "groups":
        group = system.groups[str(owner)]
        return Element.of(notation, Term.on_units("", group.name, group.axis))
    if section == "fields":
        owners = {system.groups[name].axis: name for name in notation.sets}
        return Element.of(notation, Term("", (), axes, tuple(map(owners.get, axes))))
    return Element.of(notation, next(term for term in system.terms if term.name == owner), axes)
