"""The elements of a term around one unit, as entries of buffers.

A **frame** is one sum in the slope of a unit:

    dE/dv[unit] = Σ_frames  weight · Σ_over  mask · d energy / d v_own

`system/incidence.py` has solved for the indices. Here they are kept within their arrays, tables are
sorted by unit, and a unit's pair with itself is left out.
"""

import math
import operator
from dataclasses import dataclass, field, replace

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.formula.indices import Edges, Lookup, clamped
from clengine.plan.calculus.lowering import Lowering
from clengine.plan.ir.statements import Counter, Span
from clengine.system import incidence
from clengine.system.definition import Term
from clengine.system.derive import is_separable
from clengine.system.incidence import Incidence
from clengine.system.symbols import POINT_WEIGHT, Array, Axis, leg, shift, twin

NEARBY_ROWS = 2048


@dataclass(frozen=True)
class Frame:
    """A sum over elements of a term, as seen from the unit on the leg `own`."""

    own: int
    units: tuple[Expr, ...]
    points: tuple[Expr | None, ...]
    """With `units`, where each leg stands."""
    values: dict[Expr, Expr]
    """Of the term's axes and of the path's. They index the parameters."""
    weight: Expr
    over: tuple[Axis, ...] = ()
    span: Span | None = None
    mask: Expr = sympy.S.One
    """0 for elements that do not count."""
    share: Expr = sympy.S.One
    """Its part in the energy, when the frames of all units of its group are added."""
    merged: dict[Expr, Expr] = field(default_factory=dict)
    """Other legs that stand on the very same unit."""
    component: Expr | None = None
    """The one that the plain symbol of the own leg stands for."""


def frames(
    lowering: Lowering, term: Term, formula: Expr, group: str, unit: Expr, point: Expr | None
) -> list[Frame]:
    """The frames whose slopes add up to that of `formula` for one unit."""
    system, found = lowering.system, []
    # Of legs that are alike, take the one that makes the inner loop run along an array's rows.
    for side in incidence.sides(term, group, prefers_first=isinstance(unit, Counter)):
        around = incidence.around(term, system.path, side.own)
        meanings: dict[Expr, Expr] = {incidence.unit_axis(term, side.own): unit}
        if system.path:
            meanings[incidence.point_axis(system.path)] = point
        # The group's own axis stands for the unit, so the other legs on it take further ones.
        twins = [a for a in around.over if term.owner_of(a) == group]
        meanings |= {a: twin(system.groups[group].axis, copy) for copy, a in enumerate(twins, 1)}
        over, span = tuple(meanings.get(axis, axis) for axis in around.over), None
        if around.listed:
            span, entry, sorted_tables = sorted_by_unit(lowering, term, side.own, unit)
            meanings |= sorted_tables
            over = (
                entry,
                *(a for a, was in zip(over, around.over, strict=True) if was != around.listed.axis),
            )
        frame = _lowered(lowering, term, around, meanings)
        units = (*frame.units[: side.own], unit, *frame.units[side.own + 1 :])
        frame = replace(frame, units=units, over=over, span=span, share=side.share)
        frame = replace(frame, weight=frame.weight * side.weight)
        found += _of_distinct_units(lowering, term, formula, frame) if term.distinct else [frame]
    return found


def elements(lowering: Lowering, term: Term, is_inner: bool = False) -> Frame:
    """All of them, over the term's own axes. With `is_inner`, each summand of its `Drive` too."""
    return _lowered(lowering, term, incidence.elements(term, lowering.system.path, is_inner), {})


def _lowered(lowering: Lowering, term: Term, found: Incidence, meanings: dict[Expr, Expr]) -> Frame:
    path = lowering.system.path
    tables = {
        lookup: lowering.table(f"{term.name}:end{k}", lookup.axis.size, lookup.table.read).at(
            lookup.axis
        )
        for k, lookup in _lookups(term).items()
        if lookup not in meanings
    }
    meanings = {lookup: entry.xreplace(meanings) for lookup, entry in tables.items()} | meanings

    def inside(index: Expr, size: int) -> Expr:
        return clamped(index, size).xreplace(meanings)

    units = tuple(
        sympy.Add(
            *(
                inside(index, size) * math.prod(access.shape[k + 1 :])
                for k, (index, size) in enumerate(zip(indices, access.shape, strict=True))
            )
        )
        for access, indices in zip(term.legs, found.indices, strict=True)
    )
    values = {axis: inside(value, axis.size) for axis, value in found.values.items()}
    points: tuple[Expr | None, ...] = (None,) * len(units)
    weight = sympy.S.One
    if path:
        points = tuple(inside(point, path.axis.size) for point in found.points)
        weight = term.measure
        if weight == POINT_WEIGHT:
            weight = lowering.point_weight(values[path.axis])
    mask = found.condition.xreplace(meanings)
    return Frame(found.own or 0, units, points, values, weight, found.over, mask=mask)


