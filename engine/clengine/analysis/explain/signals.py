"""Learning signals, written with indices: dE/d of each entry of a parameter.

As in `plan/calculus/signals.py`, a parameter gets the sum over all terms and fields that use it,
under its own name or as one that is the same as it.
"""

from collections.abc import Iterator
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.analysis.explain import chain, sums
from clengine.analysis.explain.letters import Letter, phrase, summed
from clengine.analysis.explain.notation import DELAY, Notation, member
from clengine.analysis.explain.sums import ADJOINT, Element, Sets, Spot, along_path, density
from clengine.formula.indices import flat_index
from clengine.system import incidence
from clengine.system.definition import Term
from clengine.system.parts import Quantity
from clengine.system.symbols import Array, shape_of


def signals(notation: Notation, array: Array) -> Iterator[tuple[Letter, Expr, list[Letter]]]:
    """An entry of a parameter, dE/d of it, and the range of entries for which that holds."""
    system, element = notation.system, sums.element_of(notation, array)
    quantity, term = system.quantities[array.name], element.term
    if not quantity.axes:
        whole = (sums.total(notation, each, density(each).diff(array)) for each in system.terms)
        signal = sympy.Add(*whole) + _elsewhere(element, quantity)
        yield element.parameter(array), signal, []
        return
    if element.as_ends and _elsewhere(Element.at(notation, term, {}, {}), quantity) != 0:
        # What its uses share is the number of an edge.
        element = Element.at(notation, term, {}, {})
    found = incidence.elements(term, system.path, is_inner=term.is_summed(array))
    element = replace(element, incidence=found)
    ranges = replace(element, term=replace(term, diagonal=False)).ranges(quantity.axes)
    signal = _in_own_terms(element, quantity) + _elsewhere(element, quantity)
    yield element.parameter(array), signal, [each for each in ranges if each != DELAY]
    if term.diagonal:
        first = quantity.axes[0]
        alone = replace(element, letters=dict.fromkeys(quantity.axes, element.letters[first]))
        signal = _in_own_terms(alone, quantity) + _elsewhere(alone, quantity)
        yield alone.parameter(array), signal / 2, alone.ranges([first])


def _in_own_terms(element: Element, quantity: Quantity) -> Expr:
    notation, array = element.notation, Array(quantity.name)
    formula = sympy.S.Zero
    for term in notation.system.terms:  # a gain is in several
        group, signal = notation.system.groups[term.groups[0]], density(term).diff(array)
        if group.root and quantity.name == f"{group.root}_gain":
            signal *= phrase("[#]", "[#]", member("i", notation.sets[group.name]))
        formula += signal
    return _over_other_axes(element, quantity, formula) if formula != 0 else formula


def _over_other_axes(element: Element, quantity: Quantity, formula: Expr) -> Expr:
    lacking = [axis for axis in element.incidence.over if axis not in quantity.axes]
    signal = summed(
        element.ranges(lacking) if lacking else [], element.condition * element(formula)
    )
    return along_path(element.notation, element.term, signal)


def _elsewhere(home: Element, quantity: Quantity) -> Expr:
    """From fields, and from the terms of parameters that are the same as this one."""
    notation, total = home.notation, sympy.S.Zero
    if home.as_ends and quantity.axes:  # then it has no other use
        return total
    entry = tuple(home.letters[axis] for axis in quantity.axes)
    for use in notation.system.uses_of(quantity):
        factor = notation(use.same_as.diff(Array(quantity.name))) if use.same_as else 1
        axes = [dict(use.renamed).get(axis, axis) for axis in quantity.axes]
        for k, image in enumerate(_mirror_images(home.term, entry)):
            given = dict(zip(axes, image, strict=True))
            total += factor * _in_fields(notation, use, given, home.sets)
            if not use.same_as:
                continue
            for term in notation.system.terms:
                # A term with mirrors counts an entry and its images as one.
                if term.energy.has(Array(use.name)) and not (term.mirrors and k):
                    total += factor * _in_term(notation, term, use, given, home.sets)
    return total


def _mirror_images(term: Term, entry: tuple[Expr, ...]) -> list[tuple[Expr, ...]]:
    """The entries that are one number with this one, which comes first."""
    if not (term.mirrors and entry):
        return [entry]
    letters = dict(zip(term.axes, entry, strict=True))
    return [tuple(index.xreplace(letters) for index in image) for image in term.mirror_images]


def _in_term(notation: Notation, term: Term, use: Quantity, given: dict, sets: Sets) -> Expr:
    array = Array(use.name)
    if not use.axes:
        return sums.total(notation, term, density(term).diff(array))
    found = incidence.elements(term, notation.system.path, is_inner=term.is_summed(array))
    element = replace(Element.at(notation, term, given, sets), incidence=found)
    return _over_other_axes(element, use, density(term).diff(array))


def _in_fields(notation: Notation, use: Quantity, given: dict, sets: Sets) -> Expr:
    system, array = notation.system, Array(use.name)
    names = [name for name in chain.in_energy(system) if array in system.fields[name].arrays]

    signals = (
        along_path(notation, system.fields[n].term, _in_field(notation, n, use, given, sets))
        for n in names
    )
    return sympy.Add(*signals)


def _in_field(notation: Notation, name: str, use: Quantity, given: dict, sets: Sets) -> Expr:
    array, field = Array(use.name), notation.system.fields[name]
    if name == use.name:  # a formula names the parameter
        entry = tuple(given[axis] for axis in use.axes)
        spot = Spot(flat_index(entry, shape_of(use.axes)), sets, entry)
        return chain.written_out(notation, name, spot)
    element = replace(Element.at(notation, sums.term_of(notation, name), given, sets), field=name)
    slope = chain.passed_back(element, array)
    ranges = element.ranges([axis for axis in field.term.axes if axis not in given])
    signal = summed(ranges, element.needed_condition(slope) * element(slope))
    if field.offset.has(array):
        ranges = element.ranges([axis for axis in field.axes if axis not in given])
        signal += summed(ranges, element(ADJOINT * field.offset.diff(array)))
    return signal
