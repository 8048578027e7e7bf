"""`newton` and `Network.hessian` see the exact Hessian through fields."""

import numpy as np
import pytest
import small
from scipy.optimize import lsq_linear
from scipy.special import logsumexp, softmax
from small import last, run, slopes

NEWTON = "dynamics={integrator: newton, duration: 60}"
EDGES = np.array([[0, 1], [1, 2], [2, 3], [3, 0], [0, 2]])

IMAGE = """
groups:
  x: {shape: [2, 4, 4], initial: {type: normal}}
  y: {size: 3, initial: {type: normal}}
fields:
  filtered: {type: convolution, of: x, channels: 2, kernel: 3, padding: 1, b: 0.1}
  bent: tanh(filtered)
  pooled: {type: pool, of: bent, kernel: 2}
  blurred: {type: pool, of: x, kernel: 2, kind: mean}
  strided: {type: convolution, of: x, channels: 2, kernel: 2, stride: 3, padding: 1}
  logits: {type: linear, of: pooled, size: 3}
energy:
  leak: {type: site, group: x, formula: 2 * v**2 - v}
  mixed: {type: site, group: pooled, formula: v * (blurred + strided**2 / 5 - 2)}
  answer: {type: site, group: y, formula: (v - softmax(logits))**2}
"""


def image_energy(z, p):
    x, y = z[:32].reshape(2, 4, 4), z[32:]
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)])

    def correlated(w, stride):
        windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (1, 2))
        return np.einsum("cyxpq,ocpq->oyx", windows[:, ::stride, ::stride], w)

    pooled = np.tanh(correlated(p["filtered_w"], 1) + 0.1).reshape(2, 2, 2, 2, 2).max((2, 4))
    blurred, strided = x.reshape(2, 2, 2, 2, 2).mean((2, 4)), correlated(p["strided_w"], 3)
    mixed = pooled * (blurred + strided**2 / 5 - 2)
    answer = (y - softmax(pooled.ravel() @ p["logits_w"])) ** 2
    return (2 * x**2 - x).sum() + mixed.sum() + answer.sum()


VECTORS = f"""
groups:
  x: {{size: 6, components: 2, initial: {{type: normal}}}}
  some: {{of: x, units: [5, 1, 2, 4]}}
fields:
  bond: {{type: difference, of: some, edges: {EDGES.tolist()}}}
  length: norm(bond)
  turned: bond * length
  height: x[1]
energy:
  leak: {{type: site, group: x, formula: "dot(v, v) - v[0]"}}
  bars: {{type: site, group: length, formula: (v - 1)**2 + logsumexp(v**2) / 9}}
  shear: {{type: site, group: turned, formula: "v[0] * v[1] / 9"}}
  level: {{type: site, group: height, formula: v + mean(v) * mean(length) / 3}}
"""


def vectors_energy(z, p):
    x = z.reshape(6, 2)
    some = x[[5, 1, 2, 4]]
    bond = some[EDGES[:, 0]] - some[EDGES[:, 1]]
    length = np.linalg.norm(bond, axis=1)
    bars = (length - 1) ** 2 + logsumexp(length**2) / 9
    level = x[:, 1] + x[:, 1].mean() * length.mean() / 3
    shear = bond.prod(axis=1) * length**2 / 9
    return (x**2).sum() - x[:, 0].sum() + bars.sum() + shear.sum() + level.sum()


PAIRS = """
groups:
  x: {size: 4, initial: {type: normal}}
  y: {size: 3, initial: {type: normal}}
fields:
  bent: sin(x + mean(x * sum(y)))
  code: {type: linear, of: y, size: 4}
energy:
  leak: {type: site, group: [x, y], formula: 2 * v**2 - v}
  within: {type: quadratic_coupling, groups: [bent, bent], w: {type: uniform}}
  between: {type: pair, groups: [bent, y], edges: [[0, 1], [3, 1], [2, 2]], formula: sin(vi*vj)}
  soft: {type: integral_leak, group: code}
  guess: {type: projection, groups: [bent, code], formula: (v - drive)**2 / 2}
"""


def pairs_energy(z, p):
    x, y = z[:4], z[4:]
    bent, code = np.sin(x + np.mean(x * y.sum())), y @ p["code_w"]
    between = np.sin(bent[[0, 3, 2]] * y[[1, 1, 2]])
    guess = (code - bent @ p["guess_w"]) ** 2 / 2
    within = -bent @ p["within_w"] @ bent / 2
    return (2 * z**2 - z).sum() + within + between.sum() + code @ code / 2 + guess.sum()


PATH = f"""
groups: {{x: {{size: 4, initial: {{type: normal}}}}}}
path: {{points: 4, dt: 0.5, ends: periodic}}
fields:
  drop: {{type: difference, of: x, edges: {EDGES.tolist()}}}
  spread: logsumexp(drop)
energy:
  leak: {{type: site, group: x, formula: 2 * v**2 - v}}
  bend: {{type: site, group: spread, formula: v**2}}
  stiff: {{type: action, group: drop, lagrangian: -v_dot**2 / 2 - v**4 + v * t}}
"""


def path_energy(z, p):
    x = z.reshape(4, 4)
    drop = x[:, EDGES[:, 0]] - x[:, EDGES[:, 1]]
    speed = (np.roll(drop, -1, axis=0) - drop) / 0.5
    action = speed**2 / 2 + drop**4 - drop * 0.5 * np.arange(4)[:, None]
    return (2 * x**2 - x).sum() + (logsumexp(drop, axis=1) ** 2).sum() + action.sum()


