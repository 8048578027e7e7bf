"""Newton's step on the host: what the kernel hands to `backend/subproblem.py`, and gets back."""

from dataclasses import dataclass, field, replace

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Where
from clengine.plan.calculus.chain import Chain
from clengine.plan.calculus.hessian import Entries, Hessian
from clengine.plan.calculus.lowering import Lowering
from clengine.plan.ir.statements import Buffer, HostMethod, HostSolve, Ref
from clengine.plan.ir.subproblem import Found, Given, Report, Setting, Terrain
from clengine.system.symbols import Axis

ByGroup = dict[str, Expr]


@dataclass(frozen=True)
class Solution:
    """Of the linear problem of one step, in the variables of `plan/calculus/hessian.py`."""

    steps: ByGroup
    escapes: ByGroup
    """Where the step would stall: a guess at a way down, as long as the largest state."""
    size: Expr
    """Of the largest state."""
    condition: Expr
    terrain: Expr = sympy.S.Zero
    is_shifted: Expr = sympy.S.Zero
    """Whether the kernel has raised the diagonal, so that the step falls short."""
    stiffest: Expr = sympy.S.Zero
    """The largest diagonal entry."""
    hessian: Buffer | None = None
    multipliers: ByGroup = field(default_factory=dict)
    """Their changes, by held field."""
    lengths: ByGroup = field(default_factory=dict)
    """Of the gradients of the held entries."""
    distance: Expr = sympy.S.Zero
    """How far the units must move to meet the farthest constraint."""
    are_dependent: Expr = sympy.S.Zero
    """Whether the constraints are. The steps are NaN then."""

    @property
    def is_concave(self) -> Expr:
        return AtMost(int(Terrain.CONCAVE), self.terrain)

    @property
    def is_fading(self) -> Expr:
        return AtMost(self.terrain, int(Terrain.FADING))


def probe_along(lowering: Lowering, axis: Axis) -> Ref:
    """How much a solve magnifies an arbitrary vector estimates the condition number."""
    arbitrary = np.random.default_rng(0).uniform(-1, 1, axis.size)
    return lowering.table(f"probe{axis.size}", axis.size, lambda edges: arbitrary, "real").at(axis)


def probes(hessian: Hessian) -> ByGroup:
    return hessian.by_group(probe_along(hessian.lowering, hessian.unknown))


class Subproblem:
    def __init__(self, chain: Chain, movable: ByGroup) -> None:
        self.chain, self.movable, self.builder = chain, movable, chain.lowering.builder
        columns = max(chain.size + chain.held_count, len(Setting), len(Report))
        axes = Axis(".side", len(Given)), Axis(".column", columns)
        self.sides = self.builder.variable("sides", 0, axes).buffer

    def add_units(self, name: str, force: Expr, probe: Expr, walls: list[Expr | None]) -> None:
        chain, movable = self.chain, self.movable[name]
        scale, x = chain.scales[name], chain.own[name].x
        low, high = (
            outward * sympy.oo if wall is None else scale * (wall - x)
            for outward, wall in zip((-1, 1), walls, strict=True)
        )
        force, probe = Where(movable, force, 0), Where(movable, probe, 0)
        given = {Given.FORCE: force, Given.PROBE: probe, Given.LOW: low, Given.HIGH: high}
        given[Given.SCALE] = scale
        for side, value in given.items():
            self.builder.assign(self.sides.at(int(side), chain.rows[name]), value)

    def add_held(self, name: str, gap: Expr) -> None:
        for side, value in ((Given.FORCE, gap), (Given.PROBE, self.chain.held[name])):
            self.builder.assign(self.sides.at(int(side), self.chain.held_rows[name]), value)

    def solved(
        self, size: Expr, definite: bool, shift: Expr = sympy.S.Zero, transposed: bool = False
    ) -> Solution:
        chain = self.chain
        entries: list[Entries] = [
            (row, row, Where(self.movable[name], chain.diagonal[name] + shift, 0))
            for name, row in chain.rows.items()
        ]
        entries += chain.couplings(self.movable)
        if transposed:
            entries = [(column, row, value) for row, column, value in entries]
        matrix = chain.listed(entries)
        links = chain.listed(chain.links(self.movable))
        return self.solved_from(matrix.buffer, links.buffer, size, definite)

    def solved_from(self, matrix: Buffer, links: Buffer, size: Expr, definite: bool) -> Solution:
        chain, builder, sides = self.chain, self.builder, self.sides
        settings = {Setting.UNITS: chain.size, Setting.HELD: chain.held_count, Setting.SIZE: size}
        for setting, value in settings.items():
            builder.assign(sides.at(int(Given.SETTINGS), int(setting)), value)
        method = HostMethod.THROUGH_FIELDS_DEFINITE if definite else HostMethod.THROUGH_FIELDS
        builder.emit(HostSolve(method, matrix, links, sides))
        steps, escapes = (self._found(side, chain.rows) for side in (Found.STEP, Found.ESCAPE))
        escapes = {name: Where(size, size, 1) * escape for name, escape in escapes.items()}
        condition, terrain, stiffest = (
            self._report(each) for each in (Report.CONDITION, Report.TERRAIN, Report.STIFFEST)
        )
        solution = Solution(steps, escapes, size, condition, terrain, sympy.S.Zero, stiffest)
        if not chain.held:
            return solution
        return replace(
            solution,
            multipliers=self._found(Found.STEP, chain.held_rows),
            lengths=self._found(Found.LENGTH, chain.held_rows),
            distance=self._report(Report.DISTANCE),
            are_dependent=self._report(Report.DEPENDENT),
        )

    def _found(self, side: Found, rows: ByGroup) -> ByGroup:
        state_axes = self.chain.system.state_axes
        return {
            name: self.builder.copy("found", self.sides.at(int(side), row), state_axes(name))
            for name, row in rows.items()
        }

    def _report(self, what: Report) -> Expr:
        return self.builder.copy("report", self.sides.at(int(Found.REPORT), int(what)))
