"""The linear problem of a step toward a minimum, `(S + shift) step = force`, in the kernel.

The first of these shifts that serves is taken:

- None, if `S` is clearly positive.
- The **least** that rounding cannot hide, if `S` has zero modes and no force acts along them. Its
  effect is then taken out again, and so is any part of the step along those modes.
- Far from balance, any that makes the matrix positive.
- Near it, one of about the force over the state. That is too small to stall at a saddle, and it
  fades so fast that the steps still converge quadratically.

What is left goes to `backend/downhill.py`: saddles, forces along zero modes, and flat modes that
may not be zero modes.
"""

from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Smaller, Where, absolute
from clengine.plan.calculus.chain import NO_LINKS, Chain
from clengine.plan.calculus.expanded import can_expand
from clengine.plan.ir.statements import Buffer, HostMethod, HostSolve, Ref
from clengine.plan.ir.subproblem import HIDDEN_FORCE, WORST_CONDITION, Terrain, least_shift
from clengine.plan.phases.few_held import MOST_HELD, FewHeld
from clengine.plan.phases.forest import differences_in
from clengine.plan.phases.held_differences import HeldDifferences
from clengine.plan.phases.linearised import Linearised
from clengine.plan.phases.positive import PositiveMatrix, Solve
from clengine.plan.phases.subproblem import ByGroup, Solution

MOST_SHIFTS, MOST_TERMS = 40, 24
# As shares of the largest diagonal entry: the first shift, and the force per state that is far.
FIRST_SHIFT, FAR = 0.02, 0.001
# Near a balance: the first shift and the last, as shares of the force per state.
MILDEST, STRONGEST = 0.25, 4.5
# A series whose terms shrink by less than this has only rounding left.
SHRINKING = 0.7


def suits_kernel(problem: Linearised) -> bool:
    hessian = problem.hessian
    if not isinstance(hessian, Chain):
        return True
    # Beside held fields, bounds need the pivoting of the host.
    if not can_expand(hessian) or (hessian.held and problem.is_bounded):
        return False
    return hessian.held_count <= MOST_HELD or bool(differences_in(hessian))


