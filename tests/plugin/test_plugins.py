import re
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import xarray as xr

import clengine.plugin
from clengine.plugin import Activation, FixedStep, Optimizer, Phase, Rule, SiteTerm, hookimpl, hooks
from tiny import command, decay, learn, refusal, write

GUIDE = Path(__file__).parents[2] / "docs" / "plugins.md"
EXAMPLE = Path(__file__).parents[2] / "plugins" / "example_plugin"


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


def test_the_guide_lists_the_public_names_and_every_hook():
    guide, names = GUIDE.read_text("utf-8").split("## The names in `clengine.plugin`")
    assert sorted(re.findall(r"`(\w+)`", names)) == sorted(clengine.plugin.__all__)
    assert set(re.findall(r"\| `(clengine_\w+)` \|", guide)) == set(hooks.bases())


def test_the_example_package_works_as_a_single_file():
    done = command(
        *("run", EXAMPLE / "saturating_xor.yaml", "--plugin", EXAMPLE / "clengine_example.py"),
        *("--backend", "numpy", "--set", "learning.epochs=4", "--set", "dynamics.duration=10"),
    )
    assert done.exit_code == 0
    loss = xr.load_dataset("results/saturating_xor.nc")["loss"].values
    assert loss[-1] < loss[0]


def test_an_activation():
    plugins = plugin("clengine_activations", double=Double)
    result = decay("groups.x.activation=double", plugins=plugins)
    assert result["x_v"].values.ravel().tolist() == [2, 1, 0.5]


def test_an_integrator():
    plugins = plugin("clengine_integrators", midpoint=Midpoint)
    result = decay("dynamics.integrator.type=midpoint", plugins=plugins)
    assert result["x_u"].values.ravel().tolist() == [1, 0.625, 0.625**2]


class Decaying(Optimizer):
    def update(self, entry):
        return -entry.rate * (entry.gradient + entry.value), {}


def test_an_optimizer_that_reads_the_value():
    plugins = plugin("clengine_optimizers", decaying=Decaying)
    decayed = learn("learning.optimizer={type: decaying, rate: 0.1}", plugins=plugins)["lateral_w"]
    plain = learn()["lateral_w"]
    np.testing.assert_allclose(decayed[1], plain[1] - 0.1 * plain[0])
    explained = clengine.explain(write(), set=["learning.optimizer=decaying"], plugins=plugins)
    assert "w2_ij" in re.search("Δw2_ij = (.*)", str(explained))[1]


def test_a_rule_and_that_it_lasts_for_one_run():
    twice = learn("learning.rule=twice", plugins=plugin("clengine_rules", twice=Twice))
    np.testing.assert_allclose(twice["drive_w"], learn("learning.optimizer.rate=0.2")["drive_w"])
    assert "unknown rule 'twice'" in refusal("learning.rule=twice")


@pytest.mark.parametrize(
    ("hook", "classes", "expected"),
    [
        ("clengine_activations", {"tanh": Double}, "'tanh' is taken by clengine_builtin"),
        ("clengine_terms", {"mine": Double}, "must be a subclass of Term"),
        ("clengine_terms", {"mine": SiteTerm}, "must set energy"),
        ("clengine_rules", {"mine": Rule}, "must define phases"),
    ],
)
def test_a_faulty_module_is_named(hook, classes, expected):
    message = refusal(plugins=plugin(hook, **classes))
    assert message.startswith("plugin mine") and expected in message


WELL = """
from clengine.plugin import SiteTerm, hookimpl

DEPTH = "4"

class Well(SiteTerm):
    energy = f"k * v**{DEPTH}"
    k: float = 0.1

@hookimpl
def clengine_terms():
    return {"well": Well}
"""


def test_a_result_is_never_read_through_an_edited_class():
    settings, given = ["energy.a={type: well, group: hidden}", "record.weights=2"], ["mine.py"]
    write(WELL, "mine.py")
    result = learn(*settings, plugins=given, output="a.nc")
    answer = clengine.predict(result, [[0, 1]], plugins=given)
    with pytest.raises(clengine.SpecError, match=r"made with the term 'well' of mine\.py"):
        clengine.predict(result, [[0, 1]])
    write(WELL + "\n# A new idea.\nclass Hill(SiteTerm):\n    energy = '-v**2'\n", "mine.py")
    xr.testing.assert_equal(clengine.predict(result, [[0, 1]], plugins=given), answer)
    write(WELL.replace('"4"', '"6"'), "mine.py")
    clengine.check({"from": {"file": "a.nc", "at": {"step": 2}}}, plugins=given)
    for read_again in (
        lambda: clengine.predict(result, [[0, 1]], plugins=given),
        lambda: clengine.landscape(result, plugins=given),
        lambda: clengine.check({"from": {"file": "a.nc", "at": {"step": 1}}}, plugins=given),
    ):
        with pytest.raises(clengine.SpecError, match=r"'well' of mine\.py has changed"):
            read_again()


def test_an_option_that_the_formula_forgets_is_refused():
    plugin = write(WELL.replace("k * ", ""), "mine.py")
    message = refusal("energy.a={type: well, group: hidden}", plugins=[plugin])
    assert "the option 'k' is not in the formula" in message
