"""The energy of a view, its slopes and its learning signals, as sums over frames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.frames import Frame, elements, frames, multiplicity
from clengine.plan.ir import symbols_in
from clengine.plan.network import Activity, Network, View, stored_axes
from clengine.system.derive import is_separable, products
from clengine.system.parts import Quantity, Structure, Term
from clengine.system.symbols import BETA, INTEGRAL, TARGET, TIME, Array, Axis, V, Variable, X, leg

Operator = Callable[[Expr, Variable], Expr]
"""Turns a term's formula into another, such as its slope, given the variable of the own leg."""


def surroundings(
    network: Network, view: View, group: str, at: Mapping[Axis, Expr]
) -> Iterator[tuple[Term, Frame, Expr]]:
    """Each frame around a unit of `group`, with its formula. `at` may fix the unit or point."""
    system = network.system
    unit = system.groups[group].axis
    point = system.path.axis if system.path else None
    for term in system.terms:
        formula = term.energy.xreplace({BETA: view.beta})
        if group not in term.groups or formula == 0:
            continue
        others = list(term.groups)
        others.remove(group)
        # A field from units that stand still is computed for all units at once, and so hoisted.
        still = not any(view.seen[name].changing for name in others)
        whole = bool(others) and still and is_separable(formula, len(term.groups))
        here = (unit, point) if whole else (at.get(unit, unit), point and at.get(point, point))
        for frame in frames(network, term, formula, group, *here):
            yield term, frame, formula.xreplace(frame.merged)


def local(
    network: Network,
    view: View,
    group: str,
    operator: Operator,
    own: Activity | None = None,
    at: Mapping[Axis, Expr] | None = None,
) -> Expr:
    """The sum of `operator` over everything that touches each unit, per unit of path time."""
    parts = [
        contract(network, view, term, frame, operator(formula, leg(frame.own)), own)
        for term, frame, formula in surroundings(network, view, group, at or {})
    ]
    return sympy.Add(*(part / network.path_dt for sums in parts for part in sums)).xreplace(
        at or {}
    )


def contract(
    network: Network,
    view: View,
    term: Term,
    frame: Frame,
    formula: Expr,
    own: Activity | None = None,
) -> list[Expr]:
    """The summands of `formula` over a frame."""
    return [
        network.script.total(product, frame.over, frame.span)
        for product in placed(network, view, term, frame, formula, own)
    ]


def placed(
    network: Network,
    view: View,
    term: Term,
    frame: Frame,
    formula: Expr,
    own: Activity | None = None,
) -> list[Expr]:
    """`formula` for one element of a frame, weighted, as products of entries of buffers."""
    system = network.system
    activities = [view.seen[name] for name in term.groups]
    activities[frame.own] = own or activities[frame.own]
    where = [
        dict(zip(system.state_axes(name)[::-1], (unit, point), strict=False))
        for name, unit, point in zip(term.groups, frame.units, frame.points, strict=True)
    ]
    meanings = {leg(k): activity.v.xreplace(where[k]) for k, activity in enumerate(activities)}
    entry = dict(zip(term.axes, frame.entry, strict=True))
    meanings |= {a: network.resolve(a, view).xreplace(entry) for a in formula.atoms(Array)}
    if system.path:
        meanings[TIME] = frame.points[0] * system.path.dt
    if term.structure is Structure.SITE:
        meanings[X] = activities[0].x.xreplace(where[0])
        integral = system.groups[term.groups[0]].activation.integral
        formula = formula.xreplace({INTEGRAL: integral})
        if formula.has(TARGET):
            meanings[TARGET] = view.targets[term.groups[0]].xreplace(where[0])
    if term.structure in (Structure.SITE, Structure.LINK):
        summands = [formula]
    else:
        summands = [
            _with_features(network, p, activities, where) for p in products(formula, len(where))
        ]
    bound = (network.resolve(summand.xreplace(meanings)) for summand in summands)
    return [frame.weight * Where(frame.mask, summand, 0) for summand in bound if summand != 0]


def _variables(formula: Expr) -> set[Expr]:
    return {symbol for symbol in symbols_in(formula) if isinstance(symbol, Variable | Array)}


