"""A symmetry of a formula is proved, or it is not used."""

import itertools

import numpy as np
import pytest
import sympy
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import clengine
from clengine.formula.evaluate import evaluate
from clengine.formula.parse import parse_with_vectors
from clengine.formula.vectors import written_out
from clengine.system.symbols import Component, leg
from clengine.system.symmetry import has_symmetric_slopes, has_symmetric_values

TWICE = ("x", "x")
ONE_STEP = {"integrator": {"type": "euler", "dt": 0.1}, "duration": 0.1, "tolerance": 0}

SYMMETRIC = [
    "4 * k * ((c / norm(vi - vj))**12 - (c / norm(vi - vj))**6)",
    "where(norm(vi - vj) < 2.5 * c, (c / norm(vi - vj))**12 - (c / norm(vi - vj))**6, 0)",
    "k * (1 - exp(-2.5 * (norm(vi - vj) - c)))**2",
    "k * (norm(vi - vj) - c)**2 / 2",
    "max(c - norm(vi - vj), 0)**2.5",
    "max(abs(vi - vj) - c, 0)**2",
    "abs(vi - vj)",
    "k / abs(vi - vj)",
    "abs(vi - vj)**c",
    "(vi - vj) * sign(vi - vj)",
    "where(abs(vi - vj) < c, (vi - vj)**2 / 2, c * (abs(vi - vj) - c / 2))",
    "where(vi > vj, vi - vj, vj - vi)**2",
    "max(vi - vj, 0)**2 + min(vi - vj, 0)**2",
    "clip(vi - vj, -1, 1)**2",
    "min((vi - vj)**2, c)",
    "-k * cos(vi - vj) - c * cos(2 * (vi - vj))",
    "cos(vi - vj + pi)",
    "cos(vi - vj - c) + cos(vi - vj + c)",
    "sin((vi - vj) / 2)**2",
    "-k * dot(vi, vj)",
    "dot(vi, vj) / (norm(vi) * norm(vj))",
    "dot(vi - vj, vi - vj)**6",
    "exp(-(vi - vj)**2)",
    "k * (vi + vj)**2",
    "(vi - vj)**40",
    "(0.1 * vi - 0.1 * vj)**2",
    "vi * (vi - vj) + vj**2",
    "log(cosh(k * (vi - vj)))",
    "(vi - vj) * tanh(vi - vj)",
    "(vi - vj) * erf(vi - vj) + atan(vi - vj) * sinh(vi - vj)",
    "(tanh(vi) - tanh(vj))**2",
    "sigmoid(vi - vj) * (1 - sigmoid(vi - vj))",
    "sqrt(1 + (vi - vj)**2)",
    "-log(1 - (vi - vj)**2 / c**2)",
    "log(vi / vj)**2",
    "(vi - vj) * (log(vi) - log(vj))",
]
UNEQUAL_AT_TIES = [
    "max(vi, vj)",
    "k * min(vi, vj)**2",
    "where(vi < vj, vi, vj)",
    "max(vi - vj, vj - vi)",
    "where(vi >= vj, vi - vj, vj - vi)",
    "((vi - vj + pi) % (2 * pi) - pi)**2",
    "(vi - vj - c * floor((vi - vj) / c + 0.5))**2",
]
DIRECTED = [
    "vi * vj**2",
    "max(vi - vj - 20, 0)**2",
    "(vi - vj)**2 + 1e-12 * vi",
    "(vi - vj + 1e-20)**2",
    "(vi - vj)**2 + where(vi > 1e6, 1, 0)",
    "cos(vi - vj - c)",
    "cos(vi - vj + 0.001)",
    "sin(vi - vj)",
    "(vi - vj)**41",
    "clip(vi - vj, -1, 2)**2",
    "abs(vi - vj) * (vi - vj > -1) * (vi - vj <= 1)",
    "floor(vi - vj) + floor(vj - vi) * 2",
    "vi[0] * vj[0]**2",
    "min(vi + 1, 1e20) * vj + min(vj, 1e20) * vi",
    "1e-200 * vi * (1e-200 * vj + 1e-200)",
]


