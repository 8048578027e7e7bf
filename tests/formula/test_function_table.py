"""Every function of the table on every backend, against Python's own, and the rule for NaN."""

import itertools
import math
import operator

import numpy as np
import pytest
import sympy
from scipy import special, stats

import clengine
from clengine.backend import base
from clengine.backend.threefry import threefry
from clengine.formula.evaluate import evaluate
from clengine.formula.parse import parse
from clengine.formula.table import TABLE
from clengine.plan.ir.builder import Builder, external
from clengine.plan.ir.statements import Buffer, Logistic, Random, Scope
from clengine.plan.routines.routine import Routine
from clengine.system.symbols import Axis

BACKENDS, DTYPES = ["numpy", "numba", "jax"], ["float64", "float32"]
OWN = {
    "abs": abs,
    "sign": lambda x: (x > 0) - (x < 0),
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "softplus": lambda x: max(x, 0) + math.log1p(math.exp(-abs(x))),
    "max": max,
    "min": min,
    "where": lambda condition, yes, no: yes if condition else no,
    "below": operator.lt,
    "at_most": operator.le,
    "remainder": operator.mod,
    "floor_divide": operator.floordiv,
    "divide": operator.truediv,
}
NUMBERS = [math.nan, -7.5, -1, -0.25, 0, 0.5, 1, 3, 49]


def computed(values, given, backend, dtype):
    """Each of `values`, a formula in the entries of the arrays `given`, by a routine of its own."""
    builder, axis = Builder(), Axis("entry", len(given[0]))
    entries = [external(f"x{k}", Scope.MEMBER, (axis,)) for k in range(len(given))]
    for name, value in values.items():
        builder.assign(external(name, Scope.MEMBER, (axis,)), value(*entries))
    executable = base.load(backend).executable(Routine("", builder.statements, {}), dtype, 1, 1)
    for k, array in enumerate(given):
        executable.write(f"x{k}", array[None])
    executable.run()
    return {name: executable.read(name)[0] for name in values}


def expected(function, arguments):
    is_exception = function.name in ("below", "at_most", "where")
    if any(map(math.isnan, arguments)) and not is_exception:
        return math.nan
    try:
        return float(OWN.get(function.name, getattr(math, function.name, None))(*arguments))
    except (ValueError, ZeroDivisionError):
        return None  # it has no finite value


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("backend", BACKENDS)
def test_each_function(backend, dtype):
    given = np.array(list(itertools.product(NUMBERS, repeat=3))).T
    values = {f.name: lambda *x, f=f: f.node(*x[: f.arity]) for f in TABLE}
    found, reference = (computed(values, given, each, dtype) for each in (backend, "numpy"))
    for function in TABLE:
        wanted = [expected(function, row[: function.arity]) for row in given.T.tolist()]
        has_value, mine = np.array([each is not None for each in wanted]), found[function.name]
        precision = 8 * np.finfo(dtype).eps
        if backend == "jax" and function.name in ("sinh", "cosh"):
            # XLA takes exp(x + log(1/2)), which magnifies the rounding of that sum by x.
            precision = max(NUMBERS[1:]) / 2 * np.finfo(dtype).eps
        exact = np.array(wanted, float)[has_value]
        np.testing.assert_allclose(mine[has_value], exact, precision, err_msg=function.name)
        assert not np.isfinite(mine[~has_value]).any(), function.name
        np.testing.assert_array_equal(mine[~has_value], reference[function.name][~has_value])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("x % 107", lambda n: n % 107),
        ("x // 49", lambda n: n // 49),
        ("floor((x + 1) / 49)", lambda n: (n + 1) // 49),
        ("x / 49 >= 1", lambda n: n >= 49),
        ("-x % 3", lambda n: -n % 3),
    ],
)
def test_whole_numbers_divide_exactly(text, exact, backend):
    whole, formula, x = np.arange(2000), parse(text), sympy.Symbol("x")
    np.testing.assert_array_equal(evaluate(formula, {x: 1.0 * whole}), exact(whole))
    values = {"out": lambda entry: formula.xreplace({x: entry})}
    np.testing.assert_array_equal(
        computed(values, [whole], backend, "float32")["out"], exact(whole)
    )


