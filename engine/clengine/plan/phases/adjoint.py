"""The shifts that make the dual stationary, at the end of a free phase (see `system/dual.py`).

A unit moves in `x`. With `D = dv/dx`, and `J` for the derivative of the slopes in `v` apart from
the leak, the shifts solve

    (leak + D Jᵀ) δ = D dC/dv

on the units that are not held or at a bound. With `δ = s y` for `s = sqrt(D / diagonal)`, that
has a diagonal of 1, and is symmetric unless a force is stated. No matrix is formed: a product is
one force evaluation of the dual. Only where `newton` has factored the matrix anyway, its solution
is the first guess, which seldom needs another step.
"""

import copy
import math
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Where, absolute
from clengine.plan.calculus.chain import Chain, hessian_of
from clengine.plan.calculus.energy import Operator, sum_over_incident
from clengine.plan.calculus.expanded import can_expand
from clengine.plan.calculus.fields import with_fields
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.calculus.subsets import with_subsets
from clengine.plan.integration.krylov import Krylov
from clengine.plan.integration.motion import Motion, Part
from clengine.plan.ir.subproblem import WORST_CONDITION
from clengine.plan.phases.context import PhaseContext, PhaseResult
from clengine.plan.phases.positive import PositiveMatrix
from clengine.plugin.dynamics import Solver, State
from clengine.system import derive
from clengine.system.degrees import is_quadratic
from clengine.system.dual import dual_of
from clengine.system.parts import Group
from clengine.system.symbols import X, shift_name

# A residual of so many roundings is as good as none. One of this share of the first is far off.
ROUNDINGS, FAR = 4, 0.1


def dual_lowering(lowering: Lowering) -> Lowering:
    """It writes to the same builder."""
    dual = copy.copy(lowering)
    dual.system = dual_of(lowering.system)
    return dual


