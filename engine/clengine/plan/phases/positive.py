"""The Hessian as a `Cholesky` statement takes it: couplings with a fixed pattern, and a diagonal.

A unit that stands still has an infinite diagonal entry. A quadratic energy thus has the same
couplings in every phase, and only the diagonal of the units with targets differs. Those are
eliminated last, so the phases, patterns and sweeps of a step share nearly all of one factorisation.
"""

import hashlib
import math
from collections.abc import Callable
from functools import partial

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.functions import Where, absolute
from clengine.formula.indices import Edges, flat_index
from clengine.plan.calculus.chain import Chain
from clengine.plan.calculus.expanded import ExpandedFields
from clengine.plan.calculus.hessian import Entries, Hessian
from clengine.plan.calculus.lowering import Lowering
from clengine.plan.ir.statements import Buffer, Cholesky, Ref, axes_of
from clengine.plan.phases.context import PhaseContext
from clengine.plan.phases.subproblem import ByGroup, probe_along
from clengine.system.parts import Group
from clengine.system.symbols import Axis, shape_of

# The units that come last form a dense block. With more of them, each phase has its own factors.
MOST_LAST = 32
NO_COUPLING: Entries = (sympy.S.Zero, sympy.S.Zero, sympy.S.Zero)

Place = tuple[Expr, Expr, tuple[Axis, ...]]
"""The row and the column of some couplings, and their axes."""
Solve = Callable[[Expr, Expr], Buffer]
"""From two sides, over all unknowns, to a buffer whose rows are their solutions."""


