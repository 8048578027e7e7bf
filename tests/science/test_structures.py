"""Structures that a plugin defines by indices, against energies that are written out in NumPy."""

from types import ModuleType

import numpy as np
import pytest
import scipy.optimize
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import clengine
from clengine.formula.evaluate import evaluate
from clengine.plugin import (
    Access,
    Axis,
    Definition,
    IndexedTerm,
    Normal,
    Parameter,
    hookimpl,
    lookup,
    wrap,
)
from clengine.system import incidence
from clengine.system.definition import Term
from clengine.testing import check_term

DRAWN = Parameter(init=Normal(std=0.3), learn=True)
FIRSTS, SECONDS = [0, 5, 5, 2, 0], [1, 1, 3, 0, 1]


class Ring(IndexedTerm):
    energy = "-w * sin(vi) * vj**2"
    w: Parameter = DRAWN

    def definition(self, groups):
        ring, _ = groups
        i, d = ring.axis, Axis("distance", 2)
        units = {"vi": ring.at(i), "vj": ring.at(wrap(i - d - 1, ring.size))}
        return Definition(units, {"w": [d]})

    @staticmethod
    def exactly(a, b, w):
        return -sum(w[d] * np.sin(a) @ np.roll(a, d + 1) ** 2 for d in range(2))


class Strided(IndexedTerm):
    """Its windows reach past both ends."""

    energy = "w * cos(vi - vj) + c * vi * vj"
    w: Parameter = DRAWN
    c: Parameter = DRAWN

    def definition(self, groups):
        fine, coarse = groups
        y, k = coarse.axis, Axis("offset", 3)
        units = {"vi": fine.at(2 * y + k - 1), "vj": coarse.at(y)}
        return Definition(units, {"w": [k], "c": [k, y]})

    @staticmethod
    def exactly(a, b, w, c):
        return sum(
            w[k] * np.cos(a[2 * y + k - 1] - b[y]) + c[k, y] * a[2 * y + k - 1] * b[y]
            for y, k in np.ndindex(4, 3)
            if 0 <= 2 * y + k - 1 < 6
        )


class Filtered(IndexedTerm):
    """A convolution with zero padding, inside a function."""

    energy = "(v - tanh(drive + c))**2 / 2"
    w: Parameter = DRAWN
    c: Parameter = DRAWN

    def definition(self, groups):
        image, out = groups
        y, x, p, q = (Axis(name, 2) for name in "yxpq")
        units = {"pixel": image.at(y + p - 1, x + q), "v": out.at(y, x)}
        return Definition(units, {"w": [p, q], "c": [y]}, drive="w * pixel", summed=[p, q])

    @staticmethod
    def exactly(a, b, w, c):
        image = np.vstack([np.zeros(3), a.reshape(2, 3)])
        drive = [[(w * image[y : y + 2, x : x + 2]).sum() for x in (0, 1)] for y in (0, 1)]
        return ((b.reshape(2, 2) - np.tanh(drive + c[:, None])) ** 2).sum() / 2


class Torus(IndexedTerm):
    energy = "w * (here - 2 * below)**2 * right"
    w: Parameter = DRAWN

    def definition(self, groups):
        sheet, _ = groups
        r, c = map(Axis, ("row", "column"), sheet.shape)
        below, right = sheet.at(wrap(r + 1, r.size), c), sheet.at(r, wrap(c + 1, c.size))
        return Definition({"here": sheet.at(r, c), "below": below, "right": right}, {"w": [r, c]})

    @staticmethod
    def exactly(a, b, w):
        a = a.reshape(2, 3)
        return (w * (a - 2 * np.roll(a, -1, 0)) ** 2 * np.roll(a, -1, 1)).sum()


