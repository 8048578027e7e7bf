"""A term's formula on one element of a frame: its variables become entries of buffers.

    f(v0, v1, w)   ->   weight · mask · f(v[unit], v[j], w[unit, j])

It is returned as summands that are products. Wherever `f` splits into functions of single legs,
each is computed once per unit, and `Builder.total` keeps it outside the sums that it lacks.
"""

from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.formula.guards import masked, without_overflow
from clengine.plan.calculus.frames import Frame, elements
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.calculus.subsets import index_in_root
from clengine.plan.ir.statements import Ref, symbols_in
from clengine.system.definition import Term
from clengine.system.derive import drives_in, products
from clengine.system.symbols import (
    INTEGRAL,
    TARGET,
    TIME,
    Array,
    Component,
    V,
    Variable,
    X,
    leg,
    shift,
    shift_name,
)

PRESENT = Variable("present")


def contract(
    lowering: Lowering,
    view: View,
    term: Term,
    frame: Frame,
    formula: Expr,
    own: Activity | None = None,
) -> list[Expr]:
    """The summands of `formula` over a frame."""
    return [
        lowering.builder.total(product, frame.over, frame.span)
        for product in placed(lowering, view, term, frame, formula, own)
    ]


def placed(
    lowering: Lowering,
    view: View,
    term: Term,
    frame: Frame,
    formula: Expr,
    own: Activity | None = None,
) -> list[Expr]:
    """`formula` for one element of a frame, weighted, as products of entries of buffers."""
    if formula == 0:
        return []
    formula = without_overflow(masked(formula))
    activities = [view.seen[name] for name in term.groups]
    activities[frame.own] = own or activities[frame.own]
    where = [standing(lowering, term, frame, k) for k in range(len(term.groups))]
    meanings = meanings_in(lowering, view, term, frame, formula, activities)
    if term.summed:
        tried_for = activities[frame.own].tried_for
        if tried_for is not None and frame.own in term.inner_legs:
            meanings[PRESENT] = tried_for.xreplace(
                where[frame.own] | _chosen(lowering, term, frame)
            )
        summands = _projected(lowering, view, term, frame, formula, meanings)
    elif is_of_units(term, formula) and frame.component is None:
        summands = [
            with_features(lowering, product, dict(enumerate(activities)), where)
            for product in products(formula, len(where))
        ]
    else:
        summands = [formula]
    return weighted(lowering, frame, [summand.xreplace(meanings) for summand in summands])


def is_of_units(term: Term, formula: Expr) -> bool:
    """Whether to multiply it out into functions of single legs, which many elements share."""
    if term.is_listed and formula.is_polynomial(*map(leg, range(len(term.groups)))):
        return False  # it would save nothing, and `g * vi - g * vj` loses digits where g is large
    return not term.is_per_unit and not formula.has(Component)


def weighted(lowering: Lowering, frame: Frame, summands: list[Expr]) -> list[Expr]:
    bound = (lowering.resolve(summand) for summand in summands)
    return [frame.weight * Where(frame.mask, summand, 0) for summand in bound if summand != 0]


def meanings_in(
    lowering: Lowering,
    view: View,
    term: Term,
    frame: Frame,
    formula: Expr,
    activities: list[Activity],
) -> dict[Expr, Expr]:
    """The entry that each symbol of `formula` stands for, given the activity on each leg."""
    system = lowering.system
    where = [standing(lowering, term, frame, k) for k in range(len(term.groups))]
    meanings = {leg(k): activity.v.xreplace(where[k]) for k, activity in enumerate(activities)}
    for k, name in enumerate(map(shift_name, term.groups)):
        if name in view.seen:
            meanings[shift(leg(k))] = view.seen[name].v.xreplace(where[k])
    entry = entry_of(lowering, term, frame)
    meanings[TIME] = frame.points[0] * system.path.dt if system.path else view.time
    if term.is_per_unit:
        group = system.groups[term.groups[0]]
        meanings[X] = activities[0].x.xreplace(where[0])
        meanings[INTEGRAL] = group.activation.integral.xreplace({X: meanings[X], V: meanings[V]})
        meanings[TARGET] = view.targets.get(group.name, TARGET).xreplace(where[0])
    for symbol in symbols_in(formula):
        if isinstance(symbol, Array):
            meanings[symbol] = lowering.resolve(symbol, view).xreplace(entry)
        elif isinstance(symbol, Component):
            axis = next(
                system.groups[g].component for g in term.groups if system.groups[g].component
            )
            meanings[symbol] = meanings[Variable(symbol.name)].xreplace(
                {axis: sympy.Integer(symbol.place)}
            )
    if chosen := _chosen(lowering, term, frame):
        own = (leg(frame.own), shift(leg(frame.own)), X, INTEGRAL)
        meanings |= {v: meanings[v].xreplace(chosen) for v in own if v in meanings}
    return meanings