@pytest.mark.parametrize(
    ("key", "counter", "words"),
    [  # the known answers of Random123
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 2, (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
@pytest.mark.parametrize("backend", BACKENDS)
def test_threefry_gives_its_published_values(key, counter, words, backend):
    given = np.array([*key, *counter], np.uint32)[:, None]
    assert np.ravel(threefry(given[:2], given[2:])).tolist() == list(words)
    builder = Builder()
    arguments = [Buffer(f"word{k}", (), Scope.MEMBER, "index").at() for k in range(4)]
    for k in (0, 1):
        builder.assign(external(f"out{k}", Scope.MEMBER), Random(sympy.Integer(k), *arguments))
    executable = base.load(backend).executable(Routine("", builder.statements, {}), "float64", 1, 1)
    for k, word in enumerate(given):
        executable.write(f"word{k}", word.view(np.int32))
    executable.run()
    assert [executable.read(f"out{k}").item() * 2**32 - 0.5 for k in (0, 1)] == list(words)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("backend", "size"), [("numpy", 9), ("jax", 9), *(("numba", n) for n in (3, 45, 100_000))]
)
def test_a_logistic_draw_is_the_logit_of_its_word(backend, size, dtype):
    builder, unit = Builder(), Axis("unit", size)
    draw = Logistic(*map(sympy.Integer, (5, 6, 7)), unit)
    builder.assign(Buffer("out", (size,), Scope.MEMBER, "real").at(unit), draw)
    executable = base.load(backend).executable(Routine("", builder.statements, {}), dtype, 1, 1)
    executable.run()
    low, high, counter = (np.full(size, k, np.uint32) for k in (5, 6, 7))
    pairs = threefry((low, high), (counter, np.arange(size, dtype=np.uint32)))
    bits = 32 if dtype == "float64" else 23
    r = ((np.column_stack(pairs).ravel()[:size] >> (32 - bits)) + 0.5) / 2**bits
    error = 4 * np.finfo(dtype).eps
    np.testing.assert_allclose(executable.read("out").ravel(), special.logit(r), error, error)


def kicks(size, steps, **changes):
    """With a leak and dt = 1, the state is the last draw."""
    spec = {
        "groups": {"x": {"size": size}},
        "energy": {"leak": {"type": "integral_leak", "group": "x"}},
        "dynamics": {"integrator": {"type": "euler", "dt": 1}, "temperature": 0.5},
    }
    result = clengine.run(spec, set={"dynamics.duration": steps, **changes})
    return result["x_u"].values[0, 0, 0, 1:]


def test_draws_are_normal_and_none_is_repeated():
    draws = kicks(1000, 1000, **{"record.stride": 1})
    assert len(np.unique(draws)) == draws.size
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-3
    for shifted in (np.roll(draws, 1, 0), np.roll(draws, 1, 1)):
        assert abs((draws * shifted).mean()) < 4e-3


def test_the_counter_of_the_noise_goes_on_past_what_float32_can_count():
    draws = kicks(1, 2**24 + 2**17, dtype="float32", **{"record.stride": 2**10})[-128:]
    assert len(np.unique(draws)) == 128


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_size_of_nan_is_not_at_least_0(backend):
    """XLA would take that for granted, and solvers ask it to find a NaN."""
    formula, x = parse("0 <= abs(x)"), sympy.Symbol("x")
    values = {"out": lambda entry: formula.xreplace({x: entry})}
    found = computed(values, [np.array([math.nan, -1, 0])], backend, "float64")["out"]
    assert found.tolist() == [0, 1, 1]
