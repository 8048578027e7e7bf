"""`clengine.testing` passes the built-ins, and fails plugins that are wrong on purpose."""

from pathlib import Path

import pytest

from clengine.plugin import Activation, FixedStep, PairTerm, Parameter, SiteTerm
from clengine.plugin.loading.registry import discover
from clengine.testing import check_activation, check_backends, check_order, check_term

BUILTIN = discover().catalogue
SPECS = Path(__file__).parents[2] / "specs"
K = {"parameters": {"k": 0.7}}
OPTIONS = {
    "quadratic_coupling": {"groups": ["b", "b"], "diagonal": True},
    "cosine_oscillator": {"groups": ["b", "b"]},
    "resistor": {"edges": [[0, 1], [3, 1], [0, 2]]},
    "site": {"formula": "k * exp(v) * gain", **K},
    "pair": {"formula": "tanh(k * vi) * vj**2", **K},
    "projection": {"formula": "(v - tanh(k * drive))**2", **K},
    "action": {"lagrangian": "v_dot**2 / 2 + k * cos(v + t)", **K},
}
STATED = ["directed_coupling", "transistor"]


@pytest.mark.parametrize("name", sorted(BUILTIN["term"].keys() - {"clamp", *STATED}))
def test_the_builtin_terms(name):
    check_term(BUILTIN["term"][name], **OPTIONS.get(name, {}))


@pytest.mark.parametrize("name", STATED)
def test_a_stated_force_has_no_energy_to_check(name):
    with pytest.raises(AssertionError, match="no term with an energy"):
        check_term(BUILTIN["term"][name])


def test_a_stated_force_learns_alike_on_the_backends():
    check_backends(BUILTIN["term"]["transistor"])


def test_the_terms_of_a_spec_with_vectors_and_subsets():
    check_term(SPECS / "springs.yaml")


def site(formula):
    return type("Wrong", (SiteTerm,), {"energy": formula, "__module__": __name__})


class Rounded(PairTerm):
    energy = "vi * vj * floor(1e9 * w) / 1e9"
    w: Parameter = Parameter(init=1.0)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (site("v**2 + floor(1e9 * v) / 1e9"), r"Wrong: the force on c\[\d\], at v = .*, but the"),
        (site("sign(v)"), "Wrong: it exerts no force"),
        (site("sqrt(v)"), "Wrong: .* not finite. .* states="),
        (site("x**2"), "unknown symbol 'x'"),
        (Rounded, r"Rounded: the learning signal of w\[\d, \d\], at .*, is -?0, but the energy"),
        (BUILTIN["term"]["clamp"], "no term with an energy"),
    ],
)
def test_a_wrong_term_fails(term, expected):
    with pytest.raises(AssertionError, match=expected):
        check_term(term)


def test_a_term_is_checked_where_it_is_defined():
    check_term(site("sqrt(v)"), states=(0.2, 2))


@pytest.mark.parametrize("name", BUILTIN["activation"])
def test_the_builtin_activations(name):
    check_activation(BUILTIN["activation"][name])


class Softsign(Activation):
    function = "x / (1 + abs(x))"
    inverse = "v / (1 - abs(v))"
    integral = "log1p(abs(x)) - abs(v)"
    limits = (-1, 1)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"function": "-x / (1 + abs(x))"}, "function falls at x ="),
        ({"inverse": "v / (1 + abs(v))"}, r"inverse\(function\(x\)\) is"),
        ({"integral": "log1p(abs(x))"}, "the slope of integral is"),
        ({"integral": Softsign.integral + " + 1"}, "integral is 1 at x = 0, not 0"),
        ({"integral": "log(exp(2 * x))"}, "integral is not finite at x = -500"),
        ({"limits": (0, 1)}, r"limits is \(0, 1\), but function is -0.998"),
        (
            {
                "function": "clip(x, -9, 9)",
                "inverse": "v",
                "integral": "v**2 / 2",
                "limits": (-9, None),
            },
            "limits is .* function is 9 at",
        ),
    ],
)
def test_a_wrong_activation_fails(change, expected):
    check_activation(Softsign)
    with pytest.raises(AssertionError, match=f"Wrong: {expected}"):
        check_activation(type("Wrong", (Softsign,), change | {"__module__": __name__}))


@pytest.mark.parametrize(("name", "order"), [("euler", 1), ("heun", 2), ("rk4", 4), ("tsit5", 5)])
def test_the_builtin_integrators(name, order):
    assert check_order(BUILTIN["integrator"][name], order) == pytest.approx(order, abs=0.5)


class Midpoint(FixedStep):
    stage: float = 0.5
    speed: float = 1

    def step(self, velocity, x):
        return x + velocity(x + velocity(x) * self.dt * self.stage) * self.dt * self.speed


@pytest.mark.parametrize(
    ("order", "options", "expected"),
    [
        (2, {"stage": 0.4}, "order (0.9|1.0)., not 2"),
        (2, {"speed": 0.5}, "order -?0.0., not 2"),
        (1, {}, "order (1.9|2.0)., not 1"),
    ],
)
def test_a_wrong_order_fails(order, options, expected):
    with pytest.raises(AssertionError, match=f"Midpoint has the {expected}"):
        check_order(Midpoint, order, **options)


def test_the_backends_agree_on_a_builtin():
    check_backends(BUILTIN["optimizer"]["adam"], backends=["jax"])


def test_a_term_that_magnifies_rounding_fails_between_backends():
    with pytest.raises(AssertionError, match=r"\[.*=\d.*\] is .* on jax, but .* on numpy"):
        check_backends(site("cos(1e15 * v) / 1e15"), backends=["jax"])


def test_a_run_that_is_not_compiled_does_not_pass_as_one():
    with pytest.raises(AssertionError, match="runs on numpy only, not on numba"):
        check_backends(BUILTIN["integrator"]["scipy"])
