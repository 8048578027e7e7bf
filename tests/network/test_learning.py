"""A live network learns as `run` does, and as the rules are written."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from specs_for_network import (
    CONDUCTANCES,
    EDGES,
    INCIDENCE,
    LAYERS,
    RESISTORS,
    X,
    Y,
    assert_same_weights,
    copied,
    pressures,
)

import clengine
from clengine import Network, RunError, SpecError

NOISY = {
    "dynamics": {"integrator": "euler", "duration": 2, "temperature": 0.01},
    "learning.rule.variant": "random_sign",
    "learning.optimizer": {"type": "adam", "rate": 0.01, "schedule": "0.9**step / (1 + epoch)"},
    "learning.measurement_noise": 0.01,
    "learning.batch": 2,
    "groups.hidden.gain": {"init": 1, "schedule": "1 + step / 10"},
}
CARRIED = {"dynamics": {"integrator": "euler", "duration": 1, "tolerance": 0}, "learning.batch": 3}
CASES = {
    "plain": {},
    "noise, schedules and a short batch": NOISY,
    "float32": {"dtype": "float32", "dynamics.tolerance": None, "learning.batch": 3},
    "reset: previous": CARRIED | {"learning.reset": "previous"},
    "reset: pattern": CARRIED | {"learning.reset": "pattern"},
    "a continuous rule": {
        "dynamics": {"integrator": "euler"},
        "learning.rule": {"type": "oscillating", "period": 4, "tau_s": 8, "tau_w": 20},
        "learning.optimizer": "sgd",
    },
}
RUNS = [(case, "numba") for case in CASES]
RUNS += [("noise, schedules and a short batch", backend) for backend in ("numpy", "jax")]


@pytest.mark.parametrize(("case", "backend"), RUNS)
@pytest.mark.thorough("jax")
def test_train_and_step_give_the_numbers_of_run(case, backend):
    settings = CASES[case]
    result = clengine.run(LAYERS, set=settings, backend=backend)
    trained = Network(LAYERS, set=settings, backend=backend)
    stepped, mixed = trained.copy(), copy.deepcopy(trained)
    metrics, batch = trained.train(), settings.get("learning.batch", 1)
    batches = [np.arange(5)[first : first + batch] for first in range(0, 5, batch)] * 2

    def step(net, rows):
        return net.step(X[rows], Y[rows], patterns=rows if "pattern" in case else None)

    each = [step(stepped, rows) for rows in batches]
    mixed.train(steps=1)
    step(mixed, batches[1])
    mixed.relax({"input": X})
    mixed.train(steps=len(batches) - 2)
    for net in (trained, stepped, mixed):
        assert net.steps == result["steps_done"]
        for name in net.parameters.learned:
            assert_array_equal(net.parameters[name], result[name].isel(snapshot=-1))
            assert (result[name][0] != result[name][-1]).any()
    for name, values in metrics.items():
        assert_array_equal(values.astype(result[name].dtype), result[name])
        assert_array_equal([found[name] for found in each], values)


def test_train_shuffles_as_run_does():
    settings = {"learning.order": "shuffled", "learning.epochs": 5}
    net = Network(LAYERS, set=settings)
    losses = [net.train(epochs)["loss"] for epochs in (2, 0, 3)]
    assert_array_equal(np.hstack(losses), clengine.run(LAYERS, set=settings)["loss"])


def coupled_gradient(x, y):
    free = pressures([0, 5, 2], [0, *x])
    clamped = pressures([0, 5, 2, 3], [0, *x, free[3] + 0.1 * (y[0] - free[3])])
    return ((INCIDENCE @ clamped) ** 2 - (INCIDENCE @ free) ** 2) / 2 / 0.1, free, clamped


@pytest.mark.parametrize("backend", ["numpy", "numba", "jax"])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.thorough("jax")
def test_gradient_step_and_update_follow_the_published_rule(backend, count):
    gradients, free, clamped = map(np.array, zip(*map(coupled_gradient, X, Y), strict=True))
    expected = gradients[:count].mean(axis=0)
    net = Network(RESISTORS, backend=backend)
    other = net.copy()
    assert_allclose(net.gradient(X[:count], Y[:count])["pipes_g"], expected, atol=1e-13)
    assert net.steps == 0
    metrics = net.step({"sources": X[:count]}, {"output": Y[:count]})
    assert metrics["loss"] == pytest.approx(np.mean((free[:count, 3] - Y[:count, 0]) ** 2) / 2)
    other.update(
        free=other.state({"nodes": free[:count]}), positive=other.state({"nodes": clamped[:count]})
    )
    for each in (net, other):
        assert_allclose(each.parameters["pipes_g"], CONDUCTANCES - 0.3 * expected)
        assert each.steps == 1


CLAMPED = {"learning.rule": "contrastive", "dynamics.integrator": "rk4", "dynamics.duration": 1}
RULES = {
    "centred, with a gain and a teacher that learn": (
        {"groups.hidden.gain": {"init": 1.5, "learn": True}, "learning.optimizer": "adam"}
        | {"energy.teacher.gamma": {"init": 1, "learn": True}},
        {"positive": 0.1, "negative": -0.1},
    ),
    **{
        f"a {mode} clamp": (
            CLAMPED | {"energy.teacher": {"type": "clamp", "group": "output", "mode": mode}},
            {"forced": 1},
        )
        for mode in ("hard", "soft", "relaxing")
    },
}


@pytest.mark.parametrize("case", RULES)
def test_relax_and_update_make_a_step(case):
    settings, betas = RULES[case]
    net = Network(LAYERS, set=settings)
    other = net.copy()
    for x, y in zip(X[:3], Y[:3], strict=True):
        net.step(x, y)
        free = other.relax({"input": x})
        start = None if "forced" in betas else free
        taught = {n: other.relax({"input": x}, {"output": y}, b, start) for n, b in betas.items()}
        other.update(free=free, **taught)
    for name in net.parameters.learned:
        assert_allclose(other.parameters[name], net.parameters[name], atol=1e-10)


def test_a_weak_push_gives_the_gradient_of_the_loss():
    net, step = Network(LAYERS), 1e-5
    found = net.gradient(X, Y, scale=0.01)["drive_w"]
    moves = step * np.eye(6).reshape(6, 3, 2)
    stack = {"drive_w": net.parameters["drive_w"] + np.concatenate([moves, -moves])}
    up, down = net.score(X, Y, parameters=stack)["loss"].reshape(2, 3, 2)
    assert_allclose(found, (up - down) / (2 * step), atol=1e-7)
    answers = net.relax({"input": X}).v["output"]
    assert net.score()["loss"] == pytest.approx(np.mean((answers - Y) ** 2) / 2)
    assert net.cost(X, Y)["cost"] == pytest.approx(net.score()["loss"])


def test_a_gradient_changes_nothing():
    net = Network(LAYERS, set=CASES["reset: previous"])
    net.step(X[:3], Y[:3])
    other = net.copy()
    first, second = (net.gradient(X[2:], Y[2:])["readout_w"] for _ in range(2))
    assert_array_equal(first, second)
    before = net.parameters["readout_w"].copy()
    for each in (net, other):
        each.step(X[2:], Y[2:])
    assert_same_weights(net, other)
    assert_allclose(net.parameters["readout_w"], before - 0.1 * first)


def test_a_larger_batch_keeps_the_states_that_were_carried():
    net = Network(LAYERS, set=CASES["reset: previous"] | {"learning.optimizer.rate": 0})
    net.step(X[:3], Y[:3])
    same, fresh = net.copy().step(X[:3], Y[:3]), Network(LAYERS, set=CARRIED).step(X[3:], Y[3:])
    assert 5 * net.step(X, Y)["loss"] == pytest.approx(3 * same["loss"] + 2 * fresh["loss"])


def test_a_step_that_fails_changes_nothing(backend):
    net = Network(LAYERS, set={"learning.optimizer.momentum": 0.9}, backend=backend)
    net.step(X[0], Y[0])
    other = net.copy()
    with pytest.raises(RunError, match=r"step 1 .* Nothing was learned"):
        net.step([1e200, 0], Y[1])
    for each in (net, other):
        each.step(X[1], Y[1])
    assert_same_weights(net, other)
    assert net.steps == 2


def test_a_step_that_fails_names_the_parameter_that_has_run_away():
    settings = {"groups.output.activation": "identity", "groups.hidden.activation": "identity"}
    net = Network(LAYERS, set=settings, backend="numpy")
    net.parameters["readout_w"][...] = 1e4
    with pytest.raises(RunError, match=r"step 0 diverged in .* readout_w has reached 1e\+04"):
        net.step(X[0], Y[0])


def test_a_singular_step_names_the_units_that_would_drift():
    feed = {"type": "bias", "group": "nodes", "b": {"init": [0, 0, 0, 0, 1, 0], "learn": False}}
    net = Network(RESISTORS, set={"energy.feed": feed}, backend="numpy")
    net.parameters["pipes_g"][(EDGES == 4).any(axis=1)] = 0
    with pytest.raises(RunError, match=r"on row \d: .* the unit 4 of 'nodes' would drift"):
        net.step(X[:2], Y[:2])


def test_an_unstable_step_is_an_error():
    net = Network(LAYERS, set={"dynamics": {"integrator": {"type": "euler", "dt": 1}}})
    for call in (lambda: net.step(X[0], Y[0]), lambda: net.relax({"input": X[0]})):
        with pytest.raises(RunError, match="dt = 1"):
            call()


def test_train_stops_before_the_step_at_which_run_fails():
    settings = {"groups.output.activation": "identity", "groups.hidden.activation": "identity"}
    settings |= {"learning.optimizer.rate": 3, "learning.epochs": 100, "record.weights": 1}
    with pytest.raises(RunError) as caught:
        clengine.run(LAYERS, set=settings)
    failed, net = caught.value.result, Network(LAYERS, set=settings)
    with pytest.raises(RunError, match=f"step {failed['steps_done'].item()} "):
        net.train()
    assert net.steps == failed["steps_done"] > 1
    assert_array_equal(net.parameters["drive_w"], failed["drive_w"].sel(snapshot=net.steps))


def test_a_schedule_is_checked_beyond_the_epochs_of_the_spec():
    net = Network(LAYERS, set={"learning.optimizer.schedule": "1 - epoch / 2"})
    net.train(3)
    before = copied(net)
    for call in (net.train, lambda: net.step(X[0], Y[0])):
        with pytest.raises(SpecError, match="makes a rate negative at step 15"):
            call()
    assert_array_equal(net.parameters["drive_w"], before["drive_w"])


def test_rows_are_encoded_as_the_spec_says():
    data = {"inputs": {"input": X}, "targets": {"output": list("ababb")}}
    data["transform"] = {"input": "(x - mean) / std"}
    net = Network(LAYERS, set={"data": data, "groups.output.size": 2})
    inputs, targets = net.encode(X[:2], ["b", "a"])
    assert_allclose(inputs["input"], ((X - X.mean(axis=0)) / X.std(axis=0))[:2])
    assert_array_equal(targets["output"], [[0, 1], [1, 0]])
    answers = net.relax(inputs).v["output"].argmax(axis=1)
    assert net.score(inputs, targets)["accuracy"] == np.mean(answers == [1, 0])
