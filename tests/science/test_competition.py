"""The winner-take-all network, and couplings of all to all at a cost of O(n)."""

import numpy as np
import pytest
from networks import SPECS, last, normal, simulate, term

import clengine

B = np.array([1, 0.8, 0.6, 0.4, 0.2])
MANY = 100_000  # a matrix of all pairs would take 80 GB


def test_the_shipped_network_ends_at_its_closed_forms_down_its_lyapunov_function():
    sweep = {"alpha": {"set": "model.alpha", "values": [1.5, 0.5]}}
    result = clengine.run(SPECS / "winner_take_all.yaml", set={"sweep": sweep}).squeeze()
    x, alpha = result["x_v"].values, result["alpha"].values[:, None]
    np.testing.assert_allclose(x[:, -1], [[2, 0, 0, 0, 0], [0.56, 0.16, 0, 0, 0]], atol=1e-6)
    lyapunov = (1 - alpha) / 2 * (x**2).sum(axis=2) + x.sum(axis=2) ** 2 / 2 - x @ B
    np.testing.assert_allclose(result["trajectory_energy"], lyapunov, atol=1e-12)
    assert np.diff(lyapunov).max() < 1e-14
    assert x.min() >= 0


def test_members_beyond_the_bound_are_marked_and_the_rest_finish():
    result = clengine.run(SPECS / "winner_take_all_bound.yaml")
    beta, alpha = result["beta"].values[:, None], result["alpha"].values
    bounded = alpha < 1 + np.minimum(beta, 5 * beta)
    np.testing.assert_array_equal(result["status"], np.where(bounded, "done", "diverged"))
    # The slowest of the others has not overflowed yet, and is known by its growth.
    np.testing.assert_array_equal((last(result, "x_v") < 1e6).all(axis=-1), bounded)


def test_many_units_compete_without_a_matrix(backend):
    b, x = np.linspace(0, 1, MANY), np.zeros(MANY)
    spec = {
        "model": {"type": "winner_take_all", "size": MANY, "b": b, "beta": 1e-4},
        "dynamics": {"integrator": "euler", "duration": 2},
        "record": {"stride": 20},
    }
    for _ in range(20):
        x += 0.1 * (np.maximum(b + 1.5 * x - 1e-4 * x.sum(), 0) - x)
    np.testing.assert_allclose(last(clengine.run(spec, backend=backend), "x_v"), x, atol=1e-10)


def test_many_oscillators_follow_their_mean_field_without_a_matrix(backend):
    u = normal(MANY, std=1)
    spec = {
        "groups": {"x": {"size": MANY, "initial": u}},
        "energy": {"all": term("cosine_oscillator", "x", "x", w={"init": 2e-5, "shared": True})},
        "dynamics": {"integrator": "euler", "duration": 1},
        "record": {"stride": 10},
    }
    result = clengine.run(spec, backend=backend)
    for _ in range(10):
        u = u + 0.1 * 2e-5 * (np.exp(1j * u).sum() * np.exp(-1j * u)).imag
    np.testing.assert_allclose(last(result, "x_u"), u, atol=1e-10)
    energy = -1e-5 * (abs(np.exp(1j * u).sum()) ** 2 - MANY)
    assert last(result, "trajectory_energy") == pytest.approx(energy, rel=1e-9)


def test_a_probe_finds_each_unit_that_can_win():
    settings = {"dynamics.integrator.dt": 0.5, "dynamics.duration": 20}
    result = simulate(SPECS / "winner_take_all.yaml", set=settings)
    probed = clengine.probe(result, starts=400, spread=2)
    # Unit k can win if its activity 2 b[k] outweighs the largest input.
    np.testing.assert_allclose(probed["x_v"], np.diag(2 * B)[:3], atol=1e-5)
    np.testing.assert_allclose(probed["energy"], -(B[:3] ** 2))
    assert probed["usual"].values.tolist() == [True, False, False]
    assert probed["share"].sum() == pytest.approx(1)