def entry_of(lowering: Lowering, term: Term, frame: Frame) -> dict[Expr, Expr]:
    """What the axes of a parameter stand for in a frame."""
    if not (term.legs and term.is_per_unit):
        return frame.values
    # The gain of a subset is an array over its root.
    group, root = lowering.system.groups[term.groups[0]], lowering.system.root_of(term.groups[0])
    return frame.values | {root.axis: index_in_root(lowering, group, frame.units[0])}


def _chosen(lowering: Lowering, term: Term, frame: Frame) -> dict[Expr, Expr]:
    """The component that the plain symbol of the own leg stands for, as the value of its axis."""
    if frame.component is None:
        return {}
    return {lowering.system.groups[term.groups[frame.own]].component: frame.component}


def standing(lowering: Lowering, term: Term, frame: Frame, k: int) -> dict[Expr, Expr]:
    """What the axes of the state of leg `k` stand for in a frame."""
    axes = lowering.system.unit_axes(term.groups[k])[::-1]
    return dict(zip(axes, (frame.units[k], frame.points[k]), strict=False))


def _variables(formula: Expr) -> set[Expr]:
    return {symbol for symbol in symbols_in(formula) if isinstance(symbol, Variable | Array)}


def of_leg(product: Expr, k: int) -> list[Expr]:
    """The factors that depend on this leg alone."""
    return [f for f in sympy.Mul.make_args(product) if _variables(f) == {leg(k)}]


def with_features(
    lowering: Lowering, product: Expr, activities: dict[int, Activity], where: list[dict]
) -> Expr:
    """Each function of one leg is computed once per unit, and then only looked up."""
    factors = list(sympy.Mul.make_args(product))
    for k, activity in activities.items():
        mine = of_leg(product, k)
        # Left as it is, a function of a sparse input is seen to be 0 where the input is.
        is_sparse = isinstance(activity.v, Ref) and activity.v.buffer.kind == "sparse"
        vanishes = is_sparse and sympy.Mul(*mine).xreplace({leg(k): sympy.S.Zero}) == 0
        if mine and not (activity.changing or vanishes):
            feature = lowering.resolve(sympy.Mul(*mine).xreplace({leg(k): activity.v}))
            kept = lowering.builder.keep("feature", feature).xreplace(where[k])
            factors = [f for f in factors if f not in mine] + [kept]
    return sympy.Mul(*factors)


def _projected(
    lowering: Lowering, view: View, term: Term, frame: Frame, formula: Expr, meanings: dict
) -> list[Expr]:
    """The drive is summed first. What then depends on the driven unit alone is computed once."""
    builder, drives = lowering.builder, {}
    each = replace(
        elements(lowering, term, is_inner=True), own=frame.own, component=frame.component
    )
    seen = [view.seen[name] for name in term.groups]
    for drive in drives_in(formula):
        summand = drive.args[0].xreplace(meanings_in(lowering, view, term, each, drive, seen))
        summand = Where(each.mask, lowering.resolve(summand), 0)
        drives[drive] = builder.total(summand, term.summed).xreplace(frame.values)
        if PRESENT in meanings:  # the unit that is being tried changes its own summand
            change = drive.args[0] - drive.args[0].xreplace({leg(frame.own): PRESENT})
            drives[drive] += change
    bound = lowering.resolve(formula.xreplace(drives).xreplace(meanings))
    by_source: dict[Expr, Expr] = {}
    for summand in sympy.Add.make_args(bound):
        driven, rest = summand.as_independent(*term.summed, as_Add=False)
        by_source[rest] = by_source.get(rest, 0) + driven
    return [
        rest * (driven if rest == 1 else builder.keep("error", driven))
        for rest, driven in by_source.items()
    ]
