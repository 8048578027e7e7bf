"""The fields that a phase holds. Each entry is a constraint with a multiplier:

    L = E + Σ multiplier · (field - value)

A multiplier adds to the adjoint of its field. So it pushes back along the field's own gradient, and
it counts in the Hessian and in the learning signals. A line search judges a step by

    L + Σ penalty · (field - value)² / 2        at the multipliers that the step leads to
"""

import sympy
from sympy import Expr

from clengine.formula.functions import Below, Where
from clengine.plan.calculus.lowering import View
from clengine.plan.ir.statements import Ref
from clengine.plan.phases.context import PhaseContext
from clengine.plan.phases.subproblem import ByGroup, Solution


class HeldFields:
    def __init__(self, context: PhaseContext) -> None:
        lowering = context.lowering
        self.system, self.builder, self.path_dt = (
            lowering.system,
            lowering.builder,
            lowering.path_dt,
        )
        self.values = {name: value for name, (_, value) in context.held_fields.items()}
        self.masks = {
            name: lowering.unless_pinned(View({}, {}), name, mask, 0)
            for name, (mask, _) in context.held_fields.items()
        }
        """Which entries are held. At a fixed end of a path, none can be."""
        self.multipliers: dict[str, Ref] = {}
        for name, mask in self.masks.items():
            first = context.start.view.multiplier(name) if context.start else 0
            axes = self.system.state_axes(name)
            self.multipliers[name] = self.builder.variable(
                "multiplier", Where(mask, first, 0), axes
            )
        context.multipliers.update(self.multipliers)

    def gap(self, view: View, name: str) -> Expr:
        return Where(self.masks[name], self.values[name] - view.seen[name].v, 0)

    def penalty(self, view: View, found: Solution, forces: ByGroup) -> Expr:
        """As stiff as the energy is along the step, and stiff enough to make the step a descent.

        It is for a constraint whose gradient has the length 1.
        """
        if not self.masks:
            return sympy.S.Zero
        gaps, steps = {name: self.gap(view, name) for name in self.masks}, found.steps
        rise = self._total({name: found.multipliers[name] * gaps[name] for name in gaps})
        rise -= self._total({name: forces[name] * steps[name] for name in steps})
        distances = {n: Where(self.masks[n], gaps[n] / found.lengths[n], 0) for n in gaps}
        apart, moved = (
            self._total({name: value**2 for name, value in each.items()})
            for each in (distances, steps)
        )
        usual = Where(found.stiffest, found.stiffest, 1)
        uphill = Where(Below(0, rise) * apart, 2 * rise / apart, usual)
        return self.builder.copy("penalty", Where(Below(rise, 0), -rise / moved, uphill))

    def rise(self, before: View, after: View, found: Solution, penalty: Expr) -> Expr:
        """What the constraints add to the change of the energy in a line search."""
        rises = {}
        for name, multiplier in self.multipliers.items():
            old, new = self.gap(before, name), self.gap(after, name)
            stiffness = Where(self.masks[name], penalty / found.lengths[name] ** 2, 0)
            pull = multiplier + found.multipliers[name] - stiffness * (old + new) / 2
            rises[name] = pull * (old - new)
        return self.path_dt * self._total(rises)

    def _total(self, values: ByGroup) -> Expr:
        axes = self.system.state_axes
        return sympy.Add(*(self.builder.reduce("total", v, axes(n)) for n, v in values.items()))

    def advance(self, found: Solution, share: Expr) -> None:
        for name, multiplier in self.multipliers.items():
            self.builder.assign(multiplier, multiplier + share * found.multipliers[name])
