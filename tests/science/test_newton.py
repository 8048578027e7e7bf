"""`newton` finds minima: it leaves saddles, keeps bounds, and leaves zero modes alone."""

import math
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import lsq_linear, minimize
from small import failure, last, network, one_unit, run

import clengine
from clengine.plan.ir.statements import buffers
from clengine.plan.routines.routine import plan
from clengine.spec import yaml_text

NEWTON = "dynamics={integrator: newton, duration: 60}"
STRUT = """
groups:
  nodes: {size: 3, components: 2}
  ends: {of: nodes, units: [0, 2]}
energy: {bars: {type: spring, groups: [nodes, nodes], edges: [[0, 1], [1, 2]], length: 1}}
data: {inputs: {ends: [[[0, 0], [1.6, 0]]]}}
"""


def lattice(side, extra=""):
    return f"""
seed: 3
groups:
  n: {{size: {side**2}, initial: {{type: uniform}}}}
  {extra}
energy:
  wires:
    type: resistor
    groups: [n, n]
    edges: {{type: lattice, shape: [{side}, {side}]}}
    g: {{type: uniform, low: 0.5, high: 2}}
"""


@pytest.mark.parametrize("backend", ["numpy", "numba", "jax"])
@pytest.mark.parametrize("height", [0.1, -1e-3, 0])
@pytest.mark.thorough("jax")
def test_a_strut_buckles(height, backend):
    start = f"groups.nodes.initial=[[0, 0], [0.8, {height}], [1.6, 0]]"
    result = run(STRUT, NEWTON, start, backend=backend)
    x, y = last(result, "nodes_v")[2:4]
    assert (x, abs(y)) == pytest.approx((0.8, 0.6), abs=1e-9) and y * height >= 0
    assert result["trajectory_unconverged"] == 0


@pytest.mark.parametrize("integrator", ["newton", "block_descent"])
@pytest.mark.parametrize("size", [1, 40])
def test_units_leave_their_hilltops(size, integrator):
    dynamics = f"dynamics={{integrator: {integrator}, duration: 100}}"
    result = run(one_unit("(v**2 - 4)**2", 0), dynamics, f"groups.x.size={size}")
    np.testing.assert_allclose(abs(last(result, "x_v")), 2)


def test_a_hilltop_at_a_bound_is_left_inward():
    for bounds, end in (("[0, null]", 2), ("[null, 0]", -2)):
        result = run(one_unit("(v**2 - 4)**2", 0), NEWTON, f"groups.x.bounds={bounds}")
        assert last(result, "x_v") == pytest.approx(end)


def test_a_step_that_would_overshoot_is_shortened():
    result = run(one_unit("sqrt(1 + (v - 1)**2)", 8), NEWTON)
    assert last(result, "x_v") == pytest.approx(1, abs=1e-10)
    assert (np.diff(result["trajectory_energy"].values.ravel()) <= 0).all()


@pytest.mark.parametrize("side", [4, 14])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_floating_network_keeps_its_mean(side, dtype, backend):
    result = run(lattice(side), NEWTON, f"dtype={dtype}", backend=backend)
    mean = float(result["n_v"].isel(time=0).mean())
    np.testing.assert_allclose(last(result, "n_v"), mean, atol=1e-9 if dtype == "float64" else 1e-4)
    assert result["trajectory_unconverged"] == 0


def test_a_force_along_a_zero_mode_has_no_solution():
    message, result = failure(lattice(3), NEWTON, "energy.push={type: bias, group: n, b: 0.01}")
    assert result["status"] == "singular" and "all units of 'n' would drift" in message


LOOSE = """
groups:
  n: {size: 5, components: 2, initial: [[0, 0], [0, -1], [5, 0], [6.3, 0.1], [5.4, 0.7]]}
  hook: {of: n, units: [0]}
energy:
  bars: {type: spring, groups: [n, n], edges: [[0, 1], [2, 3], [3, 4], [2, 4]]}
  weight: {type: site, group: n, formula: "v[1] / 10"}
data: {inputs: {hook: [[[0, 0]]]}}
"""


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_body_that_falls_for_ever_is_named(dtype):
    """Far enough away, rounding would hide its weight."""
    message, result = failure(LOOSE, NEWTON, f"dtype={dtype}", backend="numpy")
    assert result["status"] == "singular" and "the units 2, 3, 4 of 'n' would drift" in message


def test_a_live_network_and_a_learning_one_name_what_drifts():
    spec = {
        "groups": {"n": {"size": 4}, "out": {"of": "n", "units": [1]}},
        "energy": {
            "wires": {"type": "resistor", "groups": ["n", "n"], "edges": [[0, 1], [2, 3]]},
            "push": {"type": "bias", "group": "n", "b": [1, -1, 0, 1]},
        },
        "data": {"targets": {"out": [[1]]}},
        "learning": {"rule": "coupled_learning"},
    }
    with pytest.raises(clengine.RunError, match="the units 2, 3 of 'n' would drift"):
        clengine.Network(spec, set=[NEWTON], backend="numpy").relax({})
    with pytest.raises(clengine.RunError, match=r"phase 'free': .* the units 2, 3 of 'n' would"):
        clengine.run(spec, set=[NEWTON], backend="numpy")


