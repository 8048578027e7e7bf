"""Which units stop at a bound in a step under stated forces, found in the kernel.

    A y = b + push        low ≤ y ≤ high        the push is 0 off the bounds, and points inward

As in `backend/subproblem.py`, all units on the wrong side change over at once. If that leads in a
circle or to a singular matrix, the host has to take over.
"""

from collections.abc import Callable
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Where, absolute
from clengine.plan.calculus.hessian import Entries
from clengine.plan.ir.statements import Buffer
from clengine.plan.phases.linearised import ROUNDINGS, Linearised
from clengine.plan.phases.subproblem import Solution
from clengine.system.symbols import Axis

MOST_PIVOTS = 20

Factor = Callable[[list[Entries]], Solution]
"""Replaces the sides by their solutions, for a matrix with these entries."""


class Pivoting:
    def __init__(
        self, problem: Linearised, entries: list[Entries], sides: Buffer, usual: Expr
    ) -> None:
        """The first of the `sides` is `b`, and the second a probe. `usual` is the size of `A`."""
        self.problem, self.sides, self.usual = problem, sides, usual
        builder = self.builder = problem.builder
        hessian = problem.hessian
        self.entries = [(i, j, builder.keep("entry", value)) for i, j, value in entries]
        row = self.row = Axis(".row", sides.shape[1])
        self.force, self.probe = (builder.copy("given", sides.at(k, row)) for k in range(2))
        self.low, self.high = (builder.variable("room", s * sympy.oo, (row,)) for s in (-1, 1))
        self.near = builder.variable("near", 0, (row,))
        """The rounding of each unit's step."""
        rounding = builder.keep("rounding", ROUNDINGS * problem.system.epsilon * problem.size())
        for name, place in hessian.rows.items():
            scale, x = hessian.scales[name], problem.own[name].x
            builder.assign(self.near.buffer.at(place), scale * rounding)
            for room, wall in zip((self.low, self.high), problem.walls(name), strict=True):
                if wall is not None:
                    here = room.buffer.at(place)
                    builder.assign(here, Where(problem.free[name], scale * (wall - x), here))

    def solved(self, factor: Factor) -> Solution:
        """Unless it succeeds, the condition is infinite."""
        builder, row, sides, usual = self.builder, self.row, self.sides, self.usual
        low, high, near, force = self.low, self.high, self.near, self.force
        # -1 for a unit that stops at its lower bound, and 1 at its upper one.
        at_first = AtMost(high, near) * Below(0, force) - AtMost(-near, low) * Below(force, 0)
        stops = builder.variable("stops", at_first, (row,))
        step, condition = builder.variable("step", 0, (row,)), builder.variable("condition", 0)
        with builder.loop("pivot", MOST_PIVOTS):
            wall = builder.copy("wall", Where(stops, Where(Below(stops, 0), low, high), 0))
            builder.assign(sides.at(0, row), Where(stops, usual * wall, force))
            builder.assign(sides.at(1, row), Where(stops, 0, self.probe))
            face = [(i, j, Where(stops.buffer.at(i), 0, value)) for i, j, value in self.entries]
            found = factor([*face, (row, row, Where(stops, usual, 0))])
            builder.assign(step, Where(stops, wall, sides.at(0, row)))
            stays = AtMost(-usual * near, stops * self._left(step))
            passes = Below(high + near, step) - Below(step, low - near)
            wanted = builder.copy("wanted", Where(stops, stops * stays, passes))
            is_wrong = builder.copy("wrong", builder.largest((absolute(wanted - stops), (row,))))
            builder.assign(condition, Where(is_wrong, sympy.oo, found.condition))
            builder.break_unless(is_wrong * Below(found.condition, sympy.oo))
            builder.assign(stops, wanted)
        builder.assign(sides.at(0, row), step)
        size = self.problem.size()
        return replace(found, steps=self.problem.side(sides, 0), size=size, condition=condition)

    def _left(self, step: Expr) -> Expr:
        """The force after this step."""
        left = self.builder.variable("left", self.force, (self.row,))
        for i, j, value in self.entries:
            self.builder.assign(left.buffer.at(i), -value * step.xreplace({self.row: j}), adds=True)
        return left
