"""Newton's step where the Hessian `S` is not clearly positive, for every backend.

With zero modes, it solves `S step = force` and has no part along them. Where the energy is concave,
it solves `(S + shift) step = force`, with the shift a little more than makes that positive. If such
a step would stall, an escape is added: the direction in which the energy falls all the same.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from clengine.backend import tuning
from clengine.backend.sparse import factored, from_entries

Solver = Callable[[np.ndarray], np.ndarray]

MOST_REFINEMENTS, INVERSE_ITERATIONS = 20, 8
# A force along a zero mode is real if it exceeds so many roundings of the other forces.
ROUNDINGS = 100
# A state is stalled at a saddle if its force is below this share of curvature times size.
STALLED = 0.01


def downhill(entries: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """`sides` are the forces, a probe that is 0 for units that stand still, and the state's size.

    Returns the step, an escape whose largest entry is 1 or 0, and whether the energy is concave.
    """
    found, epsilon = np.zeros(sides.shape), float(np.finfo(sides.dtype).eps)
    if not (np.isfinite(entries).all() and np.isfinite(sides).all()):
        found[0] = np.nan
        return found
    moving = np.flatnonzero(sides[1])
    if not len(moving):
        return found
    matrix = _matrix(entries, sides.shape[1])[moving][:, moving]
    force, probe = sides[:2, moving].astype(float)
    size = float(sides[2, 0])
    norm = float(abs(matrix).sum(axis=0).max())
    least = epsilon ** (2 / 3) * (norm or 1)
    if solve := _solver(matrix, least):
        step = _without_zero_modes(matrix, solve, least, force)
        escape = least * solve(force - matrix @ step)
        if _largest(escape) <= ROUNDINGS * epsilon * (norm * size + _largest(force)):
            escape = np.zeros(len(moving))
    else:
        step, escape = _where_concave(matrix, (least, 2 * norm), force, probe, size or 1)
        found[2] = 1
    found[0, moving], found[1, moving] = step, escape / (_largest(escape) or 1)
    return found


def _matrix(entries: np.ndarray, size: int) -> Any:
    if (
        size >= tuning.LEAST_SPARSE_UNKNOWNS
        and entries.shape[1] <= tuning.MOST_SPARSE_FILL * size**2
    ):
        return from_entries(entries, size)
    rows, columns = entries[:2].astype(np.int64)
    return np.bincount(rows * size + columns, entries[2], size**2).reshape(size, size)


def _without_zero_modes(matrix: Any, solve: Solver, shift: float, force: np.ndarray) -> np.ndarray:
    """`solve` is shifted. Of what it returns, `shift * solve` of that again is a zero mode."""
    step, last = np.zeros(len(force)), np.inf
    for _ in range(MOST_REFINEMENTS):
        shifted = solve(force - matrix @ step)
        correction = shifted - shift * solve(shifted)
        if not _largest(correction) < 0.8 * last:  # only rounding is left
            break
        step, last = step + correction, _largest(correction)
    return step


def _where_concave(
    matrix: Any, shifts: tuple[float, float], force: np.ndarray, probe: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenvalue lies between minus these two `shifts`."""
    low, high = shifts
    while high > 1.2 * low:
        middle = (low * high) ** 0.5
        low, high = (low, middle) if _solver(matrix, middle) else (middle, high)
    solve = _solver(matrix, 1.5 * high)
    assert solve
    step = solve(force)
    if _largest(force) > STALLED * low * size:
        return step, np.zeros(len(force))
    escape = probe
    for _ in range(INVERSE_ITERATIONS):
        escape = solve(escape / _largest(escape))
    return step, escape if escape @ force >= 0 else -escape


def _solver(matrix: Any, shift: float) -> Solver | None:
    """For `matrix + shift`, if that is positive definite."""
    size = matrix.shape[0]
    if not isinstance(matrix, np.ndarray):
        factors = factored(matrix + shift * scipy.sparse.eye_array(size, format="csc"), True)
        return factors and factors.solve
    try:
        cholesky = scipy.linalg.cho_factor(matrix + shift * np.eye(size), check_finite=False)
    except np.linalg.LinAlgError:
        return None
    return lambda side: scipy.linalg.cho_solve(cholesky, side, check_finite=False)


def _largest(vector: np.ndarray) -> float:
    return float(np.abs(vector).max())
