"""The polynomial functions of the numba backend against mpmath, and against libm at the edges."""

import functools
from ctypes import c_int64

import mpmath
import numpy as np
import pytest
import scipy.special

from clengine.backend.compiled.cache import compile_kernel

# Each function exactly, and as NumPy has it.
FUNCTIONS = {
    "tanh": (mpmath.tanh, np.tanh),
    "sigmoid": (lambda x: 1 / (1 + mpmath.exp(-x)), scipy.special.expit),
    "exp": (mpmath.exp, np.exp),
    "log": (mpmath.log, np.log),
    "log1p": (mpmath.log1p, np.log1p),
    "sin": (mpmath.sin, np.sin),
    "cos": (mpmath.cos, np.cos),
}
WIDTH = 16


@functools.cache
def kernel(dtype):
    lines = [
        "def kernel(last, scratch, common):",
        "    for i in range(0, last, 16):",
        "        x = load(pointer(scratch, real), i, 16)",
    ]
    for k, name in enumerate(FUNCTIONS):
        lines.append(f"        store(pointer(common, real), {k} * last + i, 16, {name}(x))")
    return compile_kernel("\n".join(lines), np.dtype(dtype))


def computed(name, x):
    padded = np.resize(x, -(-len(x) // WIDTH) * WIDTH)
    out = np.empty((len(FUNCTIONS), len(padded)), x.dtype)
    kernel(x.dtype.name)(*map(c_int64, (len(padded), padded.ctypes.data, out.ctypes.data)))
    return out[list(FUNCTIONS).index(name), : len(x)]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_four_units_in_the_last_place(name, dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    largest = np.log(float(limits.max))
    sizes = np.exp(random.uniform(np.log(float(limits.smallest_subnormal)), largest, 600))
    near_zeros_of_sine = np.pi / 2 * np.round(np.exp(random.uniform(0, 30, 400)))
    ordinary = [random.uniform(0, scale, 500) for scale in (1, 3, 25, largest)]
    x = np.concatenate([sizes, near_zeros_of_sine, *ordinary]).astype(dtype)
    x *= random.choice([-1, 1], len(x)).astype(dtype)
    exact, usual = FUNCTIONS[name]
    with np.errstate(all="ignore"):
        rough = np.abs(usual(x))
    x = x[(rough > 2 * limits.tiny) & (rough < limits.max)]
    with mpmath.workprec(120):
        wanted = [exact(mpmath.mpf(float(each))) for each in x]
        errors = [
            float(abs(float(got) - w)) for got, w in zip(computed(name, x), wanted, strict=True)
        ]
    places = np.spacing(np.abs(np.array(wanted, dtype=float)).astype(dtype))
    assert len(x) > 1000
    assert np.max(np.array(errors) / places) <= 4


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_nan_infinity_and_overflow_are_kept(name, dtype):
    big = np.finfo(dtype).max
    x = np.array([np.nan, np.inf, -np.inf, 0, -1, -2, big, -big, 800, -800], dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            computed(name, x), FUNCTIONS[name][1](x), 4 * np.finfo(dtype).eps
        )