def test_a_free_triangle_keeps_its_centre():
    spec = """
groups: {n: {size: 3, components: 2, initial: [[5, 0], [6.3, 0.1], [5.4, 0.7]]}}
energy: {bars: {type: spring, groups: [n, n], edges: [[0, 1], [1, 2], [0, 2]]}}
"""
    result = run(spec, NEWTON)
    ends = last(result, "n_v").reshape(3, 2)
    np.testing.assert_allclose(np.linalg.norm(ends - np.roll(ends, 1, 0), axis=1), 1)
    np.testing.assert_allclose(ends.mean(axis=0), [16.7 / 3, 0.8 / 3], atol=1e-6)
    assert result["trajectory_unconverged"] == 0


@pytest.mark.parametrize("side", [4, 14])
def test_diodes_agree_with_bounded_least_squares(side, backend):
    size = side**2
    diodes = f"ends: {{of: n, units: [0, {size - 1}]}}\n  low: {{of: n, units: '1:{size - 1}:3'}}"
    settings = "data.inputs.ends=[[2, -2]]", "groups.low.bounds=[-0.3, 0.2]"
    result = run(lattice(side, diodes), NEWTON, *settings, backend=backend)
    i, j, g = (result[f"wires_{key}"].values for key in "ijg")
    drops = np.sqrt(g)[:, None] * (np.eye(size)[i] - np.eye(size)[j])
    has_diode = np.arange(size - 2) % 3 == 0
    bounds = np.where(has_diode, -0.3, -np.inf), np.where(has_diode, 0.2, np.inf)
    exact = lsq_linear(drops[:, 1:-1], -drops[:, [0, -1]] @ [2, -2], bounds, "bvls", 1e-14).x
    np.testing.assert_allclose(last(result, "n_v")[1:-1], exact, atol=1e-9)
    assert np.isin(exact, [-0.3, 0.2]).any() and result["trajectory_unconverged"] == 0


def test_a_large_lattice_leaks_through_hundreds_of_diodes():
    feed = "energy.feed={type: bias, group: n, b: {type: normal, std: 0.02}}"
    net = network(lattice(100), NEWTON, feed, "groups.n.bounds=[-0.1, 0.1]", "groups.n.initial=0")
    state, result = net.relax({}), net.result()
    v, (i, j, g) = state.v["n"], (result[f"wires_{key}"].values for key in "ijg")
    current = g * (v[i] - v[j])
    inflow = (
        net.parameters["feed_b"] + np.bincount(j, current, 10**4) - np.bincount(i, current, 10**4)
    )
    np.testing.assert_allclose(np.clip(v + inflow, -0.1, 0.1), v, atol=1e-12)
    assert (abs(v) == 0.1).sum() > 200 and not state.unconverged


def test_no_array_of_a_line_search_has_an_entry_for_each_unit_and_edge():
    spec = yaml_text.read(lattice(30), str, Path.cwd())
    system = clengine.check(spec, set=[NEWTON, "groups.n.bounds=[0, 1]"]).job.cohorts[0].system
    assert max(math.prod(each.shape) for each in buffers(plan(system, "replay").body)) < 30**3


def test_an_unpinned_periodic_box_keeps_its_centre():
    spec = """
groups: {n: {size: 100, components: 2}}
fields:
  bond:
    type: difference
    of: n
    period: 10
    edges: {type: lattice, shape: [10, 10], periodic: true}
energy: {bars: {type: site, group: bond, formula: (norm(v) - 0.8)**2}}
"""
    grid = np.column_stack(np.divmod(np.arange(100), 10))
    noise = np.random.default_rng(0).normal(0, 0.1, grid.shape)
    state = network(spec, NEWTON, backend="numpy").relax({}, start={"n": grid + noise})
    np.testing.assert_allclose(state.v["n"], grid + noise.mean(axis=0), atol=1e-9)
    assert not state.unconverged


@pytest.mark.parametrize("has_leak", [True, False])
def test_clipped_units_reach_the_constrained_minimum(has_leak):
    random = np.random.default_rng(1)
    w, b = np.triu(random.normal(0, 0.2, (8, 8)), 1), random.normal(0.5, 1, 8)
    w += w.T
    spring = "type: integral_leak" if has_leak else "type: site, formula: v**2 / 2"
    spec = f"""
groups: {{x: {{size: 8, activation: hard_sigmoid, initial: {{type: normal}}}}}}
energy:
  links: {{type: quadratic_coupling, groups: [x, x], w: {w.tolist()}}}
  bias: {{type: bias, group: x, b: {b.tolist()}}}
  spring: {{{spring}, group: x}}
"""
    exact = minimize(
        lambda v: (v @ v / 2 - v @ w @ v / 2 - b @ v, v - w @ v - b),
        np.zeros(8),
        jac=True,
        bounds=[(0, 1)] * 8,
        tol=1e-15,
    ).x
    np.testing.assert_allclose(last(run(spec, NEWTON), "x_v"), exact, atol=1e-7)


def test_an_action_cannot_have_bounds():
    spec = """
groups: {x: {size: 1, bounds: [0, 1]}}
energy: {mass: {type: action, group: x, lagrangian: v_dot**2 / 2 - v**2 / 2}}
path: {points: 5, ends: fixed}
"""
    with pytest.raises(Exception, match="with an action, newton cannot keep bounds"):
        run(spec, NEWTON)
