"""What is said of fields: their definitions, and their adjoints."""

from collections.abc import Iterator
from typing import Any

import sympy

from clengine.analysis.explain import chain, sums
from clengine.analysis.explain.document import (
    Block,
    Equation,
    Heading,
    Line,
    Name,
    Row,
    Table,
    joined,
    say,
)
from clengine.analysis.explain.letters import Letter, Rank, Stem
from clengine.analysis.explain.notation import UNIT, Notation, derivative, member
from clengine.analysis.explain.sums import Element, Place, Spot
from clengine.system import incidence
from clengine.system.parts import Group
from clengine.system.symbols import PATH_DT


def definitions(notation: Notation) -> Iterator[Block]:
    system = notation.system
    groups = [system.groups[name] for name in notation.fields]
    if not groups:
        return
    yield Heading("Fields")
    rows = [
        [notation.sets[g.name], _entry(notation, g), Name(g.name), _role(notation, g)]
        for g in groups
    ]
    yield Table(["set", "symbol", "field", "entries"], rows)
    yield say("A field has no state. It is computed from the activities:")
    for group in groups:
        yield from _definition(notation, group)
    fields = [system.fields[name] for name in notation.fields]
    terms = [field.term for field in fields]
    if any(incidence.elements(term, None).condition != 1 for term in terms):
        yield say("A summand that would read beyond an array is left out.")


def _entry(
    notation: Notation, group: Group, component: Any = None, stem: Stem | None = None
) -> Letter:
    stem = stem or notation.fields[group.name]
    return stem("i" if group.axis.size > 1 else "", notation.time, component, Rank.STATE)


def _role(notation: Notation, group: Group) -> Line:
    parts: list[Any] = [joined(group.shape, " by ")]
    if group.component:
        parts.append("vectors")
    if group.is_input:
        parts.append("held at the input")
    if group.has_target:
        parts.append("given a target")
    if group.is_metric and notation.system.learning:
        parts.append("observed in the free phase of each step")
    elif group.is_observed:
        parts.append("observed")
    return joined(parts, "; ")


def _range(notation: Notation, group: Group) -> Letter | None:
    return member("i", notation.sets[group.name]) if group.axis.size > 1 else None


def _definition(notation: Notation, group: Group) -> Iterator[Equation]:
    field, spot = notation.system.fields[group.name], Spot.within(group)
    indices = notation.coordinates(len(field.axes)) if field.axes[1:] else [spot.index]
    if group.axis.size == 1:
        indices = [spot.index] * len(field.axes)
    given = dict(zip(field.axes, indices, strict=True))
    element = Element.at(notation, field.term, given, {UNIT: None, **spot.sets})
    formulas: dict[Any, Any] = {None: field.formulas[0]}
    if group.component:
        formulas = {k: sums.gathered(f, element.width) for k, f in enumerate(field.formulas)}
        generic = {sums.with_components(formula, k, "a") for k, formula in formulas.items()}
        formulas = {"a": generic.pop()} if len(generic) == 1 else formulas
    for component, formula in formulas.items():
        ranges = element.ranges(field.over)
        if (condition := element.needed_condition(formula)) != 1:
            ranges = [*ranges, sums.as_letter(condition)] if ranges else ranges
        summand = element(formula) * (1 if ranges else condition)
        value = sums.reduced(field, ranges, summand)
        rows: list[Row] = [(value, _range(notation, group))]
        if (offset := element(field.offset)) != 0:
            rows.append((offset, None))
        yield Equation(_entry(notation, group, component), rows)


def adjoints(notation: Notation) -> Iterator[Block]:
    system = notation.system
    names = [name for name in chain.in_energy(system) if name in notation.fields]
    if not names:
        return
    first = system.groups[names[0]]
    slope = derivative(_entry(notation, first)) / notation(PATH_DT if system.path else 1)
    yield say(
        "Forces pass back through the fields. The adjoint of a field, such as {} = {}, counts all "
        "that is computed from it:",
        *(_entry(notation, first, stem=notation.adjoint(first.name)), slope),
    )
    yield from (inside := list(_adjoints_at(notation, names, "inside")))
    has_ends = system.path and system.path.ends != "periodic"
    ends: tuple[Place, ...] = ("first", "last") if has_ends else ()
    for place in ends:
        if others := [each for each in _adjoints_at(notation, names, place) if each not in inside]:
            yield say("At the {} point of the path, which has half the weight:", place)
            yield from others
    fields = [system.fields[name] for name in names]
    if any(len(access.indices) > 1 for field in fields for access in field.term.legs):
        yield say("An adjoint is 0 beyond its field.")
    if any(field.reduce == "max" for field in fields):
        yield say("Of equal maxima, only the first in row order passes its adjoint back.")


def _adjoints_at(notation: Notation, names: list[str], place: Place) -> Iterator[Equation]:
    for name in names:
        group = notation.system.groups[name]
        for component, slopes in chain.slopes_by_component(notation, group, place).items():
            shown = ((s.shown(s.formula / chain.point_weight(place)), s.source) for s in slopes)
            rows: list[Row] = [(formula, Name(source)) for formula, source in shown if formula != 0]
            left = _entry(notation, group, component, notation.adjoint(name))
            yield Equation(left, rows or [(sympy.S.Zero, None)])
