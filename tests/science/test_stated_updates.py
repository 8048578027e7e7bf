"""Stated updates, against the same formulas in NumPy on the states of a live network."""

import numpy as np
import pytest
from networks import SPECS
from numpy.testing import assert_allclose, assert_array_equal

import clengine
from clengine import Network, SpecError

RANDOM = np.random.default_rng(3)
X, Y = RANDOM.normal(size=(3, 2)), RANDOM.normal(size=(3, 2))
EDGES = np.array([[0, 1], [2, 1], [0, 2]])
BETA = 0.25
SPEC = {
    "groups": {"x": {"size": 2}, "h": {"size": 3, "activation": "tanh"}, "y": {"size": 2}},
    "fields": {"power": "mean(h**2)"},
    "energy": {
        "drive": {"type": "quadratic_coupling", "groups": ["x", "h"]},
        "lateral": {"type": "quadratic_coupling", "groups": ["h", "h"]},
        "readout": {"type": "quadratic_coupling", "groups": ["h", "y"]},
        "bias": {"type": "bias", "group": "h", "b": 0.3},
        "leak": {"type": "integral_leak", "group": ["h", "y"]},
        "teacher": {"type": "teacher_forcing", "group": "y"},
    },
    "dynamics": {"integrator": {"type": "euler", "dt": 0.1}, "duration": 0.4, "tolerance": 0},
    "data": {"inputs": {"x": X}, "targets": {"y": Y}},
    "learning": {
        "rule": {"type": "equilibrium_propagation", "beta": BETA, "variant": "positive"},
        "optimizer": {"rate": 1},
        "batch": 3,
        "order": "cyclic",
    },
    "record": {"trajectories": "none"},
}


def learned(update, init=0.5, **options):
    return {"init": init, "learn": True, "update": update, **options}


EVERY_KIND = {
    "energy.drive.w.update": "free(vj * (vi - w * vj)) - 0.5 * gradient",
    "energy.lateral.w.update": "sign(positive(vi * vj) - free(vi * vj)) * free(power) + 1",
    "energy.readout.w.update": "-gradient * abs(gradient) * free(vi)",
    "energy.bias.b.update": "(1 + step) * free(v * power) - b",
    "groups.h.gain": learned("0.2 - free(v**2) * gain", 1),
    "energy.teacher.gamma": learned("free(target - v)", 1),
    "energy.arrows": {
        "type": "directed_coupling",
        "groups": ["h", "h"],
        "w": {"update": "free(vi) * (positive(vj) - free(vj))", "bounds": [-1, None]},
    },
    "energy.wires": {
        "type": "pair",
        "groups": ["h", "h"],
        "edges": EDGES,
        "formula": "g * (vi - vj)**2 / 2",
        "parameters": {"g": learned("lam * free(vi - vj) - memory"), "memory": learned("g")}
        | {"lam": 3},
    },
    "energy.uniform": {
        "type": "cosine_oscillator",
        "groups": ["h", "h"],
        "w": learned("free(vi * vj - w)", shared=True),
    },
    "energy.guess": {
        "type": "projection",
        "groups": ["x", "y"],
        "formula": "(v - drive - b)**2 / 2",
        "w": {"update": "free(v_source * (v - drive - b))"},
        "parameters": {"b": learned("free(v - drive)")},
    },
}


def changes_of_every_kind(p, free, positive, step):
    """By parameter, with one row for each pattern."""

    def outer(a, b):
        return a[:, :, None] * b[:, None, :]

    h, y, H, Z = free.v["h"], free.v["y"], positive.v["h"], positive.v["y"]
    power, apart = np.mean(h**2, axis=1, keepdims=True), 1 - np.eye(3)
    of_readout = -(outer(H, Z) - outer(h, y)) / BETA
    error = y - X @ p["guess_w"]
    return {
        "drive_w": outer(X, h) - p["drive_w"] * h[:, None] ** 2 + outer(X, H - h) / BETA / 2,
        "lateral_w": (np.sign(outer(H, H) - outer(h, h)) * power[:, None] + 1) * apart,
        "readout_w": -of_readout * abs(of_readout) * h[:, :, None],
        "bias_b": (1 + step) * h * power - p["bias_b"],
        "h_gain": 0.2 - h**2 * p["h_gain"],
        "teacher_gamma": Y - y,
        "arrows_w": outer(h, H - h) * apart,
        "wires_g": 3 * (h[:, EDGES[:, 0]] - h[:, EDGES[:, 1]]) - p["wires_memory"],
        "wires_memory": [p["wires_g"]],
        "uniform_w": (outer(h, h) * apart).sum(axis=(1, 2)) / 6 - p["uniform_w"],
        "guess_w": outer(X, error - p["guess_b"]),
        "guess_b": error,
    }


