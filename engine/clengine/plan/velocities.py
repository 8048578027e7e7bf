"""How fast the units of a phase move, within their bounds and under thermal noise."""

from functools import partial

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Larger, Where, absolute, clip
from clengine.plan.energy import Operator, local
from clengine.plan.ir import Ref
from clengine.plan.network import Activity, View
from clengine.plan.setting import Setting
from clengine.plan.stepping import Part
from clengine.plugin.dynamics import Unit
from clengine.system import derive
from clengine.system.derive import slope
from clengine.system.parts import Group
from clengine.system.symbols import TARGET_U, U, X


def part(setting: Setting, group: Group, state: Ref, time: Expr) -> Part:
    """`time` counts the integrator's steps, so that each has thermal noise of its own."""
    system = setting.network.system
    noise = setting.pattern.noise.normal(
        f"heat {setting.phase.name} {group.name}", state.index, time
    )
    dt = getattr(system.integrator, "dt", 0)
    kick = sympy.sqrt(2 * system.temperature * group.mobility * dt) * noise
    pins = View({}, {}, pinned={group.name: setting.pinned(group.name)})
    return Part(
        state,
        partial(_limit, setting, group),
        setting.network.unless_pinned(pins, group.name, kick, 0),
    )


def velocities(setting: Setting, view: View, own: dict[str, Activity]) -> list[Expr]:
    return [
        setting.network.unless_pinned(
            view, group.name, _velocity(setting, group, view, own[group.name]), 0
        )
        for group in setting.moving
    ]


def _velocity(setting: Setting, group: Group, view: View, own: Activity) -> Expr:
    network, flow = setting.network, setting.network.system.flow
    gain = setting.gain(group, view.arrays)
    u = own.x / gain
    if (hold := setting.holds.get(group.name)) and hold.velocity is not None:
        return hold.velocity.xreplace({U: u, TARGET_U: setting.held[group.name].x / gain})

    def around(operator: Operator) -> Expr:
        return local(network, view, group.name, operator, own)

    leak = around(derive.leak)
    force = -around(lambda formula, v: slope(formula, v).xreplace({X: sympy.S.Zero}))
    unit = Unit(
        u=u,
        v=own.v,
        gain=gain,
        mobility=group.mobility.xreplace({U: u}),
        slope=leak * own.x - force,
        force=force,
        tau=1 / (leak * gain),
        activation=lambda x: group.activation.function.xreplace({X: x}),
    )
    return flow.velocity(unit)


def residual(setting: Setting, states: list[Expr], rates: list[Expr]) -> Expr:
    """The largest rate, leaving out what only presses a unit against its bound."""
    sizes = []
    for group, state, rate in zip(setting.moving, states, rates, strict=False):
        low, high = _limits(setting, group)
        size = absolute(rate)
        if low is not None:
            size = Where(AtMost(state, low), Larger(rate, 0), size)
        if high is not None:
            size = Where(AtMost(high, state), Larger(-rate, 0), size)
        sizes.append((size, setting.network.system.state_axes(group.name)))
    return setting.network.script.largest(*sizes)


def _limits(setting: Setting, group: Group) -> list[Expr | None]:
    """The bounds on the variable that the flow moves."""
    sides = setting.network.limits(group.bounds)
    if not setting.moves_v(group):
        return sides
    function, gain = group.activation.function, setting.gain(group)
    return [None if side is None else function.xreplace({X: gain * side}) for side in sides]


def _limit(setting: Setting, group: Group, value: Expr) -> Expr:
    return Where(setting.pinned(group.name), value, clip(value, *_limits(setting, group)))
