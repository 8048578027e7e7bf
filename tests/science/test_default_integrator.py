"""With no integrator named, the motion is right at any stiffness and in any units."""

import mpmath
import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from small import last, one_unit, run

from clengine.plan.integration import chebyshev

CHAIN = """
groups:
  n: {size: 4, initial: [1, 0.3, -1, 2]}
  held: {of: n, units: [0]}
energy:
  wires: {type: resistor, groups: [n, n], edges: [[0, 1], [1, 2], [2, 3]]}
data: {inputs: {held: [[1]]}}
dynamics: {duration: 40}
record: {stride: 5}
"""


def chain_exactly(tie, times):
    with mpmath.workdps(40):
        tie = mpmath.mpf(tie)
        matrix = mpmath.matrix([[1 + tie, -tie, 0], [-tie, tie + 0.5, -0.5], [0, -0.5, 0.5]])
        rates, modes = (np.array(part.tolist(), float) for part in mpmath.eigsy(matrix))
    amounts = modes.T @ (np.array([0.3, -1, 2]) - 1)
    return 1 + (modes @ (np.exp(-rates * times) * amounts[:, None])).T


@pytest.mark.parametrize(
    ("tie", "dtype", "error"),
    [(tie, "float64", 4e-6) for tie in (1, 1e2, 1e5, 1e8)] + [(1e4, "float32", 1e-4)],
)
def test_a_chain_with_one_stiff_wire_follows_its_modes(tie, dtype, error):
    """A step may be off by `rtol` times the way gone, which is 2. All together stay within two."""
    result = run(CHAIN, f"energy.wires.g=[1, {tie}, 0.5]", f"dtype={dtype}")
    expected = chain_exactly(tie, result["time"].values)
    np.testing.assert_allclose(result["n_v"][0, 0, 0, :, 1:], expected, rtol=0, atol=error)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_stiff_steps_on_the_other_backends(backend):
    settings = ["energy.wires.g=[1, 3000, 0.5]", "dynamics.duration=3", "record.stride=10"]
    result = run(CHAIN, *settings, backend=backend)
    expected = chain_exactly(3000, result["time"].values)
    np.testing.assert_allclose(result["n_v"][0, 0, 0, :, 1:], expected, rtol=0, atol=1e-6)


def test_a_stiff_nonlinear_motion_with_a_bound_agrees_with_radau():
    spec = """
groups: {x: {size: 1, initial: 2}, y: {size: 1, initial: -1, bounds: [null, 0.9]}}
energy:
  slow: {type: site, group: x, formula: (v**2 - 1)**2 / 4}
  tie: {type: pair, groups: [x, y], formula: 1e5 * (vj - sin(vi))**2 / 2}
dynamics: {duration: 5}
"""
    result = run(spec, "groups.y.bounds=null").isel(trace=0, pattern=0, phase=0)

    def velocity(time, state):
        x, y = state
        pull = 1e5 * (y - np.sin(x))
        return [x - x**3 + pull * np.cos(x), -pull]

    times = result["time"].values
    exact = solve_ivp(velocity, (0, 5), [2, -1], "Radau", times, rtol=1e-11, atol=1e-13).y
    np.testing.assert_allclose([result["x_v"][:, 0], result["y_v"][:, 0]], exact, atol=3e-6)
    held = run(spec, "groups.y.bounds=[null, 0.5]", "dynamics.duration=100")
    assert last(held, "y_v") == 0.5
    assert velocity(0, [*last(held, "x_v"), 0.5])[0] == pytest.approx(0, abs=1e-7)


def test_stiff_steps_follow_a_stiffness_that_sets_in_late():
    """An estimate of the fastest rate serves several steps, and this one is then far too low."""
    spec = """
groups: {x: {size: 1, initial: 0}, y: {size: 1, initial: 1}}
energy:
  slow: {type: site, group: x, formula: -v}
  tie: {type: pair, groups: [x, y], formula: 1e4 * (1 + (vi / 3)**20) * (vj - vi)**2 / 2}
dynamics: {duration: 7, tolerance: 0}
"""
    result = run(spec).isel(trace=0, pattern=0, phase=0)

    def velocity(time, state):
        x, y = state
        pull = 1e4 * (1 + (x / 3) ** 20) * (y - x)
        return [1 + pull - 1e5 / 3 * (x / 3) ** 19 * (y - x) ** 2, -pull]

    exact = solve_ivp(velocity, (0, 7), [0, 1], "Radau", result["time"], rtol=1e-10, atol=1e-12).y
    np.testing.assert_allclose([result["x_v"][:, 0], result["y_v"][:, 0]], exact, atol=3e-6)


