"""One step of Newton's method on all free units.

An action or a stated force has no minimum, and gets the step of `stationary.py`. Any other energy
is minimised. A unit that would cross its bound stops there (Bertsekas's projected Newton method),
and the step is halved until the energy falls. The step itself comes from `minimum.py`.

Where the kernel cannot multiply out the Hessian through the fields, or a held field meets with
bounds, the step comes from `subproblem.py`, which keeps the bounds too.
"""

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Where
from clengine.plan.calculus.chain import Chain
from clengine.plan.calculus.energy import energy_change
from clengine.plan.calculus.expanded import diagonal_of
from clengine.plan.calculus.lowering import Activity, View
from clengine.plan.integration.motion import greatest
from clengine.plan.ir.statements import Ref
from clengine.plan.phases.context import PhaseContext
from clengine.plan.phases.held_fields import HeldFields
from clengine.plan.phases.linearised import ROUNDINGS, Linearised, Step
from clengine.plan.phases.minimum import InKernel, suits_kernel
from clengine.plan.phases.stationary import ToStationaryState
from clengine.plan.phases.subproblem import ByGroup, Solution
from clengine.system.symbols import V

MOST_HALVINGS = 60


def step(
    context: PhaseContext, view: View, own: dict[str, Activity], held: HeldFields, damping: Ref
) -> Step:
    """`damping` is the one number that a step hands to the next."""
    system = context.lowering.system
    if system.has_action or system.has_forces:
        return ToStationaryState(context, view, own, held).step(damping)
    return _ToMinimum(context, view, own, held).step(damping)


class _ToMinimum(Linearised):
    def step(self, needs_shift: Ref) -> Step:
        hessian, builder, names = self.hessian, self.builder, list(self.own)
        movable, forced = {}, {}
        is_in_kernel, diagonal = suits_kernel(self), hessian.diagonal
        if is_in_kernel and self.is_bounded and isinstance(hessian, Chain):
            diagonal = diagonal_of(hessian, self.free)
        for name in names:
            walls = self.walls(name) if is_in_kernel else [None, None]
            movable[name], forced[name] = self._stopped(name, diagonal[name], walls)
        if is_in_kernel:
            found = InKernel(self, movable, needs_shift).solved()
        else:
            found = self.subproblem(movable).solved(self.size(), definite=True)
        steps, escapes = found.steps, found.escapes
        changes = {n: Where(movable[n], steps[n] / hessian.scales[n], forced[n]) for n in names}
        is_escaping, noise = Below(0, self.largest(escapes)), self.noise(found.condition)
        drift = {name: Where(found.is_concave, 0, escapes[name]) for name in names}
        if self.is_quadratic:  # one step solves it, or else it has no minimum
            has_none = builder.copy("lost", Larger(is_escaping, found.is_concave))
            states = self.moved({n: Where(has_none, sympy.nan, changes[n]) for n in names})
            self.held.advance(found, sympy.S.One)
            singular = has_none * (1 - found.is_concave)
            unmet, error = found.are_dependent, self.error(found)
            return Step(states, singular, noise, unmet=unmet, drift=drift, error=error)
        penalty = self.held.penalty(self.view, found, self.forces(movable))
        share = self._searched(changes, found, penalty)
        changes = {n: share * changes[n] + share**3 * escapes[n] for n in names}
        unmet = self.unmet(found, changes)
        self.held.advance(found, share)
        # A few more such leaps, and the state would seem to be at rest.
        drifts = builder.copy("drifts", found.is_fading * AtMost(1, share))
        states = self.moved({n: Where(unmet + drifts, sympy.nan, changes[n]) for n in names})
        is_woken = self.largest({n: Where(hessian.steepness[n], 0, forced[n]) for n in names})
        must_go_on = greatest([Below(share, 1), found.is_shifted, is_escaping, Below(0, is_woken)])
        must_go_on = builder.keep("on", must_go_on)
        return Step(states, drifts, noise, must_go_on, unmet=unmet, drift=drift)

    def _stopped(self, name: str, diagonal: Expr, walls: list[Expr | None]) -> tuple[Expr, Expr]:
        """Which units take part in the solve, and the change of `x` of those that do not."""
        hessian, now, keep = self.hessian, self.own[name], self.builder.keep
        slope, stiffness = hessian.slopes[name], Larger(diagonal, 0)
        stops, change = sympy.S.Zero, sympy.S.Zero
        for outward, wall in zip((-1, 1), walls, strict=True):
            if wall is not None:
                gap, push = outward * (wall - now.x), -outward * slope
                # Moving alone it would pass the bound. With no curvature, it has to be there.
                passes = Where(
                    stiffness, Below(stiffness * gap, push), AtMost(gap, 0) * Below(0, push)
                )
                passes = keep("stops", passes)
                stops, change = stops + passes, Where(passes, wall - now.x, change)
        if not hessian.steepness[name].is_Number:
            # Without a leak, a saturated unit's x has no balance. It waits at the edge.
            is_flat = keep(
                "flat", AtMost(hessian.steepness[name], 0) * AtMost(hessian.leaks[name], 0)
            )
            edge = self.lowering.held(self.system.groups[name], now.v).x
            if self.system.groups[name].activation.inverse != V:
                edge = now.x / 2
            back = Where(Below(0, slope * (now.x - edge)), edge - now.x, 0)
            stops, change = stops + is_flat, Where(is_flat, back, change)
        movable = keep("movable", Where(stops, 0, self.free[name]))
        return movable, keep("forced", Where(self.free[name], change, 0))

    def _searched(self, changes: ByGroup, found: Solution, penalty: Expr) -> Expr:
        """The share of the step that lowers the energy. An escape, a guess, shrinks faster."""
        builder, escapes, size = self.builder, found.escapes, found.size
        changes = {name: builder.keep("change", change) for name, change in changes.items()}
        length, leap = self.largest(changes), self.largest(escapes)
        # The energy cannot tell so short a step from its own rounding, and need not.
        shortest = builder.keep("shortest", self.system.epsilon ** (1 / 3) * size)
        # Where the energy is flat, as for saturated units, the rounding of a state can raise it.
        slack = builder.keep(
            "slack", found.stiffest * (ROUNDINGS * self.system.epsilon * size) ** 2
        )
        largest_v = self.largest({name: activity.v for name, activity in self.own.items()})
        rounding = builder.keep("rounding", ROUNDINGS * self.system.epsilon * largest_v)
        share = builder.variable("share", 1)
        with builder.loop("search", MOST_HALVINGS):
            builder.break_unless(Below(shortest, share * length + share**3 * leap))
            states = self.moved({n: share * changes[n] + share**3 * escapes[n] for n in changes})
            # Nor can it judge a step that moves only the `x` of saturated units.
            way = self.largest({n: v - self.own[n].v for n, (_, v) in states.items()})
            builder.break_unless(1 - AtMost(way, rounding))
            after = self.context.view(self.activities(states))
            rise = energy_change(self.lowering, self.view, after)
            rise += self.held.rise(self.view, after, found, penalty)
            builder.break_unless(1 - AtMost(rise, slack))
            builder.assign(share, share / 2)
        return share
