"""Delayed cycles and Lagrange machines."""

import numpy as np
import pytest
from networks import last, normal, simulate, term
from scipy.integrate import solve_bvp

import clengine

P = 5
LATERAL = normal(P - 1, 3, 3) + normal(P - 1, 3, 3)[::-1].mT
DRIVE, CYCLE = normal(P - 1, 3, 1), normal(P, 1, std=1)
DELAYED = {
    "path": {"points": P},
    "groups": {"input": {"size": 1}, "x": {"size": 3, "activation": "tanh"}},
    "energy": {
        "drive": term("delayed_cyclic", "x", "input", w=DRIVE),
        "lateral": term("delayed_cyclic", "x", "x", w=LATERAL),
        "leak": term("integral_leak", "x"),
    },
    "dynamics": {"integrator": "block_descent", "duration": 6, "tolerance": 0},
    "data": {"inputs": {"input": CYCLE[None]}},
}


def test_unrolled_sweeps_are_the_motion_of_the_delay_equation():
    result = simulate(DELAYED)
    history = [np.zeros(3)] * P
    for t in range(6 * P):
        fields = [
            LATERAL[d] @ history[-1 - d] + DRIVE[d] @ CYCLE[(t - 1 - d) % P] for d in range(4)
        ]
        history.append(np.tanh(sum(fields)))
    motion = clengine.unroll(result).squeeze()
    np.testing.assert_array_equal(motion["time"], np.arange(-P, 6 * P))
    np.testing.assert_allclose(motion["x_v"], history, atol=1e-12)
    np.testing.assert_array_equal(motion["input_input"], np.tile(CYCLE[:, 0], 7))
    assert (np.diff(result["trajectory_energy"]) < 0).all()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"record.stride": 2}, "every sweep"), ({"dynamics.integrator": "newton"}, "all points")],
)
def test_unroll_refuses_what_is_no_motion(settings, reason):
    with pytest.raises(clengine.SpecError, match=reason):
        clengine.unroll(simulate(DELAYED, set=settings))


def oscillator(ends, points, dt, lagrangian, initial=0, **parameters):
    return {
        "path": {"points": points, "dt": dt, "ends": ends},
        "groups": {"x": {"size": 1, "initial": initial}},
        "energy": {"motion": term("action", "x", lagrangian=lagrangian, parameters=parameters)},
        "dynamics": {"integrator": "verlet" if ends == "initial" else "newton", "duration": 20},
    }


CONDITIONS = {
    "fixed": lambda a, b: [a[0] - 0.2, b[0] - 0.2],
    "free": lambda a, b: [a[1], b[1]],
    "fixed_start": lambda a, b: [a[0] - 0.2, b[1]],
    "periodic": lambda a, b: a - b,
    "initial": lambda a, b: [a[0] - 0.2, a[1]],
}


@pytest.mark.parametrize("ends", CONDITIONS)
def test_a_stationary_path_solves_the_euler_lagrange_equation(ends):
    # The cubic force is weak enough to leave one solution near rest.
    lagrangian = "v_dot**2 / 2 - v**4 / 400 + v * sin(pi * t + 1)"
    spec = oscillator(ends, 100 + (ends != "periodic"), 0.02, lagrangian, 0.2)
    spec["energy"]["leak"] = term("integral_leak", "x", tau=1 / 0.3)
    result = simulate(spec)
    solved = solve_bvp(
        lambda t, y: [y[1], -0.3 * y[0] - y[0] ** 3 / 100 + np.sin(np.pi * t + 1)],
        CONDITIONS[ends],
        np.linspace(0, 2, 50),
        np.zeros((2, 50)),
        tol=1e-8,
    )
    expected = solved.sol(result["point"].values)[0]
    np.testing.assert_allclose(last(result, "x_v")[:, 0], expected, atol=3e-4)


