"""States, forces and Hessians of a live network, against closed forms and SciPy."""

import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.optimize import fsolve
from specs_for_network import (
    LAYERS,
    RANDOM,
    RESISTORS,
    SPECS,
    X,
    couplings,
    flat,
    laplacian,
    layered_energy,
    layered_force,
    pressures,
)

from clengine import Network, RunError
from clengine.network import relaxing
from clengine.network.measured import MOST_PENDING

EVERY_BACKEND = pytest.mark.parametrize("backend", ["numpy", "numba", "jax"])


def balanced(net, held, pull=lambda v: 0):
    """The root of the force of `LAYERS`, by SciPy. `held` has NaN for the free units."""
    free = np.isnan(held)

    def whole(values):
        v = np.array(held)
        v[free] = values
        return v

    def force(values):
        return (layered_force(net.parameters, whole(values)) + pull(whole(values)))[free]

    return whole(fsolve(force, np.zeros(free.sum()), xtol=1e-12))


@EVERY_BACKEND
def test_a_resistor_network_obeys_kirchhoff(backend):
    net = Network(RESISTORS, backend=backend)
    state, v = net.relax({"ground": [0], "sources": X[0]}), pressures([0, 5, 2], [0, *X[0]])
    assert_allclose(state.v["nodes"], v, atol=1e-14)
    assert_allclose(state.force["sources"], -(laplacian() @ v)[[5, 2]])
    assert state.energy == pytest.approx(v @ laplacian() @ v / 2)
    assert state.residual < 1e-12 and not state.unconverged
    assert_array_equal(np.isnan(state.u["nodes"]), [1, 0, 1, 0, 0, 1])
    free = np.ix_([1, 3, 4], [1, 3, 4])
    assert_allclose(net.hessian(state).toarray(), laplacian()[free])
    # Other groups than the spec's inputs, for many rows, of which one serves all.
    many = net.relax({"output": [[1], [2], [3]], "ground": 0.5})
    assert_allclose(many.v["nodes"], [pressures([3, 0], [k, 0.5]) for k in (1, 2, 3)])
    assert many.energy.shape == (3,)
    assert_array_equal(many[1].v["sources"], many.v["nodes"][1, [5, 2]])


@pytest.mark.parametrize(
    ("backend", "dynamics"),
    [
        ("numba", {"integrator": "block_descent"}),
        ("numba", {"integrator": "newton"}),
        ("numba", {"integrator": "auto"}),
        ("numba", {"integrator": "rk4", "flow": "rate"}),
        ("numpy", {"integrator": "block_descent"}),
        ("jax", {"integrator": "rk4"}),
    ],
)
@pytest.mark.thorough("jax")
def test_each_row_may_hold_other_units(backend, dynamics):
    net = Network(LAYERS, set={f"dynamics.{k}": v for k, v in dynamics.items()}, backend=backend)
    held = np.full((3, 6), np.nan)
    held[0, [0, 2]], held[1, [1, 3, 4]], held[2, :2] = [0.7, -0.4], [1.5, 0.9, 0.2], X[0]
    given = np.ma.masked_invalid(held)
    state = net.relax({"input": given[:, :2], "hidden": given[:, 2:5]})
    expected = np.array([balanced(net, row) for row in held])
    assert_allclose(flat(state.v), expected, atol=1e-8)
    assert_array_equal(flat(state.v)[~given.mask], held[~given.mask])
    assert_array_equal(np.isnan(flat(state.u)), ~given.mask)
    forces = [layered_force(net.parameters, v) for v in expected]
    assert_allclose(flat(state.force), forces, atol=1e-7)
    assert_allclose(state.energy, [layered_energy(net.parameters, v) for v in expected], atol=1e-8)


def test_one_network_classifies_and_generates(backend):
    net = Network(LAYERS, backend=backend)
    forward, backward = net.relax({"input": X[0]}), net.relax({"output": 0.8})
    assert_allclose(flat(forward.v), balanced(net, [*X[0], *[np.nan] * 4]), atol=1e-10)
    assert_allclose(flat(backward.v), balanced(net, [*[np.nan] * 5, 0.8]), atol=1e-10)
    assert_allclose(np.tanh(forward.u["hidden"]), forward.v["hidden"])


