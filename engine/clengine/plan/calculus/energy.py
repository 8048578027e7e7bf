"""The energy of a view, its slopes and its learning signals, as sums over frames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.formula.guards import masked
from clengine.plan.calculus.changes import Change, contract_change
from clengine.plan.calculus.frames import Frame, elements, frames, multiplicity
from clengine.plan.calculus.lowering import Activity, Lowering, View, stored_axes
from clengine.plan.calculus.placing import contract, placed
from clengine.plan.calculus.subsets import activity_of, membership, spread
from clengine.system.definition import Term
from clengine.system.derive import is_separable
from clengine.system.parts import Quantity
from clengine.system.symbols import BETA, INTEGRAL, TARGET, Array, Axis, Component, V, Variable, leg

Operator = Callable[[Expr, Variable], Expr]
"""Turns a term's formula into another, such as its slope, given the variable of the own leg."""
Fixed = Mapping[Axis, Expr]
"""The unit, the point or the component, where a statement is about just one."""


def surroundings(
    lowering: Lowering, view: View, group: str, at: Fixed
) -> Iterator[tuple[Term, Frame, Expr]]:
    """Each frame around a unit of `group`, with its formula.

    In that formula, the component that `at` names has the plain symbol of the own leg.
    """
    system = lowering.system
    unit, component = system.groups[group].axis, system.groups[group].component
    point = system.point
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
        for frame in frames(lowering, term, formula, group, *here):
            plain = dict(frame.merged)
            if component:
                frame = replace(frame, component=at[component])
                plain |= {
                    Component(v.name, int(at[component])): v for v in (leg(frame.own), INTEGRAL)
                }
            yield term, frame, formula.xreplace(plain)


def by_alias(lowering: Lowering, group: str, at: Fixed) -> Iterator[tuple[str, Fixed]]:
    """A group and its subsets, each with `at` in its own terms."""
    axis = lowering.system.groups[group].axis
    for alias in lowering.system.aliases(group):
        if alias.root and axis in at:
            yield alias.name, {**at, alias.axis: membership(lowering, alias)[1].xreplace(at)}
        else:
            yield alias.name, at


def sum_over_incident(
    lowering: Lowering,
    view: View,
    group: str,
    operator: Operator,
    own: Activity | None = None,
    at: Fixed | None = None,
) -> Expr:
    """The sum of `operator` over everything that touches each unit, per unit of path time."""
    system, at = lowering.system, at or {}
    if (component := system.groups[group].component) and component not in at:
        *others, total = (
            sum_over_incident(
                lowering, view, group, operator, own, {**at, component: sympy.Integer(k)}
            )
            for k in range(component.size)
        )
        for k, other in enumerate(others):
            total = Where(component - k, total, other)
        return total
    total = sympy.S.Zero
    for name, fixed in by_alias(lowering, group, at):
        alias = system.groups[name]
        mine = activity_of(lowering, alias, own) if own and alias.root else own
        sums = [
            part / lowering.path_dt
            for term, frame, formula in surroundings(lowering, view, name, fixed)
            for part in contract(
                lowering, view, term, frame, operator(formula, leg(frame.own)), mine
            )
        ]
        value = sympy.Add(*sums).xreplace(fixed)
        total += spread(lowering, alias, value, 0).xreplace(at) if alias.root else value
    return total


def energy(
    lowering: Lowering, view: View, formula_of: Callable[[Term], Expr] = lambda term: term.energy
) -> Expr:
    """The sum of every term over all its elements."""
    return _total(lowering, view.beta, formula_of, partial(contract, lowering, view))


def of_teachers(term: Term) -> Expr:
    return term.energy if term.energy.has(BETA) else sympy.S.Zero


def without_teachers(term: Term) -> Expr:
    return term.energy - of_teachers(term)


def energy_change(
    lowering: Lowering,
    before: View,
    after: View,
    formula_of: Callable[[Term], Expr] = lambda term: term.energy,
) -> Expr:
    """The energy `after` less that `before`, at the β of the latter.

    It is as accurate as the change of the state, however large the energy.
    """
    change = Change.between(lowering, before, after)
    return _total(lowering, after.beta, formula_of, partial(contract_change, lowering, change))


