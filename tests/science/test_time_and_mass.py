"""Forces that depend on `t`, and groups with a mass, against closed forms and SciPy."""

import numpy as np
import pytest
from networks import SPECS
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import clengine
from clengine import Network, SpecError
from clengine.running.simulation import Simulation
from clengine_builtin.integrators import SciPy

MASSES, START = np.array([0.5, 1.0, 2.0]), np.array([0.3, -1.0, 2.0])
DRIVEN = {
    "groups": {
        "x": {"size": 3, "initial": START, "mass": MASSES, "mobility": "2 + sin(u)"},
        "y": {"size": 1},
    },
    "fields": {"pump": "cos(2 * t)"},
    "energy": {
        "well": {"type": "site", "group": "x", "formula": "-cos(v - t) + v * pump"},
        "link": {"type": "pair", "groups": ["x", "y"], "formula": "(1 + t) * (vi - vj)**2 / 8"},
    },
    "dynamics": {"duration": 2},
}


def exact(times):
    def rates(t, state):
        x, speed, y = state[:3], state[3:6], state[6]
        pull = (1 + t) * (x - y) / 4
        force = -np.sin(x - t) - np.cos(2 * t) - pull
        return [*speed, *((force - speed / (2 + np.sin(x))) / MASSES), pull.sum()]

    start = [*START, 0, 0, 0, 0]
    return solve_ivp(rates, (0, times[-1]), start, t_eval=times, rtol=1e-12, atol=1e-12).y.T


def one_unit(force, **group):
    return {
        "groups": {"x": {"size": 1, **group}},
        "energy": {"push": {"type": "site", "group": "x", "force": force}},
    }


def motion(spec, backend="numba", **dynamics):
    result = clengine.run(spec | {"dynamics": dynamics}, backend=backend).squeeze()
    return result.time.values, result


@pytest.mark.parametrize(
    ("integrator", "backend", "error"),
    [
        ({"type": "rk4", "dt": 0.02}, "numba", 1e-7),
        ({"type": "rk4", "dt": 0.02}, "jax", 1e-7),
        ({"type": "heun", "dt": 0.02}, "numpy", 2e-3),
        ({"type": "auto", "dt": 0.5}, "numba", 1e-4),
        ({"type": "scipy", "dt": 0.5}, "numpy", 1e-4),
    ],
)
def test_a_driven_motion_with_inertia_is_scipys(integrator, backend, error):
    times, result = motion(DRIVEN, backend, integrator=integrator, duration=2)
    x, y = np.split(exact(times)[:, [0, 1, 2, 6]], [3], axis=1)
    assert_allclose(result.x_v, x, atol=error)
    t = times[:, None]
    energy = -np.cos(x - t) + x * np.cos(2 * t) + (1 + t) * (x - y) ** 2 / 8
    assert_allclose(result.trajectory_energy, energy.sum(axis=1), atol=10 * error)


def test_scipy_starts_anew_only_when_a_mass_has_hit_a_wall(monkeypatch):
    """One unit falls onto the floor and stays. The other is still falling at the end."""
    starts, follow = [], SciPy.follow
    monkeypatch.setattr(SciPy, "follow", lambda *given: starts.append(1) or follow(*given))
    spec = {
        "groups": {"x": {"size": 2, "initial": [0.2, 9], "mass": 1, "bounds": [0, None]}},
        "energy": {"gravity": {"type": "site", "group": "x", "formula": "v"}},
        "dynamics": {"integrator": {"type": "scipy", "method": "LSODA"}, "duration": 3},
    }
    end = Network(spec, backend="numpy").relax({}, duration=3).v["x"]
    assert_allclose(end, [0, 9 - (3 - 1 + np.exp(-3))], atol=1e-5)
    assert len(starts) == 2


@pytest.mark.parametrize("integrator", ["auto", "rk4"])
def test_chunks_change_no_bit(integrator, monkeypatch):
    spec = DRIVEN | {"groups": DRIVEN["groups"] | {"y": {"size": 1, "mass": 1, "bounds": [0, 0.1]}}}
    runs = []
    for length in (1, 1000):
        monkeypatch.setattr(Simulation, "next_length", lambda *_, length=length: length)
        runs.append(motion(spec, integrator=integrator, duration=3)[1])
    for name in ("x_u", "y_u", "trajectory_energy", "trajectory_residual"):
        assert_array_equal(runs[0][name], runs[1][name])
    assert runs[0].y_u.max() == 0.1


@pytest.mark.parametrize("integrator", ["auto", "rk4"])
def test_a_late_pulse_is_not_missed_and_rest_after_it_counts_as_settled(integrator):
    spec = one_unit("(t > 20) * (t < 20.5) - v")
    integrator = {"type": integrator, "dt": 0.01}
    times, result = motion(spec, integrator=integrator, duration=60)
    assert result.x_v.max() == pytest.approx(1 - np.exp(-0.5), abs=3e-3)
    assert not result.x_v[times < 19.99].any() and result.trajectory_unconverged == 0