@pytest.mark.parametrize("stages", [chebyshev.FEWEST_STAGES, 9, 12, 30, 200, 5000])
def test_any_number_of_chebyshev_stages_has_one_error_and_the_stated_reach(stages):
    def third_order_and_reach(s):
        with mpmath.workdps(40):
            w0 = mpmath.cosh(mpmath.mpf(chebyshev.damping(s)) / s)
            _, *t = mpmath.diffs(lambda w: mpmath.cosh(s * mpmath.acosh(w)), w0, 3)
            return float(t[2] * t[0] / t[1] ** 2), float((1 + w0) * t[1] / t[0])

    third_order, reach = third_order_and_reach(stages)
    assert third_order == pytest.approx(third_order_and_reach(10**5)[0], abs=0.01 / stages**2)
    assert reach >= chebyshev.REACH * stages**2 - chebyshev.SHORTFALL


@pytest.mark.parametrize(("length", "rate"), [(1e-9, 1), (1e9, 1), (1, 1e-9), (1, 1e9)])
def test_units_do_not_matter(length, rate):
    grid = f"dynamics={{integrator: {{dt: {0.5 / rate}}}, duration: {40 / rate}}}"
    result = run(one_unit(f"{rate} * (v - {length})**2 / 2", 0), grid)
    expected = 1 - np.exp(-rate * result["time"])
    np.testing.assert_allclose(result["x_v"].values.ravel() / length, expected, atol=1e-6)
    assert result["trajectory_unconverged"] == 0


def test_a_small_group_beside_a_large_one_keeps_its_own_precision():
    spec = """
groups: {large: {size: 1, initial: 1}, small: {size: 1, initial: 1e-6}}
energy:
  slow: {type: site, group: large, formula: v**2 / 20}
  fast: {type: site, group: small, formula: 2 * v**2}
dynamics: {duration: 3}
"""
    result = run(spec)
    expected = np.exp(-4 * result["time"])
    np.testing.assert_allclose(1e6 * result["small_v"].values.ravel(), expected, atol=1e-6)


def test_many_oscillators_lock():
    spec = """
groups: {x: {size: 60, initial: {type: normal, std: 0.4}}}
energy: {links: {type: cosine_oscillator, groups: [x, x], w: 2}}
"""
    assert last(run(spec), "trajectory_energy") == pytest.approx(-2 * 60 * 59 / 2, abs=1e-9)


def test_the_steps_do_not_depend_on_what_is_recorded(backend):
    spec = CHAIN + "\n"
    fine, coarse = (run(spec, f"record.stride={n}", backend=backend) for n in (3, 150))
    np.testing.assert_array_equal(fine["n_v"].sel(time=coarse["time"]), coarse["n_v"])


def test_an_ordinary_relaxation_needs_fewer_forces_than_rk4(monkeypatch):
    from clengine.backend.program import Program

    calls, assign = [], Program.assign

    def counting(program, statement, grid):
        action = assign(program, statement, grid)
        is_force = statement.target.buffer.name.startswith("stage")
        return (lambda state: calls.append(1) or action(state)) if is_force else action

    monkeypatch.setattr(Program, "assign", counting)
    counts = {}
    for name in ("auto", "rk4"):
        calls.clear()
        settings = f"dynamics.integrator={name}", "record.stride=1000"
        run(one_unit("(v**2 - 1)**2 / 4", 0.3), *settings, backend="numpy")
        counts[name] = len(calls)
    assert 0 < counts["auto"] < counts["rk4"]