class Listed(IndexedTerm):
    """Two tables, and a unit that all elements read."""

    energy = "w * vi * exp(vj) * last"
    w: Parameter = DRAWN

    def definition(self, groups):
        a, b = groups
        e = Axis("pair", 5)
        units = {"vi": a.at(lookup(FIRSTS, e)), "vj": b.at(lookup(SECONDS, e)), "last": b.at(2)}
        return Definition(units)

    @staticmethod
    def exactly(a, b, w):
        return w @ (a[FIRSTS] * np.exp(b[SECONDS])) * b[2]


class Pooled(IndexedTerm):
    """Its drive has two legs, reads one unit twice, and has a table beside another axis."""

    energy = "(v - drive)**2 / 2 + c * sin(drive)"
    w: Parameter = DRAWN
    c: Parameter = DRAWN

    def definition(self, groups):
        a, b = groups
        j, e = b.axis, Axis("pair", 5)
        units = {"one": a.at(lookup(FIRSTS, e)), "two": a.at(wrap(j + 2 * e, 6)), "v": b.at(j)}
        return Definition(units, {"w": [e], "c": [j]}, drive="w * sin(one) * two", summed=[e])

    @staticmethod
    def exactly(a, b, w, c):
        drive = a[(np.arange(4)[:, None] + 2 * np.arange(5)) % 6] @ (w * np.sin(a[FIRSTS]))
        return ((b - drive) ** 2).sum() / 2 + c @ np.sin(drive)


CLASSES = [Ring, Strided, Filtered, Torus, Listed, Pooled]
RANDOM = np.random.default_rng(0)
A, B = RANDOM.uniform(-1, 1, 6), RANDOM.uniform(-1, 1, 4)


def plugin(declared):
    module = ModuleType("own")
    module.clengine_terms = hookimpl(lambda: {"own": declared})
    return [module]


def network(declared):
    groups = ["a", "a"] if declared in (Ring, Torus) else ["a", "b"]
    return {
        "groups": {"a": {"shape": [2, 3], "initial": A}, "b": {"shape": [2, 2], "initial": B}},
        "energy": {
            "own": {"type": "own", "groups": groups},
            "well": {"type": "site", "group": ["a", "b"], "formula": "v**2 + v**4 - v"},
        },
    }


def energy_of(declared, result):
    parameters = [result[f"own_{name}"].values for name in "wc" if f"own_{name}" in result]
    return lambda v: declared.exactly(v[:6], v[6:], *parameters) + (v**2 + v**4 - v).sum()


def states(result):
    return np.hstack([result[name].values[0, 0, 0] for name in ("a_v", "b_v")])


@pytest.mark.parametrize("backend", ["numpy", "numba", "jax"])
@pytest.mark.parametrize("declared", CLASSES)
@pytest.mark.thorough("jax")
def test_energy_and_force(declared, backend):
    step = {"dynamics": {"integrator": {"type": "euler", "dt": 0.01}, "duration": 0.01}}
    result = clengine.run(network(declared) | step, plugins=plugin(declared), backend=backend)
    energy, (first, second) = energy_of(declared, result), states(result)
    assert result["trajectory_energy"].values.ravel()[0] == pytest.approx(energy(first), rel=1e-12)
    slopes = [(energy(first + 1e-6 * e) - energy(first - 1e-6 * e)) / 2e-6 for e in np.eye(10)]
    np.testing.assert_allclose((first - second) / 0.01, slopes, atol=1e-7)


@pytest.mark.parametrize("declared", CLASSES)
def test_check_term_passes(declared):
    check_term(network(declared), plugins=plugin(declared))


