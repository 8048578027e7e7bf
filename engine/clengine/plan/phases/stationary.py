"""A step of Newton's method where there is no energy to minimise: `(S + shift) step = force`.

For an action, and for linear forces, the shift is 0. Other stated forces may mislead the full step.
It promises to leave the force `shift · step`, and the shift is raised until it keeps that promise
roughly. That turns it into an implicit step of the flow itself, which is shorter and safer. The
next step starts from half that shift, so the state flows on where the force is only least, and not
0. A singular `S` gets a shift too, which fades with the force.
"""

from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Where, absolute
from clengine.plan.calculus.energy import sum_over_incident
from clengine.plan.ir.statements import Ref
from clengine.plan.phases.bordered import Bordered, suits_kernel
from clengine.plan.phases.linearised import ROUNDINGS, Linearised, Step
from clengine.plan.phases.subproblem import ByGroup, Solution
from clengine.system import derive

MOST_SHIFTS = 16
# A step may miss its promise by this share of the force.
MOST_MISSED = 0.9


class ToStationaryState(Linearised):
    def step(self, damping: Ref) -> Step:
        """`damping` hands the shift from one step to the next."""
        was_cut = sympy.S.Zero
        if self.system.has_action or self.is_quadratic:
            found = self._solved(sympy.S.Zero)
        else:
            found, was_cut = self._trusted(damping)
        changes = self._changes(found)
        unmet = self.unmet(found, changes)
        self.held.advance(found, sympy.S.One)
        states = self.moved({name: Where(unmet, sympy.nan, changes[name]) for name in changes})
        singular = AtMost(sympy.oo, found.condition)
        noise, error = self.noise(found.condition), self.error(found)
        return Step(states, singular, noise, was_cut, found.hessian, unmet, error=error)

    def _changes(self, found: Solution) -> ByGroup:
        return {name: step / self.hessian.scales[name] for name, step in found.steps.items()}

    def _solved(self, shift: Expr) -> Solution:
        """Where the matrix is singular, the condition is infinite and the steps are NaN."""
        if suits_kernel(self):
            return Bordered(self, shift).solved()
        return self.subproblem(self.free).solved(self.size(), definite=False, shift=shift)

    def _trusted(self, damping: Ref) -> tuple[Solution, Expr]:
        """The solution for the first shift that keeps its promise, and whether it is damped."""
        builder, epsilon, size = self.builder, self.system.epsilon, self.size()
        shift, was_cut = (
            builder.variable("shift", damping),
            builder.variable("cut", Below(0, damping)),
        )
        steps, multipliers = (
            {n: builder.variable("step", 0, self.system.state_axes(n)) for n in names}
            for names in (self.own, self.held.masks)
        )
        condition, distance, are_dependent = (
            builder.variable(label, 0) for label in ("condition", "distance", "dependent")
        )
        with builder.loop("shift", MOST_SHIFTS):
            found = self._solved(shift)
            for variables, values in ((steps, found.steps), (multipliers, found.multipliers)):
                for name, variable in variables.items():
                    builder.assign(variable, values[name])
            builder.assign(condition, found.condition)
            builder.assign(distance, found.distance)
            builder.assign(are_dependent, found.are_dependent)
            changes = {n: builder.keep("change", c) for n, c in self._changes(found).items()}
            length = self.largest(changes)
            # The forces cannot tell so short a step from their own rounding, and need not.
            is_short = AtMost(length, epsilon ** (1 / 3) * size)
            builder.assign(damping, Where(is_short, 0, was_cut * shift / 2))
            builder.break_unless((1 - is_short) * (1 - are_dependent))
            force, missed = self._tried(changes, found, shift)
            is_singular = AtMost(sympy.oo, found.condition)
            builder.break_unless(1 - AtMost(missed, MOST_MISSED * force))
            builder.assign(was_cut, Larger(was_cut, 1 - is_singular))
            # The first shift about halves the step, or makes it as long as the largest state.
            first = force / Where(is_singular, Where(size, size, 1), length)
            first = Larger(first, epsilon**0.5 * found.stiffest)
            builder.assign(shift, Where(shift, 4 * shift, Where(first, first, 1)))
        kept = Solution(dict(steps), {}, size, condition, hessian=found.hessian)
        kept = replace(kept, multipliers=dict(multipliers), distance=distance)
        return replace(kept, are_dependent=are_dependent), was_cut

    def _tried(self, changes: ByGroup, found: Solution, shift: Expr) -> tuple[Expr, Expr]:
        """The largest force before these changes, and by how much they miss their promise."""
        trial = self.activities(self.moved(changes))
        multipliers = {n: m + found.multipliers[n] for n, m in self.held.multipliers.items()}
        after = self.context.view(trial).with_multipliers(multipliers)
        forces, missed = {}, {}
        for name, activity in trial.items():
            slope = sum_over_incident(self.lowering, after, name, derive.slope, activity)
            # A bound takes up whatever force is left.
            near = ROUNDINGS * self.system.epsilon * (found.size + absolute(changes[name]))
            was_stopped, stops = (
                self._is_at_wall(name, a.x, near) for a in (self.own[name], activity)
            )
            left = Where(stops, 0, slope + shift * changes[name])
            missed[name] = Where(self.free[name], left, 0)
            force = Where(was_stopped * stops, 0, self.hessian.slopes[name])
            forces[name] = Where(self.free[name], force, 0)
        # A gap in a held field is as good as the force that it takes to close it.
        return self.largest(forces) + found.stiffest * found.distance, self.largest(missed)

    def _is_at_wall(self, name: str, x: Expr, near: Expr) -> Expr:
        walls = (wall for wall in self.walls(name) if wall is not None)
        return sympy.Add(*(AtMost(absolute(x - wall), near) for wall in walls))
