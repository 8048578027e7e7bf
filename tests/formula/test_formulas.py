import math
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sympy import Symbol

from clengine import SpecError
from clengine.formula.cost import LARGEST_COST, cost
from clengine.formula.evaluate import evaluate
from clengine.formula.parse import parse
from tiny import decay, learn


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x**2 + 2**-1", -8.5),
        ("7 % x + 7 // x", 3),
        ("where(x > 2, sin(pi / 2), 5)", 1),
        ("clip(x, 0, 1) + max(x, 4) + abs(-x)", 8),
        ("log(x)\n + 1", math.log(3) + 1),
        ("0.1 + 0.2", 0.30000000000000004),
    ],
)
def test_values(text, expected):
    assert evaluate(parse(text), {Symbol("x"): 3.0}) == expected


@pytest.mark.parametrize("name", ["E", "I", "N", "O", "Q", "S", "beta", "gamma", "ϕ", "µ"])
def test_any_name_is_an_ordinary_parameter(name):
    term = f"{{type: site, group: x, formula: {name}*v**2/2, parameters: {{{name}: 0.5}}}}"
    assert decay(f"energy.leak={term}")["x_u"].values.ravel().tolist() == [1, 0.75, 0.5625]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a*x^2", "Write '**'"),
        ("lambda*x", "Write 'lam'"),
        ("9**9**9", "no finite value"),
        ("(x**999)**999", "at most 1000"),
        ("(9*x)**999", "no finite value"),
        ("*".join(f"(x + {k})" for k in range(1, 60)), "may cost"),
        ("(" * 45 + "x" + " + 1) % x" * 45, "may cost"),
        ("x**" * 90 + "x", "may cost"),
        ("x + " * 120 + "x", "nested 100 deep"),
        ("x + " * 600 + "x", "2000 characters"),
        ("x/0", "no finite value"),
        ("sinn(x)", "Did you mean 'sin'?"),
        ("max(x)", "takes 2"),
        ("1if x else 2", "'1if' is not arithmetic"),
        ("2x", "2*v"),
        ("x # decay\n + 1", "comment"),
        ("open('made', 'w')", "unknown function"),
        ("__import__('os').mkdir('made')", "not arithmetic"),
    ],
)
def test_refused_and_never_executed(text, expected):
    with pytest.raises(SpecError, match=re.escape(expected)):
        parse(text)
    assert not Path("made").exists()


@pytest.mark.parametrize(
    "text",
    [
        "4 * e * ((s / (a - b))**12 - (s / (a - b))**6) + d * (1 - exp(-k * (abs(a - b) - r)))**2",
        " + ".join(f"a{k} * cos({k} * (x - y) + p{k})" for k in range(1, 9)),
    ],
)
def test_long_formulas_of_real_use_are_far_below_the_limit(text):
    assert cost(parse(text)) < LARGEST_COST / 10


@pytest.mark.parametrize(
    "formula", ["(3*v)**k", "exp(2000000000 * log(3*v)) / k", "tanh(" * 14 + "v/k" + ")" * 14]
)
def test_formulas_that_exact_algebra_would_never_finish(formula):
    term = f"{{type: site, group: x, formula: '{formula}', parameters: {{k: 2e9}}}}"
    result = decay(f"energy.more={term}", "groups.x.initial=0.25")
    np.testing.assert_allclose(result["x_u"].values.ravel(), [0.25, 0.125, 0.0625], atol=1e-8)


def test_vectors_count_once_they_are_written_out():
    term = "{type: site, group: x, formula: '" + "dot(v, v * " * 9 + "v" + ")" * 9 + "'}"
    with pytest.raises(SpecError, match="may cost"):
        decay(f"energy.more={term}", "groups.x.components=16")


@pytest.mark.parametrize("name", ["sinh", "cosh", "tanh"])
def test_hyperbolic_slopes(name):
    x, function = Symbol("x"), getattr(math, name)
    slope = evaluate(parse(f"{name}(2*x)").diff(x), {x: 0.3})
    assert slope == pytest.approx((function(0.600002) - function(0.599998)) / 2e-6)


FORMULAS = st.recursive(
    st.sampled_from(["x", "y", "0", "1", "-2", "0.5", "999", "1e308"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["**", "//", *"+-*/%<"]), inner)
        | st.builds("{}({})".format, st.sampled_from(["abs", "sqrt", "log", "exp", "sign"]), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=400, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
@given(FORMULAS | st.text("xy01e.,()[]*+-/^<='\\ \0é", max_size=12))
def test_any_text_is_a_formula_or_refused(text):
    try:
        formula = parse(text, ["x", "y"])
    except SpecError as error:
        assert str(error).startswith("in ")
    else:
        with np.errstate(all="ignore"):
            assert np.isrealobj(evaluate(formula, {Symbol(n): np.float64(0.7) for n in "xy"}))


def test_a_schedule_multiplies_the_rate_of_a_learned_parameter():
    plain = learn()["readout_w"].diff("snapshot").values
    halved = learn("energy.readout.w.schedule=0.5*(epoch < 1)")["readout_w"].diff("snapshot").values
    np.testing.assert_allclose(halved[0], plain[0] / 2)
    assert halved[1].all() and not halved[2:].any()


def test_a_schedule_multiplies_the_value_of_a_fixed_parameter():
    scheduled = learn("energy.teacher.gamma.schedule=2 + 0*step")
    np.testing.assert_allclose(scheduled["contrast"], learn("energy.teacher.gamma=2")["contrast"])
