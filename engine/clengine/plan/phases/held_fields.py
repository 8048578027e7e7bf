"""The fields that a phase holds. Each entry is a constraint with a multiplier:

    L = E + Σ multiplier · (field - value)

A multiplier adds to the adjoint of its field. So it pushes back along the field's own gradient, and
it counts in the Hessian and in the learning signals. A line search judges a step by

    L + Σ penalty · (field - value)² / 2        at the multipliers that the step leads to
"""

import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.calculus.lowering import View
from clengine.plan.ir.statements import Ref
from clengine.plan.phases.context import PhaseContext
from clengine.plan.phases.subproblem import Solution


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

    def rise(self, before: View, after: View, found: Solution) -> Expr:
        """What the constraints add to the change of the energy in a line search."""
        total = sympy.S.Zero
        for name, multiplier in self.multipliers.items():
            old, new = self.gap(before, name), self.gap(after, name)
            pull = multiplier + found.multipliers[name] - found.penalties[name] * (old + new) / 2
            total += self.builder.reduce("rise", pull * (old - new), self.system.state_axes(name))
        return self.path_dt * total

    def advance(self, found: Solution, share: Expr) -> None:
        for name, multiplier in self.multipliers.items():
            self.builder.assign(multiplier, multiplier + share * found.multipliers[name])
