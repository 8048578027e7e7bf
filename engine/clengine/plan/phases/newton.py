"""One step of Newton's method on all free units.

An action has no minimum, so there the step goes straight for dE/dv = 0. Any other energy is
minimised. A unit that would cross its bound stops there (Bertsekas's projected Newton method), and
the step is halved until the energy falls. Where the Hessian is not clearly positive, its diagonal
is raised until it is. Near a balance that would stall, so there `backend/downhill.py` supplies a
step that leaves saddles, and that leaves zero modes alone.
"""

from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Where, absolute
from clengine.plan.calculus.energy import energy_change
from clengine.plan.calculus.hessian import Entries, Hessian
from clengine.plan.calculus.lowering import Activity, View
from clengine.plan.integration.motion import greatest
from clengine.plan.ir.statements import Buffer, HostMethod, HostSolve, Ref, Solve, axes_of
from clengine.plan.phases.context import PhaseContext
from clengine.system.parts import System
from clengine.system.symbols import INTEGRAL, Axis, Component, V, Variable, X, leg

# A matrix worse than this leaves fewer than about three digits of a solution.
WORST_CONDITION = {"float64": 1e12, "float32": 1e5}
# With fewer unknowns, a dense factorisation is done before a sparse one has begun.
LEAST_SPARSE = 150
MOST_HALVINGS, MOST_SHIFTS = 60, 40
# As shares of the largest diagonal entry: the first shift, and the force per state that is far.
FIRST_SHIFT, FAR = 0.02, 0.001
# The step at a solution is noise of so many roundings, times the condition number.
ROUNDINGS = 16

ByGroup = dict[str, Expr]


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


def step(
    context: PhaseContext, view: View, own: dict[str, Activity], earlier: Buffer | None
) -> Step:
    kind = _ToStationaryState if context.lowering.system.has_action else _ToMinimum
    return kind(context, view, own, earlier).step()


class _Newton:
    def __init__(
        self, context: PhaseContext, view: View, own: dict[str, Activity], earlier: Buffer | None
    ) -> None:
        self.context, self.view, self.own, self.earlier = context, view, own, earlier
        lowering = self.lowering = context.lowering
        self.system, self.builder = lowering.system, lowering.builder
        self.hessian = Hessian(lowering, view, own)
        self.free = {name: lowering.unless_pinned(view, name, sympy.S.One, 0) for name in own}
        has_sparse_terms = not all(term.is_dense for term in self.system.terms)
        self.is_sparse = has_sparse_terms and self.hessian.size >= LEAST_SPARSE
        # How much a solve magnifies an arbitrary vector estimates the condition number.
        size = self.hessian.size
        arbitrary = np.random.default_rng(0).uniform(-1, 1, size)
        table = lowering.table(f"probe{size}", size, lambda edges: arbitrary, "real")
        self.probe = {name: table.at(row) for name, row in self.hessian.rows.items()}

    def matrix(self, diagonal: ByGroup, movable: ByGroup) -> Ref:
        hessian = self.hessian
        entries: list[Entries] = [(row, row, diagonal[name]) for name, row in hessian.rows.items()]
        entries += hessian.couplings(movable)
        return hessian.listed(entries) if self.is_sparse else hessian.banded(entries)

    def sides(self, *vectors: ByGroup) -> Buffer:
        axes = Axis(".side", len(vectors)), self.hessian.unknown
        sides = self.builder.declare("sides", axes).buffer
        for k, vector in enumerate(vectors):
            for name, row in self.hessian.rows.items():
                self.builder.assign(sides.at(k, row), vector[name])
        return sides

    def solve(self, matrix: Ref, sides: Buffer, definite: bool) -> None:
        if self.is_sparse:
            method = HostMethod.SPARSE_DEFINITE if definite else HostMethod.SPARSE
            self.builder.emit(
                HostSolve(method, matrix.buffer, self.earlier or matrix.buffer, sides)
            )
        else:
            self.builder.emit(Solve(matrix.buffer, sides, definite))

    def side(self, sides: Buffer, k: int) -> ByGroup:
        return {name: sides.at(k, row) for name, row in self.hessian.rows.items()}

    def largest(self, values: ByGroup) -> Expr:
        sizes = (
            self.builder.largest((absolute(value), self.system.state_axes(name)))
            for name, value in values.items()
        )
        return self.builder.keep("largest", greatest(list(sizes)))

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