def energy_of(text, components=1):
    formula = parse_with_vectors(text).xreplace(
        {sympy.Symbol("vi"): leg(0), sympy.Symbol("vj"): leg(1)}
    )
    vectors = [leg(0), leg(1)] if components > 1 else []
    return written_out(formula, vectors, components, lambda symbol, k: Component(symbol.name, k))


@pytest.mark.parametrize("components", [1, 3])
@pytest.mark.parametrize("text", SYMMETRIC)
def test_ordinary_formulas_are_proved_symmetric(text, components):
    assert has_symmetric_slopes(energy_of(text, components), TWICE)


@pytest.mark.parametrize("components", [1, 16])
@pytest.mark.parametrize("text", UNEQUAL_AT_TIES)
def test_equal_values_do_not_make_equal_slopes(text, components):
    energy = energy_of(text, components)
    assert has_symmetric_values(energy, TWICE)
    assert not has_symmetric_slopes(energy, TWICE)


@pytest.mark.parametrize("components", [1, 3])
@pytest.mark.parametrize("text", DIRECTED)
def test_a_direction_is_seen_however_small_or_far_away(text, components):
    assert not has_symmetric_values(energy_of(text, components), TWICE)


def test_a_spring_in_a_periodic_box_is_symmetric():
    text = "(norm((vi - vj + c / 2) % c - c / 2) - k)**2"
    assert has_symmetric_values(energy_of(text, 3), TWICE)


def test_an_unknown_function_has_no_parity():
    function = sympy.Function("f")
    assert has_symmetric_values(function((leg(0) - leg(1)) ** 2), TWICE)
    assert not has_symmetric_values(function(leg(0) - leg(1)), TWICE)


def test_every_two_legs_on_one_group_are_swapped():
    angle = sympy.cos(leg(0) - 2 * leg(1) + leg(2))
    assert has_symmetric_slopes(angle, ("x", "y", "x"))
    assert not has_symmetric_values(angle, ("x", "x", "x"))


LEAVES = ["(vi - vj)", "(vj - vi)", "(vi + vj)", "vi", "vj", "c", "1", "0.5", "-2"]
FORMS = [
    *(f"{name}({{}})" for name in ("abs", "sign", "floor", "sin", "cos", "tanh", "sigmoid")),
    *(f"({{}} {operator} {{}})" for operator in ("+", "-", "*", "<", "<=")),
    *("({})**2", "({})**3", "({} % 2)", "({} // 2)", "({} / 4)"),
    *("max({}, {})", "min({}, {})", "where({}, {}, {})", "clip({}, -1, 1)"),
]
FORMULAS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner, inner),
    max_leaves=12,
)
WRAPPERS = ["{0}", "({0})**2", "abs({0})", "({0}) * (vi - vj)", "max({0}, {1})", "({0}) + ({1})"]
# Halves are exact in binary, so this grid lands on the ties and kinks themselves.
GRID = np.array(list(itertools.product([-30, *np.arange(-2.5, 3, 0.5), 21.25], repeat=3))).T


