"""Under stated forces, one step of `newton` finds which units stop at a bound."""

import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clengine
from clengine.backend.host import Host

LOW, HIGH = -0.3, 0.5


def draw(seed, size):
    """The Jacobian is positive and unsymmetric, so there is one balance."""
    random = np.random.default_rng(seed)
    w = random.normal(size=(size, size))
    np.fill_diagonal(w, 0)
    return 0.9 * w / np.linalg.norm(w, 2), random.normal(size=size)


def relaxed(w, bias, backend="numpy", dtype="float64", held=None):
    """The state after one step, and whether the host had a part in it."""
    spec = {
        "dtype": dtype,
        "groups": {"x": {"size": len(w), "bounds": [LOW, HIGH]}},
        "energy": {
            "links": {"type": "directed_coupling", "groups": ["x", "x"], "w": w},
            "leak": {"type": "integral_leak", "group": "x"},
            "bias": {"type": "bias", "group": "x", "b": bias},
        },
        "dynamics": {"integrator": "newton"},
    }
    with mock.patch.object(Host, "solve", autospec=True, side_effect=Host.solve) as host:
        state = clengine.Network(spec, backend=backend).relax(held or {}, duration=1)
    return state.v["x"], host.called


def out_of_balance(v, w, bias):
    return np.abs(np.clip(v @ w + bias, LOW, HIGH) - v)


def by_enumeration(w, bias):
    for walls in itertools.product([LOW, np.nan, HIGH], repeat=len(w)):
        is_free = np.isnan(walls)
        matrix = np.eye(len(w)) - is_free[:, None] * w.T
        v = np.linalg.solve(matrix, np.where(is_free, bias, walls))
        if out_of_balance(v, w, bias).max() < 1e-13:
            return v
    raise AssertionError("no balance")


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.integers(2, 6))
def test_one_step_finds_the_balance_that_an_enumeration_does(seed, size):
    w, bias = draw(seed, size)
    np.testing.assert_allclose(relaxed(w, bias)[0], by_enumeration(w, bias), atol=1e-13)


@pytest.mark.parametrize(("dtype", "close"), [("float64", 1e-13), ("float32", 1e-5)])
def test_each_row_of_a_small_network_has_its_own_stops_and_needs_no_host(backend, dtype, close):
    w, bias = draw(0, 30)
    values = np.random.default_rng(1).uniform(-3, 3, (9, 30))
    is_free = np.broadcast_to(np.arange(30) >= 8, values.shape)
    v, used_host = relaxed(w, bias, backend, dtype, {"x": np.ma.masked_array(values, is_free)})
    assert out_of_balance(v, w, bias)[is_free].max() < close and not used_host
    np.testing.assert_allclose(v[~is_free], values[~is_free], rtol=close)
    assert len(np.unique(np.isclose(v, LOW), axis=0)) > 1


def test_the_host_takes_over_if_the_pivots_run_out(monkeypatch):
    monkeypatch.setattr("clengine.plan.phases.pivoting.MOST_PIVOTS", 1)
    w, bias = draw(0, 6)
    v, used_host = relaxed(w, bias)
    np.testing.assert_allclose(v, by_enumeration(w, bias), atol=1e-13)
    assert used_host


@pytest.mark.parametrize("strength", [1, 10**6])
def test_a_large_network_is_balanced_on_the_host(strength):
    """Under the stronger forces every unit stops."""
    w, bias = draw(0, 160)
    v, used_host = relaxed(w, strength * bias)
    assert out_of_balance(v, w, strength * bias).max() < 1e-13 and used_host
    assert np.isin(v, [LOW, HIGH]).all() == (strength > 1)