def _total(
    lowering: Lowering,
    beta: Expr,
    formula_of: Callable[[Term], Expr],
    sums_of: Callable[[Term, Frame, Expr], list[Expr]],
) -> Expr:
    system = lowering.system
    order = sorted(system.groups, key=lambda name: not system.groups[name].is_input)
    by_group: dict[str, Expr] = {}
    for term in system.terms:
        formula = formula_of(term).xreplace({BETA: beta})
        if formula == 0:
            continue
        # Seen from the side of a free group, the sums are the fields that its motion has needed.
        group = max((term.groups[k] for k in term.outer_legs), key=order.index)
        for frame in frames(
            lowering, term, formula, group, system.groups[group].axis, system.point
        ):
            if frame.share != 0:
                sums = sums_of(term, frame, formula.xreplace(frame.merged))
                by_group[group] = by_group.get(group, 0) + frame.share * sympy.Add(*sums)
    totals = (
        lowering.builder.reduce("energy", e, system.unit_axes(n)) for n, e in by_group.items()
    )
    return sympy.Add(*totals)


def loss(lowering: Lowering, view: View) -> Expr:
    system, total = lowering.system, sympy.S.Zero
    weight = lowering.point_weight(system.point)
    own = {term for name in view.targets for term in system.groups[name].loss_terms}
    if own:
        total = energy(
            lowering, view, lambda t: t.energy.diff(BETA) if t.name in own else sympy.S.Zero
        )
    for name, target in view.targets.items():
        group, meanings = system.groups[name], {V: view.seen[name].v, TARGET: target}
        if group.loss_terms:
            continue
        assert group.loss is not None
        meanings |= {
            part: meanings[Variable(part.name)].xreplace(
                {group.component: sympy.Integer(part.place)}
            )
            for part in group.loss.atoms(Component)
        }
        each = weight * masked(group.loss).xreplace(meanings)
        total += lowering.builder.reduce("loss", each, system.unit_axes(name))
    return total


def gradient(
    lowering: Lowering,
    quantity: Quantity,
    weighted: Sequence[tuple[Expr, View]],
    batch: tuple[Axis, ...] = (),
) -> Expr:
    """The sum of `weight * dE/dθ` over the views and the batch, for each entry of a quantity."""
    builder, symbol = lowering.builder, Array(quantity.name)
    if not quantity.axes:
        signals = (
            w * energy(lowering, view, lambda t: t.energy.diff(symbol)) for w, view in weighted
        )
        return builder.reduce("gradient", sympy.Add(*signals), batch)
    axes = stored_axes(lowering.system, quantity)
    total = sympy.S.Zero
    for term in (term for term in lowering.system.terms if term.energy.has(symbol)):
        frame = elements(lowering, term, is_inner=term.is_summed(symbol))
        # An entry serves all points of a path, and all values of the axes that it lacks.
        shared = tuple(axis for axis in frame.over if axis not in axes)
        if lowering.system.path:
            shared = (lowering.system.path.axis, *shared)
        summands = []
        for weight, view in weighted:
            signal = term.energy.xreplace({BETA: view.beta}).diff(symbol)
            if len(axes) == 2 and not term.summed:
                # Left as formulas, functions of a held input are seen to be alike in all phases.
                view = replace(
                    view, seen={n: replace(a, changing=True) for n, a in view.seen.items()}
                )
            summands += [
                weight * product for product in placed(lowering, view, term, frame, signal)
            ]
        signal = _outer_products(lowering, summands, axes, batch + shared)
        total += Where(multiplicity(term), multiplicity(term) * signal, 0)
    return total


def _outer_products(
    lowering: Lowering, summands: list[Expr], axes: tuple[Axis, ...], over: tuple[Axis, ...]
) -> Expr:
    """Phases that share a factor, as they share a held input, make one outer product."""
    builder = lowering.builder
    if len(axes) == 1:
        return builder.reduce("gradient", sympy.Add(*summands), over, axes=axes)
    rows: dict[Expr, Expr] = {}
    for summand in summands:
        row, column = summand.as_independent(*axes[:-1], as_Add=False)[::-1]
        rows[row] = rows.get(row, 0) + column
    along_rows = builder.reduce("gradient", rows.pop(sympy.S.One, sympy.S.Zero), over)
    crossed = sympy.S.Zero
    for row, column in rows.items():
        if column != 0:
            is_small = len(axes) == 2 and not row.has(axes[-1])
            crossed += (builder.keep("signal", row) if is_small else row) * builder.keep(
                "signal", column
            )
    return along_rows + builder.reduce("gradient", crossed, over, axes=axes)
