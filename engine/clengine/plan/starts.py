"""The state in which a phase begins."""

from collections.abc import Callable

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Where, absolute, clip, sign
from clengine.plan.frames import frames
from clengine.plan.network import SATURATED, Activity, View
from clengine.plan.placing import contract
from clengine.plan.setting import NEARLY_SATURATED, Setting
from clengine.plan.subsets import gathered, spread, with_subsets
from clengine.system.parts import Group
from clengine.system.symbols import V, X, leg


def first_u(setting: Setting, group: Group) -> Expr:
    if setting.start:
        u = setting.start.u[group.name]
    else:
        forward = _forward(setting, group) / setting.gain(group) if group.starts_forward else None
        u = setting.network.bounded(group, setting.pattern.first_u(setting.network, group, forward))
    return _holding(setting, group, u, lambda subset: _held_u(setting, subset, {}))


def first_v(setting: Setting, group: Group, u: Expr) -> Expr:
    v = group.activation.function.xreplace({X: setting.gain(group) * u})
    gain = setting.network.system.quantities.get(f"{group.name}_gain")
    # An update may lie between the phases. Then the variable that moves is the one that goes on.
    if setting.start and (setting.moves_v(group) or not (gain and gain.learn)):
        v = setting.start.own[group.name].v
    return _holding(setting, group, v, lambda subset: setting.held[subset.name].v)


def first_state(setting: Setting, group: Group) -> Expr:
    """The first value of the variable that the flow moves."""
    u = first_u(setting, group)
    return first_v(setting, group, u) if setting.moves_v(group) else u


def with_held(setting: Setting, group: Group, state: Expr, arrays: dict[str, Expr]) -> Expr:
    """The variable that the flow moves, with the values of this pattern in its held units."""
    if setting.moves_v(group):
        return _holding(setting, group, state, lambda subset: setting.held[subset.name].v)
    return _holding(setting, group, state, lambda subset: _held_u(setting, subset, arrays))


def _forward(setting: Setting, group: Group) -> Expr:
    """The `x` at which the projections into a group are least, given the groups before it."""
    network, seen = setting.network, dict(setting.held)
    terms = network.system.projections_into(group.name)
    for source in (network.system.root_of(term.groups[0]) for term in terms):
        if source.name not in seen:
            seen[source.name] = network.activated(
                source, setting.gain(source) * first_u(setting, source)
            )
    view = View(
        with_subsets(network, seen) | {group.name: Activity(sympy.S.Zero, sympy.S.Zero)}, {}
    )
    point = network.system.point
    pull, stiffness = (
        sum(
            part
            for term in terms
            for frame in frames(network, term, term.energy, group.name, group.axis, point)
            for part in contract(network, view, term, frame, term.energy.diff(leg(1), order))
        )
        for order in (1, 2)
    )
    v = network.script.keep("forward", -pull / stiffness)
    if group.activation.inverse == V:
        return v
    # Where the activation does not reach the prediction, the least is at its limit.
    x = network.held(group, clip(v, *group.activation.limits)).x
    return Where(AtMost(SATURATED / 2, absolute(x)), NEARLY_SATURATED * sign(x), x)


def _held_u(setting: Setting, subset: Group, arrays: dict[str, Expr]) -> Expr:
    return setting.held[subset.name].x / gathered(
        setting.network, subset, setting.gain(subset, arrays)
    )


def _holding(setting: Setting, group: Group, value: Expr, held: Callable[[Group], Expr]) -> Expr:
    for subset in setting.held_subsets(group.name):
        value = spread(setting.network, subset, held(subset), value)
    return value
