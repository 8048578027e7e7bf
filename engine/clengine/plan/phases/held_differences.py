"""Any number of held differences between two units, as across batteries, solved for in the kernel.

    S step + C' multipliers = force        C step = gap

The shortest step that closes the gaps leaves each cluster of `forest.py` only the freedom to move
as a whole. So the rest of the step has no constraint, once the units of each cluster are merged
into its leader. The shortest step and the multipliers both follow from the Laplacian `C' C`.
"""

import sympy
from sympy import Expr

from clengine.formula.functions import Below, Where, absolute
from clengine.plan.calculus.chain import Chain
from clengine.plan.ir.statements import Cholesky, Ref
from clengine.plan.phases.forest import Forest
from clengine.plan.phases.held_entries import HeldEntries
from clengine.plan.phases.positive import PositiveMatrix
from clengine.plan.phases.subproblem import ByGroup
from clengine.system.symbols import Axis


class HeldDifferences(HeldEntries):
    def __init__(self, chain: Chain, matrix: PositiveMatrix, gaps: ByGroup) -> None:
        assert matrix.fields
        super().__init__(chain, matrix.fields, gaps, matrix.is_movable)
        builder, unknown = self.builder, chain.unknown
        forest = self.forest = Forest(chain)
        self.matrix, self.leader = matrix, forest.leaders.at(unknown)
        self.plus, self.minus = forest.plus.at(self.entry), forest.minus.at(self.entry)
        matrix.merge(forest.leaders)
        # A unit that stands still anchors its cluster. One with no anchor is tied at its leader.
        anchors = self._cluster_sums(Where(matrix.is_movable, 0, 1))
        ties = Where(anchors, 0, Where(self.leader - unknown, 0, 1))
        diagonal = Where(matrix.is_movable, forest.degrees.at(unknown) + ties, sympy.oo)
        self.diagonal = builder.variable("diagonal", diagonal, (unknown,))
        self.couplings = builder.variable("couplings", -1, (Axis(".side", 2), self.entry))
        has_two_anchors = Below(1, builder.largest((anchors, (unknown,))))
        self.are_dependent = Below(0, forest.loops.at(0) + has_two_anchors)
        pulls = builder.variable("pulls", 0, (unknown,))
        builder.assign(pulls.buffer.at(self.plus), self.gaps, adds=True)
        builder.assign(pulls.buffer.at(self.minus), -self.gaps, adds=True)
        tied = self._solved(pulls)
        mean = self._cluster_sums(tied) / forest.sizes.at(unknown)
        self.closing = builder.copy("closing", tied - Where(anchors, 0, mean))
        """The shortest step that closes the gaps."""
        self.distance = builder.largest((absolute(self.closing), (unknown,)))
        self.multipliers = builder.variable("multipliers", 0, (self.entry,))
        """Their changes."""

    def _cluster_sums(self, value: Expr) -> Ref:
        """For each unit, the sum over its cluster."""
        sums = self.builder.variable("cluster", 0, (self.chain.unknown,)).buffer
        self.builder.assign(sums.at(self.leader), value, adds=True)
        return self.builder.copy("cluster", sums.at(self.leader))

    def _solved(self, side: Expr) -> Ref:
        """With the Laplacian."""
        builder, unknown = self.builder, self.chain.unknown
        sides = builder.declare("sides", (Axis(".side", 2), unknown)).buffer
        builder.assign(sides.at(0, unknown), side)
        builder.assign(sides.at(1, unknown), 0)
        couplings = (self.couplings.buffer,)
        builder.emit(Cholesky(self.forest.pattern, couplings, self.diagonal.buffer, sides))
        return sides.at(0, unknown)

    def finish(self, step: Ref, force: Expr, shift: Expr) -> None:
        """Add the closing step to one that moves whole clusters, and find the multipliers."""
        builder, unknown = self.builder, self.chain.unknown
        builder.assign(step, step + self.closing)
        potential = self._solved(force - self.matrix.times(step) - shift * step)
        plus, minus = (potential.xreplace({unknown: end}) for end in (self.plus, self.minus))
        builder.assign(self.multipliers, plus - minus)
