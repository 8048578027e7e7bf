"""Held differences between two units need no host, however many they are."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

import clengine
from clengine.backend.host import Host

CLOSE = {"float64": 1e-9, "float32": 2e-3}


@pytest.fixture
def host():
    with mock.patch.object(Host, "solve", autospec=True, side_effect=Host.solve) as solve:
        yield solve


def incidence(size, edges):
    return np.eye(size)[edges[:, 0]] - np.eye(size)[edges[:, 1]]


def tree(random, size):
    """Its edges point either way."""
    nodes = random.permutation(size)
    edges = np.array([[nodes[k], nodes[random.integers(k)]] for k in range(1, size)])
    return random.permuted(edges, axis=1)


def circuit(size, wires, batteries, backend="numpy", term=None, **spec):
    return clengine.Network(
        {
            "groups": {"n": {"size": size}},
            "fields": {"battery": {"type": "difference", "of": "n", "edges": batteries}},
            "energy": {"wires": {"groups": ["n", "n"], "edges": wires, "type": "resistor"} | term},
            "dynamics": {"integrator": "newton", "duration": 60},
        }
        | spec,
        backend=backend,
    )


def check_circuit(seed, size, count, is_grounded, backend="numpy", dtype="float64"):
    """Against the whole bordered system, in which a floating network keeps its mean."""
    random = np.random.default_rng(seed)
    wires = np.unique(np.sort(np.vstack([tree(random, size), tree(random, size)])), axis=0)
    batteries, g = random.permutation(tree(random, size))[:count], random.uniform(1, 9, len(wires))
    net = circuit(size, wires, batteries, backend, {"g": g}, dtype=dtype)
    volts, start = random.normal(size=(2, count)), random.normal(size=size)
    is_ground = np.arange(size) == random.integers(size)
    held = {"n": np.ma.masked_array(start, ~is_ground)} if is_grounded else {}
    state = net.relax({"battery": volts} | held, start={"n": start}, duration=1)
    level, drops = is_ground if is_grounded else np.ones(size), incidence(size, wires)
    rows = np.vstack([incidence(size, batteries), level])
    whole = np.block([[drops.T * g @ drops, rows.T], [rows, np.zeros((count + 1, count + 1))]])
    for k, each in enumerate(volts):
        exact = np.linalg.solve(whole, np.r_[np.zeros(size), each, level @ start])
        for found, wanted in (
            (state.v["n"], exact[:size]),
            (state.force["battery"], exact[size:-1]),
        ):
            np.testing.assert_allclose(
                found[k], wanted, atol=CLOSE[dtype] * max(1, abs(wanted).max())
            )


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(3, 40), st.floats(0, 1), st.booleans())
def test_one_step_solves_any_forest_of_batteries(seed, size, share, is_grounded):
    check_circuit(seed, size, 1 + int(share * (size - 2)), is_grounded)


@pytest.mark.parametrize(
    ("backend", "dtype", "is_grounded"),
    [("numba", "float64", False), ("numba", "float32", True), ("jax", "float64", False)],
)
def test_many_batteries_need_no_host(backend, dtype, is_grounded, host):
    check_circuit(0, 70, 40, is_grounded, backend, dtype)
    assert not host.called


def test_a_nonlinear_network_finds_the_constrained_minimum():
    """Its energy is concave at the start, so the first steps need a shift."""
    random, size = np.random.default_rng(1), 30
    wires = np.unique(np.sort(np.vstack([tree(random, size), tree(random, size)])), axis=0)
    batteries, volts = tree(random, size)[:20], random.normal(size=20) / 5
    term = {"type": "pair", "formula": "(vi - vj)**4 / 4 - (vi - vj)**2 / 2"}
    state = circuit(size, wires, batteries, term=term).relax({"battery": volts})
    drops, rows, v = incidence(size, wires), incidence(size, batteries), state.v["n"]
    slope = drops.T @ ((drops @ v) ** 3 - drops @ v)
    np.testing.assert_allclose(rows @ v, volts, atol=1e-10)
    np.testing.assert_allclose(slope, -rows.T @ state.force["battery"], atol=1e-8)
    assert abs(v.mean()) < 1e-8
    nearby = minimize(
        lambda x: np.sum((drops @ x) ** 4 / 4 - (drops @ x) ** 2 / 2),
        v + random.normal(size=size) / 1000,
        constraints={"type": "eq", "fun": lambda x: rows @ x - volts},
        tol=1e-12,
    )
    assert nearby.fun == pytest.approx(state.energy, abs=1e-8)


@pytest.mark.parametrize(
    ("batteries", "grounds"),
    [([[0, 1], [1, 2], [2, 0]], []), ([[0, 1], [1, 2], [3, 4]], [0, 2])],
    ids=["a loop", "between two held nodes"],
)
def test_dependent_batteries_are_refused_even_if_they_agree(batteries, grounds):
    net = circuit(5, [[0, 1], [1, 2], [2, 3], [3, 4]], batteries, term={})
    held = {"n": np.ma.masked_array(np.zeros(5), ~np.isin(range(5), grounds))} if grounds else {}
    with pytest.raises(clengine.RunError, match="held fields cannot all be met"):
        net.relax({"battery": [1, -1, 0]} | held)


def test_each_member_of_a_sweep_merges_by_its_own_graph():
    spec = {
        "groups": {"n": {"size": 60}},
        "fields": {"battery": {"type": "difference", "of": "n"}},
        "energy": {"wires": {"type": "resistor", "groups": ["n", "n"], "edges": "ring"}},
        "dynamics": {"integrator": "newton", "duration": 2},
        "data": {"inputs": {"battery": [[1, -2, 0.5, 3]]}},
        "sweep": {"seed": {"count": 3}},
    }
    spec["fields"]["battery"]["edges"] = {"type": "random", "count": 4}
    result = clengine.run(spec).isel(time=-1)
    ring = incidence(60, np.c_[0:60, np.roll(range(60), 1)])
    for seed in range(3):
        member = result.sel(seed=seed).squeeze()
        rows = incidence(60, np.c_[member["battery_i"], member["battery_j"]])
        responses = np.linalg.pinv(ring.T @ ring) @ rows.T
        exact = responses @ np.linalg.solve(rows @ responses, [1, -2, 0.5, 3])
        np.testing.assert_allclose(member["n_v"], exact, atol=1e-9)