@pytest.mark.parametrize("integrator", ["auto", "rk4", "block_descent"])
def test_a_drive_that_pauses_at_the_end_has_not_settled(integrator):
    _, result = motion(one_unit("50 * (min(t, 97) - v) * (t < 98) / 10"), integrator=integrator)
    assert result.trajectory_residual < 1e-8 and result.trajectory_unconverged == 1


@pytest.mark.parametrize("solver", ["block_descent", "newton"])
def test_a_solver_follows_the_balance_at_each_sweep(solver):
    spec = {
        "groups": {"x": {"size": 1}},
        "fields": {"gap": "x - max(t - 2, 0)"},
        "energy": {"well": {"type": "site", "group": "x", "formula": "(v - max(t - 2, 0))**2"}},
        "record": {"observe": ["gap"]},
    }
    _, result = motion(spec, "numpy", integrator=solver, duration=5)
    assert_allclose(result.x_v, [0, 0, 0, 1, 2, 3], atol=1e-12)
    assert_allclose(result.gap_v, 0, atol=1e-12)


def test_on_a_path_t_is_the_time_along_it():
    spec = one_unit("t + ramp - v") | {"path": {"points": 4, "dt": 0.5}, "fields": {"ramp": "t**2"}}
    _, result = motion(spec, "numpy", integrator="block_descent", duration=2)
    assert_allclose(result.x_v[-1], result.point + result.point**2)


def test_a_parameter_may_still_be_called_t():
    spec = one_unit("t - v")
    spec["energy"]["push"]["parameters"] = {"t": 3}
    assert motion(spec, "numpy", integrator="block_descent")[1].x_v[-1] == 3


@pytest.mark.parametrize("integrator", ["auto", {"type": "rk4", "dt": 0.005}])
def test_a_fast_oscillation_is_no_unstable_step_and_ends_at_rest(integrator):
    times, result = motion(
        one_unit("-900 * v", mass=1, mobility=2, initial=1), integrator=integrator, duration=150
    )
    w = np.sqrt(900 - 1 / 16)
    expected = np.exp(-times / 4) * (np.cos(w * times) + np.sin(w * times) / (4 * w))
    assert_allclose(result.x_v, expected, atol=2e-3)
    assert result.trajectory_unconverged == 0


def test_a_stiff_force_and_a_spiral_both_come_to_rest():
    turn = {"type": "directed_coupling", "groups": ["x", "x"], "w": [[0, 30], [-30, 0]]}
    spiral = one_unit("-v / 4", size=2, initial=[1, 0])
    spiral["energy"]["turn"] = turn
    stiff = one_unit("k * (1 - v)", size=2)
    stiff["energy"]["push"]["parameters"] = {"k": [1, 1e7]}
    for spec, end in ((spiral, 0), (stiff, 1)):
        _, result = motion(spec, duration=240)
        assert_allclose(result.x_v[-1], end, atol=1e-7)
        assert result.trajectory_unconverged == 0


def test_an_unstable_step_is_still_found():
    with pytest.raises(clengine.RunError, match=r"dt = 0\.1"):
        motion(one_unit("-900 * v", mass=1, initial=1), integrator="rk4", duration=5)


@pytest.mark.parametrize(("integrator", "error"), [("auto", 3e-4), ("rk4", 2e-2)])
def test_a_bound_takes_the_speed_of_a_unit_that_hits_it(integrator, error):
    """Without friction, `1 - cos(t)` reaches the wall at full speed, and goes on from rest."""
    spec = one_unit("1 - v", mass=1, mobility=1e12, bounds=[None, 1.5])
    times, result = motion(spec, integrator={"type": integrator, "dt": 0.01}, duration=6)
    hit = np.arccos(-0.5)
    expected = np.where(times < hit, 1 - np.cos(times), 1 + np.cos(times - hit) / 2)
    assert_allclose(result.x_v, expected, atol=error)


def test_under_thermal_noise_a_mass_keeps_boltzmanns_distribution():
    spec = one_unit("-v", size=4000, mass=2, mobility=0.8, bounds=[0, None])
    spec["record"] = {"stride": 1000}
    _, result = motion(spec, integrator={"type": "heun", "dt": 0.02}, temperature=0.5, duration=40)
    assert result.x_v[-1].mean() == pytest.approx(np.sqrt(1 / np.pi), abs=0.025)
    assert (result.x_v[-1] ** 2).mean() == pytest.approx(0.5, abs=0.04)


