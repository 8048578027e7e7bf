"""An initial-value problem on a path: dE/dv = 0 at one point gives the state at the next.

For `L = m v_dot**2 / 2 - V(v)`, that is Verlet's step:

    v[t + 1] = 2 v[t] - v[t - 1] - dt**2 V'(v[t]) / m

Any other Lagrangian is solved for `v[t + 1]` by iteration, with the mixed derivative of the link
from `t` to `t + 1` in place of the mass. At the first point, dE/dv is the momentum instead of 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import sympy
from sympy import Expr

from clengine.formula.functions import Below, Larger, Where, absolute
from clengine.plan.calculus.energy import sum_over_incident, surroundings
from clengine.plan.calculus.fields import with_fields
from clengine.plan.calculus.frames import Frame
from clengine.plan.calculus.lowering import Lowering, View
from clengine.plan.calculus.placing import contract
from clengine.plan.calculus.subsets import spread
from clengine.plan.ir.statements import Ref
from clengine.system.definition import Term
from clengine.system.derive import slope
from clengine.system.parts import Group
from clengine.system.symbols import Component, V, leg

MOST_ITERATIONS = 30


@dataclass(frozen=True)
class Link:
    """An action around one component of the units of a group, or of a subset."""

    alias: Group
    term: Term
    frame: Frame
    formula: Expr
    place: int

    def mixed(self, place: int) -> Expr:
        """The second derivative in its own component, and in this one at the other point."""
        other = self.alias.components_of(leg(1 - self.frame.own))[place]
        return self.formula.diff(leg(self.frame.own), other)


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
            sum_over_incident(lowering, retraced, name, slope, at={point: sympy.Integer(last)})
            if retraced
            else _momentum_at_rest(lowering, view, name),
        )
        for name in v
    }
    with builder.loop("point", last) as done:
        here, there = (last - done, last - done - 1) if retraced else (done, done + 1)
        for name, state in v.items():
            unknown = builder.assign(state.xreplace({point: there}), state.xreplace({point: here}))
            links = _links(lowering, view, name, here)
            ahead = [link for link in links if link.frame.own == int(retraced is not None)]
            masses = [replace(link, formula=link.mixed(link.place)) for link in ahead]
            is_linear = all(map(_has_plain_mass, ahead))
            unit = state.index[1:]
            left = builder.variable("left", 0)
            with builder.loop("iteration", 1 if is_linear else MOST_ITERATIONS):
                now = with_fields(lowering, view, lowering.system.downstream(v))
                excess = sum_over_incident(lowering, now, name, slope, at={point: here})
                excess -= Where(done, 0, momenta[name])
                mass = _total(lowering, view, masses)
                step = builder.copy("step", excess * path.dt / mass, unit)
                builder.assign(unknown, unknown - step)
                if not is_linear:
                    size = absolute(step) / (1 + absolute(unknown))
                    builder.assign(left, builder.largest((size, unit)))
                    builder.break_unless(Below(64 * lowering.system.epsilon, left))
            builder.assign(residual, Larger(left, residual))


def _has_plain_mass(link: Link) -> bool:
    """Whether one division by it gives the next state. Else components or states are coupled."""
    others = (place for place in range(link.alias.width) if place != link.place)
    is_diagonal = all(link.mixed(place) == 0 for place in others)
    return is_diagonal and not link.mixed(link.place).has(V, leg(1), Component)


def _links(lowering: Lowering, view: View, name: str, point: Expr) -> Iterator[Link]:
    """The actions on a group and on its subsets."""
    assert lowering.system.path
    for alias in lowering.system.aliases(name):
        for place in range(alias.width):
            at = {lowering.system.path.axis: point}
            if alias.component:
                at[alias.component] = sympy.Integer(place)
            for term, frame, formula in surroundings(lowering, view, alias.name, at):
                if term.is_action:
                    yield Link(alias, term, frame, formula, place)


def _total(lowering: Lowering, view: View, links: list[Link]) -> Expr:
    """Of their formulas, for each unit and component."""
    total = sympy.S.Zero
    for link in links:
        value = sympy.Add(*contract(lowering, view, link.term, link.frame, link.formula))
        if link.alias.root:
            value = spread(lowering, link.alias, value, 0)
        if link.alias.component:
            value = Where(link.alias.component - link.place, 0, value)
        total += value
    return total


def _momentum_at_rest(lowering: Lowering, view: View, name: str) -> Expr:
    """Per unit of path time, as slopes are. It is 0 unless the Lagrangian is linear in v_dot."""
    links = [
        replace(
            link,
            frame=replace(link.frame, component=None),
            formula=link.term.momenta_at_rest[link.place] / lowering.path_dt**2,
        )
        for link in _links(lowering, view, name, sympy.S.Zero)
        if link.frame.own == 0
    ]
    return _total(lowering, view, links)
