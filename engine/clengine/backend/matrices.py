"""A matrix that is dense or sparse, whichever is quicker, and the solvers for it."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import lapack

from clengine.backend import tuning
from clengine.backend.band import Solver as Solver
from clengine.backend.compiled.cholesky import solver as compiled
from clengine.backend.sparse import factored

Matrix = Any
"""A NumPy array or a SciPy sparse array. Both have `@`, `.T`, and `*` entry by entry."""


def _suits_sparse(shape: tuple[int, int], entries: int) -> bool:
    is_large = max(shape) >= tuning.LEAST_SPARSE_UNKNOWNS
    return is_large and entries <= tuning.MOST_SPARSE_FILL * shape[0] * shape[1]


def from_list(entries: np.ndarray, size: int) -> Matrix:
    """Of rows, columns and values. Entries at one place add up."""
    rows, columns = entries[:2].astype(np.int64)
    if _suits_sparse((size, size), entries.shape[1]):
        return scipy.sparse.csr_array((entries[2].astype(float), (rows, columns)), (size, size))
    return np.bincount(rows * size + columns, entries[2], size**2).reshape(size, size)


def in_best_form(matrix: Matrix) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return matrix
    return matrix.tocsr() if _suits_sparse(matrix.shape, matrix.nnz) else matrix.toarray()


def dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def values_of(matrix: Matrix) -> np.ndarray:
    """All that are not 0 are among them."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def scaled(matrix: Matrix, factors: np.ndarray) -> Matrix:
    """Its columns by a row of factors, or its rows by a column."""
    product = matrix * factors
    return product if isinstance(product, np.ndarray) else product.tocsr()


def plus_diagonal(matrix: Matrix, diagonal: np.ndarray | float) -> Matrix:
    if not np.any(diagonal):
        return matrix
    diagonal = np.full(matrix.shape[0], diagonal)
    if isinstance(matrix, np.ndarray):
        return matrix + np.diag(diagonal)
    return matrix + scipy.sparse.diags_array(diagonal)


def bordered(matrix: Matrix, border: Matrix, corner: float = 0) -> Matrix:
    """`[[matrix, border'], [border, corner]]`, where the corner is that number on a diagonal."""
    size, count = matrix.shape[0], border.shape[0]
    if not isinstance(matrix, np.ndarray):
        last = corner * scipy.sparse.eye_array(count) if corner else None
        border = scipy.sparse.coo_array(border)
        return scipy.sparse.block_array([[matrix, border.T], [border, last]], format="csc")
    whole, border = corner * np.eye(size + count), dense(border)
    whole[:size, :size], whole[size:, :size], whole[:size, size:] = matrix, border, border.T
    return whole


def positive_solver(matrix: Matrix) -> Solver | None:
    """For a symmetric matrix, if it is positive definite."""
    if not isinstance(matrix, np.ndarray):
        return _sparse_positive_solver(matrix.tocsr())
    cholesky, failed = lapack.dpotrf(matrix, clean=False)
    return None if failed else lambda side: lapack.dpotrs(cholesky, side)[0]


def _sparse_positive_solver(matrix: Matrix) -> Solver | None:
    size = matrix.shape[0]
    rows = np.repeat(np.arange(size), np.diff(matrix.indptr))
    pattern, zeros = compiled.Pattern(rows, matrix.indices, size), np.zeros(size)
    # Iterating finds a negative curvature only from a side that has a part along it.
    sides = np.array([arbitrary(size), zeros])
    solver = compiled.CholeskySolver(pattern, matrix.data)
    found = solver.solve(zeros, sides)
    if solver.is_exhausted:
        solver = compiled.CholeskySolver(pattern, matrix.data, may_iterate=False)
        found = solver.solve(zeros, sides)
    if not np.isfinite(found).all():
        return None
    return lambda side: solver.solve(zeros, np.array([side, zeros]))[0]


def arbitrary(size: int) -> np.ndarray:
    return np.sin(np.arange(1.0, size + 1) ** 2)


def general_solver(matrix: Matrix) -> Solver | None:
    """For any matrix that is not exactly singular."""
    if not isinstance(matrix, np.ndarray):
        factors = factored(matrix.tocsc(), definite=False)
        return factors and factors.solve
    lu, pivots, failed = lapack.dgetrf(matrix)
    return None if failed else lambda side: lapack.dgetrs(lu, pivots, side)[0]


def norm_of(matrix: Matrix) -> float:
    """No eigenvalue is larger."""
    return float(abs(matrix).sum(axis=0).max())


def largest(vector: np.ndarray) -> float:
    return float(np.abs(vector).max(initial=0))
