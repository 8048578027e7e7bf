"""The linear problem of a step toward a stationary state, in the kernel. `S` need not be symmetric.

    (S + shift) step + C' multipliers = force        C step = gap

The gradients `C` of any held entries border the matrix, scaled to its size, and one factorisation
with pivoting solves the whole. If that is singular, only the host can tell whether `C` is to blame.
"""

from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import Below, Larger, Where, absolute
from clengine.plan.calculus.chain import Chain
from clengine.plan.calculus.expanded import ExpandedFields, can_expand
from clengine.plan.calculus.hessian import Entries
from clengine.plan.ir.statements import BandSolve, Buffer, HostMethod, HostSolve, axes_of
from clengine.plan.ir.subproblem import WORST_CONDITION
from clengine.plan.phases.held_entries import HeldEntries
from clengine.plan.phases.linearised import Linearised
from clengine.plan.phases.pivoting import Pivoting
from clengine.plan.phases.subproblem import Solution, probe_along
from clengine.system.symbols import Axis

# With fewer unknowns, a dense factorisation is done before a sparse one has begun.
LEAST_SPARSE = 150


def suits_kernel(problem: Linearised) -> bool:
    """Each choice of the units that stop at bounds needs new factors, so these must be small."""
    hessian = problem.hessian
    if not isinstance(hessian, Chain):
        return True
    is_small = hessian.size + hessian.held_count < LEAST_SPARSE
    return can_expand(hessian) and (is_small or not problem.is_bounded)


class Bordered:
    def __init__(self, problem: Linearised, shift: Expr) -> None:
        self.problem, self.shift = problem, shift
        hessian, builder = self.hessian, self.builder = problem.hessian, problem.builder
        stiffest, couplings = problem.largest(hessian.diagonal), hessian.couplings(problem.free)
        self.held, self.size = None, hessian.size
        self.pivots = problem.is_bounded and isinstance(hessian, Chain)
        if isinstance(hessian, Chain):
            fields = ExpandedFields(hessian, problem.free)
            couplings = fields.in_units(couplings)
            on_diagonal = (value for row, column, value in couplings if row == column)
            for value in on_diagonal:
                stiffest = Larger(stiffest, builder.largest((absolute(value), axes_of(value))))
            if hessian.held:
                self.held = HeldEntries(hessian, fields, problem.gaps())
                self.size += hessian.held_count
        self.stiffest = builder.keep("stiffest", stiffest) + shift
        # The row of a held unit only needs a size like the others'.
        self.usual = Where(self.stiffest, self.stiffest, 1)
        self.entries: list[Entries] = [
            (row, row, Where(problem.free[name], hessian.diagonal[name] + shift, self.usual))
            for name, row in hessian.rows.items()
        ]
        self.entries += couplings
        self.sides = builder.declare("sides", (Axis(".side", 2), Axis(".row", self.size))).buffer
        for name, force in problem.forces(problem.free).items():
            probe = Where(problem.free[name], problem.probe[name], 0)
            self._set_sides(hessian.rows[name], force, probe)

    def _set_sides(self, row: Expr, *values: Expr) -> None:
        for side, value in enumerate(values):
            self.builder.assign(self.sides.at(side, row), value)

    def solved(self) -> Solution:
        """Where the matrix is singular, the condition is infinite and the steps are NaN."""
        if not (held := self.held):
            found = self._within_bounds()
            return self._or_from_host(found) if self.pivots else found
        builder, row = self.builder, self.hessian.size + held.entry
        weights = builder.copy("weights", Where(held.lengths, self.usual / held.lengths, 0))
        self.entries.append((row, row, Where(held.is_held, 0, self.usual)))
        for held_row, column, slope in held.links:
            value = builder.keep("border", held.in_row(weights, held_row) * slope)
            self.entries += [(held_row, column, value), (column, held_row, value)]
        probe = Where(held.is_held, probe_along(self.problem.lowering, held.entry), 0)
        self._set_sides(row, weights * held.gaps, probe)
        found = self._within_bounds()
        multipliers = held.by_field(weights * self.sides.at(0, row))
        return self._or_from_host(replace(found, multipliers=multipliers, distance=held.distance))

    def _within_bounds(self) -> Solution:
        if not self.pivots:
            return self._factored(self.entries)
        return Pivoting(self.problem, self.entries, self.sides, self.usual).solved(self._factored)

    def _factored(self, entries: list[Entries]) -> Solution:
        problem, hessian, builder, sides = self.problem, self.hessian, self.builder, self.sides
        has_sparse_terms = not all(term.is_dense for term in problem.system.terms)
        is_chain = isinstance(hessian, Chain)
        is_sparse = (has_sparse_terms or is_chain) and self.size >= LEAST_SPARSE
        if is_sparse:
            matrix = hessian.listed(entries)
        else:
            matrix = hessian.banded(entries, self.size - hessian.size)
        norm = builder.largest((absolute(matrix), axes_of(matrix)))
        shared: Buffer | None = matrix.buffer if is_sparse and not is_chain else None
        if is_sparse:
            start = problem.context.start
            earlier = start.hessian if start and shared else None
            base = earlier or matrix.buffer
            builder.emit(HostSolve(HostMethod.SPARSE, matrix.buffer, base, sides))
        else:
            builder.emit(BandSolve(matrix.buffer, sides))
        row = Axis(".row", self.size)
        growth = builder.largest((absolute(sides.at(1, row)), (row,)))
        condition = builder.copy("condition", norm * growth)
        regular = builder.copy("regular", Below(condition, WORST_CONDITION[problem.system.dtype]))
        return Solution(
            {name: Where(regular, y, sympy.nan) for name, y in problem.side(sides, 0).items()},
            {},
            problem.size(),
            Where(regular, condition, Where(Below(norm, sympy.oo), sympy.oo, 0)),
            stiffest=self.stiffest,
            hessian=shared,
        )

    def _or_from_host(self, found: Solution) -> Solution:
        problem, builder, axes = self.problem, self.builder, self.problem.system.state_axes
        steps, multipliers = (
            {name: builder.variable("found", value, axes(name)) for name, value in part.items()}
            for part in (found.steps, found.multipliers)
        )
        condition = builder.variable("condition", found.condition)
        are_dependent = builder.variable("dependent", 0)
        with builder.when(1 - Below(condition, sympy.oo)):
            safe = problem.subproblem(problem.free).solved(found.size, False, self.shift)
            for variables, values in ((steps, safe.steps), (multipliers, safe.multipliers)):
                for name, variable in variables.items():
                    builder.assign(variable, values[name])
            builder.assign(condition, safe.condition)
            builder.assign(are_dependent, safe.are_dependent)
        found = replace(found, steps=dict(steps), multipliers=dict(multipliers))
        return replace(found, condition=condition, are_dependent=are_dependent)
