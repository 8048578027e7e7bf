"""Flows, integrators, clamps and stopping, against closed forms, SciPy and plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import DESCENT, NEWTON, last, network, normal, simulate, symmetric, term
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import clengine

W, B, START = 3 * symmetric(4), normal(4), normal(4, std=1, seed=1)
few_examples = settings(max_examples=4, derandomize=True, deadline=None, database=None)


def additive(integrator, duration=2, tolerance=0, w=W, **group):
    return {
        "groups": {"x": {"size": 4, "activation": "tanh", "initial": START} | group},
        "energy": {
            "coupling": term("quadratic_coupling", "x", "x", w=w),
            "bias": term("bias", "x", b=B),
            "leak": term("integral_leak", "x", tau=0.8),
        },
        "dynamics": {"integrator": integrator, "duration": duration, "tolerance": tolerance},
    }


def velocity(u, gain=1):
    return -u / 0.8 + np.tanh(gain * u) @ W + B


def exact(rates, start, times):
    limits = {"rtol": 1e-13, "atol": 1e-13}
    return solve_ivp(lambda _, u: rates(u), (0, times[-1]), start, "DOP853", times, **limits).y.T


@pytest.mark.parametrize(("name", "order"), [("euler", 1), ("heun", 2), ("rk4", 4), ("tsit5", 5)])
def test_halving_the_step_shows_the_order(name, order):
    # With no error refused, the adaptive method steps along the grid.
    integrator = {"type": name} | ({"atol": 1e3} if name == "tsit5" else {})
    keys = ["dt", "max_step"] if name == "tsit5" else ["dt"]
    sweep = {"dt": {"set": [f"dynamics.integrator.{k}" for k in keys], "values": [0.05, 0.025]}}
    result = simulate(additive(integrator, 1) | {"sweep": sweep})
    errors = np.abs(last(result, "x_u") - exact(velocity, START, [1])).max(axis=1)
    # Tsitouras made his leading error so small that the next order shows through.
    assert order - 0.2 < np.log2(errors[0] / errors[1]) < order + 1


@pytest.mark.parametrize(
    "integrator", [{"type": "tsit5"}, {"type": "scipy"}, {"type": "scipy", "method": "Radau"}]
)
def test_adaptive_integrators_meet_their_tolerance_on_a_coarse_grid(integrator):
    spec = additive(integrator | {"dt": 2, "rtol": 1e-9, "atol": 1e-9}, 6, gain=3)
    result = clengine.run(spec)
    expected = exact(lambda u: velocity(u, 3), START, result["time"].values)
    np.testing.assert_allclose(result["x_u"].squeeze(), expected, atol=1e-7)


def test_an_implicit_method_follows_a_stiff_system():
    stiffness = np.array([1, 1e9])
    spring = term("site", "x", formula="k * v**2 / 2", parameters={"k": stiffness})
    integrator = {"type": "scipy", "method": "BDF", "dt": 0.5}
    result = simulate(
        {
            "groups": {"x": {"size": 2, "initial": 1}},
            "energy": {"spring": spring},
            "dynamics": {"integrator": integrator, "duration": 2},
        }
    )
    np.testing.assert_allclose(last(result, "x_u"), np.exp(-2 * stiffness), atol=1e-5)


def test_a_phase_stops_at_the_first_state_within_the_tolerance():
    result = simulate(additive({"type": "euler", "dt": 0.2}, 60, 1e-3)).squeeze()
    u, states = START, [START]
    while np.abs(velocity(u)).max() >= 1e-3:
        states.append(u := u + 0.2 * velocity(u))
    assert len(states) < 300
    np.testing.assert_allclose(result["x_u"], states + [u] * (301 - len(states)), atol=1e-12)
    assert result["trajectory_residual"] == pytest.approx(np.abs(velocity(u)).max())
    assert result["trajectory_unconverged"] == 0


@few_examples
@given(st.integers(0, 10**6), st.floats(0.5, 3), st.sampled_from(["heun", "block_descent"]))
def test_the_energy_never_rises(seed, gain, integrator):
    spec = additive(integrator, 3, w={"type": "normal", "std": 1}, gain=gain) | {"seed": seed}
    result = simulate(spec).squeeze()
    v, w = result["x_v"].values, result["coupling_w"].values
    leak = (v * np.arctanh(v) + np.log1p(-(v**2)) / 2).sum(axis=1) / (0.8 * gain)
    energy = leak - v @ B - ((v @ w) * v).sum(axis=1) / 2
    np.testing.assert_allclose(result["trajectory_energy"], energy, atol=1e-7)
    assert np.diff(result["trajectory_energy"]).max() < 1e-12


def test_only_the_product_of_gain_and_tau_sets_the_fixed_point():
    sweep = {
        "gain": {"set": "groups.x.gain", "values": [0.5, 2]},
        "tau": {"set": "energy.leak.tau", "values": [0.2, 0.8]},
    }
    v = last(simulate(additive("newton", 30, 1e-12) | {"sweep": sweep}), "x_v")
    np.testing.assert_allclose(v[0, 1], v[1, 0], atol=1e-10)
    np.testing.assert_allclose(v[0, 1], np.tanh(0.4 * (W @ v[0, 1] + B)), atol=1e-10)


def test_mobility_gives_lotka_volterra():
    spec = additive("rk4", w=W / 3, activation="identity", mobility="u", initial=0.5)
    result = simulate(spec)
    times = result["time"].values
    expected = exact(lambda u: u * (-u / 0.8 + W / 3 @ u + B), np.full(4, 0.5), times)
    np.testing.assert_allclose(result["x_u"].squeeze(), expected, atol=1e-6)


@pytest.mark.parametrize("integrator", [{"type": "rk4", "dt": 0.5}, "block_descent"])
def test_bounded_units_settle_at_the_constrained_minimum(integrator):
    spec = additive(integrator, 100, 1e-9, w=W / 3, activation="identity", bounds=[-0.05, 0.1])
    best = minimize(
        lambda u: (u @ u / 1.6 - u @ W @ u / 6 - B @ u, u / 0.8 - W @ u / 3 - B),
        np.zeros(4),
        jac=True,
        bounds=[(-0.05, 0.1)] * 4,
        tol=1e-15,
    ).x
    assert 0 < np.isin(best, [-0.05, 0.1]).sum() < 4
    result = simulate(spec)
    np.testing.assert_allclose(last(result, "x_u"), best, atol=1e-7)
    assert result["trajectory_unconverged"] == 0


@few_examples
@given(st.floats(-10, 10))
def test_free_oscillators_ignore_a_rotation_and_keep_their_mean_phase(angle):
    spec = {
        "groups": {"x": {"size": 4}},
        "energy": {"coupling": term("cosine_oscillator", "x", "x", w=W)},
        "dynamics": {"duration": 1},
        "data": {"initial": {"x": [START, START + angle]}},
    }
    plain, turned = simulate(spec)["x_u"].squeeze().values
    np.testing.assert_allclose(turned - angle, plain, atol=1e-12)
    np.testing.assert_allclose(plain.sum(axis=1), START.sum(), atol=1e-12)
    assert np.abs(plain[-1] - START).max() > 0.1


def test_a_dense_triple_counts_each_set_of_distinct_units_once():
    w, spec = symmetric(4, order=3), additive({"type": "rk4", "dt": 0.02}, 1)
    spec["energy"]["triple"] = term("higher_order", "x", "x", "x", w=w)
    expected = exact(lambda u: velocity(u) + w @ np.tanh(u) @ np.tanh(u) / 2, START, [1])
    np.testing.assert_allclose(last(simulate(spec), "x_u"), expected[0], atol=1e-7)


@pytest.mark.parametrize("alpha", [0, [-1]])
def test_a_teacher_needs_a_positive_exponent(alpha):
    with pytest.raises(clengine.SpecError, match="above 0"):
        clengine.check(network(teacher=term("teacher_forcing", "output", alpha=alpha)))


def clamped(mode, dynamics):
    spec = network(dynamics | {"beta": 1}, teacher=term("clamp", "output", mode=mode))
    return spec | {"learning": None, "record": {}}


def test_a_relaxing_clamp_approaches_its_target_exponentially_in_view_of_the_others():
    spec = clamped("relaxing", {"duration": 2})
    result = simulate(spec).isel(pattern=0).squeeze(["trace", "phase"])
    goal, times = np.arctanh(result["output_target"].item()), result["time"].values
    np.testing.assert_allclose(result["output_u"][:, 0], goal * (1 - np.exp(-times)), atol=1e-6)
    drive, readout = result["input_input"].values @ normal(2, 3), normal(3, 1)[:, 0]
    expected = exact(lambda u: [*(drive + readout * np.tanh(u[3])), goal] - u, np.zeros(4), times)
    np.testing.assert_allclose(result["hidden_u"], expected[:, :3], atol=1e-6)


@pytest.mark.parametrize(
    "dynamics", [{"integrator": {"type": "euler", "dt": 0.5}, "tolerance": 1e-12}, DESCENT, NEWTON]
)
def test_a_soft_clamp_shows_the_target_to_the_others_and_its_own_state_to_the_rule(dynamics):
    spec = network(dynamics, teacher=term("clamp", "output", mode="soft"))
    inputs, targets = spec["data"]["inputs"]["input"], spec["data"]["targets"]["output"]
    drive, readout, output = normal(2, 3), normal(3, 1), np.zeros((2, 1))
    for _ in range(200):
        hidden = np.tanh(inputs @ drive + output @ readout.T)
        output = np.tanh(hidden @ readout)
    taught = np.tanh(inputs @ drive + targets @ readout.T)
    change = (taught.T @ np.tanh(taught @ readout) - hidden.T @ output) / 2
    np.testing.assert_allclose(simulate(spec)["readout_w"][-1], readout + change, atol=1e-10)


def test_the_contrast_rises_with_gamma_from_the_loss_to_that_of_a_clamp():
    gammas = [1e-4, 0.1, 1, 10, 1e5]
    sweep = {"gamma": {"set": "energy.teacher.gamma", "values": gammas}}
    result = simulate(network(DESCENT) | {"sweep": sweep}).isel(step=0)
    hard = simulate(network(DESCENT, teacher=term("clamp", "output")))["contrast"].item()
    contrast = result["contrast"].values
    assert (np.diff([*contrast, hard]) > 0).all()
    assert contrast[0] / gammas[0] == pytest.approx(result["loss"][0].item(), rel=1e-3)
    assert contrast[-1] == pytest.approx(hard, rel=1e-3)