@pytest.mark.parametrize("backend", ["numpy", "numba", "jax"])
@pytest.mark.thorough("jax")
def test_each_entry_moves_by_the_mean_of_its_formula(backend):
    settings = EVERY_KIND | {"learning.optimizer.rate": 0.1, "learning.epochs": 2}
    result = clengine.run(SPEC, set=settings | {"record.weights": 1}, backend=backend)
    net = Network(SPEC, set=settings, backend="numpy")
    for step in range(2):
        before = {name: np.array(values) for name, values in net.parameters.items()}
        free = net.relax({"x": X}, {"y": Y})
        positive = net.relax({"x": X}, {"y": Y}, beta=BETA, start=free)
        net.update(free=free, positive=positive)
        for name, change in changes_of_every_kind(before, free, positive, step).items():
            expected = before[name] + 0.1 * np.mean(change, axis=0)
            assert_allclose(net.parameters[name], expected, atol=1e-12, err_msg=name)
            assert_allclose(result[name][step + 1], expected, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("rule", ["contrastive", "continual_propagation", "alternating"])
def test_an_update_is_made_once_in_a_step_and_sees_every_phase(rule):
    last = "positive" if rule.startswith("continual") else "forced"
    settings = {"learning.rule": rule, "energy.bias.b.update": f"1 + {last}(v) - free(v)"}
    settings |= {"learning.optimizer.rate": 1e-9, "energy.bias.b.rate": 1}
    net = Network(SPEC, set=settings, backend="numpy")
    free = net.relax({"x": X})
    start, beta = (free, 0.1) if last == "positive" else (None, 1)
    taught = net.relax({"x": X}, {"y": Y}, beta=beta, start=start)
    net.step(X, Y)
    expected = 1.3 + np.mean(taught.v["h"] - free.v["h"], axis=0)
    assert_allclose(net.parameters["bias_b"], expected, atol=1e-7)


def test_minus_the_gradient_is_the_rule_itself():
    stated = {f"energy.{name}.w.update": "-gradient" for name in ("drive", "lateral", "readout")}
    one, other = (
        Network(SPEC, set=each | {"learning.optimizer.type": "adam"}, backend="numpy")
        for each in ({}, stated)
    )
    for net in (one, other):
        net.train(epochs=2)
    for name, values in one.parameters.items():
        assert_allclose(other.parameters[name], values, atol=1e-12)


def test_ojas_rule_finds_the_first_principal_component():
    rows = RANDOM.normal(size=(200, 3)) @ RANDOM.normal(size=(3, 3))
    update = "free(vj * (vi - w * vj))"
    spec = {
        "groups": {"x": {"size": 3}, "y": {"size": 1}},
        "energy": {
            "drive": {"type": "quadratic_coupling", "groups": ["x", "y"], "w": {"update": update}},
            "leak": {"type": "integral_leak", "group": "y"},
        },
        "dynamics": {"integrator": "block_descent"},
        "data": {"inputs": {"x": rows}},
        "learning": {"rule": "local", "batch": 200, "epochs": 2000, "optimizer": {"rate": 0.02}},
    }
    result = clengine.run(spec)
    first = np.linalg.eigh(rows.T @ rows)[1][:, -1]
    assert_allclose(abs(result.drive_w[-1].values.ravel()), abs(first), atol=1e-6)
    assert "loss" not in result


def test_draws_are_new_for_each_entry_and_step_and_keep_a_matrix_symmetric():
    settings = {
        "groups.h.size": 40,
        "energy.lateral.w": learned("random() - random()", 0, rate=1e-3),
        "energy.bias.b": learned("random() + epoch", 0),
        "learning.epochs": 2,
        "record.weights": 1,
    }
    result, again = (clengine.run(SPEC, set=settings, backend=b) for b in ("numpy", "numba"))
    draws = np.diff(result.bias_b, axis=0) - [[0], [1]]
    assert 0 < draws.min() < 0.1 and 0.9 < draws.max() < 1 and len(np.unique(draws)) == 80
    w = result.lateral_w[1].values * 1e3
    assert_array_equal(w, w.T)
    assert not w.diagonal().any() and w.std() == pytest.approx(np.sqrt(1 / 6), rel=0.1)
    assert_allclose(again.lateral_w, result.lateral_w, atol=1e-15)


def test_on_a_path_and_on_vectors():
    """The points are averaged, and the components summed, as in an energy."""
    rows = RANDOM.normal(size=(1, 4, 2, 3))
    link = {"type": "resistor", "groups": ["x", "y"], "g": {"update": "free(vi) * free(vj)"}}
    spec = {
        "groups": {name: {"size": 2, "components": 3} for name in "xy"},
        "path": {"points": 4, "dt": 0.3},
        "energy": {"link": link},
        "dynamics": {"integrator": "block_descent"},
        "data": {"inputs": {"x": rows}},
        "learning": {"rule": "local", "optimizer": {"rate": 1}},
    }
    result = clengine.run(spec, set={"record.trajectories": "none"}, backend="numpy")
    change = np.einsum("tic,tc->i", rows[0], rows[0].mean(axis=1)) / 4
    assert_allclose(result.link_g[-1], 1 + np.outer(change, [1, 1]))


def test_a_penalty_trades_error_for_power():
    settings = {"learning.epochs": 2000, "sweep.penalty.values": [0, 1e-3, 1e-1]}
    end = clengine.run(SPECS / "low_power.yaml", set=settings).isel(step=-1)
    assert (end.loss.diff("penalty") > 0).all() and (end.power.diff("penalty") < 0).all()
    assert end.loss[0] < 1e-8 and end.power[-1] < end.power[0] / 2


@pytest.mark.parametrize(
    ("name", "epochs", "error"),
    [("xor", 400, 0.087 / 10), ("curve", 800, 0.015 / 3)],  # the best line is off by 0.015
)
def test_transistors_learn_what_no_linear_network_can(name, epochs, error):
    net = Network(SPECS / f"transistors_{name}.yaml")
    net.train(epochs)
    answers = net.relax(net.data.train.inputs).v["answer"]
    assert_allclose(answers, net.data.train.targets["answer"], atol=error)


ARROWS = {"type": "directed_coupling", "groups": ["h", "h"]}
PUSH = {"type": "site", "group": "y", "force": "filtered"}
LOCAL = {"learning.rule": "local", "energy.lateral": None, "energy.readout.w.learn": False}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"energy.drive.w.update": "forced(vi)"}, "w.update.*'forced' .* has free, positive"),
        ({"energy.drive.w.update": "sine(w)"}, "'sine' is no function.* Did you mean 'sin'"),
        ({"energy.drive.w.update": "free(2)"}, "the same in every phase. Write 2 alone"),
        ({"energy.drive.w.update": "sine(2)"}, "'sine' is no function.* did you mean 'sin'"),
        ({"energy.drive.w.update": "vi * vj"}, r"'vi' differs from phase to phase.*free\(vi\)"),
        ({"energy.drive.w.update": "free(positive(vi))"}, "one phase cannot stand inside"),
        ({"energy.drive.w.update": "free(gradient)"}, "'gradient' is made of all phases"),
        ({"energy.drive.w.update": "free(vk)"}, "unknown symbol 'vk'"),
        ({"energy.drive.w.update": "free(h)"}, "'h' has 3 entries, and this update can read 1"),
        ({"energy.drive.w.update": "free(mean(vi))"}, "belong in a 'site' formula or in a field"),
        ({"energy.drive.w.update": "random(1)"}, "random takes no argument"),
        ({"energy.drive.w.update": [1]}, "expected a formula"),
        ({"energy.bias.b.update": "free(target)"}, "'h' has no targets"),
        ({"energy.lateral.w.update": "free(vi) * positive(vj)"}, "update.* is symmetric"),
        ({"energy.leak.tau.update": "1"}, "update.*this would be ignored"),
        ({"energy.arrows": ARROWS}, "arrows.w.*a stated force has no energy to learn from"),
        ({"energy.arrows": ARROWS | {"w": {"update": "gradient"}}}, "it has no 'gradient'"),
        (
            {"fields.filtered": {"type": "linear", "of": "x", "size": 2}, "energy.push": PUSH},
            "filtered.w.*a stated force has no energy",
        ),
        (LOCAL | {"energy.drive.w.update": "1"}, "bias.b: the rule local has no gradient"),
        (LOCAL | {"energy.drive.w.update": "gradient"}, "local estimates no 'gradient'"),
        (
            {"learning.rule.variant": "random_sign", "energy.drive.w.update": "positive(vi)"},
            "'positive' is no function, and no phase",
        ),
        (
            {
                "learning.rule": {"type": "oscillating", "period": 4, "window": 1},
                "energy.drive.w.update": "1",
            },
            "no phase of it ends",
        ),
    ],
)
def test_an_update_without_a_meaning_is_refused(settings, message):
    with pytest.raises(SpecError, match=message):
        clengine.check(SPEC, set=settings)
