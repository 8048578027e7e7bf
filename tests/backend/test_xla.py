"""What the jax backend hands to XLA: convolutions, reshapes, and linear solves without the host."""

from pathlib import Path

import numpy as np
import pytest
from sympy import Integer

import clengine
from clengine.backend.arrays import Grid
from clengine.backend.program import Program
from clengine.formula.functions import FloorDivide, Remainder, Where
from clengine.formula.indices import clamped, in_range
from clengine.plan.ir.statements import Assign, Buffer, Scope
from clengine.system.incidence import solution
from clengine.system.symbols import Axis

jax = pytest.importorskip("jax")

from jax.extend.core import jaxprs_in_params  # noqa: E402

from clengine.backend.xla import convolution, executable, tracing  # noqa: E402

SPECS = Path(__file__).parents[2] / "specs"
ONE_STEP = ["learning.epochs=1", "record.trajectories=none"]


@pytest.fixture(autouse=True)
def _in_double_precision():
    with jax.enable_x64(True):
        yield


def operations(jaxpr, is_conditional=False):
    """The name of each, and whether it runs only under a condition."""
    for equation in jaxpr.eqns:
        yield equation.primitive.name, is_conditional
        is_inside = is_conditional or "when" in str(equation.source_info.name_stack)
        for inner in jaxprs_in_params(equation.params):
            yield from operations(inner, is_inside)


class Traced(Exception):
    pass


def traced_training(spec, settings):
    """The program of the routine `train`. Nothing is compiled."""

    def trace(self, members, arrays, counts):
        changed = {name: arrays.pop(name) for name in self.changed}
        if self.routine.name == "train":
            raise Traced(self.compiled(members).trace(changed, arrays, counts))
        return changed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Traced) as caught:
        patch.setattr(executable.Executable, "_called", trace)
        clengine.run(spec, set=settings, backend="jax")
    return caught.value.args[0]


# Single statements


def array(name, *shape, scope=Scope.LOCAL):
    return Buffer(name, shape, scope, "real")


def operations_of(body, given, members=()):
    """Their names, once the result has been found to be that of NumPy."""
    random, target = np.random.default_rng(0), body[-1].target.buffer
    buffers = [*given, *(statement.target.buffer for statement in body)]
    arrays = [random.normal(size=(3,) * b.is_local + b.shape + members) for b in buffers]

    def result(program, arrays):
        state = dict(zip(buffers, arrays, strict=True))
        program._action(state)
        return state[target]

    grid = tracing.JaxGrid(jax.numpy, np.dtype(float), members)
    program = tracing.JaxProgram(grid, convolution.with_joined_sums(body))
    traced = jax.jit(lambda arrays: result(program, arrays)).trace(arrays)
    found = np.array(traced.lower().compile()(arrays))
    expected = result(Program(Grid(np, np.dtype(float), members), body), arrays)
    np.testing.assert_allclose(found, expected, atol=1e-12)
    return {name for name, _ in operations(traced.jaxpr)}