class _ToStationaryState(_Newton):
    def step(self) -> Step:
        hessian, free, names = self.hessian, self.free, list(self.own)
        # The row of a held unit only needs a size like the others'.
        usual = self.largest(hessian.diagonal)
        diagonal = {n: Where(free[n], hessian.diagonal[n], Where(usual, usual, 1)) for n in names}
        matrix = self.matrix(diagonal, free)
        norm = self.builder.largest((absolute(matrix), axes_of(matrix)))
        sides = self.sides(
            {n: Where(free[n], -hessian.scales[n] * hessian.slopes[n], 0) for n in names},
            {n: Where(free[n], self.probe[n], 0) for n in names},
        )
        self.solve(matrix, sides, definite=False)
        condition = self.builder.copy("condition", norm * self.largest(self.side(sides, 1)))
        regular = self.builder.copy("regular", Below(condition, WORST_CONDITION[self.system.dtype]))
        changes = {
            name: Where(regular, solution / hessian.scales[name], sympy.nan)
            for name, solution in self.side(sides, 0).items()
        }
        return Step(
            self.moved(changes),
            singular=Below(norm, sympy.oo) * (1 - regular),
            noise=ROUNDINGS * self.system.epsilon * Larger(condition, 1),
            hessian=matrix.buffer if self.is_sparse else None,
        )


