"""The state in which a phase begins.

A unit starts where the phase before it ended, or else at the pattern's first state, within its
bounds. A held unit starts at its held value in either case. `initial: forward` is the vertex of the
projections into a group: `v = -E'(0) / E''(0)`, for each component.
"""

from collections.abc import Callable

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Where, absolute, clip, sign
from clengine.plan.calculus.fields import by_component, with_fields
from clengine.plan.calculus.frames import frames
from clengine.plan.calculus.lowering import SATURATED, Activity, View
from clengine.plan.calculus.placing import contract
from clengine.plan.calculus.subsets import gathered, spread, with_subsets
from clengine.plan.phases.context import NEARLY_SATURATED, PhaseContext
from clengine.system.parts import Group
from clengine.system.symbols import V, X, leg


def first_u(context: PhaseContext, group: Group) -> Expr:
    if context.start:
        u = context.start.u[group.name]
    else:
        forward = _forward(context, group) / context.gain(group) if group.starts_forward else None
        u = context.lowering.bounded(
            group, context.pattern.first_u(context.lowering, group, forward)
        )
    if own_end := _own_end(context, group):
        u = Where(*own_end, u)
    return _holding(context, group, u, lambda subset: _held_u(context, subset, {}))


def first_v(context: PhaseContext, group: Group, u: Expr) -> Expr:
    v = group.activation.function.xreplace({X: context.gain(group) * u})
    gain = context.lowering.system.quantities.get(f"{group.name}_gain")
    # An update may lie between the phases. Then the variable that moves is the one that goes on.
    if context.start and (context.moves_v(group) or not (gain and gain.learn)):
        own_end, started = _own_end(context, group), context.start.own[group.name].v
        v = Where(own_end[0], v, started) if own_end else started
    return _holding(context, group, v, lambda subset: context.held_at(subset).v)


def _own_end(context: PhaseContext, group: Group) -> tuple[Expr, Expr] | None:
    return context.pattern.own_ends.get(context.phase.name, {}).get(group.name)


def first_speed(context: PhaseContext, group: Group) -> Expr:
    """Of a group with a mass: 0, unless it goes on from an earlier phase."""
    key, pattern = group.speed_key, context.pattern
    speed = context.start.u[key] if context.start else Where(*pattern.carried.get(key, (0, 0)), 0)
    speed = Where(*pattern.own_ends.get(context.phase.name, {}).get(key, (0, 0)), speed)
    return Where(context.pinned(group.name), 0, speed)


def first_state(context: PhaseContext, group: Group) -> Expr:
    """The first value of the variable that the flow moves."""
    u = first_u(context, group)
    return first_v(context, group, u) if context.moves_v(group) else u


def with_held(context: PhaseContext, group: Group, state: Expr, arrays: dict[str, Expr]) -> Expr:
    """The variable that the flow moves, with the values of this pattern in its held units."""
    if context.moves_v(group):
        return _holding(context, group, state, lambda subset: context.held_at(subset).v)
    return _holding(context, group, state, lambda subset: _held_u(context, subset, arrays))


def _forward(context: PhaseContext, group: Group) -> Expr:
    """The `x` at which the predictions of a group are least, given the groups before it."""
    lowering, seen = context.lowering, dict(context.held)
    system = lowering.system
    terms = system.predictions_of(group.name)
    read = [name for term, own in terms for k, name in enumerate(term.groups) if k != own]
    for source in (system.groups[name] for name in sorted(system.roots_under(read))):
        if source.name not in seen:
            seen[source.name] = lowering.activated(
                source, context.gain(source) * first_u(context, source)
            )
    view = View(
        with_subsets(lowering, seen) | {group.name: Activity(sympy.S.Zero, sympy.S.Zero)}, {}
    )
    view = with_fields(lowering, view, [n for n in system.fields if n in system.upstream(read)])

    def derivative(place: int, order: int) -> Expr:
        parts = []
        for term, own in terms:
            formula = term.energy.diff(group.components_of(leg(own))[place], order)
            for frame in frames(lowering, term, term.energy, group.name, group.axis, system.point):
                parts += contract(lowering, view, term, frame, formula)
        return sympy.Add(*parts)

    vertices = [-derivative(place, 1) / derivative(place, 2) for place in range(group.width)]
    v = lowering.builder.keep("forward", by_component(group, vertices))
    if group.activation.inverse == V:
        return v
    # Where the activation does not reach the prediction, the least is at its limit.
    x = lowering.held(group, clip(v, *group.activation.limits)).x
    return Where(AtMost(SATURATED / 2, absolute(x)), NEARLY_SATURATED * sign(x), x)


def _held_u(context: PhaseContext, subset: Group, arrays: dict[str, Expr]) -> Expr:
    return context.held_at(subset).x / gathered(
        context.lowering, subset, context.gain(subset, arrays)
    )


def _holding(
    context: PhaseContext, group: Group, value: Expr, held: Callable[[Group], Expr]
) -> Expr:
    for subset in context.held_subsets(group.name):
        value = spread(context.lowering, subset, held(subset), value)
    if group.name in context.pattern.masks:
        value = Where(context.pattern.masks[group.name][0], held(group), value)
    return value
