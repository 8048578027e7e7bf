"""Newton's step where the Hessian `S` is not clearly positive, for every backend.

With zero modes, it solves `S step = force` and has no part along them. Where the energy is concave,
it solves `(S + shift) step = force`, with the shift a little more than makes that positive. If such
a step would stall, an escape is added: the direction in which the energy falls all the same.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clengine.backend import matrices
from clengine.backend.matrices import Matrix, Solver, largest
from clengine.plan.ir.subproblem import HIDDEN_FORCE, Terrain, least_shift

Shifted = Callable[[float], Solver | None]
"""Gives a solver for `S + shift`, if that is positive definite."""

MOST_REFINEMENTS, INVERSE_ITERATIONS = 20, 8
# An escape at most doubles the state, so a force spends a few steps within this factor of that.
FADING = 8
# A state is stalled at a saddle if its force is below this share of curvature times size.
STALLED = 0.01


@dataclass(frozen=True)
class Scale:
    """The sizes against which a force or a curvature is small."""

    norm: float
    state: float
    force: float
    epsilon: float


def downhill(entries: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """`sides` are the forces, a probe that is 0 for units that stand still, and the state's size.

    Returns the step, an escape whose largest entry is 1 or 0, and the `Terrain`.
    """
    found, epsilon = np.zeros(sides.shape), float(np.finfo(sides.dtype).eps)
    if not (np.isfinite(entries).all() and np.isfinite(sides).all()):
        found[0] = np.nan
        return found
    moving = np.flatnonzero(sides[1])
    if not len(moving):
        return found
    matrix = matrices.from_list(entries, sides.shape[1])[moving][:, moving]
    force, probe = sides[:2, moving].astype(float)
    scale = Scale(matrices.norm_of(matrix), float(sides[2, 0]), largest(force), epsilon)

    def solver(shift: float) -> Solver | None:
        return matrices.positive_solver(matrices.plus_diagonal(matrix, shift))

    found[0, moving], found[1, moving], found[2] = descent(matrix, solver, force, probe, scale)
    return found


def descent(
    matrix: Matrix, solver: Shifted, force: np.ndarray, probe: np.ndarray, scale: Scale
) -> tuple[np.ndarray, np.ndarray, Terrain]:
    """What `downhill` returns, within whatever space the `solver` keeps to."""
    least = least_shift(scale.epsilon) * (scale.norm or 1)
    if solve := solver(least):
        step = _without_zero_modes(matrix, solve, least, force)
        escape = least * solve(force - matrix @ step)
        noise = HIDDEN_FORCE * scale.epsilon * (scale.norm * scale.state + scale.force)
        terrain = Terrain.FADING if noise < largest(escape) <= FADING * noise else Terrain.CONVEX
        if largest(escape) <= noise:
            escape = np.zeros(len(force))
    else:
        shifts, terrain = (least, 2 * scale.norm), Terrain.CONCAVE
        step, escape = _where_concave(solver, shifts, force, probe, scale.state or 1)
    return step, escape / (largest(escape) or 1), terrain


def _without_zero_modes(
    matrix: Matrix, solve: Solver, shift: float, force: np.ndarray
) -> np.ndarray:
    """`solve` is shifted. Of what it returns, `shift * solve` of that again is a zero mode."""
    step, last = np.zeros(len(force)), np.inf
    for _ in range(MOST_REFINEMENTS):
        shifted = solve(force - matrix @ step)
        correction = shifted - shift * solve(shifted)
        if not largest(correction) < 0.8 * last:  # only rounding is left
            break
        step, last = step + correction, largest(correction)
    return step


def _where_concave(
    solver: Shifted, shifts: tuple[float, float], force: np.ndarray, probe: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenvalue lies between minus these two `shifts`."""
    low, high = shifts
    while high > 1.2 * low:
        middle = (low * high) ** 0.5
        low, high = (low, middle) if solver(middle) else (middle, high)
    solve = solver(1.5 * high)
    assert solve
    step = solve(force)
    if largest(force) > STALLED * low * size:
        return step, np.zeros(len(force))
    escape = probe
    for _ in range(INVERSE_ITERATIONS):
        escape = solve(escape / largest(escape))
    return step, escape if escape @ force >= 0 else -escape