@pytest.mark.parametrize("beta", [0.7, -0.2])
def test_a_teacher_pulls_with_beta(beta):
    net = Network(LAYERS)
    state = net.relax({"input": X[1]}, {"output": [0.5]}, beta)
    v = balanced(net, [*X[1], *[np.nan] * 4], lambda v: np.eye(6)[5] * beta * (0.5 - v))
    assert_allclose(flat(state.v), v, atol=1e-10)
    taught = layered_energy(net.parameters, v) + beta * (0.5 - v[5]) ** 2 / 2
    assert state.energy == pytest.approx(taught)
    leaks = 2 / (1 - v[2:] ** 2) + [0, 0, 0, beta]
    expected = np.diag(leaks) - couplings(net.parameters)[2:, 2:]
    assert_allclose(net.hessian(state).toarray(), expected, atol=1e-9)


def test_a_motion_goes_on_from_a_state_for_a_duration():
    net = Network(LAYERS, set={"dynamics.integrator": {"type": "rk4", "dt": 0.01}})
    held, first = {"input": X[0]}, {"hidden": [2, -1, 0.5], "output": [-3]}

    def velocity(time, u):
        return layered_force(net.parameters, np.r_[X[0], np.tanh(u)])[2:]

    exact = solve_ivp(velocity, (0, 0.8), [2, -1, 0.5, -3], rtol=1e-11, atol=1e-11).y[:, -1]
    early = net.relax(held, start=first, duration=0.3)
    kept = flat(early.v)
    late = net.relax(held, start=early, duration=0.5)
    assert_allclose(flat(late.u)[2:], exact, atol=1e-7)
    assert late.unconverged and late.residual == pytest.approx(abs(velocity(0, exact)).max(), 1e-5)
    assert_array_equal(net.relax(held, start=first, duration=0).u["hidden"], first["hidden"])
    assert_array_equal(flat(early.v), kept)
    with pytest.raises(ValueError, match="read-only"):
        early.v["hidden"][0] = 0


def test_a_unit_that_was_held_at_its_limit_comes_back():
    net = Network(LAYERS, set={"dynamics.integrator": "rk4"})
    clamped = net.relax({"input": X[0], "output": 1})
    released = net.relax({"input": X[0]}, start=clamped)
    assert_allclose(flat(released.v), balanced(net, [*X[0], *[np.nan] * 4]), atol=1e-9)


def test_a_start_is_brought_within_the_bounds():
    well = {"type": "site", "group": "x", "formula": "(v - 3)**2"}
    net = Network({"groups": {"x": {"size": 1, "bounds": [0, 1]}}, "energy": {"well": well}})
    state = net.relax({}, start=net.relax({"x": 2}))
    assert (state.v["x"], state.force["x"]) == (1, 4)
    assert net.state({"x": 1}).residual == 0  # the force only presses it against the bound


def test_a_measured_state_has_its_energy_and_forces(backend):
    net, v = Network(LAYERS, backend=backend), np.array([1.5, -2, 0.3, -0.8, 0.1, 0.6])
    state = net.state({"input": v[:2], "hidden": v[2:5], "output": v[5:]})
    force = layered_force(net.parameters, v)
    assert_array_equal(flat(state.v), v)
    assert_allclose(flat(state.force), force)
    assert state.energy == pytest.approx(layered_energy(net.parameters, v))
    assert state.residual == pytest.approx(np.abs(force[2:]).max())


def test_many_rows_are_relaxed_in_portions(monkeypatch):
    monkeypatch.setattr(relaxing, "MOST_PATTERNS", 2)
    state = Network(RESISTORS).relax({"ground": 0, "sources": X})
    assert_allclose(state.v["nodes"], [pressures([0, 5, 2], [0, *x]) for x in X], atol=1e-14)


def test_thermal_noise_is_new_in_each_call_and_has_the_right_size():
    well = {"type": "site", "group": "x", "formula": "2 * v**2"}
    dynamics = {"integrator": {"type": "euler", "dt": 0.002}, "duration": 2, "temperature": 0.8}
    spec = {"groups": {"x": {"size": 2000}}, "energy": {"well": well}, "dynamics": dynamics}
    net = Network(spec)
    first, second = net.relax({}).v["x"], net.relax({}).v["x"]
    assert first.var() == pytest.approx(0.8 / 4, rel=0.1)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1
    assert_array_equal(Network(spec).relax({}).v["x"], first)


def test_a_measured_state_is_that_of_the_moment_when_it_was_made():
    """Its energy is computed when it is first read, and by then everything has changed."""
    feed = {"type": "bias", "group": "nodes", "b": {"init": np.arange(6.0), "learn": False}}
    net, v = Network(RESISTORS, set={"energy.feed": feed}, backend="numpy"), np.linspace(0, 1, 6)
    expected = v @ laplacian() @ v / 2 - np.arange(6) @ v
    state = net.state({"nodes": v})
    v *= 2
    net.step(X[0], [0.3])
    net.parameters["feed_b"][...] = 0
    assert net.state({"nodes": v}).energy == pytest.approx(
        v @ laplacian(net.parameters["pipes_g"]) @ v / 2
    )
    assert pickle.loads(pickle.dumps(state)).energy == state.energy == pytest.approx(expected)


