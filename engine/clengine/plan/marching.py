"""An initial-value problem on a path: dE/dv = 0 at one point gives the state at the next."""

from collections.abc import Iterator

import sympy
from sympy import Expr

from clengine.formula.functions import Below, Larger, Where, absolute
from clengine.plan.energy import local, surroundings
from clengine.plan.frames import Frame
from clengine.plan.ir import Ref
from clengine.plan.lowering import Lowering, View
from clengine.plan.placing import contract
from clengine.plan.subsets import spread
from clengine.system.definition import Term
from clengine.system.derive import slope
from clengine.system.parts import Group
from clengine.system.symbols import V, leg

MOST_ITERATIONS = 30
Link = tuple[Group, Term, Frame, Expr]


def march(
    lowering: Lowering, view: View, v: dict[str, Ref], retraced: View | None, residual: Ref
) -> None:
    """Forward from rest, or backward from the last position and momentum of `retraced`."""
    builder, path = lowering.builder, lowering.system.path
    assert path
    point, last = path.axis, path.axis.size - 1
    # At an end of the path, dE/dv is the momentum there.
    momenta = {
        name: builder.keep(
            "momentum",
            local(lowering, retraced, name, slope, at={point: sympy.Integer(last)})
            if retraced
            else _momentum_at_rest(lowering, view, name),
        )
        for name in v
    }
    with builder.loop("point", last) as done:
        here, there = (last - done, last - done - 1) if retraced else (done, done + 1)
        for name, state in v.items():
            unknown = builder.assign(state.xreplace({point: there}), state.xreplace({point: here}))
            ahead = [
                (alias, term, frame, formula.diff(V, leg(1)))
                for alias, term, frame, formula in _links(lowering, view, name, here)
                if frame.own == bool(retraced)
            ]
            is_linear = not any(mass.has(V, leg(1)) for *_, mass in ahead)
            unit = (state.index[-1],)
            left = builder.variable("left", 0)
            with builder.loop("iteration", 1 if is_linear else MOST_ITERATIONS):
                excess = local(lowering, view, name, slope, at={point: here})
                excess -= Where(done, 0, momenta[name])
                step = builder.copy(
                    "step", excess * path.dt / _inertia(lowering, view, ahead), unit
                )
                builder.assign(unknown, unknown - step)
                if not is_linear:
                    size = absolute(step) / (1 + absolute(unknown))
                    builder.assign(left, builder.largest((size, unit)))
                    builder.break_unless(Below(64 * lowering.system.epsilon, left))
            builder.assign(residual, Larger(left, residual))


def _links(lowering: Lowering, view: View, name: str, point: Expr) -> Iterator[Link]:
    """The actions on a group and on its subsets."""
    assert lowering.system.path
    for alias in lowering.system.aliases(name):
        at = {lowering.system.path.axis: point}
        for term, frame, formula in surroundings(lowering, view, alias.name, at):
            if term.is_action:
                yield alias, term, frame, formula


def _inertia(lowering: Lowering, view: View, links: list[Link]) -> Expr:
    total = sympy.S.Zero
    for alias, term, frame, formula in links:
        value = sympy.Add(*contract(lowering, view, term, frame, formula))
        total += spread(lowering, alias, value, 0) if alias.root else value
    return total


def _momentum_at_rest(lowering: Lowering, view: View, name: str) -> Expr:
    """Per unit of path time, as slopes are. It is 0 unless the Lagrangian is linear in v_dot."""
    links = [
        (alias, term, frame, term.momentum_at_rest / lowering.path_dt**2)
        for alias, term, frame, _ in _links(lowering, view, name, sympy.S.Zero)
        if term.momentum_at_rest is not None and frame.own == 0
    ]
    return _inertia(lowering, view, links)
