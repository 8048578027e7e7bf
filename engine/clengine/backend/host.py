"""The statements that SciPy executes, for one member and one pattern."""

from functools import lru_cache
from typing import Any

import numpy as np

from clengine.backend import tuning
from clengine.plan.ir.statements import HostMethod


class Host:
    """SciPy's linear algebra is imported on first use, as most runs have none."""

    def __init__(self) -> None:
        self._sparse: Any = None
        self._subproblems: Any = None
        self._positive = lru_cache(maxsize=tuning.KEPT_FACTORISATIONS)(_positive_solver)

    def solve(
        self, method: HostMethod, matrix: np.ndarray, base: np.ndarray, sides: np.ndarray
    ) -> np.ndarray:
        from clengine.backend import downhill, sparse, subproblem

        if method in (HostMethod.THROUGH_FIELDS, HostMethod.THROUGH_FIELDS_DEFINITE):
            self._subproblems = self._subproblems or subproblem.Subproblems()
            definite = method is HostMethod.THROUGH_FIELDS_DEFINITE
            return self._subproblems.solve(matrix, base, sides, definite)
        if method is HostMethod.DOWNHILL:
            return downhill.downhill(matrix, sides)
        self._sparse = self._sparse or sparse.SparseSolver()
        return self._sparse.solve(matrix, base, sides)

    def cholesky(self, entries: np.ndarray, diagonal: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """The statement of this name, with the couplings as rows, columns and values."""
        moving, solutions = diagonal[0] != np.inf, np.zeros(sides.shape)
        if moving.any():
            solve = self._positive(*(each.astype(float).tobytes() for each in (entries, diagonal)))
            solutions[:, moving] = [solve(side) for side in sides[:, moving]] if solve else np.nan
        return solutions


def _positive_solver(entries: bytes, diagonal: bytes) -> Any:
    from clengine.backend import matrices

    listed, added = np.frombuffer(entries).reshape(3, -1), np.frombuffer(diagonal)
    moving = np.flatnonzero(added != np.inf)
    matrix = matrices.from_list(listed[:, listed[0] >= 0], len(added))[moving][:, moving]
    return matrices.positive_solver(matrices.plus_diagonal(matrix, added[moving]))


def solve_band(band: np.ndarray, sides: np.ndarray) -> np.ndarray:
    from scipy.linalg import get_lapack_funcs

    half = band.shape[1] // 3
    *_, solution, failed = get_lapack_funcs("gbsv", (band,))(half, half, band.T, sides.T)
    return sides * np.nan if failed else solution.T
