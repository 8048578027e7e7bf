"""The nearest minimum of the energy for each unit of a group, given all other units."""

from collections.abc import Mapping

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Where, absolute, clip, sign
from clengine.plan.calculus.energy import Operator, by_alias, sum_over_incident, surroundings
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.system import derive
from clengine.system.derive import slope
from clengine.system.parts import Group
from clengine.system.symbols import INTEGRAL, Axis, V, Variable, X, leg

MOST_ITERATIONS = 100
# The reach of a search doubles in each iteration. It starts larger where the state is large.
FIRST_REACH, LARGE_STATE = 0.5, 1000
# A search that has gone this far has found no minimum.
RUNAWAY = 2.0 ** (MOST_ITERATIONS - 10)


def minimum(
    lowering: Lowering, view: View, group: Group, now: Activity, at: Mapping[Axis, Expr]
) -> tuple[Expr, Expr]:
    """`u` and `v` there: in closed form where the slope is linear, and else by a search."""
    gain, function = lowering.resolve(group.gain), group.activation.function

    def around(operator: Operator) -> Expr:
        return sum_over_incident(lowering, view, group.name, operator, at=at)

    found = None
    aliases = by_alias(lowering, group.name, at)
    around_unit = (
        each for name, own in aliases for each in surroundings(lowering, view, name, own)
    )
    if all(_has_linear_slope(formula, leg(frame.own)) for _, frame, formula in around_unit):
        zero = sympy.S.Zero
        leak = around(derive.leak)
        spring = around(derive.curvature)
        offset = around(lambda formula, v: slope(formula, v).xreplace({v: zero, X: zero}))
        if spring == 0 and leak != 0:
            found = (_vertex(lowering, leak, offset, now.x, at),) * 2
        elif group.activation.inverse == V:
            found = _of_parabola(lowering, group, leak, spring, offset, now.v, at)
    x, inside = found or (_search(lowering, view, group, now, at),) * 2
    if group.bounds == (None, None):
        return x / gain, function.xreplace({X: inside})
    u = lowering.builder.keep("u", lowering.bounded(group, x / gain).xreplace(at))
    return u, function.xreplace({X: gain * u})


def _has_linear_slope(formula: Expr, own: Variable) -> bool:
    force = slope(formula, own)
    if force.has(INTEGRAL) or not force.is_polynomial(own, X):
        return False
    return not any(force.diff(v).has(own, X) for v in (own, X))


def _vertex(
    lowering: Lowering, curvature: Expr, offset: Expr, now: Expr, at: Mapping[Axis, Expr]
) -> Expr:
    """Where descent from `now` ends, if the slope at `y` is `curvature * y + offset`."""
    builder = lowering.builder
    curvature = builder.keep("curvature", curvature.xreplace(at))
    offset = builder.keep("offset", offset.xreplace(at))
    pull = offset + curvature * now
    # Without a minimum the unit runs to its bound, or to infinity and so is seen to diverge.
    away = Where(Below(0, pull), -sympy.oo, Where(Below(pull, 0), sympy.oo, now + pull))
    vertex = away if curvature == 0 else Where(Below(0, curvature), -offset / curvature, away)
    return builder.keep("x", vertex.xreplace(at))


def _of_parabola(
    lowering: Lowering,
    group: Group,
    leak: Expr,
    spring: Expr,
    offset: Expr,
    v: Expr,
    at: Mapping[Axis, Expr],
) -> tuple[Expr, Expr]:
    """For an activation that only clips: `x`, and a value with the same `v` that costs less."""
    offset = lowering.builder.keep("offset", offset.xreplace(at))
    vertex = _vertex(lowering, leak + spring, offset, v, at)
    if leak == 0 or group.activation.limits == (None, None):
        return vertex, vertex
    balanced = -(offset + spring * group.activation.function.xreplace({X: vertex})) / leak
    return Where(Below(0, leak), balanced, vertex), vertex


def _search(
    lowering: Lowering, view: View, group: Group, now: Activity, at: Mapping[Axis, Expr]
) -> Expr:
    """Newton's method in `x`, going downhill until a minimum is bracketed, then staying there."""
    builder, function = lowering.builder, group.activation.function
    axes = tuple(axis for axis in lowering.system.state_axes(group.name) if axis not in at)
    gain = lowering.resolve(group.gain)
    first = builder.copy("first", now.x.xreplace(at), axes)
    size = builder.keep("size", builder.largest((absolute(first), axes)))
    x = builder.variable("x", first, axes)
    low, high = builder.variable("low", -sympy.oo, axes), builder.variable("high", sympy.oo, axes)
    reach = builder.variable("reach", FIRST_REACH)
    unit = builder.keep("unit", Larger(absolute(first) / LARGE_STATE, 1))
    with builder.loop("search", MOST_ITERATIONS):
        others = group.component - at[group.component] if group.component else 0
        v = builder.keep("v", function.xreplace({X: x}))
        trial = Activity(
            Where(others, now.v, v), Where(others, now.x, x), changing=True, tried_for=now.v
        )

        def around(operator: Operator) -> Expr:
            return sum_over_incident(lowering, view, group.name, operator, trial, at)

        pull = builder.copy("slope", around(slope), axes)
        curvature = around(derive.leak)
        steepness = function.diff(X).xreplace({X: x})
        curvature += steepness * around(derive.curvature)
        curvature = builder.copy("curvature", curvature, axes)
        builder.assign(low, Where(Below(pull, 0), x, low))
        builder.assign(high, Where(Below(0, pull), x, high))
        convex = Below(0, curvature) * Below(curvature, sympy.oo)
        downhill = Where(pull, -sign(pull), Below(curvature, 0))  # either way leaves a hilltop
        farthest = reach * unit
        step = Where(convex, clip(-pull / curvature, -farthest, farthest), downhill * farthest)
        guess = builder.copy("guess", x + step, axes)
        precision = 8 * lowering.system.epsilon * (size + absolute(x))
        usable = Larger(
            Below(low, guess) * Below(guess, high), AtMost(absolute(guess - x), precision)
        )
        new = gain * lowering.bounded(group, Where(usable, guess, (low + high) / 2) / gain)
        new = builder.copy("x", new.xreplace(at), axes)
        unsettled = builder.largest((Below(precision, absolute(new - x)), axes))
        unsettled = builder.keep("unsettled", unsettled)
        builder.assign(x, new)
        builder.assign(reach, 2 * reach)
        builder.break_unless(unsettled)
    has_run_away = Below(RUNAWAY * unit, absolute(x))
    return builder.keep("x", Where(has_run_away, sign(x) * sympy.oo, x))