@pytest.mark.parametrize("declared", CLASSES)
def test_the_hessian_is_that_of_the_energy(declared):
    net = clengine.Network(network(declared), plugins=plugin(declared))
    parameters = [net.parameters[name] for name in ("own_w", "own_c") if name in net.parameters]

    def slopes(v):
        def energy(v):
            return declared.exactly(v[:6], v[6:], *parameters) + (v**2 + v**4 - v).sum()

        return np.array([energy(v + e) - energy(v - e) for e in 1e-4 * np.eye(10)]) / 2e-4

    v = np.r_[A, B]
    expected = np.array([slopes(v + e) - slopes(v - e) for e in 1e-4 * np.eye(10)]) / 2e-4
    found = net.hessian(net.state({"a": A, "b": B})).toarray()
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("solver", ["newton", "block_descent"])
@pytest.mark.parametrize("declared", CLASSES)
def test_solvers_find_the_minimum(declared, solver):
    dynamics = {"integrator": solver, "duration": 12 if solver == "newton" else 100}
    result = clengine.run(network(declared) | {"dynamics": dynamics}, plugins=plugin(declared))
    best = scipy.optimize.minimize(energy_of(declared, result), np.r_[A, B], tol=1e-9).x
    np.testing.assert_allclose(states(result)[-1], best, atol=1e-6)
    assert not result["trajectory_unconverged"].any()


@pytest.mark.parametrize("declared", CLASSES)
@pytest.mark.thorough(but=["Ring", "Pooled"])
def test_it_learns_and_its_result_serves(declared):
    spec = network(declared)
    spec["energy"]["teacher"] = {"type": "teacher_forcing", "group": "a"}
    spec["data"] = {"targets": {"a": [A / 2, A[::-1] / 2]}}
    spec["dynamics"] = {"integrator": {"type": "euler", "dt": 0.04}, "duration": 8}
    rule = {"type": "equilibrium_propagation", "beta": 0.01}
    spec["learning"] = {"rule": rule, "epochs": 2, "batch": 2, "optimizer": {"rate": 0.1}}
    spec["record"] = {"trajectories": "none"}
    result = clengine.run(spec, plugins=plugin(declared), output="own.nc")
    assert result["loss"][1] < result["loss"][0]
    reference = clengine.run(spec, plugins=plugin(declared), backend="numpy")
    np.testing.assert_allclose(result["own_w"], reference["own_w"], atol=1e-12)
    np.testing.assert_allclose(result["contrast"], reference["contrast"], atol=1e-12)
    again = clengine.run({"from": "own.nc"}, plugins=plugin(declared), backend="numpy")
    np.testing.assert_array_equal(again["own_w"][0], result["own_w"][-1])
    assert clengine.plot(result).axes


@pytest.mark.parametrize(
    ("declared", "lines"),
    [
        (
            Ring,
            [
                "Σ_{i∈A, 0≤j<2} w_j v_{A: mod(i − j − 1, 6)}² sin(v_i)",
                "sin(v_{A: mod(i + j + 1, 6)})",
            ],
        ),
        (Strided, ["v_{A: 2 i + j − 1}) [2 i + j − 1 ≥ 0] [2 i + j − 1 < 6]"]),
        (Filtered, ["h_jl = Σ_{0≤i<2, 0≤k<2} w_ik v_{A: i + j − 1, k + l} [i + j − 1 ≥ 0]"]),
        (Listed, ["Σ_{0≤j<5, a0_j=i}", "0, 5, 5, 2, 0"]),
    ],
)
def test_explain_prints_the_indices(declared, lines):
    explanation = clengine.explain(network(declared), plugins=plugin(declared))
    assert [line for line in lines if line not in str(explanation)] == []
    assert r"\sum" in explanation.latex


def test_a_lag_is_a_delay():
    class Lagged(IndexedTerm):
        energy = "-w * vi * vj"
        w: Parameter = DRAWN

        def definition(self, groups):
            (a, b), d = groups, Axis("lag", 3)
            units = {"vi": a.at(a.axis), "vj": b.at(b.axis, lag=d + 1)}
            return Definition(units, {"w": [d, a.axis, b.axis]})

    start = {"type": "normal", "std": 1}
    spec = {
        "path": {"points": 4, "dt": 1},
        "groups": {"a": {"size": 2, "initial": start}, "b": {"size": 3, "initial": start}},
        "energy": {"link": {"groups": ["a", "b"], "w": RANDOM.normal(size=(3, 2, 3))}},
        "dynamics": {"integrator": "euler", "duration": 0.3},
    }
    own, built_in = (
        clengine.run(spec, set={"energy.link.type": name}, plugins=plugin(Lagged), backend="numpy")
        for name in ("own", "delayed_cyclic")
    )
    np.testing.assert_allclose(own["b_v"], built_in["b_v"], atol=1e-14)


