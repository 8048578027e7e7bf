"""With stated forces, `newton` seeks a balance by the unsymmetric Jacobian."""

import numpy as np
import pytest
from small import failure, network, slopes

NEWTON = "dynamics={integrator: newton, duration: 60}"

MIXED = """
groups:
  x: {size: 3, activation: tanh, initial: {type: normal}}
  y: {size: 3, components: 2, initial: {type: normal}}
fields:
  drop: {type: difference, of: x, edges: [[0, 1], [1, 2], [2, 0]]}
  length: dot(y, y)
energy:
  leak: {type: integral_leak, group: x}
  links: {type: directed_coupling, groups: [x, x], w: {type: uniform}}
  pump: {type: site, group: drop, force: sin(v + length) / 3}
  chase:
    type: pair
    groups: [y, y]
    edges: [[0, 1], [1, 2]]
    force: ["vj - vi * vj[0] / 5", "-vi / 2"]
  home: {type: site, group: y, force: 1 - 3 * v}
"""


def mixed_force(z, w):
    x, y = z[:3], z[3:].reshape(3, 2)
    pump = np.sin(x - np.roll(x, -1) + (y**2).sum(axis=1)) / 3
    on_y = 1 - 3 * y
    on_y[:2] += y[1:] - y[:2] * y[1:, :1] / 5
    on_y[1:] -= y[:2] / 2
    return np.r_[x @ w - np.arctanh(x) + pump - np.roll(pump, 1), on_y.ravel()]


def test_the_jacobian_and_the_balance_are_those_of_an_independent_force():
    net = network(MIXED, NEWTON, backend="numpy")
    w, state = net.parameters["links_w"], net.relax({}, duration=30)
    z = np.r_[state.v["x"], state.v["y"].ravel()]
    assert abs(mixed_force(z, w)).max() < 1e-12 and not state.unconverged
    jacobian = slopes(lambda z: mixed_force(z, w), z, 1e-6).T
    np.testing.assert_allclose(net.hessian(state).toarray(), -jacobian, atol=1e-7)


def transistors(side):
    """With saturation and cut-off, where the Jacobian is singular."""
    current = "(max(gate - vj, 0)**2 - max(gate - vi, 0)**2) / 2"
    return f"""
groups:
  n: {{size: {side**2}}}
  ends: {{of: n, units: [0, {side**2 - 1}]}}
fields: {{across: {{type: difference, of: n, edges: [[1, {side + 2}]]}}}}
energy:
  links:
    type: pair
    groups: [n, n]
    edges: {{type: lattice, shape: [{side}, {side}]}}
    force: ["-{current}", "{current}"]
    parameters: {{gate: {{type: uniform, low: 1, high: 2}}}}
"""


def inflow(net, v):
    result, gate = net.result(), net.parameters["links_gate"]
    i, j = result["links_i"].values, result["links_j"].values
    current = (np.maximum(gate - v[j], 0) ** 2 - np.maximum(gate - v[i], 0) ** 2) / 2
    return np.bincount(j, current, len(v)) - np.bincount(i, current, len(v))


@pytest.mark.parametrize(("side", "high", "backend"), [(4, 2.1, "numba"), (13, 0.99, "numpy")])
def test_transistors_balance_from_saturation_and_from_cut_off(side, high, backend):
    net = network(transistors(side), NEWTON, backend=backend)
    starts = np.outer([0, high], np.ones(side**2))
    state = net.relax({"ends": [0, 3]}, start={"n": starts})
    assert not state.unconverged.any()
    for v in state.v["n"]:
        assert abs(inflow(net, v)[1:-1]).max() < 1e-12


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_transistors_keep_bounds_and_a_held_drop(backend):
    net = network(transistors(4), NEWTON, "groups.n.bounds=[0.3, 0.5]", backend=backend)
    state = net.relax({"ends": [0, 1], "across": -0.05})
    v, force = state.v["n"], inflow(net, state.v["n"])
    force[[1, 6]] += np.array([-1, 1]) * state.force["across"]
    assert v[1] - v[6] == pytest.approx(-0.05) and not state.unconverged
    v, force = v[1:-1], force[1:-1]
    np.testing.assert_allclose(np.clip(v + force, 0.3, 0.5), v, atol=1e-12)
    assert (v == 0.3).any() and (v == 0.5).any()