class InKernel:
    """Its vectors run over all unknowns."""

    def __init__(self, problem: Linearised, movable: ByGroup, needs_shift: Ref) -> None:
        """`needs_shift` tells the next step to skip the attempt without one."""
        self.problem, self.movable, self.needs_shift = problem, movable, needs_shift
        hessian, builder = self.hessian, self.builder = problem.hessian, problem.builder
        self.epsilon, self.worst = problem.system.epsilon, WORST_CONDITION[problem.system.dtype]
        matrix = self.matrix = PositiveMatrix(
            problem.context, hessian, movable, problem.free, problem.is_quadratic
        )
        self.force, self.size = hessian.joined("force", problem.forces(movable)), problem.size()
        self.held: HeldDifferences | FewHeld | None = None
        if isinstance(hessian, Chain) and hessian.held:
            kind = HeldDifferences if differences_in(hessian) else FewHeld
            self.held = kind(hessian, matrix, problem.gaps())
        self.side: Expr = self.force
        if isinstance(self.held, HeldDifferences):
            self.side = builder.copy("side", self.force - matrix.times(self.held.closing))
        self.norm = 2 * matrix.stiffest
        self.least = least_shift(self.epsilon) * self.norm
        self.flat_condition = self.epsilon ** (-1 / 3)
        self.step = builder.variable("step", 0, (hessian.unknown,))
        self.condition, self.is_solved = (builder.variable(n, 0) for n in ("condition", "solved"))
        self.is_hopeless = builder.variable("hopeless", 0)
        """Whether the constraints are nearly dependent, which no shift mends."""

    def solved(self) -> Solution:
        builder, hessian, held = self.builder, self.hessian, self.held
        with builder.when(self.needs_shift):
            # Beside the least shift, a unit that is merely very soft would pass for a zero mode.
            is_soft = Below(self.matrix.diagonal, self.epsilon**0.5 * self.norm)
            has_soft = self._largest(Where(self.matrix.is_movable, is_soft, 0))
            builder.assign(self.needs_shift, 1 - has_soft)
        is_shifted = shift = sympy.S.Zero
        if self.problem.is_quadratic:
            with builder.when(1 - self.needs_shift):
                self._attempt(sympy.S.Zero)
            with builder.when(1 - self.is_solved):
                # With factors of its own, each pattern finds both kinds still there.
                self._without_zero_modes(self._attempt(self.least, "flat"), sympy.S.One)
                if not held:
                    builder.assign(self.is_solved, self.is_solved * (1 - self._may_lose_a_mode()))
        else:
            shift = self._search_for_shift()
            is_shifted = Below(2 * self.least, shift)
            builder.assign(self.needs_shift, Larger(self.needs_shift, is_shifted))
        if isinstance(held, HeldDifferences):
            held.finish(self.step, self.force, Where(is_shifted, shift, 0))
        found = Solution(
            hessian.by_group(self.step),
            hessian.by_group(builder.variable("escape", 0, (hessian.unknown,))),
            self.size,
            self.condition,
            builder.variable("terrain", int(Terrain.CONVEX)),
            builder.copy("shifted", self.is_solved * is_shifted),
            self.matrix.stiffest,
        )
        if held:
            found = replace(
                found,
                multipliers=held.by_field(held.multipliers),
                lengths=held.by_field(held.lengths),
                distance=held.distance,
                are_dependent=builder.variable("dependent", 0),
            )
        with builder.when(1 - self.is_solved):
            builder.assign(self.needs_shift, 0)
            self._take_from_host(found)
        return found

    def _largest(self, vector: Expr) -> Expr:
        return self.builder.largest((absolute(vector), (self.hessian.unknown,)))

    def _may_lose_a_mode(self) -> Expr:
        """Whether it is a flow network in which rounding could hide the force along a soft mode.

        Such a mode is at least as stiff as the weakest edge, over the square of the units.
        """
        builder, couplings = self.builder, self.matrix.couplings
        faint = HIDDEN_FORCE * self.epsilon * self.norm * self.hessian.size**2
        has_positive = builder.largest(*((Below(0, each), each.index) for each in couplings))
        has_faint = builder.largest(
            *((Below(each, 0) * Below(-each, faint), each.index) for each in couplings)
        )
        return has_faint * (1 - has_positive)

    def _attempt(self, shift: Expr, role: str = "") -> Solve:
        """Sets the step, and whether it serves. Returns the solver."""
        builder, matrix = self.builder, self.matrix
        solve = matrix.solver(shift, role)
        step, condition = matrix.probed(solve, self.side, shift)
        builder.assign(self.condition, condition)
        builder.assign(self.is_solved, Below(self.condition, self.worst))
        builder.assign(self.step, step)
        if isinstance(self.held, HeldDifferences):
            builder.assign(self.is_hopeless, self.held.are_dependent)
            builder.assign(self.is_solved, self.is_solved * (1 - self.is_hopeless))
        elif self.held:
            with builder.when(self.is_solved):
                self.held.begin(solve)
                step, condition = self.held.constrained(self.step, self.held.gaps)
                builder.assign(self.step, step)
                builder.assign(self.is_solved, Below(condition, self.worst**0.5))
                builder.assign(self.is_hopeless, 1 - self.is_solved)
                builder.assign(self.condition, Larger(self.condition, condition))
        return solve

    def _search_for_shift(self) -> Ref:
        builder, stiffest, least = self.builder, self.matrix.stiffest, self.least
        shift = builder.variable("shift", Where(self.needs_shift, least, 0))
        with builder.loop("shift", MOST_SHIFTS):
            solve = self._attempt(shift)
            is_positive = builder.copy("positive", self.is_solved)
            is_least = builder.copy("least", Below(0, shift) * AtMost(shift, 2 * least))
            self._without_zero_modes(solve, is_least)
            builder.break_unless((1 - self.is_solved) * (1 - self.is_hopeless) * Below(0, least))
            # A gap in a held field is as good as the force that it takes to close it.
            force = self._largest(self.force) + (stiffest * self.held.distance if self.held else 0)
            is_far = builder.copy("far", Below(FAR * stiffest * self.size, force))
            mild = force / Where(self.size, self.size, 1)
            first = Where(is_far, FIRST_SHIFT * stiffest, Larger(MILDEST * mild, 4 * least))
            following = Where(shift, Where(is_least, first, 4 * shift), least)
            following = builder.copy("following", following)
            is_mild = (1 - is_positive) * AtMost(following, STRONGEST * mild)
            builder.break_unless(AtMost(shift, 0) + is_far + is_mild)
            builder.assign(shift, following)
        return shift

    def _without_zero_modes(self, solve: Solve, is_least: Expr) -> None:
        """Each solve of `least * term` gives the next term of a series, from the step so far.

        The terms add up to the step without a shift. But each has the same part along the zero
        modes, so `k` times the next is taken from the sum of `k` of them. Where the terms have
        settled, `least * term` is the force along those modes.
        """
        builder, step, axes = self.builder, self.step, (self.hessian.unknown,)
        with builder.when(self.is_solved * is_least):
            term = builder.variable("term", step, axes)
            state = self.size + (self.held.distance if self.held else 0)
            scale = self.norm * state + self._largest(self.force)
            noise = builder.copy("noise", HIDDEN_FORCE * self.epsilon * scale)
            count, last = builder.variable("count", 1), builder.variable("last", sympy.oo)
            builder.assign(step, 0)
            with builder.loop("term", MOST_TERMS):
                following = solve(self.least * term, sympy.S.Zero).at(0, *axes)
                if isinstance(self.held, FewHeld):
                    following = self.held.constrained(following, sympy.S.Zero)[0]
                fall = builder.copy("fall", term - following)
                length = self._largest(fall)
                builder.break_unless(1 - AtMost(SHRINKING * last, length))
                builder.assign(step, step + count * fall)
                builder.assign(term, term - fall)
                builder.assign(last, length)
                builder.assign(count, count + 1)
                slight = self.epsilon**0.5 * (self._largest(step) + state)
                builder.break_unless(Below(slight, length))
            builder.assign(self.is_solved, AtMost(self.least * self._largest(term), noise))
            is_flat = Below(self.flat_condition, self.condition)
            builder.assign(self.needs_shift, self.is_solved * is_flat)
            builder.assign(self.condition, Smaller(self.condition, self.flat_condition))

    def _take_from_host(self, found: Solution) -> None:
        problem, builder, listed = self.problem, self.builder, self.matrix.listed()
        if self.held:
            links = self.hessian.listed(self.held.links or NO_LINKS).buffer
            safe = problem.subproblem(self.movable).solved_from(listed, links, self.size, True)
            builder.assign(found.are_dependent, safe.are_dependent)
        else:
            safe = self._downhill(listed)
        for part in ("steps", "escapes", "multipliers"):
            for name, variable in getattr(found, part).items():
                builder.assign(variable, getattr(safe, part)[name])
        builder.assign(found.terrain, safe.terrain)
        builder.assign(found.condition, safe.condition)

    def _downhill(self, listed: Buffer) -> Solution:
        problem, size = self.problem, self.size
        probe = {n: Where(movable, problem.inward(n), 0) for n, movable in self.movable.items()}
        force = self.hessian.by_group(self.force)
        sides = problem.sides(force, probe, dict.fromkeys(probe, size))
        method = HostMethod.DOWNHILL_QUADRATIC if problem.is_quadratic else HostMethod.DOWNHILL
        self.builder.emit(HostSolve(method, listed, listed, sides))
        escapes = {n: Where(size, size, 1) * each for n, each in problem.side(sides, 1).items()}
        return Solution(problem.side(sides, 0), escapes, size, self.flat_condition, sides.at(2, 0))
