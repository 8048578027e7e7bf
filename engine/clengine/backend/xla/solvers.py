"""Linear systems, solved within the XLA program. Each function takes one matrix and its sides.

A band is cut into square **blocks**, so that each row of blocks has only three: left of the
diagonal, on it, and right of it. The library's dense routines then work down the diagonal. A dense
matrix is one block. `ordering.py` makes a band of a sparse matrix.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, lu_factor, lu_solve, solve_triangular

from clengine.backend.xla.ordering import blocks_for

MOST_STORED = 2**25
"""Entries of blocks, in all the systems that are solved at once."""
MOST_PRODUCTS_PER_ENTRY = 30_000
"""Of a sparse matrix. If its band takes more, iterating or sparse factors cost less."""
MOST_ITERATIONS, RESIDUAL_IN_ROUNDINGS, HARMLESS_SPREAD = 5000, 32, 100
"""As in `compiled/cholesky/routines.py`."""


def stored(count: int, width: int) -> int:
    return count * width * _row_length(count, width)


def _row_length(count: int, width: int) -> int:
    return width if count == 1 else 3 * width


def _first_column(block: Any, count: int, width: int) -> Any:
    """A row of blocks is stored from the block left of the diagonal, unless there is only one."""
    return block * width if count == 1 else (block - 1) * width


def suits_blocks(order: Any, entries: int) -> bool:
    """Whether a sparse matrix with so many entries is worth factoring as a band."""
    count, width = order.shape
    products = width**3 / 6 if count == 1 else count * width**3
    is_quick = products <= MOST_PRODUCTS_PER_ENTRY * (entries + order.size)
    return is_quick and stored(count, width) <= max(MOST_STORED, 4 * entries)


def each(solver: Callable[..., Any], arrays: list[Any], room: int) -> Any:
    """For all patterns and members. One system takes `room` entries. The sides come last."""
    sides = arrays[-1]
    patterns, members = sides.shape[:1], sides.shape[3:]

    def by_system(array: Any) -> Any:
        # What has been hoisted out of the loop over patterns has only one.
        array = jnp.broadcast_to(array, patterns + array.shape[1:])
        array = jnp.moveaxis(array, -1, 1) if members else array[:, None]
        return array.reshape(-1, *array.shape[2:])

    systems, at_once = list(map(by_system, arrays)), max(1, MOST_STORED // room)
    with jax.default_matmul_precision("highest"):
        if len(systems[0]) <= at_once:
            found = jax.vmap(solver)(*systems)
        else:
            found = jax.lax.map(lambda system: solver(*system), systems, batch_size=at_once)
    found = found.reshape(*patterns, *members, *sides.shape[1:3])
    return jnp.moveaxis(found, 1, -1) if members else found


def positive(order: Any, pattern: Any, couplings: Any, diagonal: Any, sides: Any) -> Any:
    """The statement `Cholesky`."""
    is_listed, is_held = pattern.reshape(2, -1)[0] >= 0, diagonal == jnp.inf
    rows, columns = jnp.where(is_listed, pattern.reshape(2, -1), 0)
    couplings = jnp.where(is_listed & ~is_held[rows] & ~is_held[columns], couplings, 0)
    diagonal, sides = jnp.where(is_held, 1, diagonal), jnp.where(is_held, 0, sides)
    if suits_blocks(order, len(rows)):
        return _in_order(_cholesky, order, (rows, columns, couplings), diagonal, sides)
    return _conjugate_gradients(rows, columns, couplings, diagonal, sides)


def general(order: Any, matrix: Any, sides: Any) -> Any:
    """The statement `HostSolve(SPARSE)`."""
    rows, columns = matrix[:2].astype(jnp.int32)
    return _in_order(_lu, order, (rows, columns, matrix[2]), jnp.zeros_like(sides[0]), sides)


def banded(band: Any, sides: Any) -> Any:
    """The statement `BandSolve`."""
    size, half = len(band), band.shape[1] // 3
    count, width = blocks_for(size, half)
    block, row, column = jnp.indices((count, width, _row_length(count, width)), sparse=True)
    row, column = block * width + row, _first_column(block, count, width) + column
    exists = (abs(row - column) <= half) & (column >= 0) & (jnp.maximum(row, column) < size)
    blocks = jnp.where(exists, band[column, 2 * half + row - column], row == column)
    return _lu(blocks, _by_block(sides, count, width)).reshape(-1, len(sides))[:size].T


def _by_block(sides: Any, count: int, width: int) -> Any:
    return jnp.pad(sides.T, [(0, count * width - sides.shape[1]), (0, 0)]).reshape(count, width, -1)


def _in_order(
    solver: Callable[[Any, Any], Any], order: Any, listed: tuple, diagonal: Any, sides: Any
) -> Any:
    """Solve for a diagonal plus rows, columns and values, with the unknowns in another order."""
    (count, width), order = order.shape, order.ravel()
    steps = jnp.arange(len(order), dtype=order.dtype)
    places = jnp.zeros_like(order).at[order].set(steps, unique_indices=True)
    rows, columns = (jnp.concatenate([places[ends], places]) for ends in listed[:2])
    values = jnp.concatenate(
        [listed[2], diagonal, jnp.ones_like(diagonal, shape=len(order) - len(diagonal))]
    )
    first_columns = _first_column(rows // width, count, width)
    blocks = jnp.zeros((len(order), _row_length(count, width)), sides.dtype)
    blocks = blocks.at[rows, columns - first_columns].add(values).reshape(count, width, -1)
    sides = _by_block(sides, count, width).reshape(len(order), -1)[order]
    found = solver(blocks, sides.reshape(count, width, -1))
    return found.reshape(len(order), -1)[places[: len(diagonal)]].T


def _cholesky(blocks: Any, sides: Any) -> Any:
    """NaN unless the matrix is positive definite."""
    count, width, _ = blocks.shape
    if count == 1:
        return cho_solve((jnp.linalg.cholesky(blocks[0], symmetrize_input=False), True), sides[0])

    def down(above: Any, row: tuple) -> tuple:
        """`above` is the factor's block above the diagonal, and beside it the last row's sides."""
        diagonal, right, side = row
        update = above[:, :width].T @ above
        factor = jnp.linalg.cholesky(diagonal - update[:, :width], symmetrize_input=False)
        solved = solve_triangular(factor, jnp.hstack([right, side - update[:, width:]]), lower=True)
        return solved, (factor, solved)

    def up(below: Any, row: tuple) -> tuple:
        factor, solved = row
        side = solved[:, width:] - solved[:, :width] @ below
        found = solve_triangular(factor, side, trans="T", lower=True)
        return found, found

    _, diagonals, rights = jnp.split(blocks, 3, axis=2)
    start = jnp.zeros((width, width + sides.shape[2]), sides.dtype)
    factors: tuple = jax.lax.scan(down, start, (diagonals, rights, sides))[1]
    return jax.lax.scan(up, jnp.zeros_like(sides[0]), factors, reverse=True)[1]


def _lu(blocks: Any, sides: Any) -> Any:
    """With partial pivoting, as LAPACK's `gbsv`. An exactly singular matrix gives NaN."""
    count, width, _ = blocks.shape
    if count == 1:
        factors = lu_factor(blocks[0])
        return jnp.where(factors[0].diagonal().all(), lu_solve(factors, sides[0]), jnp.nan)

    def widened(rows: Any) -> Any:
        """Rows with two blocks and their sides get a third block, of zeros."""
        return jnp.hstack(
            [rows[:, : 2 * width], jnp.zeros_like(rows[:, :width]), rows[:, 2 * width :]]
        )

    def down(left_over: Any, next_rows: Any) -> tuple:
        """A pivot may come from the next row of blocks, which widens the upper factor by one."""
        rows = jnp.vstack([left_over, next_rows])
        factors, _, swapped = jax.lax.linalg.lu(rows[:, :width])
        rest = rows[swapped, width:]
        upper = solve_triangular(factors[:width], rest[:width], lower=True, unit_diagonal=True)
        return widened(rest[width:] - factors[width:] @ upper), (factors[:width], upper)

    def up(below: Any, row: tuple) -> tuple:
        factor, upper = row
        found = solve_triangular(factor, upper[:, 2 * width :] - upper[:, : 2 * width] @ below)
        return jnp.vstack([found, below[:width]]), found

    rows = jnp.concatenate([blocks, sides], axis=2)
    later = jnp.pad(rows[1:], [(0, 1), (0, 0), (0, 0)])
    _, factors = jax.lax.scan(down, widened(rows[0, :, width:]), later)
    start = jnp.zeros((2 * width, sides.shape[2]), sides.dtype)
    found: Any = jax.lax.scan(up, start, factors, reverse=True)[1]
    return jnp.where(factors[0].diagonal(axis1=1, axis2=2).all(), found, jnp.nan)