@pytest.mark.parametrize(
    ("force", "start", "end"),
    [("-atan(v - 1)", 9, 1), ("8 - v**3", 0, 2), ("-log(v)", 5, 1), ("18 + 3 * v - v**3", -2, 3)],
    ids=["overshoot", "flat start", "no value", "least force"],
)
def test_a_full_step_that_would_mislead_is_not_taken(force, start, end):
    spec = f"groups: {{x: {{size: 1}}}}\nenergy: {{push: {{type: site, group: x, force: {force}}}}}"
    state = network(spec, NEWTON, backend="numpy").relax({}, start={"x": start})
    assert state.v["x"] == pytest.approx(end, abs=1e-12) and not state.unconverged


def test_linear_forces_without_a_balance_are_singular():
    spec = "groups: {x: {size: 2}}\nenergy: {push: {type: site, group: x, force: 1 - mean(x)}}"
    message, result = failure(spec, NEWTON, backend="numpy")
    assert result["status"] == "singular" and "no balance, or many" in message


@pytest.mark.parametrize("term", ["formula: g * v**2 / 2", "force: -g * v * (1 + v / 5)"])
def test_the_exact_gradient_knows_a_held_input(term):
    spec = f"""
groups: {{n: {{size: 4, initial: [0, 0.3, 1, 1]}}}}
fields:
  drop: {{type: difference, of: n, edges: [[0, 1], [1, 2], [2, 3], [0, 2]]}}
  mixed: {{type: linear, of: drop, size: 1, w: [[1], [2], [0.5], [1]]}}
  source: mixed + mixed**3
  answer: {{type: difference, of: n, edges: [[1, 3]]}}
energy:
  wires: {{type: site, group: drop, {term}, parameters: {{g: {{init: [1, 2, 3, 4], learn: true}}}}}}
  ground: {{type: site, group: n, formula: v**2 / 9}}
data: {{inputs: {{source: [[1]]}}, targets: {{answer: [[2]]}}}}
learning: {{rule: recurrent_backprop}}
"""
    net = network(spec, NEWTON, backend="numpy")
    gradient = net.gradient({"source": 1}, {"answer": 2})
    for name in ("wires_g", "mixed_w", "mixed_b"):
        first = net.parameters[name].copy()

        def loss(values, name=name, first=first):
            net.parameters[name][...] = values.reshape(first.shape)
            answer = net.relax({"source": 1}).v["answer"][0]
            net.parameters[name][...] = first
            return (answer - 2) ** 2 / 2

        np.testing.assert_allclose(gradient[name].ravel(), slopes(loss, first.ravel()), atol=1e-6)


@pytest.mark.parametrize(
    ("side", "backend"), [(4, "numba"), (4, "jax"), (13, "numpy"), (13, "jax")]
)
@pytest.mark.thorough("jax")
def test_held_drops_across_transistors_carry_the_currents_that_are_left(side, backend):
    """The second drop is masked in the second row."""
    size, pairs = side**2, np.array([[1, side + 2], [2 * side, 2 * side + 1]])
    spec = f"""
groups:
  n: {{size: {size}}}
  ends: {{of: n, units: [0, {size - 1}]}}
fields:
  drop: {{type: difference, of: n, edges: {pairs.tolist()}}}
energy:
  channels:
    type: transistor
    groups: [n, n]
    edges: {{type: lattice, shape: [{side}, {side}]}}
    gate: {{type: uniform, low: 1.2, high: 1.6}}
"""
    net = network(spec, NEWTON, backend=backend)
    wanted = np.ma.masked_array([[0.1, -0.05], [-0.2, 0]], [[0, 0], [0, 1]])
    state, layout = net.relax({"ends": [0, 0.5], "drop": wanted}), net.result()
    i, j, nodes = layout["channels_i"].values, layout["channels_j"].values, np.eye(size)
    rows = nodes[pairs[:, 0]] - nodes[pairs[:, 1]]
    at_i, at_j = (
        np.maximum(net.parameters["channels_gate"] - 0.62 - state.v["n"][:, end], 0) ** 2 / 2
        for end in (i, j)
    )
    inflows = (at_j - at_i) @ (nodes[j] - nodes[i])
    assert abs(state.v["n"] @ rows.T - wanted).max() < 1e-12
    assert abs(inflows - state.force["drop"] @ rows)[:, 1:-1].max() < 1e-12
    assert state.force["drop"][1, 1] == 0 and abs(state.force["drop"][0]).min() > 1e-3


def test_dependent_drops_are_told_from_a_singular_jacobian():
    spec = """
groups: {n: {size: 3}}
fields: {drop: {type: difference, of: n, edges: [[0, 1], [1, 2], [0, 2]]}}
energy: {home: {type: site, group: n, force: 1 - v - v**3}}
data: {inputs: {drop: [[1, 1, 2]]}}
"""
    message, result = failure(spec, NEWTON, backend="numpy")
    assert result["status"] == "singular" and "held fields cannot all be met" in message
