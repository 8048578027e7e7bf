"""The structures: for a given unit, which elements of a term it takes part in."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import sympy
from sympy import Expr, Rational

from clengine.formula.functions import Where
from clengine.plan.ir import Counter, Span
from clengine.plan.lowering import Edges, Lowering
from clengine.system.derive import is_separable
from clengine.system.parts import Structure, Term
from clengine.system.symbols import Array, Axis, leg, twin

NEARBY_ROWS = 2048


@dataclass(frozen=True)
class Frame:
    """A sum over elements of a term, as seen from the unit on the leg `own`."""

    own: int
    units: tuple[Expr, ...]
    points: tuple[Expr | None, ...]
    """With `units`, where each leg stands."""
    entry: tuple[Expr, ...]
    """The index of the parameters."""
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
    return AROUND[term.structure](lowering, term, formula, group, unit, point)


def elements(lowering: Lowering, term: Term) -> Frame:
    """One element for each entry of the parameters, summed over the path."""
    path = lowering.system.path
    point, over = (path.axis, (path.axis,)) if path else (None, ())
    frame = Frame(
        0, term.axes, (point,) * len(term.groups), term.axes, lowering.point_weight(point)
    )
    if term.structure is Structure.EDGES:
        (edge,) = term.axes
        ends = [
            lowering.table(f"{term.name}:end{k}", edge.size, lambda e, k=k: e[term.name][:, k])  # type: ignore[misc]
            for k in range(len(term.groups))
        ]
        frame = replace(frame, units=tuple(end.at(edge) for end in ends))
    elif term.structure is Structure.DELAY:
        delay, *units = term.axes
        points = (point, _shifted(lowering, point, -delay - 1))
        frame = replace(frame, units=tuple(units), points=points, weight=sympy.S.One)
    elif term.structure is Structure.LINK:
        frame = _link(lowering, term, sympy.S.Zero, "", term.axes[0], point)[0]
    return replace(frame, over=over)


def multiplicity(term: Term) -> Expr:
    """What the derivative of one element counts for in a parameter that is stored mirrored."""
    if term.repeats == 1:
        return sympy.S.One
    if term.structure is Structure.DELAY:
        delay, i, j = term.axes
        return Where((i - j) ** 2 + (2 * delay - delay.size + 1) ** 2, 1, Rational(1, 2))
    return Where(_distinct(term, term.axes), 1, Rational(int(term.diagonal), 2))


def _distinct(term: Term, units: tuple[Expr, ...]) -> Expr:
    pairs = itertools.combinations(zip(term.groups, units, strict=True), 2)
    return sympy.Mul(*(i - j for (a, i), (b, j) in pairs if a == b))


def _shifted(lowering: Lowering, point: Expr, by: Expr) -> Expr:
    assert lowering.system.path
    return sympy.Mod(point + by, lowering.system.path.axis.size, evaluate=False)


def _site(
    lowering: Lowering, term: Term, formula: Expr, group: str, unit: Expr, point: Expr | None
) -> list[Frame]:
    return [Frame(0, (unit,), (point,), (unit,), lowering.point_weight(point))]


def _dense(
    lowering: Lowering, term: Term, formula: Expr, group: str, unit: Expr, point: Expr | None
) -> list[Frame]:
    mine = [k for k, name in enumerate(term.groups) if name == group]
    # The array is symmetric, so pick the leg that makes the inner loop run along its rows.
    own = mine[0] if isinstance(unit, Counter) else mine[-1]
    units = list(term.axes)
    for copy, k in enumerate((k for k in mine if k != own), 1):
        units[k] = twin(term.axes[mine[0]], copy)
    units[own] = unit
    weight = lowering.point_weight(point)
    frame = Frame(
        own,
        tuple(units),
        (point,) * len(units),
        tuple(units),
        weight * len(mine) / term.repeats,
        over=tuple(axis for k, axis in enumerate(units) if k != own),
        share=Rational(1, len(mine)),
    )
    if term.repeats == 1:
        return [frame]
    quantities = lowering.system.quantities
    zeros = {a: sympy.S.Zero for a in formula.atoms(Array) if quantities[a.name].axes}
    # Only then does the formula have a value for a unit with itself, where the arrays hold 0.
    separable = is_separable(formula, len(units)) and (not zeros or formula.is_polynomial(*zeros))
    if separable and not term.diagonal and formula.xreplace(zeros) == 0:
        return [frame]
    alone = replace(frame, units=(unit, unit), entry=(unit, unit), over=())
    # Taking the unit's own pair away afterwards lets the sum be shared between all units.
    found = [frame, replace(alone, weight=-weight)]
    if not separable or len(units) > 2:
        found = [replace(frame, mask=_distinct(term, frame.units))]
    if term.diagonal:
        merged = {leg(1 - own): leg(own)}
        found.append(replace(alone, weight=weight / 2, share=sympy.S.One, merged=merged))
    return found


def _edges(
    lowering: Lowering, term: Term, formula: Expr, group: str, unit: Expr, point: Expr | None
) -> list[Frame]:
    legs, size = len(term.groups), lowering.system.groups[group].axis.size
    mine = [k for k, name in enumerate(term.groups) if name == group]
    both_ways = legs == len(mine) == 2 and term.symmetric
    found = []
    for own in mine[:1] if both_ways else mine:
        name = f"{term.name}:by{own}"
        entry = Axis(name, term.axes[0].size * (1 + both_ways))
        column = _incidence(term.name, own, both_ways, size)
        offsets = lowering.table(f"{name}:offsets", size + 1, column("offsets"))
        order = [lowering.table(f"{name}:{key}", size, column(key)) for key in ("rows", "places")]
        ends = [lowering.table(f"{name}:{k}", entry.size, column(k)) for k in range(legs)]
        frame = Frame(
            own,
            tuple(unit if k == own else end.at(entry) for k, end in enumerate(ends)),
            (point,) * legs,
            (lowering.table(f"{name}:edge", entry.size, column("edge")).at(entry),),
            lowering.point_weight(point),
            over=(entry,),
            span=Span(offsets, order[0], order[1], ends[own], unit),
            share=Rational(int(own == mine[0]), 1 + both_ways),
        )
        found.append(frame)
    return found


def _incidence(term: str, own: int, both_ways: bool, size: int) -> Callable:
    """The columns of a term's edge list, grouped by the unit on one leg."""
    last: list = [None, None]

    def columns(edges: Edges) -> dict:
        if last[0] is not edges[term]:
            listed = np.vstack([edges[term], edges[term][:, ::-1]]) if both_ways else edges[term]
            degrees = np.bincount(listed[:, own], minlength=size)
            # Rows of one length stand together, so the processor foresees where each ends.
            rows = np.lexsort([degrees, np.arange(size) // NEARBY_ROWS])
            places = rows.argsort()
            order = np.argsort(places[listed[:, own]] * len(listed) + np.arange(len(listed)))
            found = {"rows": rows, "places": places, "edge": order % len(edges[term])}
            found["offsets"] = np.append(0, np.cumsum(degrees[rows]))
            last[:] = edges[term], found | dict(enumerate(listed[order].T))
        return last[1]

    return lambda key: lambda edges: columns(edges)[key]


def _delay(
    lowering: Lowering, term: Term, formula: Expr, group: str, unit: Expr, point: Expr | None
) -> list[Frame]:
    delay, i, j = term.axes
    one, share = sympy.S.One, Rational(1, term.repeats)
    if term.groups[1] != group:
        points = (point, _shifted(lowering, point, -delay - 1))
        return [Frame(0, (unit, j), points, (delay, unit, j), one, (delay, j))]
    if term.repeats > 1:
        i = j  # the second axis over these units, as the first is taken by `unit`
    points = (_shifted(lowering, point, delay + 1), point)
    return [Frame(1, (i, unit), points, (delay, i, unit), one, (delay, i), share=share)]


def _projection(
    lowering: Lowering, term: Term, formula: Expr, group: str, unit: Expr, point: Expr | None
) -> list[Frame]:
    own, weight = term.groups.index(group), lowering.point_weight(point)
    units = (term.axes[0], unit) if own else (unit, term.axes[1])
    return [Frame(own, units, (point, point), units, weight, over=() if own else term.axes[1:])]


def _link(
    lowering: Lowering, term: Term, formula: Expr, group: str, unit: Expr, point: Expr | None
) -> list[Frame]:
    path = lowering.system.path
    assert path
    if path.ends == "periodic":
        after = lowering.by_point("after", point, lambda k: np.roll(k, -1))
        before = lowering.by_point("before", point, lambda k: np.roll(k, 1))
        masks = sympy.S.One, sympy.S.One
    else:
        after = lowering.by_point("after", point, lambda k: np.minimum(k + 1, k[-1]))
        before = lowering.by_point("before", point, lambda k: np.maximum(k - 1, 0))
        masks = after - point, point - before
    ahead = Frame(0, (unit, unit), (point, after), (unit,), path.dt, mask=masks[0])
    behind = replace(ahead, own=1, points=(before, point), mask=masks[1], share=sympy.S.Zero)
    return [ahead, behind]


AROUND = {
    Structure.SITE: _site,
    Structure.DENSE: _dense,
    Structure.EDGES: _edges,
    Structure.DELAY: _delay,
    Structure.PROJECTION: _projection,
    Structure.LINK: _link,
}
