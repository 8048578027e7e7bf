"""What every kind of Newton step shares: its linear system, and the states that it leads to."""

from dataclasses import dataclass, field

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Where, absolute
from clengine.plan.calculus.chain import Chain, hessian_of
from clengine.plan.calculus.lowering import Activity, View
from clengine.plan.integration.motion import greatest
from clengine.plan.ir.statements import Buffer
from clengine.plan.phases.context import PhaseContext
from clengine.plan.phases.held_fields import HeldFields
from clengine.plan.phases.subproblem import ByGroup, Solution, Subproblem, probes
from clengine.system.degrees import is_quadratic
from clengine.system.symbols import Axis, X

# The step at a solution is noise of so many roundings, times the condition number.
ROUNDINGS = 16
# The step of a linear problem needs no other to refine it if its error is below this.
EXACT = 1e-12


@dataclass(frozen=True)
class Step:
    states: dict[str, tuple[Expr, Expr]]
    """The new `u` and `v`, by group. They are NaN if the problem is `singular`."""
    singular: Expr
    noise: Expr
    """The change that rounding alone gives, as a share of the largest state."""
    must_go_on: Expr = sympy.S.Zero
    """Whether the state is no solution, however little it has changed."""
    hessian: Buffer | None = None
    """Where it is sparse: its entries, so that later phases can share its factors."""
    unmet: Expr = sympy.S.Zero
    """Whether the held fields are dependent, or cannot be met. The states are NaN then."""
    drift: ByGroup = field(default_factory=dict)
    """The direction of a force along zero modes, or 0."""
    error: Expr | None = None
    """Where one step may be exact: how far it is from the solution, in the units of `noise`."""


class Linearised:
    def __init__(
        self, context: PhaseContext, view: View, own: dict[str, Activity], held: HeldFields
    ) -> None:
        self.context, self.view, self.own, self.held = context, view, own, held
        lowering = self.lowering = context.lowering
        self.system, self.builder = lowering.system, lowering.builder
        self.hessian = hessian_of(lowering, view, own, held.masks)
        self.is_quadratic = is_quadratic(self.system, held.masks)
        self.free = {name: lowering.unless_pinned(view, name, sympy.S.One, 0) for name in own}
        self.probe = probes(self.hessian)

    def forces(self, movable: ByGroup) -> ByGroup:
        scales, slopes = self.hessian.scales, self.hessian.slopes
        return {name: Where(movable[name], -scales[name] * slopes[name], 0) for name in self.own}

    def gaps(self) -> ByGroup:
        return {name: self.held.gap(self.view, name) for name in self.held.masks}

    @property
    def is_bounded(self) -> bool:
        return any(wall is not None for name in self.own for wall in self.walls(name))

    def subproblem(self, movable: ByGroup) -> Subproblem:
        """For the host."""
        assert isinstance(self.hessian, Chain)
        problem = Subproblem(self.hessian, movable)
        for name, force in self.forces(movable).items():
            problem.add_units(name, force, self.inward(name), self.walls(name))
        for name, gap in self.gaps().items():
            problem.add_held(name, gap)
        return problem

    def unmet(self, found: Solution, changes: ByGroup) -> Expr:
        """Whether the constraints are dependent, or these changes come no nearer to them."""
        if not self.held.masks:
            return sympy.S.Zero
        slight = self.system.epsilon**0.5
        is_stuck = AtMost(self.largest(changes), slight * found.distance)
        is_far = Below(slight * found.size, found.distance)
        return self.builder.copy("unmet", Larger(found.are_dependent, is_stuck * is_far))

    def size(self) -> Expr:
        return self.largest({n: Where(self.free[n], a.x, a.v) for n, a in self.own.items()})

    def walls(self, name: str) -> list[Expr | None]:
        """The bounds on `x`."""
        group = self.system.groups[name]
        gain = self.context.gain(group)
        return [None if u is None else gain * u for u in self.lowering.limits(group.bounds)]

    def inward(self, name: str) -> Expr:
        """The probe, turned away from any bound that a unit is at."""
        (low, high), probe, x = self.walls(name), self.probe[name], self.own[name].x
        turned = probe if low is None else Where(AtMost(x, low), absolute(probe), probe)
        return turned if high is None else Where(AtMost(high, x), -absolute(probe), turned)

    def sides(self, *vectors: ByGroup) -> Buffer:
        axes = Axis(".side", len(vectors)), self.hessian.unknown
        sides = self.builder.declare("sides", axes).buffer
        for k, vector in enumerate(vectors):
            for name, row in self.hessian.rows.items():
                self.builder.assign(sides.at(k, row), vector[name])
        return sides

    def side(self, sides: Buffer, k: int) -> ByGroup:
        return {name: sides.at(k, row) for name, row in self.hessian.rows.items()}

    def largest(self, values: ByGroup) -> Expr:
        sizes = (
            self.builder.largest((absolute(value), self.system.state_axes(name)))
            for name, value in values.items()
        )
        return self.builder.keep("largest", greatest(list(sizes)))

    def noise(self, condition: Expr) -> Expr:
        return ROUNDINGS * self.system.epsilon * Larger(condition, 1)

    def error(self, found: Solution) -> Expr | None:
        """The probe may miss a soft mode. How much the force has been magnified shows that too."""
        if not self.is_quadratic or self.held.masks or ROUNDINGS * self.system.epsilon > EXACT:
            return None
        force = self.largest(self.forces(self.free))
        magnified = Where(force, found.stiffest * self.largest(found.steps) / force, 0)
        return self.builder.copy("error", self.noise(Larger(found.condition, magnified)))

    def moved(self, changes: ByGroup) -> dict[str, tuple[Expr, Expr]]:
        """`u` and `v` after these changes of `x`."""
        states = {}
        for name, change in changes.items():
            group, axes = self.system.groups[name], self.system.state_axes(name)
            gain, now = self.context.gain(group), self.own[name]
            u = self.builder.copy("u", self.lowering.bounded(group, (now.x + change) / gain), axes)
            v = group.activation.function.xreplace({X: gain * u})
            states[name] = u, self.builder.copy("v", Where(self.free[name], v, now.v), axes)
        return states

    def activities(self, states: dict[str, tuple[Expr, Expr]]) -> dict[str, Activity]:
        """Of what `moved` returns."""
        found = {}
        for name, (u, v) in states.items():
            x = self.context.gain(self.system.groups[name]) * u
            found[name] = Activity(v, Where(self.free[name], x, self.own[name].x))
        return found
