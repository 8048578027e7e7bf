"""Sparse linear systems, for every backend."""

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from clengine.backend import tuning
from clengine.backend.band import Band, Solver
from clengine.backend.recent import Recent


class SparseSolver:
    """Factors a matrix once, and serves matrices that differ from it in a few rows with them.

    A matrix is three lists: rows, columns and values. What is remembered saves time, and has no
    effect on any result.
    """

    def __init__(self) -> None:
        self._bands: Recent[Band] = Recent()
        self._solvers: Recent[Solver | None] = Recent()

    def _solver(self, entries: np.ndarray, size: int) -> Solver | None:
        ends = entries[:2]
        band = self._bands.get((size, ends.tobytes()), lambda: Band(ends.astype(np.int64), size))
        if band.is_narrow:
            return band.solver(entries[2])
        factors = factored(from_entries(entries, size), definite=False)
        return factors and factors.solve

    def solve(self, entries: np.ndarray, base: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """The solution for each row of `sides`. It is NaN if the matrix is exactly singular."""
        size, right, shared = sides.shape[1], np.array(sides.T, float), base.tobytes()
        solve = self._solvers.get((size, shared), lambda: self._solver(base, size))
        if entries.tobytes() == shared:
            return right.T * np.nan if solve is None else solve(right).T
        difference = (from_entries(entries, size) - from_entries(base, size)).tocsr()
        rows = np.flatnonzero(np.diff(difference.indptr))
        if solve is None or len(rows) > tuning.MOST_CHANGED_ROWS:
            return self.solve(entries, entries, sides)
        # Woodbury's identity, for a change of these rows.
        units = np.zeros((size, len(rows)))
        units[rows, np.arange(len(rows))] = 1
        plain, responses = np.hsplit(solve(np.hstack([right, units])), [len(sides)])
        change = difference[rows]
        capacitance = np.eye(len(rows)) + change @ responses
        try:
            weights = np.linalg.solve(capacitance, change @ plain)
        except np.linalg.LinAlgError:
            return right.T * np.nan
        return (plain - responses @ weights).T


def from_entries(entries: np.ndarray, size: int) -> Any:
    rows, columns = entries[:2].astype(np.int32)
    return scipy.sparse.csc_array((entries[2].astype(float), (rows, columns)), (size, size))


def factored(matrix: Any, definite: bool, negative: int = 0) -> Any:
    """SuperLU's factors, or None. Without pivoting, the pivots of a symmetric matrix have the signs
    of its eigenvalues. If it should be `definite`, all but so many `negative` ones are positive."""
    if not np.isfinite(matrix.data).all():
        return None
    try:
        # The pattern is symmetric, and this ordering fills such a matrix least.
        pivoting, options = 0 if definite else 0.01, {"SymmetricMode": definite}
        factors = scipy.sparse.linalg.splu(matrix, "MMD_AT_PLUS_A", pivoting, options=options)
    except RuntimeError as error:
        if "malloc" in str(error).lower():  # SuperLU reports some of its failures to allocate so
            raise MemoryError("there is no room for the factors of a sparse matrix.") from error
        return None
    if not definite:
        return factors
    is_unpivoted = np.array_equal(factors.perm_r, factors.perm_c)
    positive = np.count_nonzero(factors.U.diagonal() > 0)
    return factors if is_unpivoted and positive == matrix.shape[0] - negative else None