FALLING = {
    "groups": {"x": {"size": 1, "mass": 1, "mobility": 1e15}},
    "fields": {"late": "x + t"},
    "energy": {
        "gravity": {"type": "bias", "group": "x", "b": {"init": 1, "learn": False}},
        "log": {
            "type": "site",
            "group": "x",
            "formula": "1e-300 * w * v",
            "parameters": {"w": {"learn": True, "update": "positive(late) - w"}},
        },
        "teacher": {"type": "teacher_forcing", "group": "x", "gamma": 1e-300},
    },
    "dynamics": {"integrator": {"type": "rk4", "dt": 0.5}, "duration": 2},
    "data": {"targets": {"x": [[0], [0]]}},
    "learning": {
        "rule": {"type": "equilibrium_propagation", "variant": "positive", "duration": 1},
        "optimizer": {"rate": 1},
        "epochs": 2,
        "batch": 2,
    },
    "record": {"weights": 1, "trajectories": "none"},
}


@pytest.mark.parametrize(
    ("settings", "fallen_for"),
    [
        ({}, [3, 3]),
        ({"learning.reset": "previous"}, [3, 6]),
        ({"learning.reset": "pattern"}, [3, 5]),
        ({"learning.reset": "each_phase"}, [3, 4]),
        ({"learning.rule": {"type": "continual_propagation", "duration": 1}}, [3, 3]),
    ],
)
def test_a_phase_that_starts_from_another_keeps_its_speed_but_not_its_time(settings, fallen_for):
    result = clengine.run(FALLING, set=settings, backend="numpy")
    assert_allclose(result.log_w[1:].squeeze(), np.square(fallen_for) / 2 + 1)


def test_a_run_that_is_taken_up_again_has_kept_the_speed(tmp_path):
    settings = {"learning.reset": "previous", "learning.epochs": 4}
    whole = clengine.run(FALLING, set=settings, backend="numpy")
    options = {"output": tmp_path / "falling.nc", "backend": "numpy"}
    clengine.run(FALLING, set=settings | {"learning.epochs": 2}, **options)
    again = clengine.run(FALLING, set=settings, resume=True, **options)
    assert_array_equal(again.log_w, whole.log_w)
    assert again.log_w[-1].item() == pytest.approx(12**2 / 2 + 1)


def test_a_lagged_ring_locks_to_a_drive_within_its_strength_of_its_own_frequency():
    v = clengine.run(SPECS / "locking.yaml").ring_v.squeeze()
    turning = (v.sel(time=400) - v.sel(time=300)) / 100
    detuning = v.frequency - (1 - 2 * 0.5 * np.sin(0.3))
    assert_allclose(turning.sel(h=0) - (v.frequency - detuning), 0, atol=1e-6)
    is_locked = (abs(turning.sel(h=0.2) - v.frequency) < 1e-6).all("ring")
    assert_array_equal(is_locked, abs(detuning) < 0.2)
    trailing = np.sin(v.frequency * 400 - v.sel(time=400, h=0.2)) - detuning / 0.2
    assert_allclose(trailing.sel(frequency=is_locked), 0, atol=1e-5)


def test_a_live_state_keeps_its_speed_and_a_measured_one_is_at_rest():
    net = Network(FALLING, backend="numpy")
    free = net.relax({})
    positive = net.relax({}, {"x": [0]}, beta=0.1, start=free)
    assert positive.v["x"] == pytest.approx(4.5)
    assert net.relax({}, start=net.state({"x": free.v["x"]})).v["x"] == pytest.approx(4)
    net.update(free=free, positive=positive)
    assert net.parameters["log_w"] == pytest.approx(5.5)


def test_a_continuous_rule_carries_the_speed_from_period_to_period():
    rule = {"type": "oscillating", "period": 2, "window": 1}
    settings = {"learning.rule": rule, "learning.batch": 1, "energy.log.parameters.w.update": None}
    result = clengine.run(FALLING, set=settings | {"record.trajectories": 1}, backend="numpy")
    assert_allclose(result.x_v.squeeze(), result.motion**2 / 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"groups.x.mass": -1}, "mass.*must be above 0"),
        ({"groups.x.mass": [1, 0, 1]}, "mass.*must be above 0"),
        ({"groups.x.mass": [1, 1]}, r"mass.*expected shape \(3,\)"),
        ({"groups.x.mobility": 0}, "mobility.*friction"),
        ({"dynamics.integrator": "newton"}, "mass.*ignored, as newton follows no flow"),
        ({"dynamics.flow": "rate"}, "mass.*needs a flow of u"),
        ({"groups.part": {"of": "x", "units": [0], "mass": 1}}, "mass.*a subset shares this"),
    ],
)
def test_a_mass_without_a_meaning_is_refused(settings, message):
    with pytest.raises(SpecError, match=message):
        clengine.check(DRIVEN, set=settings)
