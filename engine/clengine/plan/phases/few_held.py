"""A few held entries of pointwise fields, solved for in the kernel. Their gradients are `C`.

    S step + C' multipliers = force        C step = gap

A spring on each entry changes no solution, but lets a `Cholesky` statement take the matrix
`M = S + C' springs C`. If that is positive, the energy has a minimum under the constraints. The
multipliers then follow from the small matrix `C M⁻¹ C'`, which is the Schur complement.
"""

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.functions import Where, absolute
from clengine.plan.calculus.chain import Chain
from clengine.plan.calculus.hessian import Entries
from clengine.plan.ir.statements import Cholesky
from clengine.plan.phases.held_entries import HeldEntries
from clengine.plan.phases.positive import PositiveMatrix, Solve
from clengine.plan.phases.subproblem import ByGroup, probe_along
from clengine.system.symbols import Axis

# Each costs a solve in every step. With more of them, the host's bordered matrix costs less.
MOST_HELD = 128


class FewHeld(HeldEntries):
    def __init__(self, chain: Chain, matrix: PositiveMatrix, gaps: ByGroup) -> None:
        assert matrix.fields
        super().__init__(chain, matrix.fields, gaps, matrix.is_movable)
        builder, entry, unknown = self.builder, self.entry, chain.unknown
        gradients = builder.variable("gradients", 0, (entry, unknown))
        for row, column, slope in self.links:
            builder.assign(gradients.buffer.at(row - chain.size, column), slope, adds=True)
        self.gradients = builder.copy("gradients", Where(matrix.is_movable, gradients, 0))
        squares = self.lengths**2
        self.springs = builder.copy("springs", Where(squares, matrix.stiffest / squares, 0))
        springs: list[Entries] = [
            (place, place, self.in_row(self.springs, row))
            for row, place, _ in chain.links_of_held()
        ]
        matrix.stiffen(springs)
        self.multipliers = builder.variable("multipliers", 0, (entry,))
        """Their changes."""
        self.responses = builder.variable("responses", 0, (entry, unknown))

    def begin(self, solve: Solve) -> None:
        """With a new matrix."""
        builder, unknown = self.builder, self.chain.unknown
        with builder.loop("held", self.entry.size) as number:
            here = {self.entry: number}
            solved = solve(self.gradients.xreplace(here), sympy.S.Zero)
            builder.assign(self.responses.xreplace(here), solved.at(0, unknown))
        builder.assign(self.multipliers, self.springs * self.gaps)

    def constrained(self, step: Expr, gaps: Expr) -> tuple[Expr, Expr]:
        """A solution with `M`, made to close these gaps, and the condition of the constraints."""
        builder, entry, unknown = self.builder, self.entry, self.chain.unknown
        other, count = Axis(".held.other", entry.size), entry.size
        product = self.gradients * self.responses.xreplace({entry: other})
        schur = builder.reduce("schur", product, (unknown,), axes=(entry, other))
        pattern = self.chain.lowering.table(
            f"all pairs of {count}", 2 * count**2, lambda _: np.indices((count, count)).ravel()
        )
        diagonal = builder.variable("diagonal", Where(self.is_held, 0, sympy.oo), (entry,))
        weight = sympy.sqrt(schur.xreplace({other: entry}))
        sides = builder.declare("sides", (Axis(".side", 2), entry)).buffer
        closed = builder.reduce("closed", self.gradients * step, (unknown,))
        builder.assign(sides.at(0, entry), closed - gaps)
        builder.assign(sides.at(1, entry), weight * probe_along(self.chain.lowering, entry))
        builder.emit(Cholesky(pattern, (schur.buffer,), diagonal.buffer, sides))
        builder.assign(self.multipliers, self.multipliers + sides.at(0, entry))
        back = builder.reduce("back", self.responses * sides.at(0, entry), (entry,))
        return step - back, builder.largest((absolute(weight * sides.at(1, entry)), (entry,)))