class Adjoint:
    def __init__(self, context: PhaseContext, dual: Lowering, free: PhaseResult) -> None:
        """`context` is that of the `free` phase."""
        lowering = self.lowering = context.lowering
        self.context, self.dual, self.free = context, dual, free
        self.system, self.builder, self.view = lowering.system, lowering.builder, free.signal_view
        self.groups = self.system.free
        self.scales: list[Expr] = []
        self.own_factors: list[Expr] = []
        """What the leak multiplies `y` by."""
        for group in self.groups:
            self._add_scales(group)

    def solved(self) -> PhaseResult:
        """The free phase, with the shifts in its `signal_view`, at β = 1. A miss counts as its."""
        builder, system = self.builder, self.system
        shifts = [builder.variable("shift", 0, system.state_axes(g.name)) for g in self.groups]
        space = Motion(builder, [Part(each) for each in shifts], list)
        b = self._slopes(self._shifted(State((sympy.S.Zero,) * len(shifts)), beta=1))
        tolerance = Larger(system.tolerance, ROUNDINGS * system.epsilon)
        solver = Krylov(space, lambda y: space.copy("product", self._product(y)), b, tolerance)
        if system.has_forces:
            solver.bicgstab(self._steps())
        else:
            if self._is_newton() and (guess := self._factored(solver.residual)):
                solver.start_from(guess)
            solver.conjugate_gradients(self._steps())
        verdict = self.free.verdict
        if system.tolerance != 0:
            verdict = replace(
                verdict,
                unsettled=Larger(verdict.unsettled, solver.is_above(solver.allowed)),
                adrift=Larger(verdict.adrift, solver.is_above(FAR * solver.first_size)),
            )
        trouble = builder.keep("trouble", verdict.trouble(sympy.S.Zero))
        view = self._shifted(space.now, beta=1)
        return replace(self.free, signal_view=view, verdict=verdict, trouble=trouble)

    def _is_newton(self) -> bool:
        integrator = self.system.integrator
        return isinstance(integrator, Solver) and integrator.finds_saddles

    def _factored(self, b: State) -> State | None:
        """The solution, or 0 unless the Hessian is clearly positive. None if it has no pattern."""
        lowering, system, builder = self.lowering, self.system, self.builder
        own = {group.name: self.view.seen[group.name] for group in self.groups}
        hessian = hessian_of(lowering, self.view, own, {})
        if system.has_action or (isinstance(hessian, Chain) and not can_expand(hessian)):
            return None
        scales = dict(zip(own, self.scales, strict=True))
        movable = {name: builder.keep("movable", Where(s, 1, 0)) for name, s in scales.items()}
        ratios = {name: Where(s, hessian.scales[name] / s, 0) for name, s in scales.items()}
        sides = {name: ratios[name] * part for name, part in zip(own, b.parts, strict=True)}
        matrix = PositiveMatrix(self.context, hessian, movable, movable, is_quadratic(system, {}))
        found, condition = matrix.probed(
            matrix.solver(sympy.S.Zero, ""), hessian.joined("side", sides)
        )
        is_sound = builder.copy("sound", Below(condition, WORST_CONDITION[system.dtype]))
        parts = hessian.by_group(builder.copy("found", found)).items()
        return State(tuple(Where(is_sound, ratios[name] * part, 0) for name, part in parts))

    def _steps(self) -> Expr:
        """An iteration costs about a step or a sweep. One of Newton's steps is a whole solve."""
        assert self.system.learning
        owner = "rule" if self.system.learning.has_own_duration else "dynamics"
        steps = self.lowering.count(f"steps:{owner}")
        if self._is_newton():
            shapes = (self.system.state_axes(group.name) for group in self.groups)
            return steps * sum(math.prod(axis.size for axis in axes) for axes in shapes)
        return steps

    def _add_scales(self, group: Group) -> None:
        lowering, keep, name = self.lowering, self.builder.keep, group.name

        def around(operator: Operator) -> Expr:
            return sum_over_incident(lowering, self.view, name, operator)

        leak, x = keep("leak", around(derive.leak)), self.free.own[name].x
        if self.system.flow.moves == "v":  # a saturated `v` does not tell how far out its `x` is
            x = keep("x", Where(leak, x - around(derive.slope) / leak, x))
        steepness = keep("steepness", group.activation.function.diff(X).xreplace({X: x}))
        diagonal = keep("diagonal", absolute(leak + steepness * around(derive.curvature)))
        is_free, u = lowering.unless_pinned(self.view, name, sympy.S.One, 0), self.free.u[name]
        for outward, bound in zip((-1, 1), lowering.limits(group.bounds), strict=True):
            if bound is not None:
                is_free = Where(AtMost(outward * bound, outward * u), 0, is_free)
        inverse_diagonal = keep("share", Where(is_free, 1 / Where(diagonal, diagonal, 1), 0))
        self.scales.append(keep("scale", sympy.sqrt(inverse_diagonal * steepness)))
        self.own_factors.append(keep("own", inverse_diagonal * leak))

    def _shifted(self, y: State, beta: int) -> View:
        shifts = {}
        for group, scale, part in zip(self.groups, self.scales, y.parts, strict=True):
            axes = self.system.state_axes(group.name)
            value = self.builder.copy("shift", scale * part, axes)
            shifts[shift_name(group.name)] = Activity(value, value)
        seen = with_subsets(self.dual, self.view.seen | shifts)
        fields = [name for name in self.dual.system.fields if name not in seen]
        return with_fields(self.dual, replace(self.view, seen=seen, beta=sympy.S(beta)), fields)

    def _slopes(self, view: View) -> State:
        """Of the dual, times the scales."""
        slopes = (
            sum_over_incident(self.dual, view, g.name, derive.by_activity) for g in self.groups
        )
        # The slope at a held or saturated unit may have no value, and is not needed.
        return State(
            tuple(Where(s, s * each, 0) for s, each in zip(self.scales, slopes, strict=True))
        )

    def _product(self, y: State) -> State:
        leaks = State(
            tuple(own * part for own, part in zip(self.own_factors, y.parts, strict=True))
        )
        return leaks - self._slopes(self._shifted(y, beta=0))
