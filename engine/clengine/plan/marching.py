"""An initial-value problem on a path: dE/dv = 0 at one point gives the state at the next."""

from collections.abc import Iterator

import sympy
from sympy import Expr

from clengine.formula.functions import Below, Larger, Where, absolute
from clengine.plan.energy import local, surroundings
from clengine.plan.frames import Frame
from clengine.plan.ir import Ref
from clengine.plan.network import Network, View
from clengine.plan.placing import contract
from clengine.plan.subsets import spread
from clengine.system.derive import slope
from clengine.system.parts import Group, Structure, Term
from clengine.system.symbols import V, leg

MOST_ITERATIONS = 30
Link = tuple[Group, Term, Frame, Expr]


def march(
    network: Network, view: View, v: dict[str, Ref], retraced: View | None, residual: Ref
) -> None:
    """Forward from rest, or backward from the last position and momentum of `retraced`."""
    script, path = network.script, network.system.path
    assert path
    point, last = path.axis, path.axis.size - 1
    # At an end of the path, dE/dv is the momentum there.
    momenta = {
        name: script.keep(
            "momentum",
            local(network, retraced, name, slope, at={point: sympy.Integer(last)})
            if retraced
            else _momentum_at_rest(network, view, name),
        )
        for name in v
    }
    with script.loop("point", last) as done:
        here, there = (last - done, last - done - 1) if retraced else (done, done + 1)
        for name, state in v.items():
            unknown = script.assign(state.xreplace({point: there}), state.xreplace({point: here}))
            ahead = [
                (alias, term, frame, formula.diff(V, leg(1)))
                for alias, term, frame, formula in _links(network, view, name, here)
                if frame.own == bool(retraced)
            ]
            is_linear = not any(mass.has(V, leg(1)) for *_, mass in ahead)
            unit = (state.index[-1],)
            left = script.variable("left", 0)
            with script.loop("iteration", 1 if is_linear else MOST_ITERATIONS):
                excess = local(network, view, name, slope, at={point: here})
                excess -= Where(done, 0, momenta[name])
                step = script.copy("step", excess * path.dt / _inertia(network, view, ahead), unit)
                script.assign(unknown, unknown - step)
                if not is_linear:
                    size = absolute(step) / (1 + absolute(unknown))
                    script.assign(left, script.largest((size, unit)))
                    script.proceed_if(Below(64 * network.system.epsilon, left))
            script.assign(residual, Larger(left, residual))


def _links(network: Network, view: View, name: str, point: Expr) -> Iterator[Link]:
    """The actions on a group and on its subsets."""
    assert network.system.path
    for alias in network.system.aliases(name):
        at = {network.system.path.axis: point}
        for term, frame, formula in surroundings(network, view, alias.name, at):
            if term.structure is Structure.LINK:
                yield alias, term, frame, formula


def _inertia(network: Network, view: View, links: list[Link]) -> Expr:
    total = sympy.S.Zero
    for alias, term, frame, formula in links:
        value = sympy.Add(*contract(network, view, term, frame, formula))
        total += spread(network, alias, value, 0) if alias.root else value
    return total


def _momentum_at_rest(network: Network, view: View, name: str) -> Expr:
    """Per unit of path time, as slopes are. It is 0 unless the Lagrangian is linear in v_dot."""
    links = [
        (alias, term, frame, term.momentum_at_rest / network.path_dt**2)
        for alias, term, frame, _ in _links(network, view, name, sympy.S.Zero)
        if term.momentum_at_rest is not None and frame.own == 0
    ]
    return _inertia(network, view, links)
