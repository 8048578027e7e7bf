import re
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import xarray as xr

from clengine.plugin import Activation, FixedStep, Phase, Rule, SiteTerm, hookimpl
from tiny import command, decay, learn, refusal, write

GUIDE = Path(__file__).parents[1] / "docs" / "plugins.md"


def plugin(hook, **classes):
    module = ModuleType("mine")
    setattr(module, hook, hookimpl(lambda: classes))
    return [module]


class Double(Activation):
    function, inverse, integral = "2 * x", "v / 2", "v**2 / 4"


class Midpoint(FixedStep):
    def step(self, velocity, x):
        return x + velocity(x + velocity(x) * self.dt / 2) * self.dt


class Twice(Rule):
    def phases(self):
        return [Phase("free", weight=-2), Phase("forced", beta=1, weight=2)]


def test_the_example_of_the_guide():
    blocks = dict(re.findall(r"```(python|yaml)\n(.*?)```", GUIDE.read_text("utf-8"), re.S))
    spec, module = write(blocks["yaml"], "well.yaml"), write(blocks["python"], "well.py")
    assert command("run", spec, "--plugin", module, "--backend", "numpy").exit_code == 0
    end = xr.load_dataset("results/well.nc")["x_v"].isel(time=-1).squeeze()
    np.testing.assert_allclose(end, [-2, 2], atol=1e-6)


def test_an_activation():
    plugins = plugin("clengine_activations", double=Double)
    result = decay("groups.x.activation=double", plugins=plugins)
    assert result["x_v"].values.ravel().tolist() == [2, 1, 0.5]


def test_an_integrator():
    plugins = plugin("clengine_integrators", midpoint=Midpoint)
    result = decay("dynamics.integrator.type=midpoint", plugins=plugins)
    assert result["x_u"].values.ravel().tolist() == [1, 0.625, 0.625**2]


def test_a_rule_and_that_it_lasts_for_one_run():
    twice = learn("learning.rule=twice", plugins=plugin("clengine_rules", twice=Twice))
    np.testing.assert_allclose(twice["drive_w"], learn("learning.optimizer.rate=0.2")["drive_w"])
    assert "unknown rule 'twice'" in refusal("learning.rule=twice")


@pytest.mark.parametrize(
    ("hook", "classes", "expected"),
    [
        ("clengine_activations", {"tanh": Double}, "'tanh' is taken by clengine_builtin"),
        ("clengine_term", {"mine": SiteTerm}, "Did you mean 'clengine_terms'?"),
        ("clengine_terms", {"mine": Double}, "must be a subclass of Term"),
        ("clengine_rules", {"mine": Rule}, "must define phases"),
    ],
)
def test_a_faulty_plugin_is_named(hook, classes, expected):
    message = refusal(plugins=plugin(hook, **classes))
    assert message.startswith("plugin mine") and expected in message