def multiplicity(term: Term) -> Expr:
    """What the derivative of one element counts for in a parameter that is stored mirrored."""
    is_apart = term.axes[0] - term.axes[1] if term.is_ordered else sympy.S.One
    for mirror in term.mirrors:
        gap = term.axes[mirror.swapped[0]] - term.axes[mirror.swapped[1]]
        if mirror.reversed is not None:
            axis = term.axes[mirror.reversed]
            gap = gap**2 + (2 * axis - axis.size + 1) ** 2
        is_apart *= gap
    return Where(is_apart, 1, 0 if term.skips_self_pairs else sympy.S.Half)


def _of_distinct_units(lowering: Lowering, term: Term, formula: Expr, frame: Frame) -> list[Frame]:
    """`frame` without the elements that join a unit to itself, or with them at half weight."""
    quantities, unit = lowering.system.quantities, frame.units[frame.own]
    zeros = {a: sympy.S.Zero for a in formula.atoms(Array) if quantities[a.name].axes}
    # Only then does the formula have a value for a unit with itself, where the arrays hold 0.
    separable = is_separable(formula, len(term.legs)) and (
        not zeros or formula.is_polynomial(*zeros)
    )
    if separable and not term.diagonal and formula.xreplace(zeros) == 0:
        return [frame]
    alone = replace(
        frame, units=(unit, unit), values=frame.values | dict.fromkeys(term.axes, unit), over=()
    )
    # Taking the unit's own pair away afterwards lets the sum be shared between all units.
    found = [frame, replace(alone, weight=-frame.weight)]
    if not separable or len(term.legs) > 2:
        gaps = (frame.units[a] - frame.units[b] for a, b in term.distinct)
        found = [replace(frame, mask=sympy.Mul(*gaps))]
    if term.diagonal:
        other, own = leg(1 - frame.own), leg(frame.own)
        parts_of = lowering.system.groups[term.groups[0]].components_of
        others, owns = (parts_of(v) + parts_of(shift(v)) for v in (other, own))
        merged = dict(zip(others, owns, strict=True))
        found.append(replace(alone, weight=frame.weight / 2, share=sympy.S.One, merged=merged))
    return found


def _lookups(term: Term) -> dict[int, Lookup]:
    """By leg."""
    firsts = (access.indices[0] for access in term.legs)
    return {k: index for k, index in enumerate(firsts) if isinstance(index, Lookup)}


def sorted_by_unit(
    lowering: Lowering, term: Term, own: int, unit: Expr
) -> tuple[Span, Axis, dict[Expr, Expr]]:
    """A list sorted by the unit on one leg: that unit's part, the new axis, and the new tables."""
    axis, size = _lookups(term)[own].axis, math.prod(term.legs[own].shape)
    lookups = {k: lookup for k, lookup in _lookups(term).items() if lookup.axis == axis}
    name = f"{term.name}:by{own}"
    entry = Axis(name, 2 * axis.size if term.is_undirected else axis.size)
    order = _Order(term, lookups, own, size)

    def table(key: str | int, length: int) -> Expr:
        return lowering.table(f"{name}:{key}", length, lambda edges: order.of(edges)[key])

    ends = {k: table(k, entry.size) for k in lookups}
    span = Span(
        table("offsets", size + 1), table("rows", size), table("places", size), ends[own], unit
    )
    meanings = {lookup: ends[k].at(entry) for k, lookup in lookups.items()}
    return span, entry, meanings | {axis: table("edge", entry.size).at(entry)}


class _Order:
    """The tables of a `Span`, and the columns of the list in its order. They are made together."""

    def __init__(self, term: Term, lookups: dict[int, Lookup], own: int, size: int) -> None:
        self.term, self.lookups, self.own, self.size = term, lookups, own, size
        self._last: tuple[list[np.ndarray | None], dict[str | int, np.ndarray]] | None = None

    def of(self, edges: Edges) -> dict[str | int, np.ndarray]:
        # A field's list may belong to a term, so it is known by the tables that are read.
        lists, last = [edges.get(each.table.name) for each in self.lookups.values()], self._last
        if last is None or not all(map(operator.is_, lists, last[0])):
            last = self._last = lists, self._sorted(edges)
        return last[1]

    def _sorted(self, edges: Edges) -> dict[str | int, np.ndarray]:
        ends = {k: lookup.table.read(edges) for k, lookup in self.lookups.items()}
        count = len(ends[self.own])
        if self.term.is_undirected:
            ends = {k: np.concatenate([ends[k], ends[1 - k]]) for k in ends}
        owners = ends[self.own]
        degrees = np.bincount(owners, minlength=self.size)
        # Rows of one length stand together, so the processor foresees where each ends.
        rows = np.lexsort([degrees, np.arange(self.size) // NEARBY_ROWS])
        places = rows.argsort()
        order = np.argsort(places[owners] * len(owners) + np.arange(len(owners)))
        offsets = np.append(0, np.cumsum(degrees[rows]))
        tables: dict[str | int, np.ndarray] = {k: column[order] for k, column in ends.items()}
        return tables | {"rows": rows, "places": places, "offsets": offsets, "edge": order % count}
