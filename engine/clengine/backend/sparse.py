"""Sparse linear systems, for every backend."""

from functools import lru_cache
from typing import Any

import numpy as np

# With more changed rows than this, new factors cost less than correcting the old ones.
MOST_CHANGED_ROWS = 24


class SparseSolver:
    """Factors a matrix once, and serves matrices that differ from it in a few rows with them.

    A matrix is three lists: rows, columns and values. What is remembered saves time, and has no
    effect on any result.
    """

    def __init__(self) -> None:
        self._factored = lru_cache(maxsize=8)(_factored)

    def solve(self, entries: np.ndarray, base: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """The solution for each row of `sides`, or NaN if the matrix is exactly singular."""
        size, right = sides.shape[1], np.array(sides.T, float)
        own, shared = (np.array(each, float).tobytes() for each in (entries, base))
        matrix, factors = self._factored(shared, size)
        if own == shared:
            return right.T * np.nan if factors is None else factors.solve(right).T
        difference = (_matrix(own, size) - matrix).tocsr()
        rows = np.flatnonzero(np.diff(difference.indptr))
        if factors is None or len(rows) > MOST_CHANGED_ROWS:
            return self.solve(entries, entries, sides)
        # Woodbury's identity, for a change of these rows.
        units = np.zeros((size, len(rows)))
        units[rows, np.arange(len(rows))] = 1
        plain, responses = np.hsplit(factors.solve(np.hstack([right, units])), [len(sides)])
        change = difference[rows]
        try:
            weights = np.linalg.solve(np.eye(len(rows)) + change @ responses, change @ plain)
        except np.linalg.LinAlgError:
            return right.T * np.nan
        return (plain - responses @ weights).T


def _matrix(entries: bytes, size: int) -> Any:
    from scipy.sparse import csc_array

    rows, columns, values = np.frombuffer(entries).reshape(3, -1)
    return csc_array((values, (rows.astype(np.int32), columns.astype(np.int32))), (size, size))


def _factored(entries: bytes, size: int) -> tuple[Any, Any]:
    from scipy.sparse.linalg import splu

    matrix = _matrix(entries, size)
    try:
        # The pattern is symmetric, and this ordering fills such a matrix least.
        options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.01}
        factors = splu(matrix, **options) if np.isfinite(matrix.data).all() else None
    except RuntimeError:
        factors = None
    return matrix, factors