K = Axis("k", 2)


@pytest.mark.parametrize(
    ("define", "cause"),
    [
        (lambda a, b: Definition({"vi": a.at(a.axis**2), "vj": b.at(K)}), "is no index"),
        (lambda a, b: Definition({"vi": a.at(K / 2), "vj": b.at(K)}), "is no index"),
        (lambda a, b: Definition({"vi": a.at(wrap(K, 5)), "vj": b.at(K)}), "all 6 places"),
        (lambda a, b: Definition({"vi": a.at(lookup([0, 6], K)), "vj": b.at(K)}), "beyond its 6"),
        (lambda a, b: Definition({"vi": a.at(lookup([0], K)), "vj": b.at(K)}), "one whole number"),
        (lambda a, b: Definition({"vi": a.at(K, K, K), "vj": b.at(K)}), "shape [2, 3]"),
        (lambda a, b: Definition({"vi": a.at(K), "vj": a.at(K)}), "each of its groups"),
        (lambda a, b: Definition({"vi": a.at(K), "vj": b.at(Axis("k", 3))}), "have one name"),
        (lambda a, b: Definition({"vi": a.at(K), "vj": b.at(K, lag=1)}), "periodic 'path'"),
        (lambda a, b: Definition({"vi": a.at(K), "vj": b.at(K)}, {"g": [K]}), "no Parameter 'g'"),
        (
            lambda a, b: Definition({"vi": a.at(K), "vj": b.at(0)}, drive="vi", summed=[K]),
            "both in the drive and outside",
        ),
        (lambda a, b: [a.at(K)], "must return Definition"),
    ],
)
def test_a_faulty_definition_is_refused(define, cause):
    class Faulty(IndexedTerm):
        energy = "w * vi * vj"
        w: Parameter = DRAWN

        def definition(self, groups):
            return define(*groups)

    with pytest.raises(clengine.SpecError) as caught:
        clengine.check(network(Faulty), plugins=plugin(Faulty))
    assert cause in str(caught.value)


@st.composite
def terms(draw):
    axes = tuple(Axis(name, draw(st.integers(1, 4))) for name in "pqr")

    def index(size):
        linear = sum(draw(st.integers(-2, 3)) * axis for axis in axes) + draw(st.integers(-2, 2))
        return wrap(linear, size) if draw(st.booleans()) else sympy.sympify(linear)

    shapes = [draw(st.lists(st.integers(1, 4), min_size=1, max_size=2)) for _ in range(2)]
    legs = tuple(Access("g", tuple(map(index, shape)), tuple(shape)) for shape in shapes)
    return Term("", legs, axes, (None,) * 3)


@given(terms())
@settings(max_examples=150, deadline=None, derandomize=True)
def test_the_backward_rule_finds_each_element_once(term):
    def unit(access, values):
        indices = [int(evaluate(index, values)) for index in access.indices]
        if all(0 <= k < size for k, size in zip(indices, access.shape, strict=True)):
            return np.ravel_multi_index(indices, access.shape)
        return None

    def each(axes):
        return (dict(zip(axes, p, strict=True)) for p in np.ndindex(*(a.size for a in axes)))

    expected = [
        (unit(term.legs[0], values), *values.values())
        for values in each(term.axes)
        if all(unit(access, values) is not None for access in term.legs)
    ]
    around, own = incidence.around(term, None, 0), incidence.unit_axis(term, 0)
    found = [
        (values[own], *(evaluate(around.values[axis], values) for axis in term.axes))
        for values in each((own, *around.over))
        if evaluate(around.condition, values)
    ]
    assert sorted(found) == sorted(expected)
