"""Linear systems under the constraints of held fields, whose gradients are the rows of `C`.

    S step + C' multipliers = force        C step = gap

The energy has a minimum there if `S` is positive along all that `C` leaves free. That is so if
`S + C' C / softness` is positive, which is what is tested.
"""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
import scipy.sparse

from clengine.backend import matrices
from clengine.backend.matrices import Matrix, Solver
from clengine.backend.sparse import factored

# As a share of the matrix. Less would be a sharper test, but its rounding would hide zero modes.
SOFTNESS = 1e-3
# A constraint on no more unknowns than this adds few entries to the matrix.
FEW = 16

HeldSolver = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a force and a gap to a step and the multipliers."""


class Constraints:
    """There may be none."""

    def __init__(self, gradients: Matrix) -> None:
        self.gradients, self.count = gradients, gradients.shape[0]
        self.lengths = np.sqrt((gradients * gradients).sum(axis=1))
        self.normals = matrices.scaled(
            gradients, 1 / np.where(self.lengths, self.lengths, 1)[:, None]
        )

    @cached_property
    def _overlaps(self) -> Solver | None:
        return matrices.positive_solver(matrices.in_best_form(self.normals @ self.normals.T))

    def are_dependent(self, worst_condition: float) -> bool:
        if not self.count:
            return False
        solve, arbitrary = self._overlaps, matrices.arbitrary(self.count)
        return not (solve and matrices.largest(solve(arbitrary)) < worst_condition)

    def shortest(self, gap: np.ndarray) -> np.ndarray:
        """The shortest step that closes a gap. It has no part along a zero mode."""
        return self.normals.T @ self._unmixed(gap / self.lengths)

    def multipliers(self, force: np.ndarray) -> np.ndarray:
        """Those that take up as much of a force as they can."""
        return self._unmixed(self.normals @ force) / self.lengths

    def _unmixed(self, vector: np.ndarray) -> np.ndarray:
        if not self.count:
            return vector
        return self._overlaps(vector) if self._overlaps else vector * np.nan

    def solver(self, matrix: Matrix, norm: float, definite: bool) -> HeldSolver | None:
        """None if it is exactly singular, or if it should be `definite` and has no minimum."""
        if not self.count:
            plain = (matrices.positive_solver if definite else matrices.general_solver)(matrix)
            return plain and (lambda force, gap: (plain(force), gap))
        border, weights, size = norm * self.normals, norm / self.lengths, matrix.shape[0]
        if definite and not self._is_positive(matrix, border, SOFTNESS * norm):
            return None
        # A search for a shift only asks whether there is a solver.
        factors = cache(lambda: matrices.general_solver(matrices.bordered(matrix, border)))
        if not (definite or factors()):
            return None

        def solve(force: np.ndarray, gap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            whole, side = factors(), np.concatenate([force, weights * gap])
            solution = whole(side) if whole else side * np.nan
            return solution[:size], weights * solution[size:]

        return solve

    def _is_positive(self, matrix: Matrix, border: Matrix, softness: float) -> bool:
        if isinstance(matrix, np.ndarray):
            border = matrices.dense(border)
        else:
            border = scipy.sparse.csr_array(border)
            if np.sum(np.diff(border.indptr).astype(float) ** 2) > matrix.nnz + border.nnz * FEW:
                # As a border, a constraint on all units does not fill the matrix.
                whole = matrices.bordered(matrix, border, -softness)
                return bool(factored(whole, True, self.count))
        return bool(matrices.positive_solver(matrix + border.T @ border / softness))
