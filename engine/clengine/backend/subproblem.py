"""Newton's step where fields move or are held, for every backend. It solves

    S step + C' multipliers = force + the push of the bounds
    C step = gap          low ≤ step ≤ high

`chain.py` gives `S` and `C`. Which units stop at a bound is found by block pivoting: all that are
on the wrong side change over at once, or one at a time if that has led in a circle.

All that depends only on the matrices is kept. So the patterns of a batch, the steps of a phase and
the phases of a rule share one factorisation wherever their matrices are the same.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clengine.backend import downhill, matrices
from clengine.backend.chain import composed
from clengine.backend.held import Constraints, HeldSolver
from clengine.backend.matrices import Matrix, Solver, largest
from clengine.backend.recent import Recent
from clengine.plan.ir.subproblem import WORST_CONDITION, Found, Given, Report, Setting, Terrain

MOST_PIVOTS, ROUNDINGS = 100, 16
# The constraints see a stopped unit so faintly. If they need it all the same, their multipliers
# become huge, and so free the units that can give way.
FAINT = 1e-4


@dataclass(frozen=True)
class _Solution:
    step: np.ndarray
    multipliers: np.ndarray
    condition: float
    escape: np.ndarray | None = None
    terrain: Terrain = Terrain.CONVEX

    @property
    def is_plain(self) -> bool:
        """Whether it is the one solution of its equations."""
        return self.escape is None and not self.terrain and bool(np.isfinite(self.step).all())


class _Face:
    """The equations for one choice of the units that stop."""

    def __init__(
        self, matrix: Matrix, gradients: Matrix, probe: np.ndarray, dtype: np.dtype, definite: bool
    ) -> None:
        self.matrix, self.held, self.probe = matrix, Constraints(gradients), probe
        self.dtype, self.definite = dtype, definite
        self.epsilon, self.worst = float(np.finfo(dtype).eps), WORST_CONDITION[dtype.name]
        self.norm = matrices.norm_of(matrix)
        self.stiffest = largest(matrix.diagonal())
        self._no_gap = np.zeros(self.held.count)
        self._shifted: tuple[float, Solver | None] | None = None

    @cached_property
    def _unshifted(self) -> tuple[HeldSolver | None, float]:
        """A solver if the matrix is regular, and how much it magnifies an arbitrary vector."""
        solve, norm = self.held.solver(self.matrix, self.norm or 1, self.definite), self.norm or 1
        if not solve:
            return None, np.inf
        weights = np.sqrt(norm)
        if self.definite:  # units of very different stiffness are no ill condition
            tied = (self.held.normals * self.held.normals).sum(axis=0)
            weights = np.sqrt(np.abs(self.matrix.diagonal()) + norm * tied)
        growth = largest(weights * solve(weights * self.probe, self._no_gap)[0])
        return (solve if growth < self.worst else None), growth

    def _solver(self, shift: float) -> Solver | None:
        last = self._shifted
        if not last or last[0] != shift:
            matrix, no_gap = matrices.plus_diagonal(self.matrix, shift), self._no_gap
            solve = self.held.solver(matrix, self.norm or 1, definite=True)
            last = self._shifted = shift, solve and (lambda force: solve(force, no_gap)[0])
        return last[1]

    def solve(self, force: np.ndarray, gap: np.ndarray, size: float) -> _Solution:
        solve, growth = self._unshifted
        if solve:
            return _Solution(*solve(force, gap), growth)
        if not self.definite:
            return _Solution(force * np.nan, gap * np.nan, np.inf)
        held = self.held
        closing = held.shortest(gap)
        left = force - self.matrix @ closing
        rounding = largest(left)
        left -= held.gradients.T @ held.multipliers(left)
        scale = downhill.Scale(self.norm, size + largest(closing), rounding, self.epsilon)
        step, escape, terrain = downhill.descent(self.matrix, self._solver, left, self.probe, scale)
        step += closing
        multipliers = held.multipliers(force - self.matrix @ step)
        condition = self.epsilon ** (-1 / 3)
        return _Solution(step, multipliers, condition, escape if escape.any() else None, terrain)

    def stopping(self, stops: np.ndarray) -> "_Face | _Part":
        if not (self.definite or self.held.count or stops.all()):
            return _Part(self, np.flatnonzero(~stops))
        matrix = matrices.scaled(matrices.scaled(self.matrix, ~stops), ~stops[:, None])
        matrix = matrices.plus_diagonal(matrix, stops * (self.norm or 1))
        gradients = matrices.scaled(self.held.gradients, np.where(stops, FAINT, 1))
        return _Face(matrix, gradients, self.probe, self.dtype, self.definite)


class _Part:
    """A face under stated forces with nothing held. Its matrix leaves out the stopped units."""

    def __init__(self, whole: _Face, kept: np.ndarray) -> None:
        matrix, nothing = whole.matrix[kept][:, kept], np.empty((0, len(kept)))
        self.kept, self.face = kept, _Face(matrix, nothing, whole.probe[kept], whole.dtype, False)

    def solve(self, force: np.ndarray, gap: np.ndarray, size: float) -> _Solution:
        solution, step = self.face.solve(force[self.kept], gap, size), np.zeros_like(force)
        step[self.kept] = solution.step
        return replace(solution, step=step)


class _Model:
    """For one pair of lists. It has only the units that move, and the entries that are held."""

    def __init__(
        self, entries: np.ndarray, links: np.ndarray, given: np.ndarray, definite: bool
    ) -> None:
        units, held = (int(given[Given.SETTINGS, k]) for k in (Setting.UNITS, Setting.HELD))
        probe = given[Given.PROBE].astype(float)
        self.moving, rows = (
            np.flatnonzero(probe[:units]),
            np.flatnonzero(probe[units : units + held]),
        )
        self.held = units + rows
        matrix, gradients = composed(entries, links, units, held)
        matrix, gradients = matrix[self.moving][:, self.moving], gradients[rows][:, self.moving]
        self.is_finite = all(np.isfinite(matrices.values_of(m)).all() for m in (matrix, gradients))
        self.are_dependent = bool(len(rows))
        if len(self.moving) and self.is_finite:
            self.whole = _Face(matrix, gradients, probe[self.moving], given.dtype, definite)
            self.are_dependent = self.whole.held.are_dependent(self.whole.worst)
        self._last_face: tuple[bytes, _Face | _Part] | None = None

    def solve(self, given: np.ndarray) -> np.ndarray:
        found = np.zeros(given.shape)
        force, gap = (given[Given.FORCE, each].astype(float) for each in (self.moving, self.held))
        if not (self.is_finite and np.isfinite(given[Given.FORCE]).all()):
            found[Found.STEP] = np.nan
        elif self.are_dependent:
            found[Found.STEP], found[Found.REPORT, Report.DEPENDENT] = np.nan, 1
        elif len(self.moving):
            size = float(given[Given.SETTINGS, Setting.SIZE])
            if np.isinf(given[Given.LOW : Given.HIGH + 1, self.moving]).all():
                solution = self.whole.solve(force, gap, size)
            else:
                low, high = given[Given.LOW : Given.HIGH + 1, self.moving].astype(float)
                near = ROUNDINGS * self.whole.epsilon * size * given[Given.SCALE, self.moving]
                solution = self._within(low, high, near, force, gap, size)
            self._write(found, solution, gap)
        return found

    def _within(
        self,
        low: np.ndarray,
        high: np.ndarray,
        near: np.ndarray,
        force: np.ndarray,
        gap: np.ndarray,
        size: float,
    ) -> _Solution:
        """`near` is the rounding of each unit's step."""
        matrix, gradients = self.whole.matrix, self.whole.held.gradients
        # -1 for a unit that stops at its lower bound, and 1 at its upper one.
        sides = 1 * ((high <= near) & (force > 0)) - 1 * ((low >= -near) & (force < 0))
        tried: set[bytes] = set()
        first, is_circling = None, False
        for _ in range(MOST_PIVOTS):
            stops, walls = sides != 0, np.select([sides < 0, sides > 0], [low, high])
            left = np.where(stops, 0, force - matrix @ walls)
            solution = self._face(stops).solve(left, gap - gradients @ walls, size)
            step = np.where(stops, walls, solution.step)
            solution = replace(solution, step=step)
            if solution.escape is not None:
                solution.escape[stops] = 0
            first = first or solution
            if not solution.is_plain:
                return first
            push = force - matrix @ step - gradients.T @ solution.multipliers
            stays = sides * push >= -self.whole.norm * near
            wanted = np.where(stops, sides * stays, 1 * (step > high + near) - (step < low - near))
            wrong = np.flatnonzero(wanted != sides)
            if not len(wrong):
                break
            is_circling |= sides.tobytes() in tried
            tried.add(sides.tobytes())
            wrong = wrong[-1:] if is_circling else wrong
            sides[wrong] = wanted[wrong]
        is_uphill = self.whole.definite and not len(gap) and force @ step < 0
        return first if first and is_uphill else solution

    def _face(self, stops: np.ndarray) -> _Face | _Part:
        if not stops.any():
            return self.whole
        last = self._last_face
        if not last or last[0] != stops.tobytes():
            last = self._last_face = stops.tobytes(), self.whole.stopping(stops)
        return last[1]

    def _write(self, found: np.ndarray, solution: _Solution, gap: np.ndarray) -> None:
        report = found[Found.REPORT]
        found[Found.STEP, self.moving] = solution.step
        report[Report.CONDITION], report[Report.TERRAIN] = solution.condition, solution.terrain
        report[Report.STIFFEST] = self.whole.stiffest
        if solution.escape is not None:
            found[Found.ESCAPE, self.moving] = solution.escape
        if len(gap):
            lengths = self.whole.held.lengths
            found[Found.STEP, self.held] = solution.multipliers
            found[Found.LENGTH, self.held] = lengths
            report[Report.DISTANCE] = largest(gap / lengths)


class Subproblems:
    """What is remembered saves time, and has no effect on any result. Threads may share it."""

    def __init__(self) -> None:
        self._models: Recent[_Model] = Recent()

    def solve(
        self, entries: np.ndarray, links: np.ndarray, given: np.ndarray, definite: bool
    ) -> np.ndarray:
        counts = given[Given.SETTINGS, : Setting.SIZE]
        key = (definite, *(each.tobytes() for each in (counts, given[Given.PROBE], entries, links)))
        return self._models.get(key, lambda: _Model(entries, links, given, definite)).solve(given)