class PositiveMatrix:
    def __init__(
        self,
        context: PhaseContext,
        hessian: Hessian,
        movable: ByGroup,
        free: ByGroup,
        is_quadratic: bool,
    ) -> None:
        lowering = self.lowering = context.lowering
        self.hessian, self.builder = hessian, lowering.builder
        self.is_movable = hessian.joined("movable", movable)
        self.diagonal = hessian.joined("diagonal", hessian.diagonal)
        self.couplings: list[Ref] = []
        self.places: list[Place] = []
        # The couplings of a held unit need not be finite, unless they are constants.
        coupled = dict.fromkeys(movable, sympy.S.One) if is_quadratic else movable
        self.fields = ExpandedFields(hessian, coupled) if isinstance(hessian, Chain) else None
        self._add(hessian.couplings(coupled))
        if not self.couplings:
            self._couple(NO_COUPLING)
        self.unstiffened = self.diagonal, len(self.couplings)
        own, axes = hessian.by_group(self.diagonal), lowering.system.state_axes
        sizes = ((Where(free[name], absolute(own[name]), 0), axes(name)) for name in own)
        self.stiffest = self.builder.keep("stiffest", self.builder.largest(*sizes))
        groups = [group for name in movable for group in lowering.system.aliases(name)]
        taught = self._unknowns([g for g in groups if g.has_target and is_quadratic])
        self.last = tuple(taught.tolist()) if len(taught) <= MOST_LAST else ()
        inputs = [g for g in groups if g.is_input and g in context.held_subsets(g.root or g.name)]
        self.still = np.setdiff1d(self._unknowns(inputs), self.last)
        """The unknowns that no phase moves."""
        self.leaders: Buffer | None = None
        self.owner = "" if len(taught) <= MOST_LAST else context.phase.name

    def _add(self, entries: list[Entries]) -> None:
        for row, column, value in self.fields.in_units(entries) if self.fields else entries:
            if self.fields and row == column:
                self.builder.assign(self.diagonal.buffer.at(row), value, adds=True)
            else:
                self._couple((row, column, value))

    def _couple(self, entries: Entries) -> None:
        values = self.builder.copy("couplings", entries[2], axes_of(sympy.Tuple(*entries)))
        self.couplings.append(values)
        self.places.append((*entries[:2], values.index))

    def stiffen(self, entries: list[Entries]) -> None:
        """For `solver` only. The host gets the matrix without them."""
        self.diagonal = self.builder.variable("diagonal", self.diagonal, self.diagonal.index)
        self._add(entries)

    def merge(self, leaders: Buffer) -> None:
        """For `solver` only: each unknown moves just as the one that this table names for it."""
        self.leaders = leaders

    def times(self, vector: Ref) -> Ref:
        """For a vector that is 0 where nothing moves."""
        builder = self.builder
        own = Where(self.is_movable, self.diagonal * vector, 0)
        product = builder.variable("product", own, vector.index)
        for (row, column, _), values in zip(self.places, self.couplings, strict=True):
            builder.assign(product.buffer.at(row), values * vector.buffer.at(column), adds=True)
        return product

    def _unknowns(self, groups: list[Group]) -> np.ndarray:
        positions = [self.hessian.position(group, {}) for group in groups]
        found = [self.lowering.values_of(each, axes_of(each), {}) for each in positions]
        return np.unique(np.concatenate([np.empty(0, int), *found]))

    def _name(self, places: list[Place], role: str) -> str:
        identity = repr((places, self.hessian.size, self.last, self.still.tolist(), self.owner))
        return f"hessian {hashlib.sha256(identity.encode()).hexdigest()[:8]}:{role}"

    def solver(self, shift: Expr, role: str) -> Solve:
        """With a raised diagonal. Factors are kept for each `role`."""
        builder, unknown = self.builder, self.hessian.unknown
        role += self.leaders.name if self.leaders else ""
        name, count = self._name(self.places, f"{role}pattern"), _count(self.places)
        pattern = self.lowering.table(name, 2 * count, self._pattern)
        raised = self._merged(Where(self.is_movable, self.diagonal + shift, sympy.oo))
        if self.leaders:  # the others have no coupling left
            raised = Where(self.leaders.at(unknown) - unknown, 1, raised)
        diagonal = builder.variable("diagonal", raised, (unknown,)).buffer
        couplings = tuple(each.buffer for each in self.couplings)

        def solve(one: Expr, other: Expr) -> Buffer:
            sides = builder.declare("sides", (Axis(".side", 2), unknown)).buffer
            builder.assign(sides.at(0, unknown), self._merged(one))
            builder.assign(sides.at(1, unknown), self._merged(other))
            builder.emit(Cholesky(pattern, couplings, diagonal, sides, self.last))
            if not self.leaders:
                return sides
            side = Axis(".side", 2)
            return builder.copy("sides", sides.at(side, self.leaders.at(unknown))).buffer

        return solve

    def probed(self, solve: Solve, side: Expr, shift: Expr = sympy.S.Zero) -> tuple[Ref, Expr]:
        """The solution, and the condition, which is NaN unless the matrix is positive."""
        builder, unknown = self.builder, self.hessian.unknown
        # With the diagonal scaled to 1, units of very different stiffness are no ill condition.
        weight = builder.copy(
            "weight", Where(self.is_movable, sympy.sqrt(self.diagonal + shift), 0)
        )
        sides = solve(side, weight * probe_along(self.lowering, unknown))
        growth = builder.largest((absolute(weight * sides.at(1, unknown)), (unknown,)))
        return sides.at(0, unknown), growth

    def _merged(self, vector: Expr) -> Expr:
        """With the entry of each unknown added to its leader's."""
        if not self.leaders or vector == 0:
            return vector
        unknown = self.hessian.unknown
        merged = self.builder.variable("merged", 0, (unknown,))
        self.builder.assign(merged.buffer.at(self.leaders.at(unknown)), vector, adds=True)
        return merged

    def _pattern(self, edges: Edges) -> np.ndarray:
        ends = np.array([_ends(self.lowering, self.places, k, edges) for k in (0, 1)])
        is_still = np.zeros(self.hessian.size, bool)
        is_still[self.still] = True
        merged = self.lowering.tables[self.leaders.name](edges)[ends] if self.leaders else ends
        return np.where(is_still[ends].any(axis=0), -1, merged).ravel()

    def listed(self) -> Buffer:
        """As rows, columns and values, for the host."""
        hessian, lowering, (diagonal, own) = self.hessian, self.lowering, self.unstiffened
        places, unknown = self.places[:own], hessian.unknown
        entry = Axis(".coupling", _count(places))
        rows, columns = (
            lowering.table(self._name(places, end), entry.size, partial(_ends, lowering, places, k))
            for k, end in enumerate(("rows", "columns"))
        )
        entries: list[Entries] = [
            (unknown, unknown, Where(self.is_movable, diagonal, 1)),
            (rows.at(entry), columns.at(entry), sympy.S.Zero),
        ]
        listed, first = hessian.listed(entries).buffer, hessian.size
        for each in self.couplings[:own]:
            self.builder.assign(listed.at(2, first + flat_index(each.index)), each)
            first += math.prod(shape_of(each.index))
        return listed


def _count(places: list[Place]) -> int:
    return sum(math.prod(shape_of(axes)) for _, _, axes in places)


def _ends(lowering: Lowering, places: list[Place], end: int, edges: Edges) -> np.ndarray:
    """The row or the column of each coupling."""
    return np.concatenate([lowering.values_of(each[end], each[2], edges) for each in places])