CASES = {
    "image": (IMAGE, image_energy),
    "vectors": (VECTORS, vectors_energy),
    "pairs": (PAIRS, pairs_energy),
    "path": (PATH, path_energy),
}


def network(text, *settings, backend="numba"):
    return small.network(text, NEWTON, *settings, backend=backend)


def units_of(state):
    return np.concatenate([state.v[name].ravel() for name in "xy" if name in state.v])


@pytest.mark.parametrize(
    ("case", "backend"),
    [("image", "numba"), ("vectors", "numpy"), ("pairs", "numpy"), ("path", "jax")],
)
def test_the_hessian_is_that_of_an_independent_energy(case, backend):
    text, formula = CASES[case]
    net = network(text, backend=backend)
    parameters = dict(net.parameters)
    state = net.relax({}, duration=0, forces=False)
    exact = slopes(lambda z: slopes(lambda z: formula(z, parameters), z), units_of(state))
    np.testing.assert_allclose(net.hessian(state).toarray(), exact, atol=2e-5)


@pytest.mark.parametrize(
    ("case", "backend"),
    [("image", "numpy"), ("vectors", "numba"), ("pairs", "numpy"), ("path", "jax")],
)
def test_newton_balances_an_independent_energy_in_few_steps(case, backend):
    text, formula = CASES[case]
    net = network(text, backend=backend)
    parameters = dict(net.parameters)
    state = net.relax({}, duration=15)
    assert not state.unconverged
    assert abs(slopes(lambda z: formula(z, parameters), units_of(state), 1e-5)).max() < 1e-7


def lattice_of_drops(side):
    return f"""
groups:
  x: {{size: {side**2}, initial: {{type: uniform}}}}
  ends: {{of: x, units: [0, {side**2 - 1}]}}
fields:
  drop: {{type: difference, of: x, edges: {{type: lattice, shape: [{side}, {side}]}}}}
energy:
  heat:
    type: site
    group: drop
    formula: g * v**2 / 2
    parameters: {{g: {{type: uniform, low: 0.5, high: 2}}}}
"""


def weighted_drops(side, g):
    unit = np.arange(side**2).reshape(side, side)
    pairs = [(unit[y, x], unit[y + a, x + b]) for y, x in np.ndindex(side, side)
             for a, b in ((1, 0), (0, 1)) if y + a < side and x + b < side]  # fmt: skip
    i, j = np.array(pairs).T
    return np.sqrt(g)[:, None] * (np.eye(side**2)[i] - np.eye(side**2)[j])


def test_one_step_solves_a_quadratic_energy_whose_hessian_stays_sparse():
    net = network(lattice_of_drops(60))
    state = net.relax({"ends": [1, -1]}, duration=1)
    assert abs(state.force["x"][1:-1]).max() < 1e-12
    assert net.hessian(state).nnz == 60**2 - 2 + 2 * (2 * 60 * 59 - 4)


def test_a_quadratic_energy_without_a_minimum_fails_at_once():
    spec = """
groups: {x: {shape: [4, 4], initial: 1}}
fields: {edge: {type: convolution, of: x, channels: 1, kernel: 2}}
energy: {hill: {type: site, group: edge, formula: -v**2}}
"""
    assert network(spec, backend="numpy").relax({}, duration=1, check=False).failed


@pytest.mark.parametrize("side", [4, 14])
@pytest.mark.parametrize(("is_in_kernel", "steps"), [(False, 3), (True, 5)])
def test_zero_modes_and_bounds_are_kept_through_fields(side, is_in_kernel, steps, monkeypatch):
    """The host pivots within one step. The kernel finds the stopped units over several."""
    if not is_in_kernel:
        monkeypatch.setattr("clengine.plan.phases.minimum.can_expand", lambda _: False)
    net = network(lattice_of_drops(side), backend="numpy")
    start = net.relax({}, duration=0).v["x"]
    np.testing.assert_allclose(net.relax({}).v["x"], start.mean(), atol=1e-9)
    diodes = f"groups.low={{of: x, units: '1:{side**2 - 1}:3', bounds: [-0.3, 0.2]}}"
    net = network(lattice_of_drops(side), diodes, backend="numpy")
    drops = weighted_drops(side, net.parameters["heat_g"])
    has_diode = np.arange(side**2 - 2) % 3 == 0
    bounds = np.where(has_diode, -0.3, -np.inf), np.where(has_diode, 0.2, np.inf)
    exact = lsq_linear(drops[:, 1:-1], -drops[:, [0, -1]] @ [2, -2], bounds, "bvls", 1e-14).x
    np.testing.assert_allclose(
        net.relax({"ends": [2, -2]}, duration=steps).v["x"][1:-1], exact, atol=1e-9
    )
    assert np.isin(exact, [-0.3, 0.2]).any()


def test_a_saddle_of_a_field_is_left_through_an_activation():
    spec = """
groups: {x: {size: 2, activation: tanh}}
fields: {drop: {type: difference, of: x, edges: [[0, 1]]}}
energy:
  leak: {type: integral_leak, group: x}
  apart: {type: site, group: drop, formula: -v**2 / 2}
"""
    v = last(run(spec, NEWTON, backend="numpy"), "x_v")
    np.testing.assert_allclose(v, np.tanh(v - v[::-1]), atol=1e-10)
    assert abs(v[0]) > 0.9