@pytest.mark.parametrize(
    ("stride", "padding", "taps", "members"), [(1, 0, 3, ()), (2, 1, 3, (2,)), (3, 2, 7, ())]
)
def test_the_way_back_is_one_convolution(stride, padding, taps, members):
    """In the last case the kernel is longer than the result, and the two change their roles."""
    n, row, source, channel = Axis("n", 9), Axis("row", taps), Axis("s", 2), Axis("c", 3)
    y = Axis("y", (9 + 2 * padding - taps) // stride + 1)
    adjoint, w = array("adjoint", y.size, 3), array("w", 3, taps, 2, scope=Scope.MEMBER)
    windows = array("windows", y.size, taps, 2, scope=Scope.TEMPORARY).at(y, row, source)
    solved, exists, _ = solution([(stride * y + row - padding, n)], {y, row})
    read = windows.xreplace({axis: clamped(value, axis.size) for axis, value in solved.items()})
    left = tuple({y, row} - set(solved))
    body = [
        Assign(windows, adjoint.at(y, channel) * w.at(channel, row, source), (channel,)),
        Assign(array("passed", 9, 2).at(n, source), Where(exists, read, 0), left),
    ]
    assert "conv_general_dilated" in operations_of(body, [adjoint, w], members)


def test_the_gradient_of_strided_kernels_is_a_convolution_for_each_member():
    slot, y, x, row, column, source, channel = map(Axis, "nyxrcso", (2, 3, 4, 3, 2, 2, 5))
    image, signal = array("image", 2, 7, 8, 2), array("signal", 2, 3, 4, 5)
    summand = image.at(slot, 2 * y + row, 2 * x + column, source) * signal.at(slot, y, x, channel)
    gradient = array("gradient", 2, 3, 2, 5).at(source, row, column, channel)
    found = operations_of([Assign(gradient, summand + 1, (slot, y, x))], [image, signal], (2,))
    assert "conv_general_dilated" in found and "gather" not in found


Y, R = Axis("y", 6), Axis("r", 3)


@pytest.mark.parametrize(
    ("index", "mask", "is_convolution"),
    [
        (Y + 2 * R, Integer(1), True),
        (clamped(Y + R - 1, 6), in_range(Y + R - 1, 6), True),
        (clamped(Y + R - 1, 6), Integer(1), False),
        (Remainder(Y + R, 6), Integer(1), False),
        (FloorDivide(Y + R, 2), Integer(1), False),
        (Y + R, in_range(Y - R, 6), False),
    ],
    ids=["dilated", "zeros around", "edges repeated", "ring", "upsampled", "another mask"],
)
def test_only_a_convolution_is_taken_for_one(index, mask, is_convolution):
    v, w = array("v", 10), array("w", 3, scope=Scope.MEMBER)
    body = [Assign(array("out", 6).at(Y), Where(mask, v.at(index) ** 2 * w.at(R), 0), (R,))]
    assert ("conv_general_dilated" in operations_of(body, [v, w])) == is_convolution


@pytest.mark.parametrize(
    ("read", "written", "gathers"),
    [
        (3 * Y + R + 1, 6 * R + Y + 2, False),
        (3 * clamped(FloorDivide(Y, 2), 2) + R, 3 * Y + R, False),
        (4 * R + clamped(Y - 1, 4), 6 * Y + 2 * R, False),
        (4 * Y + R, 3 * Y + R, True),
        (17 - 3 * Y + R, 3 * Y + R, True),
    ],
    ids=["reshaped", "repeated", "padded", "with gaps", "reversed"],
)
def test_a_rearrangement_needs_no_gather(read, written, gathers):
    v = array("v", 24)
    found = operations_of([Assign(array("out", 36).at(written), v.at(read))], [v], (2,))
    assert ("gather" in found) == gathers


# Whole routines

IMAGES = {
    "groups": {
        "input": {"shape": [2, 7, 10]},
        "first": {"shape": [2, 7, 10], "activation": "tanh"},
        "second": {"shape": [3, 2, 2], "activation": "tanh"},
    },
    "fields": {
        "drive": {"type": "convolution", "of": "input", "channels": 2, "kernel": 3, "padding": 1},
        "strided": {"type": "convolution", "of": "first", "channels": 3, "kernel": 3}
        | {"stride": 2, "padding": 1},
        "pooled": {"type": "pool", "of": "strided", "kernel": 2},
    },
    "energy": {
        "lower": {"type": "site", "group": "first", "formula": "-v * drive"},
        "upper": {"type": "site", "group": "second", "formula": "-v * pooled"},
        "leak": {"type": "integral_leak", "group": ["first", "second"]},
        "teacher": {"type": "teacher_forcing", "group": "second", "gamma": 1},
    },
    "dynamics": {"integrator": {"type": "euler", "dt": 0.5}, "duration": 2, "tolerance": 0},
    "data": {
        "inputs": {"input": np.random.default_rng(0).random((2, 140))},
        "targets": {"second": np.random.default_rng(1).random((2, 12))},
    },
    "learning": {"rule": "contrastive", "optimizer": {"type": "sgd", "rate": 0.1}, "batch": 2},
}


def test_the_value_the_way_back_and_the_gradient_are_convolutions_in_full_precision():
    text = traced_training(IMAGES, [*ONE_STEP, "dtype=float32"]).lower().as_text()
    lines = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    for form in ("stride = [2, 2]", "lhs_dilate = [2, 2]", "rhs_dilate = [2, 2]"):
        assert any(form in line for line in lines), form
    assert all(line.count("HIGHEST") == 2 for line in lines)


@pytest.mark.parametrize(
    ("name", "solve", "callbacks"),
    [
        ("allostery", ("cholesky", True), {"under a condition"}),  # with a shift, or without
        ("lagrange", ("lu", False), set()),
        ("transistors_xor", ("lu", False), {"under a condition"}),  # forces and a held field
        ("digits_resistors", ("cholesky", True), {"under a condition"}),  # 67 held drops
    ],
)
def test_only_what_needs_scipy_calls_the_host_in_each_step(name, solve, callbacks):
    found = set(operations(traced_training(SPECS / f"{name}.yaml", ONE_STEP).jaxpr))
    assert solve in found
    assert callbacks == {
        "under a condition" if is_conditional else "in each step"
        for operation, is_conditional in found
        if "callback" in operation
    }