@settings(max_examples=300, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
@given(FORMULAS, st.sampled_from(WRAPPERS))
@example("vi", "max({0}, {1})")
@example("clip((vi - vj), -c, c)", "({0})**2")
def test_what_is_proved_holds_for_numbers(text, wrapper):
    mirror = text.replace("vi", "v_").replace("vj", "vi").replace("v_", "vj")
    energy = energy_of(wrapper.format(text, mirror))
    vi, vj, c = GRID

    def agree(formula, swapped):
        with np.errstate(all="ignore"):
            one = evaluate(formula, {leg(0): vi, leg(1): vj, sympy.Symbol("c"): c}) + 0 * c
            two = evaluate(swapped, {leg(0): vj, leg(1): vi, sympy.Symbol("c"): c}) + 0 * c
        valued = np.isfinite(one) & np.isfinite(two)
        return np.allclose(one[valued], two[valued], rtol=1e-7, atol=1e-7)

    assert agree(energy, energy) or not has_symmetric_values(energy, TWICE)
    slopes = energy.diff(leg(0)), energy.diff(leg(1))
    assert agree(*slopes) or not has_symmetric_slopes(energy, TWICE)


def stepped(initial, backend="numpy", components=1, **term):
    spec = {
        "groups": {"x": {"size": len(initial), "components": components, "initial": initial}},
        "energy": {"pairs": {"type": "pair", "groups": ["x", "x"], **term}},
        "dynamics": ONE_STEP,
    }
    return clengine.run(spec, backend=backend)["x_v"].isel(time=-1).values.ravel()


def test_a_direction_far_from_zero_gives_both_ends_their_force():
    found = stepped([30, 0], formula="max(vi - vj - 20, 0)**2 / 2", edges=[[0, 1]])
    np.testing.assert_allclose(found, [29, 1])


def test_a_direction_between_components_takes_an_edge_each_way():
    term = {"formula": "w * vi[0] * vj[1]", "parameters": {"w": [1, 2]}, "edges": [[0, 1], [1, 0]]}
    found = stepped([[1, 2], [3, 4]], components=2, **term)
    np.testing.assert_allclose(found, [0.6, 1.4, 2.6, 3.9])


def test_at_a_tie_the_force_counts_once(backend):
    on_edge = stepped([1, 1], backend, formula="max(vi, vj)", edges=[[0, 1]])
    np.testing.assert_allclose(on_edge, [0.9, 1])
    np.testing.assert_allclose(stepped([1, 1, 0], backend, formula="max(vi, vj)"), [0.85, 0.85, 0])


def test_an_unproved_formula_on_all_pairs_is_refused_with_the_way_out():
    with pytest.raises(clengine.SpecError, match=r"list the 'edges'.*mirror image"):
        stepped([30, 0], formula="max(vi - vj - 20, 0)**2")


def coupled(**term):
    spec = {
        "groups": {"x": {"size": 2, "initial": [0, 1]}},
        "energy": {"pairs": {"groups": ["x", "x"], **term}},
        "dynamics": ONE_STEP,
    }
    return clengine.run(spec, backend="numpy")


ONES = [[1, 0.5], [0.5, 1]]


@pytest.mark.parametrize(
    ("term", "force"),
    [
        ({"type": "cosine_oscillator", "w": ONES}, 0.5 * np.sin(1)),
        ({"type": "resistor", "g": ONES}, 0.5),
        ({"type": "spring", "length": ONES}, 0.5),
        ({"type": "pair", "formula": "w / abs(vi - vj)", "parameters": {"w": ONES}}, -0.5),
        ({"type": "pair", "formula": "w * (vi - vj)**2 + vi * vj", "parameters": {"w": ONES}}, 0),
    ],
)
def test_a_diagonal_that_changes_no_force_is_stored_as_zero(term, force):
    result = coupled(**term)
    (name,) = (name for name in ("pairs_w", "pairs_g", "pairs_length") if name in result)
    assert result[name].values.tolist() == [[0, 0.5], [0.5, 0]]
    assert result["x_v"].isel(time=-1).values.ravel()[0] == pytest.approx(0.1 * force)


def test_only_a_term_with_that_key_is_told_to_add_diagonal():
    with pytest.raises(clengine.SpecError, match=r"Set it to 0, or add 'diagonal: true'\.$"):
        coupled(type="quadratic_coupling", w=ONES)
    with pytest.raises(clengine.SpecError, match=r"entry \[0, 0\] joins a unit .* Set it to 0\.$"):
        coupled(type="pair", formula="w * cos(vi + vj)", parameters={"w": ONES})
