"""One step of Newton's method on all free units.

An action or a stated force has no minimum, and gets the step of `stationary.py`. Any other energy
is minimised. A unit that would cross its bound stops there (Bertsekas's projected Newton method),
and the step is halved until the energy falls. Where the Hessian is not clearly positive, its
diagonal is raised until it is. Near a balance that would stall, so there `backend/downhill.py`
supplies a step that leaves saddles, and that leaves zero modes alone.

Where fields move or are held, the kernel has only the factors of the Hessian. The step, with its
bounds, then comes from `subproblem.py`.
"""

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Where
from clengine.plan.calculus.chain import Chain
from clengine.plan.calculus.energy import energy_change
from clengine.plan.calculus.lowering import Activity, View
from clengine.plan.integration.motion import greatest
from clengine.plan.ir.statements import HostMethod, HostSolve, Ref
from clengine.plan.ir.subproblem import WORST_CONDITION, Terrain
from clengine.plan.phases.context import PhaseContext
from clengine.plan.phases.held_fields import HeldFields
from clengine.plan.phases.linearised import ROUNDINGS, Linearised, Step
from clengine.plan.phases.positive import PositiveMatrix
from clengine.plan.phases.stationary import ToStationaryState
from clengine.plan.phases.subproblem import ByGroup, Solution
from clengine.system.symbols import V

MOST_HALVINGS, MOST_SHIFTS = 60, 40
# As shares of the largest diagonal entry: the first shift, and the force per state that is far.
FIRST_SHIFT, FAR = 0.02, 0.001


def step(
    context: PhaseContext, view: View, own: dict[str, Activity], held: HeldFields, damping: Ref
) -> Step:
    system = context.lowering.system
    if system.has_action or system.has_forces:
        return ToStationaryState(context, view, own, held).step(damping)
    return _ToMinimum(context, view, own, held).step()


class _ToMinimum(Linearised):
    def step(self) -> Step:
        hessian, builder, names = self.hessian, self.builder, list(self.own)
        movable, forced = {}, {}
        for name in names:
            movable[name], forced[name] = self._stopped(name)
        if isinstance(hessian, Chain):
            found = self.on_host(movable, self.size(), definite=True)
        else:
            found = self._in_kernel(movable)
        steps, escapes = found.steps, found.escapes
        changes = {n: Where(movable[n], steps[n] / hessian.scales[n], forced[n]) for n in names}
        is_escaping, noise = Below(0, self.largest(escapes)), self.noise(found.condition)
        drift = {name: Where(found.is_concave, 0, escapes[name]) for name in names}
        if self.is_quadratic:  # one step solves it, or else it has no minimum
            has_none = builder.copy("lost", Larger(is_escaping, found.is_concave))
            states = self.moved({n: Where(has_none, sympy.nan, changes[n]) for n in names})
            self.held.advance(found, sympy.S.One)
            singular = has_none * (1 - found.is_concave)
            return Step(
                states,
                singular,
                noise,
                unmet=found.are_dependent,
                drift=drift,
                is_exact=self.is_exact(found),
            )
        share = self._searched(changes, found)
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

    def _in_kernel(self, movable: ByGroup) -> Solution:
        hessian, builder, names = self.hessian, self.builder, list(self.own)
        matrix = PositiveMatrix(self.context, hessian, movable, self.is_quadratic)
        forces = {n: Where(movable[n], -hessian.scales[n] * hessian.slopes[n], 0) for n in names}
        size, shift = self.size(), builder.variable("shift", 0)
        growth, is_regular = builder.variable("growth", 0), builder.variable("regular", 0)
        with builder.loop("shift", MOST_SHIFTS):
            shifted = {n: builder.keep("diagonal", d + shift) for n, d in hessian.diagonal.items()}
            # With the diagonal scaled to 1, units of very different stiffness are no ill condition.
            weights = {n: Where(movable[n], sympy.sqrt(shifted[n]), 0) for n in names}
            sides = self.sides(forces, {n: weights[n] * self.probe[n] for n in names})
            matrix.solve(shifted, sides)
            builder.assign(
                growth, self.largest({n: weights[n] * z for n, z in self.side(sides, 1).items()})
            )
            # The growth is NaN unless the matrix is positive.
            builder.assign(is_regular, Below(growth, WORST_CONDITION[self.system.dtype]))
            if self.is_quadratic:
                builder.break_unless(sympy.S.Zero)
            else:
                self._raise_shift(shift, is_regular, forces, size)
        condition = builder.variable("condition", growth)
        steps = {n: self._variable(n, y) for n, y in self.side(sides, 0).items()}
        escapes = {n: self._variable(n, sympy.S.Zero) for n in names}
        terrain = builder.variable("terrain", int(Terrain.CONVEX))
        with builder.when(1 - is_regular):
            probe = {n: Where(movable[n], self.inward(n), 0) for n in names}
            safe = self.sides(forces, probe, dict.fromkeys(names, size))
            listed = matrix.listed()
            builder.emit(HostSolve(HostMethod.DOWNHILL, listed, listed, safe))
            for name in names:
                builder.assign(steps[name], self.side(safe, 0)[name])
                builder.assign(escapes[name], Where(size, size, 1) * self.side(safe, 1)[name])
            builder.assign(terrain, safe.at(2, 0))
            builder.assign(condition, self.system.epsilon ** (-1 / 3))
        return Solution(
            dict(steps), dict(escapes), size, condition, terrain, Below(0, shift), self._stiffest()
        )

    def _raise_shift(self, shift: Ref, is_regular: Ref, forces: ByGroup, size: Expr) -> None:
        """Far from balance, any shift that makes the Hessian positive will do, and costs least."""
        builder = self.builder
        builder.break_unless(1 - is_regular)
        stiffest = self._stiffest()
        is_far = Below(0, stiffest) * Below(FAR * stiffest * size, self.largest(forces))
        builder.break_unless(shift + is_far)
        builder.assign(shift, Where(shift, 4 * shift, FIRST_SHIFT * stiffest))

    def _stiffest(self) -> Expr:
        diagonal = self.hessian.diagonal
        return self.largest({n: Where(self.free[n], diagonal[n], 0) for n in diagonal})

    def _variable(self, name: str, value: Expr) -> Ref:
        return self.builder.variable("step", value, self.system.state_axes(name))

    def _stopped(self, name: str) -> tuple[Expr, Expr]:
        """Which units take part in the solve, and the change of `x` of those that do not."""
        hessian, now, keep = self.hessian, self.own[name], self.builder.keep
        slope, stiffness = hessian.slopes[name], Larger(hessian.diagonal[name], 0)
        stops, change = sympy.S.Zero, sympy.S.Zero
        for outward, wall in zip((-1, 1), self.walls(name), strict=True):
            if wall is not None and not isinstance(hessian, Chain):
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

    def _searched(self, changes: ByGroup, found: Solution) -> Expr:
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
            rise += self.held.rise(self.view, after, found)
            builder.break_unless(1 - AtMost(rise, slack))
            builder.assign(share, share / 2)
        return share
