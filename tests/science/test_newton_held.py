"""Held fields are exact constraints under `newton`."""

import numpy as np
import pytest
import small
from scipy.optimize import minimize
from small import failure, last, run

import clengine
from clengine.backend import matrices, sparse
from clengine.backend.chain import composed

NEWTON = "dynamics={integrator: newton, duration: 60}"


def network(text, *settings, backend="numpy"):
    return small.network(text, NEWTON, *settings, backend=backend)


def batteries(side, edges="[[0, 5], [5, 10], [3, 12]]"):
    return f"""
groups:
  n: {{size: {side**2}, initial: {{type: uniform}}}}
fields:
  battery: {{type: difference, of: n, edges: {edges}}}
  level: mean(n)
energy:
  wires:
    type: resistor
    groups: [n, n]
    edges: {{type: lattice, shape: [{side}, {side}]}}
    g: {{type: uniform, low: 0.5, high: 2}}
"""


def differences(size, edges):
    i, j = np.transpose(edges)
    return np.eye(size)[i] - np.eye(size)[j]


def laplacian(net, size):
    result = net.result()
    drops = differences(size, np.transpose([result["wires_i"], result["wires_j"]]))
    return drops.T @ (net.parameters["wires_g"][:, None] * drops)


def constrained(matrix, rows, values):
    """The state and the multipliers."""
    whole = np.block([[matrix, rows.T], [rows, np.zeros((len(rows),) * 2)]])
    return np.split(np.linalg.solve(whole, np.r_[np.zeros(len(matrix)), values]), [len(matrix)])


@pytest.mark.parametrize(("side", "backend"), [(4, "jax"), (14, "numba")])
@pytest.mark.thorough("jax")
def test_batteries_in_a_floating_network(side, backend):
    net = network(batteries(side), backend=backend)
    matrix, rows = laplacian(net, side**2), differences(side**2, [[0, 5], [5, 10], [3, 12]])
    rows = np.vstack([rows, np.full(side**2, side**-2)])
    volts = np.array([[1, -0.5, 2], [0, 0.3, 0]])
    state = net.relax({"battery": volts}, start={"n": 0.7}, duration=1)
    for row, each in enumerate(volts):
        v, multipliers = constrained(matrix, rows, [*each, 0.7])
        np.testing.assert_allclose(state.v["n"][row], v, atol=1e-9)
        np.testing.assert_allclose(state.force["battery"][row], multipliers[:3], atol=1e-9)
    np.testing.assert_allclose(state.force["n"], 0, atol=1e-9)


def test_a_mask_holds_some_entries_and_a_mean_holds_all_units():
    net = network(batteries(14))
    rows = np.vstack([differences(196, [[0, 5], [3, 12]]), np.full(196, 1 / 196)])
    state = net.relax({"battery": np.ma.masked_invalid([1, np.nan, 2]), "level": 3})
    v, _ = constrained(laplacian(net, 196), rows, [1, 2, 3])
    np.testing.assert_allclose(state.v["n"], v, atol=1e-9)
    assert state.v["battery"][1] == pytest.approx(v[5] - v[10]) and not state.unconverged


def test_a_held_mean_leaves_the_matrix_sparse():
    size = 200
    entries = np.array([np.arange(size), np.arange(size), np.ones(size)])
    of_mean = np.array([np.full(size, size + 1), np.arange(size), np.full(size, 1 / size)])
    matrix, gradients = composed(entries, np.c_[of_mean, [size, size + 1, 1]], size, 1)
    assert matrix.nnz == size
    np.testing.assert_allclose(matrices.dense(gradients), 1 / size)


PENDULUM = """
groups:
  n: {size: 3, components: 2, initial: [[0, 0], [0.3, 1], [1, 2]]}
  pivot: {of: n, units: [0]}
fields:
  rod: {type: difference, of: n, edges: [[0, 1], [1, 2]]}
  length: norm(rod)
energy: {weight: {type: site, group: n, formula: "v[1] - 0.5 * v[0]"}}
"""


@pytest.mark.parametrize("start", [[[0, 0], [0.3, 1], [1, 2]], [[0, 0], [-1, 2], [-3, 6]]])
def test_rigid_rods_hang_along_their_load(start):
    """The second start is upside down, and in balance."""
    state = network(PENDULUM).relax({"pivot": 0, "length": [5**0.5, 20**0.5]}, start={"n": start})
    np.testing.assert_allclose(state.v["n"], [[0, 0], [1, -2], [3, -6]], atol=1e-9)
    np.testing.assert_allclose(state.force["length"], 1.25**0.5 * np.array([2, 1]))
    np.testing.assert_allclose(state.force["pivot"], [[1.5, -3]])
    assert not state.unconverged