class _ToMinimum(_Newton):
    def step(self) -> Step:
        hessian, builder, names = self.hessian, self.builder, list(self.own)
        movable, forced = {}, {}
        for name in names:
            movable[name], forced[name] = self._stopped(name)
        # The row of a unit that stands apart only needs a size like the others'.
        diagonal = {
            n: builder.keep("diagonal", Where(movable[n] + Below(0, d), d, 1))
            for n, d in hessian.diagonal.items()
        }
        forces = {n: Where(movable[n], -hessian.scales[n] * hessian.slopes[n], 0) for n in names}
        size = self.largest({n: Where(self.free[n], a.x, a.v) for n, a in self.own.items()})
        is_quadratic, shift = _is_quadratic(self.system), builder.variable("shift", 0)
        growth, is_regular = builder.variable("growth", 0), builder.variable("regular", 0)
        with builder.loop("shift", MOST_SHIFTS):
            shifted = {n: builder.keep("diagonal", d + shift) for n, d in diagonal.items()}
            # With the diagonal scaled to 1, units of very different stiffness are no ill condition.
            weights = {n: Where(movable[n], sympy.sqrt(shifted[n]), 0) for n in names}
            matrix = self.matrix(shifted, movable)
            sides = self.sides(forces, {n: weights[n] * self.probe[n] for n in names})
            middle = matrix.buffer.at(hessian.unknown, 2 * hessian.half_width)
            unfactored = (
                None if self.is_sparse else builder.variable("diagonal", middle, middle.index[:1])
            )
            self.solve(matrix, sides, definite=True)
            builder.assign(
                growth, self.largest({n: weights[n] * z for n, z in self.side(sides, 1).items()})
            )
            is_positive = AtMost(0, absolute(sides.at(1, 0)))  # or else the solution is NaN
            builder.assign(
                is_regular, is_positive * Below(growth, WORST_CONDITION[self.system.dtype])
            )
            if is_quadratic:
                builder.break_unless(sympy.S.Zero)
            else:
                self._raise_shift(shift, is_regular, forces, size)
        condition = builder.variable("condition", growth)
        steps = {n: self._variable(n, y) for n, y in self.side(sides, 0).items()}
        escapes = {n: self._variable(n, sympy.S.Zero) for n in names}
        is_concave = builder.variable("concave", 0)
        with builder.when(1 - is_regular):
            if unfactored is not None:
                builder.assign(middle, unfactored)
            probe = {n: Where(movable[n], self._inward(n), 0) for n in names}
            safe = self.sides(forces, probe, dict.fromkeys(names, size))
            method = HostMethod.DOWNHILL if self.is_sparse else HostMethod.DOWNHILL_BAND
            builder.emit(HostSolve(method, matrix.buffer, matrix.buffer, safe))
            for name in names:
                builder.assign(steps[name], self.side(safe, 0)[name])
                builder.assign(escapes[name], Where(size, size, 1) * self.side(safe, 1)[name])
            builder.assign(is_concave, safe.at(2, 0))
            builder.assign(condition, self.system.epsilon ** (-1 / 3))
        changes = {n: Where(movable[n], steps[n] / hessian.scales[n], forced[n]) for n in names}
        is_escaping = Below(0, self.largest(dict(escapes)))
        noise = ROUNDINGS * self.system.epsilon * Larger(condition, 1)
        shared = matrix.buffer if self.is_sparse else None
        if is_quadratic:  # one step solves it, or else it has no minimum
            has_none = builder.copy("lost", Larger(is_escaping, is_concave))
            states = self.moved({n: Where(has_none, sympy.nan, changes[n]) for n in names})
            return Step(states, has_none * (1 - is_concave), noise, hessian=shared)
        share = self._searched(changes, escapes, size)
        states = self.moved({n: share * changes[n] + share**3 * escapes[n] for n in names})
        is_woken = self.largest({n: Where(hessian.steepness[n], 0, forced[n]) for n in names})
        must_go_on = greatest([Below(share, 1), Below(0, shift), is_escaping, Below(0, is_woken)])
        return Step(states, sympy.S.Zero, noise, builder.keep("on", must_go_on), shared)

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

    def _walls(self, name: str) -> list[Expr | None]:
        """The bounds on `x`."""
        group = self.system.groups[name]
        gain = self.context.gain(group)
        return [None if u is None else gain * u for u in self.lowering.limits(group.bounds)]

    def _stopped(self, name: str) -> tuple[Expr, Expr]:
        """Which units take part in the solve, and the change of `x` of those that do not."""
        hessian, now, keep = self.hessian, self.own[name], self.builder.keep
        slope, stiffness = hessian.slopes[name], Larger(hessian.diagonal[name], 0)
        stops, change = sympy.S.Zero, sympy.S.Zero
        for outward, wall in zip((-1, 1), self._walls(name), strict=True):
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

    def _inward(self, name: str) -> Expr:
        """The probe, turned away from any bound that a unit is at."""
        (low, high), probe, x = self._walls(name), self.probe[name], self.own[name].x
        turned = probe if low is None else Where(AtMost(x, low), absolute(probe), probe)
        return turned if high is None else Where(AtMost(high, x), -absolute(probe), turned)

    def _searched(self, changes: ByGroup, escapes: dict[str, Ref], size: Expr) -> Expr:
        """The share of the step that lowers the energy. An escape, a guess, shrinks faster."""
        builder = self.builder
        changes = {name: builder.keep("change", change) for name, change in changes.items()}
        length, leap = self.largest(changes), self.largest(dict(escapes))
        # The energy cannot tell so short a step from its own rounding, and need not.
        shortest = builder.keep("shortest", self.system.epsilon ** (1 / 3) * size)
        # Where the energy is flat, as for saturated units, the rounding of a state can raise it.
        stiffest = self._stiffest()
        slack = builder.keep("slack", stiffest * (ROUNDINGS * self.system.epsilon * size) ** 2)
        largest_v = self.largest({name: activity.v for name, activity in self.own.items()})
        rounding = builder.keep("rounding", ROUNDINGS * self.system.epsilon * largest_v)
        share = builder.variable("share", 1)
        with builder.loop("search", MOST_HALVINGS):
            builder.break_unless(Below(shortest, share * length + share**3 * leap))
            states = self.moved({n: share * changes[n] + share**3 * escapes[n] for n in changes})
            # Nor can it judge a step that moves only the `x` of saturated units.
            way = self.largest({n: v - self.own[n].v for n, (_, v) in states.items()})
            builder.break_unless(1 - AtMost(way, rounding))
            trial = {}
            for name, (u, v) in states.items():
                x = self.context.gain(self.system.groups[name]) * u
                trial[name] = Activity(v, Where(self.free[name], x, self.own[name].x))
            rise = energy_change(self.lowering, self.view, self.context.view(trial))
            builder.break_unless(1 - AtMost(rise, slack))
            builder.assign(share, share / 2)
        return share


def _is_quadratic(system: System) -> bool:
    """Whether the energy is, in the states of all units, and no bound is in the way."""
    if any(g.activation.function != X or g.bounds != (None, None) for g in system.free):
        return False
    factor = sympy.Dummy()
    for term in system.terms:
        moving = {leg(k).name for k, name in enumerate(term.groups) if system.moves(name)}
        powers = dict.fromkeys(moving, 1) | ({INTEGRAL.name: 2} if moving else {})
        scaled = term.energy.xreplace(
            {
                symbol: factor ** powers[symbol.name] * symbol
                for symbol in term.energy.atoms(Variable, Component)
                if symbol.name in powers
            }
        )
        if not scaled.is_polynomial(factor) or scaled.diff(factor, 3) != 0:
            return False
    return True