def test_old_measured_states_do_not_keep_their_weights():
    net, states, weights = Network(RESISTORS, backend="numpy"), [], []
    for g in range(1, 2 * MOST_PENDING):
        net.parameters["pipes_g"] = g
        states.append(net.state({"nodes": np.eye(6)[0]}))
        weights.append(weakref.ref(net._arrays["array:pipes_g"]))
    assert sum(each() is not None for each in weights) <= MOST_PENDING + 1
    assert [state.energy for state in states] == list(range(1, 2 * MOST_PENDING))


def test_a_measured_state_without_a_finite_energy_is_an_error_when_it_is_read():
    state = Network(RESISTORS, backend="numpy").state({"nodes": 1e200 * np.eye(6)[0]})
    with pytest.raises(RunError, match="no finite value at these activities"):
        state.force["nodes"]


def test_a_failed_row_is_named_and_the_others_are_kept():
    hill = {"type": "pair", "groups": ["a", "x"], "formula": "vi * vj**2 - vj"}
    groups = {"a": {"size": 1}, "x": {"size": 1}}
    spec = {"groups": groups, "energy": {"hill": hill}, "data": {"inputs": {"a": [[1]]}}}
    net = Network(spec)
    with pytest.raises(RunError, match="row 1 diverged") as caught:
        net.relax({"a": [1, -1, 2]})
    assert_allclose(caught.value.result.v["x"], [[0.5], [np.nan], [0.25]], rtol=1e-6)
    assert_array_equal(net.relax({"a": [1, -1, 2]}, check=False).failed, [False, True, False])


def test_a_relaxation_that_ends_far_from_settled_is_told_of_once(caplog):
    net = Network(LAYERS, set={"dynamics.integrator": "rk4", "dynamics.duration": 0.2})
    net.relax({"input": X[0]}, duration=0.1)
    assert not caplog.records
    assert net.relax({"input": X[0]}).adrift and net.relax({"input": X[1]}).adrift
    assert len(caplog.records) == 1 and "far from settled" in caplog.text


PREDICTIVE = {
    "model": {"type": "predictive_coding", "sizes": [2, 3, 2, 1]},
    "data": LAYERS["data"],
    "learning": {"rule": "equilibrium_propagation"},
}
TRIPLES = {
    "groups": {"a": {"size": 3, "activation": "tanh"}, "b": {"size": 2}},
    "energy": {
        "triples": {"type": "higher_order", "groups": ["a", "a", "b"], "w": RANDOM},
        "leak": {"type": "integral_leak", "group": ["a", "b"]},
    },
}
CASES = {
    "components": SPECS / "springs.yaml",
    "a path with fixed ends": SPECS / "lagrange.yaml",
    "delays": SPECS / "delayed_xor.yaml",
    "three legs": TRIPLES,
    "projections": PREDICTIVE,
}


@pytest.mark.parametrize("case", CASES)
def test_the_hessian_is_the_slope_of_the_force(case):
    net, random = Network(CASES[case], set={"sweep": None}), np.random.default_rng(0)
    held = {name: rows[0] for name, rows in net.data.train.inputs.items()}
    first = net.relax(held, duration=0)
    roots = list(first.parts)
    is_free = {name: ~np.isnan(first.u[name]) for name in roots}
    if "fixed ends" in case:
        for mask in is_free.values():
            mask[[0, -1]] = False
    v = {n: first.v[n] + is_free[n] * random.uniform(-0.2, 0.2, is_free[n].shape) for n in roots}
    count, step = sum(mask.sum() for mask in is_free.values()), 1e-6
    moves, moved, done = np.vstack([np.eye(count), -np.eye(count)]) * step, {}, 0
    for name, mask in is_free.items():
        moved[name] = np.repeat(v[name][None], 2 * count, axis=0)
        moved[name][:, mask] += moves[:, done : done + mask.sum()]
        done += mask.sum()
    forces = np.hstack([net.state(moved).force[name][:, mask] for name, mask in is_free.items()])
    expected = (forces[count:] - forces[:count]) / (2 * step)
    assert np.abs(expected - np.diag(np.diag(expected))).max() > 0.01
    assert_allclose(net.hessian(net.state(v)).toarray(), expected, atol=1e-6)