def test_verlet_keeps_the_energy_of_a_mass_that_depends_on_position():
    lagrangian = "(1 + v**2) * v_dot**2 / 2 - v**2 / 2"
    v = last(simulate(oscillator("initial", 200, 0.05, lagrangian, 1)), "x_v")[:, 0]
    middle, speed = (v[1:] + v[:-1]) / 2, np.diff(v) / 0.05
    assert v.min() < -0.99
    np.testing.assert_allclose((1 + middle**2) * speed**2 + middle**2, 1, atol=2e-3)


@pytest.mark.parametrize("coupling", [0, 0.3])
def test_verlet_divides_by_the_mass_matrix_of_the_components(coupling):
    """Only a diagonal one is solved without iteration."""
    kinetic = f"v_dot[0]**2 / 2 + v_dot[1]**2 + {coupling} * v_dot[0] * v_dot[1]"
    spec = {
        "path": {"points": 20, "dt": 0.1, "ends": "initial"},
        "groups": {"x": {"size": 1, "components": 2}},
        "energy": {"motion": term("action", "x", lagrangian=f"{kinetic} + v[0] - 2 * v[1]")},
    }
    acceleration = np.linalg.solve([[1, coupling], [coupling, 2]], [1, -2])
    expected = (0.1 * np.arange(20)[:, None]) ** 2 / 2 * acceleration
    found = clengine.Network(spec, backend="numpy").relax({}).v["x"][:, 0]
    np.testing.assert_allclose(found, expected, atol=1e-11)


def test_without_a_teacher_the_echo_retraces_the_free_motion():
    spec = oscillator("initial", 30, 0.1, "v_dot**2 / 2 - v**4 + v * cos(t)", 0.5)
    spec["energy"] |= {"bias": term("bias", "x"), "teacher": term("teacher_forcing", "x", gamma=0)}
    spec |= {"data": {"targets": {"x": np.zeros((1, 30, 1))}}}
    result = simulate(spec | {"learning": {"rule": "echo", "epochs": 0}})
    free, forced = result["x_v"].isel(time=-1).squeeze().values
    assert np.ptp(free) > 0.3
    np.testing.assert_allclose(forced, free, atol=1e-12)


@pytest.mark.parametrize(
    ("ends", "points", "waves"),
    [("fixed", 21, 0.5), ("periodic", 20, 1), ("fixed_start", 21, 0.25)],
)
def test_a_resonant_boundary_value_problem_is_reported_as_singular(ends, points, waves):
    resonant = (2 * np.sin(np.pi * waves / 20) / 0.2) ** 2
    spec = oscillator(ends, points, 0.2, "v_dot**2 / 2 - k * v**2 / 2 + v * t", k=resonant)
    sweep = {"k": {"set": "energy.motion.parameters.k", "values": [resonant, 1.01 * resonant]}}
    result = simulate(spec | {"sweep": sweep})
    assert result["status"].values.tolist() == ["singular", "done"]
    assert np.isnan(last(result, "x_v")[0, 1:-1]).all()


def test_learning_stops_with_the_reason_at_a_singular_problem(backend):
    spec = oscillator("free", 10, 0.2, "v_dot**2 / 2")  # nothing sets the mean position
    spec["energy"] |= {"bias": term("bias", "x", b=1), "teacher": term("teacher_forcing", "x")}
    spec |= {"data": {"targets": {"x": np.ones((1, 10, 1))}}, "record": {"trajectories": "none"}}
    with pytest.raises(clengine.RunError, match="singular"):
        clengine.run(spec | {"learning": {"rule": "contrastive"}}, backend=backend)


def test_newton_takes_a_path_too_long_for_a_full_hessian():
    spec = oscillator("fixed", 200_001, 0.01, "v_dot**2 / 2 + v**2 / 2 + v * sin(t)")
    result = simulate(spec | {"record": {"stride": 20}})
    inner = slice(5000, -5000)
    expected = -np.sin(result["point"].values[inner]) / 2
    np.testing.assert_allclose(last(result, "x_v")[inner, 0], expected, atol=1e-5)
