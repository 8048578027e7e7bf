"""Newton's method through short sums needs no host, and takes the steps that the host would."""

from unittest import mock

import numpy as np
import pytest
import small
from scipy.special import logsumexp, softmax
from small import slopes

from clengine.backend.host import Host
from clengine.plan.calculus import expanded

NEWTON = "dynamics={integrator: newton, duration: 30}"
READ_OUT = """
groups:
  x: {size: 6, initial: {type: normal, std: 0.3}}
  y: {size: 3, initial: {type: normal, std: 0.3}}
fields:
  bent: tanh(x - mean(x))
  logits: {type: linear, of: bent, size: 3, b: 0.2}
  spread: logsumexp(logits)
energy:
  leak: {type: site, group: [x, y], formula: 2 * v**2 - v}
  guess: {type: site, group: y, formula: (v - logits)**2 / 2}
  soft: {type: site, group: spread, formula: v**2}
"""
LINEAR = """
groups: {seen: {size: 4}, code: {size: 7, initial: {type: normal}}}
fields: {drive: {type: linear, of: code, size: 4}}
energy: {error: {type: site, group: seen, formula: (v - drive)**2 / 2}}
"""


@pytest.fixture
def host():
    with mock.patch.object(Host, "solve", autospec=True, side_effect=Host.solve) as solve:
        yield solve


def units_of(state):
    return np.concatenate([state.v["x"], state.v["y"]])


@pytest.mark.parametrize("backend", ["numpy", "numba", "jax"])
@pytest.mark.thorough("jax")
def test_a_step_is_that_of_an_independent_hessian(backend, host):
    net = small.network(READ_OUT, NEWTON, backend=backend)

    def slope(z):
        x, y, w = z[:6], z[6:], net.parameters["logits_w"]
        bent = np.tanh(x - x.mean())
        logits = bent @ w + 0.2
        back = (1 - bent**2) * (w @ (logits - y + 2 * logsumexp(logits) * softmax(logits)))
        return 4 * z - 1 + np.r_[back - back.mean(), y - logits]

    start = units_of(net.relax({}, duration=0))
    step = np.linalg.solve(slopes(slope, start), -slope(start))
    np.testing.assert_allclose(units_of(net.relax({}, duration=1)), start + step, atol=1e-7)
    assert abs(slope(units_of(net.relax({})))).max() < 1e-12
    assert not host.called


@pytest.mark.parametrize("is_short", [True, False])
def test_an_underdetermined_code_moves_as_little_as_it_can(is_short, backend, host, monkeypatch):
    """The whole Hessian comes through the field, and it has three zero modes."""
    monkeypatch.setattr(expanded, "MOST_READ", 7 if is_short else 6)
    net = small.network(LINEAR, NEWTON, backend=backend)
    seen, w = np.random.default_rng(0).normal(size=(12, 4)), net.parameters["drive_w"]
    start = net.relax({"seen": seen[0]}, duration=0).v["code"]
    exact = start + (seen - start @ w - net.parameters["drive_b"]) @ np.linalg.pinv(w)
    np.testing.assert_allclose(net.relax({"seen": seen}).v["code"], exact, atol=1e-8)
    assert host.called != is_short


def test_stated_forces_pass_through_a_sum(backend, host):
    turn = "energy.turn={type: directed_coupling, groups: [code, code], w: {type: uniform}}"
    leak = "energy.leak={type: site, group: code, formula: 4 * v**2 + v**4}"
    net = small.network(LINEAR, NEWTON, turn, leak, backend=backend)
    seen, p = np.arange(4.0), net.parameters
    state = net.relax({"seen": seen}, duration=8)
    v = state.v["code"]
    pull = p["drive_w"] @ (seen - v @ p["drive_w"] - p["drive_b"])
    np.testing.assert_allclose(pull + v @ p["turn_w"], 8 * v + 4 * v**3, atol=1e-10)
    assert not (state.unconverged or host.called)
