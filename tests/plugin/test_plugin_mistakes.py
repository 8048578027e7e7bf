"""A newcomer's mistakes inside a plugin's methods are reported with the plugin's line."""

import pytest

from clengine.plugin.loading.guard import guarded
from clengine.plugin.loading.providers import Provider
from clengine.plugin.loading.registry import discover
from tiny import command, decay, refusal, write

KINDS = {
    "Rule": ("rules", "phases(self)", "learning.rule"),
    "FixedStep": ("integrators", "step(self, velocity, x)", "dynamics.integrator"),
    "Solver": ("integrators", "sweep(self, landscape)", "dynamics.integrator"),
    "External": ("integrators", "follow(self, velocity, x)", "dynamics.integrator"),
    "Integrator": ("integrators", "step(self, velocity, x)", "dynamics.integrator"),
    "Optimizer": ("optimizers", "update(self, e)", "learning.optimizer"),
    "Flow": ("flows", "velocity(self, unit)", "dynamics.flow"),
    "Model": ("models", "expand(self)", "model"),
    "Graph": ("graphs", "edges(self, sizes, groups, random)", "energy.lateral.edges"),
    "DataSource": ("data_sources", "load(self, files, dtype)", "data"),
}


def plugin(base, returned):
    """The file, whose method starts on line 6 and returns on line 7, and the setting to use it."""
    hook, signature, place = KINDS[base]
    source = f"""\
import math, numpy as np, sympy
from clengine.plugin import *
FREE = Phase("free", weight=-1)
class Mine({base}):
    k: float = 1
    def {signature}:
        return {returned}
@hookimpl
def clengine_{hook}():
    return {{"mine": Mine}}
"""
    return write(source, "mine.py"), f"{place}=mine"


@pytest.mark.parametrize(
    ("base", "returned", "line", "expected"),
    [
        ("Rule", "[FREE] * (1 if self.k > 0 else 2)", 7, "float options are sympy symbols"),
        ("Rule", "[FREE, Phase('a', math.sqrt(self.k))]", 7, "float options are sympy symbols"),
        ("Rule", "[FREE, Phase('a', np.sqrt(self.k))]", 7, "float options are sympy symbols"),
        ("Rule", "[FREE, Phase('a', 1 if self.k == 1 else 2)]", 6, "branches on a float option"),
        ("Rule", "[FREE, Phase('a', 1, start='fre')]", 6, "'a' starts from 'fre', but it follows"),
        ("Rule", "[FREE, Phase('a', 1, start=True)]", 6, "Phase.start must be str | None"),
        ("Rule", "[FREE, Phase('a', nudge=0.1)]", 6, "'a' needs a start"),
        ("Rule", "[FREE, Phase('a', 1, math.nan)]", 6, "not finite"),
        ("Rule", "[FREE, Phase('a', 1, start='free', update=-1)]", 6, "an earlier update"),
        ("Rule", "[FREE, FREE]", 6, "two phases are called 'free'"),
        ("Rule", "[Phase('a', 1, 1), FREE]", 6, "the first phase must be the free one"),
        ("Rule", "[Phase('free'), Phase('a', 1)]", 6, "no phase has a weight"),
        ("Rule", "['free']", 6, "Mine.phases must return list[Phase], not ['free']"),
        ("FixedStep", "None", 6, "Mine.step must return State, not None"),
        ("FixedStep", "x + 0.1", 7, "AttributeError"),
        ("FixedStep", "State(x.parts[:1])", 6, "as many parts"),
        ("FixedStep", "x + velocity(x) * np.random.rand()", 6, "draws random numbers"),
        ("FixedStep", "x + velocity(x) * sympy.Symbol('dt')", 6, "the symbol dt, which has no"),
        ("Optimizer", "-e.rate * e.gradient", 6, "must return tuple[Expr, Mapping[str, Expr]]"),
        (
            "Optimizer",
            "-e.rate / abs(e.gradient), {}",
            6,
            "uses Abs, which no backend has. Use Where",
        ),
        ("Optimizer", "Where(e.gradient > 0, -1, 1), {}", 6, "uses StrictGreaterThan"),
        (
            "Optimizer",
            "-e.gradient, {'m': e.rate}",
            6,
            "returns the memory ('m',), but declares ()",
        ),
        ("Flow", "-unit.slop", 7, "no attribute 'slop'"),
        ("Model", "None", 6, "Mine.expand must return dict[str, Any]"),
        ("Graph", "[[0, 1]]", 6, "Mine.edges must return ndarray"),
        ("DataSource", "open('absent')", 7, "FileNotFoundError"),
        ("DataSource", "Data(Patterns(inputs={'input': [[1, 2]]}))", 6, "as NumPy arrays"),
    ],
)
def test_check_finds_it(base, returned, line, expected):
    path, setting = plugin(base, returned)
    message = refusal(setting, plugins=[path])
    assert message.startswith(f"plugin mine.py:{line}") and expected in message


@pytest.mark.parametrize(
    ("base", "returned", "expected"),
    [
        ("Solver", "landscape.minimise('hiden', None)", "mine.py:7: KeyError: 'hiden'"),
        ("External", "(1 / 0 for _ in x)", "mine.py:7: ZeroDivisionError"),
        ("External", "iter([x[:1]])", "mine.py:6: follow must yield arrays of shape (4,)"),
        (
            "Integrator",
            "x",
            "mine.py: Mine must subclass FixedStep, AdaptiveStep, External, Solver",
        ),
    ],
)
def test_the_run_finds_it(base, returned, expected):
    path, setting = plugin(base, returned)
    done = command("run", write(), "--plugin", path, "--set", setting, "--backend", "numpy")
    assert done.exit_code == 2 and f"error: plugin {expected}" in done.stderr


def test_a_whole_default_of_a_float_option_is_a_float_and_a_number_is_a_formula():
    path, setting = plugin("Flow", "-1 if isinstance(self.k, float | sympy.Expr) else 0")
    assert decay(setting, plugins=[path])["x_u"].values.ravel().tolist() == [1, 0.5, 0]


def test_a_bad_option_is_the_fault_of_the_spec():
    path, _ = plugin("Rule", "[FREE]")
    message = refusal("learning.rule={type: mine, k: soft}", plugins=[path])
    assert "(learning.rule.k): should be a valid number" in message


def test_no_builtin_would_be_refused_as_a_users_class():
    needed = {"oscillating": {"period": 1, "window": 2}}
    for kind, classes in discover().catalogue.items():
        for name, declared in classes.items():
            wrapped = guarded(declared, Provider("mine", "mine"))
            if kind in ("flow", "integrator", "rule", "optimizer"):
                plain = declared.model_validate(needed.get(name, {}))
                assert dict(wrapped.model_validate(needed.get(name, {}))) == dict(plain)
