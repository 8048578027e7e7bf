"""The Hessian as a `Cholesky` statement takes it: couplings with a fixed pattern, and a diagonal.

A unit that stands still has an infinite diagonal entry. A quadratic energy thus has the same
couplings in every phase, and only the diagonal of the units with targets differs. Those are
eliminated last, so the phases, patterns and sweeps of a step share nearly all of one factorisation.
"""

import hashlib
import math
from functools import partial

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.formula.indices import Edges, flat_index
from clengine.plan.calculus.hessian import Entries, Hessian
from clengine.plan.calculus.lowering import Lowering
from clengine.plan.ir.statements import Buffer, Cholesky, axes_of
from clengine.plan.phases.context import PhaseContext
from clengine.plan.phases.subproblem import ByGroup
from clengine.system.parts import Group
from clengine.system.symbols import Axis, shape_of

# The units that come last form a dense block. With more of them, each phase has its own factors.
MOST_LAST = 32
NO_COUPLING: Entries = (sympy.S.Zero, sympy.S.Zero, sympy.S.Zero)


class PositiveMatrix:
    def __init__(
        self, context: PhaseContext, hessian: Hessian, movable: ByGroup, is_quadratic: bool
    ) -> None:
        lowering = self.lowering = context.lowering
        self.hessian, self.movable, self.builder = hessian, movable, lowering.builder
        # The couplings of a held unit need not be finite, unless they are constants.
        coupled = dict.fromkeys(movable, sympy.S.One) if is_quadratic else movable
        self.entries = hessian.couplings(coupled) or [NO_COUPLING]
        self.couplings = [
            self.builder.copy("couplings", each[2], axes_of(sympy.Tuple(*each)))
            for each in self.entries
        ]
        self.count = sum(math.prod(each.buffer.shape) for each in self.couplings)
        groups = [group for name in movable for group in lowering.system.aliases(name)]
        taught = self._unknowns([g for g in groups if g.has_target and is_quadratic])
        self.last = tuple(taught.tolist()) if len(taught) <= MOST_LAST else ()
        inputs = [g for g in groups if g.is_input and g in context.held_subsets(g.root or g.name)]
        self.still = np.setdiff1d(self._unknowns(inputs), self.last)
        """The unknowns that no phase moves."""
        places = [
            (*each[:2], ref.index) for each, ref in zip(self.entries, self.couplings, strict=True)
        ]
        owner = "" if len(taught) <= MOST_LAST else context.phase.name
        identity = repr((places, hessian.size, self.last, self.still.tolist(), owner))
        self.name = f"hessian {hashlib.sha256(identity.encode()).hexdigest()[:8]}"
        self._ends = partial(_ends, lowering, places)

    def _unknowns(self, groups: list[Group]) -> np.ndarray:
        positions = [self.hessian.position(group, {}) for group in groups]
        found = [self.lowering.values_of(each, axes_of(each), {}) for each in positions]
        return np.unique(np.concatenate([np.empty(0, int), *found]))

    def solve(self, diagonal: ByGroup, sides: Buffer) -> None:
        pattern = self.lowering.table(f"{self.name}:pattern", 2 * self.count, self._pattern)
        whole = self.builder.declare("diagonal", (self.hessian.unknown,)).buffer
        for name, row in self.hessian.rows.items():
            self.builder.assign(whole.at(row), Where(self.movable[name], diagonal[name], sympy.oo))
        couplings = tuple(each.buffer for each in self.couplings)
        self.builder.emit(Cholesky(pattern, couplings, whole, sides, self.last))

    def _pattern(self, edges: Edges) -> np.ndarray:
        ends = np.array([self._ends(k, edges) for k in (0, 1)])
        is_still = np.zeros(self.hessian.size, bool)
        is_still[self.still] = True
        return np.where(is_still[ends].any(axis=0), -1, ends).ravel()

    def listed(self) -> Buffer:
        """As rows, columns and values, for the host."""
        hessian, lowering = self.hessian, self.lowering
        entries: list[Entries] = [
            (row, row, Where(self.movable[name], hessian.diagonal[name], 1))
            for name, row in hessian.rows.items()
        ]
        rows, columns = (
            lowering.table(f"{self.name}:{name}", self.count, partial(self._ends, k))
            for k, name in enumerate(("rows", "columns"))
        )
        entry = Axis(".coupling", self.count)
        listed = hessian.listed(
            [*entries, (rows.at(entry), columns.at(entry), sympy.S.Zero)]
        ).buffer
        first = hessian.size
        for each in self.couplings:
            self.builder.assign(listed.at(2, first + flat_index(each.index)), each)
            first += math.prod(shape_of(each.index))
        return listed


def _ends(
    lowering: Lowering, places: list[tuple[Expr, Expr, tuple]], end: int, edges: Edges
) -> np.ndarray:
    """The row or the column of each coupling."""
    return np.concatenate([lowering.values_of(each[end], each[2], edges) for each in places])