def test_bounds_and_held_fields_are_kept_together():
    net = network(batteries(4), "groups.n.bounds=[0, 1]")
    matrix, rows = laplacian(net, 16), differences(16, [[0, 5], [5, 10], [3, 12]])
    rows = np.vstack([rows, np.full(16, 1 / 16)])
    for start, values in ((0, [0.5, 0.3, -0.9, 0.2]), (1, [-0.2, 0.9, 0.1, 0.85])):
        state = net.relax({"battery": values[:3], "level": values[3]}, start={"n": start})
        exact = minimize(
            lambda v: (v @ matrix @ v / 2, matrix @ v),
            np.zeros(16),
            jac=True,
            bounds=[(0, 1)] * 16,
            constraints={"type": "eq", "fun": lambda v, values=values: rows @ v - values},
            tol=1e-14,
        ).x
        np.testing.assert_allclose(state.v["n"], exact, atol=1e-6)
        assert np.isin(state.v["n"], [0, 1]).any() and not state.unconverged
    with pytest.raises(clengine.RunError, match="cannot all be met"):
        net.relax({"battery": [0.8, 0.8, 0], "level": 0.5})


def test_a_clamp_on_a_field_that_learns_follows_the_constrained_energy():
    spec = """
groups: {x: {size: 3}}
fields: {out: {type: linear, of: x, size: 2}}
energy:
  leak: {type: site, group: x, formula: v**2 / 2}
  hold: {type: clamp, group: out}
data: {targets: {out: [[1, -2]]}}
learning: {rule: contrastive, batch: 2, optimizer: {type: sgd, rate: 1}}
"""
    net = network(spec)
    w = net.parameters["out_w"].copy()
    v, multipliers = constrained(np.eye(3), w.T, [1, -2])
    gradient = net.gradient(targets=[1, -2])
    np.testing.assert_allclose(gradient["out_w"], np.outer(v, multipliers))
    np.testing.assert_allclose(gradient["out_b"], multipliers)
    net.update(free=net.relax({}), forced=net.relax({}, {"out": [1, -2]}, beta=1))
    np.testing.assert_allclose(net.parameters["out_w"], w - gradient["out_w"])


def test_a_field_is_held_along_a_stationary_path():
    spec = """
groups: {x: {size: 2}}
fields: {gap: {type: difference, of: x, edges: [[0, 1]]}}
path: {points: 5, dt: 0.5, ends: fixed}
energy: {motion: {type: action, group: x, lagrangian: v_dot**2 / 2 - v}}
"""
    gap, t = np.array([0, 1, -1, 2, 0]), np.arange(5) / 2
    v = network(spec).relax({"gap": gap[:, None]}).v["x"]
    np.testing.assert_allclose(
        v, (t * (2 - t) / 2)[:, None] + np.outer(gap, [0.5, -0.5]), atol=1e-12
    )


@pytest.mark.parametrize(
    ("spec", "inputs"),
    [
        (batteries(4, "[[0, 1], [1, 2], [0, 2]]"), "{battery: [[1, 1, 2]]}"),
        (batteries(14, "[[0, 1], [1, 2], [0, 2]]"), "{battery: [[1, 1, 1]]}"),
        (batteries(4).replace("mean(n)", "sum(n**2)"), "{level: [[-1]]}"),
    ],
    ids=["dependent", "contradictory", "out of reach"],
)
def test_constraints_that_cannot_be_held_end_the_run(spec, inputs):
    message, result = failure(spec, NEWTON, f"data.inputs={inputs}", backend="numpy")
    assert result["status"] == "singular" and "held fields cannot all be met" in message


def test_the_patterns_of_a_batch_share_their_factors_on_the_host(monkeypatch):
    factored = []
    monkeypatch.setattr(
        matrices, "factored", lambda *a, **k: factored.append(a) or sparse.factored(*a, **k)
    )
    net, counts = network(batteries(14), "energy.leak={type: site, group: n, formula: v**2}"), []
    for rows in (1, 5):
        net.parameters["wires_g"][0] += 1
        net.relax({"battery": np.random.default_rng(0).normal(size=(rows, 3)), "level": 1})
        counts.append(len(factored))
    assert counts == [1, 2]


def test_an_input_holds_a_field_in_a_simulation():
    result = run(PENDULUM, NEWTON, "data.inputs={pivot: 0, length: [[1, 1]]}", backend="numpy")
    np.testing.assert_allclose(last(result, "n_v"), np.array([0, 0, 1, -2, 2, -4]) / 5**0.5)


@pytest.mark.parametrize("integrator", ["auto", "block_descent"])
@pytest.mark.parametrize(
    "settings",
    [
        ["data.inputs.level=[[1]]"],
        ["data.targets.level=[[1]]", "learning.rule=coupled_learning"],
        ["data.targets.level=[[1]]", "dynamics.beta=1", "energy.hold={type: clamp, group: level}"],
    ],
    ids=["input", "nudge", "clamp"],
)
def test_other_integrators_refuse_and_name_newton(settings, integrator):
    with pytest.raises(clengine.SpecError, match=r"holds the field 'level'.*Use newton"):
        run(batteries(4), f"dynamics.integrator={integrator}", *settings)


def test_what_has_no_meaning_is_refused():
    with pytest.raises(clengine.SpecError, match=r"held\['level'\].*Use newton"):
        network(batteries(4), "dynamics.integrator=auto").relax({"level": 1})
    with pytest.raises(clengine.SpecError, match="nothing can move to meet it"):
        network(batteries(4)).relax({"n": 0, "level": 1})
    soft = "energy.hold={type: clamp, group: level, mode: soft}"
    with pytest.raises(clengine.SpecError, match="cannot be soft"):
        network(batteries(4), soft, "data.targets.level=[[1]]", "dynamics.beta=1")