def _conjugate_gradients(rows: Any, columns: Any, couplings: Any, diagonal: Any, sides: Any) -> Any:
    """Scaled by the diagonal. NaN where it meets no positive curvature, or comes to no end."""
    whole = diagonal.at[rows].add(jnp.where(rows == columns, couplings, 0))
    epsilon = jnp.finfo(sides.dtype).eps
    least = RESIDUAL_IN_ROUNDINGS * epsilon
    evenness = jnp.clip(HARMLESS_SPREAD * whole.min() / whole.max(), epsilon, 1)

    def solve(side: Any) -> Any:
        scale = jnp.where(side.any(), abs(side).max(), 1)  # so that no square underflows
        side = side / scale
        first = side @ (side / whole)
        enough = least**2 * evenness * first

        def goes_on(carry: tuple) -> Any:
            passes, *_, squares = carry
            return (passes < MOST_ITERATIONS) & (squares > enough)

        def step(carry: tuple) -> tuple:
            passes, x, residual, direction, before = carry
            product = (diagonal * direction).at[rows].add(couplings * direction[columns])
            curvature = direction @ product
            is_curved = curvature > least * (direction @ (whole * direction))
            length = jnp.where(is_curved, before / curvature, jnp.nan)
            x, residual = x + length * direction, residual - length * product
            squares = residual @ (residual / whole)
            return passes + 1, x, residual, residual / whole + squares / before * direction, squares

        start = 0, jnp.zeros_like(side), side, side / whole, first
        _, x, *_, squares = jax.lax.while_loop(goes_on, step, start)
        return jnp.where((squares <= enough) & (whole > 0).all(), scale * x, jnp.nan)

    return jax.vmap(solve)(sides)
