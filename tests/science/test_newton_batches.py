"""Patterns that share a matrix are solved for together, and each gets its own solution."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clengine
from clengine.backend import tuning
from clengine.backend.compiled import machine
from clengine.backend.compiled.techniques import Technique
from clengine.backend.host import Host

CLOSE = {"float64": 1e-9, "float32": 2e-3}


@pytest.fixture(scope="module")
def kernels():
    with mock.patch.object(machine, "_kernel", side_effect=machine._kernel) as compiled:
        yield compiled


def shares_factors(kernels):
    return Technique.SHARED_FACTORS in kernels.call_args.args[0].techniques


def graph(random, size, extra):
    """It is connected. With many extra edges, its factors have dense panels."""
    ring = np.column_stack([np.arange(size - 1), np.arange(1, size)])
    edges = np.unique(np.sort(np.vstack([ring, random.integers(size, size=(extra, 2))])), axis=0)
    return edges[edges[:, 0] != edges[:, 1]]


def laplacian(size, edges, g):
    drops = np.eye(size)[edges[:, 0]] - np.eye(size)[edges[:, 1]]
    return drops.T * g @ drops


def network(size, edges, g, groups=None, energy=None, **spec):
    wires = {"type": "resistor", "groups": ["n", "n"], "edges": edges, "g": g}
    return clengine.Network(
        {
            "groups": {"n": {"size": size}} | (groups or {}),
            "energy": {"wires": wires} | (energy or {}),
            "dynamics": {"integrator": "newton"},
        }
        | spec
    )


def check_pinned(kernels, seed, size, extra, rows, dtype="float64"):
    random = np.random.default_rng(seed)
    edges = graph(random, size, extra)
    g, volts = random.uniform(1, 9, len(edges)), random.normal(size=(rows, 3))
    net = network(size, edges, g, {"ends": {"of": "n", "units": [0, 1, 2]}}, dtype=dtype)
    found, matrix = net.relax({"ends": volts}).v["n"], laplacian(size, edges, g)
    exact = np.linalg.solve(matrix[3:, 3:], -matrix[3:, :3] @ volts.T).T
    np.testing.assert_allclose(found, np.hstack([volts, exact]), atol=CLOSE[dtype])
    assert shares_factors(kernels)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(5, 150), st.integers(0, 8), st.integers(9, 80))
def test_each_row_of_a_linear_network_gets_its_solution(kernels, seed, size, degree, rows):
    check_pinned(kernels, seed, size, degree * size, rows)


def test_in_single_precision(kernels):
    check_pinned(kernels, 0, 90, 500, 70, "float32")


def test_where_the_solver_iterates(kernels, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_PRODUCTS_PER_ENTRY", 0)
    check_pinned(kernels, 1, 61, 300, 19)


@pytest.mark.parametrize("debug", ["0", "1"])
@pytest.mark.parametrize("field", ["difference", "formula"])
def test_held_entries_of_a_floating_network(kernels, monkeypatch, field, debug):
    """Any held entries but differences are solved for row by row."""
    monkeypatch.setenv("CLENGINE_DEBUG", debug)
    random, size, pairs = np.random.default_rng(2), 30, np.array([[0, 9], [9, 20], [4, 17]])
    edges = graph(random, size, 100)
    g, volts = random.uniform(1, 9, len(edges)), random.normal(size=(21, 3))
    fields = {"drop": {"type": "difference", "of": "n", "edges": pairs}, "twice": "2 * drop"}
    held, factor = ("drop", 1) if field == "difference" else ("twice", 2)
    state = network(size, edges, g, fields=fields).relax({held: factor * volts})
    border = np.vstack([np.eye(size)[pairs[:, 0]] - np.eye(size)[pairs[:, 1]], np.ones(size)])
    whole = np.block([[laplacian(size, edges, g), border.T], [border, np.zeros((4, 4))]])
    exact = np.linalg.solve(whole, np.pad(volts, [(0, 0), (size, 1)]).T).T
    np.testing.assert_allclose(state.v["n"], exact[:, :size], atol=1e-9)
    np.testing.assert_allclose(factor * state.force[held], exact[:, size:-1], atol=1e-8)
    assert shares_factors(kernels) == (field == "difference")


def test_only_the_rows_that_need_scipy_go_there(kernels):
    """Two rows feed a floating network more current than they draw, and so have no balance."""
    random, size = np.random.default_rng(3), 12
    edges, currents = graph(random, size, 20), random.normal(size=(16, size))
    currents -= currents.mean(axis=1, keepdims=True)
    feed = {"type": "site", "group": "n", "formula": "-v * fed"}
    net = network(size, edges, 1.0, {"fed": {"size": size}}, {"feed": feed})
    exact = currents @ np.linalg.pinv(laplacian(size, edges, 1.0))
    with mock.patch.object(Host, "solve", autospec=True, side_effect=Host.solve) as host:
        np.testing.assert_allclose(net.relax({"fed": currents}).v["n"], exact, atol=1e-9)
        assert shares_factors(kernels) and not host.called
        currents[[5, 11], 0] += 1
        with pytest.raises(clengine.RunError, match="singular") as failure:
            net.relax({"fed": currents})
    found, is_sound = failure.value.result.v["n"], ~np.isin(np.arange(16), [5, 11])
    assert host.call_count == 2 and np.isnan(found[~is_sound]).all()
    np.testing.assert_allclose(found[is_sound], exact[is_sound], atol=1e-9)


def test_rows_with_matrices_of_their_own_go_in_turn(kernels):
    random, size = np.random.default_rng(4), 12
    edges, leaks = graph(random, size, 20), random.uniform(1, 2, (16, size))
    leak = {"type": "site", "group": "n", "formula": "leak * v**2 / 2 - v"}
    net = network(size, edges, 1.0, {"leak": {"size": size}}, {"drain": leak})
    matrices = laplacian(size, edges, 1.0) + leaks[:, None] * np.eye(size)
    exact = np.linalg.inv(matrices).sum(axis=-1)
    np.testing.assert_allclose(net.relax({"leak": leaks}).v["n"], exact, atol=1e-9)
    assert not shares_factors(kernels)
