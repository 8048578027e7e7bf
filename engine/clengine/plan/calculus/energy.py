"""The energy of a view, its slopes and its loss, as sums over frames."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import sympy
from sympy import Expr

from clengine.formula.guards import masked
from clengine.plan.calculus.adjoints import Adjoints
from clengine.plan.calculus.changes import Change, contract_change
from clengine.plan.calculus.fields import by_component
from clengine.plan.calculus.frames import Frame, elements, frames
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.calculus.placing import contract, is_of_units
from clengine.plan.calculus.subsets import activity_of, membership, spread
from clengine.system.definition import Term
from clengine.system.derive import by_activity, is_separable, slope
from clengine.system.symbols import BETA, INTEGRAL, TARGET, Axis, Component, V, Variable, leg, shift

Operator = Callable[[Expr, Variable], Expr]
"""Turns a term's formula into another, such as its slope, given the variable of the own leg."""
Fixed = Mapping[Axis, Expr]
"""The unit, the point or the component, where a statement is about just one."""
THROUGH_FIELDS = Variable("through fields")


def surroundings(
    lowering: Lowering, view: View, group: str, at: Fixed
) -> Iterator[tuple[Term, Frame, Expr]]:
    """Each frame around a unit of `group`, with its formula, of which `slope` takes the force.

    In that formula, the component that `at` names has the plain symbol of the own leg.
    """
    system = lowering.system
    unit, component = system.groups[group].axis, system.groups[group].component
    point = system.point
    for term in system.terms:
        if group not in term.groups or (formula := term.formula.xreplace({BETA: view.beta})) == 0:
            continue
        others = list(term.groups)
        others.remove(group)
        # A field from units that stand still is computed for all units at once, and so hoisted.
        still = not any(view.seen[name].changing for name in others)
        whole = bool(others) and still and is_separable(formula, len(term.groups))
        here = (unit, point) if whole else (at.get(unit, unit), point and at.get(point, point))
        for frame in frames(lowering, term, formula, group, *here):
            if not term.acts_on(frame.own):
                continue
            plain = {}
            if component:
                frame = replace(frame, component=at[component])
                own = [leg(frame.own), shift(leg(frame.own))]
                own += [INTEGRAL] if frame.own == 0 else []
                plain = {Component(v.name, int(at[component])): v for v in own}
            yield term, frame, formula.xreplace(frame.merged).xreplace(plain)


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
    """The sum of `operator` over everything that touches each unit, per unit of path time.

    What reaches a unit through fields counts as a force that does not depend on the unit.
    """
    at = at or {}
    total = _over_terms(lowering, view, group, operator, own, at)
    if (factor := operator(THROUGH_FIELDS * V, V)) == 0:
        return total
    passed_back = view.through_fields.get(group)
    if passed_back is None:
        passed_back = slope_through_fields(lowering, view, group)
    return total + factor.xreplace({THROUGH_FIELDS: passed_back.xreplace(at)})


def slope_through_fields(lowering: Lowering, view: View, group: str) -> Expr:
    adjoints, total = adjoints_of(lowering, view), sympy.S.Zero
    for alias in lowering.system.aliases(group):
        value = adjoints.through_fields(alias.name)
        total += spread(lowering, alias, value, 0) if alias.root and value != 0 else value
    return total


def adjoints_of(lowering: Lowering, view: View) -> Adjoints:
    groups = lowering.system.groups
    is_dual = any(group.shift_of for group in groups.values())

    def of_terms(name: str) -> Expr:
        if shifted := groups[name].shift_of:
            return _over_terms(lowering, view, shifted, _by_shift, None, {})
        return _over_terms(lowering, view, name, by_activity if is_dual else slope, None, {})

    return Adjoints(lowering, view, lambda name: of_terms(name) + view.multiplier(name))


def _by_shift(formula: Expr, own: Variable) -> Expr:
    return formula.diff(shift(own))


def _over_terms(
    lowering: Lowering, view: View, group: str, operator: Operator, own: Activity | None, at: Fixed
) -> Expr:
    system = lowering.system
    if (component := system.groups[group].component) and component not in at:
        parts = [
            _over_terms(lowering, view, group, operator, own, {**at, component: sympy.Integer(k)})
            for k in range(component.size)
        ]
        return by_component(system.groups[group], parts)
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
    by_axes: dict[tuple[Axis, ...], Expr] = {}
    for term in system.terms:
        formula = formula_of(term).xreplace({BETA: beta})
        if formula == 0:
            continue
        if term.is_listed and not (system.path or term.summed or is_of_units(term, formula)):
            # No sum by unit could be shared, so each edge is visited once.
            sums = sums_of(term, replace(elements(lowering, term), over=()), formula)
            each = lowering.builder.keep("energies", sympy.Add(*sums))
            by_axes[term.axes] = by_axes.get(term.axes, 0) + each
            continue
        # Seen from the side of a free group, the sums are the fields that its motion has needed.
        group = max((term.groups[k] for k in term.outer_legs), key=order.index)
        group = term.groups[0] if term.is_per_unit else group
        for frame in frames(
            lowering, term, formula, group, system.groups[group].axis, system.point
        ):
            if frame.share != 0:
                sums = sums_of(term, frame, formula.xreplace(frame.merged))
                axes = system.unit_axes(group)
                by_axes[axes] = by_axes.get(axes, 0) + frame.share * sympy.Add(*sums)
    return sympy.Add(*(lowering.builder.reduce("energy", e, axes) for axes, e in by_axes.items()))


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
