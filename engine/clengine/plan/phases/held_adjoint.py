"""The shifts of `adjoint.py`, where an input holds a field at `t` with the multiplier `λ`.

    G = C - Σ δ · slope - Σ λ · shift of the field - Σ μ · (field - t)

The shifts must leave the held fields as they are, and `μ` is the multiplier of that. These are the
equations of a Newton step with the transposed matrix, so one such step solves them.
"""

from dataclasses import replace

import sympy

from clengine.formula.functions import AtMost, Larger, Where
from clengine.plan.calculus.chain import Chain, hessian_of
from clengine.plan.calculus.lowering import Lowering, View
from clengine.plan.phases.adjoint import Adjoint
from clengine.plan.phases.context import PhaseContext, PhaseResult
from clengine.plan.phases.subproblem import Subproblem, probes
from clengine.plugin.dynamics import State
from clengine.system.symbols import shift_name


def with_shifts(context: PhaseContext, dual: Lowering, free: PhaseResult) -> PhaseResult:
    is_held = any(free.view.multiplier(name) != 0 for name in context.lowering.system.fields)
    return (_HeldAdjoint if is_held else Adjoint)(context, dual, free).solved()


class _HeldAdjoint(Adjoint):
    def solved(self) -> PhaseResult:
        lowering, system, view = self.lowering, self.system, self.view
        held = [name for name in system.fields if view.multiplier(name) != 0]
        masks = {name: lowering.unless_pinned(View({}, {}), name, sympy.S.One, 0) for name in held}
        own = {group.name: view.seen[group.name] for group in self.groups}
        chain = hessian_of(lowering, view, own, masks)
        assert isinstance(chain, Chain)
        movable = {name: Where(scale, 1, 0) for name, scale in zip(own, self.scales, strict=True)}
        self.scales = [Where(movable[name], chain.scales[name], 0) for name in own]
        of_shifts = {shift_name(name): -view.multiplier(name) for name in held}
        self.view = view.with_multipliers(of_shifts | dict.fromkeys(held, sympy.S.Zero))
        pulls = self._slopes(self._shifted(State((sympy.S.Zero,) * len(own)), beta=1))
        problem, probe = Subproblem(chain, movable), probes(chain)
        for name, pull in zip(own, pulls.parts, strict=True):
            problem.add_units(name, pull, probe[name], [None, None])
        for name in held:
            problem.add_held(name, sympy.S.Zero)
        has_minimum = not (system.has_action or system.has_forces)
        found = problem.solved(sympy.S.Zero, definite=has_minimum, transposed=True)
        self.view = self.view.with_multipliers({name: -found.multipliers[name] for name in held})
        singular = Larger(self.free.verdict.singular, AtMost(sympy.oo, found.condition))
        verdict = replace(self.free.verdict, singular=singular)
        trouble = self.builder.keep("trouble", verdict.trouble(sympy.S.Zero))
        shifted = self._shifted(State(tuple(found.steps.values())), beta=1)
        return replace(self.free, signal_view=shifted, verdict=verdict, trouble=trouble)
