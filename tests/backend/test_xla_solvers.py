"""The linear solvers within the XLA program, against dense LAPACK."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
from test_cholesky import dense_solution, lattice, problem, unequal_resistors

import clengine
from clengine.backend.host import Host
from clengine.plan.ir.statements import Buffer, Cholesky, Scope

jax = pytest.importorskip("jax")

from clengine.backend.xla import ordering, solvers  # noqa: E402


@pytest.fixture(autouse=True)
def _in_double_precision():
    with jax.enable_x64(True):
        yield


def order_for(pattern, size):
    table, sides = (Buffer(n, (2, size), Scope.SHARED, "real") for n in ("pattern", "sides"))
    return ordering.orders(Cholesky(table, (), sides, sides), [], [{table: pattern}])[0]


@pytest.mark.parametrize(
    ("side", "blocks", "most_products"),
    [(4, 1, 1000), (9, 5, 1000), (9, 5, 0)],
    ids=["dense", "in blocks", "iterating"],
)
def test_a_positive_matrix_is_solved_and_any_other_gives_nan(
    side, blocks, most_products, monkeypatch
):
    monkeypatch.setattr(solvers, "MOST_PRODUCTS_PER_ENTRY", most_products)
    size, random = side**2, np.random.default_rng(0)
    edges = random.permutation(size)[np.hstack([lattice(side), [[3], [3]]])]
    ends, couplings, diagonal, matrix = problem(edges, size, random)
    # The last coupling does not count.
    pattern, couplings = np.r_[ends.rows, -1, ends.columns, -1], np.r_[couplings, np.nan]
    order, sides = order_for(pattern, size), random.normal(size=(2, size))
    solve = jax.jit(partial(solvers.positive, order, pattern))
    assert len(order) == blocks

    diagonal[[0, 7]] = np.inf
    couplings[:-1][ends.rows == 7] = np.inf
    expected = dense_solution(matrix, diagonal, sides)
    np.testing.assert_allclose(solve(couplings, diagonal, sides), expected, atol=1e-11)
    assert not solve(couplings, diagonal, 0 * sides).any()
    assert np.isnan(solve(couplings, diagonal / 5, sides)).any()


def test_a_stiff_unit_does_not_hide_the_errors_of_soft_ones(monkeypatch):
    monkeypatch.setattr(solvers, "MOST_PRODUCTS_PER_ENTRY", 0)
    ends, couplings, diagonal, sides, expected = unequal_resistors(200)
    pattern = np.r_[ends.rows, ends.columns]
    solve = jax.jit(partial(solvers.positive, order_for(pattern, ends.size), pattern))
    np.testing.assert_allclose(solve(couplings, diagonal, sides), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("size", "half"), [(5, 4), (70, 17)])
def test_a_band_with_zeros_on_its_diagonal_is_solved_and_a_singular_one_gives_nan(size, half):
    random = np.random.default_rng(0)
    rows, columns = np.indices((size, size))
    inside = (abs(rows - columns) <= half) & (rows != columns)
    matrix, sides = inside * random.normal(size=(size, size)), random.normal(size=(2, size))
    band, solve = np.zeros((size, 3 * half + 1)), jax.jit(solvers.banded)
    band[columns[inside], (2 * half + rows - columns)[inside]] = matrix[inside]
    np.testing.assert_allclose(solve(band, sides), np.linalg.solve(matrix, sides.T).T, rtol=1e-8)
    band[3] = 0
    assert np.isnan(solve(band, sides)).all()


def test_systems_that_do_not_fit_at_once_take_turns():
    sides = np.arange(36.0).reshape(3, 2, 3, 2)
    shared = np.array([[[1.0, 2.0]] * 3])
    found = solvers.each(lambda d, s: s / d, [shared, sides], solvers.MOST_STORED // 4)
    np.testing.assert_array_equal(found, sides / [1, 2])


def test_members_with_sparse_forces_on_graphs_of_their_own_never_call_the_host():
    links = {"type": "pair", "groups": ["n", "n"], "force": ["2 * (vj - vi)", "vi - vj"]}
    spec = {
        "groups": {"n": {"size": 160, "initial": np.linspace(0, 1, 160).tolist()}},
        "energy": {
            "links": links | {"edges": {"type": "random", "count": 150}},
            "home": {"type": "site", "group": "n", "force": "pull - v"}
            | {"parameters": {"pull": {"type": "uniform", "low": 1, "high": 2}}},
        },
        "dynamics": {"integrator": "newton", "duration": 1, "tolerance": 0},
        "sweep": {"seed": {"count": 2}},
    }
    with (
        mock.patch.object(Host, "solve", side_effect=AssertionError),
        mock.patch.object(solvers, "general", wraps=solvers.general) as general,
    ):
        found = clengine.run(spec, backend="jax")
    assert len(general.call_args.args[0]) > 2  # the band is narrow
    np.testing.assert_allclose(found["n_v"], clengine.run(spec, backend="numpy")["n_v"], atol=1e-12)