@pytest.mark.parametrize("integrator", ["auto", "tsit5", "scipy"])
def test_a_unit_leaves_its_bound_on_time(integrator):
    """b is pressed against 0 until a / 2 falls to 0.5, at the time log(4)."""
    spec = """
groups: {a: {size: 1, initial: 4}, b: {size: 1, bounds: [null, 0]}}
energy:
  leak: {type: integral_leak, group: [a, b]}
  pull: {type: pair, groups: [a, b], formula: -vi * vj / 2}
  bias: {type: bias, group: b, b: -0.5}
dynamics: {duration: 3, tolerance: 0}
"""
    result = run(spec, f"dynamics.integrator={{type: {integrator}, dt: 1}}")

    def velocity(time, state):
        return [state[1] / 2 - state[0], state[0] / 2 - 0.5 - state[1]]

    exact = solve_ivp(velocity, (np.log(4), 3), [1, 0], t_eval=[2, 3], rtol=1e-12, atol=1e-14).y
    np.testing.assert_allclose(result["b_v"].values.ravel(), [0, 0, *exact[1]], atol=2e-5)


@pytest.mark.parametrize("stiffness", [1, 30, 1000])
def test_thermal_noise_has_the_variance_of_equilibrium(stiffness):
    """The standard error is 1%."""
    settings = "groups.x.size=20000", "record.stride=1000", "dynamics.temperature=0.5"
    duration = f"dynamics.duration={max(5 / stiffness, 0.1)}"
    result = run(one_unit(f"{stiffness} * v**2 / 2", 0), *settings, duration)
    assert last(result, "x_v").var() * stiffness / 0.5 == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("integrator", ["auto", "{type: euler, dt: 0.004}"])
@pytest.mark.parametrize(("bounds", "force"), [([0, 1], 2), ([0, "null"], -3), ([0, 0.01], 50)])
def test_walls_reflect_thermal_noise(integrator, bounds, force):
    low, high = bounds
    settings = "groups.x.size=20000", f"groups.x.bounds=[{low}, {high}]", "record.stride=10000"
    dynamics = f"dynamics={{integrator: {integrator}, temperature: 1, duration: 4}}"
    ends = last(run(one_unit(f"-({force}) * v", 0.005), *settings, dynamics), "x_v")
    high = np.inf if high == "null" else high
    mass, first = (quad(lambda v, k=k: v**k * np.exp(force * v), low, high)[0] for k in (0, 1))
    assert ends.mean() == pytest.approx(first / mass, rel=0.05 if high > 0.1 else 0.1)
    assert low < ends.min() and ends.max() < high


@pytest.mark.parametrize("integrator", ["auto", "euler", "rk4"])
@pytest.mark.parametrize("temperature", [1e-8, 1e-3, 1])
@pytest.mark.parametrize(("bounds", "force"), [("[0, null]", -3), ("[-50, 0]", 3)])
def test_the_layer_at_a_wall_is_right_with_coarse_steps(integrator, temperature, bounds, force):
    """Its mean height is T / force, with a standard error of 0.7%."""
    settings = "groups.x.size=20000", f"groups.x.bounds={bounds}", "record.stride=10000"
    dynamics = f"dynamics={{integrator: {integrator}, temperature: {temperature}, duration: 6}}"
    ends = last(run(one_unit(f"-({force}) * v", 0), *settings, dynamics), "x_v")
    assert ends.mean() == pytest.approx(-temperature / force, rel=0.03)


@pytest.mark.parametrize("backend", ["numba", "jax"])
@pytest.mark.thorough("jax")
def test_a_state_slides_along_a_kink(backend, caplog):
    """The pair closes up by the time 0.4, and from there moves as one."""
    spec = """
groups: {a: {size: 1, initial: 1.4}, b: {size: 1, initial: 0.6}}
energy:
  tie: {type: pair, groups: [a, b], formula: abs(vi - vj)}
  leak: {type: site, group: [a, b], formula: v**2 / 2}
dynamics: {duration: 1}
"""
    result = run(spec, backend=backend).squeeze()
    mean, half_gap = np.exp(-result["time"]), np.maximum(1.4 * np.exp(-result["time"]) - 1, 0)
    np.testing.assert_allclose(result["a_v"], mean + half_gap, atol=2e-3)
    np.testing.assert_allclose(result["b_v"], mean - half_gap, atol=2e-3)
    assert not caplog.text


def test_a_penalty_on_the_absolute_value_gives_the_soft_threshold():
    spec = """
groups: {x: {size: 4, initial: [1, -2, -1, 0]}}
energy:
  fit: {type: site, group: x, formula: abs(v) + (v - y)**2 / 2, parameters: {y: [0.5, 3, -0.2, -2]}}
"""
    np.testing.assert_allclose(last(run(spec), "x_v"), [0, 2, 0, -1], atol=4e-3)
