"""The sections on what there is: the units, the energy, and the meaning of each letter."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from clengine.analysis.explain import stated, sums
from clengine.analysis.explain.document import (
    Block,
    Equation,
    Heading,
    Line,
    Name,
    Table,
    counted,
    enumerated,
    joined,
    say,
)
from clengine.analysis.explain.letters import Letter, Rank, listed, summed
from clengine.analysis.explain.notation import (
    DELAY,
    ENERGY,
    TEACHING,
    TIME,
    UNIT,
    Notation,
    T,
    U,
    V,
)
from clengine.analysis.explain.printer import TEXT, as_letter
from clengine.formula.functions import exact
from clengine.formula.indices import Table as IndexTable
from clengine.plugin.values import Normal, Uniform
from clengine.system import symbols
from clengine.system.definition import Term
from clengine.system.derive import drives_in
from clengine.system.distances import Distances
from clengine.system.parts import Group
from clengine.system.symbols import PATH_DT, Array, Component, Number, Schedule, X
from clengine.system.terms import instances
from clengine.system.values import Source

MOST_LISTED = 8
LONGEST_SUM = 76


def units(notation: Notation) -> Iterator[Block]:
    system = notation.system
    yield Heading("Units")
    rows = [
        [notation.sets[name], Name(name), group.axis.size, _role(notation, group)]
        for name, group in system.groups.items()
        if not group.field
    ]
    yield Table(["set", "group", "units", "what they do"], rows)
    line = say("Unit {} has the state {} and the activity {}.", Letter("i", "i"), U("i"), V("i"))
    if any(group.has_target for group in system.groups.values()):
        line = say("{} Its target is {}, and {} is the teaching strength.", line, T("i"), TEACHING)
    if (width := max(group.width for group in system.groups.values())) > 1:
        line = say("{} A vector has the {} components {}.", line, width, V("i", component="a"))
    yield line
    yield from _shapes(notation)
    if system.path:
        yield _path(notation)


def _shapes(notation: Notation) -> Iterator[Block]:
    system = notation.system
    terms = [*system.terms, *(system.fields[name].term for name in notation.fields)]
    counts = {len(access.shape) for term in terms for access in term.legs}
    counts |= {len(system.fields[name].axes) for name in notation.fields}
    places = [say("({})", listed(list(notation.coordinates(n)))) for n in sorted(counts - {1})]
    if places:
        yield say(
            "In an array with a shape, {} counts row by row, and stands at {}.",
            *(UNIT, joined(places, " or ")),
        )


def _role(notation: Notation, group: Group) -> Line:
    parts: list[Any] = [joined(group.layout, " by ")] if group.layout[1:] else []
    if group.root:
        parts.append(say("part of {}: {}", notation.sets[group.root], _listed(group.units)))
    if group.is_input:
        parts.append("held at the input")
    elif not group.root:
        activity = group.activation.function.xreplace({X: group.gain * U("i", rank=Rank.STATE)})
        parts.append(say("{} = {}", V("i"), notation(activity)))
    if group.component and not group.root:
        parts.append("vectors")
    if group.has_target:
        parts.append("given a target")
    return joined(parts, "; ")


def _listed(numbers: Any, unit: Expr = 1) -> Line:
    shown = [unit * exact(number) for number in numbers[:MOST_LISTED]]
    if len(numbers) <= MOST_LISTED:
        return joined(shown)
    if len(set(np.diff(numbers))) == 1:
        return joined([*shown[:2], "...", unit * exact(numbers[-1])])
    return joined([*shown, "..."])


def _path(notation: Notation) -> Line:
    path = notation.system.path
    assert path
    dt = notation.value(PATH_DT)
    times = _listed(range(path.axis.size), dt)
    line = say("Each state is a path over the {} times {} = {}.", path.axis.size, TIME, times)
    if path.ends == "periodic":
        line = say("{} The path is periodic: the last time is followed by the first.", line)
    else:
        line = say("{} An integral over {} is the trapezoid rule on each interval.", line, TIME)
    if notation.system.has_action:
        line = say(
            "{} {} is the difference quotient on the interval after {}, and {} the central second "
            "difference.",
            *(line, sums.SPEED("i", TIME), TIME, sums.ACCELERATION("i", TIME)),
        )
    if any(axis.name == "delay" for term in notation.system.terms for axis in term.axes):
        line = say("{} The delay {} runs from 0 to {}.", line, DELAY, path.axis.size - 2)
    return line


def energy(notation: Notation) -> Iterator[Block]:
    terms = notation.system.terms
    yield Heading("Energy")
    if rows := [(_of_term(notation, term), Name(term.name)) for term in terms if term.work == 0]:
        yield Equation(ENERGY, rows)
    yield from stated.no_energy(notation)
    for term in terms:
        element = sums.Element.of(notation, term)
        drives = drives_in(term.formula)
        if len(drives) > 1:  # its components, which are written as one vector
            parts = drives[0].atoms(Component)
            vector = {part: Component(part.name, None) for part in parts}
            if len({part.place for part in parts}) == 1:
                drives = [drives[0].xreplace(vector)]
        for drive in drives:
            total = summed(element.ranges(term.summed), element.summand_of_drive(drive))
            yield Equation.of(element.drive(drive.args[0]), total, listed(element.ranges()))
    for key, entry in notation.setup.spec.energy.items():
        for name, groups in instances(key, entry):
            if all(term.name != name for term in terms):
                held = notation.sets[groups[0]]
                yield say(
                    "{} adds no energy. It holds {} while {} is not 0.", Name(name), held, TEACHING
                )


def _of_term(notation: Notation, term: Term) -> Expr:
    """One sum, or one for each summand of its formula if that would be too long for a line."""
    formula = sums.density(term)
    whole = sums.total(notation, term, formula)
    if len(TEXT(whole)) <= LONGEST_SUM:
        return whole
    return sympy.Add(*(sums.total(notation, term, part) for part in sympy.Add.make_args(formula)))


def _has_brackets(blocks: Iterable[Block]) -> bool:
    rows = (row for block in blocks if isinstance(block, Equation) for row in block.rows)
    return any(re.search(r"(?<![\w\]}])\[", TEXT(formula)) for formula, _ in rows)


def legend(notation: Notation, others: Iterable[Block]) -> Iterator[Block]:
    """After every other section, as those bring in letters."""
    system, bindings, rows = notation.system, notation.bindings, []
    quantities = system.quantities
    names = {".".join(map(str, source.place)): name for name, source in bindings.parameters.items()}
    for name, letter in notation.edges.items():
        term = next(term for term in notation.system.terms if term.name == name)
        ends = enumerated(notation.sets[group] for group in term.groups)
        line = say("{} between {}", counted(term.axes[0].size, "edge"), ends)
        if term.is_undirected:
            line = say("{}; {} is one in either direction", line, Letter("{i,j}", r"\{i,j\}"))
        rows.append([letter, Name(name), line])
    for array in (symbol for symbol in list(notation.stems) if isinstance(symbol, Array)):
        _parameter(notation, array)  # imperfect hardware brings in letters too
    for symbol in notation.stems:
        if isinstance(symbol, Array):
            rows.append([_entry(notation, symbol), Name(symbol.name), _parameter(notation, symbol)])
        elif isinstance(symbol, Schedule):
            formula = notation(bindings.schedules[symbol])
            rows.append([notation(symbol), Name(f"{symbol.name}.schedule"), formula])
        else:
            name = names.get(symbol.name, symbol.name)
            rows.append([notation(symbol), Name(name), notation.value(symbol)])
    for table, stem in notation.tables.items():
        rows.append([stem(), *_table(table)])
    yield Heading("Symbols")
    if rows:
        yield Table(["symbol", "name", "value"], rows)
    if any(group.is_hidden and name in quantities for name, group in system.groups.items()):
        yield say("With a single index, a parameter is read row by row, or edge by edge.")
    formulas = [term.formula for term in system.terms]
    formulas += [quantity.update.formula for quantity in system.learned if quantity.update]
    formulas += [f for field in system.fields.values() for f in (*field.formulas, field.offset)]
    in_use = sympy.Tuple(*formulas).atoms(Number)
    for value in (0, 1):
        fixed = [n.name for n, x in notation.constants.items() if x == value and n in in_use]
        if found := [Name(names.get(name, name)) for name in fixed]:
            yield say("Fixed at {}, and written in: {}.", value, joined(found))
    if _has_brackets(others):
        yield say("A condition in square brackets is 1 where it holds, and 0 elsewhere.")


def _table(table: IndexTable) -> list[Any]:
    if table.entries:
        return ["a table", _listed(table.entries)]
    end = f"end {table.column + 1} of each edge"
    return [Name(f"{table.name}_{'ijklmnop'[table.column]}"), f"the unit at {end}"]


def _entry(notation: Notation, array: Array) -> Expr:
    return sums.element_of(notation, array).parameter(array)


def _parameter(notation: Notation, array: Array) -> Line:
    if tie := notation.bindings.ties.get(array.name):
        return say("the same as {}, edge by edge", Name(tie.target))
    quantity, source = notation.system.quantities[array.name], notation.bindings.sources[array.name]
    size = (
        joined(source.shape, " by ")
        if source.shape[1:]
        else counted(math.prod(source.shape), "number")
    )
    parts: list[Any] = [size]
    if source.symmetry and not (term := source.symmetry.term).distinct:
        mirror = as_letter(term.axes[0].size - 1 - DELAY)
        parts.append(say("equal to {}", notation.stem(array)("ji", mirror)))
    elif source.symmetry:
        parts.append("0 on its diagonal" if term.is_ordered else "symmetric")
    parts.append(
        say("learned, starting from {}" if quantity.learn else "fixed at {}", value_of(source))
    )
    if any(source.bounds):
        parts.append(limits(*(value_of(bound) if bound else None for bound in source.bounds)))
    for name, tie in notation.bindings.ties.items():
        if tie.target == array.name:
            how = " (transposed)" if tie.is_transposed else ""
            parts.append(say("also used as {}{}", Name(name), how))
    if quantity.effective:
        effective = sums.element_of(notation, array)(
            quantity.effective.xreplace({symbols.V: array})
        )
        return say(
            "{}. The energy and its derivatives have {} in its place", joined(parts), effective
        )
    return joined(parts)


def value_of(source: Source) -> Line:
    value = source.value
    if isinstance(value, Normal | Uniform):
        fan = {"fan_in": "fan-in", "fan_sum": "sum of fan-in and fan-out"}.get(value.scale or "")
        drawn = (
            say("normal draws of mean {} and std {}", value.mean, value.std)
            if isinstance(value, Normal)
            else say("uniform draws between {} and {}", value.low, value.high)
        )
        return say("{}{}", drawn, f" over the root of the {fan}" if fan else "")
    if isinstance(value, Distances):
        return say("the distances between the initial states")
    assert isinstance(value, float | np.ndarray)
    entries = np.ravel(value).astype(float)
    if np.ndim(value) < 2 and entries.size <= MOST_LISTED and np.isfinite(entries).all():
        return say("({})" if np.ndim(value) else "{}", _listed(entries))
    return say("given values between {} and {}", entries.min(), entries.max())


def constant(notation: Notation, symbol: Expr) -> Line:
    """An initial state or a bound."""
    if isinstance(symbol, Array):
        return value_of(notation.bindings.sources[symbol.name])
    return say("{}", notation.value(symbol))


def limits(low: Line | None, high: Line | None) -> Line:
    sides = [
        say(words, side) for words, side in (("below at {}", low), ("above at {}", high)) if side
    ]
    return say("clipped {}", joined(sides, " and "))
