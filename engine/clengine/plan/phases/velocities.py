"""How fast the units of a phase move, within their bounds and under thermal noise."""

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Where, absolute
from clengine.plan.calculus.energy import Operator, sum_over_incident
from clengine.plan.calculus.lowering import Activity, View
from clengine.plan.calculus.subsets import membership
from clengine.plan.integration.motion import Heat, Part
from clengine.plan.ir.statements import Ref
from clengine.plan.phases.context import PhaseContext
from clengine.plugin.dynamics import Unit
from clengine.system import derive
from clengine.system.derive import slope
from clengine.system.parts import Group
from clengine.system.symbols import TARGET_U, U, V, Variable, X

FORCE, LEAK = Variable("force"), Variable("leak")


def part(context: PhaseContext, group: Group, state: Ref) -> Part:
    """A group as a part of a motion. `state` is the variable that the flow moves."""
    lowering, pinned = context.lowering, context.pinned(group.name)
    low, high = lowering.limits(group.bounds)
    if context.moves_v(group):
        function, gain = group.activation.function, context.gain(group)
        low, high = (None if u is None else function.xreplace({X: gain * u}) for u in (low, high))

    if lowering.system.temperature == 0:
        return Part(state, low, high, pinned)

    def draw(distribution: str, time: Expr, substep: Expr | int) -> Expr:
        noise = context.pattern.noise.for_substep(substep)
        if distribution == "uniform":
            return noise.uniform(f"wall {context.phase.name} {group.name}", state.index, time)
        return noise.normal(f"heat {context.phase.name} {group.name}", state.index, time)

    variance = 2 * lowering.system.temperature * group.mobility
    view = View({}, {}, pinned={group.name: pinned})
    heat = Heat(lowering.unless_pinned(view, group.name, variance, 0), draw)
    return Part(state, low, high, pinned, heat)


def velocities(context: PhaseContext, view: View, own: dict[str, Activity]) -> list[Expr]:
    found = []
    for group in context.moving:
        velocity = _placed(_velocity(context, group, view), context, group, view, own[group.name])
        found.append(context.lowering.unless_pinned(view, group.name, velocity, 0))
    return found


def stiffnesses(context: PhaseContext, view: View, own: dict[str, Activity]) -> list[Expr]:
    """How much each unit's velocity changes with its own state, or 0 where that has no value."""
    found = []
    for group in context.moving:
        velocity, gain = _velocity(context, group, view), context.gain(group, view.arrays)
        curvature = sum_over_incident(
            context.lowering, view, group.name, derive.curvature, own[group.name]
        )
        by_x, by_v, by_force = (
            _placed(_derivative(velocity, symbol), context, group, view, own[group.name])
            for symbol in (X, V, FORCE)
        )
        by_v -= curvature * by_force
        steepness = group.activation.function.diff(X).xreplace({X: own[group.name].x})
        if context.moves_v(group):
            change = by_v + by_x / steepness
        else:
            change = gain * (by_x + by_v * steepness)
        size = context.lowering.builder.keep("stiffness", absolute(change))
        found.append(Where(AtMost(0, size), size, 0))
    return found


def _derivative(formula: Expr, symbol: Expr) -> Expr:
    """A plugin may use sympy's `sign` and `floor`, whose derivatives sympy leaves undone."""
    derivative = formula.diff(symbol)
    undone = derivative.atoms(sympy.Subs, sympy.Derivative, sympy.DiracDelta)
    return derivative.xreplace(dict.fromkeys(undone, sympy.S.Zero))


def _velocity(context: PhaseContext, group: Group, view: View) -> Expr:
    """In a unit's own `X` and `V`, the factor `LEAK` on `X` in its slope, and the other `FORCE`."""
    gain = context.gain(group, view.arrays)
    u = X / gain
    if (hold := context.holds.get(group.name)) and hold.velocity is not None:
        return hold.velocity.xreplace({U: u, TARGET_U: context.held[group.name].x / gain})
    unit = Unit(
        u=u,
        v=V,
        gain=gain,
        mobility=group.mobility.xreplace({U: u}),
        slope=LEAK * X - FORCE,
        force=FORCE,
        tau=1 / (LEAK * gain),
        activation=lambda x: group.activation.function.xreplace({X: x}),
    )
    velocity = context.lowering.system.flow.velocity(unit)
    for subset in context.lowering.system.aliases(group.name)[1:]:
        if (hold := context.holds.get(subset.name)) and hold.velocity is not None:
            inside, place = membership(context.lowering, subset)
            aim = context.held[subset.name].x.xreplace({subset.axis: place}) / gain
            velocity = Where(inside, hold.velocity.xreplace({U: u, TARGET_U: aim}), velocity)
    return velocity


def _placed(formula: Expr, context: PhaseContext, group: Group, view: View, own: Activity) -> Expr:
    def around(operator: Operator) -> Expr:
        return sum_over_incident(context.lowering, view, group.name, operator, own)

    meanings = {X: own.x, V: own.v}
    if formula.has(LEAK):
        meanings[LEAK] = around(derive.leak)
    if formula.has(FORCE):
        meanings[FORCE] = -around(lambda energy, v: slope(energy, v).xreplace({X: sympy.S.Zero}))
    return formula.xreplace(meanings)
