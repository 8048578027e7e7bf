"""Weight decay, and schedules that know the length of the run."""

from typing import ClassVar

import numpy as np
import pytest

import clengine
import delta
from clengine.plugin import Optimizer, hookimpl
from delta import FIRST, X, Y, gradient, run

COSINE = {"rate": 0.2, "schedule": "(1 + cos(pi * step / steps)) / 2 * (1 - epoch / epochs)"}


class Normed(Optimizer):
    def update(self, entry):
        return -self.rate * entry.gradient / (1 + entry.gradient**2), {}


class Decoupled(Optimizer):
    memory: ClassVar = ()
    weight_decay: float = 0.0

    def update(self, entry):
        return -entry.rate * entry.gradient - self.weight_decay * entry.value, {}


class Optimizers:
    @hookimpl
    def clengine_optimizers(self):
        return {"normed": Normed, "decoupled": Decoupled}


def test_decay_enters_the_gradient_before_momentum(backend):
    optimizer = {"rate": 0.1, "momentum": 0.5, "weight_decay": 0.3}
    result = run(delta.spec(optimizer=optimizer, batch=12, epochs=5), backend=backend)
    w, m = FIRST, 0
    for _ in range(5):
        m = 0.5 * m + gradient(w) + 0.3 * w
        w = w - 0.1 * m
    np.testing.assert_allclose(result["link_w"][-1], w, atol=1e-13)


def test_adam_with_decay_ends_at_the_ridge_solution():
    optimizer = {"type": "adam", "rate": 0.2, "schedule": "1 - step / steps"}
    spec = delta.spec(optimizer=optimizer, batch=12, epochs=300)
    spec["sweep"] = {"decay": {"set": "learning.optimizer.weight_decay", "values": [0, 0.5]}}
    for decay, w in zip([0, 0.5], run(spec)["link_w"][:, -1], strict=True):
        ridge = np.linalg.solve(X.T @ X / 12 + decay * np.eye(3), X.T @ Y / 12)
        np.testing.assert_allclose(w, ridge, atol=1e-5)


def test_a_plugin_gets_decay_unless_it_declares_its_own():
    def one_step(kind):
        spec = delta.spec(optimizer={"type": kind, "rate": 0.1, "weight_decay": 0.3}, batch=12)
        return run(spec, plugins=[Optimizers()])["link_w"][-1]

    slope = gradient(FIRST) + 0.3 * FIRST
    np.testing.assert_allclose(one_step("normed"), FIRST - 0.1 * slope / (1 + slope**2))
    np.testing.assert_allclose(one_step("decoupled"), 0.7 * FIRST - 0.1 * gradient(FIRST))


def test_no_decay_is_not_in_the_plan_or_the_equations():
    plain, decaying = (
        clengine.explain(delta.spec(optimizer={"weight_decay": d})) for d in (0, 0.3)
    )
    assert "weight_decay" not in plain.plan + str(plain)
    assert "weight_decay" in decaying.plan
    assert "weight_decay" in str(decaying)
    with pytest.raises(clengine.SpecError, match=r"optimizer\.weight_decay: should be greater"):
        clengine.check(delta.spec(optimizer={"weight_decay": -1}))


def test_a_schedule_reads_the_length_of_each_member(backend):
    spec = delta.spec(optimizer=COSINE, batch=6)
    spec["sweep"] = {"length": {"set": "learning.epochs", "values": [0, 2, 3]}}
    result = run(spec, backend=backend)
    for epochs in (0, 2, 3):
        w, steps = FIRST, 2 * epochs
        for step in range(steps):
            rate = 0.1 * (1 + np.cos(np.pi * step / steps)) * (1 - step // 2 / epochs)
            rows = slice(step % 2 * 6, step % 2 * 6 + 6)
            w = w - rate * gradient(w, X[rows], Y[rows])
        np.testing.assert_allclose(result["link_w"].sel(length=epochs, snapshot=steps), w)


def test_such_a_run_is_not_extended_and_a_network_does_not_pass_its_end():
    spec = delta.spec(optimizer=COSINE, batch=6, epochs=2)
    result = run(spec, output="run.nc")
    with pytest.raises(clengine.SpecError, match=r"optimizer\.schedule: run\.nc cannot be extend"):
        run(spec, {"learning.epochs": 3}, output="run.nc", resume=True)
    net = clengine.Network(spec, backend="numpy")
    net.train(steps=1)
    net.train(steps=3)
    np.testing.assert_array_equal(net.parameters["link_w"], result["link_w"][-1])
    for more in (net.train, lambda: net.step(X, Y)):
        with pytest.raises(clengine.SpecError, match="ends after 4 steps"):
            more()
    assert "steps" in str(clengine.explain(spec))
