"""The compiled solver of positive definite systems, against dense LAPACK."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clengine.backend import tuning
from clengine.backend.compiled.cholesky.solver import CholeskySolver
from clengine.backend.compiled.cholesky.tables import Head, Pattern


def random_graph(size, count, rng):
    return rng.integers(size, size=(2, count))  # with loops, and some edges twice


def lattice(side):
    grid = np.arange(side * side).reshape(side, side)
    return np.hstack(
        [[grid[:-1].ravel(), grid[1:].ravel()], [grid.T[:-1].ravel(), grid.T[1:].ravel()]]
    )


def problem(edges, size, rng, last=()):
    """A pattern, its couplings, a diagonal that makes them definite, and the couplings' matrix."""
    rows, columns = np.hstack([edges, edges[::-1]])
    couplings = np.tile(rng.normal(size=edges.shape[1]), 2)
    matrix = np.zeros((size, size))
    np.add.at(matrix, (rows, columns), couplings)
    return Pattern(rows, columns, size, last), couplings, abs(matrix).sum(axis=0) + 0.1, matrix


def dense_solution(matrix, diagonal, sides):
    moving, solution = np.isfinite(diagonal), np.zeros(sides.shape)
    whole = matrix[moving][:, moving] + np.diag(diagonal[moving])
    solution[:, moving] = np.linalg.solve(whole, sides[:, moving].T).T
    return solution


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(1, 150),
    st.sampled_from([0, 1, 2, 4, 30]),
    st.integers(0, 12),
    st.sampled_from(["float64", "float32"]),
    st.integers(0, 1000),
)
def test_any_graph_gives_the_dense_solution(size, degree, last, dtype, seed):
    rng = np.random.default_rng(seed)
    last = tuple(rng.permutation(size)[:last].tolist())
    edges = random_graph(size, size * degree, rng)
    pattern, couplings, diagonal, matrix = problem(edges, size, rng, last)
    solver, sides = CholeskySolver(pattern, couplings, np.dtype(dtype)), rng.normal(size=(2, size))
    for held in ([], list(last[::2]), rng.integers(size, size=3), []):
        changed = diagonal.copy()
        changed[held] = np.inf
        expected = dense_solution(matrix, changed, sides)
        error = 2000 * np.finfo(dtype).eps * abs(expected).max()
        np.testing.assert_allclose(solver.solve(changed, sides), expected, rtol=0, atol=error)


def test_a_lattice_has_thin_columns_and_panels_and_kept_factors_change_no_digit():
    rng, size = np.random.default_rng(0), 30 * 30
    pattern, couplings, diagonal, matrix = problem(lattice(30), size, rng, last=(5, 400, 801))
    solver, sides = CholeskySolver(pattern, couplings), rng.normal(size=(2, size))
    assert solver.plan[Head.THIN] > size / 2 and solver.plan[Head.PANELS] > 10
    solver.solve(diagonal, sides)
    diagonal[[5, 400]] = np.inf, 7
    after = solver.solve(diagonal, sides)
    np.testing.assert_array_equal(after, CholeskySolver(pattern, couplings).solve(diagonal, sides))
    np.testing.assert_allclose(after, dense_solution(matrix, diagonal, sides), atol=1e-12)


@pytest.fixture(params=["factors", "iterates"])
def iterates(request, monkeypatch):
    if request.param == "iterates":
        monkeypatch.setattr(tuning, "MOST_PRODUCTS_PER_ENTRY", 1)
    return request.param == "iterates"


def test_it_tells_definite_matrices_from_those_that_just_fail_to_be(iterates):
    rng, size = np.random.default_rng(int(iterates)), 300
    pattern, couplings, diagonal, matrix = problem(random_graph(size, 900, rng), size, rng)
    solver, sides = CholeskySolver(pattern, couplings), rng.normal(size=(2, size))
    assert solver.plan[Head.ITERATES] == iterates
    diagonal -= np.linalg.eigvalsh(matrix + np.diag(diagonal))[0]
    assert np.isnan(solver.solve(diagonal - 1e-6, sides)).any()
    diagonal += 1e-3
    diagonal[:3] = np.inf
    expected = dense_solution(matrix, diagonal, sides)
    np.testing.assert_allclose(solver.solve(diagonal, sides), expected, rtol=1e-7, atol=1e-9)
    assert not solver.solve(diagonal, 0 * sides).any()


def unequal_resistors(size):
    """The first unit is tied to a source by 1e6. Every other conductance is 1e-4."""
    edges = random_graph(size, 3 * size, np.random.default_rng(0))
    rows, columns = np.hstack([edges, edges[::-1]])
    couplings, matrix = np.full(len(rows), -1e-4), np.zeros((size, size))
    np.add.at(matrix, (rows, columns), couplings)
    diagonal, sides = 1e-4 - matrix.sum(axis=0), np.zeros((2, size))
    diagonal[0] += 1e6
    sides[:, 0] = 1e6
    expected = dense_solution(matrix, diagonal, sides)
    return Pattern(rows, columns, size), couplings, diagonal, sides, expected


def test_a_stiff_unit_does_not_hide_the_errors_of_soft_ones(iterates):
    # Plans are kept by pattern, so each way has a size of its own.
    pattern, couplings, diagonal, sides, expected = unequal_resistors(200 + iterates)
    solver = CholeskySolver(pattern, couplings)
    assert solver.plan[Head.ITERATES] == iterates
    np.testing.assert_allclose(solver.solve(diagonal, sides), expected, rtol=0, atol=1e-12)


def test_a_large_random_graph_is_iterated_on_and_a_large_tree_or_lattice_is_factored():
    rng, size = np.random.default_rng(0), 150 * 150
    tree = np.array([np.arange(1, size), rng.integers(np.arange(1, size))])
    hub = np.array([np.arange(1, size), np.zeros(size - 1, int)])
    graphs = [
        (random_graph(size, 3 * size, rng), 1),
        (tree, 0),
        (np.hstack([lattice(150), hub]), 0),
    ]
    for edges, iterates in graphs:
        rows, columns = np.hstack([edges, edges[::-1]])
        solver = CholeskySolver(Pattern(rows, columns, size), -np.ones(len(rows)))
        assert solver.plan[Head.ITERATES] == iterates
        diagonal, sides = np.bincount(rows, minlength=size) + 0.01, rng.normal(size=(2, size))
        x = solver.solve(diagonal, sides)[0]
        np.testing.assert_allclose(
            diagonal * x - np.bincount(rows, x[columns], size), sides[0], atol=1e-9
        )