def _with_features(
    network: Network, product: Expr, activities: list[Activity], where: list[dict]
) -> Expr:
    """Each function of one leg is computed once per unit, and then only looked up."""
    factors = list(sympy.Mul.make_args(product))
    for k, activity in enumerate(activities):
        mine = [f for f in factors if _variables(f) == {leg(k)}]
        if mine and not activity.changing:
            feature = network.resolve(sympy.Mul(*mine).xreplace({leg(k): activity.v}))
            kept = network.script.keep("feature", feature).xreplace(where[k])
            factors = [f for f in factors if f not in mine] + [kept]
    return sympy.Mul(*factors)


def energy(
    network: Network, view: View, formula_of: Callable[[Term], Expr] = lambda term: term.energy
) -> Expr:
    """The sum of every term over all its elements."""
    system = network.system
    order = sorted(system.groups, key=lambda name: not system.groups[name].is_input)
    by_group: dict[str, Expr] = {}
    for term in system.terms:
        formula = formula_of(term).xreplace({BETA: view.beta})
        # Seen from the side of a free group, the sums are the fields that its motion has needed.
        group = max(term.groups, key=order.index)
        *point, unit = system.state_axes(group)
        for frame in frames(network, term, formula, group, unit, point[0] if point else None):
            if frame.share != 0:
                sums = contract(network, view, term, frame, formula.xreplace(frame.merged))
                by_group[group] = by_group.get(group, 0) + frame.share * sympy.Add(*sums)
    return _summed(network, "energy", by_group)


def loss(network: Network, view: View) -> Expr:
    system = network.system
    weight = network.point_weight(system.path and system.path.axis)
    by_group = {}
    for name, target in view.targets.items():
        formula = system.groups[name].loss
        assert formula is not None
        by_group[name] = weight * formula.xreplace({V: view.seen[name].v, TARGET: target})
    return _summed(network, "loss", by_group)


def _summed(network: Network, label: str, by_group: dict[str, Expr]) -> Expr:
    sums = (
        network.script.reduce(label, value, network.system.state_axes(name))
        for name, value in by_group.items()
    )
    return sympy.Add(*sums)


def gradient(
    network: Network,
    quantity: Quantity,
    weighted: Sequence[tuple[Expr, View]],
    batch: tuple[Axis, ...] = (),
) -> Expr:
    """The sum of `weight * dE/dθ` over the views and the batch, for each entry of a quantity."""
    script, symbol = network.script, Array(quantity.name)
    if not quantity.axes:
        signals = (
            w * energy(network, view, lambda t: t.energy.diff(symbol)) for w, view in weighted
        )
        return script.reduce("gradient", sympy.Add(*signals), batch)
    axes = stored_axes(network.system, quantity)
    total = sympy.S.Zero
    for term in (term for term in network.system.terms if term.energy.has(symbol)):
        frame = elements(network, term)
        summands = []
        for weight, view in weighted:
            signal = term.energy.xreplace({BETA: view.beta}).diff(symbol)
            unsummed = replace(frame, over=())
            summands += [
                weight * product for product in placed(network, view, term, unsummed, signal)
            ]
        total += multiplicity(term) * _outer_products(network, summands, axes, batch + frame.over)
    return total


def _outer_products(
    network: Network, summands: list[Expr], axes: tuple[Axis, ...], over: tuple[Axis, ...]
) -> Expr:
    """Phases that share a factor, as they share a held input, make one outer product."""
    script = network.script
    if len(axes) == 1:
        return script.reduce("gradient", sympy.Add(*summands), over, axes=axes)
    rows: dict[Expr, Expr] = {}
    for summand in summands:
        row, column = summand.as_independent(*axes[:-1], as_Add=False)[::-1]
        rows[row] = rows.get(row, 0) + column
    along_rows = script.reduce("gradient", rows.pop(sympy.S.One, sympy.S.Zero), over)
    crossed = sympy.Add(*(row * script.keep("signal", column) for row, column in rows.items()))
    return along_rows + script.reduce("gradient", crossed, over, axes=axes)
