"""The factors of a band, against LAPACK's of the whole matrix."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from clengine.backend.band import Band


def banded(random, size, half):
    """Its unknowns are shuffled, and half of its entries are 0, also on the diagonal."""
    rows, columns = np.indices((size, size))
    is_entry = (abs(rows - columns) <= half) & (random.random((size, size)) < 0.5)
    matrix = np.where(is_entry, random.normal(size=(size, size)), 0)
    pairs = np.arange(size)
    if half:
        pairs[: size // 2 * 2] ^= 1
    matrix[np.arange(size), pairs] += 3 * half + 1  # so that it is regular, and needs swaps
    order = random.permutation(size)
    return matrix[order][:, order]


def solver(matrix):
    ends = np.array(np.nonzero((matrix != 0) | (matrix.T != 0) | np.eye(len(matrix), dtype=bool)))
    return Band(ends, len(matrix)).solver(matrix[*ends])


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 90), st.integers(0, 40))
def test_any_band_is_solved(seed, size, half):
    random = np.random.default_rng(seed)
    matrix, sides = banded(random, size, half), random.normal(size=(size, 3))
    np.testing.assert_allclose(solver(matrix)(sides), np.linalg.solve(matrix, sides), atol=1e-12)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(2, 60), st.integers(1, 20))
def test_the_residual_is_of_roundings_whatever_the_pivots(seed, size, half):
    random = np.random.default_rng(seed)
    rows, columns = np.indices((size, size))
    entries = random.normal(size=(size, size)) * 10 ** random.uniform(-8, 0, (size, size))
    matrix, side = np.where(abs(rows - columns) <= half, entries, 0), random.normal(size=(size, 1))
    found = solver(matrix)(side)
    assert abs(matrix @ found - side).max() < 1e-14 * size * abs(matrix).max() * abs(found).max()


def test_a_singular_or_infinite_matrix_has_no_solver():
    matrix = banded(np.random.default_rng(0), 20, 3)
    assert solver(matrix * (np.arange(20) != 7)) is None
    matrix[0, 0] = np.inf
    assert solver(matrix) is None
